//! redis-rs through its multiplexed connections, with default settings.
//!
//! Those leave TCP_NODELAY off in version 1 and turn it on in version 2. `ConnectionManager` would
//! only add work to each command.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use harness::{Adapter, Check, Layout, Target, Unsupported, Visit, data::FIELD};

use super::redis::{
    self, AsyncCommands, AsyncConnectionConfig, Client, Cmd, Pipeline, ProtocolVersion,
    RedisFuture, ScanOptions, Script, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    caching::CacheConfig,
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    cluster_read_routing::RandomReplicaStrategy,
    streams::StreamReadReply,
};

#[derive(Clone)]
pub(crate) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    pub(crate) async fn open(url: &str, layout: Layout) -> Result<Self> {
        if !layout.is_cluster() {
            return Ok(Self::Single(Client::open(url)?.get_multiplexed_async_connection().await?));
        }
        let mut builder = ClusterClient::builder([url]);
        if layout.has_replicas() {
            builder = builder.read_routing_strategy(<RandomReplicaStrategy as Default>::default());
        }
        Ok(Self::Cluster(builder.build()?.get_async_connection().await?))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(single) => single.req_packed_command(command),
            Self::Cluster(cluster) => cluster.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(single) => single.req_packed_commands(pipeline, offset, count),
            Self::Cluster(cluster) => cluster.req_packed_commands(pipeline, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(single) => single.get_db(),
            Self::Cluster(cluster) => cluster.get_db(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct RedisRs {
    client: Arc<Client>,
    connection: Connection,
    script: Option<Arc<Script>>,
}

impl Adapter for RedisRs {
    type Blob = Vec<u8>;

    async fn connect(target: &Target) -> Result<Self> {
        if target.layout == Layout::Replicated {
            bail!(Unsupported("finds replicas only through a cluster or Sentinel"));
        }
        let connection = Connection::open(&target.url, target.layout).await?;
        Ok(Self { client: Arc::new(Client::open(&*target.url)?), connection, script: None })
    }

    fn extend_timeout(&mut self, timeout: Duration) {
        if let Connection::Single(single) = &mut self.connection {
            single.set_response_timeout(timeout);
        }
    }

    async fn get(&mut self, key: &'static str) -> Result<Option<Vec<u8>>> {
        Ok(self.connection.get(key).await?)
    }

    async fn set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(self.connection.set(key, &value[..]).await?)
    }

    async fn raw_get(&mut self, key: &'static str) -> Result<Option<Vec<u8>>> {
        Ok(redis::cmd("GET").arg(key).query_async(&mut self.connection).await?)
    }

    async fn raw_set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(redis::cmd("SET").arg(key).arg(&value[..]).exec_async(&mut self.connection).await?)
    }

    async fn pipeline(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Vec<u8>>>> {
        if let Connection::Cluster(_) = self.connection {
            bail!(Unsupported("an async pipeline must keep to one slot"));
        }
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.get(key);
        }
        Ok(pipeline.query_async(&mut self.connection).await?)
    }

    async fn mget(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(self.connection.mget(keys).await?)
    }

    async fn hgetall(&mut self, key: &'static str) -> Result<HashMap<String, String>> {
        Ok(self.connection.hgetall(key).await?)
    }

    async fn lrange(&mut self, key: &'static str) -> Result<Vec<String>> {
        Ok(self.connection.lrange(key, 0, -1).await?)
    }

    async fn transaction(
        &mut self,
        key: &'static str,
        value: &'static Bytes,
    ) -> Result<Option<Vec<u8>>> {
        let mut pipeline = redis::pipe();
        pipeline.atomic().set(key, &value[..]).ignore().get(key);
        let (read,) = pipeline.query_async(&mut self.connection).await?;
        Ok(read)
    }

    async fn load_script(&mut self, source: &'static str) -> Result<()> {
        self.script = Some(Arc::new(Script::new(source)));
        Ok(())
    }

    async fn run_script(&mut self, key: &'static str, arg: &'static str) -> Result<i64> {
        let script = self.script.as_ref().context("no script is loaded")?;
        Ok(script.key(key).arg(arg).invoke_async(&mut self.connection).await?)
    }

    async fn scan(&mut self, pattern: &'static str, page: u32, visit: Visit<'_>) -> Result<()> {
        let options = ScanOptions::default().with_pattern(pattern).with_count(page as usize);
        let mut keys = self.connection.scan_options::<Vec<u8>>(options).await?;
        while let Some(key) = keys.try_next().await? {
            visit(&key)?;
        }
        Ok(())
    }

    async fn lpush(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(self.connection.lpush(key, &value[..]).await?)
    }

    async fn pops(&mut self, key: &'static str) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let own = self.client.get_multiplexed_async_connection().await?;
        let pops = stream::try_unfold(own, move |mut own| async move {
            let popped: Option<(Vec<u8>, Vec<u8>)> = own.blpop(key, 0.0).await?;
            Ok(popped.map(|(_, value)| (value, own)))
        });
        Ok(pops.boxed())
    }

    async fn xadd(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        let _id: String = self.connection.xadd(key, "*", &[(FIELD, &value[..])]).await?;
        Ok(())
    }

    async fn xread(&mut self, key: &'static str, visit: Visit<'_>) -> Result<()> {
        let reply: StreamReadReply = self.connection.xread(&[key], &["0"]).await?;
        let entries = reply.keys.iter().flat_map(|stream| &stream.ids);
        entries.flat_map(|entry| entry.map.values()).try_for_each(|value| match value {
            Value::BulkString(value) => visit(value),
            _ => bail!("an entry's value is no string"),
        })
    }

    async fn subscribe(
        &mut self,
        channel: &'static str,
        check: Check,
    ) -> Result<BoxStream<'static, Result<()>>> {
        let mut subscriber = self.client.get_async_pubsub().await?;
        subscriber.subscribe(channel).await?;
        Ok(subscriber
            .into_on_message()
            .map(move |message| check(message.get_payload_bytes()))
            .boxed())
    }

    async fn enable_cache(&mut self) -> Result<()> {
        let info = self.client.get_connection_info().clone();
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let client = Client::open(info.set_redis_settings(settings))?;
        let config = AsyncConnectionConfig::new().set_cache_config(CacheConfig::new());
        let caching = client.get_multiplexed_async_connection_with_config(&config).await?;
        self.connection = Connection::Single(caching);
        Ok(())
    }

    async fn cached_get(&mut self, key: &'static str) -> Result<Option<Vec<u8>>> {
        self.get(key).await
    }
}
