//! The clients. Each feature adds its own methods to `Client`, in the `api.rs` of its folder.

mod calls;
mod close;
mod handle;
mod typed;

pub use self::calls::CommandFuture;
pub(crate) use self::close::CloseGuard;
pub use self::handle::Client;
pub use self::typed::{Cluster, ReplicationClient};
