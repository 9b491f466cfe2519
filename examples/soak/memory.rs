//! Watches the heap and the number of tasks. The soak's own records have a fixed size.

use std::{alloc::System, time::Duration};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::{runtime::Handle, time::interval};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const SAMPLES_A_FIFTH: usize = 100;

/// Compares the lower quartiles of the run's last fifth with those of its second. The first is a
/// warm-up. A median would depend on how much of a fifth was spent in overload.
pub async fn stays_flat(span: Duration) -> bool {
    let mut clock = interval(span / (5 * SAMPLES_A_FIFTH as u32));
    let (mut heap, mut tasks) = ([0; 5], [0; 5]);
    for fifth in 0..5 {
        let mut samples = [[0; SAMPLES_A_FIFTH]; 2];
        for at in 0..samples[0].len() {
            clock.tick().await;
            let stats = HEAP.stats();
            samples[0][at] = stats.bytes_allocated.saturating_sub(stats.bytes_deallocated) >> 10;
            samples[1][at] = Handle::current().metrics().num_alive_tasks();
        }
        [heap[fifth], tasks[fifth]] =
            samples.map(|mut it| *it.select_nth_unstable(SAMPLES_A_FIFTH / 4).1);
    }
    // Pools of connections grow and shrink with the faults.
    let flat = [heap, tasks].iter().all(|fifths| fifths[4] <= fifths[1] + fifths[1] / 4);
    let verdict = if flat { "flat" } else { "BREACH: growing" };
    println!("Lower quartiles of each fifth: heap {heap:?} KiB, tasks {tasks:?}; {verdict}");
    flat
}
