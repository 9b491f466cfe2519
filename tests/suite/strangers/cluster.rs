//! Two clusters.

use keyway_testkit::{Cluster, Proxy, slot_of};

use super::*;

async fn two_clusters(shards: usize, replicas: usize) -> (Cluster, Cluster) {
    let options = servers();
    tokio::join!(options.cluster(shards, replicas), options.cluster(1, 0))
}

async fn caller(url: String) -> Caller {
    Caller::new(Client::connect(url).await.unwrap()).await
}

#[tokio::test]
async fn another_clusters_node_at_a_dead_primarys_address_gets_nothing() {
    let try_with = async |options: &str, rules: &str| {
        let (ours, theirs) = two_clusters(2, 1).await;
        for node in ours.nodes().iter().chain(&theirs.nodes()) {
            node.call(["ACL", "SETUSER", "default"].into_iter().chain(rules.split(' '))).await;
        }
        let owner = ours.owner("t").await;
        let heir = ours.replicas_of(&owner).await.remove(0);
        let caller = caller(format!("{}?{options}", ours.non_owner("t").await.url())).await;
        forbid_resync(&heir).await;
        let _reused = Proxy::in_place_of(&owner, theirs.node(0).addr()).await;
        caller.is_held_for(Duration::from_secs(2)).await;
        // A command that any shard can answer goes to one that is ours.
        caller.redis.publish("news", "still here").timeout(Duration::from_secs(30)).await.unwrap();
        heir.call(["CLUSTER", "FAILOVER", "TAKEOVER"]).await;
        caller.until_writes_reach(&heir).await;
        assert_untouched(&theirs.nodes()).await;
        assert_eq!(theirs.calls("publish").await, 0);
    };
    tokio::join!(
        try_with("read_from=primary", "on"),
        try_with("read_from=replica", "on"),
        try_with("read_from=primary", "-info")
    );
}

#[tokio::test]
async fn a_redirect_to_a_reused_address_is_not_followed() {
    let try_with = async |finish: bool| {
        let (ours, theirs) = two_clusters(2, 0).await;
        let (source, target) = (ours.owner("t").await, ours.non_owner("t").await);
        let redis = Client::connect(format!("{}?scan_interval=1h", source.url())).await.unwrap();
        let migration = ours.begin_migration(slot_of("t"), &target).await;
        if finish {
            migration.finish().await;
        }
        let _reused = Proxy::in_place_of(&target, theirs.node(0).addr()).await;
        let error = redis.incr("{t}").timeout(Duration::from_secs(2)).await.unwrap_err();
        assert!(source.errors(if finish { "MOVED" } else { "ASK" }).await > 0, "{error}");
        assert_untouched(&theirs.nodes()).await;
    };
    tokio::join!(try_with(true), try_with(false));
}

#[tokio::test]
async fn another_cluster_at_one_seed_is_used_only_after_a_long_absence_and_until_ours_returns() {
    let (ours, theirs) = two_clusters(2, 0).await;
    let second = Proxy::start(ours.node(1).addr()).await;
    let caller = caller(format!("{},{}", ours.url(), second.addr())).await;
    let owner = ours.owner("t").await;
    second.repoint(theirs.node(0).addr());
    second.cut_all();

    ours.nodes().iter().for_each(Node::freeze);
    tokio::time::sleep(Duration::from_secs(3)).await;
    ours.nodes().iter().for_each(Node::thaw);
    caller.until_writes_reach(&owner).await;
    assert_untouched(&theirs.nodes()).await;

    ours.nodes().iter().for_each(Node::freeze);
    caller.until_writes_reach(&theirs.node(0)).await;
    ours.nodes().iter().for_each(Node::thaw);
    caller.until_writes_reach(&owner).await;
}

#[tokio::test]
async fn a_cluster_rebuilt_behind_our_seed_is_found_although_another_seed_leads_elsewhere() {
    let options = servers();
    let ((old, new), theirs) = tokio::join!(two_clusters(1, 0), options.cluster(1, 0));
    let (seed, second) =
        (Proxy::start(old.node(0).addr()).await, Proxy::start(theirs.node(0).addr()).await);
    second.swallow();
    let redis = Client::connect(format!("{},{}", seed.url(), second.addr())).await.unwrap();
    second.heal();
    second.cut_all();
    seed.repoint(new.node(0).addr());
    old.node(0).kill();
    assert_eq!(redis.incr("n").timeout(Duration::from_secs(25)).await.unwrap(), 1);
    assert_eq!(new.node(0).call(["GET", "n"]).await, "1");
    assert_untouched(&theirs.nodes()).await;
}
