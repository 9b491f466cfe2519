//! Tracks which slots a cluster-wide scan has seen in full, and where it must look for the others.
//!
//! A pass takes one node's cursor from start to end. A cursor's position depends on hashes alone,
//! so a pass sees every key that is on the node whenever a page is read, whatever happens between
//! pages. A slot is therefore done once a node has claimed all of it around every page of a pass.

use std::collections::BTreeMap;
use std::iter::once;

use rangemap::RangeSet;

use crate::topology::OwnedSlots;
use crate::{Address, slot};

#[derive(Clone)]
pub(super) struct Coverage {
    pending: RangeSet<u16>,
    /// Pending slots whose unseen keys have all left for another node.
    strays: BTreeMap<u16, MigratedSlot>,
    pass: Option<Pass>,
    /// The search for the next node goes round from here, so that the slots which moved to one
    /// node during the first round share one more pass.
    turn: u16,
}

#[derive(Clone)]
struct MigratedSlot {
    to: Address,
    /// The source's. A higher one means that it may have had the slot back since.
    epoch: u64,
}

#[derive(Clone)]
struct Pass {
    /// The pending slots that the node has claimed around every page so far.
    sought: RangeSet<u16>,
    leaving: BTreeMap<u16, MigratedSlot>,
    /// The node to ask by address, since it may own no slot.
    importer: Option<Address>,
    /// Some of the node's keys were given by an earlier pass.
    repeats: bool,
}

/// Where the next page is to be read.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum NextNode {
    Owner(u16),
    Importer(Address),
}

impl Default for Coverage {
    fn default() -> Self {
        Self {
            pending: once(0..slot::COUNT).collect(),
            strays: BTreeMap::new(),
            pass: None,
            turn: 0,
        }
    }
}

impl Coverage {
    pub(super) fn is_complete(&self) -> bool {
        self.pending.is_empty()
    }

    /// Slots that nobody `serves` are left until last.
    pub(super) fn stop(&self, serves: impl Fn(u16) -> bool) -> NextNode {
        if let Some(pass) = &self.pass {
            let slot = pass.sought.first().map_or(0, |range| range.start);
            return pass.importer.clone().map_or(NextNode::Owner(slot), NextNode::Importer);
        }
        if let Some(stray) = self.strays.values().next() {
            return NextNode::Importer(stray.to.clone());
        }
        let slots = || self.pending.iter().cloned().flatten();
        let mut round = slots().filter(|slot| *slot >= self.turn).chain(slots());
        NextNode::Owner(round.find(|slot| serves(*slot)).or(slots().next()).unwrap_or(0))
    }

    /// Starts a pass with what the node at `stop` claims.
    pub(super) fn begin(&mut self, stop: NextNode, node: &Address, claim: &OwnedSlots) {
        let mut sought = &self.pending & &claim.owned;
        let repeats = sought != claim.owned;
        let arriving = self.strays.iter().filter(|(_, stray)| stray.to == *node);
        sought.extend(arriving.map(|(slot, _)| *slot..slot + 1));
        let importer = match stop {
            NextNode::Owner(slot) => {
                self.turn = slot + 1;
                None
            }
            NextNode::Importer(address) => Some(address),
        };
        self.pass = Some(Pass { sought, leaving: BTreeMap::new(), importer, repeats });
    }

    /// Takes note of a claim made just before or after a page. False if the pass has nothing left
    /// to look for, which ends it.
    pub(super) fn observe(&mut self, claim: &OwnedSlots) -> bool {
        let Some(pass) = &mut self.pass else { return false };
        let mut held = claim.owned.clone();
        self.strays.retain(|slot, stray| {
            let arriving = claim.importing.get(slot).is_some_and(|epoch| *epoch <= stray.epoch);
            if arriving {
                held.insert(*slot..slot + 1);
            }
            arriving || !pass.sought.contains(slot)
        });
        for (&slot, to) in claim.migrating.iter().filter(|(slot, _)| claim.owned.contains(slot)) {
            let stray = || MigratedSlot { to: to.clone(), epoch: claim.epoch };
            if pass.leaving.entry(slot).or_insert_with(stray).to != *to {
                held.remove(slot..slot + 1);
            }
        }
        pass.sought = &pass.sought & &held;
        self.pass.take_if(|pass| pass.sought.is_empty()).is_none()
    }

