//! Strings and counters.

use std::ops::RangeInclusive;

use super::vocabulary::*;
use super::{HGetExOptions, HSetExOptions};

kinds! {
    SetOptions: set,
    GetExOptions: getex,
    MSetExOptions: msetex,
    DelExOptions: delex,
    IncrExOptions: increx,
    LcsOptions: lcs_matches,
}

commands! {
    /// The value of `key`.
    fn get<T>(key: impl ToArg) -> Option<T> = "GET".key(key);
    /// Stores `value` under `key`, and clears its expiry unless an option says otherwise.
    fn set(key: impl ToArg, value: impl ToArg) -> (), SetOptions = "SET".key(key).arg(value);
    /// Deletes `key` and gives its value.
    fn getdel<T>(key: impl ToArg) -> Option<T> = "GETDEL".key(key);
    /// The value of `key`, with options that change its expiry.
    fn getex<T>(key: impl ToArg) -> Option<T>, GetExOptions = "GETEX".key(key);
    /// The value of each key, in order.
    fn mget<T>(keys: impl ToArgs) -> Vec<Option<T>> = "MGET".key_list(keys).or(EMPTY);
    /// Stores each value under its key. In a cluster it is atomic only within a slot.
    fn mset[S](pairs: impl ToFields<S>) -> () = "MSET".key_pairs(pairs).or(OK);
    /// Stores all the pairs if none of the keys exists, and says whether it did.
    fn msetnx[S](pairs: impl ToFields<S>) -> bool = "MSETNX".key_pairs(pairs).or(OK);
    /// Stores all the pairs or none, with one expiry, and says which. Redis 8.4, Valkey 9.1.
    fn msetex[S](pairs: impl ToFields<S>) -> bool, MSetExOptions
        = "MSETEX".counted(2, Request::key_pairs, pairs).or(OK);
    /// Deletes `key` if it meets the condition, and says whether it did. Redis 8.4.
    fn delex(key: impl ToArg) -> bool, DelExOptions = "DELEX".key(key);
    /// Deletes `key` if it holds `value`, and says whether it did. Valkey 9.
    fn delifeq(key: impl ToArg, value: impl ToArg) -> bool = "DELIFEQ".key(key).arg(value);
    /// The hash of the value, in hexadecimal, for `if_digest_eq`. Redis 8.4.
    fn digest(key: impl ToArg) -> Option<String> = "DIGEST".key(key);

    /// Adds `value` to the end, and gives the new length.
    fn append(key: impl ToArg, value: impl ToArg) -> u64 = "APPEND".key(key).arg(value);
    /// The length of the value in bytes.
    fn strlen(key: impl ToArg) -> u64 = "STRLEN".key(key);
    /// The bytes from `start` to `end`, both included. Negative offsets count from the end.
    fn getrange<T>(key: impl ToArg, start: i64, end: i64) -> T
        = "GETRANGE".key(key).arg(start).arg(end);
    /// Overwrites the bytes from `offset` on, and gives the new length.
    fn setrange(key: impl ToArg, offset: u64, value: impl ToArg) -> u64
        = "SETRANGE".key(key).arg(offset).arg(value);

    /// Adds one, and gives the new value.
    fn incr(key: impl ToArg) -> i64 = "INCR".key(key);
    /// Takes one away, and gives the new value.
    fn decr(key: impl ToArg) -> i64 = "DECR".key(key);
    /// Adds `amount`, and gives the new value.
    fn incrby(key: impl ToArg, amount: i64) -> i64 = "INCRBY".key(key).arg(amount);
    /// Takes `amount` away, and gives the new value.
    fn decrby(key: impl ToArg, amount: i64) -> i64 = "DECRBY".key(key).arg(amount);
    /// Adds `amount`, and gives the new value.
    fn incrbyfloat(key: impl ToArg, amount: f64) -> f64 = "INCRBYFLOAT".key(key).arg(amount);
    /// Adds `amount` within bounds, and can set the expiry in the same step. Redis 8.8.
    fn increx(key: impl ToArg, amount: i64) -> Increment<i64>, IncrExOptions
        = "INCREX".key(key).named("BYINT", amount);
    /// Like `increx`, for a number with a fraction.
    fn increx_float(key: impl ToArg, amount: f64) -> Increment<f64>, IncrExOptions
        = "INCREX".key(key).named("BYFLOAT", amount);

    /// The longest common subsequence of two values. Redis 7.
    fn lcs<T>(first: impl ToArg, second: impl ToArg) -> T = "LCS".key(first).key(second);
    /// The length of the longest common subsequence. Redis 7.
    fn lcs_len(first: impl ToArg, second: impl ToArg) -> u64
        = "LCS".key(first).key(second).word("LEN");
    /// Where the longest common subsequence lies in each value. Redis 7.
    fn lcs_matches(first: impl ToArg, second: impl ToArg) -> LcsMatches, LcsOptions
        = "LCS".key(first).key(second).word("IDX");
}

