//! A reply that is kept as it came, and lends out its strings.

use std::fmt;

use bytes::Bytes;

use crate::FromReply;
use crate::error::{Error, Result};
use crate::resp::{Marker, Reader, ReplyKind};

/// A reply as it came from the server. Taking it and reading its strings allocates nothing.
///
/// It shares the connection's read buffer and keeps that from being reused, so read it and drop it.
/// Copy out what you want to keep.
///
/// ```no_run
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// use keyway::RawReply;
///
/// let user: RawReply = redis.hgetall("user:7").await?;
/// for (field, value) in user.pairs()? {
///     println!("{field} is {value}");
/// }
///
/// let log: RawReply = redis.lrange::<()>("log", 0, -1).reply().await?;
/// let errors = log.strings()?.filter(|line| line.starts_with("ERROR")).count();
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RawReply(Bytes);

impl RawReply {
    /// Its strings and numbers in order, however they are nested. Nil as a whole has none.
    ///
    /// # Errors
    ///
    /// If it holds a nil, an error or a string that is not UTF-8. [`reader`](Self::reader) reads those.
    pub fn strings(&self) -> Result<impl ExactSizeIterator<Item = &str>> {
        // Framing is ASCII, so one check of the whole stands for one of each string.
        let all = str::from_utf8(&self.0)
            .map_err(|_| Error::mismatch("strings", "one that is not UTF-8; use `reader`"))?;
        let mut reader = self.reader();
        Ok((0..self.count_scalars()?).map(move |_| next_string(&mut reader, all)))
    }

    /// Its fields with their values, or its members with their scores.
    ///
    /// # Errors
    ///
    /// As for [`strings`](Self::strings), and if their number is odd.
    pub fn pairs(&self) -> Result<impl ExactSizeIterator<Item = (&str, &str)>> {
        let mut strings = self.strings()?;
        if strings.len() % 2 == 1 {
            return Err(Error::mismatch("pairs", "an odd number of strings"));
        }
        let pairs = 0..strings.len() / 2;
        let mut next = move || strings.next().unwrap_or_default();
        Ok(pairs.map(move |_| (next(), next())))
    }

    /// A reader at its start, which can lend out bytes too and read any part as a type.
    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.0)
    }

    fn count_scalars(&self) -> Result<usize> {
        let mut reader = self.reader();
        let (mut left, mut scalars) = (usize::from(!reader.nil()?), 0);
        while left > 0 {
            if reader.bulk().is_some() {
                (left, scalars) = (left - 1, scalars + 1);
                continue;
            }
            let (before, element) = (reader.clone(), reader.element()?);
            if matches!(element.marker, Marker::Null | Marker::Error | Marker::BlobError) {
                return Err(before.unexpected("a string"));
            }
            scalars += usize::from(!element.marker.is_aggregate());
            left = left - 1 + element.children;
        }
        Ok(scalars)
    }
}

/// The next scalar in `all`, which has been checked to have one.
#[inline]
fn next_string<'a>(reader: &mut Reader<'a>, all: &'a str) -> &'a str {
    let Some(text) = reader.bulk() else { return next_other_string(reader) };
    let start = text.as_ptr().addr() - all.as_ptr().addr();
    all.get(start..start + text.len()).unwrap_or_default()
}

fn next_other_string<'a>(reader: &mut Reader<'a>) -> &'a str {
    let scalar = std::iter::from_fn(|| reader.element().ok()).find(|it| !it.marker.is_aggregate());
    scalar.and_then(|scalar| str::from_utf8(scalar.text).ok()).unwrap_or_default()
}

impl FromReply for RawReply {
    #[inline]
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        match reply.peek()? {
            ReplyKind::Error => Err(reply.unexpected("a value")),
            _ => reply.frame_or_whole().map(Self),
        }
    }
}

/// Shows its size, and no value.
impl fmt::Debug for RawReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawReply").field("bytes", &self.0.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convert::decode;

    fn raw(frame: &'static [u8]) -> RawReply {
        decode(&Bytes::from_static(frame)).unwrap()
    }

    #[test]
    fn both_protocols_give_the_same_pairs() {
        let frames: [&[u8]; 4] = [
            b"*4\r\n$2\r\n\xc3\xa9\r\n$3\r\n1.5\r\n$0\r\n\r\n$1\r\n1\r\n",
            b"%2\r\n$2\r\n\xc3\xa9\r\n,1.5\r\n+\r\n#t\r\n",
            b"*2\r\n*2\r\n$2\r\n\xc3\xa9\r\n,1.5\r\n*2\r\n$0\r\n\r\n:1\r\n",
            b"|1\r\n+a\r\n+b\r\n*5\r\n+\xc3\xa9\r\n*0\r\n+1.5\r\n|1\r\n+a\r\n+b\r\n+\r\n:1\r\n",
        ];
        for frame in frames {
            assert!(raw(frame).pairs().unwrap().eq([("é", "1.5"), ("", "1")]));
        }
        assert_eq!(raw(b"_\r\n").strings().unwrap().len(), 0);
    }

    #[test]
    fn what_is_no_string_is_refused_before_any_is_given() {
        for frame in [&b"*2\r\n+a\r\n_\r\n"[..], b"*2\r\n+a\r\n-ERR\r\n", b"$1\r\n\xff\r\n"] {
            assert!(raw(frame).strings().is_err());
        }
        assert!(raw(b"*1\r\n+a\r\n").pairs().is_err());
        assert!(decode::<RawReply>(&Bytes::from_static(b"-ERR no\r\n")).is_err());
    }
}
