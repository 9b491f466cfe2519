//! The first attempt at ordinary commands, which nearly always succeeds and so needs none of a job's
//! bookkeeping. It never sends anything twice: whatever is not a plain success becomes a job.

use std::slice;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::batch::{
    NodeBatch, NodeBatches, connection_for, ordered_keys, send_options, write_request,
};
use super::in_flight::InFlight;
use super::job::{FirstAttempt, Job, open_span, operation};
use super::retry::is_final;
use super::route::{Route, Router};
use super::scope::{Destination, ReplicaPolicy};
use super::script::needs_evidence;
use super::split::common_slot;
use crate::Result;
use crate::command::{Fanout, Flags, PackedRequests, Request};
use crate::connection::{Connection, OnStall, ReplyFuture, Routing, SendOptions};
use crate::node::{RoutingTable, Target};

/// Completes `request`, and says whether it needs no more than a server's shared connection.
#[inline]
pub(super) fn is_ordinary(router: Router<'_>, request: &mut Request) -> bool {
    matches!(router.scope.destination, Destination::ByKeys)
        && !router.dispatcher.jobs.is_closed()
        && router.dispatcher.catalog.complete(request)
        && !request.flags.intersects(Flags::STATEFUL | Flags::CONFIRMS | Flags::CURSOR)
        && request.local_reply().is_none()
        && request.block().is_none()
        && !(request.flags.contains(Flags::SCRIPT) && needs_evidence(request))
}

/// The one server that can take `request` as it is, and how that was found.
#[inline]
pub(super) fn first_route<'t>(
    router: Router<'_>,
    table: &'t RoutingTable,
    request: &Request,
    policy: ReplicaPolicy,
    turn: impl FnOnce() -> usize,
) -> Option<(Route<'t>, Routing)> {
    let slot = match request.spec.fanout {
        _ if !table.is_clustered() => None,
        Fanout::Shards | Fanout::Nodes => return None,
        Fanout::One | Fanout::Keys { .. } => common_slot(request.keys()).ok()?,
    };
    let route = router.route(table, slot, slice::from_ref(request), policy, u64::MAX, turn)?;
    let needs_readonly =
        route.on_replica && table.is_clustered() && !router.config().reads_replicas();
    (!needs_readonly).then(|| (route, route.routing(table, slot)))
}

/// Gives `requests` to a `connection` of the server. Also says whether the record of servers that
/// were written to is up to date.
#[inline]
pub(super) fn first_send<'r>(
    router: Router<'_>,
    (target, connection): (&Target, &Connection),
    options: &SendOptions,
    waker: Option<&Waker>,
    requests: impl Iterator<Item = &'r Request>,
) -> (ReplyFuture, bool) {
    let (registry, mut write) = (router.registry(), None);
    let reply = connection.enqueue(options, None, waker, |writer| {
        for request in requests {
            write_request(writer, request);
            ordered_keys(registry.write_order(), request).for_each(|key| writer.mark_key(key));
            write = write.or(request.flags.contains(Flags::WRITE).then_some(request));
        }
    });
    let is_noted = write.filter(|_| options.routing != Routing::Replica).is_none_or(|write| {
        registry.written_servers().note(&target.node, connection, || write.keys().next())
    });
    (reply, is_noted)
}

