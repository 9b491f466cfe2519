//! The request path, the same for every topology. It reads the routing table and runs in the caller's
//! future.
//!
//! Work is cut into units: commands that travel and are retried together. [`job`] holds the one
//! retry loop; [`first`] spares ordinary commands the loop when their first attempt succeeds.

mod blocking;
mod call;
mod catalog;
mod dispatcher;
mod first_attempt;
mod job;
mod merge;
mod observers;
mod order;
mod outcome;
mod plan;
mod retry;
mod route;
mod script;
mod send;
mod shutdown;
mod split;
mod unit;
mod wait;

pub(crate) use self::{
    call::Call,
    dispatcher::{Destination, Dispatcher, ReadTarget, Scope},
    job::{Job, only},
    merge::{array, combined_outcome, merge},
    observers::WriteObserver,
    route::{ReplicaPolicy, Route},
    send::NodeBatch,
    split::{common_slot, cross_slot, split},
};
