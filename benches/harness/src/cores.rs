//! Keeps servers and clients on cores of their own.
//!
//! A process inherits the affinity of the thread that starts it, so pinning this thread first pins
//! every thread that the process will ever have.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Runtime;

/// The cores that this process was allowed at its start. The servers get the first.
pub struct Cores(Vec<usize>);

impl Cores {
    pub fn allowed() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        Ok(Self((0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()))
    }

    pub fn pin_for_servers(&self) -> Result<()> {
        pin(&self.0[..1])
    }

    /// A core for each worker, the servers' being taken only when there is no other.
    pub fn pin_for_client(&self, runtime: Runtime) -> Result<()> {
        let workers = match runtime {
            Runtime::CurrentThread => 1,
            Runtime::Workers(workers) => workers,
        };
        pin(&self.0[self.0.len().saturating_sub(workers)..])
    }
}

fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|core| set.set(*core));
    Ok(sched_setaffinity(None, &set)?)
}
