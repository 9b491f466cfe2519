//! Where a lost group starts again, for a consumer that must not go back to the stream's start.
//!
//! A checkpoint is an entry up to which the group has nothing left to do. It counts only while that
//! very entry is in the stream, because a stream that was made again may repeat its ids.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Bound;

use super::group::ConsumerGroup;
use crate::cmd::StreamId;
use crate::{Result, Value};

/// How many entries are remembered from the join, since any of them may be deleted.
const KEPT_FROM_JOIN: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Checkpoint {
    id: StreamId,
    /// A hash of the entry's fields.
    fields: u64,
}

#[derive(Clone, Default)]
pub(super) struct Checkpoints {
    pub(super) acknowledged: Option<Checkpoint>,
    /// For when a failover or a restart has lost the later entry, or it was deleted. Newest first.
    pub(super) joined: Vec<Checkpoint>,
}

impl Checkpoint {
    pub(super) fn new(id: StreamId, fields: &[u8]) -> Self {
        Self { id, fields: BuildHasherDefault::<DefaultHasher>::new().hash_one(fields) }
    }

    /// The last entries before all that the group has pending or unread, newest first.
    pub(super) async fn of(group: &ConsumerGroup) -> Result<Vec<Self>> {
        // `GroupInfo` would refuse a name that is not text.
        let groups: Vec<Value> = group.redis.xinfo_groups(&group.stream).reply().await?;
        let is_ours =
            |info: &&Value| info.get("name").and_then(Value::as_bytes) == Some(&group.name);
        let last = groups.iter().find(is_ours).and_then(|info| info.get("last-delivered-id"));
        let Some(last) = last.and_then(Value::as_str) else { return Ok(Vec::new()) };
        let last = last.parse()?;
        let end = match group.pending(.., 1).await?.first() {
            Some(&(oldest, ..)) if oldest <= last => Bound::Excluded(oldest),
            _ => Bound::Included(last),
        };
        let entries = group.last_entries((Bound::Unbounded, end), KEPT_FROM_JOIN).await?;
        Ok(entries.iter().map(|entry| Self::new(entry.id, &entry.fields.0)).collect())
    }
}

impl Checkpoints {
    /// The id of the latest that is still in the stream, or else the stream's start.
    pub(super) async fn latest(self, group: &ConsumerGroup) -> Result<StreamId> {
        for checkpoint in self.acknowledged.into_iter().chain(self.joined) {
            let entry = group.last_entries(checkpoint.id..=checkpoint.id, 1).await?.pop();
            if entry.is_some_and(|entry| Checkpoint::new(entry.id, &entry.fields.0) == checkpoint) {
                return Ok(checkpoint.id);
            }
        }
        Ok(StreamId::ZERO)
    }
}
