//! Moments that are cheap to compare with the present. A hit reads the coarse clock once for all.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::{Duration, Instant},
};

/// Far more than a coarse clock trails the exact one, which is a few milliseconds.
const MARGIN: Duration = Duration::from_secs(1);

/// More than one tick of the coarse clock, on every platform.
const TICK: Duration = Duration::from_millis(20);

/// A reading of the coarse clock.
#[derive(Clone, Copy)]
pub(super) struct Now(coarsetime::Instant);

impl Now {
    #[inline]
    pub(super) fn read() -> Self {
        Self(coarsetime::Instant::now_without_cache_update())
    }
}

/// The end of one entry, which is exact.
#[derive(Clone, Copy)]
pub(super) struct Expiry {
    pub(super) at: Instant,
    /// Until then the exact clock, which would be an eighth of a hit's time, need not be read.
    near: coarsetime::Instant,
}

impl Expiry {
    pub(super) fn new(at: Instant) -> Self {
        let Now(coarse) = Now::read();
        let far_for = at.saturating_duration_since(Instant::now()).saturating_sub(MARGIN);
        Self { at, near: coarse.saturating_add(far_for.into()) }
    }

    #[inline]
    pub(super) fn is_ahead(&self, now: Now) -> bool {
        now.0 < self.near || Instant::now() < self.at
    }
}

/// A moment that threads move forward. It is always near, so it ends a tick early instead of
/// reading the exact clock.
#[derive(Default)]
pub(super) struct ValidUntil(AtomicU64);

impl ValidUntil {
    pub(super) fn extend(&self, from: Now, time: Duration) {
        let end = from.0.saturating_add((time - TICK.min(time / 4)).into());
        self.0.fetch_max(end.as_ticks(), SeqCst);
    }

    #[inline]
    pub(super) fn holds(&self, now: Now) -> bool {
        now.0.as_ticks() < self.0.load(SeqCst)
    }
}
