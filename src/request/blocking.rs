//! Takes a batch to a server on a leased connection, where it may block without delaying others.
//!
//! A blocked call whose caller has left would still take an element, so its socket is closed.

use std::time::Duration;

use tokio::time::Instant;

use super::submit::Outgoing;
use super::wait::{check_written_servers, cover_writes};
use crate::command::Flags;
use crate::connection::{BatchError, BatchReply, Connection};
use crate::node::Lease;
use crate::resp::Args;
use crate::time::after;
use crate::transaction::ExclusiveConnection;
use crate::{Error, ErrorKind, Reader, Result};

/// A server may round a block time, so a nil this close to its end is not early.
const ROUNDING: Duration = Duration::from_millis(100);

/// Closes the socket if a call is still pending when this is dropped.
struct Unblock<'a>(Option<&'a Connection>);

impl Drop for Unblock<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Connection::sever);
    }
}

/// Sends the batch on a connection from the pool of leases.
pub(super) async fn send_blocking(out: Outgoing<'_>, prelude: &[Args]) -> Result<BatchReply> {
    let (plan, now) = (out.plan, Instant::now());
    // A lease is waited for as long as an ordinary call lasts. The next round takes the time that
    // was spent here off the block time.
    let limit = plan.started + (plan.deadline - plan.block_ends);
    let until = after(now, out.router.config().stall_timeout).min(plan.deadline);
    let lease = match Lease::take(&out.batch.target, until).await {
        Ok(lease) => lease,
        Err(cause) if until < limit && !out.router.config().fail_fast => {
            return Ok(BatchReply::failed(BatchError::Recalled(cause)));
        }
        Err(cause) => return Ok(BatchReply::failed(BatchError::Shed(cause))),
    };
    let connection = lease.connection();
    let is_wait = out.requests().next().is_some_and(|first| first.flags.contains(Flags::CONFIRMS));
    if is_wait && let Err(error) = cover_writes(out, connection).await {
        return Ok(BatchReply::failed(error));
    }
    let reply = out.submit(connection, prelude, None)?;
    let mut reply = out.follow_primary(connection, reply).await;
    out.note_written_server(connection);
    if is_wait && let Err(error) = check_written_servers(out, connection) {
        reply.frames.truncate(prelude.len());
        reply.error = Some(BatchError::Garbled(error));
    } else if connection.met_dragonfly() && out.batch.units.len() == 1 {
        // Redis tells a blocked client that it is no longer the primary. Dragonfly answers nil
        // after REPLTAKEOVER.
        let is_nil = |frame| Reader::new(frame).nil().unwrap_or(false);
        if reply.frames.first().is_some_and(is_nil)
            && Instant::now() + ROUNDING < out.plan.block_ends
        {
            out.router.registry().request_refresh();
            return Err(Error::new(ErrorKind::Connection, "the server stopped being the primary"));
        }
    }
    Ok(reply)
}

/// Sends the batch on the connection that the caller holds.
pub(super) async fn send_exclusive(
    out: Outgoing<'_>,
    own: &ExclusiveConnection,
) -> Result<BatchReply> {
    let connection = own.lease.connection();
    let reply = out.submit(connection, &[], None)?;
    let mut unblock = Unblock(out.batch.blocks.then_some(connection));
    let reply =
        if own.is_watching() { out.follow_primary(connection, reply).await } else { reply.await };
    unblock.0.take_if(|_| reply.error.is_none());
    // Nothing else would ever give this socket up, and its write could run after later ones.
    if matches!(reply.error, Some(BatchError::Expired)) && out.has_effect() {
        connection.sever();
    }
    Ok(reply)
}
