//! Scans a cluster: takes the slot map from one node, and turns to others only when that node is
//! silent or its map is in doubt. Nodes that nothing needs are never dialled.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{
    calls::Calls,
    finder::{HEDGE, unreachable},
    survey::Survey,
};
use crate::{
    Address, Error, ErrorKind, Result, connection,
    node::{Fleet, Node},
    resp, slot,
    topology::{ClusterState, Decision, Layout, Review, Seat, SlotMap},
};

/// The most nodes that one scan asks, and the most maps that it compares.
const MAX_ASKED: usize = 8;
const MAX_OPINIONS: usize = 3;

/// Of the scans that errors ask for, one in this many starts with another node, in case the usual
/// one is out of touch and does not know it.
const SECOND_OPINION_EVERY: u32 = 4;

/// How often scans move on to other seeds and unused nodes while no map is to be had.
const ROTATE_EVERY: Duration = Duration::from_millis(250);

const BLIND: &str = "CLUSTER SLOTS is refused, so slots are learned from redirects, replicas are not \
                     read from, and commands for all keys are refused";

pub(super) struct ClusterFinder {
    fleet: Arc<Fleet>,
    state: ClusterState,
    /// The node that gave the last map, and how long it took.
    informant: Address,
    round_trip: Duration,
    calls: Calls<Result<Offer>>,
    /// Questions that no scan waits for, which only show whose an address is.
    checks: Calls<Result<Offer>>,
    /// Where the choice among seeds and among other nodes starts, and when that last moved.
    rotation: (usize, Instant),
    wanted_scans: u32,
    /// The servers refuse CLUSTER SLOTS, so the map is what redirects have taught.
    blind: bool,
}

enum Offer {
    Map(SlotMap, Duration),
    Refused,
}

impl Offer {
    fn map(&self) -> Option<&SlotMap> {
        match self {
            Self::Map(map, _) => Some(map),
            Self::Refused => None,
        }
    }
}

impl ClusterFinder {
    pub(super) fn new(fleet: &Arc<Fleet>, seed: Address, round_trip: Duration) -> Self {
        Self {
            fleet: fleet.clone(),
            state: ClusterState::new(&fleet.config().seeds),
            informant: seed,
            round_trip,
            calls: Calls::new(),
            checks: Calls::new(),
            rotation: (fastrand::usize(..1 << 16), Instant::now()),
            wanted_scans: 0,
            blind: false,
        }
    }

