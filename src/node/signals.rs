//! What connections and requests tell discovery.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio::sync::Notify;

use crate::Error;
use crate::connection::Listener;
use crate::telemetry::Telemetry;

#[derive(Default)]
pub(super) struct Signals {
    pub(super) refresh: Trigger,
    pub(super) fence: Trigger,
    pub(super) telemetry: Telemetry,
}

/// A request that any number of callers make and one task serves.
#[derive(Default)]
pub(super) struct Trigger {
    made: AtomicBool,
    notify: Notify,
}

impl Trigger {
    #[inline]
    pub(super) fn make(&self) {
        if !self.made.load(Relaxed) && !self.made.swap(true, SeqCst) {
            self.notify.notify_one();
        }
    }

    pub(super) async fn take(&self) {
        while !self.made.swap(false, SeqCst) {
            self.notify.notified().await;
        }
    }
}

impl Signals {
    pub(super) fn request_refresh(&self) {
        self.refresh.make();
    }
}

impl Listener for Signals {
    fn closed(&self, cause: Option<&Error>) {
        if cause.is_some() {
            self.telemetry.reconnects.add(1);
            self.request_refresh();
        }
    }

    fn stalled(&self) {
        self.request_refresh();
    }

    fn sent(&self, commands: usize) {
        self.telemetry.commands.add(commands);
    }
}
