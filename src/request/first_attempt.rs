//! The first attempt at ordinary commands, which nearly always succeeds and so needs none of the
//! retry loop's bookkeeping. It never sends anything twice: whatever is not a plain success is
//! handed, with its answer, to that loop.

use std::{slice, task::Waker, time::Duration};

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    dispatcher::{Destination, Dispatcher, ReadTarget, Scope},
    job,
    job::Job,
    route::{ReplicaPolicy, Route},
    script, send,
    send::{NodeBatch, NodeBatches},
    split::common_slot,
};
use crate::{
    Result,
    command::{Fanout, Flags, Request},
    connection::{BatchReply, ReplyFuture, SendOptions},
    node::{OnStall, RoutingTable, Target, says_absent},
    resp,
    time::after,
};

/// What became of a job's requests before the job began. Those in no batch were not sent.
pub(crate) struct FirstAttempt {
    pub(super) started: Instant,
    /// Each request is a unit, with the same index.
    pub(super) answers: Vec<(NodeBatch, BatchReply)>,
}

impl FirstAttempt {
    pub(super) fn of_one(
        server: Target,
        on_replica: bool,
        started: Instant,
        answer: BatchReply,
    ) -> Self {
        let batch = NodeBatch { units: vec![0], ..NodeBatch::new(server, on_replica) };
        Self { started, answers: vec![(batch, answer)] }
    }
}

/// Whether `frame` ends its call. A `doubtful` server's "no such key" has to be confirmed.
#[inline]
pub(super) fn is_final(frame: &Bytes, doubtful: bool) -> bool {
    resp::error_text(frame).is_none() && !(doubtful && says_absent(frame))
}

impl Dispatcher {
    /// Completes `request`, and says whether it needs no more than a server's shared connection.
    #[inline]
    pub(super) fn is_ordinary(&self, scope: &Scope, request: &mut Request) -> bool {
        matches!(scope.destination, Destination::ByKeys)
            && !self.registry.config().spans
            && !self.gate.is_shut()
            && self.catalog.complete(request)
            && !request.flags.intersects(Flags::STATEFUL | Flags::CONFIRMS | Flags::CURSOR)
            && request.local_reply().is_none()
            && request.block().is_none()
            && !(request.flags.contains(Flags::SCRIPT) && script::needs_evidence(request))
    }

