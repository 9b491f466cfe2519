//! Where a handle sends its calls.

use std::sync::Arc;

use crate::Address;
use crate::command::{Flags, Request};
use crate::topology::Identity;
use crate::transaction::ExclusiveConnection;

/// What a handle adds to every call made through it.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) read_target: ReadTarget,
    pub(crate) destination: Destination,
    /// Replicas must be fresh through this epoch, whatever the keys.
    pub(crate) floor: u64,
}

/// Which of a shard's servers to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReadTarget {
    /// As the command and the settings say.
    #[default]
    ByCommand,
    Primary,
    Replica,
}

/// Which shard or node to use.
#[derive(Clone, Default)]
pub(crate) enum Destination {
    /// As the keys and the command's fan-out say.
    #[default]
    ByKeys,
    /// The shard that has this slot, for commands without keys.
    Shard(u16),
    /// This node, whatever it answers. It must show the identity, unless the topology has a newer one.
    Node(Address, Identity),
    /// This connection. Commands may leave state on it, and none is sent twice.
    Exclusive(Arc<ExclusiveConnection>),
}

/// What earlier attempts, or the rest of a pipeline, rule out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReplicaPolicy {
    #[default]
    Any,
    PrimaryOnly,
    /// It may have stalled a replica, and must not do the same to the primary.
    ReplicasOnly,
}

impl Scope {
    /// Reads must not pass the writes before them, so a job that writes keeps to primaries.
    pub(super) fn policy(&self, flags: Flags) -> ReplicaPolicy {
        let writes = flags.contains(Flags::WRITE) && self.read_target == ReadTarget::ByCommand;
        if writes { ReplicaPolicy::PrimaryOnly } else { ReplicaPolicy::Any }
    }

    /// The connection that the handle has to itself, if it has one.
    #[inline]
    pub(crate) fn exclusive(&self) -> Option<&ExclusiveConnection> {
        if let Destination::Exclusive(own) = &self.destination { Some(own) } else { None }
    }

    /// Whether `request` has to be a page of a scan. On an exclusive connection the server's own
    /// cursor is safe, since the socket cannot lead to another server.
    #[inline]
    pub(crate) fn pages(&self, request: &Request) -> bool {
        request.flags.contains(Flags::CURSOR) && self.exclusive().is_none()
    }
}
