//! How long a grant or an extension can be relied on. It is counted from before the request was
//! sent, so it ends here sooner than on the server.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(super) struct LockLease {
    length: Duration,
    sent: Instant,
    /// The monotonic clock may stop while the machine is suspended, and the wall clock does not.
    sent_by_wall_clock: SystemTime,
}

impl LockLease {
    pub(super) fn start(length: Duration) -> Self {
        Self { length, sent: Instant::now(), sent_by_wall_clock: SystemTime::now() }
    }

    /// The rest is a margin for clocks that run at different rates.
    fn reliable(&self) -> Duration {
        self.length * 9 / 10
    }

    pub(super) fn renew_at(&self) -> Instant {
        self.sent + self.length / 3
    }

    pub(super) fn ends(&self) -> Instant {
        self.sent + self.reliable()
    }

    /// Whether neither clock has passed its end.
    pub(super) fn is_valid(&self) -> bool {
        let by_wall_clock = self.sent_by_wall_clock.elapsed().unwrap_or_default();
        self.sent.elapsed().max(by_wall_clock) < self.reliable()
    }
}
