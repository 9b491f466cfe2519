//! Picks the units that can go out together, and groups them by server.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::batch::NodeBatches;
use super::order::Overtaking;
use super::plan::Plan;
use super::route::{Route, Router};
use super::scope::ReplicaPolicy;
use super::script::introduce_script;
use crate::Error;
use crate::command::Flags;
use crate::connection::{OnStall, Routing};
use crate::time::FOR_EVER;

#[derive(Default)]
pub(super) struct Round {
    pub(super) batches: NodeBatches,
    /// The units that have nowhere to go, and why.
    pub(super) unroutable: Vec<(usize, Error)>,
}

/// Takes as many units from the front of `todo` as can go at once.
pub(super) fn next_round(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    todo: &mut VecDeque<usize>,
) -> Round {
    let (table, turn) = (router.registry().table(), fastrand::usize(..));
    // A slot that has moved since takes its older writes to other replicas.
    let epoch = if plan.began.0 == table.version() { plan.began.1 } else { u64::MAX };
    let mut overtaking =
        (table.is_clustered() && todo.len() > 1).then(|| Overtaking::new(plan.slot_migrating));
    let (mut round, mut kind, is_alone) = (Round::default(), None, todo.len() == 1);
    while let Some(&index) = todo.front() {
        let unit = &plan.units[index];
        let requests = unit.of(&plan.requests);
        if overtaking.as_mut().is_some_and(|overtaking| !overtaking.admit(requests)) {
            break;
        }
        // A WAIT goes once all before it is settled, and with nothing but its own fan-out.
        let is_wait = requests.first().is_some_and(|first| first.flags.contains(Flags::CONFIRMS));
        let own_kind = is_wait.then_some(unit.requests.start);
        if *kind.get_or_insert(own_kind) != own_kind {
            break;
        }
        let earlier = unit.retries.as_deref();
        let policy = match plan.policy {
            ReplicaPolicy::Any => earlier.map(|earlier| earlier.policy).unwrap_or_default(),
            of_job => of_job,
        };
        let named = match router.scope.exclusive() {
            Some(own) => Some(own.lease.target().clone()),
            None => unit.named_node().map(|address| router.target_at(&table, address)),
        };
        let route = (named.as_ref().map(Route::to))
            .or_else(|| plan.cursor_owner?.route(&table, policy))
            .or_else(|| router.route(&table, unit.slot, requests, policy, epoch, || turn));
        let Some(route) = route else {
            let cause = earlier.filter(|_| policy == ReplicaPolicy::ReplicasOnly);
            let cause = cause.and_then(|earlier| earlier.cause.clone());
            let cause = cause.unwrap_or_else(|| router.unroutable(&table, unit.slot));
            round.unroutable.push((index, cause));
            todo.pop_front();
            continue;
        };
        let batch = round.batches.to(route);
        if batch.size >= router.config().max_queued_bytes {
            break;
        }
        todo.pop_front();
        let routing = match unit.named_node() {
            _ if unit.is_asking() => Routing::Asked,
            None if named.is_none() => route.routing(&table, unit.slot),
            _ => Routing::Named,
        };
        let fallback = route.fallback(earlier.is_some_and(|earlier| earlier.has_stalled));
        batch.add(index, OnStall::of(unit.flags(&plan.requests), fallback), routing);
        for request in &mut plan.requests[unit.requests.clone()] {
            // Several units have their scripts loaded ahead of them.
            if is_alone && request.flags.contains(Flags::WRITE | Flags::SCRIPT) {
                introduce_script(route.target, request);
            }
            batch.size += request.args.size();
            if let Some(block) = request.block().filter(|_| !unit.atomic) {
                batch.blocks = true;
                if block < FOR_EVER && earlier.is_some_and(|earlier| earlier.cause.is_some()) {
                    let left = plan.block_ends.saturating_duration_since(Instant::now());
                    request.shorten_block(block.min(left));
                }
            }
        }
    }
    round
}
