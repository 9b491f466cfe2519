//! A client's readiness, its figures and its end.

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::handle::Client;
use crate::{Result, Stats, cmd};

/// Makes [`Client::close`] keep taking calls, within its deadline, until this is dropped.
pub(crate) struct CloseGuard(watch::Receiver<bool>);

impl CloseGuard {
    /// Whether `close` has been called, and so may have stopped waiting already.
    pub(crate) fn is_closing(&self) -> bool {
        *self.0.borrow()
    }
}

impl Client {
    /// Checks that every shard's primary answers, waiting up to the client's timeout for that.
    /// It suits a readiness probe, and the start of a `lazy` client.
    ///
    /// ```no_run
    /// # async fn probe(redis: keyway::Client) -> u16 {
    /// if redis.ready().await.is_ok() { 200 } else { 503 }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Why a primary is missing or silent.
    pub async fn ready(&self) -> Result<()> {
        match self.on_primary().run::<()>(cmd("PING")).await {
            // Only a live server can refuse.
            Err(error) if error.code() == Some("NOPERM") => Ok(()),
            answer => answer,
        }
    }

    /// The counts of this client and its clones.
    pub fn stats(&self) -> Stats {
        self.registry().stats()
    }

    /// Closes this client and all its clones. Calls under way finish first, apart from blocking
    /// ones, which end with an unknown outcome. Later calls fail with
    /// [`ErrorKind::Closed`](crate::ErrorKind::Closed).
    ///
    /// Before that it waits for what [`patterns`](crate::patterns) have left to the background:
    /// deferred invalidations and the release of dropped locks. The client still takes calls during
    /// that wait. All the waiting ends within the client's timeout.
    pub async fn close(&self) {
        let (started, limit, closing) =
            (Instant::now(), self.registry().config().timeout, &self.core.closing);
        closing.send_replace(true);
        // The last tenth is kept for the calls that are under way by then.
        if closing.receiver_count() > 0
            && timeout(limit - limit / 10, closing.closed()).await.is_err()
        {
            tracing::warn!("the client closes with deferred invalidations or lock releases unsent");
        }
        let left = limit.saturating_sub(started.elapsed());
        let _ = timeout(left, self.core.dispatcher.drain()).await;
        self.registry().close().await;
    }

    pub(crate) fn delay_close(&self) -> CloseGuard {
        CloseGuard(self.core.closing.subscribe())
    }
}
