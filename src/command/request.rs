//! One encoded command with everything that routing needs, fixed when it is built.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Flags, Spec, spec};
use crate::{
    error::Result,
    resp::{ArgRef, Args},
};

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
    pub(crate) timeout: Option<Duration>,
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
