//! Commands for keys of any type.

use super::ZAddOptions;
use super::vocabulary::*;

kinds! {
    ExpireOptions: expire,
    CopyOptions: copy,
    RestoreOptions: restore,
    MigrateOptions: migrate,
    SortOptions: sort,
    SortRoOptions: sort_ro,
}

commands! {
    /// Deletes `keys`, and gives the number that existed.
    fn del(keys: impl ToArgs) -> u64 = "DEL".key_list(keys).or(ZERO);
    /// Like `del`, but frees the memory in the background.
    fn unlink(keys: impl ToArgs) -> u64 = "UNLINK".key_list(keys).or(ZERO);
    /// How many of `keys` exist. A key that is named twice counts twice.
    fn exists(keys: impl ToArgs) -> u64 = "EXISTS".key_list(keys).or(ZERO);
    /// Marks `keys` as just used, and gives the number that exist.
    fn touch(keys: impl ToArgs) -> u64 = "TOUCH".key_list(keys).or(ZERO);
    /// The type of the value at `key`.
    fn key_type(key: impl ToArg) -> Option<KeyType> = "TYPE".key(key) => KeyType::read;
    /// Every key that matches a glob. It holds up the server while it runs, as a scan does not.
    fn keys<T>(pattern: impl ToArg) -> Vec<T> = "KEYS".arg(pattern);
    /// Some key, unless there are none.
    fn randomkey<T>() -> Option<T> = "RANDOMKEY";
    /// Renames `key`, overwriting whatever has the new name.
    fn rename(key: impl ToArg, to: impl ToArg) -> () = "RENAME".key(key).key(to);
    /// Renames `key` if the new name is free, and says whether it was.
    fn renamenx(key: impl ToArg, to: impl ToArg) -> bool = "RENAMENX".key(key).key(to);
    /// Copies `key` if the new name is free, and says whether it did.
    fn copy(key: impl ToArg, to: impl ToArg) -> bool, CopyOptions = "COPY".key(key).key(to);
    /// Moves `key` to another database, and says whether it did.
    fn move_key(key: impl ToArg, database: u32) -> bool = "MOVE".key(key).arg(database);

    /// Makes `key` expire after `ttl`, and says whether it did. Zero deletes the key.
    fn expire(key: impl ToArg, ttl: Duration) -> bool, ExpireOptions
        = "PEXPIRE".key(key).millis(ttl);
    /// Makes `key` expire at `moment`, and says whether it did. A past moment deletes the key.
    fn expireat(key: impl ToArg, moment: SystemTime) -> bool, ExpireOptions
        = "PEXPIREAT".key(key).moment(moment);
    /// Clears the expiry of `key`, and says whether it had one.
    fn persist(key: impl ToArg) -> bool = "PERSIST".key(key);
    /// How long `key` has left.
    fn ttl(key: impl ToArg) -> Ttl = "PTTL".key(key) => |reply| reply.read_in(TimeUnit::Millis);
    /// When `key` expires. Redis 7.
    fn expiretime(key: impl ToArg) -> Ttl<SystemTime> = "PEXPIRETIME".key(key)
        => |reply| reply.read_in(TimeUnit::UnixMillis);

    /// The value in the server's own format, for `restore`.
    fn dump(key: impl ToArg) -> Option<Bytes> = "DUMP".key(key);
    /// Creates `key` from what `dump` gave.
    fn restore(key: impl ToArg, dump: impl ToArg) -> (), RestoreOptions
        = "RESTORE".key(key).word("0").arg(dump);
    /// Moves `keys` to another server, and says whether any existed. The server gives up after a
    /// silence of `patience`.
    fn migrate(keys: impl ToArgs, host: &str, port: u16, database: u32, patience: Duration)
        -> bool, MigrateOptions
        = "MIGRATE".arg(host).arg(port).word("").arg(database)
            // To MIGRATE, zero means a second.
            .millis(patience.max(Duration::from_millis(1)))
            .options().word("KEYS").key_list(keys).or("+NOKEY\r\n")
        => |reply| Ok(reply.bytes()? != b"NOKEY");

    /// The elements of a list, set or sorted set, in numeric order. It counts as a write.
    fn sort<T>(key: impl ToArg) -> Vec<T>, SortOptions = "SORT".key(key);
    /// Like `sort`, as a read. Redis 7.
    fn sort_ro<T>(key: impl ToArg) -> Vec<T>, SortRoOptions = "SORT_RO".key(key);

    /// How the server stores the value, such as `listpack`.
    fn object_encoding(key: impl ToArg) -> Option<String> = "OBJECT ENCODING".key(key);
    /// The key's logarithmic access counter. It needs an LFU eviction policy.
    fn object_freq(key: impl ToArg) -> Option<u64> = "OBJECT FREQ".key(key);
    /// The time since `key` was last used, in whole seconds.
    fn object_idletime(key: impl ToArg) -> Option<Duration> = "OBJECT IDLETIME".key(key)
        => |reply| Ok(reply.read::<Option<u64>>()?.map(Duration::from_secs));
    /// How many references the server holds to the value.
    fn object_refcount(key: impl ToArg) -> Option<u64> = "OBJECT REFCOUNT".key(key);
}

