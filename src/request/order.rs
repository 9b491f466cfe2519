//! Keeps a pipeline's commands on one key in order when only some of them are sent again.

use std::hash::BuildHasher;

use bytes::Bytes;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};

use super::unit::Unit;
use crate::command::{Flags, Request};
use crate::{Outcome, Result};

/// The keys of some commands. A command with no keys stands for all of them.
#[derive(Default)]
struct KeySet<'r> {
    keys: HashSet<&'r [u8]>,
    everything: bool,
}

impl<'r> KeySet<'r> {
    fn add(&mut self, unit: &'r [Request]) {
        for request in unit {
            self.everything |= request.keys.is_empty();
            self.keys.extend(request.keys());
        }
    }

    fn meets(&self, unit: &[Request]) -> bool {
        let meets = |request: &Request| {
            request.keys.is_empty() || request.keys().any(|key| self.keys.contains(key))
        };
        self.everything || (!self.keys.is_empty() && unit.iter().any(meets))
    }
}

/// Finds where a pipeline must wait for its earlier replies in a cluster.
///
/// A migrating slot refuses a command whose keys are on two nodes, and then runs a later command
/// on one of those keys. Commands with the same keys share their fate, so they need not wait,
/// until such a refusal has shown that a slot is migrating.
#[derive(Default)]
pub(super) struct Overtaking {
    /// For each key of a multi-key unit of this round, by hash: that unit's key list and whether
    /// it, or another on this key, writes.
    exposed: HashMap<u64, (u64, bool)>,
    hasher: RandomState,
    slot_migrating: bool,
}

impl Overtaking {
    pub(super) fn new(slot_migrating: bool) -> Self {
        Self { slot_migrating, ..Self::default() }
    }

    /// Adds `unit` to the round, unless it could overtake one that is already in it.
    #[inline]
    pub(super) fn admit(&mut self, unit: &[Request]) -> bool {
        let several = self.slot_migrating || !matches!(unit, [request] if request.keys.len() <= 1);
        (!several && self.exposed.is_empty()) || self.admit_by_key(unit, several)
    }

    fn admit_by_key(&mut self, unit: &[Request], several: bool) -> bool {
        let keys = || unit.iter().flat_map(Request::keys).map(|key| self.hasher.hash_one(key));
        let list = keys().fold(0, |list, key| self.hasher.hash_one((list, key)));
        let writes = unit.iter().any(|request| request.flags.contains(Flags::WRITE));
        let mut earlier = keys().filter_map(|key| self.exposed.get(&key));
        if earlier
            .any(|&(other, wrote)| (writes || wrote) && (self.slot_migrating || other != list))
        {
            return false;
        }
        if several {
            for key in keys() {
                // Reads with different key lists leave a list that no later write can match.
                let merged = |&(other, wrote): &(u64, bool)| {
                    (if other == list { list } else { 0 }, wrote || writes)
                };
                self.exposed.insert(key, self.exposed.get(&key).map_or((list, writes), merged));
            }
        }
        true
    }
}

/// Some units of a batch are to be sent again and others are done; this keeps that from
/// reordering the commands on a key.
pub(super) fn keep_order(units: &mut [Unit], requests: &[Request], batch: &[usize]) {
    if batch.len() == 1 {
        return;
    }
    // A unit that a later write has passed can no longer run in its place.
    let (mut written, mut passed) = (KeySet::default(), Vec::new());
    for &index in batch.iter().rev() {
        let unit = &units[index];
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
    for &index in batch {
        let unit = &mut units[index];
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
        if let Some(cause) = units[index].retries().cause.take() {
            units[index].fail(requests, cause);
        }
    }
}
