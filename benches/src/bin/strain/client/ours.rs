//! keyway, with default settings.

use std::{sync::LazyLock, time::Duration};

use bytes::Bytes;
use keyway::{Address, Cluster, Config, ReplicationClient, Script, cmd};

use super::{Client, Failure, Reply};
use crate::{
    job::{BUSY_SCRIPT, COUNTER_SCRIPT, LIMITER_SCRIPT, Target, Topology},
    rows::Row,
};

static BUSY: LazyLock<Script> = LazyLock::new(|| Script::new(BUSY_SCRIPT));
static COUNTER: LazyLock<Script> = LazyLock::new(|| Script::new(COUNTER_SCRIPT));

pub struct Keyway {
    client: keyway::Client,
    limiter: Script,
}

impl From<keyway::Error> for Failure {
    fn from(error: keyway::Error) -> Self {
        Self::Keyway(error)
    }
}

impl Client for Keyway {
    const CAN_WATCH: bool = true;

    async fn connect(target: &Target, row: &Row) -> anyhow::Result<Self> {
        let mut config: Config = target.url.parse()?;
        if !target.proxy_ports.is_empty() {
            let ports = target.proxy_ports.clone();
            config = config.address_mapper(move |announced| {
                let proxy = announced.port().and_then(|port| ports.get(&port));
                proxy.map_or(announced, |port| Address::tcp("127.0.0.1", *port))
            });
        }
        let client = match target.topology {
            Topology::Single => keyway::Client::connect(config).await?,
            Topology::Group | Topology::Sentinel => {
                ReplicationClient::connect(config).await?.into()
            }
            Topology::Cluster { .. } => Cluster::connect(config).await?.into(),
        };
        Ok(Self { client, limiter: (row.limiter)(Script::new(LIMITER_SCRIPT)) })
    }

    async fn get(&self, key: &str) -> Reply {
        Ok(self.client.get::<Bytes>(key).await.map(drop)?)
    }

    async fn get_size(&self, key: &str) -> Reply<usize> {
        Ok(self.client.get::<Bytes>(key).await?.map_or(0, |value| value.len()))
    }

    async fn set(&self, key: &str, value: &[u8]) -> Reply {
        Ok(self.client.set(key, value).await?)
    }

    async fn set_within(
        &self,
        key: &str,
        value: &[u8],
        deadline: Duration,
        idempotent: bool,
    ) -> Reply {
        let set = self.client.set(key, value).timeout(deadline);
        Ok(if idempotent { set.idempotent() } else { set }.await?)
    }

    async fn rpush(&self, key: &str, number: u64) -> Reply {
        Ok(self.client.rpush(key, [number]).await.map(drop)?)
    }

    async fn mget(&self, keys: &[&str]) -> Reply<usize> {
        Ok(self.client.mget::<Bytes>(keys).await?.iter().flatten().map(Bytes::len).sum())
    }

    async fn pipeline(&self, keys: &[&str]) -> Reply<usize> {
        let gets: Vec<_> = keys.iter().map(cmd::get::<Bytes>).collect();
        Ok(self.client.pipeline(gets).await?.iter().flatten().map(Bytes::len).sum())
    }

    async fn smembers(&self, key: &str, deadline: Duration) -> Reply<usize> {
        Ok(self.client.smembers::<String>(key).timeout(deadline).await?.len())
    }

    async fn busy_script(&self, spins: u64) -> Reply {
        Ok(self.client.eval::<i64>(&BUSY, cmd::NO_KEYS).arg(spins).await.map(drop)?)
    }

    async fn counter_scripts(&self, key: &str, count: usize) -> Vec<Reply> {
        let scripts: Vec<_> =
            (0..count).map(|_| cmd::eval::<i64>(&COUNTER, [key]).arg(1)).collect();
        let replies = self.client.pipeline_results(scripts).await;
        replies.into_iter().map(|reply| Ok(reply.map(drop)?)).collect()
    }

    async fn limit_rate(&self, key: &str) -> Reply {
        Ok(self.client.eval::<i64>(&self.limiter, [key]).await.map(drop)?)
    }

    async fn check_and_set(&self, shared: &'static str, own: &'static str) -> Reply {
        let watch = self.client.watch([shared, own], async move |tx| {
            let value = tx.get::<String>(shared).await?.unwrap_or_default();
            tx.commit(cmd::set(own, value)).await
        });
        Ok(watch.await?)
    }
}
