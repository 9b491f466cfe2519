//! Sets.

use super::vocabulary::*;
use super::{HRandOptions, PopOptions, ZRandOptions};

kinds!(RandOptions: srandmember, InterCardOptions: sintercard);

commands! {
    /// Adds `members`, and gives the number that are new.
    fn sadd(key: impl ToArg, members: impl ToArgs) -> u64 = "SADD".key(key).list(members).or(ZERO);
    /// Removes `members`, and gives the number that were there.
    fn srem(key: impl ToArg, members: impl ToArgs) -> u64 = "SREM".key(key).list(members).or(ZERO);
    /// The number of members.
    fn scard(key: impl ToArg) -> u64 = "SCARD".key(key);
    /// Every member, in no order.
    fn smembers<T>(key: impl ToArg) -> Vec<T> = "SMEMBERS".key(key);
    /// Whether `member` is in the set.
    fn sismember(key: impl ToArg, member: impl ToArg) -> bool = "SISMEMBER".key(key).arg(member);
    /// Whether each of `members` is in the set.
    fn smismember(key: impl ToArg, members: impl ToArgs) -> Vec<bool>
        = "SMISMEMBER".key(key).list(members).or(EMPTY);
    /// Takes a member at random.
    fn spop<T>(key: impl ToArg) -> Option<T>, PopOptions = "SPOP".key(key);
    /// A member at random.
    fn srandmember<T>(key: impl ToArg) -> Option<T>, RandOptions = "SRANDMEMBER".key(key);
    /// Moves `member` to another set, and says whether it was in `source`.
    fn smove(source: impl ToArg, destination: impl ToArg, member: impl ToArg) -> bool
        = "SMOVE".key(source).key(destination).arg(member);

    /// The members of any of the sets.
    fn sunion<T>(keys: impl ToArgs) -> Vec<T> = "SUNION".key_list(keys).or(EMPTY);
    /// The members of all of the sets.
    fn sinter<T>(keys: impl ToArgs) -> Vec<T> = "SINTER".key_list(keys);
    /// The members of the first set that are in none of the others.
    fn sdiff<T>(keys: impl ToArgs) -> Vec<T> = "SDIFF".key_list(keys);
    /// The size of the intersection. Redis 7.
    fn sintercard(keys: impl ToArgs) -> u64, InterCardOptions = "SINTERCARD".counted_keys(keys);
    /// Stores the union, and gives its size.
    fn sunionstore(destination: impl ToArg, keys: impl ToArgs) -> u64
        = "SUNIONSTORE".key(destination).key_list(keys);
    /// Stores the intersection, and gives its size.
    fn sinterstore(destination: impl ToArg, keys: impl ToArgs) -> u64
        = "SINTERSTORE".key(destination).key_list(keys);
    /// Stores the difference, and gives its size.
    fn sdiffstore(destination: impl ToArg, keys: impl ToArgs) -> u64
        = "SDIFFSTORE".key(destination).key_list(keys);
}

options! {
    impl[T: FromReply] Option<T>, [RandOptions, HRandOptions, ZRandOptions] {
        /// Gives up to `count`, all different.
        fn count(count: usize) -> Vec<T> = .arg(count);
        /// Gives exactly `count` unless there are none, and may repeat itself.
        fn count_with_repeats(count: usize) -> Vec<T> = .arg(-(count as i128));
    }
    impl[] u64, [InterCardOptions] {
        /// Stops counting at `limit`.
        fn limit(limit: usize) = .once(Group::Count).positive("LIMIT", limit);
    }
}
