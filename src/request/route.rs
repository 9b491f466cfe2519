//! Picks the server for a unit from the current routing table.

use std::sync::Arc;

use super::dispatcher::{Destination, Dispatcher, ReadTarget, Scope};
use crate::{
    Address, Error, ErrorKind,
    command::{Flags, Request},
    node::{Choice, Node, RoutingTable, ShardTargets, Target, choose, replica_may_answer},
    topology::Identity,
};

#[derive(Clone, Copy)]
pub(crate) struct Route<'v> {
    pub(crate) server: &'v Target,
    pub(crate) on_replica: bool,
    /// Another replica could have served as well.
    pub(crate) has_sibling: bool,
}

/// What earlier attempts, or the rest of a pipeline, rule out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ReplicaPolicy {
    #[default]
    Any,
    PrimaryOnly,
    /// It may have stalled a replica, and must not do the same to the primary.
    ReplicasOnly,
}

impl Scope {
    /// Reads must not pass the writes before them, so a job that writes keeps to primaries.
    pub(super) fn policy(&self, flags: Flags) -> ReplicaPolicy {
        let writes = flags.contains(Flags::WRITE) && self.read_target == ReadTarget::ByCommand;
        if writes { ReplicaPolicy::PrimaryOnly } else { ReplicaPolicy::Any }
    }
}

impl Dispatcher {
    /// The shard for `slot`, or any that is answering.
    #[inline]
    pub(crate) fn shard<'v>(
        &self,
        table: &'v RoutingTable,
        slot: Option<u16>,
    ) -> Option<&'v ShardTargets> {
        match slot {
            None if table.shards().len() > 1 => {
                let (before, from) = table.shards().split_at(self.home % table.shards().len());
                let answers = |shard: &&ShardTargets| {
                    shard.primary.as_ref().is_some_and(|primary| primary.node.is_responsive())
                };
                from.iter().chain(before).find(answers).or(from.first())
            }
            None => table.shards().first(),
            Some(slot) => table.shard(slot),
        }
    }

    /// The server that an ASK, a fan-out or the caller has named.
    pub(crate) fn server_at(
        &self,
        table: &RoutingTable,
        scope: &Scope,
        address: &Address,
    ) -> Target {
        let node = self.registry.named_node(address);
        if let Some(primary) = table.primary(0).filter(|it| Arc::ptr_eq(&it.node, &node)) {
            return primary.clone();
        }
        let identity = match scope.destination {
            // The user may name any server. Once it is one of ours, it has to stay that.
            Destination::Node(_, Identity::UNKNOWN) => {
                table.topology().identity_at(address).or(Some(Identity::UNKNOWN))
            }
            Destination::Node(_, named) => table.identity_at(address).or(Some(named)),
            _ => table.identity_at(address),
        };
        Target::named(node, identity.unwrap_or(Identity::NOBODY))
    }

    /// The server that a first attempt on `node` went to.
    pub(super) fn last_server(&self, node: Arc<Node>) -> Target {
        let identity = self.registry.table().identity_at(node.address());
        Target::named(node, identity.unwrap_or(Identity::NOBODY))
    }

    /// Why there is no route. Asks for a refresh.
    pub(crate) fn unroutable(&self, table: &RoutingTable, slot: Option<u16>) -> Error {
        self.registry.request_refresh();
        let message = match (&table.topology().problem, slot) {
            (Some(problem), _) => problem.clone(),
            (None, Some(slot)) => format!("no primary serves slot {slot}"),
            (None, None) => "no primary is known".to_owned(),
        };
        Error::new(ErrorKind::Unavailable, message)
    }

    /// `None` means that the unit has to wait. Units that share a `turn` favour the same replica.
    #[inline]
    pub(crate) fn route<'v>(
        &self,
        table: &'v RoutingTable,
        scope: &Scope,
        slot: Option<u16>,
        unit: &[Request],
        policy: ReplicaPolicy,
        turn: impl FnOnce() -> usize,
    ) -> Option<Route<'v>> {
        let shard = self.shard(table, slot)?;
        if !shard.replicas.is_empty()
            && policy != ReplicaPolicy::PrimaryOnly
            && let Some(needed) = self.replica_needs(table, scope, unit)
        {
            let asked = scope.read_target == ReadTarget::Replica;
            let rival = shard.primary.as_ref().filter(|primary| {
                !asked && policy == ReplicaPolicy::Any && primary.node.is_responsive()
            });
            let count = shard.replicas.len();
            let candidate = |index: usize| shard.replicas[index].candidate(!asked);
            let turn = if count > 1 { turn() } else { 0 };
            match choose(count, candidate, needed, rival.map(|primary| primary.rank), turn) {
                Choice::Replica { index, has_sibling } => {
                    return Some(Route {
                        server: &shard.replicas[index],
                        on_replica: true,
                        has_sibling,
                    });
                }
                Choice::Diverted => self.registry.request_fence(),
                Choice::Primary => {}
            }
        }
        let server = shard.primary.as_ref().filter(|_| policy != ReplicaPolicy::ReplicasOnly)?;
        Some(Route { server, on_replica: false, has_sibling: false })
    }

    /// The epoch through which a replica must be fresh to serve `unit`, if one may serve it.
    #[inline]
    fn replica_needs(&self, table: &RoutingTable, scope: &Scope, unit: &[Request]) -> Option<u64> {
        match scope.read_target {
            ReadTarget::Primary => None,
            ReadTarget::Replica => Some(scope.floor),
            ReadTarget::ByCommand if !self.registry.reads_replicas() => None,
            ReadTarget::ByCommand => unit.iter().try_fold(scope.floor, |needed, request| {
                // A blocked read could not tell a frozen replica from a quiet key.
                if !replica_may_answer(request, table.is_clustered()) || request.block().is_some() {
                    return None;
                }
                // Scripts, searches and sorts by pattern read more than the keys that they name.
                let knows_keys =
                    !request.flags.intersects(Flags::SCRIPT | Flags::HEAVY | Flags::UNKNOWN);
                let keys = request.keys().take_while(|_| knows_keys);
                Some(self.registry.stamps().map_or(0, |stamps| stamps.needed(keys)).max(needed))
            }),
        }
    }
}
