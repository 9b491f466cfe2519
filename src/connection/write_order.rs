//! Keeps a client's writes to one key in the order in which they were started.
//!
//! One outbox and one socket do that by themselves, and then nothing is recorded here. A write is
//! entered once it leaves that path: as a [`Hold`] while it waits to be sent or sent again, and as
//! *sent* while it is unanswered on a socket that later writes might bypass. Keys are known by hash.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::topology::Id;

/// A call's place among all of its client's calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyHash(u64);

/// One call's write to one key.
pub(super) type KeyWrite = (KeyHash, Sequence);

pub(crate) struct WriteOrder {
    next: CachePadded<AtomicU64>,
    hasher: FixedState,
    is_empty: AtomicBool,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// Each with its number of holds, and the caller if it waits for its turn.
    held: BTreeMap<KeyWrite, (usize, Option<Waker>)>,
    /// Each with its number of commands, and their socket.
    sent: BTreeMap<KeyWrite, (usize, Id)>,
    /// For the keys that have entries, the latest write that has run.
    ran: HashMap<KeyHash, Sequence>,
}

/// Keeps later writes to some keys from being sent, for as long as it lives.
pub(crate) struct Hold {
    order: Arc<WriteOrder>,
    sequence: Sequence,
    keys: SmallVec<[KeyHash; 1]>,
}

fn all_of(key: KeyHash) -> RangeInclusive<KeyWrite> {
    (key, Sequence(0))..=(key, Sequence(u64::MAX))
}

impl Entries {
    /// Whether an earlier write is held, or any is unanswered on another socket than `socket`.
    fn blocks(&self, (key, sequence): KeyWrite, socket: Option<Id>) -> bool {
        let mut sent = self.sent.range(all_of(key)).map(|(_, (_, on))| *on);
        let mut ends = [sent.next(), sent.next_back()].into_iter().flatten();
        self.held.range(all_of(key)).next().is_some_and(|((_, first), _)| *first < sequence)
            || socket.is_some_and(|socket| ends.any(|on| on != socket))
    }

    fn latest_sent(&self, key: KeyHash) -> Option<Sequence> {
        self.sent.range(all_of(key)).next_back().map(|((_, sequence), _)| *sequence)
    }

    /// After an entry of `key` has gone: gives the waker of the caller who is next.
    fn next_in_line(&mut self, key: KeyHash) -> Option<Waker> {
        if let Some((_, (_, waker))) = self.held.range_mut(all_of(key)).next() {
            return waker.take();
        }
        if self.latest_sent(key).is_none() {
            self.ran.remove(&key);
        }
        None
    }
}

