//! Replication groups without Sentinel.

use keyway::{Address, ReplicationClient, Value};
use keyway_testkit::{Group, Proxy};

use super::*;
use crate::cluster::address;

async fn caller(url: String, replicas: usize) -> Caller {
    let redis: Client = ReplicationClient::connect(url).await.unwrap().into();
    crate::failover::drills::until_fit(&redis, replicas).await;
    Caller::new(redis).await
}

async fn two_groups(ours: usize, theirs: usize) -> (Group, Group) {
    let options = servers();
    tokio::join!(options.group(ours), options.group(theirs))
}

#[tokio::test]
async fn writes_wait_for_our_replica_when_a_dead_replicas_address_leads_to_another_group() {
    let try_with = async |seeds: fn(&Group) -> String| {
        let (ours, theirs) = two_groups(2, 1).await;
        let caller = caller(seeds(&ours), 2).await;
        ours.primary().kill();
        let _reused = Proxy::in_place_of(&ours.replica(0), theirs.replica(0).addr()).await;
        caller.is_held_for(Duration::from_secs(3)).await;
        ours.replica(1).promote().await;
        caller.until_writes_reach(&ours.replica(1)).await;
        assert_untouched(&theirs.nodes()).await;
    };
    tokio::join!(
        try_with(Group::url),
        try_with(Group::seeds_url),
        try_with(|group| group.replica(0).url())
    );
}

#[tokio::test]
async fn another_groups_primary_at_our_primarys_learned_address_is_no_restart() {
    let try_with = async |our_replicas_can_sync: bool| {
        let (ours, theirs) = two_groups(2, 1).await;
        let caller =
            caller(format!("{},{}", ours.replica(0).url(), ours.replica(1).addr()), 2).await;
        forbid_resync(&ours.replica(0)).await;
        if !our_replicas_can_sync {
            forbid_resync(&ours.replica(1)).await;
        }
        let _reused = Proxy::in_place_of(&ours.primary(), theirs.primary().addr()).await;
        // Longer than a restarted primary ever waits.
        caller.is_held_for(Duration::from_secs(12)).await;
        ours.replica(0).promote().await;
        caller.until_writes_reach(&ours.replica(0)).await;
        assert_untouched(&theirs.nodes()).await;
    };
    tokio::join!(try_with(false), try_with(true));
}

#[tokio::test]
async fn a_replica_that_has_copied_a_stranger_does_not_vouch_for_it() {
    let try_with = async |seed: usize, link_breaks: bool| {
        let (ours, theirs) = two_groups(2, 1).await;
        let caller = caller(ours.replica(seed).url(), 2).await;
        let (intact, copy) = (ours.replica(0), ours.replica(1));
        forbid_resync(&intact).await;
        let _reused = Proxy::in_place_of(&ours.primary(), theirs.primary().addr()).await;
        copy.catch_up_with(&theirs.primary()).await;
        if link_breaks {
            forbid_resync(&copy).await;
            copy.call(["CLIENT", "KILL", "TYPE", "master"]).await;
        }
        caller.is_held_for(Duration::from_secs(12)).await;
        intact.promote().await;
        caller.until_writes_reach(&intact).await;
        assert_untouched(&theirs.nodes()).await;
    };
    tokio::join!(try_with(1, false), try_with(0, true));
}

#[tokio::test]
async fn a_stranger_that_hides_its_identity_gets_nothing() {
    let (ours, theirs) = two_groups(1, 0).await;
    theirs.primary().call(["ACL", "SETUSER", "default", "-info"]).await;
    let caller = caller(ours.replica(0).url(), 1).await;
    forbid_resync(&ours.replica(0)).await;
    let _reused = Proxy::in_place_of(&ours.primary(), theirs.primary().addr()).await;
    caller.is_held_for(Duration::from_secs(2)).await;
    assert_untouched(&theirs.nodes()).await;
}

#[tokio::test]
async fn a_handle_to_a_node_does_not_follow_its_address_to_a_stranger() {
    let (ours, theirs) = two_groups(1, 0).await;
    let redis = caller(ours.url(), 1).await.redis;
    let at: Address = address(&ours.replica(0));
    let (_, handle) = redis.nodes().into_iter().find(|(node, _)| *node == at).unwrap();
    // The same process is still reached after it has left the group.
    ours.replica(0).promote().await;
    eventually("it has left", async || redis.topology().members().count() == 1).await;
    assert_eq!(handle.incr("n").await.unwrap(), 1);

    let _reused = Proxy::in_place_of(&ours.replica(0), theirs.primary().addr()).await;
    handle.run::<Value>(cmd("PING")).timeout(BRIEFLY).await.unwrap_err();
    let error = handle.incr("n").timeout(BRIEFLY).await.unwrap_err();
    assert_eq!(error.outcome(), Outcome::NotApplied);
    assert_untouched(&theirs.nodes()).await;
    // An address that the user names, and that is not the deployment's, is the user's to judge.
    assert_eq!(redis.on_node(&at).incr("n").await.unwrap(), 1);
}

#[tokio::test]
async fn a_primary_that_restarts_empty_at_a_learned_address_is_followed() {
    let group = servers().group(1).await;
    let caller = caller(group.replica(0).url(), 1).await;
    group.primary().restart_empty().await;
    caller.until_writes_reach(&group.primary()).await;
}

#[tokio::test]
async fn a_group_that_is_rebuilt_behind_every_seed_is_followed() {
    let (old, new) = two_groups(1, 1).await;
    let seed = Proxy::start(old.replica(0).addr()).await;
    let caller = caller(seed.url(), 1).await;
    seed.repoint(new.replica(0).addr());
    old.nodes().iter().for_each(Node::kill);
    let write = caller.redis.incr("n").idempotent().timeout(Duration::from_secs(25));
    assert_eq!(write.await.unwrap(), 1);
    assert_eq!(new.primary().call(["GET", "n"]).await, "1");
}

#[tokio::test]
async fn a_stranger_at_one_seed_is_used_only_after_a_long_absence_and_until_ours_returns() {
    let (ours, theirs) = two_groups(1, 0).await;
    let caller = caller(ours.seeds_url(), 1).await;
    let _reused = Proxy::in_place_of(&ours.replica(0), theirs.primary().addr()).await;
    ours.primary().freeze();
    eventually("the silence is noticed", async || caller.redis.refresh().await.is_err()).await;
    tokio::time::sleep(Duration::from_secs(20)).await;
    assert!(!caller.try_everything().await);
    assert_untouched(&theirs.nodes()).await;
    caller.until_writes_reach(&theirs.primary()).await;

    ours.primary().thaw();
    caller.until_writes_reach(&ours.primary()).await;
}
