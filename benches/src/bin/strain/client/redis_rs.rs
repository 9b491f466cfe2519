//! redis-rs, through one shared connection or a deadpool pool.
//!
//! Its own response timeout of 500 ms is off. One deadline covers the wait for a connection and the
//! call, as keyway's does.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, Result};
use deadpool_redis::{Manager, cluster, sentinel};
pub use deadpool_redis::{Pool, cluster::Pool as ClusterPool, sentinel::Pool as SentinelPool};
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, RedisError, Script,
    aio::{ConnectionLike, ConnectionManagerConfig},
    cluster::ClusterClient,
};
pub use redis::{aio::ConnectionManager, cluster_async::ClusterConnection};

use super::{Call, Client, Failure, Reply};
use crate::{
    job::{BUSY_SCRIPT, COUNTER_SCRIPT, DEADLINE, LIMITER_SCRIPT, Target},
    rows::Row,
};

/// A connection for each task of the closed loops.
const POOL_SIZE: usize = 32;

static BUSY: LazyLock<Script> = LazyLock::new(|| Script::new(BUSY_SCRIPT));
static COUNTER: LazyLock<Script> = LazyLock::new(|| Script::new(COUNTER_SCRIPT));
static LIMITER: LazyLock<Script> = LazyLock::new(|| Script::new(LIMITER_SCRIPT));

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::other(error)
    }
}

/// Where a call gets its connection.
pub trait Source: Sized + Send + Sync + 'static {
    const EXCLUSIVE: bool;
    type Connection: ConnectionLike + Send;

    fn open(url: &str) -> impl Future<Output = Result<Self>> + Send;
    fn connection(&self) -> impl Call<Self::Connection>;
}

impl Source for ConnectionManager {
    const EXCLUSIVE: bool = false;
    type Connection = Self;

    async fn open(url: &str) -> Result<Self> {
        let config = ConnectionManagerConfig::new()
            .set_connection_timeout(Some(DEADLINE))
            .set_response_timeout(None);
        Ok(Self::new_with_config(redis::Client::open(&*seeds(url)[0])?, config).await?)
    }

    async fn connection(&self) -> Reply<Self> {
        Ok(self.clone())
    }
}

impl Source for ClusterConnection {
    const EXCLUSIVE: bool = false;
    type Connection = Self;

    async fn open(url: &str) -> Result<Self> {
        let client = ClusterClient::builder(seeds(url)).connection_timeout(DEADLINE).build()?;
        Ok(client.get_async_connection().await?)
    }

    async fn connection(&self) -> Reply<Self> {
        Ok(self.clone())
    }
}

impl Source for Pool {
    const EXCLUSIVE: bool = true;
    type Connection = deadpool_redis::Connection;

    async fn open(url: &str) -> Result<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(DEADLINE))
            .set_response_timeout(None);
        Ok(Self::builder(Manager::new_with_config(&*seeds(url)[0], config)?)
            .max_size(POOL_SIZE)
            .build()?)
    }

    async fn connection(&self) -> Reply<Self::Connection> {
        self.get().await.map_err(Failure::other)
    }
}

/// Its manager takes no settings, so it keeps redis-rs's connection timeout.
impl Source for ClusterPool {
    const EXCLUSIVE: bool = true;
    type Connection = cluster::Connection;

    async fn open(url: &str) -> Result<Self> {
        Ok(Self::builder(cluster::Manager::new(seeds(url), false)?).max_size(POOL_SIZE).build()?)
    }

    async fn connection(&self) -> Reply<Self::Connection> {
        self.get().await.map_err(Failure::other)
    }
}

/// Its manager takes no settings either.
impl Source for SentinelPool {
    const EXCLUSIVE: bool = true;
    type Connection = sentinel::Connection;

    async fn open(url: &str) -> Result<Self> {
        let (hosts, service) = url.rsplit_once('/').context("the URL names no service")?;
        let urls = seeds(&hosts.replace("+sentinel", ""));
        let role = sentinel::SentinelServerType::Master;
        let manager = sentinel::Manager::new(urls, service.into(), None, role)?;
        Ok(Self::builder(manager).max_size(POOL_SIZE).build()?)
    }

    async fn connection(&self) -> Reply<Self::Connection> {
        let mut connection = self.get().await.map_err(Failure::other)?;
        connection.set_response_timeout(DEADLINE);
        Ok(connection)
    }
}

