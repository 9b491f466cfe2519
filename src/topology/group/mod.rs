//! What is remembered about a replication group between scans: which addresses belong to it, who
//! the primary was, and who followed it.
//!
//! An address is only probed. The server there is used, and its own announcements are followed, for
//! as long as each scan finds a reason to take it for one of the group.

mod census;
mod crawl;
mod sentinel;
mod vouch;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

pub(crate) use self::sentinel::SentinelReport;
use self::{census::Census, sentinel::Opinions, vouch::Evidence};
use super::{
    Id, Identity, Layout, Plan, Report, Roster, Seat,
    election::{Fate, Verdict, elect},
    trust::{Condition, Trust},
};
use crate::Address;

/// How an address became known. Of a server's addresses, the one with the first origin is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Sentinel,
    Seed(usize),
    Explicit,
    Listed,
    Upstream,
    /// The upstream of a Dragonfly replica, announced with this port. It may be the admin port.
    DragonflyUpstream(u16),
}

/// What is remembered about one address.
struct Post {
    origin: Origin,
    /// A server of the group answers here.
    trusted: bool,
    /// The last such server, and when it was last asked.
    identity: Identity,
    confirmed: Option<Instant>,
    /// When it last answered as part of the group, or a member named it.
    relevant: Instant,
    /// The process that it leads to, and the one before it with the time of the change.
    run: Option<Id>,
    former: Option<(Id, Instant)>,
    /// It has led to one live server and then to another, as a load balancer's address does.
    roams: bool,
    /// The process here was in sync with a primary, and has followed nobody else since.
    synced_run: Option<Id>,
    /// Whom it copied when the incumbent last served, if it was of the group then.
    tie: Option<Tie>,
    /// It was in sync with the incumbent then.
    in_sync: bool,
    claim: Option<Claim>,
}

#[derive(PartialEq)]
enum Tie {
    Primary,
    Replica(Option<Address>),
}

/// A process's claim to be a primary.
#[derive(Clone, Copy)]
struct Claim {
    since: Instant,
    /// For how long it has been seen beside a serving incumbent, if at all.
    overlap: Option<Duration>,
    /// A member of the group has been pointed at it.
    endorsed: bool,
}

struct Incumbent {
    seat: Seat,
    /// The ids that the process goes by.
    runs: Vec<Id>,
    /// What it said when it last served.
    report: Report,
    lost: Option<Instant>,
}

pub(crate) struct Group {
    posts: BTreeMap<Address, Post>,
    incumbent: Option<Incumbent>,
    trust: Trust,
    /// Present where Sentinel decides.
    sentinels: Option<Opinions>,
    /// The user listed the replicas, so those that the primary announces are not wanted.
    explicit: bool,
}

/// The outcome of an election.
pub(crate) struct Decision {
    pub(crate) layout: Layout,
    /// False while the primary is missing or absent, or a failover seems to be under way.
    pub(crate) settled: bool,
}

impl Post {
    fn new(origin: Origin, now: Instant) -> Self {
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
            tie: None,
            in_sync: false,
            claim: None,
        }
    }

    /// Whether `own` shows a replica of `primary` that has been promoted, even if no scan saw it in
    /// sync. One that restarted from a snapshot shows the same ids, so it must have kept running.
    fn was_promoted(&self, address: &Address, own: &Report, primary: &Report) -> bool {
        let was_replica = matches!(self.tie, Some(Tie::Replica(_))) || primary.info.lists(address);
        let branched = own.info.replid2.is_some() && own.info.replid2 == primary.info.replid;
        let since = own.sent.saturating_duration_since(primary.received).as_secs();
        let kept_running = own.info.uptime >= Some(since)
            && self.former.is_none_or(|(_, changed)| changed < primary.sent);
        !own.info.is_replica && was_replica && branched && kept_running
    }

    /// Whether the user gave the address.
    fn is_given(&self) -> bool {
        matches!(self.origin, Origin::Seed(_) | Origin::Explicit)
    }
}

