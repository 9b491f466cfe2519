//! What a modelled process says of itself and of the others.

use std::fmt::Display;

use crate::world::{Kind, World};

pub fn bulk(text: impl Display) -> String {
    let text = text.to_string();
    format!("${}\r\n{text}\r\n", text.len())
}

pub fn array(items: impl IntoIterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    format!("*{}\r\n{}", items.len(), items.concat())
}

fn id(number: usize) -> String {
    format!("{number:040x}")
}

fn host(world: &World, process: usize) -> String {
    format!("host{}.test", world.processes[process].host)
}

fn mode(world: &World, process: usize) -> &'static str {
    match world.kind {
        _ if world.sentinels.contains(&process) => "sentinel",
        Kind::Cluster => "cluster",
        Kind::Group | Kind::Sentinel => "standalone",
    }
}

pub fn hello(world: &World, process: usize, socket: usize, resp3: bool) -> String {
    let role = if world.processes[process].upstream.is_some() { "replica" } else { "master" };
    let (start, version) = if resp3 { ("%4", 3) } else { ("*8", 2) };
    let words = ["mode", mode(world, process), "role", role, "proto"].map(bulk).concat();
    format!("{start}\r\n{words}:{version}\r\n{}:{socket}\r\n", bulk("id"))
}

pub fn server(world: &World, process: usize) -> String {
    let (mode, run) = (mode(world, process), id(process + 1));
    let uptime = world.processes[process].started.elapsed().as_secs();
    format!(
        "redis_mode:{mode}\r\nprocess_id:1\r\nrun_id:{run}\r\ntcp_port:6379\r\n\
         uptime_in_seconds:{uptime}\r\n"
    )
}

pub fn replication(world: &World, process: usize) -> String {
    let own = &world.processes[process];
    let offset = own.log.len();
    let mut lines = vec![match own.upstream {
        None => "role:master".into(),
        Some(primary) => format!(
            "role:slave\r\nmaster_host:{}\r\nmaster_port:6379\r\nmaster_link_status:{}\r\n\
             slave_repl_offset:{offset}",
            host(world, primary),
            if own.is_linked { "up" } else { "down" }
        ),
    }];
    let mut replicas = world.replicas_of(process);
    replicas.retain(|&replica| world.processes[replica].is_linked);
    lines.push(format!("connected_slaves:{}", replicas.len()));
    lines.extend(replicas.iter().enumerate().map(|(number, &replica)| {
        format!("slave{number}:ip={},port=6379,state=online,lag=0", host(world, replica))
    }));
    let (history, before) = (id(own.histories.0), id(own.histories.1.unwrap_or(0)));
    lines.push(format!("master_replid:{history}\r\nmaster_replid2:{before}"));
    lines.push(format!("master_repl_offset:{offset}\r\n"));
    lines.join("\r\n")
}

/// CLUSTER SLOTS. A node keeps its id when it restarts.
pub fn slots(world: &World, process: usize) -> String {
    let view = &world.processes[process].view;
    let node = |&member: &usize| {
        let own = &world.processes[member];
        let number = own.host + if own.is_stranger { 1000 } else { 1 };
        array([bulk(host(world, member)), ":6379\r\n".into(), bulk(id(number))])
    };
    let shards = view.shards.len();
    let mut starts: Vec<_> = (0..=shards).map(|at| (at * 16384).div_ceil(shards) as u16).collect();
    starts.extend(view.moved.keys().flat_map(|&slot| [slot, slot + 1]));
    starts.sort_unstable();
    starts.dedup();
    array(starts.windows(2).map(|range| {
        let ends = [range[0], range[1] - 1].map(|slot| format!(":{slot}\r\n"));
        array(ends.into_iter().chain(view.shards[view.shard_of(range[0])].iter().map(node)))
    }))
}

pub fn sentinel(world: &World, process: usize, question: &str) -> String {
    let view = &world.processes[process].view;
    let describe = |it: usize, flags| {
        let (host, run, epoch) = (host(world, it), id(it + 1), view.epoch.to_string());
        let fields = ["ip", &host, "port", "6379", "runid", &run, "flags", flags];
        array(fields.into_iter().chain(["config-epoch", &epoch]).map(bulk))
    };
    let others = world.sentinels.iter().filter(|&&other| other != process);
    match question {
        "MASTER" => describe(view.shards[0][0], "master"),
        "SENTINELS" => array(others.map(|&other| describe(other, "sentinel"))),
        _ => panic!("the model lacks SENTINEL {question}"),
    }
}
