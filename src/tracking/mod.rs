//! The client-side cache: replies kept in memory for as long as the server vouches for them.
//!
//! A miss makes one attempt on the tracking connection to its key's primary. Whatever is not a
//! plain success goes to the dispatcher's retry loop, and that answer is not kept.

mod api;
mod cache;
mod connection;
mod connections;
mod eviction;
mod fill;
mod options;
mod store;

pub(crate) use self::cache::{Cache, ReadGuard};
pub use self::options::{CacheOptions, CacheStats};
