//! The changes between two snapshots of a deployment.

use std::fmt;

use foldhash::HashMap;

use super::{Health, Member, Shard, Topology};
use crate::Address;

/// A change in the deployment, as this client came to see it.
///
/// ```
/// use keyway::TopologyEvent;
///
/// fn report(event: &TopologyEvent) {
///     match event {
///         TopologyEvent::PrimaryChanged { to, .. } => println!("writes now go to {to}"),
///         other => println!("{other}"),
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TopologyEvent {
    /// A shard has a new primary.
    PrimaryChanged {
        /// The one before it, unless writes were being held.
        from: Option<Address>,
        /// The new one.
        to: Address,
    },
    /// A server is no longer the primary, and no other is yet. Writes wait.
    PrimaryLost(Address),
    /// Another process answers at this address. It may have lost data.
    Restarted(Address),
    /// A server became part of the topology.
    Joined(Address),
    /// A server is no longer part of the topology.
    Left(Address),
    /// A server became fit or unfit, or unfit for another reason.
    HealthChanged {
        /// The server.
        node: Address,
        /// Its health before.
        from: Health,
        /// Its health now.
        to: Health,
    },
    /// Slots went from one shard of a cluster to another.
    SlotsMoved,
    /// [`Topology::problem`] changed to this.
    Problem(Option<String>),
    /// The stream was not read for so long that this many events were dropped.
    Missed(u64),
}

impl fmt::Display for TopologyEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PrimaryChanged { from: Some(from), to } => {
                write!(f, "{to} replaced {from} as primary")
            }
            Self::PrimaryChanged { from: None, to } => write!(f, "{to} is the primary"),
            Self::PrimaryLost(node) => write!(f, "{node} is no longer the primary"),
            Self::Restarted(node) => write!(f, "{node} restarted"),
            Self::Joined(node) => write!(f, "{node} joined"),
            Self::Left(node) => write!(f, "{node} left"),
            Self::HealthChanged { node, from, to } => write!(f, "{node} went from {from} to {to}"),
            Self::SlotsMoved => f.write_str("slots moved"),
            Self::Problem(problem) => {
                f.write_str(problem.as_deref().unwrap_or("the problem is over"))
            }
            Self::Missed(count) => write!(f, "{count} events were missed"),
        }
    }
}

/// What happened between `old` and `new`. Restarts are not among them: a restarted server that
/// claims to be a primary is in neither snapshot, so the probe history reports those.
pub(crate) fn changes(old: &Topology, new: &Topology) -> Vec<TopologyEvent> {
    let healths = |topology| -> HashMap<&Address, Health> {
        Topology::members(topology).map(|member| (&member.address, member.health)).collect()
    };
    let (before, after) = (healths(old), healths(new));
    let mut events = Vec::new();
    for Member { address, health: to, .. } in new.members() {
        match before.get(address) {
            None => events.push(TopologyEvent::Joined(address.clone())),
            Some(from) if from == to => {}
            Some(&from) => {
                events.push(TopologyEvent::HealthChanged { node: address.clone(), from, to: *to })
            }
        }
    }
    let primary = |shard: &Shard| shard.primary.as_ref().map(|member| member.address.clone());
    let by_slots: HashMap<_, _> = old.shards.iter().map(|shard| (&shard.slots, shard)).collect();
    let mut moved = old.shards.len() != new.shards.len();
    for shard in &new.shards {
        let was = by_slots.get(&shard.slots);
        moved |= was.is_none();
        match (was.and_then(|was| primary(was)), primary(shard)) {
            (from, to) if from == to || (was.is_none() && !old.shards.is_empty()) => {}
            (from, Some(to)) => events.push(TopologyEvent::PrimaryChanged { from, to }),
            (from, None) => events.extend(from.map(TopologyEvent::PrimaryLost)),
        }
    }
    let gone = old.members().filter(|member| !after.contains_key(&member.address));
    events.extend(gone.map(|member| TopologyEvent::Left(member.address.clone())));
    events.extend((moved && !old.shards.is_empty()).then_some(TopologyEvent::SlotsMoved));
    events
        .extend((old.problem != new.problem).then(|| TopologyEvent::Problem(new.problem.clone())));
    events
}
