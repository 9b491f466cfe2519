//! A cluster. Each change returns only when every node that is up agrees on the result.

mod dragonfly;
mod gossip;
mod layout;
mod migration;

use futures::future::join_all;
use parking_lot::Mutex;

use self::layout::{Layout, SLOTS};
pub use self::migration::Migration;
use crate::node::{Kind, Node};
use crate::options::Options;
use crate::wait::Wait;

/// The hash slot of a key.
///
/// ```
/// assert_eq!(keyway_testkit::slot_of("{foo}.bar"), 12182);
/// ```
pub fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    redis_protocol::redis_keyslot(key.as_ref())
}

/// A cluster. Questions about roles and owners go to the servers, so they see any failover.
///
/// ```no_run
/// use keyway_testkit::{Cluster, slot_of};
///
/// # async fn example() {
/// let cluster = Cluster::start(3, 1).await;
/// let target = cluster.non_owner("k").await;
/// cluster.move_slot(slot_of("k"), &target).await;
/// assert_eq!(cluster.owner("k").await, target);
/// # }
/// ```
#[derive(Debug)]
pub struct Cluster {
    options: Options,
    members: Mutex<Vec<(String, Node)>>,
}

impl Options {
    /// Starts a cluster of `shards` primaries with `replicas` replicas each. Returns once every
    /// node serves requests and lists all the others in CLUSTER SLOTS. That takes two seconds,
    /// for which a new Redis or Valkey primary refuses to serve.
    pub async fn cluster(&self, shards: usize, replicas: usize) -> Cluster {
        assert!((1..=SLOTS).contains(&shards), "a cluster has 1 to {SLOTS} shards, not {shards}");
        let cluster = Cluster { options: self.clone(), members: Mutex::default() };
        let mut ids = Vec::new();
        for node in Node::start_many(self, Kind::ClusterMember, shards * (replicas + 1)).await {
            ids.push(cluster.enrol(node).await);
        }
        let layout = Layout::even(&ids, shards);
        if cluster.is_dragonfly() {
            cluster.push(&layout, None).await;
        } else {
            cluster.form(&layout).await;
        }
        let pairs = layout.0.iter().flat_map(|s| s.replicas.iter().map(|id| (id, &s.primary)));
        let pairs: Vec<_> = pairs.map(|(id, of)| (cluster.by_id(id), cluster.by_id(of))).collect();
        join_all(pairs.iter().map(|(replica, primary)| cluster.attach(replica, primary))).await;
        cluster.agree("lists every node", |seen| *seen == layout).await;
        cluster.await_ok().await;
        cluster
    }
}

impl Cluster {
    /// Starts a cluster with the default [`Options`].
    pub async fn start(shards: usize, replicas: usize) -> Self {
        Options::new().cluster(shards, replicas).await
    }

    /// The first node's URL.
    pub fn url(&self) -> String {
        self.node(0).url()
    }

    /// A URL that lists every node.
    pub fn seeds_url(&self) -> String {
        self.options.url("", self.nodes().iter().map(Node::addr))
    }

    /// Every node in the order of starting, which begins with the original primaries.
    pub fn nodes(&self) -> Vec<Node> {
        self.members.lock().iter().map(|(_, node)| node.clone()).collect()
    }

    /// One of the [`nodes`](Self::nodes).
    pub fn node(&self, index: usize) -> Node {
        let node = self.nodes().into_iter().nth(index);
        node.unwrap_or_else(|| panic!("the cluster has no node {index}"))
    }

    /// A node's cluster id.
    pub fn id(&self, node: &Node) -> String {
        let id = self.members.lock().iter().find(|(_, n)| n == node).map(|(id, _)| id.clone());
        id.unwrap_or_else(|| panic!("{node} is not in the cluster"))
    }

    /// The primaries that own slots, in the order of their first slots.
    pub async fn primaries(&self) -> Vec<Node> {
        self.layout().await.0.iter().map(|shard| self.by_id(&shard.primary)).collect()
    }

    /// The replicas that CLUSTER SLOTS lists for a primary.
    pub async fn replicas_of(&self, primary: &Node) -> Vec<Node> {
        let ids = self.layout().await.shard_mut(&self.id(primary)).replicas.clone();
        self.nodes().into_iter().filter(|node| ids.contains(&self.id(node))).collect()
    }

    /// The primary that owns a key.
    pub async fn owner(&self, key: impl AsRef<[u8]>) -> Node {
        self.slot_owner(slot_of(key)).await
    }

    /// A primary that does not own a key.
    pub async fn non_owner(&self, key: impl AsRef<[u8]>) -> Node {
        let owner = self.owner(key).await;
        let other = self.primaries().await.into_iter().find(|node| *node != owner);
        other.expect("the cluster has only one shard")
    }

    /// The primary that owns a slot.
    pub async fn slot_owner(&self, slot: u16) -> Node {
        let layout = self.layout().await;
        self.by_id(
            &layout.owner(slot).unwrap_or_else(|| panic!("slot {slot} has no owner")).primary,
        )
    }

    /// A key that `primary` owns: `prefix` and a number.
    pub async fn key_on(&self, primary: &Node, prefix: &str) -> String {
        let (layout, id) = (self.layout().await, self.id(primary));
        (0..SLOTS * 32)
            .map(|n| format!("{prefix}{n}"))
            .find(|key| layout.owner(slot_of(key)).is_some_and(|shard| shard.primary == id))
            .unwrap_or_else(|| panic!("{primary} owns no key that starts with {prefix:?}"))
    }

    /// The sum of [`Node::calls`] over the nodes that are up.
    pub async fn calls(&self, command: &str) -> u64 {
        join_all(self.up().iter().map(|node| node.calls(command))).await.iter().sum()
    }

