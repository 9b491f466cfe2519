//! Read-your-writes on replicas.
//!
//! A write leaves a stamp on its keys (`stamps`). Probes show which stamps each replica has caught up
//! with (`lag_tracker`), and a read goes only to a replica that is past the stamps of its keys. One
//! that finds none asks for a `fence`. A `token` carries the same promise to another client.

mod api;
mod fence;
mod lag_tracker;
mod stamps;
mod token;

pub(crate) use self::fence::Fences;
pub(crate) use self::lag_tracker::{Assessment, LagTracker};
pub(crate) use self::stamps::WriteStamps;
pub(crate) use self::token::Position;
pub use self::token::WriteToken;