    /// The one server that can take `request` as it is.
    #[inline]
    pub(super) fn first_route<'v>(
        &self,
        table: &'v RoutingTable,
        scope: &Scope,
        request: &Request,
        policy: ReplicaPolicy,
        turn: impl FnOnce() -> usize,
    ) -> Option<Route<'v>> {
        let slot = match request.spec.fanout {
            _ if !table.is_clustered() => None,
            Fanout::Shards | Fanout::Nodes => return None,
            Fanout::One | Fanout::Keys { .. } => common_slot(request.keys()).ok()?,
        };
        let route = self.route(table, scope, slot, slice::from_ref(request), policy, turn)?;
        let needs_readonly =
            route.on_replica && table.is_clustered() && !self.registry.reads_replicas();
        (!needs_readonly).then_some(route)
    }

    /// Queues `requests` if the server's shared connection is ready for them.
    #[inline]
    pub(super) fn first_offer<'r>(
        &self,
        server: &Target,
        on_replica: bool,
        (deadline, patience): (Instant, OnStall),
        waker: Option<&Waker>,
        requests: impl Iterator<Item = &'r Request>,
    ) -> Option<ReplyFuture> {
        let connection = server.node.connection();
        if server.node.with_overdue_writes(Some(connection)).next().is_some() {
            return None;
        }
        let options = SendOptions {
            deadline,
            identity: server.identity,
            primary_only: Some(server.leads),
            alone: false,
            patience,
        };
        let mut write = None;
        let reply_future = connection.submit(options, waker, |writer| {
            for request in requests {
                send::push(writer, request);
                write = write.or(request.flags.contains(Flags::WRITE).then_some(request));
            }
        });
        if let Some(write) = write.filter(|_| !on_replica) {
            self.registry.written_servers().note(&server.node, connection, || write.keys().next());
        }
        reply_future.ok()
    }

    /// Whether a server on this side may take a key that has migrated for a missing one.
    #[inline]
    pub(super) fn doubts(&self, scope: &Scope, on_replica: bool) -> bool {
        on_replica
            && scope.read_target != ReadTarget::Replica
            && self.registry.table().is_clustered()
    }

    /// Gives a result for each of `requests`, through the retry loop only if that is needed.
    pub(super) async fn attempt_all(
        &self,
        scope: &Scope,
        mut requests: Vec<Request>,
    ) -> Vec<Result<Bytes>> {
        let started = Instant::now();
        let Some((batches, timeout)) = self.first_batches(scope, &mut requests) else {
            return Box::pin(Job::new(self, scope, requests, None).run(false)).await;
        };
        let _pass = self.gate.pass();
        let deadline = after(started, timeout);
        let offer = |batch: NodeBatch| {
            let writer = batch.units.iter().map(|&index| &requests[index]);
            let reply_future = self.first_offer(
                &batch.server,
                batch.on_replica,
                (deadline, batch.patience),
                None,
                writer,
            )?;
            Some((batch, reply_future))
        };
        let flights: Vec<_> = batches.into_iter().filter_map(offer).collect();
        let (mut answers, mut finished) = (Vec::with_capacity(flights.len()), 0);
        for (batch, reply_future) in flights {
            let answer = reply_future.await;
            let doubtful = self.doubts(scope, batch.on_replica);
            finished += answer.frames.iter().filter(|frame| is_final(frame, doubtful)).count();
            answers.push((batch, answer));
        }
        if finished < requests.len() {
            let first = FirstAttempt { started, answers };
            return Box::pin(Job::new(self, scope, requests, Some(first)).run(false)).await;
        }

        let mut results = vec![Ok(Bytes::new()); if answers.len() == 1 { 0 } else { finished }];
        for (batch, answer) in answers {
            if !batch.on_replica {
                batch.units.iter().for_each(|&index| self.wrote(&requests[index]));
            }
            let frames = answer.frames.into_vec().into_iter().map(Ok);
            if results.is_empty() {
                results = frames.collect();
            } else {
                batch
                    .units
                    .into_iter()
                    .zip(frames)
                    .for_each(|(index, frame)| results[index] = frame);
            }
        }
        self.registry.telemetry().finished(job::operation(&requests), started);
        results
    }

    /// The batches for `requests` and their timeout, if all can go at once.
    fn first_batches(
        &self,
        scope: &Scope,
        requests: &mut [Request],
    ) -> Option<(Vec<NodeBatch>, Duration)> {
        let (table, config) = (self.registry.table(), self.registry.config());
        let (mut flags, mut size, mut timeout) = (Flags::empty(), 0, None);
        for request in &mut *requests {
            // These need a script loaded before them, or may be overtaken in a migrating slot.
            let needs_order =
                request.script_sha().is_some() || (table.is_clustered() && request.keys.len() > 1);
            if needs_order || !self.is_ordinary(scope, request) {
                return None;
            }
            (flags, size, timeout) =
                (flags | request.flags, size + request.args.size(), timeout.max(request.timeout));
        }
        if size > config.max_queued_bytes {
            return None;
        }
        let (policy, turn) = (scope.policy(flags), fastrand::usize(..));
        let mut batches = NodeBatches::default();
        for (index, request) in requests.iter().enumerate() {
            let route = self.first_route(&table, scope, request, policy, || turn)?;
            batches
                .to(route)
                .add(index, OnStall::of(request.flags, route.on_replica, route.has_sibling));
        }
        Some((batches.into(), timeout.unwrap_or(config.timeout)))
    }
}
