//! A reply whose shape is not known in advance.

use bytes::Bytes;

use crate::FromReply;
use crate::error::{Error, Result};
use crate::resp::{Reader, ReplyKind, Token, fill};

/// Trees are built and dropped by recursion, so this bound holds whatever the limits allow.
const MAX_DEPTH: usize = 512;

/// Any reply, as a tree of at most 512 levels.
///
/// The variants show what the server sent, which depends on the protocol: RESP2 has no maps,
/// doubles or booleans. The accessors give the same answer under both.
///
/// ```
/// use keyway::{Reader, Value};
///
/// for frame in ["%1\r\n+score\r\n,1.5\r\n", "*2\r\n$5\r\nscore\r\n$3\r\n1.5\r\n"] {
///     let value: Value = Reader::new(&frame.into()).read()?;
///     assert_eq!(value.get("score").and_then(Value::as_f64), Some(1.5));
/// }
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Nil.
    #[default]
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// The digits of an integer that is too large for [`Int`](Self::Int).
    BigNumber(Bytes),
    /// A double.
    Double(f64),
    /// A simple, bulk or verbatim string.
    Bytes(Bytes),
    /// The text of an error within an aggregate. A reply that is itself an error fails the call.
    Error(Bytes),
    /// An array, a set or a push.
    Array(Vec<Value>),
    /// A map, in the server's order.
    Map(Vec<(Value, Value)>),
}

impl Value {
    /// Whether this is nil.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The bytes of a string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// A string, if it is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// An integer, or a value that stands for exactly one.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Int(int) => Some(int),
            Self::Bool(flag) => Some(flag.into()),
            Self::Double(double) if double.fract() == 0.0 => (double as i128).try_into().ok(),
            _ => self.as_str()?.parse().ok(),
        }
    }

    /// A double, a string that spells one, or an integer that one holds exactly.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Double(double) => Some(double),
            Self::Bytes(_) => self.as_str()?.parse().ok(),
            _ => self.as_i64().filter(|&int| int as f64 as i128 == int.into()).map(|i| i as f64),
        }
    }

    /// A boolean, or 1 or 0.
    pub fn as_bool(&self) -> Option<bool> {
        self.as_i64().filter(|int| matches!(int, 0 | 1)).map(|int| int == 1)
    }

    /// The elements of an array. Use [`pairs`](Self::pairs) for a reply that is a map under RESP3.
    pub fn as_array(&self) -> Option<&[Value]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    /// The pairs of a map, or of a flat array of keys and values.
    pub fn pairs(&self) -> Option<impl Iterator<Item = (&Value, &Value)>> {
        let (map, flat): (&[_], &[_]) = match self {
            Self::Map(pairs) => (pairs, &[]),
            Self::Array(items) if items.len() % 2 == 0 => (&[], items.as_chunks().0),
            _ => return None,
        };
        let flat = flat.iter().map(|[key, value]| (key, value));
        Some(map.iter().map(|(key, value)| (key, value)).chain(flat))
    }

    /// The value of the first of the [`pairs`](Self::pairs) whose key is the string `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&Value> {
        self.pairs()?.find(|(name, _)| name.as_bytes() == Some(key.as_ref())).map(|pair| pair.1)
    }
}

impl FromReply for Value {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        refuse_error(reply)?;
        tree(reply, 0)
    }
}

fn tree(reply: &mut Reader<'_>, depth: usize) -> Result<Value> {
    let token = reply.token()?;
    let mut child = || tree(reply, deeper(depth)?);
    Ok(match token {
        Token::Array(len) => Value::Array(fill(len, child)?),
        Token::Map(len) => Value::Map(fill(len, || Ok((child()?, child()?)))?),
        Token::Null => Value::Null,
        Token::Bool(flag) => Value::Bool(flag),
        Token::Int(int) => Value::Int(int),
        Token::Double(double) => Value::Double(double),
        Token::BigNumber(digits) => Value::BigNumber(reply.keep(digits)),
        Token::Bytes(text) => Value::Bytes(reply.keep(text)),
        Token::Error(text) => Value::Error(reply.keep(text)),
    })
}

/// Fails with the server's error, if that is the next value.
pub(super) fn refuse_error(reply: &Reader<'_>) -> Result<()> {
    if reply.peek()? == ReplyKind::Error { Err(reply.unexpected("a value")) } else { Ok(()) }
}

/// The depth of a child in a tree, if there may be one.
pub(super) fn deeper(depth: usize) -> Result<usize> {
    if depth == MAX_DEPTH {
        return Err(Error::mismatch(format_args!("at most {MAX_DEPTH} levels of nesting"), "more"));
    }
    Ok(depth + 1)
}
