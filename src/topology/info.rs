//! Reads the `server` and `replication` sections of INFO, in the dialects of Redis, Valkey and
//! Dragonfly. Only the role is required.

use super::{Id, Identity};
use crate::Address;

/// What one server says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ServerInfo {
    pub(crate) is_replica: bool,
    /// The server refuses INFO, so nothing but the role is known.
    pub(crate) opaque: bool,
    pub(crate) dragonfly: bool,
    pub(crate) run_id: Option<Id>,
    pub(crate) process: Option<u64>,
    pub(crate) uptime: Option<u64>,
    /// The port for clients, as the server itself sees it.
    pub(crate) port: Option<u16>,
    pub(crate) zone: Option<String>,
    /// The history that the data belongs to. A replica shows its primary's.
    pub(crate) replid: Option<Id>,
    /// The history that `replid` branched from.
    pub(crate) replid2: Option<Id>,
    /// A primary's last offset or a replica's applied one. `None` where it proves nothing.
    pub(crate) offset: Option<u64>,
    /// Whom a replica copies. As announced, until [`ServerInfo::locate`].
    pub(crate) upstream: Option<Address>,
    pub(crate) announced_upstream: Option<Address>,
    pub(crate) link: LinkStatus,
    /// `replica-announced no`.
    pub(crate) hidden: bool,
    /// How many replicas are attached, listed or not.
    pub(crate) attached: usize,
    pub(crate) replicas: Vec<Listed>,
}

/// A replica's link to its upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LinkStatus {
    #[default]
    Synced,
    Syncing,
    Down,
}

/// A replica as its upstream lists it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listed {
    /// As announced, until [`ServerInfo::locate`].
    pub(crate) address: Address,
    pub(crate) online: bool,
    /// Seconds on Redis, unacknowledged records on Dragonfly.
    pub(crate) lag: Option<u64>,
}

/// No deployment has this many replicas on one server, and each one listed gets dialled.
const MAX_LISTED: usize = 256;

