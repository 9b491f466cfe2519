//! A TCP relay that causes network faults on request. With no fault set, it changes nothing.

mod link;
mod rules;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use self::link::Fate;
use self::rules::{Cut, Pace, Rules};
pub use self::rules::{Direction, Rule};
use crate::listener::Listener;
use crate::node::Node;
use crate::port::Port;

/// A TCP relay in front of a server, which causes network faults on request.
///
/// It runs on the runtime that started it, and closes its connections when dropped.
///
/// ```no_run
/// use keyway_testkit::{Connection, Proxy, Server};
///
/// # async fn example() -> std::io::Result<()> {
/// let server = Server::start().await;
/// let proxy = Proxy::start(server.addr()).await;
/// let rule = proxy.drop_reply_to("INCR");
///
/// let mut client = Connection::open(proxy.addr()).await?;
/// assert!(client.call(["INCR", "n"]).await.is_err());
/// assert_eq!(rule.count(), 1);
/// assert_eq!(server.call(["GET", "n"]).await, "1");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Proxy {
    listener: Listener,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    target: Mutex<SocketAddr>,
    rules: Mutex<Rules>,
    /// Indexed by [`Direction`].
    paces: watch::Sender<[Pace; 2]>,
    /// When each direction's limited link will have carried what it has been given.
    busy_until: Mutex<[Instant; 2]>,
    links: Mutex<Vec<watch::Sender<Fate>>>,
    accepted: AtomicUsize,
}

impl Proxy {
    /// Starts relaying to `target`, from a port on the same loopback address.
    pub async fn start(target: SocketAddr) -> Self {
        Self::listen(Port::reserve_on(target.ip()).into(), target)
    }

    /// Kills `node` and makes its address lead to `target`, as when a pod's IP address is given to
    /// another pod.
    pub async fn in_place_of(node: &Node, target: SocketAddr) -> Self {
        node.kill();
        Self::listen(node.reserved_port(), target)
    }

    fn listen(port: Arc<Port>, target: SocketAddr) -> Self {
        let shared = Arc::new(Shared {
            target: Mutex::new(loopback(target)),
            rules: Mutex::default(),
            paces: watch::Sender::default(),
            busy_until: Mutex::new([Instant::now(); 2]),
            links: Mutex::default(),
            accepted: AtomicUsize::new(0),
        });
        let state = shared.clone();
        let listener = Listener::start(port, move |client| {
            let mut links = state.links.lock();
            let swallow = state.rules.lock().swallow;
            let (fate, watcher) =
                watch::channel(if swallow { Fate::BlackHoled } else { Fate::Relayed });
            links.retain(|link| !link.is_closed());
            links.push(fate);
            let number = state.accepted.fetch_add(1, Ordering::Relaxed);
            link::relay(state.clone(), number, client, *state.target.lock(), watcher)
        });
        Self { listener, shared }
    }

    /// `redis://` and the proxy's address.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// Where the proxy listens.
    pub fn addr(&self) -> SocketAddr {
        self.listener.addr()
    }

