//! The syntax of one element: a whole scalar, or the header of an aggregate. Any bytes are safe to
//! pass, and nothing is allocated.

use super::token::{ReplyKind, Token};
use crate::Result;
use crate::error::{Error, ErrorKind, Outcome};

/// A length with more digits is past any limit. The bound also makes re-reading a header cheap.
const MAX_DIGITS: usize = 18;

/// The wire type of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    Null,
    Bool,
    Int,
    BigNumber,
    Double,
    Simple,
    Bulk,
    Text,
    Markdown,
    Error,
    BlobError,
    Array,
    Set,
    Push,
    Map,
    Attribute,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Element<'a> {
    pub(crate) marker: Marker,
    /// A scalar as RESP2 would spell it, so a boolean is `1` or `0`.
    pub(crate) text: &'a [u8],
    /// How many values an aggregate holds; two for each pair of a map.
    pub(crate) children: usize,
}

/// Why the bytes do not start with a whole element.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    /// They end within a header.
    Header,
    /// They end within a line.
    Line,
    /// They end within a string of `len` bytes, whose element takes `total`.
    String { len: usize, total: usize },
    /// They are not RESP.
    Invalid(&'static str),
}

/// Something read, and the bytes after it.
type Lexed<'a, T> = Result<(T, &'a [u8]), Stop>;

/// The element that `bytes` starts with. Its first `searched` bytes are known to end no line.
#[inline]
pub(super) fn element(bytes: &[u8], searched: usize) -> Lexed<'_, Element<'_>> {
    let Some((&first, body)) = bytes.split_first() else { return Err(Stop::Header) };
    let scalar = |marker, (text, rest)| (Element { marker, text, children: 0 }, rest);
    let line = |marker| Ok(scalar(marker, line(body, searched.saturating_sub(1))?));
    let fixed = |marker, text, tail| Ok(scalar(marker, (text, literal(body, tail)?)));
    let aggregate = |marker, width: usize| {
        let (count, rest) = length(body)?;
        Ok((Element { marker, text: &[], children: count.saturating_mul(width) }, rest))
    };
    match (first, body.first()) {
        (b'$' | b'*', Some(b'-')) => fixed(Marker::Null, b"", b"-1\r\n"),
        (b'$', _) => Ok(scalar(Marker::Bulk, string(body)?)),
        (b'*', _) => aggregate(Marker::Array, 1),
        (b'+', _) => line(Marker::Simple),
        (b':', _) => line(Marker::Int),
        (b',', _) => line(Marker::Double),
        (b'-', _) => line(Marker::Error),
        (b'(', _) => line(Marker::BigNumber),
        (b'_', _) => fixed(Marker::Null, b"", b"\r\n"),
        (b'#', Some(b't')) => fixed(Marker::Bool, b"1", b"t\r\n"),
        (b'#', _) => fixed(Marker::Bool, b"0", b"f\r\n"),
        (b'%', _) => aggregate(Marker::Map, 2),
        (b'~', _) => aggregate(Marker::Set, 1),
        (b'>', _) => aggregate(Marker::Push, 1),
        (b'|', _) => aggregate(Marker::Attribute, 2),
        (b'!', _) => Ok(scalar(Marker::BlobError, string(body)?)),
        (b'=', _) => match string(body)? {
            ([b'm', b'k', b'd', b':', text @ ..], rest) => {
                Ok(scalar(Marker::Markdown, (text, rest)))
            }
            ([_, _, _, b':', text @ ..], rest) => Ok(scalar(Marker::Text, (text, rest))),
            _ => Err(Stop::Invalid("a verbatim string has no format")),
        },
        _ => Err(Stop::Invalid("a value starts with no known type marker")),
    }
}

/// The payload of a whole bulk string and what follows it: the usual element, without the dispatch.
#[inline(always)]
pub(super) fn bulk(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    string(bytes.strip_prefix(b"$")?).ok()
}

/// A whole integer that has no sign, and what follows it.
#[inline(always)]
pub(super) fn natural(bytes: &[u8]) -> Option<(usize, &[u8])> {
    length(bytes.strip_prefix(b":")?).ok()
}

