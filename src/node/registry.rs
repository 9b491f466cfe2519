//! Where discovery and the request path meet: one publishes routing tables, the other reads them
//! and says when they look wrong. Neither waits for the other while holding anything.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use super::pool::Node;
use super::retry_gate::{Obstacle, RetryGate, RetryGates};
use super::routing_table::{RoutingTable, Target};
use super::signals::Signals;
use super::written_servers::WrittenServers;
use crate::connection::{Connector, Listener, WriteOrder};
use crate::consistency::WriteStamps;
use crate::telemetry::{NodeStats, Stats, Telemetry};
use crate::time::KEPT_UNUSED;
use crate::{Address, Config, Consistency, Error, Result, Shard, Topology};

/// How long a MOVED outranks slot maps that contradict it, while gossip spreads the news.
const MOVE_TRUSTED: Duration = Duration::from_secs(2);

/// The same for maps that still name the old owner. Dragonfly's do until a controller replaces
/// them, and meanwhile the old owner's replicas answer with the values that the slot left behind.
const MOVE_AWAITED: Duration = Duration::from_secs(60);

pub(crate) struct NodeRegistry {
    config: Arc<Config>,
    rejection: Mutex<Option<Error>>,
    connector: Connector,
    table: ArcSwap<RoutingTable>,
    /// The same for every table of this client.
    home: usize,
    published: Notify,
    retry_gates: RetryGates,
    signals: Arc<Signals>,
    stamps: Option<WriteStamps>,
    written_servers: WrittenServers,
    closed: AtomicBool,
    nodes: Mutex<HashMap<Address, Weak<Node>>>,
    /// Held while the routing table is changed.
    edits: Mutex<TableEdits>,
}

#[derive(Default)]
struct TableEdits {
    moves: HashMap<u16, PendingMove>,
    /// Every member of the topology, so that an unfit replica keeps its connections.
    members: Vec<Arc<Node>>,
    /// Nodes that were named, and when. A node that imports its first slot is in no map.
    named_nodes: HashMap<Address, (Arc<Node>, Instant)>,
}

/// A MOVED that the slot map has yet to confirm.
struct PendingMove {
    from: Option<Address>,
    to: Arc<Node>,
    at: Instant,
}

impl NodeRegistry {
    pub(crate) fn new(config: Config) -> Result<Arc<Self>> {
        let tracks_writes = config.reads_replicas() && config.consistency == Consistency::OwnWrites;
        let connector = Connector::new(config)?;
        Ok(Arc::new(Self {
            config: connector.dialer.config().clone(),
            rejection: Mutex::default(),
            connector,
            table: ArcSwap::default(),
            home: fastrand::u16(..).into(),
            published: Notify::new(),
            retry_gates: RetryGates::default(),
            signals: Arc::default(),
            stamps: tracks_writes.then(WriteStamps::new),
            written_servers: WrittenServers::default(),
            closed: AtomicBool::new(false),
            nodes: Mutex::default(),
            edits: Mutex::default(),
        }))
    }

    #[inline]
    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// Why the last refresh failed, if only other settings or credentials could help.
    pub(crate) fn rejection(&self) -> Option<Error> {
        self.rejection.lock().clone()
    }

    pub(crate) fn set_rejection(&self, rejection: Option<Error>) {
        let is_rejected = rejection.is_some();
        *self.rejection.lock() = rejection;
        if is_rejected && self.table().shards().is_empty() {
            self.retry_gates.open_all();
        }
    }

    pub(crate) fn retry_gate(&self, obstacle: Obstacle, times: u32) -> Arc<RetryGate> {
        self.retry_gates.gate(obstacle, times)
    }

    #[inline]
    pub(crate) fn write_order(&self) -> &Arc<WriteOrder> {
        &self.connector.write_order
    }

    /// Whether calls wait in the outbox of a primary that is down or silent.
    pub(crate) fn has_stuck_calls(&self) -> bool {
        let table = self.table();
        let mut primaries = table.shards().iter().flat_map(|shard| &shard.primary);
        primaries.any(|primary| !primary.node.is_responsive() && primary.node.load() > 0)
    }

    /// What a connection of one's own is made from.
    pub(crate) fn connector(&self) -> &Connector {
        &self.connector
    }

    /// The listener that counts a connection's traffic and passes its troubles on to discovery.
    pub(crate) fn listener(&self) -> Arc<dyn Listener> {
        self.signals.clone()
    }

