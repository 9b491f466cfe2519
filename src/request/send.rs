//! Takes one batch to one server and brings back the answer. It does not retry.

use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::{dispatcher::Destination, job::Job, route::Route, script};
use crate::{
    Error, ErrorKind, Result,
    command::{Flags, Request},
    connection::{
        BatchError, BatchReply, BatchWriter, Connection, ReplyFuture, SendOptions, SubmitError,
        stranger,
    },
    node::{OnStall, Target},
    resp::Args,
    time::Backoff,
};

const NOT_ANSWERING: &str = "the server is not answering earlier commands";

static ASKING: LazyLock<Args> = LazyLock::new(|| Args::of(["ASKING"]));
static MULTI: LazyLock<Args> = LazyLock::new(|| Args::of(["MULTI"]));
static EXEC: LazyLock<Args> = LazyLock::new(|| Args::of(["EXEC"]));

#[inline]
pub(super) fn push(writer: &mut BatchWriter<'_>, request: &Request) {
    writer.push(&request.args);
    if request.flags.has_effect() {
        writer.mark_as_write();
    }
}

/// The units of one round that go to one server.
pub(crate) struct NodeBatch {
    pub(crate) server: Target,
    pub(super) on_replica: bool,
    pub(crate) units: Vec<usize>,
    pub(super) size: usize,
    pub(super) patience: OnStall,
    /// It would hold up a shared connection.
    pub(super) blocks: bool,
    /// What SCRIPT EXISTS said just before its only script was called, if it was asked.
    pub(super) evidence: OnceLock<Bytes>,
}

impl NodeBatch {
    pub(super) fn new(server: Target, on_replica: bool) -> Self {
        Self {
            server,
            on_replica,
            units: Vec::new(),
            size: 0,
            patience: OnStall::Leave,
            blocks: false,
            evidence: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, unit: usize, patience: OnStall) {
        self.units.push(unit);
        self.patience = self.patience.max(patience);
    }
}

/// The batches of one round, one for each server.
#[derive(Default)]
pub(super) struct NodeBatches {
    list: Vec<NodeBatch>,
    /// The places of those past the first [`FEW`](Self::FEW), by the node's place in memory.
    places: HashMap<usize, usize>,
}

impl NodeBatches {
    /// So many are found sooner by looking at each.
    const FEW: usize = 8;

    #[inline]
    pub(super) fn to(&mut self, route: Route<'_>) -> &mut NodeBatch {
        let node = &route.server.node;
        let near = self
            .list
            .iter()
            .take(Self::FEW)
            .position(|batch| Arc::ptr_eq(&batch.server.node, node));
        let place = near.unwrap_or_else(|| match self.list.len() {
            next @ ..Self::FEW => next,
            next => *self.places.entry(Arc::as_ptr(node).addr()).or_insert(next),
        });
        if place == self.list.len() {
            self.list.push(NodeBatch::new(route.server.clone(), route.on_replica));
        }
        &mut self.list[place]
    }
}

impl From<NodeBatches> for Vec<NodeBatch> {
    fn from(batches: NodeBatches) -> Self {
        batches.list
    }
}

impl Job<'_> {
    /// The answer holds the replies of the batch's units and no others.
    pub(super) async fn exchange(&self, batch: &NodeBatch) -> BatchReply {
        let prelude = self.prelude(batch);
        let node = &batch.server.node;
        let shared = match &self.scope.destination {
            Destination::Lease(_) => None,
            _ if batch.blocks => None,
            _ if self.cursor_owner.is_some() => Some(node.steady_connection()),
            _ => Some(node.connection()),
        };
        let answer = async {
            if node.with_overdue_writes(shared).next().is_some() {
                Box::pin(self.wait_for_overdue_writes(batch, shared)).await?;
            }
            match (shared, &self.scope.destination) {
                (Some(connection), _) => self.send_on(connection, batch, &prelude).await,
                (_, Destination::Lease(lease)) => Box::pin(self.send_exclusive(lease, batch)).await,
                _ => Box::pin(self.send_blocking(batch, &prelude)).await,
            }
        };
        let answer = answer.await;
        let mut answer =
            answer.unwrap_or_else(|cause| BatchReply::broken(BatchError::Unsent(cause)));
        if !prelude.is_empty() {
            let last = answer.frames.drain(..prelude.len().min(answer.frames.len())).next_back();
            if let (Some(frame), [_]) = (last, &batch.units[..]) {
                _ = batch.evidence.set(frame);
            }
        }
        answer
    }

