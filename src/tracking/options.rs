//! What users set on a cache, and what they can read back.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// Below this, the bookkeeping would leave no room for replies.
const LEAST_BYTES: usize = 4 << 10;

/// The limits of a client-side cache, for [`Client::cached`](crate::Client::cached).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CacheOptions {
    pub(super) max_bytes: usize,
    pub(super) max_age: Duration,
}

impl CacheOptions {
    /// 64 MiB and one minute.
    pub fn new() -> Self {
        Self { max_bytes: 64 << 20, max_age: Duration::from_secs(60) }
    }

    /// The most memory that replies, their commands and the indexes may take. At least 4 KiB.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// The longest that a reply is served after it was asked for. A key's TTL cuts this short.
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let problem = if self.max_bytes < LEAST_BYTES {
            format!("a cache's max_bytes must be at least {LEAST_BYTES}, not {}", self.max_bytes)
        } else if self.max_age.is_zero() {
            "a cache's max_age must be above zero; use Duration::MAX for no limit".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, problem))
    }
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// What a client-side cache has done so far, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Reads answered from memory.
    pub hits: u64,
    /// Reads that could have been, and waited for a server. Several may have shared one request.
    pub misses: u64,
    /// Replies dropped because they had changed, or might have.
    pub invalidations: u64,
    /// Replies held, counting expired ones that have not been replaced yet.
    pub entries: usize,
    /// The memory that they take, with their commands and the indexes.
    pub bytes: usize,
}
