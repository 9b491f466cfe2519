//! A blocked call delays nobody, takes nothing once cancelled, and follows its key.

use std::time::Duration;

use keyway::{
    Client, ErrorKind, Outcome, cmd,
    cmd::{StreamId, StreamPosition},
};
use keyway_testkit::{Cluster, Direction, Options, Proxy, Server, slot_of};

use crate::transactions::deployment::{AGES, Deployment, is_dragonfly, until_blocked};

async fn pop(redis: &Client) -> keyway::Result<String> {
    let raw = cmd("blpop").arg("{t}jobs").arg(0);
    redis.run::<(String, String)>(raw).await.map(|(_, job)| job)
}

#[tokio::test]
async fn other_calls_go_on_while_one_is_blocked() {
    for deployment in Deployment::all().await {
        let (redis, primary) = (deployment.connect().await, deployment.primary().await);
        let (job, ()) = tokio::join!(pop(&redis), async {
            until_blocked(&primary, 1).await;
            for count in 1..=100 {
                assert_eq!(redis.incr("{t}n").await.unwrap(), count);
            }
            redis.clone().rpush("{t}jobs", ["a"]).await.unwrap();
        });
        assert_eq!(job.unwrap(), "a");
    }
}

#[tokio::test]
async fn the_block_time_is_added_to_the_deadline() {
    let deployment = Deployment::lone().await;
    let redis = deployment.connect_with("timeout=1500ms&watchdog=500ms").await;
    let wait = Duration::from_secs(2);
    let (typed, raw, piped) = tokio::join!(
        redis.blpop::<String, String>(["jobs"], wait),
        redis.run::<Option<()>>(cmd("XREAD").args(["block", "2000", "streams", "s", "$"])),
        redis.pipeline((cmd::incr("n"), cmd::blpop::<String, String>(["jobs"], wait))),
    );
    assert_eq!((typed.unwrap(), raw.unwrap(), piped.unwrap()), (None, None, (1, None)));
}

#[tokio::test]
async fn a_cancelled_pop_takes_nothing_from_the_next() {
    for deployment in Deployment::all().await {
        let (redis, primary) = (deployment.connect().await, deployment.primary().await);
        tokio::select! {
            _ = pop(&redis) => unreachable!(),
            () = until_blocked(&primary, 1) => {}
        }
        until_blocked(&primary, 0).await;
        let (job, ()) = tokio::join!(pop(&redis), async {
            until_blocked(&primary, 1).await;
            redis.rpush("{t}jobs", ["a"]).await.unwrap();
        });
        assert_eq!(job.unwrap(), "a");
    }
}

#[tokio::test]
async fn leases_are_bounded_and_reused() {
    let deployment = Deployment::lone().await;
    let server = deployment.primary().await;
    let redis = deployment.connect_with("max_leases=2&timeout=30s").await;
    redis.ping().await.unwrap();
    let shared = server.clients().await;
    let pops = futures::future::try_join_all((0..6).map(|_| pop(&redis)));
    let (jobs, ()) = tokio::join!(pops, async {
        until_blocked(&server, 2).await;
        let brief = Duration::from_millis(100);
        let error = redis.blpop::<(), ()>(["other"], brief).timeout(brief).await.unwrap_err();
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::Timeout, Outcome::NotApplied));
        assert!(error.message().contains("max_leases"), "{error}");
        redis.rpush("{t}jobs", ["x"; 6]).await.unwrap();
    });
    assert_eq!(jobs.unwrap(), ["x"; 6]);
    assert_eq!(server.clients().await, shared + 2);
}

#[tokio::test]
async fn blocked_calls_move_to_the_new_primary() {
    for deployment in Deployment::replicated().await {
        let (redis, old) = (deployment.connect().await, deployment.primary().await);
        let read = redis.xread::<(), Vec<String>>([("{t}s", StreamId::ZERO)]).block(AGES);
        let mut job = redis.blpop::<(), String>(["{t}jobs"], AGES);
        if is_dragonfly() {
            // After a takeover it may exit without answering, which is the same as a crash.
            job = job.idempotent();
        }
        let job = async { job.await.unwrap().unwrap().1 };
        let read = async { read.await.unwrap().remove(0).1 };
        let (job, read, ()) = tokio::join!(job, read, async {
            until_blocked(&old, 2).await;
            deployment.failover().await;
            let new = deployment.primary().await;
            until_blocked(&new, 2).await;
            new.call(["RPUSH", "{t}jobs", "a"]).await;
            new.call(["XADD", "{t}s", "*", "f", "v"]).await;
        });
        assert_eq!(job, "a");
        assert_eq!(read[0].fields, ["f", "v"]);
    }
}

