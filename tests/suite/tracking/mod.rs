//! The client-side cache: what it serves, and that it never stays stale.

mod bounds;
mod faults;
mod fills;
mod reads;
mod staleness;
mod topologies;

use std::time::Duration;

use keyway::{CacheOptions, CacheStats, Client, Cmd, cmd};
use keyway_testkit::eventually;

/// Keeps a loaded machine from passing for a stalled server, which would empty the cache.
const PATIENT: &str = "stall_timeout=1m&watchdog=2m&timeout=1m&connect_timeout=1m";

/// No test may pass because an entry grew old.
fn ageless() -> CacheOptions {
    CacheOptions::new().max_age(Duration::MAX)
}

async fn connect(url: String) -> Client {
    let separator = if url.contains('?') { '&' } else { '?' };
    Client::connect(format!("{url}{separator}{PATIENT}")).await.unwrap()
}

async fn cached(url: String) -> Client {
    connect(url).await.cached(ageless()).await.unwrap()
}

fn stats(cached: &Client) -> CacheStats {
    cached.cache_stats().unwrap()
}

fn parse(command: &str) -> Cmd {
    let (name, args) = command.split_once(' ').unwrap();
    args.split(' ').fold(cmd(name), |command, word| command.arg(word))
}

/// The value, or "nil".
async fn get(redis: &Client, key: &str) -> String {
    redis.get(key).await.unwrap().unwrap_or_else(|| "nil".into())
}

/// Waits until `key` is served from memory as `value`.
async fn settles_on(cached: &Client, key: &str, value: &str) {
    eventually(&format!("{key} is a hit with {value}"), async || {
        let hits = stats(cached).hits;
        get(cached, key).await == value && stats(cached).hits > hits
    })
    .await;
}
