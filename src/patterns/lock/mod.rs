//! A lease with fencing tokens. All its state is one key, changed by one script.

mod attempt;
mod guard;
mod lease;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use self::attempt::{Holder, LockAttempt, LockSettings, Step};
pub use self::guard::{LockGuard, Loss};
use self::lease::LockLease;
use crate::error::refuses_only_writes;
use crate::time::Backoff;
use crate::{Client, Error, ErrorKind, Outcome, Result};

const SHORTEST_LEASE: Duration = Duration::from_millis(30);
const LONGEST_LEASE: Duration = Duration::from_secs(24 * 3600);

/// The least time for which an acquire tries to learn what became of its request.
const RESOLUTION: Duration = Duration::from_secs(5);

/// A lock whose holders get rising tokens, so that a resource can refuse a stale one.
///
/// No lease can keep a paused process from acting late, and a failover can lose a grant. The token
/// is what makes that harmless. Tokens follow the primary's clock, so they keep rising when Redis
/// loses data, unless the next primary's clock is behind by more than the time since the last grant.
///
/// ```no_run
/// # async fn write_report(token: u64) {}
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// use std::time::Duration;
/// use keyway::patterns::Lock;
///
/// let lock = Lock::new(&redis, "lock:report");
/// if let Some(guard) = lock.acquire(Duration::from_secs(5)).await? {
///     tokio::select! {
///         () = write_report(guard.token()) => {}
///         why = guard.lost() => eprintln!("stopped: {why:?}"),
///     }
///     guard.release().await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Lock(LockSettings);

impl Lock {
    /// The lock that is stored at `key`. It is not reentrant: each acquire is a new contender.
    pub fn new(redis: &Client, key: impl AsRef<[u8]>) -> Self {
        Self(LockSettings {
            redis: redis.clone(),
            key: Bytes::copy_from_slice(key.as_ref()),
            lease: Duration::from_secs(10),
            highest: Arc::default(),
        })
    }

    /// How long the lock outlives a holder that has died, from 30 ms to a day. The default is 10 s.
    /// A live holder extends it each time a third has passed.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self(LockSettings { lease, ..self.0 })
    }

    /// Takes the lock if it is free, and gives `None` if it is held.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire).
    pub async fn try_acquire(&self) -> Result<Option<LockGuard>> {
        self.acquire(Duration::ZERO).await
    }

    /// Takes the lock, and gives `None` if it is still held after `wait`. Waiters are in no order.
    ///
    /// When a reply is lost it asks again, for up to 5 s past `wait`. If that fails too, or this
    /// future is dropped, the request is withdrawn in the background.
    ///
    /// # Errors
    ///
    /// When Redis is still out of reach or out of memory after `wait`, the key holds other data, or
    /// the lease is out of range.
    pub async fn acquire(&self, wait: Duration) -> Result<Option<LockGuard>> {
        if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&self.0.lease) {
            return Err(Error::new(
                ErrorKind::Config,
                "a lock's lease must be from 30 ms to a day",
            ));
        }
        let (started, mut attempt) = (Instant::now(), LockAttempt::new(&self.0));
        // Whether a request may have taken the lock, or may yet.
        let mut unresolved = false;
        let mut failures = 1_u32;
        loop {
            let lease = LockLease::start(self.0.lease);
            attempt.exposed = true;
            let answer = attempt.send(Step::Acquire).await;
            let (outcome, grace) = match answer {
                Ok(Holder::Yours) if lease.is_valid() => {
                    return Ok(Some(LockGuard::new(attempt, lease)));
                }
                // The grant is too old to rely on. Asking again extends it.
                Ok(Holder::Yours) => {
                    unresolved = true;
                    let late = "the lock was granted too late for its lease";
                    (Err(Error::new(ErrorKind::Timeout, late)), RESOLUTION)
                }
                Ok(Holder::Free) => {
                    failures = 0;
                    (Ok(None), RESOLUTION)
                }
                Ok(Holder::Other) => (Ok(None), Duration::ZERO),
                Err(error) => {
                    // A server refuses only a script's first write, so that took nothing.
                    unresolved |= error.outcome() != Outcome::NotApplied
                        && !refuses_only_writes(error.message());
                    (Err(error), if unresolved { RESOLUTION } else { Duration::ZERO })
                }
            };
            attempt.exposed = unresolved;
            let left = wait.saturating_add(grace).saturating_sub(started.elapsed());
            if left.is_zero() || outcome.as_ref().is_err_and(|error| !error.is_transient()) {
                return outcome;
            }
            if failures > 0 {
                sleep(Backoff::CALL.pause(failures).min(left)).await;
            }
            failures = failures.saturating_add(1);
        }
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("lease", &self.0.lease).finish_non_exhaustive()
    }
}
