//! Reads of another client's data, which show an empty or lagging replica and an incomplete scan.

use std::{
    collections::{HashSet, VecDeque},
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use keyway::{Client, cmd};

use crate::{
    key,
    referee::{DEADLINE, Fate, SLACK, Worker},
};

const FIXED: usize = 200;

/// `max_lag`, and a `scan_interval` each to see the primary move on and the replica stay behind.
pub const STALEST: Duration = Duration::from_secs(3).saturating_add(SLACK);

/// A key that never changes. Its value is its name.
fn fixed(number: usize) -> String {
    key(number, format_args!("fixed:{number}"))
}

pub async fn fill(redis: &Client) -> keyway::Result<()> {
    let sets: Vec<_> = (0..FIXED).map(|number| cmd::set(fixed(number), fixed(number))).collect();
    redis.pipeline(sets).await.map(drop)
}

/// Reads keys of several slots at once.
pub async fn read_fixed(worker: Worker, cached: Client) {
    loop {
        let keys: Vec<_> = (0..=worker.roll(8)).map(|_| fixed(worker.roll(FIXED))).collect();
        let redis = if worker.roll(3) == 0 { &cached } else { &worker.redis };
        let (values, _) = if worker.roll(2) == 0 {
            worker.call(DEADLINE, redis.mget::<String>(&keys)).await
        } else {
            let gets: Vec<_> = keys.iter().map(cmd::get::<String>).collect();
            worker.call(DEADLINE, redis.pipeline(gets)).await
        };
        if let Some(values) = values {
            let right = values.iter().map(Option::as_ref).eq(keys.iter().map(Some));
            worker.referee.check(right, || format!("{keys:?} read as {values:?}"));
            worker.did("reads of several keys");
        }
        worker.rest(20).await;
    }
}

pub async fn scan(worker: Worker) {
    let all: HashSet<_> = (0..FIXED).map(fixed).collect();
    loop {
        let keys = worker.redis.scan::<String>().pattern("*:fixed:*").page_size(40);
        // Each page has a deadline of its own.
        let scan = worker.call(6 * DEADLINE, keys.try_collect::<HashSet<_>>());
        if let (Some(found), _) = scan.await {
            worker.referee.check(found == all, || format!("a scan found {} keys", found.len()));
            worker.did("scans");
        }
        worker.rest(200).await;
    }
}

/// Follows a counter that `outsider` raises.
pub async fn follow(worker: Worker, outsider: Client) {
    let (key, mut recent, mut least) = (key(1, "counter"), VecDeque::new(), 0);
    loop {
        if let (Some(count), Fate::Kept) = worker.call(DEADLINE, outsider.incr(&key)).await {
            recent.push_back((Instant::now(), count));
        }
        while recent.front().is_some_and(|(at, _): &(Instant, _)| at.elapsed() > STALEST)
            && let Some((_, count)) = recent.pop_front()
        {
            least = count;
        }
        if let (Some(count), _) = worker.call(DEADLINE, worker.redis.get::<i64>(&key)).await {
            let count = count.unwrap_or(0);
            worker.referee.check(count >= least, || format!("read {count} long after {least}"));
            worker.did("reads of another client's writes");
        }
        worker.rest(50).await;
    }
}
