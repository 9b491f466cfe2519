//! The reasons to take a server for one of the group.
//!
//! Sharing an id with a member is the usual one. The others cover servers that are ours and cannot
//! show it yet: a replica before its first sync, and a primary that has restarted empty.

use tokio::time::Instant;

use super::group::ReplicationGroup;
use super::known::{AddressSource, KnownAddress, LastRole};
use crate::Address;
use crate::discovery::probe::{LastReport, ProbeHistory};
use crate::discovery::trust::LONG_ABSENCE;
use crate::topology::{Id, ServerInfo};

/// What one refresh knows of the group.
pub(super) struct Evidence<'a> {
    pub(super) group: &'a ReplicationGroup,
    pub(super) probes: &'a ProbeHistory,
    pub(super) now: Instant,
}

/// The server that answers at an address now.
#[derive(Clone, Copy)]
pub(super) struct Responder<'a> {
    pub(super) address: &'a Address,
    pub(super) known: &'a KnownAddress,
    pub(super) seen: &'a LastReport,
}

impl<'a> Responder<'a> {
    pub(super) fn info(&self) -> &'a ServerInfo {
        &self.seen.report.info
    }

    /// The ids of its process.
    pub(super) fn runs(&self) -> impl Iterator<Item = Id> + use<> {
        self.info().unique_id().into_iter().chain([self.seen.run])
    }

    /// Whether it copies the address that it copied when the primary last served. Its pointing
    /// there then says nothing for whichever process has the address now.
    pub(super) fn kept_its_upstream(&self) -> bool {
        self.known.role == Some(LastRole::Replica(self.info().upstream.clone()))
    }

    /// Whether it holds the data of whoever has its primary's address, without having been re-pointed.
    pub(super) fn is_a_copy(&self) -> bool {
        self.info().is_synced() && self.info().replid.is_some() && self.kept_its_upstream()
    }

    /// The ids that can tie it to a group. For a copy, only the data speaks.
    pub(super) fn ids(&self) -> Vec<Id> {
        let ServerInfo { replid, replid2, .. } = *self.info();
        self.runs().filter(|_| !self.is_a_copy()).chain(replid).chain(replid2).collect()
    }

    /// Dragonfly's admin port takes commands without a password, and is not meant for data.
    pub(super) fn is_admin_port(&self) -> bool {
        let client_port = self.seen.report.info.port;
        matches!(self.known.origin, AddressSource::DragonflyUpstream(port) if client_port.is_some_and(|it| it != port))
    }
}

impl<'a> Evidence<'a> {
    pub(super) fn answers(&self) -> impl Iterator<Item = Responder<'a>> + use<'a> {
        let (probes, now) = (self.probes, self.now);
        self.group.known.iter().filter_map(move |(address, known)| {
            Some(Responder { address, known, seen: probes.current(address, now)? })
        })
    }

    pub(super) fn vouches_for(&self, answer: Responder<'_>) -> bool {
        let ReplicationGroup { trust, current, .. } = self.group;
        let is_given = answer.known.is_given() || self.is_named(answer);
        // Servers that show no history can be known only by the addresses that they were given.
        let shows_no_history = |info: &ServerInfo| info.replid.is_none();
        let has_only_its_address = shows_no_history(answer.info())
            && current.as_ref().is_none_or(|it| shows_no_history(&it.report.info));
        // A primary that has died still speaks for the replicas that had yet to answer.
        let last = current.iter().map(|it| (&it.node.address, &it.report.info, false));
        let members = self.answers().filter(|member| member.known.trusted);
        let mut members =
            members.map(|it| (it.address, it.info(), it.kept_its_upstream())).chain(last);

        trust.knows(&answer.ids())
            || (is_given && (!trust.is_established() || has_only_its_address))
            || (self.is_named(answer) && (current.is_none() || answer.known.confirmed.is_none()))
            || members.any(|member| are_linked(member, answer))
            || self.has_taken_over(answer)
    }

    fn is_named(&self, answer: Responder<'_>) -> bool {
        self.group.named() == Some(answer.address)
    }

    /// Whether a primary with no known id is the successor of ours, at the same address.
    fn has_taken_over(&self, answer: Responder<'_>) -> bool {
        let Some(current) = &self.group.current else { return false };
        let (info, known, is_named) = (answer.info(), answer.known, self.is_named(answer));
        let is_current = |it: Responder<'_>| it.runs().any(|run| current.runs.contains(&run));
        let is_vacant = known.role == Some(LastRole::Primary) && !self.answers().any(is_current);
        if info.is_replica || !(is_vacant || is_named) {
            return false;
        }
        // Uptime is in whole seconds.
        let is_young = known.confirmed.zip(info.uptime).is_none_or(|(confirmed, uptime)| {
            uptime <= answer.seen.report.received.saturating_duration_since(confirmed).as_secs() + 1
        });
        let was_ours = |address: &Address| {
            current.report.info.lists(address)
                || self.group.known.get(address).is_some_and(|known| known.confirmed.is_some())
        };
        let looks_restarted = is_young && info.replicas.iter().all(|it| was_ours(&it.address));
        let attaches = |replica: Responder<'_>| {
            self.group.trust.knows(&Vec::from_iter(replica.runs()))
                && (info.lists(replica.address) || replica.info().replid == info.replid)
        };
        let has_waited = known.run == Some(answer.seen.run)
            && known.former.is_some_and(|(_, changed)| changed + LONG_ABSENCE <= self.now);
        let is_seed = matches!(known.origin, AddressSource::Seed(_));

        // Sentinels, where they are the seeds, take any process at the address for their primary.
        (!is_named && self.group.trust.has_every_seed(&answer.ids()))
            || (looks_restarted && (is_named || self.answers().any(attaches)))
            || (has_waited && (is_named || (is_seed && looks_restarted)))
    }
}

/// Whether a member and another server name each other as primary and replica. That counts where
/// they cannot show a shared history: one has not synced yet, or the servers show none at all.
fn are_linked(
    (member_at, member, kept_its_upstream): (&Address, &ServerInfo, bool),
    other: Responder<'_>,
) -> bool {
    let (other_at, other) = (other.address, other.info());
    let untold = member.replid.is_none() || other.replid.is_none();
    let is_upstream = !kept_its_upstream && member.upstream.as_ref() == Some(other_at) && {
        let lists_member = other.replicas.iter().any(|it| it.address.port() == member.port);
        if member.is_synced() { untold } else { lists_member || other.lists(member_at) }
    };
    let is_replica = member.lists(other_at)
        && if other.is_synced() { untold } else { other.upstream.as_ref() == Some(member_at) };
    is_upstream || is_replica
}
