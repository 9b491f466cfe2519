//! Streams: adding, reading and trimming. An entry's fields are read as any `F` that a hash can be.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::str::FromStr;

use super::vocabulary::*;
use super::{XAckDelOptions, XReadGroupOptions};
use crate::error::ErrorKind;

kinds! {
    XAddOptions: xadd,
    XRangeOptions: xrange,
    XReadOptions: xread,
    XTrimOptions: xtrim,
    XDelExOptions: xdelex,
    XSetIdOptions: xsetid,
    XCfgSetOptions: xcfgset,
}

commands! {
    /// Adds an entry, and gives its id.
    fn xadd[S](key: impl ToArg, fields: impl ToFields<S>) -> StreamId, XAddOptions
        = "XADD".key(key).options().word("*").fields(OnNone::Omit, |out| fields.write_fields(out));
    /// The number of entries.
    fn xlen(key: impl ToArg) -> u64 = "XLEN".key(key);
    /// The entries whose ids are in `ids`, oldest first.
    fn xrange<F>(key: impl ToArg, ids: impl RangeBounds<StreamId>)
        -> Vec<StreamEntry<F>>, XRangeOptions
        = "XRANGE".key(key).with(write_id_range, ids);
    /// The entries whose ids are in `ids`, newest first. The range still runs from old to new.
    fn xrevrange<F>(key: impl ToArg, ids: impl RangeBounds<StreamId>)
        -> Vec<StreamEntry<F>>, XRangeOptions
        = "XREVRANGE".key(key).with(write_id_range, ids).swap_bounds();
    /// The entries after a position in each stream, by key. A stream that has none is left out.
    fn xread<K, F>(streams: impl IntoIterator<Item = (impl ToArg, impl Into<StreamPosition>)>)
        -> Vec<(K, Vec<StreamEntry<F>>)>, XReadOptions
        = "XREAD".options().with(write_streams, streams.into_iter().map(|(key, at)| (key, at.into())));
    /// Deletes entries, and gives the number that existed.
    fn xdel(key: impl ToArg, ids: impl ToArgs) -> u64 = "XDEL".key(key).list(ids).or(ZERO);
    /// Deletes entries, with a say over the groups that refer to them. Redis 8.2.
    fn xdelex(key: impl ToArg, ids: impl ToArgs) -> Vec<Deletion>, XDelExOptions
        = "XDELEX".key(key).options().named_list("IDS", ids).or(EMPTY);
    /// Deletes the oldest entries, and gives their number.
    fn xtrim(key: impl ToArg, trim: Trim) -> u64, XTrimOptions = "XTRIM".key(key).with(write_trim, trim);
    /// Sets the id after which new entries must come.
    fn xsetid(key: impl ToArg, last: StreamId) -> (), XSetIdOptions = "XSETID".key(key).arg(last);
    /// Sets how much the stream remembers for `deduplicate`, and forgets what it has. Redis 8.6.
    fn xcfgset(key: impl ToArg) -> (), XCfgSetOptions = "XCFGSET".key(key);
}

options! {
    impl[R] R, [XAddOptions] {
        /// Gives the entry this id, which must be greater than any before it.
        fn id(id: StreamId) = .with(write_entry_id, id);
        /// Gives the entry the next id of this millisecond. Redis 7.
        fn id_millis(millis: u64) = .with(write_entry_id, format_args!("{millis}-*"));
        /// Trims the stream afterwards.
        fn trim(trim: Trim) = .once(Group::Trim).with(write_trim, trim);
        /// If `producer` has lately added this `message`, gives that entry's id instead. Redis 8.6.
        fn deduplicate(producer: impl ToArg, message: impl ToArg)
            = .once(Group::Id).named("IDMP", producer).arg(message);
        /// Like `deduplicate`, and tells messages apart by their fields. Redis 8.6.
        fn deduplicate_by_content(producer: impl ToArg)
            = .once(Group::Id).named("IDMPAUTO", producer);
    }
    impl[] StreamId, [XAddOptions] {
        /// Replies `None` rather than create the stream.
        fn no_create() -> Option<StreamId> = .word("NOMKSTREAM");
    }
    impl[R] R, [XAddOptions, XTrimOptions, XDelExOptions, XAckDelOptions] {
        /// What to do about groups that refer to a deleted entry. Redis 8.2.
        fn references(references: References) = .once(Group::Mode).arg(references);
    }
    impl[R] R, [XRangeOptions] {
        /// Gives at most `count` entries.
        fn count(count: usize) = .once(Group::Count).positive("COUNT", count);
    }
    impl[R] R, [XReadOptions, XReadGroupOptions] {
        /// Gives at most `count` entries of each stream.
        fn count(count: usize) = .once(Group::Count).positive("COUNT", count);
        /// Waits up to `wait` if there is nothing to give.
        fn block(wait: Duration) = .once(Group::Block).word("BLOCK").wait(wait);
    }
    impl[] (), [XSetIdOptions] {
        /// Also sets the count of all entries ever added. Redis 7.
        fn entries_added(count: u64) = .named("ENTRIESADDED", count);
        /// Also sets the greatest id that has been deleted. Redis 7.
        fn max_deleted_id(id: StreamId) = .named("MAXDELETEDID", id);
    }
    impl[] (), [XCfgSetOptions] {
        /// Remembers a message for `time`, rounded up to seconds.
        fn remember_for(time: Duration) = .word("IDMP-DURATION").seconds(time);
        /// Remembers at most `count` messages of each producer.
        fn remember_at_most(count: usize) = .named("IDMP-MAXSIZE", count);
    }
}

