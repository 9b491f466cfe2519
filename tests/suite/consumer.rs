//! A stream consumer delivers every entry at least once.

use std::{collections::BTreeSet, sync::mpsc, time::Duration};

use keyway::{
    Client, ErrorKind,
    cmd::StreamId,
    patterns::{Consumer, Delivery},
    prelude::StreamExt,
};
use keyway_testkit::{Direction, Group, Proxy, Server, eventually};

use crate::{
    log::Log,
    transactions::deployment::{Deployment, assert_refused, until_blocked},
};

fn consumer(redis: &Client, name: &str) -> Consumer {
    Consumer::new(redis, "{t}jobs", "workers", name).batch(2)
}

async fn add(redis: &Client, number: u32) -> StreamId {
    redis.xadd("{t}jobs", [("number", number)]).await.unwrap()
}

fn number(delivery: &Delivery) -> u32 {
    delivery.fields::<Vec<(String, u32)>>().unwrap()[0].1
}

/// Acknowledges the next entry, and gives its number and whether it was delivered before.
async fn take(consumer: &mut Consumer) -> (u32, bool) {
    let next = tokio::time::timeout(Duration::from_secs(45), consumer.next());
    let delivery = next.await.unwrap().unwrap();
    delivery.ack().await.unwrap();
    (number(&delivery), delivery.is_redelivery())
}

async fn pending(redis: &Client) -> u64 {
    redis.xpending("{t}jobs", "workers").await.unwrap().count
}

#[tokio::test]
async fn its_own_pending_entries_come_before_new_ones() {
    for deployment in Deployment::all().await {
        for protocol in [2, 3] {
            let redis = deployment.connect_with(&format!("protocol={protocol}")).await;
            redis.del(["{t}jobs"]).await.unwrap();
            let mut ids = Vec::new();
            for number in 0..6 {
                ids.push(add(&redis, number).await);
            }
            let mut crashed = consumer(&redis, "a").batch(5);
            assert_eq!(take(&mut crashed).await, (0, false));
            redis.xdel("{t}jobs", [ids[2]]).await.unwrap();

            let mut restarted = consumer(&redis, "a");
            for expected in [(1, true), (3, true), (4, true), (5, false)] {
                assert_eq!(take(&mut restarted).await, expected);
            }
            assert_eq!(pending(&redis).await, 0);
        }
    }
}

#[tokio::test]
async fn it_claims_what_a_dead_consumer_left_but_not_what_is_fresh() {
    for deployment in Deployment::all().await {
        let redis = deployment.connect().await;
        for number in 0..6 {
            add(&redis, number).await;
        }
        drop(consumer(&redis, "dead").batch(5).next().await.unwrap());
        assert_eq!(take(&mut consumer(&redis, "patient")).await, (5, false));

        let heir = consumer(&redis, "heir").claim_after(Duration::from_millis(200));
        let (mut entries, mut seen) = (heir.into_stream(), BTreeSet::new());
        while seen.len() < 5 {
            let delivery = entries.next().await.unwrap().unwrap();
            assert!(delivery.is_redelivery() && delivery.deliveries().await.unwrap() >= 2);
            delivery.ack().await.unwrap();
            seen.insert(number(&delivery));
        }
        assert_eq!((seen, pending(&redis).await), ((0..5).collect(), 0));
    }
}

#[tokio::test]
async fn it_goes_on_after_a_failover_and_after_a_crash() {
    for crash in [false, true] {
        for deployment in Deployment::replicated().await {
            let redis = deployment.connect().await;
            let (old, heir) = (deployment.primary().await, deployment.replica().await);
            let mut jobs = consumer(&redis, "a");
            let waiting = tokio::spawn(async move { take(&mut jobs).await });
            until_blocked(&old, 1).await;
            if crash {
                old.kill();
                deployment.promote(&heir).await;
            } else {
                deployment.failover().await;
            }
            heir.call(["XADD", "{t}jobs", "*", "number", "7"]).await;
            assert_eq!((waiting.await.unwrap().0, pending(&redis).await), (7, 0));
        }
    }
}

#[tokio::test]
async fn an_entry_whose_reply_was_lost_or_cancelled_comes_without_repeating_others() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let direct = Client::connect(server.url()).await.unwrap();
    let redis = Client::connect(format!("{}?direct=true", proxy.url())).await.unwrap();
    let mut jobs = consumer(&redis, "a");
    add(&direct, 0).await;
    let in_progress = jobs.next().await.unwrap();
    let hand_out_unheard = async |number| {
        until_blocked(&server, 1).await;
        proxy.pause(Direction::Replies);
        add(&direct, number).await;
        // The read may have timed out just before, and then nobody takes the entry.
        direct.xreadgroup::<(), ()>(["{t}jobs"], "workers", "a").await.unwrap();
        eventually("it is handed out", async || pending(&direct).await == 2).await;
    };

    let (taken, ()) = tokio::join!(take(&mut jobs), async {
        hand_out_unheard(1).await;
        proxy.cut_all();
        proxy.heal();
    });
    assert_eq!(taken, (1, true));

    tokio::select! {
        _ = jobs.next() => unreachable!(),
        () = hand_out_unheard(2) => proxy.heal(),
    }
    assert_eq!(take(&mut jobs).await, (2, true));
    assert_eq!((number(&in_progress), pending(&direct).await), (0, 1));
}

