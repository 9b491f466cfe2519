//! One refresh's answers, sorted into servers: addresses that lead to the same process are merged.
//! From them come the election's input, the list of replicas and the words for what is wrong.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::election::{Authority, Claimant, ElectionInput, Holdouts, PrimaryState, Standing};
use super::group::ReplicationGroup;
use super::known::{AddressSource, KnownAddress, LastRole};
use super::membership::{Evidence, Responder};
use crate::Address;
use crate::discovery::probe::{LastReport, Presence, ProbeHistory, Report};
use crate::discovery::trust::LONG_ABSENCE;
use crate::topology::{Id, LayoutMember, ServerInfo};

pub(super) struct GroupSnapshot<'a> {
    group: &'a ReplicationGroup,
    probes: &'a ProbeHistory,
    now: Instant,
    /// The trusted servers that answer. Elsewhere a server is an index into this.
    servers: Vec<Process<'a>>,
    by_address: HashMap<&'a Address, usize>,
}

/// The addresses of one process, best first.
struct Process<'a>(Vec<Responder<'a>>);

impl<'a> Process<'a> {
    fn address(&self) -> &'a Address {
        self.0[0].address
    }

    fn info(&self) -> &'a ServerInfo {
        &self.0[0].seen.report.info
    }

    fn runs(&self) -> impl Iterator<Item = Id> {
        self.0.iter().map(|alias| alias.seen.run).chain(self.info().unique_id())
    }

    fn any(&self, test: impl Fn(&Responder<'_>) -> bool) -> bool {
        self.0.iter().any(test)
    }
}

impl<'a> GroupSnapshot<'a> {
    pub(super) fn take(
        group: &'a ReplicationGroup,
        probes: &'a ProbeHistory,
        now: Instant,
    ) -> Self {
        let answers = Evidence { group, probes, now }.answers();
        let mut aliases: Vec<_> = answers.filter(|answer| answer.known.trusted).collect();
        aliases.sort_by_key(|alias| (alias.is_admin_port(), alias.known.roams, alias.known.origin));
        let (mut servers, mut by_address) = (Vec::new(), HashMap::default());
        let mut by_id = HashMap::default();
        for alias in aliases {
            let info = &alias.seen.report.info;
            let id = info.run_id.or(info.replid.filter(|_| !info.is_replica));
            let index = *by_id.entry(id.unwrap_or(alias.seen.run)).or_insert(servers.len());
            servers.resize_with(servers.len().max(index + 1), || Process(Vec::new()));
            by_address.insert(alias.address, index);
            servers[index].0.push(alias);
        }
        Self { group, probes, now, servers, by_address }
    }

    fn all(&self) -> impl Iterator<Item = (usize, &Process<'a>)> {
        self.servers.iter().enumerate()
    }

    fn upstream(&self, server: usize) -> Option<usize> {
        self.by_address.get(self.servers[server].info().upstream.as_ref()?).copied()
    }

    /// The primary that a replica's chain of addresses ends in, whatever the state of the links.
    fn root(&self, replica: usize) -> Option<usize> {
        let chain = std::iter::successors(self.upstream(replica), |&server| self.upstream(server));
        chain.take(self.servers.len()).find(|&server| !self.servers[server].info().is_replica)
    }

    fn follows(&self, replica: usize, primary: usize) -> bool {
        let info = self.servers[replica].info();
        info.is_synced()
            && match info.replid.zip(self.servers[primary].info().replid) {
                Some((own, theirs)) => own == theirs,
                None => self.root(replica).map_or(info.upstream.is_none(), |root| root == primary),
            }
    }

    /// Whether a replica is in sync with `primary` or is trying to be.
    fn heeds(&self, replica: usize, primary: usize) -> bool {
        self.follows(replica, primary) || self.root(replica) == Some(primary)
    }

    fn primaries(&self) -> impl Iterator<Item = usize> {
        self.all().filter(|(_, server)| !server.info().is_replica).map(|(index, _)| index)
    }

    fn is_current(&self, run: Id) -> bool {
        self.group.current.as_ref().is_some_and(|current| current.runs.contains(&run))
    }

