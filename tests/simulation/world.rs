//! The modelled deployment: its processes, their data and replication, and where they live.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use crate::history::History;
use crate::network::{Link, Socket};

/// It is in the password, and in every key and value.
pub const SECRET: &str = "s3cret";

/// Each is a list of the ids of the writes that have run on it.
pub const KEYS: usize = 8;

pub fn key_name(key: usize) -> String {
    format!("{SECRET}:{key}")
}

pub fn slot_of(key: usize) -> u16 {
    keyway::slot_of(key_name(key))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Group,
    Sentinel,
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Up,
    Frozen,
    Dead,
}

#[derive(Clone)]
pub enum Change {
    Push(usize, usize),
    Put(usize, Option<Vec<usize>>),
}

/// Who has which role. Each process has its own idea of that.
#[derive(Clone, Default)]
pub struct Layout {
    pub epoch: u64,
    /// Each is a primary and then its replicas.
    pub shards: Vec<Vec<usize>>,
    /// The slots that are not in the shard where they began.
    pub moved: BTreeMap<u16, usize>,
}

impl Layout {
    pub fn shard_of(&self, slot: u16) -> usize {
        self.moved.get(&slot).copied().unwrap_or(usize::from(slot) * self.shards.len() / 16384)
    }

    pub fn primary_of(&self, key: usize) -> usize {
        self.shards[self.shard_of(slot_of(key))][0]
    }
}

pub struct Process {
    pub host: usize,
    pub state: State,
    pub started: Instant,
    pub view: Layout,
    pub is_stranger: bool,
    /// It says that it is a primary, and nobody has made it one.
    pub is_impostor: bool,
    pub unfit_since: Option<Instant>,

    pub upstream: Option<usize>,
    pub is_linked: bool,
    pub lag: Duration,
    /// Its replication id, and the one that it branched from.
    pub histories: (usize, Option<usize>),
    pub log: Vec<(Instant, Change)>,
    pub lists: BTreeMap<usize, Vec<usize>>,
    pub scripts: BTreeSet<String>,

    /// Held while it works on one socket's commands.
    pub cpu: Arc<Mutex<Instant>>,
    /// Commands that no user asked for, and connections, since these were last reset.
    pub overhead: usize,
    pub accepted: usize,
}

pub struct Host {
    pub process: usize,
    pub link: Link,
}

pub struct World {
    pub kind: Kind,
    pub layout: Layout,
    /// The slot that is migrating, from one process to another.
    pub migration: Option<(u16, usize, usize)>,
    /// Nothing may make a server look silent for now.
    pub is_calm: bool,
    pub sentinels: Vec<usize>,
    pub processes: Vec<Process>,
    pub hosts: Vec<Host>,
    pub sockets: Vec<Socket>,
    pub history: History,
    changed: Arc<Notify>,
}

thread_local!(static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

/// Uses this thread's world.
pub fn world<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().unwrap()))
}

/// Changes the world in a way that tasks may be waiting for.
pub fn change<T>(work: impl FnOnce(&mut World) -> T) -> T {
    world(|world| {
        (0..world.processes.len()).for_each(|process| world.replicate(process));
        let outcome = work(world);
        world.notify();
        outcome
    })
}

pub async fn until(holds: impl Fn(&World) -> bool) {
    while let Some(changed) = world(|world| (!holds(world)).then(|| world.changed.clone())) {
        changed.notified().await;
    }
}

/// Gives this thread a new world, with so many `replicas` in each shard.
pub fn create(kind: Kind, replicas: usize) {
    let mut world = World {
        kind,
        layout: Layout::default(),
        migration: None,
        is_calm: false,
        sentinels: Vec::new(),
        processes: Vec::new(),
        hosts: Vec::new(),
        sockets: Vec::new(),
        history: History::new(),
        changed: Arc::default(),
    };
    for _ in 0..if kind == Kind::Cluster { 3 } else { 1 } {
        let shard: Vec<_> = (0..=replicas).map(|_| world.start(None)).collect();
        shard[1..].iter().for_each(|&replica| world.follow(replica, shard[0]));
        world.layout.shards.push(shard);
    }
    world.sentinels =
        (0..3).filter(|_| kind == Kind::Sentinel).map(|_| world.start(None)).collect();
    for key in 0..KEYS {
        world.apply(world.layout.primary_of(key), Change::Put(key, Some(Vec::new())));
    }
    world.processes.iter_mut().for_each(|process| process.view = world.layout.clone());
    WORLD.set(Some(world));
}

