//! Fixed cases of strain, with the figures that keyway has to reach in each.

use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use keyway::{Outcome, ReadFrom};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};

use crate::faults::{self, cause, set_bandwidth, set_round_trip};
use crate::history::{Ending, History, Operation};
use crate::run::simulate;
use crate::workload::{User, Way, config, operation};
use crate::world::{KEYS, Kind, State, slot_of, world};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

async fn user(number: usize) -> User {
    User::of_keyway(number, config(number).read_from(ReadFrom::Replica)).await
}

/// Starts the operations that `make` gives, `per_tick` in each `tick`, for some `time`.
async fn offer(
    user: &User,
    (per_tick, tick): (usize, Duration),
    time: Duration,
    make: impl Fn(usize) -> Operation,
) {
    let (mut ticks, mut numbers) = (interval(tick), 0..);
    for _ in 0..time.as_millis() / tick.as_millis() {
        ticks.tick().await;
        numbers.by_ref().take(per_tick).for_each(|number| user.start_one(make(number)));
    }
}

fn write(number: usize) -> Operation {
    operation(number % KEYS, true)
}

/// Mostly reads, of keys that are not written.
fn mixed(number: usize) -> Operation {
    let writes = number.is_multiple_of(10);
    operation(if writes { 0 } else { 1 + number % (KEYS - 1) }, writes)
}

#[track_caller]
fn assert_no_error(history: &History) {
    let failed = history.operations.iter().find(|it| it.success().is_none());
    assert!(failed.is_none(), "{failed:?}");
}

#[test]
fn a_pause_under_load_fails_nothing() {
    for pause in [400, 3_000, 4_500] {
        let ((), history) = simulate(1, (Kind::Group, 1), async {
            let user = user(0).await;
            let pause = async {
                sleep(ms(500)).await;
                faults::pause(0, ms(pause)).await;
            };
            tokio::join!(offer(&user, (5, ms(1)), ms(5_500), write), pause);
            sleep(ms(6_000)).await;
        });
        assert_no_error(&history);
    }
}

#[test]
fn an_overloaded_server_works_for_callers_who_still_wait() {
    // So many clients each start so many calls in each tick. Times are in milliseconds.
    for (clients, calls, tick, cost, timeout, lag) in [
        (1, 2, 1, 1, 5_000, 0),
        (1, 3, 1, 1, 5_000, 0),
        (1, 5, 4, 4, 5_000, 0),
        (1, 2, 50, 50, 5_000, 0),
        (10, 1, 10, 2, 5_000, 0),
        (1, 1, 1, 20, 5_000, 2),
        (1, 1, 1, 2, 1_000, 0),
        (1, 1, 1, 2, 200, 0),
    ] {
        let (began, history) = simulate(1, (Kind::Group, 0), async {
            let (users, began) = (join_all((0..clients).map(user)).await, Instant::now());
            // On a busy runtime, time passes between any two polls of a task.
            let mut busy = JoinSet::new();
            busy.spawn(async move {
                for _ in 0..26_000_u64.checked_div(lag).unwrap_or(0) {
                    tokio::time::advance(ms(lag)).await;
                }
            });
            let costly =
                |number| Operation { cost: ms(cost), timeout: ms(timeout), ..write(number) };
            let pace = (calls, ms(tick));
            join_all(users.iter().map(|user| offer(user, pace, ms(20_000), costly))).await;
            sleep(ms(6_000)).await;
            began
        });
        let (mut succeeded, mut shed, mut unknown) = (0, 0, 0);
        for (at, ending) in history.operations.iter().flat_map(|it| &it.ended) {
            match ending {
                Ending::Succeeded(_) => {
                    succeeded += u64::from((ms(10_000)..ms(20_000)).contains(&(*at - began)));
                }
                Ending::Failed(Outcome::NotApplied, _) => shed += 1,
                _ => unknown += 1,
            }
        }
        println!("{clients} x {calls} x {cost} ms: {succeeded} ok, {shed} shed, {unknown} unknown");
        assert!(succeeded * cost >= 8_000 && unknown * 10 <= shed);
    }
}

