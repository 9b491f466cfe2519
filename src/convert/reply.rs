//! The reply types that wrap another.

use std::sync::Arc;

use bytes::Bytes;

use crate::FromReply;
use crate::error::Result;
use crate::resp::{Marker, Reader};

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
