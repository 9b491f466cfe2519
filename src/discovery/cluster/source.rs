//! Refreshes a cluster: takes the slot map from one node, and turns to others only when that node is
//! silent or its map is in doubt. Nodes that nothing needs are never dialled.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use super::ask::{LastReplies, SlotsReply, ask};
use super::state::ClusterState;
use crate::connection::stranger;
use crate::discovery::probe::Prober;
use crate::discovery::queries::{HEDGE, Queries, unreachable};
use crate::discovery::schedule::RefreshReason::{self, Doubt, Repeat, Routine};
use crate::node::{Node, NodeRegistry};
use crate::topology::{Layout, LayoutMember, LayoutUpdate, Review, SlotMap};
use crate::{Address, Result, slot};

/// The most nodes that one refresh asks, and the most maps that it compares.
const MAX_ASKED: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const MAX_OPINIONS: usize = 3;

/// Of the refreshes that errors ask for, one in this many starts with another node, in case the usual
/// one is out of touch and does not know it.
const SECOND_OPINION_EVERY: u32 = 4;

/// How often refreshes move on to other seeds and unused nodes while no map is to be had.
const ROTATE_EVERY: Duration = Duration::from_millis(250);

/// While nothing looks wrong, CLUSTER INFO is asked in one of this many scans.
const SCANS_PER_INFO: u32 = 10;

const BLIND: &str = "CLUSTER SLOTS is refused, so slots are learned from redirects, replicas are not \
                     read from, and commands for all keys are refused";

pub(crate) struct ClusterSource {
    registry: Arc<NodeRegistry>,
    state: ClusterState,
    /// The node that gave the last map, and how long it took.
    informant: Address,
    round_trip: Duration,
    queries: Queries<Result<SlotsReply>>,
    /// Questions that no refresh waits for, which only show whose an address is.
    checks: Queries<Result<SlotsReply>>,
    last_replies: LastReplies,
    /// When every node was last probed.
    probed: Instant,
    /// Where the choice among seeds and among other nodes starts, and when that last moved.
    rotation: (usize, Instant),
    wanted_refreshes: u32,
    /// The servers refuse CLUSTER SLOTS, so the map is what redirects have taught.
    blind: bool,
}

impl ClusterSource {
    pub(crate) fn new(registry: &Arc<NodeRegistry>, seed: Address, round_trip: Duration) -> Self {
        Self {
            registry: registry.clone(),
            state: ClusterState::new(&registry.config().seeds),
            informant: seed,
            round_trip,
            queries: Queries::new(),
            checks: Queries::new(),
            last_replies: LastReplies::new(MAX_ASKED),
            probed: Instant::now(),
            rotation: (fastrand::usize(..1 << 16), Instant::now()),
            wanted_refreshes: 0,
            blind: false,
        }
    }

    pub(crate) async fn refresh(
        &mut self,
        prober: &mut Prober,
        reason: RefreshReason,
    ) -> Result<LayoutUpdate> {
        self.wanted_refreshes = self.wanted_refreshes.wrapping_add((reason != Routine).into());
        self.spread_questions();
        let owners_before: HashSet<_> =
            self.state.map.owners().map(|(owner, _)| owner.clone()).collect();
        while let Some((from, answer)) = self.checks.next_by(Instant::now()).await {
            let map = answer.as_ref().ok().and_then(SlotsReply::map);
            if self.state.note(&from, map, Instant::now()) {
                self.informant = from;
            }
        }
        let mut fetched = self.fetch(prober, reason).await;
        if self.state.map.shards.is_empty() && !owners_before.is_empty() {
            // The client has moved to another cluster.
            fetched = self.fetch(prober, Routine).await;
        }
        let map = &self.state.map;
        let problem = match fetched {
            Err(error) if map.shards.is_empty() => return Err(error),
            Err(error) => Some(format!("the slot map may be out of date: {error}")),
            Ok(()) if self.blind => Some(BLIND.into()),
            Ok(()) => match usize::from(slot::COUNT) - map.covered() {
                0 => self
                    .state
                    .is_doubted()
                    .then(|| "the cluster is down, or its nodes disagree about the slots".into()),
                missing => Some(format!("{missing} slots are assigned to no node")),
            },
        };
        let ids = self.state.ids();
        let layout = Layout {
            clustered: true,
            identity: ids.identity,
            partial: self.blind,
            shards: map.shards.clone(),
            problem,
        };
        self.registry.connector().dialer.expect_cluster(ids);
        self.check_addresses(owners_before.is_empty());
        let config = self.registry.config();
        prober.retain(layout.addresses().chain(&config.seeds).chain([&self.informant]));
        // A new primary is published without waiting for the probes. The next refresh makes them.
        let hurried = !owners_before.is_empty()
            && self.state.map.owners().any(|(owner, _)| !owners_before.contains(owner));
        let is_due = reason != Repeat
            || self.probed.elapsed() >= config.scan_interval
            || self.registry.table().targets().any(|it| it.node.is_excluded() && !it.leads);
        if config.reads_replicas() && !hurried && is_due {
            self.probed = Instant::now();
            prober.ask(&layout.addresses().cloned().collect::<Vec<_>>()).await;
        }
        let table = self.registry.table();
        let mut primaries = table.shards().iter().filter_map(|shard| shard.primary.as_ref());
        let settled =
            !hurried && !self.state.is_doubted() && primaries.all(|it| it.node.is_responsive());
        Ok(LayoutUpdate { layout, settled })
    }

