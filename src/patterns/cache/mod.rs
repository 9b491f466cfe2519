//! A cache in front of a database. Redis may fail at any step: that costs a load, and never causes
//! an error or a value older than this process's last write.

mod breaker;
mod entry;
mod flights;
mod journal;
mod options;
mod repair;
mod store;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use self::entry::{Content, Entry, Stamp, Version};
use self::flights::{Flights, Role};
use self::options::Settings;
use self::store::{Claim, Purpose, Store};
use super::errors::foreign;
use crate::{Client, Error, ErrorKind, FromReply, Result, ToArg};

/// Values of type `V` kept in Redis in front of a database, which stays the authority.
///
/// Commit to the database first, then [`put`](Self::put) or [`invalidate`](Self::invalidate).
/// Make one cache for each prefix and clone it: clones share their loads, their circuit breaker and
/// their knowledge of writes.
///
/// ```no_run
/// # async fn select_name(id: &str) -> std::io::Result<String> { Ok(id.into()) }
/// # async fn run(redis: keyway::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
/// use keyway::patterns::CacheAside;
///
/// let names = CacheAside::builder(&redis, "name:").ttl(Duration::from_secs(60)).build()?;
/// let name: String = names.get_or_load("42", || select_name("42")).await?;
/// names.invalidate("42").await?; // after a commit to that row
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct CacheAside<V> {
    store: Arc<Store>,
    flights: Arc<Flights<Loaded<V>>>,
    version: Option<fn(&V) -> u64>,
}

/// What became of a put or an invalidation. In each case this process serves nothing older.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Written {
    /// Redis no longer has the old value. After a put, the entry holds the new value or is empty.
    Applied,
    /// A later write, or one of the same or a newer version, came first.
    Superseded,
    /// Redis did not confirm it. The entry is emptied once Redis answers again, and until then
    /// other processes may still be served the old value. [`Client::close`] waits for that.
    Deferred,
}

/// What a load gives those who waited for it.
#[derive(Clone)]
struct Loaded<V> {
    stamp: Option<Stamp>,
    result: Result<V, Arc<dyn Any + Send + Sync>>,
}

/// What the first look at an entry found, if not a value.
#[derive(Clone, Copy, PartialEq)]
enum Miss {
    /// With the stamp of the entry, if there was one.
    Plain(Option<Stamp>),
    /// Redis is of no use for this call.
    Bypass,
}

impl<V: ToArg + FromReply + Clone> CacheAside<V> {
    /// Sets up a cache whose keys in Redis are `prefix` followed by your key. No other data, and no
    /// other cache's keys, should start with `prefix`.
    pub fn builder(redis: &Client, prefix: impl Into<String>) -> CacheAsideBuilder<V> {
        let (ttl, budget) = (Duration::from_secs(300), Duration::from_millis(100));
        let settings =
            Settings { prefix: prefix.into(), ttl, jitter: 0.1, budget, last_write_wins: false };
        CacheAsideBuilder { redis: redis.clone(), settings, version: None }
    }

    /// The cached value, or else what `load` gives, which is then cached.
    ///
    /// Callers that miss at once share one load. If the caller that runs it is cancelled, one of
    /// the others runs its own `load`. `load` must not ask this cache for the same key.
    ///
    /// # Errors
    ///
    /// Only the loader's, which all who shared the load receive. It is not cached.
    pub async fn get_or_load<E, F>(
        &self,
        key: impl AsRef<[u8]>,
        load: impl FnOnce() -> F,
    ) -> Result<V, Arc<E>>
    where
        F: Future<Output = Result<V, E>>,
        E: Send + Sync + 'static,
    {
        let (key, store) = (self.key(key.as_ref()), &*self.store);
        let miss = if store.breaker.is_open(&key) {
            Miss::Bypass
        } else {
            match store.redis.get(&key[..]).timeout(store.settings.budget).await {
                Ok(Some(Entry { mark, content: Content::Value(value) }))
                    if store.journal.accepts(&key, &mark) =>
                {
                    return Ok(value);
                }
                Ok(entry) => Miss::Plain(entry.map(|entry| entry.mark.stamp)),
                Err(error) => {
                    store.failed(&key, &error);
                    Miss::Bypass
                }
            }
        };
        // Boxed, so that a hit does not pay for the size of this future.
        Box::pin(self.share_load(&key, miss, load)).await
    }

    /// Replaces the entry with a value that the database has committed.
    ///
    /// Only [versions](CacheAsideBuilder::versioned_by) can tell which of two racing puts has the
    /// newer row. Without them a put empties the entry and leaves the next read to load it, unless
    /// you ask for [`last_write_wins`](CacheAsideBuilder::last_write_wins). On a server that is out
    /// of memory, every put only empties the entry. After an invalidation or a deferred write, a
    /// versioned put stores nothing until a load has filled the entry.
    ///
    /// # Errors
    ///
    /// When `value` is to be stored and cannot be encoded, and as [`invalidate`](Self::invalidate).
    pub async fn put(&self, key: impl AsRef<[u8]>, value: &V) -> Result<Written> {
        let stores = self.version.is_some() || self.store.settings.last_write_wins;
        self.write(&self.key(key.as_ref()), stores.then_some(value)).await
    }

    /// Empties the entry, and keeps loads that are under way from filling it.
    ///
    /// # Errors
    ///
    /// When the key holds data that is not a cache entry, or the client has been closed. A failure
    /// of Redis is no error, but [`Written::Deferred`].
    pub async fn invalidate(&self, key: impl AsRef<[u8]>) -> Result<Written> {
        self.write(&self.key(key.as_ref()), None).await
    }

    #[inline]
    fn key(&self, key: &[u8]) -> SmallVec<[u8; 64]> {
        let mut whole = SmallVec::from_slice(self.store.settings.prefix.as_bytes());
        whole.extend_from_slice(key);
        whole
    }

