//! Works out what kind of deployment the seeds belong to, and refreshes it in the way that suits.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::cluster::{ClusterSource, NOT_A_CLUSTER};
use super::probe::Prober;
use super::queries::{HEDGE, Queries, unreachable};
use super::replication::ReplicationSource;
use super::schedule::RefreshReason;
use crate::connection::{ServerHello, ServerMode};
use crate::node::{Node, NodeRegistry};
use crate::topology::{Layout, LayoutMember, LayoutUpdate, ShardLayout};
use crate::{Address, Error, ErrorKind, Result, resp};

/// The kind of deployment that the user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeploymentKind {
    Detect,
    /// A lone server or a replication group, with or without Sentinel.
    Replication,
    Cluster,
}

pub(super) enum DiscoverySource {
    /// No seed has answered yet.
    Unknown(DeploymentKind),
    Direct(Address),
    Group(Box<ReplicationSource>),
    Cluster(Box<ClusterSource>),
}

impl DiscoverySource {
    pub(super) fn new(registry: &Arc<NodeRegistry>, kind: DeploymentKind) -> Result<Self> {
        match (&registry.config().sentinel, kind) {
            (Some(_), DeploymentKind::Cluster) => Err(Error::new(
                ErrorKind::Config,
                "Sentinel watches replication groups, not clusters; use ReplicationClient or Client",
            )),
            (Some(_), _) => Ok(Self::Group(Box::new(ReplicationSource::new(registry)?))),
            (None, _) => Ok(Self::Unknown(kind)),
        }
    }

    /// Fails only when there is nothing to publish.
    pub(super) async fn refresh(
        &mut self,
        registry: &Arc<NodeRegistry>,
        prober: &mut Prober,
        reason: RefreshReason,
    ) -> Result<LayoutUpdate> {
        loop {
            match self {
                Self::Unknown(kind) => *self = Self::identify(registry, prober, *kind).await?,
                Self::Direct(address) => {
                    let shard =
                        ShardLayout::whole(Some(LayoutMember::new(address.clone())), Vec::new());
                    let layout = Layout { shards: vec![shard], ..Layout::default() };
                    return Ok(LayoutUpdate { layout, settled: true });
                }
                Self::Group(source) => return source.refresh(prober).await,
                Self::Cluster(source) => return source.refresh(prober, reason).await,
            }
        }
    }

    /// Completes when news has come that calls for a refresh.
    pub(super) async fn changed(&mut self) {
        match self {
            Self::Group(source) => source.changed().await,
            _ => pending().await,
        }
    }

    async fn identify(
        registry: &Arc<NodeRegistry>,
        prober: &mut Prober,
        kind: DeploymentKind,
    ) -> Result<Self> {
        let config = registry.config();
        let (seed, hello) = greet_any(&config.seeds, prober).await?;
        let refuse =
            |what: &str| Err(Error::new(ErrorKind::Config, what.to_owned()).with_node(&seed));
        if config.direct {
            prober.retain(std::iter::empty());
            return Ok(Self::Direct(seed));
        }
        prober.dial_time = prober.node(&seed).round_trip().dial_time();
        let node = prober.node(&seed);
        let clustered = match hello.mode {
            ServerMode::Sentinel => {
                return refuse(
                    "this is a sentinel; name the service it watches, as in redis+sentinel://host:26379/mymaster",
                );
            }
            ServerMode::Standalone if kind == DeploymentKind::Cluster => {
                return refuse(NOT_A_CLUSTER);
            }
            ServerMode::Standalone => false,
            // Dragonfly's emulated cluster is a replication group that also answers CLUSTER.
            ServerMode::Cluster if hello.dragonfly => enforces_slots(node, config.connect_timeout)
                .await
                .unwrap_or(kind != DeploymentKind::Replication),
            ServerMode::Cluster => true,
            ServerMode::Unknown if kind == DeploymentKind::Detect && !hello.fragile => {
                let replies =
                    node.probe(&[&["CLUSTER", "SLOTS"]], node.round_trip().stall_limit()).await;
                replies.is_ok_and(|replies| replies.iter().all(|reply| reply.starts_with(b"*")))
            }
            ServerMode::Unknown => kind == DeploymentKind::Cluster,
        };
        match clustered {
            true if kind == DeploymentKind::Replication => {
                refuse("this server is part of a cluster; use Cluster or Client")
            }
            true => {
                Ok(Self::Cluster(Box::new(ClusterSource::new(registry, seed, hello.round_trip))))
            }
            false => Ok(Self::Group(Box::new(ReplicationSource::new(registry)?))),
        }
    }
}

/// The first seed to answer. Each is tried once the one before it has failed or fallen silent.
async fn greet_any(seeds: &[Address], prober: &mut Prober) -> Result<(Address, ServerHello)> {
    let (mut queries, mut untried, mut failures) = (Queries::new(), seeds.iter(), Vec::new());
    loop {
        let answer = match untried.next() {
            Some(seed) => {
                let node = prober.node(seed).clone();
                queries.start(seed, async move { node.hello().await });
                queries.next_by(Instant::now() + HEDGE).await
            }
            None if queries.is_idle() => return Err(unreachable("seed", failures)),
            None => Some(queries.next().await),
        };
        match answer {
            Some((seed, Ok(hello))) => return Ok((seed, hello)),
            Some((_, Err(error))) if error.is_misconfiguration() => return Err(error),
            Some((_, Err(error))) => failures.push(error),
            None => {}
        }
    }
}

/// Tries a read across two slots. `None` when the answer does not tell.
async fn enforces_slots(node: &Node, timeout: Duration) -> Option<bool> {
    let reply = node.probe(&[&["EXISTS", "{a}keyway", "{b}keyway"]], timeout).await.ok()?.pop()?;
    let Some(error) = resp::error_text(&reply) else { return Some(false) };
    ["CROSSSLOT", "MOVED", "ERR Cluster"]
        .iter()
        .any(|code| error.starts_with(code.as_bytes()))
        .then_some(true)
}