options! {
    impl[R] R, [
        SetOptions, GetExOptions, MSetExOptions, IncrExOptions, HSetExOptions, HGetExOptions
    ] {
        /// Expires after `ttl`.
        fn ttl(ttl: Duration) = .once(Group::Expiry).word("PX").millis(ttl);
        /// Expires at `moment`.
        fn expire_at(moment: SystemTime) = .once(Group::Expiry).word("PXAT").moment(moment);
    }
    impl[R] R, [SetOptions, MSetExOptions, HSetExOptions] {
        /// Keeps the present expiry.
        fn keep_ttl() = .once(Group::Expiry).word("KEEPTTL");
    }
    impl[R] R, [GetExOptions, IncrExOptions, HGetExOptions] {
        /// Clears the expiry.
        fn persist() = .once(Group::Expiry).word("PERSIST");
    }
    impl[] (), [SetOptions] {
        /// Only if the key is missing. The reply says whether it was set.
        fn nx() -> bool = .word("NX") => is_present;
        /// Only if the key exists. The reply says whether it was set.
        fn xx() -> bool = .word("XX") => is_present;
        /// Only if the key holds `value`. Redis 8.4, Valkey 8.1.
        fn if_eq(value: impl ToArg) -> bool = .named("IFEQ", value) => is_present;
        /// Only if the key does not hold `value`. Redis 8.4.
        fn if_ne(value: impl ToArg) -> bool = .named("IFNE", value) => is_present;
        /// Only if the value has this [`digest`]. Redis 8.4.
        fn if_digest_eq(digest: &str) -> bool = .named("IFDEQ", digest) => is_present;
        /// Only if the value does not have this [`digest`]. Redis 8.4.
        fn if_digest_ne(digest: &str) -> bool = .named("IFDNE", digest) => is_present;
    }
    impl[R] R, [SetOptions] {
        /// Replies with the value that was there. It goes after any condition.
        fn get<T>() -> Option<T> = .once(Group::Shape).word("GET");
    }
    impl[] bool, [MSetExOptions, HSetExOptions] {
        /// Only if no key exists. For `hsetex` it needs Valkey.
        fn nx() = .once(Group::Condition).word("NX");
        /// Only if every key exists. For `hsetex` it needs Valkey.
        fn xx() = .once(Group::Condition).word("XX");
    }
    impl[] bool, [DelExOptions] {
        /// Only if the key holds `value`.
        fn if_eq(value: impl ToArg) = .once(Group::Condition).named("IFEQ", value);
        /// Only if the key does not hold `value`.
        fn if_ne(value: impl ToArg) = .once(Group::Condition).named("IFNE", value);
        /// Only if the value has this [`digest`].
        fn if_digest_eq(digest: &str) = .once(Group::Condition).named("IFDEQ", digest);
        /// Only if the value does not have this [`digest`].
        fn if_digest_ne(digest: &str) = .once(Group::Condition).named("IFDNE", digest);
    }
    impl[N: ToArg] Increment<N>, [IncrExOptions] {
        /// Adds nothing if the result would be less than `bound`.
        fn at_least(bound: N) = .named("LBOUND", bound);
        /// Adds nothing if the result would be more than `bound`.
        fn at_most(bound: N) = .named("UBOUND", bound);
        /// Stops at a bound instead of adding nothing.
        fn saturate() = .word("SATURATE");
        /// Sets the expiry only if the key has none.
        fn expiry_nx() = .word("ENX");
    }
    impl[] LcsMatches, [LcsOptions] {
        /// Leaves out the matches that are shorter than `len`.
        fn min_len(len: usize) = .named("MINMATCHLEN", len);
    }
}

rows! {
    /// What [`increx`] did.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let step = redis.increx("seats", 3).at_most(100).saturate().await?;
    /// println!("took {}, which makes {}", step.added, step.value);
    /// # Ok(()) }
    /// ```
    struct Increment<N> {
        /// The value afterwards.
        value: N,
        /// What was added: less than asked, or zero, if a bound was in the way.
        added: N,
    }

    /// One run of bytes that two values share. See [`lcs_matches`](fn@lcs_matches).
    struct LcsMatch {
        /// Its offsets in the first value.
        first: RangeInclusive<u64> => offsets,
        /// Its offsets in the second value.
        second: RangeInclusive<u64> => offsets,
    }
}

records! {
    /// The reply to [`lcs_matches`].
    struct LcsMatches {
        /// The runs, last first.
        matches: Vec<LcsMatch> = "matches",
        /// The length of the whole subsequence.
        len: u64 = "len",
    }
}

fn offsets(reply: &mut Reader<'_>) -> Result<RangeInclusive<u64>> {
    reply.read().map(|(first, last)| first..=last)
}
