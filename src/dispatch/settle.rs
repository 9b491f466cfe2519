//! Decides, for each unit of an answered batch, between a result and another attempt.
//!
//! A unit is sent again only if it cannot have run, or running twice does no harm.

use std::{collections::VecDeque, time::Instant};

use bytes::Bytes;

use super::{Aim, Side, blocking, exchange::Errand, job::Job, route::Leaning, witness};
use crate::{
    Address, Error, ErrorKind, Outcome, Result,
    command::{Flags, Request},
    connection::{Answer, Break},
    resp,
    routing::{self, KeySet, Refusal},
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
    /// Gives each of the errand's units a result, or puts it in `again`.
    pub(super) async fn settle(
        &mut self,
        errand: Errand,
        answer: Answer,
        again: &mut VecDeque<usize>,
    ) {
        self.span.reached(errand.server.node.address());
        let Answer { frames, broke } = answer;
        let mut frames = frames.into_iter();
        let doubtful = self.dispatcher.doubts(self.scope, errand.on_replica);
        let mut disturbed = false;
        for &index in &errand.units {
            let unit = &self.units[index];
            let asking = usize::from(unit.is_asking());
            let reply = if frames.len() < unit.replies() {
                frames.by_ref().for_each(drop);
                None
            } else if unit.atomic {
                let frames = frames.by_ref().take(unit.replies()).skip(asking).collect();
                let from = errand.server.node.address();
                Some(transaction_reply(frames, unit.flags(&self.requests), from))
            } else {
                frames.nth(asking).map(Ok)
            };
            let verdict = match reply {
                Some(Ok(frame)) => match resp::error_text(&frame) {
                    Some(text) => Box::pin(self.judge_error(index, &errand, text)).await,
                    None if doubtful && routing::says_absent(&frame) => {
                        self.units[index].trail().leaning = Leaning::Primary;
                        Verdict::Resend(Error::new(
                            ErrorKind::Timeout,
                            "the primary did not confirm that the key is missing",
                        ))
                    }
                    None => {
                        self.ran(index, &errand);
                        self.units[index].result = Some(Ok(frame));
                        continue;
                    }
                },
                Some(Err(error)) => Verdict::Fail(error),
                None => self.judge_break(index, &errand, broke.as_ref().unwrap_or(&Break::Expired)),
            };
            disturbed |= self.carry_out(index, &errand, verdict);
        }
        if disturbed {
            self.keep_order(&errand);
            again.extend(errand.units.iter().filter(|&&index| self.units[index].result.is_none()));
        }
    }

    #[inline]
    fn ran(&self, index: usize, errand: &Errand) {
        if !errand.on_replica {
            self.units[index]
                .of(&self.requests)
                .iter()
                .for_each(|request| self.dispatcher.wrote(request));
        }
    }

    /// True if the unit is to be sent again.
    fn carry_out(&mut self, index: usize, errand: &Errand, verdict: Verdict) -> bool {
        let (Verdict::Fail(error) | Verdict::Resend(error) | Verdict::Wait(error)) = &verdict;
        let error = error.clone().with_node(errand.server.node.address());
        if error.outcome() != Outcome::NotApplied {
            self.ran(index, errand);
            self.units[index].trail().may_have_run = true;
        }
        let is_final =
            matches!(verdict, Verdict::Fail(_)) || self.would_skip_entries(index, &error);
        if let (Aim::Lease(lease), false) = (&self.scope.aim, is_final) {
            let unit = &mut self.units[index];
            lease.spoil(&error, unit.trail().asked.take(), unit.atomic);
        }
        if is_final || matches!(self.scope.aim, Aim::Lease(_)) {
            self.fail(index, error);
            return false;
        }
        self.dispatcher.fleet.telemetry().retries.add(1);
        let trail = self.units[index].trail();
        trail.failures += 1;
        trail.cause = Some(error);
        if errand.on_replica && trail.failures >= REPLICA_TRIES && trail.leaning == Leaning::None {
            trail.leaning = Leaning::Primary;
        }
        if matches!(verdict, Verdict::Wait(_)) {
            self.setbacks = self.setbacks.max(trail.failures);
        }
        true
    }

    /// Whether the unit is an XREAD from `$` that has been waiting at a server. Sent again, it would
    /// pass over the entries that were added meanwhile.
    fn would_skip_entries(&self, index: usize, cause: &Error) -> bool {
        let was_unblocked = cause.code().is_some_and(|code| {
            code == "UNBLOCKED"
                || self.started.elapsed() > self.dispatcher.fleet.config().stall_timeout
        });
        let reads_from_end = |request| blocking::stream_ends(request).next().is_some();
        (was_unblocked || cause.outcome() == Outcome::Unknown)
            && self.units[index].of(&self.requests).iter().any(reads_from_end)
    }

    fn judge_break(&mut self, index: usize, errand: &Errand, broke: &Break) -> Verdict {
        let flags = self.units[index].flags(&self.requests);
        let unknown = |cause: &Error| cause.clone().with_outcome(Outcome::Unknown);
        let cause = match broke {
            Break::Expired => {
                // A redirect loop is the cause even when the deadline falls during an attempt.
                let cause = self.units[index].trail().cause.take();
                let looping = cause.filter(|cause| cause.kind() == ErrorKind::Redirect);
                return Verdict::Fail(unknown(&looping.unwrap_or_else(|| self.timed_out())));
            }
            Break::Garbled(cause) => return Verdict::Fail(unknown(cause)),
            Break::Lost(cause) if !flags.intersects(Flags::IDEMPOTENT | Flags::READ_ONLY) => {
                return Verdict::Fail(unknown(cause));
            }
            Break::Lost(cause) => unknown(cause),
            Break::Stalled => {
                unknown(&Error::new(ErrorKind::Connection, "the replica stopped answering"))
            }
            Break::Unsent(cause) => cause.clone().with_outcome(Outcome::NotApplied),
        };
        let trail = self.units[index].trail();
        trail.asked = None;
        if errand.on_replica {
            if matches!(broke, Break::Stalled) && flags.intersects(Flags::HEAVY | Flags::UNKNOWN) {
                trail.leaning = Leaning::NotPrimary;
            }
            errand.server.node.bench();
            return Verdict::Resend(cause);
        }
        let hopeless = matches!(
            cause.kind(),
            ErrorKind::Auth | ErrorKind::Config | ErrorKind::Closed | ErrorKind::Usage
        );
        let impatient =
            self.dispatcher.fleet.config().fail_fast && matches!(broke, Break::Unsent(_));
        if hopeless || impatient { Verdict::Fail(cause) } else { Verdict::Wait(cause) }
    }

    async fn judge_error(&mut self, index: usize, errand: &Errand, text: &[u8]) -> Verdict {
        let fleet = &self.dispatcher.fleet;
        let node = &errand.server.node;
        let unit = &self.units[index];
        let flags = unit.flags(&self.requests);
        let mut refusal =
            Refusal::of(if unit.atomic { Flags::empty() } else { flags }, text, node.address());
        if matches!(refusal, Some(Refusal::Demoted | Refusal::NotReady)) {
            fleet.request_refresh();
        }
        // A transaction's error gets here only with proof that none of its commands has run.
        if let (Some(claimed), [script], false) = (&refusal, unit.of(&self.requests), unit.atomic)
            && flags.contains(Flags::SCRIPT)
        {
            let left = self
                .deadline
                .saturating_duration_since(Instant::now())
                .min(fleet.config().connect_timeout);
            refusal = witness::examine(errand, script, claimed, unit.is_asking(), left).await;
        }
        let mut error = Error::from_server(text);
        if refusal.is_none() && !unit.atomic {
            error = error.with_outcome(routing::outcome_of_error(flags, text));
        }
        let Some(refusal) = refusal else {
            // Some commands answer a missing key with an error.
            if self.dispatcher.doubts(self.scope, errand.on_replica) {
                self.units[index].trail().leaning = Leaning::Primary;
                return Verdict::Resend(error);
            }
            return Verdict::Fail(error);
        };

        let (request, all) = (unit.requests.start, unit.requests.clone());
        // Redis 6 has no EVAL_RO, and runs an EVAL that only reads on a replica as well.
        let unknown = text.strip_prefix(b"ERR unknown command ").unwrap_or_default();
        if unknown.starts_with(b"`EVAL") && !matches!(self.scope.aim, Aim::Lease(_)) {
            let scripts = self.requests[all].iter_mut().map(Request::as_plain_eval);
            if scripts.filter(|changed| *changed).count() > 0 {
                return Verdict::Resend(error);
            }
        }
        let trail = self.units[index].trail();
        trail.asked = None;
        match refusal {
            Refusal::Moved { slot, to } => self.follow(index, errand, Some(slot), to, error),
            Refusal::Ask { to } => self.follow(index, errand, None, to, error),
            Refusal::NoScript if self.requests[request].inline_script() => Verdict::Resend(
                Error::new(ErrorKind::Timeout, "the server did not have the script"),
            ),
            Refusal::Demoted if trail.pinned.is_some() || flags.contains(Flags::CONFIRMS) => {
                Verdict::Fail(error)
            }
            Refusal::Demoted if errand.on_replica && self.scope.side == Side::Replica => {
                Verdict::Fail(error)
            }
            Refusal::Demoted | Refusal::NoScript | Refusal::TryAgain if errand.on_replica => {
                trail.leaning = Leaning::Primary;
                Verdict::Resend(error)
            }
            Refusal::NotReady | Refusal::Busy if errand.on_replica => {
                node.bench();
                Verdict::Resend(error)
            }
            // The server has dropped the login, as some do when a token expires.
            Refusal::Denied if error.code() == Some("NOAUTH") => {
                node.recycle();
                Verdict::Wait(error)
            }
            Refusal::Denied | Refusal::NoScript => Verdict::Fail(error),
            Refusal::NotReady | Refusal::Busy if fleet.config().fail_fast => Verdict::Fail(error),
            Refusal::TryAgain => {
                self.wary = true;
                Verdict::Wait(error)
            }
            Refusal::Demoted | Refusal::NotReady | Refusal::Busy => Verdict::Wait(error),
        }
    }

    /// Follows a MOVED for the slot `moved`, or else an ASK.
    fn follow(
        &mut self,
        index: usize,
        errand: &Errand,
        moved: Option<u16>,
        to: Address,
        error: Error,
    ) -> Verdict {
        let fleet = &self.dispatcher.fleet;
        let to = fleet.config().map_address(to);
        let unit = &mut self.units[index];
        if !fleet.view().is_clustered() || unit.trail().pinned.is_some() {
            return Verdict::Fail(error);
        }
        match moved {
            // The name is right and the socket is not: it was opened before the name moved.
            Some(_) if to == *errand.server.node.address() => errand.server.node.recycle(),
            Some(slot) => {
                fleet.reassign(slot, &to);
                unit.slot = Some(slot);
            }
            None => unit.trail().asked = Some(to.clone()),
        }
        let trail = unit.trail();
        trail.redirects += 1;
        fleet.telemetry().redirects.add(1);
        if errand.on_replica {
            trail.leaning = Leaning::Primary;
        }
        if trail.redirects <= PROMPT_REDIRECTS {
            return Verdict::Resend(error);
        }
        let message = format!(
            "redirected {} times, last to {to}: the nodes disagree about who serves the key",
            trail.redirects
        );
        Verdict::Wait(Error::new(ErrorKind::Redirect, message))
    }

    /// Some units of a batch are to be sent again and others are done; this keeps that from
    /// reordering the commands on a key.
    fn keep_order(&mut self, errand: &Errand) {
        if errand.units.len() == 1 {
            return;
        }
        let requests = &self.requests;
        // A unit that a later write has passed can no longer run in its place.
        let (mut written, mut passed) = (KeySet::default(), Vec::new());
        for &index in errand.units.iter().rev() {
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
        for &index in &errand.units {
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
            let cause = self.units[index].trail().cause.take();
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
                || routing::outcome_of_error(Flags::WRITE | Flags::UNKNOWN, text)
                    == Outcome::NotApplied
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
