//! When the next refresh may run. Their rate depends on time alone, however many callers ask for one.
//!
//! A refresh sends each server about one command, so this is also the budget for probes.

use std::time::Duration;

use tokio::time::Instant;

/// The least time between refreshes, before jitter. It doubles with each that brings no news.
const FAST: Duration = Duration::from_millis(25);

/// Where that doubling ends. With jitter, a promotion is still seen within 200 ms.
const SLOW: Duration = Duration::from_millis(165);

/// While a group is unsettled and no caller waits, refreshes are this part of its duration apart.
const UNSETTLED_SHARE: u32 = 40;

/// A client that sends nothing takes Dragonfly's offsets in one of so many routine refreshes.
const IDLE_INTERVALS: u32 = 6;

/// Each further this many nodes add one interval, since the map and its cost grow with them.
const NODES_PER_INTERVAL: usize = 50;

/// Why a refresh runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RefreshReason {
    Routine,
    /// Something looked wrong.
    Doubt,
    /// It still does, and the last refreshes brought no news.
    Repeat,
}

pub(super) struct Schedule {
    interval: Duration,
    last: Instant,
    /// The time from the last refresh to the next, if somebody asks for it and if nobody does.
    soonest: Duration,
    latest: Duration,
    /// Refreshes in quick succession since there was news.
    repeats: u32,
    unsettled: Option<Instant>,
    took_offsets: Instant,
}

impl Schedule {
    pub(super) fn new(interval: Duration, now: Instant) -> Self {
        let (soonest, latest) = Default::default();
        Self {
            interval,
            last: now,
            soonest,
            latest,
            repeats: 0,
            unsettled: None,
            took_offsets: now,
        }
    }

    pub(super) fn refreshed(&mut self, settled: bool, nodes: usize, now: Instant) {
        if self.unsettled.is_none() && now - self.last > SLOW * 2 {
            self.repeats = 0;
        }
        self.unsettled = if settled { None } else { self.unsettled.or(Some(now)) };
        let size = 1 + nodes / NODES_PER_INTERVAL;
        let interval = self.interval.saturating_mul(size as u32);
        let gap =
            self.unsettled.map_or(interval, |since| interval.min((now - since) / UNSETTLED_SHARE));
        let least = (FAST * size.min(4) as u32 * (1 << self.repeats.min(3))).min(SLOW);
        self.soonest = least.min(interval.max(FAST)).mul_f64(1.0 + fastrand::f64() / 5.0);
        self.latest = self.soonest.max(gap.mul_f64(1.0 - fastrand::f64() / 10.0));
        (self.last, self.repeats) = (now, self.repeats.saturating_add(1));
    }

    /// Has the next refreshes come quickly, because there is news.
    pub(super) fn hurry(&mut self) {
        (self.repeats, self.soonest) = (0, self.soonest.min(FAST));
    }

    /// Whether a refresh now would closely follow two that brought no news.
    pub(super) fn is_repeating(&self, now: Instant) -> bool {
        self.repeats > 1 && now - self.last < self.interval.mul_f64(0.9)
    }

    /// Lets a refresh take Dragonfly's offsets, which doubles its cost, if they are due.
    pub(super) fn admit_offsets(&mut self, is_idle: bool, now: Instant) -> bool {
        let gap = self.interval.saturating_mul(if is_idle { IDLE_INTERVALS } else { 1 });
        let is_due = now - self.took_offsets >= gap - gap / 10;
        if is_due {
            self.took_offsets = now;
        }
        is_due
    }

    pub(super) fn next_refresh(&self, wanted: bool) -> Instant {
        self.last + if wanted { self.soonest } else { self.latest }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The times of the refreshes in the first `seconds`.
    fn refreshes(seconds: u32, settled: bool, wanted: bool, nodes: usize) -> Vec<Instant> {
        let start = Instant::now();
        let mut schedule = Schedule::new(SECOND, start);
        let times = std::iter::successors(Some(start), |&now| {
            schedule.refreshed(settled, nodes, now);
            Some(schedule.next_refresh(wanted))
        });
        times.take_while(|now| *now - start < SECOND * seconds).collect()
    }

    #[test]
    fn scans_are_fast_only_while_there_is_a_reason() {
        assert!((10..=12).contains(&refreshes(10, true, false, 3).len()));
        assert!(refreshes(600, false, false, 3).len() < 900);
        assert!(refreshes(60, true, false, 500).len() <= 7);
    }

    #[test]
    fn in_an_outage_scans_are_at_most_200_ms_apart_and_fewer_than_7_a_second() {
        for (settled, wanted) in [(true, true), (false, true), (false, false)] {
            let times = refreshes(5, settled, wanted, 3);
            assert!(times.len() < 35, "{}", times.len());
            assert!(times[1] - times[0] < Duration::from_millis(35));
            assert!(times.windows(2).all(|it| it[1] - it[0] < Duration::from_millis(200)));
        }
    }
}