impl Group {
    /// With `watched`, the seeds are sentinels.
    pub(crate) fn new(
        seeds: &[Address],
        watched: bool,
        replicas: &[Address],
        now: Instant,
    ) -> Self {
        let mut group = Self {
            posts: BTreeMap::new(),
            incumbent: None,
            trust: Trust::new(seeds),
            sentinels: watched.then(Opinions::default),
            explicit: !replicas.is_empty(),
        };
        for (index, seed) in seeds.iter().enumerate().filter(|_| !watched) {
            group.add(seed, Origin::Seed(index), now);
        }
        for replica in replicas {
            group.add(replica, Origin::Explicit, now);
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
        sentinels.weigh(&mut self.trust, self.incumbent.as_ref(), now);
        if let Some(named) = sentinels.named.clone() {
            self.add(&named, Origin::Sentinel, now);
        }
    }

    /// Every address that a scan asks.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.posts.keys()
    }

    /// Holds an election on the answers of a whole scan.
    pub(crate) fn decide(&mut self, roster: &Roster, now: Instant) -> Decision {
        self.note_processes(roster, now);
        let census = Census::take(self, roster, now);
        let (ballot, claimants) = census.ballot();
        let verdict = elect(&ballot);
        let winner = match verdict {
            Verdict::Elect(index) => Some(claimants[index]).filter(|&at| census.seat(at).is_some()),
            Verdict::Keep | Verdict::Hold => None,
        };
        let kept = self.incumbent.as_ref().filter(|_| verdict == Verdict::Keep);
        let primary = winner.and_then(|at| census.seat(at)).or(kept.map(|kept| kept.seat.clone()));
        let layout = Layout {
            clustered: false,
            identity: Identity::UNKNOWN,
            partial: false,
            problem: census.problem(&claimants, winner, primary.as_ref()),
            shards: vec![Plan::whole(primary.clone(), census.replicas(winner))],
        };
        let heirs =
            claimants.iter().zip(&ballot.claimants).filter(|(_, claimant)| claimant.is_heir());
        let settled = winner.is_some() && heirs.into_iter().all(|(&at, _)| Some(at) == winner);
        let endorsed =
            claimants.iter().zip(&ballot.claimants).filter(|(_, claimant)| claimant.endorsed);
        let endorsed: Vec<_> = endorsed.flat_map(|(&at, _)| census.runs(at)).collect();
        match winner.zip(primary) {
            Some((winner, seat)) => {
                let (runs, ties) = (census.runs(winner), census.ties(winner));
                let report = census.report(winner).clone();
                self.confirm(Incumbent { seat, runs, report, lost: None }, ties, now);
            }
            None if ballot.fate == Fate::Serving => {}
            None => self.incumbent.iter_mut().for_each(|was| was.lost = was.lost.or(Some(now))),
        }
        for post in
            self.posts.values_mut().filter(|it| it.run.is_some_and(|run| endorsed.contains(&run)))
        {
            post.claim.iter_mut().for_each(|claim| claim.endorsed = true);
        }
        self.forget(now);
        let named = self.named().cloned();
        let has_moved = self.review_trust(roster, now);
        Decision { layout, settled: settled && !has_moved && self.named() == named.as_ref() }
    }

