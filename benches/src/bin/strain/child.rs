//! The child process: connects, warms up, waits for the parent's word, and applies one load.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::try_join_all;
use harness::{Unsupported, child};

use crate::{
    client::*,
    job::{ClientName, Job, Load, Message, Topology},
    load,
    rows::ROWS,
    tally::{Report, Tally},
};

const WARM_UP_ROUNDS: usize = 20;
const WARM_UP_PAUSE: Duration = Duration::from_millis(25);
/// Shared among the clients.
const WARM_UP_TASKS: usize = 32;

pub fn serve(job: &Job) -> Result<()> {
    peers::use_ring();
    let runtime = job.runtime.build()?;
    let message = match runtime.block_on(dispatch(job)) {
        Ok(report) => Message::Done(report),
        Err(error) if error.is::<Unsupported>() => Message::Unsupported(error.to_string()),
        Err(error) => Message::Failed(format!("{error:#}")),
    };
    runtime.shutdown_background();
    child::send(&message)
}

async fn dispatch(job: &Job) -> Result<Report> {
    use {ClientName as C, Topology as T};
    match (job.client, job.target.topology) {
        (C::Keyway, _) => run::<Keyway>(job).await,
        (C::RedisRs, T::Single | T::Group) => run::<RedisRs<ConnectionManager>>(job).await,
        (C::RedisRs, T::Cluster { .. }) => run::<RedisRs<ClusterConnection>>(job).await,
        (C::RedisRs, T::Sentinel) => bail!(Unsupported("ConnectionManager does not ask sentinels")),
        (C::Deadpool, T::Single | T::Group) => run::<RedisRs<Pool>>(job).await,
        (C::Deadpool, T::Cluster { .. }) => run::<RedisRs<ClusterPool>>(job).await,
        (C::Deadpool, T::Sentinel) => run::<RedisRs<SentinelPool>>(job).await,
    }
}

async fn run<C: Client>(job: &Job) -> Result<Report> {
    if job.load == Load::Watch && !C::CAN_WATCH {
        bail!(Unsupported("WATCH needs a connection of its own"));
    }
    let row = ROWS.iter().find(|row| row.name == job.row).context("no such row")?;
    let connect = async || {
        let clients = (0..job.load.clients()).map(|_| C::connect(&job.target, row));
        try_join_all(clients).await.context("cannot connect")
    };
    let mut warm = None;
    if !matches!(job.load, Load::Mixed { .. }) {
        warm_up(warm.insert(connect().await?)).await?;
    }
    child::send(&Message::Ready)?;
    child::released().await?;

    // Leaked, so that tasks borrow both and the size of a client's handle plays no part.
    let tally = &*Box::leak(Box::new(Tally::start(job.load.windows())));
    let clients = match warm {
        Some(clients) => clients.leak(),
        None => connect().await?.leak(),
    };
    // Spawned, so that the load runs on the workers and not beside them.
    tokio::spawn(load::apply(job.load, job.spins, clients, tally)).await??;
    tally.finish()
}

/// Fills the pools, reaches every shard, and gives the clients time to find the replicas.
async fn warm_up(clients: &[impl Client]) -> Result<()> {
    for round in 0..WARM_UP_ROUNDS {
        let gets = clients.iter().cycle().take(WARM_UP_TASKS).enumerate();
        let gets = gets.map(async |(task, client)| client.get(&format!("{round}:{task}")).await);
        try_join_all(gets).await.map_err(|failure| anyhow!("cannot warm up: {failure}"))?;
        tokio::time::sleep(WARM_UP_PAUSE).await;
    }
    Ok(())
}
