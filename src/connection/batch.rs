//! How a batch of commands is to be sent, and what comes back.

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::on_stall::OnStall;
use crate::topology::Identity;
use crate::{Error, ErrorKind};

/// The conditions under which a batch is sent.
#[derive(Clone, Copy)]
pub(crate) struct SendOptions {
    pub(crate) deadline: Instant,
    /// The server that the caller means.
    pub(crate) identity: Identity,
    /// Whether only a cluster's primary may answer. `None` leaves the socket as it is.
    pub(crate) primary_only: Option<bool>,
    /// Nothing may be sent ahead of it, since it is a login, a MULTI is open, or each reply counts.
    pub(crate) alone: bool,
    pub(crate) on_stall: OnStall,
}

impl SendOptions {
    /// For a batch of keyway's own, which waits for as long as the socket lasts.
    pub(crate) fn internal(deadline: Instant, identity: Identity) -> Self {
        Self {
            deadline,
            identity,
            primary_only: None,
            alone: false,
            on_stall: OnStall::AwaitWatchdog,
        }
    }
}

/// Why a batch was not queued.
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
    Ended(Error),
}

/// The replies to a batch, in order. They are all there unless it broke off.
#[derive(Default)]
pub(crate) struct BatchReply {
    pub(crate) frames: SmallVec<[Bytes; 1]>,
    pub(crate) error: Option<BatchError>,
}

impl BatchReply {
    pub(crate) fn failed(why: BatchError) -> Self {
        Self { error: Some(why), ..Self::default() }
    }
}

/// Why the rest of a batch has no replies.
#[derive(Clone)]
pub(crate) enum BatchError {
    /// None of it reached the socket, and none will.
    Unsent(Error),
    /// The socket went while it was in flight.
    Lost(Error),
    /// The next reply was malformed or past a limit.
    Garbled(Error),
    Expired,
    /// The server stalled for longer than the batch's [`OnStall`] allows.
    Stalled,
}

pub(crate) fn stranger() -> Error {
    let message = "the server at this address has not been shown to be of this deployment; \
                   it has restarted, or another has taken the address";
    Error::new(ErrorKind::Connection, message)
}
