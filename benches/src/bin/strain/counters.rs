//! Reads the servers' own counters, the evidence of what a client really sent.

use std::time::{Duration, Instant};

use futures::future::join_all;
use keyway_testkit::Node;

use crate::{job::Load, servers::Servers};

/// One server's INFO at one moment.
pub struct Info(String);

impl Info {
    pub async fn of(node: &Node) -> Self {
        Self(node.call(["INFO", "all"]).await.text())
    }

    /// The user and system time that the server has used.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_secs_f64(self.number("used_cpu_user") + self.number("used_cpu_sys"))
    }

    /// How often the commands ran. A call that was redirected or met NOSCRIPT did not.
    fn executions(&self, commands: &[&str]) -> u64 {
        let ran = |command| self.calls(command, "calls") - self.calls(command, "failed_calls");
        commands.iter().copied().map(ran).sum()
    }

    fn calls(&self, command: &str, label: &str) -> u64 {
        let mut pairs = self.field(&format!("cmdstat_{command}")).unwrap_or_default().split(',');
        pairs
            .find_map(|pair| pair.strip_prefix(label)?.strip_prefix('=')?.parse().ok())
            .unwrap_or(0)
    }

    fn number(&self, name: &str) -> f64 {
        let number = self.field(name).and_then(|value| value.parse().ok());
        number.unwrap_or_else(|| panic!("INFO has no number called {name}"))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn other_commands(&self) -> f64 {
        let users = self.calls("get", "calls") + self.calls("set", "calls");
        self.number("total_commands_processed") - users as f64
    }
}

/// How often a load's commands ran.
#[derive(Default)]
pub struct Executions {
    pub total: u64,
    pub reads: u64,
    /// On the original primaries.
    pub on_primaries: u64,
    pub reads_on_primaries: u64,
}

impl Executions {
    /// `killed` is the last INFO of the node that is down, if one is.
    pub async fn count(servers: &Servers, load: Load, killed: Option<&Info>) -> Self {
        let ((reads, writes), mut executions) = (load.commands(), Self::default());
        for shard in &servers.shards {
            let mut counts = Vec::new();
            for node in shard {
                let info = match killed {
                    Some(info) if !node.is_up() => info,
                    _ => &Info::of(node).await,
                };
                counts.push((info.executions(reads), info.executions(writes)));
            }
            let reads: u64 = counts.iter().map(|count| count.0).sum();
            // Replicas count the writes that they are sent, so the largest count holds them all.
            let writes = counts.iter().map(|count| count.1).max().unwrap_or(0);
            executions.total += reads + writes;
            executions.reads += reads;
            executions.on_primaries += counts[0].0 + counts[0].1;
            executions.reads_on_primaries += counts[0].0;
        }
        executions
    }
}

/// The share of all the GETs that `node` serves from now until `end`.
pub async fn share_of_gets(servers: &Servers, node: &Node, end: Instant) -> f64 {
    let gets = async |node| Info::of(node).await.executions(&["get"]);
    let before = join_all(servers.nodes().map(&gets)).await;
    tokio::time::sleep_until(end.into()).await;
    let after = join_all(servers.nodes().map(&gets)).await;
    let served: Vec<_> = after.iter().zip(before).map(|(after, before)| after - before).collect();
    let place = servers.nodes().position(|other| other == node).expect("it is a data node");
    served[place] as f64 / served.iter().sum::<u64>().max(1) as f64
}

/// What one healthy server got over some time, other than GET and SET.
pub struct Overhead {
    pub commands_per_second: f64,
    pub connections: f64,
}

impl Overhead {
    pub async fn over(servers: &Servers, duration: Duration) -> Vec<Self> {
        let nodes = servers.healthy();
        let (before, started) = (join_all(nodes.iter().map(Info::of)).await, Instant::now());
        tokio::time::sleep(duration).await;
        let (after, elapsed) = (join_all(nodes.iter().map(Info::of)).await, started.elapsed());
        let connections = |info: &Info| info.number("total_connections_received");
        let between = |(before, after): (&Info, &Info)| Self {
            commands_per_second: (after.other_commands() - before.other_commands())
                / elapsed.as_secs_f64(),
            connections: connections(after) - connections(before),
        };
        before.iter().zip(&after).map(between).collect()
    }
}
