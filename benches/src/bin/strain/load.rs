//! The loads, which are the same code for every client.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{FutureExt, StreamExt, poll, stream::FuturesUnordered};
use harness::{
    Pacer,
    data::{KEY_COUNT, KEYS},
};
use tokio::task::JoinSet;

use crate::{
    beside,
    client::{Call, Client, Failure, Reply},
    job::*,
    tally::Tally,
    zipf::Zipf,
};

pub const SMALL: &[u8] = &[b'x'; 16];
const KILOBYTE: &[u8] = &[b'x'; 1024];
/// The rate of the loads that show where reads go.
const READS_PER_SECOND: u32 = 2_000;
const READS_TIME: Duration = Duration::from_secs(8);
const LONG_DEADLINE: Duration = Duration::from_secs(30);
const PATIENT_DEADLINE: Duration = Duration::from_secs(20);

pub async fn apply<C: Client>(
    load: Load,
    spins: u64,
    clients: &'static [C],
    tally: &'static Tally,
) -> Result<()> {
    let (client, started) = (&clients[0], tally.started);
    match load {
        Load::Burst => {
            let set = move |n| client.set(key(n), KILOBYTE).map(move |r| tally.record(started, r));
            tasks(300_000, set).await?;
        }
        Load::BusyClient => tasks(2_000, |n| busy_reader(client, key(n), tally)).await?,
        Load::SteadySets => {
            let set = |n| client.set(key(n), SMALL);
            open_loop(100_000, Duration::from_secs(6), tally, set).await?;
        }
        Load::Overload => {
            let script = |_| client.busy_script(spins);
            open_loop(OVERLOAD_PER_SECOND, OVERLOAD_TIME, tally, script).await?;
        }
        Load::OrderedPushes { count, per_second } => {
            push_in_order(client, count, per_second, tally).await?;
        }
        Load::GetsBesidePatientSet => {
            let set = client.set_within(key(0), SMALL, PATIENT_DEADLINE, false);
            let duration = PATIENT_DEADLINE + Duration::from_secs(2);
            let gets = open_loop(100, duration, tally, |n| client.get(key(n)));
            tokio::join!(set.map(|reply| tally.record(started, reply)), gets).1?;
        }
        Load::Smembers => {
            let members = client.smembers(SET_KEY, LONG_DEADLINE).await;
            tally.record(started, sized(members, SET_MEMBERS));
        }
        Load::Mixed { interval } => tasks(16, |task| mixed(client, task, interval, tally)).await?,
        Load::LargeMgetReply => {
            let bytes = client.mget(&KEYS[..MGET_KEYS]).await;
            tally.record(started, sized(bytes, MGET_KEYS * MGET_VALUE_BYTES));
        }
        Load::LargeMgetRequest => {
            let missing = "k".repeat(1_000);
            tally.record(started, sized(client.mget(&vec![&*missing; 2_000]).await, 0));
        }
        Load::LargeSet => {
            let value = vec![b'x'; 8_000_000];
            tally.record(started, client.set_within(key(0), &value, LONG_DEADLINE, true).await);
        }
        // It outlasts the parent's count, which must not see the client leave.
        Load::Idle { .. } => tokio::time::sleep(IDLE_TIME + Duration::from_millis(200)).await,
        Load::Fleet { seconds, .. } => {
            let call = |n: u64| async move {
                let client = &clients[n as usize / 2 % clients.len()];
                if n.is_multiple_of(2) {
                    client.get(key(n)).await
                } else {
                    client.set(key(n), SMALL).await
                }
            };
            open_loop(20 * clients.len() as u32, Duration::from_secs(seconds), tally, call).await?;
        }
        Load::Watch => tasks(32, |n| watcher(client, key(n), tally)).await?,
        Load::ScriptPipeline => {
            let replies = client.counter_scripts(COUNTER_KEY, 1_000).await;
            replies.into_iter().for_each(|reply| tally.record(started, reply));
        }
        Load::GetsBeside(large) => beside::apply(large, client, tally).await?,
        Load::SteadyGets => {
            open_loop(READS_PER_SECOND, STEADY_GETS_TIME, tally, |n| client.get(key(n))).await?;
        }
        Load::Limiter => {
            let call = |n: u64| async move {
                if n.is_multiple_of(20) {
                    client.limit_rate(LIMITER_KEY).await
                } else {
                    // Not by `n` itself, which would leave out every twentieth key.
                    client.get(key(n - n / 20)).await
                }
            };
            open_loop(READS_PER_SECOND, READS_TIME, tally, call).await?;
        }
        Load::Zipf => {
            let (zipf, mut random) =
                (Zipf::new(MANY_KEYS.len(), 0.99), fastrand::Rng::with_seed(1));
            let call = |_| {
                let (key, write) = (MANY_KEYS[zipf.draw(&mut random)], random.u8(..10) < 3);
                async move { if write { client.set(key, SMALL).await } else { client.get(key).await } }
            };
            open_loop(READS_PER_SECOND, READS_TIME, tally, call).await?;
        }
    }
    Ok(())
}

