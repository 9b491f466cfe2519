//! The cached replies and the fills under way, with an index from keys to both.
//!
//! A fill is indexed before its command is sent, and whatever drops a reply drops a fill too. Only
//! a fill that is still here may be joined or leave a reply, so a late one overwrites nothing.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hasher};
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use futures::future::{BoxFuture, FutureExt, Shared, WeakShared};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::CacheStats;
use super::eviction::{PER_PLACE, SegmentedLru, Tracked};
use crate::command::Request;
use crate::connection::BatchError;

/// What an entry takes beyond its command and reply: its place with an id and list pointers, a
/// reference count, and the allocator's headers.
const PER_ENTRY: usize = size_of::<Tracked<Entry>>() + 24 + 88;

/// What each of its keys takes: a hash in the entry, and a pair in a B-tree node that is half full.
const PER_KEY: usize = 8 + 40;

/// What a fill brings back to everybody who waits for it.
#[derive(Clone)]
pub(super) enum Fetched {
    /// The reply, which holds for reads that began before `expires`.
    Reply {
        frame: Bytes,
        expires: Instant,
    },
    /// An error reply.
    Refused(Bytes),
    Broke(BatchError),
}

pub(super) type Fetch = BoxFuture<'static, Fetched>;

/// Stands for the connection on which an entry's invalidation will arrive.
pub(super) struct Feed {
    /// The invalidations for this many of the store's barriers have been read.
    cleared: AtomicU64,
    /// For how many nanoseconds after `opened` its entries may be served. Each answer extends this, so
    /// entries end by the clock when the server is silent or nothing reads the socket.
    valid_for: AtomicU64,
    opened: Instant,
}

impl Feed {
    pub(super) fn new() -> Self {
        Self { cleared: AtomicU64::new(0), valid_for: AtomicU64::new(0), opened: Instant::now() }
    }

    pub(super) fn extend(&self, until: Instant) {
        self.valid_for.fetch_max((until - self.opened).as_nanos() as u64, SeqCst);
    }

    #[inline]
    fn valid_until(&self) -> Instant {
        self.opened + Duration::from_nanos(self.valid_for.load(SeqCst))
    }
}

/// What an entry or a fill is for, and what it depends on.
struct Subject {
    command: SmallVec<[u8; 48]>,
    keys: SmallVec<[u64; 1]>,
    feed: Arc<Feed>,
    slot: u16,
}

struct Entry {
    subject: Subject,
    frame: Bytes,
    expires: Instant,
}

impl Entry {
    fn size(&self) -> usize {
        let Subject { command, keys, .. } = &self.subject;
        let spilled = if command.spilled() { command.capacity() } else { 0 };
        PER_ENTRY + PER_KEY * keys.len() + spilled + self.frame.len()
    }
}

struct PendingFill {
    subject: Subject,
    serial: u64,
    barriers: u64,
    fetch: Option<WeakShared<Fetch>>,
}

pub(super) struct Store {
    /// Each thread reads under a lock of its own, so hits share no cache line that is written.
    state: ShardedLock<StoreState>,
    /// Counts this client's writes that may have changed keys which they did not name.
    barriers: AtomicU64,
    hasher: RandomState,
    capacity: usize,
}

/// Entries and fills go by the hash of their command. A hash has one or the other, never both.
struct StoreState {
    entries: SegmentedLru<Entry>,
    pending: HashMap<u64, PendingFill>,
    /// The hash of a key with the hash of each command that reads it.
    readers: BTreeSet<(u64, u64)>,
    fills: u64,
    invalidations: u64,
}

impl Store {
    pub(super) fn new(max_bytes: usize) -> Self {
        // Tables do not shrink, so room is set aside for the most entries that could ever fit.
        let least = PER_ENTRY + PER_KEY;
        let capacity = max_bytes / (least + PER_PLACE) * least;
        Self {
            state: ShardedLock::new(StoreState::new(capacity)),
            barriers: AtomicU64::new(0),
            hasher: RandomState::default(),
            capacity,
        }
    }

