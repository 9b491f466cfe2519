//! The discovery task: one loop that refreshes, fences and publishes.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::{broadcast, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::detect::{DeploymentKind, DiscoverySource};
use super::probe::{Presence, Prober};
use super::schedule::{RefreshReason, Schedule};
use crate::connection::runtime_is_gone;
use crate::consistency::{Assessment, Fences, LagTracker};
use crate::node::{NodeRegistry, Traffic};
use crate::topology::{Layout, LayoutUpdate, changes};
use crate::{Address, Error, ErrorKind, Health, Member, Result, Topology, TopologyEvent};

/// How long `connect` waits for replicas to show that they are in sync. Dragonfly sends small
/// writes on about 10 ms late.
const FIRST_CATCH_UP: Duration = Duration::from_millis(60);

pub(super) struct DiscoveryTask {
    registry: Arc<NodeRegistry>,
    source: DiscoverySource,
    prober: Prober,
    schedule: Schedule,
    fences: Fences,
    /// As of the last refresh, and whether users had sent nothing since the one before.
    traffic: Traffic,
    is_idle: bool,
    lag_tracker: Arc<Mutex<LagTracker>>,
    events: broadcast::Sender<TopologyEvent>,
    layout: Layout,
    /// The last assessment. Its topology routes like the published one.
    found: Assessment,
    /// Checks on primaries that were replaced.
    replaced_checks: JoinSet<()>,
}

impl DiscoveryTask {
    pub(super) fn new(
        registry: &Arc<NodeRegistry>,
        kind: DeploymentKind,
        lag_tracker: Arc<Mutex<LagTracker>>,
        events: broadcast::Sender<TopologyEvent>,
    ) -> Result<Self> {
        Ok(Self {
            registry: registry.clone(),
            source: DiscoverySource::new(registry, kind)?,
            prober: Prober::new(registry),
            schedule: Schedule::new(registry.config().scan_interval, Instant::now()),
            fences: Fences::new(Instant::now()),
            traffic: Traffic::default(),
            is_idle: false,
            lag_tracker,
            events,
            layout: Layout::default(),
            found: Assessment::default(),
            replaced_checks: JoinSet::new(),
        })
    }

    /// The first refresh, whose failure is the user's to see.
    pub(super) async fn begin(&mut self) -> Result<()> {
        self.refresh(false, true).await?;
        if self.verdict().is_err()
            && let Some(error) =
                self.prober.probes.failures().find(|error| error.is_misconfiguration())
        {
            return Err(error.clone());
        }
        let limit = Instant::now() + FIRST_CATCH_UP;
        while self.found.topology.members().any(|member| member.health == Health::Lagging)
            && let Some(at) =
                self.found.next_recheck().filter(|at| at.max(&Instant::now()) < &limit)
        {
            sleep_until(at).await;
            self.prober.ask(&self.found.take_rechecks(limit)).await;
            self.publish(false);
        }
        Ok(())
    }

    pub(super) async fn run(&mut self, mut refreshes: mpsc::Receiver<oneshot::Sender<Result<()>>>) {
        let registry = self.registry.clone();
        let (mut refresh_wanted, mut fence_wanted) = (false, false);
        let mut waiting: Vec<oneshot::Sender<_>> = Vec::new();
        loop {
            let published = registry.published();
            if registry.is_closed() {
                return;
            }
            if self.prober.changed {
                self.schedule.hurry();
            }
            refresh_wanted |= self.prober.changed;
            let refresh_at = self.schedule.next_refresh(refresh_wanted);
            let recheck_at = self.start_rechecks();
            tokio::select! {
                biased;
                () = sleep_until(refresh_at) => {
                    let outcome = self.refresh(refresh_wanted, !waiting.is_empty()).await;
                    let outcome = outcome.and_then(|()| self.verdict());
                    refresh_wanted = registry.has_stuck_calls();
                    // A caller that has gone needs no answer.
                    waiting.drain(..).for_each(|done| drop(done.send(outcome.clone())));
                }
                () = published => {}
                Some(done) = refreshes.recv() => {
                    waiting.push(done);
                    self.schedule.hurry();
                    refresh_wanted = true;
                }
                () = registry.refresh_requested(), if !refresh_wanted => refresh_wanted = true,
                () = self.source.changed() => {
                    self.schedule.hurry();
                    refresh_wanted = true;
                }
                () = self.prober.straggler() => self.publish(false),
                () = registry.fence_wanted(), if !fence_wanted && registry.stamps().is_some() => fence_wanted = true,
                () = sleep_until(self.fences.next), if fence_wanted => {
                    fence_wanted = false;
                    self.fence().await;
                }
                () = sleep_until(recheck_at.unwrap_or(refresh_at)), if recheck_at.is_some() => {}
                Some(_) = self.replaced_checks.join_next() => {}
            }
        }
    }

    async fn refresh(&mut self, wanted: bool, is_awaited: bool) -> Result<()> {
        let traffic = self.registry.table().traffic();
        let new = traffic.since(std::mem::replace(&mut self.traffic, traffic));
        self.is_idle = new == Traffic::default() && !is_awaited;
        self.prober.skips_offsets =
            !self.schedule.admit_offsets(self.is_idle, Instant::now()) && !is_awaited;
        let reason = match wanted {
            _ if self.schedule.is_repeating(Instant::now()) => RefreshReason::Repeat,
            true => RefreshReason::Doubt,
            false => RefreshReason::Routine,
        };
        let version = self.registry.table().version();
        let decision = self.source.refresh(&self.registry, &mut self.prober, reason).await;
        self.prober.skips_offsets = false;
        let has_news = std::mem::take(&mut self.prober.changed);
        let (settled, outcome) = match decision {
            Ok(LayoutUpdate { layout, settled }) => {
                self.layout = layout;
                (settled, Ok(()))
            }
            Err(error) => {
                self.layout.problem = Some(error.to_string());
                (false, Err(error))
            }
        };
        self.registry.set_rejection(outcome.clone().err().filter(Error::is_misconfiguration));
        self.publish(true);
        if has_news || version != self.registry.table().version() {
            self.schedule.hurry();
        }
        self.schedule.refreshed(settled, self.layout.addresses().count(), Instant::now());
        outcome
    }

