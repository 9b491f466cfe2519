//! Nothing goes to another deployment whose server has taken an address of ours, and a deployment
//! that was really rebuilt is still followed.

mod cluster;
mod group;
mod sentinel;

use std::time::Duration;

use keyway::{CacheOptions, Client, Outcome, cmd, pubsub::Subscription};
use keyway_testkit::{Node, Options, eventually};

/// Long enough for several scans and redials.
const BRIEFLY: Duration = Duration::from_millis(400);

/// A client with every sort of connection in use. Its calls are on the key `{t}`.
struct Caller {
    redis: Client,
    cached: Client,
    _subscription: Subscription,
}

impl Caller {
    async fn new(redis: Client) -> Self {
        let cached = redis.cached(CacheOptions::new()).await.unwrap();
        let subscription = match keyway_testkit::Binary::current().at_least(7, 0) {
            true => redis.ssubscribe(["{t}"]).await,
            false => redis.subscribe(["{t}"]).await,
        };
        cached.get::<String>("{t}").await.unwrap();
        Self { redis, cached, _subscription: subscription.unwrap() }
    }

    /// Makes each sort of call once, and says whether the write succeeded.
    async fn try_everything(&self) -> bool {
        let Self { redis, cached, .. } = self;
        let watch = redis.watch(["{t}"], async |tx| tx.commit(cmd::incr("{t}w")).await);
        let on_replica = redis.on_replica();
        let (write, ..) = tokio::join!(
            redis.incr("{t}").timeout(BRIEFLY).into_future(),
            redis.get::<String>("{t}").timeout(BRIEFLY).into_future(),
            on_replica.get::<String>("{t}").timeout(BRIEFLY).into_future(),
            cached.get::<String>("{t}").timeout(BRIEFLY).into_future(),
            redis.blpop::<(), ()>(["{t}q"], Duration::ZERO).timeout(BRIEFLY).into_future(),
            redis.script_flush().timeout(BRIEFLY).into_future(),
            tokio::time::timeout(BRIEFLY, watch),
        );
        write.is_ok()
    }

    /// Keeps calling for `time`, in which no write may succeed.
    async fn is_held_for(&self, time: Duration) {
        let started = std::time::Instant::now();
        while started.elapsed() < time {
            assert!(!self.try_everything().await, "{}", self.redis.topology());
        }
        let error = self.redis.incr("{t}").timeout(BRIEFLY).await.unwrap_err();
        assert_eq!(error.outcome(), Outcome::NotApplied, "{error}");
    }

    async fn until_writes_reach(&self, node: &Node) {
        let before = node.calls("incr").await;
        eventually("writes reach the right server", async || {
            self.try_everything().await && node.calls("incr").await > before
        })
        .await;
    }
}

/// None of `nodes` has run a [`Caller`]'s command, or redirected one.
async fn assert_untouched(nodes: &[Node]) {
    for node in nodes {
        // Sentinels subscribe to the servers that they watch.
        let channels = node.call(["PUBSUB", "CHANNELS", "__sentinel*"]).await;
        let subscribe = channels.items().is_empty().then_some("subscribe");
        let commands = ["incr", "get", "blpop", "watch", "script", "ssubscribe"];
        for command in commands.into_iter().chain(subscribe) {
            assert_eq!(node.calls(command).await, 0, "{command} on {node}");
        }
        assert_eq!(node.errors("MOVED").await + node.errors("READONLY").await, 0, "on {node}");
    }
}

/// Keeps `replica` from syncing with whatever it finds at its primary's address from now on.
async fn forbid_resync(replica: &Node) {
    replica.call(["CONFIG", "SET", "masterauth", "ours only"]).await;
}

/// Dragonfly lacks the ways in which these tests steer replication and clusters.
fn servers() -> Options {
    Options::new().redis_or_valkey()
}
