//! Decides, for each unit of an answered batch, between a result and another attempt.
//!
//! A unit is sent again only if it cannot have run, or running twice does no harm.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    blocking,
    dispatcher::{Destination, ReadTarget},
    job::Job,
    order::KeySet,
    outcome::{outcome_of_error, refusal_of},
    route::ReplicaPolicy,
    script,
    send::NodeBatch,
};
use crate::{
    Address, Error, ErrorKind, Outcome, Result,
    command::{Flags, Request},
    connection::{BatchError, BatchReply},
    error::Refusal,
    node::says_absent,
    resp,
};

/// Redirects that are followed at once. Further ones suggest that the nodes disagree for now.
const PROMPT_REDIRECTS: u32 = 3;

/// Replicas that a read tries before it keeps to the primary.
const REPLICA_TRIES: u32 = 2;

enum Verdict {
    Fail(Error),
    /// Try again now, since something has changed.
    Resend(Error),
    /// Try again after a pause.
    Wait(Error),
}

impl Job<'_> {
    /// Gives each of the batch's units a result, or puts it in `again`.
    pub(super) async fn settle(
        &mut self,
        batch: NodeBatch,
        answer: BatchReply,
        again: &mut VecDeque<usize>,
    ) {
        self.span.reached(batch.server.node.address());
        let BatchReply { frames, error } = answer;
        let mut frames = frames.into_iter();
        let doubtful = self.dispatcher.doubts(self.scope, batch.on_replica);
        let mut disturbed = false;
        for &index in &batch.units {
            let unit = &self.units[index];
            let asking = usize::from(unit.is_asking());
            let reply = if frames.len() < unit.replies() {
                frames.by_ref().for_each(drop);
                None
            } else if unit.atomic {
                let frames = frames.by_ref().take(unit.replies()).skip(asking).collect();
                let from = batch.server.node.address();
                Some(transaction_reply(frames, unit.flags(&self.requests), from))
            } else {
                frames.nth(asking).map(Ok)
            };
            let verdict = match reply {
                Some(Ok(frame)) => match resp::error_text(&frame) {
                    Some(text) => Box::pin(self.judge_error(index, &batch, text)).await,
                    None if doubtful && says_absent(&frame) => {
                        self.units[index].retries().policy = ReplicaPolicy::PrimaryOnly;
                        Verdict::Resend(Error::new(
                            ErrorKind::Timeout,
                            "the primary did not confirm that the key is missing",
                        ))
                    }
                    None => {
                        self.ran(index, &batch);
                        self.units[index].result = Some(Ok(frame));
                        continue;
                    }
                },
                Some(Err(error)) => Verdict::Fail(error),
                None => {
                    self.judge_break(index, &batch, error.as_ref().unwrap_or(&BatchError::Expired))
                }
            };
            disturbed |= self.carry_out(index, &batch, verdict);
        }
        if disturbed {
            self.keep_order(&batch);
            again.extend(batch.units.iter().filter(|&&index| self.units[index].result.is_none()));
        }
    }

    #[inline]
    fn ran(&self, index: usize, batch: &NodeBatch) {
        if !batch.on_replica {
            self.units[index]
                .of(&self.requests)
                .iter()
                .for_each(|request| self.dispatcher.wrote(request));
        }
    }

    /// True if the unit is to be sent again.
    fn carry_out(&mut self, index: usize, batch: &NodeBatch, verdict: Verdict) -> bool {
        let (Verdict::Fail(error) | Verdict::Resend(error) | Verdict::Wait(error)) = &verdict;
        let error = error.clone().with_node(batch.server.node.address());
        if error.outcome() != Outcome::NotApplied {
            self.ran(index, batch);
            self.units[index].retries().may_have_run = true;
        }
        let is_final =
            matches!(verdict, Verdict::Fail(_)) || self.would_skip_entries(index, &error);
        if let (Destination::Lease(lease), false) = (&self.scope.destination, is_final) {
            let unit = &mut self.units[index];
            lease.spoil(&error, unit.retries().asked.take(), unit.atomic);
        }
        if is_final || matches!(self.scope.destination, Destination::Lease(_)) {
            self.fail(index, error);
            return false;
        }
        self.dispatcher.registry.telemetry().retries.add(1);
        let retries = self.units[index].retries();
        retries.failures += 1;
        retries.cause = Some(error);
        if batch.on_replica
            && retries.failures >= REPLICA_TRIES
            && retries.policy == ReplicaPolicy::Any
        {
            retries.policy = ReplicaPolicy::PrimaryOnly;
        }
        if matches!(verdict, Verdict::Wait(_)) {
            self.backoff_step = self.backoff_step.max(retries.failures);
        }
        true
    }

    /// Whether the unit is an XREAD from `$` that has been waiting at a server. Sent again, it would
    /// pass over the entries that were added meanwhile.
    fn would_skip_entries(&self, index: usize, cause: &Error) -> bool {
        let was_unblocked = cause.code().is_some_and(|code| {
            code == "UNBLOCKED"
                || self.started.elapsed() > self.dispatcher.registry.config().stall_timeout
        });
        let reads_from_end = |request| blocking::stream_ends(request).next().is_some();
        (was_unblocked || cause.outcome() == Outcome::Unknown)
            && self.units[index].of(&self.requests).iter().any(reads_from_end)
    }

    fn judge_break(&mut self, index: usize, batch: &NodeBatch, error: &BatchError) -> Verdict {
        let flags = self.units[index].flags(&self.requests);
        let unknown = |cause: &Error| cause.clone().with_outcome(Outcome::Unknown);
        let cause = match error {
            BatchError::Expired => {
                // A redirect loop is the cause even when the deadline falls during an attempt.
                let cause = self.units[index].retries().cause.take();
                let looping = cause.filter(|cause| cause.kind() == ErrorKind::Redirect);
                return Verdict::Fail(unknown(&looping.unwrap_or_else(|| self.timed_out())));
            }
            BatchError::Garbled(cause) => return Verdict::Fail(unknown(cause)),
            BatchError::Lost(cause) if !flags.intersects(Flags::IDEMPOTENT | Flags::READ_ONLY) => {
                return Verdict::Fail(unknown(cause));
            }
            BatchError::Lost(cause) => unknown(cause),
            BatchError::Stalled => {
                unknown(&Error::new(ErrorKind::Connection, "the replica stopped answering"))
            }
            BatchError::Unsent(cause) => cause.clone().with_outcome(Outcome::NotApplied),
        };
        let retries = self.units[index].retries();
        retries.asked = None;
        if batch.on_replica {
            if matches!(error, BatchError::Stalled)
                && flags.intersects(Flags::HEAVY | Flags::UNKNOWN)
            {
                retries.policy = ReplicaPolicy::ReplicasOnly;
            }
            batch.server.node.exclude();
            return Verdict::Resend(cause);
        }
        let hopeless = matches!(
            cause.kind(),
            ErrorKind::Auth | ErrorKind::Config | ErrorKind::Closed | ErrorKind::Usage
        );
        let impatient =
            self.dispatcher.registry.config().fail_fast && matches!(error, BatchError::Unsent(_));
        if hopeless || impatient { Verdict::Fail(cause) } else { Verdict::Wait(cause) }
    }

    async fn judge_error(&mut self, index: usize, batch: &NodeBatch, text: &[u8]) -> Verdict {
        let registry = &self.dispatcher.registry;
        let node = &batch.server.node;
        let unit = &self.units[index];
        let flags = unit.flags(&self.requests);
        let mut refusal =
            refusal_of(if unit.atomic { Flags::empty() } else { flags }, text, node.address());
        if matches!(refusal, Some(Refusal::Demoted | Refusal::NotReady)) {
            registry.request_refresh();
        }
        // A transaction's error gets here only with proof that none of its commands has run.
        if let (Some(claimed), [script], false) = (&refusal, unit.of(&self.requests), unit.atomic)
            && flags.contains(Flags::SCRIPT)
        {
            let left = self
                .deadline
                .saturating_duration_since(Instant::now())
                .min(registry.config().connect_timeout);
            refusal = script::examine(batch, script, claimed, unit.is_asking(), left).await;
        }
        let mut error = Error::from_server(text);
        if refusal.is_none() && !unit.atomic {
            error = error.with_outcome(outcome_of_error(flags, text));
        }
        let Some(refusal) = refusal else {
            // Some commands answer a missing key with an error.
            if self.dispatcher.doubts(self.scope, batch.on_replica) {
                self.units[index].retries().policy = ReplicaPolicy::PrimaryOnly;
                return Verdict::Resend(error);
            }
            return Verdict::Fail(error);
        };

        let (request, all) = (unit.requests.start, unit.requests.clone());
        // Redis 6 has no EVAL_RO, and runs an EVAL that only reads on a replica as well.
        let unknown = text.strip_prefix(b"ERR unknown command ").unwrap_or_default();
        if unknown.starts_with(b"`EVAL") && !matches!(self.scope.destination, Destination::Lease(_))
        {
            let scripts = self.requests[all].iter_mut().map(Request::as_plain_eval);
            if scripts.filter(|changed| *changed).count() > 0 {
                return Verdict::Resend(error);
            }
        }
        let retries = self.units[index].retries();
        retries.asked = None;
        match refusal {
            Refusal::Moved { slot, to } => self.follow(index, batch, Some(slot), to, error),
            Refusal::Ask { to } => self.follow(index, batch, None, to, error),
            Refusal::NoScript if self.requests[request].inline_script() => Verdict::Resend(
                Error::new(ErrorKind::Timeout, "the server did not have the script"),
            ),
            Refusal::Demoted if retries.pinned.is_some() || flags.contains(Flags::CONFIRMS) => {
                Verdict::Fail(error)
            }
            Refusal::Demoted
                if batch.on_replica && self.scope.read_target == ReadTarget::Replica =>
            {
                Verdict::Fail(error)
            }
            Refusal::Demoted | Refusal::NoScript | Refusal::TryAgain if batch.on_replica => {
                retries.policy = ReplicaPolicy::PrimaryOnly;
                Verdict::Resend(error)
            }
            Refusal::NotReady | Refusal::Busy if batch.on_replica => {
                node.exclude();
                Verdict::Resend(error)
            }
            // The server has dropped the login, as some do when a token expires.
            Refusal::Denied if error.code() == Some("NOAUTH") => {
                node.recycle();
                Verdict::Wait(error)
            }
            Refusal::Denied | Refusal::NoScript => Verdict::Fail(error),
            Refusal::NotReady | Refusal::Busy if registry.config().fail_fast => {
                Verdict::Fail(error)
            }
            Refusal::TryAgain => {
                self.slot_migrating = true;
                Verdict::Wait(error)
            }
            Refusal::Demoted | Refusal::NotReady | Refusal::Busy => Verdict::Wait(error),
        }
    }

    /// Follows a MOVED for the slot `moved`, or else an ASK.
    fn follow(
        &mut self,
        index: usize,
        batch: &NodeBatch,
        moved: Option<u16>,
        to: Address,
        error: Error,
    ) -> Verdict {
        let registry = &self.dispatcher.registry;
        let to = registry.config().map_address(to);
        let unit = &mut self.units[index];
        if !registry.table().is_clustered() || unit.retries().pinned.is_some() {
            return Verdict::Fail(error);
        }
        match moved {
            // The name is right and the socket is not: it was opened before the name moved.
            Some(_) if to == *batch.server.node.address() => batch.server.node.recycle(),
            Some(slot) => {
                registry.reassign(slot, &to);
                unit.slot = Some(slot);
            }
            None => unit.retries().asked = Some(to.clone()),
        }
        let retries = unit.retries();
        retries.redirects += 1;
        registry.telemetry().redirects.add(1);
        if batch.on_replica {
            retries.policy = ReplicaPolicy::PrimaryOnly;
        }
        if retries.redirects <= PROMPT_REDIRECTS {
            return Verdict::Resend(error);
        }
        let message = format!(
            "redirected {} times, last to {to}: the nodes disagree about who serves the key",
            retries.redirects
        );
        Verdict::Wait(Error::new(ErrorKind::Redirect, message))
    }

    /// Some units of a batch are to be sent again and others are done; this keeps that from
    /// reordering the commands on a key.
    fn keep_order(&mut self, batch: &NodeBatch) {
        if batch.units.len() == 1 {
            return;
        }
        let requests = &self.requests;
        // A unit that a later write has passed can no longer run in its place.
        let (mut written, mut passed) = (KeySet::default(), Vec::new());
        for &index in batch.units.iter().rev() {
            let unit = &self.units[index];
            let ran = |result: &Result<Bytes>| {
                result.as_ref().err().is_none_or(|error| error.outcome() != Outcome::NotApplied)
            };
            match &unit.result {
                None if written.meets(unit.of(requests)) => passed.push(index),
                Some(result) if ran(result) && unit.flags(requests).contains(Flags::WRITE) => {
                    written.add(unit.of(requests))
                }
                _ => {}
            }
        }
        // A read that passed a refused write is asked again behind it.
        let mut refused = KeySet::default();
        for &index in &batch.units {
            let unit = &mut self.units[index];
            let (flags, commands) = (unit.flags(requests), unit.of(requests));
            if unit.result.is_none() && flags.contains(Flags::WRITE) {
                refused.add(commands);
            } else if flags.contains(Flags::READ_ONLY)
                && refused.meets(commands)
                && !written.meets(commands)
            {
                unit.result = None;
            }
        }
        for index in passed {
            let cause = self.units[index].retries().cause.take();
            self.fail(index, cause.unwrap_or_else(|| self.timed_out()));
        }
    }
}

