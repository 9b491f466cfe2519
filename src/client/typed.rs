//! The two clients that say up front which kind of deployment they expect.

use std::ops::Deref;

use super::handle::Client;
use crate::discovery::DeploymentKind;
use crate::{IntoConfig, ReadFrom, Result};

/// A [`Client`] for a primary and its replicas, with or without Sentinel.
///
/// Start it from any node. It finds the others, sends read-only commands to fit replicas and the
/// rest to the primary, and follows a failover. You still read your own writes.
///
/// ```no_run
/// use keyway::prelude::*;
///
/// # async fn run() -> keyway::Result<()> {
/// let redis = ReplicationClient::connect("redis://127.0.0.1:6380").await?;
/// redis.set("k", "v").await?; // on the primary
/// let value: Option<String> = redis.get("k").await?; // on a replica, once it has the write
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ReplicationClient(Client);

impl ReplicationClient {
    /// Connects through one or more nodes of the group, or through its sentinels.
    ///
    /// # Errors
    ///
    /// As [`Client::connect`], and when the nodes belong to a cluster.
    pub async fn connect(config: impl IntoConfig) -> Result<Self> {
        let mut config = config.into_config()?;
        config.read_from.get_or_insert(ReadFrom::Replica);
        Client::start(config, DeploymentKind::Replication).await.map(Self)
    }
}

/// A [`Client`] for a cluster.
///
/// It sends each command to the shard that holds its keys, splits and merges those that span
/// shards, and follows slots as they move. Reads go to primaries unless `read_from` says otherwise.
///
/// ```no_run
/// use keyway::prelude::*;
///
/// # async fn run() -> keyway::Result<()> {
/// let redis = Cluster::connect("redis://127.0.0.1:7000,127.0.0.1:7001").await?;
/// let values: Vec<Option<String>> = redis.mget(["a", "b", "c"]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Cluster(Client);

impl Cluster {
    /// Connects through one or more nodes of the cluster.
    ///
    /// # Errors
    ///
    /// As [`Client::connect`], and when the nodes are not in cluster mode.
    pub async fn connect(config: impl IntoConfig) -> Result<Self> {
        Client::start(config.into_config()?, DeploymentKind::Cluster).await.map(Self)
    }
}

macro_rules! are_clients {
    ($($client:ty),*) => {$(
        impl Deref for $client {
            type Target = Client;

            fn deref(&self) -> &Client {
                &self.0
            }
        }

        impl AsRef<Client> for $client {
            fn as_ref(&self) -> &Client {
                &self.0
            }
        }

        impl From<$client> for Client {
            fn from(client: $client) -> Self {
                client.0
            }
        }
    )*};
}

are_clients!(ReplicationClient, Cluster);