    /// Whether `key`, found in this pass, may be one that no earlier pass gave.
    ///
    /// A first visit keeps the keys of slots that the node does not claim: Dragonfly serves a
    /// migrated slot before any node's map says so.
    pub(super) fn wants(&self, key: &[u8]) -> bool {
        self.pass.as_ref().is_some_and(|pass| !pass.repeats || pass.sought.contains(&slot::of(key)))
    }

    /// The pass has lost its cursor.
    pub(super) fn abandon(&mut self) {
        self.pass = None;
    }

    /// The pass has reached the end of its cursor. True if that completed any slot.
    pub(super) fn finish(&mut self) -> bool {
        let Some(Pass { mut sought, leaving, .. }) = self.pass.take() else { return false };
        self.strays.retain(|slot, _| !sought.contains(slot));
        for (slot, stray) in leaving {
            if sought.contains(&slot) {
                sought.remove(slot..slot + 1);
                self.strays.insert(slot, stray);
            }
        }
        sought.iter().for_each(|done| self.pending.remove(done.clone()));
        !sought.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const ALL: Range<u16> = 0..slot::COUNT;
    const REST: Range<u16> = 1..slot::COUNT;

    fn node(name: &str) -> Address {
        Address::tcp(name, 1)
    }

    fn owns(slots: Range<u16>) -> OwnedSlots {
        OwnedSlots { owned: once(slots).collect(), ..OwnedSlots::default() }
    }

    fn gives_slot_0() -> OwnedSlots {
        OwnedSlots { migrating: once((0, node("b"))).collect(), epoch: 3, ..owns(ALL) }
    }

    fn takes_slot_0(epoch: u64) -> OwnedSlots {
        OwnedSlots { importing: once((0, epoch)).collect(), ..OwnedSlots::default() }
    }

    fn pass(coverage: &mut Coverage, at: &str, claims: &[OwnedSlots]) -> Option<NextNode> {
        coverage.begin(coverage.stop(|_| true), &node(at), &claims[0]);
        if claims.iter().all(|claim| coverage.observe(claim)) {
            coverage.finish();
        }
        (!coverage.is_complete()).then(|| coverage.stop(|_| true))
    }

    #[test]
    fn a_slot_that_was_away_for_one_page_needs_another_pass() {
        let mut coverage = Coverage::default();
        let next = pass(&mut coverage, "a", &[owns(ALL), owns(REST), owns(ALL)]);
        assert_eq!(next, Some(NextNode::Owner(0)));
        assert_eq!(pass(&mut coverage, "a", &[owns(ALL)]), None);
    }

    #[test]
    fn a_migrating_slot_is_read_at_its_source_and_then_at_its_target() {
        let mut coverage = Coverage::default();
        let next = pass(&mut coverage, "a", &[owns(ALL), gives_slot_0()]);
        assert_eq!(next, Some(NextNode::Importer(node("b"))));
        assert_eq!(pass(&mut coverage, "b", &[takes_slot_0(3), owns(0..1)]), None);
    }

    #[test]
    fn a_migration_that_was_undone_or_begun_again_leads_back_to_the_source() {
        for target in [OwnedSlots::default(), takes_slot_0(5)] {
            let mut coverage = Coverage::default();
            pass(&mut coverage, "a", &[gives_slot_0()]);
            assert_eq!(pass(&mut coverage, "b", &[target]), Some(NextNode::Owner(0)));
        }
    }
}