    /// The node at `address`; the same one for as long as anybody holds it.
    pub(crate) fn node(&self, address: &Address) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        nodes.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let node = Arc::new(Node::new(address, &self.connector, &self.signals));
            nodes.insert(address.clone(), Arc::downgrade(&node));
            node
        })
    }

    /// The node that an ASK or a caller names. It is kept for the calls that follow.
    pub(crate) fn named_node(&self, address: &Address) -> Arc<Node> {
        let node = self.node(address);
        let mut edits = self.edits.lock();
        if !self.is_closed() {
            edits.named_nodes.insert(address.clone(), (node.clone(), Instant::now()));
        }
        node
    }

    /// The current routing table. Use [`Guard::into_inner`] to keep it across an `await`.
    #[inline]
    pub(crate) fn table(&self) -> Guard<Arc<RoutingTable>> {
        self.table.load()
    }

    /// Completes when the routing table next changes. Take it before reading the table.
    pub(crate) fn published(&self) -> Notified<'_> {
        self.published.notified()
    }

    /// Replaces the routing table. Nodes that stay keep their connections, and the others drain.
    pub(crate) fn publish(&self, topology: Topology) {
        let mut edits = self.edits.lock();
        if self.is_closed() {
            return;
        }
        edits.members = topology.members().map(|member| self.node(&member.address)).collect();
        let TableEdits { members, named_nodes, .. } = &mut *edits;
        members.iter().for_each(|member| drop(named_nodes.remove(member.address())));
        named_nodes.retain(|_, (node, at)| at.elapsed() < KEPT_UNUSED && node.is_responsive());
        let owners_changed = !owners(&topology).eq(owners(self.table().topology()));

        if topology.identity != self.table().topology().identity {
            edits.moves.clear();
        }
        let mut table =
            RoutingTable::new(topology, self.config(), self.home, |address| self.node(address));
        edits.moves.retain(|slot, PendingMove { from, to, at }| {
            // A node that drops out of the map has failed, whether or not a call has noticed.
            let lists = |table: &RoutingTable| {
                table.topology().members().any(|it| it.address == *to.address())
            };
            let owner = table.primary(*slot).map(|primary| primary.node.address());
            let trusted = if owner == from.as_ref() { MOVE_AWAITED } else { MOVE_TRUSTED };
            owner != Some(to.address())
                && at.elapsed() < trusted
                && to.is_responsive()
                && (lists(&table) || !lists(&self.table()))
        });
        for (slot, PendingMove { to, .. }) in &edits.moves {
            table.reassign(*slot, to);
        }
        if owners_changed && table.is_clustered() && !self.table().shards().is_empty() {
            self.doubt_replicas();
        }
        self.written_servers.review(&table, None);
        self.install(table);
        edits.members.iter().for_each(|node| node.excluded.store(false, Relaxed));
        self.nodes.lock().retain(|_, node| node.strong_count() > 0);
        self.published.notify_waiters();
    }

    /// Follows a MOVED: `slot` goes to `address` at once, and a refresh finds out the rest.
    pub(crate) fn reassign(&self, slot: u16, address: &Address) {
        let node = self.node(address);
        let mut edits = self.edits.lock();
        let table = self.table();
        if table.is_clustered()
            && !table.primary(slot).is_some_and(|primary| Arc::ptr_eq(&primary.node, &node))
        {
            let from = table.primary(slot).map(|primary| primary.node.address().clone());
            self.doubt_replicas();
            let mut next = RoutingTable::clone(&table);
            next.reassign(slot, &node);
            self.install(next);
            edits.moves.insert(slot, PendingMove { from, to: node, at: Instant::now() });
            self.published.notify_waiters();
        }
        self.request_refresh();
    }

    /// Makes `next` the routing table. The calls that wait for a primary which loses their slot are
    /// handed back first, so that no later write gets ahead of them.
    fn install(&self, mut next: RoutingTable) {
        let (last, mut rerouted) = (self.table(), false);
        let mut losers: Vec<&Target> = Vec::new();
        let stays = |old: Option<&Target>, slot| match (old, next.primary(slot)) {
            (Some(old), Some(new)) => old.may_be(new),
            (old, new) => old.is_none() && new.is_none(),
        };
        for (slots, primary) in last.primary_ranges() {
            let looked_at = if next.is_clustered() { slots.len() } else { 1 };
            if !slots.take(looked_at).all(|slot| stays(primary, slot)) {
                rerouted = true;
                losers.extend(primary.filter(|it| !losers.iter().any(|known| known.may_be(it))));
            }
        }
        let version = last.version + u32::from(rerouted);
        for loser in losers {
            let has_moved = |slot| !stays(Some(loser), slot);
            loser.node.shared_connections().for_each(|it| it.recall(version, &has_moved));
        }
        next.version = version;
        self.table.store(Arc::new(next));
        if rerouted {
            self.retry_gates.open_all();
        }
    }

    /// Keys that changed shard were written where the new shard's fences did not look.
    fn doubt_replicas(&self) {
        self.stamps.iter().for_each(WriteStamps::stamp_everything);
    }

    pub(crate) fn request_refresh(&self) {
        self.signals.request_refresh();
    }

    /// Completes once a refresh has been asked for since it last completed.
    pub(crate) async fn refresh_requested(&self) {
        self.signals.refresh.take().await;
    }

    /// `None` when this client has no use for stamps.
    #[inline]
    pub(crate) fn stamps(&self) -> Option<&WriteStamps> {
        self.stamps.as_ref()
    }

    #[inline]
    pub(crate) fn written_servers(&self) -> &WrittenServers {
        &self.written_servers
    }

    #[inline]
    pub(crate) fn request_fence(&self) {
        self.signals.fence.make();
    }

    /// Completes once a read has been diverted to a primary since it last completed.
    pub(crate) async fn fence_wanted(&self) {
        self.signals.fence.take().await;
    }

    #[inline]
    pub(crate) fn telemetry(&self) -> &Telemetry {
        &self.signals.telemetry
    }

    pub(crate) fn stats(&self) -> Stats {
        let table = self.table();
        let members = table.topology().shards.iter().flat_map(|shard| {
            let primary = shard.primary.iter().map(|member| (member, false));
            primary.chain(shard.replicas.iter().map(|member| (member, true)))
        });
        let nodes = members.map(|(member, is_replica)| {
            let (address, lag) = (member.address.clone(), member.lag);
            let mut stats = NodeStats {
                address,
                is_replica,
                lag,
                commands: 0,
                queued_calls: 0,
                queued_bytes: 0,
            };
            self.node(&member.address)
                .shared_connections()
                .for_each(|connection| connection.add_usage(&mut stats));
            stats
        });
        self.telemetry().stats(nodes.collect())
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    /// Refuses new calls, waits for those in flight on shared connections and closes them.
    pub(crate) async fn close(&self) {
        let nodes: Vec<_> = {
            let mut edits = self.edits.lock();
            self.closed.store(true, SeqCst);
            let nodes = self.nodes.lock().values().filter_map(Weak::upgrade).collect();
            self.table.store(Arc::default());
            *edits = TableEdits::default();
            nodes
        };
        self.published.notify_waiters();
        self.retry_gates.open_all();
        futures::future::join_all(nodes.iter().map(|node| node.close())).await;
    }
}