impl WriteOrder {
    pub(super) fn new() -> Self {
        Self {
            next: AtomicU64::new(1).into(),
            hasher: FixedState::with_seed(fastrand::u64(..)),
            is_empty: AtomicBool::new(true),
            entries: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn next_sequence(&self) -> Sequence {
        Sequence(self.next.fetch_add(1, Relaxed))
    }

    #[inline]
    pub(crate) fn hash(&self, key: &[u8]) -> KeyHash {
        KeyHash(self.hasher.hash_one(key))
    }

    /// Whether every write may go without a look at the entries.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.is_empty.load(Relaxed)
    }

    /// Those of `keys` to which a write has been entered.
    pub(crate) fn entered(&self, keys: impl Iterator<Item = KeyHash>) -> BTreeSet<KeyHash> {
        if self.is_empty() {
            return BTreeSet::new();
        }
        let entries = self.entries.lock();
        let is_held = |key| entries.held.range(all_of(key)).next().is_some();
        keys.filter(|&key| entries.latest_sent(key).is_some() || is_held(key)).collect()
    }

    /// `None` if there are no `keys`.
    pub(crate) fn hold(
        self: &Arc<Self>,
        sequence: Sequence,
        keys: impl IntoIterator<Item = KeyHash>,
    ) -> Option<Box<Hold>> {
        let keys: SmallVec<_> = keys.into_iter().collect();
        if keys.is_empty() {
            return None;
        }
        self.edit(|entries, _| {
            keys.iter().for_each(|key| entries.held.entry((*key, sequence)).or_default().0 += 1);
        });
        Some(Box::new(Hold { order: self.clone(), sequence, keys }))
    }

    /// Whether one of `writes` would overtake another write if it were sent on `socket` now.
    pub(super) fn blocks(&self, mut writes: impl Iterator<Item = KeyWrite>, socket: Id) -> bool {
        !self.is_empty() && {
            let entries = self.entries.lock();
            writes.any(|write| entries.blocks(write, Some(socket)))
        }
    }

    pub(super) fn add_sent(&self, writes: impl Iterator<Item = KeyWrite>, socket: Id) {
        self.edit(|entries, _| {
            writes.for_each(|write| entries.sent.entry(write).or_insert((0, socket)).0 += 1);
        });
    }

    /// Takes out a write that has been answered or lost, and that surely `ran` or did not.
    pub(super) fn remove_sent(&self, write @ (key, sequence): KeyWrite, ran: bool) {
        self.edit(|entries, next| {
            if ran {
                let latest = entries.ran.entry(key).or_default();
                *latest = sequence.max(*latest);
            }
            match entries.sent.get_mut(&write) {
                Some((count @ 2.., _)) => *count -= 1,
                _ => _ = entries.sent.remove(&write),
            }
            next.extend(entries.next_in_line(key));
        });
    }

    fn edit(&self, change: impl FnOnce(&mut Entries, &mut SmallVec<[Waker; 1]>)) {
        let (mut entries, mut next) = (self.entries.lock(), SmallVec::new());
        change(&mut entries, &mut next);
        let is_empty = entries.held.is_empty() && entries.sent.is_empty();
        if is_empty {
            entries.ran.shrink_to_fit();
        }
        self.is_empty.store(is_empty, Relaxed);
        drop(entries);
        next.into_iter().for_each(Waker::wake);
    }
}

impl Hold {
    /// Makes `all` hold the keys of `other` too. Both are of one call.
    pub(crate) fn merge(all: &mut Option<Box<Self>>, other: Option<Box<Self>>) {
        match (all.as_mut(), other) {
            (Some(all), Some(mut other)) => all.keys.append(&mut other.keys),
            (None, other) => *all = other,
            (Some(_), None) => {}
        }
    }

    /// Waits until no earlier write to its keys is held and no later one is unanswered. Given the
    /// `socket` that it is to go out on, it also waits for the writes on other sockets.
    ///
    /// Returns false if a later write has run.
    pub(crate) async fn turn(&self, socket: Option<Id>) -> bool {
        let (mut checked, mut overtaken) = (0, false);
        poll_fn(|cx| {
            let mut entries = self.order.entries.lock();
            for &key in &self.keys[checked..] {
                let write = (key, self.sequence);
                if entries.blocks(write, socket) || entries.latest_sent(key) > Some(self.sequence) {
                    if let Some((_, waker)) = entries.held.get_mut(&write) {
                        *waker = Some(cx.waker().clone());
                    }
                    return Poll::Pending;
                }
                overtaken |= entries.ran.get(&key) > Some(&self.sequence);
                checked += 1;
            }
            Poll::Ready(!overtaken)
        })
        .await
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.order.edit(|entries, next| {
            for &key in &self.keys {
                match entries.held.get_mut(&(key, self.sequence)) {
                    Some((count @ 2.., _)) => *count -= 1,
                    _ => _ = entries.held.remove(&(key, self.sequence)),
                }
                next.extend(entries.next_in_line(key));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_refused_write_waits_for_those_around_it_and_learns_whether_one_overtook_it() {
        let order = Arc::new(WriteOrder::new());
        let (key, other, [old, new]) = (order.hash(b"k"), order.hash(b"other"), [Id(1), Id(2)]);
        let [first, second, third] = [(); 3].map(|()| order.next_sequence());
        let blocks = |key, sequence, socket| order.blocks([(key, sequence)].into_iter(), socket);

        order.add_sent([(key, third)].into_iter(), old);
        assert!(blocks(key, second, new) && !blocks(key, second, old));
        let [first, second] = [first, second].map(|at| order.hold(at, [key]).unwrap());
        assert!(blocks(key, third, old) && !blocks(other, third, new));
        assert_eq!(first.turn(None).now_or_never(), None);

        order.remove_sent((key, third), true);
        assert_eq!(first.turn(None).now_or_never(), Some(false));
        assert_eq!(second.turn(None).now_or_never(), None);
        drop((first, second));
        assert!(order.is_empty() && order.entries.lock().ran.is_empty());
    }
}
