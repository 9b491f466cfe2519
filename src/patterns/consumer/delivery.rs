//! One entry in the hands of the caller.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, Checkpoints};
use super::group::{ConsumerGroup, Pending};
use crate::cmd::{self, StreamId};
use crate::{FromReply, Reader, Result};

/// One entry from a [`Consumer`](super::Consumer), which has an example. Unless it is acknowledged,
/// it comes again.
#[must_use = "an entry that is not acknowledged is delivered again"]
pub struct Delivery {
    pub(super) group: Arc<ConsumerGroup>,
    pub(super) checkpoints: Option<Arc<Mutex<Checkpoints>>>,
    pub(super) id: StreamId,
    pub(super) fields: Bytes,
    pub(super) again: bool,
}

impl Delivery {
    /// The entry's id.
    pub fn id(&self) -> StreamId {
        self.id
    }

    /// The entry's fields, as any type that a hash can be read as.
    ///
    /// # Errors
    ///
    /// When they do not convert.
    pub fn fields<F: FromReply>(&self) -> Result<F> {
        Reader::new(&self.fields).read()
    }

    /// Whether it was pending already, so that somebody may have worked on it.
    pub fn is_redelivery(&self) -> bool {
        self.again
    }

    /// How often the group has delivered the entry, or 0 if it is no longer pending. Use it to set
    /// aside an entry that keeps failing.
    ///
    /// # Errors
    ///
    /// When the primary does not answer in time.
    pub async fn deliveries(&self) -> Result<u64> {
        let pending = self.group.pending(self.id..=self.id, 1).await?;
        Ok(pending.first().map_or(0, |&(.., deliveries)| deliveries))
    }

    /// Tells the group that the entry has been dealt with. It is safe to repeat.
    ///
    /// # Errors
    ///
    /// When the primary does not answer in time.
    pub async fn ack(&self) -> Result<()> {
        let ConsumerGroup { redis, stream, name } = &*self.group;
        let ack = cmd::xack(stream, name, [self.id]).idempotent();
        let Some(checkpoints) = &self.checkpoints else { return redis.send(ack).await.map(drop) };
        let older = cmd::xpending_entries(stream, name, ..=self.id, 1).reply::<Vec<Pending>>();
        let (acknowledged, older) = redis.pipeline_results((ack, older)).await;
        if acknowledged? == 1 && older.is_ok_and(|older| older.is_empty()) {
            checkpoints.lock().acknowledged = Some(Checkpoint::new(self.id, &self.fields));
        }
        Ok(())
    }
}

/// Shows no field or value.
impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("id", &self.id).finish_non_exhaustive()
    }
}
