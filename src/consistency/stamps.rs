//! Remembers when each key was last written, so that a read can tell which replicas have the write.
//!
//! Time is counted in epochs. A fence closes one and then takes the primary's offset; a replica
//! that has reached that offset holds every write stamped with that epoch or an earlier one.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::fast::FixedState;

use crate::command::{Flags, Request};

/// Keys that share a cell share a stamp, which only ever sends a read to the primary needlessly.
/// At 100,000 writes a second, and replicas that catch up within 10 ms, that is 3% of reads.
const CELLS: usize = 1 << 15;

pub(crate) struct WriteStamps {
    epoch: AtomicU64,
    /// The stamp of the last write that named no keys, and so may have touched any.
    floor: AtomicU64,
    /// The stamp of the last write.
    latest: AtomicU64,
    cells: Box<[AtomicU64]>,
    hasher: FixedState,
}

impl WriteStamps {
    pub(crate) fn new() -> Self {
        Self {
            epoch: AtomicU64::new(1),
            floor: AtomicU64::new(0),
            latest: AtomicU64::new(0),
            cells: (0..CELLS).map(|_| AtomicU64::new(0)).collect(),
            hasher: FixedState::with_seed(fastrand::u64(..)),
        }
    }

    /// The epoch that is open.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    /// The first half of a fence. Returns the epoch that it closed.
    pub(crate) fn close_epoch(&self) -> u64 {
        self.epoch.fetch_add(1, SeqCst)
    }

    /// Stamps `keys` with the open epoch. With none, it counts for every key.
    #[inline]
    pub(crate) fn stamp<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let epoch = self.epoch();
        // Loading first keeps the shared cache lines clean within an epoch.
        let raise = |stamp: &AtomicU64| {
            if stamp.load(SeqCst) < epoch {
                stamp.fetch_max(epoch, SeqCst);
            }
        };
        if keys.map(|key| raise(self.cell(key))).count() == 0 {
            raise(&self.floor);
        }
        raise(&self.latest);
    }

    /// Records that any key may have changed, or moved to a shard whose replicas lack it.
    pub(crate) fn stamp_everything(&self) {
        self.stamp(std::iter::empty());
    }

    /// The epoch through which a replica must be fresh to serve a read of `keys`. A read with no
    /// keys may see any of them.
    #[inline]
    pub(crate) fn needed<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> u64 {
        match keys.map(|key| self.cell(key).load(SeqCst)).max() {
            Some(stamp) => stamp.max(self.floor.load(SeqCst)),
            None => self.latest.load(SeqCst),
        }
    }

    #[inline]
    fn cell(&self, key: &[u8]) -> &AtomicU64 {
        &self.cells[self.hasher.hash_one(key) as usize % CELLS]
    }

    /// Records a write whose reply has arrived.
    #[inline]
    pub(crate) fn note_write(&self, write: &Request) {
        self.stamp(write.keys().take_while(|_| !write.flags.hides_writes()));
    }

    /// The epoch through which a replica must be fresh to serve `read`.
    #[inline]
    pub(crate) fn needed_by(&self, read: &Request) -> u64 {
        // Scripts, searches and sorts by pattern read more than the keys that they name.
        let knows_keys = !read.flags.intersects(Flags::SCRIPT | Flags::HEAVY | Flags::UNKNOWN);
        self.needed(read.keys().take_while(|_| knows_keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> impl Iterator<Item = &[u8]> {
        [name.as_bytes()].into_iter()
    }

    #[test]
    fn a_read_needs_the_epoch_of_its_keys_last_write() {
        let stamps = WriteStamps::new();
        assert_eq!(stamps.needed(key("a")), 0);
        stamps.stamp(key("a"));
        let closed = stamps.close_epoch();
        assert_eq!(stamps.needed(key("a")), closed);
        assert_eq!(stamps.needed(std::iter::empty()), closed);
        assert!((0..100).any(|other| stamps.needed(key(&other.to_string())) == 0));
        stamps.stamp_everything();
        assert!((0..100).all(|other| stamps.needed(key(&other.to_string())) > closed));
    }
}
