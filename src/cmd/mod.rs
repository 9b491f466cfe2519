//! The typed commands, with their options and replies.
//!
//! Each function here is also a method of [`Client`](crate::Client). The method can be awaited; the
//! function gives a value for a pipeline or a transaction. Options are methods of that value, a
//! [`Command`](crate::Command).
//!
//! ```
//! use std::time::Duration;
//! use keyway::cmd;
//!
//! let session = cmd::set("session:1", "ada").ttl(Duration::from_secs(60)).nx();
//! let best = cmd::zrange_by_score::<String>("scores", 100.0..).rev().limit(0, 3).with_scores();
//! ```
//!
//! A time is rounded up to whole milliseconds. A block time of zero is the shortest wait, and
//! [`Duration::MAX`](std::time::Duration::MAX) waits for ever. An empty list gives the natural
//! result without a round trip, or an error where there is none.
//!
//! # A sample of each group
//!
//! ```no_run
//! use std::{collections::HashMap, time::Duration};
//!
//! use keyway::cmd::{self, GeoPoint, GeoUnit, StreamEntry, StreamId, Trim};
//!
//! # async fn run(redis: keyway::Client) -> keyway::Result<()> {
//! // Strings and keys
//! let visits = redis.incr("visits").await?;
//! let expiring = redis.expire("visits", Duration::from_secs(60)).await?;
//!
//! // Hashes
//! redis.hset("user:1", [("name", "Ada"), ("city", "London")]).await?;
//! let user: HashMap<String, String> = redis.hgetall("user:1").await?;
//!
//! // Lists
//! redis.rpush("jobs", ["resize", "mail"]).await?;
//! let job: Option<(String, String)> = redis.blpop(["jobs"], Duration::from_secs(1)).await?;
//!
//! // Sets and sorted sets
//! redis.sadd("online", [1, 2]).await?;
//! let online: Vec<u64> = redis.smembers("online").await?;
//! redis.zadd("scores", [("ada", 120.0)]).await?;
//! let top: Vec<(String, f64)> = redis.zrange("scores", 0, 9).rev().with_scores().await?;
//!
//! // Streams and their groups
//! redis.xadd("events", [("kind", "login")]).trim(Trim::max_len(1000)).await?;
//! redis.xgroup_create("events", "audit", StreamId::new(0, 0)).await?;
//! let new: Vec<(String, Vec<StreamEntry<HashMap<String, String>>>)> =
//!     redis.xreadgroup(["events"], "audit", "auditor-1").await?;
//! let groups = redis.xinfo_groups("events").await?;
//!
//! // Bitmaps and HyperLogLog
//! let was_set = redis.setbit("seen", 7, true).await?;
//! redis.pfadd("visitors", ["ada"]).await?;
//! let roughly = redis.pfcount(["visitors"]).await?;
//!
//! // Places
//! redis.geoadd("cities", [("Oslo", GeoPoint { longitude: 10.75, latitude: 59.91 })]).await?;
//! let km = redis.geodist("cities", "Oslo", "Bergen", GeoUnit::Kilometers).await?;
//!
//! // Vector sets and arrays
//! redis.vadd("points", "a", &[0.5, 1.0]).await?;
//! let near: Vec<String> = redis.vsim("points", &[0.4, 1.0]).count(3).await?;
//! redis.arset("readings", 0, [20.5, 21.0]).await?;
//! let first: Option<f64> = redis.arget("readings", 0).await?;
//!
//! // Publishing, scripts and functions
//! let listeners = redis.publish("news", "hello").await?;
//! let answer: i64 = redis.eval(&cmd::Script::new("return 42"), cmd::NO_KEYS).await?;
//!
//! // The server, its clients, its users and the cluster
//! let memory = redis.info().await?.used_memory();
//! let settings = redis.config_get(["maxmemory*"]).await?;
//! let slow = redis.slowlog_get(10).await?;
//! let clients = redis.client_list().await?;
//! let me = redis.acl_whoami().await?;
//! let shards = redis.cluster_shards().await?;
//! # Ok(()) }
//! ```

mod acl;
mod arrays;
mod bitmaps;
mod clients;
mod cluster;
mod diagnostics;
mod geo;
mod hashes;
mod hyperloglog;
mod info;
mod keys;
mod lists;
mod publishing;
mod ranges;
mod reply;
mod scripting;
mod server;
mod sets;
mod sorted_sets;
mod stream_groups;
mod stream_info;
mod streams;
mod strings;
mod vectors;

pub use self::acl::*;
pub use self::arrays::*;
pub use self::bitmaps::*;
pub use self::clients::*;
pub use self::cluster::*;
pub use self::diagnostics::*;
pub use self::geo::*;
pub use self::hashes::*;
pub use self::hyperloglog::*;
pub use self::info::*;
pub use self::keys::*;
pub use self::lists::*;
pub use self::publishing::*;
pub use self::ranges::LexRange;
pub use self::scripting::*;
pub use self::server::*;
pub use self::sets::*;
pub use self::sorted_sets::*;
pub use self::stream_groups::*;
pub use self::stream_info::*;
pub use self::streams::*;
pub use self::strings::*;
pub use self::vectors::*;
pub use crate::command::Plain;

/// What the declarations in every file are written with.
mod vocabulary {
    pub(super) use std::time::{Duration, SystemTime};

    pub(super) use bytes::Bytes;

    pub(super) use super::reply::*;
    pub(super) use crate::command::{Group, Request, commands, decoder, kinds, options, spec};
    pub(super) use crate::convert::{
        ArgWriter, FromReply, OnNone, ToArg, ToArgs, ToFields, ToHash, Value,
    };
    pub(super) use crate::error::{Error, Result};
    pub(super) use crate::resp::{Reader, ReplyKind, TimeUnit};

    /// Declares enums whose variants are sent as words.
    macro_rules! words {
        ($(
            $(#[$doc:meta])+
            enum $name:ident { $($(#[$about:meta])+ $variant:ident = $word:literal,)+ }
        )+) => {$(
            $(#[$doc])+
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub enum $name { $($(#[$about])+ $variant,)+ }

            impl ToArg for $name {
                fn write_arg(&self, out: ArgWriter<'_>) {
                    out.bytes(match self { $(Self::$variant => $word.as_bytes(),)+ });
                }
            }
        )+};
    }
    pub(super) use words;
}