#[test]
fn distance_costs_no_error_and_few_extra_reads() {
    for kind in [Kind::Group, Kind::Sentinel, Kind::Cluster] {
        for round_trips in [[400; 4], [2, 300, 300, 300], [2, 400, 2, 400], [400, 2, 100, 400]] {
            let ((), history) = simulate(1, (kind, 2), async {
                set_round_trip(ms(round_trips[0]), ms(round_trips[0] / 10));
                let user = user(0).await;
                for round_trip in round_trips {
                    set_round_trip(ms(round_trip), ms(round_trip / 10));
                    offer(&user, (1, ms(10)), ms(4_000), mixed).await;
                }
                sleep(ms(6_000)).await;
            });
            assert_no_error(&history);
            let extra = history.runs - history.operations.len();
            println!(
                "{kind:?} {round_trips:?}: {extra} extra reads in {}",
                history.operations.len()
            );
            assert!(extra * 20 <= history.operations.len() * 9 / 10);
        }
    }
}

#[test]
fn a_link_that_grows_long_is_not_taken_for_overload_by_calls_with_short_timeouts() {
    for seed in 0..10 {
        let ((), history) = simulate(seed, (Kind::Group, 0), async {
            let user = user(0).await;
            let hasty = |number| Operation { timeout: ms(1_000), ..write(number) };
            offer(&user, (1, ms(10)), ms(1_000), hasty).await;
            set_round_trip(ms(300), ms(50));
            offer(&user, (1, ms(10)), ms(15_000), hasty).await;
            sleep(ms(2_000)).await;
        });
        let failed = history.operations.iter().filter(|it| it.success().is_none()).count();
        assert_eq!(failed, 0, "with seed {seed}");
    }
}

#[test]
fn a_large_value_crosses_a_slow_link_once() {
    for (writes, size, timeout) in [(false, 2 << 20, 5_000), (true, 8 << 20, 30_000)] {
        let ((), history) = simulate(1, (Kind::Group, 2), async {
            let user = user(0).await;
            set_bandwidth(1e6);
            let (timeout, is_idempotent) = (ms(timeout), true);
            user.start_one(Operation { size, timeout, is_idempotent, ..operation(0, writes) });
            sleep(ms(40_000)).await;
        });
        assert_no_error(&history);
        assert_eq!(history.runs, 1);
        assert!(history.operations[0].latency() < Some(ms(size as u64 / 900)));
    }
}

#[test]
fn spare_connections_open_for_small_calls_beside_large_ones_and_close_when_unused() {
    let open = || world(|world| world.sockets.iter().filter(|it| !it.is_closed).count());
    let (sockets, history) = simulate(1, (Kind::Group, 0), async {
        let user = user(0).await;
        set_bandwidth(1e7);
        let large = |number| Operation { size: 1_000_000, ..operation(0, number % 2 == 0) };
        let large = offer(&user, (1, ms(150)), ms(3_000), large);
        let small = |number| operation(1 + number % 5, number % 5 == 0);
        futures::future::join(large, offer(&user, (1, ms(5)), ms(3_000), small)).await;
        let during = open();
        sleep(ms(40_000)).await;
        (during, open())
    });
    assert_no_error(&history);
    let small = history.operations.iter().filter(|it| it.size == 0);
    let (fast, slow): (Vec<_>, Vec<_>) = small.partition(|it| it.latency() < Some(ms(20)));
    assert!(slow.len() * 20 < fast.len(), "{} of the small calls were slow", slow.len());
    assert!(matches!(sockets, (3..=6, 2)), "{sockets:?}");
}

#[test]
fn a_dead_or_frozen_replica_delays_a_cheap_read_by_less_than_half_a_second() {
    for (replicas, state) in [(1, State::Dead), (1, State::Frozen), (2, State::Frozen)] {
        let ((), history) = simulate(1, (Kind::Group, replicas), async {
            let user = user(0).await;
            offer(&user, (1, ms(2)), ms(1_000), mixed).await;
            cause("a replica fails", |world| match state {
                State::Dead => world.kill(1),
                _ => world.processes[1].state = state,
            });
            offer(&user, (1, ms(2)), ms(6_000), mixed).await;
            sleep(ms(6_000)).await;
        });
        assert_no_error(&history);
        assert!(history.operations.iter().all(|it| it.latency() < Some(ms(500))));
    }
}

