//! Calls that meet a limit, or one another, harm nobody else.

use std::cell::Cell;
use std::time::Duration;

use futures::future::join_all;
use keyway::{Client, Outcome, Script, cmd};
use keyway_testkit::{Cluster, Options, Proxy, Server, eventually, slot_of};
use tokio::time::{sleep, timeout};

use super::{connect, start};

#[tokio::test]
async fn a_read_that_makes_the_server_hang_up_is_tried_twice() {
    let options = Options::new().redis_or_valkey().config("client-query-buffer-limit", "1mb");
    let server = options.server().await;
    let (redis, is_over) = (connect(server.url(), "").await, Cell::new(false));
    let read = async {
        let read = redis.mget::<u8>([vec![b'k'; 2 << 20]]).timeout(Duration::from_secs(20)).await;
        is_over.set(true);
        read.unwrap_err().kind()
    };
    let write = async |_| {
        let mut failures = 0;
        while !is_over.get() {
            failures += usize::from(redis.incr("n").await.is_err());
        }
        failures
    };
    let (kind, failures) = tokio::join!(read, join_all((0..8).map(write)));
    assert_eq!(kind, keyway::ErrorKind::Connection);
    assert!(failures.iter().all(|count| *count <= 2), "{failures:?}");
    redis.incr("n").await.unwrap();
    assert_eq!(redis.stats().reconnects, 2);
}

#[tokio::test]
async fn blocked_calls_that_lose_their_sockets_do_not_queue_for_a_retry() {
    let server = Options::new().redis_or_valkey().server().await;
    let redis = connect(server.url(), "max_leases=1000").await;
    let pop = |redis: Client| async move {
        redis.blpop::<(), ()>(["jobs"], Duration::MAX).idempotent().await
    };
    // One after another, so many would take longer than `eventually` waits.
    let _pops = Vec::from_iter((0..600).map(|_| start(pop(redis.clone()))));
    let all_block = async || server.counter("blocked_clients").await == 600;
    eventually("they block", all_block).await;
    server.call(["CLIENT", "KILL", "USER", "default"]).await;
    eventually("they block again", all_block).await;
}

#[tokio::test]
async fn one_free_connection_is_enough() {
    let server = Options::new().redis_or_valkey().server().await;
    let mut admin = server.connect().await;
    let clients = admin.call(["INFO", "clients"]).await.unwrap().text();
    let taken = clients.lines().find_map(|line| line.strip_prefix("connected_clients:")).unwrap();
    let most = (taken.parse::<u32>().unwrap() + 1).to_string();
    admin.call(["CONFIG", "SET", "maxclients", &most]).await.unwrap();
    let redis = connect(server.url(), "").await;
    assert_eq!(redis.incr("n").timeout(Duration::from_secs(20)).await.unwrap(), 1);
    redis.refresh().await.unwrap();
    assert_eq!(redis.incr("n").await.unwrap(), 2);
}

#[tokio::test]
async fn a_loop_of_calls_that_fail_at_once_lets_the_client_reconnect() {
    let server = Server::start().await;
    let redis = connect(server.url(), "fail_fast=true").await;
    server.kill();
    eventually("the crash is noticed", async || redis.refresh().await.is_err()).await;
    while redis.get::<u8>("k").await.unwrap_err().outcome() != Outcome::NotApplied {}
    let (started, patience) = (std::time::Instant::now(), Duration::from_secs(30));
    let insist = async {
        while redis.incr("n").await.is_err() {
            assert!(started.elapsed() < patience);
        }
    };
    tokio::join!(server.restart(), insist);
}

#[tokio::test]
async fn a_pop_that_gets_no_lease_fails_and_names_the_limit() {
    let server = Server::start().await;
    let redis = Client::connect(format!("{}?max_leases=1&timeout=1s", server.url())).await.unwrap();
    let pop = |redis: Client| async move { redis.blpop::<(), ()>(["jobs"], Duration::MAX).await };
    let _first = start(pop(redis.clone()));
    eventually("it blocks", async || server.counter("blocked_clients").await == 1).await;
    let error = timeout(Duration::from_secs(20), pop(redis)).await.unwrap().unwrap_err();
    assert_eq!(error.outcome(), Outcome::NotApplied);
    assert!(error.to_string().contains("max_leases"), "{error}");
}

#[tokio::test]
async fn transactions_that_only_read_a_key_overlap_again_after_it_has_changed() {
    let server = Server::start().await;
    let (redis, is_first) = (connect(server.url(), "").await, Cell::new(true));
    let (inside, most_inside, has_lost) = (Cell::new(0), Cell::new(0), Cell::new(false));
    // Each goes straight on to its next transaction, so that a queue would never run empty.
    let work = async |own: &str| {
        let runs = Cell::new(0);
        for commits in 1..=40 {
            let commit = redis.watch(["config", own], async |tx| {
                runs.set(runs.get() + 1);
                if is_first.replace(false) {
                    server.call(["SET", "config", "new"]).await;
                }
                inside.set(inside.get() + 1);
                sleep(Duration::from_millis(5)).await;
                most_inside.set(most_inside.get().max(if commits > 20 { inside.get() } else { 0 }));
                inside.set(inside.get() - 1);
                tx.commit(cmd::incr(own)).await
            });
            assert_eq!(commit.await.unwrap(), commits);
        }
        has_lost.set(has_lost.get() || runs.get() > 40);
    };
    join_all(["w", "x", "y", "z"].map(work)).await;
    assert!(has_lost.get() && most_inside.get() > 1);
}

#[tokio::test]
async fn a_pipeline_of_scripts_that_word_errors_follows_its_slot_over_a_distance() {
    let cluster = Cluster::start(2, 0).await;
    let (source, target) = (cluster.owner("n").await, cluster.non_owner("n").await);
    let proxy = Proxy::start(source.addr()).await;
    proxy.round_trip(Duration::from_millis(30));
    let (from, to) = (crate::cluster::address(&source), proxy.addr().port());
    let config: keyway::Config =
        format!("{}?timeout=20s&scan_interval=1h", target.url()).parse().unwrap();
    let config = config.address_mapper(move |address| {
        if address == from { keyway::Address::tcp("127.0.0.1", to) } else { address }
    });
    let redis = Client::connect(config).await.unwrap();
    redis.set("n", 0).await.unwrap();
    cluster.move_slot(slot_of("n"), &target).await;

    let script = Script::new(
        "if ARGV[1] == '' then return redis.error_reply('no user') end \
         return redis.call('INCR', KEYS[1])",
    );
    let calls: Vec<_> =
        (0..1000).map(|_| cmd::eval::<u32>(&script, ["n"]).arg("user:terry")).collect();
    assert_eq!(redis.pipeline(calls).await.unwrap(), Vec::from_iter(1..=1000));
}
