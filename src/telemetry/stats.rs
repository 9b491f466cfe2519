//! The snapshot that `Client::stats` gives.

use std::time::Duration;

use crate::Address;

/// What a client and its clones have done since it connected.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Commands written to servers, retries and the client's own probes included.
    pub commands: u64,
    /// Commands that ended in an error, other than a reply that did not convert.
    pub errors: u64,
    /// Attempts that were followed by another.
    pub retries: u64,
    /// MOVED and ASK replies that were followed.
    pub redirects: u64,
    /// Connections that were lost.
    pub reconnects: u64,
    /// The nodes of the current topology.
    pub nodes: Vec<NodeStats>,
}

/// One node's part of [`Stats`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeStats {
    /// Where it listens.
    pub address: Address,
    /// Whether it is a replica now.
    pub is_replica: bool,
    /// Commands written to its shared connections since it joined the topology, in any role.
    pub commands: u64,
    /// Commands and pipelines that await its reply.
    pub queued_calls: usize,
    /// What those count against `max_queued_bytes`.
    pub queued_bytes: usize,
    /// How far it is behind its primary, where that is measured.
    pub lag: Option<Duration>,
}

impl Stats {
    /// The part of the nodes' commands, from 0 to 1, that went to those which are replicas now.
    pub fn replica_share(&self) -> f64 {
        let sum = |replica| {
            self.nodes
                .iter()
                .filter(move |node| node.is_replica == replica)
                .map(|node| node.commands)
                .sum::<u64>()
        };
        sum(true) as f64 / (sum(true) + sum(false)).max(1) as f64
    }
}