#[tokio::test]
async fn it_creates_a_lost_group_again_without_skipping_entries() {
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    add(&redis, 0).await;
    let mut jobs = consumer(&redis, "a").only_new();
    jobs.join().await.unwrap();
    add(&redis, 1).await;
    assert_eq!(take(&mut jobs).await.0, 1);
    redis.xgroup_destroy("{t}jobs", "workers").await.unwrap();
    add(&redis, 2).await;
    assert_eq!(take(&mut jobs).await.0, 2);

    let (taken, ()) = tokio::join!(take(&mut jobs), async {
        until_blocked(&server, 1).await;
        redis.del(["{t}jobs"]).await.unwrap();
        add(&redis, 3).await;
    });
    assert_eq!(taken.0, 3);
}

#[tokio::test]
async fn only_new_delivers_what_was_added_since_the_stream_or_the_group_was_lost() {
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    for loss in ["restart", "FLUSHALL", "DEL {t}jobs", "XGROUP DESTROY {t}jobs workers"] {
        server.call(["FLUSHALL"]).await;
        add(&redis, 0).await;
        let mut jobs = consumer(&redis, "a").only_new();
        jobs.join().await.unwrap();
        if loss == "restart" {
            server.kill();
            server.restart_empty().await;
        } else {
            server.call(loss.split(' ')).await;
        }
        server.call(["XADD", "{t}jobs", "*", "number", "1"]).await;
        assert_eq!(take(&mut jobs).await.0, 1, "after {loss}");
    }
}

#[tokio::test]
async fn only_new_delivers_a_new_stream_whose_ids_repeat_the_old_ones() {
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    let add =
        async |id: &str, number: &str| server.call(["XADD", "{t}jobs", id, "n", number]).await;
    let mut jobs = consumer(&redis, "a").only_new();
    jobs.join().await.unwrap();
    add("2", "0").await;
    assert_eq!(take(&mut jobs).await.0, 0);
    server.call(["FLUSHALL"]).await;
    for id in ["1", "2", "3"] {
        add(id, id).await;
    }
    for expected in 1..=3 {
        assert_eq!(take(&mut jobs).await.0, expected);
    }
}

#[tokio::test]
async fn only_new_delivers_what_was_added_since_a_failover_lost_the_group() {
    let group = Group::start(1).await;
    let (primary, heir) = (group.primary(), group.replica(0));
    let link = group.proxy_link(&heir).await;
    let redis = Client::connect(group.seeds_url()).await.unwrap();
    add(&redis, 0).await;
    group.sync().await;
    link.pause(Direction::Replies);
    let mut jobs = consumer(&redis, "a").only_new();
    jobs.join().await.unwrap();
    primary.kill();
    group.promote(&heir).await;
    heir.call(["XADD", "{t}jobs", "*", "number", "1"]).await;
    assert_eq!(take(&mut jobs).await.0, 1);
}

#[tokio::test]
async fn only_new_delivers_what_a_lost_group_had_pending_or_unread() {
    for joins_late in [false, true] {
        let server = Server::start().await;
        let redis = Client::connect(format!("{}?protocol=2", server.url())).await.unwrap();
        add(&redis, 0).await;
        let mut jobs = consumer(&redis, "a").only_new().batch(1);
        let mut other = Consumer::new(&redis, "{t}jobs", "workers", b"\xff").only_new().batch(1);
        other.join().await.unwrap();
        for number in 1..=3 {
            add(&redis, number).await;
        }
        drop(other.next().await.unwrap());
        if joins_late {
            jobs.join().await.unwrap();
        } else {
            assert_eq!(take(&mut jobs).await.0, 2);
        }
        redis.xgroup_destroy("{t}jobs", "workers").await.unwrap();
        for expected in 1..=3 {
            assert_eq!(take(&mut jobs).await.0, expected);
        }
    }
}

