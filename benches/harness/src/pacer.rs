//! The schedule of an open loop. A plain thread keeps it, so it holds however busy the runtime is.

use std::{
    ops::Range,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use rustix::time::ClockId;
use tokio::sync::mpsc;

use crate::meter::cpu_time;

/// The requests that are due are released this often.
const TICK: Duration = Duration::from_micros(250);

/// Numbers requests from zero, and releases them at a fixed rate.
pub struct Pacer {
    ticks: mpsc::UnboundedReceiver<(Instant, Range<u64>)>,
    thread: JoinHandle<Duration>,
}

impl Pacer {
    pub fn start(per_second: u32, duration: Duration) -> Self {
        let (tick, ticks) = mpsc::unbounded_channel();
        let thread = thread::spawn(move || {
            let (start, mut released) = (Instant::now(), 0);
            for offset in (1..).map(|n| TICK * n).take_while(|offset| *offset <= duration) {
                let arrivals = released..(offset * per_second).as_secs();
                if arrivals.is_empty() {
                    continue;
                }
                released = arrivals.end;
                thread::sleep(offset.saturating_sub(start.elapsed()));
                if tick.send((start + offset, arrivals)).is_err() {
                    break;
                }
            }
            cpu_time(ClockId::ThreadCPUTime)
        });
        Self { ticks, thread }
    }

    /// When the next requests were due, and their numbers. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(Instant, Range<u64>)> {
        self.ticks.recv().await
    }

    /// The CPU time that went on keeping the schedule.
    pub fn finish(self) -> Result<Duration> {
        self.thread.join().map_err(|_| anyhow!("the pacing thread panicked"))
    }
}
