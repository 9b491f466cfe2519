//! Keeps the routing table true: finds the primaries and replicas, and follows failovers.
//!
//! One task does it all, so refreshes never overlap. It talks to the request path only through the
//! `NodeRegistry`.

mod api;
mod cluster;
mod detect;
mod handle;
mod probe;
mod queries;
mod replication;
mod schedule;
mod sentinel;
mod task;
#[cfg(test)]
mod tests;
mod trust;

pub(crate) use self::detect::DeploymentKind;
pub(crate) use self::handle::Discovery;
pub(crate) use self::probe::{
    LastReport, Presence, ProbeHistory, ProbeOptions, Report, TimedPosition, probe,
};
