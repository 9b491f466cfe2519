//! Fences: extra probes, between refreshes, that let replicas serve recently written keys sooner.
//!
//! A read that had to go to the primary asks for one. They are paid for by the commands that users
//! send.

use std::time::Duration;

use tokio::time::Instant;

use crate::discovery::Prober;
use crate::{Health, Topology};

/// Dragonfly sends small writes on about this late, so closer fences would gain little.
const FENCE_GAP: Duration = Duration::from_millis(10);

/// Users' commands for each command of a probe.
const COMMANDS_PER_PROBE: i64 = 64;

/// How many fences may be saved up, or owed.
const BURST: i64 = 4;

pub(crate) struct Fences {
    /// When the next may run.
    pub(crate) next: Instant,
    /// A fence asks the replicas anyway, so while fences follow each other no recheck is due.
    pub(crate) recheck_after: Instant,
    /// In users' commands.
    credit: i64,
    /// All commands, and those of probes, when the credit was last worked out.
    counted: (u64, u64),
}

impl Fences {
    pub(crate) fn new(now: Instant) -> Self {
        Self { next: now, recheck_after: now, credit: 0, counted: (0, 0) }
    }

    /// Takes the primaries' positions and then their fit replicas', if that is affordable after
    /// `sent` commands. Says whether it was.
    pub(crate) async fn run(
        &mut self,
        prober: &mut Prober,
        topology: &Topology,
        sent: u64,
    ) -> bool {
        let (mut primaries, mut replicas) = (Vec::new(), Vec::new());
        for shard in &topology.shards {
            let before = replicas.len();
            let fit = shard.replicas.iter().filter(|it| it.health == Health::Fit);
            replicas.extend(fit.map(|it| it.address.clone()));
            let primary = shard.primary.iter().filter(|_| replicas.len() > before);
            primaries.extend(primary.map(|it| it.address.clone()));
        }
        let cost = primaries.iter().chain(&replicas).map(|address| prober.cost(address)).sum();
        let affordable = self.may_fence(cost, sent, prober.commands, Instant::now());
        if affordable {
            prober.ask(&primaries).await;
            prober.ask(&replicas).await;
        }
        affordable
    }

    /// Whether a fence of `cost` commands is affordable. `sent` counts all commands so far, and
    /// `probed` those of probes.
    fn may_fence(&mut self, cost: u64, sent: u64, probed: u64, now: Instant) -> bool {
        let (all, probes) =
            (sent.saturating_sub(self.counted.0) as i64, (probed - self.counted.1) as i64);
        let price = cost as i64 * COMMANDS_PER_PROBE;
        self.credit = (self.credit + all - probes * (1 + COMMANDS_PER_PROBE))
            .clamp(-price * BURST, price * BURST);
        (self.counted, self.next) = ((sent, probed), now + FENCE_GAP);
        let affordable = cost > 0 && self.credit >= price;
        if affordable {
            self.recheck_after = now + FENCE_GAP * 3 / 2;
        }
        affordable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_stay_under_two_percent_of_commands_at_any_rate() {
        for commands_between in [1, 50, 400, 100_000] {
            let now = Instant::now();
            let (mut fences, mut sent, mut probed) = (Fences::new(now), 0, 0);
            for _ in 0..10_000 {
                sent += commands_between;
                if fences.may_fence(6, sent + probed, probed, now) {
                    probed += 6;
                }
            }
            assert!(probed > 0 && probed * 50 < sent, "{probed} of {sent}");
        }
    }
}
