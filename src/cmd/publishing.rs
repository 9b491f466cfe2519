//! Sending messages, and asking who listens. The questions go to every node.

use super::vocabulary::*;

kinds!(ChannelsOptions: pubsub_channels);

commands! {
    /// Sends `message` to a channel, and counts its subscribers on the node that took it.
    fn publish(channel: impl ToArg, message: impl ToArg) -> u64
        = "PUBLISH".arg(channel).arg(message);
    /// Like `publish`, within the shard that owns the channel's slot. Redis 7.
    fn spublish(channel: impl ToArg, message: impl ToArg) -> u64
        = "SPUBLISH".key(channel).arg(message);
    /// The channels that have subscribers, apart from those by pattern.
    fn pubsub_channels<T>() -> Vec<T>, ChannelsOptions = "PUBSUB CHANNELS";
    /// The shard channels that have subscribers. Redis 7.
    fn pubsub_shardchannels<T>() -> Vec<T>, ChannelsOptions = "PUBSUB SHARDCHANNELS";
    /// Each channel with the number of its subscribers, apart from those by pattern.
    fn pubsub_numsub<T>(channels: impl ToArgs) -> Vec<(T, u64)>
        = "PUBSUB NUMSUB".list(channels).or(EMPTY);
    /// Each shard channel with the number of its subscribers. Redis 7.
    fn pubsub_shardnumsub<T>(channels: impl ToArgs) -> Vec<(T, u64)>
        = "PUBSUB SHARDNUMSUB".list(channels).or(EMPTY);
    /// The number of patterns that are subscribed to, summed over the nodes.
    fn pubsub_numpat() -> u64 = "PUBSUB NUMPAT";
}

options! {
    impl[R] R, [ChannelsOptions] {
        /// Only the channels that match a glob.
        fn matching(pattern: impl ToArg) = .once(Group::Condition).arg(pattern);
    }
}
