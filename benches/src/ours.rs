//! keyway's adapter, with default settings unless the row is about one.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures::{stream, stream::BoxStream};
use harness::{
    Adapter, Check, Job, Layout, Measurement, Target, Visit, VisitField, VisitText, Workload,
    data::FIELD,
};
use keyway::{
    CacheOptions, RawReply, Script, cmd::StreamId, patterns::CacheAside, prelude::*, pubsub::Event,
};

use crate::telemetry;

/// Longer than any wait in a sound run.
const POP_WAIT: Duration = Duration::from_secs(5);

/// Times keyway, with the settings and the listeners that the workload asks for.
pub fn measure(job: &Job) -> Result<Measurement> {
    let mut job = job.clone();
    let url = &mut job.target.url;
    if let Some(patience) = job.workload.patience() {
        *url = with_option(url, &format!("timeout={}s", patience.as_secs()));
    }
    match job.workload {
        Workload::Spans => {
            *url = with_option(url, "spans=true");
            telemetry::install_subscriber()?;
        }
        Workload::Metrics => telemetry::install_recorder()?,
        _ => return harness::measure::<Keyway>(&job),
    }
    let measurement = harness::measure::<Keyway>(&job)?;
    ensure!(telemetry::heard(), "no span or latency reached its listener");
    Ok(measurement)
}

fn with_option(url: &str, option: &str) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{option}")
}

#[derive(Clone)]
struct Keyway {
    client: Client,
    script: Option<Script>,
    aside: Option<CacheAside<Bytes>>,
}

impl Adapter for Keyway {
    type Blob = Bytes;

    async fn connect(Target { url, layout }: &Target) -> Result<Self> {
        let client = match layout {
            Layout::Single | Layout::Tls => Client::connect(url).await?,
            Layout::Replicated => ReplicationClient::connect(url).await?.into(),
            Layout::Cluster => Cluster::connect(url).await?.into(),
            Layout::ReplicatedCluster => {
                Cluster::connect(with_option(url, "read_from=replica")).await?.into()
            }
        };
        Ok(Self { client, script: None, aside: None })
    }

    async fn get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        Ok(self.client.get(key).await?)
    }

    async fn set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(self.client.set(key, value).await?)
    }

    async fn raw_get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        Ok(self.client.run(cmd("GET").arg(key)).await?)
    }

    async fn raw_set(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        Ok(self.client.run(cmd("SET").arg(key).arg(value)).await?)
    }

    async fn pipeline(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Bytes>>> {
        let gets: Vec<_> = keys.iter().map(cmd::get::<Bytes>).collect();
        Ok(self.client.pipeline(gets).await?)
    }

    async fn mget(&mut self, keys: &'static [&'static str]) -> Result<Vec<Option<Bytes>>> {
        Ok(self.client.mget(keys).await?)
    }

    async fn hgetall(&mut self, key: &'static str) -> Result<HashMap<String, String>> {
        Ok(self.client.hgetall(key).await?)
    }

    async fn lrange(&mut self, key: &'static str) -> Result<Vec<String>> {
        Ok(self.client.lrange(key, 0, -1).await?)
    }

    async fn hgetall_borrowed(&mut self, key: &'static str, visit: VisitField<'_>) -> Result<()> {
        let hash: RawReply = self.client.hgetall(key).await?;
        hash.pairs()?.try_for_each(|(field, value)| visit(field, value))
    }

    async fn lrange_borrowed(&mut self, key: &'static str, visit: VisitText<'_>) -> Result<()> {
        let list: RawReply = self.client.lrange::<()>(key, 0, -1).reply().await?;
        list.strings()?.try_for_each(visit)
    }

    async fn transaction(
        &mut self,
        key: &'static str,
        value: &'static Bytes,
    ) -> Result<Option<Bytes>> {
        Ok(self.client.transaction((cmd::set(key, value), cmd::get::<Bytes>(key))).await?.1)
    }

    async fn load_script(&mut self, source: &'static str) -> Result<()> {
        self.script = Some(Script::new(source));
        Ok(())
    }

    async fn run_script(&mut self, key: &'static str, arg: &'static str) -> Result<i64> {
        let script = self.script.as_ref().context("no script is loaded")?;
        Ok(self.client.eval(script, [key]).arg(arg).await?)
    }

    async fn scan(&mut self, pattern: &'static str, page: u32, visit: Visit<'_>) -> Result<()> {
        let mut keys = self.client.scan::<Bytes>().pattern(pattern).page_size(page as usize);
        while let Some(key) = keys.next().await {
            visit(&key?)?;
        }
        Ok(())
    }

    async fn lpush(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        self.client.lpush(key, [value]).await?;
        Ok(())
    }

    async fn pops(&mut self, key: &'static str) -> Result<BoxStream<'static, Result<Bytes>>> {
        let pops = stream::try_unfold(self.client.clone(), move |client| async move {
            let popped = client.blpop::<Bytes, Bytes>([key], POP_WAIT).await?;
            Ok(popped.map(|(_, value)| (value, client)))
        });
        Ok(pops.boxed())
    }

    async fn xadd(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        self.client.xadd(key, [(FIELD, value)]).await?;
        Ok(())
    }

    async fn xread(&mut self, key: &'static str, visit: Visit<'_>) -> Result<()> {
        let read = self.client.xread::<String, HashMap<String, Bytes>>([(key, StreamId::ZERO)]);
        let streams = read.await?;
        let entries = streams.iter().flat_map(|(_, entries)| entries);
        entries.flat_map(|entry| entry.fields.values()).try_for_each(|value| visit(value))
    }

    async fn subscribe(
        &mut self,
        channel: &'static str,
        check: Check,
    ) -> Result<BoxStream<'static, Result<()>>> {
        let verdicts = self.client.subscribe([channel]).await?.map(move |event| match event {
            Event::Message(message) => check(message.payload()),
            other => bail!("the subscription gave {other:?}"),
        });
        Ok(verdicts.boxed())
    }

    async fn enable_cache(&mut self) -> Result<()> {
        self.client = self.client.cached(CacheOptions::new()).await?;
        Ok(())
    }

    async fn cached_get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        self.get(key).await
    }

    async fn aside_put(&mut self, key: &'static str, value: &'static Bytes) -> Result<()> {
        let aside = match &self.aside {
            Some(aside) => aside,
            None => {
                let builder = CacheAside::builder(&self.client, "kwbench:a:").last_write_wins();
                self.aside.insert(builder.build()?)
            }
        };
        aside.put(key, value).await?;
        Ok(())
    }

    async fn aside_get(&mut self, key: &'static str) -> Result<Option<Bytes>> {
        let aside = self.aside.as_ref().context("nothing was put")?;
        Ok(aside.get_or_load(key, async || Err(())).await.ok())
    }
}
