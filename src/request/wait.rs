//! Makes WAIT and WAITAOF speak for every write that the client made before them.
//!
//! A server waits for the calling connection's last write, and since Redis 7.2 only a command that
//! changed something counts as one. So the lease first sets and deletes a key of its own: whoever
//! has that write has all the earlier ones.

use super::batch::NodeBatch;
use super::submit::Outgoing;
use crate::connection::{BatchError, BatchReply, Connection};
use crate::error::Refusal;
use crate::resp::Args;
use crate::{Error, ErrorKind, Result, resp, slot};

/// Tags to try for one that the shard serves. With a single slot, all miss once in 9 million times.
const TAG_TRIES: usize = 16 * slot::COUNT as usize;

/// Makes the last write on `connection` later than all that the client has made so far.
pub(super) async fn cover_writes(
    out: Outgoing<'_>,
    connection: &Connection,
) -> Result<(), BatchError> {
    let key = marker_key(out);
    let marker = [
        // The expiry is for a user who may not DEL.
        Args::of([b"SET".as_slice(), &key, b"", b"PX", b"1000"]),
        Args::of([b"DEL".as_slice(), &key]),
    ];
    let alone =
        NodeBatch { routing: out.batch.routing, ..NodeBatch::new(out.batch.target.clone(), false) };
    let reply = Outgoing { batch: &alone, ..out }.submit(connection, &marker, None);
    let BatchReply { frames, error, .. } =
        out.follow_primary(connection, reply.map_err(BatchError::Unsent)?).await;
    match error {
        Some(BatchError::Lost(cause) | BatchError::LostFirst(cause)) => {
            return Err(BatchError::Unsent(cause));
        }
        Some(error) => return Err(error),
        None => {}
    }
    let Some(text) = frames.first().and_then(|frame| resp::error_text(frame)) else {
        return check_written_servers(out, connection).map_err(BatchError::Garbled);
    };
    let cause = Error::from_server(text);
    let message = "could not write the marker key that makes the server wait for the writes \
                   of other connections; write and wait on one `dedicated` connection instead";
    let error = Error::new(cause.kind(), message).with_source(cause);
    let routed = out.units().all(|unit| unit.named_node().is_none());
    let refusal = Refusal::parse(text, out.batch.target.node.address());
    if routed && refusal.is_some_and(|refusal| refusal.is_retryable()) {
        out.router.registry().request_refresh();
        return Err(BatchError::Unsent(error));
    }
    Err(BatchError::Garbled(error))
}

/// A key that nobody else uses, that the batch's server owns, and that begins like one of the
/// user's, since access rules go by prefix.
fn marker_key(out: Outgoing<'_>) -> Vec<u8> {
    let registry = out.router.registry();
    let table = registry.table();
    let is_served = |tag: &String| {
        let owner = table.primary(slot::of(tag)).map(|owner| owner.node.address());
        !table.is_clustered() || owner == Some(out.batch.target.node.address())
    };
    let mut tags = std::iter::repeat_with(|| fastrand::u64(..).to_string()).take(TAG_TRIES);
    let tag = tags.find(is_served).unwrap_or_default();
    [registry.written_servers().prefix(), format!("keyway-wait:{{{tag}}}").into_bytes()].concat()
}

/// Fails if a server that took this client's writes has been replaced or has restarted.
pub(super) fn check_written_servers(out: Outgoing<'_>, connection: &Connection) -> Result<()> {
    let registry = out.router.registry();
    registry.written_servers().review(&registry.table(), Some(connection));
    if registry.written_servers().is_in_doubt(out.plan.started, registry.config().timeout) {
        let message = "a primary was replaced or restarted after this client wrote to it, so \
                       the earlier writes cannot be confirmed; check or repeat them";
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(())
}
