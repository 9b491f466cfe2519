//! The settings of a cache.

use std::{fmt, time::Duration};

use super::CacheAside;
use crate::{Client, Error, ErrorKind, FromReply, Result, ToArg};

/// How long an empty entry waits for its value. A slower load is returned but not stored.
pub(super) const LEASE: Duration = Duration::from_secs(60);

const LONGEST_TTL: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Sets up a [`CacheAside`], which has an example.
///
/// ```no_run
/// use keyway::patterns::CacheAside;
///
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// let names = CacheAside::<String>::builder(&redis, "name:").jitter(0.2).build()?;
/// # Ok(()) }
/// ```
#[must_use = "call `build`"]
pub struct CacheAsideBuilder<V> {
    pub(super) redis: Client,
    pub(super) settings: Settings,
    pub(super) version: Option<fn(&V) -> u64>,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) prefix: String,
    pub(super) ttl: Duration,
    pub(super) jitter: f64,
    pub(super) budget: Duration,
    pub(super) last_write_wins: bool,
}

impl<V: ToArg + FromReply + Clone> CacheAsideBuilder<V> {
    /// The longest that a value stays, from 1 ms to 10 years. The default is 5 minutes.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.ttl = ttl;
        self
    }

    /// The greatest share, from 0 to 1, that is cut at random from each value's TTL, so that values
    /// stored together do not expire together. The default is 0.1.
    pub fn jitter(mut self, share: f64) -> Self {
        self.settings.jitter = share;
        self
    }

    /// How long to wait for one answer from Redis before doing without. The default is 100 ms.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.settings.budget = budget;
        self
    }

    /// Makes every put and load a versioned one, which never replaces a newer version. `version`
    /// reads the number that the database raises with each commit to the row. It must never go
    /// down for a key, even when the row is deleted and made again.
    pub fn versioned_by(mut self, version: fn(&V) -> u64) -> Self {
        self.version = Some(version);
        self
    }

    /// Makes a put store its value in a cache without versions, where it otherwise only empties the
    /// entry. Use it only if the puts to a key cannot race: when two arrive in the opposite order
    /// of their commits, the older row is served until its TTL ends.
    pub fn last_write_wins(mut self) -> Self {
        self.settings.last_write_wins = true;
        self
    }

    /// Makes the cache, without calling Redis.
    ///
    /// # Errors
    ///
    /// When a setting is out of range.
    pub fn build(self) -> Result<CacheAside<V>> {
        let Settings { ttl, jitter, budget, .. } = self.settings;
        let problem = if !(Duration::from_millis(1)..=LONGEST_TTL).contains(&ttl) {
            "a cache's ttl must be from 1 ms to 10 years"
        } else if !(0.0..=1.0).contains(&jitter) {
            "a cache's jitter must be from 0 to 1, such as 0.1 for 10%"
        } else if budget.is_zero() {
            "a cache's budget must be more than zero"
        } else {
            return Ok(CacheAside::new(self));
        };
        Err(Error::new(ErrorKind::Config, problem))
    }
}

impl<V> fmt::Debug for CacheAsideBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheAsideBuilder").field(&self.settings).finish()
    }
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
}
