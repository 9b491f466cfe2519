//! The settings of a cache.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// How long an empty entry waits for its value. A slower load is returned but not stored.
pub(super) const LEASE: Duration = Duration::from_secs(60);

const LONGEST_TTL: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) prefix: String,
    pub(super) ttl: Duration,
    pub(super) jitter: f64,
    pub(super) budget: Duration,
    pub(super) last_write_wins: bool,
}

impl Settings {
    pub(super) fn jittered_millis(&self) -> u128 {
        self.ttl.mul_f64(1.0 - self.jitter * fastrand::f64()).as_millis().max(1)
    }

    /// How long a write that was lost can matter: an earlier claim may be filled at the end of its
    /// own life, and that value then has its TTL.
    pub(super) fn memory(&self) -> Duration {
        self.ttl.max(LEASE) + self.ttl
    }

    pub(super) fn validate(&self) -> Result<()> {
        let Settings { ttl, jitter, budget, .. } = *self;
        let problem = if !(Duration::from_millis(1)..=LONGEST_TTL).contains(&ttl) {
            "a cache's ttl must be from 1 ms to 10 years"
        } else if !(0.0..=1.0).contains(&jitter) {
            "a cache's jitter must be from 0 to 1, such as 0.1 for 10%"
        } else if budget.is_zero() {
            "a cache's budget must be more than zero"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, problem))
    }
}
