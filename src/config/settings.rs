//! `Config`, with a method for each setting. They cannot fail: ranges are checked on connecting.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

use super::choices::{Consistency, Protocol, ReadFrom};
use super::credentials::{Credentials, Login, ProviderError};
use super::limits::Limits;
use super::mapper::Mapper;
use super::tls::Tls;
use super::transport::TransportHook;
use crate::Address;

/// Where the servers are and how to talk to them.
///
/// Parse one from a connection string, or start from [`Config::new`]; then adjust it with the
/// methods below, and read it back with those that start with `get_`. Credentials cannot be read
/// back. Settings are checked when a client connects. With the `serde` feature a `Config`
/// deserializes from a connection string or from a map of options.
///
/// ```
/// use std::time::Duration;
/// use keyway::{Config, ReadFrom};
///
/// let config = "redis://a:6379,b:6379/2?timeout=300ms"
///     .parse::<Config>()?
///     .password("raw # text, no escapes")
///     .read_from(ReadFrom::Nearest)
///     .max_lag(Duration::from_millis(200));
/// assert_eq!((config.get_database(), config.get_timeout()), (2, Duration::from_millis(300)));
/// assert!(!format!("{config:?}").contains("raw"));
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) seeds: Vec<Address>,
    pub(crate) sentinel: Option<SentinelConfig>,
    pub(crate) replicas: Vec<Address>,
    pub(crate) direct: bool,
    mapper: Option<Mapper>,
    pub(crate) transport: Option<TransportHook>,

    pub(crate) login: Login,
    /// Log in only where the server insists.
    pub(crate) login_on_demand: bool,
    pub(crate) tls: Option<Tls>,
    pub(crate) database: u32,
    pub(crate) protocol: Protocol,
    pub(crate) client_name: Option<String>,

    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) watchdog: Duration,
    pub(crate) ping_interval: Duration,
    pub(crate) keepalive: bool,

    pub(crate) pool_size: usize,
    pub(crate) max_leases: usize,
    pub(crate) max_queued_bytes: usize,
    pub(crate) limits: Limits,

    /// `None` leaves it to the kind of client.
    pub(crate) read_from: Option<ReadFrom>,
    pub(crate) consistency: Consistency,
    pub(crate) zone: Option<String>,
    pub(crate) max_lag: Duration,
    pub(crate) read_chained: bool,
    pub(crate) scan_interval: Duration,

    pub(crate) lazy: bool,
    pub(crate) fail_fast: bool,
    pub(crate) spans: bool,
}

/// Present when the seeds are sentinels.
#[derive(Clone, Debug, Default)]
pub(crate) struct SentinelConfig {
    pub(crate) service: String,
    pub(super) login: Login,
}

impl Config {
    /// The default settings, for the deployment that these servers belong to.
    pub fn new(seeds: impl IntoIterator<Item = Address>) -> Self {
        Self {
            seeds: seeds.into_iter().collect(),
            sentinel: None,
            replicas: Vec::new(),
            direct: false,
            mapper: None,
            transport: None,
            login: Login::None,
            login_on_demand: false,
            tls: None,
            database: 0,
            protocol: Protocol::default(),
            client_name: None,
            timeout: Duration::from_secs(5),
            connect_timeout: Duration::from_secs(2),
            stall_timeout: Duration::from_millis(250),
            watchdog: Duration::from_secs(3),
            ping_interval: Duration::from_secs(5),
            keepalive: true,
            pool_size: 1,
            max_leases: 256,
            max_queued_bytes: 32 << 20,
            limits: Limits::default(),
            read_from: None,
            consistency: Consistency::default(),
            zone: None,
            max_lag: Duration::from_secs(1),
            read_chained: false,
            scan_interval: Duration::from_secs(1),
            lazy: false,
            fail_fast: false,
            spans: false,
        }
    }

    /// Where to dial for an address that a server announced.
    pub(crate) fn map_address(&self, announced: Address) -> Address {
        match &self.mapper {
            Some(mapper) => mapper.map(announced),
            None => announced,
        }
    }

    /// The address that [`map_address`](Self::map_address) turned into `dialled`, if any.
    #[cfg(feature = "tls")]
    pub(crate) fn announced_as(&self, dialled: &Address) -> Option<Address> {
        self.mapper.as_ref()?.origin(dialled)
    }

