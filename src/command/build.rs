//! The steps that fill a request. None returns an error: the first one is kept as the request's
//! answer, so a command is a plain value until it is awaited.

use std::{
    any::type_name,
    borrow::Cow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{Flags, Request, Spec, layout::whole_millis};
use crate::{
    convert::{FieldWriter, OnNone, ToArg, ToFields, push_arg, push_fields},
    error::{Error, ErrorKind, Result},
    resp::ArgRef,
};

/// A list of keys, fields, members or values: an array, a slice, a collection or an iterator.
///
/// ```
/// use keyway::cmd;
///
/// let one = cmd::del(["a"]);
/// let many = cmd::del((1..=3).map(|id| format!("user:{id}")));
/// ```
#[diagnostic::on_unimplemented(note = "a single item goes in brackets: `[item]`")]
pub trait ToArgs: IntoIterator<Item: ToArg> {}

impl<I: IntoIterator<Item: ToArg>> ToArgs for I {}

/// A byte string is also a list of numbers, so `del(b"id")` would delete "105" and "100".
/// `item` names the type of a list's items, which may be a `u8` behind any number of pointers.
#[inline]
pub(crate) fn refuse_bytes(item: &str) -> Result<()> {
    let why = "a list of u8 is ambiguous: put a byte string in brackets, or widen the numbers";
    if is_byte(item) { Err(Error::new(ErrorKind::Usage, why)) } else { Ok(()) }
}

#[inline]
fn is_byte(item: &str) -> bool {
    // The pointers through which `ToArg` is implemented, and a lifetime's place among them.
    const POINTERS: [&str; 7] = ["", "mut", "'_", "Box", "Rc", "Arc", "Cow"];
    item.trim_end_matches('>').strip_suffix("u8").is_some_and(|wrappers| {
        let mut paths = wrappers.split(['&', '<', ',', ' ']);
        paths.all(|path| POINTERS.contains(&path.rsplit("::").next().unwrap_or(path)))
    })
}

/// Options that decide the same thing. Of most groups, a call takes at most one.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    Expiry,
    Condition,
    FieldCondition,
    Comparison,
    Count,
    Range,
    Order,
    Shape,
    Mode,
    Trim,
    Id,
    Block,
    Overflow,
}

impl Group {
    fn name(self) -> &'static str {
        match self {
            Self::Expiry => "expiry",
            Self::Condition => "condition",
            Self::FieldCondition => "of `fnx` and `fxx`",
            Self::Comparison => "of `nx`, `gt` and `lt`",
            Self::Count => "count or limit",
            Self::Range => "range",
            Self::Order => "order",
            Self::Shape => "option that changes its reply",
            Self::Mode => "mode",
            Self::Trim => "rule for trimming",
            Self::Id => "way to choose or deduplicate the id",
            Self::Block => "block time",
            Self::Overflow => "rule for overflow",
        }
    }
}

impl Request {
    #[inline]
    pub(crate) fn word(&mut self, word: impl AsRef<[u8]>) {
        self.args.push(word.as_ref());
    }

    /// Adds an argument and says where it lies, unless it cannot be encoded.
    #[inline]
    pub(crate) fn push(&mut self, arg: impl ToArg) -> Option<ArgRef> {
        push_arg(&mut self.args, &arg).map_err(|error| self.fail(error)).ok()
    }

    #[inline]
    pub(crate) fn arg(&mut self, arg: impl ToArg) {
        self.push(arg);
    }

    #[inline]
    pub(crate) fn key(&mut self, key: impl ToArg) {
        if let Some(key) = self.push(key) {
            self.keys.push(key);
        }
    }

    /// An option's word and its value.
    #[inline]
    pub(crate) fn named(&mut self, word: &str, value: impl ToArg) {
        self.word(word);
        self.arg(value);
    }

    /// A count that a server would take for "no limit", or refuse, if it were zero.
    pub(crate) fn positive(&mut self, word: &str, count: usize) {
        self.require(count > 0, "the count must be at least 1");
        self.named(word, count);
    }

