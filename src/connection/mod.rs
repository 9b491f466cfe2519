//! One multiplexed socket. Callers add commands to a queue; a task of the connection's own dials,
//! writes, reads and redials. Commands that cannot be sent yet wait in the queue's outbox.
//!
//! Replies are matched to callers by position, and a position is kept until its reply has been
//! read or the socket is closed, so a reply reaches only its own caller.

mod abandoned;
mod batch;
mod dial;
mod drain;
mod driver;
mod handle;
mod on_stall;
mod outbox;
mod pacing;
mod queue;
mod read_buffer;
mod reauth;
mod reconnect;
mod reply_future;
mod round_trip;
mod shared;
mod waiters;
mod watchdog;
mod wire;
mod write_order;

pub(crate) use self::batch::{
    BatchError, BatchReply, BatchWriter, LARGE_TRANSFER, Routing, SendOptions, SubmitError,
    stranger,
};
pub(crate) use self::dial::{ServerHello, ServerMode, hello_says_replica};
pub(crate) use self::handle::Connection;
pub(crate) use self::on_stall::{Fallback, OnStall};
pub(crate) use self::queue::NOT_ANSWERING;
pub(crate) use self::reconnect::runtime_is_gone;
pub(crate) use self::reply_future::ReplyFuture;
pub(crate) use self::round_trip::RoundTrip;
pub(crate) use self::shared::{ConnectionKind, Connector, Listener};
pub(crate) use self::write_order::{Hold, KeyHash, Sequence, WriteOrder};
