//! The request path, the same for every topology. It reads the routing table and runs in the caller's
//! future.
//!
//! A `call` or a pipeline makes a `first_attempt`. Whatever is not a plain success becomes a `job`,
//! which cuts it into units (`plan`) and then repeats three steps: pick servers (`round`), `send`, and
//! `settle` each reply as `retry` decides.

mod absence;
mod batch;
mod blocking;
mod by_shard;
mod call;
mod catalog;
mod dispatcher;
mod first_attempt;
mod importers;
mod in_flight;
mod job;
mod merge;
mod order;
mod outcome;
mod pause;
mod plan;
mod reply_sizes;
mod retry;
mod round;
mod route;
mod scope;
mod script;
mod send;
mod settle;
mod split;
mod submit;
mod unit;
mod wait;
mod xread;

pub(crate) use self::call::Call;
pub(crate) use self::dispatcher::{Dispatcher, WriteObserver};
pub(crate) use self::first_attempt::run_pipeline;
pub(crate) use self::job::{FirstAttempt, Job};
pub(crate) use self::merge::{array, combined_outcome, merge};
pub(crate) use self::outcome::outcome_of_error;
pub(crate) use self::route::{Route, Router};
pub(crate) use self::scope::{Destination, ReadTarget, ReplicaPolicy, Scope};
pub(crate) use self::split::{common_slot, cross_slot, split};
