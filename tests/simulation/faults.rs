//! What goes wrong. Each incident leaves the deployment whole again.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::status::bulk;
use crate::world::{Change, KEYS, Kind, Layout, State, World, change, slot_of, until, world};

const GARBAGE: [&str; 5] =
    ["?\r\n", "$99999999999\r\n", "*-7\r\n", ":x\r\n", "*4000000000\r\n*4000000000\r\n?\r\n"];

/// Makes a change, and notes it in the story.
pub fn cause<T>(what: impl std::fmt::Display, work: impl FnOnce(&mut World) -> T) -> T {
    change(|world| {
        world.history.note(format_args!("== {what}"));
        work(world)
    })
}

/// Usually short, and now and then up to `most` milliseconds.
fn some_time(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(..=most) >> rng.u8(..4))
}

pub fn set_round_trip(round_trip: Duration, jitter: Duration) {
    cause(format_args!("round trips take {round_trip:?}"), |world| {
        for host in &mut world.hosts {
            (host.link.round_trip, host.link.jitter) = (round_trip, jitter);
        }
    });
}

pub fn set_bandwidth(bandwidth: f64) {
    cause(format_args!("links carry {bandwidth} bytes a second"), |world| {
        world.hosts.iter_mut().for_each(|host| host.link.bandwidth = bandwidth);
    });
}

pub async fn pause(process: usize, time: Duration) {
    cause(format_args!("{process} freezes"), |it| it.processes[process].state = State::Frozen);
    sleep(time).await;
    cause(format_args!("{process} thaws"), |it| it.processes[process].state = State::Up);
}

/// Changes latency and bandwidth for ever.
pub async fn vary_links(mut rng: Rng) {
    loop {
        sleep(some_time(&mut rng, 20_000)).await;
        until(|world| !world.is_calm).await;
        if rng.u8(..4) == 0 {
            set_bandwidth([1e6, 1e7, 1e9][rng.usize(..3)]);
        } else {
            let round_trip = Duration::from_millis(2 + (rng.u64(..400) >> (rng.u8(..4) * 2)));
            set_round_trip(round_trip, round_trip / rng.u32(4..50));
        }
    }
}

/// Cuts, garbles or silences some of the open sockets.
pub async fn harm_sockets(rng: &mut Rng) {
    let is_open = |world: &World, socket: usize| !world.sockets[socket].is_closed;
    let share = rng.usize(1..4);
    let mut sockets = Vec::from_iter(0..world(|world| world.sockets.len()));
    sockets.retain(|&socket| world(|it| is_open(it, socket)) && rng.usize(..share) == 0);
    let to_each = |what: &str, harm: &dyn Fn(&mut crate::network::Socket)| {
        cause(format_args!("sockets {sockets:?} {what}"), |world| {
            sockets.iter().for_each(|&socket| harm(&mut world.sockets[socket]));
        });
    };
    match if world(|world| world.is_calm) { 0 } else { rng.u8(..4) } {
        0 => to_each("are cut", &|socket| socket.is_closed = true),
        1 => {
            let garbage = rng.choice(GARBAGE);
            to_each("are garbled", &|socket| socket.garbage = garbage);
        }
        _ => {
            to_each("go silent", &|socket| socket.is_silent = true);
            sleep(some_time(rng, 16_000)).await;
            to_each("carry on", &|socket| socket.is_silent = false);
        }
    }
}

pub fn any_member(rng: &mut Rng) -> usize {
    world(|world| rng.choice([world.layout.shards.concat(), world.sentinels.clone()].concat()))
        .unwrap()
}

pub async fn incident(rng: &mut Rng) {
    let (kind, shards) = world(|world| (world.kind, world.layout.shards.clone()));
    let shard = rng.usize(..shards.len());
    let (primary, replica) = (shards[shard][0], rng.choice(&shards[shard][1..]).copied());
    let time = some_time(rng, 8_000);
    match (rng.u8(..12), replica) {
        (0, _) => pause(any_member(rng), time).await,
        (1, _) => {
            let process = any_member(rng);
            let host = world(|world| world.processes[process].host);
            cause(format_args!("{process} is cut off"), |it| {
                it.hosts[host].link.is_partitioned = true
            });
            sleep(time).await;
            cause(format_args!("{process} is back"), |it| {
                it.hosts[host].link.is_partitioned = false
            });
        }
        (2..5, _) if kind == Kind::Cluster => move_slot(rng).await,
        (2, Some(replica)) => {
            // Beside a silent primary, this could not be told from a failover.
            change(|world| world.is_calm = true);
            sleep(Duration::from_secs(3)).await;
            cause(format_args!("{replica} is detached"), |world| {
                world.detach(replica);
                world.processes[replica].is_impostor = true;
            });
            sleep(Duration::from_secs(4)).await;
            change(|world| world.is_calm = false);
            sleep(time).await;
            cause(format_args!("{replica} follows again"), |world| world.follow(replica, primary));
        }
        (3 | 5, Some(replica)) => {
            cause(format_args!("{replica} loses its link"), |world| world.unlink(replica));
            sleep(time).await;
            cause(format_args!("{replica} follows again"), |world| world.follow(replica, primary));
        }
        (6, Some(replica)) => {
            let lag = some_time(rng, 6_000);
            cause(format_args!("{replica} lags by {lag:?}"), |it| it.processes[replica].lag = lag);
            sleep(time).await;
            cause(format_args!("{replica} catches up"), |it| {
                it.processes[replica].lag = Duration::ZERO
            });
        }
        (7, Some(replica)) => {
            crash(rng, replica).await;
            sleep(time).await;
            replace(rng, shard, replica).await;
        }
        (8, Some(heir)) => {
            cause(format_args!("{primary} hands over to {heir}"), |world| {
                promote(world, shard, heir);
                world.follow(primary, heir);
                world.processes[primary].view = world.layout.clone();
            });
            spread_news(some_time(rng, 1_000)).await;
        }
        (9, Some(heir)) => {
            crash(rng, primary).await;
            sleep(time).await;
            cause(format_args!("{heir} is promoted"), |world| promote(world, shard, heir));
            spread_news(some_time(rng, 1_000)).await;
            sleep(some_time(rng, 4_000)).await;
            replace(rng, shard, primary).await;
        }
        (10, Some(heir)) => {
            cause(format_args!("{primary} freezes"), |it| {
                it.processes[primary].state = State::Frozen
            });
            sleep(time).await;
            cause(format_args!("{heir} is promoted"), |world| promote(world, shard, heir));
            spread_news(some_time(rng, 1_000)).await;
            pause(primary, some_time(rng, 4_000)).await;
            sleep(some_time(rng, 1_000)).await;
            cause(format_args!("{primary} follows {heir}"), |world| {
                world.follow(primary, heir);
                world.processes[primary].view = world.layout.clone();
            });
        }
        _ => harm_sockets(rng).await,
    }
}

