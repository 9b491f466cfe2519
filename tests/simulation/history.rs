//! The record of a run: what callers asked for, what servers did, and what callers were told.

use std::fmt::{Display, Write};
use std::time::Duration;

use keyway::Outcome;
use tokio::time::Instant;

/// One read or write of one key. Its id is its place in the history, which is the order of starts.
#[derive(Clone, Debug)]
pub struct Operation {
    pub client: usize,
    pub key: usize,
    pub writes: bool,
    pub is_idempotent: bool,
    /// The time that it takes a server.
    pub cost: Duration,
    /// Of the value that it writes or reads.
    pub size: usize,
    pub timeout: Duration,
    pub started: Instant,
    /// For a read, the last write to its key that had returned to its client.
    pub follows: Option<usize>,
    pub runs: Vec<Run>,
    pub ended: Option<(Instant, Ending)>,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub at: Instant,
    /// Its place among all runs.
    pub order: usize,
    pub process: usize,
    pub socket: usize,
    pub is_nil: bool,
    pub is_stale: bool,
    pub unfit_since: Option<Instant>,
    pub on_impostor: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// With the reply of the run of this number.
    Succeeded(usize),
    Failed(Outcome, String),
    Cancelled,
}

impl Operation {
    /// The run whose reply the caller got.
    pub fn success(&self) -> Option<&Run> {
        match self.ended {
            Some((_, Ending::Succeeded(run))) => self.runs.get(run),
            _ => None,
        }
    }

    pub fn latency(&self) -> Option<Duration> {
        self.ended.as_ref().map(|(at, _)| *at - self.started)
    }
}

pub struct History {
    pub began: Instant,
    pub operations: Vec<Operation>,
    pub runs: usize,
    /// Everything that happened, a line each.
    pub story: String,
    pub broken_promises: Vec<String>,
}

impl History {
    pub fn new() -> Self {
        let (operations, story, broken_promises) = Default::default();
        Self { began: Instant::now(), operations, runs: 0, story, broken_promises }
    }

    pub fn note(&mut self, what: impl Display) {
        writeln!(self.story, "{:6} {what}", self.began.elapsed().as_millis()).unwrap();
    }

    pub fn ran(&mut self, id: usize, run: Run) {
        self.note(format_args!("#{id} runs on {} by socket {}", run.process, run.socket));
        self.operations[id].runs.push(run);
        self.runs += 1;
    }

    pub fn broke(&mut self, promise: u8, how: impl Display) {
        let text = format!("promise {promise}: {how}");
        self.note(&text);
        self.broken_promises.push(text);
    }
}
