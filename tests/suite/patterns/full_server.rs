//! The patterns on a server that has reached `maxmemory` and evicts nothing.

use std::time::Duration;

use futures::FutureExt;
use keyway::{
    Script, cmd,
    patterns::{Balancer, Consumer, Lock, Site, Written},
};
use keyway_testkit::eventually;
use tokio::time::timeout;

use super::{HOUR, PATIENT, Row, cached, connect, fill_up, fillable, make_room, numbers, versions};
use crate::log::Log;

#[tokio::test]
async fn an_invalidation_and_a_put_empty_the_entry_for_every_process() {
    let server = fillable().await;
    let here = numbers(&connect(server.url()).await, PATIENT);
    let there = numbers(&connect(server.url()).await, PATIENT);
    for key in ["invalidated", "put", "kept"] {
        there.put(key, &1).await.unwrap();
    }
    fill_up(&server).await;
    let log = Log::capture();
    assert_eq!(here.invalidate("invalidated").await.unwrap(), Written::Applied);
    assert_eq!(here.put("put", &2).await.unwrap(), Written::Applied);
    log.assert_one_warning("OOM");
    assert_eq!((cached(&there, "invalidated").await, cached(&there, "put").await), (None, None));
    assert_eq!(cached(&here, "kept").await, Some(1));
}

#[tokio::test]
async fn a_cache_without_versions_adds_no_key() {
    let server = fillable().await;
    let cache = numbers(&connect(server.url()).await, PATIENT);
    fill_up(&server).await;
    assert_eq!(cache.invalidate("invalidated").await.unwrap(), Written::Applied);
    assert_eq!(cache.put("put", &1).await.unwrap(), Written::Applied);
    assert_eq!(Row::new(1).through(&cache, "loaded").await, 1);
    assert_eq!(server.call(["DBSIZE"]).await.int(), 0);
}

#[tokio::test]
async fn a_version_that_was_put_still_bars_an_older_one_once_there_is_room() {
    let server = fillable().await;
    let redis = connect(server.url()).await;
    let fresh = || versions(&redis, PATIENT);
    fresh().put("present", &1).await.unwrap();
    for key in ["present", "absent"] {
        fill_up(&server).await;
        assert_eq!(fresh().put(key, &3).await.unwrap(), Written::Applied);
        make_room(&server).await;
        assert_eq!(fresh().put(key, &2).await.unwrap(), Written::Superseded);
    }
}

#[tokio::test]
async fn a_held_lock_is_extended() {
    let server = fillable().await;
    let lock = Lock::new(&connect(server.url()).await, "l").lease(Duration::from_secs(6));
    let guard = lock.acquire(PATIENT).await.unwrap().unwrap();
    fill_up(&server).await;
    let record = server.call(["GET", "l"]).await.text();
    let extended = async || server.call(["GET", "l"]).await.text() != record;
    tokio::select! {
        loss = guard.lost() => panic!("{loss:?}"),
        () = eventually("it is extended", extended) => {}
    }
}

#[tokio::test]
async fn a_lock_is_released_or_dropped_and_keeps_its_token() {
    let server = fillable().await;
    let redis = connect(server.url()).await;
    let acquire = async |key| Lock::new(&redis, key).lease(HOUR).acquire(PATIENT).await;
    let (released, dropped) = (acquire("a").await.unwrap(), acquire("b").await.unwrap());
    let (released, dropped) = (released.unwrap(), dropped.unwrap());
    let free = format!("kwlock1:{}:0:", released.token());
    fill_up(&server).await;
    assert!(released.release().await.unwrap());
    assert_eq!(server.call(["GET", "a"]).await.text(), free);
    drop(dropped);
    let is_free = async || server.call(["GET", "b"]).await.text().ends_with(":0:");
    eventually("the dropped guard is released", is_free).await;
}

