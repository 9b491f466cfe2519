//! Takes a round's batches to their servers, each on the sort of connection that it needs. It does
//! not retry.

use foldhash::HashSet;
use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::batch::{NodeBatch, connection_for};
use super::blocking::{send_blocking, send_exclusive};
use super::in_flight::InFlight;
use super::plan::Plan;
use super::route::Router;
use super::scope::Destination;
use super::script::{needs_evidence, script_exists};
use super::submit::Outgoing;
use crate::command::{Flags, Request};
use crate::connection::{BatchError, BatchReply, Connection, Hold, NOT_ANSWERING};
use crate::node::Target;
use crate::resp::Args;
use crate::{Error, ErrorKind, Result};

/// Returns once the batches are on shared connections, and those that need more have their replies.
pub(super) async fn send_all(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    batches: Vec<NodeBatch>,
    in_flight: &mut InFlight,
) {
    let mut others = Vec::new();
    for mut batch in batches {
        if let Some(first) = plan.units[batch.units[0]].of(&plan.requests).first() {
            let sizes = &router.dispatcher.reply_sizes;
            batch.forecast = sizes.forecast(first, batch.units.len(), batch.size);
        }
        let out = Outgoing { router, plan, batch: &batch };
        let shared = shared_connection(out, &batch.target);
        let has_to_wait = could_overtake(out, shared);
        let hold = plan.take_holds(&batch.units);
        let Some(connection) = shared.filter(|_| !has_to_wait) else {
            others.push((batch, hold));
            continue;
        };
        let out = Outgoing { router, plan, batch: &batch };
        let prelude = prelude(out);
        match out.submit(connection, &prelude, hold) {
            Ok(reply) => in_flight.add(batch, prelude.len(), reply),
            Err(cause) => in_flight.answered.push((batch, unsent(cause))),
        }
    }
    if !others.is_empty() {
        let plan = &*plan;
        let sends = others.into_iter().map(|(batch, hold)| async move {
            let out = Outgoing { router, plan, batch: &batch };
            let prelude = prelude(out);
            let reply = send_with_care(out, &prelude, hold).await.unwrap_or_else(unsent);
            let reply = batch.without_prelude(prelude.len(), reply);
            (batch, reply)
        });
        in_flight.answered.extend(join_all(sends).await);
    }
}

fn unsent(cause: Error) -> BatchReply {
    BatchReply::failed(BatchError::Unsent(cause))
}

fn shared_connection<'t>(out: Outgoing<'_>, target: &'t Target) -> Option<&'t Connection> {
    let Router { scope, dispatcher } = out.router;
    let order = dispatcher.registry.write_order();
    Some(match scope.destination {
        _ if scope.exclusive().is_some() || out.batch.blocks => return None,
        _ if out.plan.cursor_owner.is_some() => target.node.steady_connection(),
        // Calls that have to wait for each other get on fastest on one connection.
        Destination::ByKeys
            if out.units().all(|unit| unit.retries.is_none()) && !is_unordered(out) =>
        {
            connection_for(target, order, out.batch.forecast, out.requests())
        }
        _ => target.node.connection(),
    })
}

/// Whether it writes outside the write order, as beside a blocking command.
fn is_unordered(out: Outgoing<'_>) -> bool {
    out.plan.sequence.is_none() && out.requests().any(|it| it.flags.contains(Flags::WRITE))
}

fn could_overtake(out: Outgoing<'_>, shared: Option<&Connection>) -> bool {
    let node = &out.batch.target.node;
    let is_unprotected = || node.with_overdue_writes(shared).next().is_some() && is_unordered(out);
    (node.could_overtake(shared) && out.has_effect()) || is_unprotected()
}

async fn send_with_care(
    out: Outgoing<'_>,
    prelude: &[Args],
    hold: Option<Box<Hold>>,
) -> Result<BatchReply> {
    let shared = shared_connection(out, &out.batch.target);
    if could_overtake(out, shared) {
        wait_for_overdue_writes(out, shared).await?;
    }
    match (shared, out.router.scope.exclusive()) {
        (Some(connection), _) => Ok(out.submit(connection, prelude, hold)?.await),
        (None, Some(own)) => send_exclusive(out, own).await,
        (None, None) => send_blocking(out, prelude).await,
    }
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
