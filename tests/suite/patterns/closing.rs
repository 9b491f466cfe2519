//! Closing a client waits for what the patterns have left to the background.

use std::time::Duration;

use futures::{FutureExt, future::join_all};
use keyway::{
    Client, ErrorKind,
    patterns::{CacheAside, Lock, Written},
};
use keyway_testkit::{Direction, Proxy, Server, eventually};

use super::{HOUR, PATIENT, cached, connect, numbers};
use crate::log::Log;

/// A client with `timeout`, and a cache whose breaker the frozen `server` has opened.
async fn freeze_under_a_cache(server: &Server, timeout: &str) -> (Client, CacheAside<u64>) {
    let redis = connect(format!("{}?timeout={timeout}", server.url())).await;
    let cache = numbers(&redis, Duration::from_millis(30));
    server.freeze();
    join_all((0..3).map(|_| cached(&cache, "other"))).await;
    (redis, cache)
}

#[tokio::test]
async fn close_waits_for_a_deferred_invalidation_even_of_a_cache_that_was_dropped() {
    let server = Server::start().await;
    let there = numbers(&connect(server.url()).await, PATIENT);
    there.put("k", &1).await.unwrap();
    let (redis, here) = freeze_under_a_cache(&server, "1m").await;
    let written = here.invalidate("k").await.unwrap();
    server.thaw();
    assert_eq!(written, Written::Deferred);
    drop(here);
    redis.close().await;
    assert_eq!(cached(&there, "k").await, None);
}

#[tokio::test]
async fn close_waits_for_an_invalidation_that_is_deferred_after_it_began() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let there = numbers(&connect(server.url()).await, PATIENT);
    there.put("k", &1).await.unwrap();
    let redis = connect(format!("{}?direct=true&timeout=1m", proxy.url())).await;
    let here = numbers(&redis, Duration::from_millis(100));
    proxy.swallow();
    let invalidate = async {
        assert_eq!(here.invalidate("k").await.unwrap(), Written::Deferred);
        // The connection stays silent, so the invalidation needs a new one.
        proxy.heal();
    };
    tokio::join!(biased; invalidate, redis.close());
    assert_eq!(cached(&there, "k").await, None);
}

#[tokio::test]
async fn close_gives_up_on_a_deferred_invalidation_at_its_deadline_and_says_so() {
    let server = Server::start().await;
    let (redis, cache) = freeze_under_a_cache(&server, "2s").await;
    assert_eq!(cache.invalidate("k").await.unwrap(), Written::Deferred);
    let log = Log::capture();
    tokio::time::timeout(PATIENT, redis.close()).await.unwrap();
    assert!(log.warnings().iter().any(|line| line.contains("deferred")), "{}", log.text());
}

#[tokio::test]
async fn an_invalidation_on_a_closed_client_fails_and_is_not_called_deferred() {
    let server = Server::start().await;
    let redis = connect(server.url()).await;
    redis.close().await;
    let error = numbers(&redis, PATIENT).invalidate("k").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn close_waits_for_the_release_of_a_dropped_guard() {
    let server = Server::start().await;
    let near = Lock::new(&connect(server.url()).await, "l");
    for cancels_release in [false, true] {
        let redis = connect(format!("{}?timeout=1m", server.url())).await;
        let guard = Lock::new(&redis, "l").lease(HOUR).acquire(PATIENT).await.unwrap().unwrap();
        if cancels_release {
            assert!(guard.release().now_or_never().is_none());
        } else {
            drop(guard);
        }
        redis.close().await;
        near.try_acquire().await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn close_waits_for_the_withdrawal_of_a_cancelled_acquire() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(format!("{}?direct=true&timeout=1m", proxy.url())).await;
    Lock::new(&redis, "warm-up").try_acquire().await.unwrap().unwrap().release().await.unwrap();
    let lock = Lock::new(&redis, "l").lease(HOUR);
    proxy.pause(Direction::Replies);
    let granted =
        eventually("it is granted", async || server.call(["EXISTS", "l"]).await.int() > 0);
    tokio::select! {
        _ = lock.acquire(PATIENT) => panic!("no reply can have come"),
        () = granted => proxy.resume(Direction::Replies),
    }
    redis.close().await;
    assert!(server.call(["GET", "l"]).await.text().ends_with(":0:"));
}
