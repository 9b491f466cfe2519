//! Sorted sets. A member comes before its score, in arguments as in replies.

use std::borrow::Borrow;
use std::ops::RangeBounds;

use super::ranges::{write_lex_range, write_score_range};
use super::vocabulary::*;
use super::{InterCardOptions, LexRange, MPopOptions};
use crate::command::Flags;

kinds! {
    ZAddOptions: zadd,
    ZRankOptions: zrank,
    ZRangeOptions: zrange,
    ZScoreRangeOptions: zrange_by_score,
    ZLexRangeOptions: zrange_by_lex,
    ZPopOptions: zpopmin,
    ZRandOptions: zrandmember,
    ZCombineOptions: zunion,
    ZDiffOptions: zdiff,
}

commands! {
    /// Gives each member its score, and replies with the number of new members.
    fn zadd(key: impl ToArg, members: impl IntoIterator<Item = (impl ToArg, impl Borrow<f64>)>)
        -> u64, ZAddOptions
        = "ZADD".key(key).options().each(members, write_scored).or(ZERO);
    /// Adds `amount` to a member's score, and gives the new score.
    fn zincrby(key: impl ToArg, member: impl ToArg, amount: f64) -> f64
        = "ZINCRBY".key(key).arg(amount).arg(member);
    /// Like `zincrby`, with the conditions of `zadd`. The reply is `None` if they do not hold.
    fn zadd_incr(key: impl ToArg, member: impl ToArg, amount: f64) -> Option<f64>, ZAddOptions
        = "ZADD".key(key).options().named("INCR", amount).arg(member);
    /// Removes `members`, and gives the number that were there.
    fn zrem(key: impl ToArg, members: impl ToArgs) -> u64 = "ZREM".key(key).list(members).or(ZERO);
    /// The number of members.
    fn zcard(key: impl ToArg) -> u64 = "ZCARD".key(key);
    /// The score of `member`.
    fn zscore(key: impl ToArg, member: impl ToArg) -> Option<f64> = "ZSCORE".key(key).arg(member);
    /// The score of each member.
    fn zmscore(key: impl ToArg, members: impl ToArgs) -> Vec<Option<f64>>
        = "ZMSCORE".key(key).list(members).or(EMPTY);
    /// The place of `member`, from 0 at the lowest score.
    fn zrank(key: impl ToArg, member: impl ToArg) -> Option<u64>, ZRankOptions
        = "ZRANK".key(key).arg(member);
    /// The place of `member`, from 0 at the highest score.
    fn zrevrank(key: impl ToArg, member: impl ToArg) -> Option<u64>, ZRankOptions
        = "ZREVRANK".key(key).arg(member);
    /// A member at random.
    fn zrandmember<T>(key: impl ToArg) -> Option<T>, ZRandOptions = "ZRANDMEMBER".key(key) => drawn;

    /// The members from place `start` to place `stop`, both included. `0, -1` is all of them.
    fn zrange<T>(key: impl ToArg, start: i64, stop: i64) -> Vec<T>, ZRangeOptions
        = "ZRANGE".key(key).arg(start).arg(stop);
    /// The members whose scores are in `scores`.
    fn zrange_by_score<T>(key: impl ToArg, scores: impl RangeBounds<f64>)
        -> Vec<T>, ZScoreRangeOptions
        = "ZRANGE".key(key).with(write_score_range, scores).word("BYSCORE");
    /// The members in `range`, of a set whose scores are all the same.
    fn zrange_by_lex<T>(key: impl ToArg, range: impl LexRange) -> Vec<T>, ZLexRangeOptions
        = "ZRANGE".key(key).with(write_lex_range, range).word("BYLEX");
    /// Stores what `zrange` would give, and replies with its size.
    fn zrangestore(destination: impl ToArg, key: impl ToArg, start: i64, stop: i64)
        -> u64, ZRangeOptions
        = "ZRANGESTORE".key(destination).key(key).arg(start).arg(stop);
    /// Stores what `zrange_by_score` would give, and replies with its size.
    fn zrangestore_by_score(destination: impl ToArg, key: impl ToArg, scores: impl RangeBounds<f64>)
        -> u64, ZScoreRangeOptions
        = "ZRANGESTORE".key(destination).key(key).with(write_score_range, scores).word("BYSCORE");
    /// Stores what `zrange_by_lex` would give, and replies with its size.
    fn zrangestore_by_lex(destination: impl ToArg, key: impl ToArg, range: impl LexRange)
        -> u64, ZLexRangeOptions
        = "ZRANGESTORE".key(destination).key(key).with(write_lex_range, range).word("BYLEX");
    /// The number of members whose scores are in `scores`.
    fn zcount(key: impl ToArg, scores: impl RangeBounds<f64>) -> u64
        = "ZCOUNT".key(key).with(write_score_range, scores);
    /// The number of members in `range`, of a set whose scores are all the same.
    fn zlexcount(key: impl ToArg, range: impl LexRange) -> u64
        = "ZLEXCOUNT".key(key).with(write_lex_range, range);
    /// Removes the members from place `start` to place `stop`, and gives their number.
    fn zremrangebyrank(key: impl ToArg, start: i64, stop: i64) -> u64
        = "ZREMRANGEBYRANK".key(key).arg(start).arg(stop);
    /// Removes the members whose scores are in `scores`, and gives their number.
    fn zremrangebyscore(key: impl ToArg, scores: impl RangeBounds<f64>) -> u64
        = "ZREMRANGEBYSCORE".key(key).with(write_score_range, scores);
    /// Removes the members in `range`, and gives their number.
    fn zremrangebylex(key: impl ToArg, range: impl LexRange) -> u64
        = "ZREMRANGEBYLEX".key(key).with(write_lex_range, range);

    /// Takes the member with the lowest score.
    fn zpopmin<T>(key: impl ToArg) -> Option<(T, f64)>, ZPopOptions = "ZPOPMIN".key(key) => popped;
    /// Takes the member with the highest score.
    fn zpopmax<T>(key: impl ToArg) -> Option<(T, f64)>, ZPopOptions = "ZPOPMAX".key(key) => popped;
    /// Takes from the first set that is not empty, and gives its key too. Redis 7.
    fn zmpop<K, T>(keys: impl ToArgs, from: Extreme) -> Option<(K, Vec<(T, f64)>)>, MPopOptions
        = "ZMPOP".counted_keys(keys).arg(from).or(NIL);
    /// Takes the lowest member of the first set that has one within `wait`, with its key.
    fn bzpopmin<K, T>(keys: impl ToArgs, wait: Duration) -> Option<(K, T, f64)>
        = "BZPOPMIN".key_list(keys).wait(wait);
    /// Takes the highest member of the first set that has one within `wait`, with its key.
    fn bzpopmax<K, T>(keys: impl ToArgs, wait: Duration) -> Option<(K, T, f64)>
        = "BZPOPMAX".key_list(keys).wait(wait);
    /// Like `zmpop`, but waits up to `wait` for a member. Redis 7.
    fn bzmpop<K, T>(keys: impl ToArgs, from: Extreme, wait: Duration)
        -> Option<(K, Vec<(T, f64)>)>, MPopOptions
        = "BZMPOP".wait(wait).counted_keys(keys).arg(from);

    /// The members of any of the sets.
    fn zunion<T>(keys: impl ToArgs) -> Vec<T>, ZCombineOptions
        = "ZUNION".counted_keys(keys).or(EMPTY);
    /// The members of all of the sets.
    fn zinter<T>(keys: impl ToArgs) -> Vec<T>, ZCombineOptions = "ZINTER".counted_keys(keys);
    /// The members of the first set that are in none of the others.
    fn zdiff<T>(keys: impl ToArgs) -> Vec<T>, ZDiffOptions = "ZDIFF".counted_keys(keys);
    /// The size of the intersection. Redis 7.
    fn zintercard(keys: impl ToArgs) -> u64, InterCardOptions = "ZINTERCARD".counted_keys(keys);
    /// Stores the union, and gives its size.
    fn zunionstore(destination: impl ToArg, keys: impl ToArgs) -> u64, ZCombineOptions
        = "ZUNIONSTORE".key(destination).counted_keys(keys);
    /// Stores the intersection, and gives its size.
    fn zinterstore(destination: impl ToArg, keys: impl ToArgs) -> u64, ZCombineOptions
        = "ZINTERSTORE".key(destination).counted_keys(keys);
    /// Stores the difference, and gives its size.
    fn zdiffstore(destination: impl ToArg, keys: impl ToArgs) -> u64
        = "ZDIFFSTORE".key(destination).counted_keys(keys);
}

