//! Where a lost group starts again, for a consumer that must not go back to the stream's start.
//!
//! A checkpoint is an entry up to which the group has nothing left to do. It counts only while that
//! very entry is in the stream, because a stream that was made again may repeat its ids.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::Bound,
};

use super::group::Group;
use crate::{Result, Value, cmd::StreamId};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Checkpoint {
    id: StreamId,
    /// A hash of the entry's fields.
    fields: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Checkpoints {
    pub(super) acknowledged: Option<Checkpoint>,
    /// For when a failover or a restart has lost the later entry.
    pub(super) joined: Option<Checkpoint>,
}

impl Checkpoint {
    pub(super) fn new(id: StreamId, fields: &[u8]) -> Self {
        Self { id, fields: BuildHasherDefault::<DefaultHasher>::new().hash_one(fields) }
    }

    /// The last entry before all that the group has pending or unread, if there is one.
    pub(super) async fn of(group: &Group) -> Result<Option<Self>> {
        // `GroupInfo` would refuse a name that is not text.
        let groups: Vec<Value> = group.redis.xinfo_groups(&group.stream).reply().await?;
        let is_ours =
            |info: &&Value| info.get("name").and_then(Value::as_bytes) == Some(&group.name);
        let last = groups.iter().find(is_ours).and_then(|info| info.get("last-delivered-id"));
        let Some(last) = last.and_then(Value::as_str) else { return Ok(None) };
        let last = last.parse()?;
        let end = match group.pending(.., 1).await?.first() {
            Some(&(oldest, ..)) if oldest <= last => Bound::Excluded(oldest),
            _ => Bound::Included(last),
        };
        let entry = group.last_entry((Bound::Unbounded, end)).await?;
        Ok(entry.map(|entry| Self::new(entry.id, &entry.fields.0)))
    }
}

impl Checkpoints {
    /// The id of the latest that is still in the stream, or else the stream's start.
    pub(super) async fn latest(self, group: &Group) -> Result<StreamId> {
        for checkpoint in [self.acknowledged, self.joined].into_iter().flatten() {
            let entry = group.last_entry(checkpoint.id..=checkpoint.id).await?;
            if entry.is_some_and(|entry| Checkpoint::new(entry.id, &entry.fields.0) == checkpoint) {
                return Ok(checkpoint.id);
            }
        }
        Ok(StreamId::ZERO)
    }
}
