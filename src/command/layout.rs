//! Finds the keys and the block time among a command's arguments.
//!
//! Malformed arguments give fewer keys and never a panic; it is the server that rejects them.

use std::str::FromStr;
use std::time::Duration;

/// Where a command's keys are. Positions count from its name, and negative ones from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keys {
    None,
    /// The subcommand's row says.
    Subcommand,
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// They follow their number.
    Counted {
        at: u8,
        step: u8,
    },
    /// A destination, then counted sources.
    StoreCounted,
    /// The first half of what follows STREAMS.
    Streams,
    /// The first argument, and that of the last STORE.
    Sort,
    /// The first argument, and that of the last STORE or STOREDIST from `options` on.
    Radius {
        options: u8,
    },
    /// The third argument or, if that is empty, all that follows KEYS.
    Migrate,
    /// The two that follow KEYS.
    StrAlgo,
    /// None, but WITHCURSOR leaves a cursor on the node.
    Aggregate,
}

/// Where a blocking command says how long it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Block {
    Never,
    Seconds(i8),
    Millis(i8),
    /// In milliseconds after BLOCK, if that option is there.
    Streams,
}

/// An option's word, and how many values follow it.
type Valued = (&'static str, usize);

const STREAM_OPTIONS: &[Valued] = &[("GROUP", 2), ("COUNT", 1), ("BLOCK", 1), ("CLAIM", 1)];
const SORT_OPTIONS: &[Valued] = &[("LIMIT", 2), ("BY", 1), ("GET", 1), ("STORE", 1)];
const RADIUS_OPTIONS: &[Valued] = &[("STORE", 1), ("STOREDIST", 1)];
const MIGRATE_OPTIONS: &[Valued] = &[("AUTH", 1), ("AUTH2", 2)];

impl Keys {
    /// The positions of the keys in `words`, ascending.
    pub(super) fn positions(self, words: &[&[u8]]) -> impl Iterator<Item = usize> + use<> {
        let end = words.len();
        let counted = |at: usize, step: usize| {
            let count = words.get(at).and_then(|word| number::<usize>(word)).unwrap_or(0);
            at + 1..count.saturating_mul(step).saturating_add(at + 1)
        };
        let stored = |from, valued, names: &[&str]| {
            let stores = |at: &usize| names.iter().any(|name| is(words[*at], name));
            options(words, from, valued).filter(stores).last().map_or(0..0, |at| at + 1..at + 2)
        };
        let after = |from, valued, name| {
            options(words, from, valued).find(|at| is(words[*at], name)).map(|at| at + 1)
        };
        let (first, rest, step) = match self {
            Self::None | Self::Subcommand | Self::Aggregate => (None, 0..0, 1),
            Self::Range { first, last, step } => {
                (None, first.into()..position(last, end).map_or(0, |last| last + 1), step)
            }
            Self::Counted { at, step } => (None, counted(at.into(), step.into()), step),
            Self::StoreCounted => (Some(1), counted(2, 1), 1),
            Self::Streams => {
                let from = after(1, STREAM_OPTIONS, "STREAMS").unwrap_or(end);
                (None, from..from.midpoint(end), 1)
            }
            Self::Sort => (Some(1), stored(2, SORT_OPTIONS, &["STORE"]), 1),
            Self::Radius { options } => {
                (Some(1), stored(options.into(), RADIUS_OPTIONS, &["STORE", "STOREDIST"]), 1)
            }
            Self::Migrate => match after(6, MIGRATE_OPTIONS, "KEYS") {
                Some(from) => (None, from..end, 1),
                None => (Some(3), 0..0, 1),
            },
            Self::StrAlgo => {
                let from = after(2, &[("STRINGS", 2)], "KEYS").unwrap_or(end);
                (None, from..from + 2, 1)
            }
        };
        first.into_iter().chain(rest.step_by(step.into())).take_while(move |at| *at < end)
    }

    /// Whether the call reads keys that it does not name, or leaves a cursor on its node. Either
    /// way a replica will not do.
    pub(super) fn needs_primary(self, words: &[&[u8]]) -> bool {
        match self {
            Self::Sort => options(words, 2, SORT_OPTIONS)
                .any(|at| is(words[at], "BY") || is(words[at], "GET")),
            Self::Aggregate => words.iter().any(|word| is(word, "WITHCURSOR")),
            _ => false,
        }
    }
}

impl Block {
    /// The position of the block time in `words`, if the call blocks.
    pub(super) fn position(self, words: &[&[u8]]) -> Option<usize> {
        let at = match self {
            Self::Never => None,
            Self::Seconds(at) | Self::Millis(at) => position(at, words.len()),
            Self::Streams => options(words, 1, STREAM_OPTIONS)
                .take_while(|at| !is(words[*at], "STREAMS"))
                .filter(|at| is(words[*at], "BLOCK"))
                .last()
                .map(|at| at + 1),
        };
        at.filter(|at| (1..words.len()).contains(at))
    }

    /// The time that `word` stands for. The server refuses at once what is not a time.
    pub(super) fn parse(self, word: &[u8]) -> Duration {
        let per_second = if matches!(self, Self::Seconds(_)) { 1.0 } else { 1000.0 };
        match number::<f64>(word) {
            Some(0.0) => Duration::MAX,
            Some(time) if time > 0.0 => {
                Duration::try_from_secs_f64(time / per_second).unwrap_or(Duration::MAX)
            }
            _ => Duration::ZERO,
        }
    }

    /// The argument for a wait of `time`. It is zero, which means for ever, only for a time too
    /// long for the server to count.
    pub(super) fn format(self, time: Duration) -> String {
        match (self, whole_millis(time)) {
            (_, None) => "0".to_owned(),
            // Older servers multiply by 1,000 and truncate, which can turn 0.001 into zero.
            (Self::Seconds(_), Some(millis)) => {
                let millis = millis.max(2);
                format!("{}.{:03}", millis / 1000, millis % 1000)
            }
            (_, Some(millis)) => millis.max(1).to_string(),
        }
    }
}

/// `time` in milliseconds, rounded up, if a server can add that to its clock.
pub(super) fn whole_millis(time: Duration) -> Option<i64> {
    i64::try_from(time.as_nanos().div_ceil(1_000_000)).ok().filter(|millis| *millis < i64::MAX / 2)
}

/// The positions of option words, passing over their values, which could spell anything.
fn options<'a>(
    words: &'a [&'a [u8]],
    from: usize,
    valued: &'static [Valued],
) -> impl Iterator<Item = usize> + 'a {
    let mut next = from;
    std::iter::from_fn(move || {
        let (at, word) = (next, words.get(next)?);
        next += 1 + valued.iter().find(|(name, _)| is(word, name)).map_or(0, |(_, count)| *count);
        Some(at)
    })
}

fn position(at: i8, len: usize) -> Option<usize> {
    usize::try_from(at).ok().or_else(|| len.checked_add_signed(at.into()))
}

fn is(word: &[u8], name: &str) -> bool {
    word.eq_ignore_ascii_case(name.as_bytes())
}

fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}
