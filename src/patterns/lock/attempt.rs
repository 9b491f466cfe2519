//! One would-be owner's calls to the lock's script. An attempt that may hold the lock when it is
//! dropped gives it up in the background.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use crate::patterns::errors;
use crate::patterns::errors::foreign;
use crate::time::Backoff;
use crate::{Client, Result, Script};

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lock.lua")).declared_keys_only());

/// The longest wait for one answer, so that a long lease still gets many tries.
const LONGEST_CALL: Duration = Duration::from_secs(2);

/// How long past its lease a dropped attempt is still withdrawn. A frozen server runs the request, and
/// starts the lease, only when it thaws.
const PERSISTENCE: Duration = Duration::from_secs(60);

/// Between failed extensions or withdrawals.
pub(super) const BACKOFF: Backoff = Backoff::millis(50, 1000);

#[derive(Clone, Copy)]
pub(super) enum Step {
    Acquire,
    Extend,
    Release,
    /// Releases, and voids an `Acquire` that has yet to arrive.
    Withdraw,
}

#[derive(PartialEq)]
pub(super) enum Holder {
    Yours,
    /// Free, but under another token than the attempt had seen.
    Free,
    Other,
}

pub(super) struct LockAttempt {
    pub(super) lock: LockSettings,
    owner: u128,
    /// The token in the last answer.
    pub(super) token: u64,
    /// Whether it holds the lock, or may come to.
    pub(super) exposed: bool,
}

impl LockAttempt {
    pub(super) fn new(lock: &LockSettings) -> Self {
        // These are keyed from the system's randomness, and a program cannot seed them.
        let random = || u128::from(RandomState::new().hash_one(std::process::id()));
        let owner = random() << 64 | random();
        Self { lock: lock.clone(), owner, token: lock.highest.load(Relaxed), exposed: false }
    }

    pub(super) async fn send(&mut self, step: Step) -> Result<Holder> {
        let LockSettings { redis, key, lease, highest } = &self.lock;
        let step = match step {
            Step::Acquire => "acquire",
            Step::Extend => "extend",
            Step::Release => "release",
            Step::Withdraw => "withdraw",
        };
        let call = redis.eval(&SCRIPT, [key]).arg(step).arg(format!("{:032x}", self.owner));
        let call = call.arg(lease.as_millis()).arg(self.token).arg(highest.load(Relaxed));
        let (holder, token): (Bytes, u64) = call.timeout(LONGEST_CALL.min(*lease / 3)).await?;
        highest.fetch_max(token, Relaxed);
        self.token = token;
        match &holder[..] {
            b"yours" => Ok(Holder::Yours),
            b"free" => Ok(Holder::Free),
            b"other" => Ok(Holder::Other),
            _ => Err(foreign("a lock")),
        }
    }

    /// Repeats `step` through an outage until `deadline`.
    pub(super) async fn retry_until(&mut self, step: Step, deadline: Instant) -> Result<Holder> {
        let mut failures = 0;
        loop {
            match self.send(step).await {
                Err(error) if error.is_transient() && Instant::now() < deadline => {
                    failures += 1;
                    sleep(BACKOFF.pause(failures)).await;
                }
                answer => return answer,
            }
        }
    }
}

impl Drop for LockAttempt {
    fn drop(&mut self) {
        if self.exposed {
            let mut attempt = Self { lock: self.lock.clone(), exposed: false, ..*self };
            errors::spawn(&self.lock.redis, async move {
                let deadline = Instant::now() + attempt.lock.lease + PERSISTENCE;
                if let Err(error) = attempt.retry_until(Step::Withdraw, deadline).await {
                    tracing::warn!(%error, "a lock could not be given up, and is left to expire");
                }
            });
        }
    }
}

/// What every attempt on one lock needs.
#[derive(Clone)]
pub(super) struct LockSettings {
    pub(super) redis: Client,
    pub(super) key: Bytes,
    pub(super) lease: Duration,
    /// The greatest token that this handle and its clones have seen.
    pub(super) highest: Arc<AtomicU64>,
}