impl ServerInfo {
    /// `None` when the text names no role.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(text);
        let mut info = Self::default();
        let (mut role, mut version, mut host, mut port) = (None, None, None, None);
        let (mut written, mut applied) = (None, None);
        let (mut backlog, mut link_up, mut syncing) = (true, true, false);
        // Backwards, so that the first of a repeated field wins.
        for (name, value) in text.lines().rev().filter_map(|line| line.trim().split_once(':')) {
            match name {
                "role" => role = Some(value),
                "dragonfly_version" => version = Some(value),
                "run_id" => info.run_id = Id::parse(value),
                "process_id" => info.process = value.parse().ok(),
                "uptime_in_seconds" => info.uptime = value.parse().ok(),
                "tcp_port" => info.port = value.parse().ok().filter(|&port| port != 0),
                "availability_zone" if !value.is_empty() => info.zone = Some(value.into()),
                "master_replid" => info.replid = Id::parse(value),
                "master_replid2" => info.replid2 = Id::parse(value),
                "master_repl_offset" => written = value.parse().ok(),
                "slave_repl_offset" => applied = value.parse().ok(),
                "repl_backlog_active" => backlog = value != "0",
                "master_host" => host = Some(value),
                "master_port" => port = Some(value),
                "master_link_status" => link_up = value == "up",
                "master_sync_in_progress" => syncing = value != "0",
                "replica_announced" => info.hidden = value == "0",
                "connected_slaves" | "connected_replicas" => {
                    info.attached = value.parse().unwrap_or(0);
                }
                _ if is_replica_line(name) && info.replicas.len() < MAX_LISTED => {
                    info.replicas.extend(Listed::parse(value));
                }
                _ => {}
            }
        }
        info.is_replica = match role? {
            "master" | "primary" | "active-replica" => false,
            "slave" | "replica" => true,
            _ => return None,
        };
        info.replicas.reverse();
        info.dragonfly = version.is_some();
        info.upstream = host.zip(port).and_then(|(host, port)| endpoint(host, port));
        info.announced_upstream = info.upstream.clone();
        // Dragonfly's link is "up" from the handshake on. The offset appears when it has the data.
        let unsynced = version.is_some_and(reports_offset) && applied.is_none();
        if info.is_replica && (syncing || (link_up && unsynced)) {
            info.link = LinkStatus::Syncing;
        } else if info.is_replica && !link_up {
            info.link = LinkStatus::Down;
        }
        // Dragonfly's offset is a sum over streams. Without a backlog, a primary's stands still.
        info.offset = match info.is_replica {
            _ if info.dragonfly => None,
            true => applied.filter(|_| info.link == LinkStatus::Synced),
            false => written.filter(|_| backlog),
        };
        Some(info)
    }

    /// Turns the addresses that the server announced into ones that this client can dial.
    pub(crate) fn locate(&mut self, locate: impl Fn(&Address) -> Address) {
        let listed = self.replicas.iter_mut().map(|listed| &mut listed.address);
        listed.chain(&mut self.upstream).for_each(|address| *address = locate(address));
    }

    pub(crate) fn lists(&self, address: &Address) -> bool {
        self.replicas.iter().any(|listed| listed.address == *address)
    }

    /// A server that refuses INFO. Those that do not even tell their role are taken for proxies
    /// in front of one and the same primary.
    pub(crate) fn opaque(is_replica: Option<bool>) -> Self {
        let run_id = is_replica.is_none().then(|| Id::of("proxy"));
        Self { is_replica: is_replica == Some(true), opaque: true, run_id, ..Self::default() }
    }

    /// A replica that has its upstream's data and receives its changes.
    pub(crate) fn is_synced(&self) -> bool {
        self.is_replica && self.link == LinkStatus::Synced
    }

    /// What a new connection must show to count as reaching this same server.
    ///
    /// Dragonfly has no run id. A primary's replication id is random for each process, so it
    /// serves. A replica shows only whom it copies: that does not tell siblings apart, but it does
    /// change when the replica comes back empty or as a primary.
    pub(crate) fn identity(&self) -> Identity {
        match self.run_id {
            _ if self.opaque => Identity::UNKNOWN,
            Some(id) => Identity::of_process(id),
            None if self.dragonfly => Identity::of_process(Id::of((self.is_replica, self.replid))),
            None => Identity::UNKNOWN,
        }
    }

    /// An id that no other process shows, if this one has any.
    pub(crate) fn unique_id(&self) -> Option<Id> {
        self.run_id.or(self.replid.filter(|_| self.dragonfly && !self.is_replica))
    }
}

/// The identity in the text of `INFO server` followed by `INFO replication`.
pub(crate) fn identity(info: &[u8]) -> Identity {
    ServerInfo::parse(info).map_or(Identity::UNKNOWN, |info| info.identity())
}

impl Listed {
    fn parse(line: &str) -> Option<Self> {
        // The server copies `replica-announce-ip` unescaped, so it may hold commas.
        let (host, rest) = line.strip_prefix("ip=")?.rsplit_once(",port=")?;
        let field = |name| rest.split(',').find_map(|field| field.strip_prefix(name));
        Some(Self {
            address: endpoint(host, rest.split(',').next()?)?,
            online: matches!(field("state="), None | Some("online" | "stable_sync")),
            lag: field("lag=").and_then(|lag| lag.parse().ok()),
        })
    }
}

fn is_replica_line(name: &str) -> bool {
    let number = name.strip_prefix("slave").or_else(|| name.strip_prefix("replica"));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The address in a server's text, if it is one.
pub(crate) fn endpoint(host: &str, port: &str) -> Option<Address> {
    Address::announced(host, port.parse().ok()?)
}

/// Dragonfly has had `slave_repl_offset` since 1.22.
fn reports_offset(version: &str) -> bool {
    let minor = version.strip_prefix("df-v1.").and_then(|rest| rest.split('.').next());
    minor.and_then(|minor| minor.parse::<u32>().ok()).is_none_or(|minor| minor >= 22)
}