fn owners(topology: &Topology) -> impl Iterator<Item = impl PartialEq> {
    topology.shards.iter().map(|Shard { slots, primary, .. }| {
        (slots, primary.as_ref().map(|primary| &primary.address))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Health, Member};

    fn map(low: &Address, high: &Address) -> Topology {
        let shard = |slots, address: &Address| Shard {
            slots: vec![slots],
            primary: Some(Member::new(address.clone(), Health::Fit)),
            replicas: Vec::new(),
        };
        let shards = vec![shard(0..=99, low), shard(100..=16383, high)];
        Topology { clustered: true, shards, ..Topology::default() }
    }

    fn owner(table: &RoutingTable) -> Address {
        table.primary(5).unwrap().node.address().clone()
    }

    #[tokio::test]
    async fn a_redirect_does_not_change_the_table_that_a_pipeline_is_routing_by() {
        let [old, new] = [7000, 7001].map(|port| Address::tcp("127.0.0.1", port));
        let registry = NodeRegistry::new(Config::new([old.clone()])).unwrap();
        registry.publish(map(&old, &new));
        let held = registry.table();
        registry.reassign(5, &new);
        assert_eq!([owner(&held), owner(&registry.table())], [old, new]);
    }

    #[tokio::test]
    async fn a_redirect_outranks_a_lagging_map_until_its_target_leaves_the_map() {
        let [old, new, heir] = [7000, 7001, 7002].map(|port| Address::tcp("127.0.0.1", port));
        let registry = NodeRegistry::new(Config::new([old.clone()])).unwrap();
        registry.publish(map(&old, &new));
        registry.reassign(5, &new);
        registry.publish(map(&old, &new));
        assert_eq!(owner(&registry.table()), new);
        registry.publish(map(&heir, &old));
        assert_eq!(owner(&registry.table()), heir);
    }
}
