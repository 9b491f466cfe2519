//! What the parent tells a child, and what the child answers.

use std::{collections::HashMap, time::Duration};

use clap::ValueEnum;
use harness::Runtime;
use serde::{Deserialize, Serialize};

use crate::tally::Report;

#[derive(Serialize, Deserialize)]
pub struct Job {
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
}

impl Load {
    /// The commands that only read, and those that write, as INFO commandstats names them.
    pub fn commands(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Overload | Self::ScriptPipeline => (&[], &["eval", "evalsha"]),
            Self::OrderedPushes { .. } => (&[], &["rpush"]),
            Self::Watch => (&[], &["set"]),
            _ => (&["get", "mget", "smembers"], &["set"]),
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
/// Twice what the server can do, once the script is calibrated.
pub const OVERLOAD_PER_SECOND: u32 = 2_000;

pub const LIST_KEY: &str = "list";
pub const SET_KEY: &str = "set";
pub const CONFIG_KEY: &str = "config";
pub const COUNTER_KEY: &str = "counter";
pub const SET_MEMBERS: usize = 3_000_000;
pub const MGET_KEYS: usize = 200;
pub const MGET_VALUE_BYTES: usize = 10_000;

pub const BUSY_SCRIPT: &str = "for _ = 1, tonumber(ARGV[1]) do end return 1";
/// It never takes the first branch, but a client cannot know that its errors are the server's.
pub const COUNTER_SCRIPT: &str = "if ARGV[1] == '0' then return redis.error_reply('ERR zero') end \
                                  return redis.call('INCRBY', KEYS[1], ARGV[1])";
