//! The client under `tokio::time::pause`, where time passes only when the runtime lets it.

use std::{sync::mpsc, time::Duration};

use keyway::{CacheOptions, Client, ErrorKind, Outcome};
use keyway_testkit::Server;
use tokio::time::{self, Instant};

const HOUR: Duration = Duration::from_secs(3600);

/// Keeps paused time from jumping ahead while the runtime waits for a socket.
fn hold_the_clock() -> mpsc::Sender<()> {
    let (hold, released) = mpsc::channel();
    tokio::task::spawn_blocking(move || released.recv());
    hold
}

#[tokio::test]
async fn a_deadline_passes_in_virtual_time() {
    let server = Server::start().await;
    let redis = Client::connect(format!("{}?timeout=1h", server.url())).await.unwrap();
    redis.set("n", 1).await.unwrap();
    time::pause();
    let (hold, started) = (hold_the_clock(), Instant::now());
    assert_eq!(redis.incr("n").await.unwrap(), 2);
    assert_eq!(started.elapsed(), Duration::ZERO);

    server.freeze();
    drop(hold);
    let error = redis.incr("n").timeout(Duration::from_secs(90)).await.unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::Timeout, Outcome::Unknown));
    assert_eq!(started.elapsed().as_secs(), 90);
}

#[tokio::test]
async fn a_cached_reply_ages_in_virtual_time() {
    let server = Server::start().await;
    let url = format!("{}?stall_timeout=10h&watchdog=20h&timeout=10h", server.url());
    let redis = Client::connect(url).await.unwrap();
    let cached = redis.cached(CacheOptions::new().max_age(HOUR)).await.unwrap();
    time::pause();
    let _hold = hold_the_clock();
    for (passing, misses) in [(Duration::ZERO, 1), (HOUR / 2, 1), (HOUR, 2)] {
        time::advance(passing).await;
        cached.get::<String>("k").await.unwrap();
        assert_eq!(cached.cache_stats().unwrap().misses, misses);
    }
}
