//! When the next refresh and the next fence may run.
//!
//! The rate of refreshes depends on time alone, however many callers ask for one. Fences are paid for
//! by the commands that users send.

use std::time::Duration;

use tokio::time::Instant;

/// The least time between refreshes, before jitter.
const FAST: Duration = Duration::from_millis(25);

/// While a group is unsettled and no caller waits, refreshes are this part of its duration apart.
const UNSETTLED_SHARE: u32 = 40;

/// Each further this many nodes add one interval, since the map and its cost grow with them.
const NODES_PER_INTERVAL: usize = 50;

/// Dragonfly sends small writes on about this late, so closer fences would gain little.
const FENCE_GAP: Duration = Duration::from_millis(10);

/// Users' commands for each command of a probe.
const COMMANDS_PER_PROBE: i64 = 64;

/// How many fences may be saved up, or owed.
const BURST: i64 = 4;

pub(super) struct Schedule {
    interval: Duration,
    /// When the next refresh is due if somebody asks for it, and if nobody does.
    soonest: Instant,
    latest: Instant,
    unsettled: Option<Instant>,
    pub(super) fence_after: Instant,
    pub(super) recheck_after: Instant,
    /// In users' commands.
    credit: i64,
    /// All commands, and those of probes, when the credit was last worked out.
    counted: (u64, u64),
}

impl Schedule {
    pub(super) fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            soonest: now,
            latest: now,
            unsettled: None,
            fence_after: now,
            recheck_after: now,
            credit: 0,
            counted: (0, 0),
        }
    }

    pub(super) fn refreshed(&mut self, settled: bool, nodes: usize, now: Instant) {
        self.unsettled = if settled { None } else { self.unsettled.or(Some(now)) };
        let size = 1 + nodes / NODES_PER_INTERVAL;
        let interval = self.interval.saturating_mul(size as u32);
        let gap =
            self.unsettled.map_or(interval, |since| interval.min((now - since) / UNSETTLED_SHARE));
        self.soonest = now + (FAST * size.min(4) as u32).mul_f64(1.0 + fastrand::f64() / 2.0);
        self.latest = self.soonest.max(now + gap.mul_f64(1.0 - fastrand::f64() / 10.0));
    }

    pub(super) fn next_refresh(&self, wanted: bool) -> Instant {
        if wanted { self.soonest } else { self.latest }
    }

    /// Whether a fence of `cost` commands is affordable. `sent` counts all commands so far, and
    /// `probed` those of probes.
    pub(super) fn may_fence(&mut self, cost: u64, sent: u64, probed: u64, now: Instant) -> bool {
        let (all, probes) =
            (sent.saturating_sub(self.counted.0) as i64, (probed - self.counted.1) as i64);
        let price = cost as i64 * COMMANDS_PER_PROBE;
        self.credit = (self.credit + all - probes * (1 + COMMANDS_PER_PROBE))
            .clamp(-price * BURST, price * BURST);
        (self.counted, self.fence_after) = ((sent, probed), now + FENCE_GAP);
        let affordable = cost > 0 && self.credit >= price;
        if affordable {
            self.recheck_after = now + FENCE_GAP * 3 / 2;
        }
        affordable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The refreshes in the first `seconds`.
    fn refreshes(seconds: u32, settled: bool, wanted: bool, nodes: usize) -> usize {
        let start = Instant::now();
        let mut schedule = Schedule::new(SECOND, start);
        let times = std::iter::successors(Some(start), |&now| {
            schedule.refreshed(settled, nodes, now);
            Some(schedule.next_refresh(wanted))
        });
        times.take_while(|now| *now - start < SECOND * seconds).count()
    }

    #[test]
    fn scans_are_fast_only_while_there_is_a_reason() {
        assert!((10..=12).contains(&refreshes(10, true, false, 3)));
        assert!((26..=40).contains(&refreshes(1, true, true, 3)));
        assert!((26..=40).contains(&refreshes(1, false, false, 3)));
        assert!(refreshes(600, false, false, 3) < 900);
        assert!(refreshes(60, true, false, 500) <= 7);
    }

    #[test]
    fn fences_stay_under_two_percent_of_commands_at_any_rate() {
        for commands_between in [1, 50, 400, 100_000] {
            let now = Instant::now();
            let (mut schedule, mut sent, mut probed) = (Schedule::new(SECOND, now), 0, 0);
            for _ in 0..10_000 {
                sent += commands_between;
                if schedule.may_fence(6, sent + probed, probed, now) {
                    probed += 6;
                }
            }
            assert!(probed > 0 && probed * 50 < sent, "{probed} of {sent}");
        }
    }
}
