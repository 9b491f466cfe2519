//! Slow commands, latency, memory, and what a server knows about its commands.

use super::vocabulary::*;

kinds!(MemoryUsageOptions: memory_usage, CommandListOptions: command_list);

commands! {
    /// The newest `count` slow commands of each node.
    fn slowlog_get(count: usize) -> Vec<SlowCommand> = "SLOWLOG GET".arg(count);
    /// The number of slow commands on record, over all nodes.
    fn slowlog_len() -> u64 = "SLOWLOG LEN";
    /// Makes every node forget its slow commands.
    fn slowlog_reset() -> () = "SLOWLOG RESET";
    /// The newest `count` entries of each node's log. Valkey 8.1.
    fn commandlog_get(log: CommandLog, count: usize) -> Vec<LoggedCommand>
        = "COMMANDLOG GET".arg(count).arg(log);
    /// The number of entries in a log, over all nodes. Valkey 8.1.
    fn commandlog_len(log: CommandLog) -> u64 = "COMMANDLOG LEN".arg(log);
    /// Empties a log on every node. Valkey 8.1.
    fn commandlog_reset(log: CommandLog) -> () = "COMMANDLOG RESET".arg(log);

    /// One node's latest spike of each kind.
    fn latency_latest() -> Vec<LatencyEvent> = "LATENCY LATEST";
    /// One node's spikes of one kind.
    fn latency_history(event: &str) -> Vec<LatencySample> = "LATENCY HISTORY".arg(event);
    /// One node's spread of times for each of `commands`, or for all if none is named. Redis 7.
    fn latency_histogram(commands: impl ToArgs) -> Vec<(String, LatencyHistogram)>
        = "LATENCY HISTOGRAM".rest(commands);
    /// One node's advice about its spikes.
    fn latency_doctor() -> String = "LATENCY DOCTOR" => text;
    /// Makes every node forget its spikes, and counts the kinds forgotten.
    fn latency_reset() -> u64 = "LATENCY RESET";

    /// About how many bytes a key and its value take.
    fn memory_usage(key: impl ToArg) -> Option<u64>, MemoryUsageOptions = "MEMORY USAGE".key(key);
    /// What one node's memory is used for. The fields depend on the server.
    fn memory_stats() -> Value = "MEMORY STATS";
    /// One node's advice about its memory.
    fn memory_doctor() -> String = "MEMORY DOCTOR" => text;
    /// Asks every primary's allocator to give back unused pages.
    fn memory_purge() -> () = "MEMORY PURGE";

    /// The number of commands that the server has.
    fn command_count() -> u64 = "COMMAND COUNT";
    /// The names of the server's commands. Redis 7.
    fn command_list() -> Vec<String>, CommandListOptions = "COMMAND LIST";
    /// Which words of a command are keys.
    fn command_getkeys<T>(words: impl ToArgs) -> Vec<T> = "COMMAND GETKEYS".list(words);
}

options! {
    impl[R] R, [MemoryUsageOptions] {
        /// Measures `count` elements of a collection rather than 5. Zero is all of them.
        fn samples(count: usize) = .named("SAMPLES", count);
    }
    impl[R] R, [CommandListOptions] {
        /// Only the commands whose names match a glob.
        fn matching(pattern: &str)
            = .once(Group::Condition).word("FILTERBY").named("PATTERN", pattern);
        /// Only the commands of an ACL category.
        fn category(name: &str) = .once(Group::Condition).word("FILTERBY").named("ACLCAT", name);
        /// Only the commands of a module.
        fn module(name: &str) = .once(Group::Condition).word("FILTERBY").named("MODULE", name);
    }
}

words! {
    /// One of Valkey's logs of costly commands. See [`commandlog_get`](fn@commandlog_get).
    #[non_exhaustive]
    enum CommandLog {
        /// Those that ran for long.
        Slow = "SLOW",
        /// Those with large arguments.
        LargeRequest = "LARGE-REQUEST",
        /// Those with large replies.
        LargeReply = "LARGE-REPLY",
    }
}

/// An entry of the slow log, whose cost is the time for which the command ran.
/// See [`slowlog_get`](fn@slowlog_get).
pub type SlowCommand = LoggedCommand<Duration>;

/// An entry of a log of costly commands. See [`commandlog_get`](fn@commandlog_get).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LoggedCommand<Cost = u64> {
    /// Its number in its node's log.
    pub id: u64,
    /// When it ran.
    pub at: SystemTime,
    /// What it cost. As a number, that is microseconds or bytes, according to the log.
    pub cost: Cost,
    /// Its name and arguments, which the server may have shortened.
    pub words: Vec<Bytes>,
    /// The address of the client that sent it.
    pub client: String,
    /// That client's name, or nothing.
    pub client_name: String,
}

impl<Cost> LoggedCommand<Cost> {
    fn read(reply: &mut Reader<'_>, cost: fn(&mut Reader<'_>) -> Result<Cost>) -> Result<Self> {
        row(reply, 6, |reply| {
            Ok(Self {
                id: reply.read()?,
                at: unix_seconds(reply)?,
                cost: cost(reply)?,
                words: reply.read()?,
                client: text(reply)?,
                client_name: text(reply)?,
            })
        })
    }
}

impl FromReply for LoggedCommand {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        Self::read(reply, u64::from_reply)
    }
}

impl FromReply for SlowCommand {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        Self::read(reply, micros)
    }
}

rows! {
    /// The spikes of one kind. See [`latency_latest`](fn@latency_latest).
    struct LatencyEvent {
        /// The kind, such as `command` or `fork`.
        name: String,
        /// When the latest was.
        at: SystemTime => unix_seconds,
        /// How long the latest took.
        latest: Duration => millis,
        /// How long the worst took.
        worst: Duration => millis,
    }

    /// One spike. See [`latency_history`](fn@latency_history).
    struct LatencySample {
        /// When it was.
        at: SystemTime => unix_seconds,
        /// How long it took.
        took: Duration => millis,
    }
}

records! {
    /// How long the calls of one command took. See [`latency_histogram`](fn@latency_histogram).
    struct LatencyHistogram {
        /// The number of calls.
        calls: u64 = "calls",
        /// Times in microseconds, each with the number of calls that took no longer.
        buckets: Vec<(u64, u64)> = "histogram_usec",
    }
}