    /// Writes each item of a list that must not be empty.
    #[inline]
    pub(crate) fn each<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        let before = self.args.len();
        items.into_iter().for_each(|item| write(self, item));
        if self.args.len() == before {
            self.note_empty();
        }
    }

    pub(crate) fn list<L: ToArgs>(&mut self, args: L) {
        self.refuse_bytes(type_name::<L::Item>());
        self.each(args, Self::arg);
    }

    /// A list that may be empty.
    pub(crate) fn rest<L: ToArgs>(&mut self, args: L) {
        self.refuse_bytes(type_name::<L::Item>());
        args.into_iter().for_each(|arg| self.arg(arg));
    }

    pub(crate) fn key_list<L: ToArgs>(&mut self, keys: L) {
        self.refuse_bytes(type_name::<L::Item>());
        self.each(keys, Self::key);
    }

    /// A list of keys that may be empty.
    pub(crate) fn any_keys<L: ToArgs>(&mut self, keys: L) {
        self.refuse_bytes(type_name::<L::Item>());
        keys.into_iter().for_each(|key| self.key(key));
    }

    #[inline]
    pub(crate) fn refuse_bytes(&mut self, item: &str) {
        if let Err(error) = refuse_bytes(item) {
            self.fail(error);
        }
    }

    /// Writes any number of pairs, and counts them.
    pub(crate) fn any_fields(
        &mut self,
        on_none: OnNone,
        write: impl FnOnce(&mut FieldWriter<'_>) -> Result<()>,
    ) -> Option<usize> {
        push_fields(&mut self.args, on_none, write).map_err(|error| self.fail(error)).ok()
    }

    /// Writes pairs of which there must be some.
    pub(crate) fn fields(
        &mut self,
        on_none: OnNone,
        write: impl FnOnce(&mut FieldWriter<'_>) -> Result<()>,
    ) {
        if self.any_fields(on_none, write) == Some(0) {
            self.note_empty();
        }
    }

    pub(crate) fn pairs<S>(&mut self, pairs: impl ToFields<S>) {
        self.fields(OnNone::Refuse, |out| pairs.write_fields(out));
    }

    pub(crate) fn key_pairs<S>(&mut self, pairs: impl ToFields<S>) {
        let from = self.args.len();
        self.pairs(pairs);
        self.mark_keys((from..self.args.len()).step_by(2));
    }

    /// Writes a list by way of `write`, preceded by the number of its items. Each of them takes
    /// `step` arguments.
    pub(crate) fn counted<L>(&mut self, step: usize, write: impl FnOnce(&mut Self, L), list: L) {
        let from = self.args.len();
        write(self, list);
        self.arg((self.args.len() - from) / step);
        self.hoist(1, from);
    }

    /// A word such as FIELDS, the length of a list, and the list.
    pub(crate) fn named_list(&mut self, word: &str, list: impl ToArgs) {
        self.word(word);
        self.counted(1, Self::list, list);
    }

    pub(crate) fn counted_keys(&mut self, keys: impl ToArgs) {
        self.counted(1, Self::key_list, keys);
    }

    /// The reply to give without asking a server if the list was empty.
    #[inline]
    pub(crate) fn or(&mut self, frame: &'static str) {
        if let Some(extras) = self.extras.as_mut().filter(|extras| extras.empty) {
            extras.local_reply = Some(Ok(Bytes::from_static(frame.as_bytes())));
        }
    }

    /// The command to send, with the other arguments, if the list was empty.
    #[inline]
    pub(crate) fn or_send(&mut self, spec: &'static Spec) {
        if self.extras.take_if(|extras| extras.empty).is_some() {
            self.replace(0, spec.name.as_bytes());
        }
    }

    /// A time in milliseconds, rounded up so that a short one is not zero.
    pub(crate) fn millis(&mut self, time: Duration) {
        match whole_millis(time) {
            Some(millis) => self.arg(millis),
            None => self.reject("the time is too long for a server to count"),
        }
    }

    /// A time in seconds, rounded up.
    pub(crate) fn seconds(&mut self, time: Duration) {
        self.arg(time.as_nanos().div_ceil(1_000_000_000));
    }

    /// A moment in Unix milliseconds. Servers refuse zero, and 1 is as far in the past.
    pub(crate) fn moment(&mut self, moment: SystemTime) {
        let since = moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.millis(since.max(Duration::from_millis(1)));
    }

    /// The block time, in the command's own unit.
    pub(crate) fn wait(&mut self, time: Duration) {
        let word = self.spec.block.format(time);
        self.extras().block = Some(self.spec.block.parse(word.as_bytes()));
        self.word(word);
    }

    /// Lets an EVALSHA fall back on `source`.
    pub(crate) fn carry(&mut self, source: &Arc<str>) {
        self.extras().source = Some(Arc::clone(source));
    }

    /// Keeps a read off replicas and out of caches.
    pub(crate) fn on_primary(&mut self) {
        self.flags.remove(Flags::READ_ONLY | Flags::DETERMINISTIC);
    }

    /// Says that options go here rather than at the end.
    #[inline]
    pub(crate) fn options(&mut self) {
        self.options_at = self.args.len() as u32;
    }

    /// Moves the option that starts at `from` to where options go.
    #[inline]
    pub(crate) fn place_option(&mut self, from: usize) {
        let count = self.args.len() - from;
        if self.options_at != 0 && count != 0 {
            self.hoist(count, self.options_at as usize);
            self.options_at += count as u32;
        }
    }

    #[inline]
    pub(crate) fn once(&mut self, group: Group) {
        if self.has(group) {
            self.reject(format!("a call takes only one {}", group.name()));
        }
        self.note(group);
    }

    /// Records that an option of `group` was given.
    #[inline]
    pub(crate) fn note(&mut self, group: Group) {
        self.groups |= 1 << group as u16;
    }

    #[inline]
    pub(crate) fn has(&self, group: Group) -> bool {
        self.groups & 1 << group as u16 != 0
    }

    #[inline]
    pub(crate) fn require(&mut self, holds: bool, otherwise: &'static str) {
        if !holds {
            self.reject(otherwise);
        }
    }

    #[cold]
    pub(crate) fn reject(&mut self, why: impl Into<Cow<'static, str>>) {
        self.fail(Error::new(ErrorKind::Usage, why));
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        let error = match self.spec.name {
            "" => error,
            name => error.with_command(name),
        };
        let extras = self.extras();
        if extras.local_reply.is_none() || std::mem::take(&mut extras.empty) {
            extras.local_reply = Some(Err(error));
        }
    }

    #[cold]
    fn note_empty(&mut self) {
        if self.local_reply().is_none() {
            self.reject("the list or range is empty, and this command needs at least one item");
            self.extras().empty = true;
        }
    }
}
