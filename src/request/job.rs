//! The one loop that sends calls again. Each round sends the units that are left, a batch to each
//! server, and settles their replies; it ends when every unit has a result or the deadline has passed.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::batch::NodeBatch;
use super::importers::{importers, spans_all_keys};
use super::plan::Plan;
use super::retry::timed_out;
use super::round::next_round;
use super::route::Router;
use super::scope::{Destination, ReadTarget, ReplicaPolicy};
use super::send::send;
use super::settle::settle;
use super::submit::Outgoing;
use super::xread::{newest_entry, pin_stream_end, stream_ends};
use crate::command::{Flags, Request};
use crate::connection::BatchReply;
use crate::node::{Node, Target};
use crate::scan::CursorOwner;
use crate::telemetry::CallSpan;
use crate::time::{Backoff, after};
use crate::topology::Identity;
use crate::{Error, ErrorKind, Outcome, Result};

/// What became of a job's requests before the job began. Those in no batch were not sent.
pub(crate) struct FirstAttempt {
    pub(super) started: Instant,
    /// Each request is a unit, with the same index.
    pub(super) replies: Vec<(NodeBatch, BatchReply)>,
}

impl FirstAttempt {
    /// For a job with one request, which went to `node`.
    pub(crate) fn of_one(
        router: Router<'_>,
        node: Arc<Node>,
        on_replica: bool,
        started: Instant,
        reply: BatchReply,
    ) -> Self {
        let identity = router.registry().table().identity_at(node.address());
        let target = Target::named(node, identity.unwrap_or(Identity::NOBODY));
        let batch = NodeBatch { units: vec![0], ..NodeBatch::new(target, on_replica) };
        Self { started, replies: vec![(batch, reply)] }
    }
}

pub(crate) struct Job<'a> {
    router: Router<'a>,
    plan: Plan<'a>,
    /// The requests go between MULTI and EXEC.
    atomic: bool,
    first: Option<FirstAttempt>,
    /// The most failures of any unit that must pause before its next attempt.
    backoff_step: u32,
    span: CallSpan,
}

