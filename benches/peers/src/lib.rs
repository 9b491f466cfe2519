//! Everything that uses another client: the peers' adapters, and the fixture that stocks the servers.
//!
//! Nothing here depends on keyway, and nothing exported is generic, so a change to keyway compiles
//! none of it again.

mod fixture;
mod fred;
mod pool;
mod redis_rs;
mod redis_tower;
mod rustis;

use anyhow::Result;
use harness::{Job, Measurement};

pub use fixture::Fixture;

/// A client's name, and the way to time it.
pub type Contender = (&'static str, fn(&Job) -> Result<Measurement>);

pub static PEERS: [Contender; 7] = [
    ("redis-rs-1", harness::measure::<redis_rs::v1::RedisRs>),
    ("redis-rs-2", harness::measure::<redis_rs::v2::RedisRs>),
    ("redis-rs-pool", harness::measure::<pool::Pool>),
    ("fred", harness::measure::<fred::Fred<false>>),
    ("fred-nodelay", harness::measure::<fred::Fred<true>>),
    ("rustis", harness::measure::<rustis::Rustis>),
    ("redis-tower", harness::measure::<redis_tower::RedisTower>),
];

/// Gives every client in this process the same ciphers, whichever providers were compiled in.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, which no row times")]
pub fn use_ring() {
    rustls::crypto::ring::default_provider().install_default().expect("no provider is set yet");
}
