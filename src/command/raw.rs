//! Commands that are named at run time. The table gives a known one the keys, flags and block
//! time that its typed twin has.

use std::fmt;
use std::time::Duration;

use smallvec::SmallVec;

use super::layout::{Block, Keys};
use super::request::Words;
use super::table::{UNKNOWN, find};
use super::typed::decoder_for;
use super::{Command, Fanout, Flags, Request, Spec};
use crate::ToArgs;
use crate::convert::{FromReply, ToArg};

/// No command's name is longer. What is, is likelier data, which must stay out of errors.
const LONGEST_NAME: usize = 128;

/// Starts a command by its name, in any case: `cmd("GET")`, `cmd("config get")`.
///
/// ```
/// use keyway::{Value, cmd};
///
/// let query = cmd("MYMOD.QUERY").key("index").arg(10).reply::<Value>();
/// ```
pub fn cmd(name: impl AsRef<str>) -> Cmd {
    Cmd::named(name.as_ref().as_bytes())
}

/// A command put together argument by argument. [`cmd()`] makes one.
///
/// ```
/// let mut add = keyway::cmd("TS.MADD");
/// for (series, value) in [("{room}:heat", 21), ("{room}:damp", 40)] {
///     add = add.key(series).arg("*").arg(value);
/// }
/// ```
#[derive(Clone)]
#[must_use = "a command does nothing until it is given to a client"]
pub struct Cmd(Request);

impl Cmd {
    pub(super) fn named(name: &[u8]) -> Self {
        let mut request = Request::blank(&UNKNOWN);
        let mut words = name_words(name);
        let first = words.next().unwrap_or_default();
        if first.is_empty() || first.len() > LONGEST_NAME || !first.iter().all(u8::is_ascii_graphic)
        {
            request.reject("a command's name is 1 to 128 printable ASCII characters");
            return Self(request);
        }
        let mut upper = SmallVec::<[u8; 32]>::from_slice(first);
        upper.make_ascii_uppercase();
        request.word(upper);
        request.spec = find(first).unwrap_or(&UNKNOWN);
        if let Some(second) = words.next() {
            let nests = request.spec.keys == Keys::Subcommand || request.spec.name.is_empty();
            request.require(
                nests && words.next().is_none(),
                "`cmd` takes a name and at most a subcommand; add each argument with `arg`",
            );
            request.word(second);
        }
        Self(request)
    }

    /// A command that fails with `why` when it is run.
    #[cfg(feature = "redis-protocol")]
    pub(super) fn invalid(why: &'static str) -> Self {
        let mut request = Request::blank(&UNKNOWN);
        request.reject(why);
        Self(request)
    }

    /// Adds one argument.
    #[inline]
    pub fn arg(mut self, arg: impl ToArg) -> Self {
        self.0.arg(arg);
        self
    }

    /// Adds each item of a list as an argument.
    pub fn args(mut self, args: impl ToArgs) -> Self {
        self.0.rest(args);
        self
    }

    /// Adds an argument that is a key, by which the command is routed. For a command that keyway
    /// knows, [`arg`](Self::arg) does as well.
    #[inline]
    pub fn key(mut self, key: impl ToArg) -> Self {
        self.0.key(key);
        self
    }

    /// See [`Command::timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.set_timeout(Some(timeout));
        self
    }

    /// See [`Command::idempotent`].
    pub fn idempotent(mut self) -> Self {
        self.0.flags |= Flags::IDEMPOTENT;
        self
    }

    /// Names the type of the reply, which makes the command fit for a pipeline or a transaction.
    pub fn reply<T: FromReply>(self) -> Command<T> {
        let request = self.into_request();
        let decode = decoder_for(&request);
        Command::new(request, decode)
    }

    pub(crate) fn into_request(self) -> Request {
        let mut request = self.0;
        if request.spec.flags.contains(Flags::UNKNOWN) {
            return request;
        }
        let (mut places, mut words) = (SmallVec::<[_; 12]>::new(), Words::new());
        for place in request.args.refs() {
            places.push(place);
            words.push(request.args.get(place));
        }
        let spec = subcommand(request.spec, &words).unwrap_or(request.spec);
        let mut keys = spec.keys.positions(&words).peekable();
        let needs_primary = spec.keys.needs_primary(&words);
        drop(words);

        request.spec = spec;
        request.flags = spec.flags | (request.flags & Flags::IDEMPOTENT);
        // A caller's key can pick the node for DEBUG OBJECT, but must not narrow what a keyless
        // read has to be fresh for.
        let steerable = spec.fanout == Fanout::One && !spec.flags.contains(Flags::READ_ONLY);
        if keys.peek().is_some() || !steerable {
            request.keys.clear();
            keys.map_while(|at| places.get(at)).for_each(|key| request.keys.push(*key));
        }
        if needs_primary {
            request.on_primary();
        }
        if spec.block != Block::Never {
            request.note_block();
        }
        request
    }
}

/// Shows the name, and no key or value.
impl fmt::Debug for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cmd").field(&self.0.name()).finish()
    }
}

/// The words of a name as people and servers write it: `CONFIG GET`, ` get `, `config|get`.
pub(crate) fn name_words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    name.split(|byte| byte.is_ascii_whitespace() || *byte == b'|').filter(|word| !word.is_empty())
}

fn subcommand(container: &Spec, words: &[&[u8]]) -> Option<&'static Spec> {
    let word = words.get(1).filter(|_| container.keys == Keys::Subcommand)?;
    find(&[container.name.as_bytes(), word.get(..LONGEST_NAME).unwrap_or(word)].join(&b' '))
}
