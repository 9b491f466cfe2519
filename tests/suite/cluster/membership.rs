//! Nodes join, leave and change their addresses.

use keyway_testkit::{Binary, Cluster, Options, Proxy, eventually, slot_of};

use super::{
    address, connect, is_dragonfly, learns_of,
    load::{Load, tags},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_joins_and_leaves_under_load() {
    let cluster = Cluster::start(2, 0).await;
    let redis = connect(&cluster.url(), "").await;
    let load = Load::start(&redis, "count", &tags(4)).await;
    let home = cluster.owner("tag0").await;

    let newcomer = cluster.add_primary().await;
    cluster.move_slot(slot_of("tag0"), &newcomer).await;
    learns_of(&redis, &newcomer).await;
    load.advances().await;
    assert!(newcomer.calls("incr").await > 0);

    cluster.move_slot(slot_of("tag0"), &home).await;
    load.advances().await;
    cluster.remove_node(&newcomer).await;
    let is_known = || redis.topology().members().any(|it| *it.address() == address(&newcomer));
    eventually("the client forgets the node", async || !is_known()).await;
    redis.ping().await.unwrap();
    load.finish().await;
}

#[tokio::test]
async fn when_every_address_changes_the_seed_is_resolved_again() {
    let (old, new) = tokio::join!(Cluster::start(2, 0), Cluster::start(2, 0));
    let seed = Proxy::start(old.node(0).addr()).await;
    let redis = connect(&seed.url(), "").await;
    let keys = tags(20);
    redis.mset(keys.iter().map(|key| (key, "old"))).await.unwrap();
    connect(&new.url(), "").await.mset(keys.iter().map(|key| (key, "new"))).await.unwrap();

    old.nodes().iter().for_each(|node| node.kill());
    seed.repoint(new.node(0).addr());
    assert_eq!(redis.mget::<String>(&keys).await.unwrap(), vec![Some("new".into()); 20]);
}

#[tokio::test]
async fn every_form_of_address_is_followed() {
    let mut forms = vec![Options::new()];
    if !is_dragonfly() {
        forms = vec![Options::new().ipv6()];
    }
    if !is_dragonfly() && Binary::current().at_least(7, 0) {
        let prefer = |form| Options::new().config("cluster-preferred-endpoint-type", form);
        // Without a name, "hostname" is announced as "?".
        forms.extend([prefer("unknown-endpoint"), prefer("hostname")]);
        forms.push(prefer("hostname").config("cluster-announce-hostname", "localhost"));
    }
    let follow = async |options: &Options| {
        let cluster = options.cluster(2, 0).await;
        let redis = connect(&cluster.url(), "scan_interval=1h").await;
        redis.mset(tags(20).iter().map(|key| (key, 1))).await.unwrap();
        assert_eq!(cluster.errors("MOVED").await, 0);
        let target = cluster.non_owner("tag0").await;
        if is_dragonfly() {
            cluster.move_slot(slot_of("tag0"), &target).await;
            redis.incr("tag0").await.unwrap();
        } else {
            let migration = cluster.begin_migration(slot_of("tag0"), &target).await;
            migration.move_key("tag0").await;
            redis.incr("tag0").await.unwrap();
            assert_eq!(crate::scans::drain(redis.scan::<String>()).await.len(), 20);
            migration.finish().await;
        }
        assert_eq!(redis.incr("tag0").await.unwrap(), 3);
        assert_eq!((cluster.errors("MOVED").await, redis.dbsize().await.unwrap()), (1, 20));
    };
    futures::future::join_all(forms.iter().map(follow)).await;
}

#[tokio::test]
async fn keys_count_while_they_arrive_at_a_primary_that_has_no_slot_yet() {
    let cluster = Options::new().redis_or_valkey().cluster(2, 0).await;
    let redis = connect(&cluster.url(), "").await;
    redis.mset([("{t}moved", 1), ("{t}stays", 1)]).await.unwrap();
    let newcomer = cluster.add_primary().await;
    let migration = cluster.begin_migration(slot_of("t"), &newcomer).await;
    migration.move_key("{t}moved").await;
    assert_eq!(redis.dbsize().await.unwrap(), 2);
    assert_eq!(redis.keys::<String>("*").await.unwrap().len(), 2);
    redis.flushall().await.unwrap();
    assert_eq!(newcomer.call(["DBSIZE"]).await.int(), 0);
}
