//! How long one server usually takes to answer. Every wait for that server is scaled by it.

use std::time::Duration;

use parking_lot::Mutex;

/// A smoothed round trip and its variation, kept much as TCP keeps them (RFC 6298). All the
/// connections to an address share one, and feed it with handshakes and replies.
pub(crate) struct RoundTrip {
    stall_timeout: Duration,
    estimate: Mutex<Option<Estimate>>,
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
        Self { stall_timeout, estimate: Mutex::default() }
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
    fn a_pause_is_soon_forgotten() {
        let limits = limits(&[1, 60_000, 1, 1, 1]);
        assert!(limits[1] < 500 && limits[4] == 250, "{limits:?}");
    }
}
