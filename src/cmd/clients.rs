//! The connections of one node.

use super::ClientInfo;
use super::vocabulary::*;

kinds! {
    ClientListOptions: client_list,
    ClientKillOptions: client_kill,
    ClientPauseOptions: client_pause,
    ClientUnblockOptions: client_unblock,
}

commands! {
    /// The id of the connection that carries this call.
    fn client_id() -> u64 = "CLIENT ID";
    /// The name of the connection that carries this call.
    fn client_getname() -> Option<String> = "CLIENT GETNAME";
    /// All about the connection that carries this call.
    fn client_info() -> ClientInfo = "CLIENT INFO";
    /// One node's connections.
    fn client_list() -> Vec<ClientInfo>, ClientListOptions = "CLIENT LIST"
        => |reply| Ok(text(reply)?.lines().map(|line| ClientInfo(line.to_owned())).collect());
    /// Closes one node's connections that pass every filter, and counts them. It needs a filter.
    fn client_kill() -> u64, ClientKillOptions = "CLIENT KILL";
    /// Makes one node hold its clients' commands for `time`.
    fn client_pause(time: Duration) -> (), ClientPauseOptions = "CLIENT PAUSE".millis(time);
    /// Ends a pause.
    fn client_unpause() -> () = "CLIENT UNPAUSE";
    /// Ends a connection's blocking call as if its time were up, and says whether it had one.
    fn client_unblock(id: u64) -> bool, ClientUnblockOptions = "CLIENT UNBLOCK".arg(id);
}

options! {
    impl[R] R, [ClientListOptions, ClientKillOptions] {
        /// Only the connections of this kind.
        fn kind(kind: ClientKind) = .named("TYPE", kind);
        /// Only the connection with this id.
        fn id(id: u64) = .named("ID", id);
        /// Any other filter that the server has, such as Valkey's `NAME` or `NOT-USER`.
        fn filter(name: &str, value: impl ToArg) = .named(name.trim(), value);
    }
    impl[] u64, [ClientKillOptions] {
        /// Only the connections of this user.
        fn user(name: &str) = .named("USER", name);
        /// Only the connection from this `ip:port`.
        fn address(address: &str) = .named("ADDR", address);
        /// Only the connections to this `ip:port` of the server.
        fn local_address(address: &str) = .named("LADDR", address);
        /// Only the connections older than `age`, rounded up to seconds. Redis 7.4.
        fn older_than(age: Duration) = .word("MAXAGE").seconds(age);
    }
    impl[] (), [ClientPauseOptions] {
        /// Holds only the commands that write.
        fn writes_only() = .once(Group::Mode).word("WRITE");
    }
    impl[] bool, [ClientUnblockOptions] {
        /// Ends the call with an error instead.
        fn with_error() = .once(Group::Mode).word("ERROR");
    }
}

words! {
    /// What is at the other end of a connection. See [`client_list`](fn@client_list).
    enum ClientKind {
        /// An ordinary client.
        Normal = "NORMAL",
        /// A subscriber.
        PubSub = "PUBSUB",
        /// The node's primary.
        Primary = "MASTER",
        /// One of the node's replicas.
        Replica = "REPLICA",
    }
}
