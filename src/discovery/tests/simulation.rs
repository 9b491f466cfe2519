//! Discovery and routing against a model of a group, over seeded schedules of crashes, freezes,
//! promotions, restarts and lag. `KEYWAY_SCHEDULES` sets how many are run.
//!
//! An operator in the model knows which node is the true primary. The client knows only what the
//! nodes tell it, and acts on a routing table that is often a step old.

use std::iter::once;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::world::{State, World, Write};
use crate::consistency::{Assessment, LagTracker, WriteStamps};
use crate::discovery::probe::ProbeHistory;
use crate::discovery::replication::{ReplicationGroup, crawl, decide_layout};
use crate::node::{Candidate, Choice, choose};
use crate::topology::Layout;
use crate::{Health, Member};

const MAX_LAG: Duration = Duration::from_secs(1);

/// The longest time between refreshes.
const STEP_MILLIS: u64 = 700;

const KEYS: u8 = 4;

/// What the schedules have exercised, so that a client which does nothing cannot pass.
#[derive(Debug, Default)]
struct Tally {
    writes: u64,
    replica_reads: u64,
    diverted_reads: u64,
    failovers: u64,
    laggards: u64,
}

struct Run<'a> {
    /// The seed and the incidents so far.
    story: String,
    rng: Rng,
    world: World,
    /// The true primary, and since when it has been that or been without a pause.
    truth: usize,
    steady_since: Instant,
    group: ReplicationGroup,
    probes: ProbeHistory,
    lag_tracker: LagTracker,
    table: Assessment,
    stamps: &'a WriteStamps,
    acknowledged: [Option<Write>; KEYS as usize],
    tally: &'a mut Tally,
}

pub(super) fn schedules() -> u64 {
    std::env::var("KEYWAY_SCHEDULES").map_or(2000, |count| count.parse().unwrap())
}

pub(super) fn refresh(
    world: &World,
    group: &mut ReplicationGroup,
    probes: &mut ProbeHistory,
    epoch: u64,
) -> Layout {
    let mut wave: Vec<_> = group.addresses().cloned().collect();
    while !wave.is_empty() {
        for address in &wave {
            probes.record(address, world.probe(world.index(address), epoch));
        }
        wave = crawl(group, probes, world.now, |_, announced| announced.clone());
    }
    decide_layout(group, probes, world.now).layout
}

