//! Keyspace notifications. Dragonfly sends only `expired` events, and none in a cluster.

use keyway::ErrorKind;
use keyway_testkit::{Cluster, Group, Options, Server, slot_of};

use super::*;

const SETTING: &str = "notify-keyspace-events";

async fn change(stream: &mut Subscription) -> (String, String, u32) {
    let message = message(stream).await;
    let change = message.key_event().unwrap();
    (change.key.escape_ascii().to_string(), change.event.to_owned(), change.database)
}

#[tokio::test]
async fn an_expiry_in_the_clients_database_is_announced() {
    let server = Server::start().await;
    server.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    for protocol in PROTOCOLS {
        let redis = connect(format!("{}/2", server.url()), protocol).await;
        let mut stream = redis.subscribe_key_events(["EXPIRED"]).await.unwrap();
        redis.set("a__:b", 1).ttl(Duration::from_millis(1)).await.unwrap();
        eventually("it expires", async || redis.get::<i64>("a__:b").await.unwrap().is_none()).await;
        assert_eq!(change(&mut stream).await, ("a__:b".into(), "expired".into(), 2));
    }
}

#[tokio::test]
async fn a_server_that_sends_none_is_an_error_that_names_the_setting() {
    let server = Server::start().await;
    let redis = connect(server.url(), 3).await;
    for result in [redis.subscribe_keyspace(["*"]).await, redis.subscribe_key_events(["del"]).await]
    {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.message().contains(SETTING), "{error}");
    }
}

