//! The commands that go to one server together.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::time::Instant;

use super::reply_sizes::Forecast;
use super::route::Route;
use crate::command::{Flags, Request};
use crate::connection::{
    BatchReply, BatchWriter, Connection, KeyHash, OnStall, Routing, SendOptions, Sequence,
    WriteOrder,
};
use crate::node::Target;
use crate::time::after;

/// The units of one round that go to one server.
pub(super) struct NodeBatch {
    pub(super) target: Target,
    pub(super) on_replica: bool,
    pub(super) units: Vec<usize>,
    pub(super) size: usize,
    pub(super) forecast: Forecast,
    pub(super) on_stall: OnStall,
    pub(super) routing: Routing,
    /// It would hold up a shared connection.
    pub(super) blocks: bool,
    /// What SCRIPT EXISTS said just before its only script was called, if it was asked.
    pub(super) evidence: OnceLock<Bytes>,
}

impl NodeBatch {
    pub(super) fn new(target: Target, on_replica: bool) -> Self {
        Self {
            target,
            on_replica,
            units: Vec::new(),
            size: 0,
            forecast: Forecast::Small,
            on_stall: OnStall::Leave,
            routing: Routing::Named,
            blocks: false,
            evidence: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, unit: usize, on_stall: OnStall, routing: Routing) {
        self.routing = match (self.routing, routing) {
            (known, new) if self.units.is_empty() || known == new => new,
            (Routing::Asked, _) | (_, Routing::Asked) => Routing::Asked,
            (Routing::Primary { version, .. }, _) | (_, Routing::Primary { version, .. }) => {
                Routing::Primary { version, slot: None }
            }
            (known, _) => known,
        };
        self.units.push(unit);
        self.on_stall = self.on_stall.max(on_stall);
    }

    #[inline]
    pub(super) fn conditions(&self) -> (OnStall, Routing, Forecast) {
        (self.on_stall, self.routing, self.forecast)
    }

    /// Takes out the replies to the `prelude` commands that went ahead of its units.
    #[inline]
    pub(super) fn without_prelude(&self, prelude: usize, mut reply: BatchReply) -> BatchReply {
        if prelude > 0 {
            let last = reply.frames.drain(..prelude.min(reply.frames.len())).next_back();
            if let (Some(frame), [_]) = (last, &self.units[..]) {
                _ = self.evidence.set(frame);
            }
        }
        reply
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

    #[inline(always)]
    pub(super) fn to(&mut self, route: Route<'_>) -> &mut NodeBatch {
        let node = &route.target.node;
        let near = self
            .list
            .iter()
            .take(Self::FEW)
            .position(|batch| Arc::ptr_eq(&batch.target.node, node));
        let place = near.unwrap_or_else(|| match self.list.len() {
            next @ ..Self::FEW => next,
            next => *self.places.entry(Arc::as_ptr(node).addr()).or_insert(next),
        });
        if place == self.list.len() {
            self.list.push(NodeBatch::new(route.target.clone(), route.on_replica));
        }
        &mut self.list[place]
    }
}

impl From<NodeBatches> for Vec<NodeBatch> {
    fn from(batches: NodeBatches) -> Self {
        batches.list
    }
}

/// The options for a batch that goes to `target` on a shared connection.
#[inline]
pub(super) fn send_options(
    target: &Target,
    (started, timeout): (Instant, Duration),
    (on_stall, routing, forecast): (OnStall, Routing, Forecast),
    sequence: Option<Sequence>,
) -> SendOptions {
    let (deadline, identity) = (after(started, timeout), target.identity);
    let primary_only = Some(target.leads);
    SendOptions {
        deadline,
        timeout,
        identity,
        primary_only,
        alone: false,
        is_large: forecast == Forecast::Large,
        on_stall,
        routing,
        sequence,
    }
}

/// The connection to `target` for `requests`. Only reads and writes of named keys may take a spare,
/// since nothing would keep the order of others, such as PUBLISH or a script that is being loaded.
#[inline]
pub(super) fn connection_for<'t, 'r>(
    target: &'t Target,
    order: &WriteOrder,
    forecast: Forecast,
    requests: impl Iterator<Item = &'r Request> + Clone,
) -> &'t Connection {
    target.node.connection_for(forecast == Forecast::Large, || {
        let is_on_keys = |it: &Request| {
            let is_plain_write = it.flags & (Flags::WRITE | Flags::SCRIPT) == Flags::WRITE;
            !it.keys.is_empty() && (is_plain_write || !it.flags.has_effect())
        };
        let keys = requests.clone().flat_map(Request::keys).map(|key| order.hash(key));
        requests.clone().all(is_on_keys).then_some(keys)
    })
}

#[inline]
pub(super) fn write_request(writer: &mut BatchWriter<'_>, request: &Request) {
    writer.push(&request.args);
    if request.flags.has_effect() {
        writer.mark_as_write();
    }
}

/// The keys on which `request` has to keep its order among the client's writes.
#[inline]
pub(super) fn ordered_keys<'a>(
    order: &'a WriteOrder,
    request: &'a Request,
) -> impl Iterator<Item = KeyHash> {
    let count = if request.flags.contains(Flags::WRITE) { request.keys.len() } else { 0 };
    request.keys[..count].iter().map(|key| order.hash(request.args.get(*key)))
}
