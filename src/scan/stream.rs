//! SCAN, HSCAN, SSCAN and ZSCAN as streams. A stream that ends without an error has seen everything.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, vec};

use bytes::Bytes;
use futures::Stream;
use futures::future::BoxFuture;
use futures::stream::FusedStream;

use super::state::ScanState;
use crate::command::Request;
use crate::convert::decode;
use crate::{Client, Error, FromReply, Result, ToArg};

/// The servers' own default of 10 makes a scan wait on round trips. A page of this size keeps a
/// server busy for well under a millisecond.
const PAGE_SIZE: usize = 500;

/// Reads one item from a page's elements.
type Take<T> = fn(&mut vec::IntoIter<Bytes>) -> Result<T>;

/// The keys of a deployment, or the contents of one hash, set or sorted set, a page at a time.
///
/// Whatever exists from the first poll to the last is given at least once, also when a server
/// fails over or slots move. **An item may come more than once**, and one that is added, changed or
/// removed meanwhile may come in either state. Writes that returned before the first poll are seen.
///
/// A page that cannot be read gives an error and ends the stream. An item that does not convert
/// gives an error in its place, and the stream goes on.
///
/// ```no_run
/// use keyway::prelude::*;
///
/// # async fn run(redis: Client) -> keyway::Result<()> {
/// let mut sessions = redis.scan::<String>().pattern("session:*").of_type("hash");
/// while let Some(key) = sessions.next().await {
///     redis.del([key?]).await?;
/// }
/// # Ok(()) }
/// ```
#[must_use = "streams do nothing unless they are polled"]
pub struct Scan<T> {
    client: Client,
    /// Servers take the last of an option that is given twice.
    request: Request,
    take: Take<T>,
    elements: vec::IntoIter<Bytes>,
    progress: StreamState,
}

enum StreamState {
    Between(ScanState),
    Reading(BoxFuture<'static, Result<(ScanState, Vec<Bytes>)>>),
    Ended,
}

impl<T> Scan<T> {
    /// `request` has the command's name, and its key if it takes one.
    pub(crate) fn new(client: &Client, mut request: Request, take: Take<T>) -> Self {
        request.word("0");
        request.named("COUNT", PAGE_SIZE);
        let (elements, progress) =
            (Vec::new().into_iter(), StreamState::Between(ScanState::default()));
        Self { client: client.clone(), request, take, elements, progress }
    }

    /// Gives only the keys, fields or members that match a glob, such as `user:*`.
    #[doc(alias = "match")]
    pub fn pattern(mut self, pattern: impl ToArg) -> Self {
        self.request.named("MATCH", pattern);
        self
    }

    /// Asks the server to look at about `count` items for each page, instead of 500.
    #[doc(alias = "count")]
    pub fn page_size(mut self, count: usize) -> Self {
        self.request.require(count > 0, "a page has at least one item");
        self.request.named("COUNT", count.min(i32::MAX as usize));
        self
    }

    /// Replaces the client's deadline for each page, retries included.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.set_timeout(Some(timeout));
        self
    }

    /// Gives only the keys of one type, as the TYPE command names it: `string`, `list`, `set`,
    /// `zset`, `hash`, `stream` or a module's type. On a scan of one key's contents it is an error.
    #[doc(alias = "type")]
    pub fn of_type(mut self, name: &str) -> Self {
        self.request
            .require(self.request.keys.is_empty(), "`of_type` applies only to a scan of keys");
        self.request.named("TYPE", name.trim());
        self
    }
}

pub(crate) fn one<T: FromReply>(elements: &mut vec::IntoIter<Bytes>) -> Result<T> {
    decode(&elements.next().ok_or_else(|| Error::mismatch("pairs", "an odd number of elements"))?)
}

pub(crate) fn pair<A: FromReply, B: FromReply>(
    elements: &mut vec::IntoIter<Bytes>,
) -> Result<(A, B)> {
    // Both are taken even if the first does not convert, or every later pair would be askew.
    let (first, second) = (one(elements), one(elements));
    Ok((first?, second?))
}

impl<T> Stream for Scan<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = self.get_mut();
        while this.elements.as_slice().is_empty() {
            match &mut this.progress {
                StreamState::Ended => return Poll::Ready(None),
                StreamState::Between(state) => {
                    let mut state = std::mem::take(state);
                    let (client, request) = (this.client.clone(), this.request.clone());
                    this.progress = StreamState::Reading(Box::pin(async move {
                        let elements = state.page(client.router(), &request).await?;
                        Ok((state, elements))
                    }));
                }
                StreamState::Reading(page) => {
                    let page = ready!(page.as_mut().poll(cx));
                    this.progress = StreamState::Ended;
                    let (state, elements) = page?;
                    this.elements = elements.into_iter();
                    if !state.is_finished() {
                        this.progress = StreamState::Between(state);
                    }
                }
            }
        }
        let item = (this.take)(&mut this.elements);
        Poll::Ready(Some(item.map_err(|error| error.in_reply_to(&this.request.name()))))
    }
}

impl<T> FusedStream for Scan<T> {
    fn is_terminated(&self) -> bool {
        matches!(self.progress, StreamState::Ended) && self.elements.as_slice().is_empty()
    }
}

/// Shows the command's name, and no key or pattern.
impl<T> fmt::Debug for Scan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scan").field(&self.request.name()).finish()
    }
}
