//! Ready-made recipes. They send their commands through the public API, so you can also write your
//! own. [`Client::close`](crate::Client::close) waits for their background work.

mod balancer;
mod cache;
mod consumer;
mod errors;
mod lock;

pub use balancer::{Balancer, Site};
pub use cache::{CacheAside, CacheAsideBuilder, Written};
pub use consumer::{Consumer, Delivery};
pub use lock::{Lock, LockGuard, Loss};
