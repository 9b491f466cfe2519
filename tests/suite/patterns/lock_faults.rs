//! The lock while Redis, the network or a holder fails.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    time::Duration,
};

use futures::{FutureExt, future::join_all};
use keyway::{
    Client,
    patterns::{Lock, Loss},
};
use keyway_testkit::{Cluster, Direction, Group, Proxy, Server, eventually};
use tokio::time::sleep;

use super::{HOUR, PATIENT, connect};

/// A lock behind a proxy and the same lock without one. The server has the script.
async fn near_and_far(server: &Server) -> (Proxy, Client, Lock) {
    let proxy = Proxy::start(server.addr()).await;
    let far = connect(format!("{}?direct=true", proxy.url())).await;
    let near = connect(server.url()).await;
    Lock::new(&far, "warm-up").try_acquire().await.unwrap().unwrap().release().await.unwrap();
    (proxy, far, Lock::new(&near, "the-lock"))
}

#[tokio::test]
async fn an_acquire_whose_reply_is_lost_is_resolved() {
    let server = Server::start().await;
    let (proxy, far, near) = near_and_far(&server).await;
    let rule = proxy.drop_reply_to("the-lock");
    let guard = Lock::new(&far, "the-lock").lease(HOUR).try_acquire().await.unwrap().unwrap();
    assert_eq!(rule.count(), 1);
    assert!(near.try_acquire().await.unwrap().is_none());
    assert!(guard.release().await.unwrap());
}

#[tokio::test]
async fn a_cancelled_acquire_gives_back_what_it_won() {
    let server = Server::start().await;
    let (proxy, far, near) = near_and_far(&server).await;
    let far = Lock::new(&far, "the-lock").lease(HOUR);
    proxy.pause(Direction::Replies);
    tokio::select! {
        _ = far.acquire(PATIENT) => panic!("no reply can have come"),
        () = eventually("it is granted", async || !server.call(["GET", "the-lock"]).await.is_nil()) => {}
    }
    proxy.resume(Direction::Replies);
    assert!(near.acquire(PATIENT).await.unwrap().is_some());
}

