//! Small calls do not wait behind large ones, and nothing changes its order for that.

use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use keyway::{Client, cmd, prelude::*, pubsub::Event};
use keyway_testkit::{Direction, Proxy, Server, eventually};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{connect, start};

const SIZE: usize = 4 << 20;

/// A client whose large transfers in one `direction` take over a minute, until the proxy is healed.
async fn behind_a_slow_link(direction: Direction) -> (Server, Proxy, Client) {
    let server = Server::start().await;
    let direct = connect(server.url(), "").await;
    direct.set("large", vec![7_u8; SIZE]).await.unwrap();
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(proxy.url(), "").await;
    redis.set("small", 1).await.unwrap();
    proxy.limit_bandwidth(direction, 50_000);
    (server, proxy, redis)
}

fn spawn<T: Send + 'static, F: Future<Output = keyway::Result<T>> + Send + 'static>(
    redis: &Client,
    call: impl FnOnce(Client) -> F,
) -> JoinHandle<T> {
    let call = call(redis.clone());
    start(async { call.await.unwrap() })
}

/// Waits until small reads and writes get past whatever is under way.
async fn small_calls_pass(redis: &Client) {
    let read = async || timeout(Duration::from_secs(1), redis.get::<u8>("small")).await.is_ok();
    eventually("a small read passes", read).await;
    redis.incr("count").await.unwrap();
    redis.pipeline((cmd::incr("count"), cmd::get::<u8>("small"))).await.unwrap();
    redis.transaction((cmd::incr("count"),)).await.unwrap();
}

#[tokio::test]
async fn small_calls_pass_a_large_reply() {
    let (_server, proxy, redis) = behind_a_slow_link(Direction::Replies).await;
    let large = spawn(&redis, async |redis| redis.get::<Bytes>("large").await);
    small_calls_pass(&redis).await;
    assert!(!large.is_finished());
    proxy.heal();
    assert_eq!(large.await.unwrap().unwrap().len(), SIZE);
}

#[tokio::test]
async fn small_calls_pass_a_large_pipeline() {
    let (_server, proxy, redis) = behind_a_slow_link(Direction::Requests).await;
    let sets = Vec::from_iter((0..4000).map(|key| cmd::set(key, vec![7_u8; 1000])));
    let large = spawn(&redis, async |redis| redis.pipeline(sets).await);
    small_calls_pass(&redis).await;
    assert!(!large.is_finished());
    proxy.heal();
    assert_eq!(large.await.unwrap().len(), 4000);
}

#[tokio::test]
async fn small_calls_pass_a_large_write_unless_they_have_its_key_or_none() {
    let (server, proxy, redis) = behind_a_slow_link(Direction::Requests).await;
    let direct = connect(server.url(), "").await;
    let mut news = direct.subscribe(["news"]).await.unwrap();
    // The first takes the usual connection, and the second a spare.
    for key in ["first", "second"] {
        let large = spawn(&redis, async move |redis| redis.set(key, vec![7_u8; SIZE]).await);
        small_calls_pass(&redis).await;
        let length = spawn(&redis, async move |redis| redis.strlen(key).await);
        let longer = spawn(&redis, async move |redis| redis.append(key, "!").await);
        let messages = [SIZE, 1].map(|size| {
            spawn(&redis, async move |redis| redis.publish("news", vec![7_u8; size]).await)
        });
        assert!(!large.is_finished());
        proxy.heal();
        assert_eq!((length.await.unwrap(), longer.await.unwrap()), (SIZE as _, (SIZE + 1) as _));
        join_all(messages).await;
        for size in [SIZE, 1] {
            let event = news.next().await;
            assert!(matches!(event, Some(Event::Message(it)) if it.payload().len() == size));
        }
        proxy.limit_bandwidth(Direction::Requests, 50_000);
    }
}

#[tokio::test]
async fn large_calls_alone_open_no_spare_connection() {
    let (_server, proxy, redis) = behind_a_slow_link(Direction::Requests).await;
    proxy.heal();
    let before = proxy.connections();
    for _ in 0..3 {
        let value: Bytes = redis.get("large").await.unwrap().unwrap();
        redis.set("large", value).await.unwrap();
        redis.incr("count").await.unwrap();
    }
    assert_eq!(proxy.connections(), before);
}

#[tokio::test]
async fn under_load_reads_spread_over_the_threads_of_dragonfly_and_still_follow_their_writes() {
    let (server, proxy, redis) = behind_a_slow_link(Direction::Requests).await;
    proxy.heal();
    let before = proxy.connections();
    let count = async |key: usize| {
        for round in 1..=30 {
            let (counted, read) = tokio::join!(biased; redis.incr(key), redis.get::<i64>(key));
            assert_eq!((counted.unwrap(), read.unwrap()), (round, Some(round)));
            redis.get::<u8>("small").await.unwrap();
        }
    };
    join_all((0..300).map(count)).await;
    assert_eq!(proxy.connections() - before, usize::from(server.binary().is_dragonfly()));
}

#[tokio::test]
async fn a_write_beside_a_blocking_command_waits_for_a_cancelled_one_on_a_spare() {
    let (server, proxy, redis) = behind_a_slow_link(Direction::Requests).await;
    let first = spawn(&redis, async |redis| redis.set("first", vec![7_u8; SIZE]).await);
    small_calls_pass(&redis).await;
    proxy.heal();
    first.await.unwrap();
    proxy.pause_existing(Direction::Requests);
    let late = timeout(Duration::from_millis(100), redis.set("k", vec![7_u8; SIZE])).await;
    assert!(late.is_err());
    let pop = cmd::blpop::<(), ()>(["none"], Duration::from_millis(1));
    let next = spawn(&redis, async |redis| redis.pipeline((cmd::set("k", "new"), pop)).await);
    tokio::time::sleep(Duration::from_millis(300)).await;
    proxy.heal();
    next.await.unwrap();
    redis.incr("count").await.unwrap();
    assert!(server.call(["GET", "k"]).await == "new");
}
