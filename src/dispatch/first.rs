//! The first attempt at ordinary commands, which nearly always succeeds and so needs none of the
//! retry loop's bookkeeping. It never sends anything twice: whatever is not a plain success is
//! handed, with its answer, to that loop.

use std::{
    slice,
    task::Waker,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    Aim, Dispatcher, Scope, Side,
    exchange::{self, Errand, Errands},
    job::{self, Job},
    route::{Leaning, Route},
    witness,
};
use crate::{
    Result,
    command::{Fanout, Flags, Request},
    connection::{Answer, Terms, Ticket},
    node::{Server, View},
    resp,
    routing::{self, Patience},
};

/// What became of a job's requests before the job began. Those in no errand were not sent.
pub(super) struct FirstAttempt {
    pub(super) started: Instant,
    /// Each request is a unit, with the same index.
    pub(super) answers: Vec<(Errand, Answer)>,
}

impl FirstAttempt {
    pub(super) fn of_one(
        server: Server,
        on_replica: bool,
        started: Instant,
        answer: Answer,
    ) -> Self {
        let errand = Errand { units: vec![0], ..Errand::new(server, on_replica) };
        Self { started, answers: vec![(errand, answer)] }
    }
}

/// Whether `frame` ends its call. A `doubtful` server's "no such key" has to be confirmed.
#[inline]
pub(super) fn is_final(frame: &Bytes, doubtful: bool) -> bool {
    resp::error_text(frame).is_none() && !(doubtful && routing::says_absent(frame))
}

impl Dispatcher {
    /// Completes `request`, and says whether it needs no more than a server's shared connection.
    #[inline]
    pub(super) fn is_ordinary(&self, scope: &Scope, request: &mut Request) -> bool {
        matches!(scope.aim, Aim::ByKeys)
            && !self.fleet.config().spans
            && !self.gate.is_shut()
            && self.catalog.complete(request)
            && !request.flags.intersects(Flags::STATEFUL | Flags::CONFIRMS | Flags::CURSOR)
            && request.preset().is_none()
            && request.block().is_none()
            && !(request.flags.contains(Flags::SCRIPT) && witness::needs_evidence(request))
    }

    /// The one server that can take `request` as it is.
    #[inline]
    pub(super) fn first_route<'v>(
        &self,
        view: &'v View,
        scope: &Scope,
        request: &Request,
        leaning: Leaning,
        turn: impl FnOnce() -> usize,
    ) -> Option<Route<'v>> {
        let slot = match request.spec.fanout {
            _ if !view.is_clustered() => None,
            Fanout::Shards | Fanout::Nodes => return None,
            Fanout::One | Fanout::Keys { .. } => routing::common_slot(request.keys()).ok()?,
        };
        let route = self.route(view, scope, slot, slice::from_ref(request), leaning, turn)?;
        let needs_readonly =
            route.on_replica && view.is_clustered() && !self.fleet.reads_replicas();
        (!needs_readonly).then_some(route)
    }

    /// Queues `requests` if the server's shared connection is ready for them.
    #[inline]
    pub(super) fn first_offer<'r>(
        &self,
        server: &Server,
        on_replica: bool,
        (deadline, patience): (Instant, Patience),
        waker: Option<&Waker>,
        requests: impl Iterator<Item = &'r Request>,
    ) -> Option<Ticket> {
        let connection = server.node.connection();
        if server.node.with_overdue_writes(Some(connection)).next().is_some() {
            return None;
        }
        let terms = Terms {
            deadline,
            identity: server.identity,
            primary_only: Some(server.leads),
            alone: false,
            patience,
        };
        let mut write = None;
        let ticket = connection.submit(terms, waker, |batch| {
            for request in requests {
                exchange::push(batch, request);
                write = write.or(request.flags.contains(Flags::WRITE).then_some(request));
            }
        });
        if let Some(write) = write.filter(|_| !on_replica) {
            self.fleet.ledger().note(&server.node, connection, || write.keys().next());
        }
        ticket.ok()
    }

    /// Whether a server on this side may take a key that has migrated for a missing one.
    #[inline]
    pub(super) fn doubts(&self, scope: &Scope, on_replica: bool) -> bool {
        on_replica && scope.side != Side::Replica && self.fleet.view().is_clustered()
    }

    /// Gives a result for each of `requests`, through the retry loop only if that is needed.
    pub(super) async fn attempt_all(
        &self,
        scope: &Scope,
        mut requests: Vec<Request>,
    ) -> Vec<Result<Bytes>> {
        let started = Instant::now();
        let Some((errands, timeout)) = self.first_errands(scope, &mut requests) else {
            return Box::pin(Job::new(self, scope, requests, None).run(false)).await;
        };
        let _pass = self.gate.pass();
        let deadline = job::after(started, timeout);
        let offer = |errand: Errand| {
            let batch = errand.units.iter().map(|&index| &requests[index]);
            let ticket = self.first_offer(
                &errand.server,
                errand.on_replica,
                (deadline, errand.patience),
                None,
                batch,
            )?;
            Some((errand, ticket))
        };
        let flights: Vec<_> = errands.into_iter().filter_map(offer).collect();
        let (mut answers, mut finished) = (Vec::with_capacity(flights.len()), 0);
        for (errand, ticket) in flights {
            let answer = ticket.await;
            let doubtful = self.doubts(scope, errand.on_replica);
            finished += answer.frames.iter().filter(|frame| is_final(frame, doubtful)).count();
            answers.push((errand, answer));
        }
        if finished < requests.len() {
            let first = FirstAttempt { started, answers };
            return Box::pin(Job::new(self, scope, requests, Some(first)).run(false)).await;
        }

        let mut results = vec![Ok(Bytes::new()); if answers.len() == 1 { 0 } else { finished }];
        for (errand, answer) in answers {
            if !errand.on_replica {
                errand.units.iter().for_each(|&index| self.wrote(&requests[index]));
            }
            let frames = answer.frames.into_vec().into_iter().map(Ok);
            if results.is_empty() {
                results = frames.collect();
            } else {
                errand
                    .units
                    .into_iter()
                    .zip(frames)
                    .for_each(|(index, frame)| results[index] = frame);
            }
        }
        self.fleet.telemetry().finished(job::operation(&requests), started);
        results
    }

    /// The batches for `requests` and their timeout, if all can go at once.
    fn first_errands(
        &self,
        scope: &Scope,
        requests: &mut [Request],
    ) -> Option<(Vec<Errand>, Duration)> {
        let (view, config) = (self.fleet.view(), self.fleet.config());
        let (mut flags, mut size, mut timeout) = (Flags::empty(), 0, None);
        for request in &mut *requests {
            // These need a script loaded before them, or may be overtaken in a migrating slot.
            let needs_order =
                request.script_sha().is_some() || (view.is_clustered() && request.keys.len() > 1);
            if needs_order || !self.is_ordinary(scope, request) {
                return None;
            }
            (flags, size, timeout) =
                (flags | request.flags, size + request.args.size(), timeout.max(request.timeout));
        }
        if size > config.max_queued_bytes {
            return None;
        }
        let (leaning, turn) = (scope.leaning(flags), fastrand::usize(..));
        let mut errands = Errands::default();
        for (index, request) in requests.iter().enumerate() {
            let route = self.first_route(&view, scope, request, leaning, || turn)?;
            errands
                .to(route)
                .add(index, Patience::of(request.flags, route.on_replica, route.has_sibling));
        }
        Some((errands.into(), timeout.unwrap_or(config.timeout)))
    }
}