/// The id of a stream entry. Its text is `millis-sequence`.
///
/// ```
/// use keyway::cmd::StreamId;
///
/// assert_eq!("1700000000000-2".parse::<StreamId>()?, StreamId::new(1_700_000_000_000, 2));
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    /// Unix milliseconds, if the server chose the id.
    pub millis: u64,
    /// Tells apart the entries of one millisecond.
    pub sequence: u64,
}

impl StreamId {
    /// `0-0`, which comes before every entry.
    pub const ZERO: Self = Self::new(0, 0);

    /// The id `millis-sequence`.
    pub const fn new(millis: u64, sequence: u64) -> Self {
        Self { millis, sequence }
    }

    fn parse(text: &str) -> Option<Self> {
        let (millis, sequence) = text.split_once('-').unwrap_or((text, "0"));
        Some(Self::new(millis.parse().ok()?, sequence.parse().ok()?))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}

/// A lone number has sequence 0.
impl FromStr for StreamId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.trim()).ok_or_else(|| {
            Error::new(ErrorKind::Usage, "a stream id is two whole numbers joined by `-`")
        })
    }
}

impl ToArg for StreamId {
    fn write_arg(&self, out: ArgWriter<'_>) {
        out.display(self);
    }
}

impl FromReply for StreamId {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let id = str::from_utf8(reply.bytes()?).ok().and_then(Self::parse);
        id.ok_or_else(|| Error::mismatch("StreamId", "another string"))
    }
}

rows! {
    /// One entry of a stream. See [`xrange`](fn@xrange).
    struct StreamEntry<F> {
        /// Its id.
        id: StreamId,
        /// Its fields and their values.
        fields: F,
    }
}

/// The place in a stream from which reading goes on. A [`StreamId`] converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StreamPosition {
    /// After this id. [`StreamId::ZERO`] is the start.
    After(StreamId),
    /// After whatever is newest when the server runs the command. Use it once and go on from the
    /// last id read, or the entries added between calls are missed.
    End,
    /// Just before the newest entry. Only for `xread`. Redis 7.4.
    LastEntry,
}

impl From<StreamId> for StreamPosition {
    fn from(id: StreamId) -> Self {
        Self::After(id)
    }
}

impl ToArg for StreamPosition {
    fn write_arg(&self, out: ArgWriter<'_>) {
        match self {
            Self::After(id) => id.write_arg(out),
            Self::End => out.bytes(b"$"),
            Self::LastEntry => out.bytes(b"+"),
        }
    }
}

/// Which of a stream's entries to keep.
///
/// ```
/// use keyway::cmd::{self, Trim};
///
/// let add = cmd::xadd("events", [("kind", "login")]).trim(Trim::max_len(10_000).approximately());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trim {
    keep: Keep,
    approximate: bool,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Keep {
    Newest(u64),
    From(StreamId),
}

impl Trim {
    /// Keeps the newest `len` entries.
    pub const fn max_len(len: u64) -> Self {
        Self { keep: Keep::Newest(len), approximate: false, limit: None }
    }

    /// Keeps the entries from `id` on.
    pub const fn min_id(id: StreamId) -> Self {
        Self { keep: Keep::From(id), approximate: false, limit: None }
    }

    /// May keep some more, which is much cheaper.
    #[must_use]
    pub const fn approximately(self) -> Self {
        Self { approximate: true, ..self }
    }

    /// Deletes at most `count` entries in one call, and so is approximate.
    #[must_use]
    pub const fn limit(self, count: usize) -> Self {
        Self { limit: Some(count), ..self.approximately() }
    }
}

words! {
    /// What deleting an entry does about the groups that refer to it. See [`xdelex`](fn@xdelex).
    enum References {
        /// It stays in their pending lists. This is the default.
        Keep = "KEEPREF",
        /// It leaves their pending lists.
        Delete = "DELREF",
        /// It is deleted only if every group has acknowledged it.
        Acknowledged = "ACKED",
    }
}

/// What became of one entry that was to be deleted. See [`xdelex`](fn@xdelex).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Deletion {
    /// There is no such entry.
    Missing,
    /// It was deleted.
    Deleted,
    /// A group has yet to read or acknowledge that id, so nothing was deleted.
    Kept,
}

impl FromReply for Deletion {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        match reply.read::<i64>()? {
            -1 => Ok(Self::Missing),
            1 => Ok(Self::Deleted),
            2 => Ok(Self::Kept),
            _ => Err(Error::mismatch("Deletion", "another integer")),
        }
    }
}

/// Writes STREAMS, every key, and then every position.
pub(super) fn write_streams(
    request: &mut Request,
    streams: impl IntoIterator<Item = (impl ToArg, impl ToArg)>,
) {
    let (keys, positions): (Vec<_>, Vec<_>) = streams.into_iter().unzip();
    request.word("STREAMS");
    request.key_list(keys);
    request.rest(positions);
}

/// Replaces XADD's `*`, which is the first argument after the options.
fn write_entry_id(request: &mut Request, id: impl ToArg) {
    request.once(Group::Id);
    request.arg(id);
    request.overwrite(request.options_at as usize);
}

fn write_trim(request: &mut Request, trim: Trim) {
    let precision = if trim.approximate { "~" } else { "=" };
    let (by, threshold): (_, &dyn ToArg) = match &trim.keep {
        Keep::Newest(len) => ("MAXLEN", len),
        Keep::From(id) => ("MINID", id),
    };
    request.named(by, precision);
    request.arg(threshold);
    if let Some(limit) = trim.limit {
        request.positive("LIMIT", limit);
    }
}

pub(super) fn write_id_range(request: &mut Request, range: impl RangeBounds<StreamId>) {
    for (bound, open) in [(range.start_bound(), "-"), (range.end_bound(), "+")] {
        match bound {
            Bound::Included(id) => request.arg(id),
            Bound::Excluded(id) => request.word(format!("({id}")),
            Bound::Unbounded => request.word(open),
        }
    }
}
