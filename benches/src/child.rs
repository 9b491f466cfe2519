//! Runs each measurement in a child process, and gives its verdict.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use harness::{
    Job, Measurement, Unsupported,
    child::{self, Child},
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::contenders;

/// How long past its duration a measurement may run before it counts as hung.
const GRACE: Duration = Duration::from_secs(20);

/// How one measurement ended.
#[derive(Serialize, Deserialize)]
pub enum Verdict {
    Measured(Measurement),
    Unsupported(String),
    Failed(String),
}

/// Measures and returns `true` if this process was started by [`spawn`].
pub fn serve() -> Result<bool> {
    let Some((client, job)) = child::job::<(String, Job)>()? else { return Ok(false) };
    let (_, measure) = contenders().find(|(name, _)| *name == client).context("no such client")?;
    peers::use_ring();
    let verdict = match measure(&job) {
        Ok(measurement) => Verdict::Measured(measurement),
        Err(error) if error.is::<Unsupported>() => Verdict::Unsupported(error.to_string()),
        Err(error) => Verdict::Failed(format!("{error:#}")),
    };
    child::send(&verdict)?;
    Ok(true)
}

/// Runs `job` in a child, under the command `wrapper` unless that is empty.
pub async fn spawn(
    client: &str,
    job: &Job,
    wrapper: &[String],
    authority: Option<&Path>,
) -> Result<Verdict> {
    let child = Child::spawn(&(client, job), wrapper, authority)?;
    // The warm-up and the timed run each wait for their last call.
    let run = job.duration + job.workload.patience().unwrap_or_default();
    Ok(match timeout(run * 2 + GRACE, child.finish()).await {
        Ok(verdict) => verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string())),
        Err(_) => Verdict::Failed("hung".into()),
    })
}
