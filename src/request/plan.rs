//! Turns a job's requests into units, and the units' results back into one for each request.
//!
//! What cannot work is refused here, before anything is sent.

use std::{ops::Range, slice, time::Duration};

use bytes::Bytes;

use super::{
    dispatcher::{Destination, Dispatcher},
    job::Job,
    merge::merge,
    split,
    split::{Part, common_slot},
    unit::Unit,
};
use crate::{
    Address, Error, ErrorKind, Reader, Result,
    command::{Fanout, Flags, Request},
    node::RoutingTable,
    resp::Args,
    topology,
};

/// The units that one request was spread over.
pub(super) struct SplitRequest {
    request: usize,
    units: Range<usize>,
    part_of_key: Vec<usize>,
}

/// Whether the command reads or deletes the keys of every shard, as KEYS and FLUSHALL do.
pub(super) fn spans_all_keys(request: &Request) -> bool {
    request.spec.fanout == Fanout::Shards
        && (request.flags.contains(Flags::READ_ONLY) || request.spec.name.starts_with("FLUSH"))
}

impl Dispatcher {
    /// The primaries that may be importing their first slot. There are none if the server does not say.
    pub(super) async fn importers(&self, timeout: Duration) -> Vec<Address> {
        let table = self.registry.table().clone();
        let ask = async {
            let server = self.shard(&table, None)?.primary.as_ref()?;
            // Dragonfly's source keeps a slot's keys until all have been copied.
            server.node.hello().await.ok().filter(|hello| !hello.dragonfly)?;
            let reply = server.ask(&[Args::of(["CLUSTER", "NODES"])], timeout).await.ok()?.pop()?;
            let text = String::from_utf8_lossy(Reader::new(&reply).bytes().ok()?);
            let locate = |announced| self.registry.config().map_address(announced);
            Some(topology::primaries_without_slots(&text, server.node.address(), locate))
        };
        let mut found = tokio::time::timeout(timeout, ask).await.ok().flatten().unwrap_or_default();
        // The routing table may still, or already, give one of them slots.
        let table = self.registry.table();
        found.retain(|at| table.servers().all(|server| server.node.address() != at));
        found
    }
}

impl Job<'_> {
    /// One unit for each request, or several in a cluster. `importers` may hold keys and no slot.
    pub(super) fn plan_each(&mut self, table: &RoutingTable, importers: &[Address]) {
        if matches!(self.scope.destination, Destination::Lease(_)) {
            // Nothing is sent twice on a lease, and a MULTI may be open on it.
            self.requests.iter_mut().for_each(|request| _ = request.inline_script());
        }
        self.units.reserve(self.requests.len());
        for index in 0..self.requests.len() {
            let request = &self.requests[index];
            let settled = match request.local_reply() {
                Some(result) => Some(result.clone()),
                None => self
                    .check(request, false)
                    .and_then(|()| self.plan_one(table, importers, index))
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
    pub(super) fn plan_transaction(&mut self, table: &RoutingTable) {
        // A NOSCRIPT inside EXEC would come after the other commands had run.
        self.requests.iter_mut().for_each(|request| _ = request.inline_script());
        let requests = &self.requests;
        let checked = requests.iter().try_for_each(|request| {
            self.check(request, true).map_err(|error| error.with_command(&request.name()))
        });
        let mut unit = Unit { requests: 0..requests.len(), atomic: true, ..self.unit(0, None) };
        match checked.and_then(|()| self.slot(table, requests)) {
            Ok(slot) => unit.slot = slot,
            Err(error) => unit.result = Some(Err(unit.blame(requests, error))),
        }
        self.units.push(unit);
    }

    #[inline]
    fn check(&self, request: &Request, atomic: bool) -> Result<()> {
        if atomic && request.flags.contains(Flags::CONFIRMS) {
            let message = "a server does not wait inside a transaction; send this after it";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        match &self.scope.destination {
            Destination::Lease(lease) => lease.check(request, atomic)?,
            _ if request.flags.contains(Flags::STATEFUL) => return Err(request.refusal()),
            _ => {}
        }
        if request.flags.contains(Flags::CURSOR) {
            return self.check_cursor(request);
        }
        Ok(())
    }

    #[inline]
    fn unit(&self, request: usize, slot: Option<u16>) -> Unit {
        let mut unit = Unit::new(request, slot);
        match &self.scope.destination {
            Destination::Node(node, _) => unit.retries().pinned = Some(node.clone()),
            Destination::Lease(lease) => unit.retries().asked = lease.asking().cloned(),
            Destination::ByKeys | Destination::Shard(_) => {}
        }
        unit
    }

    #[inline]
    fn slot(&self, table: &RoutingTable, unit: &[Request]) -> Result<Option<u16>> {
        if !table.is_clustered() {
            return Ok(None);
        }
        let aimed = match &self.scope.destination {
            Destination::Shard(slot) => Some(*slot),
            Destination::Lease(lease) => lease.slot(),
            Destination::ByKeys | Destination::Node(..) => None,
        };
        Ok(common_slot(unit.iter().flat_map(Request::keys))?.or(aimed))
    }

    #[inline]
    fn plan_one(
        &mut self,
        table: &RoutingTable,
        importers: &[Address],
        index: usize,
    ) -> Result<()> {
        let request = &self.requests[index];
        let first = self.units.len();
        let mut part_of_key = Vec::new();
        let everywhere =
            table.is_clustered() && matches!(self.scope.destination, Destination::ByKeys);
        match (request.spec.fanout, self.slot(table, slice::from_ref(request))) {
            (Fanout::Shards, _)
                if everywhere && table.topology().partial && spans_all_keys(request) =>
            {
                let message =
                    "without CLUSTER SLOTS some shards may be unknown; allow it, or use `on_node`";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            (Fanout::Shards, _) if everywhere => {
                let importers = importers.iter().filter(|_| spans_all_keys(request));
                self.units.extend(importers.map(|at| Unit::new(index, None).pinned(Some(at))));
                self.units.extend(
                    table.slot_per_shard().into_iter().map(|slot| Unit::new(index, Some(slot))),
                );
            }
            (Fanout::Nodes, _) if everywhere => {
                let members = table.topology().members();
                self.units.extend(
                    members.map(|member| Unit::new(index, None).pinned(Some(&member.address))),
                );
            }
            (Fanout::Keys { step }, Err(error)) => {
                let parts;
                (parts, part_of_key) = split(request, step.into()).ok_or(error)?;
                self.requests.reserve(parts.len());
                for Part { slot, request } in parts {
                    self.units.push(self.unit(self.requests.len(), Some(slot)));
                    self.requests.push(request);
                }
            }
            (_, slot) => {
                self.units.push(self.unit(index, slot?));
                return Ok(());
            }
        }
        if self.units.len() == first {
            return Err(Error::new(ErrorKind::Unavailable, "no node serves any slot"));
        }
        self.splits.push(SplitRequest {
            request: index,
            units: first..self.units.len(),
            part_of_key,
        });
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
            let merged = merge(
                request.spec.merge,
                of_units.by_ref().take(units.len()).collect(),
                &part_of_key,
            );
            results.push(merged.map_err(|error| error.with_command(&request.name())));
            taken = units.end;
        }
        results.extend(of_units);
        results
    }
}
