//! Who has which role, before anybody's health is looked at.

use std::ops::RangeInclusive;

use super::identity::Identity;
use crate::Address;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Layout {
    pub(crate) clustered: bool,
    /// What every node of the cluster shows.
    pub(crate) identity: Identity,
    pub(crate) partial: bool,
    pub(crate) shards: Vec<ShardLayout>,
    pub(crate) problem: Option<String>,
}

/// The roles within one shard.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ShardLayout {
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    pub(crate) primary: Option<LayoutMember>,
    pub(crate) replicas: Vec<LayoutMember>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LayoutMember {
    pub(crate) address: Address,
    /// In a replication group, the process that was found to be ours.
    pub(crate) identity: Identity,
    pub(crate) chained: bool,
    pub(crate) zone: Option<String>,
}

impl LayoutMember {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, identity: Identity::UNKNOWN, chained: false, zone: None }
    }

    pub(crate) fn of(address: &Address, identity: Identity) -> Self {
        Self { identity, ..Self::new(address.clone()) }
    }
}

impl ShardLayout {
    /// The one shard of a deployment that is not a cluster.
    pub(crate) fn whole(primary: Option<LayoutMember>, replicas: Vec<LayoutMember>) -> Self {
        Self { slots: vec![0..=crate::slot::COUNT - 1], primary, replicas }
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.primary.iter().chain(&self.replicas).map(|node| &node.address)
    }
}

impl Layout {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.shards.iter().flat_map(ShardLayout::addresses)
    }
}

/// What a refresh found.
pub(crate) struct LayoutUpdate {
    pub(crate) layout: Layout,
    /// False while the primary is missing or absent, or a failover seems to be under way.
    pub(crate) settled: bool,
}
