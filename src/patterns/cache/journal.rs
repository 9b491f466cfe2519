//! What this process knows of its own writes, in bounded memory.
//!
//! A key is *in doubt* from a write that Redis did not confirm until a claim that began later has
//! emptied its entry. A doubt is never forgotten: one that no longer fits spreads to every key of
//! its page, for as long as an entry can live.

use std::hash::BuildHasher;
use std::mem::take;
use std::time::Duration;

use foldhash::fast::RandomState;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::entry::{Mark, Version};

const PAGES: usize = 64;
const PAGE_BYTES: usize = 256 << 10;
/// What a note takes beside its key, with its share of the table.
const NOTE_BYTES: usize = 160;

pub(super) struct Journal {
    pages: Box<[Mutex<Page>]>,
    hasher: RandomState,
}

struct Page {
    notes: LruCache<Box<[u8]>, Note>,
    bytes: usize,
    /// Counts doubts, to order them against claims.
    clock: u64,
    /// The latest doubt that was pushed out, and when it stops mattering.
    spread: Option<(u64, Instant)>,
    /// Whether a doubt has been pushed out since [`Journal::take_overflow`] last asked.
    overflowed: bool,
}

struct Note {
    floor: Mark,
    /// Until when the floor's version counts, so that a wrong one does not bar a key for good.
    expires: Instant,
    doubted: u64,
    cleared: u64,
}

/// What an entry has to be for this process to serve it.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub(super) floor: Mark,
    pub(super) in_doubt: bool,
    clock: u64,
}

impl Journal {
    pub(super) fn new() -> Self {
        let page = |_| Page {
            notes: LruCache::unbounded(),
            bytes: 0,
            clock: 0,
            spread: None,
            overflowed: false,
        };
        Self {
            pages: (0..PAGES).map(page).map(Mutex::new).collect(),
            hasher: RandomState::default(),
        }
    }

    #[inline]
    fn page(&self, key: &[u8]) -> MutexGuard<'_, Page> {
        self.pages[self.hasher.hash_one(key) as usize % PAGES].lock()
    }

    /// Whether an entry is at least as new as this process's writes to it.
    #[inline]
    pub(super) fn accepts(&self, key: &[u8], mark: &Mark) -> bool {
        let page = self.page(key);
        let note = page.notes.peek(key);
        !page.doubts(note)
            && note.is_none_or(|note| {
                mark.stamp >= note.floor.stamp
                    && (mark.version >= note.floor.version || mark.version >= note.version())
            })
    }

    pub(super) fn demand(&self, key: &[u8]) -> Demand {
        let page = self.page(key);
        let note = page.notes.peek(key);
        let floor = note.map(|note| Mark { version: note.version(), ..note.floor });
        Demand { floor: floor.unwrap_or_default(), in_doubt: page.doubts(note), clock: page.clock }
    }

    /// Records the `mark` that answered a claim. One that emptied the entry passes the demand that
    /// it began with, and clears the doubts from before then.
    pub(super) fn confirm(&self, key: &[u8], mark: Mark, emptied: Option<&Demand>, life: Duration) {
        self.page(key).edit(key, mark.version, life, |note| {
            note.floor.stamp = note.floor.stamp.max(mark.stamp);
            note.cleared = note.cleared.max(emptied.map_or(0, |demand| demand.clock));
        });
    }

    /// Records a write of `version` that may not have reached Redis.
    pub(super) fn doubt(&self, key: &[u8], version: Version, life: Duration) {
        let mut page = self.page(key);
        page.clock += 1;
        let now = page.clock;
        page.edit(key, version, life, |note| note.doubted = now);
    }

    /// The keys that are in doubt by name, a page at a time.
    pub(super) fn doubted(&self) -> impl Iterator<Item = Vec<Box<[u8]>>> {
        self.pages.iter().map(|page| {
            let page = page.lock();
            let doubted = page.notes.iter().filter(|(_, note)| note.doubted > note.cleared);
            doubted.map(|(key, _)| key.clone()).collect()
        })
    }

    /// Whether any key in doubt has lost its name since the last call.
    pub(super) fn take_overflow(&self) -> bool {
        self.pages.iter().fold(false, |any, page| any | take(&mut page.lock().overflowed))
    }

    /// Whether [`doubted`](Self::doubted) and [`take_overflow`](Self::take_overflow) have nothing.
    pub(super) fn is_settled(&self) -> bool {
        self.pages.iter().map(Mutex::lock).all(|page| {
            !page.overflowed && page.notes.iter().all(|(_, note)| note.doubted <= note.cleared)
        })
    }
}

impl Note {
    fn version(&self) -> Version {
        if Instant::now() < self.expires { self.floor.version } else { Version::default() }
    }
}

impl Page {
    #[inline]
    fn doubts(&self, note: Option<&Note>) -> bool {
        let (doubted, cleared) = note.map_or((0, 0), |note| (note.doubted, note.cleared));
        doubted > cleared
            || self
                .spread
                .is_some_and(|(doubted, until)| doubted > cleared && Instant::now() < until)
    }

    fn edit(
        &mut self,
        key: &[u8],
        version: Version,
        life: Duration,
        change: impl FnOnce(&mut Note),
    ) {
        let expires = Instant::now() + life;
        let note = self.notes.get_or_insert_mut(key.into(), || {
            self.bytes += key.len() + NOTE_BYTES;
            Note { floor: Mark::default(), expires, doubted: 0, cleared: 0 }
        });
        if version > note.version() {
            (note.floor.version, note.expires) = (version, expires);
        }
        change(note);
        while self.bytes > PAGE_BYTES
            && let Some((key, note)) = self.notes.pop_lru()
        {
            self.bytes -= key.len() + NOTE_BYTES;
            if note.doubted > note.cleared {
                let earlier = self.spread.map_or(0, |(doubted, _)| doubted);
                self.spread = Some((earlier.max(note.doubted), expires));
                self.overflowed = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFE: Duration = Duration::from_secs(3600);

    #[test]
    fn doubts_past_the_limit_take_no_more_memory_and_none_is_forgotten() {
        let journal = Journal::new();
        let keys = || (0..30_000).map(|n| format!("{n:01000}").into_bytes());
        keys().for_each(|key| journal.doubt(&key, Version::default(), LIFE));
        let named: usize = journal.doubted().flatten().map(|key| key.len() + NOTE_BYTES).sum();
        assert!(named <= PAGES * PAGE_BYTES);
        assert_eq!(keys().filter(|key| journal.accepts(key, &Mark::default())).count(), 0);

        let first = keys().next().unwrap();
        journal.confirm(&first, Mark::default(), Some(&journal.demand(&first)), LIFE);
        assert!(journal.accepts(&first, &Mark::default()));
    }

    #[test]
    fn a_claim_does_not_clear_a_doubt_that_arose_after_it_began() {
        let journal = Journal::new();
        let before = journal.demand(b"k");
        journal.doubt(b"k", Version::default(), LIFE);
        journal.confirm(b"k", Mark::default(), Some(&before), LIFE);
        assert!(!journal.accepts(b"k", &Mark::default()));
    }
}
