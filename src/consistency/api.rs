//! The methods of `Client` that carry read-your-writes to another client.

use futures::future::join_all;
use tokio::time::timeout;

use super::token::WriteToken;
use crate::discovery::{ProbeOptions, probe};
use crate::{Client, Error, Result};

impl Client {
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
        if self.registry().is_closed() {
            return Err(Error::closed());
        }
        let (table, config) = (self.registry().table().clone(), self.registry().config());
        let positions = table.shards().iter().map(|shard| async {
            let (node, mut options) = (&shard.primary.as_ref()?.node, ProbeOptions::for_primary());
            let report =
                timeout(node.round_trip().stall_limit(), probe(node, config, 0, &mut options))
                    .await;
            report.ok()?.ok().filter(|report| !report.info.is_replica)?.position
        });
        // Without every position the token holds none. Its reader then waits for a fence of its own,
        // which is slower and just as safe.
        let positions = join_all(positions).await.into_iter().collect::<Option<_>>();
        Ok(WriteToken { positions: positions.unwrap_or_default() })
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
            self.core.discovery.lag_tracker.lock().epoch_of(token).unwrap_or_else(|| stamps.epoch())
        });
        self.scoped(|scope| scope.floor = scope.floor.max(epoch))
    }
}