    fn primary_state(&self) -> PrimaryState {
        let Some(current) = &self.group.current else { return PrimaryState::Unknown };
        if let Some(server) =
            self.servers.iter().find(|it| it.runs().any(|run| self.is_current(run)))
        {
            return if server.info().is_replica {
                PrimaryState::Deposed
            } else {
                PrimaryState::Serving
            };
        }
        let address = &current.node.address;
        let was_serving =
            |last: &LastReport| self.is_current(last.run) && !last.report.info.is_replica;
        match self.probes.presence(address, self.now) {
            _ if !self.probes.last(address).is_some_and(was_serving) => PrimaryState::Deposed,
            Some(Presence::Busy) => PrimaryState::Busy,
            Some(Presence::Gone) => PrimaryState::Gone,
            _ => PrimaryState::Silent,
        }
    }

    fn is_being_replaced(&self) -> bool {
        self.group.is_promoting(self.now) && self.primary_state() == PrimaryState::Serving
    }

    /// The election's input, and the server behind each of its claimants.
    pub(super) fn input(&self) -> (ElectionInput, Vec<usize>) {
        let claimants: Vec<_> = self.primaries().collect();
        let is_stray = |replica| !claimants.iter().any(|&primary| self.follows(replica, primary));
        let lost = self.group.current.as_ref().and_then(|current| current.lost);
        let input = ElectionInput {
            claimants: claimants.iter().map(|&server| self.claimant(server)).collect(),
            primary_state: self.primary_state(),
            lost_for: lost.map_or(Duration::ZERO, |lost| self.now.saturating_duration_since(lost)),
            holdouts: self.holdouts(is_stray),
            hidden_primary: self
                .all()
                .any(|(at, it)| it.info().is_synced() && is_stray(at) && self.root(at).is_none()),
            authority: self.group.named().map_or(Authority::None, |named| {
                if self.is_being_replaced() {
                    return Authority::SentinelPromoting;
                }
                let known = self.group.known.get(named);
                Authority::Sentinel {
                    names_incumbent: known.is_some_and(|it| it.role == Some(LastRole::Primary)),
                }
            }),
        };
        (input, claimants)
    }

