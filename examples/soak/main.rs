//! Runs mixed work on a replication group and a cluster through random faults, and checks keyway's
//! guarantees and that memory stays flat. It exits with 1 after any breach.
//!
//! ```sh
//! cargo run --release --example soak -- 15m                       # a random seed
//! cargo run --release --example soak -- 15m 7                     # the faults of seed 7
//! cargo run --release --example soak -- 2m 7 consistency=eventual # URL options; this one must fail
//! ```
//!
//! It starts its own servers on loopback. `KEYWAY_SERVER` picks the binary.

mod faults;
mod memory;
mod messages;
mod readers;
mod referee;
mod strain;
mod writers;

use std::{
    collections::HashMap,
    error::Error,
    process::ExitCode,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use faults::Deployment;
use keyway::{CacheOptions, Client};
use keyway_testkit::{Binary, Options};
use referee::{PRIVATE, Referee, Worker};
use tokio::{task::JoinSet, time::sleep};

/// How many hash tags the keys have. Each has a writer.
const TAGS: usize = 8;

/// Less would end before the pools and the cache have filled.
const SHORTEST: Duration = Duration::from_secs(60);

const USAGE: &str = "usage: soak <time, from 1m up> [seed] [URL options]";

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    match run().await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}

async fn run() -> Result<bool, Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let span = args.next().and_then(|span| humantime::parse_duration(&span.to_lowercase()).ok());
    let span = span.filter(|span| *span >= SHORTEST).ok_or(USAGE)?;
    let seed = args.next().map_or(Ok(fastrand::u64(..1_000_000)), |seed| seed.parse());
    let (seed, options) = (seed.map_err(|_| USAGE)?, args.next().unwrap_or_default());
    let binary = Binary::current();
    if binary.is_dragonfly() || !binary.at_least(7, 0) {
        return Err(format!("the soak needs Valkey, or Redis 7 or later, not {binary}").into());
    }
    println!("{binary}, seed {seed}");

    let servers = Options::new().password(&format!("{PRIVATE}-password"));
    let (group, cluster) = tokio::join!(servers.group(2), servers.cluster(3, 1));
    let (group, cluster) =
        (Deployment::Group(group, Default::default()), Deployment::Cluster(cluster));
    let end = Instant::now().checked_add(span).ok_or(USAGE)?;
    let mut dice = Rng::with_seed(seed);
    let (group, cluster, flat) = tokio::try_join!(
        soak(&group, &options, dice.fork(), end),
        soak(&cluster, &options, dice.fork(), end),
        async { Ok(memory::stays_flat(span).await) },
    )?;
    let held = group.report() & cluster.report() & flat;
    println!("\n{}", if held { "Every check held." } else { "FAILED" });
    Ok(held)
}

async fn soak(
    deployment: &Deployment,
    options: &str,
    mut dice: Rng,
    end: Instant,
) -> keyway::Result<Arc<Referee>> {
    let referee = Arc::new(Referee::new(deployment.name()));
    // What this client writes is not the other's own, so only a replica's fitness protects it.
    let outsider = Client::connect(deployment.url()).await?;
    readers::fill(&outsider).await?;
    deployment.sync().await;
    let config = format!("{}?read_from=replica&{options}", deployment.url()).parse()?;
    let redis = Client::connect(match deployment {
        Deployment::Group(_, detours) => detours.apply_to(config),
        Deployment::Cluster(_) => config,
    })
    .await?;
    let cached = redis.cached(CacheOptions::new().max_bytes(64 << 10)).await?;

    let mut worker = || Worker::new(&redis, &referee, dice.fork());
    let mut tasks = JoinSet::new();
    for tag in 0..TAGS {
        tasks.spawn(writers::write(worker(), cached.clone(), tag));
    }
    tasks.spawn(writers::hand_over(worker()));
    tasks.spawn(readers::read_fixed(worker(), cached.clone()));
    tasks.spawn(readers::scan(worker()));
    tasks.spawn(readers::follow(worker(), outsider));
    tasks.spawn(messages::receive(worker(), messages::subscribe(&redis).await?));
    tasks.spawn(messages::publish(worker()));

    // Dealt from a shuffled deck, so that a short run meets many kinds.
    let (mut deck, mut ended) = (Vec::new(), HashMap::<_, Instant>::new());
    while Instant::now() < end {
        if deck.is_empty() {
            deck = deployment.faults();
            dice.shuffle(&mut deck);
        }
        sleep(Duration::from_millis(dice.u64(200..2000))).await;
        let (fault, mut dice) = (deck.swap_remove(0), dice.fork());
        if ended.get(&fault).is_some_and(|at| at.elapsed() < deployment.respite(fault)) {
            continue;
        }
        referee.begin(fault);
        deployment.suffer(fault, &redis, &referee, &mut dice).await;
        ended.insert(fault, Instant::now());
        referee.await_recovery().await;
    }
    referee.check(tasks.try_join_next().is_none(), || "a task has stopped".into());
    tasks.shutdown().await;
    let (stats, cache) = (redis.stats(), cached.cache_stats().unwrap_or_default());
    referee.add("commands sent", stats.commands);
    referee.add("retries", stats.retries);
    referee.add("redirects", stats.redirects);
    referee.add("connections lost", stats.reconnects);
    referee.add("cache hits", cache.hits);
    Ok(referee)
}

/// A key in the slot of one of the [`TAGS`].
fn key(tag: usize, name: impl std::fmt::Display) -> String {
    format!("{{{PRIVATE}{}}}:{name}", tag % TAGS)
}
