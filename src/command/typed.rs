//! A request together with the way to read its reply.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use super::{Flags, Request};
use crate::convert::FromReply;
use crate::error::Result;
use crate::resp::{Reader, TimeUnit};

/// Reads one reply.
pub(crate) type Decode<R> = fn(&mut Reader<'_>) -> Result<R>;

/// The way to read the reply to `request` as a `T`.
#[inline]
pub(super) fn decoder_for<T: FromReply>(request: &Request) -> Decode<T> {
    match TimeUnit::of(request.spec.name) {
        None => T::from_reply,
        Some(TimeUnit::Seconds) => |reply| reply.read_in(TimeUnit::Seconds),
        Some(TimeUnit::Millis) => |reply| reply.read_in(TimeUnit::Millis),
        Some(TimeUnit::UnixSeconds) => |reply| reply.read_in(TimeUnit::UnixSeconds),
        Some(TimeUnit::UnixMillis) => |reply| reply.read_in(TimeUnit::UnixMillis),
    }
}

/// A command whose reply is an `R`. Nothing is sent until it is awaited or given to a client.
///
/// `Kind` selects the option methods that apply. `On` is the client for a command that came from
/// one, such as `redis.get(..)`, and `()` for one from [`cmd`](mod@crate::cmd).
///
/// ```
/// use std::time::Duration;
/// use keyway::{Command, cmd};
///
/// let claim: Command<bool, _> = cmd::set("job:7", "mine").nx().ttl(Duration::from_secs(30));
/// let claim = claim.timeout(Duration::from_millis(200));
/// ```
#[must_use = "a command does nothing until it is awaited or given to a client"]
pub struct Command<R, Kind = Plain, On = ()> {
    pub(crate) request: Request,
    pub(crate) decode: Decode<R>,
    pub(crate) on: On,
    kind: PhantomData<fn() -> Kind>,
}

/// The kind of a [`Command`] that has no options of its own.
///
/// ```
/// use keyway::{Command, cmd::{self, Plain}};
///
/// let mixed: Vec<Command<(), Plain>> = vec![cmd::set("a", 1).plain(), cmd::ping()];
/// ```
#[derive(Debug)]
pub enum Plain {}

impl<R, Kind> Command<R, Kind> {
    #[inline]
    pub(crate) fn new(request: Request, decode: Decode<R>) -> Self {
        Self { request, decode, on: (), kind: PhantomData }
    }

    #[inline]
    pub(crate) fn on<On>(self, on: On) -> Command<R, Kind, On> {
        Command { request: self.request, decode: self.decode, on, kind: PhantomData }
    }
}

impl<R, Kind, On> Command<R, Kind, On> {
    /// Replaces the client's deadline for this call, retries included. A blocking command's block
    /// time is added to it.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.set_timeout(Some(timeout));
        self
    }

    /// Declares that running twice does no harm, so the command is sent again when a lost
    /// connection leaves its outcome unknown.
    #[inline]
    pub fn idempotent(mut self) -> Self {
        self.request.flags |= Flags::IDEMPOTENT;
        self
    }

    /// Reads the server's reply as a `T` instead, such as a `HashSet` in place of a `Vec`. It is the
    /// reply of the command that is sent: `ttl` sends PTTL, so as a number it is milliseconds.
    #[inline]
    pub fn reply<T: FromReply>(self) -> Command<T, Plain, On> {
        let decode = decoder_for(&self.request);
        self.decoded(decode)
    }

    /// Forgets which options apply, so that different commands with one reply type can share a
    /// `Vec`.
    #[inline]
    pub fn plain(self) -> Command<R, Plain, On> {
        let decode = self.decode;
        self.decoded(decode)
    }

    #[inline]
    pub(crate) fn decoded<T, K>(self, decode: Decode<T>) -> Command<T, K, On> {
        Command::new(self.request, decode).on(self.on)
    }
}

impl<R, Kind, On: Clone> Clone for Command<R, Kind, On> {
    fn clone(&self) -> Self {
        Command::new(self.request.clone(), self.decode).on(self.on.clone())
    }
}

/// Shows the name, and no key or value.
impl<R, Kind, On> fmt::Debug for Command<R, Kind, On> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Command").field(&self.request.name()).finish()
    }
}
