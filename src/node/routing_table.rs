//! A topology joined with live nodes: all that a request needs in order to pick a server.
//!
//! A published routing table never changes, so the commands that a pipeline has on one key go to
//! one server.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;

use super::pool::Node;
use super::replica_choice;
use super::replica_choice::Candidate;
use crate::resp::Args;
use crate::topology::Identity;
use crate::{Address, Config, Health, Member, ReadFrom, Result, Topology, slot};

/// Stands in the slot table for a slot that nobody serves.
const NOBODY: u16 = u16::MAX;

#[derive(Clone, Default)]
pub(crate) struct RoutingTable {
    topology: Arc<Topology>,
    shards: Vec<ShardTargets>,
    /// The index in `shards` of each slot's owner. Empty unless the topology is clustered.
    owners: Box<[u16]>,
    /// Picks the shard for commands that any could answer. It differs between clients, which spreads
    /// them, and stays the same for one, which keeps its messages in order.
    home: usize,
    /// Grows whenever a slot changes its primary.
    pub(super) version: u32,
}

#[derive(Clone)]
pub(crate) struct ShardTargets {
    pub(crate) primary: Option<Target>,
    /// Those that may be read from, as of the last refresh.
    pub(crate) replicas: Vec<Target>,
}

/// A node in the role that the last refresh found it in.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) node: Arc<Node>,
    pub(crate) identity: Identity,
    pub(crate) rank: u32,
    /// The routing table has it as a primary.
    pub(crate) leads: bool,
    /// False for a replica that only the slot map vouches for.
    probed: bool,
}

/// How many of users' commands the servers in a routing table have been sent.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Traffic {
    pub(crate) to_primaries: u64,
    pub(crate) to_replicas: u64,
}

impl Traffic {
    /// A server that leaves the table takes its count along.
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            to_primaries: self.to_primaries.saturating_sub(earlier.to_primaries),
            to_replicas: self.to_replicas.saturating_sub(earlier.to_replicas),
        }
    }
}

impl Target {
    /// A node that a redirect or the user named.
    pub(crate) fn named(node: Arc<Node>, identity: Identity) -> Self {
        Self { node, identity, rank: 0, leads: false, probed: false }
    }

    /// Whether both may be the same process.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node) && self.identity.may_be(other.identity)
    }

    /// Sends `commands` together on the control connection. Error replies come back as frames.
    pub(crate) async fn ask(&self, commands: &[Args], timeout: Duration) -> Result<Vec<Bytes>> {
        Ok(self.node.ask(self.identity, commands, timeout).await?.0)
    }

    #[inline]
    pub(crate) fn candidate(&self, needs_probe: bool) -> Candidate {
        Candidate {
            usable: (self.probed || !needs_probe)
                && self.node.is_responsive()
                && !self.node.excluded.load(Relaxed),
            fresh_through: self.node.fresh_through(),
            rank: self.rank,
            load: self.node.load(),
            latency: self.node.round_trip().peak(),
        }
    }
}

impl RoutingTable {
    pub(super) fn new(
        topology: Topology,
        config: &Config,
        home: usize,
        mut node: impl FnMut(&Address) -> Arc<Node>,
    ) -> Self {
        let mut owners = vec![NOBODY; if topology.clustered { slot::COUNT.into() } else { 0 }];
        let mut shards = Vec::with_capacity(topology.shards.len());
        for (index, shard) in (0..NOBODY).zip(&topology.shards) {
            for range in &shard.slots {
                owners
                    .get_mut(usize::from(*range.start())..=usize::from(*range.end()))
                    .unwrap_or_default()
                    .fill(index);
            }
            let readable = shard
                .replicas
                .iter()
                .filter(|replica| matches!(replica.health, Health::Fit | Health::Unprobed));
            let nearest =
                readable.clone().chain(&shard.primary).filter_map(|member| member.latency).min();
            let mut server = |member: &Member, leads| Target {
                node: node(&member.address),
                identity: member.identity,
                rank: rank(member, config, nearest),
                leads,
                probed: member.health == Health::Fit,
            };
            shards.push(ShardTargets {
                primary: shard.primary.as_ref().map(|member| server(member, true)),
                replicas: readable.map(|member| server(member, false)).collect(),
            });
        }
        Self { topology: Arc::new(topology), shards, owners: owners.into(), home, version: 0 }
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.topology
    }

    #[inline]
    pub(crate) fn is_clustered(&self) -> bool {
        !self.owners.is_empty()
    }

    #[inline]
    pub(crate) fn version(&self) -> u32 {
        self.version
    }

    pub(crate) fn shards(&self) -> &[ShardTargets] {
        &self.shards
    }

