//! The rows: each is some servers, a load and a fault.

use std::time::Duration;

use keyway::Script;
use keyway_testkit::Direction;

use crate::{
    fault::Fault,
    job::{
        Large, Load,
        Topology::{self, Cluster, Group, Sentinel, Single},
    },
    servers::{Network, Security},
};

pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub topology: Topology,
    pub network: Network,
    pub security: Security,
    pub load: Load,
    pub fault: Fault,
    /// What keyway's rate limiter is made into before it runs.
    pub limiter: fn(Script) -> Script,
    /// The row keeps a core busy, so its clients take turns. Otherwise it mostly waits, and they
    /// run at the same time, each with servers of its own.
    pub alone: bool,
}

const PUSHES: Load = Load::OrderedPushes { count: 300, per_second: 200 };
const FAST_PUSHES: Load = Load::OrderedPushes { count: 1_000, per_second: 10_000 };
const PACED: Load = Load::Mixed { interval: Duration::from_millis(100) };
const IDLE: Load = Load::Idle { clients: 15 };
const FLEET: Load = Load::Fleet { clients: 15, seconds: 8 };
const LARGE_FLEET: Load = Load::Fleet { clients: 30, seconds: 5 };

pub static ROWS: &[Row] = &[
    row("burst", "300,000 tasks at once each SET 1 KB", Single, Load::Burst).alone(),
    row("busy-client", "2,000 tasks work 300 µs after each of 3 GETs", Group, Load::BusyClient)
        .alone(),
    row("pause", "100,000 SETs a second for 6 s; the server sleeps 3 s", Single, Load::SteadySets)
        .fault(Fault::DebugSleep { at: 1_000, lasting: 3_000 })
        .alone(),
    row("overload", "1 ms scripts at twice the capacity, for 20 s", Single, Load::Overload).alone(),
    row("order-pause", "An RPUSH every 5 ms; the server sleeps 400 ms", Single, PUSHES)
        .fault(Fault::DebugSleep { at: 500, lasting: 400 }),
    row("order-outage", "The same through an outage of 300 ms", Single, PUSHES)
        .network(Network::Distant(0))
        .fault(Fault::ProxyOutage),
    row(
        "order-slot-move",
        "1,000 RPUSHes as their slot moves",
        Cluster { replicas: 0 },
        FAST_PUSHES,
    )
    .fault(Fault::MigrateList)
    .alone(),
    row(
        "dead-socket",
        "Sockets go silent; one SET may wait 20 s",
        Single,
        Load::GetsBesidePatientSet,
    )
    .network(Network::Distant(0))
    .fault(Fault::BlackHole),
    row("heavy-read", "One SMEMBERS of 3,000,000 members", Group, Load::Smembers).alone(),
    distance("rtt-1", "16 tasks GET and SET, 1 ms away, with a password", 1).alone(),
    distance("rtt-100", "The same, 100 ms away", 100),
    distance("rtt-400", "The same, 400 ms away", 400),
    Row {
        security: Security::TlsAndPassword,
        ..distance("rtt-400-tls", "The same, with TLS", 400)
    },
    distance("rtt-rising", "1 ms, then 300 ms after 2 s", 1)
        .load(PACED)
        .fault(Fault::RisingRoundTrip),
    distance("rtt-changing", "1 to 400 ms with jitter, changing every 700 ms", 1)
        .load(PACED)
        .fault(Fault::ChangingRoundTrip),
    row("slow-link-read", "One MGET with a 2 MB reply at 1 MB/s", Group, Load::LargeMgetReply)
        .network(Network::Slow(Direction::Replies)),
    row("slow-link-keys", "One MGET with 2 MB of keys at 1 MB/s", Group, Load::LargeMgetRequest)
        .network(Network::Slow(Direction::Requests)),
    row("slow-link-write", "One idempotent 8 MB SET at 1 MB/s", Group, Load::LargeSet)
        .network(Network::Slow(Direction::Requests)),
    beside("beside-large-get", "500 GETs a second beside GETs of 8 MiB, at 100 MB/s", Large::Get),
    beside("beside-large-set", "The same beside SETs of 8 MiB", Large::Set),
    beside(
        "beside-large-pipeline",
        "The same beside pipelines of 8,000 GETs of 1 KB",
        Large::Pipeline,
    ),
    row(
        "slow-replica",
        "2,000 GETs a second; one replica is 150 ms late for 5 s",
        Group,
        Load::SteadyGets,
    )
    .network(Network::Distant(0))
    .fault(Fault::SlowReplica)
    .alone(),
    limiter("limiter", "2,000 calls a second: 95% GETs, 5% a Lua rate limiter", |script| script),
    limiter(
        "limiter-declared",
        "the same, with the script's keys declared",
        Script::declared_keys_only,
    ),
    row("zipf", "2,000 calls a second on Zipf keys: 70% GETs, 30% SETs", Group, Load::Zipf).alone(),
    row("idle", "15 clients make no calls for 10 s", Group, IDLE).fault(Fault::Quiet),
    row("idle-cluster", "The same in a cluster", Cluster { replicas: 1 }, IDLE).fault(Fault::Quiet),
    row("outage", "15 clients have no primary for 5 s", Group, FLEET).fault(Fault::KillPrimary),
    row("outage-sentinel", "The same with Sentinel", Sentinel, FLEET).fault(Fault::KillPrimary),
    row("outage-cluster", "The same for one shard of 3", Cluster { replicas: 1 }, FLEET)
        .fault(Fault::KillPrimary),
    row("frozen-primary", "30 clients; the primary freezes for 3 s", Group, LARGE_FLEET)
        .fault(Fault::FreezePrimary),
    row(
        "watch-recovery",
        "32 tasks WATCH a key that changes once, 10 ms away",
        Single,
        Load::Watch,
    )
    .network(Network::Distant(10))
    .fault(Fault::WriteConfig)
    .alone(),
    row(
        "scripts-after-slot-move",
        "1,000 pipelined scripts meet MOVED, 10 ms away",
        Cluster { replicas: 0 },
        Load::ScriptPipeline,
    )
    .network(Network::Distant(10))
    .fault(Fault::CounterMoved),
];

const fn row(name: &'static str, about: &'static str, topology: Topology, load: Load) -> Row {
    let (network, security) = (Network::Direct, Security::Open);
    let (fault, limiter) = (Fault::None, std::convert::identity);
    Row { name, about, topology, network, security, load, fault, limiter, alone: false }
}

const fn distance(name: &'static str, about: &'static str, millis: u64) -> Row {
    let row = row(name, about, Group, Load::Mixed { interval: Duration::ZERO })
        .network(Network::Distant(millis));
    Row { security: Security::Password, ..row }
}

const fn beside(name: &'static str, about: &'static str, large: Large) -> Row {
    row(name, about, Single, Load::GetsBeside(large)).network(Network::Limited).alone()
}

const fn limiter(name: &'static str, about: &'static str, limiter: fn(Script) -> Script) -> Row {
    Row { limiter, ..row(name, about, Group, Load::Limiter).alone() }
}

impl Row {
    const fn network(self, network: Network) -> Self {
        Self { network, ..self }
    }

    const fn load(self, load: Load) -> Self {
        Self { load, ..self }
    }

    const fn fault(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }

    const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }
}
