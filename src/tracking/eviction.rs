//! Chooses which entries give way in a full cache: a segmented LRU, so that one sweep over many keys
//! does not push out those that are read often.
//!
//! A hit holds only a read lock and cannot reorder a list. It leaves a mark, which is acted on when
//! the entry comes up for eviction.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::RandomState;
use lru::LruCache;

/// New entries start on probation. They are protected once they have been hit, or if they come back
/// soon after an eviction.
const PROBATION: usize = 0;
const PROTECTED: usize = 1;

/// The most that the two tables take for an entry, just after each has doubled, and its ghosts.
pub(super) const PER_PLACE: usize = 2 * 3 * (2 * size_of::<usize>() + 1) + 2 * size_of::<u32>();

pub(super) struct SegmentedLru<T> {
    segments: [LruCache<u64, Tracked<T>, RandomState>; 2],
    sizes: [usize; 2],
    capacity: usize,
    /// The upper halves of evicted ids, each at the index that its lower half picks.
    ghosts: Vec<u32>,
}

pub(super) struct Tracked<T> {
    pub(super) value: T,
    size: usize,
    was_hit: AtomicBool,
}

impl<T> Tracked<T> {
    #[inline]
    pub(super) fn hit(&self) -> &T {
        // Loading first keeps a hot entry's cache line clean.
        if !self.was_hit.load(Relaxed) {
            self.was_hit.store(true, Relaxed);
        }
        &self.value
    }
}

impl<T> SegmentedLru<T> {
    pub(super) fn new(capacity: usize) -> Self {
        let segment = |_| LruCache::unbounded_with_hasher(RandomState::default());
        Self { segments: std::array::from_fn(segment), sizes: [0; 2], capacity, ghosts: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.segments.iter().map(LruCache::len).sum()
    }

    pub(super) fn size(&self) -> usize {
        self.sizes.iter().sum()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&u64, &T)> {
        self.segments.iter().flatten().map(|(id, place)| (id, &place.value))
    }

    #[inline]
    pub(super) fn peek(&self, id: u64) -> Option<&Tracked<T>> {
        self.segments[PROBATION].peek(&id).or_else(|| self.segments[PROTECTED].peek(&id))
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<T> {
        let (at, place) = (0..2).find_map(|at| Some((at, self.segments[at].pop(&id)?)))?;
        self.sizes[at] -= place.size;
        Some(place.value)
    }

    /// Adds `value` under an `id` that is not in use. Returns what gave way, which may be `value`.
    pub(super) fn insert(&mut self, id: u64, value: T, size: usize) -> Vec<(u64, T)> {
        if size > self.capacity {
            return vec![(id, value)];
        }
        let mut evicted = Vec::new();
        while self.size() + size > self.capacity {
            let is_crowded = self.sizes[PROTECTED] > self.capacity / 10 * 9;
            let from = if is_crowded || self.sizes[PROBATION] == 0 { PROTECTED } else { PROBATION };
            let Some((oldest, place)) = self.segments[from].pop_lru() else { break };
            self.sizes[from] -= place.size;
            match place.was_hit.into_inner() {
                true => self.add(PROTECTED, oldest, place.value, place.size),
                false => evicted.push((oldest, place.value)),
            }
        }
        let is_back = !self.ghosts.is_empty() && *self.ghost(id) == (id >> 32) as u32;
        self.add(if is_back { PROTECTED } else { PROBATION }, id, value, size);
        evicted.iter().for_each(|&(id, _)| *self.ghost(id) = (id >> 32) as u32);
        evicted
    }

    fn ghost(&mut self, id: u64) -> &mut u32 {
        if self.ghosts.len() < self.len().next_power_of_two() {
            self.ghosts = vec![0; self.len().next_power_of_two()];
        }
        let index = id as usize % self.ghosts.len();
        &mut self.ghosts[index]
    }

    fn add(&mut self, segment: usize, id: u64, value: T, size: usize) {
        self.sizes[segment] += size;
        self.segments[segment].put(id, Tracked { value, size, was_hit: AtomicBool::new(false) });
    }
}
