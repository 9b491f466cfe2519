//! The client's handle to the discovery task.

use std::sync::Arc;

use futures::{FutureExt, Stream, stream};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::detect::DeploymentKind;
use super::task::DiscoveryTask;
use crate::consistency::LagTracker;
use crate::node::NodeRegistry;
use crate::{Error, Result, TopologyEvent};

/// How many events wait for a reader that has fallen behind.
const EVENT_BACKLOG: usize = 256;

/// The handle of the discovery task, which ends when this is dropped or the registry is closed.
pub(crate) struct Discovery {
    pub(crate) lag_tracker: Arc<Mutex<LagTracker>>,
    events: broadcast::WeakSender<TopologyEvent>,
    refreshes: mpsc::Sender<oneshot::Sender<Result<()>>>,
    _task: AbortOnDropHandle<()>,
}

impl Discovery {
    /// Returns once the first routing table is published, or at once if the client is lazy.
    pub(crate) async fn start(registry: Arc<NodeRegistry>, kind: DeploymentKind) -> Result<Self> {
        let config = registry.config();
        let lag_tracker =
            Arc::new(Mutex::new(LagTracker::new(config.max_lag, config.read_chained)));
        let events = broadcast::Sender::new(EVENT_BACKLOG);
        let weak_events = events.downgrade();
        let mut task = Box::new(DiscoveryTask::new(&registry, kind, lag_tracker.clone(), events)?);
        if !config.lazy {
            Box::pin(task.begin()).await?;
        }
        let (refreshes, requests) = mpsc::channel(64);
        let work = async move { task.run(requests).await };
        #[cfg(feature = "metrics")]
        let work = {
            let metrics = crate::telemetry::publish(move || registry.stats());
            futures::future::select(Box::pin(work), Box::pin(metrics))
        };
        let _task = AbortOnDropHandle::new(tokio::spawn(work.map(drop)));
        Ok(Self { lag_tracker, events: weak_events, refreshes, _task })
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
}
