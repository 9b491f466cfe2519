//! Who a server is, as opposed to where it is.
//!
//! An address only leads to a process, and soon to another. So every batch names the identity that it
//! is meant for, and a socket takes it only if its handshake showed that identity.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashSet;

/// The digest of a run id, a replication id or a cluster node's id. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub(crate) u64);

impl Id {
    pub(crate) fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish().max(1))
    }

    /// Servers write "none" as nothing or as zeros.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.bytes().any(|byte| byte != b'0').then(|| Self::of(text))
    }
}

/// One run of one server, and the cluster that it belongs to. Either is 0 where it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    process: u64,
    cluster: u64,
}

impl Identity {
    /// What a server shows that tells nothing about itself. Every server meets it.
    pub(crate) const UNKNOWN: Self = Self { process: 0, cluster: 0 };

    /// No server meets it. It stands for an address at which none of ours has answered.
    pub(crate) const NOBODY: Self = Self { process: u64::MAX, cluster: 0 };

    pub(crate) fn of_process(process: Id) -> Self {
        Self { process: process.0, cluster: 0 }
    }

    pub(crate) fn process(self) -> Option<Id> {
        (self.process != 0).then_some(Id(self.process))
    }

    /// This identity, with what it leaves open taken from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        let or = |own, other| if own == 0 { other } else { own };
        Self { process: or(self.process, other.process), cluster: or(self.cluster, other.cluster) }
    }

    /// Whether a server that has `shown` that much is the one meant. Hiding an id does not pass.
    #[inline]
    pub(crate) fn is_met_by(self, shown: Self) -> bool {
        (self.process == 0 || self.process == shown.process)
            && (self.cluster == 0 || self.cluster == shown.cluster)
    }

    /// False only when both processes are known and differ.
    pub(crate) fn may_be(self, other: Self) -> bool {
        self.process == other.process || self.process == 0 || other.process == 0
    }
}

/// The node ids by which a handshake recognises a server of our cluster.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterIds {
    /// Stays the same while nodes come and go, and changes when the client moves to another cluster.
    pub(crate) identity: Identity,
    nodes: HashSet<Id>,
}

impl ClusterIds {
    /// The `number`-th cluster that the client has used. One that shows no ids cannot be checked.
    pub(crate) fn new(number: u64, nodes: HashSet<Id>) -> Self {
        let cluster = if nodes.is_empty() { 0 } else { number + 1 };
        Self { identity: Identity { process: 0, cluster }, nodes }
    }

    /// What a server shows whose own slot map has these `nodes`.
    pub(crate) fn identify(&self, nodes: &HashSet<Id>) -> Identity {
        if self.nodes.is_disjoint(nodes) { Identity::UNKNOWN } else { self.identity }
    }
}