impl Run<'_> {
    fn refresh(&mut self) {
        let (epoch, now) = (self.stamps.close_epoch(), self.world.now);
        let layout = refresh(&self.world, &mut self.group, &mut self.probes, epoch);
        self.table = self.lag_tracker.assess(&layout, &self.probes, now);
        let primary = &self.world.nodes[self.truth];
        for member in &self.table.topology.shards[0].replicas {
            self.tally.laggards += u64::from(member.health == Health::Lagging);
            if member.health == Health::Fit {
                let replica = &self.world.nodes[self.world.index(&member.address)];
                assert!(
                    replica.state == State::Up && replica.linked,
                    "{}: an unfit replica",
                    self.story
                );
                // A write is noticed up to a step after it is made.
                let limit = MAX_LAG + Duration::from_millis(STEP_MILLIS + 1);
                let lacked =
                    primary.log.get(replica.log.len()).filter(|_| primary.state == State::Up);
                let age = lacked.map(|write| now - write.at.max(self.steady_since));
                assert!(
                    age.is_none_or(|age| age <= limit),
                    "{}: a replica lags by {age:?}",
                    self.story
                );
            }
        }
    }

    /// The node behind `member`, if a connection to it would take commands.
    fn reach(&self, member: &Member) -> Option<usize> {
        let node = self.world.index(&member.address);
        let is_up = self.world.nodes[node].state == State::Up;
        (is_up && member.identity.is_met_by(self.world.info(node).identity())).then_some(node)
    }

    fn primary(&self) -> Option<usize> {
        self.reach(self.table.topology.shards[0].primary.as_ref()?)
    }

    fn write(&mut self, key: u8) {
        let Some(node) = self.primary().filter(|&node| self.world.nodes[node].upstream.is_none())
        else {
            return;
        };
        assert_eq!(
            node, self.truth,
            "{}: a write went to a false primary\n{}",
            self.story, self.table.topology
        );
        self.world.now += Duration::from_micros(1);
        let write = Write { key, at: self.world.now };
        self.world.nodes[node].log.push(write);
        self.acknowledged[usize::from(key)] = Some(write);
        self.stamps.stamp(once(&[key][..]));
        self.tally.writes += 1;
    }

    fn read(&mut self, key: u8) {
        let turn = self.rng.usize(..8);
        let replicas = &self.table.topology.shards[0].replicas;
        let candidate = |index: usize| Candidate {
            latency: 0,
            usable: replicas[index].health == Health::Fit && self.reach(&replicas[index]).is_some(),
            fresh_through: self.table.fresh_through[&replicas[index].address],
            rank: 0,
            load: 0,
        };
        let needed = self.stamps.needed(once(&[key][..]));
        let choice = choose(replicas.len(), candidate, needed, None, turn);
        let server = match choice {
            Choice::Replica { index, .. } => self.reach(&replicas[index]),
            Choice::Primary | Choice::Diverted => self.primary(),
        };
        self.tally.replica_reads += u64::from(matches!(choice, Choice::Replica { .. }));
        self.tally.diverted_reads += u64::from(choice == Choice::Diverted);
        // A failover may lose a write. One that the true primary has must be seen.
        let holds = |node: usize, write: &Write| self.world.nodes[node].log.contains(write);
        if let Some((server, write)) = server.zip(self.acknowledged[usize::from(key)]) {
            assert!(
                holds(server, &write) || !holds(self.truth, &write),
                "{}: a stale read",
                self.story
            );
        }
    }

    fn traffic(&mut self) {
        let [first, second, third] = [(); 3].map(|()| self.rng.u8(..KEYS));
        self.read(first);
        self.write(second);
        self.read(third);
    }

    /// Lets about `millis` pass, with traffic on either side of each refresh.
    fn run(&mut self, millis: u64) {
        let mut left = millis;
        while left > 0 {
            let step = self.rng.u64(STEP_MILLIS / 2..=STEP_MILLIS).min(left);
            left -= step;
            self.traffic();
            self.world.pass(Duration::from_millis(step));
            self.refresh();
        }
    }

    fn maybe_run(&mut self, most: u64) {
        let millis = self.rng.u64(..most) * self.rng.u64(0..2);
        self.run(millis);
    }

    fn others(&self) -> Vec<usize> {
        (0..self.world.nodes.len()).filter(|&node| node != self.truth).collect()
    }

    /// A replica that the client has seen in sync with the true primary.
    fn heir(&mut self) -> Option<usize> {
        let is_synced = |node: &usize| {
            let process = &self.world.nodes[*node];
            process.state == State::Up && process.linked && process.upstream == Some(self.truth)
        };
        let synced: Vec<_> = self.others().into_iter().filter(is_synced).collect();
        self.rng.choice(synced)
    }

    fn crown(&mut self, heir: usize) {
        self.world.promote(heir);
        self.truth = heir;
        self.tally.failovers += 1;
    }

    /// The operator brings some nodes, or all of them, back under the true primary.
    fn repair(&mut self, all: bool) {
        for node in self.others() {
            if all || self.rng.bool() {
                match self.world.nodes[node].state {
                    State::Dead => self.world.restart(node, Some(self.truth), self.rng.bool()),
                    _ => self.world.nodes[node].state = State::Up,
                }
                self.world.point(node, self.truth);
                self.world.nodes[node].asleep_until =
                    self.world.now + Duration::from_millis(self.rng.u64(..500));
            }
        }
    }

    fn incident(&mut self) {
        let (old, snapshot) = (self.truth, self.rng.bool());
        let Some(heir) = self.heir() else { return self.repair(true) };
        let incident = self.rng.u8(..9);
        self.story += &format!(", incident {incident} with primary {old} and replica {heir}");
        match incident {
            0 | 1 => {
                self.world.kill(old);
                self.maybe_run(1500);
                let comes_back_first = self.rng.bool();
                if comes_back_first {
                    self.world.nodes[heir].asleep_until = self.world.now + Duration::from_secs(3);
                    self.world.restart(old, None, snapshot);
                    self.maybe_run(2000);
                }
                self.crown(heir);
                self.maybe_run(1000);
                if !comes_back_first {
                    self.world.restart(old, None, snapshot);
                }
            }
            2 => {
                self.world.nodes[old].state = State::Frozen;
                self.maybe_run(4000);
                if self.rng.bool() {
                    self.crown(heir);
                    self.run(300);
                }
                self.world.nodes[old].state = State::Up;
            }
            3 => {
                self.world.nodes[heir].log = self.world.nodes[old].log.clone();
                self.crown(heir);
                self.world.point(old, heir);
            }
            4 => {
                self.world.promote(heir);
                self.run(2000);
                self.world.nodes[old].state = State::Frozen;
                self.maybe_run(3000);
                self.world.nodes[old].state = State::Up;
                self.run(300);
                self.world.point(heir, old);
            }
            5 => {
                self.world.restart(old, None, snapshot);
                self.run(4000);
            }
            6 => self.world.restart(heir, self.rng.bool().then_some(old), snapshot),
            7 if snapshot => self.world.kill(heir),
            7 => self.world.nodes[heir].state = State::Frozen,
            _ => {
                self.world.nodes[heir].lag = Duration::from_millis(self.rng.u64(..3000));
                return self.run(3000);
            }
        }
        self.steady_since = self.world.now;
        self.maybe_run(1000);
        self.repair(false);
    }
}

