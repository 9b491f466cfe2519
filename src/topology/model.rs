//! The plain value that discovery produces. A replication group is one shard with every slot.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::Identity;
use crate::Address;

/// A snapshot of the deployment. It prints as a table.
///
/// ```
/// fn report(topology: &keyway::Topology) {
///     println!("{topology}");
///     for replica in topology.shards().iter().flat_map(|shard| shard.replicas()) {
///         println!("{} is {} and lags by {:?}", replica.address(), replica.health(), replica.lag());
///     }
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    /// The servers enforce slots: keys of one command must share one.
    pub(crate) clustered: bool,
    /// What every node of the cluster shows, also one that only a redirect names.
    pub(crate) identity: Identity,
    /// The shards are only those that redirects have shown.
    pub(crate) partial: bool,
    /// Empty until the first refresh succeeds.
    pub(crate) shards: Vec<Shard>,
    /// Why a primary is missing, for the error of a call that waited in vain.
    pub(crate) problem: Option<String>,
}

/// A primary and its replicas.
#[derive(Clone, Debug, PartialEq)]
pub struct Shard {
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    /// `None` holds writes.
    pub(crate) primary: Option<Member>,
    pub(crate) replicas: Vec<Member>,
}

/// One server.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub(crate) address: Address,
    pub(crate) identity: Identity,
    /// Only a `Fit` replica is read from. A chained one is `Fit` only when chained reads are on.
    pub(crate) health: Health,
    pub(crate) lag: Option<Duration>,
    pub(crate) latency: Option<Duration>,
    pub(crate) zone: Option<String>,
}

/// Whether a server may be used, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Health {
    /// In use.
    Fit,
    /// A replica whose state is unknown, because this client reads from primaries or the server
    /// refuses INFO. Only `on_replica` uses it.
    Unprobed,
    /// Does not answer. A primary stays the primary until another is chosen.
    Unreachable,
    /// A replica that is receiving or loading its first copy of the data.
    Syncing,
    /// A replica that has no link to the primary.
    LinkDown,
    /// A replica that is further behind than `max_lag`, or has yet to show that it is not.
    Lagging,
    /// A replica of a replica, while `read_chained` is off.
    Chained,
    /// A replica with `replica-announced no`.
    Hidden,
}

impl Topology {
    /// Whether the servers enforce slots, so that the keys of one command must share one.
    pub fn is_clustered(&self) -> bool {
        self.clustered
    }

    /// The shards: one outside a cluster, and none before the first refresh.
    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    /// Every primary and replica.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.shards.iter().flat_map(|shard| shard.primary.iter().chain(&shard.replicas))
    }

    /// What the server at `address` must show, if that is a member's address.
    pub(crate) fn identity_at(&self, address: &Address) -> Option<Identity> {
        self.members().find(|member| member.address == *address).map(|member| member.identity)
    }

    /// The primary of the shard that has `slot`.
    pub(crate) fn owner(&self, slot: u16) -> Option<&Address> {
        let has = |shard: &&Shard| shard.slots.iter().any(|range| range.contains(&slot));
        Some(&self.shards.iter().find(has)?.primary.as_ref()?.address)
    }

    /// What is wrong, in words: why there is no primary, or which other servers claim the role.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

impl Shard {
    /// The slots it owns, in order.
    pub fn slots(&self) -> &[RangeInclusive<u16>] {
        &self.slots
    }

    /// The server that takes writes. While there is none, writes wait.
    pub fn primary(&self) -> Option<&Member> {
        self.primary.as_ref()
    }

    /// Its replicas, fit or not.
    pub fn replicas(&self) -> &[Member] {
        &self.replicas
    }
}

impl Member {
    /// A member of which nothing has been measured.
    pub(crate) fn new(address: Address, health: Health) -> Self {
        Self { address, identity: Identity::UNKNOWN, health, lag: None, latency: None, zone: None }
    }

    /// Where this client reaches it.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Whether it is in use.
    pub fn health(&self) -> Health {
        self.health
    }

    /// The age of the oldest write that this replica was seen to lack, where that can be measured.
    pub fn lag(&self) -> Option<Duration> {
        self.lag
    }

    /// The shorter round trip of the client's last two probes.
    pub fn latency(&self) -> Option<Duration> {
        self.latency
    }

    /// The availability zone that it announces.
    pub fn zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fit => "fit",
            Self::Unprobed => "unprobed",
            Self::Unreachable => "unreachable",
            Self::Syncing => "syncing",
            Self::LinkDown => "link down",
            Self::Lagging => "lagging",
            Self::Chained => "chained",
            Self::Hidden => "hidden",
        })
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows =
            vec![["NODE", "ROLE", "HEALTH", "LAG", "LATENCY", "ZONE", "SLOTS"].map(String::from)];
        for shard in &self.shards {
            let ranges = shard.slots.iter().map(|range| match range.clone().into_inner() {
                (first, last) if first == last => first.to_string(),
                (first, last) => format!("{first}-{last}"),
            });
            let slots = ranges.collect::<Vec<_>>().join(",");
            rows.push(row(shard.primary.as_ref(), "primary", self.clustered.then_some(slots)));
            rows.extend(shard.replicas.iter().map(|replica| row(Some(replica), "replica", None)));
        }
        let widths: [usize; 7] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        };
        let line = |row: &[String; 7]| row.iter().zip(widths).map(pad).collect::<String>();
        let mut lines: Vec<_> = rows.iter().map(|row| line(row).trim_end().to_owned()).collect();
        lines.extend(self.problem.iter().map(|problem| format!("problem: {problem}")));
        f.write_str(&lines.join("\n"))
    }
}

fn row(member: Option<&Member>, role: &str, slots: Option<String>) -> [String; 7] {
    let millis = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
    [
        member.map(|member| member.address.to_string()),
        Some(role.into()),
        member.map(|member| member.health.to_string()),
        member.and_then(|member| member.lag).map(millis),
        member.and_then(|member| member.latency).map(millis),
        member.and_then(|member| member.zone.clone()),
        slots,
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}
