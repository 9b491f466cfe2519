//! The faults that leave every server well: too much work, and distance.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use fastrand::Rng;
use keyway::{Client, Config, Script};
use keyway_testkit::{Direction, Node, Proxy};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{interval, sleep},
};

use crate::referee::Referee;

/// Keeps a server busy for a millisecond.
const BUSY: &str = "local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end \
                    local stop = now() + 1000 while now() < stop do end";

/// Gives the primary that has `key` three times the work that it can do, for up to 12 s.
pub async fn overload(redis: &Client, key: &str, referee: &Referee, dice: &mut Rng) {
    let (script, mut ticks, mut calls) =
        (Script::new(BUSY), interval(Duration::from_millis(1)), JoinSet::new());
    let count = |ended: keyway::Result<()>| {
        ended.as_ref().err().inspect(|error| referee.examine(error));
        let how = ended.map_or_else(|error| format!("{:?}", error.outcome()), |()| "ran".into());
        referee.add(format!("overload: {how}"), 1);
    };
    for _ in 0..dice.u32(2_000..12_000) {
        ticks.tick().await;
        for _ in 0..3 {
            let (redis, script, key) = (redis.clone(), script.clone(), key.to_owned());
            calls.spawn(async move { redis.eval::<()>(&script, [key]).await });
        }
        std::iter::from_fn(|| calls.try_join_next()).for_each(|ended| count(ended.unwrap()));
    }
    calls.join_all().await.into_iter().for_each(count);
}

/// The proxy, if any, through which a client has to reach each port.
#[derive(Clone, Default)]
pub struct Detours(Arc<Mutex<HashMap<u16, SocketAddr>>>);

impl Detours {
    pub fn apply_to(&self, config: Config) -> Config {
        let detours = self.clone();
        config.transport(move |server| {
            let port = server.port().unwrap_or_default();
            let to = detours.0.lock().get(&port).copied().unwrap_or(([127, 0, 0, 1], port).into());
            async move {
                let stream = TcpStream::connect(to).await?;
                stream.set_nodelay(true).map(|()| stream)
            }
        })
    }

    /// Moves `nodes` up to 400 ms away, by another distance every two seconds.
    pub async fn delay(&self, nodes: &[Node], dice: &mut Rng) {
        let mut proxies = Vec::new();
        for node in nodes {
            let proxy = Proxy::start(node.addr()).await;
            self.0.lock().insert(node.port(), proxy.addr());
            proxies.push(proxy);
            node.call(["CLIENT", "KILL", "TYPE", "normal"]).await;
        }
        for _ in 0..dice.u8(2..6) {
            let round_trip = Duration::from_millis(dice.u64(1..=400));
            for proxy in &proxies {
                proxy.round_trip(round_trip);
                proxy.jitter(Direction::Replies, round_trip / 5);
            }
            sleep(Duration::from_secs(2)).await;
        }
        self.0.lock().clear();
    }
}
