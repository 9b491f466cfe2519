//! Cache-aside on healthy servers: its races and its stored form.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use keyway::{
    ErrorKind,
    patterns::{CacheAside, Written},
};
use keyway_testkit::{Server, eventually};
use tokio::{sync::oneshot, task::JoinHandle};

use super::{Deployment, PATIENT, Row, cached, connect, numbers, versions};

/// Starts a load that has read `value`, and returns it once the sender is dropped.
async fn slow_load(
    cache: &CacheAside<u64>,
    key: &'static str,
    value: u64,
) -> (oneshot::Sender<()>, JoinHandle<u64>) {
    let ((finish, finished), (begin, begun)) = (oneshot::channel(), oneshot::channel());
    let cache = cache.clone();
    let load = async move || {
        begin.send(()).unwrap();
        finished.await.unwrap_err();
        Ok::<_, Infallible>(value)
    };
    let task = tokio::spawn(async move { cache.get_or_load(key, load).await.unwrap() });
    begun.await.unwrap();
    (finish, task)
}

#[tokio::test]
async fn a_thousand_concurrent_misses_cause_one_load() {
    Deployment::each(async |deployment| {
        let (cache, row) = (numbers(&deployment.connect().await, PATIENT), Arc::new(Row::new(7)));
        let callers = (0..1000).map(|_| {
            let (cache, row) = (cache.clone(), row.clone());
            tokio::spawn(async move { row.through(&cache, "k").await })
        });
        assert!(join_all(callers).await.into_iter().all(|value| value.unwrap() == 7));
        assert_eq!(row.loads(), 1);

        let keys = ["", "{", "}", "{}", "{a}", "{a}b", "a", "}{", "a\r\n", "']) --"];
        for (n, key) in (0..).zip(keys) {
            assert_eq!(cache.put(key, &n).await.unwrap(), Written::Applied);
        }
        for (n, key) in (0..).zip(keys) {
            assert_eq!(cached(&cache, key).await, Some(n));
        }
    })
    .await;
}

#[tokio::test]
async fn a_slow_load_never_overwrites_another_process_s_put_or_invalidation() {
    Deployment::each(async |deployment| {
        let here = numbers(&deployment.connect().await, PATIENT);
        let there = numbers(&deployment.connect().await, PATIENT);
        let (finish_put, put) = slow_load(&here, "put", 1).await;
        let (finish_gone, gone) = slow_load(&here, "gone", 1).await;
        assert_eq!(there.put("put", &2).await.unwrap(), Written::Applied);
        assert_eq!(there.invalidate("gone").await.unwrap(), Written::Applied);
        drop((finish_put, finish_gone));
        assert_eq!((put.await.unwrap(), gone.await.unwrap()), (1, 1));
        assert_eq!((cached(&there, "put").await, cached(&there, "gone").await), (Some(2), None));
    })
    .await;
}