#[test]
fn the_promises_hold_over_random_schedules_of_faults() {
    let schedules = schedules();
    let (stamps, mut tally) = (WriteStamps::new(), Tally::default());
    for seed in 0..schedules {
        let mut rng = Rng::with_seed(seed);
        let world = World::new(rng.usize(2..=4), rng.u8(..3) == 0);
        let entry = rng.choice(world.addresses.clone()).unwrap();
        let mut run = Run {
            story: format!("seed {seed}, dragonfly {}, entry {entry}", world.dragonfly),
            rng,
            truth: 0,
            steady_since: world.now,
            group: ReplicationGroup::new(&[entry], false, &[], world.now),
            world,
            probes: ProbeHistory::default(),
            lag_tracker: LagTracker::new(MAX_LAG, false),
            table: Assessment::default(),
            stamps: &stamps,
            acknowledged: [None; KEYS as usize],
            tally: &mut tally,
        };
        run.refresh();
        for _ in 0..4 {
            run.incident();
            run.run(1200);
            assert_eq!(
                run.primary(),
                Some(run.truth),
                "{}: no recovery\n{}",
                run.story,
                run.table.topology
            );
        }
    }
    let Tally { writes, replica_reads, diverted_reads, failovers, laggards } = tally;
    assert!(
        [writes, replica_reads, diverted_reads, failovers * 2, laggards * 4]
            .iter()
            .all(|n| *n > schedules),
        "{tally:?}"
    );
}

#[test]
fn an_address_is_forgotten_only_when_it_has_long_had_nothing_to_do_with_a_working_group() {
    let mut world = World::new(4, false);
    let (mut group, mut probes) = (
        ReplicationGroup::new(&world.addresses[..1], false, &[], world.now),
        ProbeHistory::default(),
    );
    let mut known_after = |world: &mut World, seconds| {
        world.pass(Duration::from_secs(seconds));
        refresh(world, &mut group, &mut probes, 0);
        group.addresses().count()
    };
    assert_eq!(known_after(&mut world, 1), 4);
    // Two replicas leave to form a group of their own, in which each goes on naming the other.
    world.promote(1);
    world.point(2, 1);
    assert_eq!([1, 300].map(|seconds| known_after(&mut world, seconds)), [4, 4]);
    assert_eq!([400, 1].map(|seconds| known_after(&mut world, seconds)), [2, 2]);
    world.kill(0);
    world.kill(3);
    assert_eq!([1, 9999].map(|seconds| known_after(&mut world, seconds)), [2, 2]);
}
