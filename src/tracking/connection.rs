//! The tracking connection to one primary. It carries fills and nothing else, so every key read on
//! it is one that the cache wants to hear about, and no script ever runs tracked.
//!
//! What a connection covers is dropped when its socket closes or stalls. It is served only for a short
//! time after the last answered command was sent, since every earlier invalidation precedes the answer.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::store::{Feed, Store};
use crate::connection::{
    BatchError, BatchWriter, Connection, ConnectionKind, Listener, OnStall, SendOptions,
    ServerHello,
};
use crate::node::{NodeRegistry, Target};
use crate::resp::Args;
use crate::{Config, Error, ErrorKind, Protocol, Reader, Result, resp, slot};

pub(super) static TRACKING_ON: LazyLock<Args> =
    LazyLock::new(|| Args::of(["CLIENT", "TRACKING", "ON"]));

/// The key on which a new cache tries PTTL. It need not exist.
const PROBE: &str = "keyway";

/// The longest that a connection goes without a command.
pub(super) fn ping_interval(config: &Config) -> Duration {
    config.ping_interval.min(Duration::from_secs(1))
}

pub(super) struct TrackingConnection {
    pub(super) server: Target,
    connection: Connection,
    invalidations: Arc<InvalidationListener>,
    /// The last session in which the server agreed to track.
    tracked: AtomicU64,
    warned: AtomicBool,
}

/// The side of a connection that the connection's task talks to.
struct InvalidationListener {
    registry: Arc<NodeRegistry>,
    store: Arc<Store>,
    feed: Arc<Feed>,
    /// Grows whenever invalidations may have been missed.
    session: AtomicU64,
    /// A socket is open, and can carry pushes.
    hears: AtomicBool,
    dragonfly: AtomicBool,
    /// Until the server says that it does not know the command.
    has_field_ttls: AtomicBool,
}

/// A connection as it was when a fill was registered.
pub(super) struct TrackingSession {
    pub(super) conn: Arc<TrackingConnection>,
    number: u64,
}

impl TrackingConnection {
    /// Starts dialling.
    pub(super) fn open(
        registry: &Arc<NodeRegistry>,
        store: &Arc<Store>,
        server: &Target,
    ) -> Arc<Self> {
        let invalidations = Arc::new(InvalidationListener {
            registry: registry.clone(),
            store: store.clone(),
            feed: Arc::new(Feed::new()),
            session: AtomicU64::new(1),
            hears: AtomicBool::new(false),
            dragonfly: AtomicBool::new(false),
            has_field_ttls: AtomicBool::new(true),
        });
        let connection = Connection::new(
            registry.connector(),
            server.node.address(),
            ConnectionKind::Shared,
            invalidations.clone(),
        );
        connection.want();
        Arc::new(Self {
            server: server.clone(),
            connection,
            invalidations,
            tracked: AtomicU64::new(0),
            warned: AtomicBool::new(false),
        })
    }

    pub(super) fn feed(&self) -> &Arc<Feed> {
        &self.invalidations.feed
    }

    /// `None` while a fill could not be kept.
    pub(super) fn session(self: &Arc<Self>) -> Option<TrackingSession> {
        let number = self.invalidations.session.load(SeqCst);
        if !self.invalidations.hears.load(SeqCst) || !self.connection.is_responsive() {
            self.connection.want();
            return None;
        }
        Some(TrackingSession { conn: self.clone(), number })
    }

    /// Sends the fills in flight elsewhere if the server is not answering them.
    pub(super) fn abandon(&self) {
        self.connection.sever_if_stalled();
    }

    pub(super) fn is_dragonfly(&self) -> bool {
        self.invalidations.dragonfly.load(SeqCst)
    }

    pub(super) fn has_field_ttls(&self) -> bool {
        self.invalidations.has_field_ttls.load(SeqCst)
    }

    pub(super) fn lacks_field_ttls(&self) {
        self.invalidations.has_field_ttls.store(false, SeqCst);
    }

