//! The pauses between attempts.

use std::time::Duration;

/// The pause after the `failures`-th failure in a row: from about 2 ms, doubling up to `cap`, with
/// jitter so that clients which failed together do not return together.
pub(crate) fn backoff(failures: u32, cap: Duration) -> Duration {
    let full = Duration::from_millis(1 << failures.min(20)).min(cap);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}
