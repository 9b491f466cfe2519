//! What all of a client's calls share.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::{
    call::Call,
    catalog::Catalog,
    first_attempt::FirstAttempt,
    job::{Job, only},
    observers::Observers,
    shutdown::Gate,
};
use crate::{
    Address, Result,
    command::{Flags, Request},
    connection::BatchReply,
    node::{Node, NodeRegistry},
    scan::Cursors,
    topology::Identity,
    transaction::{ExclusiveConnection, KeyQueues},
};

pub(crate) struct Dispatcher {
    pub(crate) registry: Arc<NodeRegistry>,
    pub(crate) catalog: Catalog,
    pub(crate) turns: KeyQueues,
    pub(crate) cursors: Cursors,
    /// Where this client sends commands that any shard could answer. It differs between clients,
    /// which spreads them, and stays the same for one, which keeps its messages in order.
    pub(super) home: usize,
    pub(crate) gate: Gate,
    pub(super) observers: Observers,
}

/// What a handle adds to every call made through it.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) read_target: ReadTarget,
    pub(crate) destination: Destination,
    /// Replicas must be fresh through this epoch, whatever the keys.
    pub(crate) floor: u64,
}

/// Which of a shard's servers to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReadTarget {
    /// As the command and the settings say.
    #[default]
    ByCommand,
    Primary,
    Replica,
}

/// Which shard or node to use.
#[derive(Clone, Default)]
pub(crate) enum Destination {
    /// As the keys and the command's fan-out say.
    #[default]
    ByKeys,
    /// The shard that has this slot, for commands without keys.
    Shard(u16),
    /// This node, whatever it answers. It must show the identity, unless the topology has a newer one.
    Node(Address, Identity),
    /// This connection. Commands may leave state on it, and none is sent twice.
    Lease(Arc<ExclusiveConnection>),
}

impl Dispatcher {
    pub(crate) fn new(registry: Arc<NodeRegistry>) -> Self {
        Self {
            registry,
            catalog: Catalog::default(),
            turns: KeyQueues::default(),
            cursors: Cursors::default(),
            home: fastrand::u16(..).into(),
            gate: Gate::default(),
            observers: Observers::default(),
        }
    }

    /// Runs one command. An error reply comes back as an error.
    #[inline]
    pub(crate) fn call<'a>(&'a self, scope: &'a Scope, request: Request) -> Call<'a> {
        Call::new(self, scope, request)
    }

    /// Runs one command whose first attempt the caller made on the primary `node`.
    pub(crate) async fn resume(
        &self,
        scope: &Scope,
        request: Request,
        node: Arc<Node>,
        started: Instant,
        answer: BatchReply,
    ) -> Result<Bytes> {
        let first = FirstAttempt::of_one(self.last_server(node), false, started, answer);
        only(Job::new(self, scope, vec![request], Some(first)).run(false).await)
    }

    /// Runs `requests` in order, each on its own, and gives a result for each.
    pub(crate) async fn pipeline(
        &self,
        scope: &Scope,
        requests: Vec<Request>,
    ) -> Vec<Result<Bytes>> {
        if requests.iter().any(|request| scope.pages(request)) {
            return Box::pin(self.pipeline_with_pages(scope, requests)).await;
        }
        self.attempt_all(scope, requests).await
    }

    /// Runs `requests` between MULTI and EXEC, and gives EXEC's reply. None may have a local reply.
    pub(crate) async fn transaction(&self, scope: &Scope, requests: Vec<Request>) -> Result<Bytes> {
        only(Job::new(self, scope, requests, None).run(true).await)
    }

    /// Called when `request` ran on a primary or may have, before its caller resumes.
    #[inline]
    pub(super) fn wrote(&self, request: &Request) {
        if !request.flags.contains(Flags::WRITE) {
            return;
        }
        self.observers.tell(request);
        if let Some(stamps) = self.registry.stamps() {
            // Nothing keeps a script to the keys that it declared.
            let knows_keys = !request.flags.contains(Flags::SCRIPT);
            stamps.stamp(request.keys().take_while(|_| knows_keys));
        }
    }
}
