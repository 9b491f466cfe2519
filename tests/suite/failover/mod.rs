//! Finding the primary, following failovers, and reading from replicas.

mod addresses;
mod dragonfly;
pub(crate) mod drills;
mod entry;
mod load;
mod own_writes;
mod primary;
mod replicas;
mod sentinel;
mod under_load;

use keyway::{Address, Client, Health, ReplicationClient};
use keyway_testkit::{Binary, Node, eventually};

async fn connect(url: impl AsRef<str>) -> Client {
    ReplicationClient::connect(url.as_ref()).await.unwrap().into()
}

/// A client that has found `replicas` replicas fit, which a starved machine can delay.
async fn connect_with(replicas: usize, url: impl AsRef<str>) -> Client {
    let redis = connect(url).await;
    drills::until_fit(&redis, replicas).await;
    redis
}

fn at(socket: std::net::SocketAddr) -> Address {
    Address::tcp(&socket.ip().to_string(), socket.port())
}

fn primary_of(redis: &Client) -> Option<Address> {
    Some(redis.topology().shards().first()?.primary()?.address().clone())
}

fn health_of(redis: &Client, node: &Node) -> Option<Health> {
    let topology = redis.topology();
    topology.members().find(|member| *member.address() == at(node.addr())).map(|it| it.health())
}

async fn until_health(redis: &Client, node: &Node, health: Health) {
    eventually(&format!("the node is {health}"), async || health_of(redis, node) == Some(health))
        .await;
}

async fn until_primary(redis: &Client, node: &Node) {
    eventually("the client has the new primary", async || {
        primary_of(redis) == Some(at(node.addr()))
    })
    .await;
}

/// Reads a key that nobody writes `count` times, and returns how many each of `nodes` served.
async fn spread(redis: &Client, nodes: &[Node], count: usize) -> Vec<u64> {
    for node in nodes {
        node.reset_counters().await;
    }
    for _ in 0..count {
        assert_eq!(redis.get::<String>("unwritten").await.unwrap(), None);
    }
    let mut served = Vec::new();
    for node in nodes {
        served.push(node.calls("get").await);
    }
    served
}

/// Keeps a starved machine from passing for a frozen server where a test counts who served what.
const PATIENT: &str = "stall_timeout=10s&watchdog=30s&timeout=30s&connect_timeout=10s";
