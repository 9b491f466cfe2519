//! What all of a client's calls share.

use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use super::catalog::Catalog;
use super::reply_sizes::ReplySizes;
use crate::command::{Flags, Request};
use crate::node::NodeRegistry;
use crate::time::Backoff;

/// A cache that has to hear of this client's writes before the writers resume.
pub(crate) trait WriteObserver: Send + Sync {
    /// `request` changed data, or may have.
    fn wrote(&self, request: &Request);
}

pub(crate) struct Dispatcher {
    pub(crate) registry: Arc<NodeRegistry>,
    pub(crate) catalog: Catalog,
    pub(super) reply_sizes: ReplySizes,
    /// Closed once the client takes no more calls. A call on its first attempt holds no token, and
    /// shows in its connection's queue instead.
    pub(crate) jobs: TaskTracker,
    /// Unset until there is one, so that a client without a cache pays one load for each write.
    observers: OnceLock<ArcSwap<Vec<Weak<dyn WriteObserver>>>>,
}

impl Dispatcher {
    pub(crate) fn new(registry: Arc<NodeRegistry>) -> Self {
        let (catalog, reply_sizes, jobs, observers) = Default::default();
        Self { registry, catalog, reply_sizes, jobs, observers }
    }

    /// Tells `observer` of every write for as long as it lives.
    pub(crate) fn observe_writes(&self, observer: &Arc<impl WriteObserver + 'static>) {
        let observer: Weak<dyn WriteObserver> = Arc::downgrade(observer) as _;
        self.observers.get_or_init(ArcSwap::default).rcu(|known| {
            let alive = known.iter().filter(|known| known.strong_count() > 0);
            alive.chain([&observer]).cloned().collect::<Vec<_>>()
        });
    }

    /// Called when `request` ran on a primary or may have, before its caller resumes.
    #[inline(always)]
    pub(super) fn wrote(&self, request: &Request) {
        if request.flags.contains(Flags::WRITE) {
            self.note_write(request);
        }
    }

    fn note_write(&self, request: &Request) {
        if let Some(observers) = self.observers.get() {
            observers.load().iter().filter_map(Weak::upgrade).for_each(|it| it.wrote(request));
        }
        if let Some(stamps) = self.registry.stamps() {
            stamps.note_write(request);
        }
    }

    /// Refuses new calls, and returns once those under way have finished.
    pub(crate) async fn drain(&self) {
        self.jobs.close();
        // Checking on first attempts spares every call a wake-up that only the last one would need.
        while self.registry.table().targets().any(|target| target.node.load() > 0) {
            sleep(Backoff::CALL.pause(1)).await;
        }
        self.jobs.wait().await;
    }
}
