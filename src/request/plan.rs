//! Turns a job's requests into units, and the units' results back into one for each request.
//!
//! What cannot work is refused here, before anything is sent.

use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::batch::ordered_keys;
use super::importers::spans_all_keys;
use super::merge::merge;
use super::scope::{Destination, ReplicaPolicy, Scope};
use super::split;
use super::split::{Part, common_slot};
use super::unit::Unit;
use crate::command::{Fanout, Flags, Request};
use crate::connection::{Hold, Sequence, WriteOrder};
use crate::node::RoutingTable;
use crate::scan::{CursorOwner, check_cursor};
use crate::time::after;
use crate::transaction::not_for_sharing;
use crate::{Address, Error, ErrorKind, Result, slot};

/// The units that one request was spread over.
pub(super) struct SplitRequest {
    request: usize,
    units: Range<usize>,
    part_of_key: Vec<usize>,
}

/// A job's requests, cut into units, and what holds for all of them.
pub(super) struct Plan<'a> {
    pub(super) requests: Vec<Request>,
    pub(super) units: Vec<Unit>,
    splits: Vec<SplitRequest>,
    pub(super) started: Instant,
    /// The routing table's version and the epoch of writes when the job began.
    pub(super) began: (u32, u64),
    pub(super) deadline: Instant,
    /// Its place among the client's writes, if it has writes that must keep their order.
    pub(super) sequence: Option<Sequence>,
    /// When blocking commands have waited as long as they were asked to.
    pub(super) block_ends: Instant,
    pub(super) policy: ReplicaPolicy,
    /// A server has said that one of the units' slots is migrating.
    pub(super) slot_migrating: bool,
    /// Present when the job reads a page of a scan.
    pub(super) cursor_owner: Option<&'a CursorOwner>,
}

