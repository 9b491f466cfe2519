//! What the parent tells a child, and what the child answers.

use std::{collections::HashMap, ops::Range, sync::LazyLock, time::Duration};

use clap::ValueEnum;
use harness::Runtime;
use serde::{Deserialize, Serialize};

use crate::tally::Report;

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The name of the row.
    pub row: String,
    pub client: ClientName,
    pub runtime: Runtime,
    pub target: Target,
    pub load: Load,
    /// The turns of [`BUSY_SCRIPT`] that take this server a millisecond.
    pub spins: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum ClientName {
    Keyway,
    RedisRs,
    Deadpool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub topology: Topology,
    /// The sentinels, or the nodes with the primary first. Behind proxies, only that one.
    pub url: String,
    /// The port of each server's proxy, by the server's own port.
    pub proxy_ports: HashMap<u16, u16>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topology {
    Single,
    /// A primary and two replicas.
    Group,
    /// A group, and three sentinels.
    Sentinel,
    /// Three shards.
    Cluster {
        replicas: usize,
    },
}

/// The calls that a child makes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Load {
    Burst,
    BusyClient,
    SteadySets,
    Overload,
    OrderedPushes {
        count: u32,
        per_second: u32,
    },
    GetsBesidePatientSet,
    Smembers,
    /// GETs and SETs, timed from before the client connects. A task starts at most one in each
    /// `interval`, without which the few slow calls of a changing link would not show.
    Mixed {
        interval: Duration,
    },
    LargeMgetReply,
    LargeMgetRequest,
    LargeSet,
    Idle {
        clients: usize,
    },
    Fleet {
        clients: usize,
        seconds: u64,
    },
    Watch,
    ScriptPipeline,
    GetsBeside(Large),
    SteadyGets,
    /// GETs, and one call in twenty of [`LIMITER_SCRIPT`] on another key.
    Limiter,
    /// GETs and SETs, most of them on a few keys.
    Zipf,
}

/// A call that takes up the link.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Large {
    Get,
    Set,
    Pipeline,
}

impl Load {
    /// The commands that only read, and those that write, as INFO commandstats names them.
    pub fn commands(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Overload | Self::ScriptPipeline => (&[], &["eval", "evalsha"]),
            Self::OrderedPushes { .. } => (&[], &["rpush"]),
            Self::Limiter => (&["get"], &["eval", "evalsha"]),
            Self::Watch => (&[], &["set"]),
            _ => (&["get", "mget", "smembers"], &["set"]),
        }
    }

    /// The parts of the load, from its start, that get latencies of their own.
    pub fn windows(self) -> &'static [Range<Duration>] {
        match self {
            Self::SteadyGets => &SLOW_REPLICA_WINDOWS,
            _ => &[],
        }
    }

    pub fn clients(self) -> usize {
        match self {
            Self::Idle { clients } | Self::Fleet { clients, .. } => clients,
            _ => 1,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The client is connected and warm, and the load starts when the parent releases it.
    Ready,
    Done(Report),
    Unsupported(String),
    Failed(String),
}

/// keyway's default, which the peers are given too.
pub const DEADLINE: Duration = Duration::from_secs(5);
pub const IDLE_TIME: Duration = Duration::from_secs(10);
pub const MIXED_TIME: Duration = Duration::from_secs(6);
pub const OVERLOAD_TIME: Duration = Duration::from_secs(20);
pub const WATCH_TIME: Duration = Duration::from_secs(6);
pub const STEADY_GETS_TIME: Duration = Duration::from_secs(15);
pub const SLOW_REPLICA_FROM: Duration = Duration::from_secs(2);
/// The last 3 s in which the replica is slow, and the last 3 s of all.
pub const SLOW_REPLICA_WINDOWS: [Range<Duration>; 2] =
    [Duration::from_secs(4)..Duration::from_secs(7), Duration::from_secs(12)..STEADY_GETS_TIME];
/// Twice what the server can do, once the script is calibrated.
pub const OVERLOAD_PER_SECOND: u32 = 2_000;

pub const LIST_KEY: &str = "list";
pub const SET_KEY: &str = "set";
pub const CONFIG_KEY: &str = "config";
pub const COUNTER_KEY: &str = "counter";
pub const LIMITER_KEY: &str = "limiter";
pub const LARGE_KEYS: [&str; 2] = ["large:0", "large:1"];
pub const SET_MEMBERS: usize = 3_000_000;
pub const MGET_KEYS: usize = 200;
pub const MGET_VALUE_BYTES: usize = 10_000;
pub const LARGE_BYTES: usize = 8 << 20;
pub const PIPELINE_GETS: usize = 8_000;
pub const PIPELINE_VALUE_BYTES: usize = 1_000;

pub static MANY_KEYS: LazyLock<Vec<&str>> =
    LazyLock::new(|| (0..10_000).map(|n| &*format!("many:{n}").leak()).collect());

pub const LIMITER_SCRIPT: &str = "local count = redis.call('INCR', KEYS[1]) \
                                  redis.call('PEXPIRE', KEYS[1], 1000) return count";
pub const BUSY_SCRIPT: &str = "for _ = 1, tonumber(ARGV[1]) do end return 1";
/// It never takes the first branch, but a client cannot know that its errors are the server's.
pub const COUNTER_SCRIPT: &str = "if ARGV[1] == '0' then return redis.error_reply('ERR zero') end \
                                  return redis.call('INCRBY', KEYS[1], ARGV[1])";
