//! Picks the server for a request from the current routing table.

use std::sync::Arc;

use super::absence::replica_may_answer;
use super::dispatcher::Dispatcher;
use super::scope::{Destination, ReadTarget, ReplicaPolicy, Scope};
use crate::command::Request;
use crate::connection::{Fallback, Routing};
use crate::node::{Choice, NodeRegistry, RoutingTable, Target, choose};
use crate::topology::Identity;
use crate::{Address, Config, Error, ErrorKind};

#[derive(Clone, Copy)]
pub(crate) struct Route<'t> {
    pub(crate) target: &'t Target,
    pub(crate) on_replica: bool,
    /// Another replica could have served as well.
    pub(crate) has_sibling: bool,
}

impl<'t> Route<'t> {
    /// To a primary, or to a server that was named.
    #[inline]
    pub(crate) fn to(target: &'t Target) -> Self {
        Self { target, on_replica: false, has_sibling: false }
    }

    /// Where a read could go from here, given whether it `has_moved` before.
    #[inline]
    pub(super) fn fallback(self, has_moved: bool) -> Fallback {
        match self {
            Self { on_replica: false, .. } => Fallback::None,
            _ if has_moved => Fallback::Spent,
            Self { has_sibling: true, .. } => Fallback::Sibling,
            _ => Fallback::Primary,
        }
    }

    /// What the connection has to know of it, if `table` gave it for `slot`.
    #[inline]
    pub(super) fn routing(self, table: &RoutingTable, slot: Option<u16>) -> Routing {
        if self.on_replica {
            Routing::Replica
        } else {
            Routing::Primary { version: table.version(), slot }
        }
    }
}

/// A client as one of its handles uses it. Every call starts from one.
#[derive(Clone, Copy)]
pub(crate) struct Router<'a> {
    pub(crate) dispatcher: &'a Dispatcher,
    pub(crate) scope: &'a Scope,
}

impl<'a> Router<'a> {
    #[inline]
    pub(crate) fn registry(self) -> &'a NodeRegistry {
        &self.dispatcher.registry
    }

    #[inline]
    pub(crate) fn config(self) -> &'a Config {
        self.registry().config()
    }

    /// `None` means that the requests have to wait. Those that share a `turn` favour the same replica.
    /// Writes of a later `epoch` came after the call began, so a replica may lack them.
    #[inline]
    pub(crate) fn route<'t>(
        self,
        table: &'t RoutingTable,
        slot: Option<u16>,
        requests: &[Request],
        policy: ReplicaPolicy,
        epoch: u64,
        turn: impl FnOnce() -> usize,
    ) -> Option<Route<'t>> {
        let shard = table.shard_or_any(slot)?;
        if !shard.replicas.is_empty()
            && policy != ReplicaPolicy::PrimaryOnly
            && let Some(needed) = self.replica_needs(table, requests, epoch)
        {
            let asked = self.scope.read_target == ReadTarget::Replica;
            let rival = shard.primary.as_ref().filter(|primary| {
                !asked && policy == ReplicaPolicy::Any && primary.node.is_responsive()
            });
            let count = shard.replicas.len();
            let candidate = |index: usize| shard.replicas[index].candidate(!asked);
            let turn = if count > 1 { turn() } else { 0 };
            match choose(count, candidate, needed, rival.map(|primary| primary.rank), turn) {
                Choice::Replica { index, has_sibling } => {
                    let target = &shard.replicas[index];
                    return Some(Route { target, on_replica: true, has_sibling });
                }
                Choice::Diverted => self.registry().request_fence(),
                Choice::Primary => {}
            }
        }
        shard.primary.as_ref().filter(|_| policy != ReplicaPolicy::ReplicasOnly).map(Route::to)
    }

    /// The epoch through which a replica must be fresh to serve `requests`, if one may serve them.
    #[inline]
    fn replica_needs(self, table: &RoutingTable, requests: &[Request], epoch: u64) -> Option<u64> {
        let (scope, stamps) = (self.scope, self.registry().stamps());
        match scope.read_target {
            ReadTarget::Primary => None,
            ReadTarget::Replica => Some(scope.floor),
            ReadTarget::ByCommand if !self.config().reads_replicas() => None,
            ReadTarget::ByCommand => requests.iter().try_fold(scope.floor, |needed, request| {
                // A blocked read could not tell a frozen replica from a quiet key.
                (replica_may_answer(request, table.is_clustered()) && request.block().is_none())
                    .then(|| {
                        stamps.map_or(0, |stamps| stamps.needed_by(request)).min(epoch).max(needed)
                    })
            }),
        }
    }

    /// The server that an ASK, a fan-out or the caller has named.
    pub(crate) fn target_at(self, table: &RoutingTable, address: &Address) -> Target {
        let node = self.registry().named_node(address);
        if let Some(primary) = table.primary(0).filter(|it| Arc::ptr_eq(&it.node, &node)) {
            return primary.clone();
        }
        let identity = match self.scope.destination {
            // The user may name any server. Once it is one of ours, it has to stay that.
            Destination::Node(_, Identity::UNKNOWN) => {
                table.topology().identity_at(address).or(Some(Identity::UNKNOWN))
            }
            Destination::Node(_, named) => table.identity_at(address).or(Some(named)),
            _ => table.identity_at(address),
        };
        Target::named(node, identity.unwrap_or(Identity::NOBODY))
    }

    /// Why there is no route. Asks for a refresh.
    pub(crate) fn unroutable(self, table: &RoutingTable, slot: Option<u16>) -> Error {
        self.registry().request_refresh();
        let message = match (&table.topology().problem, slot) {
            (Some(problem), _) => problem.clone(),
            (None, Some(slot)) => format!("no primary serves slot {slot}"),
            (None, None) => "no primary is known".to_owned(),
        };
        Error::new(ErrorKind::Unavailable, message)
    }

    /// Whether the primary has to confirm it if this server says that a key is missing.
    #[inline]
    pub(super) fn doubts_absence(self, table: &RoutingTable, on_replica: bool) -> bool {
        on_replica && self.scope.read_target != ReadTarget::Replica && table.is_clustered()
    }
}