    /// Whether every shard has a primary that answers.
    fn verdict(&self) -> Result<()> {
        let Topology { shards, problem, .. } = &self.found.topology;
        let serves = |primary: &Member| primary.health == Health::Fit;
        if !shards.is_empty()
            && shards.iter().all(|shard| shard.primary.as_ref().is_some_and(serves))
        {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Unavailable,
            problem.clone().unwrap_or("a primary does not answer".into()),
        ))
    }

    /// Takes the primaries' positions, if that is affordable. Their replicas are then behind, and
    /// so are asked next.
    async fn fence(&mut self) {
        let shards = self.found.topology.shards.iter();
        let shards = shards.filter(|it| it.replicas.iter().any(|it| it.health == Health::Fit));
        let primaries =
            Vec::from_iter(shards.flat_map(|it| &it.primary).map(|it| it.address.clone()));
        self.is_idle = false;
        if self.fences.afford(primaries.len(), self.registry.table().traffic(), Instant::now()) {
            self.prober.ask(&primaries).await;
            self.publish(false);
        }
    }

    /// Asks again the replicas that are behind and due, and says when the next will be. An idle
    /// client leaves that to the next refresh, unless one is waiting to be let back in.
    fn start_rechecks(&mut self) -> Option<Instant> {
        let is_lagging = |member: &Member| member.health == Health::Lagging;
        if self.is_idle && !self.found.topology.members().any(is_lagging) {
            return None;
        }
        self.prober.start(&self.found.take_rechecks(Instant::now()));
        self.found.next_recheck()
    }

    /// Assesses the latest answers. The routing table is replaced after a refresh, or if it would route
    /// differently.
    fn publish(&mut self, refreshed: bool) {
        let found =
            self.lag_tracker.lock().assess(&self.layout, &self.prober.probes, Instant::now());
        let before = std::mem::replace(&mut self.found, found).topology;
        let Assessment { topology, fresh_through, .. } = &self.found;
        let route = |member: &Member| (member.address.clone(), member.identity, member.health);
        let rerouted = !before.members().map(route).eq(topology.members().map(route));
        // What one process had reached must not be credited to another, nor to another role.
        let replicas = || fresh_through.iter().filter(|_| self.registry.stamps().is_some());
        if rerouted {
            let unchanged: HashSet<_> = before.members().map(route).collect();
            let changed = topology.members().filter(|member| !unchanged.contains(&route(member)));
            let changed: HashSet<_> = changed.map(|member| &member.address).collect();
            for (address, &epoch) in replicas() {
                let node = self.registry.node(address);
                node.set_fresh_through(if changed.contains(address) {
                    0
                } else {
                    epoch.min(node.fresh_through())
                });
            }
        }
        let mut events: Vec<_> =
            self.prober.restarted.drain(..).map(TopologyEvent::Restarted).collect();
        if refreshed || rerouted {
            for address in replaced(&before, topology) {
                let node = self.registry.node(address);
                let limit = node.round_trip().stall_limit();
                let is_overdue =
                    self.prober.probes.presence(address, Instant::now()) == Some(Presence::Silent);
                // A probe would be answered by the successor, where that has taken the address.
                let mut primaries = topology.shards.iter().flat_map(|shard| &shard.primary);
                let is_supplanted = primaries.any(|primary| primary.address == *address);
                // One that answers will refuse the calls it holds, and those are then safe to resend.
                self.replaced_checks.spawn(async move {
                    if is_overdue || is_supplanted || node.probe(&[&["PING"]], limit).await.is_err()
                    {
                        node.sever();
                    }
                });
            }
            self.registry.publish(topology.clone());
            events.extend(changes(&before, topology));
        }
        replicas()
            .for_each(|(address, &epoch)| self.registry.node(address).set_fresh_through(epoch));
        for event in events {
            match event {
                TopologyEvent::Problem(Some(_)) | TopologyEvent::Restarted(_) => {
                    tracing::warn!("{event}")
                }
                TopologyEvent::PrimaryChanged { .. } => tracing::info!("{event}"),
                _ => tracing::debug!("{event}"),
            }
            // Sending fails only when nobody is listening.
            drop(self.events.send(event));
        }
    }
}

/// Unless the client is going too, the runtime has shut down, and nothing will be found any more.
impl Drop for DiscoveryTask {
    fn drop(&mut self) {
        self.registry.set_rejection(Some(runtime_is_gone()));
    }
}

/// The primaries of `before` that are not primaries in `after`, or are other processes there.
fn replaced<'a>(before: &'a Topology, after: &Topology) -> Vec<&'a Address> {
    fn primaries(topology: &Topology) -> impl Iterator<Item = &Member> {
        topology.shards.iter().filter_map(|shard| shard.primary.as_ref())
    }
    let staying: HashSet<_> = primaries(after).map(|it| (&it.address, it.identity)).collect();
    let gone = primaries(before).filter(|it| !staying.contains(&(&it.address, it.identity)));
    gone.map(|it| &it.address).collect()
}
