//! What a command is, apart from any connection. No I/O.

mod declare;
#[cfg(feature = "redis-protocol")]
mod frames;
mod group;
mod layout;
mod learned;
mod packed;
mod raw;
mod request;
mod spec;
mod table;
mod typed;

#[cfg(test)]
mod tests;

pub(crate) use self::packed::PackedRequests;
pub(crate) use declare::{commands, decoder, first, kinds, options};
pub(crate) use learned::Learned;
pub(crate) use raw::name_words;
pub use raw::{Cmd, cmd};
pub(crate) use request::Request;
pub(crate) use spec::{Fanout, Flags, Merge, Spec};
pub(crate) use table::{find, spec};
pub use typed::{Command, Plain};

pub(crate) use self::group::Group;
