//! What a consumer and its deliveries ask of their group.

use std::ops::RangeBounds;
use std::sync::LazyLock;

use bytes::Bytes;

use crate::cmd::{StreamEntry, StreamId, StreamPosition};
use crate::error::{is_out_of_memory, refuses_only_writes};
use crate::{Client, FromReply, Reader, Result, Script};

static CREATE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("create.lua")).declared_keys_only());

pub(super) struct ConsumerGroup {
    pub(super) redis: Client,
    pub(super) stream: Bytes,
    pub(super) name: Bytes,
}

/// An entry's fields as they came, so that one which does not convert holds up no other.
pub(super) struct Unread(pub(super) Bytes);

impl FromReply for Unread {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        reply.frame().map(Self)
    }
}

/// A row of XPENDING: the id, the milliseconds idle, and the deliveries. The consumer's name is
/// skipped, because it need not be text.
pub(super) type Pending = (StreamId, (), i64, u64);

impl ConsumerGroup {
    /// Creates the stream and the group, unless they exist.
    pub(super) async fn create(&self, start: StreamPosition) -> Result<()> {
        let Self { redis, stream, name } = self;
        // Dragonfly 1.40 crashes when asked to create a stream under a key of another type.
        redis.xlen(stream).await?;
        let mut result =
            redis.xgroup_create(stream, name, start).create_stream().idempotent().await;
        // A server refuses the write before it looks for the group.
        if result.as_ref().is_err_and(|error| refuses_only_writes(error.message()))
            && self.pending(.., 1).await.is_ok()
        {
            return Ok(());
        }
        if result.as_ref().is_err_and(|error| is_out_of_memory(error.message())) {
            result = match redis.eval(&CREATE, [stream]).arg(name).arg(start).idempotent().await {
                // Without permission for scripts, the lack of memory is still the reason.
                Err(error) if error.code() != Some("BUSYGROUP") => result,
                created => created,
            };
        }
        result.or_else(|error| if error.code() == Some("BUSYGROUP") { Ok(()) } else { Err(error) })
    }

    pub(super) async fn pending(
        &self,
        ids: impl RangeBounds<StreamId>,
        count: usize,
    ) -> Result<Vec<Pending>> {
        self.redis.xpending_entries(&self.stream, &self.name, ids, count).reply().await
    }

    pub(super) async fn last_entries(
        &self,
        ids: impl RangeBounds<StreamId>,
        count: usize,
    ) -> Result<Vec<StreamEntry<Unread>>> {
        self.redis.xrevrange(&self.stream, ids).count(count).await
    }
}
