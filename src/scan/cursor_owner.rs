//! Draws a job to the server that a cursor came from, and reports which server did answer.

use parking_lot::Mutex;

use crate::Address;
use crate::node::RoutingTable;
use crate::request::{ReplicaPolicy, Route};
use crate::topology::Id;

/// One run of one server.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct ServerRun {
    pub(super) address: Address,
    run: Id,
}

pub(crate) struct CursorOwner {
    preferred: Option<Address>,
    /// Where each unit was last answered.
    sources: Mutex<Vec<Option<ServerRun>>>,
}

impl CursorOwner {
    pub(super) fn new(preferred: Option<Address>, units: usize) -> Self {
        Self { preferred, sources: vec![None; units].into() }
    }

    /// The server that had all the units, if one did.
    pub(super) fn into_source(self) -> Option<ServerRun> {
        let mut sources = self.sources.into_inner();
        sources.dedup();
        sources.pop().flatten().filter(|_| sources.is_empty())
    }

    /// The preferred server, for as long as it is a primary or a replica that can be read from.
    pub(crate) fn route<'v>(
        &self,
        table: &'v RoutingTable,
        policy: ReplicaPolicy,
    ) -> Option<Route<'v>> {
        let preferred = self.preferred.as_ref()?;
        let replicas = table.shards().iter().flat_map(|shard| &shard.replicas).filter(|replica| {
            !table.is_clustered() && policy == ReplicaPolicy::Any && replica.candidate(false).usable
        });
        let primaries = table.shards().iter().flat_map(|shard| &shard.primary);
        primaries
            .map(Route::to)
            .chain(replicas.map(|target| Route { on_replica: true, ..Route::to(target) }))
            .find(|route| route.target.node.address() == preferred)
    }

    /// Called when `units` have been answered by that `run` of the server at `address`.
    pub(crate) fn note(&self, units: &[usize], address: &Address, run: Id) {
        let mut sources = self.sources.lock();
        for &unit in units {
            sources[unit] = Some(ServerRun { address: address.clone(), run });
        }
    }
}
