//! A `metrics` recorder that keeps every figure in atomics, and exports none.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

use super::HEARD;

pub fn install_recorder() -> Result<()> {
    Ok(metrics::set_global_recorder(Atomics::default())?)
}

#[derive(Default)]
struct Atomics {
    numbers: Table<AtomicU64>,
    histograms: Table<Buckets>,
}

impl Recorder for Atomics {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.numbers.entry(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.numbers.entry(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.histograms.entry(key))
    }
}

#[derive(Default)]
struct Table<T>(Mutex<HashMap<Key, Arc<T>>>);

impl<T: Default> Table<T> {
    fn entry(&self, key: &Key) -> Arc<T> {
        self.0.lock().expect("nothing panics in here").entry(key.clone()).or_default().clone()
    }
}

/// A count for each power of two of microseconds.
#[derive(Default)]
struct Buckets([AtomicU64; 32]);

impl HistogramFn for Buckets {
    fn record(&self, seconds: f64) {
        let micros = (seconds * 1e6) as u32;
        self.0[micros.max(1).ilog2() as usize].fetch_add(1, Relaxed);
        HEARD.store(true, Relaxed);
    }
}
