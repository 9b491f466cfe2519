//! A batch of commands: how it is put together and sent, and what comes back.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::on_stall::OnStall;
use super::write_order::{Hold, KeyHash, KeyWrite, Sequence};
use crate::resp::{Args, Output};
use crate::time::FOR_EVER;
use crate::topology::{Id, Identity};
use crate::{Error, ErrorKind};

/// Commands or replies of so many bytes keep a fast link busy for a millisecond or more.
pub(crate) const LARGE_TRANSFER: usize = 128 << 10;

/// The conditions under which a batch is sent.
#[derive(Clone, Copy)]
pub(crate) struct SendOptions {
    pub(crate) deadline: Instant,
    /// All the time that the call had.
    pub(crate) timeout: Duration,
    /// The server that the caller means.
    pub(crate) identity: Identity,
    /// Whether only a cluster's primary may answer. `None` leaves the socket as it is.
    pub(crate) primary_only: Option<bool>,
    /// Nothing may be sent ahead of it, since it is a login, a MULTI is open, or each reply counts.
    pub(crate) alone: bool,
    /// It is, or its replies are likely to be, a large transfer.
    pub(crate) is_large: bool,
    pub(crate) on_stall: OnStall,
    pub(crate) routing: Routing,
    /// A batch that has none is given one if it has to wait.
    pub(crate) sequence: Option<Sequence>,
}

/// How a batch came to this server, which says when it should go to another.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Routing {
    /// The caller named the server.
    Named,
    /// An ASK led here, so later writes to its keys may be sent elsewhere.
    Asked,
    /// The server is a replica, and others could answer too.
    Replica,
    /// This version of the routing table has the server as the primary of its slot, or slots.
    Primary { version: u32, slot: Option<u16> },
}

impl SendOptions {
    /// For a batch of keyway's own, which waits for as long as the socket lasts.
    pub(crate) fn internal(deadline: Instant, identity: Identity) -> Self {
        Self {
            deadline,
            timeout: FOR_EVER,
            identity,
            primary_only: None,
            alone: false,
            is_large: false,
            on_stall: OnStall::AwaitNewSocket,
            routing: Routing::Named,
            sequence: None,
        }
    }
}

/// Commands that are written together and answered together.
pub(crate) struct BatchWriter<'a> {
    pub(super) output: &'a mut Output,
    /// Where the first command of a batch that has to wait is kept, instead of in `output`.
    pub(super) first: Option<&'a mut Args>,
    pub(super) keys: &'a mut VecDeque<WrittenKey>,
    pub(super) sequence: Sequence,
    /// The number of the last command's reply.
    pub(super) reply: u64,
    pub(super) writes: bool,
}

/// A write to a key, with the number of the reply that says what became of it.
#[derive(Clone, Copy)]
pub(super) struct WrittenKey {
    pub(super) write: KeyWrite,
    pub(super) reply: u64,
}

impl BatchWriter<'_> {
    /// Says that it has an effect, and so must not run after the socket has been given up.
    #[inline]
    pub(crate) fn mark_as_write(&mut self) {
        self.writes = true;
    }

    /// Says that the last command writes `key`, and must keep its order among such commands.
    #[inline]
    pub(crate) fn mark_key(&mut self, key: KeyHash) {
        self.keys.push_back(WrittenKey { write: (key, self.sequence), reply: self.reply });
    }

    #[inline]
    pub(crate) fn push(&mut self, command: &Args) {
        match self.first.take() {
            Some(first) => first.clone_from(command),
            None => self.output.push(command),
        }
        self.reply += 1;
    }
}

/// Why a batch that cannot wait in the outbox was not taken.
pub(crate) enum SubmitError {
    /// The first dial is under way, or the socket is being replaced.
    Dialling,
    Full,
    Stalled,
    /// The socket leads to another server than the caller means, and is being closed.
    Stranger,
    /// There is no socket, and the connection is trying to get one.
    Down(Error),
    /// There will be no socket again.
    Ended,
}

/// The replies to a batch, in order. They are all there unless it broke off.
#[derive(Default)]
pub(crate) struct BatchReply {
    pub(crate) frames: SmallVec<[Bytes; 1]>,
    pub(crate) error: Option<BatchError>,
    /// The [`run_id`](super::ServerHello::run_id) of the server that answered.
    pub(crate) run: Option<Id>,
    /// On the keys of its writes that may have to be sent again.
    pub(crate) hold: Option<Box<Hold>>,
}

impl BatchReply {
    pub(crate) fn failed(why: BatchError) -> Self {
        Self { error: Some(why), ..Self::default() }
    }
}

/// Why the rest of a batch has no replies.
#[derive(Clone)]
pub(crate) enum BatchError {
    /// It was not sent, because of a fault.
    Unsent(Error),
    /// It was not sent, because the socket leads to another server than the caller means.
    Stranger,
    /// It was not sent, and should be routed afresh.
    Recalled(Error),
    /// It was not sent, because on this socket it would have overtaken a write.
    OutOfTurn(Id),
    /// It was not sent, and there is no time left to do so.
    Shed(Error),
    /// The socket went while it was in flight.
    Lost(Error),
    /// The same, and it was the oldest batch there, so it may be why the server hung up.
    LostFirst(Error),
    /// The next reply was malformed or past a limit.
    Garbled(Error),
    Expired,
    /// The server stalled for longer than the batch's [`OnStall`] allows.
    Stalled,
}

impl BatchError {
    pub(crate) fn into_cause(self) -> Option<Error> {
        match self {
            Self::Unsent(cause)
            | Self::Recalled(cause)
            | Self::Shed(cause)
            | Self::Lost(cause)
            | Self::LostFirst(cause)
            | Self::Garbled(cause) => Some(cause),
            Self::Stranger => Some(stranger()),
            Self::OutOfTurn(_) | Self::Expired | Self::Stalled => None,
        }
    }
}

pub(crate) fn stranger() -> Error {
    let message = "the server at this address has not been shown to be of this deployment; \
                   it has restarted, or another has taken the address";
    Error::new(ErrorKind::Connection, message)
}
