//! What is remembered about a replication group between refreshes: which addresses belong to it, who
//! the primary was, and who followed it.
//!
//! An address is only probed. The server there is used, and its own announcements are followed, for
//! as long as each refresh finds a reason to take it for one of the group.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::known::{AddressSource, CurrentPrimary, KnownAddress, LastRole, PrimaryClaim};
use crate::Address;
use crate::discovery::probe::ProbeHistory;
use crate::discovery::sentinel::{Opinions, SentinelReport};
use crate::discovery::trust::{FORGET_AFTER, Trust};

/// Bounds the connections that servers' announcements can cause.
const MAX_ADDRESSES: usize = 1024;

pub(crate) struct ReplicationGroup {
    pub(super) known: BTreeMap<Address, KnownAddress>,
    pub(super) current: Option<CurrentPrimary>,
    pub(super) trust: Trust,
    /// Present where Sentinel decides.
    pub(super) sentinels: Option<Opinions>,
    /// The user listed the replicas, so those that the primary announces are not wanted.
    pub(super) explicit: bool,
}

impl ReplicationGroup {
    /// With `watched`, the seeds are sentinels.
    pub(crate) fn new(
        seeds: &[Address],
        watched: bool,
        replicas: &[Address],
        now: Instant,
    ) -> Self {
        let mut group = Self {
            known: BTreeMap::new(),
            current: None,
            trust: Trust::new(seeds),
            sentinels: watched.then(Opinions::default),
            explicit: !replicas.is_empty(),
        };
        for (index, seed) in seeds.iter().enumerate().filter(|_| !watched) {
            group.add(seed, AddressSource::Seed(index), now);
        }
        for replica in replicas {
            group.add(replica, AddressSource::Explicit, now);
        }
        group
    }

    /// The primary that our sentinels name.
    pub(crate) fn named(&self) -> Option<&Address> {
        self.sentinels.as_ref()?.named.as_ref()
    }

    /// Whether one of our sentinels is promoting a replica.
    pub(crate) fn is_promoting(&self, now: Instant) -> bool {
        self.sentinels.as_ref().is_some_and(|sentinels| sentinels.are_promoting(now))
    }

    /// Takes in a sentinel's answer, or the lack of one. Says whether that sentinel is ours.
    pub(crate) fn hear(
        &mut self,
        from: &Address,
        report: Option<SentinelReport>,
        now: Instant,
    ) -> bool {
        self.trust.note(from, &report.as_ref().map_or_else(Vec::new, SentinelReport::ids));
        self.sentinels.iter_mut().for_each(|it| it.record(from, report.clone(), now));
        self.weigh_sentinels(now);
        self.sentinels.as_ref().is_some_and(|sentinels| sentinels.is_ours(from))
    }

    pub(super) fn weigh_sentinels(&mut self, now: Instant) {
        let Some(sentinels) = &mut self.sentinels else { return };
        sentinels.weigh(&mut self.trust, self.current.as_ref(), now);
        if let Some(named) = sentinels.named.clone() {
            self.add(&named, AddressSource::Sentinel, now);
        }
    }

    /// Every address that a refresh asks.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.known.keys()
    }

    /// Notices which addresses lead to another process than before, and who claims the role.
    pub(super) fn note_processes(&mut self, probes: &ProbeHistory, now: Instant) {
        let answers = self.known.keys().filter_map(|address| probes.current(address, now));
        let alive: Vec<_> = answers.map(|seen| (seen.run, seen.report.sent)).collect();
        for (address, known) in &mut self.known {
            let Some(seen) = probes.current(address, now) else { continue };
            if let Some(former) = known.run.replace(seen.run).filter(|former| *former != seen.run) {
                (known.former, known.claim) = (Some((former, seen.report.received)), None);
            }
            known.roams |= known.former.is_some_and(|(former, changed)| {
                alive.iter().any(|&(run, asked)| run == former && asked > changed)
            });
            let primary = self.current.as_ref().map(|current| &current.report);
            if known.claim.is_none()
                && primary.is_some_and(|primary| known.was_promoted(address, &seen.report, primary))
            {
                known.synced_run = known.run;
            }
            let claim = known.claim.unwrap_or(PrimaryClaim {
                since: seen.report.received,
                overlap: None,
                endorsed: false,
            });
            known.claim = (known.trusted && !seen.report.info.is_replica).then_some(claim);
        }
    }

    /// Records a serving primary, and how each address that answers is tied to it.
    pub(super) fn confirm(
        &mut self,
        current: CurrentPrimary,
        roles: Vec<(Address, Option<LastRole>, bool)>,
        now: Instant,
    ) {
        let asked = current.report.sent;
        for (address, role, in_sync) in roles {
            let Some(known) = self.known.get_mut(&address) else { continue };
            if role.is_some() {
                known.relevant = now;
            }
            match (&role, &mut known.claim) {
                (Some(LastRole::Replica(_)), _) if in_sync => known.synced_run = known.run,
                (Some(LastRole::Replica(_)), _) => {}
                (None, Some(claim)) => {
                    claim.overlap = Some(asked.saturating_duration_since(claim.since));
                }
                _ => known.synced_run = None,
            }
            (known.role, known.in_sync) = (role, in_sync);
        }
        // An earlier primary that is out of reach is no longer one of the current primary's addresses.
        if !self
            .current
            .as_ref()
            .is_some_and(|was| was.runs.iter().any(|run| current.runs.contains(run)))
        {
            let is_earlier = |known: &&mut KnownAddress| {
                known.role == Some(LastRole::Primary)
                    && !known.run.is_some_and(|run| current.runs.contains(&run))
            };
            for known in self.known.values_mut().filter(is_earlier) {
                known.role = Some(LastRole::Replica(None));
                known.claim.iter_mut().for_each(|claim| claim.overlap = Some(Duration::ZERO));
            }
        }
        self.current = Some(current);
    }

    /// Returns whether the address is new.
    pub(super) fn add(
        &mut self,
        address: &Address,
        origin: AddressSource,
        relevant: Instant,
    ) -> bool {
        if let Some(known) = self.known.get_mut(address) {
            known.origin = known.origin.min(origin);
            known.relevant = known.relevant.max(relevant);
            return false;
        }
        let has_room = self.known.len() < MAX_ADDRESSES || origin <= AddressSource::Explicit;
        has_room
            && self.known.insert(address.clone(), KnownAddress::new(origin, relevant)).is_none()
    }

    pub(super) fn forget(&mut self, now: Instant) {
        // While there is no primary, any address may be the way back to the group.
        if self.current.as_ref().is_some_and(|current| current.lost.is_none()) {
            self.known.retain(|_, known| {
                known.is_given() || now.saturating_duration_since(known.relevant) < FORGET_AFTER
            });
        }
    }
}
