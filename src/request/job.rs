//! The one loop that sends calls again. Each round sends the units that are left, a batch to each
//! server, and settles their replies; it ends when every unit has a result or the deadline has passed.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::task::coop;
use tokio::time::{Instant, timeout_at};

use super::batch::{NodeBatch, ordered_keys};
use super::by_shard::{ShardPart, split_by_shard};
use super::importers::{importers, spans_all_keys};
use super::in_flight::{InFlight, Progress};
use super::pause::{Pause, may_go_on};
use super::plan::Plan;
use super::retry::explain_timeout;
use super::round::next_round;
use super::route::Router;
use super::scope::{Destination, ReadTarget, ReplicaPolicy};
use super::send::send_all;
use super::settle::settle;
use super::xread::{newest_entry, pin_stream_end, stream_ends};
use crate::command::{Flags, Request};
use crate::connection::{BatchReply, OnStall, Sequence};
use crate::node::{Node, Obstacle, Target};
use crate::scan::CursorOwner;
use crate::telemetry::CallSpan;
use crate::time::after;
use crate::topology::Identity;
use crate::{Error, ErrorKind, Outcome, Result};

/// What became of a job's requests before the job began.
pub(crate) struct FirstAttempt {
    pub(super) started: Instant,
    pub(super) sequence: Option<Sequence>,
    /// Each request is a unit, with the same index.
    pub(super) in_flight: InFlight,
    pub(super) span: CallSpan,
}

impl FirstAttempt {
    /// For a job with one request, which went to `node`.
    pub(crate) fn of_one(
        router: Router<'_>,
        node: Arc<Node>,
        (on_replica, on_stall): (bool, OnStall),
        started: Instant,
        reply: BatchReply,
    ) -> Self {
        let identity = router.registry().table().identity_at(node.address());
        let target = Target::named(node, identity.unwrap_or(Identity::NOBODY));
        let batch = NodeBatch { units: vec![0], on_stall, ..NodeBatch::new(target, on_replica) };
        let mut in_flight = InFlight::default();
        in_flight.answered.push((batch, reply));
        Self { started, sequence: None, in_flight, span: CallSpan::default() }
    }
}

pub(crate) struct Job<'a> {
    router: Router<'a>,
    plan: Plan<'a>,
    /// The requests go between MULTI and EXEC.
    atomic: bool,
    first: Option<Box<FirstAttempt>>,
    pause: Pause,
    span: CallSpan,
}

/// The name of a call in spans and metrics.
pub(super) fn operation(requests: &[Request]) -> &'static str {
    if let [request] = requests { request.spec.name } else { "PIPELINE" }
}

/// The span of a call of `requests`, if the client makes spans.
#[inline]
pub(super) fn open_span(router: Router<'_>, requests: &[Request]) -> CallSpan {
    let database = router.config().database;
    match requests {
        _ if !router.config().spans => CallSpan::default(),
        [request] => CallSpan::new(&request.name(), 1, database),
        _ => CallSpan::new(operation(requests), requests.len(), database),
    }
}

impl<'a> Job<'a> {
    pub(crate) fn new(
        router: Router<'a>,
        requests: Vec<Request>,
        first: Option<FirstAttempt>,
    ) -> Self {
        let started = first.as_ref().map_or_else(Instant::now, |first| first.started);
        let is_ordered = router.scope.exclusive().is_none()
            && requests.iter().any(|request| request.flags.contains(Flags::WRITE));
        let mut plan = Plan::new(requests, started, router.config().timeout);
        if let Some(stamps) = router.registry().stamps() {
            plan.began = (router.registry().table().version(), stamps.epoch());
        }
        let next = || is_ordered.then(|| router.registry().write_order().next_sequence());
        plan.sequence = first.as_ref().map_or_else(next, |first| first.sequence);
        Self { first: first.map(Box::new), ..Self::of_plan(router, plan) }
    }

