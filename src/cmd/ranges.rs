//! Rust's ranges as the two bounds that a server takes.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use super::vocabulary::*;

/// The greatest index that an array can have.
const LAST_INDEX: u64 = u64::MAX - 1;

/// A range of strings in byte order: `"a".."b"`, `"a"..`, `..` or a pair of [`Bound`]s.
///
/// ```
/// use keyway::cmd;
///
/// let from_a_to_b = cmd::zrange_by_lex::<String>("names", "a".."c");
/// ```
pub trait LexRange {
    /// The lower and the upper bound.
    fn bounds(&self) -> [Bound<&[u8]>; 2];
}

impl LexRange for RangeFull {
    fn bounds(&self) -> [Bound<&[u8]>; 2] {
        [Bound::Unbounded; 2]
    }
}

macro_rules! lex_ranges {
    ($($range:ty),+) => {$(
        impl<B: AsRef<[u8]>> LexRange for $range {
            fn bounds(&self) -> [Bound<&[u8]>; 2] {
                [self.start_bound(), self.end_bound()].map(|bound: Bound<&B>| bound.map(B::as_ref))
            }
        }
    )+};
}

lex_ranges!(Range<B>, RangeInclusive<B>, RangeFrom<B>, RangeTo<B>, RangeToInclusive<B>);
lex_ranges!((Bound<B>, Bound<B>));

pub(super) fn write_score_range(request: &mut Request, range: impl RangeBounds<f64>) {
    for (bound, open) in [(range.start_bound(), "-inf"), (range.end_bound(), "+inf")] {
        match bound {
            // NaN goes the way of any argument, which refuses it.
            Bound::Excluded(score) if !score.is_nan() => request.word(format!("({score:?}")),
            Bound::Included(score) | Bound::Excluded(score) => request.arg(score),
            Bound::Unbounded => request.word(open),
        }
    }
}

pub(super) fn write_lex_range(request: &mut Request, range: impl LexRange) {
    for (bound, open) in range.bounds().into_iter().zip(["-", "+"]) {
        match bound {
            Bound::Included(text) => request.word([b"[", text].concat()),
            Bound::Excluded(text) => request.word([b"(", text].concat()),
            Bound::Unbounded => request.word(open),
        }
    }
}

/// Writes nothing for an empty range, which a server would read backwards.
pub(super) fn write_index_range(request: &mut Request, range: impl RangeBounds<u64>) {
    let first = match range.start_bound() {
        Bound::Included(first) => Some(*first),
        Bound::Excluded(before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let last = match range.end_bound() {
        Bound::Included(last) => Some(LAST_INDEX.min(*last)),
        Bound::Excluded(after) => after.checked_sub(1),
        Bound::Unbounded => Some(LAST_INDEX),
    };
    if let Some((first, last)) = first.zip(last).filter(|(first, last)| first <= last) {
        request.arg(first);
        request.arg(last);
    }
}