    pub(super) fn has_effect(&self, batch: &NodeBatch) -> bool {
        batch.units.iter().any(|&unit| self.units[unit].flags(&self.requests).has_effect())
    }

    /// Keeps a write from overtaking one that timed out or was cancelled on another connection.
    async fn wait_for_overdue_writes(
        &self,
        batch: &NodeBatch,
        own: Option<&Connection>,
    ) -> Result<()> {
        let (node, config) = (&batch.server.node, self.dispatcher.registry.config());
        if !self.has_effect(batch) {
            return Ok(());
        }
        let stall = Instant::now() + config.stall_timeout;
        let until = if config.fail_fast { stall.min(self.deadline) } else { self.deadline };
        let ended = join_all(node.with_overdue_writes(own).map(Connection::overdue_writes_end));
        timeout_at(until, ended)
            .await
            .map(drop)
            .map_err(|_| Error::new(ErrorKind::Connection, NOT_ANSWERING).with_node(node.address()))
    }

    /// Commands that prepare the server. If one fails, the units that needed it say so.
    fn prelude(&self, batch: &NodeBatch) -> Vec<Args> {
        let registry = &self.dispatcher.registry;
        let mut prelude = Vec::new();
        if batch.on_replica && !registry.reads_replicas() && registry.table().is_clustered() {
            prelude.push(Args::of(["READONLY"]));
        }
        if let [unit] = batch.units[..] {
            let scripts = self.units[unit].of(&self.requests).iter();
            let digests = scripts.filter(|request| script::needs_evidence(request));
            let digests = digests.filter_map(|request| request.script_sha());
            prelude.extend(digests.map(script::script_exists));
        } else {
            // A script that had to be sent again after NOSCRIPT would run out of order.
            let mut loaded = HashSet::default();
            for request in batch.units.iter().flat_map(|&unit| self.units[unit].of(&self.requests))
            {
                if request.script_sha().is_some_and(|sha| loaded.insert(sha)) {
                    prelude.extend(
                        request
                            .script_source()
                            .map(|source| Args::of([b"SCRIPT".as_slice(), b"LOAD", source])),
                    );
                }
            }
        }
        prelude
    }

    fn fill(&self, batch: &NodeBatch, prelude: &[Args], writer: &mut BatchWriter<'_>) {
        if let Some((cursor_owner, hello)) = self.cursor_owner.as_ref().zip(writer.hello()) {
            cursor_owner.note(batch, hello.run_id());
        }
        prelude.iter().for_each(|command| writer.push(command));
        for unit in batch.units.iter().map(|&unit| &self.units[unit]) {
            if unit.is_asking() {
                writer.push(&ASKING);
            }
            if unit.atomic {
                writer.push(&MULTI);
            }
            unit.of(&self.requests).iter().for_each(|request| push(writer, request));
            if unit.atomic {
                writer.push(&EXEC);
            }
        }
    }

    async fn send_on(
        &self,
        connection: &Connection,
        batch: &NodeBatch,
        prelude: &[Args],
    ) -> Result<BatchReply> {
        let reply_future = match self.offer(connection, batch, prelude) {
            Ok(reply_future) => reply_future,
            Err(_) => Box::pin(self.submit(connection, batch, prelude)).await?,
        };
        Ok(reply_future.await)
    }

