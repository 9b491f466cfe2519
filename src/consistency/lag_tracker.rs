//! Measures replicas against their primary: how far each lags, and which epochs' writes it holds.
//!
//! Every answer of a primary is a sample: its position, the time, and an epoch closed before it was
//! asked. A replica that has reached a sample holds that epoch. Lag is the age of the first sample it
//! has not reached, so a group in which nothing is written does not lag.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::token::{Position, WriteToken};
use crate::discovery::{LastReport, Presence, ProbeHistory, Report, TimedPosition};
use crate::topology::{Id, Layout, LayoutMember, LinkStatus};
use crate::{Address, Health, Member, Shard, Topology};

/// Past this many samples the older ones are thinned out.
const MAX_SAMPLES: usize = 256;

/// The least time between fences, and before a replica that is behind is asked again.
pub(super) const RECHECK: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Assessment {
    pub(crate) topology: Topology,
    /// For each replica, the last epoch whose writes it holds.
    pub(crate) fresh_through: HashMap<Address, u64>,
    /// Replicas that have not reached the last sample, each with the time to ask it again.
    behind: Vec<(Address, Instant)>,
}

impl Assessment {
    /// When a replica that is behind should next be asked again.
    pub(crate) fn next_recheck(&self) -> Option<Instant> {
        self.behind.iter().map(|(_, at)| *at).min()
    }

    /// Takes out those that are due by `now`.
    pub(crate) fn take_rechecks(&mut self, now: Instant) -> Vec<Address> {
        self.behind.extract_if(.., |(_, at)| *at <= now).map(|(address, _)| address).collect()
    }
}

pub(crate) struct LagTracker {
    max_lag: Duration,
    read_chained: bool,
    /// By the address of the primary.
    by_primary: HashMap<Address, PrimarySamples>,
}

/// The samples of one history, oldest first. Each covers those before it.
#[derive(Default)]
struct PrimarySamples {
    last: Option<Report>,
    samples: Vec<Sample>,
    /// The replicas that have caught up and not fallen behind since.
    admitted: HashSet<(Address, Id)>,
    /// For replicas that show no position.
    acknowledged: HashMap<Address, Acknowledgement>,
}

/// The primary's word that a replica had all of an epoch. It counts once the replica has been asked
/// again, and so has shown that it did not start a new sync meanwhile.
#[derive(Clone, Copy)]
struct Acknowledgement {
    synced_since: Instant,
    at: Instant,
    epoch: u64,
    /// What counts until then.
    earlier: u64,
}

impl Acknowledgement {
    fn epoch_held_by(self, replica: &LastReport) -> u64 {
        match replica.synced_since == Some(self.synced_since) {
            true if replica.report.sent >= self.at => self.epoch,
            true => self.earlier,
            false => 0,
        }
    }
}

/// A position, and the first and last of the answers that showed it.
struct Sample {
    position: Position,
    epochs: (u64, u64),
    times: (Instant, Instant),
}

impl LagTracker {
    pub(crate) fn new(max_lag: Duration, read_chained: bool) -> Self {
        Self { max_lag, read_chained, by_primary: HashMap::default() }
    }

    pub(crate) fn assess(
        &mut self,
        layout: &Layout,
        probes: &ProbeHistory,
        now: Instant,
    ) -> Assessment {
        let mut found = Assessment::default();
        let mut by_primary = std::mem::take(&mut self.by_primary);
        for roles in &layout.shards {
            let mut sampled = PrimarySamples::default();
            if let Some(node) = &roles.primary {
                sampled = by_primary.remove(&node.address).unwrap_or_default();
                let report = probes.last(&node.address).map(|last| &last.report);
                let is_primary = |report: &&Report| {
                    !report.info.is_replica && node.identity.is_met_by(report.info.identity())
                };
                report
                    .filter(is_primary)
                    .into_iter()
                    .for_each(|report| sampled.enter(report, probes));
            }
            let member = |node: &LayoutMember, health| Member {
                identity: node.identity.or(layout.identity),
                ..member(node, probes, now, health)
            };
            let primary = roles.primary.as_ref().map(|node| member(node, Health::Fit));
            let mut admitted = HashSet::default();
            let replicas = roles.replicas.iter().map(|node| {
                let mut member = member(node, Health::Unprobed);
                let mut fresh_through = 0;
                if let Some(replica) = probes.current(&node.address, now) {
                    fresh_through = self.judge(&sampled, node, replica, &mut member, &mut found);
                    if member.health == Health::Fit {
                        admitted.insert((node.address.clone(), replica.run));
                    }
                }
                found.fresh_through.insert(node.address.clone(), fresh_through);
                member
            });
            let shard = Shard { slots: roles.slots.clone(), primary, replicas: replicas.collect() };
            found.topology.shards.push(shard);
            sampled.admitted = admitted;
            self.by_primary
                .extend(roles.primary.as_ref().map(|node| (node.address.clone(), sampled)));
        }
        (found.topology.clustered, found.topology.identity) = (layout.clustered, layout.identity);
        found.topology.partial = layout.partial;
        found.topology.problem = layout.problem.clone();
        found
    }

