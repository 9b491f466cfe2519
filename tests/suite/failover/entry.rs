//! Connecting: what is found from each kind of seed, and the errors for the wrong kind.

use keyway::{Client, ErrorKind, ReplicationClient, TopologyEvent, Value, cmd, prelude::StreamExt};
use keyway_testkit::{Answer, Group, Mock, Options, Port, Server};

use super::*;

#[tokio::test]
async fn reads_go_to_replicas_and_writes_to_the_primary_from_every_entry() {
    let group = Group::start(2).await;
    let nodes = group.nodes();
    for (round, url) in (1..).zip(nodes.iter().map(Node::url).chain([group.seeds_url()])) {
        let redis = connect(format!("{url}?{PATIENT}")).await;
        assert_eq!(redis.topology().members().count(), 3, "{}", redis.topology());
        drills::until_fit(&redis, 2).await;
        let served = spread(&redis, &nodes, 100).await;
        assert!(served[0] == 0 && served[1] > 20 && served[2] > 20, "{served:?}");
        assert_eq!(spread(&redis.on_primary(), &nodes, 10).await, [10, 0, 0]);
        assert_eq!(redis.incr("n").await.unwrap(), round);
        assert_eq!(nodes[0].calls("incr").await, 1);
        assert_eq!(nodes[1].errors("READONLY").await + nodes[2].errors("READONLY").await, 0);
    }
}

#[tokio::test]
async fn a_plain_client_reads_from_the_primary_unless_told_otherwise() {
    let group = Group::start(1).await;
    let redis = Client::connect(format!("{}?{PATIENT}", group.replica(0).url())).await.unwrap();
    drills::until_fit(&redis, 1).await;
    assert_eq!(spread(&redis, &group.nodes(), 10).await, [10, 0]);
    assert_eq!(spread(&redis.on_replica(), &group.nodes(), 10).await, [0, 10]);
}

#[tokio::test]
async fn a_replica_that_joins_later_is_announced_and_used() {
    let group = Group::start(0).await;
    let redis = connect(format!("{}?{PATIENT}", group.url())).await;
    let mut events = redis.events();
    redis.set("k", "v").await.unwrap();
    let replica = group.add_replica().await;
    assert_eq!(events.next().await, Some(TopologyEvent::Joined(at(replica.addr()))));
    drills::until_fit(&redis, 1).await;
    assert_eq!(spread(&redis, &group.nodes(), 10).await, [0, 10]);
    drop(redis);
    assert!(events.count().await < 10, "the stream ends with the client");
}

#[tokio::test]
async fn a_modules_commands_go_to_replicas_once_registered_needs_redisearch() {
    let group = Options::new().redisearch().group(1).await;
    let (primary, replica) = (group.primary(), group.replica(0));
    primary.call(["FT.CREATE", "idx", "SCHEMA", "title", "TEXT"]).await;
    primary.call(["FT.ADD", "idx", "doc", "1", "FIELDS", "title", "hello"]).await;
    group.sync().await;
    let redis = connect_with(1, format!("{}?{PATIENT}", group.url())).await;
    let served = async |name| [primary.calls(name).await, replica.calls(name).await];
    let get = || cmd("FT.GET").arg("idx").arg("doc");

    redis.run::<Value>(cmd("FT.SEARCH").arg("idx").arg("hello")).await.unwrap();
    assert_eq!(served("ft.search").await, [0, 1]);
    redis.on_replica().run::<Value>(get()).await.unwrap();
    assert_eq!(served("ft.get").await, [0, 1]);
    redis.run::<Value>(get()).await.unwrap();
    assert_eq!(served("ft.get").await, [1, 1]);
    // While it was unknown it counted as a write, which a scan has to see replicated.
    redis.refresh().await.unwrap();
    redis.register_read_only(["ft.get"]);
    eventually("a replica serves it", async || {
        assert!(redis.run::<Vec<String>>(get()).await.unwrap().contains(&"hello".into()));
        served("ft.get").await[1] == 2
    })
    .await;
}

#[tokio::test]
async fn the_wrong_kind_of_client_is_told_the_right_one() {
    let (server, cluster) = (Server::start().await, keyway_testkit::Cluster::start(1, 0).await);
    let error = keyway::Cluster::connect(server.url()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("use ReplicationClient"),
        "{error}"
    );
    let error = ReplicationClient::connect(cluster.url()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Config && error.to_string().contains("use Cluster"),
        "{error}"
    );
    assert!(Client::connect(cluster.url()).await.unwrap().topology().is_clustered());
    assert!(!Client::connect(server.url()).await.unwrap().topology().is_clustered());
}