    /// A client that probes every node is connected to them all, and asks any for the map.
    fn spread_questions(&mut self) {
        let table = self.registry.table();
        let is_ready = |node: &&Arc<Node>| {
            node.is_responsive() && node.is_connected() && !self.queries.is_open(node.address())
        };
        if self.registry.config().reads_replicas() && !self.blind {
            let ready: Vec<_> = table.targets().map(|it| &it.node).filter(is_ready).collect();
            fastrand::choice(ready)
                .into_iter()
                .for_each(|node| self.informant = node.address().clone());
        }
    }

    fn ask(
        &self,
        node: Arc<Node>,
        reason: RefreshReason,
    ) -> impl Future<Output = Result<SlotsReply>> + use<> {
        let config = self.registry.config().clone();
        let max_age = match reason {
            Routine if !self.state.is_doubted() => {
                config.scan_interval.saturating_mul(SCANS_PER_INFO)
            }
            Routine | Repeat => config.scan_interval,
            Doubt => Duration::ZERO,
        };
        ask(node, config, self.last_replies.clone(), max_age)
    }

    /// Asks, on the `first` refresh, which cluster the seeds outside the map lead to, and on every
    /// refresh whether a cluster that was left has returned.
    fn check_addresses(&mut self, first: bool) {
        let former = fastrand::choice(self.state.former_nodes());
        let is_in_doubt = |seed: &&Address| {
            former.is_some()
                || (first
                    && **seed != self.informant
                    && !self.state.map.addresses().any(|member| member == *seed))
        };
        for address in self.registry.config().seeds.iter().filter(is_in_doubt).chain(former) {
            let question = self.ask(self.registry.node(address), Doubt);
            self.checks.start(address, question);
        }
    }