options! {
    impl[] u64, [ZAddOptions] {
        /// Also counts the members whose scores changed.
        fn changed() = .word("CH");
    }
    impl[] Option<u64>, [ZRankOptions] {
        /// Gives the score too. Redis 7.2.
        fn with_score() -> Option<(u64, f64)> = .word("WITHSCORE");
    }
    impl[T: FromReply] Vec<T>, [
        ZRangeOptions, ZScoreRangeOptions, ZRandOptions, ZCombineOptions, ZDiffOptions
    ] {
        /// Gives each member's score too.
        fn with_scores() -> Vec<(T, f64)> = .once(Group::Shape).word("WITHSCORES");
    }
    impl[R] R, [ZRangeOptions] {
        /// Counts places from the highest score, which comes first.
        fn rev() = .once(Group::Order).word("REV");
    }
    impl[R] R, [ZScoreRangeOptions, ZLexRangeOptions] {
        /// Puts the highest first. The range is still written from low to high.
        fn rev() = .once(Group::Order).swap_bounds().word("REV");
        /// Skips `offset` members and keeps `count`.
        fn limit(offset: usize, count: usize)
            = .once(Group::Count).named("LIMIT", offset).arg(count);
    }
    impl[T: FromReply] Option<(T, f64)>, [ZPopOptions] {
        /// Takes up to `count`.
        fn count(count: usize) -> Vec<(T, f64)> = .arg(count);
    }
    impl[R] R, [ZCombineOptions] {
        /// Multiplies the scores of each set by its weight.
        fn weights(weights: impl IntoIterator<Item = impl Borrow<f64>>) = .with(write_weights, weights);
        /// How a member's scores become one. The default is their sum.
        fn aggregate(how: Aggregate) = .once(Group::Mode).named("AGGREGATE", how);
    }
}

