//! Opens connections that are ready for commands, and remembers what each address is like.
//!
//! Some proxies close the connection or fall silent on a command that they do not know. A server
//! that is restarting or frozen looks the same, so a command is left out only after it alone went
//! unanswered between two answered probes, and then only for a while.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::handshake::{Expected, ServerHello, ServerMode, Steps};
use super::stream::{HandshakeError, HandshakeStream};
use super::transport::Transport;
use super::{handshake, transport};
use crate::config::Login;
use crate::connection::round_trip::RoundTrip;
use crate::resp::Args;
use crate::time::LAST_LOOK;
use crate::time::REFUSAL_LASTS;
use crate::topology::{ClusterIds, Identity};
use crate::{Address, Config, Credentials, Error, ErrorKind, Result, config};

/// How many dials in a row must fail before a server that once answered everything is suspected
/// of having become a proxy.
const TRUST: u8 = 3;

/// Addresses come and go; forgetting them all costs a round trip each.
const REMEMBERED: usize = 4096;

pub(crate) struct Dialer {
    config: Arc<Config>,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::TlsDialer>,
    peers: Mutex<HashMap<Address, Peer>>,
    /// The mode of the last server met, which the next is likely to share.
    mode: Mutex<Option<ServerMode>>,
    cluster: ArcSwapOption<ClusterIds>,
    warned: Once,
}

/// What earlier dials found at an address.
#[derive(Clone, Default)]
struct Peer {
    trust: u8,
    identity: Identity,
    round_trip: Option<Arc<RoundTrip>>,
    unsupported: Option<(Steps, Instant)>,
    #[cfg(feature = "tls")]
    tls_name: Option<super::tls::Name>,
}

impl Dialer {
    pub(crate) fn new(config: Arc<Config>) -> Result<Self> {
        config::validate(&config)?;
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: config.tls.as_ref().map(super::tls::TlsDialer::new).transpose()?,
            config,
            peers: Mutex::default(),
            mode: Mutex::default(),
            cluster: ArcSwapOption::empty(),
            warned: Once::new(),
        })
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub(crate) fn round_trip(&self, address: &Address) -> Arc<RoundTrip> {
        let unknown = || Arc::new(RoundTrip::new(self.config.stall_timeout));
        self.remember(address, |peer| peer.round_trip.get_or_insert_with(unknown).clone())
    }

    /// Has the handshakes from now on find out whether their server is of this cluster.
    pub(crate) fn expect_cluster(&self, ids: ClusterIds) {
        self.cluster.store((ids.identity != Identity::UNKNOWN).then(|| Arc::new(ids)));
    }

    /// Errors of kind Auth and Config will not pass by themselves; the others are worth retrying.
    pub(crate) async fn dial(&self, address: &Address) -> Result<(Transport, ServerHello)> {
        let lacks_login = |error: &Error| error.code() == Some("NOAUTH");
        let stale_login = |error: &Error| {
            error.kind() == ErrorKind::Auth
                && error.command() == Some("AUTH")
                && matches!(self.config.login, Login::Provider(_))
        };
        let mut dialled = self.dial_once(address, !self.config.login_on_demand).await;
        if self.config.login_on_demand && dialled.as_ref().is_err_and(lacks_login) {
            dialled = self.dial_once(address, true).await;
        }
        if dialled.as_ref().is_err_and(stale_login) {
            dialled = self.dial_once(address, true).await;
        }
        let (transport, hello) = dialled.map_err(|error| error.with_node(address))?;
        if let Some(losses) = hello.losses(&self.config) {
            self.warned.call_once(|| {
                tracing::warn!(node = %address, "the server refuses some commands: {losses}");
            });
        }
        Ok((transport, hello))
    }

    /// The current credentials, and when a connection that uses them should log in again.
    pub(crate) async fn credentials(&self) -> Result<(Credentials, Option<Instant>)> {
        let credentials = match &self.config.login {
            Login::None => return Ok((Credentials::default(), None)),
            Login::Fixed(credentials) => return Ok((credentials.clone(), None)),
            Login::Provider(provider) => timeout(self.config.timeout, provider.fetch()).await,
        };
        let late = |_| Error::new(ErrorKind::Connection, "the credentials provider timed out");
        let credentials = credentials.map_err(late)??;
        // Two thirds leaves time to try again; the floor keeps a spent token from causing a spin.
        let wait = credentials.lifetime.map(|left| (left / 3 * 2).max(Duration::from_millis(100)));
        Ok((credentials, wait.and_then(|wait| Instant::now().checked_add(wait))))
    }

    async fn dial_once(&self, address: &Address, log_in: bool) -> Result<(Transport, ServerHello)> {
        let (credentials, renew_at) =
            if log_in { self.credentials().await? } else { Default::default() };
        let peer = self.remember(address, |peer| {
            let before = peer.clone();
            peer.trust = peer.trust.saturating_sub(1);
            before
        });
        let round_trip = self.round_trip(address);
        let dial = Dial { dialer: self, address, credentials: &credentials, peer, round_trip };
        let limit = self.config.connect_timeout;
        let (stream, hello) = dial.within(limit, pin!(dial.run())).await.ok_or_else(|| {
            let hint = if self.config.tls.is_some() { " (does the port use TLS?)" } else { "" };
            let message = format!("no answer within the connect timeout of {limit:?}{hint}");
            Error::new(ErrorKind::Connection, message)
        })??;
        *self.mode.lock() = Some(hello.mode);
        self.remember(address, |peer| {
            peer.trust = if hello.fragile { 0 } else { TRUST };
            peer.identity = hello.identity;
        });
        Ok((stream.transport, ServerHello { renew_at, ..hello }))
    }

    fn remember<T>(&self, address: &Address, change: impl FnOnce(&mut Peer) -> T) -> T {
        let mut peers = self.peers.lock();
        if peers.len() >= REMEMBERED && !peers.contains_key(address) {
            peers.clear();
        }
        change(peers.entry(address.clone()).or_default())
    }

    async fn connect(&self, address: &Address) -> Result<Transport> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let proven = self.remember(address, |peer| peer.tls_name.clone());
            let (transport, name) = tls.connect(&self.config, address, proven).await?;
            self.remember(address, |peer| peer.tls_name = Some(name));
            return Ok(transport);
        }
        transport::plain(address, &self.config).await
    }
}

