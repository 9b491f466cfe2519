//! Stocks the servers before each measurement, and reads their counters.
//!
//! It touches only the benchmark's own keys, since the servers may be somebody's.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use harness::{Layout, Target, Workload, data::*};
use redis2::{AsyncCommands, Client, Cmd, InfoDict, TlsCertificates, Value, cmd, from_redis_value};

use crate::redis_rs::v2::Connection;

const REPLICATION_WAIT_MS: u32 = 400;
const REPLICATION_WAITS: usize = 25;

/// A connection to the primaries.
pub struct Fixture {
    connection: Connection,
    layout: Layout,
}

impl Fixture {
    /// Trusts the certificate at `authority` if there is one, else the system's.
    pub async fn connect(
        Target { url, layout }: &Target,
        authority: Option<&Path>,
    ) -> Result<Self> {
        let connection = if let Some(authority) = authority {
            let mut certificates = TlsCertificates::new();
            certificates.root_cert = Some(fs::read(authority)?);
            let client = Client::build_with_tls(url.as_str(), certificates)?;
            Connection::Single(client.get_multiplexed_async_connection().await?)
        } else {
            let primaries = if layout.is_cluster() { Layout::Cluster } else { Layout::Single };
            Connection::open(url, primaries).await?
        };
        Ok(Self { connection, layout: *layout })
    }

    /// Leaves exactly the data that `workload` expects.
    pub async fn stock(&mut self, workload: Workload) -> Result<()> {
        self.clear().await?;
        let small_values = || Cmd::mset(&KEYS.iter().zip(&*TEXTS).collect::<Vec<_>>());
        let commands = match workload {
            Workload::BlockingPop | Workload::StreamAdd | Workload::Receive => vec![],
            Workload::LargeGet | Workload::LargeSet => vec![Cmd::set(LARGE_KEY, &LARGE_VALUE[..])],
            Workload::MediumValues => {
                let set = |(key, value): (_, &Bytes)| Cmd::set(key, &value[..]);
                KEYS.iter().zip(&*MEDIUM_VALUES).map(set).collect()
            }
            Workload::BesideLarge => {
                vec![small_values(), Cmd::set(LARGE_KEY, LARGE_VALUE.repeat(HUGE_VALUE_COPIES))]
            }
            Workload::Hgetall | Workload::HgetallBorrowed => {
                (0..HASH_FIELDS).map(|n| Cmd::hset(HASH_KEY, FIELDS[n], TEXTS[n])).collect()
            }
            Workload::Lrange | Workload::LrangeBorrowed => {
                vec![Cmd::rpush(LIST_KEY, &*TEXTS); LIST_LENGTH / KEY_COUNT]
            }
            Workload::StreamRead => {
                let add = |text| Cmd::xadd(STREAM_KEY, "*", &[(FIELD, text)]);
                TEXTS[..STREAM_LENGTH].iter().map(add).collect()
            }
            _ => vec![small_values()],
        };
        for command in commands {
            command.exec_async(&mut self.connection).await?;
        }
        if self.layout.has_replicas() {
            self.await_replicas().await?;
        }
        Ok(())
    }

    pub async fn clear(&mut self) -> Result<()> {
        let others = [LARGE_KEY, HASH_KEY, LIST_KEY, STREAM_KEY];
        Ok(self.connection.del([&KEYS[..], &others].concat()).await?)
    }

    /// Waits in parts, each shorter than the connection's own timeout.
    async fn await_replicas(&mut self) -> Result<()> {
        let (mut copies, mut wait) = (0, cmd("WAIT"));
        wait.arg(1).arg(REPLICATION_WAIT_MS);
        for _ in 0..REPLICATION_WAITS {
            copies = wait.query_async::<u32>(&mut self.connection).await?;
            if copies > 0 {
                break;
            }
        }
        ensure!(copies > 0, "a primary has no replica that keeps up");
        Ok(())
    }

    /// The number of keys that the primaries have looked up and found.
    pub async fn primary_hits(&mut self) -> Result<u64> {
        let infos = match cmd("INFO").arg("stats").query_async(&mut self.connection).await? {
            Value::Map(nodes) => nodes.into_iter().map(|(_, info)| info).collect(),
            info => vec![info],
        };
        let mut hits = 0;
        for info in infos {
            let count = from_redis_value::<InfoDict>(info)?.get::<u64>("keyspace_hits");
            hits += count.context("INFO has no keyspace_hits")?;
        }
        Ok(hits)
    }
}
