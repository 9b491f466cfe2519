//! A unit: commands that travel and are retried together, and what has happened to them so far.

use std::ops::Range;

use bytes::Bytes;

use super::scope::ReplicaPolicy;
use crate::command::{Flags, Request};
use crate::connection::Hold;
use crate::topology::Id;
use crate::{Address, Error, Outcome, Result};

pub(super) struct Unit {
    /// Its place among the job's requests: one, unless it is `atomic`.
    pub(super) requests: Range<usize>,
    /// It goes between MULTI and EXEC.
    pub(super) atomic: bool,
    /// `None` if any shard will do.
    pub(super) slot: Option<u16>,
    pub(super) retries: Option<Box<RetryState>>,
    pub(super) result: Option<Result<Bytes>>,
}

/// What only a unit that is pinned, is held back or has failed needs.
#[derive(Default)]
pub(super) struct RetryState {
    /// The only node that it may go to.
    pub(super) pinned: Option<Address>,
    /// Where an ASK sends the next attempt.
    pub(super) asked: Option<Address>,
    pub(super) policy: ReplicaPolicy,
    pub(super) failures: u32,
    pub(super) redirects: u32,
    /// Sockets that were closed in a way that it may have caused.
    pub(super) hang_ups: u32,
    /// It has left a replica that went silent.
    pub(super) has_stalled: bool,
    /// Keeps later writes to its keys waiting until it has been sent.
    pub(super) hold: Option<Box<Hold>>,
    /// The socket on which it was out of turn.
    pub(super) blocked_on: Option<Id>,
    /// An earlier attempt was not answered.
    pub(super) may_have_run: bool,
    /// Why the last attempt failed.
    pub(super) cause: Option<Error>,
}

impl Unit {
    #[inline]
    pub(super) fn new(request: usize, slot: Option<u16>) -> Self {
        Self { requests: request..request + 1, atomic: false, slot, retries: None, result: None }
    }

    #[inline]
    pub(super) fn pinned(mut self, node: &Address) -> Self {
        self.retries().pinned = Some(node.clone());
        self
    }

    pub(super) fn retries(&mut self) -> &mut RetryState {
        self.retries.get_or_insert_default()
    }

    #[inline]
    pub(super) fn of<'r>(&self, requests: &'r [Request]) -> &'r [Request] {
        &requests[self.requests.clone()]
    }

    #[inline]
    pub(super) fn is_asking(&self) -> bool {
        self.retries.as_ref().is_some_and(|retries| retries.asked.is_some())
    }

    /// The node that an ASK or the caller has fixed for the next attempt.
    #[inline]
    pub(super) fn named_node(&self) -> Option<&Address> {
        self.retries
            .as_deref()
            .and_then(|retries| retries.asked.as_ref().or(retries.pinned.as_ref()))
    }

    /// How many replies it gets.
    #[inline]
    pub(super) fn replies(&self) -> usize {
        usize::from(self.is_asking()) + self.requests.len() + 2 * usize::from(self.atomic)
    }

    /// The reassuring flags that all its commands have, and the others that any has.
    #[inline]
    pub(super) fn flags(&self, requests: &[Request]) -> Flags {
        const REASSURING: Flags = Flags::READ_ONLY.union(Flags::IDEMPOTENT).union(Flags::FAST);
        let flags = self.of(requests).iter().map(|request| request.flags);
        flags.fold(REASSURING, |all, one| (all & one & REASSURING) | ((all | one) - REASSURING))
    }

    /// Names the command in `error`.
    pub(super) fn blame(&self, requests: &[Request], error: Error) -> Error {
        match self.of(requests) {
            _ if error.command().is_some() => error,
            [request] if !self.atomic => error.with_command(&request.name()),
            _ => error.with_command("EXEC"),
        }
    }

    /// Gives it its final error.
    pub(super) fn fail(&mut self, requests: &[Request], error: Error) {
        self.retries().hold = None;
        let unsure = self.retries().may_have_run && error.outcome() == Outcome::NotApplied;
        let error = if unsure { error.with_outcome(Outcome::Unknown) } else { error };
        self.result = Some(Err(self.blame(requests, error)));
    }
}
