//! What is remembered about a replication group between refreshes: which addresses belong to it, who
//! the primary was, and who followed it.
//!
//! An address is only probed. The server there is used, and its own announcements are followed, for
//! as long as each refresh finds a reason to take it for one of the group.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    election::{ElectionResult, PrimaryState, elect},
    membership::Evidence,
    snapshot::GroupSnapshot,
};
use crate::{
    Address,
    consistency::{Layout, LayoutMember, ShardLayout},
    discovery::{
        probe::{ProbeHistory, Report},
        sentinel::{Opinions, SentinelReport},
        trust::{Availability, Trust},
    },
    topology::{Id, Identity},
};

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

pub(crate) struct ReplicationGroup {
    pub(super) known: BTreeMap<Address, KnownAddress>,
    pub(super) current: Option<CurrentPrimary>,
    pub(super) trust: Trust,
    /// Present where Sentinel decides.
    sentinels: Option<Opinions>,
    /// The user listed the replicas, so those that the primary announces are not wanted.
    pub(super) explicit: bool,
}

/// The outcome of an election.
pub(crate) struct LayoutUpdate {
    pub(crate) layout: Layout,
    /// False while the primary is missing or absent, or a failover seems to be under way.
    pub(crate) settled: bool,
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
    fn was_promoted(&self, address: &Address, own: &Report, primary: &Report) -> bool {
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

    fn weigh_sentinels(&mut self, now: Instant) {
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

    /// Holds an election on the answers of a whole refresh.
    pub(crate) fn decide(&mut self, probes: &ProbeHistory, now: Instant) -> LayoutUpdate {
        self.note_processes(probes, now);
        let snapshot = GroupSnapshot::take(self, probes, now);
        let (input, claimants) = snapshot.input();
        let verdict = elect(&input);
        let winner = match verdict {
            ElectionResult::Elect(index) => {
                Some(claimants[index]).filter(|&at| snapshot.node(at).is_some())
            }
            ElectionResult::Keep | ElectionResult::Hold => None,
        };
        let kept = self.current.as_ref().filter(|_| verdict == ElectionResult::Keep);
        let primary =
            winner.and_then(|at| snapshot.node(at)).or(kept.map(|kept| kept.node.clone()));
        let layout = Layout {
            clustered: false,
            identity: Identity::UNKNOWN,
            partial: false,
            problem: snapshot.problem(&claimants, winner, primary.as_ref()),
            shards: vec![ShardLayout::whole(primary.clone(), snapshot.replicas(winner))],
        };
        let heirs =
            claimants.iter().zip(&input.claimants).filter(|(_, claimant)| claimant.is_heir());
        let settled = winner.is_some() && heirs.into_iter().all(|(&at, _)| Some(at) == winner);
        let endorsed =
            claimants.iter().zip(&input.claimants).filter(|(_, claimant)| claimant.endorsed);
        let endorsed: Vec<_> = endorsed.flat_map(|(&at, _)| snapshot.runs(at)).collect();
        match winner.zip(primary) {
            Some((winner, node)) => {
                let (runs, roles) = (snapshot.runs(winner), snapshot.roles(winner));
                let report = snapshot.report(winner).clone();
                self.confirm(CurrentPrimary { node, runs, report, lost: None }, roles, now);
            }
            None if input.primary_state == PrimaryState::Serving => {}
            None => self.current.iter_mut().for_each(|was| was.lost = was.lost.or(Some(now))),
        }
        for known in
            self.known.values_mut().filter(|it| it.run.is_some_and(|run| endorsed.contains(&run)))
        {
            known.claim.iter_mut().for_each(|claim| claim.endorsed = true);
        }
        self.forget(now);
        let named = self.named().cloned();
        let has_moved = self.review_trust(probes, now);
        LayoutUpdate { layout, settled: settled && !has_moved && self.named() == named.as_ref() }
    }

    /// Settles which group is ours after the first election, and later moves to another or back if
    /// it is time. Says whether it moved, in which case the next election starts afresh.
    fn review_trust(&mut self, probes: &ProbeHistory, now: Instant) -> bool {
        let answers: Vec<_> = Evidence { group: self, probes, now }.answers().collect();
        let (ours, strangers): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|it| it.known.trusted);
        let condition = if ours.iter().any(|it| !it.info().is_replica) {
            Availability::Serving
        } else if !ours.is_empty() || self.sentinels.as_ref().is_some_and(Opinions::are_present) {
            Availability::Answering
        } else {
            Availability::Absent
        };
        let members = ours.iter().filter(|it| it.known.role.is_some());
        let members: Vec<_> = members.flat_map(|it| it.runs()).collect();
        let strangers: Vec<_> = match &self.sentinels {
            Some(sentinels) => sentinels.strangers().collect(),
            None => {
                strangers.iter().filter(|it| !it.info().is_replica).map(|it| it.ids()).collect()
            }
        };
        if let Some(current) = self.current.as_ref().filter(|_| !self.trust.is_established()) {
            self.trust.establish(members.into_iter().chain(current.report.info.replid), now);
        }
        self.weigh_sentinels(now);
        let has_moved = strangers.iter().any(|ids| self.trust.go_back(ids, now))
            || self.trust.review(condition, now).is_some();
        if has_moved {
            self.current = None;
            self.known.values_mut().for_each(|known| *known = KnownAddress::new(known.origin, now));
            self.weigh_sentinels(now);
        }
        has_moved
    }

    /// Notices which addresses lead to another process than before, and who claims the role.
    fn note_processes(&mut self, probes: &ProbeHistory, now: Instant) {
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
    fn confirm(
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
}

impl LayoutMember {
    pub(super) fn of(address: &Address, identity: Identity) -> Self {
        Self { identity, ..Self::new(address.clone()) }
    }
}
