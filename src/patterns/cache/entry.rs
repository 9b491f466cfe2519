//! The stored form of an entry: `kw1:<stamp>:<version>:`, then the value as a RESP bulk string, or
//! nothing while the entry is empty. The framing lets a hit decode in place.

use bytes::Buf;

use crate::patterns::errors::foreign;
use crate::{FromReply, Reader, Result};

/// A number as zero-padded digits, which order alike in Rust and in Lua without being parsed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digits<const N: usize>(pub(super) [u8; N]);

/// Names one claim on an entry. Later claims have greater stamps.
pub(super) type Stamp = Digits<16>;

/// The version of a row; zero in a cache without versions.
pub(super) type Version = Digits<20>;

impl<const N: usize> Digits<N> {
    /// Reads the digits and the colon that open `text`.
    #[inline]
    fn split(text: &[u8]) -> Option<(Self, &[u8])> {
        let (digits, rest) = text.split_first_chunk::<N>()?;
        // Without a short circuit this compiles to a few vector instructions.
        let valid = digits.iter().fold(true, |valid, byte| valid & byte.is_ascii_digit());
        Some((Self(*digits), rest.strip_prefix(b":").filter(|_| valid)?))
    }
}

impl<const N: usize> Default for Digits<N> {
    fn default() -> Self {
        Self([b'0'; N])
    }
}

impl Stamp {
    /// Whether an entry that is empty under this stamp waits for a load, and takes no versioned put.
    pub(super) fn is_invalidation(self) -> bool {
        // A digit has the parity of its ASCII code.
        self.0[15].is_multiple_of(2)
    }
}

impl From<u64> for Version {
    fn from(number: u64) -> Self {
        let mut version = Self::default();
        version.0.copy_from_slice(format!("{number:020}").as_bytes());
        version
    }
}

/// How new an entry is.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) stamp: Stamp,
    pub(super) version: Version,
}

pub(super) struct Entry<V> {
    pub(super) mark: Mark,
    pub(super) content: Content<V>,
}

pub(super) enum Content<V> {
    Empty,
    Value(V),
    /// Not a `V`, as after a change to the type.
    Unreadable,
}

impl<V: FromReply> FromReply for Entry<V> {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let mut frame = reply.clone().frame()?;
        let (mark, body) = split(reply.bytes()?).ok_or_else(|| foreign("a cache entry"))?;
        // Narrowing the frame to the body spares a second count of its references.
        frame.truncate(frame.len().saturating_sub("\r\n".len()));
        frame.advance(frame.len().saturating_sub(body.len()));
        let content = match body.first() {
            None => Content::Empty,
            Some(b'$') => Reader::new(&frame).read().map_or(Content::Unreadable, Content::Value),
            Some(_) => Content::Unreadable,
        };
        Ok(Self { mark, content })
    }
}

#[inline]
fn split(stored: &[u8]) -> Option<(Mark, &[u8])> {
    let (stamp, rest) = Stamp::split(stored.strip_prefix(b"kw1:")?)?;
    let (version, body) = Version::split(rest)?;
    Some((Mark { stamp, version }, body))
}
