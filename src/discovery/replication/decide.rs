//! Ends a refresh of a group: holds the election, records its result, and reviews which group is ours.

use tokio::time::Instant;

use super::election::{ElectionResult, PrimaryState, elect};
use super::group::ReplicationGroup;
use super::known::{CurrentPrimary, KnownAddress};
use super::membership::Evidence;
use super::snapshot::GroupSnapshot;
use crate::discovery::probe::ProbeHistory;
use crate::discovery::sentinel::Opinions;
use crate::discovery::trust::Availability;
use crate::topology::{Layout, LayoutUpdate, ShardLayout};

/// Holds an election on the answers of a whole refresh.
pub(crate) fn decide_layout(
    group: &mut ReplicationGroup,
    probes: &ProbeHistory,
    now: Instant,
) -> LayoutUpdate {
    group.note_processes(probes, now);
    let snapshot = GroupSnapshot::take(group, probes, now);
    let (input, claimants) = snapshot.input();
    let verdict = elect(&input);
    let winner = match verdict {
        ElectionResult::Elect(index) => {
            Some(claimants[index]).filter(|&at| snapshot.node(at).is_some())
        }
        ElectionResult::Keep | ElectionResult::Hold => None,
    };
    let kept = group.current.as_ref().filter(|_| verdict == ElectionResult::Keep);
    let primary = winner.and_then(|at| snapshot.node(at)).or(kept.map(|kept| kept.node.clone()));
    let layout = Layout {
        problem: snapshot.problem(&claimants, winner, primary.as_ref()),
        shards: vec![ShardLayout::whole(primary.clone(), snapshot.replicas(winner))],
        ..Layout::default()
    };
    let heirs = claimants.iter().zip(&input.claimants).filter(|(_, claimant)| claimant.is_heir());
    let settled = winner.is_some() && heirs.into_iter().all(|(&at, _)| Some(at) == winner);
    let endorsed = claimants.iter().zip(&input.claimants).filter(|(_, claimant)| claimant.endorsed);
    let endorsed: Vec<_> = endorsed.flat_map(|(&at, _)| snapshot.runs(at)).collect();
    match winner.zip(primary) {
        Some((winner, node)) => {
            let (runs, roles) = (snapshot.runs(winner), snapshot.roles(winner));
            let report = snapshot.report(winner).clone();
            group.confirm(CurrentPrimary { node, runs, report, lost: None }, roles, now);
        }
        None if input.primary_state == PrimaryState::Serving => {}
        None => group.current.iter_mut().for_each(|was| was.lost = was.lost.or(Some(now))),
    }
    for known in
        group.known.values_mut().filter(|it| it.run.is_some_and(|run| endorsed.contains(&run)))
    {
        known.claim.iter_mut().for_each(|claim| claim.endorsed = true);
    }
    group.forget(now);
    let named = group.named().cloned();
    let has_moved = review_trust(group, probes, now);
    LayoutUpdate { layout, settled: settled && !has_moved && group.named() == named.as_ref() }
}

/// Settles which group is ours after the first election, and later moves to another or back if
/// it is time. Says whether it moved, in which case the next election starts afresh.
fn review_trust(group: &mut ReplicationGroup, probes: &ProbeHistory, now: Instant) -> bool {
    let answers: Vec<_> = Evidence { group, probes, now }.answers().collect();
    let (ours, strangers): (Vec<_>, Vec<_>) = answers.into_iter().partition(|it| it.known.trusted);
    let condition = if ours.iter().any(|it| !it.info().is_replica) {
        Availability::Serving
    } else if !ours.is_empty() || group.sentinels.as_ref().is_some_and(Opinions::are_present) {
        Availability::Answering
    } else {
        Availability::Absent
    };
    let members = ours.iter().filter(|it| it.known.role.is_some());
    let members: Vec<_> = members.flat_map(|it| it.runs()).collect();
    let strangers: Vec<_> = match &group.sentinels {
        Some(sentinels) => sentinels.strangers().collect(),
        None => strangers.iter().filter(|it| !it.info().is_replica).map(|it| it.ids()).collect(),
    };
    if let Some(current) = group.current.as_ref().filter(|_| !group.trust.is_established()) {
        group.trust.establish(members.into_iter().chain(current.report.info.replid), now);
    }
    group.weigh_sentinels(now);
    let has_moved = strangers.iter().any(|ids| group.trust.go_back(ids, now))
        || group.trust.review(condition, now).is_some();
    if has_moved {
        group.current = None;
        group.known.values_mut().for_each(|known| *known = KnownAddress::new(known.origin, now));
        group.weigh_sentinels(now);
    }
    has_moved
}