#[tokio::test]
async fn pending_entries_that_were_trimmed_are_reported_and_leave_the_pending_list() {
    for deployment in Deployment::all().await {
        let redis = deployment.connect().await;
        // The first finds them under its own name, and the second by claiming.
        for (name, claim_after) in [("dead", 60_000), ("heir", 1)] {
            redis.del(["{t}jobs"]).await.unwrap();
            let ids = [add(&redis, 0).await, add(&redis, 1).await, add(&redis, 2).await];
            drop(consumer(&redis, "dead").batch(3).next().await.unwrap());
            redis.xtrim("{t}jobs", keyway::cmd::Trim::max_len(1)).await.unwrap();

            let (log, (report, reported)) = (Log::capture(), mpsc::channel());
            let mut jobs = consumer(&redis, name)
                .claim_after(Duration::from_millis(claim_after))
                .on_deleted(move |id| report.send(id).unwrap());
            assert_eq!(take(&mut jobs).await, (2, true));
            assert_eq!(reported.try_iter().collect::<Vec<_>>(), ids[..2]);
            assert_eq!(pending(&redis).await, 0);
            assert!(log.warnings().iter().any(|line| line.contains("trimmed")));
        }
    }
}

#[tokio::test]
async fn a_trimmed_entry_is_reported_when_the_reply_to_its_claim_is_lost() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = Client::connect(format!("{}?direct=true", proxy.url())).await.unwrap();
    let id = add(&redis, 0).await;
    drop(consumer(&redis, "dead").next().await.unwrap());
    redis.xdel("{t}jobs", [id]).await.unwrap();

    let (rule, (report, reported)) = (proxy.drop_reply_to("CLAIM"), mpsc::channel());
    let mut jobs = consumer(&redis, "heir")
        .claim_after(Duration::from_millis(20))
        .on_deleted(move |id| report.send(id).unwrap());
    tokio::select! {
        _ = jobs.next() => panic!("the stream is empty"),
        () = eventually("it is reported", async || reported.try_recv() == Ok(id)) => {}
    }
    assert_eq!(rule.count(), 1);
}

#[tokio::test]
async fn what_waiting_cannot_cure_is_an_error() {
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    assert_refused(consumer(&redis, "a").batch(0).next().await.unwrap_err(), "`batch`");
    redis.set("text", "x").await.unwrap();
    let wrong = Consumer::new(&redis, "text", "workers", "a").next().await.unwrap_err();
    assert_eq!(wrong.code(), Some("WRONGTYPE"));

    redis.xadd("{t}jobs", [("number", "many")]).await.unwrap();
    add(&redis, 1).await;
    let mut jobs = consumer(&redis, "a");
    let unreadable = jobs.next().await.unwrap().fields::<Vec<(String, u32)>>().unwrap_err();
    assert_eq!((unreadable.kind(), take(&mut jobs).await.0), (ErrorKind::Conversion, 1));

    let (closed, ()) = tokio::join!(jobs.next(), async {
        until_blocked(&server, 1).await;
        redis.close().await;
    });
    assert_eq!(closed.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn only_new_skips_what_came_before_it_joined_when_its_last_entries_are_deleted() {
    let server = Server::start().await;
    let redis = Client::connect(server.url()).await.unwrap();
    add(&redis, 0).await;
    let before = add(&redis, 1).await;
    let mut jobs = consumer(&redis, "a").only_new();
    jobs.join().await.unwrap();
    let after = add(&redis, 2).await;
    assert_eq!(take(&mut jobs).await.0, 2);
    redis.xdel("{t}jobs", [before, after]).await.unwrap();
    redis.xgroup_destroy("{t}jobs", "workers").await.unwrap();
    add(&redis, 3).await;
    assert_eq!(take(&mut jobs).await.0, 3);
}

#[tokio::test]
async fn an_entry_that_its_slow_owner_finishes_and_deletes_is_not_reported() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let direct = Client::connect(server.url()).await.unwrap();
    let redis = Client::connect(format!("{}?direct=true", proxy.url())).await.unwrap();
    let id = add(&direct, 0).await;
    add(&direct, 1).await;
    let job = consumer(&direct, "slow").next().await.unwrap();
    eventually("both are idle", async || {
        let pending = direct.xpending_entries("{t}jobs", "workers", .., 2);
        let pending: Vec<(StreamId, (), i64, u64)> = pending.reply().await.unwrap();
        pending.iter().all(|&(_, (), idle, _)| idle > 1)
    })
    .await;

    let (report, reported) = mpsc::channel();
    let mut heir = consumer(&redis, "heir")
        .claim_after(Duration::from_millis(1))
        .on_deleted(move |id| report.send(id).unwrap());
    heir.join().await.unwrap();
    server.reset_counters().await;
    // The heir is not polled from its search for idle entries until the owner has finished.
    let mut taken = std::pin::pin!(take(&mut heir));
    eventually("it has searched", async || {
        let searched = redis.ping().await.is_ok() && server.calls("xpending").await > 0;
        assert!(searched || futures::poll!(&mut taken).is_pending());
        searched
    })
    .await;
    job.ack().await.unwrap();
    direct.xdel("{t}jobs", [id]).await.unwrap();
    assert_eq!(taken.await, (1, true));
    assert_eq!(reported.try_iter().collect::<Vec<_>>(), []);
}