/// The name of a call in spans and metrics.
pub(super) fn operation(requests: &[Request]) -> &'static str {
    if let [request] = requests { request.spec.name } else { "PIPELINE" }
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        router: Router<'a>,
        requests: Vec<Request>,
        first: Option<FirstAttempt>,
    ) -> Self {
        let started = first.as_ref().map_or_else(Instant::now, |first| first.started);
        let plan = Plan::new(requests, started, router.config().timeout);
        Self { router, plan, atomic: false, first, backoff_step: 0, span: CallSpan::none() }
    }

    /// Makes it a transaction, whose one result is EXEC's. No request may have a local reply.
    pub(crate) fn atomic(mut self) -> Self {
        self.atomic = true;
        self
    }

    /// Makes it a page of a scan. No request may fan out.
    pub(crate) fn at(mut self, owner: &'a CursorOwner) -> Self {
        self.plan.cursor_owner = Some(owner);
        self
    }

    /// Runs a job that has one result.
    pub(crate) fn run_one(self) -> impl Future<Output = Result<Bytes>> {
        self.run().map(|mut results| results.swap_remove(0))
    }

    /// Gives a result for each request. An error reply comes back as an error.
    pub(crate) async fn run(mut self) -> Vec<Result<Bytes>> {
        let (router, requests) = (self.router, &self.plan.requests);
        // Closing does not wait for a call that may block for ever.
        let is_bounded = requests.iter().all(|request| request.block().is_none());
        let _token = is_bounded.then(|| router.dispatcher.jobs.token());
        let operation = if self.atomic { "MULTI" } else { operation(requests) };
        if router.config().spans {
            let name = if operation.is_empty() { requests[0].name() } else { operation.into() };
            self.span = CallSpan::new(&name, requests.len(), router.config().database);
        }
        let results = self.work().await;
        let telemetry = router.registry().telemetry();
        let errors = || results.iter().filter_map(|result| result.as_ref().err());
        errors().take(1).for_each(|error| self.span.failed(error));
        errors().for_each(|error| telemetry.failed(error));
        telemetry.finished(operation, self.plan.started);
        results
    }

    async fn work(&mut self) -> Vec<Result<Bytes>> {
        if let Some(first) = self.first.take() {
            self.plan.add_sent(self.router.scope, &self.router.registry().table());
            for (batch, reply) in first.replies {
                self.settle(&batch, reply).await;
            }
        } else if let Err(error) = self.prepare().await {
            let named = |request: &Request| Err(error.clone().with_command(&request.name()));
            return match self.atomic {
                true => vec![Err(error.with_command("EXEC"))],
                false => self.plan.requests.iter().map(named).collect(),
            };
        }
        let is_open = |plan: &Plan<'_>, unit: usize| plan.units[unit].result.is_none();
        let mut todo: VecDeque<_> =
            (0..self.plan.units.len()).filter(|&unit| is_open(&self.plan, unit)).collect();
        while !todo.is_empty() {
            if let Err(why) = self.pause().await {
                todo.into_iter().for_each(|unit| self.give_up(unit, &why));
                break;
            }
            let round = next_round(self.router, &mut self.plan, &mut todo);
            let (router, plan, batches) = (self.router, &self.plan, Vec::from(round.batches));
            let replies =
                join_all(batches.iter().map(|batch| send(Outgoing { router, plan, batch }))).await;
            let mut again = Vec::new();
            for (unit, cause) in round.unroutable {
                self.hold(unit, cause);
                again.extend(is_open(&self.plan, unit).then_some(unit));
            }
            for (batch, reply) in batches.iter().zip(replies) {
                self.settle(batch, reply).await;
                again.extend(batch.units.iter().filter(|&&unit| is_open(&self.plan, unit)));
            }
            again.sort_unstable();
            again.into_iter().rev().for_each(|unit| todo.push_front(unit));
        }
        self.plan.results()
    }

    /// Plans the units, once the deployment's shape is known: a lazy client's first calls wait.
    async fn prepare(&mut self) -> Result<()> {
        let router @ Router { dispatcher, scope } = self.router;
        let (registry, config) = (router.registry(), router.config());
        if dispatcher.jobs.is_closed() {
            return Err(Error::closed());
        }
        while registry.table().shards().is_empty()
            && matches!(scope.destination, Destination::ByKeys | Destination::Shard(_))
        {
            let cause = router.unroutable(&registry.table(), None);
            registry.rejection().map_or(Ok(()), Err)?;
            if config.fail_fast && !registry.is_closed() {
                return Err(cause);
            }
            self.backoff_step = u32::MAX;
            self.pause()
                .await
                .map_err(|why| if why.kind() == ErrorKind::Closed { why } else { cause })?;
        }
        let (plan, mut flags, mut block) = (&mut self.plan, Flags::empty(), Duration::ZERO);
        for request in &mut plan.requests {
            let left = || plan.deadline.saturating_duration_since(Instant::now());
            if !dispatcher.catalog.complete(request) {
                Box::pin(dispatcher.catalog.learn(registry, request, left() / 2)).await;
            }
            // Behind a pipeline's own write, the end of a stream is not known yet.
            if let Some(wait) = request.block().filter(|_| request.spec.name == "XREAD")
                && !(self.atomic || flags.contains(Flags::WRITE) || request.local_reply().is_some())
                && scope.exclusive().is_none()
            {
                pin_stream_ends(router, request, left().saturating_add(wait)).await?;
            }
            flags |= request.flags;
            block = block.saturating_add(request.block().unwrap_or_default());
        }
        plan.policy = scope.policy(flags);
        if self.atomic {
            // A replica's "no such key" inside EXEC could not be confirmed on its own.
            if router.doubts_absence(&registry.table(), true) {
                plan.policy = ReplicaPolicy::PrimaryOnly;
            }
            // Nothing blocks inside a transaction.
            plan.add_transaction(scope, &registry.table());
            return Ok(());
        }
        (plan.block_ends, plan.deadline) =
            (after(plan.started, block), after(plan.deadline, block));
        let mut importing = Vec::new();
        if matches!(scope.destination, Destination::ByKeys)
            && registry.table().is_clustered()
            && plan.requests.iter().any(spans_all_keys)
        {
            let timeout = (plan.time_left() / 2).min(config.connect_timeout);
            importing = Box::pin(importers(registry, timeout)).await;
        }
        plan.add_each(scope, &registry.table(), &importing);
        Ok(())
    }

    /// Backs off if the last round asked for it. Fails when there is to be no further round.
    async fn pause(&mut self) -> Result<()> {
        let (registry, Plan { started, deadline, .. }) = (self.router.registry(), &self.plan);
        if self.backoff_step > 0 && !registry.is_closed() {
            let until = Instant::now() + Backoff::CALL.pause(take(&mut self.backoff_step));
            // An attempt that the deadline overtakes would turn a clear refusal into an unknown
            // outcome, so none starts at the last moment.
            if until + Backoff::CALL.longest.min((*deadline - *started) / 10) >= *deadline {
                Box::pin(sleep_until(*deadline)).await;
            } else {
                let _ = Box::pin(timeout_at(until, registry.published())).await;
            }
        }
        if registry.is_closed() {
            return Err(Error::closed());
        }
        if Instant::now() >= *deadline { Err(timed_out(*deadline - *started)) } else { Ok(()) }
    }

    async fn settle(&mut self, batch: &NodeBatch, reply: BatchReply) {
        self.span.reached(batch.target.node.address());
        let step = settle(self.router, &mut self.plan, batch, reply).await;
        self.backoff_step = self.backoff_step.max(step);
    }

    /// Keeps a unit that has nowhere to go for a later round, unless the caller wants it back.
    fn hold(&mut self, index: usize, cause: Error) {
        let unit = &mut self.plan.units[index];
        if self.router.config().fail_fast {
            return unit.fail(&self.plan.requests, cause);
        }
        let retries = unit.retries();
        retries.failures += 1;
        retries.cause = Some(cause);
        self.backoff_step = self.backoff_step.max(retries.failures);
    }

    /// Ends a unit that was waiting for another attempt, with the most telling error.
    fn give_up(&mut self, index: usize, why: &Error) {
        let unit = &mut self.plan.units[index];
        let error = match unit.retries().cause.take().filter(|_| why.kind() == ErrorKind::Timeout) {
            Some(cause) if matches!(cause.kind(), ErrorKind::Connection | ErrorKind::Timeout) => {
                let error =
                    Error::new(why.kind(), format!("{}: {}", why.message(), cause.reason()));
                cause.node().into_iter().fold(error, Error::with_node)
            }
            Some(cause) => cause,
            None => why.clone(),
        };
        unit.fail(&self.plan.requests, error.with_outcome(Outcome::NotApplied));
    }
}

/// Replaces each `$` of a blocking XREAD, with jobs of its own.
fn pin_stream_ends<'a>(
    router: Router<'a>,
    read: &'a mut Request,
    timeout: Duration,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let mut scope = router.scope.clone();
        // A lagging replica's end would let in entries from before the call.
        if scope.read_target == ReadTarget::ByCommand {
            scope.read_target = ReadTarget::Primary;
        }
        let (router, mut ends) = (Router { scope: &scope, ..router }, Vec::new());
        for (key, at) in stream_ends(read) {
            let job = Job::new(router, vec![newest_entry(key, timeout)], None);
            ends.push(async move { (at, job.run_one().await) });
        }
        join_all(ends)
            .await
            .into_iter()
            .try_for_each(|(at, newest)| pin_stream_end(read, at, newest))
    })
}
