//! A cursor over one frame. It borrows from the frame, never recurses and never panics, and a count
//! that it returns is one that the remaining bytes could hold.

use std::fmt;

use bytes::Bytes;

use super::{
    TimeUnit,
    lex::{self, Element, Marker, Stop},
    scan::SHORTEST,
};
use crate::error::{Error, Outcome, Result};

/// A shorter string is copied, because a slice would keep a whole read buffer alive.
const SHARED_FROM: usize = 16 << 10;

/// A cursor over the bytes of one reply, from which [`FromReply`](crate::FromReply) types read.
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

/// The type of a value in a reply.
///
/// ```
/// use keyway::{Reader, ReplyKind};
///
/// let frame = bytes::Bytes::from(":7\r\n");
/// assert_eq!(Reader::new(&frame).peek()?, ReplyKind::Int);
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplyKind {
    /// Nil, in any of its spellings.
    Null,
    /// A RESP3 boolean.
    Bool,
    /// An integer or a big number.
    Int,
    /// A RESP3 double.
    Double,
    /// A simple, bulk or verbatim string.
    Bytes,
    /// A simple or blob error.
    Error,
    /// An array, a set or a push.
    Array,
    /// A RESP3 map.
    Map,
}

/// A scalar, or the start of an aggregate, as [`Reader::token`] gives it.
///
/// ```
/// use keyway::{Reader, Token};
///
/// let frame = bytes::Bytes::from(":7\r\n");
/// assert!(matches!(Reader::new(&frame).token()?, Token::Int(7)));
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Token<'a> {
    /// Nil, in any of its spellings.
    Null,
    /// A RESP3 boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// The digits of an integer that is too large for [`Int`](Self::Int).
    BigNumber(&'a [u8]),
    /// A RESP3 double.
    Double(f64),
    /// A simple, bulk or verbatim string.
    Bytes(&'a [u8]),
    /// The text of an error.
    Error(&'a [u8]),
    /// An array, a set or a push, whose values follow.
    Array(usize),
    /// A map, whose pairs follow as a key and then a value.
    Map(usize),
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
        let Some((text, rest)) = lex::bulk(self.rest) else { return self.other_scalar(expected) };
        self.rest = rest;
        Ok(text)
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
        if let Some((text, rest)) = lex::bulk(self.rest) {
            self.rest = rest;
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
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("unread", &self.rest.len()).finish_non_exhaustive()
    }
}

impl<'a> Element<'a> {
    #[inline]
    pub(crate) fn token(self) -> Result<Token<'a>> {
        let Self { marker, text, children } = self;
        let number = || str::from_utf8(text).unwrap_or_default();
        Ok(match marker.kind() {
            ReplyKind::Null => Token::Null,
            ReplyKind::Bool => Token::Bool(text == b"1"),
            ReplyKind::Int => number().parse().map_or(Token::BigNumber(text), Token::Int),
            ReplyKind::Double => Token::Double(
                number()
                    .parse()
                    .map_err(|_| Stop::Invalid("a double is not a number").into_error())?,
            ),
            ReplyKind::Bytes => Token::Bytes(text),
            ReplyKind::Error => Token::Error(text),
            ReplyKind::Array => Token::Array(children),
            ReplyKind::Map => Token::Map(children / 2),
        })
    }
}

impl Marker {
    #[inline]
    fn kind(self) -> ReplyKind {
        match self {
            Self::Null => ReplyKind::Null,
            Self::Bool => ReplyKind::Bool,
            Self::Int | Self::BigNumber => ReplyKind::Int,
            Self::Double => ReplyKind::Double,
            Self::Simple | Self::Bulk | Self::Text | Self::Markdown => ReplyKind::Bytes,
            Self::Error | Self::BlobError => ReplyKind::Error,
            Self::Array | Self::Set | Self::Push => ReplyKind::Array,
            Self::Map | Self::Attribute => ReplyKind::Map,
        }
    }
}

impl fmt::Display for ReplyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "nil",
            Self::Bool => "a boolean",
            Self::Int => "an integer",
            Self::Double => "a double",
            Self::Bytes => "a string",
            Self::Error => "an error",
            Self::Array => "an array",
            Self::Map => "a map",
        })
    }
}
