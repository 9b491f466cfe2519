//! Consumer groups, which share out a stream's entries and track them until they are acknowledged.

use std::ops::RangeBounds;

use super::streams::write_id_range;
use super::streams::write_streams;
use super::vocabulary::*;
use super::{Deletion, StreamEntry, StreamId, StreamPosition, XRangeOptions};

kinds! {
    XGroupCreateOptions: xgroup_create,
    XGroupSetIdOptions: xgroup_setid,
    XReadGroupOptions: xreadgroup,
    XAckDelOptions: xackdel,
    XNackOptions: xnack,
    XPendingOptions: xpending_entries,
    XClaimOptions: xclaim,
    XAutoClaimOptions: xautoclaim,
}

commands! {
    /// Creates a group that reads from `start`. It fails with code `BUSYGROUP` if there is one.
    fn xgroup_create(key: impl ToArg, group: impl ToArg, start: impl Into<StreamPosition>)
        -> (), XGroupCreateOptions
        = "XGROUP CREATE".key(key).arg(group).arg(start.into());
    /// Makes a group read on from `start`.
    fn xgroup_setid(key: impl ToArg, group: impl ToArg, start: impl Into<StreamPosition>)
        -> (), XGroupSetIdOptions
        = "XGROUP SETID".key(key).arg(group).arg(start.into());
    /// Deletes a group, and says whether it existed.
    fn xgroup_destroy(key: impl ToArg, group: impl ToArg) -> bool
        = "XGROUP DESTROY".key(key).arg(group);
    /// Adds a consumer to a group, and says whether it is new.
    fn xgroup_createconsumer(key: impl ToArg, group: impl ToArg, consumer: impl ToArg) -> bool
        = "XGROUP CREATECONSUMER".key(key).arg(group).arg(consumer);
    /// Deletes a consumer, and gives the number of pending entries that are dropped with it.
    fn xgroup_delconsumer(key: impl ToArg, group: impl ToArg, consumer: impl ToArg) -> u64
        = "XGROUP DELCONSUMER".key(key).arg(group).arg(consumer);

    /// Hands `consumer` the entries that the group has not delivered yet, by key.
    fn xreadgroup<K, F>(keys: impl ToArgs, group: impl ToArg, consumer: impl ToArg)
        -> Vec<(K, Vec<StreamEntry<F>>)>, XReadGroupOptions
        = "XREADGROUP".named("GROUP", group).arg(consumer).options()
            .with(write_streams, keys.into_iter().map(|key| (key, ">")));
    /// Hands `consumer` its own pending entries again, after an id in each stream. The fields of
    /// an entry that has since been deleted are `None`.
    fn xreadgroup_pending<K, F>(
        streams: impl IntoIterator<Item = (impl ToArg, StreamId)>,
        group: impl ToArg,
        consumer: impl ToArg,
    ) -> Vec<(K, Vec<StreamEntry<Option<F>>>)>, XRangeOptions
        = "XREADGROUP".named("GROUP", group).arg(consumer).options().with(write_streams, streams)
        => backlog;
    /// Acknowledges entries, and gives the number that were pending.
    fn xack(key: impl ToArg, group: impl ToArg, ids: impl ToArgs) -> u64
        = "XACK".key(key).arg(group).list(ids).or(ZERO);
    /// Acknowledges entries and deletes them. Redis 8.2.
    fn xackdel(key: impl ToArg, group: impl ToArg, ids: impl ToArgs)
        -> Vec<Deletion>, XAckDelOptions
        = "XACKDEL".key(key).arg(group).options().named_list("IDS", ids).or(EMPTY);
    /// Gives pending entries back for any consumer to claim, and counts them. Redis 8.8.
    fn xnack(key: impl ToArg, group: impl ToArg, why: Nack, ids: impl ToArgs) -> u64, XNackOptions
        = "XNACK".key(key).arg(group).arg(why).named_list("IDS", ids).or(ZERO);

    /// How many entries a group has delivered and not seen acknowledged, and to whom.
    fn xpending(key: impl ToArg, group: impl ToArg) -> PendingSummary
        = "XPENDING".key(key).arg(group);
    /// Up to `count` of a group's pending entries whose ids are in `ids`.
    fn xpending_entries(
        key: impl ToArg,
        group: impl ToArg,
        ids: impl RangeBounds<StreamId>,
        count: usize,
    ) -> Vec<PendingEntry>, XPendingOptions
        = "XPENDING".key(key).arg(group).with(write_id_range, ids).arg(count);
    /// Hands `consumer` those of `ids` that have been pending for `min_idle` and still exist.
    fn xclaim<F>(
        key: impl ToArg,
        group: impl ToArg,
        consumer: impl ToArg,
        min_idle: Duration,
        ids: impl ToArgs,
    ) -> Vec<StreamEntry<F>>, XClaimOptions
        = "XCLAIM".key(key).arg(group).arg(consumer).millis(min_idle).list(ids).or(EMPTY)
        => surviving;
    /// Hands `consumer` the entries from `start` on that have been pending for `min_idle`.
    fn xautoclaim<F>(
        key: impl ToArg,
        group: impl ToArg,
        consumer: impl ToArg,
        min_idle: Duration,
        start: StreamId,
    ) -> AutoClaim<StreamEntry<F>>, XAutoClaimOptions
        = "XAUTOCLAIM".key(key).arg(group).arg(consumer).millis(min_idle).arg(start);
}

