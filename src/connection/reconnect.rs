//! A connection's task: dial, drive, pause, dial again. It alone changes the reported state, so
//! the state cannot disagree with the socket.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::batch::stranger;
use super::dial::{ServerHello, Transport};
use super::driver::Driver;
use super::queue;
use super::queue::{CloseRequest, ConnectionState};
use super::reauth::keep_logged_in;
use super::shared::{ConnectionKind, Shared};
use crate::Error;
use crate::time::Backoff;

/// Between dials while nobody is waiting, or while the settings are at fault.
const IDLE: Backoff = Backoff::millis(2, 2000);

/// A socket that lasted this long is redialled at once.
const PROVEN: Duration = Duration::from_secs(1);

/// Ends the connection when its task goes, as it also does when the runtime shuts down.
pub(super) struct EndOnDrop(pub(super) Arc<Shared>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.update(|queue, callers| {
            let cause = match &queue.state {
                ConnectionState::Down(cause) if self.0.kind == ConnectionKind::Exclusive => {
                    cause.clone()
                }
                _ => queue::closed(),
            };
            queue.reset(&cause, u64::MAX, callers);
            queue.state = ConnectionState::Ended(cause);
        });
    }
}

pub(super) async fn run(life: EndOnDrop) {
    let shared = &life.0;
    let mut failures = 0_u32;
    loop {
        let dialled = tokio::select! {
            biased;
            () = retired(shared) => return,
            dialled = Box::pin(shared.connector.dialer.dial(&shared.address)) => dialled,
        };
        let mut hopeless = false;
        match dialled {
            Ok((socket, hello)) => {
                let opened = Instant::now();
                serve(shared, socket, hello).await;
                failures = if opened.elapsed() < PROVEN { failures.saturating_add(1) } else { 0 };
            }
            Err(cause) => {
                tracing::debug!(node = %shared.address, %cause, "could not connect");
                hopeless = cause.is_misconfiguration();
                failures = failures.saturating_add(if hopeless { 5 } else { 1 });
                shared.update(|queue, _| {
                    queue.failed_dials += 1;
                    queue.state = ConnectionState::Down(cause.with_node(&shared.address));
                });
            }
        }
        if shared.kind == ConnectionKind::Exclusive {
            return;
        }
        if failures > 0 && hopeless {
            tokio::select! {
                () = retired(shared) => return,
                () = sleep(IDLE.pause(failures)) => {}
            }
        } else if failures > 0 {
            sleep(Backoff::CALL.pause(failures)).await;
            let _ = tokio::time::timeout(IDLE.pause(failures), shared.wanted.notified()).await;
        }
    }
}

async fn retired(shared: &Shared) {
    while shared.queue.lock().close_request != Some(CloseRequest::Retire) {
        shared.wanted.notified().await;
    }
}

async fn serve(shared: &Arc<Shared>, socket: Transport, hello: ServerHello) {
    let mut driver = Driver::new(shared, socket, &hello);
    shared.update(|queue, _| queue.state = ConnectionState::Open(hello.clone()));
    tracing::debug!(node = %shared.address, "connected");
    shared.listener.opened(&hello);

    let ended = tokio::select! {
        biased;
        ended = poll_fn(|cx| driver.poll(cx)) => ended,
        never = keep_logged_in(shared, &hello), if hello.renew_at.is_some() => {
            match never {}
        }
    };
    let written = driver.written;
    drop(driver);

    let cause: Option<Error> = ended.err().map(|cause| cause.with_node(&shared.address));
    shared.update(|queue, callers| {
        queue.reset(&cause.clone().unwrap_or_else(queue::closed), written, callers);
        queue.severed = false;
        queue.close_request =
            queue.close_request.filter(|close_request| *close_request == CloseRequest::Retire);
        let rejected = std::mem::take(&mut queue.rejected);
        let rejection = rejected.then(|| stranger().with_node(&shared.address));
        queue.state =
            cause.clone().or(rejection).map_or(ConnectionState::Dialling, ConnectionState::Down);
    });
    if let Some(cause) = &cause {
        tracing::warn!(node = %shared.address, %cause, "lost a connection");
    }
    shared.listener.closed(cause.as_ref());
}
