//! Discovery through Sentinel. `source` asks the sentinels, and `opinions` decides whose word counts.
//! The primary that they name then goes through the election in `replication`.

mod events;
mod opinions;
mod source;

pub(crate) use self::opinions::{Opinions, SentinelReport};
pub(crate) use self::source::Sentinels;
