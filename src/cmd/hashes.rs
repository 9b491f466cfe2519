//! Hashes. Expiry of single fields needs Redis 7.4 or Valkey 9.

use std::sync::LazyLock;

use super::scripting::write_script;
use super::vocabulary::*;
use super::{Script, Ttl};

static REPLACE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("hreplace.lua")).declared_keys_only());

kinds! {
    HSetExOptions: hsetex,
    HGetExOptions: hgetex,
    HExpireOptions: hexpire,
    HRandOptions: hrandfield,
}

commands! {
    /// The value of one field.
    fn hget<T>(key: impl ToArg, field: impl ToArg) -> Option<T> = "HGET".key(key).arg(field);
    /// The value of each field, in order.
    fn hmget<T>(key: impl ToArg, fields: impl ToArgs) -> Vec<Option<T>>
        = "HMGET".key(key).list(fields).or(EMPTY);
    /// The whole hash, as a map, a `Vec` of pairs or a struct. A missing key is an empty hash.
    fn hgetall<M>(key: impl ToArg) -> M = "HGETALL".key(key);
    /// Stores each value under its field, and gives the number of new fields. The hash's other
    /// fields stay, so a struct with a `None` is refused: `hreplace` saves that.
    fn hset[S](key: impl ToArg, fields: impl ToHash<S>) -> u64
        = "HSET".key(key).with(write_some_of_hash, fields).or(ZERO);
    /// Makes `fields` the whole hash, atomically: it stores them and deletes every other field.
    ///
    /// The key keeps its expiry. With no fields, as for a struct in which all are `None`, the key
    /// is deleted. A key of another type, or a server that is out of memory, is an error and changes
    /// nothing. This runs a Lua script, which calls HKEYS, HSET and HDEL.
    fn hreplace[S](key: impl ToArg, fields: impl ToHash<S>) -> ()
        = "EVALSHA".with(write_script, &REPLACE).word("1").key(key)
            .any_fields(OnNone::Omit, |out| fields.write_hash(out));
    /// Stores `value` if the field is missing, and says whether it was.
    fn hsetnx(key: impl ToArg, field: impl ToArg, value: impl ToArg) -> bool
        = "HSETNX".key(key).arg(field).arg(value);
    /// Deletes `fields`, and gives the number that existed.
    fn hdel(key: impl ToArg, fields: impl ToArgs) -> u64 = "HDEL".key(key).list(fields).or(ZERO);
    /// Whether the field exists.
    fn hexists(key: impl ToArg, field: impl ToArg) -> bool = "HEXISTS".key(key).arg(field);
    /// The number of fields.
    fn hlen(key: impl ToArg) -> u64 = "HLEN".key(key);
    /// The length of a field's value in bytes.
    fn hstrlen(key: impl ToArg, field: impl ToArg) -> u64 = "HSTRLEN".key(key).arg(field);
    /// The names of the fields.
    fn hkeys<T>(key: impl ToArg) -> Vec<T> = "HKEYS".key(key);
    /// The values of the fields.
    fn hvals<T>(key: impl ToArg) -> Vec<T> = "HVALS".key(key);
    /// Adds `amount` to a field, and gives the new value.
    fn hincrby(key: impl ToArg, field: impl ToArg, amount: i64) -> i64
        = "HINCRBY".key(key).arg(field).arg(amount);
    /// Adds `amount` to a field, and gives the new value.
    fn hincrbyfloat(key: impl ToArg, field: impl ToArg, amount: f64) -> f64
        = "HINCRBYFLOAT".key(key).arg(field).arg(amount);
    /// The name of a field, at random.
    fn hrandfield<T>(key: impl ToArg) -> Option<T>, HRandOptions = "HRANDFIELD".key(key);

    /// Stores all the fields or none, with one expiry, and says which. Redis 8, Valkey 9.
    fn hsetex[S](key: impl ToArg, fields: impl ToHash<S>) -> bool, HSetExOptions
        = "HSETEX".key(key).options().word("FIELDS").counted(2, write_some_of_hash, fields).or(OK);
    /// The value of each field, with options that change their expiry. Redis 8, Valkey 9.
    fn hgetex<T>(key: impl ToArg, fields: impl ToArgs) -> Vec<Option<T>>, HGetExOptions
        = "HGETEX".key(key).options().named_list("FIELDS", fields).or(EMPTY);
    /// Deletes `fields` and gives their values. Redis 8, Valkey 9.1.
    fn hgetdel<T>(key: impl ToArg, fields: impl ToArgs) -> Vec<Option<T>>
        = "HGETDEL".key(key).named_list("FIELDS", fields).or(EMPTY);
    /// Makes `fields` expire after `ttl`. Redis 7.4, Valkey 9.
    fn hexpire(key: impl ToArg, fields: impl ToArgs, ttl: Duration)
        -> Vec<FieldExpiry>, HExpireOptions
        = "HPEXPIRE".key(key).millis(ttl).options().named_list("FIELDS", fields).or(EMPTY);
    /// Makes `fields` expire at `moment`. Redis 7.4, Valkey 9.
    fn hexpireat(key: impl ToArg, fields: impl ToArgs, moment: SystemTime)
        -> Vec<FieldExpiry>, HExpireOptions
        = "HPEXPIREAT".key(key).moment(moment).options().named_list("FIELDS", fields).or(EMPTY);
    /// Clears the expiry of `fields`. Redis 7.4, Valkey 9.
    fn hpersist(key: impl ToArg, fields: impl ToArgs) -> Vec<FieldExpiry>
        = "HPERSIST".key(key).named_list("FIELDS", fields).or(EMPTY);
    /// How long each field has left. Redis 7.4, Valkey 9.
    fn httl(key: impl ToArg, fields: impl ToArgs) -> Vec<Ttl>
        = "HPTTL".key(key).named_list("FIELDS", fields).or(EMPTY)
        => |reply| reply.read_in(TimeUnit::Millis);
    /// When each field expires. Redis 7.4, Valkey 9.
    fn hexpiretime(key: impl ToArg, fields: impl ToArgs) -> Vec<Ttl<SystemTime>>
        = "HPEXPIRETIME".key(key).named_list("FIELDS", fields).or(EMPTY)
        => |reply| reply.read_in(TimeUnit::UnixMillis);
}

