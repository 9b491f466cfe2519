//! What the sentinels say, and whose word counts.
//!
//! The smallest ACL does not let a sentinel tell its own id, so one is known by the primary that it
//! watches, and from then on by its socket. Among ours, the answer with the highest configuration
//! epoch counts, and among equals the one that changed last.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::Address;
use crate::discovery::replication::CurrentPrimary;
use crate::discovery::trust::{FORGET_AFTER, Trust};
use crate::topology::Id;

/// How long an answer outranks those with a lower epoch, which sentinels that were reset give.
const ANSWER_LASTS: Duration = Duration::from_secs(10);

/// How long writes wait for a promotion, which a sentinel sees within a second unless it fails.
const PROMOTION_LASTS: Duration = Duration::from_secs(3);

/// One sentinel's answer about the service.
#[derive(Clone, Debug)]
pub(crate) struct SentinelReport {
    /// Stands for the socket that carried it.
    pub(crate) socket: Id,
    pub(crate) epoch: u64,
    pub(crate) primary: Address,
    /// The process that the sentinel last found at that address, and whether it answers there now.
    pub(crate) run_id: Option<Id>,
    pub(crate) is_up: bool,
    /// It leads a failover, and has yet to name the replica that it promotes.
    pub(crate) is_promoting: bool,
}

#[derive(Default)]
pub(crate) struct Opinions {
    by_sentinel: BTreeMap<Address, Opinion>,
    /// The primary, according to our sentinels. When none answers, the last answer stands.
    pub(crate) named: Option<Address>,
}

struct Opinion {
    report: SentinelReport,
    heard: Instant,
    /// When the sentinel was seen to change its mind.
    changed: Option<Instant>,
    promoting_since: Option<Instant>,
    is_ours: bool,
    /// It answered the last question.
    answers: bool,
}

impl SentinelReport {
    pub(crate) fn ids(&self) -> Vec<Id> {
        self.run_id.into_iter().chain([self.socket]).collect()
    }

    fn names(&self, CurrentPrimary { node, report, .. }: &CurrentPrimary) -> bool {
        self.primary == node.address
            && self.run_id.zip(report.info.run_id).is_none_or(|(watched, ours)| watched == ours)
    }
}

impl Opinions {
    /// Records an answer, or the lack of one.
    pub(crate) fn record(&mut self, from: &Address, report: Option<SentinelReport>, now: Instant) {
        let Some(report) = report else {
            self.by_sentinel.get_mut(from).into_iter().for_each(|it| it.answers = false);
            return;
        };
        let before = self.by_sentinel.get(from).filter(|was| was.report.socket == report.socket);
        let changed = before.and_then(|was| {
            if was.report.primary == report.primary { was.changed } else { Some(now) }
        });
        let promoting_since =
            report.is_promoting.then(|| before.and_then(|was| was.promoting_since).unwrap_or(now));
        let opinion =
            Opinion { report, heard: now, changed, promoting_since, is_ours: false, answers: true };
        self.by_sentinel.insert(from.clone(), opinion);
    }

    /// Works out which sentinels are ours, and whom they name.
    pub(crate) fn weigh(
        &mut self,
        trust: &mut Trust,
        current: Option<&CurrentPrimary>,
        now: Instant,
    ) {
        let age = |opinion: &Opinion| now.saturating_duration_since(opinion.heard);
        self.by_sentinel.retain(|_, opinion| age(opinion) < FORGET_AFTER);
        // A primary that shows no run id, as without INFO, leaves only the seeds' addresses to go by.
        let is_anonymous = current.is_some_and(|it| it.report.info.run_id.is_none());
        for (address, opinion) in &mut self.by_sentinel {
            let report = &opinion.report;
            opinion.is_ours = !trust.is_established()
                || trust.knows(&report.ids())
                || (is_anonymous && trust.is_seed(address))
                || current.is_some_and(|current| report.names(current));
            trust.extend(opinion.is_ours.then_some(report.socket), now);
        }
        let ours = self.by_sentinel.values().filter(|it| it.is_ours && age(it) < ANSWER_LASTS);
        let is_named = |it: &Opinion| self.named.as_ref() == Some(&it.report.primary);
        if let Some(best) = ours.max_by_key(|it| (it.report.epoch, it.changed, is_named(it))) {
            self.named = Some(best.report.primary.clone());
        }
    }

    pub(crate) fn is_ours(&self, sentinel: &Address) -> bool {
        self.by_sentinel.get(sentinel).is_some_and(|opinion| opinion.is_ours)
    }

    /// Whether a replica is being promoted in the named primary's place. What that primary takes from
    /// now on is lost, however well it works.
    pub(crate) fn are_promoting(&self, now: Instant) -> bool {
        let ours = self.by_sentinel.values().filter(|it| it.is_ours && it.answers);
        let ours = ours.filter(|it| self.named.as_ref() == Some(&it.report.primary));
        ours.filter_map(|it| it.promoting_since).any(|since| now < since + PROMOTION_LASTS)
    }

    /// Whether any of our sentinels answers.
    pub(crate) fn are_present(&self) -> bool {
        self.by_sentinel.values().any(|opinion| opinion.is_ours && opinion.answers)
    }

    /// The ids that each other sentinel shows, if its primary is up.
    pub(crate) fn strangers(&self) -> impl Iterator<Item = Vec<Id>> {
        let strangers = self.by_sentinel.values().filter(|it| !it.is_ours && it.answers);
        strangers.filter(|it| it.report.is_up).map(|it| it.report.ids())
    }
}
