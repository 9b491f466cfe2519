//! Live servers: each one's connections, and the routing table that requests pick them from.

mod control;
mod lease;
mod pool;
mod registry;
mod replica_choice;
mod retry_gate;
mod routing_table;
mod signals;
mod spares;
mod written_servers;

pub(crate) use self::lease::Lease;
pub(crate) use self::pool::{Node, thread_number};
pub(crate) use self::registry::NodeRegistry;
#[cfg(test)]
pub(crate) use self::replica_choice::Candidate;
pub(crate) use self::replica_choice::{Choice, choose};
pub(crate) use self::retry_gate::{Obstacle, RetryGate};
pub(crate) use self::routing_table::{RoutingTable, Target, Traffic};
