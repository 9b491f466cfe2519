//! A topology-aware async client for Redis, Valkey and Dragonfly.
//!
//! [`Client::connect`] takes any one address of a deployment and finds the rest. [`Cluster`] and
//! [`ReplicationClient`] say which kind to expect, and the latter reads from replicas. All three
//! have the same methods, follow failovers, and never send a write twice: see [`Outcome`].
//!
//! ```no_run
//! use keyway::prelude::*;
//!
//! # async fn run() -> keyway::Result<()> {
//! let redis = Client::connect("redis://127.0.0.1:6379").await?;
//! redis.set("name", "Ada").await?;
//! let (visits, name) = redis.pipeline((cmd::incr("visits"), cmd::get::<String>("name"))).await?;
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | `rediss://`, on rustls |
//! | `serde` | JSON values, structs as hashes, and `Config` from files |
//! | `metrics` | Figures for the `metrics` crate's recorder |
//! | `redis-protocol` (default) | That crate's frames as commands and replies |
//!
//! The manual is in the package's `docs` folder.

mod address;
mod client;
pub mod cmd;
mod command;
mod config;
mod connection;
mod consistency;
mod convert;
mod discovery;
mod error;
mod node;
pub mod patterns;
mod pipeline;
pub mod pubsub;
mod request;
mod resp;
mod scan;
mod slot;
mod telemetry;
mod time;
mod topology;
mod tracking;
mod transaction;

pub use address::Address;
#[doc(no_inline)]
pub use bytes::Bytes;
pub use client::{Client, Cluster, CommandFuture, ReplicationClient};
pub use cmd::Script;
pub use command::{Cmd, Command, cmd};
pub use config::{Config, Consistency, Credentials, IntoConfig, Limits, Protocol, ReadFrom, Tls};
pub use consistency::WriteToken;
pub use convert::{
    ArgWriter, FieldWriter, FromReply, RawReply, ToArg, ToArgs, ToFields, ToHash, Value,
};
#[cfg(feature = "serde")]
pub use convert::{Fields, Json};
pub use error::{Error, ErrorKind, Outcome, Result};
pub use pipeline::Commands;
pub use resp::{Reader, ReplyKind, Token};
pub use scan::Scan;
pub use slot::of as slot_of;
pub use telemetry::{NodeStats, Stats};
pub use topology::{Health, Member, Shard, Topology, TopologyEvent};
pub use tracking::{CacheOptions, CacheStats};
pub use transaction::{Retries, Transaction};

/// What most programs need.
pub mod prelude {
    pub use futures::StreamExt;

    pub use crate::{Client, Cluster, ReplicationClient, cmd};
}

/// Compiles the samples in the README and the manual.
#[cfg(all(doctest, feature = "serde", feature = "tls"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/architecture.md")]
    mod architecture {}
    #[doc = include_str!("../docs/client-side-cache.md")]
    mod client_side_cache {}
    #[doc = include_str!("../docs/cluster.md")]
    mod cluster {}
    #[doc = include_str!("../docs/commands.md")]
    mod commands {}
    #[doc = include_str!("../docs/configuration.md")]
    mod configuration {}
    #[doc = include_str!("../docs/guarantees.md")]
    mod guarantees {}
    #[doc = include_str!("../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../docs/operations.md")]
    mod operations {}
    #[doc = include_str!("../docs/patterns.md")]
    mod patterns {}
    #[doc = include_str!("../docs/pubsub.md")]
    mod pubsub {}
    #[doc = include_str!("../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../docs/topologies.md")]
    mod topologies {}
    #[doc = include_str!("../docs/transactions.md")]
    mod transactions {}
}
