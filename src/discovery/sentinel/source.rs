//! Asks the sentinels who the primary is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::events::SentinelEvents;
use super::opinions::SentinelReport;
use crate::connection::Connector;
use crate::convert::decode;
use crate::discovery::probe::locate;
use crate::discovery::queries::{BRIEF_WAIT, HEDGE, Queries, unreachable};
use crate::discovery::replication::ReplicationGroup;
use crate::discovery::trust::FORGET_AFTER;
use crate::node::Node;
use crate::topology::{Id, endpoint};
use crate::{Address, Config, Error, ErrorKind, Result};

/// The states of a failover from its leader's election until that sees the promotion.
const PROMOTING: [&str; 3] = ["select_slave", "send_slaveof_noone", "wait_promotion"];

/// How often the sentinels are asked about each other.
const PEERS_EVERY: Duration = Duration::from_secs(10);

const MAX_SENTINELS: usize = 32;

pub(crate) struct Sentinels {
    /// The settings of the servers, whose address mapper applies to what sentinels announce.
    config: Arc<Config>,
    connector: Connector,
    service: Arc<str>,
    known: BTreeMap<Address, Sentinel>,
    queries: Queries<Result<SentinelReply>>,
    bell: Arc<Notify>,
    peers_after: Instant,
}

struct Sentinel {
    node: Arc<Node>,
    /// The subscription, which is opened once the sentinel has answered.
    events: Option<SentinelEvents>,
    /// When it last answered as one of ours.
    answered: Instant,
}

struct SentinelReply {
    report: SentinelReport,
    peers: Vec<Address>,
}

impl Sentinels {
    pub(crate) fn new(config: &Arc<Config>, service: &str) -> Result<Self> {
        let mut sentinels = Self {
            config: config.clone(),
            connector: Connector::new(config.for_sentinels())?,
            service: service.into(),
            known: BTreeMap::new(),
            queries: Queries::new(),
            bell: Arc::default(),
            peers_after: Instant::now(),
        };
        config.seeds.iter().for_each(|seed| sentinels.add(seed));
        Ok(sentinels)
    }

    /// Tells `group` what the sentinels say. Fails only while none has ever named a primary.
    pub(crate) async fn poll(&mut self, group: &mut ReplicationGroup) -> Result<()> {
        let now = Instant::now();
        let with_peers = now >= self.peers_after;
        if with_peers {
            self.peers_after = now + PEERS_EVERY;
        }
        self.known
            .retain(|at, it| now - it.answered < FORGET_AFTER || self.config.seeds.contains(at));
        let mut asked = Vec::new();
        for (address, Sentinel { node, .. }) in &self.known {
            let question = ask(node.clone(), self.config.clone(), self.service.clone(), with_peers);
            asked.extend(self.queries.start(address, question).then(|| address.clone()));
        }
        let mut failures = Vec::new();
        let mut deadline = group.named().is_some().then(|| now + BRIEF_WAIT);
        while !self.queries.is_idle() && (deadline.is_none() || !asked.is_empty()) {
            let (address, answer) = match deadline {
                Some(deadline) => match self.queries.next_by(deadline).await {
                    Some(answer) => answer,
                    None => break,
                },
                None => self.queries.next().await,
            };
            asked.retain(|other| *other != address);
            match self.record(group, &address, answer) {
                Ok(()) => deadline = deadline.or(Some(Instant::now() + HEDGE)),
                Err(error) => failures.push(error),
            }
        }
        group.named().map(drop).ok_or_else(|| unreachable("sentinel", failures))
    }

    /// Completes on an event, and when a late answer names another primary or reports a promotion.
    pub(crate) async fn changed(&mut self, group: &mut ReplicationGroup) {
        let verdict =
            |group: &ReplicationGroup| (group.named().cloned(), group.is_promoting(Instant::now()));
        let before = verdict(group);
        while verdict(group) == before {
            let (address, answer) = tokio::select! {
                biased;
                () = self.bell.notified() => return,
                late = self.queries.next() => late,
            };
            drop(self.record(group, &address, answer));
        }
    }

    /// The longest that a sentinel has taken to dial.
    pub(crate) fn dial_time(&self) -> Duration {
        self.known.values().map(|it| it.node.round_trip().dial_time()).max().unwrap_or_default()
    }

