//! The one retry loop. Each round sends the units that are left, a batch to each server, and
//! settles their answers; it ends when every unit has a result or the deadline has passed.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    dispatcher::{Destination, Dispatcher, Scope},
    first_attempt::FirstAttempt,
    order::Overtaking,
    plan,
    plan::SplitRequest,
    route::{ReplicaPolicy, Route},
    send::{NodeBatch, NodeBatches},
    unit::Unit,
};
use crate::{
    Error, ErrorKind, Outcome, Result,
    command::{Flags, Request},
    node::{OnStall, RoutingTable, Target},
    scan::CursorOwner,
    telemetry::CallSpan,
    time::{Backoff, FOR_EVER, after},
};

pub(crate) struct Job<'a> {
    pub(crate) dispatcher: &'a Dispatcher,
    pub(crate) scope: &'a Scope,
    pub(super) requests: Vec<Request>,
    pub(super) units: Vec<Unit>,
    pub(super) splits: Vec<SplitRequest>,
    pub(super) started: Instant,
    pub(super) deadline: Instant,
    /// When blocking commands have waited as long as they were asked to.
    pub(super) block_ends: Instant,
    /// What holds for all its units.
    policy: ReplicaPolicy,
    /// A slot that the job uses is migrating.
    pub(super) slot_migrating: bool,
    /// The most failures of any unit that must pause before its next attempt.
    pub(super) backoff_step: u32,
    /// The job reads a page of a scan.
    pub(crate) cursor_owner: Option<Arc<CursorOwner>>,
    first: Option<FirstAttempt>,
    pub(super) span: CallSpan,
}

/// The name of a call in spans and metrics.
pub(super) fn operation(requests: &[Request]) -> &'static str {
    if let [request] = requests { request.spec.name } else { "PIPELINE" }
}

