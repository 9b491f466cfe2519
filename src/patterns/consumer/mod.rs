//! A member of a stream's consumer group that needs no care through failovers.
//!
//! An entry stays pending until it is acknowledged, and every pending entry is delivered again:
//! to its consumer when that starts or loses a reply, and to any consumer once it has lain idle.

mod checkpoint;
mod delivery;
mod group;

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::checkpoint::{Checkpoint, Checkpoints};
pub use self::delivery::Delivery;
use self::group::{ConsumerGroup, Pending, Unread};
use crate::cmd::{StreamEntry, StreamId, StreamPosition};
use crate::time::Backoff;
use crate::{Client, Error, ErrorKind, Result, cmd};

/// The longest that one read blocks. A socket that died silently is noticed only after it.
const LONGEST_BLOCK: Duration = Duration::from_secs(2);

/// After a failure that may pass.
const BACKOFF: Backoff = Backoff::millis(5, 250);

/// How many batches of pending entries one step of the search for idle ones looks at.
const BATCHES_SEARCHED: usize = 10;

/// Reads a stream as one member of a consumer group, at least once for each entry.
///
/// It creates the stream and the group if they are missing, delivers the entries that were pending
/// under its name, and then new ones. In between it claims entries that any consumer, itself
/// included, has left unacknowledged for [`claim_after`](Self::claim_after). If the stream or the
/// group is lost, it creates them again and delivers what was added since.
///
/// ```no_run
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// use std::collections::HashMap;
/// use keyway::patterns::Consumer;
///
/// let mut jobs = Consumer::new(&redis, "jobs", "mailers", "mailer-1");
/// loop {
///     let job = jobs.next().await?;
///     let fields: HashMap<String, String> = job.fields()?;
///     println!("{}: {fields:?}", job.id());
///     job.ack().await?;
/// }
/// # }
/// ```
#[must_use = "a consumer does nothing until it is asked for an entry"]
pub struct Consumer {
    group: Arc<ConsumerGroup>,
    name: Bytes,
    from_end: bool,
    batch: usize,
    claim_after: Duration,
    on_deleted: Option<Box<dyn Fn(StreamId) + Send + Sync>>,
    joined: bool,
    /// Present once it has joined with `only_new`.
    checkpoints: Option<Arc<Mutex<Checkpoints>>>,
    fetched: VecDeque<Delivery>,
    /// Entries after this id may be pending under its name and not yet delivered.
    backlog: Option<StreamId>,
    /// The greatest id that it has read, other than by claiming.
    newest: StreamId,
    /// Where the search for idle entries goes on, and when the last one ended.
    sweep: Option<StreamId>,
    swept: Instant,
    /// The idle entries that it is claiming. XCLAIM drops a deleted entry from the pending list, so
    /// this must outlast a lost reply for that entry to be reported.
    claiming: Vec<StreamId>,
    /// Whether an earlier XCLAIM may have dropped some of them.
    claim_in_doubt: bool,
}

impl Consumer {
    /// The consumer `name` of `group`. No two that run at once may share a name, and one that
    /// keeps its name over a restart gets its pending entries back at once.
    pub fn new(
        redis: &Client,
        stream: impl AsRef<[u8]>,
        group: impl AsRef<[u8]>,
        name: impl AsRef<[u8]>,
    ) -> Self {
        let [stream, group, name] =
            [stream.as_ref(), group.as_ref(), name.as_ref()].map(Bytes::copy_from_slice);
        Self {
            group: Arc::new(ConsumerGroup { redis: redis.on_primary(), stream, name: group }),
            name,
            from_end: false,
            batch: 10,
            claim_after: Duration::from_secs(60),
            on_deleted: None,
            joined: false,
            checkpoints: None,
            fetched: VecDeque::new(),
            backlog: Some(StreamId::ZERO),
            newest: StreamId::ZERO,
            sweep: Some(StreamId::ZERO),
            swept: Instant::now(),
            claiming: Vec::new(),
            claim_in_doubt: false,
        }
    }

    /// Makes a group that has to be created at the first [`join`](Self::join) skip the entries that
    /// are already in the stream. A group that is lost later starts again before its oldest entry
    /// that this consumer does not know to be acknowledged.
    pub fn only_new(self) -> Self {
        Self { from_end: true, ..self }
    }

    /// Fetches up to `count` entries at a time, rather than 10.
    pub fn batch(self, count: usize) -> Self {
        Self { batch: count, ..self }
    }

