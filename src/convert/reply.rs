//! The trait for reply types, and the types that wrap another.

use std::sync::Arc;

use bytes::Bytes;

use super::collections::{self, Collection};
use crate::{
    error::Result,
    resp::{Marker, Reader, TimeUnit},
};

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

    /// Reads an aggregate of this type. Pairs and scalars accept more than one layout.
    #[doc(hidden)]
    #[inline]
    fn collect_reply<C: Collection<Self>>(reply: &mut Reader<'_>) -> Result<C> {
        collections::fill(reply.array()?, || Self::from_reply(reply))
    }

    /// Reads a vector of this type. It lets `Vec<u8>` be a string.
    #[doc(hidden)]
    #[inline]
    fn vec_from_reply(reply: &mut Reader<'_>) -> Result<Vec<Self>> {
        Self::collect_reply(reply)
    }

    /// Reads the next value if it stands for "none", and says whether it did.
    #[doc(hidden)]
    #[inline]
    fn absent_from_reply(reply: &mut Reader<'_>) -> Result<bool> {
        reply.nil()
    }
}

impl Reader<'_> {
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

/// Reads a whole frame as a `T`.
#[inline]
pub(crate) fn decode<T: FromReply>(frame: &Bytes) -> Result<T> {
    Reader::new(frame).read()
}

impl FromReply for () {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        if reply.ok() { Ok(()) } else { discard(reply) }
    }
}

/// Passes over one value, but not over an error within it.
fn discard(reply: &mut Reader<'_>) -> Result<()> {
    let mut left = 1usize;
    while left > 0 {
        let before = reply.clone();
        let element = reply.element()?;
        if matches!(element.marker, Marker::Error | Marker::BlobError) {
            return Err(before.unexpected("a value"));
        }
        left = (left - 1).saturating_add(element.children);
    }
    Ok(())
}

impl<T: FromReply> FromReply for Option<T> {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        if T::absent_from_reply(reply)? { Ok(None) } else { reply.read().map(Some) }
    }
}

impl<T: FromReply> FromReply for Result<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let before = reply.clone();
        let result = reply.read();
        if result.is_err() {
            *reply = before;
            reply.skip()?;
        }
        Ok(result)
    }
}

impl<T: FromReply> FromReply for Box<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        reply.read().map(Box::new)
    }
}

impl<T: FromReply> FromReply for Arc<T> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        reply.read().map(Arc::new)
    }
}