/// What follows `left` nested values.
pub(super) fn pass(mut bytes: &[u8], mut left: usize) -> Result<&[u8], Stop> {
    while left > 0 {
        if let Some((_, rest)) = bulk(bytes) {
            (bytes, left) = (rest, left - 1);
            continue;
        }
        let (Element { marker, children, .. }, rest) = element(bytes, 0)?;
        let counted = !matches!(marker, Marker::Attribute | Marker::Push);
        (bytes, left) = (rest, left.saturating_add(children) - usize::from(counted));
    }
    Ok(bytes)
}

/// What follows those things that precede a value without being one: attributes and, where the
/// value is `nested`, pushes.
pub(super) fn pass_asides(mut bytes: &[u8], nested: bool) -> Result<&[u8], Stop> {
    while bytes.starts_with(b"|") || nested && bytes.starts_with(b">") {
        let (aside, rest) = element(bytes, 0)?;
        bytes = pass(rest, aside.children)?;
    }
    Ok(bytes)
}

#[inline(always)]
fn string(body: &[u8]) -> Lexed<'_, &[u8]> {
    let (len, rest) = length(body)?;
    match rest.split_at_checked(len) {
        Some((text, [b'\r', b'\n', rest @ ..])) => Ok((text, rest)),
        Some((_, [_, _, ..])) => Err(Stop::Invalid("a string is not as long as it claims")),
        _ => Err(Stop::String { len, total: len.saturating_add(body.len() - rest.len() + 3) }),
    }
}

/// Digits and CRLF.
#[inline(always)]
fn length(body: &[u8]) -> Lexed<'_, usize> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *body {
        [a @ b'0'..=b'9', b'\r', b'\n', ref rest @ ..] => Ok((digit(a), rest)),
        [a @ b'0'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ref rest @ ..] => {
            Ok((digit(a) * 10 + digit(b), rest))
        }
        [a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'\r', b'\n', ref rest @ ..] => {
            Ok((digit(a) * 100 + digit(b) * 10 + digit(c), rest))
        }
        _ => long_length(body),
    }
}

#[inline(always)]
fn long_length(body: &[u8]) -> Lexed<'_, usize> {
    let (mut value, mut width) = (0u64, 0);
    while let Some(byte @ b'0'..=b'9') = body.get(width) {
        if width == MAX_DIGITS {
            return Err(Stop::Invalid("a length has too many digits"));
        }
        value = value * 10 + u64::from(byte - b'0');
        width += 1;
    }
    match (&body[width..], usize::try_from(value)) {
        ([b'\r', b'\n', rest @ ..], Ok(value)) if width > 0 => Ok((value, rest)),
        ([] | [b'\r'], _) => Err(Stop::Header),
        ([b'?', ..], _) => Err(Stop::Invalid("streamed strings and aggregates are not supported")),
        _ => Err(Stop::Invalid("a length is not a number")),
    }
}

#[inline]
fn line(body: &[u8], mut from: usize) -> Lexed<'_, &[u8]> {
    loop {
        let found = body.get(from..).and_then(|unseen| memchr::memchr(b'\n', unseen));
        let (head, rest) = body.split_at(from + found.ok_or(Stop::Line)? + 1);
        if let [text @ .., b'\r', _] = head {
            return Ok((text, rest));
        }
        from = head.len();
    }
}

#[inline]
fn literal<'a>(body: &'a [u8], expected: &[u8]) -> Result<&'a [u8], Stop> {
    match body.strip_prefix(expected) {
        Some(rest) => Ok(rest),
        None if expected.starts_with(body) => Err(Stop::Header),
        None => Err(Stop::Invalid("a nil or a boolean is misspelt")),
    }
}

impl Stop {
    #[cold]
    pub(super) fn into_error(self) -> Error {
        let why = if let Self::Invalid(why) = self { why } else { "it ends too soon" };
        protocol_error(format!("the reply is not valid RESP: {why}"))
    }
}

/// A reply that cannot be read says nothing about what its command did.
#[cold]
pub(super) fn protocol_error(message: String) -> Error {
    Error::new(ErrorKind::Protocol, message).with_outcome(Outcome::Unknown)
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
    pub(crate) fn is_aggregate(self) -> bool {
        matches!(self.kind(), ReplyKind::Array | ReplyKind::Map)
    }

    #[inline]
    pub(super) fn kind(self) -> ReplyKind {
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
