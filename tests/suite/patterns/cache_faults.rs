//! Cache-aside while Redis fails.

use std::{
    cell::Cell,
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::join_all};
use keyway::{
    ReplicationClient,
    patterns::{CacheAside, Written},
};
use keyway_testkit::{Cluster, Direction, Group, Options, Proxy, Server, eventually};

use super::{Deployment, PATIENT, Row, cached, connect, numbers, versions};

const BUDGET: Duration = Duration::from_millis(100);

async fn until_served(cache: &CacheAside<u64>, key: &str, row: &Row) {
    eventually("the value is served from Redis", async || {
        let loads = row.loads();
        row.through(cache, key).await;
        row.loads() == loads
    })
    .await;
}

#[tokio::test]
async fn under_load_a_frozen_or_killed_server_causes_no_error_and_no_old_value() {
    Deployment::each(async |deployment| {
        let cache = numbers(&deployment.connect().await, BUDGET);
        let rows: Vec<_> =
            (0..4).map(|n| (format!("{{t}}{n}"), Row::new(0), Cell::new(0))).collect();
        let (done, deferred, hits) = (Cell::new(false), Cell::new(0), Cell::new(0));
        let writers = rows.iter().map(async |(key, row, last_put)| {
            while !done.get() {
                let value = row.value.fetch_add(1, SeqCst) + 1;
                let written = cache.put(key, &value).await.unwrap();
                last_put.set(value);
                deferred.set(deferred.get() + u32::from(written == Written::Deferred));
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
        });
        let readers = rows.iter().cycle().take(16).map(async |(key, row, last_put)| {
            while !done.get() {
                let (floor, loads) = (last_put.get(), row.loads());
                let value = row.through(&cache, key).await;
                assert!(value >= floor, "served {value} after the put of {floor}");
                hits.set(hits.get() + u32::from(row.loads() == loads));
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        let more = async |count: &Cell<u32>| {
            let goal = count.get() + 100;
            eventually("the load goes on", async || count.get() > goal).await;
        };
        let faults = async {
            let node = deployment.owner("c:{t}").await;
            let recovered = async || {
                until_served(&cache, "{t}witness", &Row::new(0)).await;
                more(&hits).await;
            };
            recovered().await;
            node.save().await;
            node.freeze();
            more(&deferred).await;
            node.thaw();
            recovered().await;
            node.kill();
            more(&deferred).await;
            match deployment {
                Deployment::Clustered(cluster) => cluster.restart(&node).await,
                _ => node.restart_from_snapshot().await,
            }
            recovered().await;
            done.set(true);
        };
        tokio::join!(join_all(writers), join_all(readers), faults);
    })
    .await;
}

#[tokio::test]
async fn the_breaker_spares_calls_the_wait_and_only_for_the_shard_that_failed() {
    let cluster = Cluster::start(3, 0).await;
    let cache = numbers(&connect(cluster.url()).await, Duration::from_secs(1));
    let (sick, well) = (cluster.owner("c:sick").await, cluster.non_owner("c:sick").await);
    let elsewhere = cluster.key_on(&well, "c:").await;
    let row = Row::new(1);
    until_served(&cache, &elsewhere[2..], &row).await;

    sick.freeze();
    join_all((0..3).map(|_| row.through(&cache, "sick"))).await;
    let at_once = cache.get_or_load("sick", async || Ok::<_, ()>(2)).now_or_never();
    assert_eq!(at_once, Some(Ok(2)));
    assert_eq!(cache.put("sick", &2).now_or_never().unwrap().unwrap(), Written::Deferred);
    until_served(&cache, &elsewhere[2..], &row).await;

    sick.thaw();
    until_served(&cache, "sick", &Row::new(2)).await;
}

#[tokio::test]
async fn failed_and_cancelled_writes_are_made_good_for_every_process() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let here = numbers(&connect(format!("{}?direct=true", proxy.url())).await, BUDGET);
    let there = numbers(&connect(server.url()).await, PATIENT);
    let keys = ["put", "invalidated", "cancelled"];
    for key in keys {
        there.put(key, &1).await.unwrap();
    }
    proxy.swallow();
    assert!(here.put("cancelled", &2).now_or_never().is_none());
    assert_eq!(here.put("put", &2).await.unwrap(), Written::Deferred);
    assert_eq!(here.invalidate("invalidated").await.unwrap(), Written::Deferred);
    assert_eq!(cached(&there, "put").await, Some(1));
    proxy.heal();
    proxy.cut_all();
    for key in keys {
        eventually("the entry is emptied", async || cached(&there, key).await.is_none()).await;
        assert_eq!(cached(&here, key).await, None);
    }
}

#[tokio::test]
async fn a_deferred_invalidation_reaches_a_server_that_is_slower_than_the_budget() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let here = numbers(&connect(format!("{}?direct=true", proxy.url())).await, BUDGET / 10);
    let there = numbers(&connect(server.url()).await, PATIENT);
    there.put("k", &1).await.unwrap();
    proxy.delay(Direction::Replies, BUDGET / 2);
    join_all((0..3).map(|_| cached(&here, "other"))).await;
    assert_eq!(here.invalidate("k").await.unwrap(), Written::Deferred);
    eventually("the entry is emptied", async || cached(&there, "k").await.is_none()).await;
}

#[tokio::test]
async fn a_dead_shard_holds_up_no_deferred_invalidation_for_another() {
    // The frozen shard must not take the whole cluster down, however slow the machine is.
    let options = Options::new().redis_or_valkey().config("cluster-node-timeout", 600_000);
    let cluster = options.cluster(3, 0).await;
    let here = numbers(&connect(cluster.url()).await, BUDGET);
    let well = cluster.non_owner("c:{sick}").await;
    let key = cluster.key_on(&well, "c:").await;
    numbers(&connect(cluster.url()).await, PATIENT).put(&key[2..], &1).await.unwrap();
    cluster.owner("c:{sick}").await.freeze();
    for n in 0..1000 {
        here.invalidate(format!("{{sick}}{n}")).await.unwrap();
    }
    well.freeze();
    join_all((0..3).map(|_| cached(&here, &key[2..]))).await;
    assert_eq!(here.invalidate(&key[2..]).await.unwrap(), Written::Deferred);
    well.thaw();
    let emptied = async || !well.call(["GET", &key]).await.text().contains('$');
    eventually("the entry is emptied", emptied).await;
}

#[tokio::test]
async fn refused_invalidations_are_retried_a_few_at_a_time_and_all_sent_in_the_end() {
    let server = Options::new().redis_or_valkey().server().await;
    let here = numbers(&connect(server.url()).await, PATIENT);
    let keys: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    join_all(keys.iter().map(|key| here.put(key, &1))).await;
    server.call(["ACL", "SETUSER", "default", "-@write"]).await;
    for written in join_all(keys.iter().map(|key| here.invalidate(key))).await {
        assert_eq!(written.unwrap(), Written::Deferred);
    }
    let started = Instant::now();
    server.reset_counters().await;
    let retried = async || server.calls("evalsha").await > 3 && started.elapsed().as_secs() > 0;
    eventually("they have been retried for a while", retried).await;
    let scripts = server.calls("evalsha").await;
    assert!(scripts <= 20 * (started.elapsed().as_secs() + 1), "{scripts} scripts");

    server.call(["ACL", "SETUSER", "default", "+@all"]).await;
    let there = numbers(&connect(server.url()).await, PATIENT);
    for key in &keys {
        eventually("the entry is emptied", async || cached(&there, key).await.is_none()).await;
    }
}

#[tokio::test]
async fn more_deferred_invalidations_than_fit_in_memory_all_reach_other_processes() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let cache = async |url, budget| {
        let builder = CacheAside::builder(&connect(url).await, "[c]*:");
        builder.budget(budget).last_write_wins().build().unwrap()
    };
    let here = cache(format!("{}?direct=true", proxy.url()), BUDGET).await;
    let there = cache(server.url(), PATIENT).await;
    // The long keys push the short ones out of the record, and do not fit in it themselves.
    let keys: Vec<_> = (0..50).map(|n| n.to_string()).collect();
    join_all(keys.iter().map(|key| there.put(key, &1))).await;
    proxy.swallow();
    join_all((0..3).map(|_| cached(&here, "other"))).await;
    let long = "x".repeat(256 << 10);
    for key in keys.iter().cloned().chain((0..100).map(|n| format!("{{{n}}}{long}"))) {
        assert_eq!(here.invalidate(key).await.unwrap(), Written::Deferred);
    }
    proxy.heal();
    proxy.cut_all();
    for key in &keys {
        eventually("the entry is emptied", async || cached(&there, key).await.is_none()).await;
    }
}

#[tokio::test]
async fn a_put_that_timed_out_and_arrives_late_does_not_replace_a_newer_one() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(format!("{}?direct=true&watchdog=2m&stall_timeout=1m", proxy.url())).await;
    let there = numbers(&connect(server.url()).await, PATIENT);
    there.put("k", &0).await.unwrap();
    redis.ready().await.unwrap();
    proxy.pause(Direction::Requests);
    assert_eq!(numbers(&redis, BUDGET).put("k", &1).await.unwrap(), Written::Deferred);
    there.put("k", &2).await.unwrap();
    server.reset_counters().await;
    proxy.resume(Direction::Requests);
    eventually("the late put arrives", async || server.calls("evalsha").await > 0).await;
    redis.ready().await.unwrap();
    assert_eq!(Row::new(2).through(&there, "k").await, 2);
}

