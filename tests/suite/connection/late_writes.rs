//! A write on a socket that the client has given up does not run after later calls.

use std::time::Duration;

use keyway::{Client, Outcome, cmd};
use keyway_testkit::{Answer, Direction, Mock, Node, Options, Proxy, Server, eventually};

use super::connect;

const BRIEFLY: Duration = Duration::from_millis(100);

/// A client whose open connections deliver nothing until [`heal`].
async fn held(options: &str) -> (Server, Proxy, Client) {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(proxy.url(), &format!("timeout=30s&watchdog=500ms&{options}")).await;
    redis.set("k", 0).await.unwrap();
    proxy.pause_existing(Direction::Requests);
    (server, proxy, redis)
}

/// Delivers what was held, and gives the value that `k` is left with.
async fn heal(server: &Node, proxy: &Proxy, redis: Client) -> i64 {
    drop(redis);
    proxy.resume(Direction::Requests);
    eventually("every connection has ended", async || server.clients().await == 0).await;
    server.call(["GET", "k"]).await.int()
}

#[tokio::test]
async fn a_write_that_was_sent_again_does_not_overwrite_a_later_one() {
    let (server, proxy, redis) = held("").await;
    redis.set("k", 1).idempotent().await.unwrap();
    redis.set("k", 2).await.unwrap();
    assert_eq!(heal(&server, &proxy, redis).await, 2);
}

#[tokio::test]
async fn a_write_of_unknown_outcome_does_not_overwrite_a_later_one_on_any_connection() {
    for (options, way) in [("", "set"), ("pool_size=2", "set"), ("", "watch"), ("", "dedicated")] {
        let (server, proxy, redis) = held(options).await;
        let error = redis.set("k", 1).timeout(BRIEFLY).await.unwrap_err();
        assert_eq!(error.outcome(), Outcome::Unknown);
        if options.contains("pool") {
            eventually("the other connection takes over", async || {
                redis.get::<u8>("k").timeout(BRIEFLY).await.is_ok()
            })
            .await;
        }
        match way {
            "set" => redis.set("k", 2).idempotent().await,
            "watch" => redis.watch(["k"], async |tx| tx.commit(cmd::set("k", 2)).await).await,
            _ => redis.dedicated().await.unwrap().set("k", 2).await,
        }
        .unwrap();
        assert_eq!(heal(&server, &proxy, redis).await, 2, "{options} {way}");
    }
}

#[tokio::test]
async fn a_write_that_a_later_read_did_not_find_never_runs() {
    let (server, proxy, redis) = held("").await;
    redis.incr("k").timeout(BRIEFLY).await.unwrap_err();
    assert_eq!(redis.get("k").await.unwrap(), Some(0));
    assert_eq!(heal(&server, &proxy, redis).await, 0);
}

#[tokio::test]
async fn a_cancelled_pop_that_arrives_late_takes_no_later_element() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(proxy.url(), "timeout=30s").await;
    // This leaves a leased connection for the next pop, and the shared one is dialled later.
    redis.blpop::<(), ()>(["jobs"], Duration::ZERO).await.unwrap();
    proxy.pause_existing(Direction::Requests);
    let pop = redis.blpop::<(), ()>(["jobs"], Duration::MAX);
    tokio::time::timeout(BRIEFLY, pop).await.unwrap_err();
    redis.rpush("jobs", ["wanted"]).await.unwrap();
    redis.set("k", 0).await.unwrap();
    heal(&server, &proxy, redis).await;
    assert_eq!(server.call(["LLEN", "jobs"]).await.int(), 1);
}

#[tokio::test]
async fn without_permission_to_kill_a_reset_still_discards_what_the_server_has_not_taken() {
    let server = Options::new().redis_or_valkey().server().await;
    server.call(["ACL", "SETUSER", "default", "-client"]).await;
    let redis = connect(server.url(), "timeout=30s&watchdog=500ms").await;
    redis.set("other", 0).await.unwrap();
    server.freeze();
    // More than the server's receive buffer takes, and less than our send buffer does.
    redis.set("k", vec![0_u8; 1 << 20]).timeout(BRIEFLY).await.unwrap_err();
    eventually("the socket is given up", async || redis.stats().reconnects > 0).await;
    server.thaw();
    redis.set("other", 1).await.unwrap();
    drop(redis);
    eventually("every connection has ended", async || server.clients().await == 0).await;
    assert_eq!(server.call(["EXISTS", "k"]).await.int(), 0);
}

#[tokio::test]
async fn a_connection_of_another_process_is_never_killed() {
    let (old, proxy, redis) = held("").await;
    let new = Server::start().await;
    proxy.repoint(new.addr());
    redis.set("k", 1).idempotent().await.unwrap();
    drop(old);
    let stats = new.call(["INFO", "commandstats"]).await.text();
    assert!(stats.contains("cmdstat_set") && !stats.contains("kill"), "{stats}");
}

#[tokio::test]
async fn a_write_that_timed_out_on_a_dedicated_connection_does_not_overwrite_a_later_one() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(proxy.url(), "timeout=30s").await;
    let own = redis.dedicated().await.unwrap();
    proxy.pause_existing(Direction::Requests);
    own.set("k", 1).timeout(BRIEFLY).await.unwrap_err();
    redis.set("k", 2).await.unwrap();
    proxy.resume(Direction::Requests);
    drop((own.get::<u8>("k").await, own));
    assert_eq!(heal(&server, &proxy, redis).await, 2);
}

#[tokio::test]
async fn a_proxy_that_hangs_up_on_client_commands_is_not_asked_to_kill() {
    let mut is_first = true;
    let proxy = Mock::start(move |_, words| match words[0] {
        "CLIENT" => Answer::close(),
        "INCR" if std::mem::take(&mut is_first) => Answer::close(),
        "INCR" => Answer::int(1),
        _ => Answer::usual(),
    })
    .await;
    let redis = connect(proxy.url(), "timeout=30s").await;
    assert_eq!(redis.incr("n").await.unwrap_err().outcome(), Outcome::Unknown);
    assert_eq!(redis.incr("n").await.unwrap(), 1);
}
