//! The simulated users: their clients, and the calls that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use keyway::pubsub::Event;
use keyway::{Client, Config, Consistency, Error, Outcome, Script, cmd};
use tokio::time::{Instant, sleep, timeout};

use crate::history::{Ending, Operation};
use crate::network::{address, connect};
use crate::plain::PlainConnection;
use crate::status::bulk;
use crate::world::{KEYS, Kind, SECRET, State, key_name, world};

pub const WRITE_SCRIPT: &str = "return redis.call('RPUSH', KEYS[1], ARGV[1])";

/// How many keys a scan should find.
pub const SCANNED: usize = 40;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

type Replies = Vec<Result<Option<String>, (Outcome, String)>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Alone,
    Pipeline,
    Transaction,
    Script,
}

#[derive(Clone)]
enum Via {
    Keyway(Client),
    Plain(PlainConnection),
}

#[derive(Clone)]
pub struct User {
    number: usize,
    via: Via,
    /// For each key, the last write that has returned.
    written: Arc<Mutex<BTreeMap<usize, usize>>>,
    reads_own_writes: bool,
}

/// Default settings, with every first host as a seed.
pub fn config(client: usize) -> Config {
    let (kind, hosts) = world(|world| (world.kind, 0..world.hosts.len()));
    let config = match kind {
        Kind::Sentinel => Config::new(hosts.rev().take(3).map(address)).sentinel("main"),
        Kind::Group | Kind::Cluster => Config::new(hosts.map(address)),
    };
    config.password(SECRET).transport(move |to| connect(client, to))
}

/// A cheap read or write.
pub fn operation(key: usize, writes: bool) -> Operation {
    Operation {
        client: 0,
        key,
        writes,
        is_idempotent: false,
        cost: Duration::from_micros(2),
        size: 0,
        timeout: DEFAULT_TIMEOUT,
        started: Instant::now(),
        follows: None,
        runs: Vec::new(),
        ended: None,
    }
}

fn words(id: usize, operation: &Operation) -> Vec<String> {
    let (name, last) = match operation {
        Operation { writes: true, size, .. } => {
            ("RPUSH", Some(SECRET.to_owned() + &" ".repeat(*size)))
        }
        Operation { size: 0, .. } if operation.cost.as_millis() == 0 => ("HGET", None),
        _ => ("LRANGE", Some("-1".into())),
    };
    [name.into(), key_name(operation.key), id.to_string()].into_iter().chain(last).collect()
}

fn describe(error: Error) -> (Outcome, String) {
    (error.outcome(), format!("{error} {error:?}"))
}

impl User {
    pub async fn of_keyway(number: usize, config: Config) -> Self {
        let via = Via::Keyway(Client::connect(config).await.unwrap());
        Self { number, via, written: Arc::default(), reads_own_writes: true }
    }

    pub async fn of_eventual_keyway(number: usize, config: Config) -> Self {
        let user = Self::of_keyway(number, config.consistency(Consistency::Eventual)).await;
        Self { reads_own_writes: false, ..user }
    }

    pub async fn of_plain_connection(number: usize) -> Self {
        let via = Via::Plain(PlainConnection::open(number).await);
        Self { number, via, written: Arc::default(), reads_own_writes: true }
    }

    /// Starts one call, and leaves it to a task, which drops it once its `patience` has run out.
    pub fn start(&self, mut operations: Vec<Operation>, way: Way, patience: Duration) {
        let first = world(|world| world.history.operations.len());
        for (id, it) in (first..).zip(&mut operations) {
            (it.client, it.started) = (self.number, Instant::now());
            let last_write = self.written.lock().unwrap().get(&it.key).copied();
            it.follows = last_write.filter(|_| !it.writes && self.reads_own_writes);
            world(|world| {
                let (words, Operation { client, timeout, cost, size, .. }) = (words(id, it), &it);
                let call = format_args!("{way:?} {:?} {timeout:?} {cost:?} {size}", &words[..2]);
                world.history.note(format_args!("#{id} starts on client {client}: {call}"));
                world.history.operations.push(it.clone());
            });
        }
        let (user, ids) = (self.clone(), first..first + operations.len());
        let call = timeout(patience, self.call(first, operations, way));
        let mut task = Box::pin(tokio::task::unconstrained(async move {
            let mut replies = call.await.ok().map(Vec::into_iter);
            ids.for_each(|id| user.end(id, replies.as_mut().and_then(Iterator::next)));
        }));
        if (&mut task).now_or_never().is_none() {
            tokio::spawn(task);
        }
    }

