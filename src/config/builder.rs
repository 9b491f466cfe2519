//! One method for each setting. They cannot fail: ranges are checked on connecting.

use std::time::Duration;

use super::{
    Config, Consistency, Credentials, Limits, Mapper, Protocol, ReadFrom, Tls,
    credentials::ProviderError,
};
use crate::{Address, Result};

/// Declares setters that store their argument in the field of the same name.
macro_rules! setters {
    ($($(#[$doc:meta])+ $field:ident: $type:ty;)+) => {$(
        $(#[$doc])+
        pub fn $field(self, $field: $type) -> Self {
            Self { $field, ..self }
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

    setters! {
        /// Talks to the one seed, whatever its role, and discovers nothing. Off by default.
        direct: bool;
        /// The database to select; 0 by default.
        database: u32;
        /// The protocol to ask for; RESP3 by default.
        protocol: Protocol;
        /// The deadline of a call, retries included; 5 s by default. A blocking command gets its
        /// block time on top.
        timeout: Duration;
        /// The time allowed for DNS, TCP, TLS and the handshake together; 2 s by default.
        connect_timeout: Duration;
        /// How long a connection may owe a reply before its node is avoided and checked; 250 ms by
        /// default.
        stall_timeout: Duration;
        /// How long a connection may owe a reply and make no progress before it is replaced; 3 s by
        /// default.
        watchdog: Duration;
        /// How long a connection may be idle before it is checked with PING; 5 s by default.
        ping_interval: Duration;
        /// Whether sockets use TCP keepalive. On by default.
        keepalive: bool;
        /// Shared connections to each node; 1 by default.
        pool_size: usize;
        /// Connections to each node that blocking commands and watched transactions may hold at
        /// once; 256 by default.
        max_leases: usize;
        /// Bytes that may wait to be sent on a connection before callers wait for room; 32 MiB by
        /// default.
        max_queued_bytes: usize;
        /// Bounds on what a server may send. It sets all three, also those that the URL gave.
        limits: Limits;
        /// How fresh reads from replicas must be; [`Consistency::OwnWrites`] by default.
        consistency: Consistency;
        /// How far behind a replica may be and still serve reads; 1 s by default.
        max_lag: Duration;
        /// Whether replicas of replicas serve reads. Off by default.
        read_chained: bool;
        /// The time between checks of the topology; 1 s by default.
        scan_interval: Duration;
        /// Makes `connect` return at once, even while the servers are down. Off by default.
        lazy: bool;
        /// Fails a call at once when its node is down, instead of waiting for the deadline. Off by
        /// default.
        fail_fast: bool;
        /// Whether each call opens a `tracing` span. Off by default.
        spans: bool;
    }
}