    /// Brings the map up to date. Fails when none of our nodes gave one.
    async fn fetch(&mut self, prober: &mut Prober, reason: RefreshReason) -> Result<()> {
        let second_opinion =
            reason != Routine && self.wanted_refreshes.is_multiple_of(SECOND_OPINION_EVERY);
        let mut queue = VecDeque::from_iter((!second_opinion).then(|| self.informant.clone()));
        let (mut asked, mut failures) = (HashSet::default(), Vec::new());
        let mut widened = false;
        while self.state.opinions() < MAX_OPINIONS {
            if queue.is_empty() && !std::mem::replace(&mut widened, true) {
                queue = self.alternatives();
            }
            let answer = match queue.pop_front().filter(|_| asked.len() < MAX_ASKED.get()) {
                Some(address)
                    if self.queries.is_open(&address) || !asked.insert(address.clone()) =>
                {
                    continue;
                }
                Some(address) => {
                    let question = self.ask(prober.node(&address).clone(), reason);
                    self.queries.start(&address, question);
                    let Some(answer) =
                        self.queries.next_by(Instant::now() + HEDGE + self.round_trip * 4).await
                    else {
                        continue;
                    };
                    answer
                }
                None if self.state.map.shards.is_empty()
                    && self.state.opinions() == 0
                    && !self.queries.is_idle() =>
                {
                    self.queries.next().await
                }
                None => match self.queries.next_by(Instant::now()).await {
                    Some(answer) => answer,
                    None => break,
                },
            };
            match answer {
                (from, Ok(SlotsReply::Map(offer, round_trip))) => {
                    match self.state.offer(&from, offer, Instant::now()) {
                        Review::Adopt => {
                            // An answer that an earlier refresh gave up on says nothing of the link.
                            self.round_trip = round_trip.min(self.round_trip * 2 + HEDGE / 4);
                            (self.informant, self.blind) = (from, false);
                            return Ok(());
                        }
                        Review::Confirm(gainer) => queue.push_front(gainer),
                        Review::Doubt => {}
                        Review::Stranger => failures.push(stranger().with_node(&from)),
                    }
                }
                (from, Ok(SlotsReply::Refused)) if self.blind || self.is_new() => {
                    self.learn_from_redirects(from);
                    return Ok(());
                }
                (from, answer) => {
                    self.state.note(&from, None, Instant::now());
                    failures.extend(answer.err());
                }
            }
        }
        let answered = self.state.opinions() > 0;
        self.rotate(prober, answered);
        match self.state.conclude(Instant::now()) {
            Some(informant) => (self.informant, self.blind) = (informant, false),
            None if answered => {}
            None => return Err(unreachable("node", failures)),
        }
        Ok(())
    }

    /// Whether there has never been a map.
    fn is_new(&self) -> bool {
        self.registry.table().shards().is_empty()
    }

    /// Moves on to other seeds and nodes, after a refresh that settled nothing. While some of ours
    /// have `answered`, there is less of a hurry.
    fn rotate(&mut self, prober: &mut Prober, answered: bool) {
        let now = Instant::now();
        if now - self.rotation.1 >= ROTATE_EVERY * if answered { 8 } else { 1 } {
            // Their names may lead to other servers by now.
            let is_member = |seed: &Address| self.state.map.addresses().any(|it| it == seed);
            let doubtful = self.some_seeds().filter(|seed| !(answered && is_member(seed)));
            doubtful.for_each(|seed| prober.node(seed).redial_control());
            self.rotation = (self.rotation.0 + 1, now);
        }
    }

    fn some_seeds(&self) -> impl Iterator<Item = &Address> {
        let seeds = &self.registry.config().seeds;
        seeds.iter().cycle().skip(self.rotation.0 * 3 % seeds.len().max(1)).take(seeds.len().min(3))
    }

    /// Whom else to ask: a connected node, some seeds, other connected nodes and then the rest.
    fn alternatives(&self) -> VecDeque<Address> {
        let table = self.registry.table();
        let mut nodes: Vec<_> = table.targets().map(|server| &server.node).collect();
        let start = self.rotation.0 % nodes.len().max(1);
        nodes.rotate_left(start);
        nodes.retain(|node| {
            *node.address() != self.informant && !self.queries.is_open(node.address())
        });
        nodes.sort_by_cached_key(|node| (!node.is_responsive(), !node.is_connected()));
        let connected = usize::from(nodes.first().is_some_and(|node| node.is_connected()));
        let mut nodes = nodes.into_iter().map(|node| node.address()).take(MAX_ASKED.get());
        let mut queue: VecDeque<_> = nodes.by_ref().take(connected).cloned().collect();
        queue.extend([&self.informant].into_iter().chain(self.some_seeds()).chain(nodes).cloned());
        queue
    }

    /// Keeps what redirects have taught, and gives the other slots to `from`, which will redirect.
    fn learn_from_redirects(&mut self, from: Address) {
        self.blind = true;
        let table = self.registry.table();
        let owner = |slot| {
            let node = table
                .primary(slot)
                .map(|primary| &primary.node)
                .filter(|node| node.is_responsive());
            (
                slot..=slot,
                vec![Some(LayoutMember::new(node.map_or(&from, |node| node.address()).clone()))],
            )
        };
        let map = SlotMap::of_ranges((0..slot::COUNT).map(owner).collect());
        self.state.assume(map.unwrap_or_default());
        self.informant = from;
    }
}