    fn version_of(&self, value: &V) -> Option<Version> {
        self.version.map(|version| version(value).into())
    }

    async fn share_load<E: Send + Sync + 'static, F: Future<Output = Result<V, E>>>(
        &self,
        key: &[u8],
        miss: Miss,
        load: impl FnOnce() -> F,
    ) -> Result<V, Arc<E>> {
        let mut seen = if let Miss::Plain(stamp) = miss { stamp } else { None };
        let lead = loop {
            match self.flights.join(key).await {
                Role::Leader(lead) => break lead,
                // A load from before a write that this caller has seen is too old for it. The next
                // one starts after this call did, so it will do.
                Role::Follower(Some(loaded)) if loaded.stamp < seen.take() => {}
                Role::Follower(Some(Loaded { result: Ok(value), .. })) => return Ok(value),
                Role::Follower(Some(Loaded { result: Err(error), .. })) => {
                    if let Ok(error) = error.downcast() {
                        return Err(error);
                    }
                }
                Role::Follower(None) => {}
            }
        };
        let (stamp, found) =
            if miss == Miss::Bypass { None } else { self.reserve(key).await }.unzip();
        let result = match found.flatten() {
            Some(value) => Ok(value),
            None => {
                let result = load().await.map_err(Arc::new);
                if let (Ok(value), Some(stamp)) = (&result, stamp) {
                    // The caller has its value whether or not Redis takes it.
                    let _ = self
                        .store
                        .fill(key, Purpose::Load, stamp, self.version_of(value), value)
                        .await;
                }
                result
            }
        };
        lead.finish(|| Loaded { stamp, result: result.clone().map_err(|error| error as _) });
        result
    }

    /// The stamp under which to load, with the value if the primary turns out to have one.
    async fn reserve(&self, key: &[u8]) -> Option<(Stamp, Option<V>)> {
        let demand = self.store.journal.demand(key);
        let mut purpose = if demand.in_doubt { Purpose::Invalidate } else { Purpose::Load };
        loop {
            match self.store.claim(key, purpose, &demand).await.ok()? {
                Claim::Foreign | Claim::Full => return None,
                Claim::Emptied(mark) => return Some((mark.stamp, None)),
                Claim::Kept(Entry { mark, content }) => match content {
                    Content::Empty => return Some((mark.stamp, None)),
                    Content::Value(value) => return Some((mark.stamp, Some(value))),
                    Content::Unreadable if purpose == Purpose::Load => {
                        purpose = Purpose::Invalidate
                    }
                    Content::Unreadable => return None,
                },
            }
        }
    }

    async fn write(&self, key: &[u8], value: Option<&V>) -> Result<Written> {
        let version = value.and_then(|value| self.version_of(value));
        // Declared first, so that it outlives `writing`, which starts the retries.
        let open = self.store.redis.delay_close();
        let mut writing = Writing { cache: self, key, unconfirmed: None };
        let mut demand = self.store.journal.demand(key);
        let purpose = match version {
            Some(version) if version < demand.floor.version => return Ok(Written::Superseded),
            Some(version) => {
                demand.floor.version = version;
                // This claim will stand in for the unconfirmed write, whose row may be newer.
                if demand.in_doubt { Purpose::Invalidate } else { Purpose::Put }
            }
            None => Purpose::Invalidate,
        };
        writing.unconfirmed = Some(demand.floor.version);
        if open.is_closing() {
            return Err(Error::new(ErrorKind::Closed, "the cache's client is closed"));
        }
        let Ok(claim) = self.store.claim::<()>(key, purpose, &demand).await else {
            return Ok(Written::Deferred);
        };
        writing.unconfirmed = None;
        match (claim, value) {
            (Claim::Foreign, _) => Err(foreign("a cache entry")),
            (Claim::Kept(_), _) => Ok(Written::Superseded),
            (Claim::Full, _) | (Claim::Emptied(_), None) => Ok(Written::Applied),
            (Claim::Emptied(mark), _) if version.is_some() && mark.stamp.is_invalidation() => {
                Ok(Written::Applied)
            }
            (Claim::Emptied(mark), Some(value)) => {
                match self.store.fill(key, Purpose::Put, mark.stamp, version, value).await {
                    Ok(false) => Ok(Written::Superseded),
                    Err(error) if error.kind() == ErrorKind::Conversion => Err(error),
                    // If the fill failed, the claim has still removed the old value.
                    Ok(true) | Err(_) => Ok(Written::Applied),
                }
            }
        }
    }
}

/// Ends a write properly even if its future is dropped.
struct Writing<'a, V: Clone> {
    cache: &'a CacheAside<V>,
    key: &'a [u8],
    unconfirmed: Option<Version>,
}

impl<V: Clone> Drop for Writing<'_, V> {
    fn drop(&mut self) {
        if let Some(version) = self.unconfirmed {
            let store = &self.cache.store;
            store.journal.doubt(self.key, version, store.settings.memory());
            repair::start(store);
        }
        self.cache.flights.close(self.key);
    }
}

impl<V> fmt::Debug for CacheAside<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheAside").field(&self.store.settings).finish()
    }
}

/// Sets up a [`CacheAside`], which has an example.
#[must_use = "call `build`"]
pub struct CacheAsideBuilder<V> {
    redis: Client,
    settings: Settings,
    version: Option<fn(&V) -> u64>,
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
        self.settings.validate()?;
        let Self { redis, settings, version } = self;
        Ok(CacheAside {
            store: Store::new(redis, settings),
            flights: Arc::new(Flights::new()),
            version,
        })
    }
}

impl<V> fmt::Debug for CacheAsideBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CacheAsideBuilder").field(&self.settings).finish()
    }
}