    pub(super) async fn scan(&mut self, survey: &mut Survey, wanted: bool) -> Result<Decision> {
        self.wanted_scans = self.wanted_scans.wrapping_add(wanted.into());
        let owners_before: HashSet<_> =
            self.state.map.owners().map(|(owner, _)| owner.clone()).collect();
        while let Some((from, answer)) = self.checks.next_by(Instant::now()).await {
            if self.state.note(&from, answer.as_ref().ok().and_then(Offer::map), Instant::now()) {
                self.informant = from;
            }
        }
        let mut fetched = self.fetch(survey, wanted).await;
        if self.state.map.shards.is_empty() && !owners_before.is_empty() {
            // The client has moved to another cluster.
            fetched = self.fetch(survey, false).await;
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
        self.fleet.origin().dialer.expect_cluster(ids);
        self.check_addresses(owners_before.is_empty());
        let config = self.fleet.config();
        survey.retain(layout.addresses().chain(&config.seeds).chain([&self.informant]));
        // A new primary is published without waiting for the probes. The next scan makes them.
        let hurried = !owners_before.is_empty()
            && self.state.map.owners().any(|(owner, _)| !owners_before.contains(owner));
        if self.fleet.reads_replicas() && !hurried {
            survey.ask(&layout.addresses().cloned().collect::<Vec<_>>()).await;
        }
        let view = self.fleet.view();
        let mut primaries = view.shards().iter().filter_map(|shard| shard.primary.as_ref());
        let settled =
            !hurried && !self.state.is_doubted() && primaries.all(|it| it.node.is_responsive());
        Ok(Decision { layout, settled })
    }

    /// Asks, on the `first` scan, which cluster the seeds outside the map lead to, and on every
    /// scan whether a cluster that was left has returned.
    fn check_addresses(&mut self, first: bool) {
        let former = fastrand::choice(self.state.former_nodes());
        let is_in_doubt = |seed: &&Address| {
            former.is_some()
                || (first
                    && **seed != self.informant
                    && !self.state.map.addresses().any(|member| member == *seed))
        };
        for address in self.fleet.config().seeds.iter().filter(is_in_doubt).chain(former) {
            self.checks.start(address, ask(self.fleet.clone(), self.fleet.node(address)));
        }
    }

    /// Brings the map up to date. Fails when none of our nodes gave one.
    async fn fetch(&mut self, survey: &mut Survey, wanted: bool) -> Result<()> {
        let second_opinion = wanted && self.wanted_scans.is_multiple_of(SECOND_OPINION_EVERY);
        let mut queue = VecDeque::from_iter((!second_opinion).then(|| self.informant.clone()));
        let (mut asked, mut failures) = (HashSet::default(), Vec::new());
        let mut widened = false;
        while self.state.opinions() < MAX_OPINIONS {
            if queue.is_empty() && !std::mem::replace(&mut widened, true) {
                queue = self.alternatives();
            }
            let answer = match queue.pop_front().filter(|_| asked.len() < MAX_ASKED) {
                Some(address) if self.calls.is_open(&address) || !asked.insert(address.clone()) => {
                    continue;
                }
                Some(address) => {
                    self.calls
                        .start(&address, ask(self.fleet.clone(), survey.node(&address).clone()));
                    survey.commands += 2;
                    let Some(answer) =
                        self.calls.next_by(Instant::now() + HEDGE + self.round_trip * 4).await
                    else {
                        continue;
                    };
                    answer
                }
                None if self.state.map.shards.is_empty()
                    && self.state.opinions() == 0
                    && !self.calls.is_idle() =>
                {
                    self.calls.next().await
                }
                None => match self.calls.next_by(Instant::now()).await {
                    Some(answer) => answer,
                    None => break,
                },
            };
            match answer {
                (from, Ok(Offer::Map(offer, round_trip))) => {
                    match self.state.offer(&from, offer, Instant::now()) {
                        Review::Adopt => {
                            // An answer that an earlier scan gave up on says nothing of the link.
                            self.round_trip = round_trip.min(self.round_trip * 2 + HEDGE / 4);
                            (self.informant, self.blind) = (from, false);
                            return Ok(());
                        }
                        Review::Confirm(gainer) => queue.push_front(gainer),
                        Review::Doubt => {}
                        Review::Stranger => failures.push(connection::stranger().with_node(&from)),
                    }
                }
                (from, Ok(Offer::Refused)) if self.blind || self.is_new() => {
                    self.learn_from_redirects(from);
                    return Ok(());
                }
                (from, answer) => {
                    self.state.note(&from, None, Instant::now());
                    failures.extend(answer.err());
                }
            }
        }
        self.rotate(survey);
        let answered = self.state.opinions() > 0;
        match self.state.conclude(Instant::now()) {
            Some(informant) => (self.informant, self.blind) = (informant, false),
            None if answered => {}
            None => return Err(unreachable("node", failures)),
        }
        Ok(())
    }

    /// Whether there has never been a map.
    fn is_new(&self) -> bool {
        self.fleet.view().shards().is_empty()
    }

    /// Moves on to other seeds and nodes, after a scan that settled nothing.
    fn rotate(&mut self, survey: &mut Survey) {
        let now = Instant::now();
        if now - self.rotation.1 >= ROTATE_EVERY {
            // Their names may lead to other servers by now.
            self.some_seeds().for_each(|seed| survey.node(seed).redial_control());
            self.rotation = (self.rotation.0 + 1, now);
        }
    }

    fn some_seeds(&self) -> impl Iterator<Item = &Address> {
        let seeds = &self.fleet.config().seeds;
        seeds.iter().cycle().skip(self.rotation.0 * 3 % seeds.len().max(1)).take(seeds.len().min(3))
    }

    /// Whom else to ask: a connected node, some seeds, other connected nodes and then the rest.
    fn alternatives(&self) -> VecDeque<Address> {
        let view = self.fleet.view();
        let mut nodes: Vec<_> = view.servers().map(|server| &server.node).collect();
        let start = self.rotation.0 % nodes.len().max(1);
        nodes.rotate_left(start);
        nodes.retain(|node| {
            *node.address() != self.informant && !self.calls.is_open(node.address())
        });
        nodes.sort_by_cached_key(|node| (!node.is_responsive(), !node.is_connected()));
        let connected = usize::from(nodes.first().is_some_and(|node| node.is_connected()));
        let mut nodes = nodes.into_iter().map(|node| node.address()).take(MAX_ASKED);
        let mut queue: VecDeque<_> = nodes.by_ref().take(connected).cloned().collect();
        queue.extend([&self.informant].into_iter().chain(self.some_seeds()).chain(nodes).cloned());
        queue
    }

    /// Keeps what redirects have taught, and gives the other slots to `from`, which will redirect.
    fn learn_from_redirects(&mut self, from: Address) {
        self.blind = true;
        let view = self.fleet.view();
        let owner = |slot| {
            let node =
                view.primary(slot).map(|primary| &primary.node).filter(|node| node.is_responsive());
            (slot..=slot, vec![Some(Seat::new(node.map_or(&from, |node| node.address()).clone()))])
        };
        let map = SlotMap::of_ranges((0..slot::COUNT).map(owner).collect());
        self.state.assume(map.unwrap_or_default());
        self.informant = from;
    }
}

async fn ask(fleet: Arc<Fleet>, node: Arc<Node>) -> Result<Offer> {
    let (config, from) = (fleet.config(), node.address());
    node.greeting().await?;
    let sent = Instant::now();
    // The epoch is asked first, so the map is never older than it.
    let replies =
        node.probe(&[&["CLUSTER", "INFO"], &["CLUSTER", "SLOTS"]], config.connect_timeout).await?;
    let says = |text: &[u8], words: &str| memchr::memmem::find(text, words.as_bytes()).is_some();
    let map = match resp::error_text(&replies[1]) {
        None => SlotMap::parse(&replies[1], &replies[0], from, |announced| {
            config.map_address(announced)
        }),
        Some(text) if says(text, "not yet configured") => Ok(SlotMap::default()),
        Some(text) if says(text, "NOPERM") || says(text, "unknown command") => {
            return Ok(Offer::Refused);
        }
        Some(text) if says(text, "disabled") => Err(Error::new(ErrorKind::Config, NOT_A_CLUSTER)),
        Some(text) => Err(Error::from_server(text)),
    };
    let map = map.map_err(|error| error.with_command("CLUSTER SLOTS").with_node(from))?;
    Ok(Offer::Map(map, sent.elapsed()))
}

pub(super) const NOT_A_CLUSTER: &str =
    "this server is not part of a cluster; use ReplicationClient or Client";
