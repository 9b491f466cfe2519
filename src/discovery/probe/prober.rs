//! Probes servers side by side and keeps their answers in a probe history.
//!
//! A server that falls silent is waited for once. Later rounds go on without it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures::FutureExt;
use tokio::time::Instant;

use super::ask::{ProbeOptions, probe};
use super::history::{News, Presence, ProbeHistory, Report};
use crate::consistency::WriteStamps;
use crate::discovery::queries::{BRIEF_WAIT, Queries};
use crate::node::{Node, NodeRegistry};
use crate::{Address, Result};

pub(crate) struct Prober {
    registry: Arc<NodeRegistry>,
    /// Holding a node keeps its control connection open.
    contacts: HashMap<Address, (Arc<Node>, ProbeOptions)>,
    queries: Queries<(Result<Report>, ProbeOptions)>,

    /// Of the server that answered last, for judging those that never have.
    pub(crate) dial_time: Duration,
    pub(crate) probes: ProbeHistory,
    /// An answer has come that an election should look at.
    pub(crate) changed: bool,
    pub(crate) restarted: Vec<Address>,
    /// Probes are to leave out Dragonfly's offsets, which take a command of their own.
    pub(crate) skips_offsets: bool,
}

impl Prober {
    pub(crate) fn new(registry: &Arc<NodeRegistry>) -> Self {
        Self {
            registry: registry.clone(),
            contacts: HashMap::default(),
            queries: Queries::new(),

            dial_time: Duration::ZERO,
            probes: ProbeHistory::default(),
            changed: false,
            restarted: Vec::new(),
            skips_offsets: false,
        }
    }

    /// The node at `address`, which is held until [`retain`](Self::retain) lets it go.
    pub(crate) fn node(&mut self, address: &Address) -> &Arc<Node> {
        let contact = || (self.registry.node(address), ProbeOptions::default());
        &self.contacts.entry(address.clone()).or_insert_with(contact).0
    }

    /// Closes an epoch, probes `addresses` and returns when they have answered or are overdue.
    pub(crate) async fn ask(&mut self, addresses: &[Address]) {
        let epoch = self.registry.stamps().map_or(0, WriteStamps::close_epoch);
        let now = Instant::now();
        let (mut expected, mut hoped) = (HashSet::default(), HashSet::default());
        let mut deadline = now;
        for address in addresses {
            let was_well =
                matches!(self.probes.presence(address, now), None | Some(Presence::Answering));
            let is_new = !self.queries.is_open(address);
            if is_new {
                self.launch(address, epoch, now);
            }
            if was_well {
                deadline = deadline.max(self.probes.due(address).unwrap_or(now));
                expected.insert(address);
            } else if is_new {
                hoped.insert(address);
            }
        }
        while !expected.is_empty() || (!hoped.is_empty() && now.elapsed() < BRIEF_WAIT) {
            let until = if expected.is_empty() { now + BRIEF_WAIT } else { deadline };
            let Some((address, answer)) = self.queries.next_by(until).await else { break };
            expected.remove(&address);
            hoped.remove(&address);
            self.record(&address, answer);
        }
    }

    /// Probes `addresses` and does not wait. Their answers come as [stragglers](Self::straggler).
    pub(crate) fn start(&mut self, addresses: &[Address]) {
        for address in addresses {
            if !self.queries.is_open(address) {
                let epoch = self.registry.stamps().map_or(0, WriteStamps::close_epoch);
                self.launch(address, epoch, Instant::now());
            }
        }
    }

    /// Waits for an answer that no round is waiting for, and records all that have come.
    pub(crate) async fn straggler(&mut self) {
        let mut next = Some(self.queries.next().await);
        while let Some((address, answer)) = next {
            self.record(&address, answer);
            next = self.queries.next().now_or_never();
        }
    }

    /// Forgets every other address and lets its connections go.
    pub(crate) fn retain<'a>(&mut self, addresses: impl Iterator<Item = &'a Address>) {
        let wanted: HashSet<_> = addresses.collect();
        self.contacts.retain(|address, _| wanted.contains(address));
        self.probes.retain(|address| wanted.contains(address));
    }

    fn launch(&mut self, address: &Address, epoch: u64, now: Instant) {
        let (node, config) = (self.node(address).clone(), self.registry.config().clone());
        let (limit, dial_time) = (node.round_trip().stall_limit(), node.round_trip().dial_time());
        let dial_time = match dial_time {
            Duration::ZERO => self.dial_time,
            known => known,
        };
        self.probes.expect(address, now + limit + dial_time);
        let mut options = self.contacts[address].1.clone();
        options.skips_offsets = self.skips_offsets;
        self.queries.start(address, async move {
            (probe(&node, &config, epoch, &mut options).await, options)
        });
    }

    fn record(&mut self, address: &Address, (answer, options): (Result<Report>, ProbeOptions)) {
        let Some(contact) = self.contacts.get_mut(address) else { return };
        contact.1 = options;
        if answer.is_ok() {
            self.dial_time = contact.0.round_trip().dial_time();
        }
        let news = self.probes.record(address, answer);
        self.changed |= news != News::None;
        self.restarted.extend((news == News::Restarted).then(|| address.clone()));
    }
}
