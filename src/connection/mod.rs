//! One multiplexed socket. Callers append commands to a queue; a task of the connection's own
//! dials, writes, reads and redials.
//!
//! Replies are matched to callers by position, and a position is kept until its reply has been
//! read or the socket is closed, so a reply reaches only its own caller.

mod abandoned;
mod batch;
mod dial;
mod driver;
mod handle;
mod on_stall;
mod queue;
mod read_buffer;
mod reauth;
mod reconnect;
mod reply_future;
mod shared;
mod watchdog;

pub(crate) use self::{
    batch::{BatchError, BatchReply, SendOptions, SubmitError, stranger},
    dial::{ServerHello, ServerMode, hello_says_replica},
    handle::Connection,
    on_stall::OnStall,
    queue::BatchWriter,
    reply_future::ReplyFuture,
    shared::{ConnectionKind, Connector, Listener},
};