pub fn key(n: u64) -> &'static str {
    KEYS[n as usize % KEY_COUNT]
}

pub fn sized(reply: Reply<usize>, expected: usize) -> Reply {
    match reply? {
        size if size == expected => Ok(()),
        size => Err(Failure::other(format!("wrong reply: a size of {size}, not {expected}"))),
    }
}

/// Spawns all the tasks at once, and waits for them.
async fn tasks<F>(count: u64, task: impl Fn(u64) -> F) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    join((0..count).map(task).collect()).await
}

pub async fn join(mut tasks: JoinSet<()>) -> Result<()> {
    while let Some(finished) = tasks.join_next().await {
        finished?;
    }
    Ok(())
}

/// Spawns a task for each call when it is due, however many are still running.
pub async fn open_loop<F: Call + 'static>(
    per_second: u32,
    duration: Duration,
    tally: &'static Tally,
    mut call: impl FnMut(u64) -> F,
) -> Result<()> {
    let (mut pacer, mut calls) = (Pacer::start(per_second, duration), JoinSet::new());
    while let Some((due, arrivals)) = pacer.next().await {
        for n in arrivals {
            calls.spawn(call(n).map(move |reply| tally.record(due, reply)));
        }
        while let Some(finished) = calls.try_join_next() {
            finished?;
        }
    }
    tally.discount(pacer.finish()?);
    join(calls).await
}

/// One task polls each call for the first time in the order of their numbers.
async fn push_in_order(
    client: &impl Client,
    count: u32,
    per_second: u32,
    tally: &Tally,
) -> Result<()> {
    let mut pacer = Pacer::start(per_second, Duration::from_secs(count.into()) / per_second);
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some((due, arrivals)) = pacer.next() => for n in arrivals {
                let push = client.rpush(LIST_KEY, n).map(move |reply| tally.record(due, reply));
                let mut push = Box::pin(push);
                // With tokio's budget spent, a first poll could end before the client saw the call.
                if poll!(tokio::task::unconstrained(&mut push)).is_pending() {
                    running.push(push);
                }
            },
            Some(()) = running.next() => {}
            else => break,
        }
    }
    tally.discount(pacer.finish()?);
    Ok(())
}

async fn busy_reader(client: &impl Client, key: &str, tally: &Tally) {
    for _ in 0..3 {
        tally.record(Instant::now(), client.get(key).await);
        let working = Instant::now();
        while working.elapsed() < Duration::from_micros(300) {
            std::hint::spin_loop();
        }
    }
}

async fn mixed(client: &impl Client, task: u64, interval: Duration, tally: &Tally) {
    let mut random = fastrand::Rng::with_seed(task);
    while tally.started.elapsed() < MIXED_TIME {
        let (key, due) = (key(random.u64(..)), Instant::now());
        if random.u8(..10) == 0 {
            tally.record(due, client.set(key, SMALL).await);
        } else {
            tally.count_get();
            tally.record(due, client.get(key).await);
        }
        if let Some(rest) = interval.checked_sub(due.elapsed()) {
            tokio::time::sleep(rest).await;
        }
    }
}

async fn watcher(client: &impl Client, own: &'static str, tally: &Tally) {
    while tally.started.elapsed() < WATCH_TIME {
        tally.record(Instant::now(), client.check_and_set(CONFIG_KEY, own).await);
    }
}
