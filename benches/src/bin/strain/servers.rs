//! The servers and proxies of one trial, which are stopped on drop.

use std::time::Duration;

use futures::future::join_all;
use keyway_testkit::{
    Certificates, Cluster, Direction, Group, Node, Options, Proxy, Sentinels, eventually,
};

use crate::job::{Target, Topology};

/// What lies between the client and every data node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    Direct,
    /// A proxy that adds a round trip of so many milliseconds.
    Distant(u64),
    /// A proxy that carries 1 MB a second in this direction.
    Slow(Direction),
    /// A proxy that carries 100 MB a second in each direction, on all its connections together.
    Limited,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Security {
    Open,
    Password,
    TlsAndPassword,
}

pub struct Servers {
    pub target: Target,
    pub certificates: Option<Certificates>,
    /// The nodes of each shard, with the original primary first.
    pub shards: Vec<Vec<Node>>,
    /// One for each of [`Servers::nodes`], or none.
    pub proxies: Vec<Proxy>,
    pub group: Option<Group>,
    pub sentinels: Option<Sentinels>,
    pub cluster: Option<Cluster>,
}

impl Servers {
    pub async fn start(
        base: &Options,
        topology: Topology,
        network: Network,
        security: Security,
    ) -> Self {
        let certificates = (security == Security::TlsAndPassword).then(Certificates::new);
        let mut options = base.clone();
        if security != Security::Open {
            options = options.password("strain");
        }
        if let Some(certificates) = &certificates {
            options = options.tls(certificates);
        }
        let (mut shards, mut group, mut cluster) = (Vec::new(), None, None);
        if let Topology::Cluster { replicas } = topology {
            let cluster = cluster.insert(options.cluster(3, replicas).await);
            for primary in cluster.primaries().await {
                shards.push([vec![primary.clone()], cluster.replicas_of(&primary).await].concat());
            }
        } else {
            let replicas = if topology == Topology::Single { 0 } else { 2 };
            shards.push(group.insert(options.group(replicas).await).nodes());
        }
        let sentinels = match &group {
            Some(group) if topology == Topology::Sentinel => Some(patient_sentinels(group).await),
            _ => None,
        };
        let url = sentinels.as_ref().map(Sentinels::url);
        let url = url
            .or(group.as_ref().map(Group::seeds_url))
            .or(cluster.as_ref().map(Cluster::seeds_url));
        let url = url.expect("there is a group or a cluster");
        let target = Target { topology, url, proxy_ports: Default::default() };
        let mut servers =
            Self { target, certificates, shards, proxies: Vec::new(), group, sentinels, cluster };
        if network != Network::Direct {
            servers.add_proxies(network).await;
        }
        servers
    }

    /// The first shard's original primary.
    pub fn primary(&self) -> &Node {
        &self.shards[0][0]
    }

    /// The data nodes.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.shards.iter().flatten()
    }

    /// The data nodes and the sentinels that are neither dead nor frozen.
    pub fn healthy(&self) -> Vec<Node> {
        let sentinels = self.sentinels.iter().flat_map(Sentinels::nodes);
        self.nodes().cloned().chain(sentinels).filter(Node::is_up).collect()
    }

    pub fn set_round_trip(&self, millis: u64) {
        self.proxies.iter().for_each(|proxy| proxy.round_trip(Duration::from_millis(millis)));
    }

    /// Waits until the proxies have delivered all that a departed client had sent.
    pub async fn drain(&self) {
        self.proxies.iter().for_each(Proxy::heal);
        let idle = async || self.proxies.iter().all(|proxy| proxy.open_connections() == 0);
        eventually("the proxies are idle", idle).await;
    }

    async fn add_proxies(&mut self, network: Network) {
        self.proxies = join_all(self.nodes().map(|node| Proxy::start(node.addr()))).await;
        let ports = self.proxies.iter().map(|proxy| proxy.addr().port());
        self.target.proxy_ports = self.nodes().map(Node::port).zip(ports).collect();
        let (real, proxy) = (self.primary().addr(), self.proxies[0].addr());
        self.target.url = self.primary().url().replace(&real.to_string(), &proxy.to_string());
        if self.cluster.is_some() {
            self.announce_proxies().await;
        }
        for proxy in &self.proxies {
            match network {
                Network::Direct => {}
                Network::Distant(millis) => proxy.round_trip(Duration::from_millis(millis)),
                Network::Slow(direction) => proxy.limit_bandwidth(direction, 1_000_000),
                Network::Limited => {
                    proxy.limit_bandwidth(Direction::Requests, 100_000_000);
                    proxy.limit_bandwidth(Direction::Replies, 100_000_000);
                }
            }
        }
    }

    /// deadpool cannot translate addresses, so a cluster's nodes give out their proxies'.
    async fn announce_proxies(&self) {
        let ports = &self.target.proxy_ports;
        for node in self.nodes() {
            let port = ports[&node.port()].to_string();
            node.call(["CONFIG", "SET", "cluster-announce-port", &port]).await;
        }
        for node in self.nodes() {
            eventually("every node lists the proxies", async || {
                let listed = node.call(["CLUSTER", "NODES"]).await.text();
                ports.values().all(|port| listed.contains(&format!(":{port}@")))
            })
            .await;
        }
    }
}

/// They keep Sentinel's own default, so that the row decides when an outage ends.
async fn patient_sentinels(group: &Group) -> Sentinels {
    let sentinels = Sentinels::start(group, 3).await;
    for node in sentinels.nodes() {
        node.call(["SENTINEL", "SET", sentinels.service(), "down-after-milliseconds", "30000"])
            .await;
    }
    sentinels
}