    /// Fills in the health and lag of a replica that answers. Returns the last epoch it holds.
    fn judge(
        &self,
        sampled: &PrimarySamples,
        node: &LayoutMember,
        replica: &LastReport,
        member: &mut Member,
        found: &mut Assessment,
    ) -> u64 {
        let info = &replica.report.info;
        let same_history = |primary: &Report| {
            primary.info.replid.zip(info.replid).is_none_or(|(theirs, own)| theirs == own)
        };
        member.identity = member.identity.or(info.identity());
        member.health = match info.link {
            _ if info.opaque && info.is_replica => Health::Unprobed,
            LinkStatus::Syncing => Health::Syncing,
            _ if !info.is_synced() || !sampled.last.as_ref().is_some_and(same_history) => {
                Health::LinkDown
            }
            _ if info.hidden => Health::Hidden,
            _ if node.chained && !self.read_chained => Health::Chained,
            _ => Health::Fit,
        };
        if !matches!(member.health, Health::Fit | Health::Hidden | Health::Chained) {
            return 0;
        }
        let word = sampled.acknowledged.get(&node.address);
        let acknowledged = word.map_or(0, |word| word.epoch_held_by(replica));
        let progress = replica.progress.as_ref().filter(|_| !sampled.samples.is_empty());
        let Some(TimedPosition { position, sent, received }) = progress else {
            let unconfirmed = word.filter(|word| word.at > replica.report.sent);
            found.behind.extend(unconfirmed.map(|word| (node.address.clone(), word.at)));
            return acknowledged;
        };
        let reached = sampled.samples.partition_point(|sample| position.covers(&sample.position));
        let (held, lacked) = (sampled.samples[..reached].last(), sampled.samples.get(reached));
        let lag =
            lacked.map_or(Duration::ZERO, |sample| sent.saturating_duration_since(sample.times.0));
        member.lag = Some(lag);
        if member.health == Health::Fit {
            // `lag` is the least that it lags by. To come back, it must also show the most.
            let recent =
                |sample: &Sample| sent.saturating_duration_since(sample.times.1) <= self.max_lag;
            let caught_up = lacked.is_none() || held.is_some_and(recent);
            let admitted = sampled.admitted.contains(&(node.address.clone(), replica.run));
            if !caught_up && (!admitted || lag > self.max_lag) {
                member.health = Health::Lagging;
            }
            if let Some(sample) = lacked.filter(|_| lag <= self.max_lag) {
                let again = if *sent < sample.times.0 {
                    *received
                } else {
                    *received + RECHECK.max(lag * 2)
                };
                let again = again.min(sample.times.0 + self.max_lag + RECHECK);
                found.behind.push((node.address.clone(), again));
            }
        }
        match (held.map_or(0, |sample| sample.epochs.1), &replica.report.position) {
            (epoch, Some(_)) => epoch,
            (epoch, None) => epoch.max(acknowledged),
        }
    }

    /// The oldest closed epoch whose samples are at or past `token` on every shard.
    pub(crate) fn epoch_of(&self, token: &WriteToken) -> Option<u64> {
        let wanted: HashMap<_, _> = token.positions.iter().map(|at| (at.history, at)).collect();
        if self.by_primary.is_empty() || wanted.len() != self.by_primary.len() {
            return None;
        }
        self.by_primary.values().try_fold(0, |epoch: u64, PrimarySamples { samples, .. }| {
            let wanted = wanted.get(&samples.first()?.position.history)?;
            let sample =
                samples.get(samples.partition_point(|sample| !sample.position.covers(wanted)))?;
            Some(epoch.max(sample.epochs.0))
        })
    }
}

impl PrimarySamples {
    fn enter(&mut self, report: &Report, probes: &ProbeHistory) {
        if self.last.as_ref().is_some_and(|last| last.sent >= report.sent) {
            return;
        }
        let went_back = self.samples.last().zip(report.position.as_ref());
        if went_back.is_some_and(|(sample, position)| !position.covers(&sample.position))
            || self.last.as_ref().is_some_and(|last| last.info.replid != report.info.replid)
        {
            *self = Self::default();
        }
        self.last = Some(report.clone());
        if report.info.dragonfly {
            self.note_acknowledgements(report, probes);
        }
        let Some(position) = &report.position else { return };
        if let Some(sample) = self.samples.last_mut().filter(|sample| sample.position == *position)
        {
            (sample.epochs.1, sample.times.1) = (report.epoch, report.received);
            return;
        }
        if self.samples.len() == MAX_SAMPLES {
            let mut index = 0..;
            self.samples
                .retain(|_| index.next().is_some_and(|at| at % 2 == 0 || at > MAX_SAMPLES / 2));
        }
        let (epochs, times) = ((report.epoch, report.epoch), (report.received, report.received));
        self.samples.push(Sample { position: position.clone(), epochs, times });
    }

    /// Dragonfly's `lag=0` means that every record has been acknowledged. It also appears around
    /// a full sync, so it counts only for a replica that was in sync before the primary was asked.
    fn note_acknowledgements(&mut self, report: &Report, probes: &ProbeHistory) {
        self.acknowledged.retain(|address, _| report.info.lists(address));
        for listed in
            report.info.replicas.iter().filter(|listed| listed.online && listed.lag == Some(0))
        {
            if let Some(replica) = probes.last(&listed.address)
                && let Some(synced_since) = replica.synced_since.filter(|at| *at < report.sent)
            {
                let earlier = self.acknowledged.get(&listed.address);
                let earlier = earlier.map_or(0, |word| word.epoch_held_by(replica));
                let (at, epoch) = (report.received, report.epoch);
                let word = Acknowledgement { synced_since, at, epoch, earlier };
                self.acknowledged.insert(listed.address.clone(), word);
            }
        }
    }
}

/// `health` is that of a server which is not known to be absent.
fn member(node: &LayoutMember, probes: &ProbeHistory, now: Instant, health: Health) -> Member {
    let absent = probes.presence(&node.address, now).is_some_and(|is| is != Presence::Answering);
    let last = probes.last(&node.address);
    Member {
        latency: last.filter(|_| !absent).map(|last| last.latency),
        zone: node.zone.clone().or_else(|| last?.report.info.zone.clone()),
        ..Member::new(node.address.clone(), if absent { Health::Unreachable } else { health })
    }
}
