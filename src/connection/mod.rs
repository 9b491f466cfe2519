//! One multiplexed socket. Callers append commands to a queue; a task of the connection's own
//! dials, writes, reads and redials.
//!
//! Replies are matched to callers by position, and a position is kept until its reply has been
//! read or the socket is closed, so a reply reaches only its own caller.

mod abandoned;
mod dial;
mod driver;
mod handle;
mod on_stall;
mod queue;
mod read_buffer;
mod reauth;
mod reconnect;
mod reply_future;
mod watchdog;

pub(crate) use self::{
    abandoned::Abandoned,
    dial::{Dialer, ServerHello, ServerMode, hello_says_replica},
    handle::{Connection, ConnectionKind, Connector, Listener},
    on_stall::OnStall,
    queue::{BatchError, BatchReply, BatchWriter, SendOptions, SubmitError, stranger},
    reply_future::ReplyFuture,
};
