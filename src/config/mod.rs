//! Settings, and the strings that they are read from. No I/O.
//!
//! No error made here, and no `Debug` output, repeats a secret or a value that might be one.

mod choices;
mod credentials;
#[cfg(feature = "serde")]
mod deserialize;
mod limits;
mod mapper;
mod parse;
mod settings;
mod tls;
mod transport;
mod validate;

pub use credentials::Credentials;
pub(crate) use credentials::Login;
pub use limits::Limits;
#[cfg(feature = "tls")]
pub(crate) use tls::Pem;
pub use tls::Tls;

pub use self::choices::{Consistency, Protocol, ReadFrom};
pub use self::settings::Config;
pub(crate) use self::transport::CustomStream;
pub use self::validate::IntoConfig;
pub(crate) use self::validate::validate;
