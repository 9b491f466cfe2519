//! The last thing that each address said, and whether it still answers.
//!
//! A record's `run` stays the same for as long as one process answers at the address.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::consistency::Position;
use crate::topology::{Id, ServerInfo};
use crate::{Address, Error, ErrorKind, Result};

const CONTAINER_PIDS: u64 = 300;

/// The answer to one probe.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) info: ServerInfo,
    pub(crate) position: Option<Position>,
    /// It lacks a position only because the probe did not ask, and the last one still holds.
    pub(crate) skipped_offsets: bool,
    /// An epoch that was closed before the probe was sent.
    pub(crate) epoch: u64,
    pub(crate) sent: Instant,
    pub(crate) received: Instant,
    /// The connection that carried the probe was opened to a replica.
    pub(crate) greeted_as_replica: bool,
    /// Stands for that connection's socket.
    pub(crate) socket: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Answering,
    /// Alive, but answers with an error such as BUSY.
    Busy,
    /// Frozen, slow or cut off.
    Silent,
    /// Refuses or drops connections.
    Gone,
}

/// A process that answered.
#[derive(Clone, Debug)]
pub(crate) struct LastReport {
    pub(crate) report: Report,
    pub(crate) run: Id,
    /// The shorter of the last two probes' round trips, so that one pause does not make it look far.
    pub(crate) latency: Duration,
    /// The last answer in its present standing that had a position.
    pub(crate) progress: Option<TimedPosition>,
    /// Since when it has been seen in sync with its present history, without a break.
    pub(crate) synced_since: Option<Instant>,
}

/// A position, and when it was asked for and given.
#[derive(Clone, Debug)]
pub(crate) struct TimedPosition {
    pub(crate) position: Position,
    pub(crate) sent: Instant,
    pub(crate) received: Instant,
}

impl Report {
    fn round_trip(&self) -> Duration {
        self.received.saturating_duration_since(self.sent)
    }
}

#[derive(Default)]
struct Record {
    last: Option<LastReport>,
    failure: Option<Error>,
    /// When the probe that is under way starts to count as silence.
    due: Option<Instant>,
}

/// How an answer differs from the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum News {
    None,
    /// Something that an election depends on.
    Changed,
    Restarted,
}

#[derive(Default)]
pub(crate) struct ProbeHistory {
    records: HashMap<Address, Record>,
}

impl ProbeHistory {
    /// Notes that a probe is under way, whose answer is `due` by then.
    pub(crate) fn expect(&mut self, address: &Address, due: Instant) {
        self.records.entry(address.clone()).or_default().due = Some(due);
    }

    pub(crate) fn record(&mut self, address: &Address, answer: Result<Report>) -> News {
        let record = self.records.entry(address.clone()).or_default();
        let due = record.due.take();
        let report = match answer {
            Ok(report) => report,
            Err(failure) if record.failure.replace(failure.clone()).is_some() => return News::None,
            Err(_) => return News::Changed,
        };
        let was_absent =
            record.failure.take().is_some() || due.is_some_and(|due| due < report.received);
        let before = record.last.take();
        let same = before.as_ref().filter(|before| is_same_process(&before.report, &report));
        let steady = same.filter(|same| standing(&same.report.info) == standing(&report.info));
        let news = match (&before, same, steady) {
            (Some(_), None, _) => News::Restarted,
            (.., Some(_)) if !was_absent => News::None,
            _ => News::Changed,
        };
        let new_run = || report.info.unique_id().unwrap_or(Id::of((address, report.received)));
        let (round_trip, Report { sent, received, .. }) = (report.round_trip(), &report);
        let progress = (report.position.clone())
            .map(|position| TimedPosition { position, sent: *sent, received: *received })
            .or_else(|| steady.filter(|_| report.skipped_offsets)?.progress.clone());
        let synced_since = steady.and_then(|steady| steady.synced_since).or(Some(report.received));
        record.last = Some(LastReport {
            run: same.map_or_else(new_run, |same| same.run),
            latency: same.map_or(round_trip, |same| round_trip.min(same.report.round_trip())),
            progress,
            synced_since: synced_since.filter(|_| report.info.is_synced()),
            report,
        });
        news
    }

    /// The last process that answered, however long ago.
    pub(crate) fn last(&self, address: &Address) -> Option<&LastReport> {
        self.records.get(address)?.last.as_ref()
    }

