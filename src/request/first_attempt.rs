//! The first attempt at ordinary commands, which nearly always succeeds and so needs none of a job's
//! bookkeeping. It never sends anything twice: whatever is not a plain success becomes a job.

use std::slice;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::batch::{NodeBatch, NodeBatches, write_request};
use super::job::{FirstAttempt, Job, operation};
use super::retry::is_final;
use super::route::{Route, Router};
use super::scope::{Destination, ReplicaPolicy};
use super::script::needs_evidence;
use super::split::common_slot;
use crate::Result;
use crate::command::{Fanout, Flags, Request};
use crate::connection::{OnStall, ReplyFuture, SendOptions};
use crate::node::{RoutingTable, Target};
use crate::time::after;

/// Completes `request`, and says whether it needs no more than a server's shared connection.
#[inline]
pub(super) fn is_ordinary(router: Router<'_>, request: &mut Request) -> bool {
    matches!(router.scope.destination, Destination::ByKeys)
        && !router.config().spans
        && !router.dispatcher.jobs.is_closed()
        && router.dispatcher.catalog.complete(request)
        && !request.flags.intersects(Flags::STATEFUL | Flags::CONFIRMS | Flags::CURSOR)
        && request.local_reply().is_none()
        && request.block().is_none()
        && !(request.flags.contains(Flags::SCRIPT) && needs_evidence(request))
}

/// The one server that can take `request` as it is.
#[inline]
pub(super) fn first_route<'t>(
    router: Router<'_>,
    table: &'t RoutingTable,
    request: &Request,
    policy: ReplicaPolicy,
    turn: impl FnOnce() -> usize,
) -> Option<Route<'t>> {
    let slot = match request.spec.fanout {
        _ if !table.is_clustered() => None,
        Fanout::Shards | Fanout::Nodes => return None,
        Fanout::One | Fanout::Keys { .. } => common_slot(request.keys()).ok()?,
    };
    let route = router.route(table, slot, slice::from_ref(request), policy, turn)?;
    let needs_readonly =
        route.on_replica && table.is_clustered() && !router.config().reads_replicas();
    (!needs_readonly).then_some(route)
}

/// Queues `requests` if the server's shared connection is ready for them.
#[inline]
pub(super) fn first_offer<'r>(
    router: Router<'_>,
    (target, on_replica): (&Target, bool),
    (deadline, on_stall): (Instant, OnStall),
    waker: Option<&Waker>,
    requests: impl Iterator<Item = &'r Request>,
) -> Option<ReplyFuture> {
    let connection = target.node.connection();
    if target.node.with_overdue_writes(Some(connection)).next().is_some() {
        return None;
    }
    let (identity, primary_only) = (target.identity, Some(target.leads));
    let options = SendOptions { deadline, identity, primary_only, alone: false, on_stall };
    let mut write = None;
    let reply = connection.submit(options, waker, |writer| {
        for request in requests {
            write_request(writer, request);
            write = write.or(request.flags.contains(Flags::WRITE).then_some(request));
        }
    });
    if let Some(write) = write.filter(|_| !on_replica) {
        router.registry().written_servers().note(&target.node, connection, || write.keys().next());
    }
    reply.ok()
}

/// Runs `requests` in order, each on its own, and gives a result for each.
pub(crate) async fn run_pipeline(
    router: Router<'_>,
    mut requests: Vec<Request>,
) -> Vec<Result<Bytes>> {
    let started = Instant::now();
    let Some((batches, timeout)) = first_batches(router, &mut requests) else {
        return Box::pin(Job::new(router, requests, None).run()).await;
    };
    let _token = router.dispatcher.jobs.token();
    let deadline = after(started, timeout);
    let offer = |batch: NodeBatch| {
        let (to, own) =
            ((&batch.target, batch.on_replica), batch.units.iter().map(|&at| &requests[at]));
        let reply = first_offer(router, to, (deadline, batch.on_stall), None, own)?;
        Some((batch, reply))
    };
    let sent: Vec<_> = batches.into_iter().filter_map(offer).collect();
    let (mut replies, mut finished) = (Vec::with_capacity(sent.len()), 0);
    for (batch, reply) in sent {
        let reply = reply.await;
        let doubts_absence = router.doubts_absence(&router.registry().table(), batch.on_replica);
        finished += reply.frames.iter().filter(|frame| is_final(frame, doubts_absence)).count();
        replies.push((batch, reply));
    }
    if finished < requests.len() {
        let first = FirstAttempt { started, replies };
        return Box::pin(Job::new(router, requests, Some(first)).run()).await;
    }

    let mut results = vec![Ok(Bytes::new()); if replies.len() == 1 { 0 } else { finished }];
    for (batch, reply) in replies {
        if !batch.on_replica {
            batch.units.iter().for_each(|&index| router.dispatcher.wrote(&requests[index]));
        }
        let frames = reply.frames.into_vec().into_iter().map(Ok);
        if results.is_empty() {
            results = frames.collect();
        } else {
            batch.units.into_iter().zip(frames).for_each(|(index, frame)| results[index] = frame);
        }
    }
    router.registry().telemetry().finished(operation(&requests), started);
    results
}

/// The batches for `requests` and their timeout, if all can go at once.
fn first_batches(
    router: Router<'_>,
    requests: &mut [Request],
) -> Option<(Vec<NodeBatch>, Duration)> {
    let (table, config) = (router.registry().table(), router.config());
    let (mut flags, mut size, mut timeout) = (Flags::empty(), 0, None);
    for request in &mut *requests {
        // These need a script loaded before them, or may be overtaken in a migrating slot.
        let needs_order =
            request.script_sha().is_some() || (table.is_clustered() && request.keys.len() > 1);
        if needs_order || !is_ordinary(router, request) {
            return None;
        }
        flags |= request.flags;
        size += request.args.size();
        timeout = timeout.max(request.timeout);
    }
    if size > config.max_queued_bytes {
        return None;
    }
    let (policy, turn) = (router.scope.policy(flags), fastrand::usize(..));
    let mut batches = NodeBatches::default();
    for (index, request) in requests.iter().enumerate() {
        let route = first_route(router, &table, request, policy, || turn)?;
        batches
            .to(route)
            .add(index, OnStall::of(request.flags, route.on_replica, route.has_sibling));
    }
    Some((batches.into(), timeout.unwrap_or(config.timeout)))
}
