//! Keeps calls away from a shard that keeps failing, until a probe finds it well. While nothing has
//! failed it costs one atomic load.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Client, Error, Topology, slot_of};

/// The failures, with no good probe between them, that open the breaker.
const STRIKES: u32 = 3;

pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Breaker {
    troubled: AtomicBool,
    outages: Mutex<Vec<Outage>>,
}

struct Outage {
    slots: Vec<RangeInclusive<u16>>,
    /// The slot that its probe asks about, which no other outage's does.
    probed: u16,
    strikes: u32,
}

impl Outage {
    fn covers(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| range.contains(&slot))
    }
}

impl Breaker {
    #[inline]
    pub(super) fn is_open(&self, key: &[u8]) -> bool {
        self.troubled.load(Relaxed) && {
            let slot = slot_of(key);
            self.outages
                .lock()
                .iter()
                .any(|outage| outage.strikes >= STRIKES && outage.covers(slot))
        }
    }

    /// Counts `error` against the shard of `key`.
    pub(super) fn strike(
        self: &Arc<Self>,
        redis: &Client,
        key: &[u8],
        budget: Duration,
        error: &Error,
    ) {
        let slot = slot_of(key);
        let mut outages = self.outages.lock();
        if let Some(outage) = outages.iter_mut().find(|outage| outage.covers(slot)) {
            outage.strikes = outage.strikes.saturating_add(1);
            return;
        }
        let topology = redis.topology();
        let slots = slots_with(&topology, slot).to_vec();
        outages.push(Outage { slots, probed: slot, strikes: 1 });
        self.troubled.store(true, Relaxed);
        drop(outages);
        tracing::warn!(%error, "Redis failed a cache, which falls back on its loader");
        tokio::spawn(probe(Arc::downgrade(self), redis.on_primary(), key.to_vec(), budget));
    }
}

/// The slots of the shard that has `slot`, or all slots if no shard is known to.
pub(super) fn slots_with(topology: &Topology, slot: u16) -> &[RangeInclusive<u16>] {
    let mut shards = topology.shards().iter().map(|shard| shard.slots());
    let slots = shards.find(|slots| slots.iter().any(|range| range.contains(&slot)));
    slots.unwrap_or(&[0..=u16::MAX])
}

pub(crate) async fn probe(breaker: Weak<Breaker>, primary: Client, key: Vec<u8>, budget: Duration) {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        let answer = primary.strlen(&key).timeout(budget).await;
        let Some(breaker) = breaker.upgrade() else { return };
        if !answer.is_err_and(|error| error.is_transient()) {
            let mut outages = breaker.outages.lock();
            outages.retain(|outage| outage.probed != slot_of(&key));
            breaker.troubled.store(!outages.is_empty(), Relaxed);
            return;
        }
    }
}