impl Plan<'_> {
    /// A plan with no units yet.
    pub(super) fn new(requests: Vec<Request>, started: Instant, default_timeout: Duration) -> Self {
        let timeout = requests.iter().filter_map(|request| request.timeout()).max();
        Self {
            requests,
            units: Vec::new(),
            splits: Vec::new(),
            started,
            began: (0, u64::MAX),
            deadline: after(started, timeout.unwrap_or(default_timeout)),
            sequence: None,
            block_ends: started,
            policy: ReplicaPolicy::Any,
            slot_migrating: false,
            cursor_owner: None,
        }
    }

    /// One with the same limits, and no requests.
    pub(super) fn blank(&self) -> Self {
        Self { requests: Vec::new(), units: Vec::new(), splits: Vec::new(), ..*self }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Keeps later writes to the keys of these `units` waiting until those have been sent.
    pub(super) fn hold(&mut self, order: &Arc<WriteOrder>, units: impl Iterator<Item = usize>) {
        let Some(sequence) = self.sequence else { return };
        for index in units {
            let unit = &mut self.units[index];
            if unit.result.is_none() && unit.retries.as_ref().is_none_or(|it| it.hold.is_none()) {
                let keys = unit.of(&self.requests).iter().flat_map(|it| ordered_keys(order, it));
                if let Some(hold) = order.hold(sequence, keys) {
                    unit.retries().hold = Some(hold);
                }
            }
        }
    }

    /// Takes the holds of `units` that are being sent.
    pub(super) fn take_holds(&mut self, units: &[usize]) -> Option<Box<Hold>> {
        let mut all = None;
        for &unit in units.iter().filter(|_| self.sequence.is_some()) {
            Hold::merge(&mut all, self.units[unit].retries.as_mut().and_then(|it| it.hold.take()));
        }
        all
    }

    /// One unit for each request, as a first attempt has sent them.
    pub(super) fn add_sent(&mut self, scope: &Scope, table: &RoutingTable) {
        let slot = |request: &Request| {
            request.keys().next().filter(|_| table.is_clustered()).map(slot::of)
        };
        let requests = self.requests.iter();
        self.policy = scope.policy(requests.clone().map(|request| request.flags).collect());
        self.units.extend(requests.enumerate().map(|(index, it)| Unit::new(index, slot(it))));
    }

    /// One unit for each request, or several in a cluster. `importers` may hold keys and no slot.
    pub(super) fn add_each(&mut self, scope: &Scope, table: &RoutingTable, importers: &[Address]) {
        if scope.exclusive().is_some() {
            // Nothing is sent twice on an exclusive connection, and a MULTI may be open on it.
            self.requests.iter_mut().for_each(|request| _ = request.inline_script());
        }
        self.units.reserve(self.requests.len());
        for index in 0..self.requests.len() {
            let request = &self.requests[index];
            let settled = match request.local_reply() {
                Some(result) => Some(result.clone()),
                None => check(scope, table, request, false)
                    .and_then(|()| self.add_one(scope, table, importers, index))
                    .err()
                    .map(Err),
            };
            if let Some(result) = settled {
                let unit = Unit::new(index, None);
                let result = Some(result.map_err(|error| unit.blame(&self.requests, error)));
                self.units.push(Unit { result, ..unit });
            }
        }
    }

    /// One unit for all the requests.
    pub(super) fn add_transaction(&mut self, scope: &Scope, table: &RoutingTable) {
        // A NOSCRIPT inside EXEC would come after the other commands had run.
        self.requests.iter_mut().for_each(|request| _ = request.inline_script());
        let requests = &self.requests;
        let checked = requests.iter().try_for_each(|request| {
            check(scope, table, request, true).map_err(|error| error.with_command(&request.name()))
        });
        let mut unit =
            Unit { requests: 0..requests.len(), atomic: true, ..new_unit(scope, 0, None) };
        match checked.and_then(|()| slot_of_unit(scope, table, requests)) {
            Ok(slot) => unit.slot = slot,
            Err(error) => unit.result = Some(Err(unit.blame(requests, error))),
        }
        self.units.push(unit);
    }

    #[inline]
    fn add_one(
        &mut self,
        scope: &Scope,
        table: &RoutingTable,
        importers: &[Address],
        index: usize,
    ) -> Result<()> {
        let request = &self.requests[index];
        let first = self.units.len();
        let mut part_of_key = Vec::new();
        let everywhere = table.is_clustered() && matches!(scope.destination, Destination::ByKeys);
        match (request.spec.fanout, slot_of_unit(scope, table, slice::from_ref(request))) {
            (Fanout::Shards, _)
                if everywhere && table.topology().partial && spans_all_keys(request) =>
            {
                let message =
                    "without CLUSTER SLOTS some shards may be unknown; allow it, or use `on_node`";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            (Fanout::Shards, _) if everywhere => {
                let importers = importers.iter().filter(|_| spans_all_keys(request));
                self.units.extend(importers.map(|at| Unit::new(index, None).pinned(at)));
                self.units.extend(
                    table.slot_per_shard().into_iter().map(|slot| Unit::new(index, Some(slot))),
                );
            }
            (Fanout::Nodes, _) if everywhere => {
                let members = table.topology().members();
                self.units
                    .extend(members.map(|member| Unit::new(index, None).pinned(&member.address)));
            }
            (Fanout::Keys { step }, Err(error)) => {
                let parts;
                (parts, part_of_key) = split(request, step.into()).ok_or(error)?;
                self.requests.reserve(parts.len());
                for Part { slot, request } in parts {
                    self.units.push(new_unit(scope, self.requests.len(), Some(slot)));
                    self.requests.push(request);
                }
            }
            (_, slot) => {
                self.units.push(new_unit(scope, index, slot?));
                return Ok(());
            }
        }
        if self.units.len() == first {
            return Err(Error::new(ErrorKind::Unavailable, "no node serves any slot"));
        }
        let units = first..self.units.len();
        self.splits.push(SplitRequest { request: index, units, part_of_key });
        Ok(())
    }

    /// A result for each request, once every unit has one.
    pub(super) fn results(&mut self) -> Vec<Result<Bytes>> {
        let mut results = Vec::with_capacity(self.units.len());
        let mut of_units = self.units.drain(..).filter_map(|unit| unit.result);
        let mut taken = 0;
        for SplitRequest { request, units, part_of_key } in self.splits.drain(..) {
            results.extend(of_units.by_ref().take(units.start - taken));
            let request = &self.requests[request];
            let parts = of_units.by_ref().take(units.len()).collect();
            let merged = merge(request.spec.merge, parts, &part_of_key);
            results.push(merged.map_err(|error| error.with_command(&request.name())));
            taken = units.end;
        }
        results.extend(of_units);
        results
    }
}

#[inline]
fn check(scope: &Scope, table: &RoutingTable, request: &Request, atomic: bool) -> Result<()> {
    let refuse = |why| Err(Error::new(ErrorKind::Usage, why));
    if atomic && request.flags.contains(Flags::CONFIRMS) {
        return refuse("a server does not wait inside a transaction; send this after it");
    }
    match scope.exclusive() {
        Some(own) => own.check(request, atomic)?,
        None if request.flags.contains(Flags::STATEFUL) => return Err(not_for_sharing(request)),
        None => {}
    }
    if request.flags.contains(Flags::CURSOR) {
        return check_cursor(request, table.is_clustered(), scope.pages(request));
    }
    Ok(())
}

#[inline]
fn new_unit(scope: &Scope, request: usize, slot: Option<u16>) -> Unit {
    let mut unit = Unit::new(request, slot);
    match &scope.destination {
        Destination::Node(node, _) => unit.retries().pinned = Some(node.clone()),
        Destination::Exclusive(own) => unit.retries().asked = own.asking().cloned(),
        Destination::ByKeys | Destination::Shard(_) => {}
    }
    unit
}

#[inline]
fn slot_of_unit(scope: &Scope, table: &RoutingTable, unit: &[Request]) -> Result<Option<u16>> {
    if !table.is_clustered() {
        return Ok(None);
    }
    let named = match &scope.destination {
        Destination::Shard(slot) => Some(*slot),
        Destination::Exclusive(own) => own.slot(),
        Destination::ByKeys | Destination::Node(..) => None,
    };
    Ok(common_slot(unit.iter().flat_map(Request::keys))?.or(named))
}
