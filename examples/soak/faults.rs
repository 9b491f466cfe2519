//! The faults. Each one returns with every server up and in sync again.

use std::time::Duration;

use fastrand::Rng;
use keyway::Client;
use keyway_testkit::{Cluster, Direction, Group, Node, eventually, slot_of};
use tokio::time::sleep;

use crate::{
    TAGS, key,
    readers::STALEST,
    referee::Referee,
    strain::{Detours, overload},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    CutConnections,
    FlushScripts,
    KillReplica,
    FreezeReplica,
    FreezePrimary,
    RestartPrimary,
    Failover,
    KillAndPromote,
    FreezeAndPromote,
    Overload,
    /// In a group.
    StallReplication,
    /// In a group.
    Delay,
    /// In a cluster.
    MoveSlot,
}

pub enum Deployment {
    Group(Group, Detours),
    Cluster(Cluster),
}

impl Deployment {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Group(..) => "group",
            Self::Cluster(_) => "cluster",
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Group(group, _) => group.url(),
            Self::Cluster(cluster) => cluster.url(),
        }
    }

    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let own: &[_] = match self {
            Self::Group(..) => &[StallReplication, Delay],
            Self::Cluster(_) => &[MoveSlot; 4],
        };
        let mild = [CutConnections, CutConnections, FlushScripts, KillReplica, FreezeReplica];
        let grave = [FreezePrimary, RestartPrimary, Failover, KillAndPromote, FreezeAndPromote];
        [own, &mild, &grave, &[Overload]].concat()
    }

    /// How long after `fault` the servers cannot go through it again. A cluster's elections must
    /// be four node timeouts apart: sooner, votes are withheld or the winner steps down at once.
    pub fn respite(&self, fault: Fault) -> Duration {
        let is_election = matches!((fault, self), (Fault::Failover, Self::Cluster(_)));
        Duration::from_secs(if is_election { 61 } else { 0 })
    }

    pub async fn sync(&self) {
        match self {
            Self::Group(group, _) => group.sync().await,
            Self::Cluster(cluster) => cluster.sync().await,
        }
    }

    pub async fn suffer(&self, fault: Fault, redis: &Client, referee: &Referee, dice: &mut Rng) {
        let key = key(dice.usize(..TAGS), "");
        let (primary, replica) = self.shard(&key, dice).await;
        // From a blink to past the deadline, but short of a cluster's own failover.
        let spell = Duration::from_millis(50 << dice.u32(..8));
        match (fault, self) {
            (Fault::CutConnections, _) => {
                for _ in 0..10 {
                    let node = if dice.bool() { &primary } else { &replica };
                    let kind = if dice.bool() { "normal" } else { "pubsub" };
                    node.call(["CLIENT", "KILL", "TYPE", kind]).await;
                    sleep(spell / 20).await;
                }
            }
            (Fault::FlushScripts, _) => drop(primary.call(["SCRIPT", "FLUSH"]).await),
            (Fault::Overload, _) => overload(redis, &key, referee, dice).await,
            (Fault::Delay, Self::Group(group, detours)) => {
                detours.delay(&group.nodes(), dice).await
            }
            (Fault::KillReplica, _) => {
                replica.kill();
                sleep(spell).await;
                self.rejoin(&replica, &primary).await;
            }
            (Fault::FreezeReplica | Fault::FreezePrimary, _) => {
                let node = if fault == Fault::FreezeReplica { &replica } else { &primary };
                node.freeze();
                sleep(spell).await;
                node.thaw();
            }
            (Fault::Failover, Self::Group(group, _)) => {
                group.failover_to(&replica).await;
                // The other replica is at the end of a chain until it is told.
                sleep(spell).await;
                for node in group.replicas() {
                    node.follow(&replica).await;
                }
            }
            (Fault::Failover, Self::Cluster(cluster)) => cluster.failover(&replica).await,
            (Fault::StallReplication, Self::Group(group, _)) => {
                let link = group.proxy_link(&replica).await;
                // Time to be found fit, and so to be read from when the stall begins.
                sleep(Duration::from_secs(2)).await;
                link.pause(Direction::Replies);
                sleep(STALEST + Duration::from_secs(2)).await;
                replica.follow(&primary).await;
            }
            (Fault::MoveSlot, Self::Cluster(cluster)) => {
                let mut others = cluster.primaries().await;
                others.retain(|node| *node != primary);
                let target = &others[dice.usize(..others.len())];
                let migration = cluster.begin_migration(slot_of(&key), target).await;
                for _ in 0..10 {
                    migration.advance(3).await;
                    sleep(spell / 20).await;
                }
                migration.finish().await;
            }
            (Fault::RestartPrimary | Fault::KillAndPromote | Fault::FreezeAndPromote, _) => {
                let crash = async {
                    self.sync().await;
                    self.crash(fault, [&primary, &replica], spell, referee).await;
                    self.sync().await;
                };
                referee.excusing_loss(crash).await;
            }
            (Fault::StallReplication | Fault::Delay | Fault::MoveSlot, _) => {
                unreachable!("not in its deck")
            }
        }
        self.sync().await;
    }

    async fn crash(
        &self,
        fault: Fault,
        [old, heir]: [&Node; 2],
        spell: Duration,
        referee: &Referee,
    ) {
        match fault {
            Fault::RestartPrimary => return self.restart(old).await,
            Fault::KillAndPromote => old.kill(),
            _ => old.freeze(),
        }
        sleep(spell).await;
        match self {
            Self::Group(group, _) => group.promote(heir).await,
            Self::Cluster(cluster) => cluster.promote(heir).await,
        }
        sleep(spell / 4).await;
        if fault == Fault::FreezeAndPromote {
            old.thaw();
        } else if let Self::Group(..) = self {
            old.restart_empty().await;
            sleep(Duration::from_secs(2)).await;
            let writes = old.calls("rpush").await;
            referee.check(writes == 0, || format!("a false primary ran {writes} writes"));
        }
        self.rejoin(old, heir).await;
    }

    async fn restart(&self, node: &Node) {
        match self {
            Self::Group(..) => node.restart().await,
            Self::Cluster(cluster) => cluster.restart(node).await,
        }
    }

    async fn rejoin(&self, node: &Node, primary: &Node) {
        if !node.is_up() {
            self.restart(node).await;
        }
        match self {
            Self::Group(..) => node.follow(primary).await,
            Self::Cluster(_) => node.catch_up_with(primary).await,
        }
    }

    /// The primary that has `key`, and one of its replicas.
    async fn shard(&self, key: &str, dice: &mut Rng) -> (Node, Node) {
        match self {
            Self::Group(group, _) => (group.primary(), group.replica(dice.usize(..2))),
            Self::Cluster(cluster) => {
                let primary = cluster.owner(key).await;
                let mut replicas = Vec::new();
                eventually("the cluster lists the replica", async || {
                    replicas = cluster.replicas_of(&primary).await;
                    !replicas.is_empty()
                })
                .await;
                (primary, replicas.remove(0))
            }
        }
    }
}
