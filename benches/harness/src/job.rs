//! What one measurement is to do. A job is all that a measuring process is told.

use std::{io, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

/// One measurement.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub target: Target,
    pub workload: Workload,
    pub tasks: usize,
    pub runtime: Runtime,
    pub duration: Duration,
}

/// The servers to talk to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// `redis://` or `rediss://` with one host, which is a primary.
    pub url: String,
    pub layout: Layout,
}

/// How the servers are arranged. Where there are replicas, clients are to read from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    Single,
    Tls,
    Replicated,
    Cluster,
    ReplicatedCluster,
}

impl Layout {
    pub fn is_cluster(self) -> bool {
        matches!(self, Self::Cluster | Self::ReplicatedCluster)
    }

    pub fn has_replicas(self) -> bool {
        matches!(self, Self::Replicated | Self::ReplicatedCluster)
    }
}

/// The tokio runtime that the client runs on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Runtime {
    CurrentThread,
    Workers(usize),
}

impl Runtime {
    pub fn build(self) -> io::Result<tokio::runtime::Runtime> {
        match self {
            Self::CurrentThread => Builder::new_current_thread().enable_all().build(),
            Self::Workers(n) => Builder::new_multi_thread().worker_threads(n).enable_all().build(),
        }
    }
}

/// What each task repeats.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Workload {
    /// 80% GET and 20% SET, of keys picked at random.
    Mixed,
    /// The same mix through the client's interface for commands known only by name.
    Raw,
    /// The same mix at a fixed arrival rate, one task for each request.
    OpenLoop {
        per_second: u32,
    },
    /// The same mix, for which keyway opens spans.
    Spans,
    /// The same mix, for which keyway records metrics.
    Metrics,
    /// The same mix with values of 16 KiB.
    MediumValues,
    /// Two GETs, one after the other, and then some work.
    Handler,
    Get,
    /// `Get`, while two more tasks read a value of 8 MiB.
    BesideLarge,
    LargeGet,
    LargeSet,
    Pipeline,
    HugePipeline,
    Mget,
    Hgetall,
    HgetallBorrowed,
    Lrange,
    LrangeBorrowed,
    Transaction,
    Script,
    Scan,
    BlockingPop,
    StreamAdd,
    StreamRead,
    Receive,
    CacheHit,
    /// Hits of a cache-aside layer, to set beside `Get`.
    CacheAside,
}

impl Workload {
    /// How long a call may take, where a client's default timeout could be too short.
    pub fn patience(self) -> Option<Duration> {
        match self {
            Self::BesideLarge => Some(Duration::from_secs(5)),
            Self::HugePipeline => Some(Duration::from_secs(60)),
            _ => None,
        }
    }
}
