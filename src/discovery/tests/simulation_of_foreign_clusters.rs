//! A cluster whose dead nodes' addresses are given to another cluster's.
//!
//! One seed always stays ours, dead or alive, since the client has to follow if they all move.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::simulation::schedules;
use super::world::State;
use crate::Address;
use crate::discovery::cluster::ClusterState;
use crate::topology::{ClusterIds, Id, LayoutMember, Review, SlotMap};

const SHARDS: usize = 3;

/// The process at one address.
#[derive(Clone, Copy)]
struct Process {
    id: Id,
    state: State,
    is_foreign: bool,
}

/// A cluster's own idea of itself: each shard's primary and replica, by address and id.
struct Cluster {
    shards: Vec<[(usize, Id); 2]>,
    epoch: u64,
}

struct Run {
    story: String,
    rng: Rng,
    now: Instant,
    processes: Vec<Process>,
    ours: Cluster,
    theirs: Cluster,
    /// The first stays ours.
    seeds: Vec<usize>,
    absent_since: Option<Instant>,
    /// Ours has been absent for so long that a seed's cluster may stand in.
    is_excused: bool,
    state: ClusterState,
    informant: Address,
    /// What the last refresh that had a map published.
    table: (SlotMap, ClusterIds),
    /// Commands that only the check of identity kept from a foreign node.
    stopped: u64,
}

fn address(index: usize) -> Address {
    Address::tcp("cluster.test", index as u16 + 1)
}

