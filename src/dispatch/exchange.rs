//! Takes one batch to one server and brings back the answer. It does not retry.

use std::{
    sync::{Arc, LazyLock, OnceLock},
    time::Instant,
};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use futures::future::join_all;
use tokio::time::timeout_at;

use super::{
    Aim,
    job::{Job, PAUSE},
    route::Route,
    witness,
};
use crate::{
    Error, ErrorKind, Result,
    command::{Flags, Request},
    connection::{self, Answer, Batch, Break, Connection, Refused, Terms, Ticket},
    node::Server,
    resp::Args,
    routing::Patience,
};

const NOT_ANSWERING: &str = "the server is not answering earlier commands";

static ASKING: LazyLock<Args> = LazyLock::new(|| Args::of(["ASKING"]));
static MULTI: LazyLock<Args> = LazyLock::new(|| Args::of(["MULTI"]));
static EXEC: LazyLock<Args> = LazyLock::new(|| Args::of(["EXEC"]));

#[inline]
pub(super) fn push(batch: &mut Batch<'_>, request: &Request) {
    batch.push(&request.args);
    if request.flags.has_effect() {
        batch.mark_as_write();
    }
}

/// The units of one round that go to one server.
pub(super) struct Errand {
    pub(super) server: Server,
    pub(super) on_replica: bool,
    pub(super) units: Vec<usize>,
    pub(super) size: usize,
    pub(super) patience: Patience,
    /// It would hold up a shared connection.
    pub(super) blocks: bool,
    /// What SCRIPT EXISTS said just before its only script was called, if it was asked.
    pub(super) evidence: OnceLock<Bytes>,
}

impl Errand {
    pub(super) fn new(server: Server, on_replica: bool) -> Self {
        Self {
            server,
            on_replica,
            units: Vec::new(),
            size: 0,
            patience: Patience::Short,
            blocks: false,
            evidence: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, unit: usize, patience: Patience) {
        self.units.push(unit);
        self.patience = self.patience.max(patience);
    }
}

/// The errands of one round, one for each server.
#[derive(Default)]
pub(super) struct Errands {
    list: Vec<Errand>,
    /// The places of those past the first [`FEW`](Self::FEW), by the node's place in memory.
    places: HashMap<usize, usize>,
}

impl Errands {
    /// So many are found sooner by looking at each.
    const FEW: usize = 8;

    #[inline]
    pub(super) fn to(&mut self, route: Route<'_>) -> &mut Errand {
        let node = &route.server.node;
        let near = self
            .list
            .iter()
            .take(Self::FEW)
            .position(|errand| Arc::ptr_eq(&errand.server.node, node));
        let place = near.unwrap_or_else(|| match self.list.len() {
            next @ ..Self::FEW => next,
            next => *self.places.entry(Arc::as_ptr(node).addr()).or_insert(next),
        });
        if place == self.list.len() {
            self.list.push(Errand::new(route.server.clone(), route.on_replica));
        }
        &mut self.list[place]
    }
}

impl From<Errands> for Vec<Errand> {
    fn from(errands: Errands) -> Self {
        errands.list
    }
}

impl Job<'_> {
    /// The answer holds the replies of the errand's units and no others.
    pub(super) async fn exchange(&self, errand: &Errand) -> Answer {
        let prelude = self.prelude(errand);
        let node = &errand.server.node;
        let shared = match &self.scope.aim {
            Aim::Lease(_) => None,
            _ if errand.blocks => None,
            _ if self.tether.is_some() => Some(node.steady_connection()),
            _ => Some(node.connection()),
        };
        let answer = async {
            if node.with_overdue_writes(shared).next().is_some() {
                Box::pin(self.wait_for_overdue_writes(errand, shared)).await?;
            }
            match (shared, &self.scope.aim) {
                (Some(connection), _) => self.send_on(connection, errand, &prelude).await,
                (_, Aim::Lease(lease)) => Box::pin(self.send_exclusive(lease, errand)).await,
                _ => Box::pin(self.send_blocking(errand, &prelude)).await,
            }
        };
        let answer = answer.await;
        let mut answer = answer.unwrap_or_else(|cause| Answer::broken(Break::Unsent(cause)));
        if !prelude.is_empty() {
            let last = answer.frames.drain(..prelude.len().min(answer.frames.len())).next_back();
            if let (Some(frame), [_]) = (last, &errand.units[..]) {
                _ = errand.evidence.set(frame);
            }
        }
        answer
    }

    pub(super) fn has_effect(&self, errand: &Errand) -> bool {
        errand.units.iter().any(|&unit| self.units[unit].flags(&self.requests).has_effect())
    }

    /// Keeps a write from overtaking one that timed out or was cancelled on another connection.
    async fn wait_for_overdue_writes(
        &self,
        errand: &Errand,
        own: Option<&Connection>,
    ) -> Result<()> {
        let (node, config) = (&errand.server.node, self.dispatcher.fleet.config());
        if !self.has_effect(errand) {
            return Ok(());
        }
        let stall = Instant::now() + config.stall_timeout;
        let until = if config.fail_fast { stall.min(self.deadline) } else { self.deadline };
        let ended = join_all(node.with_overdue_writes(own).map(Connection::overdue_writes_end));
        timeout_at(until.into(), ended)
            .await
            .map(drop)
            .map_err(|_| Error::new(ErrorKind::Connection, NOT_ANSWERING).with_node(node.address()))
    }