    /// Settles which group is ours after the first election, and later moves to another or back if
    /// it is time. Says whether it moved, in which case the next election starts afresh.
    fn review_trust(&mut self, roster: &Roster, now: Instant) -> bool {
        let answers: Vec<_> = Evidence { group: self, roster, now }.answers().collect();
        let (ours, strangers): (Vec<_>, Vec<_>) =
            answers.into_iter().partition(|it| it.post.trusted);
        let condition = if ours.iter().any(|it| !it.info().is_replica) {
            Condition::Serving
        } else if !ours.is_empty() || self.sentinels.as_ref().is_some_and(Opinions::are_present) {
            Condition::Answering
        } else {
            Condition::Absent
        };
        let members = ours.iter().filter(|it| it.post.tie.is_some());
        let members: Vec<_> = members.flat_map(|it| it.runs()).collect();
        let strangers: Vec<_> = match &self.sentinels {
            Some(sentinels) => sentinels.strangers().collect(),
            None => {
                strangers.iter().filter(|it| !it.info().is_replica).map(|it| it.ids()).collect()
            }
        };
        if let Some(incumbent) = self.incumbent.as_ref().filter(|_| !self.trust.is_established()) {
            self.trust.establish(members.into_iter().chain(incumbent.report.info.replid), now);
        }
        self.weigh_sentinels(now);
        let has_moved = strangers.iter().any(|ids| self.trust.go_back(ids, now))
            || self.trust.review(condition, now).is_some();
        if has_moved {
            self.incumbent = None;
            self.posts.values_mut().for_each(|post| *post = Post::new(post.origin, now));
            self.weigh_sentinels(now);
        }
        has_moved
    }

    /// Notices which addresses lead to another process than before, and who claims the role.
    fn note_processes(&mut self, roster: &Roster, now: Instant) {
        let answers = self.posts.keys().filter_map(|address| roster.current(address, now));
        let alive: Vec<_> = answers.map(|seen| (seen.run, seen.report.sent)).collect();
        for (address, post) in &mut self.posts {
            let Some(seen) = roster.current(address, now) else { continue };
            if let Some(former) = post.run.replace(seen.run).filter(|former| *former != seen.run) {
                (post.former, post.claim) = (Some((former, seen.report.received)), None);
            }
            post.roams |= post.former.is_some_and(|(former, changed)| {
                alive.iter().any(|&(run, asked)| run == former && asked > changed)
            });
            let primary = self.incumbent.as_ref().map(|incumbent| &incumbent.report);
            if post.claim.is_none()
                && primary.is_some_and(|primary| post.was_promoted(address, &seen.report, primary))
            {
                post.synced_run = post.run;
            }
            let claim = post.claim.unwrap_or(Claim {
                since: seen.report.received,
                overlap: None,
                endorsed: false,
            });
            post.claim = (post.trusted && !seen.report.info.is_replica).then_some(claim);
        }
    }

    /// Records a serving primary, and how each address that answers is tied to it.
    fn confirm(
        &mut self,
        incumbent: Incumbent,
        ties: Vec<(Address, Option<Tie>, bool)>,
        now: Instant,
    ) {
        let asked = incumbent.report.sent;
        for (address, tie, in_sync) in ties {
            let Some(post) = self.posts.get_mut(&address) else { continue };
            if tie.is_some() {
                post.relevant = now;
            }
            match (&tie, &mut post.claim) {
                (Some(Tie::Replica(_)), _) if in_sync => post.synced_run = post.run,
                (Some(Tie::Replica(_)), _) => {}
                (None, Some(claim)) => {
                    claim.overlap = Some(asked.saturating_duration_since(claim.since));
                }
                _ => post.synced_run = None,
            }
            (post.tie, post.in_sync) = (tie, in_sync);
        }
        // An earlier primary that is out of reach is no longer one of the incumbent's addresses.
        if !self
            .incumbent
            .as_ref()
            .is_some_and(|was| was.runs.iter().any(|run| incumbent.runs.contains(run)))
        {
            let is_earlier = |post: &&mut Post| {
                post.tie == Some(Tie::Primary)
                    && !post.run.is_some_and(|run| incumbent.runs.contains(&run))
            };
            for post in self.posts.values_mut().filter(is_earlier) {
                post.tie = Some(Tie::Replica(None));
                post.claim.iter_mut().for_each(|claim| claim.overlap = Some(Duration::ZERO));
            }
        }
        self.incumbent = Some(incumbent);
    }
}

impl Seat {
    fn of(address: &Address, identity: Identity) -> Self {
        Self { identity, ..Self::new(address.clone()) }
    }
}
