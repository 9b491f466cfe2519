//! The shape of a deployment, and the parsers of what servers say about it. No I/O.

mod cluster_nodes;
mod event;
mod identity;
mod info;
mod layout;
mod model;
mod slot_map;

pub(crate) use self::cluster_nodes::{OwnedSlots, primaries_without_slots};
pub use self::event::TopologyEvent;
pub(crate) use self::event::changes;
pub(crate) use self::identity::{ClusterIds, Id, Identity};
#[cfg(test)]
pub(crate) use self::info::Listed;
pub(crate) use self::info::{LinkStatus, ServerInfo, endpoint, identity};
pub(crate) use self::layout::{Layout, LayoutMember, LayoutUpdate, ShardLayout};
pub use self::model::{Health, Member, Shard, Topology};
pub(crate) use self::slot_map::{Review, SlotMap};
