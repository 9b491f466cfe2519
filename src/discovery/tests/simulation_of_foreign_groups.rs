//! A group, with and without Sentinel, whose dead servers' addresses are given to another group's.
//!
//! One seed always stays ours, dead or alive, since the client has to follow if they all move.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::simulation::{refresh, schedules};
use super::world::{State, World};
use crate::consistency::LagTracker;
use crate::discovery::probe::ProbeHistory;
use crate::discovery::replication::ReplicationGroup;
use crate::discovery::sentinel::SentinelReport;
use crate::topology::Id;
use crate::{Address, Topology};

/// What the sentinels of one group agree on.
#[derive(Clone, Copy)]
struct Verdict {
    epoch: u64,
    primary: usize,
}

/// The process at a sentinel's address.
struct Sentinel {
    address: Address,
    socket: Id,
    state: State,
    is_foreign: bool,
}

struct Run {
    story: String,
    rng: Rng,
    world: World,
    /// Our nodes come first, then the foreign ones.
    size: usize,
    ours: Verdict,
    theirs: Verdict,
    /// Empty in a group without Sentinel. The client knows them all.
    sentinels: Vec<Sentinel>,
    /// The seeds, among the sentinels if there are any. The first stays ours.
    seeds: Vec<usize>,
    /// Since when nothing of ours has answered, and whether that has excused a move.
    absent_since: Option<Instant>,
    is_excused: bool,
    group: ReplicationGroup,
    probes: ProbeHistory,
    lag_tracker: LagTracker,
    table: Topology,
    /// Commands that only the check of identity kept from a foreign server.
    stopped: u64,
}

impl Run {
    fn new(seed: u64, watched: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let size = rng.usize(3..=4);
        let mut world = World::new(size, !watched && rng.u8(..3) == 0);
        world.add_group(2);
        let sentinel = |index| Sentinel {
            address: Address::tcp(&format!("sentinel{index}.test"), 26379),
            socket: world.id(),
            state: State::Up,
            is_foreign: false,
        };
        let sentinels: Vec<_> = (0..if watched { 3 } else { 0 }).map(sentinel).collect();
        let mut seeds: Vec<_> = (0..if watched { 3 } else { size }).collect();
        rng.shuffle(&mut seeds);
        seeds.truncate(rng.usize(1..=seeds.len()));
        let address =
            |&at: &usize| sentinels.get(at).map_or(&world.addresses[at], |it| &it.address);
        let addresses: Vec<_> = seeds.iter().map(address).cloned().collect();
        Self {
            story: format!("seed {seed}, dragonfly {}, seeds {seeds:?}", world.dragonfly),
            ours: Verdict { epoch: rng.u64(..2), primary: 0 },
            theirs: Verdict { epoch: rng.u64(..9), primary: size },
            group: ReplicationGroup::new(&addresses, watched, &[], world.now),
            rng,
            world,
            size,
            sentinels,
            seeds,
            absent_since: None,
            is_excused: false,
            probes: ProbeHistory::default(),
            lag_tracker: LagTracker::new(Duration::from_secs(1), false),
            table: Topology::default(),
            stopped: 0,
        }
    }

    fn refresh(&mut self) {
        for Sentinel { address, socket, state, is_foreign } in &self.sentinels {
            let Verdict { epoch, primary } = if *is_foreign { self.theirs } else { self.ours };
            // A sentinel takes whatever answers at the address for its primary.
            let found = self.world.index(&self.world.addresses[primary]);
            let report = SentinelReport {
                socket: *socket,
                epoch,
                primary: self.world.addresses[primary].clone(),
                run_id: self.world.info(found).run_id,
                is_up: self.world.nodes[found].state == State::Up,
                is_promoting: false,
            };
            self.group.hear(address, (*state == State::Up).then_some(report), self.world.now);
        }
        let layout = refresh(&self.world, &mut self.group, &mut self.probes, 0);
        self.table = self.lag_tracker.assess(&layout, &self.probes, self.world.now).topology;
    }

    /// Sends a command to every member of the routing table, as `nodes()` can.
    fn traffic(&mut self) {
        for member in self.table.members() {
            let node = self.world.index(&member.address);
            if node >= self.size {
                let is_sent = member.identity.is_met_by(self.world.info(node).identity());
                assert!(!is_sent || self.is_excused, "{}: a stranger\n{}", self.story, self.table);
                self.stopped += u64::from(!is_sent);
            }
        }
    }

    fn run(&mut self, millis: u64) {
        let end = self.world.now + Duration::from_millis(millis);
        while self.world.now < end {
            self.traffic();
            self.world.pass(Duration::from_millis(self.rng.u64(25..1500)));
            let is_present = (0..self.size).any(|node| self.is_well(node))
                || self.sentinels.iter().any(|it| it.state == State::Up && !it.is_foreign);
            let now = self.world.now;
            self.absent_since = (!is_present).then(|| self.absent_since.unwrap_or(now));
            self.is_excused |= self.seeds.iter().any(|&seed| self.is_lost(seed))
                && self.absent_since.is_some_and(|since| now - since >= Duration::from_secs(30));
            self.refresh();
            self.traffic();
        }
    }

