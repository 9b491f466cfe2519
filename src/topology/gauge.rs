//! Measures replicas against their primary: how far each lags, and which epochs' writes it holds.
//!
//! Every answer of a primary is a mark: its position, the time, and an epoch closed before it was
//! asked. A replica that has reached a mark holds that epoch. Lag is the age of the first mark it
//! has not reached, so a group in which nothing is written does not lag.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use super::{
    Health, Id, Identity, Link, Member, Position, Presence, Report, Roster, Shard, Sighting,
    Topology, WriteToken,
};
use crate::Address;

/// Past this many marks the older ones are thinned out.
const MAX_MARKS: usize = 256;

/// The least wait before a replica that is behind is asked again.
const RECHECK: Duration = Duration::from_millis(4);

/// Who has which role, before anybody's health is looked at.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Layout {
    pub(crate) clustered: bool,
    /// What every node of the cluster shows.
    pub(crate) identity: Identity,
    pub(crate) partial: bool,
    pub(crate) shards: Vec<Plan>,
    pub(crate) problem: Option<String>,
}

/// The roles within one shard.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Plan {
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    pub(crate) primary: Option<Seat>,
    pub(crate) replicas: Vec<Seat>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seat {
    pub(crate) address: Address,
    /// In a replication group, the process that was found to be ours.
    pub(crate) identity: Identity,
    pub(crate) chained: bool,
    pub(crate) zone: Option<String>,
}

impl Seat {
    pub(crate) fn new(address: Address) -> Self {
        Self { address, identity: Identity::UNKNOWN, chained: false, zone: None }
    }
}

impl Plan {
    /// The one shard of a deployment that is not a cluster.
    pub(crate) fn whole(primary: Option<Seat>, replicas: Vec<Seat>) -> Self {
        Self { slots: vec![0..=crate::slot::COUNT - 1], primary, replicas }
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.primary.iter().chain(&self.replicas).map(|seat| &seat.address)
    }
}

impl Layout {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.shards.iter().flat_map(Plan::addresses)
    }
}

#[derive(Default)]
pub(crate) struct Assessment {
    pub(crate) topology: Topology,
    /// For each replica, the last epoch whose writes it holds.
    pub(crate) fresh_through: HashMap<Address, u64>,
    /// Replicas that have not reached the last mark, and when to ask them again.
    pub(crate) behind: Vec<Address>,
    pub(crate) recheck: Option<Instant>,
}

pub(crate) struct Gauge {
    max_lag: Duration,
    read_chained: bool,
    /// By the address of the primary.
    ledgers: HashMap<Address, Ledger>,
}

/// The marks of one history, oldest first. Each covers those before it.
#[derive(Default)]
struct Ledger {
    last: Option<Report>,
    marks: Vec<Mark>,
    /// The replicas that have caught up and not fallen behind since.
    admitted: HashSet<(Address, Id)>,
    /// For replicas that show no position: the last epoch that the primary saw them acknowledge.
    acknowledged: HashMap<Address, (Instant, u64)>,
}

/// A position, and the first and last of the answers that showed it.
struct Mark {
    position: Position,
    epochs: (u64, u64),
    times: (Instant, Instant),
}

impl Gauge {
    pub(crate) fn new(max_lag: Duration, read_chained: bool) -> Self {
        Self { max_lag, read_chained, ledgers: HashMap::default() }
    }

    pub(crate) fn assess(&mut self, layout: &Layout, roster: &Roster, now: Instant) -> Assessment {
        let mut found = Assessment::default();
        let mut ledgers = std::mem::take(&mut self.ledgers);
        for plan in &layout.shards {
            let mut ledger = Ledger::default();
            if let Some(seat) = &plan.primary {
                ledger = ledgers.remove(&seat.address).unwrap_or_default();
                let report = roster.last(&seat.address).map(|sighting| &sighting.report);
                let is_primary = |report: &&Report| {
                    !report.info.is_replica && seat.identity.is_met_by(report.info.identity())
                };
                report
                    .filter(is_primary)
                    .into_iter()
                    .for_each(|report| ledger.enter(report, roster));
            }
            let member = |seat: &Seat, health| Member {
                identity: seat.identity.or(layout.identity),
                ..member(seat, roster, now, health)
            };
            let primary = plan.primary.as_ref().map(|seat| member(seat, Health::Fit));
            let mut admitted = HashSet::default();
            let replicas = plan.replicas.iter().map(|seat| {
                let mut member = member(seat, Health::Unprobed);
                let mut fresh_through = 0;
                if let Some(replica) = roster.current(&seat.address, now) {
                    fresh_through = self.judge(&ledger, seat, replica, &mut member, &mut found);
                    if member.health == Health::Fit {
                        admitted.insert((seat.address.clone(), replica.run));
                    }
                }
                found.fresh_through.insert(seat.address.clone(), fresh_through);
                member
            });
            let shard = Shard { slots: plan.slots.clone(), primary, replicas: replicas.collect() };
            found.topology.shards.push(shard);
            ledger.admitted = admitted;
            self.ledgers.extend(plan.primary.as_ref().map(|seat| (seat.address.clone(), ledger)));
        }
        (found.topology.clustered, found.topology.identity) = (layout.clustered, layout.identity);
        found.topology.partial = layout.partial;
        found.topology.problem = layout.problem.clone();
        found
    }

