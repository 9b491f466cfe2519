//! A server that is silent, far away or busy.

use std::time::Duration;

use keyway::{Address, Client, Config, ReplicationClient, Tls, cmd};
use keyway_testkit::{Certificates, Cluster, Options, Proxy, Server, eventually};
use tokio::net::TcpStream;

use super::{connect, start};
use crate::failover::drills::until_fit;

#[tokio::test]
async fn a_patient_write_on_a_dead_socket_holds_up_only_its_own_key() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = connect(proxy.url(), "direct=true&watchdog=500ms").await;
    redis.set("other", 0).await.unwrap();
    proxy.black_hole();
    let writer = redis.clone();
    let patient = start(async move { writer.set("k", 1).timeout(Duration::MAX).await });
    let mut keys = 0..;
    eventually("other keys can be written", async || {
        redis.incr(keys.next().unwrap()).timeout(Duration::from_millis(100)).await.is_ok()
    })
    .await;
    assert!(!patient.is_finished());
}

#[tokio::test]
async fn a_read_that_silences_replicas_never_goes_on_to_the_primary() {
    let group = Options::new().redis_or_valkey().group(2).await;
    let fill = "for n = 1, 400000 do redis.call('SADD', 'big', 'member' .. n) end";
    group.primary().call(["EVAL", fill, "0"]).await;
    group.sync().await;
    let options = "read_from=replica&stall_timeout=20ms&watchdog=30s";
    let redis = connect(group.url(), options).await;
    let mut on_replicas = 0;
    // A starved machine can make both replicas look unfit, and then the read starts on the primary.
    while on_replicas == 0 {
        until_fit(&redis, 2).await;
        group.primary().reset_counters().await;
        redis.run::<()>(cmd("SMEMBERS").arg("big")).await.unwrap();
        for replica in group.replicas() {
            on_replicas += replica.calls("smembers").await;
        }
    }
    assert_eq!(group.primary().calls("smembers").await, 0);
}

#[tokio::test]
async fn a_distant_server_with_tls_and_a_password_is_found_and_written_to() {
    let certificates = Certificates::new();
    let server = Options::new().tls(&certificates).password("secret").server().await;
    let proxy = Proxy::start(server.addr()).await;
    proxy.round_trip(Duration::from_millis(400));
    let config = Config::new([Address::tcp("127.0.0.1", proxy.addr().port())]);
    let config = config.password("secret").tls(Tls::new().ca_pem(certificates.ca_pem()));
    let redis = ReplicationClient::connect(config).await.unwrap();
    assert!(redis.topology().shards()[0].primary().is_some());
    assert_eq!(redis.incr("n").timeout(Duration::from_secs(60)).await.unwrap(), 1);
}

#[tokio::test]
async fn a_frozen_shard_does_not_keep_a_pipeline_from_one_that_has_yet_to_be_dialled() {
    let cluster = Cluster::start(2, 0).await;
    let (frozen, healthy) = (cluster.node(0), cluster.node(1));
    let (stuck, free) = (cluster.key_on(&frozen, "a").await, cluster.key_on(&healthy, "b").await);
    let redis = connect(frozen.url(), "").await;
    redis.set(&stuck, 0).await.unwrap();
    frozen.freeze();
    let pipeline = redis.pipeline((cmd::incr(&stuck), cmd::incr(&free)));
    let thaw = async {
        let has_run = async || healthy.call(["GET", &free]).await == "1";
        eventually("the healthy shard has run its command", has_run).await;
        frozen.thaw();
    };
    assert_eq!(tokio::join!(pipeline.into_future(), thaw).0.unwrap(), (1, 1));
}

#[tokio::test]
async fn a_transport_carries_every_connection_with_tls_on_top() {
    let certificates = Certificates::for_names(["db.test"]);
    let server = Options::new().tls(&certificates).password("secret").server().await;
    let real = server.addr();
    let config = Config::new([Address::tcp("db.test", 1)])
        .password("secret")
        .tls(Tls::new().ca_pem(certificates.ca_pem()))
        .transport(move |asked| async move {
            assert_eq!(asked, Address::tcp("db.test", 1));
            // This keeps bytes back until it is flushed.
            TcpStream::connect(real).await.map(tokio::io::BufStream::new)
        });
    let redis = Client::connect(config).await.unwrap();
    redis.rpush("jobs", ["one"]).await.unwrap();
    let popped = redis.blpop::<String, String>(["jobs"], Duration::MAX).await.unwrap();
    assert_eq!(popped, Some(("jobs".into(), "one".into())));
}
