//! What the client allocates and keeps. This is a program of its own, and its tests take turns,
//! because the allocator counts for the whole process.

use std::{alloc::System, time::Duration};

use bytes::Bytes;
use futures::future::try_join_all;
use keyway::{Client, ReplicationClient};
use keyway_testkit::{Group, Proxy, Server, eventually};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::{sync::Mutex, time::Instant};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

static TURN: Mutex<()> = Mutex::const_new(());

const MIB: usize = 1 << 20;

fn held() -> usize {
    let stats = HEAP.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

/// Makes 1 KiB writes that time out, from 2,000 tasks. Returns the most memory held meanwhile.
async fn flood(redis: &Client, span: Duration) -> usize {
    let end = Instant::now() + span;
    let tasks = (0..2000).map(|key| {
        let redis = redis.clone();
        tokio::spawn(async move {
            let mut most = 0;
            while Instant::now() < end {
                redis.set(key, [b'x'; 1024]).timeout(Duration::from_millis(10)).await.unwrap_err();
                most = most.max(held());
            }
            most
        })
    });
    try_join_all(tasks).await.unwrap().into_iter().max().unwrap()
}

#[tokio::test]
async fn a_flood_of_writes_to_a_frozen_server_stays_within_bounds() {
    let _turn = TURN.lock().await;
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    redis.ping().await.unwrap();
    let before = held();

    server.freeze();
    let most = flood(&redis, Duration::from_secs(10)).await;
    println!("held at most {} MiB", most / MIB);
    assert!(most < 128 * MIB, "{most}");

    server.thaw();
    redis.ping().timeout(Duration::from_secs(60)).await.unwrap();
    eventually("the memory is given back", async || held() < before + 2 * MIB).await;
}

#[tokio::test]
async fn queued_bytes_are_capped_while_traffic_is_swallowed() {
    let _turn = TURN.lock().await;
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    // With stalls left unnoticed, only the cap stands between the flood and memory.
    let options = "direct=true&stall_timeout=1m&watchdog=1m&max_queued_bytes=1048576";
    let redis = Client::connect(format!("{}?{options}", proxy.url())).await.unwrap();
    redis.ping().await.unwrap();
    let before = held();

    proxy.pause(keyway_testkit::Direction::Requests);
    let most = flood(&redis, Duration::from_secs(2)).await;
    assert!(most < before + 32 * MIB, "{most}");
}

#[tokio::test]
async fn a_small_get_makes_at_most_two_allocations() {
    const GETS: usize = 10_000;
    let _turn = TURN.lock().await;
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    redis.set("key", [b'x'; 100]).await.unwrap();

    let count = || HEAP.stats().allocations + HEAP.stats().reallocations;
    let before = count();
    for _ in 0..GETS {
        assert_eq!(redis.get::<String>("key").await.unwrap().unwrap().len(), 100);
    }
    let made = count() - before;
    println!("{made} allocations for {GETS} GETs");
    assert!(made <= 2 * GETS, "{made}");
}

#[tokio::test]
async fn buffers_shrink_after_a_large_reply_and_a_large_command() {
    let _turn = TURN.lock().await;
    let server = Server::start().await;
    let redis = Client::connect(format!("{}?timeout=1m&watchdog=1m", server.url())).await.unwrap();
    redis.ping().await.unwrap();
    let before = held();

    redis.set("big", Bytes::from(vec![b'x'; 256 * MIB])).await.unwrap();
    assert_eq!(redis.get::<Bytes>("big").await.unwrap().unwrap().len(), 256 * MIB);
    assert!(held() < before + 2 * MIB, "{}", held());
}

#[tokio::test]
async fn a_client_that_stays_busy_gives_back_what_a_burst_took() {
    let _turn = TURN.lock().await;
    let server = Server::start().await;
    let redis = Client::connect(format!("{}?timeout=1m", server.url())).await.unwrap();
    redis.ping().await.unwrap();
    let before = held();

    try_join_all((0..100_000).map(|_| redis.incr("n").into_future())).await.unwrap();
    eventually("the memory is given back", async || {
        redis.incr("n").await.is_ok() && held() < before + 2 * MIB
    })
    .await;
}

#[tokio::test]
async fn a_thousand_clients_leave_no_task_socket_or_memory_behind() {
    let _turn = TURN.lock().await;
    let group = Group::start(1).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let idle_tasks = tasks();
    let cycles = async |count| {
        for _ in 0..count {
            let redis = ReplicationClient::connect(group.url()).await.unwrap();
            redis.set("k", "v").await.unwrap();
            redis.on_replica().get::<String>("k").await.unwrap();
        }
        eventually("every task ends", async || tasks() == idle_tasks).await;
        for node in group.nodes() {
            eventually("every socket closes", async || node.clients().await == 0).await;
        }
        held()
    };
    let (before, after) = (cycles(20).await, cycles(1000).await);
    assert!(after < before + (32 << 10), "{before} bytes grew to {after}");
}
