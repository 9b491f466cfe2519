//! Draws a job to the server that a cursor came from, and reports which server did answer.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    Address, Result,
    command::Request,
    dispatch::{
        Dispatcher, Scope,
        exchange::Errand,
        job::Job,
        route::{Leaning, Route},
    },
    node::View,
    topology::Id,
};

/// One run of one server.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Source {
    pub(super) address: Address,
    run: Id,
}

pub(in crate::dispatch) struct Tether {
    favourite: Option<Address>,
    /// Where each unit was last sent.
    sources: Mutex<Vec<Option<Source>>>,
}

impl Tether {
    /// The favourite, for as long as it is a primary or a replica that can be read from.
    pub(in crate::dispatch) fn route<'v>(
        &self,
        view: &'v View,
        leaning: Leaning,
    ) -> Option<Route<'v>> {
        let favourite = self.favourite.as_ref()?;
        let replicas = view.shards().iter().flat_map(|shard| &shard.replicas).filter(|replica| {
            !view.is_clustered() && leaning == Leaning::None && replica.candidate(false).usable
        });
        let primaries = view.shards().iter().flat_map(|shard| &shard.primary);
        primaries
            .map(|server| Route { server, on_replica: false, has_sibling: false })
            .chain(replicas.map(|server| Route { server, on_replica: true, has_sibling: false }))
            .find(|route| route.server.node.address() == favourite)
    }

    /// Called as `errand` is queued on a socket to that `run` of its server.
    pub(in crate::dispatch) fn note(&self, errand: &Errand, run: Id) {
        let mut sources = self.sources.lock();
        for &unit in &errand.units {
            sources[unit] = Some(Source { address: errand.server.node.address().clone(), run });
        }
    }
}

impl Dispatcher {
    /// Runs `requests`, none of which may fan out. Also gives the server that had them all, if one did.
    pub(super) async fn tethered(
        &self,
        scope: &Scope,
        requests: Vec<Request>,
        favourite: Option<Address>,
    ) -> (Vec<Result<Bytes>>, Option<Source>) {
        let tether = Arc::new(Tether { favourite, sources: vec![None; requests.len()].into() });
        let mut job = Job::new(self, scope, requests, None);
        job.tether = Some(tether.clone());
        let results = job.run(false).await;
        let mut sources = tether.sources.lock();
        sources.dedup();
        (results, sources.pop().flatten().filter(|_| sources.is_empty()))
    }
}
