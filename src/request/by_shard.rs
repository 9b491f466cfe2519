//! Splits what is left of a job by shard. A job's rounds wait for all their replies, and meanwhile
//! its unsent writes keep later ones waiting. A silent shard must not do that to a healthy one.

use std::mem::take;

use foldhash::HashMap;

use super::in_flight::Progress;
use super::plan::Plan;
use super::unit::Unit;
use crate::node::RoutingTable;

pub(super) struct ShardPart<'a> {
    pub(super) plan: Plan<'a>,
    pub(super) progress: Progress,
    /// Where each of its units was in the whole.
    pub(super) places: Vec<usize>,
}

/// Moves the unfinished units into parts that have no slot in common. Changes nothing if there would
/// be only one, or if a unit has no key and so has to keep its order with all the others.
pub(super) fn split_by_shard<'a>(
    table: &RoutingTable,
    plan: &mut Plan<'a>,
    progress: &mut Progress,
) -> Option<Vec<ShardPart<'a>>> {
    if !table.is_clustered() || plan.units.len() < 2 {
        return None;
    }
    let (part_of_slot, count) = assign_slots(table, plan, progress).filter(|it| it.1 > 1)?;
    let part =
        |_| ShardPart { plan: plan.blank(), progress: Progress::default(), places: Vec::new() };
    let mut parts = Vec::from_iter((0..count).map(part));
    let mut moved = vec![(0, 0); plan.units.len()];
    for (place, unit) in plan.units.iter_mut().enumerate().filter(|(_, it)| it.result.is_none()) {
        let number = part_of_slot[&unit.slot];
        let ShardPart { plan: own, places, .. } = &mut parts[number];
        moved[place] = (number, places.len());
        own.units.push(Unit { retries: unit.retries.take(), ..Unit::new(places.len(), unit.slot) });
        let request = &mut plan.requests[unit.requests.start];
        own.requests.push(std::mem::replace(request, request.name_only()));
        places.push(place);
    }

    let Progress { unsent, in_flight, again } = take(progress);
    let renumber = |units: &mut [usize]| {
        let number = moved[units[0]].0;
        units.iter_mut().for_each(|unit| *unit = moved[*unit].1);
        number
    };
    for (number, unit) in unsent.into_iter().map(|unit| moved[unit]) {
        parts[number].progress.unsent.push_back(unit);
    }
    for (number, unit) in again.into_iter().map(|unit| moved[unit]) {
        parts[number].progress.again.push(unit);
    }
    for mut sent in in_flight.awaited {
        parts[renumber(&mut sent.0.units)].progress.in_flight.awaited.push(sent);
    }
    for mut sent in in_flight.answered {
        parts[renumber(&mut sent.0.units)].progress.in_flight.answered.push(sent);
    }
    Some(parts)
}

/// The number of each slot's part, and how many parts there are. A batch in flight stays whole.
fn assign_slots(
    table: &RoutingTable,
    plan: &Plan<'_>,
    progress: &mut Progress,
) -> Option<(HashMap<Option<u16>, usize>, usize)> {
    let open = || plan.units.iter().filter(|unit| unit.result.is_none());
    if open().any(|unit| plan.requests[unit.requests.start].keys.is_empty()) {
        return None;
    }
    let (mut part_of_slot, mut part_of_shard) = (HashMap::default(), HashMap::default());
    let mut by_owner = |slot| {
        let (shard, next) = (table.shard_or_any(slot).map(std::ptr::from_ref), part_of_shard.len());
        *part_of_shard.entry(shard).or_insert(next)
    };
    for batch in progress.in_flight.batches() {
        let number = by_owner(plan.units[batch.units[0]].slot);
        for &unit in &batch.units {
            if *part_of_slot.entry(plan.units[unit].slot).or_insert(number) != number {
                return None;
            }
        }
    }
    open()
        .for_each(|unit| _ = part_of_slot.entry(unit.slot).or_insert_with(|| by_owner(unit.slot)));
    Some((part_of_slot, part_of_shard.len()))
}
