//! One server's connections: the shared pool and its spares, the control connection and the leases.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::control::{Control, ControlConnection};
use super::signals::Signals;
use super::spares::Spares;
use crate::connection::{
    Connection, ConnectionKind, Connector, KeyHash, RoundTrip, SendOptions, ServerHello,
    SubmitError, stranger,
};
use crate::resp::Args;
use crate::topology::{Id, Identity};
use crate::{Address, Error, ErrorKind, Result};

/// Past this many, the record of scripts starts again, which costs sending each once more.
const MOST_SCRIPTS: usize = 4096;

/// One server. It costs no socket and no task until it is used.
pub(crate) struct Node {
    pub(super) address: Address,
    pub(super) connector: Connector,
    pool: Box<[Connection]>,
    spares: Spares,
    control: Arc<Control>,
    pub(super) leases: Leases,
    /// The last epoch whose writes this replica is known to hold.
    fresh_through: AtomicU64,
    /// A read found it unfit since the last refresh.
    pub(super) excluded: AtomicBool,
    /// It is in the record of servers that were written to.
    pub(super) written: AtomicBool,
    /// The scripts whose source has been sent, each by the hash of its digest and the server.
    scripts: Mutex<HashSet<u64>>,
}

impl Node {
    /// A server that is no member of the topology, such as a sentinel. It prompts no refresh.
    pub(crate) fn outside(address: &Address, connector: &Connector) -> Self {
        Self::new(address, connector, &Arc::default())
    }

