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

pub(crate) use self::batch::{BatchError, BatchReply, SendOptions, SubmitError, stranger};
pub(crate) use self::dial::{ServerHello, ServerMode, hello_says_replica};
pub(crate) use self::handle::Connection;
pub(crate) use self::on_stall::OnStall;
pub(crate) use self::queue::BatchWriter;
pub(crate) use self::reply_future::ReplyFuture;
pub(crate) use self::shared::{ConnectionKind, Connector, Listener};
