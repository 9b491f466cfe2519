//! Remembers which reads have had large replies, so that the next can keep out of small calls' way.
//!
//! A wrong guess costs time and nothing else.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;

use crate::command::Request;
use crate::connection::LARGE_TRANSFER;

const CELLS: usize = 4096;

/// A cell has part of a hash, and in these bits how many large replies have come in a row.
const COUNT: u32 = 3;

/// It takes no memory and no time until the first large reply.
#[derive(Default)]
pub(crate) struct ReplySizes(OnceLock<Box<[AtomicU32]>>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Forecast {
    Small,
    /// Calls like it have had large replies, but too few to go by.
    Unsure,
    Large,
}

/// What stands for a batch of so many `commands`, each with the replies in a row that it takes to be
/// believed: the very command, and all that have its name and the start of its key.
fn likenesses(first: &Request, commands: usize) -> [(u64, u32); 2] {
    let (hasher, name) = (FixedState::default(), first.spec.name);
    let key = first.keys().next().unwrap_or_default();
    let end = key.iter().position(u8::is_ascii_digit).unwrap_or(key.len());
    let prefix = &key[..key[..end].iter().rposition(|byte| *byte == b':').unwrap_or(end)];
    let kind = hasher.hash_one((name, prefix, commands.ilog2()));
    [(hasher.hash_one((first.args.flat(), commands)), 1), (kind, COUNT)]
}

/// The cell for `hash`, what it holds for that hash with a count of zero, and its count.
fn look_up(cells: &[AtomicU32], hash: u64) -> (&AtomicU32, u32, u32) {
    let (cell, tag) = (&cells[hash as usize % CELLS], (hash >> 32) as u32 & !COUNT);
    (cell, tag, Some(cell.load(Relaxed) ^ tag).filter(|count| *count <= COUNT).unwrap_or(0))
}

impl ReplySizes {
    /// For a batch of so many `commands`, of this `size` in all, that starts with `first`.
    #[inline]
    pub(super) fn forecast(&self, first: &Request, commands: usize, size: usize) -> Forecast {
        match self.0.get() {
            _ if size >= LARGE_TRANSFER => Forecast::Large,
            Some(cells) if !first.flags.has_effect() => Self::recall(cells, first, commands),
            _ => Forecast::Small,
        }
    }

    fn recall(cells: &[AtomicU32], first: &Request, commands: usize) -> Forecast {
        let counts =
            likenesses(first, commands).map(|(hash, enough)| (look_up(cells, hash).2, enough));
        match counts {
            _ if counts.iter().any(|(count, enough)| count >= enough) => Forecast::Large,
            [(0, _), (0, _)] => Forecast::Small,
            _ => Forecast::Unsure,
        }
    }

    /// Notes the `size` of the replies to such a batch.
    #[inline]
    pub(super) fn note(&self, first: &Request, commands: usize, forecast: Forecast, size: usize) {
        if (size >= LARGE_TRANSFER || forecast != Forecast::Small) && !first.flags.has_effect() {
            self.record(first, commands, size >= LARGE_TRANSFER);
        }
    }

    #[cold]
    fn record(&self, first: &Request, commands: usize, is_large: bool) {
        let cells = self.0.get_or_init(|| (0..CELLS).map(|_| AtomicU32::new(0)).collect());
        for (hash, _) in likenesses(first, commands) {
            match look_up(cells, hash) {
                (cell, tag, count) if is_large => cell.store(tag | COUNT.min(count + 1), Relaxed),
                (cell, _, 1..) => cell.store(0, Relaxed),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cmd;

    #[test]
    fn a_key_is_known_after_one_large_reply_and_its_likes_after_three_in_a_row() {
        let (sizes, get) = (ReplySizes::default(), |key: &str| cmd::get::<u8>(key).request);
        let is_large = |key| sizes.forecast(&get(key), 1, 0) == Forecast::Large;
        let answer = |key, size| sizes.note(&get(key), 1, sizes.forecast(&get(key), 1, 0), size);
        answer("video:1", LARGE_TRANSFER);
        assert!(is_large("video:1") && !is_large("video:2"));
        ["video:2", "video:b3"].into_iter().for_each(|key| answer(key, LARGE_TRANSFER));
        assert!(is_large("video:4") && !is_large("user:4"));
        answer("video:1", 100);
        assert!(!is_large("video:1") && !is_large("video:4") && is_large("video:2"));
    }
}
