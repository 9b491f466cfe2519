//! A `tracing` subscriber that keeps info-level spans in the usual registry, and writes nothing.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tracing::{
    Subscriber,
    level_filters::LevelFilter,
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use super::HEARD;

pub fn install_subscriber() -> Result<()> {
    let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(Witness);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

struct Witness;

impl<S: Subscriber> Layer<S> for Witness {
    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        HEARD.store(true, Relaxed);
    }
}
