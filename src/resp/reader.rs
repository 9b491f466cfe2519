//! A cursor over one frame. It borrows from the frame, never recurses and never panics, and a count
//! that it returns is one that the remaining bytes could hold.

use std::fmt;

use bytes::Bytes;

use super::TimeUnit;
use super::lex::{self, Element, Marker, Stop};
use super::scan::SHORTEST;
use super::token::{ReplyKind, Token};
use crate::error::{Error, Outcome, Result};

/// A shorter string is copied, because a slice would keep a whole read buffer alive.
const SHARED_FROM: usize = 16 << 10;

/// A cursor over the bytes of one reply, from which [`FromReply`] types read.
///
/// An aggregate is read as its length followed by that many values. Attributes are passed over.
/// Clone the reader to look ahead. After an error its position is unspecified.
///
/// ```
/// let frame = bytes::Bytes::from("*2\r\n$5\r\napple\r\n:3\r\n");
/// let mut reply = keyway::Reader::new(&frame);
/// assert_eq!(reply.array()?, 2);
/// assert_eq!(reply.bytes()?, b"apple");
/// assert_eq!(reply.read::<u32>()?, 3);
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone)]
pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    pub(crate) time_unit: Option<TimeUnit>,
}

impl<'a> Reader<'a> {
    /// A reader at the start of `frame`, which holds one RESP2 or RESP3 reply.
    #[inline]
    pub fn new(frame: &'a Bytes) -> Self {
        Self { frame, rest: frame, time_unit: None }
    }

    /// The type of the next value, which stays unread.
    #[inline]
    pub fn peek(&self) -> Result<ReplyKind> {
        if let [b'$', b'0'..=b'9', ..] = self.rest {
            return Ok(ReplyKind::Bytes);
        }
        Ok(self.clone().element()?.marker.kind())
    }

    /// Reads the next value if it is nil, and says whether it was.
    #[inline]
    pub fn nil(&mut self) -> Result<bool> {
        Ok(self.peek()? == ReplyKind::Null && self.element().is_ok())
    }

