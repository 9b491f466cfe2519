//! The shape of a deployment, and the pure functions that work it out from servers' replies.
//!
//! Answers go into a `Roster`. A `Group` or a `ClusterState` says who has which role, among the
//! servers that its `Trust` knows, and a `Gauge` adds each replica's health to make the `Topology`.
//! Time is always a parameter.

mod claim;
mod cluster;
mod election;
mod event;
mod gauge;
mod group;
mod identity;
mod info;
mod model;
mod position;
mod roster;
mod slots;
#[cfg(test)]
mod tests;
mod trust;

pub(crate) use self::{
    cluster::ClusterState,
    event::changes,
    gauge::{Assessment, Gauge, Layout, Plan, Seat},
    group::{Decision, Group, SentinelReport},
    identity::{ClusterIds, Id, Identity},
    info::{Info, Link, endpoint, identity},
    position::Position,
    roster::{News, Presence, Report, Roster, Sighting},
    slots::{Review, SlotMap},
    trust::FORGET_AFTER,
};
pub use self::{
    event::TopologyEvent,
    model::{Health, Member, Shard, Topology},
    position::WriteToken,
};
pub(crate) use claim::{Claim, primaries_without_slots};
