//! A client's pub/sub state, and its lock. Nothing exists before the first subscription.

use std::{
    any::Any,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Subscription, ledger::PubSubState, reconciler::Reconciler};
use crate::node::NodeRegistry;

/// A client's pub/sub. Dropping it ends the task and the sockets.
#[derive(Default)]
pub(crate) struct PubSub(OnceLock<Arc<Hub>>);

impl PubSub {
    /// A subscription to nothing yet, which keeps `client` alive.
    pub(crate) fn open(
        &self,
        registry: &Arc<NodeRegistry>,
        client: Arc<dyn Any + Send + Sync>,
    ) -> Subscription {
        let hub = self.0.get_or_init(|| {
            let hub = Arc::new(Hub {
                registry: Arc::downgrade(registry),
                timeout: registry.config().timeout,
                state: Mutex::default(),
                needs_reconcile: Notify::new(),
            });
            registry
                .connector()
                .runtime
                .spawn(Reconciler::new(hub.clone(), registry.clone()).run());
            hub
        });
        Subscription::new(hub.clone(), client)
    }
}

impl Drop for PubSub {
    fn drop(&mut self) {
        if let Some(hub) = self.0.get() {
            hub.edit(PubSubState::close);
        }
    }
}

pub(super) struct Hub {
    /// Weak, so that a handle which outlives its stream keeps no socket open.
    pub(super) registry: Weak<NodeRegistry>,
    pub(super) timeout: Duration,
    /// Taken before a mailbox's lock or a connection's, never after.
    state: Mutex<PubSubState>,
    /// Wakes the reconciler.
    pub(super) needs_reconcile: Notify,
}

impl Hub {
    /// Changes the state, then wakes everybody whom the change concerns.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut PubSubState) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        state.subscribers.hand_over();
        let (wakes, needs_reconcile) =
            (state.subscribers.take_wakes(), std::mem::take(&mut state.needs_reconcile));
        drop(state);
        wakes.wake();
        if needs_reconcile {
            self.needs_reconcile.notify_one();
        }
        result
    }
}