    /// The settings for dialling the sentinels themselves. Without credentials of their own they
    /// get the data nodes', but only if they ask: an open sentinel refuses AUTH.
    pub(crate) fn for_sentinels(&self) -> Self {
        let mut config = Self { database: 0, read_from: None, ..self.clone() };
        config.replicas.clear();
        match config.sentinel.take().map(|sentinel| sentinel.login) {
            None | Some(Login::None) => config.login_on_demand = true,
            Some(own) => config.login = own,
        }
        config
    }

    /// Whether reads go to replicas without `on_replica`.
    #[inline]
    pub(crate) fn reads_replicas(&self) -> bool {
        matches!(self.read_from, Some(ReadFrom::Replica | ReadFrom::Nearest))
    }
}

/// Declares the setter and the getter of each field that holds a plain value.
macro_rules! accessors {
    ($($(#[$doc:meta])+ $field:ident, $getter:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $field(self, $field: $type) -> Self {
            Self { $field, ..self }
        }

        #[doc = concat!("The value of [`", stringify!($field), "`](Self::", stringify!($field), ").")]
        pub fn $getter(&self) -> $type {
            self.$field
        }
    )+};
}

impl Config {
    /// Treats the seeds as sentinels that watch the primary called `service`.
    pub fn sentinel(mut self, service: impl Into<String>) -> Self {
        self.sentinel.get_or_insert_default().service = service.into();
        self
    }

    /// Credentials for the sentinels. By default, one that wants a password gets the data nodes'.
    pub fn sentinel_credentials(mut self, credentials: Credentials) -> Self {
        self.sentinel.get_or_insert_default().login.set(credentials);
        self
    }

    /// Reads from these endpoints instead of the replicas that the primary announces, as with a
    /// managed service's reader endpoint.
    pub fn replicas(self, replicas: impl IntoIterator<Item = Address>) -> Self {
        Self { replicas: replicas.into_iter().collect(), ..self }
    }

    /// Translates each address that a server announces into the one to dial. Seeds and
    /// [`replicas`](Self::replicas) are dialled as given. The hook must not block.
    pub fn address_mapper(self, map: impl Fn(Address) -> Address + Send + Sync + 'static) -> Self {
        Self { mapper: Some(Mapper::new(map)), ..self }
    }

    /// Opens the byte stream to each server with `open`, instead of dialling it: through a tunnel, or
    /// with another TLS stack. If [`tls`](Self::tls) is set too, it runs on top of that stream.
    ///
    /// Return the `io::Error` of a failed connect as it is, since `ConnectionRefused` tells keyway
    /// that the server is gone. Socket options, such as `TCP_NODELAY` and keepalive, are yours to set.
    ///
    /// ```
    /// use keyway::Config;
    /// use tokio::net::TcpStream;
    ///
    /// // A local tunnel forwards each port to the server that has the same one.
    /// let config = "redis://db.internal".parse::<Config>()?.transport(|server| async move {
    ///     let stream = TcpStream::connect(("127.0.0.1", server.port().unwrap_or(6379))).await?;
    ///     stream.set_nodelay(true)?;
    ///     Ok(stream)
    /// });
    /// # Ok::<(), keyway::Error>(())
    /// ```
    pub fn transport<F, S>(self, open: impl Fn(Address) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        Self { transport: Some(TransportHook::new(open)), ..self }
    }