    fn of_plan(router: Router<'a>, plan: Plan<'a>) -> Self {
        let (pause, span) = (Pause::default(), CallSpan::default());
        Self { router, plan, atomic: false, first: None, pause, span }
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
        self.span = match self.first.as_mut().filter(|first| first.span.is_open()) {
            Some(first) => take(&mut first.span),
            None if self.atomic && router.config().spans => {
                CallSpan::new(operation, requests.len(), router.config().database)
            }
            None => open_span(router, requests),
        };
        let results = self.work().await;
        let telemetry = router.registry().telemetry();
        let errors = || results.iter().filter_map(|result| result.as_ref().err());
        errors().take(1).for_each(|error| self.span.failed(error));
        errors().for_each(|error| telemetry.failed(error));
        telemetry.finished(operation, self.plan.started);
        // A caller who loops over calls that fail at once would keep the connections from running.
        if errors().next().is_some() {
            coop::consume_budget().await;
        }
        results
    }

    async fn work(&mut self) -> Vec<Result<Bytes>> {
        let mut progress = Progress::default();
        if let Some(first) = self.first.take() {
            self.plan.add_sent(self.router.scope, &self.router.registry().table());
            progress.in_flight = first.in_flight;
        } else if let Err(error) = self.prepare().await {
            let named = |request: &Request| Err(error.clone().with_command(&request.name()));
            return match self.atomic {
                true => vec![Err(error.with_command("EXEC"))],
                false => self.plan.requests.iter().map(named).collect(),
            };
        } else {
            progress.unsent =
                (0..self.plan.units.len()).filter(|&unit| self.is_open(unit)).collect();
        }
        self.run_rounds(&mut progress, true).await;
        self.plan.results()
    }

    fn is_open(&self, unit: usize) -> bool {
        self.plan.units[unit].result.is_none()
    }

    /// Gives each unit a result. If it `may_split`, a job that needs more than one round goes on as
    /// one for each shard, so that a silent shard holds up no other.
    async fn run_rounds(&mut self, progress: &mut Progress, mut may_split: bool) {
        let (registry, mut is_first) = (self.router.registry(), progress.in_flight.is_empty());
        loop {
            let mut has_answered = false;
            loop {
                let has_more_to_send = !progress.again.is_empty() || !progress.unsent.is_empty();
                if has_more_to_send
                    && !is_first
                    && take(&mut may_split)
                    && let Some(parts) = split_by_shard(&registry.table(), &mut self.plan, progress)
                {
                    return self.run_parts(parts).await;
                }
                let Some((batch, reply)) = progress.in_flight.next().await else { break };
                has_answered |= reply.run.is_some();
                self.span.reached(batch.target.node.address());
                let obstacle = settle(self.router, &mut self.plan, &batch, reply).await;
                self.pause.obstacle = obstacle.or(self.pause.obstacle.take());
                progress.again.extend(batch.units.iter().filter(|&&unit| self.is_open(unit)));
            }
            self.pause.end_round(registry, has_answered);

            let Progress { in_flight, again, unsent } = progress;
            if again.is_empty() && unsent.is_empty() {
                return;
            }
            let turn = match again.is_empty() {
                true => may_go_on(registry, &self.plan),
                false => Box::pin(self.wait_for_turn(again)).await,
            };
            again.drain(..).rev().for_each(|unit| unsent.push_front(unit));
            if let Err(why) = turn {
                return unsent.iter().for_each(|&unit| self.give_up(unit, &why));
            }
            let round = next_round(self.router, &mut self.plan, unsent);
            for (unit, cause) in round.unroutable {
                self.set_aside(unit, cause);
                again.extend(self.is_open(unit).then_some(unit));
            }
            let left = unsent.iter().take(if take(&mut is_first) { usize::MAX } else { 0 });
            self.plan.hold(registry.write_order(), again.iter().chain(left).copied());
            send_all(self.router, &mut self.plan, round.batches.into(), in_flight).await;
        }
    }

    fn run_parts<'b>(&'b mut self, parts: Vec<ShardPart<'a>>) -> BoxFuture<'b, ()> {
        let (router, obstacle) = (self.router, self.pause.obstacle.take());
        let run = |ShardPart { plan, mut progress, places }| {
            let mut job = Self::of_plan(router, plan);
            job.pause.obstacle = obstacle.clone().filter(|_| !progress.again.is_empty());
            async move {
                job.run_rounds(&mut progress, false).await;
                places.into_iter().zip(job.plan.units)
            }
        };
        let all = join_all(parts.into_iter().map(run));
        Box::pin(async move {
            for (place, unit) in all.await.into_iter().flatten() {
                self.plan.units[place].result = unit.result;
            }
        })
    }

