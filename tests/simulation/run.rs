//! Runs one simulation on a runtime whose clock moves only when every task waits.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::history::History;
use crate::log::Log;
use crate::promises;
use crate::world::{self, Kind, world};

thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

/// Tries `usual` many seeds, unless the environment says otherwise, and names all that fail.
pub fn for_each_seed(usual: u64, mut test: impl FnMut(u64)) {
    let one = setting("KEYWAY_SEED").map(|seed| seed..seed + 1);
    let seeds = one.unwrap_or(0..setting("KEYWAY_SCHEDULES").unwrap_or(usual));
    let failed = Vec::from_iter(
        seeds.filter(|&seed| catch_unwind(AssertUnwindSafe(|| test(seed))).is_err()),
    );
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// Plays `scenario` in a new world, which must keep every promise.
pub fn simulate<T>(
    seed: u64,
    (kind, replicas): (Kind, usize),
    scenario: impl Future<Output = T>,
) -> (T, History) {
    // A runtime keeps the panics of its tasks to itself.
    static COUNT_PANICS: Once = Once::new();
    COUNT_PANICS.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            usual(panic);
        }));
    });
    PANICS.set(0);
    fastrand::seed(seed);
    let (log, runtime) =
        (Log::capture(), Builder::new_current_thread().enable_time().start_paused(true).build());
    let (outcome, history) = runtime.unwrap().block_on(async {
        world::create(kind, replicas);
        let outcome = timeout(Duration::from_secs(3600), scenario).await;
        world(|world| {
            promises::check(world, &log.text());
            (outcome, std::mem::replace(&mut world.history, History::new()))
        })
    });
    if setting("KEYWAY_SEED").is_some() {
        println!("{}", history.story);
    }
    let replay = format!("KEYWAY_SEED={seed} shows the story");
    assert_eq!(PANICS.get(), 0, "promise 8: a task panicked; {replay}");
    let broken = &history.broken_promises;
    assert!(broken.is_empty(), "{:?}; {replay}", &broken[..broken.len().min(5)]);
    (outcome.unwrap_or_else(|_| panic!("it never ended; {replay}")), history)
}
