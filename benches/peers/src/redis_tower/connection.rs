//! redis-tower's multiplexed clients, for one server or a cluster.
//!
//! A connection sends a batch and reads all its replies before it sends the next. The default batch
//! of 100 would cost the rows with many tasks several round trips, so it is raised.

use anyhow::{Result, bail};
use harness::{Layout, Target, Unsupported};
use redis_tower::{
    AutoPipelineConfig, Command, MultiplexedClient, RedisConnection, RedisError, StaticCredentials,
    TlsConfig,
};
use redis_tower_cluster::{MultiplexedClusterClient, ReadPreference};

/// The default length of its queue, and more than any row has tasks.
const BATCH: usize = 1_024;

#[derive(Clone)]
pub(super) enum Connection {
    Single(MultiplexedClient),
    Cluster(MultiplexedClusterClient),
}

impl Connection {
    pub(super) async fn open(Target { url, layout }: &Target) -> Result<Self> {
        let config = AutoPipelineConfig { max_batch_size: BATCH, ..Default::default() };
        if *layout == Layout::Replicated {
            bail!(Unsupported("finds replicas only through a cluster or Sentinel"));
        }
        if !layout.is_cluster() {
            let connection = RedisConnection::connect_url(url).await?;
            return Ok(Self::Single(MultiplexedClient::from_connection_with_config(
                connection, config,
            )));
        }
        // The builder takes no URL, and `connect_url` no settings.
        let url = redis_tower_core::parse_redis_url(url)?;
        let mut builder = MultiplexedClusterClient::builder(format!("{}:{}", url.host, url.port))
            .pipeline_config(config);
        if let Some(password) = url.password {
            builder = builder.credentials(match url.username {
                Some(user) => StaticCredentials::new(user, password),
                None => StaticCredentials::password(password),
            });
        }
        if url.tls {
            builder = builder.tls(TlsConfig::default_rustls());
        }
        if layout.has_replicas() {
            builder = builder.read_preference(ReadPreference::PreferReplica);
        }
        Ok(Self::Cluster(builder.connect().await?))
    }

    pub(super) async fn execute<C: Command>(&self, command: C) -> Result<C::Response, RedisError> {
        match self {
            Self::Single(single) => single.execute(command).await,
            Self::Cluster(cluster) => cluster.execute(command).await,
        }
    }
}
