//! One encoded command with everything that routing needs, fixed when it is built.

use std::any::type_name;
use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use smallvec::SmallVec;

use super::group::Group;
use super::layout::whole_millis;
use super::{Flags, Spec, spec};
use crate::convert::{OnNone, push_arg, push_fields, refuse_bytes};
use crate::error::Result;
use crate::resp::{ArgRef, Args};
use crate::{Error, ErrorKind, FieldWriter, ToArg, ToArgs, ToFields};

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) spec: &'static Spec,
    /// The spec's flags, adjusted for this call.
    pub(crate) flags: Flags,
    pub(crate) args: Args,
    /// In the order of `args`.
    pub(crate) keys: SmallVec<[ArgRef; 1]>,
    /// What few commands have. Its absence lets a request take the shortest path.
    pub(crate) extras: Option<Box<Extras>>,
    /// In nanoseconds plus one, which keeps a request small enough to move quickly.
    pub(super) timeout: Option<NonZeroU64>,
    /// The position at which options go, or 0 for the end.
    pub(crate) options_at: u32,
    /// One bit for each group of options that has been used.
    pub(super) groups: u16,
}

#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub(super) local_reply: Option<Result<Bytes>>,
    /// Whether `local_reply` is there only because a list was empty.
    pub(super) empty: bool,
    pub(super) block: Option<Duration>,
    /// The text behind the digest of an EVALSHA.
    pub(super) source: Option<Arc<str>>,
}

/// A request's arguments as slices, for the code that has to look among them.
pub(super) type Words<'a> = SmallVec<[&'a [u8]; 12]>;

impl Request {
    /// A request that holds the name of `spec`.
    #[inline]
    pub(crate) fn new(spec: &'static Spec) -> Self {
        Self::with_name(spec, spec.name)
    }

    /// Given the name as a literal, the compiler encodes it.
    #[inline(always)]
    pub(crate) fn with_name(spec: &'static Spec, name: &str) -> Self {
        let mut request = Self::blank(spec);
        let name = name.as_bytes();
        match name.iter().position(|byte| *byte == b' ') {
            None => _ = request.args.push(name),
            Some(space) => {
                request.word(&name[..space]);
                request.word(&name[space + 1..]);
            }
        }
        request
    }

    #[inline]
    pub(super) fn blank(spec: &'static Spec) -> Self {
        Self {
            spec,
            flags: spec.flags,
            args: Args::default(),
            keys: SmallVec::new(),
            extras: None,
            timeout: None,
            options_at: 0,
            groups: 0,
        }
    }

    /// The same command without its arguments.
    pub(crate) fn name_only(&self) -> Self {
        let words = self.spec.name.split(' ').count();
        Self {
            flags: self.flags,
            timeout: self.timeout,
            args: Args::of(self.args.iter().take(words)),
            ..Self::blank(self.spec)
        }
    }