options! {
    impl[] (), [XGroupCreateOptions] {
        /// Creates the stream if it is missing.
        fn create_stream() = .word("MKSTREAM");
    }
    impl[] (), [XGroupCreateOptions, XGroupSetIdOptions] {
        /// Says how many entries precede the start, so that the group's lag is known. Redis 7.
        fn entries_read(count: u64) = .named("ENTRIESREAD", count);
    }
    impl[R] R, [XReadGroupOptions] {
        /// Takes each entry as acknowledged once it is sent.
        fn no_ack() = .word("NOACK");
    }
    impl[K: FromReply, F: FromReply] Vec<(K, Vec<StreamEntry<F>>)>, [XReadGroupOptions] {
        /// First claims the entries that have been pending for `min_idle`. Redis 8.4.
        fn claim(min_idle: Duration) -> Vec<(K, Vec<ClaimedEntry<F>>)>
            = .word("CLAIM").millis(min_idle);
    }
    impl[R] R, [XPendingOptions] {
        /// Only the entries that have been pending for `time`.
        fn min_idle(time: Duration) = .once(Group::Condition).word("IDLE").millis(time).hoist(2, 3);
        /// Only the entries of `consumer`.
        fn consumer(consumer: impl ToArg) = .once(Group::Mode).arg(consumer);
    }
    impl[R] R, [XClaimOptions, XNackOptions] {
        /// Sets each entry's count of deliveries.
        fn deliveries(count: u64) = .named("RETRYCOUNT", count);
        /// Also takes entries that are not pending.
        fn force() = .word("FORCE");
    }
    impl[R] R, [XClaimOptions] {
        /// Records the entries as delivered `time` ago.
        fn idle(time: Duration) = .once(Group::Mode).word("IDLE").millis(time);
        /// Records the entries as delivered at `moment`.
        fn delivered_at(moment: SystemTime) = .once(Group::Mode).word("TIME").moment(moment);
        /// Moves the group's position forward to `id`.
        fn last_id(id: StreamId) = .named("LASTID", id);
    }
    impl[] Vec<StreamEntry<()>>, [XClaimOptions] {
        /// Gives only the ids, and does not count a delivery.
        fn just_ids() -> Vec<StreamId> = .word("JUSTID");
    }
    impl[R] R, [XAutoClaimOptions] {
        /// Claims at most `count` entries rather than 100.
        fn count(count: usize) = .once(Group::Count).positive("COUNT", count);
    }
    impl[] AutoClaim<StreamEntry<()>>, [XAutoClaimOptions] {
        /// Gives only the ids, and does not count a delivery.
        fn just_ids() -> AutoClaim<StreamId> = .word("JUSTID");
    }
}

words! {
    /// Why [`xnack`] gives an entry back, which decides its count of deliveries.
    enum Nack {
        /// It was not tried, so the delivery is not counted.
        Silent = "SILENT",
        /// It failed, and the delivery counts.
        Fail = "FAIL",
        /// It can never succeed, so the count is set to its maximum.
        Fatal = "FATAL",
    }
}

