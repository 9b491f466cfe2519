//! What the client tells about itself: counts, spans and metrics. No key, value or secret goes in.
//!
//! A command that succeeds at once is counted per batch, so this adds nothing to its path unless
//! spans or metrics are on.

#[cfg(feature = "metrics")]
mod export;
mod span;
mod stats;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

pub(crate) use self::span::CallSpan;
pub use self::stats::{NodeStats, Stats};
use crate::Error;

/// One client's running counts.
#[derive(Default)]
pub(crate) struct Telemetry {
    pub(crate) commands: Count,
    pub(crate) retries: Count,
    pub(crate) redirects: Count,
    pub(crate) reconnects: Count,
    errors: Count,
    #[cfg(feature = "metrics")]
    exporter: export::Exporter,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub(crate) fn add(&self, more: usize) {
        self.0.fetch_add(more as u64, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
impl Telemetry {
    /// A call has ended, well or not. `operation` is empty for a command that the table lacks.
    #[inline]
    pub(crate) fn finished(&self, operation: &'static str, started: Instant) {
        #[cfg(feature = "metrics")]
        self.exporter.latency(operation, started.elapsed());
    }

    /// A command has failed for good.
    pub(crate) fn failed(&self, error: &Error) {
        self.errors.add(1);
        #[cfg(feature = "metrics")]
        export::error(error);
    }

    /// The counts so far, with the figures of `nodes`.
    pub(crate) fn stats(&self, nodes: Vec<NodeStats>) -> Stats {
        Stats {
            commands: self.commands.get(),
            errors: self.errors.get(),
            retries: self.retries.get(),
            redirects: self.redirects.get(),
            reconnects: self.reconnects.get(),
            nodes,
        }
    }
}

#[cfg(feature = "metrics")]
pub(crate) use export::publish;
