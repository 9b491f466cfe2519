//! Gives the servers the data and the scripts that a load needs.

use std::time::{Duration, Instant};

use harness::data::KEYS;
use keyway_testkit::Node;

use crate::{job::*, load::SMALL, servers::Servers};

/// How [`BUSY_SCRIPT`] performs on this server.
#[derive(Clone, Copy, Default)]
pub struct Calibration {
    pub spins: u64,
    /// The calls a second that the server was seen to manage with those spins.
    pub capacity: f64,
}

pub async fn stock(servers: &Servers, load: Load) -> Calibration {
    let primary = servers.primary();
    match load {
        Load::Overload => return calibrate(primary).await,
        Load::Smembers => {
            const BATCH: usize = 100_000;
            for first in (0..SET_MEMBERS).step_by(BATCH) {
                let members = (first..first + BATCH).map(|n| format!("member:{n}"));
                primary.call(["SADD".into(), SET_KEY.into()].into_iter().chain(members)).await;
            }
        }
        Load::LargeMgetReply => {
            for key in &KEYS[..MGET_KEYS] {
                primary.call(["SET", key, &"x".repeat(MGET_VALUE_BYTES)]).await;
            }
        }
        Load::ScriptPipeline => {
            for node in servers.nodes() {
                node.call(["SCRIPT", "LOAD", COUNTER_SCRIPT]).await;
            }
        }
        Load::GetsBeside(large) => {
            fill(primary, &KEYS, SMALL.len()).await;
            match large {
                Large::Get => fill(primary, &LARGE_KEYS, LARGE_BYTES).await,
                Large::Set => {}
                Large::Pipeline => {
                    fill(primary, &MANY_KEYS[..PIPELINE_GETS], PIPELINE_VALUE_BYTES).await
                }
            }
        }
        Load::SteadyGets => fill(primary, &KEYS, SMALL.len()).await,
        Load::Limiter => {
            fill(primary, &KEYS, SMALL.len()).await;
            primary.call(["SCRIPT", "LOAD", LIMITER_SCRIPT]).await;
        }
        Load::Zipf => fill(primary, &MANY_KEYS, SMALL.len()).await,
        _ => {}
    }
    if let Some(group) = &servers.group {
        group.sync().await;
    }
    Calibration::default()
}

async fn fill(node: &Node, keys: &[&str], bytes: usize) {
    let value = "x".repeat(bytes);
    node.call(["MSET"].into_iter().chain(keys.iter().flat_map(|key| [*key, &value]))).await;
}

/// Finds the spins at which the offered load is twice the server's capacity.
async fn calibrate(node: &Node) -> Calibration {
    let digest = node.call(["SCRIPT", "LOAD", BUSY_SCRIPT]).await.text();
    let mut spins = 100_000;
    for _ in 0..2 {
        let capacity = capacity(node, &digest, spins).await;
        spins = (spins as f64 * capacity * 2.0 / f64::from(OVERLOAD_PER_SECOND)) as u64;
    }
    Calibration { spins, capacity: capacity(node, &digest, spins).await }
}

async fn capacity(node: &Node, digest: &str, spins: u64) -> f64 {
    const PIPELINE: u32 = 50;
    let (mut connection, spins) = (node.connect().await, spins.to_string());
    let (started, mut calls) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_millis(700) {
        for _ in 0..PIPELINE {
            connection.send(["EVALSHA", digest, "0", &spins]).await.expect("the server listens");
        }
        for _ in 0..PIPELINE {
            assert_eq!(connection.receive().await.expect("the server answers"), 1);
        }
        calls += PIPELINE;
    }
    f64::from(calls) / started.elapsed().as_secs_f64()
}
