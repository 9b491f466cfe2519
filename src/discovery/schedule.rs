//! When the next refresh may run. Their rate depends on time alone, however many callers ask for one.

use std::time::Duration;

use tokio::time::Instant;

/// The least time between refreshes, before jitter.
const FAST: Duration = Duration::from_millis(25);

/// While a group is unsettled and no caller waits, refreshes are this part of its duration apart.
const UNSETTLED_SHARE: u32 = 40;

/// Each further this many nodes add one interval, since the map and its cost grow with them.
const NODES_PER_INTERVAL: usize = 50;

pub(super) struct Schedule {
    interval: Duration,
    /// When the next refresh is due if somebody asks for it, and if nobody does.
    soonest: Instant,
    latest: Instant,
    unsettled: Option<Instant>,
}

impl Schedule {
    pub(super) fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, soonest: now, latest: now, unsettled: None }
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
}
