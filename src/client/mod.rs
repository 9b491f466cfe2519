//! The clients. Each feature adds its own methods to `Client`, in the `api.rs` of its folder.

mod calls;
mod close;
mod handle;
mod typed;

pub(crate) use self::close::CloseGuard;
pub use self::{
    calls::CommandFuture,
    handle::Client,
    typed::{Cluster, ReplicationClient},
};
