//! Tells caches of this client's writes, before the writers resume.

use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;

use super::dispatcher::Dispatcher;
use crate::command::Request;

pub(crate) trait WriteObserver: Send + Sync {
    /// `request` changed data, or may have.
    fn wrote(&self, request: &Request);
}

/// Unset until there is one, so that a client without a cache pays one load for each write.
#[derive(Default)]
pub(super) struct Observers(OnceLock<ArcSwap<Vec<Weak<dyn WriteObserver>>>>);

impl Observers {
    #[inline]
    pub(super) fn tell(&self, request: &Request) {
        if let Some(observers) = self.0.get() {
            observers.load().iter().filter_map(Weak::upgrade).for_each(|it| it.wrote(request));
        }
    }
}

impl Dispatcher {
    /// Tells `observer` of every write for as long as it lives.
    pub(crate) fn observe_writes(&self, observer: &Arc<impl WriteObserver + 'static>) {
        let observer: Weak<dyn WriteObserver> = Arc::downgrade(observer) as _;
        self.observers.0.get_or_init(ArcSwap::default).rcu(|known| {
            let alive = known.iter().filter(|known| known.strong_count() > 0);
            alive.chain([&observer]).cloned().collect::<Vec<_>>()
        });
    }
}
