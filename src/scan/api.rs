//! The calls that start a [`Scan`].

use super::stream;
use super::stream::Scan;
use crate::command::{Request, Spec, spec};
use crate::{Client, FromReply, ToArg};

impl Client {
    /// Every key, as a stream. In a cluster that is every shard's, unless the handle came from
    /// [`on_node`](Self::on_node) or [`on_shard`](Self::on_shard).
    ///
    /// ```no_run
    /// use futures::TryStreamExt;
    ///
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let users: Vec<String> = redis.scan().pattern("user:*").try_collect().await?;
    /// # Ok(()) }
    /// ```
    pub fn scan<K: FromReply>(&self) -> Scan<K> {
        Scan::new(self, Request::new(spec!("SCAN")), stream::one)
    }

    /// The fields of a hash with their values, as a stream.
    ///
    /// ```no_run
    /// use std::collections::HashMap;
    /// use futures::TryStreamExt;
    ///
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let stock: HashMap<String, u32> = redis.hscan::<String, u32>("stock").try_collect().await?;
    /// # Ok(()) }
    /// ```
    pub fn hscan<F: FromReply, V: FromReply>(&self, key: impl ToArg) -> Scan<(F, V)> {
        Scan::new(self, of_key(spec!("HSCAN"), key), stream::pair)
    }

    /// The members of a set, as a stream.
    pub fn sscan<M: FromReply>(&self, key: impl ToArg) -> Scan<M> {
        Scan::new(self, of_key(spec!("SSCAN"), key), stream::one)
    }

    /// The members of a sorted set with their scores, as a stream and in no particular order.
    ///
    /// ```no_run
    /// use futures::TryStreamExt;
    ///
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let scores: Vec<(String, f64)> = redis.zscan("scores").try_collect().await?;
    /// # Ok(()) }
    /// ```
    pub fn zscan<M: FromReply>(&self, key: impl ToArg) -> Scan<(M, f64)> {
        Scan::new(self, of_key(spec!("ZSCAN"), key), stream::pair)
    }
}

fn of_key(spec: &'static Spec, key: impl ToArg) -> Request {
    let mut request = Request::new(spec);
    request.key(key);
    request
}