    fn run_up_to(&mut self, seconds: u64) {
        let millis = self.rng.u64(..seconds * 1000) * self.rng.u64(..2);
        self.run(millis);
    }

    /// Whether one of our nodes runs, and has not been made a copy of the foreign primary.
    fn is_well(&self, node: usize) -> bool {
        self.world.nodes[node].state == State::Up
            && self.world.source(node).is_none_or(|source| source < self.size)
    }

    fn is_lost(&self, seed: usize) -> bool {
        match self.sentinels.get(seed) {
            Some(sentinel) => sentinel.is_foreign,
            None => {
                self.world.nodes[seed].replaced_by.is_some()
                    || self.world.source(seed).is_some_and(|source| source >= self.size)
            }
        }
    }

    fn is_anchor(&self, node: usize) -> bool {
        self.sentinels.is_empty() && node == self.seeds[0]
    }

    /// Kills `node`. Its address goes to the foreign primary, or to a new pod of its replica.
    fn lose(&mut self, node: usize) {
        self.world.kill(node);
        self.story += &format!(", {node} dies");
        self.run_up_to(2);
        if !self.is_anchor(node) {
            let stranger = self.size + self.rng.usize(..2);
            if stranger != self.theirs.primary && self.rng.bool() {
                self.world.restart(stranger, Some(self.theirs.primary), false);
            }
            self.story += &format!(", {stranger} takes its address");
            self.world.nodes[node].replaced_by = Some(stranger);
        }
    }

    fn set_all(&mut self, from: State, to: State) {
        let nodes = self.world.nodes[..self.size].iter_mut().map(|node| &mut node.state);
        let sentinels = self.sentinels.iter_mut().filter(|it| !it.is_foreign);
        let states = nodes.chain(sentinels.map(|sentinel| &mut sentinel.state));
        states.filter(|state| **state == from).for_each(|state| *state = to);
    }

    fn incident(&mut self) {
        let old = self.ours.primary;
        let mut replicas: Vec<_> = (0..self.size).filter(|&node| node != old).collect();
        self.rng.shuffle(&mut replicas);
        let (heir, other) = (replicas[0], replicas[1]);
        self.world.nodes[other].syncs_with_strangers =
            (!self.is_anchor(other) || self.seeds.len() == 1) && self.rng.bool();
        for index in (0..self.sentinels.len()).filter(|&index| index != self.seeds[0]) {
            if self.rng.u8(..3) == 0 {
                let (socket, is_foreign) = (self.world.id(), self.rng.bool());
                self.story += &format!(", sentinel {index} is new and foreign: {is_foreign}");
                (self.sentinels[index].socket, self.sentinels[index].is_foreign) =
                    (socket, is_foreign);
            }
        }
        if self.rng.bool() {
            self.lose(other);
        }
        match self.rng.u8(..4) {
            0 => self.run_up_to(3),
            1 => {
                self.story += ", all freeze";
                self.set_all(State::Up, State::Frozen);
                self.run_up_to(70);
                self.set_all(State::Frozen, State::Up);
            }
            _ => {
                self.lose(old);
                // Sentinel's word is taken in the end, whatever it has come to watch.
                self.run_up_to(if self.sentinels.is_empty() { 70 } else { 25 });
                self.story += &format!(", {heir} is promoted");
                self.world.promote(heir);
                self.ours = Verdict { epoch: self.ours.epoch + 1, primary: heir };
            }
        }
        self.run(4000);
        self.assert_at_home();
        self.is_excused = false;
        for node in (0..self.size).filter(|&node| node != self.ours.primary) {
            self.world.nodes[node].syncs_with_strangers = false;
            match self.world.nodes[node].state {
                State::Dead => self.world.restart(node, Some(self.ours.primary), false),
                _ => self.world.point(node, self.ours.primary),
            }
        }
        self.run(3000);
    }

    fn assert_at_home(&self) {
        let truth = self.world.info(self.ours.primary).identity();
        let primary = self.table.shards[0].primary.as_ref().map(|member| member.identity);
        assert_eq!(primary, Some(truth), "{}: no recovery\n{}", self.story, self.table);
    }
}

fn simulate(watched: bool) {
    let mut stopped = 0;
    for seed in 0..schedules() {
        let mut run = Run::new(seed, watched);
        run.refresh();
        for _ in 0..3 {
            run.incident();
        }
        run.assert_at_home();
        stopped += run.stopped;
    }
    assert!(stopped > schedules(), "{stopped}");
}

#[test]
fn no_command_reaches_a_foreign_group() {
    simulate(false);
}

#[test]
fn no_command_reaches_a_foreign_group_under_sentinel() {
    simulate(true);
}