    /// How many connections have been accepted so far.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(Ordering::Relaxed)
    }

    /// How many clients are connected now.
    pub fn open_connections(&self) -> usize {
        self.shared.links.lock().iter().filter(|link| !link.is_closed()).count()
    }

    /// Sends new connections to another server. Existing ones stay where they are.
    pub fn repoint(&self, target: SocketAddr) {
        *self.shared.target.lock() = loopback(target);
    }

    /// Delivers one direction's bytes this long after they arrive.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        self.shared.paces.send_modify(|paces| paces[direction as usize].delay = delay);
    }

    /// Adds a random time, up to `most`, to one direction's delay. Bytes keep their order.
    pub fn jitter(&self, direction: Direction, most: Duration) {
        self.shared.paces.send_modify(|paces| paces[direction as usize].jitter = most);
    }

    /// Delays each direction by half of `round_trip`.
    pub fn round_trip(&self, round_trip: Duration) {
        self.delay(Direction::Requests, round_trip / 2);
        self.delay(Direction::Replies, round_trip / 2);
    }

    /// Lets so many bytes a second pass in one direction, on all connections together. The proxy
    /// still takes bytes faster than that, as one with large buffers does.
    pub fn limit_bandwidth(&self, direction: Direction, bytes_a_second: u64) {
        assert!(bytes_a_second > 0, "to let nothing pass, use `pause`");
        let bandwidth = Some(bytes_a_second);
        self.shared.paces.send_modify(|paces| paces[direction as usize].bandwidth = bandwidth);
    }

    /// Holds one direction's bytes, losing none, until [`Proxy::resume`].
    pub fn pause(&self, direction: Direction) {
        self.shared.paces.send_modify(|paces| paces[direction as usize].paused = usize::MAX);
    }

    /// Like [`Proxy::pause`], for the existing connections only. What is held is delivered even if
    /// its sender has closed the connection meanwhile.
    pub fn pause_existing(&self, direction: Direction) {
        let existing = self.connections();
        self.shared.paces.send_modify(|paces| paces[direction as usize].paused = existing);
    }

    /// Delivers what a [`Proxy::pause`] held, and carries on.
    pub fn resume(&self, direction: Direction) {
        self.shared.paces.send_modify(|paces| paces[direction as usize].paused = 0);
    }

    /// Closes both sides of every existing connection.
    pub fn cut_all(&self) {
        self.condemn(Fate::Cut);
    }

    /// Makes every existing connection silent for good, without closing it. New ones work.
    pub fn black_hole(&self) {
        self.condemn(Fate::BlackHoled);
    }

    /// Like [`Proxy::black_hole`], and new connections are silent too until [`Proxy::heal`].
    pub fn swallow(&self) {
        self.shared.rules.lock().swallow = true;
        self.black_hole();
    }

    /// Closes the server's side of every existing connection. The client's stays open and silent.
    pub fn close_server_side(&self) {
        self.condemn(Fate::ServerClosed);
    }

    /// Lets `bytes` more pass in one direction, then cuts the connection that carried the last.
    /// It fires once, and replaces any earlier rule for cutting.
    pub fn cut_after(&self, direction: Direction, bytes: usize) -> Rule {
        self.arm(Cut { only: Some(direction), left: bytes, again: None, rule: Rule::default() })
    }

    /// Cuts a connection again and again, each time after a number of bytes drawn from `gap` and
    /// counted in both directions. It replaces any earlier rule for cutting.
    pub fn cut_randomly(&self, seed: u64, gap: Range<usize>) -> Rule {
        assert!(!gap.is_empty(), "the range of bytes between cuts is empty");
        let mut rng = fastrand::Rng::with_seed(seed);
        let left = rng.usize(gap.clone());
        self.arm(Cut { only: None, left, again: Some((rng, gap)), rule: Rule::default() })
    }

    /// Forwards the next request that contains `text`, in any letter case, then cuts its connection
    /// in place of delivering the next reply. It fires once.
    pub fn drop_reply_to(&self, text: impl AsRef<[u8]>) -> Rule {
        let rule = Rule::default();
        self.shared.rules.lock().drop_reply =
            Some((text.as_ref().to_ascii_uppercase(), rule.clone()));
        rule
    }

    /// Removes every delay, limit, pause and rule. Connections that have gone silent stay so.
    pub fn heal(&self) {
        *self.shared.rules.lock() = Rules::default();
        self.shared.paces.send_replace(Default::default());
    }

    fn arm(&self, cut: Cut) -> Rule {
        self.shared.rules.lock().cut.insert(cut).rule.clone()
    }

    fn condemn(&self, fate: Fate) {
        for link in self.shared.links.lock().iter() {
            link.send_modify(|current| *current = fate.max(*current));
        }
    }
}

fn loopback(target: SocketAddr) -> SocketAddr {
    assert!(target.ip().is_loopback(), "a proxy relays on loopback only, not to {target}");
    target
}
