//! The shape of a deployment, and the pure functions that work it out from servers' replies.
//!
//! Answers go into a `ProbeHistory`. A `ReplicationGroup` or a `ClusterState` says who has which role, among the
//! servers that its `Trust` knows, and a `LagTracker` adds each replica's health to make the `Topology`.
//! Time is always a parameter.

mod claim;
mod cluster;
mod election;
mod event;
mod group;
mod identity;
mod info;
mod lag_tracker;
mod model;
mod position;
mod probes;
mod slots;
#[cfg(test)]
mod tests;
mod trust;

pub(crate) use claim::{OwnedSlots, primaries_without_slots};

pub(crate) use self::{
    cluster::ClusterState,
    event::changes,
    group::{LayoutUpdate, ReplicationGroup, SentinelReport},
    identity::{ClusterIds, Id, Identity},
    info::{LinkStatus, ServerInfo, endpoint, identity},
    lag_tracker::{Assessment, LagTracker, Layout, LayoutMember, ShardLayout},
    position::Position,
    probes::{LastReport, News, Presence, ProbeHistory, Report},
    slots::{Review, SlotMap},
    trust::FORGET_AFTER,
};
pub use self::{
    event::TopologyEvent,
    model::{Health, Member, Shard, Topology},
    position::WriteToken,
};
