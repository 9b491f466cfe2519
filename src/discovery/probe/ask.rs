//! Asks one server who it is and how far it has come, in the way that it allows.

use std::io;

use bytes::Bytes;
use tokio::time::Instant;

use super::history::Report;
use crate::connection::{ServerHello, hello_says_replica};
use crate::consistency::Position;
use crate::convert::decode;
use crate::node::Node;
use crate::time::REFUSAL_LASTS;
use crate::topology::{Id, ServerInfo};
use crate::{Address, Config, Error, ErrorKind, Reader, Result, resp};

const SERVER: &[&str] = &["INFO", "server"];
const REPLICATION: &[&str] = &["INFO", "replication"];

/// What earlier probes taught about how to ask a server, and what they cost.
#[derive(Clone, Default)]
pub(crate) struct ProbeOptions {
    is_replica: Option<bool>,
    refused_info: Option<Instant>,
    refused_offsets: Option<Instant>,
    /// The socket that gave the last answer.
    socket: Option<Id>,
    server_section: Option<ServerSection>,
    /// Dragonfly is to be asked for its offsets only if its state has changed.
    pub(super) skips_offsets: bool,
}

/// A reply to INFO SERVER. It holds for as long as the same socket shows the same state.
#[derive(Clone)]
struct ServerSection {
    reply: Bytes,
    received: Instant,
    socket: Id,
    state: ReplicationState,
}

#[derive(Clone, Copy, PartialEq)]
struct ReplicationState {
    is_replica: bool,
    history: Option<Id>,
    /// It is a Dragonfly whose threads are replicating. Each has an offset of its own, and INFO has
    /// only their sum.
    streams: bool,
}

impl ReplicationState {
    fn of(info: &ServerInfo) -> Self {
        let streams = info.is_synced() || (!info.is_replica && info.attached > 0);
        let (is_replica, history) = (info.is_replica, info.replid);
        Self { is_replica, history, streams: streams && info.dragonfly }
    }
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
    let skipped_offsets =
        info.dragonfly && options.skips_offsets && is_allowed(options.refused_offsets);
    Ok(Report {
        info,
        position,
        skipped_offsets,
        epoch,
        sent,
        received,
        greeted_as_replica,
        socket,
    })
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
    let has_offsets = hello.dragonfly && is_allowed(options.refused_offsets);
    if let Some(known) = options.server_section.clone().filter(|it| it.socket == hello.socket) {
        let asks_offsets = has_offsets && known.state.streams && !options.skips_offsets;
        let commands = [offsets_command(known.state.is_replica), REPLICATION];
        let replies = ask(node, config, &commands[usize::from(!asks_offsets)..], options).await?;
        if let Some((replication, offsets)) = replies.split_last()
            && let Some(mut info) = parse(&known.reply, replication)
            && (options.socket, ReplicationState::of(&info)) == (Some(known.socket), known.state)
        {
            info.uptime = info.uptime.map(|uptime| uptime + known.received.elapsed().as_secs());
            let position = position(&info, offsets.first(), options);
            return Ok(Some((info, position)));
        }
    }
    (options.server_section, options.skips_offsets) = (None, false);
    let as_replica = options.is_replica.or(hello.is_replica) == Some(true);
    let commands: &[_] = match has_offsets {
        true => &[SERVER, REPLICATION, offsets_command(as_replica), REPLICATION],
        false => &[SERVER, REPLICATION],
    };
    let replies = ask(node, config, commands, options).await?;
    let [server, before, ..] = &replies[..] else { return Ok(None) };
    let Some(info) = replies.last().and_then(|it| parse(server, it)) else { return Ok(None) };
    // The offsets mean something only while a stream runs, and in one role and history.
    let state = ReplicationState::of(&info);
    let is_steady = |_: &&Bytes| {
        (state.streams && state.is_replica == as_replica)
            && parse(server, before).is_some_and(|it| ReplicationState::of(&it) == state)
    };
    let position = position(&info, replies.get(2).filter(is_steady), options);
    // A server with no id may be a proxy, where only the uptime tells one process from the next.
    let lasts = info.dragonfly || info.unique_id().is_some();
    options.server_section = options.socket.filter(|_| lasts).map(|socket| {
        let (reply, received) = (Bytes::copy_from_slice(server), Instant::now());
        ServerSection { reply, received, socket, state }
    });
    Ok(Some((info, position)))
}

fn offsets_command(of_replica: bool) -> &'static [&'static str] {
    if of_replica { &["DEBUG", "REPLICA", "OFFSET"] } else { &["DFLY", "REPLICAOFFSET"] }
}

/// How far a server has come, by its `info` or by Dragonfly's reply with its `offsets`.
fn position(
    info: &ServerInfo,
    offsets: Option<&Bytes>,
    options: &mut ProbeOptions,
) -> Option<Position> {
    let history = info.replid?;
    let Some(reply) = offsets else {
        return info.offset.map(|offset| Position { history, offsets: [offset][..].into() });
    };
    let denials = ["NOPERM", "ERR unknown"].map(str::as_bytes);
    let is_denied =
        resp::error_text(reply).is_some_and(|text| denials.iter().any(|it| text.starts_with(it)));
    options.refused_offsets = is_denied.then(Instant::now);
    let offsets: Vec<u64> = match info.is_replica {
        true => decode::<(Bytes, _)>(reply).ok()?.1,
        false => decode(reply).ok()?,
    };
    (!offsets.is_empty()).then(|| Position { history, offsets: offsets.into() })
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
