//! Retries deferred invalidations, for the sake of other processes. While a shard refuses them, it
//! is sent one script in each round, however many keys are waiting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::breaker::{PROBE_INTERVAL, slots_with};
use super::store::{Purpose, Store};
use crate::patterns::errors;
use crate::{Error, ErrorKind, Result, slot_of};

const MOST_AT_ONCE: usize = 32;

/// No caller waits for a retry, so a server that is slower than the budget can still confirm it.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts the task that empties the entries in doubt, unless it is running.
pub(super) fn start(store: &Arc<Store>) {
    let Ok(permit) = store.repairing.clone().try_acquire_owned() else { return };
    let owned = store.clone();
    errors::spawn(&store.redis, async move {
        let result = run(&owned).await;
        drop(permit);
        match result {
            // A doubt that arose at the last moment found the permit taken.
            Ok(()) if !owned.journal.is_settled() => start(&owned),
            Ok(()) => {}
            Err(error) => tracing::warn!(%error, "a cache gives up its deferred invalidations"),
        }
    });
}

/// Goes on until a round succeeds or the client is closed. Once the cache has been dropped, it goes
/// on only for as long as an old value can live.
async fn run(store: &Arc<Store>) -> Result<()> {
    let (mut in_use, mut overflowed, mut warned) = (Instant::now(), false, false);
    loop {
        sleep(PROBE_INTERVAL).await;
        let mut result = empty_named(store).await;
        overflowed |= store.journal.take_overflow();
        if overflowed && result.is_ok() {
            result = empty_by_scan(store).await;
        }
        let Err(error) = result else { return Ok(()) };
        if Arc::strong_count(store) > 1 {
            in_use = Instant::now();
        }
        if error.kind() == ErrorKind::Closed || in_use.elapsed() > store.settings.memory() {
            return Err(error);
        }
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!(%error, "a cache cannot send its invalidations yet, and will try again");
        }
    }
}

/// Shards go side by side, so that a dead one holds up no other.
async fn empty_named(store: &Store) -> Result<()> {
    let topology = store.redis.topology();
    let mut shards = HashMap::<_, Vec<_>>::new();
    for keys in store.journal.doubted() {
        for key in keys {
            shards.entry(slots_with(&topology, slot_of(&key))).or_default().push(key);
        }
        tokio::task::yield_now().await;
    }
    join_all(shards.into_values().map(|keys| empty_shard(store, keys))).await.into_iter().collect()
}

/// Sends batches that double in size, and stops at one that fails whole.
async fn empty_shard(store: &Store, mut keys: Vec<Box<[u8]>>) -> Result<()> {
    // A key that always fails must not always go first.
    fastrand::shuffle(&mut keys);
    let (mut size, mut failure) = (1, None::<Error>);
    while !keys.is_empty() {
        let batch = keys.split_off(keys.len().saturating_sub(size));
        let results = join_all(batch.iter().map(|key| empty(store, key))).await;
        let all_failed = results.iter().all(Result::is_err);
        failure = results.into_iter().find_map(Result::err).or(failure);
        if all_failed {
            break;
        }
        size = (size * 2).min(MOST_AT_ONCE);
    }
    failure.map_or(Ok(()), Err)
}

/// Finds the entries whose keys did not fit in the journal.
async fn empty_by_scan(store: &Store) -> Result<()> {
    let escaped = store.settings.prefix.bytes().flat_map(|byte| [b'\\', byte]);
    let pattern: Bytes = escaped.chain([b'*']).collect();
    let keys = store.redis.on_primary().scan::<Bytes>().pattern(pattern);
    let result = keys.try_for_each_concurrent(MOST_AT_ONCE, |key| async move {
        // With its name on record, the next scan waits until this key has been emptied.
        empty(store, &key).await.inspect_err(|_| {
            store.journal.doubt(&key, Default::default(), store.settings.memory());
        })
    });
    result.await
}

async fn empty(store: &Store, key: &[u8]) -> Result<()> {
    let (demand, timeout) =
        (store.journal.demand(key), store.settings.budget.max(SHORTEST_TIMEOUT));
    if demand.in_doubt {
        store.claim_within::<()>(timeout, key, Purpose::Invalidate, &demand).await?;
    }
    Ok(())
}