    /// Reads a scalar or the start of an aggregate. An error reply is a token like any other.
    #[inline]
    pub fn token(&mut self) -> Result<Token<'a>> {
        self.element()?.token()
    }

    /// Reads a string. A number comes as its digits, which is how RESP2 sends many of them.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.scalar("a string")
    }

    /// Starts an array, a set or a push, and gives the number of values that follow.
    ///
    /// Nil has none. A map counts as its keys and values in turn, which is how RESP2 sends it.
    #[inline]
    pub fn array(&mut self) -> Result<usize> {
        self.aggregate("an array")
    }

    /// Starts a map or a flat array of keys and values, and gives the number of pairs that follow.
    #[inline]
    pub fn map(&mut self) -> Result<usize> {
        match self.aggregate("a map")? {
            values if values % 2 == 0 => Ok(values / 2),
            _ => Err(Error::mismatch("a map", "an array of odd length")),
        }
    }

    /// Passes over the next value and all that it holds.
    #[inline]
    pub fn skip(&mut self) -> Result<()> {
        let children = self.element()?.children;
        self.pass(children)
    }

    /// Reads the next value and all that it holds, and gives it still encoded.
    pub fn raw(&mut self) -> Result<&'a [u8]> {
        self.pass_asides()?;
        let start = self.rest;
        let children = self.step()?.children;
        self.pass(children)?;
        Ok(&start[..start.len() - self.rest.len()])
    }

    /// Like [`raw`](Self::raw), as a frame of its own that shares this one's memory.
    pub fn frame(&mut self) -> Result<Bytes> {
        Ok(self.frame.slice_ref(self.raw()?))
    }

    /// Like [`frame`](Self::frame), but it does not walk a reply to find that it is the whole.
    pub(crate) fn frame_or_whole(&mut self) -> Result<Bytes> {
        if !self.at_start() {
            return self.frame();
        }
        self.rest = &[];
        Ok(self.frame.clone())
    }

    /// The error for a next value that is not `expected`: the server's own if it sent one.
    #[cold]
    pub fn unexpected(&self, expected: &str) -> Error {
        match self.clone().element() {
            Ok(Element { marker: Marker::Error | Marker::BlobError, text, .. }) => {
                // An error within a reply does not show that the command as a whole was refused.
                let outcome = if self.at_start() { Outcome::NotApplied } else { Outcome::Unknown };
                Error::from_server(text).with_outcome(outcome)
            }
            Ok(element) => Error::mismatch(expected, element.marker.kind()),
            Err(error) => error,
        }
    }

    /// Reads any scalar other than nil or an error, as text.
    #[inline(always)]
    pub(crate) fn scalar(&mut self, expected: &str) -> Result<&'a [u8]> {
        self.bulk().map_or_else(|| self.other_scalar(expected), Ok)
    }

    /// Reads the next value if it is a bulk string.
    #[inline(always)]
    pub(crate) fn bulk(&mut self) -> Option<&'a [u8]> {
        let (text, rest) = lex::bulk(self.rest)?;
        self.rest = rest;
        Some(text)
    }

    fn other_scalar(&mut self, expected: &str) -> Result<&'a [u8]> {
        use ReplyKind::{Bool, Bytes, Double, Int};
        Ok(self.expect(expected, |kind| matches!(kind, Bool | Int | Double | Bytes))?.text)
    }

    /// Reads the next value if it is an integer reply with no sign.
    #[inline(always)]
    pub(crate) fn natural(&mut self) -> Option<usize> {
        let (value, rest) = lex::natural(self.rest)?;
        self.rest = rest;
        Some(value)
    }

    /// Reads the next value if it is `+OK`.
    #[inline(always)]
    pub(crate) fn ok(&mut self) -> bool {
        self.rest.strip_prefix(b"+OK\r\n").map(|rest| self.rest = rest).is_some()
    }

    /// Starts any aggregate, or nil, and gives the number of values that follow.
    pub(crate) fn aggregate(&mut self, expected: &str) -> Result<usize> {
        use ReplyKind::{Array, Map, Null};
        Ok(self.expect(expected, |kind| matches!(kind, Array | Map | Null))?.children)
    }

    /// An owned form of `text`, which this reader gave out.
    #[inline]
    pub(crate) fn keep(&self, text: &[u8]) -> Bytes {
        if text.len() < SHARED_FROM {
            Bytes::copy_from_slice(text)
        } else {
            self.frame.slice_ref(text)
        }
    }

    /// The element that starts the next value.
    #[inline]
    pub(crate) fn element(&mut self) -> Result<Element<'a>> {
        if let Some(text) = self.bulk() {
            return Ok(Element { marker: Marker::Bulk, text, children: 0 });
        }
        if let [b'|' | b'>', ..] = self.rest {
            self.pass_asides()?;
        }
        self.step()
    }

    /// A reader inside the next value's attribute, and the number of keys and values there.
    #[cfg(feature = "redis-protocol")]
    pub(crate) fn attribute(&self) -> Option<(Self, usize)> {
        let mut inside = self.rest.starts_with(b"|").then(|| self.clone())?;
        let len = inside.step().ok()?.children;
        Some((inside, len))
    }

    /// The very next element, even if it opens an attribute or an embedded push.
    fn step(&mut self) -> Result<Element<'a>> {
        match lex::element(self.rest, 0) {
            Ok((element, rest)) if element.children <= rest.len() / SHORTEST => {
                self.rest = rest;
                Ok(element)
            }
            Ok(_) => Err(Stop::Header.into_error()),
            Err(stop) => Err(stop.into_error()),
        }
    }

    #[inline]
    fn expect(&mut self, expected: &str, fits: impl Fn(ReplyKind) -> bool) -> Result<Element<'a>> {
        let before = self.clone();
        let element = self.element()?;
        if fits(element.marker.kind()) { Ok(element) } else { Err(before.unexpected(expected)) }
    }

    fn at_start(&self) -> bool {
        self.rest.len() == self.frame.len()
    }

    fn pass_asides(&mut self) -> Result<()> {
        self.rest = lex::pass_asides(self.rest, !self.at_start()).map_err(Stop::into_error)?;
        Ok(())
    }

    fn pass(&mut self, values: usize) -> Result<()> {
        self.rest = lex::pass(self.rest, values).map_err(Stop::into_error)?;
        Ok(())
    }

    /// Reads the next value as a `T`.
    #[inline]
    pub fn read<T: FromReply>(&mut self) -> Result<T> {
        T::from_reply(self)
    }

    /// Reads a reply whose times are in `unit`.
    pub(crate) fn read_in<T: FromReply>(&mut self, unit: TimeUnit) -> Result<T> {
        self.time_unit = Some(unit);
        self.read()
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("unread", &self.rest.len()).finish_non_exhaustive()
    }
}

