//! What 32 busy tasks see of each fault, under default settings.

use keyway::Outcome;
use keyway_testkit::{Binary, Group, Node};

use super::{
    PATIENT,
    drills::{self, Drill},
    load::TASKS,
};

#[track_caller]
fn assert_unnoticed(Drill { tally, applied, replica_reads, .. }: Drill) {
    assert!(tally.errors.is_empty(), "{:?}", tally.errors);
    assert_eq!((tally.stale, applied), (0, tally.acknowledged));
    assert!(replica_reads > 0);
}

#[tokio::test]
async fn a_killed_replica_causes_no_error() {
    assert_unnoticed(drills::lose_replica(Node::kill).await);
}

#[tokio::test]
async fn a_frozen_replica_causes_no_error() {
    assert_unnoticed(drills::lose_replica(Node::freeze).await);
}

#[tokio::test]
async fn a_planned_failover_loses_and_repeats_no_write() {
    let drill = drills::planned_failover().await;
    if !Binary::current().is_dragonfly() {
        return assert_unnoticed(drill);
    }
    // The old primary exits, which can cut off the reply to a write.
    let Drill { tally, applied, .. } = drill;
    assert!(
        tally.errors.iter().all(|error| error.outcome() == Outcome::Unknown),
        "{:?}",
        tally.errors
    );
    assert!((tally.acknowledged..=tally.acknowledged + tally.unknown).contains(&applied));
    assert_eq!(tally.stale, 0);
}

#[tokio::test]
async fn no_write_goes_to_an_old_primary_that_comes_back_empty() {
    let Drill { tally, applied, misdirected, resumed, .. } =
        drills::crash_promote_and_return().await;
    assert_eq!(misdirected, 0);
    assert!(resumed.is_some() && applied <= tally.acknowledged + tally.unknown);
    assert!(tally.unknown <= TASKS as u64, "only a write in flight has an unknown outcome");
}

#[tokio::test]
async fn writes_resume_after_a_sentinel_failover() {
    let Drill { tally, applied, resumed, .. } = drills::sentinel_failover().await;
    assert!(resumed.is_some() && applied <= tally.acknowledged + tally.unknown);
    assert!(tally.unknown <= TASKS as u64, "only a write in flight has an unknown outcome");
}

#[tokio::test]
async fn no_read_is_stale_while_replicas_lag_by_up_to_two_seconds() {
    assert_unnoticed(drills::lagging_replicas().await);
}

#[tokio::test]
async fn replicas_serve_most_reads_of_a_mixed_load_for_few_probes() {
    let mix = drills::uniform_mix(&Group::start(2).await, PATIENT, 128_000).await;
    assert!(mix.replica_share >= 0.9, "{}", mix.replica_share);
    assert!(mix.probe_share < 0.125, "{}", mix.probe_share);
}
