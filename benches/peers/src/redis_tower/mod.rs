//! redis-tower through its auto-pipelining clients, with no middleware. It turns TCP_NODELAY on.

mod connection;

use std::{collections::HashMap, str, sync::Arc};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, stream, stream::BoxStream};
use harness::{Adapter, Check, Target, Unsupported, Visit, VisitField, VisitText, data::FIELD};
use redis_tower::{
    BinaryPubSubConnection, CachedMultiplexedClient, Pipeline, RedisConnection, Transaction,
    commands::*,
};

use self::connection::Connection;

#[derive(Clone)]
pub(crate) struct RedisTower {
    url: Arc<str>,
    connection: Connection,
    script_hash: Option<Arc<str>>,
    cache: Option<CachedMultiplexedClient>,
}

/// The conversion from `&str` copies it.
fn arg(text: &'static str) -> CommandArg {
    CommandArg::from_static(text.as_bytes())
}

fn text(bytes: &[u8]) -> Result<String> {
    Ok(str::from_utf8(bytes)?.into())
}

impl Adapter for RedisTower {
    type Blob = Bytes;

    async fn connect(target: &Target) -> Result<Self> {
        let connection = Connection::open(target).await?;
        Ok(Self { url: target.url.as_str().into(), connection, script_hash: None, cache: None })
    }

    async fn get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        Ok(self.connection.execute(Get::new(arg(key))).await?)
    }

    async fn set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        self.connection.execute(Set::new(arg(key), value)).await?;
        Ok(())
    }

    async fn raw_get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        Ok(self.connection.execute(RawCommand::new("GET").arg(key).query()).await?)
    }

    async fn raw_set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        self.connection.execute(RawCommand::new("SET").arg(key).arg(value)).await?;
        Ok(())
    }

    async fn pipeline(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Bytes>>> {
        let gets = keys.iter().map(|key| Get::new(arg(key))).fold(Pipeline::new(), Pipeline::push);
        let replies = match &mut self.connection {
            Connection::Single(single) => gets.execute(single).await?,
            Connection::Cluster(cluster) => gets.execute(cluster).await?,
        };
        Ok(replies.into_typed_vec()?)
    }

    async fn mget(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Bytes>>> {
        Ok(match &self.connection {
            Connection::Single(single) => single.execute(MGet::new(keys)).await?,
            Connection::Cluster(cluster) => cluster.mget_split(keys).await?,
        })
    }

    async fn hgetall(&mut self, key: &'static str) -> Result<HashMap<String, String>> {
        let fields = self.connection.execute(HGetAll::new(arg(key))).await?;
        let mut hash = HashMap::with_capacity(fields.len());
        for (field, value) in &fields {
            hash.insert(text(field)?, text(value)?);
        }
        Ok(hash)
    }

    async fn lrange(&mut self, key: &'static str) -> Result<Vec<String>> {
        let list = self.connection.execute(LRange::new(arg(key), 0, -1)).await?;
        list.iter().map(|item| text(item)).collect()
    }

    async fn hgetall_borrowed(&mut self, key: &'static str, visit: VisitField<'_>) -> Result<()> {
        let fields = self.connection.execute(HGetAll::new(arg(key))).await?;
        fields
            .iter()
            .try_for_each(|(field, value)| visit(str::from_utf8(field)?, str::from_utf8(value)?))
    }

    async fn lrange_borrowed(&mut self, key: &'static str, visit: VisitText<'_>) -> Result<()> {
        let list = self.connection.execute(LRange::new(arg(key), 0, -1)).await?;
        list.iter().try_for_each(|item| visit(str::from_utf8(item)?))
    }

    async fn transaction(
        &mut self,
        key: &'static str,
        value: &'static Bytes,
    ) -> Result<Option<Bytes>> {
        let Connection::Single(single) = &mut self.connection else {
            bail!(Unsupported("the multiplexed cluster client has no transactions"));
        };
        let transaction =
            Transaction::new().push(Set::new(arg(key), value)).push(Get::new(arg(key)));
        let replies = transaction.execute(single).await?.committed();
        Ok(replies.context("the transaction was aborted")?.take(1)?)
    }

    async fn load_script(&mut self, source: &'static str) -> Result<()> {
        self.script_hash = Some(self.connection.execute(ScriptLoad::new(source)).await?.into());
        Ok(())
    }

    async fn run_script(&mut self, key: &'static str, argument: &'static str) -> Result<i64> {
        let hash = self.script_hash.as_deref().context("no script is loaded")?;
        let call = EvalSha::new(hash).key(arg(key)).arg(arg(argument));
        Ok(redis_tower_core::FromFrame::from_frame(self.connection.execute(call).await?)?)
    }

    async fn scan(&mut self, pattern: &'static str, page: u32, visit: Visit<'_>) -> Result<()> {
        let mut cursor = String::from("0");
        loop {
            let scan = Scan::new().cursor(cursor).match_pattern(arg(pattern)).count(page.into());
            let reply = self.connection.execute(scan).await?;
            reply.results.iter().try_for_each(|key| visit(key))?;
            cursor = reply.cursor;
            if cursor == "0" {
                return Ok(());
            }
        }
    }

    async fn lpush(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        self.connection.execute(LPush::new(arg(key), value)).await?;
        Ok(())
    }

    async fn pops(&mut self, key: &'static str) -> Result<BoxStream<'static, Result<Bytes>>> {
        let own = RedisConnection::connect_url(&self.url).await?;
        let pops = stream::try_unfold(own, move |mut own| async move {
            let popped = own.execute(BLPop::new(arg(key), 0.0)).await?;
            Ok(popped.map(|(_, value)| (value, own)))
        });
        Ok(pops.boxed())
    }

    async fn xadd(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        self.connection.execute(XAdd::new(arg(key)).field(arg(FIELD), value)).await?;
        Ok(())
    }

    async fn xread(&mut self, key: &'static str, visit: Visit<'_>) -> Result<()> {
        let streams = self.connection.execute(XRead::new(arg(key), arg("0"))).await?;
        let entries = streams.iter().flatten().flat_map(|(_, entries)| entries);
        entries.flat_map(|entry| &entry.fields).try_for_each(|(_, value)| visit(value))
    }

    async fn subscribe(
        &mut self,
        channel: &'static str,
        check: Check,
    ) -> Result<BoxStream<'static, Result<()>>> {
        let own = RedisConnection::connect_url(&self.url).await?;
        let mut subscriber = BinaryPubSubConnection::from_connection(own)?;
        subscriber.subscribe(&[channel]).await?;
        Ok(subscriber.map(move |message| check(&message?.payload)).boxed())
    }

    async fn enable_cache(&mut self) -> Result<()> {
        self.cache = Some(CachedMultiplexedClient::connect_url(&self.url).await?);
        Ok(())
    }

    async fn cached_get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        Ok(self.cache.as_ref().context("the cache is off")?.execute(Get::new(arg(key))).await?)
    }
}