    #[inline]
    fn read(&self) -> ShardedLockReadGuard<'_, StoreState> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> ShardedLockWriteGuard<'_, StoreState> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn hash(&self, bytes: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(bytes);
        hasher.finish()
    }

    /// Whether a reply of this size could be kept at all.
    pub(super) fn has_room_for(&self, frame: &[u8]) -> bool {
        frame.len() < self.capacity
    }

    #[inline]
    pub(super) fn guard(&self) -> StoreGuard<'_> {
        StoreGuard { store: self, state: self.read() }
    }

    /// Joins the fill for `request`, or has `start` make one that `feed` will cover.
    ///
    /// Both closures run under the lock, so a feed that is withdrawn before
    /// [`drop_where`](Self::drop_where) gains no fill after it.
    pub(super) fn fill<F>(
        self: &Arc<Self>,
        request: &Request,
        slot: u16,
        feed: impl FnOnce() -> Option<(Arc<Feed>, F)>,
        start: impl FnOnce(F, FillPermit) -> Fetch,
    ) -> Option<Shared<Fetch>> {
        let command = SmallVec::from_slice(&request.args.flat());
        let keys = request.keys().map(|key| self.hash(key)).collect();
        let id = self.hash(&command);
        let mut state = self.write();
        let barriers = self.barriers.load(SeqCst);
        if let Some(Entry { frame, expires, .. }) = state.entry(id, &command, barriers) {
            let reply = Fetched::Reply { frame: frame.clone(), expires: *expires };
            return Some(std::future::ready(reply).boxed().shared());
        }
        if let Some(pending) = state.pending.get(&id)
            && pending.subject.command == command
            && pending.barriers == barriers
            && let Some(fetch) = pending.fetch.as_ref().and_then(WeakShared::upgrade)
        {
            return Some(fetch);
        }
        let (feed, source) = feed()?;
        state.remove(id);
        state.fills += 1;
        let serial = state.fills;
        let permit =
            FillPermit { store: Some(self.clone()), feed: feed.clone(), id, serial, barriers };
        let fetch = start(source, permit).shared();
        let subject = Subject { command, keys, feed, slot };
        state.readers.extend(subject.keys.iter().map(|key| (*key, id)));
        state
            .pending
            .insert(id, PendingFill { subject, serial, barriers, fetch: fetch.downgrade() });
        Some(fetch)
    }

    /// Drops whatever read one of `keys`.
    pub(super) fn invalidate<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let mut keys: SmallVec<[u64; 8]> = keys.map(|key| self.hash(key)).collect();
        // Most writes concern keys that are not cached, and need not hold up the hits.
        let state = self.read();
        keys.retain(|key| state.reader_of(*key).is_some());
        drop(state);
        if keys.is_empty() {
            return;
        }
        let mut state = self.write();
        for key in keys {
            while let Some(id) = state.reader_of(key) {
                state.invalidations += u64::from(state.remove(id));
            }
        }
    }

    /// Serves nothing more from a feed until a command sent after now has been answered on it. The
    /// invalidations for the writes that have returned come before that answer.
    pub(super) fn require_barrier(&self) {
        self.barriers.fetch_add(1, SeqCst);
    }

    /// Drops what depends on a feed and slot for which `is_lost` holds.
    pub(super) fn drop_where(&self, is_lost: impl Fn(&Arc<Feed>, u16) -> bool) {
        let mut state = self.write();
        let entries = state.entries.iter().map(|(id, entry)| (id, &entry.subject));
        let pending = state.pending.iter().map(|(id, pending)| (id, &pending.subject));
        let lost = entries.chain(pending).filter(|(_, it)| is_lost(&it.feed, it.slot));
        let lost: Vec<u64> = lost.map(|(id, _)| *id).collect();
        if lost.len() == state.entries.len() + state.pending.len() {
            return self.empty(state);
        }
        for id in lost {
            state.invalidations += u64::from(state.remove(id));
        }
    }

    pub(super) fn clear(&self) {
        self.empty(self.write());
    }

    /// Frees the memory only after the lock.
    fn empty(&self, mut state: ShardedLockWriteGuard<'_, StoreState>) {
        let invalidations = state.invalidations + state.entries.len() as u64;
        let empty =
            StoreState { invalidations, fills: state.fills, ..StoreState::new(self.capacity) };
        let old = mem::replace(&mut *state, empty);
        drop(state);
        drop(old);
    }

    /// All but the hits and misses.
    pub(super) fn stats(&self) -> CacheStats {
        let state = self.read();
        CacheStats {
            invalidations: state.invalidations,
            entries: state.entries.len(),
            bytes: state.entries.size() + state.entries.len() * PER_PLACE,
            ..CacheStats::default()
        }
    }
}

