//! Asks one server who it is and how far it has come, in the way that it allows.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::history::Report;
use crate::connection::{ServerHello, hello_says_replica};
use crate::consistency::Position;
use crate::convert::decode;
use crate::node::Node;
use crate::topology::{Id, ServerInfo};
use crate::{Address, Config, Error, ErrorKind, Reader, Result, resp};

const SERVER: &[&str] = &["INFO", "server"];
const REPLICATION: &[&str] = &["INFO", "replication"];

/// A refused command is tried again this much later, in case the ACL has changed.
const REFUSAL_LASTS: Duration = Duration::from_secs(300);

/// What earlier probes taught about how to ask a server, and what they cost.
#[derive(Clone, Default)]
pub(crate) struct ProbeOptions {
    is_replica: Option<bool>,
    refused_info: Option<Instant>,
    refused_offsets: Option<Instant>,
    /// The socket that gave the last answer.
    socket: Option<Id>,
    server_section: Option<ServerSection>,
    /// How many commands the last probe sent.
    pub(super) commands: usize,
}

/// A reply to INFO SERVER. It holds for as long as the same socket shows the same role and history.
#[derive(Clone)]
struct ServerSection {
    reply: Bytes,
    received: Instant,
    socket: Id,
    standing: (bool, Option<Id>),
}

impl ProbeOptions {
    pub(crate) fn for_primary() -> Self {
        Self { is_replica: Some(false), ..Self::default() }
    }
}

/// `epoch` was closed before the call. The error's kind is `Connection` only if a dial was turned
/// away, which is the one sign that a server is gone rather than slow.
pub(crate) async fn probe(
    node: &Node,
    config: &Config,
    epoch: u64,
    options: &mut ProbeOptions,
) -> Result<Report> {
    let had_socket = node.can_be_probed();
    options.commands = 0;
    match probe_once(node, config, epoch, options).await {
        // One lost socket says nothing about its server.
        Err(_) if had_socket && !node.can_be_probed() => {
            probe_once(node, config, epoch, options).await
        }
        answer => answer,
    }
}

async fn probe_once(
    node: &Node,
    config: &Config,
    epoch: u64,
    options: &mut ProbeOptions,
) -> Result<Report> {
    options.socket = None;
    let hello = node.hello().await.map_err(classify)?;
    let sent = Instant::now();
    let mut found = None;
    if is_allowed(options.refused_info) && !hello.chokes_on_info() {
        found = ask_info(node, config, &hello, options).await?;
        options.refused_info = found.is_none().then_some(sent);
    }
    let (mut info, position) = match found {
        Some(found) => found,
        None => (ServerInfo::opaque(ask_role(node, config, &hello, options).await?), None),
    };
    let received = Instant::now();
    info.locate(|announced| locate(config, node.address(), announced));
    info.zone = info.zone.or(hello.zone);
    options.is_replica = Some(info.is_replica);
    // The connection may have been replaced under the probe, so the first hello does not count.
    let greeted_as_replica = info.dragonfly
        && !info.is_replica
        && hello.is_replica == Some(true)
        && node.hello().await.map_err(classify)?.is_replica == Some(true);
    let socket = options.socket.unwrap_or(hello.socket);
    Ok(Report { info, position, epoch, sent, received, greeted_as_replica, socket })
}

/// Where to dial an address that the server at `from` announced.
pub(crate) fn locate(config: &Config, from: &Address, announced: &Address) -> Address {
    let is_local = |address: &Address| {
        address.host().is_none_or(|host| {
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        })
    };
    let mapped = config.map_address(announced.clone());
    match announced.port() {
        // To a server elsewhere, loopback is its own host and not ours.
        Some(port) if mapped == *announced && is_local(announced) && !is_local(from) => {
            from.announcing("", port).unwrap_or(mapped)
        }
        _ => mapped,
    }
}