    /// One attempt, which gives a frame for each command.
    pub(super) async fn ask(
        &self,
        deadline: Instant,
        on_stall: OnStall,
        commands: impl FnOnce(&mut BatchWriter<'_>),
    ) -> Result<Vec<Bytes>, BatchError> {
        let options = SendOptions {
            primary_only: Some(true),
            on_stall,
            ..SendOptions::internal(deadline, self.server.identity)
        };
        let sent = Instant::now();
        let reply_future = self.connection.submit(options, commands);
        let (reply_future, _) = reply_future.map_err(|_| {
            BatchError::Unsent(self.trouble("the tracking connection is not ready"))
        })?;
        let answer = reply_future.await;
        answer.error.map_or(Ok(()), Err)?;
        self.invalidations.feed.extend(sent + self.max_staleness());
        Ok(answer.frames.into_vec())
    }

    /// For how long an answered command vouches for the connection: until the next PING is overdue.
    pub(super) fn max_staleness(&self) -> Duration {
        let config = self.invalidations.registry.config();
        let round_trip = self.connection.open_hello().map_or(Duration::ZERO, |it| it.round_trip);
        ping_interval(config) + config.stall_timeout.max(round_trip * 3)
    }

    /// Keeps the connection's entries in service while no read misses.
    pub(super) async fn ping(self: Arc<Self>) {
        let answers = self.connection.open_hello().is_some_and(|it| it.answers_ping);
        if answers && self.connection.is_responsive() {
            let deadline = Instant::now() + self.max_staleness();
            // A failure lets the entries expire, and the connection deals with its cause.
            _ = self.ask(deadline, OnStall::Leave, |batch| batch.push(&Args::of(["PING"]))).await;
        }
    }

    pub(super) fn trouble(&self, message: &'static str) -> Error {
        Error::new(ErrorKind::Connection, message).with_node(self.server.node.address())
    }

    /// Finds out whether the server can back a cache. If it cannot, the kind is `Unsupported`.
    pub(super) async fn verify(&self, deadline: Instant) -> Result<()> {
        if self.connection.hello().await?.protocol != Protocol::Resp3 {
            return Err(self.unsupported("RESP3, and the connection speaks RESP2"));
        }
        let has_probe = self
            .invalidations
            .registry
            .table()
            .primary(slot::of(PROBE))
            .is_some_and(|primary| Arc::ptr_eq(&primary.node, &self.server.node));
        let asked = self.ask(deadline, OnStall::AwaitNewSocket, |batch| {
            batch.push(&TRACKING_ON);
            if has_probe {
                batch.push(&Args::of(["PTTL", PROBE]));
                batch.push(&Args::of(["EXISTS", PROBE]));
            }
        });
        let frames = asked.await.map_err(|_| self.trouble("CLIENT TRACKING was not answered"))?;
        let errors: Vec<_> = frames.iter().map(|frame| resp::error_text(frame)).collect();
        // What EXISTS meets too is about the key or the moment, unless it names PTTL.
        let names_pttl =
            |text: &[u8]| text.windows(4).any(|word| word.eq_ignore_ascii_case(b"pttl"));
        match errors[..] {
            [Some(text), ..] => Err(self.refusal("CLIENT TRACKING", text)),
            [_, Some(text), exists] if exists.is_none() || names_pttl(text) => {
                Err(self.refusal("PTTL", text))
            }
            _ => Ok(()),
        }
    }

    fn unsupported(&self, need: &str) -> Error {
        Error::new(ErrorKind::Unsupported, format!("the client-side cache needs {need}"))
            .with_node(self.server.node.address())
    }

    fn refusal(&self, command: &str, text: &[u8]) -> Error {
        let cause = Error::from_server(text);
        if cause.is_transient() {
            return cause.with_node(self.server.node.address());
        }
        self.unsupported(&format!("{command}, which the server refused: {}", cause.message()))
    }

    /// Says, once, why replies from this server go uncached.
    pub(super) fn warn(&self, command: &str, text: &[u8]) {
        let cause = self.refusal(command, text);
        if cause.kind() == ErrorKind::Unsupported && !self.warned.swap(true, SeqCst) {
            tracing::warn!(node = %self.server.node.address(), %cause, "replies are not cached");
        }
    }
}

impl TrackingSession {
    /// Whether the socket is already in tracking mode.
    pub(super) fn is_tracked(&self) -> bool {
        self.conn.tracked.load(SeqCst) == self.number
    }

    pub(super) fn note_tracked(&self) {
        self.conn.tracked.fetch_max(self.number, SeqCst);
    }
}

impl InvalidationListener {
    fn forget(&self) {
        self.session.fetch_add(1, SeqCst);
        self.store.drop_where(|feed, _| Arc::ptr_eq(feed, &self.feed));
    }
}

impl Listener for InvalidationListener {
    fn opened(&self, hello: &ServerHello) {
        self.dragonfly.store(hello.dragonfly, SeqCst);
        self.has_field_ttls.store(true, SeqCst);
        self.hears.store(hello.protocol == Protocol::Resp3, SeqCst);
    }

    fn closed(&self, cause: Option<&Error>) {
        self.hears.store(false, SeqCst);
        self.forget();
        if cause.is_some() {
            self.registry.request_refresh();
        }
    }

    fn stalled(&self) {
        self.forget();
        self.registry.request_refresh();
    }

    fn receive(&self, pushes: &[Bytes]) {
        let mut keys = Vec::new();
        if pushes.iter().all(|push| changed_keys(push, &mut keys).is_some()) {
            self.store.invalidate(keys.into_iter());
        } else {
            self.forget();
        }
    }
}

/// Adds the keys that `push` invalidates. `None` stands for all of them: a flush sends nil, and
/// what cannot be read might have named any.
fn changed_keys<'a>(push: &'a Bytes, keys: &mut Vec<&'a [u8]>) -> Option<()> {
    let mut reader = Reader::new(push);
    reader.array().ok()?;
    if reader.bytes().ok()? != b"invalidate" {
        return Some(());
    }
    if reader.nil().ok()? {
        return None;
    }
    for _ in 0..reader.array().ok()? {
        keys.push(reader.bytes().ok()?);
    }
    Some(())
}
