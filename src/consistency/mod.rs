//! Read-your-writes on replicas.
//!
//! A write leaves a stamp on its keys (`stamps`). Probes show which stamps each replica has caught up
//! with (`lag_tracker`), and a read goes only to a replica that is past the stamps of its keys. A
//! `token` carries the same promise to another client.

mod lag_tracker;
mod stamps;
mod token;

pub use self::token::WriteToken;
pub(crate) use self::{
    lag_tracker::{Assessment, LagTracker, Layout, LayoutMember, ShardLayout},
    stamps::WriteStamps,
    token::Position,
};
