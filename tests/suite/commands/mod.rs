//! Every typed command against real servers. One body for each group of commands serves every
//! topology and both protocols. Keys that must share a slot have the hash tag `{t}`.

/// Awaits a command and compares its reply with a value that prints the same, so that `&str` can
/// stand for `String` and an array for a `Vec`.
macro_rules! is {
    ($command:expr, $expected:expr) => {
        assert_eq!(format!("{:?}", $command.await.unwrap()), format!("{:?}", $expected))
    };
}

/// Awaits a command that must fail, and looks for some words in the error.
macro_rules! fails {
    ($command:expr, $words:expr) => {{
        let error = $command.await.unwrap_err().to_string();
        assert!(error.contains($words), "{error}");
    }};
}

mod cluster;
mod collections;
mod conversions;
mod keys;
mod operations;
mod scripts;
mod sorted_sets;
mod specialised;
mod streams;
mod strings;
#[cfg(feature = "serde")]
mod structs;

use std::{
    sync::LazyLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use keyway::{Client, ReplicationClient, cmd::*};
use keyway_testkit::{Binary, Cluster, Flavour, Group, Server};

use crate::transactions::deployment::is_dragonfly;

const NONE: Option<()> = None;
const EMPTY: [&str; 0] = [];
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const BRIEF: Duration = Duration::from_millis(5);
const NEVER: (u32, u32) = (u32::MAX, 0);

/// A whole second about a year from now. Dragonfly refuses an expiry that is much further off.
fn far_off() -> SystemTime {
    static NOW: LazyLock<u64> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap().as_secs());
    UNIX_EPOCH + Duration::from_secs(*NOW) + HOUR * 24 * 365
}

/// Whether the server is at least the given release of Redis, or of Valkey. Dragonfly counts as
/// Redis 7.2, and `is_dragonfly` guards what it lacks of that.
fn since(redis: (u32, u32), valkey: (u32, u32)) -> bool {
    let server = Binary::current();
    let (major, minor) = if server.flavour() == Flavour::Valkey { valkey } else { redis };
    if is_dragonfly() { redis <= (7, 2) } else { server.at_least(major, minor) }
}

fn since_7() -> bool {
    since((7, 0), (7, 0))
}

/// Whether a key that was given `ttl` has about that long left, however slow the machine.
fn is_about(left: Ttl, ttl: Duration) -> bool {
    left.expires().is_some_and(|left| left <= ttl && left > ttl / 10)
}

fn sorted(mut items: Vec<String>) -> Vec<String> {
    items.sort();
    items
}

fn with_protocols(url: &str) -> [String; 2] {
    let joint = if url.contains('?') { '&' } else { '?' };
    [2, 3].map(|protocol| format!("{url}{joint}protocol={protocol}&timeout=30s"))
}

async fn data_commands(redis: &Client) {
    macro_rules! run {
        ($($body:path),+) => {$(
            is!(redis.flushall().sync(), ());
            Box::pin($body(redis)).await;
        )+};
    }
    run!(strings::strings, strings::conditional_strings, strings::bitmaps, strings::hyperloglogs);
    run!(keys::keys, keys::expiry, keys::sorting);
    run!(collections::hashes, collections::field_expiry, collections::lists, collections::sets);
    run!(sorted_sets::members, sorted_sets::ranges, sorted_sets::pops, sorted_sets::algebra);
    run!(specialised::places, specialised::vectors, specialised::arrays);
    run!(streams::entries, streams::groups, streams::references);
    run!(scripts::scripts, scripts::functions, conversions::empty_lists);
    #[cfg(feature = "serde")]
    run!(structs::replacing);
}

#[tokio::test]
async fn data_commands_give_their_values_on_a_lone_server() {
    let server = Server::start().await;
    for url in with_protocols(&server.url()) {
        data_commands(&Client::connect(url).await.unwrap()).await;
    }
}

#[tokio::test]
async fn data_commands_give_their_values_with_a_replica() {
    let group = Group::start(1).await;
    for url in with_protocols(&group.url()) {
        data_commands(&ReplicationClient::connect(url).await.unwrap()).await;
    }
}

#[tokio::test]
async fn data_commands_give_their_values_in_a_cluster_without_a_redirect() {
    let cluster = Cluster::start(3, 0).await;
    for url in with_protocols(&cluster.url()) {
        data_commands(&Client::connect(url).await.unwrap()).await;
    }
    assert_eq!(cluster.errors("MOVED").await, 0);
}
