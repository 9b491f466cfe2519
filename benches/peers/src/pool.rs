//! redis-rs 1 through a deadpool pool, with a connection checked out for each call.
//!
//! deadpool-redis checks each connection that it hands out, with UNWATCH and PING in one round trip,
//! and has no setting to leave that out. The response timeout is off, which saves a timer on both
//! round trips, and TCP_NODELAY is on.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use deadpool_redis::{Connection, Manager};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use harness::{Adapter, Layout, Target, Unsupported, Visit, data::FIELD};
use redis1::{
    self as redis, AsyncCommands, AsyncConnectionConfig, IntoConnectionInfo, ScanOptions, Script,
    Value, io::tcp::TcpSettings, streams::StreamReadReply,
};

const SIZE: usize = 16;

#[derive(Clone)]
pub(crate) struct Pool {
    pool: deadpool_redis::Pool,
    script: Option<Arc<Script>>,
}

impl Adapter for Pool {
    type Blob = Vec<u8>;

    async fn connect(Target { url, layout }: &Target) -> Result<Self> {
        if !matches!(layout, Layout::Single | Layout::Tls) {
            bail!(Unsupported("timed on a single server only"));
        }
        let tcp = TcpSettings::default().set_nodelay(true);
        let info = url.as_str().into_connection_info()?.set_tcp_settings(tcp);
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let manager = Manager::new_with_config(info, config)?;
        Ok(Self {
            pool: deadpool_redis::Pool::builder(manager).max_size(SIZE).build()?,
            script: None,
        })
    }

    async fn get(&mut self, key: &'static str) -> Result<Option<Vec<u8>>> {
        Ok(self.pool.get().await?.get(key).await?)
    }

    async fn set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(self.pool.get().await?.set(key, &value[..]).await?)
    }

    async fn raw_get(&mut self, key: &'static str) -> Result<Option<Vec<u8>>> {
        Ok(redis::cmd("GET").arg(key).query_async(&mut self.pool.get().await?).await?)
    }

    async fn raw_set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        let connection = &mut self.pool.get().await?;
        Ok(redis::cmd("SET").arg(key).arg(&value[..]).exec_async(connection).await?)
    }

    async fn pipeline(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.get(key);
        }
        Ok(pipeline.query_async(&mut self.pool.get().await?).await?)
    }

    async fn mget(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(self.pool.get().await?.mget(keys).await?)
    }

    async fn hgetall(&mut self, key: &'static str) -> Result<HashMap<String, String>> {
        Ok(self.pool.get().await?.hgetall(key).await?)
    }

    async fn lrange(&mut self, key: &'static str) -> Result<Vec<String>> {
        Ok(self.pool.get().await?.lrange(key, 0, -1).await?)
    }

    async fn transaction(
        &mut self,
        key: &'static str,
        value: &'static Bytes,
    ) -> Result<Option<Vec<u8>>> {
        let mut pipeline = redis::pipe();
        pipeline.atomic().set(key, &value[..]).ignore().get(key);
        let (read,) = pipeline.query_async(&mut self.pool.get().await?).await?;
        Ok(read)
    }

    async fn load_script(&mut self, source: &'static str) -> Result<()> {
        self.script = Some(Arc::new(Script::new(source)));
        Ok(())
    }

    async fn run_script(&mut self, key: &'static str, arg: &'static str) -> Result<i64> {
        let script = self.script.as_ref().context("no script is loaded")?;
        Ok(script.key(key).arg(arg).invoke_async(&mut self.pool.get().await?).await?)
    }

    async fn scan(&mut self, pattern: &'static str, page: u32, visit: Visit<'_>) -> Result<()> {
        let options = ScanOptions::default().with_pattern(pattern).with_count(page as usize);
        let mut connection = self.pool.get().await?;
        let mut keys = connection.scan_options::<Vec<u8>>(options).await?;
        while let Some(key) = keys.try_next().await? {
            visit(&key)?;
        }
        Ok(())
    }

    async fn lpush(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(self.pool.get().await?.lpush(key, &value[..]).await?)
    }

    /// The connection leaves the pool, or the waiting callers could hold all that the pushes need.
    async fn pops(&mut self, key: &'static str) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let own = Connection::take(self.pool.get().await?);
        let pops = stream::try_unfold(own, move |mut own| async move {
            let popped: Option<(Vec<u8>, Vec<u8>)> = own.blpop(key, 0.0).await?;
            Ok(popped.map(|(_, value)| (value, own)))
        });
        Ok(pops.boxed())
    }

    async fn xadd(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        let _id: String = self.pool.get().await?.xadd(key, "*", &[(FIELD, &value[..])]).await?;
        Ok(())
    }

    async fn xread(&mut self, key: &'static str, visit: Visit<'_>) -> Result<()> {
        let reply: StreamReadReply = self.pool.get().await?.xread(&[key], &["0"]).await?;
        let entries = reply.keys.iter().flat_map(|stream| &stream.ids);
        entries.flat_map(|entry| entry.map.values()).try_for_each(|value| match value {
            Value::BulkString(value) => visit(value),
            _ => bail!("an entry's value is no string"),
        })
    }
}