words! {
    /// An end of a sorted set. See [`zmpop`](fn@zmpop).
    enum Extreme {
        /// The lowest scores.
        Min = "MIN",
        /// The highest scores.
        Max = "MAX",
    }

    /// How a member's scores in several sets become one. See [`zunion`](fn@zunion).
    #[non_exhaustive]
    enum Aggregate {
        /// Their sum.
        Sum = "SUM",
        /// The lowest.
        Min = "MIN",
        /// The highest.
        Max = "MAX",
        /// The number of sets that have the member. Redis 8.8.
        Count = "COUNT",
    }
}

fn write_scored(request: &mut Request, (member, score): (impl ToArg, impl Borrow<f64>)) {
    request.arg(score.borrow());
    request.arg(member);
}

fn write_weights(request: &mut Request, weights: impl IntoIterator<Item = impl Borrow<f64>>) {
    let destinations = usize::from(request.flags.contains(Flags::WRITE));
    request.word("WEIGHTS");
    let given = weights.into_iter().map(|weight| request.arg(weight.borrow())).count();
    request
        .require(given + destinations == request.keys.len(), "each set needs exactly one weight");
}

fn popped<T: FromReply>(reply: &mut Reader<'_>) -> Result<Option<(T, f64)>> {
    Ok(reply.read::<Vec<_>>()?.pop())
}

/// Dragonfly puts the one member in an array.
fn drawn<T: FromReply>(reply: &mut Reader<'_>) -> Result<Option<T>> {
    match reply.peek()? {
        ReplyKind::Array => reply.read().map(|(member,)| member),
        _ => reply.read(),
    }
}