    /// The ACL user. It goes with the password, or with a provider that names no user itself.
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.login.set_username(username.into());
        self
    }

    /// The password, as raw text. It replaces a provider that was given earlier.
    pub fn password(self, password: impl Into<String>) -> Self {
        self.credentials(Credentials::password(password))
    }

    /// The user and the password together. Credentials that name no user keep the one already set.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.login.set(credentials);
        self
    }

    /// Fetches credentials for each new connection, again if the server refuses them, and before
    /// they [expire](Credentials::expires_in). A call may take as long as
    /// [`timeout`](Self::timeout). keyway caches nothing, so cache tokens that are costly to get.
    ///
    /// It replaces a password that was given earlier. Credentials that name no user get the one from
    /// the URL or [`username`](Self::username).
    pub fn credentials_provider<F>(
        mut self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, ProviderError>> + Send + 'static,
    {
        self.login.set_provider(provider);
        self
    }

    /// Uses TLS for every node, sentinels included. The roots, the client certificate and the server
    /// name that `tls` leaves unset stay as the URL or an earlier call gave them.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls.or(self.tls.unwrap_or_default()));
        self
    }

    /// The name that `CLIENT LIST` shows for each connection.
    pub fn client_name(self, name: impl Into<String>) -> Self {
        Self { client_name: Some(name.into()), ..self }
    }

    /// Where reads go. By default a `ReplicationClient` uses replicas and the others primaries.
    pub fn read_from(self, read_from: ReadFrom) -> Self {
        Self { read_from: Some(read_from), ..self }
    }

    /// The client's availability zone. Reads prefer nodes that report the same one.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// The addresses that discovery starts from.
    pub fn get_seeds(&self) -> &[Address] {
        &self.seeds
    }

    /// The service's name, if the seeds are [sentinels](Self::sentinel).
    pub fn get_sentinel(&self) -> Option<&str> {
        Some(&self.sentinel.as_ref()?.service)
    }

    /// The value of [`replicas`](Self::replicas).
    pub fn get_replicas(&self) -> &[Address] {
        &self.replicas
    }

    /// The value of [`tls`](Self::tls), or `None` if connections are in the clear.
    pub fn get_tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// The value of [`client_name`](Self::client_name).
    pub fn get_client_name(&self) -> Option<&str> {
        self.client_name.as_deref()
    }

    /// The value of [`read_from`](Self::read_from), or `None` if it is left to the kind of client.
    pub fn get_read_from(&self) -> Option<ReadFrom> {
        self.read_from
    }

    /// The value of [`zone`](Self::zone).
    pub fn get_zone(&self) -> Option<&str> {
        self.zone.as_deref()
    }

    accessors! {
        /// Talks to the one seed, whatever its role, and discovers nothing. Off by default.
        direct, get_direct: bool;
        /// The database to select; 0 by default.
        database, get_database: u32;
        /// The protocol to ask for; RESP3 by default.
        protocol, get_protocol: Protocol;
        /// The deadline of a call, retries included; 5 s by default. A blocking command gets its
        /// block time on top.
        timeout, get_timeout: Duration;
        /// The time allowed for DNS, TCP, TLS and the handshake together; 2 s by default. The round
        /// trips of a distant server come on top.
        connect_timeout, get_connect_timeout: Duration;
        /// How long a connection may owe a reply before its node is avoided and checked; 250 ms by
        /// default. A server whose replies usually take longer gets about twice its usual time.
        stall_timeout, get_stall_timeout: Duration;
        /// How long a connection may owe a reply and make no progress before a new one is tried in
        /// its place; 3 s by default.
        watchdog, get_watchdog: Duration;
        /// How long a connection may be idle before it is checked with PING; 5 s by default.
        ping_interval, get_ping_interval: Duration;
        /// Whether sockets use TCP keepalive. On by default.
        keepalive, get_keepalive: bool;
        /// Shared connections to each node; 1 by default. With more, writes that are not awaited one
        /// by one may change their order.
        pool_size, get_pool_size: usize;
        /// Connections to each node that blocking commands and watched transactions may hold at
        /// once; 256 by default.
        max_leases, get_max_leases: usize;
        /// Bytes that may be unanswered on a connection before further calls wait unsent; 32 MiB
        /// by default. One call or pipeline may exceed it.
        max_queued_bytes, get_max_queued_bytes: usize;
        /// Bounds on what a server may send. It sets all three, also those that the URL gave.
        limits, get_limits: Limits;
        /// How fresh reads from replicas must be; [`Consistency::OwnWrites`] by default.
        consistency, get_consistency: Consistency;
        /// How far behind a replica may be and still serve reads; 1 s by default.
        max_lag, get_max_lag: Duration;
        /// Whether replicas of replicas serve reads. Off by default.
        read_chained, get_read_chained: bool;
        /// The time between checks of the topology; 1 s by default.
        scan_interval, get_scan_interval: Duration;
        /// Makes `connect` return at once, even while the servers are down. Off by default.
        lazy, get_lazy: bool;
        /// Fails a call at once when its node is down, instead of waiting for the deadline. Off by
        /// default.
        fail_fast, get_fail_fast: bool;
        /// Whether each call opens a `tracing` span. Off by default.
        spans, get_spans: bool;
    }
}
