//! The wait between a job's rounds, at the gate of the obstacle that the last round met.

use std::sync::Arc;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::plan::Plan;
use super::retry::timed_out;
use crate::node::{NodeRegistry, Obstacle, RetryGate};
use crate::time::Backoff;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Pause {
    /// What the round under way has met.
    pub(super) obstacle: Option<Obstacle>,
    gate: Option<Arc<RetryGate>>,
    count: u32,
}

impl Pause {
    pub(super) fn at(registry: &NodeRegistry, obstacle: Obstacle) -> Self {
        Self { obstacle: None, gate: Some(registry.retry_gate(obstacle, 1)), count: 1 }
    }

    /// Picks the gate to wait at after a round. The last one opens if a server `has_answered`, and
    /// not with the same obstacle.
    #[inline]
    pub(super) fn end_round(&mut self, registry: &NodeRegistry, has_answered: bool) {
        self.count += u32::from(self.obstacle.is_some());
        let next = self.obstacle.take().map(|obstacle| registry.retry_gate(obstacle, self.count));
        if let Some(last) = std::mem::replace(&mut self.gate, next)
            && has_answered
            && !self.gate.as_ref().is_some_and(|next| Arc::ptr_eq(next, &last))
        {
            last.open();
        }
    }

    /// Waits at the gate, if there is one. Fails when there is to be no further round.
    pub(super) async fn wait(&self, registry: &NodeRegistry, plan: &Plan<'_>) -> Result<()> {
        let Plan { started, deadline, block_ends, .. } = *plan;
        if let Some(gate) = self.gate.as_ref().filter(|_| may_go_on(registry, plan).is_ok()) {
            // An attempt that the deadline overtakes would turn a clear refusal into an unknown
            // outcome, so none starts at the last moment.
            let latest = deadline - Backoff::CALL.longest.min((deadline - started) / 10);
            let _ = match block_ends > started {
                true => timeout_at(deadline, gate.pass_alone(self.count)).await,
                false => timeout_at(deadline, gate.pass(latest)).await,
            };
            if Instant::now() >= latest && !registry.is_closed() {
                sleep_until(deadline).await;
            }
        }
        may_go_on(registry, plan)
    }
}

pub(super) fn may_go_on(registry: &NodeRegistry, plan: &Plan<'_>) -> Result<()> {
    if registry.is_closed() {
        return Err(Error::closed());
    }
    let Plan { started, deadline, .. } = *plan;
    if Instant::now() >= deadline { Err(timed_out(deadline - started)) } else { Ok(()) }
}
