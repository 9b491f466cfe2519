//! A client's pub/sub state, and its lock. Nothing exists before the first subscription.

use std::sync::Weak;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::PubSubState;
use crate::node::NodeRegistry;

pub(super) struct Hub {
    /// Weak, so that a handle which outlives its stream keeps no socket open.
    pub(super) registry: Weak<NodeRegistry>,
    pub(super) timeout: Duration,
    /// Taken before a mailbox's lock or a connection's, never after.
    pub(super) state: Mutex<PubSubState>,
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
