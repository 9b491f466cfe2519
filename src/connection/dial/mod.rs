//! Opens a socket, logs in and learns which server answered.

mod dialer;
mod handshake;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod transport;

pub(crate) use self::{
    dialer::Dialer,
    handshake::{ServerHello, ServerMode},
    stream::auth_commands,
    transport::Transport,
};
