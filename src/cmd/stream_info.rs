//! What a server says about a stream, its groups and their consumers.

use super::vocabulary::*;
use super::{StreamEntry, StreamId};

commands! {
    /// The size and the ends of a stream, which must exist.
    fn xinfo_stream<F>(key: impl ToArg) -> StreamInfo<F> = "XINFO STREAM".key(key);
    /// The whole state of a stream, for debugging, with up to `count` entries in each list.
    fn xinfo_stream_full(key: impl ToArg, count: usize) -> Value
        = "XINFO STREAM".key(key).word("FULL").positive("COUNT", count);
    /// The groups of a stream, which must exist.
    fn xinfo_groups(key: impl ToArg) -> Vec<GroupInfo> = "XINFO GROUPS".key(key);
    /// The consumers of a group, which must exist.
    fn xinfo_consumers(key: impl ToArg, group: impl ToArg) -> Vec<ConsumerInfo>
        = "XINFO CONSUMERS".key(key).arg(group);
}

records! {
    /// The reply to [`xinfo_stream`].
    struct StreamInfo<F> {
        /// The number of entries.
        len: u64 = "length",
        /// The number of groups.
        groups: u64 = "groups",
        /// The greatest id that an entry has had.
        last_id: StreamId = "last-generated-id",
        /// The greatest id that has been deleted. Redis 7.
        max_deleted_id: Option<StreamId> = "max-deleted-entry-id",
        /// The number of entries ever added. Redis 7.
        entries_added: Option<u64> = "entries-added",
        /// The oldest entry.
        first_entry: Option<StreamEntry<F>> = "first-entry",
        /// The newest entry.
        last_entry: Option<StreamEntry<F>> = "last-entry",
    }

    /// One consumer group. See [`xinfo_groups`](fn@xinfo_groups).
    struct GroupInfo {
        /// Its name.
        name: String = "name",
        /// The number of its consumers.
        consumers: u64 = "consumers",
        /// The number of entries delivered and not acknowledged.
        pending: u64 = "pending",
        /// The newest entry that it has delivered.
        last_delivered: StreamId = "last-delivered-id",
        /// The number of entries that it has read, if the server knows. Redis 7.
        entries_read: Option<u64> = "entries-read",
        /// The number of entries still to deliver, if the server knows. Redis 7.
        lag: Option<u64> = "lag",
    }

    /// One consumer of a group. See [`xinfo_consumers`](fn@xinfo_consumers).
    struct ConsumerInfo {
        /// Its name.
        name: String = "name",
        /// The number of entries that it holds.
        pending: u64 = "pending",
        /// The time since it last asked for entries or, before Redis 7.2, last got any.
        idle: Duration = "idle" => millis,
        /// The time since it last got entries, if it ever has. Redis 7.2.
        inactive: Option<Duration> = "inactive" => millis_if_any,
    }
}
