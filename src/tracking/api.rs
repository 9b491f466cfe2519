//! The way in to the client-side cache.

use super::cache::Cache;
use super::options::{CacheOptions, CacheStats};
use crate::request::Destination;
use crate::{Client, Error, ErrorKind, Result};

impl Client {
    /// A handle that answers repeated reads from memory, until the server says that their keys
    /// have changed. Every command works on it; those that are read-only, have keys and depend on
    /// nothing but the data are cached.
    ///
    /// A write through this client or any of its handles is seen as soon as it has returned.
    /// Another client's is seen once the server's notice arrives, and by default within 1.25 s even
    /// if the connection is silent or the runtime is blocked. Clones share the cache, and handles
    /// with their own routing, such as [`on_primary`](Self::on_primary), go past it. Each call makes
    /// a new cache, with one more connection to each primary.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let cached = redis.cached(keyway::CacheOptions::new()).await?;
    /// let theme: Option<String> = cached.get("theme").await?; // from the server
    /// let theme: Option<String> = cached.get("theme").await?; // from memory
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Unsupported`](ErrorKind::Unsupported) if the connection is not RESP3, or the server
    /// refuses CLIENT TRACKING or PTTL. Also when no primary answers, the options are out of
    /// range, or this handle is tied to one node or connection.
    pub async fn cached(&self, options: CacheOptions) -> Result<Self> {
        if !matches!(self.scope.destination, Destination::ByKeys | Destination::Shard(_)) {
            let message = "a handle that is tied to one node or connection cannot have a cache";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let cache = Cache::open(&self.core.dispatcher, options).await?;
        Ok(Self { cache: Some(cache), ..self.clone() })
    }

    /// The figures of this handle's [cache](Self::cached), or `None` if it has none.
    pub fn cache_stats(&self) -> Option<CacheStats> {
        self.cache.as_deref().map(Cache::stats)
    }

    /// Empties this handle's [cache](Self::cached), if it has one. Call it after a change that
    /// servers do not announce, such as another client's SWAPDB.
    pub fn clear_cache(&self) {
        self.cache.iter().for_each(|cache| cache.clear());
    }
}
