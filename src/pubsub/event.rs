//! What a subscription yields.

use std::fmt;

use bytes::Bytes;

use crate::Error;

/// One item of a [`Subscription`](super::Subscription).
///
/// ```
/// use keyway::pubsub::Event;
///
/// fn describe(event: Event) -> String {
///     match event {
///         Event::Message(message) => format!("{} bytes", message.payload().len()),
///         Event::Gap(why) => format!("reload: {why}"),
///         Event::Error(error) => format!("not listening for now: {error}"),
///         _ => String::new(),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Something was published.
    Message(Message),
    /// Messages may be missing here. The server has confirmed the subscription again, so state
    /// that you reload now misses nothing.
    Gap(Gap),
    /// A channel is still lost after the client's `timeout`, the server refuses to restore it, or
    /// the server does not send the keyspace notifications that it listens to. The client keeps
    /// trying, and a [`Gap`](Self::Gap) follows when it succeeds.
    Error(Error),
}

/// A published message.
///
/// Clones share their bytes. A message keeps at most 16 KiB alive, or its own size if larger.
#[derive(Clone)]
pub struct Message {
    /// The pattern, the channel and the payload.
    pub(super) bytes: Bytes,
    pub(super) matched: bool,
    pub(super) channel_at: usize,
    pub(super) payload_at: usize,
}

/// What a keyspace notification says, from [`Message::key_event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyEvent<'a> {
    /// The key that changed.
    pub key: &'a [u8],
    /// What happened to it, such as `set`, `del` or `expired`.
    pub event: &'a str,
    /// The database that the key is in.
    pub database: u32,
}

impl Message {
    /// What was published.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.payload_at..]
    }

    /// What was published, without a copy.
    pub fn into_payload(mut self) -> Bytes {
        self.bytes.split_off(self.payload_at)
    }

    /// The channel that it was published on.
    #[inline]
    pub fn channel(&self) -> &[u8] {
        &self.bytes[self.channel_at..self.payload_at]
    }

    /// The pattern that the channel matched, if it came through one.
    pub fn pattern(&self) -> Option<&[u8]> {
        self.matched.then(|| &self.bytes[..self.channel_at])
    }

    /// The key and the event, if this is a keyspace notification of either form.
    pub fn key_event(&self) -> Option<KeyEvent<'_>> {
        let channel = self.channel();
        let end = memchr::memmem::find(channel, b"__:")?;
        let (form, database) = str::from_utf8(&channel[..end]).ok()?.split_once('@')?;
        let (key, event) = match form {
            "__keyspace" => (&channel[end + 3..], self.payload()),
            "__keyevent" => (self.payload(), &channel[end + 3..]),
            _ => return None,
        };
        Some(KeyEvent { key, event: str::from_utf8(event).ok()?, database: database.parse().ok()? })
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |part| self.bytes.slice_ref(part);
        f.debug_struct("Message")
            .field("pattern", &self.pattern().map(show))
            .field("channel", &show(self.channel()))
            .field("payload", &show(self.payload()))
            .finish()
    }
}

/// Why messages may be missing. It prints as a sentence.
///
/// ```
/// fn log(gap: &keyway::pubsub::Gap) {
///     match gap.missed() {
///         Some(count) => println!("skipped {count} messages"),
///         None => println!("{gap}"),
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Gap {
    reason: Reason,
    missed: Option<u64>,
    cause: Option<Error>,
}

/// The kind of a [`Gap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The connection was cut, went silent or overflowed the server's output buffer.
    Disconnected,
    /// A failover or a slot move took the channel to another server.
    Moved,
    /// The stream was read too slowly, so its oldest messages were dropped.
    Lagged,
    /// A server's `notify-keyspace-events` lacked what the subscription needs, and now has it.
    NotificationsOff,
}

impl Gap {
    pub(super) fn disconnected(cause: Option<Error>) -> Self {
        Self { reason: Reason::Disconnected, missed: None, cause }
    }

    pub(super) fn moved() -> Self {
        Self { reason: Reason::Moved, missed: None, cause: None }
    }

    pub(super) fn notifications_off() -> Self {
        Self { reason: Reason::NotificationsOff, missed: None, cause: None }
    }

    pub(super) fn lagged(missed: u64) -> Self {
        Self { reason: Reason::Lagged, missed: Some(missed), cause: None }
    }

    /// One gap for `earlier` and this one, with no message between them.
    pub(super) fn after(self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        match (earlier.missed, self.missed) {
            (Some(first), Some(second)) => Self::lagged(first + second),
            (Some(_), None) => self,
            (None, _) => earlier,
        }
    }

    /// What happened. Of several things in a row, the first that lost an unknown number.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Exactly how many messages are missing. It is known only for [`Reason::Lagged`].
    pub fn missed(&self) -> Option<u64> {
        self.missed
    }

    /// The error that ended the connection, if one did.
    pub fn cause(&self) -> Option<&Error> {
        self.cause.as_ref()
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.reason, &self.cause) {
            (Reason::Disconnected, Some(cause)) => cause.fmt(f),
            (Reason::Disconnected, None) => f.write_str("the connection was replaced"),
            (Reason::Moved, _) => f.write_str("the subscription moved to another server"),
            (Reason::NotificationsOff, _) => f.write_str("keyspace notifications were turned off"),
            (Reason::Lagged, _) => {
                write!(f, "the reader fell behind and missed {}", self.missed.unwrap_or_default())
            }
        }
    }
}