    /// The name in upper case, for errors and spans. It never holds an argument.
    pub(crate) fn name(&self) -> Cow<'_, str> {
        match self.spec.name {
            "" => String::from_utf8_lossy(self.args.iter().next().unwrap_or_default()),
            name => name.into(),
        }
    }

    #[inline]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|key| self.args.get(*key))
    }

    #[inline]
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.timeout.map(|nanos| Duration::from_nanos(nanos.get() - 1))
    }

    #[inline]
    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        self.timeout = timeout.map(|time| NonZeroU64::MIN.saturating_add(nanos(time)));
    }

    /// The answer, if no server is needed: the error for a bad argument, or the natural reply to
    /// an empty list.
    #[inline]
    pub(crate) fn local_reply(&self) -> Option<&Result<Bytes>> {
        self.extras.as_ref()?.local_reply.as_ref()
    }

    /// How long the server may hold the call, if it blocks. [`Duration::MAX`] is for ever.
    #[inline]
    pub(crate) fn block(&self) -> Option<Duration> {
        self.extras.as_ref()?.block
    }

    /// Makes a reissued call wait only for the time that is `left`, and never for ever by mistake.
    pub(crate) fn shorten_block(&mut self, left: Duration) {
        let at = self.spec.block.position(&self.words());
        if let Some(at) = at
            && self.block().is_some_and(|block| left < block && block < Duration::MAX)
        {
            self.replace(at, self.spec.block.format(left).as_bytes());
            self.note_block();
        }
    }

    /// The Lua text of an EVAL, or of an EVALSHA that came from a `Script`.
    pub(crate) fn script_source(&self) -> Option<&[u8]> {
        match self.spec.name {
            "EVAL" | "EVAL_RO" => self.args.iter().nth(1),
            _ => self.extras.as_ref()?.source.as_deref().map(str::as_bytes),
        }
    }

    /// The digest of an EVALSHA that [`inline_script`](Self::inline_script) can rewrite.
    #[inline]
    pub(crate) fn script_sha(&self) -> Option<&[u8]> {
        self.extras.as_ref()?.source.as_ref()?;
        self.args.iter().nth(1)
    }

    /// Turns an EVALSHA that carries its source into an EVAL; false if this is no such call.
    pub(crate) fn inline_script(&mut self) -> bool {
        let Some(source) = self.extras.as_mut().and_then(|extras| extras.source.take()) else {
            return false;
        };
        self.spec = if self.spec.name == "EVALSHA" { spec!("EVAL") } else { spec!("EVAL_RO") };
        self.replace(0, self.spec.name.as_bytes());
        self.replace(1, source.as_bytes());
        true
    }

    /// Whether it is a read-only call of a script whose source is at hand.
    pub(crate) fn has_plain_eval(&self) -> bool {
        matches!(self.spec.name, "EVAL_RO" | "EVALSHA_RO") && self.script_source().is_some()
    }

    /// Turns such a call into an EVAL with the same flags.
    pub(crate) fn use_plain_eval(&mut self) {
        if self.has_plain_eval() {
            self.inline_script();
            self.spec = spec!("EVAL");
            self.replace(0, b"EVAL");
        }
    }

    pub(super) fn words(&self) -> Words<'_> {
        self.args.iter().collect()
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Reads the block time from the arguments.
    pub(crate) fn note_block(&mut self) {
        let (rule, words) = (self.spec.block, self.words());
        let block = rule.position(&words).map(|at| rule.parse(words[at]));
        drop(words);
        if block.is_some() {
            self.extras().block = block;
        }
    }

    /// Takes the keys from the given positions, which ascend.
    pub(super) fn mark_keys(&mut self, positions: impl Iterator<Item = usize>) {
        let mut args = self.args.refs().enumerate();
        let keys = positions.map_while(|wanted| args.find(|(at, _)| *at == wanted));
        self.keys = keys.map(|(_, key)| key).collect();
    }

    /// Puts `word` in the place of the argument at `at`.
    pub(crate) fn replace(&mut self, at: usize, word: &[u8]) {
        self.word(word);
        self.overwrite(at);
    }

    /// Moves the last argument into the place of the one at `at`.
    pub(crate) fn overwrite(&mut self, at: usize) {
        self.rearrange(&|order| _ = order.swap_remove(at));
    }

    /// Moves the last `count` arguments to position `at`.
    pub(crate) fn hoist(&mut self, count: usize, at: usize) {
        self.rearrange(&|order| order[at..].rotate_right(count));
    }

    /// Exchanges the two arguments that follow the keys.
    pub(crate) fn swap_bounds(&mut self) {
        let at = self.keys.len() + 1;
        self.rearrange(&|order| order.swap(at, at + 1));
    }

    /// Encodes the arguments again in a new order, which must keep the keys in theirs.
    fn rearrange(&mut self, change: &dyn Fn(&mut SmallVec<[ArgRef; 12]>)) {
        // Such a request is never sent, and may lack an argument that failed to encode.
        if self.local_reply().is_some() {
            return;
        }
        let mut order = self.args.refs().collect();
        change(&mut order);
        let old = std::mem::take(&mut self.args);
        let mut keys = self.keys.iter_mut().peekable();
        for arg in &order {
            let place = self.args.push_from(&old, *arg);
            if let Some(key) = keys.next_if(|key| **key == *arg) {
                *key = place;
            }
        }
    }
}

// The steps that fill a request. None returns an error: the first one is kept as the request's local
// reply, so a command is a plain value until it is awaited.
impl Request {
    /// A step that one group of commands defines for itself.
    #[inline]
    pub(crate) fn with<T>(&mut self, write: impl FnOnce(&mut Self, T), value: T) {
        write(self, value);
    }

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
