//! Draws a job to the server that a cursor came from, and reports which server did answer.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    Address, Result,
    command::Request,
    node::RoutingTable,
    request::{Dispatcher, Job, NodeBatch, ReplicaPolicy, Route, Scope},
    topology::Id,
};

/// One run of one server.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct ServerRun {
    pub(super) address: Address,
    run: Id,
}

pub(crate) struct CursorOwner {
    preferred: Option<Address>,
    /// Where each unit was last sent.
    sources: Mutex<Vec<Option<ServerRun>>>,
}

impl CursorOwner {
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
            .map(|server| Route { server, on_replica: false, has_sibling: false })
            .chain(replicas.map(|server| Route { server, on_replica: true, has_sibling: false }))
            .find(|route| route.server.node.address() == preferred)
    }

    /// Called as `batch` is queued on a socket to that `run` of its server.
    pub(crate) fn note(&self, batch: &NodeBatch, run: Id) {
        let mut sources = self.sources.lock();
        for &unit in &batch.units {
            sources[unit] = Some(ServerRun { address: batch.server.node.address().clone(), run });
        }
    }
}

impl Dispatcher {
    /// Runs `requests`, none of which may fan out. Also gives the server that had them all, if one did.
    pub(super) async fn run_at_owner(
        &self,
        scope: &Scope,
        requests: Vec<Request>,
        preferred: Option<Address>,
    ) -> (Vec<Result<Bytes>>, Option<ServerRun>) {
        let cursor_owner =
            Arc::new(CursorOwner { preferred, sources: vec![None; requests.len()].into() });
        let mut job = Job::new(self, scope, requests, None);
        job.cursor_owner = Some(cursor_owner.clone());
        let results = job.run(false).await;
        let mut sources = cursor_owner.sources.lock();
        sources.dedup();
        (results, sources.pop().flatten().filter(|_| sources.is_empty()))
    }
}
