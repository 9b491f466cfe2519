//! How long one server usually takes to answer. Every wait for that server is scaled by it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A smoothed round trip and its variation, kept much as TCP keeps them (RFC 6298). All the
/// connections to an address share one, and feed it with handshakes and replies.
pub(crate) struct RoundTrip {
    stall_timeout: Duration,
    estimate: Mutex<Option<Estimate>>,
    /// The peak EWMA in microseconds, which routing reads, and when it last changed.
    peak: AtomicU32,
    peak_at: Mutex<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Estimate {
    smoothed: Duration,
    /// By how much samples have exceeded it.
    variation: Duration,
}

impl RoundTrip {
    /// What it takes to open a TLS connection, log in, greet the server and ask it something.
    const IN_A_DIAL: u32 = 8;

    pub(super) fn new(stall_timeout: Duration) -> Self {
        let (estimate, peak) = Default::default();
        Self { stall_timeout, estimate, peak, peak_at: Mutex::new(Instant::now()) }
    }

    /// Takes in the time from a command to its reply, and gives the new [`stall_limit`].
    ///
    /// [`stall_limit`]: Self::stall_limit
    pub(super) fn record(&self, sample: Duration) -> Duration {
        let mut estimate = self.estimate.lock();
        let next = estimate.map_or(Estimate { smoothed: sample, variation: sample / 4 }, |last| {
            // One pause must not make the next one look usual.
            let sample = sample.min(self.limit(last) * 3 / 2);
            let (over, under) =
                (sample.saturating_sub(last.smoothed), last.smoothed.saturating_sub(sample));
            Estimate {
                smoothed: last.smoothed + over / 8 - under / 4,
                variation: (last.variation * 3 + over) / 4,
            }
        });
        self.limit(*estimate.insert(next))
    }

    /// Takes in the time that a small reply took. The peak rises to it at once, and falls towards it
    /// by the time that has passed, with `stall_timeout` as the time constant.
    pub(super) fn record_peak(&self, sample: Duration, now: Instant) {
        let mut at = self.peak_at.lock();
        let passed = now - std::mem::replace(&mut *at, now);
        let kept = (-passed.div_duration_f32(self.stall_timeout)).exp();
        let sample = u32::try_from(sample.as_micros()).unwrap_or(u32::MAX);
        let excess = self.peak.load(Relaxed).saturating_sub(sample);
        self.peak.store(sample.saturating_add((excess as f32 * kept) as u32), Relaxed);
    }

    /// In microseconds.
    #[inline]
    pub(crate) fn peak(&self) -> u32 {
        self.peak.load(Relaxed)
    }

    /// For how long the server may owe a reply before that counts as a stall.
    pub(crate) fn stall_limit(&self) -> Duration {
        self.limit(self.estimate.lock().unwrap_or_default())
    }

    /// The time that a dial spends on round trips. It is zero until the server has answered.
    pub(crate) fn dial_time(&self) -> Duration {
        let Estimate { smoothed, variation } = self.estimate.lock().unwrap_or_default();
        smoothed.max(variation * 3) * Self::IN_A_DIAL
    }

    fn limit(&self, estimate: Estimate) -> Duration {
        self.stall_timeout.max(estimate.smoothed * 2 + estimate.variation * 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(samples: &[u64]) -> Vec<u128> {
        let round_trip = RoundTrip::new(Duration::from_millis(250));
        samples.iter().map(|&ms| round_trip.record(Duration::from_millis(ms)).as_millis()).collect()
    }

    #[test]
    fn one_reply_over_a_longer_link_is_enough_to_expect_the_next() {
        assert_eq!(limits(&[1, 1]), [250, 250]);
        assert_eq!(limits(&[400]), [1200]);
        let rising = limits(&[[1].as_slice(), &[400; 100]].concat());
        assert!(rising[1..].iter().all(|limit| (401..1400).contains(limit)), "{rising:?}");
    }

    #[test]
    fn the_peak_rises_at_once_and_falls_by_time_not_by_count() {
        let (round_trip, now) = (RoundTrip::new(Duration::from_millis(250)), Instant::now());
        let peak = |sample, at| {
            round_trip.record_peak(Duration::from_millis(sample), now + Duration::from_millis(at));
            round_trip.peak() / 1000
        };
        assert_eq!([peak(1, 0), peak(150, 0), peak(1, 0), peak(1, 0)], [1, 150, 150, 150]);
        assert_eq!([peak(1, 250), peak(1, 2000)], [55, 1]);
    }

    #[test]
    fn a_pause_is_soon_forgotten() {
        let limits = limits(&[1, 60_000, 1, 1, 1]);
        assert!(limits[1] < 500 && limits[4] == 250, "{limits:?}");
    }
}
