//! One server process: its addresses, its life cycle and the testkit's connection to it.
//! A node keeps its ports and its folder from start to drop, across any number of restarts.

mod counters;
mod launch;
mod replication;

use std::fmt;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Signal;

pub(crate) use self::launch::{CONTROL_PASSWORD, CONTROL_USER};
use crate::binary::Binary;
use crate::control::{Connection, Reply, encode};
use crate::options::Options;
use crate::port::Port;
use crate::sandbox::Sandbox;
use crate::wait::{PATIENCE, Wait};

/// A handle to one server process, which stops when its topology and every handle are dropped.
///
/// ```no_run
/// # async fn example(group: keyway_testkit::Group) {
/// let node = group.replica(0);
/// node.freeze();
/// node.thaw();
/// assert_eq!(node.calls("get").await, 0);
/// node.kill();
/// node.restart().await;
/// # }
/// ```
#[derive(Clone)]
pub struct Node(Arc<Inner>);

struct Inner {
    // Declared first, so that the process is dead before its ports are released.
    sandbox: Sandbox,
    options: Options,
    kind: Kind,
    port: Arc<Port>,
    /// The plain port beside a TLS one, or Dragonfly's admin port.
    side_port: Option<Port>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Standalone,
    ClusterMember,
    Sentinel,
}

#[derive(Default)]
struct State {
    frozen: bool,
    /// Whom the node was last known to follow.
    primary: Option<SocketAddr>,
    /// Reused, so that asking for a server's counters does not move its count of connections.
    idle: Option<TcpStream>,
}

impl Node {
    pub(crate) async fn start(options: &Options, kind: Kind) -> Self {
        let dragonfly = options.program().is_dragonfly();
        assert!(dragonfly || !options.admin_port, "only Dragonfly has an admin port");
        let needs_side_port = options.tls.is_some()
            || options.admin_port
            || (dragonfly && kind == Kind::ClusterMember);
        let node = Self(Arc::new(Inner {
            sandbox: Sandbox::new(),
            options: options.clone(),
            kind,
            port: Port::reserve_on(options.ip()).into(),
            side_port: needs_side_port.then(|| Port::reserve_on(options.ip())),
            state: Mutex::default(),
        }));
        node.boot(None).await;
        node
    }

    pub(crate) async fn start_many(options: &Options, kind: Kind, count: usize) -> Vec<Self> {
        futures::future::join_all((0..count).map(|_| Self::start(options, kind))).await
    }

    /// A URL for this node, with the credentials of its [`Options`].
    pub fn url(&self) -> String {
        self.options().url("", [self.addr()])
    }

    /// Where clients connect; with TLS, the TLS port.
    pub fn addr(&self) -> SocketAddr {
        self.0.port.addr()
    }

    /// The port of [`Node::addr`].
    pub fn port(&self) -> u16 {
        self.0.port.number()
    }

    /// Where the testkit connects: the plain port beside a TLS one, Dragonfly's admin port if it
    /// has one, and otherwise [`Node::addr`].
    pub fn plain_addr(&self) -> SocketAddr {
        self.0.side_port.as_ref().unwrap_or(&self.0.port).addr()
    }

    /// The socket that [`Options::unix_socket`] asked for.
    pub fn unix_socket(&self) -> PathBuf {
        assert!(self.options().unix_socket, "{self} was started without Options::unix_socket");
        self.dir().join("server.sock")
    }

    /// The program that the node runs.
    pub fn binary(&self) -> &Binary {
        self.options().program()
    }

    /// The server's working folder.
    pub fn dir(&self) -> &Path {
        self.0.sandbox.path()
    }

    /// The server's log, over all restarts.
    pub fn log(&self) -> String {
        self.0.sandbox.log()
    }

    /// The id of the running process.
    pub fn pid(&self) -> u32 {
        self.0.sandbox.pid().unwrap_or_else(|| self.fail("is not running"))
    }

    /// Whether the process is running and not frozen.
    pub fn is_up(&self) -> bool {
        self.0.sandbox.is_running() && !self.0.state.lock().frozen
    }

