//! What a new connection says after AUTH, and what the replies mean.
//!
//! Of all these commands only a refused SELECT is fatal; the client does without the others.

use std::time::Duration;

use bitflags::bitflags;
use bytes::Bytes;
use tokio::time::Instant;

use super::role;
use super::stream::{HandshakeError, HandshakeStream, refusal};
use crate::error::may_need_an_operator;
use crate::resp::{Args, error_in};
use crate::topology::{ClusterIds, Id, Identity, SlotMap};
use crate::{Address, Config, Error, ErrorKind, Protocol, Reader, Result, Token, topology};

/// What a server said of itself while the connection was set up.
#[derive(Clone, Debug)]
pub(crate) struct ServerHello {
    pub(crate) protocol: Protocol,
    pub(crate) mode: ServerMode,
    pub(crate) is_replica: Option<bool>,
    pub(crate) identity: Identity,
    /// Differs for every socket.
    pub(crate) socket: Id,
    /// The server's number for the connection, which CLIENT KILL takes.
    pub(crate) client_id: Option<i64>,
    pub(crate) dragonfly: bool,
    /// How many threads serve its connections, if it says so. Otherwise 1.
    pub(crate) threads: usize,
    pub(crate) zone: Option<String>,
    pub(crate) round_trip: Duration,
    /// PING gets a reply, if only an error.
    pub(crate) answers_ping: bool,
    /// A proxy that closes or stalls the connection on a command that it does not know.
    /// Send it nothing that the user did not ask for.
    pub(crate) fragile: bool,
    /// When the connection should log in again, because its token is running out.
    pub(crate) renew_at: Option<Instant>,
    /// Whether the socket is in READONLY mode. `None` unless the handshake put it there.
    pub(crate) readonly: Option<bool>,
    /// The steps that were refused or left out.
    pub(super) refused: Steps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ServerMode {
    Standalone,
    Cluster,
    Sentinel,
    Unknown,
}

bitflags! {
    /// The parts of a handshake, in the order that they are sent.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Steps: u8 {
        const PING = 1;
        const HELLO = 1 << 1;
        const SELECT = 1 << 2;
        const CLIENT = 1 << 3;
        const INFO = 1 << 4;
        const READONLY = 1 << 5;
        const CLUSTER = 1 << 6;
    }
}

impl Steps {
    /// What a server in `mode` needs. PING stands in for HELLO, so that something is answered.
    pub(super) fn wanted(config: &Config, mode: ServerMode, unsupported: Self) -> Self {
        let replicas = config.reads_replicas();
        let mut steps = Self::HELLO | Self::CLIENT;
        steps.set(Self::PING, unsupported.contains(Self::HELLO));
        steps.set(Self::SELECT, config.database != 0 && mode != ServerMode::Sentinel);
        steps.set(Self::INFO, mode != ServerMode::Sentinel);
        steps.set(Self::READONLY, mode == ServerMode::Cluster && replicas);
        steps - unsupported
    }

    pub(super) fn name(self) -> &'static str {
        self.iter_names().next().map_or("", |(name, _)| name)
    }

    /// The commands of one step.
    pub(super) fn commands(self, config: &Config) -> Vec<Args> {
        match self {
            Self::HELLO => {
                vec![Args::of([
                    "HELLO",
                    if config.protocol == Protocol::Resp3 { "3" } else { "2" },
                ])]
            }
            Self::SELECT => vec![Args::of(["SELECT", &config.database.to_string()])],
            Self::CLIENT => {
                let name = config.client_name.iter().map(|n| Args::of(["CLIENT", "SETNAME", n]));
                let library = [["LIB-NAME", "keyway"], ["LIB-VER", env!("CARGO_PKG_VERSION")]];
                name.chain(library.map(|[key, value]| Args::of(["CLIENT", "SETINFO", key, value])))
                    .collect()
            }
            // One INFO takes several sections only since Redis 7.
            Self::INFO => vec![Args::of(["INFO", "server"]), Args::of(["INFO", "replication"])],
            // Unlike CLUSTER MYID, it is in the smallest ACL and vouches for a node that is new to us.
            Self::CLUSTER => vec![Args::of(["CLUSTER", "SLOTS"])],
            _ => vec![Args::of([self.name()])],
        }
    }
}

/// What earlier connections lead a dial to expect.
pub(super) struct Expected<'a> {
    pub(super) address: &'a Address,
    pub(super) mode: ServerMode,
    /// The client's cluster, if it has one whose nodes can be recognised.
    pub(super) cluster: Option<&'a ClusterIds>,
    /// What the last server at the address showed.
    pub(super) identity: Identity,
}

