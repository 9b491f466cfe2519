//! Databases, settings, persistence and replication.

use std::collections::BTreeMap;

use super::vocabulary::*;

kinds!(FlushOptions: flushdb, BgSaveOptions: bgsave, FailoverOptions: failover);

commands! {
    /// Checks that every primary answers.
    fn ping() -> () = "PING";
    /// Gives `message` back.
    fn echo<T>(message: impl ToArg) -> T = "ECHO".arg(message);
    /// One node's clock.
    fn time() -> SystemTime = "TIME" => clock;

    /// The number of keys in the database, over all shards.
    fn dbsize() -> u64 = "DBSIZE";
    /// Deletes every key of the database, on every shard.
    fn flushdb() -> (), FlushOptions = "FLUSHDB";
    /// Deletes every key of every database, on every shard.
    fn flushall() -> (), FlushOptions = "FLUSHALL";
    /// Exchanges the contents of two databases.
    fn swapdb(first: u32, second: u32) -> () = "SWAPDB".arg(first).arg(second);

    /// One node's settings that match any of the globs. More than one glob needs Redis 7.
    fn config_get(patterns: impl ToArgs) -> BTreeMap<String, String>
        = "CONFIG GET".list(patterns).or(EMPTY);
    /// Changes settings on every node. More than one needs Redis 7.
    fn config_set[S](settings: impl ToFields<S>) -> () = "CONFIG SET".pairs(settings).or(OK);
    /// Makes every node write its settings to its configuration file.
    fn config_rewrite() -> () = "CONFIG REWRITE";
    /// Zeroes every node's statistics.
    fn config_resetstat() -> () = "CONFIG RESETSTAT";
    /// The modules that one node has loaded.
    fn module_list() -> Vec<Module> = "MODULE LIST";

    /// Makes one node write a snapshot, and holds up its other clients meanwhile.
    fn save() -> () = "SAVE";
    /// Makes one node start writing a snapshot in the background.
    fn bgsave() -> (), BgSaveOptions = "BGSAVE";
    /// Makes one node start compacting its append-only file.
    fn bgrewriteaof() -> () = "BGREWRITEAOF";
    /// When one node last finished a snapshot.
    fn lastsave() -> SystemTime = "LASTSAVE" => unix_seconds;

    /// Waits up to `time` for `replicas` to have the earlier writes, and gives the number that do.
    fn wait(replicas: u32, time: Duration) -> u64 = "WAIT".arg(replicas).wait(time);
    /// Waits up to `wait` for the earlier writes to reach the disks of `replicas`, and that of the
    /// primary if `local`. Redis 7.2.
    fn waitaof(local: bool, replicas: u32, wait: Duration) -> Fsynced
        = "WAITAOF".arg(local).arg(replicas).wait(wait);
    /// One node's part in replication.
    fn role() -> Role = "ROLE";
    /// Makes one node drop its data and copy another server.
    fn replicaof(host: &str, port: u16) -> () = "REPLICAOF".arg(host).arg(port);
    /// Makes one node a primary, with the data that it has.
    fn replicaof_no_one() -> () = "REPLICAOF".word("NO").word("ONE");
    /// Makes the primary start handing over to a replica that has caught up.
    fn failover() -> (), FailoverOptions = "FAILOVER";
    /// Calls off a handover.
    fn failover_abort() -> () = "FAILOVER".word("ABORT");
}

options! {
    impl[] (), [FlushOptions] {
        /// Frees the memory in the background.
        fn lazy() = .once(Group::Mode).word("ASYNC");
        /// Frees the memory before replying.
        fn sync() = .once(Group::Mode).word("SYNC");
    }
    impl[] (), [BgSaveOptions] {
        /// Waits its turn rather than fail if the append-only file is being compacted.
        fn schedule() = .once(Group::Mode).word("SCHEDULE");
        /// Calls off the snapshot instead. Valkey 8.1.
        fn cancel() = .once(Group::Mode).word("CANCEL");
    }
    impl[] (), [FailoverOptions] {
        /// Hands over to this replica.
        fn to(host: &str, port: u16) = .named("TO", host).arg(port);
        /// Gives up if no replica has caught up within `time`.
        fn within(time: Duration) = .word("TIMEOUT").millis(time);
        /// Hands over rather than give up, which can lose writes. It needs `to` and `within`.
        fn force() = .word("FORCE");
    }
}

records! {
    /// A loaded module. See [`module_list`](fn@module_list).
    struct Module {
        /// Its name.
        name: String = "name",
        /// Its version.
        version: i64 = "ver",
    }
}

rows! {
    /// Which disks have the writes that [`waitaof`] waited for.
    struct Fsynced {
        /// Whether the primary's does.
        local: bool,
        /// The number of replicas whose disks do.
        replicas: u64,
    }

    /// A replica, as its primary sees it. See [`role`](fn@role).
    struct ReplicaLink {
        /// The host that it announces.
        host: String,
        /// The port that it announces.
        port: u16,
        /// The offset that it last acknowledged. Dragonfly gives none.
        offset: Option<u64> => acknowledged,
    }
}

/// The reply to [`role`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Role {
    /// It takes writes.
    Primary {
        /// How much it has written to its replication stream. Dragonfly does not say.
        offset: Option<u64>,
        /// Its direct replicas that are online.
        replicas: Vec<ReplicaLink>,
    },
    /// It copies another server.
    Replica {
        /// That server's host.
        host: String,
        /// That server's port.
        port: u16,
        /// The state of the link, which is `connected` when all is well.
        state: String,
        /// How much it has applied, or -1 without a link. Dragonfly does not say.
        offset: Option<i64>,
    },
    /// It is a sentinel.
    Sentinel {
        /// The names of the services that it watches.
        services: Vec<String>,
    },
}

impl FromReply for Role {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        let mut ahead = reply.clone();
        let len = ahead.array()?;
        match ahead.bytes()? {
            b"master" | b"primary" if len == 2 => {
                reply.read().map(|((), replicas)| Self::Primary { offset: None, replicas })
            }
            b"slave" | b"replica" if len == 4 => {
                let ((), host, port, state) = reply.read()?;
                Ok(Self::Replica { host, port, state, offset: None })
            }
            b"master" | b"primary" => {
                reply.read().map(|((), offset, replicas)| Self::Primary { offset, replicas })
            }
            b"slave" | b"replica" => {
                let ((), host, port, state, offset) = reply.read()?;
                Ok(Self::Replica { host, port, state, offset })
            }
            b"sentinel" => reply.read().map(|((), services)| Self::Sentinel { services }),
            _ => Err(Error::mismatch("Role", "another string")),
        }
    }
}

fn clock(reply: &mut Reader<'_>) -> Result<SystemTime> {
    row(reply, 2, |reply| since_epoch(seconds(reply)?.saturating_add(micros(reply)?)))
}

/// Dragonfly has the link's state in the place of the offset.
fn acknowledged(reply: &mut Reader<'_>) -> Result<Option<u64>> {
    Ok(reply.read::<Result<u64>>()?.ok())
}