/// The result of a job with one request.
pub(crate) fn only(mut results: Vec<Result<Bytes>>) -> Result<Bytes> {
    results.swap_remove(0)
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        dispatcher: &'a Dispatcher,
        scope: &'a Scope,
        requests: Vec<Request>,
        first: Option<FirstAttempt>,
    ) -> Self {
        let started = first.as_ref().map_or_else(Instant::now, |first| first.started);
        let timeout = requests.iter().filter_map(|request| request.timeout).max();
        Self {
            dispatcher,
            scope,
            requests,
            units: Vec::new(),
            splits: Vec::new(),
            started,
            deadline: after(started, timeout.unwrap_or(dispatcher.registry.config().timeout)),
            block_ends: started,
            policy: ReplicaPolicy::Any,
            slot_migrating: false,
            backoff_step: 0,
            cursor_owner: None,
            first,
            span: CallSpan::none(),
        }
    }

    /// Gives a result for each request, or one for all if they are `atomic`.
    pub(crate) async fn run(mut self, atomic: bool) -> Vec<Result<Bytes>> {
        let Dispatcher { registry, gate, .. } = self.dispatcher;
        // Closing does not wait for a call that may block for ever.
        let _pass =
            self.requests.iter().all(|request| request.block().is_none()).then(|| gate.pass());
        let operation = if atomic { "MULTI" } else { operation(&self.requests) };
        if registry.config().spans {
            let name =
                if operation.is_empty() { self.requests[0].name() } else { operation.into() };
            self.span = CallSpan::new(&name, self.requests.len(), registry.config().database);
        }
        let results = self.work(atomic).await;
        let errors = || results.iter().filter_map(|result| result.as_ref().err());
        errors().take(1).for_each(|error| self.span.failed(error));
        errors().for_each(|error| registry.telemetry().failed(error));
        registry.telemetry().finished(operation, self.started);
        results
    }

    async fn work(&mut self, atomic: bool) -> Vec<Result<Bytes>> {
        if let Some(FirstAttempt { answers, .. }) = self.first.take() {
            let clustered = self.dispatcher.registry.table().is_clustered();
            let slot = |request: &Request| {
                request.keys().next().filter(|_| clustered).map(crate::slot::of)
            };
            self.units.extend(
                self.requests
                    .iter()
                    .enumerate()
                    .map(|(index, request)| Unit::new(index, slot(request))),
            );
            self.policy =
                self.scope.policy(self.requests.iter().map(|request| request.flags).collect());
            for (batch, answer) in answers {
                self.settle(batch, answer, &mut VecDeque::new()).await;
            }
        } else if let Err(error) = self.prepare(atomic).await {
            let named = |request: &Request| Err(error.clone().with_command(&request.name()));
            return if atomic {
                vec![Err(error.with_command("EXEC"))]
            } else {
                self.requests.iter().map(named).collect()
            };
        }
        let mut todo: VecDeque<_> =
            (0..self.units.len()).filter(|&unit| self.units[unit].result.is_none()).collect();
        while !todo.is_empty() {
            if let Err(why) = self.pause().await {
                todo.into_iter().for_each(|unit| self.give_up(unit, &why));
                break;
            }
            let mut again = VecDeque::new();
            let batches = self.assign(&mut todo, &mut again);
            let answers = join_all(batches.iter().map(|batch| self.exchange(batch))).await;
            for (batch, answer) in batches.into_iter().zip(answers) {
                self.settle(batch, answer, &mut again).await;
            }
            again.make_contiguous().sort_unstable();
            again.into_iter().rev().for_each(|unit| todo.push_front(unit));
        }
        self.results()
    }

    /// Plans the units, once the deployment's shape is known: a lazy client's first calls wait.
    async fn prepare(&mut self, atomic: bool) -> Result<()> {
        let registry = &self.dispatcher.registry;
        if self.dispatcher.gate.is_shut() {
            return Err(Error::closed());
        }
        while registry.table().shards().is_empty()
            && matches!(self.scope.destination, Destination::ByKeys | Destination::Shard(_))
        {
            let cause = self.dispatcher.unroutable(&registry.table(), None);
            registry.rejection().map_or(Ok(()), Err)?;
            if registry.config().fail_fast && !registry.is_closed() {
                return Err(cause);
            }
            self.backoff_step = u32::MAX;
            self.pause()
                .await
                .map_err(|why| if why.kind() == ErrorKind::Closed { why } else { cause })?;
        }
        let (mut flags, mut block) = (Flags::empty(), Duration::ZERO);
        for request in &mut self.requests {
            if !self.dispatcher.catalog.complete(request) {
                let left = self.deadline.saturating_duration_since(Instant::now());
                Box::pin(self.dispatcher.learn(request, left / 2)).await;
            }
            // Behind a pipeline's own write, the end of a stream is not known yet.
            if let Some(wait) = request.block().filter(|_| request.spec.name == "XREAD")
                && !(atomic || flags.contains(Flags::WRITE) || request.local_reply().is_some())
                && !matches!(self.scope.destination, Destination::Lease(_))
            {
                let deadline = after(self.deadline, wait);
                Box::pin(self.dispatcher.pin_stream_ends(self.scope, request, deadline)).await?;
            }
            flags |= request.flags;
            block = block.saturating_add(request.block().unwrap_or_default());
        }
        self.policy = self.scope.policy(flags);
        if atomic {
            // A replica's "no such key" inside EXEC could not be confirmed on its own.
            if self.dispatcher.doubts(self.scope, true) {
                self.policy = ReplicaPolicy::PrimaryOnly;
            }
            // Nothing blocks inside a transaction.
            self.plan_transaction(&registry.table());
        } else {
            (self.block_ends, self.deadline) =
                (after(self.started, block), after(self.deadline, block));
            let mut importers = Vec::new();
            if matches!(self.scope.destination, Destination::ByKeys)
                && registry.table().is_clustered()
                && self.requests.iter().any(plan::spans_all_keys)
            {
                let left = self.deadline.saturating_duration_since(Instant::now());
                let timeout = (left / 2).min(registry.config().connect_timeout);
                importers = Box::pin(self.dispatcher.importers(timeout)).await;
            }
            self.plan_each(&registry.table(), &importers);
        }
        Ok(())
    }

    /// Backs off if the last round asked for it. Fails when there is to be no further round.
    async fn pause(&mut self) -> Result<()> {
        let registry = &self.dispatcher.registry;
        if self.backoff_step > 0 && !registry.is_closed() {
            let until =
                Instant::now() + Backoff::CALL.pause(std::mem::take(&mut self.backoff_step));
            // An attempt that the deadline overtakes would turn a clear refusal into an unknown
            // outcome, so none starts at the last moment.
            if until + Backoff::CALL.longest.min((self.deadline - self.started) / 10)
                >= self.deadline
            {
                Box::pin(sleep_until(self.deadline)).await;
            } else {
                let _ = Box::pin(timeout_at(until, registry.published())).await;
            }
        }
        if registry.is_closed() {
            return Err(Error::closed());
        }
        if Instant::now() >= self.deadline {
            return Err(self.timed_out());
        }
        Ok(())
    }

    pub(super) fn timed_out(&self) -> Error {
        Error::new(
            ErrorKind::Timeout,
            format!("timed out after {:?}", self.deadline - self.started),
        )
    }

    /// Ends a unit that was waiting for another attempt, with the most telling error.
    fn give_up(&mut self, index: usize, why: &Error) {
        let error = match self.units[index]
            .retries()
            .cause
            .take()
            .filter(|_| why.kind() == ErrorKind::Timeout)
        {
            Some(cause) if matches!(cause.kind(), ErrorKind::Connection | ErrorKind::Timeout) => {
                let error =
                    Error::new(why.kind(), format!("{}: {}", why.message(), cause.reason()));
                cause.node().into_iter().fold(error, Error::with_node)
            }
            Some(cause) => cause,
            None => why.clone(),
        };
        self.fail(index, error.with_outcome(Outcome::NotApplied));
    }

    /// Gives a unit its final error.
    pub(super) fn fail(&mut self, index: usize, error: Error) {
        let unit = &mut self.units[index];
        let unsure = unit.retries().may_have_run && error.outcome() == Outcome::NotApplied;
        let error = if unsure { error.with_outcome(Outcome::Unknown) } else { error };
        unit.result = Some(Err(unit.blame(&self.requests, error)));
    }

    /// Takes as many units from the front of `todo` as can go at once, and groups them by server.
    /// Those with nowhere to go are put in `again`.
    fn assign(
        &mut self,
        todo: &mut VecDeque<usize>,
        again: &mut VecDeque<usize>,
    ) -> Vec<NodeBatch> {
        let registry = &self.dispatcher.registry;
        let table = registry.table();
        let turn = fastrand::usize(..);
        let mut overtaking =
            (table.is_clustered() && todo.len() > 1).then(|| Overtaking::new(self.slot_migrating));
        let mut batches = NodeBatches::default();
        let mut round = None;
        while let Some(&index) = todo.front() {
            let unit = &self.units[index];
            let requests = unit.of(&self.requests);
            if overtaking.as_mut().is_some_and(|overtaking| !overtaking.admit(requests)) {
                break;
            }
            // A WAIT goes once all before it is settled, and with nothing but its own spread.
            let confirms =
                requests.first().is_some_and(|first| first.flags.contains(Flags::CONFIRMS));
            let waits_for = confirms.then_some(unit.requests.start);
            if *round.get_or_insert(waits_for) != waits_for {
                break;
            }
            let retries = unit.retries.as_deref();
            let policy = match self.policy {
                ReplicaPolicy::Any => retries.map(|retries| retries.policy).unwrap_or_default(),
                of_job => of_job,
            };
            let named = self.named_server(&table, unit);
            let route = match &named {
                Some(server) => Some(Route { server, on_replica: false, has_sibling: false }),
                None => self.cursor_owner.as_ref().and_then(|it| it.route(&table, policy)).or_else(
                    || {
                        self.dispatcher.route(
                            &table,
                            self.scope,
                            unit.slot,
                            requests,
                            policy,
                            || turn,
                        )
                    },
                ),
            };
            let Some(route) = route else {
                todo.pop_front();
                let cause = retries
                    .and_then(|retries| retries.cause.clone())
                    .filter(|_| policy == ReplicaPolicy::ReplicasOnly);
                self.hold(
                    index,
                    cause.unwrap_or_else(|| self.dispatcher.unroutable(&table, unit.slot)),
                    again,
                );
                continue;
            };
            let batch = batches.to(route);
            if batch.size >= registry.config().max_queued_bytes {
                break;
            }
            todo.pop_front();
            let may_move = route.has_sibling && policy == ReplicaPolicy::Any;
            batch.add(index, OnStall::of(unit.flags(&self.requests), route.on_replica, may_move));
            for request in &mut self.requests[unit.requests.clone()] {
                batch.size += request.args.size();
                if let Some(block) = request.block().filter(|_| !unit.atomic) {
                    batch.blocks = true;
                    if block < FOR_EVER && retries.is_some_and(|retries| retries.failures > 0) {
                        request.shorten_block(
                            block.min(self.block_ends.saturating_duration_since(Instant::now())),
                        );
                    }
                }
            }
        }
        batches.into()
    }

    /// The server that a lease, an ASK or the caller has fixed.
    #[inline]
    fn named_server(&self, table: &RoutingTable, unit: &Unit) -> Option<Target> {
        if let Destination::Lease(lease) = &self.scope.destination {
            return Some(lease.lease.server().clone());
        }
        Some(self.dispatcher.server_at(table, self.scope, unit.named_node()?))
    }

    /// Keeps a unit that has nowhere to go for a later round, unless the caller wants it back.
    fn hold(&mut self, index: usize, cause: Error, again: &mut VecDeque<usize>) {
        if self.dispatcher.registry.config().fail_fast {
            return self.fail(index, cause);
        }
        let retries = self.units[index].retries();
        retries.failures += 1;
        retries.cause = Some(cause);
        self.backoff_step = self.backoff_step.max(retries.failures);
        again.push_back(index);
    }
}
