//! `Client` itself: connecting, and the handles with their own routing.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;

use crate::discovery::{DeploymentKind, Discovery};
use crate::node::NodeRegistry;
use crate::pubsub::PubSub;
use crate::request::{Destination, Dispatcher, ReadTarget, Router, Scope};
use crate::scan::Cursors;
use crate::tracking::Cache;
use crate::transaction::KeyQueues;
use crate::{Address, Config, IntoConfig, Result, Topology, slot};

/// A handle to one deployment: a lone server, a replication group or a cluster.
///
/// Clone it freely. Clones share their connections, and the commands of concurrent tasks are
/// written together. Dropping the last clone and subscription ends every task and socket,
/// unless a cache still has a [deferred](crate::patterns::Written::Deferred) invalidation or a
/// dropped lock is still being released. [`close`](Self::close) ends those too.
///
/// ```no_run
/// use keyway::prelude::*;
///
/// # async fn run() -> keyway::Result<()> {
/// let redis = Client::connect("redis://127.0.0.1:6379").await?;
/// redis.set("greeting", "hello").await?;
/// let greeting: Option<String> = redis.get("greeting").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    pub(crate) core: Arc<Core>,
    pub(crate) scope: Scope,
    pub(crate) cache: Option<Arc<Cache>>,
}

/// What all clones of a client share.
pub(crate) struct Core {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) discovery: Discovery,
    pub(crate) pubsub: PubSub,
    pub(crate) cursors: Cursors,
    pub(crate) key_queues: KeyQueues,
    /// Whether `close` has been called. Each receiver is a `CloseGuard`.
    pub(super) closing: watch::Sender<bool>,
}

impl Client {
    /// Connects to whatever is at `config`, a connection string or a [`Config`], and finds the
    /// rest of the deployment. Reads go to primaries unless `read_from` says otherwise.
    ///
    /// ```no_run
    /// # async fn run() -> keyway::Result<()> {
    /// let redis = keyway::Client::connect("redis://127.0.0.1:6379?timeout=1s").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// When the settings are malformed, no seed answers, or the server refuses the credentials.
    pub async fn connect(config: impl IntoConfig) -> Result<Self> {
        Self::start(config.into_config()?, DeploymentKind::Detect).await
    }

    pub(super) async fn start(config: Config, source: DeploymentKind) -> Result<Self> {
        let registry = NodeRegistry::new(config)?;
        let discovery = Discovery::start(registry.clone(), source).await?;
        Ok(Self {
            core: Arc::new(Core {
                dispatcher: Dispatcher::new(registry),
                discovery,
                pubsub: PubSub::default(),
                cursors: Cursors::default(),
                key_queues: KeyQueues::default(),
                closing: watch::Sender::new(false),
            }),
            scope: Scope::default(),
            cache: None,
        })
    }

    pub(crate) fn registry(&self) -> &Arc<NodeRegistry> {
        &self.core.dispatcher.registry
    }

    #[inline]
    pub(crate) fn router(&self) -> Router<'_> {
        Router { dispatcher: &self.core.dispatcher, scope: &self.scope }
    }

    /// A handle with its own routing asks a server, so it has no cache.
    pub(crate) fn scoped(&self, change: impl FnOnce(&mut Scope)) -> Self {
        let mut client = Self { cache: None, ..self.clone() };
        change(&mut client.scope);
        client
    }

    /// A handle that sends everything to primaries, reads too.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let balance: Option<i64> = redis.on_primary().get("balance").await?;
    /// # Ok(()) }
    /// ```
    pub fn on_primary(&self) -> Self {
        self.scoped(|scope| scope.read_target = ReadTarget::Primary)
    }

    /// A handle that sends everything to a fit replica, or to the primary when there is none. It
    /// does not wait for your own writes to arrive there, and replicas refuse writes.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// use keyway::{Value, cmd};
    ///
    /// let hits = redis.on_replica().run::<Value>(cmd("MYMOD.QUERY").key("index").arg(10)).await?;
    /// # Ok(()) }
    /// ```
    pub fn on_replica(&self) -> Self {
        self.scoped(|scope| scope.read_target = ReadTarget::Replica)
    }

    /// A handle that sends commands without keys to the shard that holds `key`, instead of to
    /// every shard or to any.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let neighbours: u64 = redis.on_shard("user:1").run(keyway::cmd("DBSIZE")).await?;
    /// # Ok(()) }
    /// ```
    pub fn on_shard(&self, key: impl AsRef<[u8]>) -> Self {
        self.scoped(|scope| scope.destination = Destination::Shard(slot::of(key)))
    }

    /// A handle that sends everything to the node at `address`. Redirects come back as errors.
    ///
    /// If the address is in the [`topology`](Self::topology), the handle reaches only a server of
    /// this deployment there. Any other address is dialled as it is.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let node = keyway::Address::tcp("127.0.0.1", 7001);
    /// let info: String = redis.on_node(&node).run(keyway::cmd("INFO")).await?;
    /// # Ok(()) }
    /// ```
    pub fn on_node(&self, address: &Address) -> Self {
        let identity = self.registry().table().topology().identity_at(address).unwrap_or_default();
        self.scoped(|scope| scope.destination = Destination::Node(address.clone(), identity))
    }

    /// An [`on_node`](Self::on_node) handle for each known node, replicas included.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// for (address, node) in redis.nodes() {
    ///     println!("{address}: {}", node.run::<u64>(keyway::cmd("SLOWLOG LEN")).await?);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn nodes(&self) -> Vec<(Address, Self)> {
        self.registry()
            .table()
            .topology()
            .members()
            .map(|member| (member.address.clone(), self.on_node(&member.address)))
            .collect()
    }

    /// Declares that these commands change nothing, for this client and all its clones. They then
    /// go where reads go and are retried like reads. Names may be in any case, and may name one
    /// subcommand, as in `"mymod.admin stats"`. A core command that writes stays a write.
    pub fn register_read_only(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        self.core.dispatcher.catalog.register_read_only(names);
    }

    /// The deployment as the last refresh saw it. It prints as a table.
    pub fn topology(&self) -> Topology {
        self.registry().table().topology().clone()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("seeds", &self.registry().config().seeds)
            .field("side", &self.scope.read_target)
            .finish_non_exhaustive()
    }
}