    /// Plans the units. While that has to wait, so do later writes to the same keys.
    async fn prepare(&mut self) -> Result<()> {
        let (registry, Plan { requests, sequence, .. }) = (self.router.registry(), &mut self.plan);
        let order = registry.write_order();
        let is_ready = |request: &mut Request| {
            self.router.dispatcher.catalog.complete(request) && !spans_all_keys(request)
        };
        let may_wait = |_: &Sequence| {
            registry.table().shards().is_empty() || !requests.iter_mut().all(is_ready)
        };
        let hold = sequence.filter(may_wait).and_then(|sequence| {
            // An unknown command's key is most likely its first argument.
            let unknown = requests.iter().filter(|it| it.flags.contains(Flags::UNKNOWN));
            let guessed = unknown.filter_map(|it| it.args.iter().nth(1)).map(|key| order.hash(key));
            order.hold(
                sequence,
                requests.iter().flat_map(|it| ordered_keys(order, it)).chain(guessed),
            )
        });
        self.add_units().await?;
        if hold.is_some() {
            self.plan.hold(order, 0..self.plan.units.len());
        }
        Ok(())
    }

    /// Waits until the deployment's shape is known, as a lazy client's first calls have to.
    async fn add_units(&mut self) -> Result<()> {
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
            let pause = Pause::at(registry, Obstacle::NoRoute);
            if registry.table().shards().is_empty() {
                let unroutable = || router.unroutable(&registry.table(), None);
                let named =
                    |why: Error| if why.kind() == ErrorKind::Closed { why } else { unroutable() };
                Box::pin(pause.wait(registry, &self.plan)).await.map_err(named)?;
            }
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
        // It would keep later writes to its keys waiting for as long as it blocks.
        let blocks = |it: &Request| it.block().is_some() && !it.flags.contains(Flags::CONFIRMS);
        plan.sequence.take_if(|_| plan.requests.iter().any(blocks));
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

    /// Waits until some units may be sent `again`, and takes out those that a later write has
    /// overtaken. Fails when there is to be no further round.
    async fn wait_for_turn(&mut self, again: &mut Vec<usize>) -> Result<()> {
        again.sort_unstable();
        let Plan { units, requests, deadline, .. } = &mut self.plan;
        let turns = async {
            for &index in &*again {
                let retries = units[index].retries();
                let Some(hold) = &retries.hold else { continue };
                if !hold.turn(retries.blocked_on).await && retries.failures > 0 {
                    let message = "it had to be sent again, and a later write to its key has run";
                    let error = Error::new(ErrorKind::Unavailable, message);
                    let error = retries.cause.take().into_iter().fold(error, Error::with_source);
                    units[index].fail(requests, error);
                }
            }
        };
        let _ = timeout_at(*deadline, turns).await;
        again.retain(|&unit| self.is_open(unit));
        match again.is_empty() {
            true => may_go_on(self.router.registry(), &self.plan),
            false => self.pause.wait(self.router.registry(), &self.plan).await,
        }
    }

    /// Keeps a unit that has nowhere to go for a later round, unless the caller wants it back.
    fn set_aside(&mut self, index: usize, cause: Error) {
        let unit = &mut self.plan.units[index];
        let hopeless =
            self.router.registry().rejection().filter(|it| it.kind() == ErrorKind::Usage);
        if self.router.config().fail_fast || hopeless.is_some() {
            return unit.fail(&self.plan.requests, hopeless.unwrap_or(cause));
        }
        unit.retries().cause = Some(cause);
        self.pause.obstacle = Some(Obstacle::NoRoute);
    }

    /// Ends a unit that was waiting for another attempt, with the most telling error.
    fn give_up(&mut self, index: usize, why: &Error) {
        let (table, Plan { units, requests, started, deadline, .. }) =
            (self.router.registry().table(), &mut self.plan);
        let unit = &mut units[index];
        let has_no_route =
            table.shard_or_any(unit.slot).is_none_or(|shard| shard.primary.is_none());
        let error = match unit.retries().cause.take().filter(|_| why.kind() == ErrorKind::Timeout) {
            // More may be known by now.
            Some(cause) if cause.kind() == ErrorKind::Unavailable && has_no_route => {
                self.router.unroutable(&table, unit.slot)
            }
            Some(cause) => explain_timeout(*deadline - *started, cause),
            None => why.clone(),
        };
        unit.fail(requests, error.with_outcome(Outcome::NotApplied));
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
