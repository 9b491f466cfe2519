//! Sentinel as the authority.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
    time::Duration,
};

use keyway::{Config, Credentials, ErrorKind};
use keyway_testkit::{Answer, Group, Mock, Options, Sentinels, Server};

use super::*;

/// A sentinel that names the loopback `port`, with the given configuration epoch.
async fn mock_sentinel(port: &Arc<AtomicU16>, epoch: fn(u16) -> u64) -> Mock {
    let port = port.clone();
    Mock::start(move |_, command| match (command, port.load(SeqCst)) {
        (["SENTINEL", "MASTER", _], port) => {
            Answer::array(["config-epoch", &epoch(port).to_string()])
        }
        (["SENTINEL", "GET-MASTER-ADDR-BY-NAME", _], port) => {
            Answer::array(["127.0.0.1", &port.to_string()])
        }
        (["SUBSCRIBE", ..], _) => Answer::silence(),
        _ => Answer::usual(),
    })
    .await
}

#[tokio::test]
async fn a_switch_event_moves_writes_although_the_old_primary_stays_writable() {
    // The higher port stands for the higher epoch.
    let mut servers = [Server::start().await, Server::start().await];
    servers.sort_by_key(|server| server.port());
    let [old, new] = servers;
    let ports = [(); 2].map(|()| Arc::new(AtomicU16::new(old.port())));
    let (laggard, leader) =
        (mock_sentinel(&ports[0], u64::from).await, mock_sentinel(&ports[1], u64::from).await);
    let redis = connect(format!(
        "redis+sentinel://{},{}/main?scan_interval=600s",
        laggard.addr(),
        leader.addr()
    ))
    .await;
    assert_eq!(redis.incr("n").await.unwrap(), 1);
    eventually("it has subscribed", async || leader.calls("subscribe") > 0).await;

    ports[1].store(new.port(), SeqCst);
    let (listener, _) =
        leader.commands().into_iter().find(|(_, words)| words[0] == "SUBSCRIBE").unwrap();
    leader.push(listener, Answer::array(["message", "+switch-master", "main"]));
    until_primary(&redis, &new).await;
    // The sentinel that has not heard of the failover does not undo it, even when it is alone.
    drop(leader);
    redis.refresh().await.unwrap();
    assert_eq!(redis.incr("n").await.unwrap(), 1);
    assert_eq!((old.calls("incr").await, new.calls("incr").await), (1, 1));
}

#[tokio::test]
async fn polling_notices_a_switch_and_the_role_is_checked() {
    let group = Group::start(1).await;
    let port = Arc::new(AtomicU16::new(group.replica(0).port()));
    let sentinel = mock_sentinel(&port, |_| 1).await;
    let redis = connect(format!("redis+sentinel://{}/main", sentinel.addr())).await;
    let error = redis.refresh().await.unwrap_err();
    assert!(
        error.to_string().contains("Sentinel names") && primary_of(&redis).is_none(),
        "{error}"
    );

    // Neither an event nor a higher epoch comes with the change.
    port.store(group.primary().port(), SeqCst);
    until_primary(&redis, &group.primary()).await;
}

#[tokio::test]
async fn sentinels_have_their_own_password_and_are_found_from_one_another() {
    let group = Options::new().password("data").group(1).await;
    let sentinels = Options::new().password("watch").sentinels(&group, 3).await;
    let first = sentinels.nodes().remove(0);
    let config: Config =
        format!("redis+sentinel://:data@{}/{}?timeout=60s", first.addr(), sentinels.service())
            .parse()
            .unwrap();
    assert_eq!(Client::connect(config.clone()).await.unwrap_err().kind(), ErrorKind::Auth);
    let config = config.sentinel_credentials(Credentials::password("watch"));
    assert_eq!(
        Client::connect(config.clone().password("wrong")).await.unwrap_err().kind(),
        ErrorKind::Auth
    );

    let redis = ReplicationClient::connect(config).await.unwrap();
    drills::until_fit(&redis, 1).await;
    first.kill();
    let heir = sentinels.failover().await;
    until_primary(&redis, &heir).await;
    assert_eq!(redis.incr("n").await.unwrap(), 1);
}

#[tokio::test]
async fn a_mistaken_sentinel_address_is_explained() {
    let group = Group::start(0).await;
    let sentinels = Sentinels::start(&group, 1).await;
    let sentinel = sentinels.nodes()[0].addr();
    for (url, advice) in [
        (format!("redis://{sentinel}"), "redis+sentinel://"),
        (format!("redis+sentinel://{sentinel}/typo"), "no service named \"typo\""),
        (format!("redis+sentinel://{}/main", group.primary().addr()), "not a sentinel"),
    ] {
        let error = Client::connect(url).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(advice), "{error}");
    }
}

#[tokio::test]
async fn writes_wait_while_sentinel_replaces_a_primary_that_still_takes_them() {
    let old = Server::start().await;
    let port = Arc::new(AtomicU16::new(old.port()));
    let sentinel = mock_sentinel(&port, |_| 1).await;
    let redis =
        connect(format!("redis+sentinel://{}/main?timeout=30s&scan_interval=1h", sentinel.addr()))
            .await;
    eventually("it has subscribed", async || sentinel.calls("subscribe") > 0).await;
    let named = old.port().to_string();
    sentinel.set_script(move |_, command| match command {
        ["SENTINEL", "MASTER", _] => {
            // It comes after the scan that asked for it has stopped waiting.
            Answer::array(["failover-state", "wait_promotion"]).after(Duration::from_millis(50))
        }
        ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", _] => Answer::array(["127.0.0.1", &named]),
        _ => Answer::usual(),
    });
    let (listener, _) =
        sentinel.commands().into_iter().find(|(_, words)| words[0] == "SUBSCRIBE").unwrap();
    sentinel.push(listener, Answer::array(["message", "+elected-leader", "main"]));
    eventually("the failover is reported", async || {
        redis.topology().problem().is_some_and(|problem| problem.contains("is replacing"))
    })
    .await;
    // This failover never ends, so the old primary is used again.
    assert_eq!(redis.incr("n").await.unwrap(), 1);
    assert_eq!(old.calls("incr").await, 1);
}