    /// Claims entries that have been pending for `time`, rather than a minute. It must be longer
    /// than any consumer needs for a whole batch.
    pub fn claim_after(self, time: Duration) -> Self {
        Self { claim_after: time, ..self }
    }

    /// Calls `report` with the id of each pending entry that was trimmed or deleted before it could
    /// be delivered again. The entry then leaves the pending list. After a claim that failed or was
    /// cancelled, an id may be reported twice, or although its owner had just acknowledged it.
    ///
    /// With or without this, such entries are logged as a warning.
    pub fn on_deleted(self, report: impl Fn(StreamId) + Send + Sync + 'static) -> Self {
        Self { on_deleted: Some(Box::new(report)), ..self }
    }

    /// Creates the stream and the group now, if they are missing, instead of at the first read.
    ///
    /// # Errors
    ///
    /// When an option is zero, the key holds another type, no primary answers in time, or the
    /// group is missing and the server refuses to create it.
    pub async fn join(&mut self) -> Result<()> {
        if self.batch == 0 || self.claim_after.is_zero() {
            return Err(Error::new(ErrorKind::Usage, "`batch` and `claim_after` cannot be zero"));
        }
        let start = match self.checkpoints.as_ref().map(|checkpoints| checkpoints.lock().clone()) {
            Some(checkpoints) => checkpoints.latest(&self.group).await?.into(),
            None if self.from_end => StreamPosition::End,
            None => StreamId::ZERO.into(),
        };
        self.group.create(start).await?;
        if self.from_end {
            let checkpoints = self.checkpoints.get_or_insert_default();
            match Checkpoint::of(&self.group).await {
                Ok(joined) => *checkpoints.lock() = Checkpoints { joined, acknowledged: None },
                Err(error) if error.is_transient() => return Err(error),
                // Without a checkpoint, a lost group repeats entries but skips none.
                Err(error) => {
                    tracing::warn!(%error, "a stream consumer cannot see its group's position")
                }
            }
        }
        self.joined = true;
        Ok(())
    }

