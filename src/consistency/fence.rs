//! The budget for fences: extra probes of the primaries, between refreshes, that let replicas serve
//! recently written keys sooner.
//!
//! A read that had to go to the primary asks for one. It costs the primary about as much as a read or
//! two, so it is paid for by the reads that replicas have taken off the primary.

use tokio::time::Instant;

use super::lag_tracker::RECHECK;
use crate::node::Traffic;

/// What a fence costs for each shard, in commands that the primaries have been sent. While fences
/// do not help, those are all that pay.
const PRICE: u64 = 128;

/// A command that a replica has been sent counts as so many, so eight pay for a fence.
const SPARED: u64 = PRICE / 8;

/// How many fences may be saved up.
const BURST: u64 = 8;

pub(crate) struct Fences {
    /// When the next may run.
    pub(crate) next: Instant,
    credit: u64,
    counted: Traffic,
}

impl Fences {
    pub(crate) fn new(now: Instant) -> Self {
        Self { next: now, credit: 0, counted: Traffic::default() }
    }

    /// Pays for a fence of so many `shards`, if the `traffic` so far can afford it.
    pub(crate) fn afford(&mut self, shards: usize, traffic: Traffic, now: Instant) -> bool {
        let new = traffic.since(std::mem::replace(&mut self.counted, traffic));
        let price = PRICE * shards as u64;
        self.credit =
            (self.credit + new.to_primaries + new.to_replicas * SPARED).min(price * BURST);
        self.next = now + RECHECK;
        let left = self.credit.checked_sub(price).filter(|_| shards > 0);
        left.inspect(|left| self.credit = *left).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_cost_a_small_part_of_what_replicas_save_and_little_if_they_save_nothing() {
        let fences = |to_primaries: u64, to_replicas: u64| {
            let (now, mut fences) = (Instant::now(), Fences::new(Instant::now()));
            let after =
                |n: u64| Traffic { to_primaries: to_primaries * n, to_replicas: to_replicas * n };
            (1..=1280).filter(|&n| fences.afford(1, after(n), now)).count()
        };
        assert_eq!([fences(1, 0), fences(0, 1), fences(1, 20)], [10, 160, 1280]);
    }
}
