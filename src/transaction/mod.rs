//! Commands that run as one, between MULTI and EXEC.
//!
//! A transaction is sent again whole or not at all, and once EXEC has run no error says
//! [`NotApplied`](crate::Outcome::NotApplied).

mod acquire;
mod api;
mod exclusive;
mod exec_reply;
mod key_queues;
mod multi;
mod watch;

pub use self::api::Transaction;
pub(crate) use self::exclusive::{ExclusiveConnection, not_for_sharing};
pub(crate) use self::exec_reply::exec_reply;
pub(crate) use self::key_queues::KeyQueues;
pub use self::watch::Retries;