    /// The latency that its client shows for the server on `host`.
    pub fn latency_of(&self, host: usize) -> Duration {
        let Via::Keyway(redis) = &self.via else { panic!("a plain connection measures nothing") };
        let topology = redis.topology();
        topology.members().find(|it| *it.address() == address(host)).unwrap().latency().unwrap()
    }

    pub fn start_one(&self, operation: Operation) {
        self.start(vec![operation], Way::Alone, Duration::MAX);
    }

    fn call(
        &self,
        first: usize,
        operations: Vec<Operation>,
        way: Way,
    ) -> BoxFuture<'static, Replies> {
        let (numbered, one) = ((first..).zip(&operations), operations[0].clone());
        let redis = match &self.via {
            Via::Keyway(redis) => redis.clone(),
            Via::Plain(plain) => {
                let replies = numbered.map(|(id, it)| plain.call(words(id, it), it.timeout));
                return futures::future::join_all(replies).boxed();
            }
        };
        let mut commands = Vec::from_iter(numbered.map(|(id, it)| {
            let words = words(id, it);
            let command = words[1..].iter().fold(cmd(&words[0]), |command, word| command.arg(word));
            let command = command.reply::<Option<String>>().timeout(it.timeout);
            if it.is_idempotent { command.idempotent() } else { command }
        }));
        Box::pin(async move {
            let replies = match way {
                Way::Pipeline => redis.pipeline_results(commands).await,
                Way::Alone => vec![redis.send(commands.remove(0)).await],
                Way::Transaction => vec![redis.transaction(commands.remove(0)).await],
                Way::Script => {
                    let script = Script::new(WRITE_SCRIPT);
                    vec![
                        redis
                            .eval(&script, [key_name(one.key)])
                            .arg(first)
                            .timeout(one.timeout)
                            .await,
                    ]
                }
            };
            replies.into_iter().map(|reply| reply.map_err(describe)).collect()
        })
    }

    fn end(&self, id: usize, reply: Option<Result<Option<String>, (Outcome, String)>>) {
        world(|world| {
            let (history, mut is_foreign) = (&mut world.history, false);
            let operation = &mut history.operations[id];
            let ending = match reply {
                None => Ending::Cancelled,
                Some(Err((outcome, text))) => Ending::Failed(outcome, text),
                Some(Ok(text)) => {
                    let run = match text {
                        Some(text) => (text.strip_prefix(&format!("{id} ")))
                            .and_then(|rest| rest.split(' ').next()?.parse().ok()),
                        None => operation.runs.iter().rposition(|run| run.is_nil),
                    };
                    is_foreign = run.is_none();
                    if operation.writes {
                        self.written.lock().unwrap().insert(operation.key, id);
                    }
                    Ending::Succeeded(run.unwrap_or(usize::MAX))
                }
            };
            operation.ended = Some((Instant::now(), ending.clone()));
            history.note(format_args!("#{id} ends: {ending:?}"));
            if is_foreign {
                history.broke(1, format_args!("#{id} got another's reply"));
            }
        });
    }

    /// Makes calls of every sort. If it is `fickle`, some have odd timeouts, and some are dropped.
    pub async fn work(self, mut rng: Rng, fickle: bool) {
        let (gap, likes_large) = (rng.u64(10..120), fickle && rng.u8(..3) == 0);
        loop {
            sleep(Duration::from_millis(rng.u64(..gap))).await;
            for _ in 0..if rng.u8(..50) == 0 { rng.usize(..60) } else { 1 } {
                let way = [Way::Pipeline, Way::Transaction, Way::Script].get(rng.usize(..12));
                let way = way.copied().unwrap_or(Way::Alone);
                let mut odd_time = || {
                    let time = Duration::from_millis(1 << rng.u8(2..15));
                    (fickle && rng.u8(..12) == 0).then_some(time)
                };
                let (limit, patience) = (odd_time(), odd_time());
                let count = if way == Way::Pipeline { rng.usize(2..6) } else { 1 };
                let operations = Vec::from_iter((0..count).map(|_| {
                    let writes = matches!(way, Way::Transaction | Way::Script) || rng.bool();
                    let mut it = operation(rng.usize(..KEYS), writes);
                    it.timeout = limit.unwrap_or(DEFAULT_TIMEOUT);
                    match rng.u16(..400) {
                        0 | 1 if world(|world| world.is_calm) => {}
                        0 => it.cost = Duration::from_millis(rng.u64(1..700)),
                        1 => it.size = rng.usize(..400_000),
                        2..20 => it.cost = Duration::from_millis(1),
                        20..60 => it.is_idempotent = writes && way != Way::Script,
                        60..75 if likes_large && !world(|world| world.is_calm) => {
                            it.size = rng.usize(120_000..200_000);
                        }
                        _ => {}
                    }
                    it
                }));
                self.start(operations, way, patience.unwrap_or(Duration::MAX));
            }
        }
    }

    /// Follows the numbered messages of [`publish`]. Where they skip, a gap has to say so. It comes
    /// after the skip if the client has yet to learn that its server is no longer the primary.
    pub async fn listen(self) {
        let Via::Keyway(redis) = self.via else { return };
        let (mut events, mut next, mut skip) =
            (redis.subscribe(["news"]).await.unwrap(), None, None);
        while let Some(event) = events.next().await {
            match event {
                Event::Message(message) => {
                    let number: usize = String::from_utf8_lossy(message.payload()).parse().unwrap();
                    if next.replace(number + 1).is_some_and(|next| number > next) {
                        skip.get_or_insert(number);
                    }
                    if let Some(skip) = skip.take_if(|skip| number > *skip + 100) {
                        world(|it| it.history.broke(7, format_args!("no gap at {skip}")));
                    }
                }
                Event::Gap(_) => (next, skip) = (None, None),
                _ => {}
            }
        }
    }

    /// Scans again and again. A scan that gives no error must give every key.
    pub async fn scan(self) {
        let Via::Keyway(redis) = self.via else { return };
        loop {
            let keys = redis
                .scan::<usize>()
                .and_then(|key| sleep(Duration::from_millis(20)).map(move |()| Ok(key)));
            if keys.try_collect::<BTreeSet<_>>().await.is_ok_and(|keys| keys.len() < SCANNED) {
                world(|world| world.history.broke(7, "a scan missed keys"));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Publishes numbered messages at the first primary.
pub async fn publish() {
    for number in 0_usize.. {
        sleep(Duration::from_millis(100)).await;
        world(|world| {
            let primary = world.layout.shards[0][0];
            for socket in world.sockets.iter().filter(|socket| !socket.is_closed) {
                let own = &world.processes[socket.process];
                let is_reached = socket.process == primary
                    || world.kind == Kind::Cluster
                    || (own.upstream == Some(primary) && own.is_linked);
                if let Some(start) =
                    socket.subscribed.filter(|_| is_reached && own.state != State::Dead)
                {
                    let message = [bulk("message"), bulk("news"), bulk(number)].concat();
                    socket.send(format!("{start}3\r\n{message}"));
                }
            }
        });
    }
}
