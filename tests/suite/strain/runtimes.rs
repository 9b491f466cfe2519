//! The client's runtime is gone, idle, blocked or on a paused clock.

use std::time::Duration;

use keyway::{Client, ErrorKind, Outcome};
use keyway_testkit::Server;
use tokio::runtime::{Builder, Runtime};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::connect;

/// A client that has made a call on a runtime which nobody drives any more.
async fn left_behind(server: &Server) -> (Runtime, Client) {
    let url = server.url();
    let make = move || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let redis = runtime.block_on(connect(url, ""));
        runtime.block_on(redis.incr("n").into_future()).unwrap();
        (runtime, redis)
    };
    spawn_blocking(make).await.unwrap()
}

#[tokio::test]
async fn a_call_fails_at_once_and_says_why_when_the_runtime_has_gone() {
    let server = Server::start().await;
    let (runtime, redis) = left_behind(&server).await;
    spawn_blocking(|| drop(runtime)).await.unwrap();
    let pop = redis.blpop::<(), ()>(["jobs"], Duration::MAX).into_future();
    let both = async { tokio::join!(redis.incr("n").into_future(), pop) };
    let (plain, blocking) = timeout(Duration::from_secs(20), both).await.unwrap();
    for error in [plain.unwrap_err(), blocking.unwrap_err()] {
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::Usage, Outcome::NotApplied));
        assert!(error.to_string().contains("make a client on each runtime"), "{error}");
    }
}

#[tokio::test]
async fn calls_end_by_their_deadlines_when_nobody_drives_the_runtime() {
    let server = Server::start().await;
    let (runtime, redis) = left_behind(&server).await;
    let calls = (0..100).map(|_| redis.incr("n").timeout(Duration::from_millis(100)).into_future());
    let ended = timeout(Duration::from_secs(20), futures::future::join_all(calls)).await;
    runtime.shutdown_background();
    assert!(ended.unwrap().into_iter().all(|it| it.unwrap_err().kind() == ErrorKind::Timeout));
}

#[tokio::test]
async fn a_call_works_after_a_virtual_minute() {
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    redis.incr("n").await.unwrap();
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(60)).await;
    tokio::time::resume();
    assert_eq!(redis.incr("n").timeout(Duration::from_secs(20)).await.unwrap(), 2);
}

#[tokio::test]
async fn a_write_succeeds_on_waking_when_the_server_closed_the_socket_meanwhile() {
    let server = Server::start().await;
    let redis = connect(server.url(), "stall_timeout=1s").await;
    for count in 1..=3 {
        assert_eq!(redis.incr("n").await.unwrap(), count);
        // This runtime sees nothing while another has the server hang up.
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let runtime = Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(async {
                    let mut admin = server.connect().await;
                    admin.call(["CLIENT", "KILL", "TYPE", "normal"]).await.unwrap();
                });
                std::thread::sleep(Duration::from_millis(2000));
            });
        });
    }
}
