//! Small GETs at a fixed rate, beside tasks that loop on large calls through the same client.

use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use crate::{
    client::{Client, Reply},
    job::*,
    load::{join, key, open_loop, sized},
    tally::Tally,
};

const SMALL_PER_SECOND: u32 = 500;
const DURATION: Duration = Duration::from_secs(5);

pub async fn apply(
    large: Large,
    client: &'static impl Client,
    tally: &'static Tally,
) -> Result<()> {
    let mut tasks = JoinSet::new();
    // A key for each task, so that no client has to keep their writes in order.
    for own in LARGE_KEYS {
        tasks.spawn(async move {
            let value = if large == Large::Set { vec![b'x'; LARGE_BYTES] } else { Vec::new() };
            while tally.started.elapsed() < DURATION {
                let reply = call(large, client, own, &value).await;
                if reply.is_err() || tally.started.elapsed() < DURATION {
                    tally.record_large(reply);
                }
                // A call that fails at once must not keep the runtime to itself.
                tokio::task::yield_now().await;
            }
        });
    }
    open_loop(SMALL_PER_SECOND, DURATION, tally, |n| client.get(key(n))).await?;
    join(tasks).await
}

async fn call(large: Large, client: &impl Client, key: &str, value: &[u8]) -> Reply {
    match large {
        Large::Get => sized(client.get_size(key).await, LARGE_BYTES),
        Large::Set => client.set(key, value).await,
        Large::Pipeline => {
            let bytes = client.pipeline(&MANY_KEYS[..PIPELINE_GETS]).await;
            sized(bytes, PIPELINE_GETS * PIPELINE_VALUE_BYTES)
        }
    }
}