#[tokio::test]
async fn a_cancelled_acquire_is_withdrawn() {
    let server = fillable().await;
    let lock = Lock::new(&connect(server.url()).await, "l").lease(HOUR);
    fill_up(&server).await;
    assert!(lock.try_acquire().now_or_never().is_none());
    eventually("its token is spent", async || !server.call(["GET", "l"]).await.is_nil()).await;
}

#[tokio::test]
async fn an_acquire_fails_after_one_try_or_waits_for_room() {
    let server = fillable().await;
    let redis = connect(server.url()).await;
    let lock = Lock::new(&redis, "l").lease(HOUR);
    Lock::new(&redis, "warm-up").try_acquire().await.unwrap().unwrap().release().await.unwrap();
    fill_up(&server).await;
    server.reset_counters().await;
    let error = lock.try_acquire().await.unwrap_err();
    assert!(error.message().contains("OOM"), "{error}");
    assert_eq!(server.calls("evalsha").await, 1);

    let (guard, ()) = tokio::join!(lock.acquire(PATIENT), async {
        eventually("it has tried again", async || server.calls("evalsha").await > 2).await;
        make_room(&server).await;
    });
    assert!(guard.unwrap().is_some());
}

#[tokio::test]
async fn a_consumer_starts_claims_and_drains_whether_or_not_its_group_exists() {
    for group_exists in [true, false] {
        let server = fillable().await;
        let redis = connect(server.url()).await;
        for number in 0..3 {
            redis.xadd("jobs", [("number", number)]).await.unwrap();
        }
        if group_exists {
            drop(Consumer::new(&redis, "jobs", "g", "dead").batch(1).next().await.unwrap());
            server.call(["ACL", "SETUSER", "default", "-@scripting"]).await;
        }
        fill_up(&server).await;
        let mut jobs =
            Consumer::new(&redis, "jobs", "g", "a").claim_after(Duration::from_millis(1));
        timeout(PATIENT, jobs.join()).await.unwrap().unwrap();
        for _ in 0..3 {
            timeout(PATIENT, jobs.next()).await.unwrap().unwrap().ack().await.unwrap();
        }
        assert_eq!(redis.xpending("jobs", "g").await.unwrap().count, 0);
    }
}

#[tokio::test]
async fn a_balancer_moves_writes_off_a_full_site_and_still_drains_it() {
    let (a, b) = tokio::join!(fillable(), fillable());
    let sites = [Site::new("a", &connect(a.url()).await), Site::new("b", &connect(b.url()).await)];
    let balancer = Balancer::priority(sites).await.unwrap();
    let healthy = async || balancer.sites().iter().all(Site::is_healthy);
    eventually("both sites are up", healthy).await;
    a.call(["RPUSH", "jobs", "old"]).await;
    fill_up(&a).await;
    let push = |_: &Site| cmd::rpush("jobs", ["new"]);
    assert_eq!(balancer.send(push).await.unwrap().0.name(), "b");
    let (site, job) = balancer.send(|_| cmd::lpop::<String>("jobs")).await.unwrap();
    assert_eq!((site.name(), job.as_deref()), ("a", Some("old")));
    assert_eq!(balancer.transaction(|site| [push(site)]).await.unwrap().0.name(), "b");

    fill_up(&b).await;
    let error = balancer.wait(Duration::ZERO).send(push).await.unwrap_err();
    assert_eq!(error.code(), Some("OOM"));
}

#[tokio::test]
async fn a_balancer_skips_a_full_site_that_has_failed_a_script() {
    let (a, b) = tokio::join!(fillable(), fillable());
    let sites = [Site::new("a", &connect(a.url()).await), Site::new("b", &connect(b.url()).await)];
    let balancer = Balancer::priority(sites).await.unwrap();
    fill_up(&a).await;
    let push = Script::new("return redis.call('RPUSH', KEYS[1], 'job')");
    let placed = async || balancer.send(|_| cmd::eval::<u64>(&push, ["jobs"])).await.is_ok();
    eventually("the other site gets the work", placed).await;
}