/// One attempt on one address, which may take several sockets.
struct Dial<'a> {
    dialer: &'a Dialer,
    address: &'a Address,
    credentials: &'a Credentials,
    peer: Peer,
    round_trip: Arc<RoundTrip>,
}

impl Dial<'_> {
    /// Gives `work` the `limit` and the time for its round trips, which it may itself measure.
    async fn within<T>(
        &self,
        limit: Duration,
        mut work: impl Future<Output = T> + Unpin,
    ) -> Option<T> {
        let started = Instant::now();
        let deadline = || started + limit + self.round_trip.dial_time().min(limit * 4);
        while Instant::now() < deadline() {
            if let Ok(done) = timeout_at(deadline(), &mut work).await {
                return Some(done);
            }
        }
        timeout(LAST_LOOK, work).await.ok()
    }

    async fn run(&self) -> Result<(HandshakeStream, ServerHello)> {
        let unsupported =
            self.peer.unsupported.filter(|(_, since)| since.elapsed() < REFUSAL_LASTS);
        let stream = self.open().await?;
        let mut usual =
            pin!(self.greet(stream, unsupported.map(|(steps, _)| steps).unwrap_or_default()));
        if self.peer.trust > 0 {
            return Ok(usual.await?);
        }
        let outcome = match self.within(self.dialer.config.connect_timeout / 4, &mut usual).await {
            Some(outcome) => outcome,
            // The first socket stays in the race, and wins if the server was only slow.
            None => tokio::select! {
                biased;
                outcome = usual => outcome,
                felt = self.probe_supported_commands() => return felt,
            },
        };
        match outcome {
            Err(HandshakeError::Cut(_)) => self.probe_supported_commands().await,
            outcome => Ok(outcome?),
        }
    }

    async fn open(&self) -> Result<HandshakeStream> {
        let mut stream =
            HandshakeStream::new(self.dialer.connect(self.address).await?, self.round_trip.clone());
        stream.log_in(self.credentials).await?;
        Ok(stream)
    }

    async fn greet(
        &self,
        mut stream: HandshakeStream,
        unsupported: Steps,
    ) -> Result<(HandshakeStream, ServerHello), HandshakeError> {
        // A sentinel needs least, so the first dial sends nothing that an ACL had no cause to allow.
        let mode = self.dialer.mode.lock().unwrap_or(ServerMode::Sentinel);
        let cluster = self.dialer.cluster.load_full();
        let expected = Expected {
            address: self.address,
            mode,
            cluster: cluster.as_deref(),
            identity: self.peer.identity,
        };
        let hello = handshake::greet(&mut stream, &self.dialer.config, &expected, unsupported);
        hello.await.map(|hello| (stream, hello))
    }

    /// Sends the steps one at a time, on a new socket after each that goes unanswered.
    async fn probe_supported_commands(&self) -> Result<(HandshakeStream, ServerHello)> {
        let config = &self.dialer.config;
        let mut unsupported = Steps::empty();
        let mut stream = self.open_proven(&mut unsupported).await?;
        for step in Steps::wanted(config, ServerMode::Unknown, Steps::empty()) {
            let wait = (config.connect_timeout / 8).max(stream.quickest.saturating_mul(4));
            match timeout(wait, stream.exchange(&step.commands(config))).await {
                Ok(Ok(_)) => {}
                Ok(Err(HandshakeError::Other(error))) => return Err(error),
                Ok(Err(HandshakeError::Cut(_))) | Err(_) => {
                    unsupported |= step;
                    stream = self.open_proven(&mut unsupported).await?;
                }
            }
        }
        if unsupported.contains(Steps::SELECT) {
            let message = "the server does not answer SELECT; a proxy may have only database 0";
            return Err(Error::new(ErrorKind::Config, message).with_command("SELECT"));
        }
        // A proxy drops several commands. One alone is likelier to be bad luck, so it is tried again.
        if unsupported.iter().count() == 1 {
            let wait = config.connect_timeout / 8 + self.round_trip.dial_time();
            if let Ok(Ok(whole)) = timeout(wait, self.greet(stream, Steps::empty())).await {
                return Ok(whole);
            }
            stream = self.open_proven(&mut unsupported).await?;
        }
        let greeted = self.greet(stream, unsupported).await?;
        self.dialer
            .remember(self.address, |peer| peer.unsupported = Some((unsupported, Instant::now())));
        Ok(greeted)
    }

    /// A socket on which the peer has just answered something.
    async fn open_proven(&self, unsupported: &mut Steps) -> Result<HandshakeStream> {
        if !unsupported.contains(Steps::PING) {
            let mut stream = self.open().await?;
            match stream.exchange(&[Args::of(["PING"])]).await {
                Ok(_) => return Ok(stream),
                Err(HandshakeError::Cut(_)) if unsupported.is_empty() => {
                    *unsupported |= Steps::PING
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        let mut stream = self.open().await?;
        stream.exchange(&[Args::of(["EXISTS", "keyway:probe"])]).await?;
        Ok(stream)
    }
}
