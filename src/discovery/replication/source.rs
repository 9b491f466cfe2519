//! Refreshes a replication group: asks every known address, follows what they announce, and holds the
//! election.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::crawl::crawl;
use super::decide::decide_layout;
use super::group::ReplicationGroup;
use crate::discovery::probe::{ProbeHistory, Prober, locate};
use crate::discovery::sentinel::Sentinels;
use crate::discovery::trust::LONG_ABSENCE;
use crate::node::NodeRegistry;
use crate::time::Backoff;
use crate::topology::LayoutUpdate;
use crate::{Address, Config, Result};

pub(crate) struct ReplicationSource {
    config: Arc<Config>,
    group: ReplicationGroup,
    sentinels: Option<Sentinels>,
    /// The addresses that the user gave for the servers themselves.
    seeds: Vec<Address>,
    /// When to redial the seeds next. The gap grows while the group stays unsettled.
    redial_after: Instant,
    redial_gap: Duration,
    /// The same for seeds that answer as the group's replicas.
    redial_all_after: Instant,
}

impl ReplicationSource {
    pub(crate) fn new(registry: &NodeRegistry) -> Result<Self> {
        let (config, now) = (registry.config().clone(), Instant::now());
        let sentinels =
            config.sentinel.as_ref().map(|it| Sentinels::new(&config, &it.service)).transpose()?;
        let seeds = if sentinels.is_some() { Vec::new() } else { config.seeds.clone() };
        let group =
            ReplicationGroup::new(&config.seeds, sentinels.is_some(), &config.replicas, now);
        Ok(Self {
            config,
            group,
            sentinels,
            seeds,
            redial_after: now,
            redial_all_after: now + LONG_ABSENCE,
            redial_gap: Backoff::SERVER.longest,
        })
    }

    pub(crate) async fn refresh(&mut self, prober: &mut Prober) -> Result<LayoutUpdate> {
        if let Some(sentinels) = &mut self.sentinels {
            sentinels.poll(&mut self.group).await?;
            if prober.dial_time.is_zero() {
                prober.dial_time = sentinels.dial_time();
            }
        }
        let mut wave: Vec<_> = self.group.addresses().cloned().collect();
        while !wave.is_empty() {
            prober.ask(&wave).await;
            wave = crawl(&mut self.group, &prober.probes, Instant::now(), |from, to| {
                locate(&self.config, from, to)
            });
        }
        let now = Instant::now();
        let decision = decide_layout(&mut self.group, &prober.probes, now);
        prober.retain(self.group.addresses());
        if decision.settled {
            (self.redial_gap, self.redial_all_after) =
                (Backoff::SERVER.longest, now + LONG_ABSENCE);
        } else if now >= self.redial_after {
            self.redial_after = now + self.redial_gap;
            self.redial_gap = Backoff::IDLE.longest.min(self.redial_gap * 9 / 8);
            let all = now >= self.redial_all_after;
            if all {
                self.redial_all_after = now + LONG_ABSENCE;
            }
            // A name or a proxy may lead elsewhere by now, which only a new connection shows.
            for seed in &self.seeds {
                if all || !is_in_place(seed, &prober.probes, now) {
                    prober.node(seed).redial_control();
                }
            }
        }
        Ok(decision)
    }

    pub(crate) async fn changed(&mut self) {
        match &mut self.sentinels {
            Some(sentinels) => sentinels.changed(&mut self.group).await,
            None => pending().await,
        }
    }
}

/// Whether `seed` answers as the replica of a server that the client has been able to reach. It will
/// then name the next primary by itself.
fn is_in_place(seed: &Address, probes: &ProbeHistory, now: Instant) -> bool {
    let upstream = probes.current(seed, now).and_then(|seen| seen.report.info.upstream.as_ref());
    upstream.is_some_and(|upstream| upstream != seed && probes.last(upstream).is_some())
}