    /// Commands that prepare the server. If one fails, the units that needed it say so.
    fn prelude(&self, errand: &Errand) -> Vec<Args> {
        let fleet = &self.dispatcher.fleet;
        let mut prelude = Vec::new();
        if errand.on_replica && !fleet.reads_replicas() && fleet.view().is_clustered() {
            prelude.push(Args::of(["READONLY"]));
        }
        if let [unit] = errand.units[..] {
            let scripts = self.units[unit].of(&self.requests).iter();
            let digests = scripts.filter(|request| witness::needs_evidence(request));
            let digests = digests.filter_map(|request| request.script_sha());
            prelude.extend(digests.map(witness::script_exists));
        } else {
            // A script that had to be sent again after NOSCRIPT would run out of order.
            let mut loaded = HashSet::default();
            for request in errand.units.iter().flat_map(|&unit| self.units[unit].of(&self.requests))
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

    fn fill(&self, errand: &Errand, prelude: &[Args], batch: &mut Batch<'_>) {
        if let Some((tether, greeting)) = self.tether.as_ref().zip(batch.greeting()) {
            tether.note(errand, greeting.run_id());
        }
        prelude.iter().for_each(|command| batch.push(command));
        for unit in errand.units.iter().map(|&unit| &self.units[unit]) {
            if unit.is_asking() {
                batch.push(&ASKING);
            }
            if unit.atomic {
                batch.push(&MULTI);
            }
            unit.of(&self.requests).iter().for_each(|request| push(batch, request));
            if unit.atomic {
                batch.push(&EXEC);
            }
        }
    }

    async fn send_on(
        &self,
        connection: &Connection,
        errand: &Errand,
        prelude: &[Args],
    ) -> Result<Answer> {
        let ticket = match self.offer(connection, errand, prelude) {
            Ok(ticket) => ticket,
            Err(_) => Box::pin(self.submit(connection, errand, prelude)).await?,
        };
        Ok(ticket.await)
    }

    fn offer(
        &self,
        connection: &Connection,
        errand: &Errand,
        prelude: &[Args],
    ) -> Result<Ticket, Refused> {
        let terms = Terms {
            deadline: self.deadline,
            identity: errand.server.identity,
            // A leased connection may be inside MULTI.
            primary_only: Some(errand.server.leads)
                .filter(|_| !matches!(self.scope.aim, Aim::Lease(_))),
            alone: false,
            patience: errand.patience,
        };
        let units = || errand.units.iter().map(|&unit| &self.units[unit]);
        let requests = || units().flat_map(|unit| unit.of(&self.requests));
        let submit = |alone| {
            connection
                .submit(Terms { alone, ..terms }, None, |batch| self.fill(errand, prelude, batch))
        };
        let ticket = match &self.scope.aim {
            Aim::Lease(lease) => {
                lease.admit(requests(), units().any(|unit| unit.atomic), submit)?
            }
            _ => submit(false)?,
        };
        if let Some(write) = requests().find(|request| request.flags.contains(Flags::WRITE))
            && !errand.on_replica
        {
            let ledger = self.dispatcher.fleet.ledger();
            ledger.note(&errand.server.node, connection, || write.keys().next());
        }
        Ok(ticket)
    }

    /// Waits a little for the connection to take the batch. It gives up early, since the next
    /// round may find a better server.
    pub(super) async fn submit(
        &self,
        connection: &Connection,
        errand: &Errand,
        prelude: &[Args],
    ) -> Result<Ticket> {
        let fleet = &self.dispatcher.fleet;
        let config = fleet.config();
        let node = &errand.server.node;
        let trouble =
            |message| Error::new(ErrorKind::Connection, message).with_node(node.address());
        let since = Instant::now();
        let while_broken = || {
            fleet.request_refresh();
            if errand.on_replica || config.fail_fast { since } else { since + PAUSE }
        };
        loop {
            let changed = connection.changed();
            let (cause, until) = match self.offer(connection, errand, prelude) {
                Ok(ticket) => return Ok(ticket),
                Err(Refused::Ended(cause)) => return Err(cause),
                Err(Refused::Stranger) => {
                    node.recycle();
                    fleet.request_refresh();
                    return Err(connection::stranger().with_node(node.address()));
                }
                Err(Refused::Down(cause)) => (cause, while_broken()),
                Err(Refused::Stalled) => (trouble(NOT_ANSWERING), while_broken()),
                Err(Refused::Full) => {
                    (trouble("too many bytes are queued for the server"), self.deadline)
                }
                Err(Refused::Dialling) if errand.on_replica => {
                    (trouble("still connecting"), since + config.stall_timeout)
                }
                Err(Refused::Dialling) => (trouble("still connecting"), self.deadline),
            };
            let until = until.min(self.deadline);
            if Instant::now() >= until {
                return Err(cause);
            }
            tokio::select! {
                biased;
                () = self.replaced(errand) => return Err(cause),
                waited = timeout_at(until.into(), changed) => if waited.is_err() { return Err(cause) },
            }
        }
    }

    /// Completes once the view gives the errand's work to another primary, or the client closes.
    pub(super) async fn replaced(&self, errand: &Errand) {
        let fleet = &self.dispatcher.fleet;
        let dedicated = matches!(&self.scope.aim, Aim::Lease(lease) if !lease.is_watching());
        let routed = !errand.on_replica && !dedicated;
        let unit = errand
            .units
            .iter()
            .map(|&unit| &self.units[unit])
            .rfind(|unit| routed && unit.named_node().is_none());
        let is_replaced = || {
            let view = fleet.view();
            let primary =
                unit.and_then(|unit| self.dispatcher.shard(&view, unit.slot)?.primary.as_ref());
            primary.is_some_and(|primary| {
                !Arc::ptr_eq(&primary.node, &errand.server.node)
                    || !primary.identity.may_be(errand.server.identity)
            })
        };
        loop {
            let published = fleet.published();
            if fleet.is_closed() || is_replaced() {
                return;
            }
            published.await;
        }
    }
}
