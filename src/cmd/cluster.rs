//! Looking at a cluster and reshaping it. A change acts on the node that receives it, which
//! `on_node` chooses.

use std::ops::RangeInclusive;

use super::Info;
use super::vocabulary::*;

kinds!(ClusterFailoverOptions: cluster_failover, ClusterResetOptions: cluster_reset);

commands! {
    /// The state of the cluster, as one node sees it.
    fn cluster_info() -> Info = "CLUSTER INFO";
    /// The node table of one node, a line for each member.
    fn cluster_nodes() -> String = "CLUSTER NODES" => text;
    /// The lines of the node table for the replicas of a primary.
    fn cluster_replicas(primary_id: &str) -> Vec<String> = "CLUSTER REPLICAS".arg(primary_id);
    /// The shards, with their slots and nodes. Redis 7.
    fn cluster_shards() -> Vec<ClusterShard> = "CLUSTER SHARDS";
    /// The id of the node that answers.
    fn cluster_myid() -> String = "CLUSTER MYID";
    /// The id of the shard of the node that answers. Redis 7.2.
    fn cluster_myshardid() -> String = "CLUSTER MYSHARDID";
    /// The slot of `key`. [`slot_of`](crate::slot_of) gives the same without asking.
    fn cluster_keyslot(key: impl ToArg) -> u16 = "CLUSTER KEYSLOT".arg(key);
    /// The number of keys in a slot.
    fn cluster_countkeysinslot(slot: u16) -> u64 = "CLUSTER COUNTKEYSINSLOT".arg(slot);
    /// Up to `count` keys of a slot from each primary that holds some.
    fn cluster_getkeysinslot<T>(slot: u16, count: usize) -> Vec<T>
        = "CLUSTER GETKEYSINSLOT".arg(slot).arg(count);
    /// The statistics of each of `slots`. Redis 8.2, Valkey 8.
    fn cluster_slot_stats(slots: RangeInclusive<u16>) -> Vec<(u16, SlotStats)>
        = "CLUSTER SLOT-STATS".named("SLOTSRANGE", slots.start()).arg(slots.end());

    /// Introduces a node to the one at `ip` and `port`.
    fn cluster_meet(ip: &str, port: u16) -> () = "CLUSTER MEET".arg(ip).arg(port);
    /// Makes a node forget another.
    fn cluster_forget(node_id: &str) -> () = "CLUSTER FORGET".arg(node_id);
    /// Makes a node a replica of a primary.
    fn cluster_replicate(primary_id: &str) -> () = "CLUSTER REPLICATE".arg(primary_id);
    /// Makes a replica start taking over from its primary.
    fn cluster_failover() -> (), ClusterFailoverOptions = "CLUSTER FAILOVER";
    /// Makes a node leave the cluster. A primary must hold no keys.
    fn cluster_reset() -> (), ClusterResetOptions = "CLUSTER RESET";
    /// Gives a node slots that have no owner.
    fn cluster_addslots(slots: impl IntoIterator<Item = u16>) -> ()
        = "CLUSTER ADDSLOTS".list(slots).or(OK);
    /// Makes a node forget who owns `slots`.
    fn cluster_delslots(slots: impl IntoIterator<Item = u16>) -> ()
        = "CLUSTER DELSLOTS".list(slots).or(OK);
    /// Takes one step in moving a slot.
    fn cluster_setslot(slot: u16, state: SlotState<'_>) -> ()
        = "CLUSTER SETSLOT".arg(slot).with(write_slot_state, state);
}

options! {
    impl[] (), [ClusterFailoverOptions] {
        /// Does not wait for the primary, which can lose writes.
        fn force() = .once(Group::Mode).word("FORCE");
        /// Does not wait for a vote either.
        fn takeover() = .once(Group::Mode).word("TAKEOVER");
    }
    impl[] (), [ClusterResetOptions] {
        /// Also gives the node a new id.
        fn hard() = .once(Group::Mode).word("HARD");
    }
}

/// What [`cluster_setslot`] tells a node about a slot. The text is the id of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SlotState<'a> {
    /// Its keys are coming from that node.
    Importing(&'a str),
    /// Its keys are going to that node.
    Migrating(&'a str),
    /// That node owns it.
    Node(&'a str),
    /// It is not moving after all.
    Stable,
}

fn write_slot_state(request: &mut Request, state: SlotState<'_>) {
    match state {
        SlotState::Importing(id) => request.named("IMPORTING", id),
        SlotState::Migrating(id) => request.named("MIGRATING", id),
        SlotState::Node(id) => request.named("NODE", id),
        SlotState::Stable => request.word("STABLE"),
    }
}

records! {
    /// One shard, as [`cluster_shards`] reports it.
    struct ClusterShard {
        /// The slots that it owns.
        slots: Vec<RangeInclusive<u16>> = "slots" => slot_ranges,
        /// Its nodes, failed ones too.
        nodes: Vec<ClusterNode> = "nodes",
    }

    /// One node of a [`ClusterShard`].
    struct ClusterNode {
        /// Its id.
        id: String = "id",
        /// The host that it announces.
        endpoint: Option<String> = "endpoint",
        /// Its plain port.
        port: Option<u16> = "port",
        /// Its TLS port.
        tls_port: Option<u16> = "tls-port",
        /// Whether it is a primary.
        is_primary: bool = "role" => is_primary_role,
        /// How much of its shard's replication stream it has.
        offset: u64 = "replication-offset",
        /// `online`, `loading` or `fail`.
        health: String = "health",
    }

    /// The load on one slot. All but the keys need `cluster-slot-stats-enabled`.
    /// See [`cluster_slot_stats`](fn@cluster_slot_stats).
    struct SlotStats {
        /// The number of keys.
        keys: u64 = "key-count",
        /// Processor time, in microseconds.
        cpu_micros: Option<u64> = "cpu-usec",
        /// Bytes received.
        bytes_in: Option<u64> = "network-bytes-in",
        /// Bytes sent.
        bytes_out: Option<u64> = "network-bytes-out",
    }
}

fn slot_ranges(reply: &mut Reader<'_>) -> Result<Vec<RangeInclusive<u16>>> {
    Ok(reply.read::<Vec<(u16, u16)>>()?.into_iter().map(|(first, last)| first..=last).collect())
}

fn is_primary_role(reply: &mut Reader<'_>) -> Result<bool> {
    Ok(matches!(reply.bytes()?, b"master" | b"primary"))
}
