//! INFO, and the other replies that are lines of names and values.

use std::str::FromStr;

use super::vocabulary::*;

kinds!(InfoOptions: info);

commands! {
    /// One node's default statistics.
    fn info() -> Info, InfoOptions = "INFO";
}

options! {
    impl[] Info, [InfoOptions] {
        /// Asks for this section, such as `memory` or `all`. More than one needs Redis 7.
        fn section(name: &str) = .arg(name.trim());
    }
}

/// The reply to [`info`] or [`cluster_info`](super::cluster_info).
///
/// Which fields there are depends on the server and on the sections asked for.
///
/// ```
/// use keyway::{Reader, cmd::Info};
///
/// let frame = "$25\r\n# Stats\r\nkeyspace_hits:12\r\n".into();
/// let info: Info = Reader::new(&frame).read()?;
/// assert_eq!(info.parse::<u64>("keyspace_hits"), Some(12));
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Info(String);

impl Info {
    /// Every field's name and value, in the server's order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':'))
    }

    /// The value of the field `name`, in any case.
    pub fn get(&self, name: &str) -> Option<&str> {
        find(self.fields(), name)
    }

    /// The value of the field `name`, if it is there and is a `T`.
    pub fn parse<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    /// The server's own version, not that of the Redis which it stands in for.
    pub fn version(&self) -> Option<&str> {
        ["valkey_version", "dragonfly_version", "redis_version"].iter().find_map(|n| self.get(n))
    }

    /// How long the server has been running.
    pub fn uptime(&self) -> Option<Duration> {
        self.parse("uptime_in_seconds").map(Duration::from_secs)
    }

    /// The bytes that the server has allocated.
    pub fn used_memory(&self) -> Option<u64> {
        self.parse("used_memory")
    }

    /// The number of connections, apart from those of replicas.
    pub fn connected_clients(&self) -> Option<u64> {
        self.parse("connected_clients")
    }

    /// The number of keys in `database`. An empty database is not listed.
    pub fn keys(&self, database: u32) -> Option<u64> {
        find(assignments(self.get(&format!("db{database}"))?, ','), "keys")?.parse().ok()
    }

    /// The text as the server sent it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromReply for Info {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        text(reply).map(Self)
    }
}

/// One connection, as [`client_list`](super::client_list) describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientInfo(pub(super) String);

impl ClientInfo {
    /// Every field's name and value, in the server's order.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        assignments(self.0.trim_end(), ' ')
    }

    /// The value of the field `name`, such as `addr`, `user` or `cmd`, in any case.
    pub fn get(&self, name: &str) -> Option<&str> {
        find(self.fields(), name)
    }

    /// The number by which the server knows the connection.
    pub fn id(&self) -> Option<u64> {
        self.get("id")?.parse().ok()
    }

    /// The name that the connection gave itself.
    pub fn name(&self) -> Option<&str> {
        self.get("name").filter(|name| !name.is_empty())
    }
}

impl FromReply for ClientInfo {
    fn from_reply(reply: &mut Reader<'_>) -> Result<Self> {
        text(reply).map(Self)
    }
}

fn assignments(text: &str, separator: char) -> impl Iterator<Item = (&str, &str)> {
    text.split(separator).filter_map(|part| part.split_once('='))
}

fn find<'a>(mut fields: impl Iterator<Item = (&'a str, &'a str)>, name: &str) -> Option<&'a str> {
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name.trim())).map(|(_, value)| value)
}