    /// The shard that serves `slot`. Outside a cluster one shard serves them all.
    #[inline]
    pub(crate) fn shard(&self, slot: u16) -> Option<&ShardTargets> {
        self.shards.get(self.owners.get(usize::from(slot)).map_or(0, |&owner| owner.into()))
    }

    /// The shard for `slot`, or else one that is answering.
    #[inline]
    pub(crate) fn shard_or_any(&self, slot: Option<u16>) -> Option<&ShardTargets> {
        match slot {
            Some(slot) => self.shard(slot),
            None if self.shards.len() > 1 => {
                let (before, from) = self.shards.split_at(self.home % self.shards.len());
                let answers = |shard: &&ShardTargets| {
                    shard.primary.as_ref().is_some_and(|primary| primary.node.is_responsive())
                };
                from.iter().chain(before).find(answers).or(from.first())
            }
            None => self.shards.first(),
        }
    }

    pub(crate) fn primary(&self, slot: u16) -> Option<&Target> {
        self.shard(slot)?.primary.as_ref()
    }

    /// Each range of slots that one primary serves, or none does, in order. Outside a cluster there
    /// is one range.
    pub(crate) fn primary_ranges(&self) -> impl Iterator<Item = (Range<u16>, Option<&Target>)> {
        let lengths = self.owners.chunk_by(|one, next| one == next).map(|run| run.len() as u16);
        lengths.chain(self.owners.is_empty().then_some(slot::COUNT)).scan(0, |end, length| {
            let start = std::mem::replace(end, *end + length);
            Some((start..*end, self.primary(start)))
        })
    }

    /// One slot of each shard that has any.
    pub(crate) fn slot_per_shard(&self) -> Vec<u16> {
        if !self.is_clustered() {
            return vec![0];
        }
        // After a failover, a redirect may have given a replica a shard of its own before the map
        // caught up. It holds the same keys as the shard that it came from, and must not count twice.
        let known = self.topology.shards.len();
        let is_replica = |server: &Target| {
            let mut replicas = self.topology.shards.iter().flat_map(|shard| &shard.replicas);
            replicas.any(|replica| replica.address == *server.node.address())
        };
        let mut seen = vec![false; known];
        seen.extend(self.shards[known..].iter().map(|shard| shard.primary.iter().any(is_replica)));
        let is_first = |slot: &u16| {
            let owner = self.owners[usize::from(*slot)];
            seen.get_mut(usize::from(owner)).is_some_and(|seen| !std::mem::replace(seen, true))
        };
        (0..slot::COUNT).filter(is_first).collect()
    }

    /// What the server at an address that this client learned must show. `None` for one that has
    /// left a replication group.
    pub(crate) fn identity_at(&self, address: &Address) -> Option<Identity> {
        let in_cluster = self.is_clustered().then_some(self.topology.identity);
        self.topology.identity_at(address).or(in_cluster)
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = &Target> {
        self.shards.iter().flat_map(|shard| shard.primary.iter().chain(&shard.replicas))
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let sent = |leads| {
            self.targets().filter(|it| it.leads == leads).map(|it| it.node.commands_sent()).sum()
        };
        Traffic { to_primaries: sent(true), to_replicas: sent(false) }
    }

    /// Gives `slot` to `node`, which gets a shard of its own if it is no shard's primary.
    pub(super) fn reassign(&mut self, slot: u16, node: &Arc<Node>) {
        let leads = |shard: &ShardTargets| {
            shard.primary.as_ref().is_some_and(|primary| Arc::ptr_eq(&primary.node, node))
        };
        let index = self.shards.iter().position(leads).unwrap_or(self.shards.len());
        let owner = self.owners.get_mut(usize::from(slot));
        let Some(owner) = owner.filter(|_| index < NOBODY.into()) else { return };
        *owner = index as u16;
        if index == self.shards.len() {
            let primary =
                Some(Target { leads: true, ..Target::named(node.clone(), self.topology.identity) });
            self.shards.push(ShardTargets { primary, replicas: Vec::new() });
        }
    }
}

fn rank(member: &Member, config: &Config, nearest: Option<Duration>) -> u32 {
    let in_other_zone = config.zone.as_ref().is_some_and(|own| {
        !member.zone.as_ref().is_some_and(|zone| zone.eq_ignore_ascii_case(own))
    });
    let nearest = nearest.filter(|_| config.read_from == Some(ReadFrom::Nearest));
    replica_choice::rank(
        in_other_zone,
        nearest.map(|nearest| member.latency.unwrap_or(Duration::MAX).saturating_sub(nearest)),
    )
}
