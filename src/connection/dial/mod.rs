//! Opens a socket, logs in and learns which server answered.

mod dialer;
mod handshake;
mod role;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod transport;

pub(crate) use self::{
    dialer::Dialer,
    handshake::{ServerHello, ServerMode},
    role::hello_says_replica,
    stream::auth_commands,
    transport::Transport,
};