/// redis-rs takes a URL for each host.
fn seeds(url: &str) -> Vec<String> {
    let (prefix, hosts) = url.split_at(url.rfind(['@', '/']).map_or(0, |end| end + 1));
    hosts.split(',').map(|host| format!("{prefix}{host}")).collect()
}

pub struct RedisRs<S>(S);

impl<S: Source> RedisRs<S> {
    fn query<T: FromRedisValue>(&self, command: Cmd, deadline: Duration) -> impl Call<T> {
        within(
            deadline,
            async move { Ok(command.query_async(&mut self.0.connection().await?).await?) },
        )
    }
}

fn within<T>(deadline: Duration, call: impl Call<T>) -> impl Call<T> {
    futures::FutureExt::map(tokio::time::timeout(deadline, call), |reply| {
        reply.map_err(Failure::other)?
    })
}

impl<S: Source> Client for RedisRs<S> {
    const CAN_WATCH: bool = S::EXCLUSIVE;

    async fn connect(target: &Target, _: &Row) -> Result<Self> {
        S::open(&target.url).await.map(Self)
    }

    async fn get(&self, key: &str) -> Reply {
        self.query::<Option<Vec<u8>>>(Cmd::get(key), DEADLINE).await.map(drop)
    }

    async fn get_size(&self, key: &str) -> Reply<usize> {
        let value: Option<Vec<u8>> = self.query(Cmd::get(key), DEADLINE).await?;
        Ok(value.map_or(0, |value| value.len()))
    }

    async fn set(&self, key: &str, value: &[u8]) -> Reply {
        self.query(Cmd::set(key, value), DEADLINE).await
    }

    async fn set_within(&self, key: &str, value: &[u8], deadline: Duration, _: bool) -> Reply {
        self.query(Cmd::set(key, value), deadline).await
    }

    async fn rpush(&self, key: &str, number: u64) -> Reply {
        self.query(Cmd::rpush(key, number), DEADLINE).await
    }

    async fn mget(&self, keys: &[&str]) -> Reply<usize> {
        let values: Vec<Option<Vec<u8>>> = self.query(Cmd::mget(keys), DEADLINE).await?;
        Ok(values.iter().flatten().map(Vec::len).sum())
    }

    fn pipeline(&self, keys: &[&str]) -> impl Call<usize> {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.get(key);
        }
        within(DEADLINE, async move {
            let connection = &mut self.0.connection().await?;
            let values: Vec<Option<Vec<u8>>> = pipeline.query_async(connection).await?;
            Ok(values.iter().flatten().map(Vec::len).sum())
        })
    }

    async fn smembers(&self, key: &str, deadline: Duration) -> Reply<usize> {
        Ok(self.query::<Vec<String>>(Cmd::smembers(key), deadline).await?.len())
    }

    fn busy_script(&self, spins: u64) -> impl Call {
        within(DEADLINE, async move {
            Ok(BUSY.arg(spins).invoke_async(&mut self.0.connection().await?).await?)
        })
    }

    async fn counter_scripts(&self, key: &str, count: usize) -> Vec<Reply> {
        let mut pipeline = redis::pipe();
        for _ in 0..count {
            pipeline.invoke_script(COUNTER.key(key).arg(1));
        }
        let replies = within(DEADLINE, async {
            Ok(self.0.connection().await?.req_packed_commands(&pipeline, 0, count).await?)
        });
        match replies.await {
            Ok(replies) => {
                replies.into_iter().map(|reply| Ok(reply.extract_error().map(drop)?)).collect()
            }
            Err(error) => (0..count).map(|_| Err(Failure::other(error.to_string()))).collect(),
        }
    }

    fn limit_rate(&self, key: &str) -> impl Call {
        within(DEADLINE, async move {
            Ok(LIMITER.key(key).invoke_async(&mut self.0.connection().await?).await?)
        })
    }

    fn check_and_set(&self, shared: &'static str, own: &'static str) -> impl Call {
        within(DEADLINE, async move {
            let connection = &mut self.0.connection().await?;
            loop {
                redis::cmd("WATCH").arg(shared).arg(own).exec_async(connection).await?;
                let value: Option<String> = Cmd::get(shared).query_async(connection).await?;
                let mut commit = redis::pipe();
                commit.atomic().set(own, value.unwrap_or_default());
                if commit.query_async::<Option<()>>(connection).await?.is_some() {
                    return Ok(());
                }
            }
        })
    }
}