/// Sets the connection up in one round trip if the server is as `expected`, else in two.
pub(super) async fn greet(
    stream: &mut HandshakeStream,
    config: &Config,
    expected: &Expected<'_>,
    unsupported: Steps,
) -> Result<ServerHello, HandshakeError> {
    let mut hello = ServerHello::new(unsupported);
    // A process shows once that it is of our cluster.
    let member = expected.cluster.filter(|ours| ours.identity.is_met_by(expected.identity));
    let member = member.and(expected.identity.process());
    let proof = if expected.cluster.is_some() { Steps::CLUSTER } else { Steps::empty() };
    let mut first = Steps::wanted(config, expected.mode, unsupported);
    first |= if member.is_none() { proof } else { Steps::empty() };
    hello.run(stream, config, expected, first).await?;
    let mut rest = Steps::wanted(config, hello.mode, unsupported) | proof;
    if member.is_some() && member == hello.identity.process() {
        hello.identity = expected.identity;
        rest -= proof;
    }
    hello.run(stream, config, expected, rest - first).await?;
    hello.round_trip = Some(stream.quickest).filter(|t| *t < Duration::MAX).unwrap_or_default();
    Ok(hello)
}

impl ServerHello {
    fn new(unsupported: Steps) -> Self {
        Self {
            protocol: Protocol::Resp2,
            mode: ServerMode::Unknown,
            is_replica: None,
            identity: Identity::UNKNOWN,
            socket: Id(fastrand::u64(1..)),
            client_id: None,
            dragonfly: false,
            threads: 1,
            zone: None,
            round_trip: Duration::ZERO,
            answers_ping: !unsupported.contains(Steps::PING),
            fragile: !unsupported.is_empty(),
            renew_at: None,
            readonly: None,
            refused: unsupported,
        }
    }

    /// The same for two sockets to one address only if they lead to the same run of the server.
    pub(crate) fn run_id(&self) -> Id {
        // A Dragonfly replica shows nothing but its primary's id.
        let shared = self.dragonfly && self.is_replica != Some(false);
        self.identity.process().filter(|_| !shared).unwrap_or(self.socket)
    }

    /// Whether INFO would make the server close or stall the connection.
    pub(crate) fn chokes_on_info(&self) -> bool {
        self.fragile && self.refused.contains(Steps::INFO)
    }

    pub(crate) fn login_is_ageing(&self) -> bool {
        self.renew_at.is_some_and(|due| due <= Instant::now())
    }

