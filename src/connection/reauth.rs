//! Logs a live connection in again before its token runs out.
//!
//! The AUTH is alone on the wire. Redis 8 leaves a refused one unanswered when other replies are
//! pending, which would hand each later caller its successor's reply.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::batch::SendOptions;
use super::dial::{ServerHello, auth_commands};
use super::queue::CloseRequest;
use super::reply_future::ReplyFuture;
use super::shared::{ConnectionKind, Shared};
use crate::resp::{Args, error_in};
use crate::time::Backoff;
use crate::topology::Identity;
use crate::{Error, ErrorKind, Result};

/// Runs beside the driver for as long as its socket lasts.
pub(super) async fn keep_logged_in(shared: &Arc<Shared>, hello: &ServerHello) -> Infallible {
    // An exclusive connection may be blocked or mid-transaction, so it is retired instead.
    let mut due = hello.renew_at.filter(|_| shared.kind != ConnectionKind::Exclusive);
    let mut failures = 0_u32;
    while let Some(time) = due {
        sleep_until(time).await;
        match Box::pin(renew(shared, hello)).await {
            Ok(next) => (due, failures) = (next, 0),
            Err(cause) => {
                if failures == 0 {
                    tracing::warn!(node = %shared.address, %cause, "could not log in again");
                }
                failures = failures.saturating_add(2);
                due = Some(Instant::now() + Backoff::IDLE.pause(failures));
            }
        }
    }
    pending().await
}

/// Returns when to do it next. After an error the connection is still logged in as before.
async fn renew(shared: &Arc<Shared>, hello: &ServerHello) -> Result<Option<Instant>> {
    let (credentials, next) = shared.connector.dialer.credentials().await?;
    let Some(auth) = auth_commands(&credentials).into_iter().next() else { return Ok(next) };
    let hold = |held| shared.update(|queue, _| queue.logging_in = held);
    hold(true);
    // Once a PING is answered, so is everything before it.
    if hello.answers_ping && ask(shared, &Args::of(["PING"])).await.is_none() {
        hold(false);
        return Err(Error::new(ErrorKind::Timeout, "the server is not answering"));
    }
    let outcome = match ask(shared, &auth).await.as_ref().map(error_in) {
        Some(None) => Ok(next),
        Some(Some(error)) if error.kind() == ErrorKind::Auth || error.is_transient() => Err(error),
        // No reply, or a RESP2 subscriber, which may not send AUTH: a new socket logs in afresh.
        _ => {
            shared.request_close(CloseRequest::Recycle, |_| true);
            return Ok(None);
        }
    };
    hold(false);
    outcome
}

/// Sends `command` past the hold. `None` if the server stalls.
async fn ask(shared: &Arc<Shared>, command: &Args) -> Option<Bytes> {
    let deadline = Instant::now() + shared.connector.dialer.config().timeout;
    let options = SendOptions { alone: true, ..SendOptions::internal(deadline, Identity::UNKNOWN) };
    let mut waiter = None;
    shared.update(|queue, wakers| {
        if !queue.stalled && queue.close_request.is_none() {
            waiter = Some(queue.send(&options, None, |batch| batch.push(command)));
            wakers.extend(queue.driver.take());
        }
    });
    ReplyFuture::new(shared.clone(), waiter?).await.frames.pop()
}