    /// Runs a command with every permission, and panics on an error reply.
    /// Commands that change the connection's state belong on [`Node::connect`].
    pub async fn call(&self, args: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply {
        let request = encode(args);
        self.exchange(&request).await.unwrap_or_else(|error| {
            let name = request.split(|&byte| byte == b'\n').nth(2).unwrap_or_default();
            self.fail(format!("failed {}: {error}", name.trim_ascii().escape_ascii()))
        })
    }

    /// Like [`Node::call`], but returns the text of an error reply or of a connection failure.
    pub async fn try_call(
        &self,
        args: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Reply, String> {
        self.exchange(&encode(args)).await
    }

    /// Opens a connection with every permission.
    pub async fn connect(&self) -> Connection {
        self.dial().await.unwrap_or_else(|error| self.fail(format!("cannot be reached: {error}")))
    }

    /// Crashes the server with SIGKILL. It is dead when this returns.
    pub fn kill(&self) {
        self.0.sandbox.kill();
        self.0.side_port.iter().chain([&*self.0.port]).for_each(Port::await_closed);
        let mut state = self.0.state.lock();
        (state.frozen, state.idle) = (false, None);
    }

    /// Stops the server with SIGSTOP: its sockets stay open and it accepts, but answers nothing.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets a frozen server carry on.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Writes a snapshot for a later restart.
    pub async fn save(&self) {
        // SAVE is refused while a replica's sync is writing a snapshot of its own.
        let mut wait = Wait::new();
        while let Err(error) = self.try_call(["SAVE"]).await {
            if !error.contains("in progress") {
                self.fail(format!("failed SAVE: {error}"));
            }
            self.pause(&mut wait, "can save").await;
        }
    }

    /// Restarts the server as it was: with its data, and following the same primary.
    /// One that is dead or frozen cannot save first, so it has its last snapshot, if any.
    pub async fn restart(&self) {
        if self.is_up() && self.0.kind != Kind::Sentinel {
            self.save().await;
            let primary = self.following().await;
            self.0.state.lock().primary = primary;
        }
        let primary = self.0.state.lock().primary;
        // A Redis Cluster member finds its role in its own file.
        let remembers = self.0.kind == Kind::ClusterMember && !self.binary().is_dragonfly();
        self.boot(primary.filter(|_| !remembers)).await;
    }

    /// Restarts the server from its last [`Node::save`], following nobody.
    pub async fn restart_from_snapshot(&self) {
        assert!(self.data_files().next().is_some(), "{self} has no snapshot: call save() first");
        self.boot(None).await;
    }

    /// Restarts the server with no data, following nobody. A Redis Cluster member keeps its place.
    pub async fn restart_empty(&self) {
        self.kill();
        for path in self.data_files() {
            let removed = if path.is_dir() {
                std::fs::remove_dir_all(path)
            } else {
                std::fs::remove_file(path)
            };
            removed.expect("cannot remove the server's data");
        }
        self.boot(None).await;
    }

    fn data_files(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self.dir().read_dir().expect("cannot list the server's folder").flatten();
        let is_data = |name: &str| name.starts_with("dump") || name.starts_with("appendonly");
        entries.filter(move |e| is_data(&e.file_name().to_string_lossy())).map(|entry| entry.path())
    }

    async fn boot(&self, primary: Option<SocketAddr>) {
        self.kill();
        self.0.state.lock().primary = primary;
        self.0.sandbox.run(&mut self.command(primary));
        let mut wait = Wait::new();
        while let Err(error) = self.try_call(["PING"]).await {
            if error.starts_with("MASTERDOWN") {
                break;
            } else if !self.0.sandbox.is_running() {
                self.fail("exited while starting");
            }
            self.pause(&mut wait, &format!("answers PING ({error})")).await;
        }
        if let Some((name, password)) = &self.options().user
            && self.binary().is_dragonfly()
        {
            let user = ["ACL", "SETUSER", name, "on", &format!(">{}", password.0)];
            self.call([&user[..], &launch::ALL_PERMISSIONS].concat()).await;
        }
    }

    fn signal(&self, signal: Signal) {
        if !self.0.sandbox.signal(signal) {
            self.fail("is not running");
        }
        self.0.state.lock().frozen = signal == Signal::STOP;
    }

    async fn dial(&self) -> std::io::Result<Connection> {
        let mut connection = Connection::open(self.plain_addr()).await?;
        if let Some(login) = self.control_login()
            && let Reply::Error(error) = connection.call(login).await?
        {
            return Err(std::io::Error::other(error));
        }
        if self.binary().is_dragonfly() {
            // Its CLIENT LIST does not show users, so the name tells the testkit's connections.
            connection.call(["CLIENT", "SETNAME", CONTROL_USER]).await?;
        }
        Ok(connection)
    }

    async fn exchange(&self, request: &[u8]) -> Result<Reply, String> {
        if self.0.state.lock().frozen {
            return Err("the node is frozen".into());
        }
        let idle = self.0.state.lock().idle.take();
        let mut connection = match idle.and_then(Connection::resume) {
            Some(connection) => connection,
            None => self.dial().await.map_err(|error| error.to_string())?,
        };
        let reply = connection.exchange(request).await.map_err(|error| error.to_string())?;
        self.0.state.lock().idle = connection.park();
        match reply {
            Reply::Error(error) => Err(error),
            reply => Ok(reply),
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(crate) fn reserved_port(&self) -> Arc<Port> {
        self.0.port.clone()
    }

    pub(crate) fn bus_port(&self) -> u16 {
        self.0.port.bus()
    }

    /// One step of a loop that waits until this node does `what`.
    pub(crate) async fn pause(&self, wait: &mut Wait, what: &str) {
        if !wait.pause().await {
            self.fail(format!("was awaited {PATIENCE:?} in vain until it {what}"));
        }
    }

    pub(crate) fn fail(&self, what: impl fmt::Display) -> ! {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(25)..].join("\n");
        panic!("{self} {what}\n--- the end of its log ---\n{tail}\n---");
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Node {}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.binary(), self.addr())
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