/// The reply that stands for MULTI, the queued commands and EXEC: EXEC's own, or the error that
/// explains why nothing ran.
fn transaction_reply(mut frames: Vec<Bytes>, flags: Flags, from: &Address) -> Result<Bytes> {
    let exec = frames.len() - 1;
    let Some(first_error) = frames.iter().position(|frame| resp::error_text(frame).is_some())
    else {
        return Ok(frames.swap_remove(exec));
    };
    let error_at = |at: usize| resp::error_text(&frames[at]);
    let is_refusal = |at: usize| {
        error_at(at).is_some_and(|text| {
            text.starts_with(b"EXECABORT")
                || Refusal::parse(text, from).is_some()
                || outcome_of_error(Flags::WRITE | Flags::UNKNOWN, text) == Outcome::NotApplied
        })
    };
    // Without its MULTI each command stands alone, and a script can word a refusal of its own.
    let is_opaque = flags.intersects(Flags::SCRIPT | Flags::UNKNOWN);
    let was_refused_too = |at: usize| is_refusal(at) && (!is_opaque || frames[at] == frames[0]);
    let error = match error_at(exec) {
        _ if first_error == 0 && (1..exec).all(was_refused_too) => return Ok(frames.swap_remove(0)),
        _ if first_error == 0 => {
            let cause = Error::from_server(error_at(0).unwrap_or_default());
            Error::new(cause.kind(), "MULTI was refused, so the commands ran one by one")
                .with_source(cause)
        }
        None => return Ok(frames.swap_remove(exec)),
        Some(_) if is_refusal(exec) => return Ok(frames.swap_remove(first_error)),
        Some(text) => Error::from_server(text),
    };
    Err(error.with_outcome(Outcome::Unknown))
}