options! {
    impl[R] R, [ExpireOptions, ZAddOptions] {
        /// Only where there is no expiry or score yet. Conditions on expiry need Redis 7.
        fn nx() = .once(Group::Comparison).once(Group::Condition).word("NX");
        /// Only where there is an expiry or score already.
        fn xx() = .once(Group::Condition).word("XX");
        /// Never lowers an expiry or score. A key without expiry counts as the latest.
        fn gt() = .once(Group::Comparison).word("GT");
        /// Never raises an expiry or score.
        fn lt() = .once(Group::Comparison).word("LT");
    }
    impl[R] R, [CopyOptions, RestoreOptions, MigrateOptions] {
        /// Overwrites a key that is in the way.
        fn replace() = .word("REPLACE");
    }
    impl[] bool, [CopyOptions] {
        /// Copies into another database.
        fn database(database: u32) = .named("DB", database);
    }
    impl[] (), [RestoreOptions] {
        /// Expires after `ttl`.
        fn ttl(ttl: Duration)
            // To RESTORE, zero means never.
            = .once(Group::Expiry).millis(ttl.max(Duration::from_millis(1))).overwrite(2);
        /// Expires at `moment`.
        fn expire_at(moment: SystemTime)
            = .once(Group::Expiry).moment(moment).overwrite(2).word("ABSTTL");
        /// Starts the key as unused for `time`, under an LRU eviction policy.
        fn idle(time: Duration) = .once(Group::Mode).word("IDLETIME").seconds(time);
        /// Starts the key's access counter at `counter`, under an LFU eviction policy.
        fn frequency(counter: u8) = .once(Group::Mode).named("FREQ", counter);
    }
    impl[] bool, [MigrateOptions] {
        /// Keeps the keys here too.
        fn copy() = .word("COPY");
        /// Logs in to the other server. The user with only a password is `default`.
        fn auth(user: &str, password: &str) = .named("AUTH2", user).arg(password);
    }
    impl[R] R, [SortOptions, SortRoOptions] {
        /// Compares as text.
        fn alpha() = .word("ALPHA");
        /// Puts the greatest first.
        fn desc() = .word("DESC");
        /// Skips `offset` elements and keeps `count`.
        fn limit(offset: usize, count: usize)
            = .once(Group::Count).named("LIMIT", offset).arg(count);
        /// Sorts by the keys that `pattern` names, with each element in place of its `*`.
        fn by(pattern: impl ToArg) = .named("BY", pattern).on_primary();
        /// Gives the value of the key that `pattern` names, or nil, in place of each element. Each
        /// use adds one value for each element.
        fn get(pattern: impl ToArg) = .named("GET", pattern).on_primary();
    }
    impl[] Vec<()>, [SortOptions] {
        /// Stores the result as a list, and replies with its length.
        fn store(destination: impl ToArg) -> u64 = .word("STORE").key(destination);
    }
}

/// When a key or a hash field expires: as the time left, or as a [`SystemTime`].
///
/// ```no_run
/// use keyway::cmd::Ttl;
///
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// match redis.ttl("session:1").await? {
///     Ttl::Expires(left) => println!("{left:?} left"),
///     Ttl::Persistent => println!("never expires"),
///     Ttl::Missing => println!("no such key"),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ttl<T = Duration> {
    /// It does not exist.
    Missing,
    /// It exists and does not expire.
    Persistent,
    /// It exists and expires.
    Expires(T),
}

impl<T> Ttl<T> {
    /// The time, if there is one.
    pub fn expires(self) -> Option<T> {
        if let Self::Expires(time) = self { Some(time) } else { None }
    }

    fn read(reply: &mut Reader<'_>, time: fn(&mut Reader<'_>) -> Result<T>) -> Result<Self> {
        match reply.clone().read::<i64>()? {
            -2 => reply.skip().map(|()| Self::Missing),
            -1 => reply.skip().map(|()| Self::Persistent),
            _ => time(reply).map(Self::Expires),
        }
    }
}

/// Reads the reply of TTL, PTTL, HTTL or HPTTL, each in its own unit. Any other reply, such as a
/// script's, is refused because its unit is unknown.
impl FromReply for Ttl {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        match reply.time_unit {
            Some(TimeUnit::Seconds) => Self::read(reply, seconds),
            Some(TimeUnit::Millis) => Self::read(reply, millis),
            _ => Err(reply.unexpected("the reply of TTL, PTTL, HTTL or HPTTL")),
        }
    }
}

/// Reads the reply of EXPIRETIME, PEXPIRETIME, HEXPIRETIME or HPEXPIRETIME, and no other.
impl FromReply for Ttl<SystemTime> {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        match reply.time_unit {
            Some(TimeUnit::UnixSeconds) => Self::read(reply, unix_seconds),
            Some(TimeUnit::UnixMillis) => Self::read(reply, unix_millis),
            _ => Err(reply.unexpected("the reply of EXPIRETIME or one of its P and H forms")),
        }
    }
}

/// The type of a key's value. See [`key_type`](fn@key_type).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyType {
    /// A string, which may be a counter, a bitmap or a HyperLogLog.
    String,
    /// A list.
    List,
    /// A set.
    Set,
    /// A sorted set, which may be a geospatial index.
    SortedSet,
    /// A hash.
    Hash,
    /// A stream.
    Stream,
    /// Another type, by the server's name for it, such as `vectorset` or `ReJSON-RL`.
    Other(String),
}

impl KeyType {
    /// The server's name for the type.
    pub fn as_str(&self) -> &str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
            Self::Other(name) => name,
        }
    }

    fn read(reply: &mut Reader<'_>) -> Result<Option<Self>> {
        let name: String = reply.read()?;
        let known =
            [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream];
        let known = known.into_iter().find(|known| known.as_str() == name);
        Ok((name != "none").then(|| known.unwrap_or(Self::Other(name))))
    }
}

impl ToArg for KeyType {
    fn write_arg(&self, out: ArgWriter<'_>) {
        out.bytes(self.as_str().as_bytes());
    }
}
