//! The client's handle to the discovery task.

use std::sync::Arc;

use futures::{Stream, future::join_all, stream};
use parking_lot::Mutex;
use tokio::{
    sync::{
        broadcast::{self, error::RecvError},
        mpsc, oneshot,
    },
    task::AbortHandle,
};

use super::{
    detect::DeploymentKind,
    probe::{ProbeOptions, probe},
    task::DiscoveryTask,
};
use crate::{
    Error, Result, TopologyEvent, WriteToken, consistency::LagTracker, node::NodeRegistry,
};

/// How many events wait for a reader that has fallen behind.
const EVENT_BACKLOG: usize = 256;

/// The handle of the discovery task, which ends when this is dropped or the registry is closed.
pub(crate) struct Discovery {
    registry: Arc<NodeRegistry>,
    lag_tracker: Arc<Mutex<LagTracker>>,
    events: broadcast::WeakSender<TopologyEvent>,
    refreshes: mpsc::Sender<oneshot::Sender<Result<()>>>,
    task: AbortHandle,
}

impl Discovery {
    /// Returns once the first routing table is published, or at once if the client is lazy.
    pub(crate) async fn start(registry: Arc<NodeRegistry>, kind: DeploymentKind) -> Result<Self> {
        let config = registry.config();
        let lag_tracker =
            Arc::new(Mutex::new(LagTracker::new(config.max_lag, config.read_chained)));
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let weak_events = events.downgrade();
        let mut watch = Box::new(DiscoveryTask::new(&registry, kind, lag_tracker.clone(), events)?);
        if !config.lazy {
            Box::pin(watch.begin()).await?;
        }
        let (refreshes, requests) = mpsc::channel(64);
        let work = async move { watch.run(requests).await };
        #[cfg(feature = "metrics")]
        let work = {
            let registry = registry.clone();
            futures::future::select(
                Box::pin(work),
                Box::pin(crate::telemetry::publish(move || registry.stats())),
            )
        };
        let task = tokio::spawn(work).abort_handle();
        Ok(Self { registry, lag_tracker, events: weak_events, refreshes, task })
    }

    /// Waits for a refresh that starts after this call. Fails if it leaves a shard without a primary.
    pub(crate) async fn refresh(&self) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.refreshes.send(done).await.map_err(|_| Error::closed())?;
        outcome.await.map_err(|_| Error::closed())?
    }

    /// The changes from now on. The stream ends with the client.
    pub(crate) fn events(&self) -> impl Stream<Item = TopologyEvent> + Send + Unpin + use<> {
        let receiver = self.events.upgrade().map(|sender| sender.subscribe());
        Box::pin(stream::unfold(receiver, |mut receiver| async move {
            let event = match receiver.as_mut()?.recv().await {
                Ok(event) => event,
                Err(RecvError::Lagged(count)) => TopologyEvent::Missed(count),
                Err(RecvError::Closed) => return None,
            };
            Some((event, receiver))
        }))
    }

    /// A token for every write that has returned so far.
    ///
    /// When a primary does not tell its position, the token holds none. Its reader then waits for
    /// a fence of its own, which is slower and just as safe.
    pub(crate) async fn token(&self) -> Result<WriteToken> {
        if self.registry.is_closed() {
            return Err(Error::closed());
        }
        let table = self.registry.table().clone();
        let positions = table.shards().iter().map(|shard| async {
            let node = &shard.primary.as_ref()?.node;
            let mut options = ProbeOptions::for_primary();
            let asked = probe(node, self.registry.config(), 0, &mut options);
            let report = tokio::time::timeout(self.registry.config().stall_timeout, asked).await;
            report.ok()?.ok().filter(|report| !report.info.is_replica)?.position
        });
        let positions = join_all(positions).await.into_iter().collect::<Option<_>>();
        Ok(WriteToken { positions: positions.unwrap_or_default() })
    }

    /// The oldest closed epoch whose fence is known to cover `token`.
    pub(crate) fn epoch_of(&self, token: &WriteToken) -> Option<u64> {
        self.lag_tracker.lock().epoch_of(token)
    }
}

impl Drop for Discovery {
    fn drop(&mut self) {
        self.task.abort();
    }
}
