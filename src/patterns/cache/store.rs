//! The calls to Redis, each within the budget and behind the breaker.
//!
//! Every write is a *claim*, which empties the entry under a new stamp, and then a *fill*, which
//! needs that stamp. So whichever of them the network delivers late, it cannot bring back an old
//! value: a late claim only causes a miss, and a late fill is refused.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::breaker::Breaker;
use super::entry::{Entry, Mark, Stamp, Version};
use super::journal::{Demand, Journal};
use super::options::{LEASE, Settings};
use crate::error::refuses_only_writes;
use crate::{Client, Error, ErrorKind, FromReply, Result, Script, ToArg};

static CLAIM: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("claim.lua")).declared_keys_only());
static FILL: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("fill.lua")).declared_keys_only());

pub(super) struct Store {
    pub(super) redis: Client,
    pub(super) settings: Settings,
    pub(super) journal: Journal,
    pub(super) breaker: Arc<Breaker>,
    /// The task that retries deferred invalidations holds its one permit.
    pub(super) repairing: Arc<Semaphore>,
    /// Whether an error that no outage explains has been logged.
    warned: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Keeps an entry that meets the demand.
    Load,
    /// Keeps an entry of the same or a newer version.
    Put,
    /// Keeps nothing.
    Invalidate,
}

impl Purpose {
    fn word(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Put => "put",
            Self::Invalidate => "invalidate",
        }
    }
}

pub(super) enum Claim<V> {
    Kept(Entry<V>),
    Emptied(Mark),
    /// Emptied, by a server that has no memory for a value.
    Full,
    Foreign,
}

impl Store {
    pub(super) fn new(redis: Client, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            redis,
            settings,
            journal: Journal::new(),
            breaker: Arc::default(),
            repairing: Arc::new(Semaphore::new(1)),
            warned: AtomicBool::new(false),
        })
    }

    /// Takes note of a failure that the caller will not see.
    #[cold]
    pub(super) fn failed(&self, key: &[u8], error: &Error) {
        if error.is_transient() && !refuses_only_writes(error.message()) {
            self.breaker.strike(&self.redis, key, self.settings.budget, error);
        } else {
            self.warn_once(error);
        }
    }

    fn warn_once(&self, error: &Error) {
        if !self.warned.swap(true, SeqCst) {
            tracing::warn!(%error, "a cache cannot use an entry, and falls back on its loader");
        }
    }

    async fn call<T>(&self, key: &[u8], command: impl IntoFuture<Output = Result<T>>) -> Result<T> {
        if self.breaker.is_open(key) {
            return Err(Error::new(ErrorKind::Unavailable, "the cache's circuit breaker is open"));
        }
        command.await.inspect_err(|error| self.failed(key, error))
    }

    pub(super) async fn claim<V: FromReply>(
        &self,
        key: &[u8],
        purpose: Purpose,
        demand: &Demand,
    ) -> Result<Claim<V>> {
        self.call(key, self.claim_within(self.settings.budget, key, purpose, demand)).await
    }

    /// A claim that ignores the budget and the breaker, which are there for callers who wait.
    pub(super) async fn claim_within<V: FromReply>(
        &self,
        timeout: Duration,
        key: &[u8],
        purpose: Purpose,
        demand: &Demand,
    ) -> Result<Claim<V>> {
        let claim = self.redis.eval(&CLAIM, [key]).arg(purpose.word());
        let claim =
            claim.arg(demand.floor.stamp.0).arg(demand.floor.version.0).arg(LEASE.as_millis());
        let (verdict, entry): (Bytes, Result<Entry<V>>) =
            claim.idempotent().timeout(timeout).await?;
        let (mark, claim) = match entry {
            Ok(entry) if verdict == "kept" => (entry.mark, Claim::Kept(entry)),
            Ok(entry) if verdict == "full" => {
                self.warn_once(&Error::new(ErrorKind::Server, "Redis is out of memory (OOM)"));
                (entry.mark, Claim::Full)
            }
            Ok(entry) => (entry.mark, Claim::Emptied(entry.mark)),
            Err(_) => (Mark::default(), Claim::Foreign),
        };
        if purpose != Purpose::Load {
            let emptied = (!matches!(claim, Claim::Kept(_))).then_some(demand);
            self.journal.confirm(key, mark, emptied, self.settings.memory());
        }
        Ok(claim)
    }

    /// Stores `value` unless the claim that gave `stamp` has been overtaken.
    pub(super) async fn fill(
        &self,
        key: &[u8],
        purpose: Purpose,
        stamp: Stamp,
        version: Option<Version>,
        value: impl ToArg,
    ) -> Result<bool> {
        let version = version.as_ref().map_or(&[][..], |version| &version.0);
        let fill = self.redis.eval(&FILL, [key]).arg(purpose.word()).arg(stamp.0).arg(version);
        let fill = fill.arg(self.settings.jittered_millis()).arg(value);
        self.call(key, fill.idempotent().timeout(self.settings.budget)).await
    }
}