    pub(super) fn new(address: &Address, connector: &Connector, signals: &Arc<Signals>) -> Self {
        let (config, control) = (connector.dialer.config(), Arc::new(Control::new(signals)));
        let pooled =
            |_| Connection::new(connector, address, ConnectionKind::Pooled, control.clone());
        Self {
            address: address.clone(),
            connector: connector.clone(),
            pool: (0..config.pool_size).map(pooled).collect(),
            spares: Spares::default(),
            control,
            leases: Leases::new(config.max_leases),
            fresh_through: AtomicU64::new(0),
            excluded: AtomicBool::new(false),
            written: AtomicBool::new(false),
            scripts: Mutex::default(),
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// A shared connection. A thread keeps to one, so that its tasks batch together.
    #[inline]
    pub(crate) fn connection(&self) -> &Connection {
        if let [only] = &*self.pool {
            return only;
        }
        let (before, from) = self.pool.split_at(thread_number() % self.pool.len());
        from.iter().chain(before).find(|connection| connection.is_responsive()).unwrap_or(&from[0])
    }

    /// The shared connection for a call that has to keep its order only with writes to its `keys`,
    /// or with all calls if that gives `None`.
    #[inline]
    pub(crate) fn connection_for<K: Iterator<Item = KeyHash>>(
        &self,
        is_large: bool,
        keys: impl FnOnce() -> Option<K>,
    ) -> &Connection {
        let (usual, order) = (self.connection(), &self.connector.write_order);
        if (is_large || usual.has_large_transfer() || !order.is_empty())
            && let Some(keys) = keys()
        {
            let open = || self.open(ConnectionKind::Spare);
            return self.spares.choose(usual, (is_large, keys), order, open);
        }
        usual
    }

    /// The connection for a small read of `key` that would otherwise take `chosen`.
    #[inline]
    pub(crate) fn spread_read<'a>(&'a self, chosen: &'a Connection, key: &[u8]) -> &'a Connection {
        if !Spares::could_relieve(chosen) || !std::ptr::eq(chosen, self.connection()) {
            return chosen;
        }
        let order = &self.connector.write_order;
        self.spares.relieve(chosen, (order.hash(key), order), || self.open(ConnectionKind::Spare))
    }

    /// All that carry users' calls, apart from the leases.
    #[inline]
    pub(super) fn shared_connections(&self) -> impl Iterator<Item = &Connection> {
        self.pool.iter().chain(self.spares.all())
    }

    /// The same shared connection from every thread.
    pub(crate) fn steady_connection(&self) -> &Connection {
        &self.pool[0]
    }

    /// The shared connections, apart from `own`, on which a write may still run although its caller
    /// has moved on. A write on another connection could overtake it.
    #[inline]
    pub(crate) fn with_overdue_writes(
        &self,
        own: Option<&Connection>,
    ) -> impl Iterator<Item = &Connection> {
        let is_other = move |it: &Connection| own.is_none_or(|own| !std::ptr::eq(it, own));
        self.shared_connections().filter(move |it| is_other(it) && it.has_overdue_write())
    }

    /// Whether a write on `own`, or else on a lease, has to wait for one of those. Between a single
    /// connection and its spares, the write order does that.
    #[inline]
    pub(crate) fn could_overtake(&self, own: Option<&Connection>) -> bool {
        let is_alone = own.is_some() && self.pool.len() == 1;
        !is_alone && self.with_overdue_writes(own).next().is_some()
    }

    #[inline]
    pub(crate) fn load(&self) -> usize {
        self.shared_connections().map(Connection::load).sum()
    }

    pub(super) fn commands_sent(&self) -> u64 {
        self.shared_connections().map(Connection::commands_sent).sum()
    }

    /// False while a shared connection is known to be down or stalled.
    #[inline]
    pub(crate) fn is_responsive(&self) -> bool {
        self.pool.iter().all(Connection::is_responsive)
    }

    /// Whether any socket to it is open.
    pub(crate) fn is_connected(&self) -> bool {
        self.pool.iter().chain(self.control.own().as_deref()).any(Connection::is_open)
    }

    #[inline]
    pub(crate) fn round_trip(&self) -> &RoundTrip {
        self.pool[0].round_trip()
    }

    /// Whether the server with this `identity` has been sent the script with this `digest`. From now
    /// on it is taken to have been.
    pub(crate) fn has_had_script(&self, identity: Identity, digest: &[u8]) -> bool {
        let mut scripts = self.scripts.lock();
        if scripts.len() >= MOST_SCRIPTS {
            scripts.clear();
        }
        let hash = scripts.hasher().hash_one((identity, digest));
        !scripts.insert(hash)
    }

    /// Keeps reads away until the next refresh has looked at it.
    pub(crate) fn exclude(&self) {
        self.excluded.store(true, Relaxed);
        self.control.signals.request_refresh();
    }

    pub(crate) fn is_excluded(&self) -> bool {
        self.excluded.load(Relaxed)
    }

    #[inline]
    pub(crate) fn fresh_through(&self) -> u64 {
        self.fresh_through.load(SeqCst)
    }

    pub(crate) fn set_fresh_through(&self, epoch: u64) {
        self.fresh_through.store(epoch, SeqCst);
    }

    fn control(&self) -> ControlConnection<'_> {
        self.control.connection(&self.pool[0], || self.open(ConnectionKind::Shared))
    }

    /// Whether a probe would need no dial.
    pub(crate) fn can_be_probed(&self) -> bool {
        self.control().is_open()
    }

    /// What the server said when the control connection was opened.
    pub(crate) async fn hello(&self) -> Result<ServerHello> {
        match self.control().hello().await {
            Err(refusal) if self.pool[0].is_open() && self.control.makes_room_after(&refusal) => {
                self.pool[0].hello().await
            }
            hello => hello,
        }
    }

    /// Sends `commands` together on the control connection, to whichever server is there. Error
    /// replies come back as frames.
    pub(crate) async fn probe(
        &self,
        commands: &[&[&str]],
        timeout: Duration,
    ) -> Result<Vec<Bytes>> {
        Ok(self.probe_socket(commands, timeout).await?.0)
    }

    /// Like [`probe`](Self::probe), and says which socket answered.
    pub(crate) async fn probe_socket(
        &self,
        commands: &[&[&str]],
        timeout: Duration,
    ) -> Result<(Vec<Bytes>, Id)> {
        let commands: Vec<_> = commands.iter().map(|words| Args::of(*words)).collect();
        self.ask(Identity::UNKNOWN, &commands, timeout).await
    }

    pub(super) async fn ask(
        &self,
        identity: Identity,
        commands: &[Args],
        timeout: Duration,
    ) -> Result<(Vec<Bytes>, Id)> {
        let options = SendOptions::internal(Instant::now() + timeout, identity);
        let mut met_stranger = false;
        let ask = async {
            loop {
                let control = self.control();
                let changed = control.changed();
                match control.submit(options, |batch| commands.iter().for_each(|it| batch.push(it)))
                {
                    Ok((reply, socket)) => return Ok((reply.await, socket)),
                    // The first socket may be older than what is known of the deployment.
                    Err(SubmitError::Stranger) if std::mem::replace(&mut met_stranger, true) => {
                        return Err(stranger().with_node(&self.address));
                    }
                    Err(SubmitError::Dialling | SubmitError::Down(_) | SubmitError::Ended)
                        if !control.is_open() =>
                    {
                        self.hello().await?;
                    }
                    Err(_) => changed.await,
                }
            }
        };
        let silent = || {
            Error::new(ErrorKind::Timeout, format!("no answer within {timeout:?}"))
                .with_node(&self.address)
        };
        let answer: Result<_> = tokio::time::timeout(timeout, ask).await.map_err(|_| silent())?;
        let (answer, socket) = answer?;
        match answer.error {
            None => Ok((answer.frames.into_vec(), socket)),
            Some(why) => Err(why.into_cause().unwrap_or_else(silent)),
        }
    }

    /// Drains and redials every connection, since the address may now lead elsewhere.
    pub(crate) fn recycle(&self) {
        self.shared_connections()
            .chain(self.control.own().as_deref())
            .for_each(Connection::recycle);
        self.leases.clear();
    }

    /// Dials the control connection again, so that the next probe shows where the address leads now.
    pub(crate) fn redial_control(&self) {
        if let Some(control) = self.control.own() {
            control.sever_if_stalled();
            control.recycle();
        }
    }

    /// Gives up on the calls that the server is not answering.
    pub(crate) fn sever(&self) {
        self.shared_connections().for_each(Connection::sever_if_stalled);
    }

    /// Lets the calls in flight finish, and closes every connection for good.
    pub(super) async fn close(&self) {
        self.leases.close();
        let control = self.control.own();
        let connections = || self.shared_connections().chain(control.as_deref());
        connections().for_each(Connection::retire);
        for connection in connections() {
            connection.ended().await;
        }
    }

    /// Another connection to it, which is dialled on first use.
    pub(super) fn open(&self, kind: ConnectionKind) -> Connection {
        Connection::new(&self.connector, &self.address, kind, self.control.signals.clone())
    }
}

/// A small number that no other thread has.
#[inline]
pub(crate) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: Cell<usize> = Cell::new(THREADS.fetch_add(1, Relaxed)));
    NUMBER.get()
}

/// The connections for callers that need one to themselves.
pub(super) struct Leases {
    pub(super) permits: Arc<Semaphore>,
    pub(super) idle: Mutex<Vec<Arc<Connection>>>,
}

impl Leases {
    pub(super) fn new(most: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(most.min(Semaphore::MAX_PERMITS))),
            idle: Mutex::default(),
        }
    }

    pub(super) fn clear(&self) {
        self.idle.lock().clear();
    }

    pub(super) fn close(&self) {
        self.permits.close();
        self.clear();
    }
}
