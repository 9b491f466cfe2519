//! The shape of a deployment, and the parsers of what servers say about it. No I/O.

mod cluster_nodes;
mod event;
mod identity;
mod info;
mod layout;
mod model;
mod slot_map;

#[cfg(test)]
pub(crate) use self::info::Listed;
pub(crate) use self::{
    cluster_nodes::{OwnedSlots, primaries_without_slots},
    event::changes,
    identity::{ClusterIds, Id, Identity},
    info::{LinkStatus, ServerInfo, endpoint, identity},
    layout::{Layout, LayoutMember, LayoutUpdate, ShardLayout},
    slot_map::{Review, SlotMap},
};
pub use self::{
    event::TopologyEvent,
    model::{Health, Member, Shard, Topology},
};
