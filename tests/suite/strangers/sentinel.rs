//! Two groups whose sentinels both call them `mymaster`.

use keyway_testkit::{Group, Proxy, Sentinels};

use super::*;

async fn watched(replicas: usize, sentinels: usize) -> (Group, Sentinels) {
    let group = servers().group(replicas).await;
    let sentinels = Sentinels::start(&group, sentinels).await;
    (group, sentinels)
}

async fn caller(seeds: &[std::net::SocketAddr]) -> Caller {
    let seeds: Vec<_> = seeds.iter().map(ToString::to_string).collect();
    let url = format!("redis+sentinel://{}/mymaster", seeds.join(","));
    Caller::new(Client::connect(url).await.unwrap()).await
}

/// Makes `sentinels` forget their peers, so that they never speak to what replaces one.
async fn forget_peers(sentinels: &[Node]) {
    for sentinel in sentinels {
        sentinel.call(["SENTINEL", "RESET", "mymaster"]).await;
    }
}

#[tokio::test]
async fn an_unrelated_sentinel_at_a_known_address_has_no_say() {
    let try_with = async |seeds: usize, has_higher_epoch: bool| {
        let ((ours, watchers), (theirs, strangers)) = tokio::join!(watched(1, 3), watched(1, 1));
        if has_higher_epoch {
            strangers.failover().await;
        }
        let watchers = watchers.nodes();
        let caller = caller(&Vec::from_iter(watchers.iter().take(seeds).map(Node::addr))).await;
        let lost = &watchers[2];
        eventually("the client has found it", async || {
            lost.call(["CLIENT", "LIST"]).await.text().contains(" flags=P ")
        })
        .await;
        lost.kill();
        forget_peers(&watchers[..2]).await;
        for node in theirs.nodes() {
            node.reset_counters().await;
        }
        let reused = Proxy::in_place_of(lost, strangers.nodes()[0].addr()).await;
        eventually("the client has met it", async || reused.connections() > 0).await;
        for _ in 0..20 {
            drop(caller.redis.refresh().await);
            caller.until_writes_reach(&ours.primary()).await;
        }
        assert_untouched(&theirs.nodes()).await;
    };
    tokio::join!(try_with(1, false), try_with(1, true), try_with(3, true));
}

#[tokio::test]
async fn another_groups_primary_is_not_used_although_sentinel_still_names_its_address() {
    let options = servers();
    let ((ours, watchers), theirs) = tokio::join!(watched(0, 1), options.group(1));
    let caller = caller(&[watchers.nodes()[0].addr()]).await;
    let _reused = Proxy::in_place_of(&ours.primary(), theirs.primary().addr()).await;
    caller.is_held_for(Duration::from_secs(4)).await;
    assert_untouched(&theirs.nodes()).await;
}

#[tokio::test]
async fn a_restarted_sentinel_and_a_restarted_primary_are_followed() {
    let (group, watchers) = watched(0, 1).await;
    let sentinel = &watchers.nodes()[0];
    let caller = caller(&[sentinel.addr()]).await;
    sentinel.restart().await;
    group.primary().restart_empty().await;
    let write = caller.redis.incr("n").idempotent().timeout(Duration::from_secs(25));
    assert_eq!(write.await.unwrap(), 1);
}

#[tokio::test]
async fn a_deployment_that_is_rebuilt_behind_the_seed_is_followed() {
    let ((old, old_watchers), (new, new_watchers)) = tokio::join!(watched(0, 1), watched(0, 1));
    let seed = Proxy::start(old_watchers.nodes()[0].addr()).await;
    let caller = caller(&[seed.addr()]).await;
    seed.repoint(new_watchers.nodes()[0].addr());
    old_watchers.nodes()[0].kill();
    old.primary().kill();
    let write = caller.redis.incr("n").idempotent().timeout(Duration::from_secs(25));
    assert_eq!(write.await.unwrap(), 1);
    assert_eq!(new.primary().call(["GET", "n"]).await, "1");
}

#[tokio::test]
async fn without_info_a_seed_sentinel_is_believed_on_a_new_connection() {
    let (group, watchers) = watched(1, 1).await;
    for node in group.nodes() {
        node.call(["ACL", "SETUSER", "default", "-info"]).await;
    }
    let seed = Proxy::start(watchers.nodes()[0].addr()).await;
    let redis =
        Client::connect(format!("redis+sentinel://{}/mymaster", seed.addr())).await.unwrap();
    seed.swallow();
    let heir = watchers.failover().await;
    seed.heal();
    seed.cut_all();
    let started = std::time::Instant::now();
    eventually("writes reach the new primary", async || {
        redis.incr("n").await.is_ok() && heir.calls("incr").await > 0
    })
    .await;
    assert!(started.elapsed() < Duration::from_secs(25), "it was taken for a stranger");
}