#[tokio::test]
async fn connecting_fails_with_the_cause() {
    let closed = [Port::reserve(), Port::reserve()];
    let error =
        Client::connect(format!("{},{}", closed[0].addr(), closed[1].addr())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection);
    assert!(
        closed.iter().all(|port| error.to_string().contains(&port.addr().to_string())),
        "{error}"
    );
    let server = Options::new().password("right").server().await;
    let error = Client::connect(format!("redis://:wrong@{}", server.addr())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Auth);
}

#[tokio::test]
async fn dead_and_frozen_seeds_do_not_keep_the_others_from_being_used() {
    let (group, closed) = (Group::start(1).await, Port::reserve());
    group.replica(0).freeze();
    let seeds = format!("{},{},{}", group.replica(0).addr(), closed.addr(), group.primary().addr());
    // Waiting for the frozen seed would outlast the test's patience.
    let url = format!("redis://{seeds}?connect_timeout=600s");
    let redis =
        tokio::time::timeout(std::time::Duration::from_secs(60), connect(url)).await.unwrap();
    assert_eq!(redis.incr("n").await.unwrap(), 1);
    assert_eq!(health_of(&redis, &group.replica(0)), Some(Health::Unreachable));
}

#[tokio::test]
async fn a_lazy_client_starts_while_the_server_is_down() {
    let server = Server::start().await;
    server.kill();
    let redis = connect(format!("{}?lazy=true", server.url())).await;
    assert_eq!(redis.refresh().await.unwrap_err().kind(), ErrorKind::Connection);
    server.restart().await;
    assert_eq!(redis.incr("n").await.unwrap(), 1);
}

#[tokio::test]
async fn a_replica_that_shows_only_its_role_and_upstream_is_used() {
    let server = Server::start().await;
    let info =
        format!("role:replica\r\nmaster_host:127.0.0.1\r\nmaster_port:{}\r\n", server.port());
    let replica = Mock::start(move |_, command| match command {
        ["INFO", ..] => Answer::bulk(&info),
        ["GET", _] => Answer::bulk("from the replica"),
        _ => Answer::usual(),
    })
    .await;
    let redis = connect_with(1, format!("{}?{PATIENT}", replica.url())).await;
    assert_eq!(redis.get::<String>("k").await.unwrap().unwrap(), "from the replica");
    // With no offsets to compare, a key that was written stays on the primary.
    redis.set("k", "v").await.unwrap();
    redis.refresh().await.unwrap();
    assert_eq!(redis.get::<String>("k").await.unwrap().unwrap(), "v");
}

#[tokio::test]
async fn without_info_a_failover_is_still_followed_among_the_seeds() {
    let group =
        keyway_testkit::Options::new().redis_or_valkey().user("app", "secret").group(1).await;
    for node in group.nodes() {
        node.call(["ACL", "SETUSER", "app", "-info"]).await;
    }
    let redis = connect(format!("{}?{PATIENT}", group.seeds_url())).await;
    assert_eq!(spread(&redis, &group.nodes(), 10).await, [10, 0]);
    assert_eq!(redis.incr("n").await.unwrap(), 1);
    let heir = group.failover().await;
    assert_eq!(redis.incr("n").await.unwrap(), 2);
    assert_eq!(primary_of(&redis), Some(at(heir.addr())));
}

#[tokio::test]
async fn a_cluster_that_refuses_its_slot_map_is_learned_from_redirects() {
    let cluster =
        keyway_testkit::Options::new().redis_or_valkey().user("app", "secret").cluster(3, 0).await;
    for node in cluster.nodes() {
        node.call(["ACL", "SETUSER", "app", "-cluster"]).await;
    }
    let redis = Client::connect(format!("{}?{PATIENT}", cluster.url())).await.unwrap();
    let mut redirects = Vec::new();
    for round in 1..=2 {
        for key in 0..50 {
            assert_eq!(redis.incr(key).await.unwrap(), round);
        }
        redis.refresh().await.unwrap();
        redirects.push(cluster.errors("MOVED").await);
    }
    assert!(redirects[0] > 0 && redirects[0] == redirects[1], "{redirects:?}");
    assert_eq!(redis.topology().shards().len(), 3);
    // The client cannot know that it has met every shard.
    assert_eq!(redis.dbsize().await.unwrap_err().kind(), ErrorKind::Unsupported);
}