#[test]
fn writes_resume_soon_after_a_promotion() {
    for (kind, limit) in [(Kind::Group, 250), (Kind::Sentinel, 100), (Kind::Cluster, 250)] {
        for (seed, state) in (0..10).zip([State::Dead, State::Frozen].into_iter().cycle()) {
            let (promoted, history) = simulate(seed, (kind, 2), async {
                let user = user(0).await;
                let fail_over = async {
                    sleep(ms(500)).await;
                    cause("the primary fails", |world| match state {
                        State::Dead => world.kill(0),
                        _ => world.processes[0].state = state,
                    });
                    sleep(ms(1_000 + seed * 333)).await;
                    cause("a replica is promoted", |world| faults::promote(world, 0, 1));
                    let promoted = Instant::now();
                    faults::spread_news(Duration::ZERO).await;
                    promoted
                };
                let (_, promoted) =
                    tokio::join!(offer(&user, (1, ms(5)), ms(6_000), write), fail_over);
                sleep(ms(6_000)).await;
                promoted
            });
            let runs = history.operations.iter().filter_map(Operation::success);
            let resumed = runs.filter(|run| run.process == 1).map(|run| run.at - promoted).min();
            assert!(resumed.unwrap() <= ms(limit), "{kind:?} {state:?} {seed}: {resumed:?}");
        }
    }
}

#[test]
fn a_shard_that_is_down_delays_no_write_to_another_even_in_the_same_pipeline() {
    [State::Frozen, State::Dead].into_iter().for_each(write_beside_a_shard_that_is);
}

fn write_beside_a_shard_that_is(state: State) {
    let (moved, history) = simulate(1, (Kind::Cluster, 0), async {
        let (user, layout) = (user(0).await, world(|world| world.layout.clone()));
        let [stuck, moved] =
            [0, 1].map(|at| (0..KEYS).find(|&key| layout.primary_of(key) == at).unwrap());
        offer(&user, (1, ms(10)), ms(100), write).await;
        cause("a shard fails, and a slot of another moves", |world| {
            match state {
                State::Dead => world.kill(0),
                _ => world.processes[0].state = state,
            }
            world.hosts[1].link.round_trip = ms(20);
            world.layout.moved.insert(slot_of(moved), 2);
            world.layout.epoch += 1;
            world.processes.iter_mut().for_each(|it| it.view = world.layout.clone());
        });
        for _ in 0..100 {
            user.start(
                vec![operation(stuck, false), write(stuck), write(moved)],
                Way::Pipeline,
                Duration::MAX,
            );
            offer(&user, (1, ms(10)), ms(30), |_| write(moved)).await;
        }
        sleep(ms(6_000)).await;
        moved
    });
    let writes = history.operations.iter().filter(|it| it.key == moved);
    let (ran, failed): (Vec<_>, Vec<_>) = writes.partition(|it| it.success().is_some());
    assert!(failed.len() <= 1, "{failed:?}");
    assert!(ran.iter().all(|it| it.runs[0].at - it.started < ms(250)));
}

/// The share of the reads that were started `during` some time, and ran on one of `processes`.
fn share_of_reads(history: &History, processes: &[usize], during: Range<Duration>) -> f64 {
    let reads = history.operations.iter().filter(|it| !it.writes);
    let reads = Vec::from_iter(reads.filter(|it| during.contains(&(it.started - history.began))));
    let theirs = reads.iter().filter(|it| processes.contains(&it.success().unwrap().process));
    theirs.count() as f64 / reads.len() as f64
}

#[test]
fn replicas_serve_most_reads_beside_scripts_and_the_primary_gets_less_to_do() {
    let (probes, history) = simulate(1, (Kind::Group, 2), async {
        let user = user(0).await;
        for number in 0..2_000 {
            let way = if number % 20 == 0 { Way::Script } else { Way::Alone };
            let is_script = way == Way::Script;
            user.start(vec![operation(usize::from(is_script), is_script)], way, Duration::MAX);
            sleep(ms(3)).await;
        }
        sleep(ms(100)).await;
        world(|world| world.processes[0].overhead)
    });
    let share = share_of_reads(&history, &[1, 2], ms(1_000)..ms(9_000));
    assert!(share >= 0.8 && probes <= 200, "{share} with {probes} probes");
}

