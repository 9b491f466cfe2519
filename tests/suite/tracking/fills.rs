//! Misses that overlap each other, writes and invalidations.

use std::time::Duration;

use futures::{future::join_all, poll};
use keyway::{Client, ErrorKind, Script};
use keyway_testkit::{Answer, Direction, Mock, Proxy, Server, eventually};

use super::{cached, get, settles_on, stats};

const INVALIDATE_K: &str = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n";

async fn proxied() -> (Server, Proxy, Client) {
    let server = Server::start().await;
    server.call(["SET", "k", "v"]).await;
    let proxy = Proxy::start(server.addr()).await;
    let cached = cached(format!("{}?direct=true", proxy.url())).await;
    (server, proxy, cached)
}

/// A server that never sends an invalidation by itself, and answers the nth GET with `get(n)`.
async fn mute(mut get: impl FnMut(usize) -> Answer + Send + 'static) -> (Mock, Client) {
    let mut gets = 0..;
    let mock = Mock::start(move |_, command| match command {
        ["GET", _] => get(gets.next().unwrap()),
        ["PTTL", _] => Answer::int(-1),
        ["SET" | "FLUSHALL" | "EVAL" | "EVALSHA", ..] => Answer::ok(),
        _ => Answer::usual(),
    })
    .await;
    let cached = cached(mock.url()).await;
    (mock, cached)
}

fn tracking_connection(mock: &Mock) -> usize {
    let tracks = |(_, command): &(usize, Vec<String>)| command.join(" ") == "CLIENT TRACKING ON";
    mock.commands().into_iter().rfind(tracks).unwrap().0
}

#[tokio::test]
async fn concurrent_misses_share_one_request() {
    let (server, _proxy, cached) = proxied().await;
    let values = join_all((0..1000).map(|_| get(&cached, "k"))).await;
    assert!(values.iter().all(|value| value == "v"));
    assert_eq!(server.calls("get").await, 1);
}

#[tokio::test]
async fn a_shared_request_outlives_the_caller_that_started_it() {
    let (server, _proxy, cached) = proxied().await;
    let mut first = cached.get::<String>("k").into_future();
    let mut second = cached.get::<String>("k").into_future();
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    drop(first);
    assert_eq!(second.await.unwrap().unwrap(), "v");
    assert_eq!(get(&cached, "k").await, "v");
    assert_eq!(server.calls("get").await, 1);
}

#[tokio::test]
async fn a_request_that_everybody_left_holds_up_nobody() {
    let (_server, _proxy, cached) = proxied().await;
    assert!(poll!(cached.get::<String>("k").into_future()).is_pending());
    settles_on(&cached, "k", "v").await;
}

#[tokio::test]
async fn callers_that_share_a_request_keep_their_own_deadlines() {
    let (_server, proxy, cached) = proxied().await;
    proxy.pause(Direction::Replies);
    let within = |millis| cached.get::<String>("k").timeout(Duration::from_millis(millis));
    let (mut first, mut patient) = (within(300).into_future(), within(60_000).into_future());
    assert!(poll!(&mut first).is_pending() && poll!(&mut patient).is_pending());
    assert_eq!(within(10).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(first.await.unwrap_err().kind(), ErrorKind::Timeout);
    proxy.heal();
    assert_eq!(patient.await.unwrap().unwrap(), "v");
}

#[tokio::test]
async fn a_late_fill_does_not_overwrite_an_invalidation() {
    let (_mock, cached) = mute(|n| match n {
        0 => Answer::raw(format!("$3\r\nold\r\n{INVALIDATE_K}")),
        _ => Answer::bulk("new"),
    })
    .await;
    assert_eq!(get(&cached, "k").await, "old");
    assert_eq!(get(&cached, "k").await, "new");
}

#[tokio::test]
async fn a_read_after_a_write_does_not_join_a_fill_from_before_it() {
    let script = Script::new("return redis.call('SET', 'k', 'new')");
    for write in 0..3 {
        let (mock, cached) = mute(|n| Answer::bulk(if n == 0 { "old" } else { "new" })).await;
        let mut early = cached.get::<String>("k").into_future();
        assert!(poll!(&mut early).is_pending());
        match write {
            0 => cached.set("k", "new").await.unwrap(),
            1 => cached.flushall().await.unwrap(),
            _ => cached.eval(&script, ["other"]).await.unwrap(),
        }
        assert_eq!(get(&cached, "k").await, "new");
        assert_eq!(early.await.unwrap().unwrap(), "old");
        assert_eq!(get(&cached, "k").await, "new");
        assert_eq!(mock.calls("GET"), 2);
    }
}

#[tokio::test]
async fn writes_evict_without_waiting_for_the_server_to_say_so() {
    let (_mock, cached) = mute(|n| Answer::bulk(n.to_string())).await;
    settles_on(&cached, "k", "0").await;
    cached.on_primary().set("k", "v").await.unwrap();
    assert_eq!(get(&cached, "k").await, "1");
    cached.flushall().await.unwrap();
    assert_eq!(get(&cached, "k").await, "2");
    cached.set("other", "v").await.unwrap();
    assert_eq!(get(&cached, "k").await, "2");
}

#[tokio::test]
async fn a_key_that_a_script_did_not_declare_is_not_served_before_its_invalidation() {
    let (_mock, cached) = mute(|n| match n {
        0 => Answer::bulk("old"),
        1 => Answer::raw(format!("{INVALIDATE_K}$5\r\nother\r\n")),
        _ => Answer::bulk("new"),
    })
    .await;
    settles_on(&cached, "k", "old").await;
    let script = Script::new("return redis.call('SET', 'k', 'new')");
    cached.eval::<()>(&script, ["declared"]).await.unwrap();
    assert_eq!(get(&cached, "other").await, "other");
    assert_eq!(get(&cached, "k").await, "new");
}

#[tokio::test]
async fn an_invalidation_that_cannot_be_read_drops_everything() {
    let (mock, cached) = mute(|_| Answer::bulk("v")).await;
    settles_on(&cached, "k", "v").await;
    mock.push(tracking_connection(&mock), Answer::raw(">2\r\n+invalidate\r\n*1\r\n*0\r\n"));
    eventually("the cache is empty", async || stats(&cached).entries == 0).await;
}
