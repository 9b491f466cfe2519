//! What the parent does to the servers and the network around a load.

use std::time::{Duration, Instant};

use keyway_testkit::{Direction, Node, Port, slot_of};

use crate::{
    counters::{Info, Overhead, share_of_gets},
    job::{
        CONFIG_KEY, COUNTER_KEY, IDLE_TIME, LIST_KEY, MIXED_TIME, SLOW_REPLICA_FROM,
        SLOW_REPLICA_WINDOWS,
    },
    servers::Servers,
};

pub const CONFIG_WRITTEN_AT: Duration = Duration::from_secs(2);

/// Times are in milliseconds, from the start of the load.
#[derive(Clone, Copy)]
pub enum Fault {
    None,
    /// None, but the servers' overhead is counted.
    Quiet,
    DebugSleep {
        at: u64,
        lasting: u64,
    },
    ProxyOutage,
    /// The list's slot migrates, with ASK and then MOVED.
    MigrateList,
    /// The counter's slot has moved just before the load.
    CounterMoved,
    /// The sockets have gone silent just before the load.
    BlackHole,
    RisingRoundTrip,
    ChangingRoundTrip,
    KillPrimary,
    FreezePrimary,
    WriteConfig,
    /// The first replica's replies are late for a time.
    SlowReplica,
}

/// What could be seen only while the fault lasted.
#[derive(Default)]
pub struct Observed {
    pub overhead: Vec<Overhead>,
    pub killed: Option<Info>,
    /// The slow replica's share of the GETs in each of the load's windows.
    pub shares: Vec<f64>,
}

impl Fault {
    pub fn counts_overhead(self) -> bool {
        matches!(self, Self::Quiet | Self::KillPrimary | Self::FreezePrimary)
    }

    pub fn moves_slot(self) -> bool {
        matches!(self, Self::MigrateList | Self::CounterMoved)
    }

    /// Runs once the client is warm.
    pub async fn before_load(self, servers: &Servers) {
        match self {
            Self::BlackHole => servers.proxies[0].black_hole(),
            Self::CounterMoved => move_empty_slot(servers, slot_of(COUNTER_KEY)).await,
            _ => {}
        }
    }

    pub async fn during_load(self, servers: &Servers) -> Observed {
        let (primary, mut observed) = (servers.primary(), Observed::default());
        match self {
            Self::None | Self::BlackHole | Self::CounterMoved => {}
            Self::Quiet => observed.overhead = Overhead::over(servers, IDLE_TIME).await,
            Self::DebugSleep { at, lasting } => {
                sleep(at).await;
                primary.call(["DEBUG", "SLEEP", &(lasting as f64 / 1e3).to_string()]).await;
            }
            Self::ProxyOutage => {
                let (proxy, closed) = (&servers.proxies[0], Port::reserve());
                sleep(500).await;
                proxy.repoint(closed.addr());
                proxy.cut_all();
                sleep(300).await;
                proxy.repoint(primary.addr());
            }
            Self::MigrateList => {
                let cluster = servers.cluster.as_ref().expect("the row has a cluster");
                let target = cluster.non_owner(LIST_KEY).await;
                sleep(25).await;
                let migration = cluster.begin_migration(slot_of(LIST_KEY), &target).await;
                migration.advance(1).await;
                sleep(25).await;
                migration.finish().await;
            }
            Self::RisingRoundTrip => {
                sleep(2_000).await;
                servers.set_round_trip(300);
            }
            Self::ChangingRoundTrip => change_round_trip(servers).await,
            Self::KillPrimary => {
                sleep(1_000).await;
                observed.killed = Some(Info::of(primary).await);
                primary.kill();
                observed.overhead = Overhead::over(servers, Duration::from_secs(5)).await;
                promote(servers, &servers.shards[0][1]).await;
            }
            Self::FreezePrimary => {
                sleep(1_000).await;
                primary.freeze();
                observed.overhead = Overhead::over(servers, Duration::from_secs(3)).await;
                primary.thaw();
            }
            Self::SlowReplica => observed.shares = slow_replica(servers).await,
            Self::WriteConfig => {
                tokio::time::sleep(CONFIG_WRITTEN_AT).await;
                // Not SET, which is counted as the client's.
                primary.call(["INCR", CONFIG_KEY]).await;
            }
        }
        observed
    }
}

async fn sleep(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

async fn change_round_trip(servers: &Servers) {
    const STEP: u64 = 700;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..MIXED_TIME.as_millis() as u64 / STEP {
        sleep(STEP).await;
        let millis = random.u64(1..=400);
        servers.set_round_trip(millis);
        for proxy in &servers.proxies {
            proxy.jitter(Direction::Replies, Duration::from_millis(millis) / 5);
        }
    }
}

async fn slow_replica(servers: &Servers) -> Vec<f64> {
    let (replica, proxy, started) = (&servers.shards[0][1], &servers.proxies[1], Instant::now());
    tokio::time::sleep(SLOW_REPLICA_FROM).await;
    proxy.delay(Direction::Replies, Duration::from_millis(150));
    let mut shares = Vec::new();
    for window in SLOW_REPLICA_WINDOWS {
        tokio::time::sleep_until((started + window.start).into()).await;
        shares.push(share_of_gets(servers, replica, started + window.end).await);
        // The delay ends with the first window.
        proxy.heal();
    }
    shares
}

async fn promote(servers: &Servers, heir: &Node) {
    if let Some(sentinels) = &servers.sentinels {
        sentinels.failover().await;
    } else if let Some(group) = &servers.group {
        group.promote(heir).await;
    } else if let Some(cluster) = &servers.cluster {
        cluster.promote(heir).await;
    }
}

/// `Cluster::move_slot` would wait for gossip, in which time a client could learn of the move.
async fn move_empty_slot(servers: &Servers, slot: u16) {
    let cluster = servers.cluster.as_ref().expect("the row has a cluster");
    // The testkit's own lookup goes by port, and these nodes announce their proxies'.
    let shard = usize::from(slot) * servers.shards.len() / 16_384;
    let source = &servers.shards[shard][0];
    let target = &servers.shards[(shard + 1) % servers.shards.len()][0];
    let slot = slot.to_string();
    target.call(["CLUSTER", "SETSLOT", &slot, "IMPORTING", &cluster.id(source)]).await;
    for node in [target].into_iter().chain(servers.nodes().filter(|node| *node != target)) {
        node.call(["CLUSTER", "SETSLOT", &slot, "NODE", &cluster.id(target)]).await;
    }
}