    /// Waits for the next entry, through any outage. Cancelling loses none.
    ///
    /// # Errors
    ///
    /// Only those that waiting cannot cure, such as a refused login or a closed client.
    pub async fn next(&mut self) -> Result<Delivery> {
        let mut failures = 0_u32;
        loop {
            if let Some(delivery) = self.fetched.pop_front() {
                return Ok(delivery);
            }
            let Err(error) = self.fetch().await else { continue };
            if !may_pass(&error) {
                return Err(error);
            }
            if error.code() == Some("NOGROUP") {
                // The next stream's ids may be lower than this one's.
                (self.joined, self.newest, self.backlog) =
                    (false, StreamId::ZERO, Some(StreamId::ZERO));
            }
            if failures == 0 {
                tracing::warn!(%error, "a stream consumer could not read, and will try again");
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(BACKOFF.pause(failures)).await;
        }
    }

    /// The entries as a stream, which ends after its first error.
    pub fn into_stream(self) -> impl Stream<Item = Result<Delivery>> + Send + Unpin {
        Box::pin(futures::stream::try_unfold(self, async |mut consumer| {
            Ok(Some((consumer.next().await?, consumer)))
        }))
    }

    async fn fetch(&mut self) -> Result<()> {
        if !self.joined {
            self.join().await?;
        }
        if let Some(after) = self.backlog {
            return self.read_backlog(after).await;
        }
        if self.claiming.is_empty() && (self.sweep.is_some() || self.until_sweep().is_zero()) {
            self.find_idle().await?;
        }
        if !self.claiming.is_empty() {
            self.claim().await?;
        }
        if self.fetched.is_empty() { self.read_new().await } else { Ok(()) }
    }

    fn until_sweep(&self) -> Duration {
        (self.claim_after / 2).saturating_sub(self.swept.elapsed())
    }

    async fn read_backlog(&mut self, after: StreamId) -> Result<()> {
        let ConsumerGroup { redis, stream, name } = &*self.group;
        let read = redis.xreadgroup_pending::<(), Unread>([(stream, after)], name, &self.name);
        let entries = only_stream(read.count(self.batch).await?);
        let last = entries.last().map(|entry| entry.id);
        let (mut live, mut deleted) = (Vec::new(), Vec::new());
        for StreamEntry { id, fields, .. } in entries {
            match fields {
                Some(fields) => live.push(self.delivery(id, fields, true)),
                None => deleted.push(id),
            }
        }
        self.discard(&deleted).await?;
        self.fetched.extend(live);
        (self.backlog, self.newest) = (last, self.newest.max(last.unwrap_or_default()));
        Ok(())
    }

    /// XAUTOCLAIM would do this and the claim in one, but only its reply names the deleted entries
    /// that it drops, and on Redis 6.2 not even that.
    async fn find_idle(&mut self) -> Result<()> {
        let (from, limit) =
            (self.sweep.unwrap_or_default(), self.batch.saturating_mul(BATCHES_SEARCHED));
        let pending = self.group.pending(from.., limit.saturating_add(1)).await?;
        (self.sweep, self.swept) = (None, Instant::now());
        for (seen, (id, (), idle, _)) in pending.into_iter().enumerate() {
            if seen == limit || self.claiming.len() == self.batch {
                self.sweep = Some(id);
                break;
            }
            // After XNACK the time is negative, and the entry is anybody's.
            if u128::try_from(idle).ok().is_none_or(|idle| idle >= self.claim_after.as_millis()) {
                self.claiming.push(id);
            }
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<()> {
        let ConsumerGroup { redis, stream, name } = &*self.group;
        let ids = self.claiming.clone();
        let pending = |&id| cmd::xpending_entries(stream, name, id..=id, 1).reply::<Vec<Pending>>();
        let pending: Vec<_> = ids.iter().map(pending).collect();
        let claim = cmd::xclaim::<Unread>(stream, name, &self.name, self.claim_after, &ids);
        let found: Vec<_> = ids.iter().map(|&id| cmd::xrevrange::<()>(stream, id..=id)).collect();
        let in_doubt = std::mem::replace(&mut self.claim_in_doubt, true);
        // Sent together, so that an owner has no round trip in which to finish and delete an entry.
        let (pending, entries, found) = redis.pipeline_results((pending, claim, found)).await;
        let entries = entries?;
        let claimed: HashSet<_> = entries.iter().map(|entry| entry.id).collect();
        self.claiming.retain(|id| !claimed.contains(id));
        self.keep(entries, true);
        let mut deleted = Vec::new();
        for ((id, pending), found) in ids.into_iter().zip(pending).zip(found) {
            if !claimed.contains(&id) && found?.is_empty() && (in_doubt || !pending?.is_empty()) {
                deleted.push(id);
            }
        }
        self.discard(&deleted).await?;
        self.claiming.clear();
        self.claim_in_doubt = false;
        Ok(())
    }

    /// Reports pending entries that are no longer in the stream, and then acknowledges them.
    async fn discard(&self, deleted: &[StreamId]) -> Result<()> {
        if deleted.is_empty() {
            return Ok(());
        }
        tracing::warn!(ids = ?deleted, "pending stream entries were trimmed or deleted");
        if let Some(report) = &self.on_deleted {
            deleted.iter().copied().for_each(report);
        }
        let ConsumerGroup { redis, stream, name } = &*self.group;
        redis.xack(stream, name, deleted).idempotent().await.map(drop)
    }

    async fn read_new(&mut self) -> Result<()> {
        let ConsumerGroup { redis, stream, name } = &*self.group;
        let mut read = redis.xreadgroup::<(), Unread>([stream], name, &self.name).count(self.batch);
        if self.sweep.is_none() {
            read = read.block(self.until_sweep().clamp(Duration::from_millis(1), LONGEST_BLOCK));
        }
        // If this fails or is cancelled, the server may have handed out entries that never arrive.
        self.backlog = Some(self.newest);
        let entries = only_stream(read.await?);
        self.backlog = None;
        // A failover that lost entries also sets the group back.
        self.newest = entries.last().map_or(self.newest, |entry| entry.id);
        self.keep(entries, false);
        Ok(())
    }

    fn keep(&mut self, entries: Vec<StreamEntry<Unread>>, again: bool) {
        for StreamEntry { id, fields, .. } in entries {
            self.fetched.push_back(self.delivery(id, fields, again));
        }
    }

    fn delivery(&self, id: StreamId, Unread(fields): Unread, again: bool) -> Delivery {
        let (group, checkpoints) = (self.group.clone(), self.checkpoints.clone());
        Delivery { group, checkpoints, id, fields, again }
    }
}

fn only_stream<E>(mut streams: Vec<((), Vec<E>)>) -> Vec<E> {
    streams.pop().map(|((), entries)| entries).unwrap_or_default()
}

fn may_pass(error: &Error) -> bool {
    error.is_transient() || matches!(error.code(), Some("NOGROUP" | "UNBLOCKED" | "MOVED" | "ASK"))
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("batch", &self.batch)
            .field("claim_after", &self.claim_after)
            .finish_non_exhaustive()
    }
}