impl World {
    pub fn notify(&self) {
        self.changed.notify_waiters();
    }

    /// Starts an empty primary on `host`, or on a new one.
    pub fn start(&mut self, host: Option<usize>) -> usize {
        let (process, now) = (self.processes.len(), Instant::now());
        let host = host.unwrap_or_else(|| {
            let link = self.hosts.first().map_or_else(Link::new, |first| first.link.like());
            self.hosts.push(Host { process, link });
            self.hosts.len() - 1
        });
        self.hosts[host].process = process;
        self.processes.push(Process {
            host,
            state: State::Up,
            started: now,
            view: self.layout.clone(),
            is_stranger: false,
            is_impostor: false,
            unfit_since: None,
            upstream: None,
            is_linked: false,
            lag: Duration::ZERO,
            histories: (fastrand::usize(1..), None),
            log: Vec::new(),
            lists: BTreeMap::new(),
            scripts: BTreeSet::new(),
            cpu: Arc::new(Mutex::new(now)),
            overhead: 0,
            accepted: 0,
        });
        process
    }

    pub fn kill(&mut self, process: usize) {
        self.processes[process].state = State::Dead;
        self.sockets_of(process).for_each(|socket| socket.is_closed = true);
        self.replicas_of(process).into_iter().for_each(|replica| self.unlink(replica));
    }

    /// Makes `replica` a copy of `primary`.
    pub fn follow(&mut self, replica: usize, primary: usize) {
        let [own, source] = self.processes.get_disjoint_mut([replica, primary]).unwrap();
        (own.upstream, own.is_linked, own.histories) = (Some(primary), true, source.histories);
        (own.log, own.lists) = (source.log.clone(), source.lists.clone());
        (own.is_impostor, own.unfit_since) = (false, None);
    }

    pub fn unlink(&mut self, replica: usize) {
        self.processes[replica].is_linked = false;
        self.processes[replica].unfit_since.get_or_insert_with(Instant::now);
    }

    pub fn detach(&mut self, replica: usize) {
        let own = &mut self.processes[replica];
        own.histories = (fastrand::usize(1..), Some(own.histories.0));
        (own.upstream, own.is_linked, own.unfit_since) = (None, false, None);
    }

    pub fn replicas_of(&self, primary: usize) -> Vec<usize> {
        let follows = |it: &Process| it.upstream == Some(primary) && it.state != State::Dead;
        (0..self.processes.len()).filter(|&at| follows(&self.processes[at])).collect()
    }

    pub fn sockets_of(&mut self, process: usize) -> impl Iterator<Item = &mut Socket> {
        self.sockets.iter_mut().filter(move |it| it.process == process && !it.is_closed)
    }

    pub fn apply(&mut self, process: usize, change: Change) {
        let Process { lists, log, .. } = &mut self.processes[process];
        match change.clone() {
            Change::Push(key, write) => lists.entry(key).or_default().push(write),
            Change::Put(key, Some(list)) => drop(lists.insert(key, list)),
            Change::Put(key, None) => drop(lists.remove(&key)),
        }
        log.push((Instant::now(), change));
    }

    /// Brings `replica` as far as its lag allows.
    pub fn replicate(&mut self, replica: usize) {
        while let own @ Process {
            upstream: Some(primary), is_linked: true, state: State::Up, ..
        } = &self.processes[replica]
            && let Some((at, change)) = self.processes[*primary].log.get(own.log.len())
            && at.elapsed() >= own.lag
        {
            self.apply(replica, change.clone());
        }
    }
}
