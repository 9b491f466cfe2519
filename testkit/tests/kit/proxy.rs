use std::time::{Duration, Instant};

use keyway_testkit::{Connection, Direction, Proxy, Server, eventually};

async fn proxied() -> (Server, Proxy, Connection) {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let client = working_client(&proxy).await;
    (server, proxy, client)
}

async fn working_client(proxy: &Proxy) -> Connection {
    let mut client = Connection::open(proxy.addr()).await.unwrap();
    assert_eq!(client.call(["PING"]).await.unwrap(), "PONG");
    client
}

async fn is_silent(client: &mut Connection) -> bool {
    tokio::time::timeout(Duration::from_millis(100), client.call(["INCR", "n"])).await.is_err()
}

#[tokio::test]
async fn a_dropped_reply_leaves_the_write_applied() {
    let (server, proxy, mut client) = proxied().await;
    let rule = proxy.drop_reply_to("incr");
    assert!(client.call(["GET", "n"]).await.unwrap().is_nil());
    assert!(client.call(["INCR", "n"]).await.is_err());
    rule.fired().await;
    assert_eq!(server.call(["GET", "n"]).await, "1");
    assert_eq!(working_client(&proxy).await.call(["INCR", "n"]).await.unwrap(), 2);
}

#[tokio::test]
async fn a_cut_comes_after_the_exact_byte() {
    let (_server, proxy, mut client) = proxied().await;
    let rule = proxy.cut_after(Direction::Replies, 2 * "+PONG\r\n".len() - 1);
    assert_eq!(client.call(["PING"]).await.unwrap(), "PONG");
    assert!(client.call(["PING"]).await.is_err());
    assert_eq!(rule.count(), 1);
}

#[tokio::test]
async fn random_cuts_recur_until_healed() {
    let (_server, proxy, _) = proxied().await;
    let rule = proxy.cut_randomly(7, 1..100);
    for _ in 0..5 {
        let mut client = Connection::open(proxy.addr()).await.unwrap();
        while client.call(["PING"]).await.is_ok() {}
    }
    proxy.heal();
    assert_eq!((rule.count(), proxy.connections()), (5, 6));
    working_client(&proxy).await;
}

#[tokio::test]
async fn delayed_and_paused_bytes_still_arrive() {
    let (_server, proxy, mut client) = proxied().await;
    let (delay, start) = (Duration::from_millis(50), Instant::now());
    proxy.delay(Direction::Replies, delay);
    assert_eq!(client.call(["PING"]).await.unwrap(), "PONG");
    assert!(start.elapsed() >= delay);
    proxy.pause(Direction::Requests);
    assert!(is_silent(&mut client).await);
    proxy.resume(Direction::Requests);
    assert_eq!(client.receive().await.unwrap(), 1);
}

#[tokio::test]
async fn silent_connections_stay_open_until_cut() {
    let (server, proxy, mut old) = proxied().await;
    proxy.black_hole();
    working_client(&proxy).await;
    assert!(is_silent(&mut old).await);

    proxy.swallow();
    assert!(is_silent(&mut Connection::open(proxy.addr()).await.unwrap()).await);
    proxy.close_server_side();
    eventually("the server has no clients", async || server.clients().await == 0).await;
    assert!(is_silent(&mut old).await);
    assert!(server.call(["GET", "n"]).await.is_nil());

    proxy.cut_all();
    eventually("all are closed", async || proxy.open_connections() == 0).await;
}

#[tokio::test]
async fn only_new_connections_are_repointed() {
    let (_first, proxy, mut old) = proxied().await;
    let second = Server::start().await;
    second.call(["SET", "k", "v"]).await;
    proxy.repoint(second.addr());
    assert_eq!(working_client(&proxy).await.call(["GET", "k"]).await.unwrap(), "v");
    assert!(old.call(["GET", "k"]).await.unwrap().is_nil());
}

#[tokio::test]
async fn connections_share_a_limited_link_and_jitter_keeps_their_bytes_in_order() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    proxy.limit_bandwidth(Direction::Replies, 1_000_000);
    proxy.jitter(Direction::Replies, Duration::from_millis(20));
    let text: String = (0..25_000).map(|number| format!("{number:06}")).collect();
    let echo = async || {
        let mut client = Connection::open(proxy.addr()).await.unwrap();
        assert!(client.call(["ECHO", &text]).await.unwrap().text() == text);
    };
    let started = Instant::now();
    tokio::join!(echo(), echo());
    assert!(started.elapsed() >= Duration::from_millis(290));
}
