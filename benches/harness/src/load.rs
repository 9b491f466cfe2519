//! Applies the load: closed loops of tasks, or arrivals at a fixed rate.
//!
//! Time is kept by plain threads, so the harness adds no timer to the runtime under test.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::{
    Adapter, Job, Measurement, Pacer, Workload,
    beside::LargeReaders,
    meter::{Tally, meter},
    step::{Caller, prepare},
};

/// The warm-up lasts this many times less than the timed run.
const WARM_UP_DIVISOR: u32 = 5;
/// Enough for a steady p99, and few enough that reading the clock costs next to nothing.
const SAMPLES: u64 = 10_000;

/// Connects, warms up and times one job. Meant to be all that its process does.
pub fn measure<A: Adapter>(job: &Job) -> Result<Measurement> {
    job.runtime.build()?.block_on(async {
        let mut client = A::connect(&job.target).await?;
        prepare(&mut client, job.workload).await?;
        let mut callers = Vec::new();
        for index in 0..job.tasks {
            let mut caller = Caller::new(client.clone(), job.workload, index);
            caller.open().await?;
            callers.push(caller);
        }
        let beside = (job.workload == Workload::BesideLarge).then(|| LargeReaders::start(&client));
        let mut run = async |duration, stride| match job.workload {
            Workload::OpenLoop { per_second } => {
                tokio::spawn(open_loop(client.clone(), per_second, duration, stride)).await?
            }
            _ => closed_loop(&mut callers, duration, stride).await,
        };
        let warm_up = run(job.duration / WARM_UP_DIVISOR, SAMPLES).await?;
        let stride = (warm_up.steps * u64::from(WARM_UP_DIVISOR) / SAMPLES).max(1);
        let measurement = meter(run(job.duration, stride)).await?;
        if let Some(beside) = beside {
            beside.finish().await?;
        }
        Ok(measurement)
    })
}

/// Each caller starts its next step when the last has ended, and times one step in `stride`.
async fn closed_loop<A: Adapter>(
    callers: &mut Vec<Caller<A>>,
    duration: Duration,
    stride: u64,
) -> Result<Tally> {
    let stop = Arc::new(AtomicBool::new(false));
    let mut tasks = JoinSet::new();
    for mut caller in callers.drain(..) {
        let stop = stop.clone();
        tasks.spawn(async move {
            let mut tally = Tally::default();
            let mut untimed = fastrand::u64(..stride);
            while !stop.load(Relaxed) {
                let started = (untimed == 0).then(Instant::now);
                let operations = caller.step().await?;
                tally.record(operations, started.map(|started| started.elapsed()));
                untimed = untimed.checked_sub(1).unwrap_or(stride - 1);
            }
            anyhow::Ok((caller, tally))
        });
    }
    thread::spawn(move || {
        thread::sleep(duration);
        stop.store(true, Relaxed);
    });

    let mut total = Tally::default();
    while let Some(finished) = tasks.join_next().await {
        let (caller, tally) = finished??;
        callers.push(caller);
        total.absorb(tally);
    }
    Ok(total)
}

/// Latency counts from when a request was due, so a client that falls behind is charged the wait.
async fn open_loop<A: Adapter>(
    client: A,
    per_second: u32,
    duration: Duration,
    stride: u64,
) -> Result<Tally> {
    let mut pacer = Pacer::start(per_second, duration);
    let (mut tally, mut requests) = (Tally::default(), JoinSet::new());
    while let Some((due, arrivals)) = pacer.next().await {
        for n in arrivals {
            let mut caller = Caller::new(client.clone(), Workload::Mixed, n as usize);
            let timed = fastrand::u64(..stride) == 0;
            requests
                .spawn(async move { caller.step().await.map(|_| timed.then(|| due.elapsed())) });
        }
        while let Some(latency) = requests.try_join_next() {
            tally.record(1, latency??);
        }
    }
    while let Some(latency) = requests.join_next().await {
        tally.record(1, latency??);
    }
    tally.overhead = pacer.finish()?;
    Ok(tally)
}