#[tokio::test]
async fn a_confirmed_put_that_redis_then_loses_is_not_undone_here() {
    let server = Server::start().await;
    let redis = connect(server.url()).await;
    let (plain, versioned) = (numbers(&redis, PATIENT), versions(&redis, PATIENT));
    plain.put("plain", &1).await.unwrap();
    server.save().await;
    assert_eq!(plain.put("plain", &2).await.unwrap(), Written::Applied);
    assert_eq!(versioned.put("versioned", &2).await.unwrap(), Written::Applied);
    server.kill();
    server.restart_from_snapshot().await;

    assert_eq!(cached(&numbers(&redis, PATIENT), "plain").await, Some(1));
    assert_eq!(cached(&plain, "plain").await, None);
    assert_eq!(versions(&redis, PATIENT).put("versioned", &1).await.unwrap(), Written::Applied);
    assert_eq!(cached(&versioned, "versioned").await, None);
    assert_eq!(versioned.put("versioned", &1).await.unwrap(), Written::Superseded);
}

#[tokio::test]
async fn a_lagging_replica_never_hides_a_put_even_with_eventual_consistency() {
    let group = Group::start(1).await;
    let link = group.proxy_link(&group.replica(0)).await;
    let url = format!("{}?consistency=eventual&max_lag=10m", group.url());
    let redis = ReplicationClient::connect(url).await.unwrap();
    let cache = numbers(&redis, PATIENT);
    cache.put("k", &1).await.unwrap();
    group.sync().await;
    link.pause(Direction::Replies);
    cache.put("k", &2).await.unwrap();
    eventually("the replica answers the read", async || {
        let before = group.replica(0).calls("get").await;
        assert_eq!(cached(&cache, "k").await, Some(2));
        group.replica(0).calls("get").await > before
    })
    .await;
}
