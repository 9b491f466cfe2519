//! The calls that reach discovery: watching the topology, and carrying read-your-writes elsewhere.

use futures::Stream;

use crate::{Client, Result, TopologyEvent, WriteToken};

impl Client {
    /// Refreshes the deployment now, and returns when [`topology`](Self::topology) shows the result.
    /// The client does this by itself, periodically and on any sign of change.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// redis.refresh().await?;
    /// println!("{}", redis.topology());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// When the refresh finds a shard whose primary is missing or does not answer.
    pub async fn refresh(&self) -> Result<()> {
        self.core.discovery.refresh().await
    }

    /// The changes in the topology from now on. The stream ends when the client is closed or its
    /// last handle is dropped.
    ///
    /// ```no_run
    /// use keyway::prelude::*;
    ///
    /// # async fn run(redis: Client) {
    /// let mut events = redis.events();
    /// while let Some(event) = events.next().await {
    ///     println!("{event}");
    /// }
    /// # }
    /// ```
    pub fn events(&self) -> impl Stream<Item = TopologyEvent> + Send + Unpin + use<> {
        self.core.discovery.events()
    }

    /// A token for every write that has returned so far, to pass to [`after`](Self::after) on
    /// another client. It costs one round trip to each primary.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// redis.set("cart:7", "3 items").await?;
    /// let cookie = redis.write_token().await?.to_string();
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// When the client is closed.
    pub async fn write_token(&self) -> Result<WriteToken> {
        self.core.discovery.token().await
    }

    /// A handle whose reads see the writes that `token` stands for. They go to replicas that are
    /// known to have those writes, and to the primary until then. A client that does not track its
    /// own writes, as with `consistency=eventual`, sends them all to the primary.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client, cookie: &str) -> keyway::Result<()> {
    /// let cart: Option<String> = redis.after(&cookie.parse()?).get("cart:7").await?;
    /// # Ok(()) }
    /// ```
    pub fn after(&self, token: &WriteToken) -> Self {
        // The open epoch's fence is taken later than the token was, so it covers any token.
        let epoch = self.registry().stamps().map_or(u64::MAX, |stamps| {
            self.core.discovery.epoch_of(token).unwrap_or_else(|| stamps.epoch())
        });
        self.scoped(|scope| scope.floor = scope.floor.max(epoch))
    }
}