impl StoreState {
    fn new(capacity: usize) -> Self {
        Self {
            entries: SegmentedLru::new(capacity),
            pending: HashMap::default(),
            readers: BTreeSet::new(),
            fills: 0,
            invalidations: 0,
        }
    }

    #[inline]
    fn entry(&self, id: u64, command: &[u8], barriers: u64) -> Option<&Entry> {
        let place = self.entries.peek(id)?;
        let Entry { subject, expires, .. } = &place.value;
        let holds = Instant::now() < subject.feed.valid_until().min(*expires)
            && subject.feed.cleared.load(SeqCst) >= barriers;
        (holds && *subject.command == *command).then(|| place.hit())
    }

    fn reader_of(&self, key: u64) -> Option<u64> {
        self.readers.range((key, 0)..=(key, u64::MAX)).next().map(|(_, id)| *id)
    }

    /// True if `id` had an entry.
    fn remove(&mut self, id: u64) -> bool {
        if let Some(entry) = self.entries.remove(id) {
            self.unindex(id, &entry.subject);
            return true;
        }
        if let Some(pending) = self.pending.remove(&id) {
            self.unindex(id, &pending.subject);
        }
        false
    }

    fn unindex(&mut self, id: u64, subject: &Subject) {
        for key in &subject.keys {
            self.readers.remove(&(*key, id));
        }
    }
}

/// The entries, held still. Fills and invalidations wait until it is dropped.
pub(super) struct StoreGuard<'a> {
    store: &'a Store,
    state: ShardedLockReadGuard<'a, StoreState>,
}

impl StoreGuard<'_> {
    /// The reply to `request`, if one may be served.
    #[inline]
    pub(super) fn get(&self, request: &Request) -> Option<&Bytes> {
        let command = request.args.flat();
        let barriers = self.store.barriers.load(SeqCst);
        Some(&self.state.entry(self.store.hash(&command), &command, barriers)?.frame)
    }
}

/// A fill's right to leave a reply. Dropping it withdraws the fill.
pub(super) struct FillPermit {
    store: Option<Arc<Store>>,
    feed: Arc<Feed>,
    id: u64,
    serial: u64,
    barriers: u64,
}

impl FillPermit {
    /// The feed has answered a command that was sent after this permit was made.
    pub(super) fn answered(&self) {
        self.feed.cleared.fetch_max(self.barriers, SeqCst);
    }

    /// Stores the reply, unless the fill was dropped meanwhile.
    pub(super) fn keep(mut self, frame: &[u8], expires: Instant) {
        // A slice would pin the whole buffer that it was read into.
        self.end(Some((Bytes::copy_from_slice(frame), expires)));
    }

    fn end(&mut self, reply: Option<(Bytes, Instant)>) {
        let Some(store) = self.store.take() else { return };
        let mut state = store.write();
        if state.pending.get(&self.id).is_none_or(|pending| pending.serial != self.serial) {
            return;
        }
        let Some(PendingFill { subject, .. }) = state.pending.remove(&self.id) else { return };
        if state.pending.is_empty() {
            state.pending.shrink_to(16);
        }
        let Some((frame, expires)) = reply else { return state.unindex(self.id, &subject) };
        let entry = Entry { subject, frame, expires };
        let size = entry.size();
        let evicted = state.entries.insert(self.id, entry, size);
        evicted.iter().for_each(|(id, entry)| state.unindex(*id, &entry.subject));
        // Their memory is freed after the lock.
        drop(state);
    }
}

impl Drop for FillPermit {
    fn drop(&mut self) {
        self.end(None);
    }
}
