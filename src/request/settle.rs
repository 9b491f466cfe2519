//! Deals out a batch's reply to its units, and carries out what [`decide`] says about each.

use bytes::Bytes;

use super::batch::NodeBatch;
use super::order::keep_order;
use super::outcome::refusal_of;
use super::plan::Plan;
use super::retry::{Attempt, Failure, Next, Remedy, Reply, RetryDecision, decide, is_final};
use super::route::Router;
use super::scope::ReadTarget;
use super::script::verify_refusal;
use super::submit::Outgoing;
use super::unit::{RetryState, Unit};
use super::xread::stream_ends;
use crate::command::{Flags, Request};
use crate::connection::{BatchError, BatchReply};
use crate::error::Refusal;
use crate::transaction::exec_reply;
use crate::{Outcome, resp};

/// Gives each unit of `batch` a result, or leaves it without one to be sent again. Returns the most
/// failures of any that must pause first.
pub(super) async fn settle(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    batch: &NodeBatch,
    reply: BatchReply,
) -> u32 {
    let (mut frames, missing) =
        (reply.frames.into_iter(), reply.error.unwrap_or(BatchError::Expired));
    let doubts_absence = router.doubts_absence(&router.registry().table(), batch.on_replica);
    let (mut backoff_step, mut any_left) = (0, false);
    for &index in &batch.units {
        let unit = &plan.units[index];
        let asking = usize::from(unit.is_asking());
        let frame = if frames.len() < unit.replies() {
            frames.by_ref().for_each(drop);
            Err(missing.clone())
        } else if unit.atomic {
            let frames = frames.by_ref().take(unit.replies()).skip(asking).collect();
            exec_reply(frames, unit.flags(&plan.requests), batch.target.node.address())
                .map_err(BatchError::Garbled)
        } else {
            frames.nth(asking).ok_or_else(|| missing.clone())
        };
        let decision = match &frame {
            Ok(frame) if is_final(frame, doubts_absence) => RetryDecision::Finish,
            _ => Box::pin(judge(Outgoing { router, plan, batch }, unit, frame.as_ref())).await,
        };
        let may_have_run = !matches!(&decision, RetryDecision::Failed(it) if it.error.outcome() == Outcome::NotApplied);
        if may_have_run && !batch.on_replica {
            unit.of(&plan.requests).iter().for_each(|request| router.dispatcher.wrote(request));
        }
        match decision {
            RetryDecision::Finish => plan.units[index].result = frame.ok().map(Ok),
            RetryDecision::Failed(failure) => {
                plan.units[index].retries().may_have_run |= may_have_run;
                backoff_step = backoff_step.max(carry_out(router, plan, index, batch, failure));
                any_left |= plan.units[index].result.is_none();
            }
        }
    }
    if any_left {
        keep_order(&mut plan.units, &plan.requests, &batch.units);
    }
    backoff_step
}

/// Gathers the facts that [`decide`] needs.
async fn judge(
    out: Outgoing<'_>,
    unit: &Unit,
    frame: Result<&Bytes, &BatchError>,
) -> RetryDecision {
    let Outgoing { router, plan, batch } = out;
    let reply = match frame.map(|frame| (frame, resp::error_text(frame))) {
        Ok((frame, None)) => Reply::Value(frame),
        Ok((_, Some(text))) => {
            let mut refusal = refusal(out, unit, text).await;
            if let Some(Refusal::Moved { to, .. } | Refusal::Ask { to }) = &mut refusal {
                *to = router.config().map_address(to.clone());
            }
            Reply::Error(text, refusal)
        }
        Err(why) => Reply::Missing(why),
    };
    let (requests, no_retries) = (unit.of(&plan.requests), RetryState::default());
    let attempt = Attempt {
        flags: unit.flags(&plan.requests),
        atomic: unit.atomic,
        on_replica: batch.on_replica,
        wants_replica: router.scope.read_target == ReadTarget::Replica,
        exclusive: router.scope.exclusive().is_some(),
        clustered: router.registry().table().is_clustered(),
        fail_fast: router.config().fail_fast,
        has_source: requests.first().is_some_and(|first| first.script_sha().is_some()),
        has_plain_eval: requests.iter().any(Request::has_plain_eval),
        reads_new_entries: requests.iter().any(|request| stream_ends(request).next().is_some()),
        has_waited: plan.started.elapsed() > router.config().stall_timeout,
        timeout: plan.deadline - plan.started,
        earlier: unit.retries.as_deref().unwrap_or(&no_retries),
    };
    decide(attempt, reply)
}

/// The refusal in the error `text`, if it is the server's own.
async fn refusal(out: Outgoing<'_>, unit: &Unit, text: &[u8]) -> Option<Refusal> {
    // A transaction's error gets here only with proof that none of its commands has run.
    let flags = if unit.atomic { Flags::empty() } else { unit.flags(&out.plan.requests) };
    let claimed = refusal_of(flags, text, out.batch.target.node.address())?;
    if matches!(claimed, Refusal::Demoted | Refusal::NotReady) {
        out.router.registry().request_refresh();
    }
    match unit.of(&out.plan.requests) {
        [script] if flags.contains(Flags::SCRIPT) => {
            let timeout = out.plan.time_left().min(out.router.config().connect_timeout);
            verify_refusal(out.batch, script, &claimed, unit.is_asking(), timeout).await
        }
        _ => Some(claimed),
    }
}

/// Returns the unit's failures so far if it must pause before its next attempt, and else 0.
fn carry_out(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    index: usize,
    batch: &NodeBatch,
    failure: Failure,
) -> u32 {
    let (registry, node, unit) = (router.registry(), &batch.target.node, &mut plan.units[index]);
    let requests = plan.requests[unit.requests.clone()].iter_mut();
    unit.retries().asked = None;
    match failure.remedy {
        Some(Remedy::Redirect(moved, to)) => {
            match moved {
                // The name is right and the socket is not: it was opened before the name moved.
                Some(_) if to == *node.address() => node.recycle(),
                Some(slot) => {
                    registry.reassign(slot, &to);
                    unit.slot = Some(slot);
                }
                None => unit.retries().asked = Some(to),
            }
            unit.retries().redirects += 1;
            registry.telemetry().redirects.add(1);
        }
        Some(Remedy::ExcludeReplica) => node.exclude(),
        Some(Remedy::Reconnect) => node.recycle(),
        Some(Remedy::SendSource) => requests.for_each(|request| _ = request.inline_script()),
        Some(Remedy::SendPlainEval) => requests.for_each(Request::use_plain_eval),
        Some(Remedy::KeepKeysApart) => plan.slot_migrating = true,
        None => {}
    }
    let error = failure.error.with_node(node.address());
    if let (Next::RestartWatch, Some(own)) = (failure.next, router.scope.exclusive()) {
        own.spoil(&error, unit.retries().asked.take(), unit.atomic);
    }
    if matches!(failure.next, Next::Fail | Next::RestartWatch) {
        unit.fail(&plan.requests, error);
        return 0;
    }
    registry.telemetry().retries.add(1);
    let retries = unit.retries();
    retries.failures += 1;
    (retries.cause, retries.policy) = (Some(error), failure.policy);
    if failure.next == Next::RetryAfterBackoff { retries.failures } else { 0 }
}
