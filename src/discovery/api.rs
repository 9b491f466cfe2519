//! The methods of `Client` that reach discovery.

use futures::Stream;

use crate::{Client, Result, TopologyEvent};

impl Client {
    /// Refreshes the deployment now, and returns when [`topology`](Self::topology) shows the result.
    /// The client does this by itself, periodically and on any sign of change.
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
}