/// Makes `heir` the shard's primary, and has the other replicas follow it.
pub fn promote(world: &mut World, shard: usize, heir: usize) {
    let members = &mut world.layout.shards[shard];
    let (old, place) = (members[0], members.iter().position(|&it| it == heir).unwrap());
    members.swap(0, place);
    world.layout.epoch += 1;
    world.detach(heir);
    world.processes[heir].view = world.layout.clone();
    world.replicas_of(old).into_iter().for_each(|replica| world.follow(replica, heir));
}

/// Has the processes learn the layout, one after another within `time`. Sentinels announce it.
pub async fn spread_news(time: Duration) {
    let processes = world(|world| world.processes.len());
    for process in (0..processes).rev() {
        change(|world| {
            let (own, layout) = (&mut world.processes[process], world.layout.clone());
            if own.state == State::Up && !own.is_stranger {
                own.view = layout;
            }
            if world.sentinels.contains(&process) {
                let event = ["message", "+switch-master", "main"].map(bulk).concat();
                for socket in world.sockets_of(process) {
                    socket.subscribed.inspect(|start| socket.send(format!("{start}3\r\n{event}")));
                }
            }
        });
        sleep(time / processes as u32).await;
    }
}

/// Kills `process`, whose address may then go to a stranger.
async fn crash(rng: &mut Rng, process: usize) {
    cause(format_args!("{process} crashes"), |world| world.kill(process));
    if rng.bool() && world(|it| !it.processes.iter().any(|it| it.is_stranger)) {
        sleep(some_time(rng, 1_000)).await;
        cause(format_args!("a stranger takes the address of {process}"), |world| {
            let stranger = world.start(Some(world.processes[process].host));
            let own = &mut world.processes[stranger];
            own.view = Layout { epoch: 1000, shards: vec![vec![stranger]], ..Layout::default() };
            (own.is_stranger, own.started) = (true, Instant::now() - Duration::from_secs(600));
        });
    }
}

/// Starts a replica in place of a `dead` process, at its address if that is still free.
async fn replace(rng: &mut Rng, shard: usize, dead: usize) {
    let (host, kind) = world(|world| (world.processes[dead].host, world.kind));
    let is_reused = world(|world| world.hosts[host].process != dead);
    let new = cause(format_args!("{dead} is replaced"), |world| {
        let new = world.start((!is_reused).then_some(host));
        world.layout.shards[shard].iter_mut().filter(|it| **it == dead).for_each(|it| *it = new);
        (world.processes[new].is_impostor, world.processes[new].view) =
            (true, world.layout.clone());
        new
    });
    if kind != Kind::Cluster {
        sleep(some_time(rng, 4_000)).await;
    }
    cause(format_args!("{new} follows"), |world| world.follow(new, world.layout.shards[shard][0]));
    spread_news(some_time(rng, 1_000)).await;
}

async fn move_slot(rng: &mut Rng) {
    let (key, layout) = (rng.usize(..KEYS), world(|world| world.layout.clone()));
    let (slot, from) = (slot_of(key), layout.primary_of(key));
    let shard = (layout.shard_of(slot) + rng.usize(1..3)) % 3;
    let to = layout.shards[shard][0];
    cause(format_args!("key {key} is to move from {from} to {to}"), |world| {
        world.migration = Some((slot, from, to));
    });
    sleep(some_time(rng, 1_000)).await;
    cause("the key moves", |world| {
        world.apply(to, Change::Put(key, world.processes[from].lists.get(&key).cloned()));
        world.apply(from, Change::Put(key, None));
    });
    sleep(some_time(rng, 2_000)).await;
    cause("the slot moves", |world| {
        world.layout.moved.insert(slot, shard);
        world.layout.epoch += 1;
        world.processes[to].view = world.layout.clone();
    });
    sleep(some_time(rng, 100)).await;
    cause("its source learns so", |world| {
        (world.migration, world.processes[from].view) = (None, world.layout.clone());
    });
    spread_news(some_time(rng, 1_000)).await;
}
