//! Writes to one key run in the order in which they were started.

use std::ops::Range;
use std::time::Duration;

use keyway::{Client, Outcome, Script, cmd};
use keyway_testkit::{Group, Node, Options, Server, eventually, slot_of};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{connect, start};

const KEY: &str = "list";

struct Pushes {
    redis: Client,
    started: Vec<JoinHandle<keyway::Result<()>>>,
}

impl Pushes {
    fn new(redis: &Client) -> Self {
        Self { redis: redis.clone(), started: Vec::new() }
    }

    /// Starts pushing the next `count` numbers, each in one of the ways that there are to write.
    fn start(&mut self, count: usize) {
        for number in self.started.len()..self.started.len() + count {
            let (redis, push) = (self.redis.clone(), move || cmd::rpush(KEY, [number]));
            let script = Script::new("return redis.call('RPUSH', KEYS[1], ARGV[1])");
            self.started.push(start(async move {
                match number % 7 {
                    2 => redis.pipeline((push(), cmd::llen(KEY))).await.map(drop),
                    4 => redis.transaction((push(),)).await.map(drop),
                    6 => redis.eval::<()>(&script, [KEY]).arg(number).await,
                    _ => redis.send(push()).await.map(drop),
                }
            }));
        }
    }

    async fn start_slowly(&mut self, count: usize) {
        for _ in 0..count {
            self.start(1);
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// Checks that `server` has those that succeeded, in order. Gives the number that failed.
    async fn check(self, server: &Node) -> usize {
        let (all, mut succeeded): (Range<_>, _) = (0..self.started.len(), Vec::new());
        for (number, push) in all.clone().zip(self.started) {
            match push.await.unwrap() {
                Ok(()) => succeeded.push(number.to_string()),
                Err(error) => assert_eq!(error.outcome(), Outcome::NotApplied, "{error}"),
            }
        }
        assert_eq!(server.call(["LRANGE", KEY, "0", "-1"]).await.texts(), succeeded);
        all.len() - succeeded.len()
    }
}

#[tokio::test]
async fn through_the_first_dial() {
    let server = Server::start().await;
    for options in ["", "lazy=true"].repeat(5) {
        server.call(["DEL", KEY]).await;
        let mut pushes = Pushes::new(&connect(server.url(), options).await);
        pushes.start(16);
        assert_eq!(pushes.check(&server).await, 0);
    }
}

#[tokio::test]
async fn through_a_pause() {
    let server = Server::start().await;
    let mut pushes = Pushes::new(&connect(server.url(), "").await);
    pushes.start_slowly(20).await;
    server.freeze();
    pushes.start_slowly(200).await;
    server.thaw();
    pushes.start_slowly(50).await;
    assert_eq!(pushes.check(&server).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_restart() {
    let server = Server::start().await;
    let redis = connect(server.url(), "").await;
    server.kill();
    eventually("the crash is noticed", async || redis.refresh().await.is_err()).await;
    let mut pushes = Pushes::new(&redis);
    pushes.start_slowly(50).await;
    tokio::join!(server.restart_empty(), pushes.start_slowly(100));
    assert_eq!(pushes.check(&server).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_crash_and_a_promotion() {
    let group = Group::start(1).await;
    let (redis, heir) = (connect(group.url(), "").await, group.replica(0));
    group.primary().kill();
    eventually("the crash is noticed", async || redis.refresh().await.is_err()).await;
    let mut pushes = Pushes::new(&redis);
    pushes.start_slowly(50).await;
    tokio::join!(heir.promote(), pushes.start_slowly(200));
    assert_eq!(pushes.check(&heir).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_slot_move() {
    // Dragonfly loses what scripts and transactions write to a slot that is migrating.
    let cluster = Options::new().redis_or_valkey().cluster(2, 0).await;
    let (redis, target) = (connect(cluster.url(), "").await, cluster.non_owner(KEY).await);
    let mut pushes = Pushes::new(&redis);
    pushes.start_slowly(20).await;
    let push = async {
        for _ in 0..100 {
            pushes.start(10);
            sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::join!(cluster.move_slot(slot_of(KEY), &target), push);
    pushes.start(20);
    assert!(pushes.check(&target).await < 100);
}

#[tokio::test]
async fn a_blocked_pipeline_holds_up_no_later_write() {
    let server = Server::start().await;
    let redis = connect(server.url(), "lazy=true").await;
    let worker = redis.clone();
    let pop = cmd::blpop::<String, String>([KEY], Duration::MAX);
    let popped = start(async move { worker.pipeline((cmd::del([KEY]), pop)).await });
    eventually("it blocks", async || server.counter("blocked_clients").await == 1).await;
    redis.rpush(KEY, ["job"]).await.unwrap();
    assert_eq!(popped.await.unwrap().unwrap().1.unwrap().1, "job");
}
