//! Opens a socket, logs in and learns which server answered.

mod dialer;
mod handshake;
mod role;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod transport;

pub(crate) use self::dialer::Dialer;
pub(crate) use self::handshake::{ServerHello, ServerMode};
pub(crate) use self::role::hello_says_replica;
pub(crate) use self::stream::auth_commands;
pub(crate) use self::transport::Transport;