#[tokio::test]
async fn every_primary_of_a_cluster_feeds_one_stream_new_ones_too() {
    if Binary::current().is_dragonfly() {
        let cluster = Cluster::start(2, 0).await;
        let refused = connect(cluster.url(), 3).await.subscribe_keyspace(["*"]).await;
        return assert_eq!(refused.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    let cluster = Options::new().config(SETTING, "KA").cluster(3, 1).await;
    let redis = connect(cluster.url(), 3).await;
    let mut stream = redis.subscribe_keyspace(["user:*"]).await.unwrap();
    let hears_each_once = async |stream: &mut Subscription| {
        for primary in cluster.primaries().await {
            let key = cluster.key_on(&primary, "user:").await;
            redis.set("other", 1).await.unwrap();
            redis.set(&key, 1).await.unwrap();
            assert_eq!(change(stream).await, (key, "set".into(), 0));
        }
    };
    hears_each_once(&mut stream).await;

    cluster.failover(&cluster.replicas_of(&cluster.node(0)).await[0]).await;
    gap(&mut stream).await;
    hears_each_once(&mut stream).await;

    let newcomer = cluster.add_primary().await;
    cluster.move_slot(slot_of("user:new"), &newcomer).await;
    gap(&mut stream).await;
    redis.set("user:new", 1).await.unwrap();
    assert_eq!(change(&mut stream).await.0, "user:new");
}

async fn error_names_the_setting(stream: &mut Subscription) {
    match next(stream).await {
        Some(Event::Error(error)) => assert!(error.message().contains(SETTING), "{error}"),
        other => panic!("expected an error, got {other:?}"),
    }
}

/// Leaves a probe all the time that it needs on a loaded machine, and repeats it soon.
async fn connect_watchfully(url: String, protocol: u8) -> Client {
    let times = "timeout=60s&connect_timeout=60s&watchdog=60s&ping_interval=100ms";
    Client::connect(format!("{url}?protocol={protocol}&{times}")).await.unwrap()
}

/// Turns notifications on at `node`, and expects one gap and then the expiry of `key`.
async fn recovers(redis: &Client, stream: &mut Subscription, node: &Node, key: &str) {
    node.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    gap(stream).await;
    redis.set(key, 1).ttl(Duration::from_millis(1)).idempotent().await.unwrap();
    eventually("it expires", async || redis.get::<i64>(key).await.unwrap().is_none()).await;
    assert_eq!(change(stream).await.0, key);
}

#[tokio::test]
async fn a_failover_to_a_server_that_sends_none_is_an_error_until_it_does() {
    let group = Group::start(1).await;
    let (old, new) = (group.primary(), group.replica(0));
    old.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    let redis = connect_watchfully(group.url(), 3).await;
    let mut stream = redis.subscribe_key_events(["expired"]).await.unwrap();
    group.failover().await;
    error_names_the_setting(&mut stream).await;
    recovers(&redis, &mut stream, &new, "k").await;
}

#[tokio::test]
async fn a_restart_that_forgets_the_setting_is_an_error_for_plain_patterns_too() {
    let server = Server::start().await;
    server.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    let redis = connect_watchfully(server.url(), 2).await;
    let mut stream = redis.psubscribe(["__keyevent@0__:*"]).await.unwrap();
    server.kill();
    server.restart_empty().await;
    error_names_the_setting(&mut stream).await;
    let mut latecomer = redis.psubscribe(["__keyevent@0__:*"]).await.unwrap();
    error_names_the_setting(&mut latecomer).await;
    recovers(&redis, &mut stream, &server, "k").await;
    gap(&mut latecomer).await;
}

#[tokio::test]
async fn a_new_cluster_primary_that_sends_none_is_an_error_until_it_does() {
    if Binary::current().is_dragonfly() {
        return;
    }
    let cluster = Cluster::start(2, 0).await;
    for primary in cluster.primaries().await {
        primary.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    }
    let redis = connect_watchfully(cluster.url(), 3).await;
    let mut stream = redis.subscribe_key_events(["expired"]).await.unwrap();
    let newcomer = cluster.add_primary().await;
    cluster.move_slot(slot_of("k"), &newcomer).await;
    error_names_the_setting(&mut stream).await;
    recovers(&redis, &mut stream, &newcomer, "k").await;
}

#[tokio::test]
async fn turning_notifications_off_on_a_live_server_is_an_error() {
    let server = Server::start().await;
    server.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    let redis = connect_watchfully(server.url(), 3).await;
    let mut stream = redis.subscribe_key_events(["expired"]).await.unwrap();
    server.call(["CONFIG", "SET", SETTING, ""]).await;
    error_names_the_setting(&mut stream).await;
    recovers(&redis, &mut stream, &server, "k").await;
}

#[tokio::test]
async fn a_class_of_events_that_is_needed_and_missing_is_an_error() {
    if Binary::current().is_dragonfly() {
        return;
    }
    let server = Options::new().config(SETTING, "KE$g").server().await;
    let redis = connect_watchfully(server.url(), 3).await;
    let refused = redis.subscribe_key_events(["set", "expired"]).await.unwrap_err();
    assert!(refused.message().contains("needs `x`"), "{refused}");
    assert_eq!(redis.subscribe_key_events(["*"]).await.unwrap_err().kind(), ErrorKind::Usage);

    let mut stream = redis.subscribe_keyspace(["*"]).await.unwrap();
    server.call(["CONFIG", "SET", SETTING, "K$"]).await;
    error_names_the_setting(&mut stream).await;
    redis.set("k", 1).await.unwrap();
    assert_eq!(change(&mut stream).await.1, "set");
    server.call(["CONFIG", "SET", SETTING, "KA"]).await;
    gap(&mut stream).await;
}

#[tokio::test]
async fn a_user_who_may_not_read_the_setting_is_served_all_the_same() {
    let server = Options::new().user("app", "secret").server().await;
    server.call(["CONFIG", "SET", SETTING, "Ex"]).await;
    server.call(["ACL", "SETUSER", "app", "-config"]).await;
    let redis = connect_watchfully(server.url(), 3).await;
    let mut stream = redis.subscribe_key_events(["expired"]).await.unwrap();
    kill_subscribers(&server).await;
    recovers(&redis, &mut stream, &server, "k").await;
}

#[tokio::test]
async fn the_class_of_new_keys_may_hide_behind_all_but_that_of_misses_cannot() {
    let server = Server::start().await;
    let redis = connect(server.url(), 3).await;
    if Binary::current().is_dragonfly() {
        return;
    }
    server.call(["CONFIG", "SET", SETTING, "KEA"]).await;
    assert!(redis.subscribe_key_events(["keymiss"]).await.unwrap_err().message().contains("`m`"));
    server.call(["CONFIG", "SET", SETTING, "KEAm"]).await;
    drop(redis.subscribe_key_events(["keymiss"]).await.unwrap());
    server.call(["CONFIG", "SET", SETTING, "KEg"]).await;
    assert!(redis.subscribe_key_events(["new"]).await.unwrap_err().message().contains("`n`"));

    // Redis 6.2 has no such class.
    if redis.config_set([(SETTING, "KEAn")]).await.is_ok() {
        let mut stream = redis.subscribe_key_events(["new"]).await.unwrap();
        redis.set("k", 1).await.unwrap();
        assert_eq!(change(&mut stream).await, ("k".into(), "new".into(), 0));
    }
}