fn classify(error: Error) -> Error {
    let cause = error.cause().and_then(|cause| cause.downcast_ref::<io::Error>());
    let turned_away = cause.is_some_and(|cause| {
        matches!(cause.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
    });
    match error.kind() {
        ErrorKind::Connection if error.code().is_some() => error.with_kind(ErrorKind::Server),
        ErrorKind::Connection if !turned_away => error.with_kind(ErrorKind::Timeout),
        _ => error,
    }
}

fn is_allowed(refused: Option<Instant>) -> bool {
    refused.is_none_or(|at| at.elapsed() > REFUSAL_LASTS)
}

async fn ask(
    node: &Node,
    config: &Config,
    commands: &[&[&str]],
    options: &mut ProbeOptions,
) -> Result<Vec<Bytes>> {
    options.commands += commands.len();
    let (replies, socket) =
        node.probe_socket(commands, config.connect_timeout).await.map_err(classify)?;
    options.socket = Some(socket);
    // The last command decides: a loading server refuses its offsets but still explains itself.
    match replies.last().and_then(resp::error_in) {
        Some(error) if error.is_transient() || error.code() == Some("NOAUTH") => {
            Err(error.with_node(node.address()))
        }
        _ => Ok(replies),
    }
}

/// `None` when the server refuses INFO.
async fn ask_info(
    node: &Node,
    config: &Config,
    hello: &ServerHello,
    options: &mut ProbeOptions,
) -> Result<Option<(ServerInfo, Option<Position>)>> {
    let parse = |server: &Bytes, replication: &Bytes| {
        let [server, replication] =
            [server, replication].map(|it| Reader::new(it).bytes().unwrap_or_default());
        ServerInfo::parse(&[server, b"\n", replication].concat())
    };
    let position = |info: &ServerInfo, offsets: Option<_>| {
        info.replid.zip(offsets).map(|(history, offsets)| Position { history, offsets })
    };
    if let Some(known) = options.server_section.take().filter(|it| it.socket == hello.socket) {
        let replies = ask(node, config, &[REPLICATION], options).await.inspect_err(|_| {
            options.server_section = Some(known.clone());
        })?;
        if let Some(mut info) = replies.first().and_then(|it| parse(&known.reply, it))
            && (options.socket, (info.is_replica, info.replid))
                == (Some(known.socket), known.standing)
        {
            info.uptime = info.uptime.map(|uptime| uptime + known.received.elapsed().as_secs());
            options.server_section = Some(known);
            let position = position(&info, info.offset.map(|offset| [offset][..].into()));
            return Ok(Some((info, position)));
        }
    }
    let as_replica = options.is_replica.or(hello.is_replica) == Some(true);
    // Dragonfly's threads replicate separately, and INFO has only the sum of their offsets.
    let offsets: &[&str] =
        if as_replica { &["DEBUG", "REPLICA", "OFFSET"] } else { &["DFLY", "REPLICAOFFSET"] };
    let commands: &[_] = match hello.dragonfly && is_allowed(options.refused_offsets) {
        true => &[SERVER, REPLICATION, offsets, REPLICATION],
        false => &[SERVER, REPLICATION],
    };
    let replies = ask(node, config, commands, options).await?;
    let [server, .., replication] = &replies[..] else { return Ok(None) };
    let Some(info) = parse(server, replication) else { return Ok(None) };
    let offsets = match &replies[..] {
        [_, before, offsets, _] => {
            let denials = ["NOPERM", "ERR unknown"].map(str::as_bytes);
            let denied = resp::error_text(offsets)
                .is_some_and(|text| denials.iter().any(|it| text.starts_with(it)));
            options.refused_offsets = denied.then(Instant::now);
            // The offsets mean something only while a stream runs, and in one role and history.
            let streams = |info: &ServerInfo| {
                info.is_replica == as_replica
                    && (info.is_synced() || (!as_replica && info.attached > 0))
            };
            let steady =
                parse(server, before).is_some_and(|it| streams(&it) && it.replid == info.replid);
            let offsets = match as_replica {
                true => decode::<(Bytes, Vec<u64>)>(offsets).map(|(_, offsets)| offsets),
                false => decode(offsets),
            };
            offsets
                .ok()
                .filter(|offsets| steady && streams(&info) && !offsets.is_empty())
                .map(Into::into)
        }
        _ => info.offset.map(|offset| [offset][..].into()),
    };
    // Without a run id, only the uptime tells one process from the next.
    options.server_section =
        options.socket.filter(|_| !info.dragonfly && info.unique_id().is_some()).map(|socket| {
            let (reply, standing) =
                (Bytes::copy_from_slice(server), (info.is_replica, info.replid));
            ServerSection { reply, received: Instant::now(), socket, standing }
        });
    let position = position(&info, offsets);
    Ok(Some((info, position)))
}

/// HELLO tells the role to any user. `None` when the server does not know even that command.
async fn ask_role(
    node: &Node,
    config: &Config,
    hello: &ServerHello,
    options: &mut ProbeOptions,
) -> Result<Option<bool>> {
    if hello.is_replica.is_none() || hello.fragile {
        return Ok(hello.is_replica);
    }
    Ok(ask(node, config, &[&["HELLO"]], options)
        .await?
        .first()
        .and_then(hello_says_replica)
        .or(hello.is_replica))
}
