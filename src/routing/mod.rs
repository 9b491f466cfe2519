//! The request path's decisions, as functions that touch no socket and read no clock.

mod choose;
mod coverage;
mod merge;
mod order;
mod outcome;
mod refusal;
mod split;
mod stamps;

use std::time::Duration;

pub(crate) use self::{
    choose::{Candidate, Choice, OnStall, choose, rank, replica_may_answer, says_absent},
    coverage::{Coverage, NextNode},
    merge::{array, combined_outcome, merge},
    order::{KeySet, Overtaking},
    outcome::outcome_of_error,
    refusal::Refusal,
    split::{Part, common_slot, cross_slot, split},
    stamps::WriteStamps,
};

/// The pause after the `failures`-th failure in a row: from about 2 ms, doubling up to `cap`, with
/// jitter so that clients which failed together do not return together.
pub(crate) fn backoff(failures: u32, cap: Duration) -> Duration {
    let full = Duration::from_millis(1 << failures.min(20)).min(cap);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}
