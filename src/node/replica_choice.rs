//! Which server of a shard answers a read. Health comes first, then freshness, then preference, then
//! latency and load.

use std::time::Duration;

/// Servers whose round trips differ by less than this are equally near.
const BAND: Duration = Duration::from_millis(1);

/// Added to each replica's latency, in microseconds, so that the noise of a short link does not count.
const NOISE: u64 = 5_000;

/// A replica, as the choice sees it.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) usable: bool,
    pub(crate) fresh_through: u64,
    pub(crate) rank: u32,
    pub(crate) load: usize,
    /// Its peak EWMA, in microseconds.
    pub(crate) latency: u32,
}

impl Candidate {
    /// Stands for the time until one more read would be answered. The one whose turn it is gets a
    /// third off, so that replicas of about the same speed share the reads.
    #[inline]
    fn cost(self, has_turn: bool) -> u64 {
        let weight = if has_turn { 2 } else { 3 };
        (u64::from(self.latency) + NOISE) * (self.load as u64 + 1) * weight
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// This replica. With a sibling, another one could have served too.
    Replica { index: usize, has_sibling: bool },
    /// No replica is usable, or the primary is nearer than all of them.
    Primary,
    /// Only the wait for a fence keeps the read from a replica.
    Diverted,
}

/// Picks among `count` replicas for a read that needs the writes of epoch `needed`. `turn` breaks
/// ties, and `primary_rank` is `None` when the primary is not to compete.
#[inline]
pub(crate) fn choose(
    count: usize,
    candidate: impl Fn(usize) -> Candidate,
    needed: u64,
    primary_rank: Option<u32>,
    turn: usize,
) -> Choice {
    let (mut best, mut eligible, mut behind) = (None, 0, false);
    let first = if count > 1 { turn % count } else { 0 };
    for index in (first..count).chain(0..first) {
        let replica = candidate(index);
        if !replica.usable || primary_rank.is_some_and(|rank| rank < replica.rank) {
            continue;
        }
        if replica.fresh_through < needed {
            behind = true;
            continue;
        }
        eligible += 1;
        let merit = (replica.rank, replica.cost(index == first));
        if best.is_none_or(|(_, best)| merit < best) {
            best = Some((index, merit));
        }
    }
    match best {
        Some((index, _)) => Choice::Replica { index, has_sibling: eligible > 1 },
        None if behind => Choice::Diverted,
        None => Choice::Primary,
    }
}

/// A server's place in the order of preference; lower is better. `distance` is its round trip
/// beyond the nearest server's, where nearness is asked for.
pub(crate) fn rank(in_other_zone: bool, distance: Option<Duration>) -> u32 {
    let bands =
        distance.map_or(0, |distance| (distance.as_nanos() / BAND.as_nanos()).min(0xFFFF) as u32);
    u32::from(in_other_zone) << 16 | bands
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIT: Candidate =
        Candidate { usable: true, fresh_through: 5, rank: 1, load: 3, latency: 100 };

    fn pick(replicas: &[Candidate], needed: u64, primary_rank: u32, turn: usize) -> Choice {
        choose(replicas.len(), |index| replicas[index], needed, Some(primary_rank), turn)
    }

    fn replica(index: usize, has_sibling: bool) -> Choice {
        Choice::Replica { index, has_sibling }
    }

    #[test]
    fn health_comes_before_freshness_preference_and_load() {
        let dead_local = Candidate { usable: false, rank: 0, ..FIT };
        let stale_local = Candidate { fresh_through: 4, rank: 0, ..FIT };
        let busy_local = Candidate { load: 100, rank: 0, ..FIT };
        assert_eq!(pick(&[dead_local, FIT], 5, 1, 0), replica(1, false));
        assert_eq!(pick(&[stale_local, FIT], 5, 1, 0), replica(1, false));
        assert_eq!(pick(&[FIT, busy_local], 5, 1, 0), replica(1, true));
        assert_eq!(pick(&[FIT, Candidate { load: 1, ..FIT }], 5, 1, 0), replica(1, true));
        let idle_but_slow = Candidate { load: 0, latency: 150_000, ..FIT };
        assert_eq!(pick(&[idle_but_slow, FIT], 5, 1, 0), replica(1, true));
    }

    #[test]
    fn equals_take_turns() {
        assert_eq!(
            [0, 1, 2].map(|turn| pick(&[FIT, Candidate { latency: 900, ..FIT }], 0, 1, turn)),
            [0, 1, 0].map(|index| replica(index, true))
        );
    }

    #[test]
    fn the_primary_serves_when_no_replica_can_or_it_is_nearer() {
        assert_eq!(pick(&[], 0, 1, 0), Choice::Primary);
        assert_eq!(pick(&[Candidate { usable: false, ..FIT }], 6, 1, 0), Choice::Primary);
        assert_eq!(pick(&[FIT], 6, 1, 0), Choice::Diverted);
        assert_eq!(pick(&[FIT], 0, 0, 0), Choice::Primary);
    }
}