    fn offer(
        &self,
        connection: &Connection,
        batch: &NodeBatch,
        prelude: &[Args],
    ) -> Result<ReplyFuture, SubmitError> {
        let options = SendOptions {
            deadline: self.deadline,
            identity: batch.server.identity,
            // A leased connection may be inside MULTI.
            primary_only: Some(batch.server.leads)
                .filter(|_| !matches!(self.scope.destination, Destination::Lease(_))),
            alone: false,
            patience: batch.patience,
        };
        let units = || batch.units.iter().map(|&unit| &self.units[unit]);
        let requests = || units().flat_map(|unit| unit.of(&self.requests));
        let submit = |alone| {
            connection.submit(SendOptions { alone, ..options }, None, |writer| {
                self.fill(batch, prelude, writer)
            })
        };
        let reply_future = match &self.scope.destination {
            Destination::Lease(lease) => {
                lease.admit(requests(), units().any(|unit| unit.atomic), submit)?
            }
            _ => submit(false)?,
        };
        if let Some(write) = requests().find(|request| request.flags.contains(Flags::WRITE))
            && !batch.on_replica
        {
            let written_servers = self.dispatcher.registry.written_servers();
            written_servers.note(&batch.server.node, connection, || write.keys().next());
        }
        Ok(reply_future)
    }

    /// Waits a little for the connection to take the batch. It gives up early, since the next
    /// round may find a better server.
    pub(super) async fn submit(
        &self,
        connection: &Connection,
        batch: &NodeBatch,
        prelude: &[Args],
    ) -> Result<ReplyFuture> {
        let registry = &self.dispatcher.registry;
        let config = registry.config();
        let node = &batch.server.node;
        let trouble =
            |message| Error::new(ErrorKind::Connection, message).with_node(node.address());
        let since = Instant::now();
        let while_broken = || {
            registry.request_refresh();
            if batch.on_replica || config.fail_fast { since } else { since + Backoff::CALL.longest }
        };
        loop {
            let changed = connection.changed();
            let (cause, until) = match self.offer(connection, batch, prelude) {
                Ok(reply_future) => return Ok(reply_future),
                Err(SubmitError::Ended(cause)) => return Err(cause),
                Err(SubmitError::Stranger) => {
                    node.recycle();
                    registry.request_refresh();
                    return Err(stranger().with_node(node.address()));
                }
                Err(SubmitError::Down(cause)) => (cause, while_broken()),
                Err(SubmitError::Stalled) => (trouble(NOT_ANSWERING), while_broken()),
                Err(SubmitError::Full) => {
                    (trouble("too many bytes are queued for the server"), self.deadline)
                }
                Err(SubmitError::Dialling) if batch.on_replica => {
                    (trouble("still connecting"), since + config.stall_timeout)
                }
                Err(SubmitError::Dialling) => (trouble("still connecting"), self.deadline),
            };
            let until = until.min(self.deadline);
            if Instant::now() >= until {
                return Err(cause);
            }
            tokio::select! {
                biased;
                () = self.replaced(batch) => return Err(cause),
                waited = timeout_at(until, changed) => if waited.is_err() { return Err(cause) },
            }
        }
    }

    /// Completes once the routing table gives the batch's work to another primary, or the client closes.
    pub(super) async fn replaced(&self, batch: &NodeBatch) {
        let registry = &self.dispatcher.registry;
        let dedicated =
            matches!(&self.scope.destination, Destination::Lease(lease) if !lease.is_watching());
        let routed = !batch.on_replica && !dedicated;
        let unit = batch
            .units
            .iter()
            .map(|&unit| &self.units[unit])
            .rfind(|unit| routed && unit.named_node().is_none());
        let is_replaced = || {
            let table = registry.table();
            let primary =
                unit.and_then(|unit| self.dispatcher.shard(&table, unit.slot)?.primary.as_ref());
            primary.is_some_and(|primary| {
                !Arc::ptr_eq(&primary.node, &batch.server.node)
                    || !primary.identity.may_be(batch.server.identity)
            })
        };
        loop {
            let published = registry.published();
            if registry.is_closed() || is_replaced() {
                return;
            }
            published.await;
        }
    }
}
