//! Cache-aside, the fenced lock and the balancer, and the stream consumer on a full server.

mod balancer;
mod cache;
mod cache_faults;
mod closing;
mod full_server;
mod lock;
mod lock_faults;
mod stored_data;

use std::{
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use keyway::{Client, ReplicationClient, patterns::CacheAside};
use keyway_testkit::{Cluster, Group, Node, Options, Server};

/// No test that uses this can pass by waiting for a lease to run out.
const HOUR: Duration = Duration::from_secs(3600);

/// Keeps a loaded machine from passing for an outage.
const PATIENT: Duration = Duration::from_secs(60);

enum Deployment {
    Lone(Server),
    Replicated(Group),
    Clustered(Cluster),
}

impl Deployment {
    /// Runs `test` on each topology in turn.
    async fn each(test: impl AsyncFn(&Self)) {
        test(&Self::Lone(Server::start().await)).await;
        test(&Self::Replicated(Group::start(1).await)).await;
        test(&Self::Clustered(Cluster::start(3, 0).await)).await;
    }

    async fn connect(&self) -> Client {
        match self {
            Self::Lone(server) => connect(server.url()).await,
            Self::Replicated(group) => {
                ReplicationClient::connect(group.url()).await.unwrap().into()
            }
            Self::Clustered(cluster) => connect(cluster.url()).await,
        }
    }

    async fn owner(&self, key: &str) -> Node {
        match self {
            Self::Lone(server) => Node::clone(server),
            Self::Replicated(group) => group.primary(),
            Self::Clustered(cluster) => cluster.owner(key).await,
        }
    }
}

async fn connect(url: String) -> Client {
    Client::connect(url).await.unwrap()
}

/// A server that [`fill_up`] works on. Dragonfly's scripts cannot write at all when it is full.
async fn fillable() -> Server {
    Options::new().redis_or_valkey().server().await
}

/// Makes `server` refuse every command that may take memory.
async fn fill_up(server: &Server) {
    server.call(["CONFIG", "SET", "maxmemory", "1"]).await;
}

async fn make_room(server: &Server) {
    server.call(["CONFIG", "SET", "maxmemory", "0"]).await;
}

/// A cache of numbers under `c:`, whose puts store them.
fn numbers(redis: &Client, budget: Duration) -> CacheAside<u64> {
    CacheAside::builder(redis, "c:").budget(budget).last_write_wins().build().unwrap()
}

/// A cache of numbers that are their own versions.
fn versions(redis: &Client, budget: Duration) -> CacheAside<u64> {
    CacheAside::builder(redis, "c:").budget(budget).versioned_by(|n| *n).build().unwrap()
}

/// Stands for a database row, and counts its loads.
#[derive(Default)]
struct Row {
    value: AtomicU64,
    loads: AtomicU64,
}

impl Row {
    fn new(value: u64) -> Self {
        Self { value: value.into(), loads: 0.into() }
    }

    async fn load(&self) -> Result<u64, Infallible> {
        self.loads.fetch_add(1, SeqCst);
        let value = self.value.load(SeqCst);
        tokio::task::yield_now().await;
        Ok(value)
    }

    async fn through(&self, cache: &CacheAside<u64>, key: &str) -> u64 {
        cache.get_or_load(key, || self.load()).await.unwrap()
    }

    fn loads(&self) -> u64 {
        self.loads.load(SeqCst)
    }
}

/// What `cache` serves for `key` without a load.
async fn cached(cache: &CacheAside<u64>, key: &str) -> Option<u64> {
    cache.get_or_load(key, async || Err(())).await.ok()
}