#[tokio::test]
async fn unversioned_puts_in_the_opposite_order_of_their_commits_leave_no_old_row() {
    Deployment::each(async |deployment| {
        let process = async || {
            let builder = CacheAside::builder(&deployment.connect().await, "c:");
            builder.budget(PATIENT).build().unwrap()
        };
        let (first, second, row) = (process().await, process().await, Row::new(2));
        assert_eq!(second.put("k", &2).await.unwrap(), Written::Applied);
        assert_eq!(first.put("k", &1).await.unwrap(), Written::Applied);
        assert_eq!((row.through(&first, "k").await, row.through(&second, "k").await), (2, 2));
        assert_eq!(row.loads(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_caller_after_an_invalidation_does_not_share_a_load_from_before_it() {
    let server = Server::start().await;
    let here = numbers(&connect(server.url()).await, PATIENT);
    let there = numbers(&connect(server.url()).await, PATIENT);
    for (key, writer) in [("own", &here), ("other", &there)] {
        let (finish, _old) = slow_load(&here, key, 1).await;
        writer.invalidate(key).await.unwrap();
        let row = Row::new(2);
        // Replies come in order, so the first caller is waiting when the second has its answer.
        let let_go = async {
            cached(&here, "unrelated").await;
            drop(finish);
        };
        assert_eq!(tokio::join!(biased; row.through(&here, key), let_go).0, 2);
    }
}

#[tokio::test]
async fn when_the_loading_caller_is_cancelled_one_waiter_takes_over() {
    let server = Server::start().await;
    let (cache, row) = (numbers(&connect(server.url()).await, PATIENT), Row::new(2));
    let (_finish, leader) = slow_load(&cache, "k", 1).await;
    server.reset_counters().await;
    let cancel = async {
        eventually("all have missed", async || server.calls("get").await >= 20).await;
        leader.abort();
    };
    let (values, ()) = tokio::join!(join_all((0..20).map(|_| row.through(&cache, "k"))), cancel);
    assert_eq!((values, row.loads()), (vec![2; 20], 1));
}

#[tokio::test]
async fn a_loader_s_error_is_shared_and_not_cached() {
    let server = Server::start().await;
    let cache = numbers(&connect(server.url()).await, PATIENT);
    let calls = (0..20).map(|n| cache.get_or_load("k", async move || Err(n)));
    let errors: HashSet<_> = join_all(calls).await.into_iter().map(Result::unwrap_err).collect();
    assert_eq!(errors.len(), 1);
    assert_eq!(Row::new(3).through(&cache, "k").await, 3);
}

#[tokio::test]
async fn a_versioned_put_never_replaces_a_newer_version_even_past_2_to_the_53() {
    Deployment::each(async |deployment| {
        let redis = deployment.connect().await;
        // Each cache is new, so that it is Redis that refuses.
        let fresh = || versions(&redis, PATIENT);
        for (key, newer) in [("small", 10), ("odd", (1 << 53) + 1), ("last", u64::MAX)] {
            assert_eq!(fresh().put(key, &(newer - 1)).await.unwrap(), Written::Applied);
            assert_eq!(fresh().put(key, &newer).await.unwrap(), Written::Applied);
            assert_eq!(fresh().put(key, &(newer - 1)).await.unwrap(), Written::Superseded);
            assert_eq!(cached(&fresh(), key).await, Some(newer));

            fresh().invalidate(key).await.unwrap();
            assert_eq!(fresh().put(key, &newer).await.unwrap(), Written::Superseded);
            assert_eq!(Row::new(newer - 1).through(&fresh(), key).await, newer - 1);
            assert_eq!(cached(&fresh(), key).await, None);
        }
        Row::new(7).through(&fresh(), "loaded").await;
        assert_eq!(fresh().put("loaded", &6).await.unwrap(), Written::Superseded);
        assert_eq!(cached(&fresh(), "loaded").await, Some(7));
    })
    .await;
}

#[tokio::test]
async fn ttls_are_spread_below_the_limit() {
    let server = Server::start().await;
    let builder = CacheAside::builder(&connect(server.url()).await, "c:").budget(PATIENT);
    let cache =
        builder.ttl(Duration::from_secs(10_000)).jitter(0.5).last_write_wins().build().unwrap();
    let mut ttls = HashSet::new();
    for n in 0..50 {
        cache.put(n.to_string(), &n).await.unwrap();
        ttls.insert(server.call(["TTL", &format!("c:{n}")]).await.int());
    }
    assert!(ttls.len() > 25 && ttls.iter().all(|ttl| (4_900..=10_000).contains(ttl)), "{ttls:?}");
}

#[tokio::test]
async fn settings_out_of_range_are_named() {
    let server = Server::start().await;
    let redis = connect(server.url()).await;
    let builder = || CacheAside::<u64>::builder(&redis, "c:");
    for (builder, name) in [
        (builder().ttl(Duration::ZERO), "ttl"),
        (builder().ttl(Duration::MAX), "ttl"),
        (builder().jitter(10.0), "jitter"),
        (builder().jitter(f64::NAN), "jitter"),
        (builder().budget(Duration::ZERO), "budget"),
    ] {
        assert!(builder.build().unwrap_err().message().contains(name));
    }
}

#[tokio::test]
async fn the_stored_form_is_pinned() {
    let server = Server::start().await;
    let cache = versions(&connect(server.url()).await, PATIENT);
    // A stamp ahead of the clock makes the next ones known.
    server.call(["SET", "c:k", "kw1:9000000000000000:00000000000000000041:$2\r\n41\r\n"]).await;
    assert_eq!(cached(&cache, "k").await, Some(41));
    cache.put("k", &42).await.unwrap();
    assert_eq!(
        server.call(["GET", "c:k"]).await,
        "kw1:9000000000000001:00000000000000000042:$2\r\n42\r\n"
    );
    cache.invalidate("k").await.unwrap();
    assert_eq!(server.call(["GET", "c:k"]).await, "kw1:9000000000000002:00000000000000000042:");
    assert!(server.call(["TTL", "c:k"]).await.int() > 0);
}

#[tokio::test]
async fn values_of_any_bytes_come_back_whole() {
    let server = Server::start().await;
    let builder = CacheAside::<Vec<u8>>::builder(&connect(server.url()).await, "c:");
    let cache = builder.budget(PATIENT).last_write_wins().build().unwrap();
    for value in [vec![], b"$1\r\n\0\xff\r\n".to_vec(), (0..=255).cycle().take(1 << 20).collect()] {
        cache.put("k", &value).await.unwrap();
        assert_eq!(cache.get_or_load("k", async || Err(())).await.unwrap(), value);
    }
}

#[tokio::test]
async fn foreign_newer_and_unreadable_entries_are_never_served() {
    let server = Server::start().await;
    let (cache, row) = (numbers(&connect(server.url()).await, PATIENT), Row::new(1));
    let newer = "kw2:0000000000000001:00000000000000000000:$1\r\n5\r\n";
    for (key, stored) in [("c:plain", "5"), ("c:blank", ""), ("c:newer", newer)] {
        server.call(["SET", key, stored]).await;
        assert_eq!(row.through(&cache, &key[2..]).await, 1);
        assert_eq!(server.call(["GET", key]).await, stored);
    }
    server.call(["RPUSH", "c:list", "5"]).await;
    assert_eq!(row.through(&cache, "list").await, 1);
    for key in ["plain", "blank", "list"] {
        assert_eq!(cache.put(key, &2).await.unwrap_err().kind(), ErrorKind::Conversion);
    }
    assert_eq!(server.call(["GET", "c:plain"]).await, "5");
    assert_eq!(cache.put("newer", &2).await.unwrap(), Written::Applied);

    for body in ["$4\r\nfive\r\n", "$9\r\n5\r\n", ":5\r\n"] {
        server
            .call(["SET", "c:k", &format!("kw1:0000000000000001:00000000000000000000:{body}")])
            .await;
        assert_eq!(row.through(&cache, "k").await, 1);
        assert_eq!(cached(&cache, "k").await, Some(1));
    }
}

#[tokio::test]
async fn a_late_versioned_put_does_not_undo_an_invalidation() {
    let server = Server::start().await;
    let redis = connect(server.url()).await;
    let (here, there) = (versions(&redis, PATIENT), versions(&redis, PATIENT));
    here.put("k", &1).await.unwrap();
    assert_eq!(there.invalidate("k").await.unwrap(), Written::Applied);
    for late in [2, 3] {
        assert_eq!(here.put("k", &late).await.unwrap(), Written::Applied);
        assert_eq!(cached(&there, "k").await, None);
    }
    assert_eq!(there.put("k", &2).await.unwrap(), Written::Superseded);

    Row::new(4).through(&there, "k").await;
    assert_eq!(cached(&here, "k").await, Some(4));
    for next in [5, 6] {
        here.put("k", &next).await.unwrap();
        assert_eq!(cached(&there, "k").await, Some(next));
    }

    // An entry that is empty only because it is being loaded takes a put.
    let (_finish, _load) = slow_load(&there, "loading", 1).await;
    here.put("loading", &2).await.unwrap();
    assert_eq!(cached(&here, "loading").await, Some(2));
}

#[tokio::test]
async fn a_late_versioned_put_does_not_undo_its_process_s_lost_or_deferred_invalidation() {
    let server = Server::start().await;
    let cache = versions(&connect(server.url()).await, PATIENT);
    cache.invalidate("lost").await.unwrap();
    server.call(["FLUSHALL"]).await;
    cache.put("lost", &2).await.unwrap();
    assert_eq!(Row::new(3).through(&cache, "lost").await, 3);

    server.call(["ACL", "SETUSER", "default", "-evalsha", "-eval"]).await;
    assert_eq!(cache.invalidate("deferred").await.unwrap(), Written::Deferred);
    server.call(["ACL", "SETUSER", "default", "+@all"]).await;
    cache.put("deferred", &2).await.unwrap();
    assert_eq!(Row::new(3).through(&cache, "deferred").await, 3);
}