/// Runs `requests` in order, each on its own, and gives a result for each.
pub(crate) async fn run_pipeline(
    router: Router<'_>,
    mut requests: Vec<Request>,
) -> Vec<Result<Bytes>> {
    let started = Instant::now();
    let Some((batches, timeout, writes)) = first_batches(router, &mut requests) else {
        return Box::pin(Job::new(router, requests, None).run()).await;
    };
    let _token = router.dispatcher.jobs.token();
    let (order, sizes) = (router.registry().write_order(), &router.dispatcher.reply_sizes);
    let (sequence, span) = (writes.then(|| order.next_sequence()), open_span(router, &requests));
    let (mut in_flight, mut are_noted) = (InFlight::default(), true);
    let (mut replies, mut firsts) = (Vec::with_capacity(batches.len()), SmallVec::<[_; 1]>::new());
    for mut batch in batches {
        let first = &mut requests[batch.units[0]];
        first.args.share();
        batch.forecast = sizes.forecast(first, batch.units.len(), batch.size);
        firsts.push((batch.units[0], first.clone()));
        let (target, own) = (&batch.target, batch.units.iter().map(|&at| &requests[at]));
        let connection = connection_for(target, order, batch.forecast, own.clone());
        let options = send_options(target, (started, timeout), batch.conditions(), sequence);
        let (reply, is_noted) = first_send(router, (target, connection), &options, None, own);
        are_noted &= is_noted;
        in_flight.add(batch, 0, reply);
    }
    let (operation, count) = (operation(&requests), requests.len());
    let requests = PackedRequests::new(requests).await;
    while let Some((batch, reply)) = in_flight.next().await {
        let doubts_absence = router.doubts_absence(&router.registry().table(), batch.on_replica);
        let finished = reply.frames.iter().filter(|frame| is_final(frame, doubts_absence));
        let (finished, size) = finished.fold((0, 0), |(n, size), it| (n + 1, size + it.len()));
        let is_done = finished == batch.units.len() && are_noted;
        if is_done && let Ok(at) = firsts.binary_search_by_key(&batch.units[0], |first| first.0) {
            sizes.note(&firsts[at].1, finished, batch.forecast, size);
            span.reached(batch.target.node.address());
        }
        replies.push((batch, reply));
        if !is_done {
            in_flight.answered.append(&mut replies);
            let first = FirstAttempt { started, sequence, in_flight, span };
            return Box::pin(Job::new(router, requests.into_vec(), Some(first)).run()).await;
        }
    }

    if writes && replies.iter().any(|(batch, _)| !batch.on_replica) {
        requests.unpack().for_each(|request| router.dispatcher.wrote(&request));
    } else {
        drop(requests);
    }
    let mut results = vec![Ok(Bytes::new()); if replies.len() == 1 { 0 } else { count }];
    for (batch, reply) in replies {
        let frames = reply.frames.into_vec().into_iter().map(Ok);
        if results.is_empty() {
            results = frames.collect();
        } else {
            batch.units.into_iter().zip(frames).for_each(|(index, frame)| results[index] = frame);
        }
    }
    router.registry().telemetry().finished(operation, started);
    results
}

/// The batches for `requests` with their timeout and whether any writes, if all can go at once.
fn first_batches(
    router: Router<'_>,
    requests: &mut [Request],
) -> Option<(Vec<NodeBatch>, Duration, bool)> {
    let (table, config) = (router.registry().table(), router.config());
    let (mut flags, mut timeout) = (Flags::empty(), None);
    for request in &mut *requests {
        // These need a script loaded before them, or may be overtaken in a migrating slot.
        let needs_order =
            request.script_sha().is_some() || (table.is_clustered() && request.keys.len() > 1);
        if needs_order || !is_ordinary(router, request) {
            return None;
        }
        flags |= request.flags;
        timeout = timeout.max(request.timeout());
    }
    let (policy, turn) = (router.scope.policy(flags), fastrand::usize(..));
    let mut batches = NodeBatches::default();
    for (index, request) in requests.iter().enumerate() {
        let (route, routing) = first_route(router, &table, request, policy, || turn)?;
        let batch = batches.to(route);
        batch.add(index, OnStall::of(request.flags, route.fallback(false)), routing);
        batch.size += request.args.size();
    }
    let batches = Vec::from(batches);
    let may_wait = batches.iter().any(|NodeBatch { target: Target { node, .. }, .. }| {
        node.could_overtake(Some(node.connection()))
    });
    let writes = flags.contains(Flags::WRITE);
    (!may_wait).then(|| (batches, timeout.unwrap_or(config.timeout), writes))
}
