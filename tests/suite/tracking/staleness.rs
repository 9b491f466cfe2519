//! Bounds on staleness that hold without a notice from the server, or a task to read one.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use futures::poll;
use keyway::{Client, Value};
use keyway_testkit::{Binary, Flavour, Server, eventually};

use super::{ageless, cached, get, parse, settles_on, stats};

/// The `ping_interval` and the `stall_timeout` of [`short_lived`] together.
const BOUND: Duration = Duration::from_millis(400);

async fn short_lived(server: &Server) -> Client {
    let url = format!("{}?ping_interval=100ms&stall_timeout=300ms&timeout=1m", server.url());
    Client::connect(url).await.unwrap().cached(ageless()).await.unwrap()
}

/// Writes as another client, and lets no task of this runtime run until the bound has passed.
fn write_and_block(server: &Server, line: &str) {
    let mut writer = TcpStream::connect(server.addr()).unwrap();
    writer.write_all(format!("{line}\r\n").as_bytes()).unwrap();
    writer.read_exact(&mut [0]).unwrap();
    std::thread::sleep(BOUND);
}

#[tokio::test]
async fn a_blocked_runtime_serves_nothing_past_the_bound() {
    let server = Server::start().await;
    let cached = short_lived(&server).await;
    settles_on(&cached, "k", "nil").await;
    write_and_block(&server, "SET k new");
    assert_eq!(get(&cached, "k").await, "new");
}

#[tokio::test]
async fn a_read_does_not_share_a_request_from_before_the_bound() {
    let server = Server::start().await;
    let cached = short_lived(&server).await;
    settles_on(&cached, "other", "nil").await;
    let mut early = cached.strlen("k").into_future();
    assert!(poll!(&mut early).is_pending());
    eventually("the first read has run", async || server.calls("strlen").await > 0).await;
    write_and_block(&server, "SET k new");
    assert_eq!(cached.strlen("k").await.unwrap(), 3);
}

#[tokio::test]
async fn an_entry_outlives_the_bound_while_the_server_answers_pings() {
    let server = Server::start().await;
    let cached = short_lived(&server).await;
    eventually("a read after a quiet spell is a hit", async || {
        settles_on(&cached, "k", "nil").await;
        let (since, hits) = (Instant::now(), stats(&cached).hits);
        eventually("the bound passes", async || since.elapsed() > BOUND).await;
        get(&cached, "k").await;
        stats(&cached).hits > hits
    })
    .await;
}

#[tokio::test]
async fn what_depends_on_a_hash_existing_is_not_served_after_its_last_field_expires() {
    let binary = Binary::current();
    let (major, minor) = if binary.flavour() == Flavour::Valkey { (9, 0) } else { (7, 4) };
    let has_field_ttls = !binary.is_dragonfly() && binary.at_least(major, minor);
    let server = Server::start().await;
    let cached = cached(server.url()).await;
    let mut reads = vec!["EXISTS h", "EXISTS text h missing", "TYPE h"];
    reads.extend(has_field_ttls.then_some("PEXPIRETIME h"));
    let is_hit = async |read: &str| {
        let hits = stats(&cached).hits;
        cached.run::<Value>(parse(read)).await.unwrap();
        stats(&cached).hits > hits
    };
    cached.set("text", 1).await.unwrap();
    cached.hset("h", [("f", 1)]).await.unwrap();
    for read in &reads {
        eventually("it is cached", async || is_hit(read).await).await;
    }
    if !has_field_ttls {
        return;
    }

    // Now the server finds the expiry, and announces it, only when the field is read.
    server.call(["DEBUG", "SET-ACTIVE-EXPIRE", "0"]).await;
    for read in &reads {
        cached.hset("h", [("f", 1)]).await.unwrap();
        cached.hexpire("h", ["f"], BOUND).await.unwrap();
        let since = Instant::now();
        is_hit(read).await;
        eventually("the field's time is up", async || since.elapsed() > BOUND).await;
        assert!(!is_hit(read).await, "{read}");
    }
}
