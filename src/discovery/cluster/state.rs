//! What is remembered about a cluster between refreshes: its slot map, and which node ids are its own.
//!
//! A node is ours if its map shares a node id with the one in use. Any other's map is not looked at,
//! unless [`Trust`] decides to move to that cluster.

use tokio::time::Instant;

use crate::Address;
use crate::discovery::trust::{Availability, Trust};
use crate::topology::{ClusterIds, Id, Review, SlotMap};

pub(crate) struct ClusterState {
    pub(crate) map: SlotMap,
    trust: Trust,
    /// How often the client has moved to another cluster.
    moves: u64,
    /// The maps of this refresh that were not taken, and who offered each.
    offers: Vec<(Address, SlotMap)>,
    /// Since when no node has confirmed the map or offered a better one.
    doubted: Option<Instant>,
    /// The nodes of a cluster that was left and may yet return.
    former_nodes: Vec<Address>,
}

impl ClusterState {
    pub(crate) fn new(seeds: &[Address]) -> Self {
        Self {
            map: SlotMap::default(),
            trust: Trust::new(seeds),
            moves: 0,
            offers: Vec::new(),
            doubted: None,
            former_nodes: Vec::new(),
        }
    }

    pub(crate) fn ids(&self) -> ClusterIds {
        ClusterIds::new(self.moves, self.map.ids.clone())
    }

    pub(crate) fn is_doubted(&self) -> bool {
        self.doubted.is_some()
    }

    /// How many of our nodes have given a map in this refresh.
    pub(crate) fn opinions(&self) -> usize {
        self.offers.len()
    }

    /// Where a cluster that was left may show up again. Empty if none is awaited.
    pub(crate) fn former_nodes(&self) -> &[Address] {
        if self.trust.awaits_return() { &self.former_nodes } else { &[] }
    }

    /// Notes which cluster `from` belongs to, if it gave a `map`. Says whether that is ours, which
    /// it becomes again if it is the one that was left.
    pub(crate) fn note(&mut self, from: &Address, map: Option<&SlotMap>, now: Instant) -> bool {
        let ids: Vec<Id> = map.iter().flat_map(|map| &map.ids).copied().collect();
        self.trust.note(from, &ids);
        let Some(map) = map else { return false };
        if !map.down && !self.trust.knows(&ids) && self.trust.go_back(&ids, now) {
            self.moves += 1;
            self.map = SlotMap::default();
            self.adopt(map.clone(), now);
        }
        !self.trust.is_established() || self.trust.knows(&ids)
    }

    /// Judges the map that `from` offers, and takes it if it is good. That ends the refresh.
    pub(crate) fn offer(&mut self, from: &Address, offer: SlotMap, now: Instant) -> Review {
        if !self.note(from, Some(&offer), now) {
            return Review::Stranger;
        }
        let review = self.map.review(&offer, from);
        if review == Review::Adopt {
            self.adopt(offer, now);
            self.trust.review(Availability::Serving, now);
        } else {
            self.offers.push((from.clone(), offer));
        }
        review
    }

    /// Ends a refresh in which no map was good enough. Gives the node to ask next, if one's map has
    /// been taken after all, or if the client moves to its cluster and has no map for now.
    pub(crate) fn conclude(&mut self, now: Instant) -> Option<Address> {
        let doubted = now.saturating_duration_since(*self.doubted.get_or_insert(now));
        let best = self.offers.drain(..).max_by_key(|(_, offer)| offer.merit());
        let condition = match &best {
            None => Availability::Absent,
            Some((_, best)) if best.down => Availability::Answering,
            Some(_) => Availability::Serving,
        };
        let was_awaiting = self.trust.awaits_return();
        if let Some(seed) = self.trust.review(condition, now) {
            let left = std::mem::take(&mut self.map);
            if !was_awaiting {
                self.former_nodes = left.addresses().cloned().collect();
            }
            self.moves += 1;
            return Some(seed);
        }
        let (from, best) = best.filter(|(_, best)| self.map.yields_to(best, doubted))?;
        self.adopt(best, now);
        Some(from)
    }

    /// Takes a map that was made from redirects. It has no ids, so no node can be checked.
    pub(crate) fn assume(&mut self, map: SlotMap) {
        (self.map, self.doubted) = (map, None);
    }

    fn adopt(&mut self, offer: SlotMap, now: Instant) {
        self.trust.establish(offer.ids.iter().copied(), now);
        offer.addresses().for_each(|address| self.trust.note_member(address, now));
        self.map.adopt(offer);
        self.offers.clear();
        self.doubted = None;
    }
}
