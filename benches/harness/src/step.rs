//! One step of each workload, with the check of its reply.

use std::{
    ops::Deref,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future::try_join, stream::BoxStream};

use crate::{Adapter, Workload, data::*};

const SCAN_PAGE: u32 = 100;
const HANDLER_WORK: Duration = Duration::from_micros(10);
/// Cache hits never wait, so now and then they must let the client's own tasks run.
const HITS_PER_YIELD: usize = 1_024;

/// One task's client and state.
pub(crate) struct Caller<A: Adapter> {
    client: A,
    workload: Workload,
    index: usize,
    random: fastrand::Rng,
    pops: Option<BoxStream<'static, Result<A::Blob>>>,
    messages: Option<BoxStream<'static, Result<()>>>,
}

/// Does the set-up that all tasks share.
pub(crate) async fn prepare(client: &mut impl Adapter, workload: Workload) -> Result<()> {
    if let Some(patience) = workload.patience() {
        client.extend_timeout(patience);
    }
    match workload {
        Workload::HugePipeline => {
            LazyLock::force(&HUGE_PIPELINE_KEYS);
            Ok(())
        }
        Workload::Script => {
            client.load_script("return #redis.call('GET', KEYS[1]) + #ARGV[1]").await
        }
        // The server publishes by itself, which keeps the sending out of the client's CPU time.
        Workload::Receive => {
            let publish = "heard + redis.call('PUBLISH', KEYS[1], ARGV[1])";
            let source =
                format!("local heard = 0 for _ = 1, {BURST} do heard = {publish} end return heard");
            client.load_script(source.leak()).await
        }
        Workload::CacheAside => {
            for (key, value) in KEYS.iter().zip(&*VALUES) {
                client.aside_put(key, value).await?;
            }
            Ok(())
        }
        Workload::CacheHit => {
            client.enable_cache().await?;
            for key in &*KEYS {
                client.cached_get(key).await?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

impl<A: Adapter> Caller<A> {
    pub(crate) fn new(client: A, workload: Workload, index: usize) -> Self {
        let random = fastrand::Rng::with_seed(index as u64);
        Self { client, workload, index, random, pops: None, messages: None }
    }

    /// Opens what this task needs for itself alone.
    pub(crate) async fn open(&mut self) -> Result<()> {
        match self.workload {
            Workload::BlockingPop => self.pops = Some(self.client.pops(KEYS[self.index]).await?),
            Workload::Receive => {
                let check = |payload: &[u8]| same(Some(payload), &VALUES[0]);
                self.messages = Some(self.client.subscribe(CHANNEL, check).await?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs one step and returns the number of operations in it.
    pub(crate) async fn step(&mut self) -> Result<usize> {
        let client = &mut self.client;
        let random = self.random.u64(..) as usize;
        let (n, write) = (random % KEY_COUNT, (random / KEY_COUNT).is_multiple_of(5));
        let (key, value) = (KEYS[n], &VALUES[n]);
        match self.workload {
            Workload::Mixed | Workload::OpenLoop { .. } | Workload::Spans | Workload::Metrics
                if write =>
            {
                client.set(key, value).await?
            }
            Workload::Mixed
            | Workload::OpenLoop { .. }
            | Workload::Spans
            | Workload::Metrics
            | Workload::Get
            | Workload::BesideLarge => {
                same(client.get(key).await?, value)?;
            }
            Workload::MediumValues if write => client.set(key, &MEDIUM_VALUES[n]).await?,
            Workload::MediumValues => same(client.get(key).await?, &MEDIUM_VALUES[n])?,
            Workload::CacheAside => same(client.aside_get(key).await?, value)?,
            Workload::Raw if write => client.raw_set(key, value).await?,
            Workload::Raw => same(client.raw_get(key).await?, value)?,
            Workload::CacheHit => {
                same(client.cached_get(key).await?, value)?;
                if random.is_multiple_of(HITS_PER_YIELD) {
                    tokio::task::yield_now().await;
                }
            }
            // Boxed, so that the size of these futures does not weigh on the small commands above.
            _ => return Box::pin(self.larger_step(n)).await,
        }
        Ok(1)
    }

    async fn larger_step(&mut self, n: usize) -> Result<usize> {
        let client = &mut self.client;
        let (key, value) = (KEYS[n], &VALUES[n]);
        match self.workload {
            Workload::Handler => {
                for n in [n, (n + 1) % KEY_COUNT] {
                    same(client.get(KEYS[n]).await?, &VALUES[n])?;
                }
                let working = Instant::now();
                while working.elapsed() < HANDLER_WORK {
                    std::hint::spin_loop();
                }
            }
            Workload::LargeGet => large_get(client, 1, n).await?,
            Workload::LargeSet => client.set(LARGE_KEY, &LARGE_VALUE).await?,
            Workload::Pipeline => {
                all_values(client.pipeline(&KEYS).await?, KEY_COUNT)?;
                return Ok(KEY_COUNT);
            }
            Workload::HugePipeline => {
                all_values(client.pipeline(&HUGE_PIPELINE_KEYS).await?, HUGE_PIPELINE)?;
                return Ok(HUGE_PIPELINE);
            }
            Workload::Mget => all_values(client.mget(&KEYS).await?, KEY_COUNT)?,
            Workload::Hgetall => {
                let (hash, n) = (client.hgetall(HASH_KEY).await?, n % HASH_FIELDS);
                counted(hash.len(), HASH_FIELDS)?;
                same(hash.get(FIELDS[n]).map(String::as_bytes), &VALUES[n])?;
            }
            Workload::Lrange => {
                let list = client.lrange(LIST_KEY).await?;
                counted(list.len(), LIST_LENGTH)?;
                for item in list.iter().skip(n).step_by(KEY_COUNT) {
                    same(Some(item.as_bytes()), value)?;
                }
            }
            Workload::HgetallBorrowed => hgetall_borrowed(client, n % HASH_FIELDS).await?,
            Workload::LrangeBorrowed => lrange_borrowed(client, n).await?,
            Workload::Transaction => same(client.transaction(key, value).await?, value)?,
            Workload::Script => {
                let sum = client.run_script(key, FIELDS[n]).await?;
                counted(sum as usize, VALUE_BYTES + FIELDS[n].len())?;
            }
            Workload::Scan => return scan(client).await,
            Workload::BlockingPop => {
                let pops = self.pops.as_mut().context("the caller is not open")?;
                let push = client.lpush(KEYS[self.index], value);
                same(try_join(pops.try_next(), push).await?.0, value)?;
            }
            Workload::StreamAdd => client.xadd(STREAM_KEY, value).await?,
            Workload::StreamRead => {
                let mut read = 0;
                let mut visit = |body: &[u8]| {
                    read += 1;
                    same(Some(body), &VALUES[(read - 1) % KEY_COUNT])
                };
                client.xread(STREAM_KEY, &mut visit).await?;
                counted(read, STREAM_LENGTH)?;
            }
            Workload::Receive => {
                let messages = self.messages.as_mut().context("the caller is not open")?;
                let receive = async {
                    for _ in 0..BURST {
                        messages.try_next().await?.context("the subscription ended")?;
                    }
                    Ok(())
                };
                let (heard, ()) = try_join(client.run_script(CHANNEL, TEXTS[0]), receive).await?;
                counted(heard as usize, BURST)?;
                return Ok(BURST);
            }
            _ => unreachable!("`step` runs the small commands itself"),
        }
        Ok(1)
    }
}

/// Reads a value that is `copies` of [`LARGE_VALUE`], and checks its `n`th thousand bytes.
pub(crate) async fn large_get(client: &mut impl Adapter, copies: usize, n: usize) -> Result<()> {
    // Comparing the whole value would cost as much as a good client's own work.
    let reply = client.get(LARGE_KEY).await?.context("the large value is missing")?;
    let part = n * 1_000..(n + 1) * 1_000;
    ensure!(reply.len() == copies * LARGE_VALUE.len(), "the large value has the wrong length");
    same(Some(&reply[part.clone()]), &LARGE_VALUE[part])
}

/// Checks as much as the owning row does: the count, and the `n`th field.
async fn hgetall_borrowed(client: &mut impl Adapter, n: usize) -> Result<()> {
    let (wanted, mut fields, mut found) = (FIELDS[n], 0, 0);
    let mut visit = |field: &str, value: &str| {
        fields += 1;
        if field == wanted {
            found += 1;
            same(Some(value.as_bytes()), &VALUES[n])?;
        }
        Ok(())
    };
    client.hgetall_borrowed(HASH_KEY, &mut visit).await?;
    counted(fields, HASH_FIELDS).and(counted(found, 1))
}

/// Checks as much as the owning row does: the count, and each copy of the `n`th value.
async fn lrange_borrowed(client: &mut impl Adapter, n: usize) -> Result<()> {
    let mut read = 0;
    let mut visit = |item: &str| {
        if read % KEY_COUNT == n {
            same(Some(item.as_bytes()), &VALUES[n])?;
        }
        read += 1;
        Ok(())
    };
    client.lrange_borrowed(LIST_KEY, &mut visit).await?;
    counted(read, LIST_LENGTH)
}

async fn scan(client: &mut impl Adapter) -> Result<usize> {
    // SCAN may repeat a key, so counting them would not do.
    let mut seen = [false; KEY_COUNT];
    let mut visit = |key: &[u8]| {
        let digits = key.last_chunk::<3>().context("the scan gave a short key")?;
        let n = digits.iter().fold(0, |n, digit| n * 10 + usize::from(digit & 0xf)) % KEY_COUNT;
        seen[n] = true;
        same(Some(key), KEYS[n].as_bytes())
    };
    client.scan(KEY_PATTERN, SCAN_PAGE, &mut visit).await?;
    counted(seen.iter().filter(|seen| **seen).count(), KEY_COUNT)?;
    Ok(KEY_COUNT)
}

fn same(reply: Option<impl Deref<Target = [u8]>>, expected: &[u8]) -> Result<()> {
    ensure!(*reply.context("a reply was nil")? == *expected, "a reply held the wrong value");
    Ok(())
}

fn counted(reply: usize, expected: usize) -> Result<()> {
    ensure!(reply == expected, "a reply counted {reply} in place of {expected}");
    Ok(())
}

fn all_values(replies: Vec<Option<impl Deref<Target = [u8]>>>, count: usize) -> Result<()> {
    counted(replies.len(), count)?;
    replies.into_iter().zip(VALUES.iter().cycle()).try_for_each(|(reply, value)| same(reply, value))
}