#[tokio::test]
async fn a_request_that_arrives_after_its_withdrawal_takes_nothing() {
    // Dragonfly mostly drops the commands of a connection that has closed, so none arrives late.
    let server = keyway_testkit::Options::new().redis_or_valkey().server().await;
    // Otherwise the client would have the old connection killed.
    server.call(["ACL", "SETUSER", "default", "-client"]).await;
    let (slow, _, near) = near_and_far(&server).await;
    // The request sticks in `slow`, and the next connection goes round it.
    let front = Proxy::start(slow.addr()).await;
    let far = connect(format!("{}?direct=true&watchdog=1s&stall_timeout=500ms", front.url())).await;
    far.ready().await.unwrap();
    slow.pause(Direction::Requests);
    front.repoint(server.addr());
    assert!(Lock::new(&far, "the-lock").lease(HOUR).try_acquire().now_or_never().is_none());
    eventually("it is withdrawn", async || !server.call(["GET", "the-lock"]).await.is_nil()).await;
    server.reset_counters().await;
    slow.resume(Direction::Requests);
    eventually("the request arrives", async || server.calls("evalsha").await > 0).await;
    assert!(near.try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn a_holder_that_is_cut_off_knows_before_another_has_the_lock() {
    let server = Server::start().await;
    let (proxy, far, near) = near_and_far(&server).await;
    let far = Lock::new(&far, "the-lock").lease(Duration::from_secs(1));
    let first = far.acquire(PATIENT).await.unwrap().unwrap();
    proxy.swallow();
    let second = near.acquire(PATIENT).await.unwrap().unwrap();
    assert!(!first.is_held() && second.token() > first.token());
    assert_eq!(first.lost().await, Loss::Unconfirmed);
}

#[tokio::test]
async fn a_holder_that_was_paused_knows_as_soon_as_it_runs() {
    let server = Server::start().await;
    let lease = Duration::from_millis(600);
    let lock = Lock::new(&connect(server.url()).await, "l").lease(lease);
    let guard = lock.acquire(PATIENT).await.unwrap().unwrap();
    // This stops the whole runtime, and the task that extends the lease with it.
    std::thread::sleep(lease);
    assert!(!guard.is_held());
    assert_eq!(guard.lost().await, Loss::Unconfirmed);
    assert!(!guard.release().await.unwrap());
}

#[tokio::test]
async fn a_holder_whose_machine_was_suspended_knows_that_its_lease_has_ended() {
    let server = Server::start().await;
    let lease = Duration::from_millis(600);
    let lock = Lock::new(&connect(server.url()).await, "l").lease(lease);
    let guard = lock.acquire(PATIENT).await.unwrap().unwrap();
    // As in a suspend, the monotonic clock stands still while the wall clock goes on.
    tokio::time::pause();
    std::thread::sleep(lease);
    tokio::time::resume();
    assert!(!guard.is_held());
    assert_eq!(guard.lost().await, Loss::Unconfirmed);
}

#[tokio::test]
async fn a_grant_that_a_failover_loses_is_still_outranked() {
    let group = Group::start(1).await;
    let (primary, heir) = (group.primary(), group.replica(0));
    let link = group.proxy_link(&heir).await;
    let redis = connect(group.seeds_url()).await;
    link.pause(Direction::Replies);
    let first = Lock::new(&redis, "l").lease(HOUR).acquire(PATIENT).await.unwrap().unwrap();
    primary.kill();
    group.promote(&heir).await;
    let second = Lock::new(&redis, "l").acquire(PATIENT).await.unwrap().unwrap();
    assert!(second.token() > first.token());
}

/// Runs 32 contenders while `faults` runs. Its argument counts the grants so far.
async fn contend(redis: &Client, faults: impl AsyncFnOnce(&dyn Fn() -> usize)) {
    let (tokens, done) = (RefCell::new(Vec::new()), Cell::new(false));
    // `fence` is the greatest token that the resource has seen.
    let (fence, refused, unfairly) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let write = |token: u64| {
        let accepted = token >= fence.get();
        fence.set(fence.get().max(token));
        accepted
    };
    let contenders = (0..32).map(async |n| {
        while !done.get() {
            // A new handle remembers no token, so that only the server makes them rise.
            let lock = Lock::new(redis, "l").lease(Duration::from_millis(900));
            let floor = fence.get();
            let Ok(Some(guard)) = lock.acquire(Duration::from_millis(200)).await else { continue };
            let token = guard.token();
            tokens.borrow_mut().push(token);
            unfairly.set(unfairly.get() + u32::from(token <= floor));
            write(token);
            drop(guard);
            if n % 4 == 0 {
                // A holder that wakes, and writes, after a later one has.
                let later = tokens.borrow().len() + 32;
                while tokens.borrow().len() < later && !done.get() {
                    sleep(Duration::from_millis(5)).await;
                }
                if !done.get() {
                    assert!(!write(token), "a stale holder was accepted");
                    refused.set(refused.get() + 1);
                }
            }
        }
    });
    let faults = async {
        faults(&|| tokens.borrow().len()).await;
        eventually("a stale holder has tried", async || refused.get() > 0).await;
        done.set(true);
    };
    tokio::join!(join_all(contenders), faults);
    let tokens = tokens.into_inner();
    assert_eq!(tokens.iter().collect::<HashSet<_>>().len(), tokens.len(), "a token repeated");
    assert_eq!(unfairly.get(), 0, "a token was not above those from before its acquire");
}

async fn more(grants: &dyn Fn() -> usize) {
    let goal = grants() + 50;
    eventually("the lock changes hands", async || grants() > goal).await;
}

#[tokio::test]
async fn tokens_rise_through_a_pause_an_empty_restart_and_an_old_snapshot() {
    let server = Server::start().await;
    contend(&connect(server.url()).await, async |grants| {
        more(grants).await;
        server.freeze();
        sleep(Duration::from_secs(1)).await;
        server.thaw();
        more(grants).await;
        server.save().await;
        more(grants).await;
        server.kill();
        server.restart_from_snapshot().await;
        more(grants).await;
        server.kill();
        server.restart_empty().await;
        more(grants).await;
    })
    .await;
}

#[tokio::test]
async fn tokens_rise_through_a_planned_and_a_lossy_failover() {
    let group = Group::start(2).await;
    contend(&connect(group.seeds_url()).await, async |grants| {
        more(grants).await;
        let primary = group.failover().await;
        more(grants).await;
        let heir = group.replicas().into_iter().find(|node| node.is_up()).unwrap();
        let link = group.proxy_link(&heir).await;
        link.pause(Direction::Replies);
        more(grants).await;
        primary.kill();
        group.promote(&heir).await;
        more(grants).await;
    })
    .await;
}

#[tokio::test]
async fn tokens_rise_through_a_cluster_s_failover_and_a_moved_slot() {
    let cluster = Cluster::start(3, 1).await;
    contend(&connect(cluster.seeds_url()).await, async |grants| {
        more(grants).await;
        cluster.move_slot(keyway::slot_of("l"), &cluster.non_owner("l").await).await;
        more(grants).await;
        let primary = cluster.owner("l").await;
        let heir = cluster.replicas_of(&primary).await.remove(0);
        primary.kill();
        cluster.promote(&heir).await;
        more(grants).await;
    })
    .await;
}