    fn claimant(&self, index: usize) -> Claimant {
        let server = &self.servers[index];
        let info = server.info();
        let claims = || server.0.iter().filter_map(|alias| alias.known.claim);
        let overlap = claims().filter_map(|claim| claim.overlap).max();
        let standing = if server.runs().any(|run| self.is_current(run)) {
            Standing::Current
        } else if server.any(|alias| alias.known.synced_run == Some(alias.seen.run)) {
            Standing::Promoted { overlap: overlap.unwrap_or_default() }
        } else if overlap.is_none()
            && server.any(|alias| alias.known.role == Some(LastRole::Primary))
        {
            Standing::Reborn
        } else {
            Standing::Other
        };
        let was_repointed = |alias: &Responder<'_>| {
            let role = LastRole::Replica(alias.seen.report.info.upstream.clone());
            alias.known.role.as_ref().is_some_and(|then| *then != role)
        };
        let took_seed = |alias: &Responder<'_>| {
            matches!(alias.known.origin, AddressSource::Seed(_))
                && alias.known.former.is_some_and(|(run, _)| self.is_current(run))
        };
        let endorsed = self.all().any(|(at, it)| it.any(was_repointed) && self.heeds(at, index));
        let named = self.group.named();
        let since = claims().map(|claim| claim.since).min().unwrap_or(self.now);
        let seen_following =
            self.all().filter(|&(replica, _)| self.follows(replica, index)).count();
        Claimant {
            standing,
            followers: seen_following.max(info.replicas.iter().filter(|it| it.online).count()),
            endorsed,
            drew_replica: endorsed || claims().any(|claim| claim.endorsed),
            took_seed: server.any(took_seed),
            named: named.is_some_and(|named| self.by_address.get(named) == Some(&index)),
            claimed_for: self.now.saturating_duration_since(since),
            uptime: info.uptime,
            replid: info.replid,
            replid2: info.replid2,
        }
    }

    fn holdouts(&self, is_stray: impl Fn(usize) -> bool) -> Holdouts {
        let members = self
            .group
            .known
            .iter()
            .filter(|(_, known)| known.synced_run.is_some() && known.synced_run == known.run);
        let holdouts = members.map(|(address, known)| match self.by_address.get(address) {
            None => Holdouts::Unsure,
            Some(&at) if !self.servers[at].info().is_replica || !is_stray(at) => Holdouts::None,
            Some(_)
                if self
                    .servers
                    .iter()
                    .any(|it| !it.info().is_replica && it.info().lists(address)) =>
            {
                Holdouts::Unsure
            }
            Some(_) if known.in_sync => Holdouts::Waiting,
            Some(_) => Holdouts::Unsure,
        });
        holdouts.max().unwrap_or(Holdouts::None)
    }

    /// `None` for a server that is known only by an address which must not be used.
    pub(super) fn node(&self, server: usize) -> Option<LayoutMember> {
        let server = &self.servers[server];
        (!server.0[0].is_admin_port())
            .then(|| LayoutMember::of(server.address(), server.info().identity()))
    }

    pub(super) fn report(&self, server: usize) -> &'a Report {
        &self.servers[server].0[0].seen.report
    }

    pub(super) fn runs(&self, server: usize) -> Vec<Id> {
        self.servers[server].runs().collect()
    }

    /// Whether a replica is of `primary`'s group. One whose link is down may be waiting for it.
    fn belongs(&self, replica: usize, primary: Option<usize>) -> bool {
        let server = &self.servers[replica];
        let is_astray = || self.primaries().any(|other| self.follows(replica, other));
        server.info().is_replica
            && primary.is_none_or(|primary| {
                self.heeds(replica, primary)
                    || (server.any(|it| {
                        it.known.role.is_some() || it.known.origin <= AddressSource::Explicit
                    }) && !is_astray())
            })
    }

    /// For each address that answers: its tie to `primary`, and whether it is in sync with it.
    pub(super) fn roles(&self, primary: usize) -> Vec<(Address, Option<LastRole>, bool)> {
        let roles = self.by_address.iter().map(|(&address, &server)| {
            let upstream = self.probes.last(address).and_then(|it| it.report.info.upstream.clone());
            let role = match server == primary {
                true => Some(LastRole::Primary),
                false => self.belongs(server, Some(primary)).then_some(LastRole::Replica(upstream)),
            };
            (address.clone(), role, self.follows(server, primary))
        });
        roles.collect()
    }

    /// The replicas to show beside `primary`, fit or not, in the order of their addresses.
    pub(super) fn replicas(&self, primary: Option<usize>) -> Vec<LayoutMember> {
        let members: Vec<_> = self.all().filter(|&(at, _)| self.belongs(at, primary)).collect();
        let is_listed_by = |lister: &Process<'_>, server: &Process<'_>| {
            server.any(|it| lister.info().lists(it.address))
        };
        let mut nodes = Vec::new();
        for &(index, server) in &members {
            // Dragonfly's replicas have no id, so a seed may be a listed one under another name.
            let is_listed = |server| self.servers.iter().any(|lister| is_listed_by(lister, server));
            let is_twin = |other: &Process<'_>| are_twins(server.info(), other.info());
            let is_alias =
                !is_listed(server) && members.iter().any(|(_, it)| is_twin(it) && is_listed(it));
            let chained = match self.upstream(index) {
                Some(upstream) => self.servers[upstream].info().is_replica,
                None => members.iter().any(|(_, lister)| is_listed_by(lister, server)),
            };
            if !is_alias && !server.0[0].is_admin_port() {
                nodes.push(LayoutMember {
                    chained,
                    ..LayoutMember::of(server.address(), server.info().identity())
                });
            }
        }
        let others =
            self.group.known.iter().filter(|(address, _)| !self.by_address.contains_key(address));
        let others = others.filter(|(address, known)| self.is_shown(address, known, primary));
        nodes.extend(others.map(|(address, known)| LayoutMember::of(address, known.identity)));
        nodes.sort_by(|one, other| one.address.cmp(&other.address));
        nodes
    }

    /// Whether to show an address that is silent or unconfirmed.
    fn is_shown(&self, address: &Address, known: &KnownAddress, primary: Option<usize>) -> bool {
        let primary = primary.map(|primary| self.servers[primary].info());
        let listed = primary.is_some_and(|primary| primary.lists(address));
        if let Some(LastReport { report, .. }) = self.probes.current(address, self.now) {
            let port = report.info.announced_upstream.as_ref().and_then(Address::port);
            return listed
                && report.info.is_replica
                && !report.info.is_synced()
                && port == primary.and_then(|it| it.port);
        }
        let answers_elsewhere =
            self.servers.iter().any(|it| it.runs().any(|run| Some(run) == known.run));
        let recent = self.now.saturating_duration_since(known.relevant) < LONG_ABSENCE;
        let was_member = recent
            && matches!(known.role, Some(LastRole::Replica(_)))
            && known.origin < AddressSource::DragonflyUpstream(0);
        !answers_elsewhere && (listed || was_member || known.origin == AddressSource::Explicit)
    }

    /// `winner` serves as `primary`; a `primary` without a winner is one that does not answer.
    pub(super) fn problem(
        &self,
        claimants: &[usize],
        winner: Option<usize>,
        primary: Option<&LayoutMember>,
    ) -> Option<String> {
        let rivals = claimants.iter().filter(|&&server| Some(server) != winner);
        let answers = Evidence { group: self.group, probes: self.probes, now: self.now }.answers();
        let strangers = answers.filter(|it| !it.known.trusted && !it.info().is_replica);
        let strangers =
            strangers.filter(|it| it.known.is_given() || it.known.role == Some(LastRole::Primary));
        let strangers = strangers.filter(|it| self.group.named() != Some(it.address));
        let rivals = rivals.map(|&server| self.describe(server));
        let rivals =
            Vec::from_iter(rivals.chain(strangers.map(|it| self.absence(it.address)))).join(", ");
        let state = match (winner, primary, self.group.named()) {
            (Some(_), ..) if rivals.is_empty() => return None,
            (Some(winner), ..) => format!("the primary is {}", self.servers[winner].address()),
            (None, Some(node), _) => format!("the primary {}", self.absence(&node.address)),
            (None, None, Some(named)) if self.is_being_replaced() => {
                return Some(format!("writes are held while Sentinel is replacing {named}"));
            }
            (None, None, Some(named)) => format!("Sentinel names {}", self.absence(named)),
            (None, None, None) if rivals.is_empty() => {
                let states = self.group.known.keys().take(8).map(|address| self.absence(address));
                format!("no primary was found: {}", states.collect::<Vec<_>>().join("; "))
            }
            (None, None, None) => {
                "writes are held until it is clear which server is the primary".into()
            }
        };
        Some(if rivals.is_empty() {
            state
        } else {
            format!("{state}; the role is claimed by {rivals}")
        })
    }

    fn describe(&self, server: usize) -> String {
        let claimant = self.claimant(server);
        let past = match claimant.standing {
            _ if self.node(server).is_none() => {
                "reached only on its admin port, so give its address as a seed; "
            }
            Standing::Promoted { .. } => "a former replica; ",
            Standing::Reborn => "restarted; ",
            Standing::Current | Standing::Other => "",
        };
        format!("{} ({past}replicas: {})", self.servers[server].address(), claimant.followers)
    }

    /// Why an address is of no use as the primary.
    fn absence(&self, address: &Address) -> String {
        let info = self.probes.current(address, self.now).map(|seen| &seen.report.info);
        let why = match (info, self.probes.failure(address)) {
            (Some(_), _) if !self.by_address.contains_key(address) => {
                "not shown to be of this group".into()
            }
            (Some(ServerInfo { upstream: Some(upstream), .. }), _) => {
                format!("a replica of {upstream}")
            }
            (Some(ServerInfo { is_replica: true, .. }), _) => "a replica".into(),
            (Some(_), _) => "restarted".into(),
            (None, Some(failure)) => format!("unreachable: {}", failure.message()),
            (None, None) => "not answering".into(),
        };
        format!("{address} ({why})")
    }
}

fn are_twins(one: &ServerInfo, other: &ServerInfo) -> bool {
    let marks = |info: &ServerInfo| (info.run_id, info.process, info.port, info.replid);
    let same_age =
        one.uptime.zip(other.uptime).is_some_and(|(one, other)| one.abs_diff(other) <= 1);
    one.dragonfly && same_age && marks(one) == marks(other)
}
