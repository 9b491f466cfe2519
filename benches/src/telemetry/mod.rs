//! Listeners for keyway's spans and metrics. They do little, so that the rows show keyway's part.

#[cfg(feature = "metrics")]
mod recorder;
mod subscriber;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[cfg(feature = "metrics")]
pub use recorder::install_recorder;
pub use subscriber::install_subscriber;

static HEARD: AtomicBool = AtomicBool::new(false);

/// Whether a span or a latency has reached its listener.
pub fn heard() -> bool {
    HEARD.load(Relaxed)
}

/// keyway's feature times every call even with no recorder, so the other rows are built without it.
#[cfg(not(feature = "metrics"))]
pub fn install_recorder() -> anyhow::Result<()> {
    anyhow::bail!(harness::Unsupported("build with `--features metrics`"))
}
