//! Which servers a topic belongs on. It is a plain value, so topics are placed again only when a
//! new routing table really changes it.

use smallvec::SmallVec;

use super::topic::{Topic, TopicKind};
use crate::node::RoutingTable;
use crate::{Address, slot};

/// Where a socket leads. Sharded channels have sockets of their own because Dragonfly keeps both
/// kinds of channel under one name, and leaving one would end the other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SocketKey {
    pub(super) address: Address,
    pub(super) sharded: bool,
}

#[derive(Default, PartialEq)]
pub(super) struct Placement {
    /// The server for channels and patterns.
    home: Option<Address>,
    primaries: Vec<Address>,
    /// The first slot of each range, and the range's primary.
    ranges: Vec<(u16, Option<Address>)>,
}

impl Placement {
    /// The placement that follows this one. `home_is_down` asks for another home if there is one.
    pub(super) fn next(&self, table: &RoutingTable, home_is_down: bool) -> Self {
        let primaries = table.shards().iter().filter_map(|shard| shard.primary.as_ref());
        let primaries: Vec<_> = primaries.map(|server| server.node.address().clone()).collect();

        let ranges = table.primary_ranges();
        let ranges = ranges
            .map(|(slots, it)| (slots.start, it.map(|it| it.node.address().clone())))
            .collect();

        // Every node of a cluster hears every message, each in its own time. Moving between them
        // could repeat one, so a home is kept for as long as it works, even as a replica.
        let is_home = |address: &Address| self.home.as_ref() == Some(address);
        let stays = table.is_clustered()
            && !home_is_down
            && (primaries.iter().any(is_home)
                || table.topology().members().any(|member| is_home(&member.address)));
        let others: Vec<_> = primaries.iter().filter(|address| !is_home(address)).collect();
        let home = fastrand::choice(others).filter(|_| !stays).or(self.home.as_ref()).cloned();
        Self { home, primaries, ranges }
    }

    pub(super) fn home(&self) -> Option<&Address> {
        self.home.as_ref()
    }

    /// Empty while the topic's server is unknown.
    pub(super) fn keys(&self, topic: &Topic) -> SmallVec<[SocketKey; 1]> {
        let sharded = topic.kind == TopicKind::Shard;
        let addresses = if sharded {
            let slot = slot::of(&topic.name);
            let before = &self.ranges[..self.ranges.partition_point(|(first, _)| *first <= slot)];
            before.last().map_or(&[][..], |(_, reconciler)| reconciler.as_slice())
        } else if topic.is_node_local() {
            &self.primaries
        } else {
            self.home.as_slice()
        };
        addresses.iter().map(|address| SocketKey { address: address.clone(), sharded }).collect()
    }
}