    fn add(&mut self, address: &Address) {
        let sentinel = || Sentinel {
            node: Arc::new(Node::outside(address, &self.connector)),
            events: None,
            answered: Instant::now(),
        };
        self.known.entry(address.clone()).or_insert_with(sentinel);
    }

    /// Only our own sentinels are listened to, and believed about their peers.
    fn record(
        &mut self,
        group: &mut ReplicationGroup,
        from: &Address,
        answer: Result<SentinelReply>,
    ) -> Result<()> {
        let now = Instant::now();
        let is_ours = group.hear(from, answer.as_ref().ok().map(|it| it.report.clone()), now);
        let Some(sentinel) = self.known.get_mut(from) else { return answer.map(drop) };
        let peers = match answer {
            Ok(SentinelReply { peers, .. }) if is_ours => peers,
            other => {
                sentinel.events = None;
                return other.map(drop);
            }
        };
        sentinel.answered = now;
        let open = || SentinelEvents::new(&self.connector, from, self.bell.clone());
        sentinel.events.get_or_insert_with(open).keep_up();
        let room = MAX_SENTINELS.saturating_sub(self.known.len());
        let peers: Vec<_> =
            peers.iter().filter(|peer| !self.known.contains_key(peer)).take(room).collect();
        peers.into_iter().for_each(|peer| self.add(peer));
        Ok(())
    }
}

async fn ask(
    node: Arc<Node>,
    config: Arc<Config>,
    service: Arc<str>,
    with_peers: bool,
) -> Result<SentinelReply> {
    type Fields = HashMap<String, String>;
    let [master, address, sentinels] =
        ["MASTER", "GET-MASTER-ADDR-BY-NAME", "SENTINELS"].map(|it| ["SENTINEL", it, &service]);
    let commands = [&master[..], &sentinels];
    let (replies, socket) =
        node.probe_socket(&commands[..1 + usize::from(with_peers)], config.connect_timeout).await?;
    let state = decode::<Fields>(&replies[0]).unwrap_or_default();
    let field = |name: &str| state.get(name).map(String::as_str);
    // During a failover only another command names the promoted replica. It is asked second, so the
    // address is never older than the epoch.
    let named = match (field("ip"), field("port"), field("failover-state")) {
        (Some(host), Some(port), None) => Ok(Some((host.to_owned(), port.to_owned()))),
        _ => {
            let (named, answered_on) =
                node.probe_socket(&[&address], config.connect_timeout).await?;
            if answered_on != socket {
                return Err(Error::new(ErrorKind::Connection, "the connection was replaced")
                    .with_node(node.address()));
            }
            decode(&named[0])
        }
    };
    let refuse = |kind, why: String| Error::new(kind, why).with_node(node.address());
    let place =
        |host: &str, port: &str| Some(locate(&config, node.address(), &endpoint(host, port)?));
    let (host, port) = match named {
        Ok(Some(primary)) => primary,
        Ok(None) => {
            return Err(refuse(
                ErrorKind::Config,
                format!("the sentinel watches no service named {service:?}"),
            ));
        }
        Err(error) if error.message().contains("unknown command") => {
            return Err(refuse(
                ErrorKind::Config,
                "this is not a sentinel; connect to it with redis://".into(),
            ));
        }
        Err(error) => return Err(error.with_command("SENTINEL").with_node(node.address())),
    };
    let peers = replies
        .get(1)
        .and_then(|peers: &Bytes| decode::<Vec<Fields>>(peers).ok())
        .unwrap_or_default();
    let peers =
        peers.iter().filter(|peer| !peer.get("flags").is_some_and(|flags| flags.contains("down")));
    // During a failover the other fields are still about the old primary.
    let is_current = (field("ip"), field("port")) == (Some(&host), Some(&port));
    let report = SentinelReport {
        socket,
        epoch: field("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
        primary: place(&host, &port).ok_or_else(|| {
            refuse(ErrorKind::Protocol, "the sentinel names no valid address".into())
        })?,
        run_id: field("runid").filter(|_| is_current).and_then(Id::parse),
        is_up: field("flags").is_none_or(|flags| flags == "master"),
        is_promoting: field("failover-state").is_some_and(|state| PROMOTING.contains(&state)),
    };
    let peers = peers.filter_map(|peer| place(peer.get("ip")?, peer.get("port")?)).collect();
    Ok(SentinelReply { report, peers })
}