    /// The process that answers now.
    pub(crate) fn current(&self, address: &Address, now: Instant) -> Option<&LastReport> {
        self.last(address).filter(|_| self.presence(address, now) == Some(Presence::Answering))
    }

    /// `None` for an address that has not had the time to answer.
    pub(crate) fn presence(&self, address: &Address, now: Instant) -> Option<Presence> {
        let record = self.records.get(address)?;
        match record.failure.as_ref().map(Error::kind) {
            Some(ErrorKind::Timeout) => Some(Presence::Silent),
            Some(ErrorKind::Connection) => Some(Presence::Gone),
            Some(_) => Some(Presence::Busy),
            None if record.due.is_some_and(|due| due <= now) => Some(Presence::Silent),
            None => record.last.as_ref().map(|_| Presence::Answering),
        }
    }

    pub(crate) fn failure(&self, address: &Address) -> Option<&Error> {
        self.records.get(address)?.failure.as_ref()
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &Error> {
        self.records.values().filter_map(|record| record.failure.as_ref())
    }

    pub(crate) fn due(&self, address: &Address) -> Option<Instant> {
        self.records.get(address)?.due
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Address) -> bool) {
        self.records.retain(|address, _| keep(address));
    }
}

fn standing(info: &ServerInfo) -> impl PartialEq {
    (info.is_replica, info.link, info.replid, &info.upstream, info.attached)
}

fn is_same_process(before: &Report, after: &Report) -> bool {
    if let Some((before, after)) = before.info.unique_id().zip(after.info.unique_id()) {
        return before == after;
    }
    if after.info.opaque && !before.info.opaque {
        return before.socket == after.socket;
    }
    let Some((was_up, is_up)) = before.info.uptime.zip(after.info.uptime) else { return true };
    // Uptime is the difference of two whole seconds, so it may be off by one either way.
    let longest = after.received.saturating_duration_since(before.sent).as_secs() + 1;
    let shortest =
        after.sent.saturating_duration_since(before.received).as_secs().saturating_sub(1);
    // On one socket to Dragonfly, the earlier uptime may have been worked out from this client's clock.
    let aged_alike = (after.info.dragonfly && before.socket == after.socket && is_up > longest)
        || is_up.checked_sub(was_up).is_some_and(|by| (shortest..=longest + 1).contains(&by));
    // A replica that came back as a primary must not pass for one that was promoted. Either the
    // process is older than the earlier probe, or one connection has seen it in both roles, or its
    // id is too high to be one that a container gives out again at each start.
    let promoted = before.info.is_replica && !after.info.is_replica;
    let witnessed =
        is_up > longest || after.greeted_as_replica || after.info.process > Some(CONTAINER_PIDS);
    before.info.process == after.info.process && aged_alike && (witnessed || !promoted)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the probe history makes of a Dragonfly replica that claims to be a primary `after`
    /// seconds on.
    fn promotion(was_up: u64, after: u64, is_up: u64, greeted_as_replica: bool) -> News {
        let (address, start) = (Address::tcp("df.test", 1), Instant::now());
        let report = |is_replica, uptime, at| Report {
            info: ServerInfo {
                is_replica,
                dragonfly: true,
                process: Some(1),
                uptime: Some(uptime),
                replid: Some(Id::of(is_replica)),
                ..ServerInfo::default()
            },
            position: None,
            skipped_offsets: false,
            epoch: 0,
            sent: at,
            received: at,
            greeted_as_replica,
            socket: Id(1),
        };
        let mut probes = ProbeHistory::default();
        probes.record(&address, Ok(report(true, was_up, start)));
        probes.record(&address, Ok(report(false, is_up, start + Duration::from_secs(after))))
    }

    #[test]
    fn without_a_run_id_a_promotion_is_told_from_a_restart_by_age_or_by_the_connection() {
        assert_eq!(promotion(100, 1, 101, false), News::Changed);
        assert_eq!(promotion(100_000, 1, 99_990, false), News::Changed, "clocks drift");
        assert_eq!(promotion(100, 1, 0, false), News::Restarted);
        assert_eq!(promotion(100, 500, 499, false), News::Restarted);
        assert_eq!(promotion(0, 1, 1, false), News::Restarted);
        assert_eq!(promotion(0, 1, 1, true), News::Changed);
    }
}
