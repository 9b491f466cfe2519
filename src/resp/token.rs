//! The kinds of value in a reply.

use std::fmt;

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

/// A scalar, or the start of an aggregate, as [`Reader::token`](crate::Reader::token) gives it.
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
