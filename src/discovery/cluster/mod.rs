//! Discovery for a cluster. `source` asks the nodes, and `state` decides which slot map to take.

mod ask;
mod source;
mod state;

pub(crate) use self::ask::NOT_A_CLUSTER;
pub(crate) use self::source::ClusterSource;
#[cfg(test)]
pub(crate) use self::state::ClusterState;