rows! {
    /// The reply to [`xpending`].
    struct PendingSummary {
        /// The number of pending entries.
        count: u64,
        /// The oldest of them.
        first: Option<StreamId>,
        /// The newest of them.
        last: Option<StreamId>,
        /// The consumers that hold any, each with its number.
        consumers: Vec<(String, u64)>,
    }

    /// An entry that was delivered and is not yet acknowledged.
    /// See [`xpending_entries`](fn@xpending_entries).
    struct PendingEntry {
        /// Its id.
        id: StreamId,
        /// Who holds it. Empty after [`xnack`].
        consumer: String,
        /// The time since it was last delivered. `None` after [`xnack`].
        idle: Option<Duration> => millis_if_any,
        /// How often it has been delivered.
        deliveries: u64,
    }

    /// An entry from an [`xreadgroup`] that also claims.
    ///
    /// ```no_run
    /// use std::time::Duration;
    ///
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let read = redis.xreadgroup::<String, Vec<(String, String)>>(["jobs"], "mailers", "m1");
    /// for (_, entries) in read.claim(Duration::from_secs(60)).await? {
    ///     entries.iter().for_each(|entry| println!("{}: {}", entry.id, entry.deliveries));
    /// }
    /// # Ok(()) }
    /// ```
    struct ClaimedEntry<F> {
        /// Its id.
        id: StreamId,
        /// Its fields and their values.
        fields: F,
        /// How long it had been pending.
        idle: Option<Duration> => millis_if_any,
        /// How often it was delivered before. Zero for a new entry.
        deliveries: u64,
    }
}

/// One page of [`xautoclaim`].
///
/// ```no_run
/// use std::time::Duration;
///
/// use keyway::cmd::StreamId;
///
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// let (idle, start) = (Duration::from_secs(60), StreamId::new(0, 0));
/// let page = redis.xautoclaim::<Vec<(String, String)>>("jobs", "mailers", "m1", idle, start).await?;
/// println!("claimed {}; go on from {:?}", page.entries.len(), page.next);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AutoClaim<E> {
    /// Where the next page starts, unless this is the last.
    pub next: Option<StreamId>,
    /// What was claimed.
    pub entries: Vec<E>,
    /// The pending entries found to be deleted, which are no longer pending. Redis 6.2 does not
    /// name them, and leaves them pending for the consumer that claimed them.
    pub deleted: Vec<StreamId>,
}

impl<E: FromReply> FromReply for AutoClaim<E> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let parts = reply.clone().array()?.clamp(2, 3);
        row(reply, parts, |reply| {
            Ok(Self {
                next: Some(reply.read()?).filter(|next| *next != StreamId::ZERO),
                entries: surviving(reply)?,
                deleted: if parts == 3 { reply.read()? } else { Vec::new() },
            })
        })
    }
}

/// Redis 6.2 sends nil for a claimed entry that was deleted, where later servers send nothing.
fn surviving<E: FromReply>(reply: &mut Reader<'_>) -> Result<Vec<E>> {
    Ok(reply.read::<Vec<Option<E>>>()?.into_iter().flatten().collect())
}

type Backlog<K, F> = Vec<(K, Vec<StreamEntry<Option<F>>>)>;

/// A deleted entry's fields are nil, or on Dragonfly an empty list.
fn backlog<K: FromReply, F: FromReply>(reply: &mut Reader<'_>) -> Result<Backlog<K, F>> {
    struct Pending<F>(StreamEntry<Option<F>>);

    impl<F: FromReply> FromReply for Pending<F> {
        fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
            row(reply, 2, |reply| {
                let id = reply.read()?;
                let fields = match reply.clone().array()? {
                    0 => reply.skip().map(|()| None)?,
                    _ => Some(reply.read()?),
                };
                Ok(Self(StreamEntry { id, fields }))
            })
        }
    }

    let streams = reply.read::<Vec<(K, Vec<Pending<F>>)>>()?.into_iter();
    Ok(streams.map(|(key, entries)| (key, entries.into_iter().map(|it| it.0).collect())).collect())
}