    /// The sum of [`Node::errors`] over the nodes that are up.
    pub async fn errors(&self, code: &str) -> u64 {
        join_all(self.up().iter().map(|node| node.errors(code))).await.iter().sum()
    }

    /// Waits until every replica that is up has applied all that its primary has written so far.
    pub async fn sync(&self) {
        // A dead primary stays in the map until the news of its successor has spread.
        for primary in self.primaries().await.into_iter().filter(Node::is_up) {
            for replica in self.replicas_of(&primary).await.into_iter().filter(Node::is_up) {
                replica.catch_up_with(&primary).await;
            }
        }
    }

    /// Makes a replica its shard's primary without losing a write, by `CLUSTER FAILOVER`.
    /// On Dragonfly it is `REPLTAKEOVER`, and the old primary restarts as a replica.
    pub async fn failover(&self, replica: &Node) {
        self.replace_primary(replica, true).await;
    }

    /// Makes a replica its shard's primary at once, for when the old one is dead or frozen.
    pub async fn promote(&self, replica: &Node) {
        self.replace_primary(replica, false).await;
    }

    /// Restarts a node as [`Node::restart`] does, and waits until the cluster serves requests.
    /// A Dragonfly node, which forgets the map, is sent it again.
    pub async fn restart(&self, node: &Node) {
        let layout = if self.is_dragonfly() { Some(self.layout().await) } else { None };
        node.restart().await;
        if let Some(layout) = layout {
            self.push(&layout, None).await;
        }
        self.await_ok().await;
    }

    /// Adds a primary with no slots.
    pub async fn add_primary(&self) -> Node {
        let layout = self.layout().await;
        let node = Node::start(&self.options, Kind::ClusterMember).await;
        self.enrol(node.clone()).await;
        if self.is_dragonfly() {
            self.push(&layout, None).await;
        } else {
            self.meet().await;
        }
        self.agree("knows every slot's owner", |seen| seen.0.len() == layout.0.len()).await;
        self.await_ok().await;
        node
    }

    /// Adds a replica to a primary that owns slots.
    pub async fn add_replica(&self, primary: &Node) -> Node {
        let node = self.add_primary().await;
        let id = self.id(&node);
        self.attach(&node, primary).await;
        if self.is_dragonfly() {
            let mut layout = self.layout().await;
            layout.shard_mut(&self.id(primary)).replicas.insert(id.clone());
            self.push(&layout, None).await;
        }
        self.agree("lists the new replica", |seen| seen.0.iter().any(|s| s.replicas.contains(&id)))
            .await;
        node
    }

    /// Kills a replica or a primary with no slots, and makes the other nodes forget it.
    pub async fn remove_node(&self, node: &Node) {
        let (mut layout, id) = (self.layout().await, self.id(node));
        assert!(layout.0.iter().all(|shard| shard.primary != id), "{node} still owns slots");
        node.kill();
        self.members.lock().retain(|(_, member)| member != node);
        if self.is_dragonfly() {
            layout.0.iter_mut().for_each(|shard| shard.replicas.retain(|other| *other != id));
            self.push(&layout, None).await;
        } else {
            self.forget(&id).await;
        }
    }

    async fn replace_primary(&self, heir: &Node, orderly: bool) {
        let id = self.id(heir);
        if self.is_dragonfly() {
            self.hand_over(heir, orderly).await;
        } else {
            self.elect(heir, orderly).await;
        }
        self.agree("lists the new primary", |seen| seen.0.iter().any(|s| s.primary == id)).await;
    }

    async fn attach(&self, replica: &Node, primary: &Node) {
        if self.is_dragonfly() {
            replica.follow(primary).await;
        } else {
            self.replicate(replica, primary).await;
        }
    }

    async fn enrol(&self, node: Node) -> String {
        let id = node.call(["CLUSTER", "MYID"]).await.text();
        self.members.lock().push((id.clone(), node));
        id
    }

    /// Waits until all nodes that are up give the same layout, and it is as `wanted`.
    async fn agree(&self, what: &str, wanted: impl Fn(&Layout) -> bool) {
        let mut wait = Wait::new();
        loop {
            let nodes = self.up();
            let views = join_all(nodes.iter().map(view)).await;
            let odd =
                |view: &Option<Layout>| *view != views[0] || !view.as_ref().is_some_and(&wanted);
            let Some(place) = views.iter().position(odd) else { return };
            let what = format!("{what}; it sees {:?}, the first node {:?}", views[place], views[0]);
            nodes[place].pause(&mut wait, &what).await;
        }
    }

    async fn await_ok(&self) {
        for node in self.up() {
            let mut wait = Wait::new();
            while node.probe(["CLUSTER", "INFO"], "cluster_state").await.as_deref() != Some("ok") {
                node.pause(&mut wait, "reports cluster_state:ok").await;
            }
        }
    }

    async fn layout(&self) -> Layout {
        for node in self.up() {
            if let Some(layout) = view(&node).await {
                return layout;
            }
        }
        self.node(0).fail("does not answer CLUSTER SLOTS, nor does any other node")
    }

    fn by_id(&self, id: &str) -> Node {
        let node = self.members.lock().iter().find(|(i, _)| i == id).map(|(_, node)| node.clone());
        node.unwrap_or_else(|| panic!("the cluster lists a stranger, {id}"))
    }

    fn up(&self) -> Vec<Node> {
        self.nodes().into_iter().filter(Node::is_up).collect()
    }

    fn is_dragonfly(&self) -> bool {
        self.options.program().is_dragonfly()
    }
}

async fn view(node: &Node) -> Option<Layout> {
    node.try_call(["CLUSTER", "SLOTS"]).await.ok().map(|reply| Layout::parse(&reply))
}
