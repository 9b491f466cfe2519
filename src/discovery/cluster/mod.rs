//! Discovery for a cluster. `source` asks the nodes, and `state` decides which slot map to take.

mod source;
mod state;

pub(crate) use self::source::{ClusterSource, NOT_A_CLUSTER};
#[cfg(test)]
pub(crate) use self::state::ClusterState;
