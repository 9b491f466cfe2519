//! Reads a server's own counters, the evidence of what a client really sent to it.

use super::{CONTROL_USER, Node};

impl Node {
    /// A field of INFO's default sections, such as `role` or `total_connections_received`.
    pub async fn info(&self, name: &str) -> Option<String> {
        field(&self.section(None).await, name).map(Into::into)
    }

    /// A numeric field of INFO, which must be there.
    pub async fn counter(&self, name: &str) -> u64 {
        let value = self.info(name).await.and_then(|value| value.parse().ok());
        value.unwrap_or_else(|| self.fail(format!("has no number called {name} in INFO")))
    }

    /// How often a command has run: `get`, `cluster` with all its subcommands, or from Redis 7 on
    /// `cluster slots`. Commands from the testkit and from a replica's primary count too.
    pub async fn calls(&self, command: &str) -> u64 {
        let words: Vec<_> = command.split_whitespace().collect();
        self.tally("commandstats", "cmdstat_", &words.join("|"), "calls=").await
    }

    /// How many error replies began with `code`, such as `MOVED`.
    /// Dragonfly files some under names of its own, such as `unknown_cmd`.
    pub async fn errors(&self, code: &str) -> u64 {
        self.tally("errorstats", "errorstat_", code, "count=").await
    }

    /// How many clients are connected, apart from the testkit, sentinels and replication links.
    pub async fn clients(&self) -> usize {
        let is_own = |word: &str| match word.split_once('=') {
            Some(("user", user)) => user == CONTROL_USER,
            Some(("name", name)) => name == CONTROL_USER || name.starts_with("repl_"),
            Some(("flags", flags)) => flags.contains(['M', 'S']),
            _ => false,
        };
        let list = self.call(["CLIENT", "LIST"]).await.text();
        list.lines().filter(|line| !line.is_empty() && !line.split(' ').any(is_own)).count()
    }

    /// Sets the counters of commands, errors and connections to zero.
    pub async fn reset_counters(&self) {
        self.call(["CONFIG", "RESETSTAT"]).await;
    }

    /// Asks twice if need be, since Sentinel closes a server's connections when it re-points it.
    async fn section(&self, name: Option<&str>) -> String {
        let command = || ["INFO"].into_iter().chain(name);
        match self.try_call(command()).await {
            Ok(reply) => reply.text(),
            Err(_) => self.call(command()).await.text(),
        }
    }

    async fn tally(&self, section: &str, prefix: &str, name: &str, label: &str) -> u64 {
        let info = self.section(Some(section)).await.to_lowercase();
        let name = name.to_lowercase();
        let count = |line: &str| {
            // Dragonfly lists an error by its whole text, with no prefix and no label.
            let (key, values) = line.strip_prefix(prefix).unwrap_or(line).rsplit_once(':')?;
            let family = key.trim_start_matches('-').split(['|', ' ']).next()?;
            (key == name || family == name).then_some(())?;
            let first = values.split(',').next()?;
            first.strip_prefix(label).unwrap_or(first).parse::<u64>().ok()
        };
        info.lines().filter_map(count).sum()
    }

    /// A field of a reply in INFO's format; `None` also if the node does not answer.
    pub(crate) async fn probe(&self, command: [&str; 2], name: &str) -> Option<String> {
        field(&self.try_call(command).await.ok()?.text(), name).map(Into::into)
    }
}

pub(super) fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}
