//! A model of a replication group, for the simulation: processes, their logs and their links.

use std::time::Duration;

use tokio::time::Instant;

use crate::consistency::Position;
use crate::discovery::probe::Report;
use crate::topology::{Id, LinkStatus, Listed, ServerInfo};
use crate::{Address, Error, ErrorKind, Result};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Up,
    Frozen,
    Dead,
}

/// A write. Its time is unique, so it serves as its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Write {
    pub(super) key: u8,
    pub(super) at: Instant,
}

#[derive(Clone)]
pub(super) struct Process {
    pub(super) state: State,
    pub(super) upstream: Option<usize>,
    pub(super) linked: bool,
    /// It does not try to sync before this.
    pub(super) asleep_until: Instant,
    pub(super) lag: Duration,
    pub(super) log: Vec<Write>,
    /// It is dead, and its address leads to this node.
    pub(super) replaced_by: Option<usize>,
    /// Another group would let it sync.
    pub(super) syncs_with_strangers: bool,
    run: Id,
    started: Instant,
    replid: Id,
    replid2: Option<Id>,
    was_replica: bool,
}

pub(super) struct World {
    pub(super) dragonfly: bool,
    pub(super) now: Instant,
    pub(super) nodes: Vec<Process>,
    pub(super) addresses: Vec<Address>,
    ids: u64,
}

impl World {
    /// Node 0 is the primary, and the others are in sync with it.
    pub(super) fn new(size: usize, dragonfly: bool) -> Self {
        let (nodes, addresses) = (Vec::new(), Vec::new());
        let mut world = Self { dragonfly, now: Instant::now(), nodes, addresses, ids: 0 };
        world.add_group(size);
        world
    }

    /// Adds a primary and its replicas. As in Kubernetes, every node has the same port.
    pub(super) fn add_group(&mut self, size: usize) {
        let primary = self.nodes.len();
        for index in primary..primary + size {
            let process = self.process((index > primary).then_some(primary));
            self.nodes.push(process);
            self.addresses.push(Address::tcp(&format!("node{index}.test"), 6379));
        }
        self.pass(Duration::from_secs(5));
    }

    pub(super) fn id(&mut self) -> Id {
        self.ids += 1;
        Id(self.ids)
    }

    fn process(&mut self, upstream: Option<usize>) -> Process {
        let run = self.id();
        Process {
            state: State::Up,
            upstream,
            linked: false,
            asleep_until: self.now,
            lag: Duration::ZERO,
            log: Vec::new(),
            replaced_by: None,
            syncs_with_strangers: false,
            run,
            started: self.now,
            replid: run,
            replid2: None,
            was_replica: upstream.is_some(),
        }
    }

    /// The node that `address` leads to.
    pub(super) fn index(&self, address: &Address) -> usize {
        let node = self.addresses.iter().position(|other| other == address).unwrap();
        self.nodes[node].replaced_by.unwrap_or(node)
    }

    /// The node that a replica copies, or tries to.
    pub(super) fn source(&self, replica: usize) -> Option<usize> {
        let Process { upstream, syncs_with_strangers, .. } = self.nodes[replica];
        self.nodes[upstream?].replaced_by.filter(|_| syncs_with_strangers).or(upstream)
    }

    fn unlink_from(&mut self, node: usize) {
        for replica in 0..self.nodes.len() {
            self.nodes[replica].linked &= self.source(replica) != Some(node);
        }
    }

    pub(super) fn kill(&mut self, node: usize) {
        self.nodes[node].state = State::Dead;
        self.unlink_from(node);
    }

    /// With a snapshot, it has half of its log and shows the lineage that a promotion would.
    pub(super) fn restart(&mut self, node: usize, upstream: Option<usize>, snapshot: bool) {
        self.kill(node);
        let new = self.process(upstream);
        let old = std::mem::replace(&mut self.nodes[node], new);
        if snapshot {
            self.nodes[node].log = old.log[..old.log.len() / 2].into();
            self.nodes[node].replid2 = Some(old.replid);
        }
    }

    pub(super) fn promote(&mut self, node: usize) {
        let replid = if self.dragonfly { self.nodes[node].run } else { self.id() };
        let process = &mut self.nodes[node];
        (process.upstream, process.replid2, process.replid) = (None, Some(process.replid), replid);
        self.unlink_from(node);
    }

    pub(super) fn point(&mut self, node: usize, upstream: usize) {
        let process = &mut self.nodes[node];
        if process.upstream != Some(upstream) {
            (process.upstream, process.linked, process.was_replica) = (Some(upstream), false, true);
            self.unlink_from(node);
        }
    }

    /// Moves the clock on and lets every link do its work.
    pub(super) fn pass(&mut self, time: Duration) {
        self.now += time;
        for node in 0..self.nodes.len() {
            let Some(upstream) = self.source(node) else { continue };
            let [own, source] = self.nodes.get_disjoint_mut([node, upstream]).unwrap();
            let feeds = source.upstream.is_none() || (source.linked && !self.dragonfly);
            if own.state != State::Up || source.state != State::Up || !feeds {
                continue;
            }
            if own.linked {
                let due = source.log.iter().skip(own.log.len());
                own.log.extend(due.take_while(|write| write.at + own.lag <= self.now));
            } else if self.now >= own.asleep_until {
                (own.linked, own.replid, own.replid2) = (true, source.replid, source.replid2);
                own.log.clone_from(&source.log);
                self.unlink_from(node);
            }
        }
    }

    pub(super) fn info(&self, node: usize) -> ServerInfo {
        let process = &self.nodes[node];
        let is_attached = |other: &usize| {
            let Process { linked, state, .. } = self.nodes[*other];
            self.source(*other) == Some(node) && linked && state != State::Dead
        };
        let listed = |other: usize| Listed {
            address: self.addresses[other].clone(),
            online: true,
            lag: None,
        };
        let replicas: Vec<_> = (0..self.nodes.len()).filter(is_attached).map(listed).collect();
        let upstream = process.upstream.map(|upstream| self.addresses[upstream].clone());
        ServerInfo {
            is_replica: upstream.is_some(),
            dragonfly: self.dragonfly,
            run_id: (!self.dragonfly).then_some(process.run),
            // As in containers, where every server has the same one.
            process: Some(1),
            uptime: Some((self.now - process.started).as_secs()),
            port: self.addresses[node].port(),
            replid: Some(process.replid),
            replid2: process.replid2.filter(|_| !self.dragonfly),
            link: if upstream.is_none() || process.linked {
                LinkStatus::Synced
            } else {
                LinkStatus::Down
            },
            announced_upstream: upstream.clone(),
            upstream,
            attached: replicas.len(),
            replicas,
            ..ServerInfo::default()
        }
    }

    pub(super) fn probe(&self, node: usize, epoch: u64) -> Result<Report> {
        let process = &self.nodes[node];
        match process.state {
            State::Frozen => return Err(Error::new(ErrorKind::Timeout, "silent")),
            State::Dead => return Err(Error::new(ErrorKind::Connection, "refused")),
            State::Up => {}
        }
        let info = self.info(node);
        let position =
            Position { history: process.replid, offsets: [process.log.len() as u64][..].into() };
        Ok(Report {
            position: (info.link == LinkStatus::Synced).then_some(position),
            info,
            epoch,
            sent: self.now,
            received: self.now,
            greeted_as_replica: process.was_replica,
            skipped_offsets: false,
            socket: process.run,
        })
    }
}
