//! Turns what the tasks counted, and what the kernel says of this process, into figures.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The figures of one measurement. An operation is a command unless the row says otherwise.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Measurement {
    pub operations: u64,
    pub per_second: f64,
    /// User and system time of the whole process, for each operation.
    pub cpu_ns: f64,
    /// Latencies are those of a whole step, such as a pipeline.
    pub p50_us: f64,
    pub p99_us: f64,
    pub peak_mib: f64,
}

/// What some tasks have done.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) steps: u64,
    pub(crate) operations: u64,
    pub(crate) latencies: Vec<Duration>,
    /// CPU time that went on pacing the load rather than on the client.
    pub(crate) overhead: Duration,
}

impl Tally {
    pub(crate) fn record(&mut self, operations: usize, latency: Option<Duration>) {
        self.steps += 1;
        self.operations += operations as u64;
        if let Some(latency) = latency {
            self.latencies.push(latency);
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.steps += other.steps;
        self.operations += other.operations;
        self.latencies.extend(other.latencies);
        self.overhead += other.overhead;
    }
}

/// Times `run` from its start until its last reply is in, so that no work is left uncounted.
pub(crate) async fn meter(run: impl Future<Output = Result<Tally>>) -> Result<Measurement> {
    let (started, cpu_before) = (Instant::now(), process_cpu_time());
    let mut tally = run.await?;
    let (elapsed, cpu_after) = (started.elapsed(), process_cpu_time());
    ensure!(!tally.latencies.is_empty(), "the run was too short to sample a latency");

    tally.latencies.sort_unstable();
    let percentile =
        |p: usize| tally.latencies[tally.latencies.len() * p / 100].as_secs_f64() * 1e6;
    let cpu = (cpu_after - cpu_before).saturating_sub(tally.overhead);
    Ok(Measurement {
        operations: tally.operations,
        per_second: tally.operations as f64 / elapsed.as_secs_f64(),
        cpu_ns: cpu.as_nanos() as f64 / tally.operations as f64,
        p50_us: percentile(50),
        p99_us: percentile(99),
        peak_mib: peak_mib()?,
    })
}

/// The user and system time of this process so far.
pub fn process_cpu_time() -> Duration {
    cpu_time(ClockId::ProcessCPUTime)
}

pub(crate) fn cpu_time(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// `getrusage` would not do: its peak survives `exec`, so it includes the parent's.
pub fn peak_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("/proc/self/status has no VmHWM")?.trim().parse::<f64>()? / 1024.0)
}
