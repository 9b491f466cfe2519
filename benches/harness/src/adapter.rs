//! The trait that each client implements. An adapter only calls its client; the harness judges.

use std::{collections::HashMap, fmt, future::ready, ops::Deref, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::Target;

/// Judges one message's payload.
pub type Check = fn(&[u8]) -> Result<()>;

/// Takes the items of a reply one by one, so that no adapter has to reshape what its client returns.
pub type Visit<'a> = &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send);

/// Takes the elements of a list one by one.
pub type VisitText<'a> = &'a mut (dyn FnMut(&str) -> Result<()> + Send);

/// Takes the fields of a hash one by one, each with its value.
pub type VisitField<'a> = &'a mut (dyn FnMut(&str, &str) -> Result<()> + Send);

/// The error of a client that cannot do a row.
#[derive(Debug)]
pub struct Unsupported(pub &'static str);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Unsupported {}

/// Shorthand for a future that can be spawned.
pub trait Reply<T>: Future<Output = Result<T>> + Send {}

impl<T, F: Future<Output = Result<T>> + Send> Reply<T> for F {}

fn missing<T: Send>() -> impl Reply<T> {
    ready(Err(Unsupported("not offered").into()))
}

/// A connected client. Each task works on its own clone, and clones share their connections.
///
/// Keys and values are `'static` so that a client which wants to own them need not copy them.
pub trait Adapter: Clone + Send + 'static {
    /// The client's cheapest owned byte string.
    type Blob: Deref<Target = [u8]> + Send + 'static;

    fn connect(target: &Target) -> impl Reply<Self>;

    /// Gives calls this long, here and in later clones, if the client would give up sooner.
    fn extend_timeout(&mut self, _timeout: Duration) {}

    fn get(&mut self, key: &'static str) -> impl Reply<Option<Self::Blob>>;

    fn set(&mut self, key: &'static str, value: &'static Bytes) -> impl Reply<()>;

    fn raw_get(&mut self, key: &'static str) -> impl Reply<Option<Self::Blob>>;

    fn raw_set(&mut self, key: &'static str, value: &'static Bytes) -> impl Reply<()>;

    /// One pipeline with a GET for each key.
    fn pipeline(&mut self, keys: &'static [&'static str]) -> impl Reply<Vec<Option<Self::Blob>>>;

    fn mget(&mut self, keys: &'static [&'static str]) -> impl Reply<Vec<Option<Self::Blob>>>;

    fn hgetall(&mut self, key: &'static str) -> impl Reply<HashMap<String, String>>;

    /// The whole list.
    fn lrange(&mut self, key: &'static str) -> impl Reply<Vec<String>>;

    /// Visits every field. A client that can lend them need not build the map.
    fn hgetall_borrowed(&mut self, key: &'static str, visit: VisitField<'_>) -> impl Reply<()> {
        async move { self.hgetall(key).await?.iter().try_for_each(|(field, value)| visit(field, value)) }
    }

    /// Visits every element in order. A client that can lend them need not build the list.
    fn lrange_borrowed(&mut self, key: &'static str, visit: VisitText<'_>) -> impl Reply<()> {
        async move { self.lrange(key).await?.iter().try_for_each(|item| visit(item)) }
    }

    /// MULTI, SET, GET, EXEC; returns what the GET gave.
    fn transaction(
        &mut self,
        _key: &'static str,
        _value: &'static Bytes,
    ) -> impl Reply<Option<Self::Blob>> {
        missing()
    }

    /// Prepares the script that [`Self::run_script`] runs, here and in later clones.
    fn load_script(&mut self, _source: &'static str) -> impl Reply<()> {
        missing()
    }

    fn run_script(&mut self, _key: &'static str, _arg: &'static str) -> impl Reply<i64> {
        missing()
    }

    /// Visits every key that matches.
    fn scan(&mut self, _pattern: &'static str, _page: u32, _visit: Visit<'_>) -> impl Reply<()> {
        missing()
    }

    fn lpush(&mut self, _key: &'static str, _value: &'static Bytes) -> impl Reply<()> {
        missing()
    }

    /// Sends one BLPOP for each item asked for, without holding up this client's other commands.
    fn pops(&mut self, _key: &'static str) -> impl Reply<BoxStream<'static, Result<Self::Blob>>> {
        missing()
    }

    /// Adds an entry with the one field [`crate::data::FIELD`], and decodes its id.
    fn xadd(&mut self, _key: &'static str, _value: &'static Bytes) -> impl Reply<()> {
        missing()
    }

    /// Reads the stream from its start, and visits each entry's values.
    fn xread(&mut self, _key: &'static str, _visit: Visit<'_>) -> impl Reply<()> {
        missing()
    }

    /// Yields the verdict on each message. The subscription holds once this returns.
    fn subscribe(
        &mut self,
        _channel: &'static str,
        _check: Check,
    ) -> impl Reply<BoxStream<'static, Result<()>>> {
        missing()
    }

    /// Prepares the client-side cache that [`Self::cached_get`] reads, here and in later clones.
    fn enable_cache(&mut self) -> impl Reply<()> {
        missing()
    }

    fn cached_get(&mut self, _key: &'static str) -> impl Reply<Option<Self::Blob>> {
        missing()
    }

    /// Puts a value in the cache-aside layer that [`Self::aside_get`] reads, here and in later clones.
    fn aside_put(&mut self, _key: &'static str, _value: &'static Bytes) -> impl Reply<()> {
        missing()
    }

    /// Gives `None` for a miss.
    fn aside_get(&mut self, _key: &'static str) -> impl Reply<Option<Self::Blob>> {
        missing()
    }
}
