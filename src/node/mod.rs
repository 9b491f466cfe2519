//! Live servers: each one's connections, and the routing table that requests pick them from.

mod lease;
mod pool;
mod registry;
mod replica_choice;
mod routing_table;
mod signals;
mod written_servers;

#[cfg(test)]
pub(crate) use self::replica_choice::Candidate;
pub(crate) use self::{
    lease::Lease,
    pool::{Node, thread_number},
    registry::NodeRegistry,
    replica_choice::{Choice, choose},
    routing_table::{RoutingTable, Target},
};