    async fn run(
        &mut self,
        stream: &mut HandshakeStream,
        config: &Config,
        expected: &Expected<'_>,
        steps: Steps,
    ) -> Result<(), HandshakeError> {
        if steps.is_empty() {
            return Ok(());
        }
        let plan: Vec<_> = steps.iter().map(|step| (step, step.commands(config))).collect();
        let commands: Vec<_> = plan.iter().flat_map(|(_, commands)| commands).cloned().collect();
        let mut replies = stream.exchange(&commands).await?.into_iter();
        for (step, commands) in plan {
            let replies: Vec<_> = replies.by_ref().take(commands.len()).collect();
            self.take(step, &replies, config, expected)?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        step: Steps,
        replies: &[Bytes],
        config: &Config,
        expected: &Expected<'_>,
    ) -> Result<()> {
        // Only a step's first command counts: servers before Redis 7.2 lack CLIENT SETINFO.
        let Some(error) = replies.first().and_then(error_in) else {
            match step {
                Steps::HELLO => replies.iter().for_each(|reply| _ = self.read_hello(reply)),
                Steps::INFO => self.read_info(replies),
                Steps::READONLY => self.readonly = Some(true),
                Steps::CLUSTER => self.read_slots(&replies[0], expected),
                _ => {}
            }
            return Ok(());
        };
        if error.code() == Some("NOAUTH") {
            let message = "NOAUTH the server requires a password, and none was given";
            return Err(Error::from_server(message.as_bytes()));
        }
        match step {
            Steps::SELECT if self.mode == ServerMode::Sentinel => {}
            Steps::SELECT => {
                // Named in the text too, since a call that this fails puts its own command on it.
                let kind =
                    if error.kind() == ErrorKind::Auth { error.kind() } else { ErrorKind::Config };
                let cause = refusal(error, kind, "SELECT");
                let error =
                    Error::new(cause.kind(), format!("SELECT was refused: {}", cause.message()));
                return Err(error.with_command("SELECT"));
            }
            // Going on would leave the connection without its protocol or its role check for good.
            Steps::HELLO | Steps::INFO | Steps::READONLY | Steps::CLUSTER
                if error.is_transient() && !may_need_an_operator(error.message()) =>
            {
                return Err(refusal(error, ErrorKind::Connection, step.name()));
            }
            Steps::CLIENT if config.client_name.is_none() || error.is_transient() => {}
            _ => self.refused |= step,
        }
        Ok(())
    }

    fn read_hello(&mut self, reply: &Bytes) -> Result<()> {
        let mut reader = Reader::new(reply);
        for _ in 0..reader.map()? {
            let (field, value) = (reader.bytes()?, reader.frame()?);
            match Reader::new(&value).token()? {
                Token::Int(3) if field == b"proto" => self.protocol = Protocol::Resp3,
                Token::Int(id) if field == b"id" => self.client_id = Some(id),
                Token::Bytes(value) => self.note(field, value),
                _ => {}
            }
        }
        Ok(())
    }

    fn read_info(&mut self, replies: &[Bytes]) {
        let sections = replies.iter().filter_map(|reply| Reader::new(reply).bytes().ok());
        let info = sections.collect::<Vec<_>>().join(&b'\n');
        self.identity = topology::identity(&info).or(self.identity);
        for (field, value) in
            String::from_utf8_lossy(&info).lines().filter_map(|l| l.split_once(':'))
        {
            self.note(field.as_bytes(), value.as_bytes());
        }
    }

    fn read_slots(&mut self, reply: &Bytes, expected: &Expected<'_>) {
        let map = SlotMap::parse(reply, &Bytes::new(), expected.address, |address| address);
        if let Some((ours, map)) = expected.cluster.zip(map.ok()) {
            // A proxy has no run id. While it also lists no node, it is no other cluster's either.
            let has_no_ids = map.ids.is_empty()
                && self.identity == Identity::UNKNOWN
                && !self.refused.contains(Steps::INFO);
            let shown = if has_no_ids { ours.identity } else { ours.identify(&map.ids) };
            self.identity = self.identity.or(shown);
        }
    }

    /// Takes in a field of HELLO or of INFO.
    fn note(&mut self, field: &[u8], value: &[u8]) {
        match field {
            b"mode" | b"redis_mode" | b"server_mode" if self.mode == ServerMode::Unknown => {
                self.mode = match value {
                    b"standalone" => ServerMode::Standalone,
                    b"cluster" => ServerMode::Cluster,
                    b"sentinel" => ServerMode::Sentinel,
                    _ => ServerMode::Unknown,
                }
            }
            b"role" => self.is_replica = role::is_replica(value).or(self.is_replica),
            b"thread_count" => self.threads = String::from_utf8_lossy(value).parse().unwrap_or(1),
            b"dragonfly_version" => self.dragonfly = true,
            b"availability_zone" if !value.is_empty() => {
                self.zone = Some(String::from_utf8_lossy(value).into_owned());
            }
            _ => {}
        }
    }

    /// What the client must do without, in words for a log. `None` if it is nothing that matters.
    pub(super) fn losses(&self, config: &Config) -> Option<String> {
        let discovers =
            !config.direct && !matches!(self.mode, ServerMode::Cluster | ServerMode::Sentinel);
        let losses = [
            (Steps::HELLO, config.protocol == Protocol::Resp3, "RESP2 is used in place of RESP3"),
            (Steps::CLIENT, config.client_name.is_some(), "connections carry no name"),
            (Steps::INFO, discovers, "no replica is read from, and only the seeds are watched"),
            (
                Steps::INFO,
                self.mode == ServerMode::Cluster && config.reads_replicas(),
                "replicas cannot be checked for reads",
            ),
            (Steps::READONLY, true, "replicas cannot serve reads"),
        ];
        let losses =
            losses.iter().filter(|(step, counts, _)| *counts && self.refused.contains(*step));
        let losses = losses.map(|(step, _, loss)| format!("without {}, {loss}", step.name()));
        Some(losses.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dial_fails_only_on_a_refusal_that_ends_without_anybody_s_help() {
        let (address, mode) = (&Address::tcp("a.test", 1), ServerMode::Cluster);
        let expected = Expected { address, mode, cluster: None, identity: Identity::UNKNOWN };
        for (step, reply, opens) in [
            (Steps::READONLY, "-LOADING x\r\n", false),
            (Steps::READONLY, "-MASTERDOWN x\r\n", true),
            (Steps::CLUSTER, "-ERR Cluster is not yet configured\r\n", true),
        ] {
            let mut hello = ServerHello::new(Steps::empty());
            let taken = hello.take(step, &[reply.into()], &Config::new([]), &expected);
            assert_eq!(taken.is_ok(), opens, "{reply}");
        }
    }
}
