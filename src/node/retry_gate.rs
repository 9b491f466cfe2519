//! The budget for retries. However many calls meet one obstacle, they try again one at a time, and
//! the first that gets past it lets all the others go.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Address;
use crate::time::Backoff;

/// What keeps calls from succeeding for now.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// The routing table has no server for them.
    NoRoute,
    Server(Address),
    /// The slot is migrating, or the nodes disagree about it.
    Slot(u16),
}

#[derive(Default)]
pub(crate) struct RetryGates(Mutex<BTreeMap<Obstacle, Weak<RetryGate>>>);

pub(crate) struct RetryGate {
    opened: CancellationToken,
    /// When the next call may try, and how many have. Calls queue for the lock.
    next: tokio::sync::Mutex<(Instant, u32)>,
}

impl RetryGates {
    /// The gate for a call that has just met `obstacle`, and has met one so many `times` in all.
    pub(crate) fn gate(&self, obstacle: Obstacle, times: u32) -> Arc<RetryGate> {
        let mut gates = self.0.lock();
        let known = gates.get(&obstacle).and_then(Weak::upgrade);
        known.filter(|gate| !gate.opened.is_cancelled()).unwrap_or_else(|| {
            let next = (Instant::now() + Backoff::SERVER.pause(times), times).into();
            let gate = Arc::new(RetryGate { opened: CancellationToken::new(), next });
            gates.retain(|_, gate| gate.strong_count() > 0);
            gates.insert(obstacle, Arc::downgrade(&gate));
            gate
        })
    }

    /// Lets every waiting call try again.
    pub(super) fn open_all(&self) {
        let gates = std::mem::take(&mut *self.0.lock());
        gates.values().filter_map(Weak::upgrade).for_each(|gate| gate.open());
    }
}

impl RetryGate {
    pub(crate) fn open(&self) {
        self.opened.cancel();
    }

    /// Completes when the gate opens, or after a pause that grows with the caller's own `tries`. It
    /// is for a call that may block, whose success would come too late to open the gate for others.
    pub(crate) async fn pass_alone(&self, tries: u32) {
        self.opened.run_until_cancelled(sleep(Backoff::SERVER.pause(tries))).await;
    }

    /// Completes when the gate opens or it is the caller's turn. A turn after `latest` is passed on.
    pub(crate) async fn pass(&self, latest: Instant) {
        let turn = async {
            let mut next = self.next.lock().await;
            if next.0.max(Instant::now()) >= latest {
                drop(next);
                return pending().await;
            }
            sleep_until(next.0).await;
            let tries = next.1.saturating_add(1);
            *next = (Instant::now() + Backoff::SERVER.pause(tries), tries);
        };
        self.opened.run_until_cancelled(turn).await;
    }
}
