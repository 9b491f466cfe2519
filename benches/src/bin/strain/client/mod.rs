//! The trait through which the loads drive a client.

mod ours;
mod redis_rs;

use std::{error::Error, fmt, time::Duration};

pub use ours::Keyway;
pub use redis_rs::{
    ClusterConnection, ClusterPool, ConnectionManager, Pool, RedisRs, SentinelPool,
};

use crate::{job::Target, rows::Row};

pub type Reply<T = ()> = Result<T, Failure>;

/// A failed call. Its message is not formatted until it is needed, as that would count as CPU time.
pub enum Failure {
    Keyway(keyway::Error),
    Other(Box<dyn Error + Send + Sync>),
}

impl Failure {
    pub fn other(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keyway(error) => error.fmt(f),
            Self::Other(error) => error.fmt(f),
        }
    }
}

/// A future that may run on any worker.
pub trait Call<T = ()>: Future<Output = Reply<T>> + Send {}

impl<T, F: Future<Output = Reply<T>> + Send> Call<T> for F {}

/// Calls with no `deadline` argument end by [`DEADLINE`](crate::job::DEADLINE).
pub trait Client: Sized + Send + Sync + 'static {
    /// Whether a task can have a connection to itself, which WATCH needs.
    const CAN_WATCH: bool;

    fn connect(target: &Target, row: &Row) -> impl Future<Output = anyhow::Result<Self>> + Send;
    fn get(&self, key: &str) -> impl Call;
    /// Gives the bytes in the value.
    fn get_size(&self, key: &str) -> impl Call<usize>;
    fn set(&self, key: &str, value: &[u8]) -> impl Call;
    fn set_within(
        &self,
        key: &str,
        value: &[u8],
        deadline: Duration,
        idempotent: bool,
    ) -> impl Call;
    fn rpush(&self, key: &str, number: u64) -> impl Call;
    /// Gives the bytes in all the values.
    fn mget(&self, keys: &[&str]) -> impl Call<usize>;
    /// One pipeline with a GET for each key. Gives the bytes in all the values.
    fn pipeline(&self, keys: &[&str]) -> impl Call<usize>;
    /// Gives the number of members.
    fn smembers(&self, key: &str, deadline: Duration) -> impl Call<usize>;
    /// Runs [`BUSY_SCRIPT`](crate::job::BUSY_SCRIPT).
    fn busy_script(&self, spins: u64) -> impl Call;
    /// Runs [`COUNTER_SCRIPT`](crate::job::COUNTER_SCRIPT) `count` times in one pipeline.
    fn counter_scripts(&self, key: &str, count: usize) -> impl Future<Output = Vec<Reply>> + Send;
    /// Runs [`LIMITER_SCRIPT`](crate::job::LIMITER_SCRIPT).
    fn limit_rate(&self, key: &str) -> impl Call;
    /// Watches both keys, reads `shared` and writes `own`, again and again until that commits.
    fn check_and_set(&self, shared: &'static str, own: &'static str) -> impl Call;
}
