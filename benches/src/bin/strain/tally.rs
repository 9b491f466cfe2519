//! Counts how a child's calls end, and what they cost its process.

use std::{
    collections::HashMap,
    mem,
    ops::Range,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::Result;
use harness::{peak_mib, process_cpu_time};
use keyway::Outcome;
use serde::{Deserialize, Serialize};

use crate::client::{Failure, Reply};

const BUCKET: Duration = Duration::from_millis(10);
/// Past this many errors only one in so many is formatted, to keep that out of the CPU time.
const ERROR_STRIDE: u64 = 101;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub successes: u64,
    pub not_applied: u64,
    pub unknown: u64,
    pub other_errors: u64,
    pub commonest_error: String,
    /// The calls that were GETs, where the load mixes them with SETs.
    pub gets: u64,
    pub elapsed: Duration,
    /// Of all calls, failed ones too, from when each was due.
    pub p50: Option<Duration>,
    pub p99: Option<Duration>,
    /// The p50 and p99 of the calls that were due in each of the load's windows.
    pub windows: Vec<[Option<Duration>; 2]>,
    /// The calls beside those that are counted and timed.
    pub large_successes: u64,
    pub large_errors: u64,
    pub cpu: Duration,
    pub peak_mib: f64,
    /// The successes in each [`BUCKET`] since the start.
    timeline: Vec<u32>,
}

impl Report {
    pub fn errors(&self) -> u64 {
        self.not_applied + self.unknown + self.other_errors
    }

    pub fn successes_per_second(&self, span: Range<Duration>) -> f64 {
        let buckets = self.timeline.iter().take(bucket(span.end)).skip(bucket(span.start));
        f64::from(buckets.sum::<u32>()) / (span.end - span.start).as_secs_f64()
    }

    pub fn first_success(&self) -> Option<Duration> {
        self.timeline.iter().position(|count| *count > 0).map(|index| BUCKET * (index as u32 + 1))
    }
}

fn bucket(since_start: Duration) -> usize {
    (since_start.as_micros() / BUCKET.as_micros()) as usize
}

fn p50_and_p99(mut micros: Vec<u32>) -> [Option<Duration>; 2] {
    micros.sort_unstable();
    [50, 99].map(|p| {
        micros.get(micros.len() * p / 100).map(|micros| Duration::from_micros((*micros).into()))
    })
}

pub struct Tally {
    pub started: Instant,
    cpu_before: Duration,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    report: Report,
    micros: Vec<u32>,
    windows: Vec<(Range<Instant>, Vec<u32>)>,
    /// A weight and an example for each message, with digits left out as ports and times differ.
    messages: HashMap<String, (u64, String)>,
    overhead: Duration,
}

impl Counts {
    fn note(&mut self, failure: &Failure, weight: u64) {
        let message = failure.to_string();
        let shape = message.replace(char::is_numeric, "");
        self.messages.entry(shape).or_insert((0, message)).0 += weight;
    }
}

impl Tally {
    pub fn start(windows: &[Range<Duration>]) -> Self {
        let started = Instant::now();
        let windows =
            windows.iter().map(|span| (started + span.start..started + span.end, Vec::new()));
        let counts = Counts { windows: windows.collect(), ..Counts::default() };
        Self { started, cpu_before: process_cpu_time(), counts: counts.into() }
    }

    pub fn record(&self, due: Instant, reply: Reply) {
        let now = Instant::now();
        let counts = &mut *self.counts();
        let micros = (now - due).as_micros() as u32;
        counts.micros.push(micros);
        if let Some((_, window)) = counts.windows.iter_mut().find(|(span, _)| span.contains(&due)) {
            window.push(micros);
        }
        let report = &mut counts.report;
        let Err(failure) = reply else {
            let bucket = bucket(now - self.started);
            report.timeline.resize(report.timeline.len().max(bucket + 1), 0);
            report.timeline[bucket] += 1;
            report.successes += 1;
            return;
        };
        match &failure {
            Failure::Keyway(error) if error.outcome() == Outcome::NotApplied => {
                report.not_applied += 1
            }
            Failure::Keyway(error) if error.outcome() == Outcome::Unknown => report.unknown += 1,
            _ => report.other_errors += 1,
        }
        let weight = match report.errors() {
            ..=ERROR_STRIDE => 1,
            errors if errors.is_multiple_of(ERROR_STRIDE) => ERROR_STRIDE,
            _ => return,
        };
        counts.note(&failure, weight);
    }

    /// Counts a call that is neither timed nor among the others.
    pub fn record_large(&self, reply: Reply) {
        let counts = &mut *self.counts();
        match reply {
            Ok(()) => counts.report.large_successes += 1,
            Err(failure) => {
                counts.report.large_errors += 1;
                counts.note(&failure, 1);
            }
        }
    }

    pub fn count_get(&self) {
        self.counts().report.gets += 1;
    }

    /// Leaves out CPU time that went on pacing the load rather than on the client.
    pub fn discount(&self, cpu: Duration) {
        self.counts().overhead += cpu;
    }

    pub fn finish(&self) -> Result<Report> {
        let (elapsed, cpu) = (self.started.elapsed(), process_cpu_time() - self.cpu_before);
        let Counts { report, micros, windows, messages, overhead } = mem::take(&mut *self.counts());
        let [p50, p99] = p50_and_p99(micros);
        Ok(Report {
            commonest_error: messages.into_values().max().unwrap_or_default().1,
            elapsed,
            p50,
            p99,
            windows: windows.into_iter().map(|(_, micros)| p50_and_p99(micros)).collect(),
            cpu: cpu.saturating_sub(overhead),
            peak_mib: peak_mib()?,
            ..report
        })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().expect("nothing panics while counting")
    }
}
