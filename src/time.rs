//! Deadlines and backoff, on tokio's clock like all of the crate.

use std::time::Duration;

use tokio::time::Instant;

/// Stands for "no limit" where an `Instant` is needed.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// After this process has been paused, timers fire before the replies that came meanwhile are read.
/// So a silence is judged only after this much more.
pub(crate) const LAST_LOOK: Duration = Duration::from_millis(2);

/// What a server has refused, such as a command or one more connection, is tried again this much later.
pub(crate) const REFUSAL_LASTS: Duration = Duration::from_secs(60);

/// How long a connection that was opened for some calls is kept after the last of them.
pub(crate) const KEPT_UNUSED: Duration = Duration::from_secs(30);

/// `start + wait`, for a wait of any length.
#[inline]
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOR_EVER)
}

/// Pauses that double from the first to the longest.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// Between attempts for a caller who is waiting.
    pub(crate) const CALL: Self = Self::millis(2, 50);

    /// Between a client's attempts on a server that is in trouble, for all its callers together.
    pub(crate) const SERVER: Self = Self::millis(2, 200);

    /// Between attempts that nobody is waiting for, or that only other settings could help.
    pub(crate) const IDLE: Self = Self::millis(2, 2000);

    pub(crate) const fn millis(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_millis(first), longest: Duration::from_millis(longest) }
    }

    /// The pause after the `failures`-th failure in a row. Up to half is cut off at random, so that
    /// clients which failed together do not return together.
    pub(crate) fn pause(self, failures: u32) -> Duration {
        let full = self.first * (1 << (failures.clamp(1, 20) - 1));
        full.min(self.longest).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