options! {
    impl[] bool, [HSetExOptions] {
        /// Only if none of the fields exists.
        fn fnx() = .once(Group::FieldCondition).word("FNX");
        /// Only if all of the fields exist.
        fn fxx() = .once(Group::FieldCondition).word("FXX");
    }
    impl[R] R, [HExpireOptions] {
        /// Only the fields that have no expiry.
        fn nx() = .once(Group::Condition).word("NX");
        /// Only the fields that have an expiry.
        fn xx() = .once(Group::Condition).word("XX");
        /// Only the fields that would expire later than they do now.
        fn gt() = .once(Group::Condition).word("GT");
        /// Only the fields that would expire sooner than they do now.
        fn lt() = .once(Group::Condition).word("LT");
    }
    impl[T: FromReply] Vec<T>, [HRandOptions] {
        /// Gives each field's value too. It goes after the count.
        fn with_values<V>() -> Vec<(T, V)> = .once(Group::Shape).word("WITHVALUES");
    }
}

fn write_some_of_hash<S>(request: &mut Request, fields: impl ToHash<S>) {
    request.fields(OnNone::Refuse, |out| fields.write_hash(out));
}

/// What became of one field's expiry. See [`hexpire`](fn@hexpire).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FieldExpiry {
    /// There is no such field.
    Missing,
    /// The condition did not hold, or there was no expiry to clear.
    Unchanged,
    /// The expiry was set or cleared.
    Changed,
    /// The time had already come, so the field was deleted.
    Deleted,
}

impl FromReply for FieldExpiry {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        match reply.read::<i64>()? {
            -2 => Ok(Self::Missing),
            -1 | 0 => Ok(Self::Unchanged),
            1 => Ok(Self::Changed),
            2 => Ok(Self::Deleted),
            _ => Err(Error::mismatch("FieldExpiry", "another integer")),
        }
    }
}
