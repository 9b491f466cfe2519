//! Lets the calls that have begun finish before the client's connections close.

use std::{
    sync::atomic::{
        AtomicBool, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
    time::Duration,
};

use super::dispatcher::Dispatcher;

#[derive(Default)]
pub(crate) struct Gate {
    shut: AtomicBool,
    /// Jobs under way. A call on its first attempt shows in its connection's queue instead.
    jobs: AtomicUsize,
}

/// Keeps [`Dispatcher::close`] waiting.
pub(super) struct Pass<'a>(&'a Gate);

impl Gate {
    #[inline]
    pub(crate) fn is_shut(&self) -> bool {
        self.shut.load(Relaxed)
    }

    pub(super) fn pass(&self) -> Pass<'_> {
        self.jobs.fetch_add(1, SeqCst);
        Pass(self)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.jobs.fetch_sub(1, SeqCst);
    }
}

impl Dispatcher {
    /// Refuses new calls, gives those under way up to the client's timeout, and closes.
    pub(crate) async fn close(&self) {
        self.gate.shut.store(true, SeqCst);
        let drained = async {
            // Polling here spares every call a wake-up that only the last one would need.
            while self.gate.jobs.load(SeqCst) > 0
                || self.registry.table().servers().any(|server| server.node.load() > 0)
            {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = tokio::time::timeout(self.registry.config().timeout, drained).await;
        self.registry.close().await;
    }
}
