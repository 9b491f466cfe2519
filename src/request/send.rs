//! Takes one batch to one server, on the sort of connection that it needs. It does not retry.

use foldhash::HashSet;
use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::blocking::{send_blocking, send_exclusive};
use super::script::{needs_evidence, script_exists};
use super::submit::Outgoing;
use crate::command::Request;
use crate::connection::{BatchError, BatchReply, Connection, Hold, NOT_ANSWERING};
use crate::resp::Args;
use crate::{Error, ErrorKind, Result};

/// The reply holds the frames of the batch's units and no others.
pub(super) async fn send(out: Outgoing<'_>, hold: Option<Box<Hold>>) -> BatchReply {
    let (node, own, prelude) = (&out.batch.target.node, out.router.scope.exclusive(), prelude(out));
    let shared = match out.plan.cursor_owner {
        _ if own.is_some() || out.batch.blocks => None,
        Some(_) => Some(node.steady_connection()),
        None => Some(node.connection()),
    };
    let reply = async {
        if node.with_overdue_writes(shared).next().is_some() && out.has_effect() {
            Box::pin(wait_for_overdue_writes(out, shared)).await?;
        }
        match (shared, own) {
            (Some(connection), _) => Ok(out.submit(connection, &prelude, hold)?.await),
            (None, Some(own)) => Box::pin(send_exclusive(out, own)).await,
            (None, None) => Box::pin(send_blocking(out, &prelude)).await,
        }
    };
    let mut reply =
        reply.await.unwrap_or_else(|cause| BatchReply::failed(BatchError::Unsent(cause)));
    if !prelude.is_empty() {
        let last = reply.frames.drain(..prelude.len().min(reply.frames.len())).next_back();
        if let (Some(frame), [_]) = (last, &out.batch.units[..]) {
            _ = out.batch.evidence.set(frame);
        }
    }
    reply
}

/// Keeps a write from overtaking one that timed out or was cancelled on another connection.
async fn wait_for_overdue_writes(out: Outgoing<'_>, own: Option<&Connection>) -> Result<()> {
    let (node, config, deadline) = (&out.batch.target.node, out.router.config(), out.plan.deadline);
    let stall = Instant::now() + node.round_trip().stall_limit();
    let until = if config.fail_fast { stall.min(deadline) } else { deadline };
    let ended = join_all(node.with_overdue_writes(own).map(Connection::overdue_writes_end));
    let late = |_| Error::new(ErrorKind::Connection, NOT_ANSWERING).with_node(node.address());
    timeout_at(until, ended).await.map(drop).map_err(late)
}

/// Commands that prepare the server. If one fails, the units that needed it say so.
fn prelude(out: Outgoing<'_>) -> Vec<Args> {
    let (registry, mut prelude) = (out.router.registry(), Vec::new());
    if out.batch.on_replica
        && !registry.config().reads_replicas()
        && registry.table().is_clustered()
    {
        prelude.push(Args::of(["READONLY"]));
    }
    if out.batch.units.len() == 1 {
        let scripts = out.requests().filter(|request| needs_evidence(request));
        prelude.extend(scripts.filter_map(Request::script_sha).map(script_exists));
    } else {
        // A script that had to be sent again after NOSCRIPT would run out of order.
        let mut loaded = HashSet::default();
        let scripts =
            out.requests().filter(|it| it.script_sha().is_some_and(|sha| loaded.insert(sha)));
        let load = |source| Args::of([b"SCRIPT".as_slice(), b"LOAD", source]);
        prelude.extend(scripts.filter_map(Request::script_source).map(load));
    }
    prelude
}
