//! Checks a history against the promises in `docs/guarantees.md`, by their numbers.
//!
//! Promises 1, 7 and 10 are checked as things happen, 8 by the runner, and 13 by its own schedules.

use std::collections::BTreeMap;
use std::time::Duration;

use keyway::Outcome;

use crate::history::{Ending, Operation};
use crate::world::{SECRET, World};

/// A refresh, over the longest link, shows within this time that a replica has become unfit.
const NOTICED_WITHIN: Duration = Duration::from_secs(3);

/// Timers count in milliseconds.
const ROUNDING: Duration = Duration::from_millis(5);

pub fn check(world: &mut World, log: &str) {
    let operations = &world.history.operations;
    let mut broken: Vec<_> = (operations.iter().enumerate())
        .filter_map(|(id, it)| {
            check_one(it).map(|(promise, how)| (promise, format!("#{id} {how}")))
        })
        .collect();
    broken.extend(late_writes(world).map(|how| (11, how)));
    broken.extend(reordered_writes(operations).map(|how| (12, how)));
    broken.extend(log.lines().find(|line| line.contains(SECRET)).map(|line| (9, line.into())));
    broken.into_iter().for_each(|(promise, how)| world.history.broke(promise, how));
}

fn check_one(it: &Operation) -> Option<(u8, &'static str)> {
    let failure = match &it.ended {
        Some((_, Ending::Failed(outcome, text))) => Some((*outcome, text)),
        _ => None,
    };
    let is_known_unfit = |since| it.started > since + NOTICED_WITHIN;
    Some(match () {
        () if it.writes && !it.is_idempotent && it.runs.len() > 1 => (2, "ran twice"),
        () if it.writes
            && !it.runs.is_empty()
            && failure.is_some_and(|it| it.0 == Outcome::NotApplied) =>
        {
            (2, "ran, and is said not to have")
        }
        () if it.success().is_some_and(|run| run.is_stale) => (3, "missed its client's write"),
        () if it.runs.iter().any(|run| run.unfit_since.is_some_and(is_known_unfit)) => {
            (4, "went to an unfit replica")
        }
        () if it.writes && it.runs.iter().any(|run| run.on_impostor) => (5, "went to an impostor"),
        () if it.latency().is_none_or(|time| time > it.timeout + ROUNDING) => (6, "ended late"),
        () if failure.is_some_and(|(_, text)| text.contains(SECRET)) => {
            (9, "has a secret in its error")
        }
        () => return None,
    })
}

/// Writes that ran from a socket that had been given up, after a later call had run on that server.
fn late_writes(world: &World) -> impl Iterator<Item = String> {
    let operations = &world.history.operations;
    let writes = operations.iter().enumerate().filter(|(_, it)| it.writes);
    let runs = writes.flat_map(|(id, it)| it.runs.iter().map(move |run| (id, run)));
    runs.filter_map(move |(id, late)| {
        let socket = &world.sockets[late.socket];
        let given_up = socket.given_up.filter(|&at| at < late.at)?;
        let later = operations.iter().position(|it| {
            let ran_before =
                |run: &crate::history::Run| run.process == late.process && run.order < late.order;
            it.client == socket.client
                && it.started > given_up
                && it.success().is_some_and(ran_before)
        })?;
        Some(format!("#{id} ran after #{later}"))
    })
}

/// Successful writes that ran after one to the same key that their client started later.
fn reordered_writes(operations: &[Operation]) -> impl Iterator<Item = String> {
    let mut last = BTreeMap::new();
    operations.iter().enumerate().filter(|(_, it)| it.writes).filter_map(move |(id, it)| {
        let order = it.success()?.order;
        let (earlier, its_order) = last.insert((it.client, it.key), (id, order))?;
        (its_order > order).then(|| format!("#{earlier} ran after #{id}"))
    })
}