#[test]
fn a_slow_replica_loses_its_reads_and_gets_them_back() {
    let (shown, history) = simulate(1, (Kind::Group, 2), async {
        let user = user(0).await;
        let read_for = async |time| {
            // One at a time, so that the replicas' queues say nothing.
            let end = Instant::now() + ms(time);
            while Instant::now() < end {
                user.start_one(operation(0, false));
                while world(|world| world.history.operations.last().unwrap().ended.is_none()) {
                    sleep(ms(1)).await;
                }
            }
        };
        let delay = |time| cause("a delay", |world| world.hosts[1].link.round_trip = ms(time));
        read_for(2_000).await;
        delay(150);
        read_for(5_000).await;
        let shown = user.latency_of(1);
        delay(2);
        read_for(5_000).await;
        shown
    });
    let share = |from, to| share_of_reads(&history, &[1], ms(from)..ms(to));
    let (slow, well) = (share(4_000, 7_000), share(10_000, 12_000));
    assert!(slow < 0.05 && (0.4..0.6).contains(&well), "{slow} and {well}");
    assert!(shown >= ms(140), "{shown:?}");
}

/// The most commands a second and connections that a server which is up gets from each of so many
/// `clients` during `work`.
async fn overhead(clients: usize, work: impl Future) -> (f64, f64) {
    let began = Instant::now();
    world(|world| world.processes.iter_mut().for_each(|it| (it.overhead, it.accepted) = (0, 0)));
    work.await;
    world(|world| {
        let up = || world.processes.iter().filter(|it| it.state == State::Up);
        let commands = up().map(|it| it.overhead).max().unwrap() as f64;
        let dials = up().map(|it| it.accepted).max().unwrap() as f64;
        (commands / began.elapsed().as_secs_f64() / clients as f64, dials / clients as f64)
    })
}

fn fleet(kind: Kind, clients: usize, fate: State) {
    let ((idle, outage), _) = simulate(1, (kind, 2), async {
        let (users, mut tasks) = (join_all((0..clients).map(user)).await, JoinSet::new());
        for user in &users {
            (0..KEYS * 2).for_each(|number| user.start_one(operation(number / 2, number % 2 == 1)));
        }
        sleep(ms(2_000)).await;
        let idle = overhead(clients, sleep(ms(10_000))).await;
        cause("the primary fails", |world| match fate {
            State::Dead => world.kill(0),
            _ => world.processes[0].state = fate,
        });
        for user in users {
            tasks.spawn(async move {
                sleep(ms(fastrand::u64(..500))).await;
                offer(&user, (1, ms(500)), ms(5_000), write).await;
                user
            });
        }
        let outage = overhead(clients, sleep(ms(5_000))).await;
        let _users = tasks.join_all().await;
        sleep(ms(5_100)).await;
        (idle, outage)
    });
    println!(
        "{clients} clients, {kind:?}, primary {fate:?}: each sends the busiest server {:.2} commands \
         a second when idle, and {:.2} in the outage, with {:.2} new connections",
        idle.0, outage.0, outage.1
    );
    assert!(idle.0 <= 1.5 && idle.1 == 0.0 && outage.0 <= 8.0 && outage.1 == 0.0);
}

#[test]
fn idle_clients_cost_as_little_while_others_write() {
    let ((commands, _), _) = simulate(1, (Kind::Group, 2), async {
        let (writer, _idle) = (user(0).await, join_all((1..20).map(user)).await);
        world(|world| world.processes.iter_mut().for_each(|it| it.lag = ms(10)));
        offer(&writer, (1, ms(2)), ms(2_000), write).await;
        let overhead = overhead(20, offer(&writer, (1, ms(2)), ms(10_000), write)).await;
        sleep(ms(100)).await;
        overhead
    });
    assert!(commands <= 1.5, "{commands}");
}

#[test]
fn a_thousand_clients_put_little_load_on_the_servers_in_an_outage() {
    fleet(Kind::Group, 1000, State::Dead);
}

#[test]
fn so_do_the_clients_of_other_deployments_and_of_a_frozen_primary() {
    for kind in [Kind::Group, Kind::Sentinel, Kind::Cluster] {
        for fate in [State::Dead, State::Frozen] {
            fleet(kind, 20, fate);
        }
    }
}
