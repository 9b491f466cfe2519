//! What is remembered about each address of a group, and about its primary.

use std::time::Duration;

use tokio::time::Instant;

use crate::Address;
use crate::discovery::probe::Report;
use crate::topology::{Id, Identity, LayoutMember};

/// How an address became known. Of a server's addresses, the one with the first origin is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AddressSource {
    Sentinel,
    Seed(usize),
    Explicit,
    Listed,
    Upstream,
    /// The upstream of a Dragonfly replica, announced with this port. It may be the admin port.
    DragonflyUpstream(u16),
}

/// What is remembered about one address.
pub(super) struct KnownAddress {
    pub(super) origin: AddressSource,
    /// A server of the group answers here.
    pub(super) trusted: bool,
    /// The last such server, and when it was last asked.
    pub(super) identity: Identity,
    pub(super) confirmed: Option<Instant>,
    /// When it last answered as part of the group, or a member named it.
    pub(super) relevant: Instant,
    /// The process that it leads to, and the one before it with the time of the change.
    pub(super) run: Option<Id>,
    pub(super) former: Option<(Id, Instant)>,
    /// It has led to one live server and then to another, as a load balancer's address does.
    pub(super) roams: bool,
    /// The process here was in sync with a primary, and has followed nobody else since.
    pub(super) synced_run: Option<Id>,
    /// Whom it copied when the current primary last served, if it was of the group then.
    pub(super) role: Option<LastRole>,
    /// It was in sync with the current primary then.
    pub(super) in_sync: bool,
    pub(super) claim: Option<PrimaryClaim>,
}

#[derive(PartialEq)]
pub(super) enum LastRole {
    Primary,
    Replica(Option<Address>),
}

/// A process's claim to be a primary.
#[derive(Clone, Copy)]
pub(super) struct PrimaryClaim {
    pub(super) since: Instant,
    /// For how long it has been seen beside a serving current primary, if at all.
    pub(super) overlap: Option<Duration>,
    /// A member of the group has been pointed at it.
    pub(super) endorsed: bool,
}

pub(crate) struct CurrentPrimary {
    pub(crate) node: LayoutMember,
    /// The ids that the process goes by.
    pub(super) runs: Vec<Id>,
    /// What it said when it last served.
    pub(crate) report: Report,
    pub(super) lost: Option<Instant>,
}

impl KnownAddress {
    pub(super) fn new(origin: AddressSource, now: Instant) -> Self {
        Self {
            origin,
            trusted: false,
            identity: Identity::NOBODY,
            confirmed: None,
            relevant: now,
            run: None,
            former: None,
            roams: false,
            synced_run: None,
            role: None,
            in_sync: false,
            claim: None,
        }
    }

    /// Whether `own` shows a replica of `primary` that has been promoted, even if no refresh saw it in
    /// sync. One that restarted from a snapshot shows the same ids, so it must have kept running.
    pub(super) fn was_promoted(&self, address: &Address, own: &Report, primary: &Report) -> bool {
        let was_replica =
            matches!(self.role, Some(LastRole::Replica(_))) || primary.info.lists(address);
        let branched = own.info.replid2.is_some() && own.info.replid2 == primary.info.replid;
        let since = own.sent.saturating_duration_since(primary.received).as_secs();
        let kept_running = own.info.uptime >= Some(since)
            && self.former.is_none_or(|(_, changed)| changed < primary.sent);
        !own.info.is_replica && was_replica && branched && kept_running
    }

    /// Whether the user gave the address.
    pub(super) fn is_given(&self) -> bool {
        matches!(self.origin, AddressSource::Seed(_) | AddressSource::Explicit)
    }
}
