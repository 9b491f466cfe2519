//! Random schedules of calls and faults.

use std::time::Duration;

use fastrand::Rng;
use keyway::{Protocol, ReadFrom};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::faults::{self, any_member, cause, harm_sockets, incident, vary_links};
use crate::history::{Ending, History, Operation};
use crate::run::{for_each_seed, simulate};
use crate::workload::{User, config, publish};
use crate::world::{Kind, world};

const SCHEDULES: u64 = 20;

/// Two clients' commands fall into other reads and flights. So a plain connection's call counts as
/// a success if it had this much time to spare, and would also have if started this much later.
const MARGIN: Duration = Duration::from_secs(1);

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs a few clients through a few incidents. Afterwards every call must succeed again.
fn hard_times(seed: u64, kind: Kind) -> History {
    let mut rng = Rng::with_seed(seed);
    let (calm, history) = simulate(seed, (kind, rng.usize(1..3)), async {
        let (mut users, mut weather, mut clients) = (JoinSet::new(), JoinSet::new(), Vec::new());
        for client in 0..rng.usize(1..3) {
            let config = config(client)
                .read_from(
                    [ReadFrom::Primary, ReadFrom::Replica, ReadFrom::Replica][rng.usize(..3)],
                )
                .protocol(if rng.bool() { Protocol::Resp2 } else { Protocol::Resp3 });
            // Every key is written often, which keeps the others' reads off a replica that stands still.
            let is_eventual = rng.u8(..3) == 0;
            let user = match is_eventual {
                true => User::of_eventual_keyway(client, config).await,
                false => User::of_keyway(client, config).await,
            };
            users.spawn(user.clone().work(rng.fork(), true));
            users.spawn(user.clone().listen());
            if kind != Kind::Cluster {
                users.spawn(user.clone().scan());
            }
            clients.push(user);
        }
        users.spawn(publish());
        sleep(seconds(1)).await;
        weather.spawn(vary_links(rng.fork()));
        for _ in 0..rng.usize(1..5) {
            let (mut other, overlaps) = (rng.fork(), rng.u8(..3) == 0);
            let beside = async {
                if overlaps {
                    sleep(Duration::from_millis(other.u64(..4000))).await;
                    harm_sockets(&mut other).await;
                }
            };
            futures::future::join(incident(&mut rng), beside).await;
            sleep(seconds(3)).await;
        }
        weather.shutdown().await;
        faults::set_bandwidth(1e9);
        sleep(seconds(7)).await;
        let calm = Instant::now();
        sleep(seconds(2)).await;
        users.shutdown().await;
        sleep(seconds(20)).await;
        calm
    });
    let mut last = history.operations.iter().enumerate().filter(|(_, it)| it.started > calm);
    let failed = last.find(|(_, it)| {
        matches!(it.ended, Some((_, Ending::Failed(..)))) && it.timeout >= seconds(5)
    });
    assert!(failed.is_none(), "no recovery with KEYWAY_SEED={seed}: {failed:?}");
    history
}

fn keeps_its_promises(kind: Kind) {
    let (mut succeeded, mut all) = (0, 0);
    for_each_seed(SCHEDULES, |seed| {
        let operations = hard_times(seed, kind).operations;
        succeeded += operations.iter().filter(|it| it.success().is_some()).count();
        all += operations.len();
    });
    println!("{kind:?}: {succeeded} of {all} operations succeeded");
    assert!(succeeded > all / 2);
}

#[test]
fn a_group_keeps_its_promises() {
    keeps_its_promises(Kind::Group);
}

#[test]
fn a_group_under_sentinel_keeps_its_promises() {
    keeps_its_promises(Kind::Sentinel);
}

#[test]
fn a_cluster_keeps_its_promises() {
    keeps_its_promises(Kind::Cluster);
}

#[test]
fn a_seed_gives_the_same_story_every_time() {
    for_each_seed(SCHEDULES, |seed| {
        if let Some(&kind) = [Kind::Group, Kind::Sentinel, Kind::Cluster].get(seed as usize % 10) {
            let [once, again] = [(); 2].map(|()| hard_times(seed, kind).story);
            let difference = once.lines().zip(again.lines()).find(|(once, again)| once != again);
            assert!(once == again, "{kind:?} with KEYWAY_SEED={seed}: {difference:?}");
        }
    });
}

/// Runs the same calls through pauses and changing links, with keyway or with a plain connection.
fn slow_times(seed: u64, is_plain: bool) -> History {
    let mut rng = Rng::with_seed(seed);
    let deployment = (if rng.bool() { Kind::Group } else { Kind::Sentinel }, rng.usize(..3));
    let read_from = if rng.bool() { ReadFrom::Primary } else { ReadFrom::Replica };
    let scenario = async {
        let (began, mut tasks) = (Instant::now(), JoinSet::new());
        faults::set_round_trip(
            Duration::from_millis(2 + (rng.u64(..400) >> rng.u8(..8))),
            Duration::ZERO,
        );
        let user = match is_plain {
            true => User::of_plain_connection(0).await,
            false => User::of_keyway(0, config(0).read_from(read_from)).await,
        };
        sleep_until(began + seconds(20)).await;
        cause("the work begins", |world| world.processes.iter_mut().for_each(|it| it.overhead = 0));
        tasks.spawn(user.clone().work(rng.fork(), false));
        tasks.spawn(vary_links(rng.fork()));
        for _ in 0..4 {
            sleep(Duration::from_millis(rng.u64(..8_000))).await;
            faults::pause(
                any_member(&mut rng),
                Duration::from_millis(rng.u64(..7_000) >> rng.u8(..3)),
            )
            .await;
        }
        tasks.shutdown().await;
        sleep(seconds(6)).await;
        let most = world(|world| world.processes.iter().map(|it| it.overhead).max().unwrap());
        most as f64 / (began.elapsed() - seconds(20)).as_secs_f64()
    };
    let (overhead, history) = simulate(seed, deployment, scenario);
    let rate = history.operations.len() as f64 / 30.0;
    assert!(overhead < 8.0 + rate / 8.0, "{overhead} commands a second with KEYWAY_SEED={seed}");
    history
}

#[test]
fn what_succeeds_on_a_plain_connection_succeeds_with_keyway() {
    let (mut reads, mut runs) = (0, 0);
    for_each_seed(SCHEDULES, |seed| {
        let [plain, ours] = [true, false].map(|is_plain| slow_times(seed, is_plain).operations);
        assert_eq!(plain.len(), ours.len());
        let is_in_time =
            |it: &Operation| it.success().is_some() && it.latency() < Some(it.timeout - MARGIN);
        for (id, ours) in ours.iter().enumerate() {
            let Some((_, Ending::Failed(_, why))) = &ours.ended else { continue };
            // Promise 12 has a script fail when NOSCRIPT lets a later write overtake it.
            let is_overloaded = plain[id].latency() > Some(ours.timeout / 2);
            if why.contains("a later write to its key has run: the server did not have the script")
                || (why.contains("too far behind") && is_overloaded)
            {
                continue;
            }
            let mut soon =
                plain[id..].iter().take_while(|it| it.started - plain[id].started <= MARGIN);
            assert!(
                !soon.all(is_in_time),
                "promise 13 with KEYWAY_SEED={seed}: #{id} took {:?}, and ends {:?}",
                plain[id].latency(),
                ours.ended
            );
        }
        let own_reads = ours.iter().filter(|it| !it.writes && it.success().is_some());
        own_reads.for_each(|it| (reads, runs) = (reads + 1, runs + it.runs.len()));
    });
    println!("{reads} reads ran {runs} times");
    assert!(runs <= reads * 105 / 100);
}