    /// Fills in the health and lag of a replica that answers. Returns the last epoch it holds.
    fn judge(
        &self,
        ledger: &Ledger,
        seat: &Seat,
        replica: &Sighting,
        member: &mut Member,
        found: &mut Assessment,
    ) -> u64 {
        let Report { info, position, sent, received, .. } = &replica.report;
        let same_history = |primary: &Report| {
            primary.info.replid.zip(info.replid).is_none_or(|(theirs, own)| theirs == own)
        };
        member.identity = member.identity.or(info.identity());
        member.health = match info.link {
            _ if info.opaque && info.is_replica => Health::Unprobed,
            Link::Syncing => Health::Syncing,
            _ if !info.is_synced() || !ledger.last.as_ref().is_some_and(same_history) => {
                Health::LinkDown
            }
            _ if info.hidden => Health::Hidden,
            _ if seat.chained && !self.read_chained => Health::Chained,
            _ => Health::Fit,
        };
        if !matches!(member.health, Health::Fit | Health::Hidden | Health::Chained) {
            return 0;
        }
        let Some(position) = position.as_ref().filter(|_| !ledger.marks.is_empty()) else {
            let acknowledged = ledger.acknowledged.get(&seat.address);
            let unbroken = acknowledged.filter(|(since, _)| replica.synced_since == Some(*since));
            return unbroken.map_or(0, |(_, epoch)| *epoch);
        };
        let reached = ledger.marks.partition_point(|mark| position.covers(&mark.position));
        let (held, lacked) = (ledger.marks[..reached].last(), ledger.marks.get(reached));
        let lag =
            lacked.map_or(Duration::ZERO, |mark| sent.saturating_duration_since(mark.times.0));
        member.lag = Some(lag);
        if member.health == Health::Fit {
            // `lag` is the least that it lags by. To come back, it must also show the most.
            let recent = |mark: &Mark| sent.saturating_duration_since(mark.times.1) <= self.max_lag;
            let caught_up = lacked.is_none() || held.is_some_and(recent);
            let admitted = ledger.admitted.contains(&(seat.address.clone(), replica.run));
            if !caught_up && (!admitted || lag > self.max_lag) {
                member.health = Health::Lagging;
            }
            if let Some(mark) = lacked.filter(|_| lag <= self.max_lag) {
                let again =
                    if *sent < mark.times.0 { *received } else { *received + RECHECK.max(lag * 2) };
                let again = again.min(mark.times.0 + self.max_lag + RECHECK);
                found.recheck = Some(found.recheck.map_or(again, |other| other.min(again)));
                found.behind.push(seat.address.clone());
            }
        }
        held.map_or(0, |mark| mark.epochs.1)
    }

    /// The oldest closed epoch whose marks are at or past `token` on every shard.
    pub(crate) fn epoch_of(&self, token: &WriteToken) -> Option<u64> {
        let wanted: HashMap<_, _> = token.positions.iter().map(|at| (at.history, at)).collect();
        if self.ledgers.is_empty() || wanted.len() != self.ledgers.len() {
            return None;
        }
        self.ledgers.values().try_fold(0, |epoch: u64, Ledger { marks, .. }| {
            let wanted = wanted.get(&marks.first()?.position.history)?;
            let mark = marks.get(marks.partition_point(|mark| !mark.position.covers(wanted)))?;
            Some(epoch.max(mark.epochs.0))
        })
    }
}

impl Ledger {
    fn enter(&mut self, report: &Report, roster: &Roster) {
        if self.last.as_ref().is_some_and(|last| last.sent >= report.sent) {
            return;
        }
        let went_back = self.marks.last().zip(report.position.as_ref());
        if went_back.is_some_and(|(mark, position)| !position.covers(&mark.position))
            || self.last.as_ref().is_some_and(|last| last.info.replid != report.info.replid)
        {
            *self = Self::default();
        }
        self.last = Some(report.clone());
        if report.info.dragonfly {
            self.note_acknowledgements(report, roster);
        }
        let Some(position) = &report.position else { return };
        if let Some(mark) = self.marks.last_mut().filter(|mark| mark.position == *position) {
            (mark.epochs.1, mark.times.1) = (report.epoch, report.received);
            return;
        }
        if self.marks.len() == MAX_MARKS {
            let mut index = 0..;
            self.marks.retain(|_| index.next().is_some_and(|at| at % 2 == 0 || at > MAX_MARKS / 2));
        }
        let (epochs, times) = ((report.epoch, report.epoch), (report.received, report.received));
        self.marks.push(Mark { position: position.clone(), epochs, times });
    }

    /// Dragonfly's `lag=0` means that every record has been acknowledged. It also appears around
    /// a full sync, so it counts only for a replica that was in sync before the primary was asked.
    fn note_acknowledgements(&mut self, report: &Report, roster: &Roster) {
        self.acknowledged.retain(|address, _| report.info.lists(address));
        for listed in
            report.info.replicas.iter().filter(|listed| listed.online && listed.lag == Some(0))
        {
            let since = roster.last(&listed.address).and_then(|replica| replica.synced_since);
            if let Some(since) = since.filter(|since| *since < report.sent) {
                self.acknowledged.insert(listed.address.clone(), (since, report.epoch));
            }
        }
    }
}

/// `health` is that of a server which is not known to be absent.
fn member(seat: &Seat, roster: &Roster, now: Instant, health: Health) -> Member {
    let absent = roster.presence(&seat.address, now).is_some_and(|is| is != Presence::Answering);
    let last = roster.last(&seat.address);
    Member {
        latency: last.filter(|_| !absent).map(|last| last.latency),
        zone: seat.zone.clone().or_else(|| last?.report.info.zone.clone()),
        ..Member::new(seat.address.clone(), if absent { Health::Unreachable } else { health })
    }
}