fn index(address: &Address) -> usize {
    usize::from(address.port().unwrap()) - 1
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let process =
            |at| Process { id: Id(at as u64 + 1), state: State::Up, is_foreign: at >= 2 * SHARDS };
        let processes: Vec<_> = (0..4 * SHARDS).map(process).collect();
        let mut cluster = |first: usize| Cluster {
            shards: (first..first + SHARDS)
                .map(|shard| [2 * shard, 2 * shard + 1].map(|at| (at, processes[at].id)))
                .collect(),
            epoch: rng.u64(1..9),
        };
        let (ours, theirs) = (cluster(0), cluster(SHARDS));
        let mut seeds: Vec<_> = (0..2 * SHARDS).collect();
        rng.shuffle(&mut seeds);
        seeds.truncate(rng.usize(1..=3));
        Self {
            story: format!("seed {seed}, seeds {seeds:?}"),
            state: ClusterState::new(&Vec::from_iter(seeds.iter().copied().map(address))),
            informant: address(seeds[rng.usize(..seeds.len())]),
            rng,
            now: Instant::now(),
            processes,
            ours,
            theirs,
            seeds,
            absent_since: None,
            is_excused: false,
            table: Default::default(),
            stopped: 0,
        }
    }

    /// The map that the process at `from` gives.
    fn ask(&self, from: &Address) -> Option<SlotMap> {
        let process = self.processes[index(from)];
        let cluster = if process.is_foreign { &self.theirs } else { &self.ours };
        let range = |(shard, nodes): (usize, &[(usize, Id); 2])| {
            let [first, end] = [shard, shard + 1].map(|share| (share * 16384 / SHARDS) as u16);
            (first..=end - 1, nodes.map(|(at, _)| Some(LayoutMember::new(address(at)))).into())
        };
        let is_lost = |[(at, id), _]: &[(usize, Id); 2]| {
            self.processes[*at].id != *id || self.processes[*at].state != State::Up
        };
        (process.state == State::Up).then(|| SlotMap {
            epoch: cluster.epoch,
            down: cluster.shards.iter().any(is_lost),
            ids: cluster.shards.iter().flatten().map(|(_, id)| *id).collect(),
            ..SlotMap::of_ranges(cluster.shards.iter().enumerate().map(range).collect()).unwrap()
        })
    }

    /// Asks the usual node, and then the seeds and other nodes in any order.
    fn refresh(&mut self) {
        let seeds = self.seeds.iter().copied().map(address);
        let former = self.rng.choice(self.state.former_nodes()).cloned();
        for from in seeds.clone().filter(|_| former.is_some()).chain(former.clone()) {
            if self.state.note(&from, self.ask(&from).as_ref(), self.now) {
                self.informant = from;
            }
        }
        let mut others: Vec<_> = seeds.chain(self.table.0.addresses().cloned()).collect();
        self.rng.shuffle(&mut others);
        let mut asked = [self.informant.clone()].into_iter().chain(others).take(8);
        let adopted = asked.find(|from| match self.ask(from) {
            Some(map) => self.state.offer(from, map, self.now) == Review::Adopt,
            None => self.state.note(from, None, self.now),
        });
        if let Some(informant) = adopted.or_else(|| self.state.conclude(self.now)) {
            self.informant = informant;
        }
        if !self.state.map.shards.is_empty() {
            self.table = (self.state.map.clone(), self.state.ids());
        }
    }

    /// Sends a command to each node of the routing table, and to each that a redirect could name.
    fn traffic(&mut self) {
        let (map, ids) = &self.table;
        let redirects = self.ours.shards.iter().map(|[(primary, _), _]| address(*primary));
        for to in map.addresses().cloned().chain(redirects) {
            if self.processes[index(&to)].is_foreign {
                let is_sent = ids.identity.is_met_by(ids.identify(&self.ask(&to).unwrap().ids));
                assert!(!is_sent || self.is_excused, "{}: a stranger at {to}", self.story);
                self.stopped += u64::from(!is_sent);
            }
        }
    }

    fn run(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while self.now < end {
            self.traffic();
            self.now += Duration::from_millis(self.rng.u64(25..1500));
            let is_present =
                self.processes.iter().any(|it| it.state == State::Up && !it.is_foreign);
            let now = self.now;
            self.absent_since = (!is_present).then(|| self.absent_since.unwrap_or(now));
            self.is_excused |= self.seeds.iter().any(|&seed| self.processes[seed].is_foreign)
                && self.absent_since.is_some_and(|since| now - since >= Duration::from_secs(30));
            self.refresh();
        }
    }

    fn run_up_to(&mut self, seconds: u64) {
        let millis = self.rng.u64(..seconds * 1000) * self.rng.u64(..2);
        self.run(millis);
    }

    fn set_all(&mut self, from: State, to: State) {
        let ours = self.processes.iter_mut().filter(|it| !it.is_foreign && it.state == from);
        ours.for_each(|process| process.state = to);
    }

    fn incident(&mut self) {
        let (shard, role) = (self.rng.usize(..SHARDS), self.rng.usize(..2));
        let (lost, id) = self.ours.shards[shard][role];
        self.story += &format!(", {lost} dies");
        self.processes[lost].state = State::Dead;
        self.run_up_to(2);
        if lost != self.seeds[0] {
            self.processes[lost] = self.processes[2 * SHARDS + self.rng.usize(..2 * SHARDS)];
        }
        self.run_up_to(40);
        if self.rng.u8(..3) == 0 {
            self.story += ", all freeze";
            self.set_all(State::Up, State::Frozen);
            self.run_up_to(70);
            self.set_all(State::Frozen, State::Up);
        }
        // The survivor leads, and the pod comes back at a new address, with its id or without.
        let (at, id) =
            (self.processes.len(), if self.rng.bool() { id } else { Id(self.rng.u64(99..)) });
        self.processes.push(Process { id, state: State::Up, is_foreign: false });
        self.ours.shards[shard] = [self.ours.shards[shard][1 - role], (at, id)];
        self.ours.epoch += u64::from(role == 0);
        // A cluster that was left is looked for at one of its nodes in each refresh.
        self.run(if self.is_excused { 40_000 } else { 4000 });
        let truth = self.ask(&address(at)).unwrap();
        assert_eq!(self.table.0.shards, truth.shards, "{}: no recovery", self.story);
        self.is_excused = false;
    }
}

#[test]
fn no_command_reaches_a_foreign_cluster() {
    let mut stopped = 0;
    for seed in 0..schedules() {
        let mut run = Run::new(seed);
        run.refresh();
        for _ in 0..3 {
            run.incident();
        }
        stopped += run.stopped;
    }
    assert!(stopped > schedules(), "{stopped}");
}