/// A type that a reply can be read into.
///
/// | Type | Reads |
/// |---|---|
/// | integers, `f32`, `f64` | a number, or a string that spells one, if it is in range |
/// | `bool` | a boolean, `1`, `0`, `true`, `false` or `OK` |
/// | `String`, `char`, `Bytes`, `Vec<u8>`, `[u8; N]` | a string, or the text of a number |
/// | `()` | anything that holds no error |
/// | `Option<T>` | nil as `None`; no other scalar accepts nil |
/// | `Result<T>` | an element that may be an error, without failing the rest |
/// | tuples, `[T; N]` | an array of exactly that length |
/// | `Vec<T>`, `VecDeque<T>`, sets | an array or a set; nil is empty |
/// | `Vec<(K, V)>`, maps | a map, a flat array or an array of pairs; a map refuses a repeated key |
/// | [`Value`](crate::Value) | any reply |
/// | [`RawReply`](crate::RawReply) | any reply, without allocating |
///
/// Implement it for a type of your own by reading exactly one value:
///
/// ```
/// use keyway::{Error, FromReply, Reader, Result};
///
/// #[derive(Debug, PartialEq)]
/// enum Plan { Free, Paid }
///
/// impl FromReply for Plan {
///     fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
///         match reply.bytes()? {
///             b"free" => Ok(Plan::Free),
///             b"paid" => Ok(Plan::Paid),
///             _ => Err(Error::mismatch("a plan", "another string")),
///         }
///     }
/// }
///
/// let frame = "*2\r\n$4\r\npaid\r\n$-1\r\n".into();
/// assert_eq!(Reader::new(&frame).read::<Vec<Option<Plan>>>()?, [Some(Plan::Paid), None]);
/// # Result::<()>::Ok(())
/// ```
pub trait FromReply: Sized {
    /// Reads one value. It fails with the server's error if that is what came, and with
    /// [`Error::mismatch`](crate::Error::mismatch) if the value does not fit.
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self>;

    /// Reads a list of this type, for `Vec`, sets and the like. The default reads an array of values.
    ///
    /// Override it if a list has other layouts too. This is how `Vec<u8>` reads a string, and
    /// `Vec<(K, V)>` a map.
    #[inline]
    fn vec_from_reply(reply: &mut Reader<'_>) -> Result<Vec<Self>> {
        fill(reply.array()?, || Self::from_reply(reply))
    }

    /// Reads the next value if an `Option` of this type takes it for `None`, and says whether it did.
    /// The default takes nil.
    #[inline]
    fn absent_from_reply(reply: &mut Reader<'_>) -> Result<bool> {
        reply.nil()
    }
}

/// A vector that is allocated once, at its final size.
#[inline]
pub(crate) fn fill<T>(len: usize, mut next: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::with_capacity(len);
    for _ in 0..len {
        items.push(next()?);
    }
    Ok(items)
}