#[tokio::test]
async fn a_read_from_the_end_misses_nothing_while_it_is_sent_again() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = Client::connect(proxy.url() + "?direct=true&timeout=30s").await.unwrap();
    server.call(["XADD", "old", "1-0", "f", "before"]).await;
    for key in ["old", "new"] {
        let streams = [("old", StreamPosition::End), ("new", StreamPosition::End)];
        let read = redis.xread::<String, Vec<String>>(streams).block(Duration::from_secs(20));
        let (read, ()) = tokio::join!(read, async {
            until_blocked(&server, 1).await;
            proxy.pause(Direction::Replies);
            server.call(["XADD", key, "2-0", "f", "between"]).await;
            proxy.cut_all();
            proxy.heal();
        });
        let [(from, entries)] = &read.unwrap()[..] else { panic!("the entry was missed") };
        assert_eq!((&**from, entries.len(), entries[0].id), (key, 1, StreamId::new(2, 0)));
    }
}

#[tokio::test]
async fn a_reissued_call_waits_only_for_the_time_that_is_left() {
    // Dragonfly's MONITOR does not show a command while it blocks.
    let group = Options::new().redis_or_valkey().group(1).await;
    let redis = Client::connect(group.seeds_url()).await.unwrap();
    let (old, heir) = (group.primary(), group.replica(0));
    let mut monitor = heir.connect().await;
    monitor.call(["MONITOR"]).await.unwrap();
    let (job, ()) = tokio::join!(redis.blpop::<(), String>(["jobs"], AGES), async {
        until_blocked(&old, 1).await;
        group.promote(&heir).await;
        let line = loop {
            let line = monitor.receive().await.unwrap().text();
            if line.contains("BLPOP") {
                break line;
            }
        };
        let left: f64 = line.rsplit('"').nth(1).unwrap().parse().unwrap();
        assert!(left > 0.0 && left < AGES.as_secs_f64(), "{line}");
        heir.call(["RPUSH", "jobs", "a"]).await;
    });
    assert_eq!(job.unwrap().unwrap().1, "a");
}

#[tokio::test]
async fn a_pop_on_a_frozen_primary_ends_once_it_has_a_successor() {
    for deployment in Deployment::replicated().await {
        let redis = deployment.connect().await;
        let (old, heir) = (deployment.primary().await, deployment.replica().await);
        let repeatable = redis.blpop::<(), String>(["{t}other"], AGES).idempotent();
        let (once, repeated, ()) = tokio::join!(pop(&redis), repeatable, async {
            until_blocked(&old, 2).await;
            old.freeze();
            deployment.promote(&heir).await;
            heir.call(["RPUSH", "{t}other", "a"]).await;
        });
        assert_eq!(once.unwrap_err().outcome(), Outcome::Unknown);
        assert_eq!(repeated.unwrap().unwrap().1, "a");
    }
}

#[tokio::test]
async fn a_blocked_pop_follows_its_slot() {
    let cluster = Cluster::start(2, 0).await;
    let redis = Client::connect(cluster.url()).await.unwrap();
    let (source, target) = (cluster.owner("t").await, cluster.non_owner("t").await);
    let (job, ()) = tokio::join!(pop(&redis), async {
        until_blocked(&source, 1).await;
        cluster.move_slot(slot_of("t"), &target).await;
        target.call(["RPUSH", "{t}jobs", "a"]).await;
    });
    assert_eq!(job.unwrap(), "a");
}

#[tokio::test]
async fn a_read_that_cannot_learn_the_end_fails_rather_than_miss_entries() {
    let server = keyway_testkit::Options::new().redis_or_valkey().server().await;
    server.call(["ACL", "SETUSER", "default", "-xrevrange"]).await;
    let proxy = Proxy::start(server.addr()).await;
    let redis = Client::connect(proxy.url() + "?direct=true&timeout=30s").await.unwrap();
    let read = redis.xread::<String, Vec<String>>([("s", StreamPosition::End)]);
    let (read, ()) = tokio::join!(read.block(Duration::from_secs(10)), async {
        until_blocked(&server, 1).await;
        proxy.pause(Direction::Replies);
        server.call(["XADD", "s", "2-0", "f", "between"]).await;
        proxy.cut_all();
        proxy.heal();
    });
    assert_eq!(read.unwrap_err().kind(), keyway::ErrorKind::Connection);
}
