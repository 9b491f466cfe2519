//! Deals out a batch's reply to its units, and carries out what [`decide`] says about each.

use bytes::Bytes;
use futures::future::join_all;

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
use crate::connection::{BatchError, BatchReply, OnStall};
use crate::error::Refusal;
use crate::node::Obstacle;
use crate::transaction::exec_reply;
use crate::{Outcome, resp};

/// A command of this size may be more than a server takes.
const LARGE: usize = 16 << 10;

/// Gives each unit of `batch` a result, or leaves it without one to be sent again. Returns what is
/// in the way, if any must pause first.
pub(super) async fn settle(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    batch: &NodeBatch,
    reply: BatchReply,
) -> Option<Obstacle> {
    if let Some((owner, run)) = plan.cursor_owner.zip(reply.run) {
        owner.note(&batch.units, batch.target.node.address(), run);
    }
    if reply.run.is_some() && !batch.blocks && router.scope.exclusive().is_none() {
        Outgoing { router, plan, batch }.note_written_server(batch.target.node.connection());
    }
    if let Some(first) = plan.units[batch.units[0]].of(&plan.requests).first()
        && reply.error.is_none()
    {
        let size = reply.frames.iter().map(Bytes::len).sum();
        router.dispatcher.reply_sizes.note(first, batch.units.len(), batch.forecast, size);
    }
    let (mut frames, missing) =
        (reply.frames.into_iter(), reply.error.unwrap_or(BatchError::Expired));
    let doubts_absence = router.doubts_absence(&router.registry().table(), batch.on_replica);
    let (mut unfinished, mut is_oldest) = (Vec::new(), matches!(missing, BatchError::LostFirst(_)));
    for &index in &batch.units {
        let unit = &plan.units[index];
        let asking = usize::from(unit.is_asking());
        let frame = if frames.len() < unit.replies() {
            frames.by_ref().for_each(drop);
            Err(missing.clone())
        } else if unit.atomic {
            let own = &frames.as_slice()[asking..unit.replies()];
            let place = exec_reply(own, unit.flags(&plan.requests), batch.target.node.address());
            let mut own = frames.by_ref().take(unit.replies());
            let frame = place.map(|place| own.nth(asking + place).unwrap_or_default());
            own.for_each(drop);
            frame.map_err(BatchError::Garbled)
        } else {
            frames.nth(asking).ok_or_else(|| missing.clone())
        };
        match frame {
            Ok(frame) if is_final(&frame, doubts_absence) => {
                if !batch.on_replica {
                    unit.of(&plan.requests).iter().for_each(|it| router.dispatcher.wrote(it));
                }
                plan.units[index].result = Some(Ok(frame));
            }
            frame => {
                let was_oldest = frame.is_err() && std::mem::take(&mut is_oldest);
                let is_lost = matches!(frame, Err(BatchError::Lost(_) | BatchError::LostFirst(_)));
                let is_suspect =
                    is_lost && may_cause_hang_up(unit.of(&plan.requests), batch, was_oldest);
                unfinished.push((index, frame, is_suspect));
            }
        }
    }
    if unfinished.is_empty() {
        return None;
    }
    let obstacle = Box::pin(settle_failures(router, plan, batch, unfinished)).await;
    // The units' own holds take over from the reply's.
    plan.hold(router.registry().write_order(), batch.units.iter().copied());
    drop(reply.hold);
    obstacle
}

/// A blocked command is the oldest for long, and a cheap one that meets a dying replica harms nobody.
fn may_cause_hang_up(unit: &[Request], batch: &NodeBatch, was_oldest: bool) -> bool {
    let is_cheap = unit.iter().all(|request| request.flags.contains(Flags::FAST));
    unit.iter().any(|request| request.args.size() >= LARGE)
        || (was_oldest && !batch.blocks && !(is_cheap && batch.on_replica))
}

async fn settle_failures(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    batch: &NodeBatch,
    units: Vec<(usize, Result<Bytes, BatchError>, bool)>,
) -> Option<Obstacle> {
    // A script's refusal takes a question to the server, and all are asked at once.
    let out = Outgoing { router, plan, batch };
    let judged = units.iter().map(|(index, frame, is_suspect)| {
        judge(out, &out.plan.units[*index], frame.as_ref(), *is_suspect)
    });
    let (decisions, mut obstacle, mut any_left) = (join_all(judged).await, None, false);
    for ((index, frame, is_suspect), decision) in units.into_iter().zip(decisions) {
        let may_have_run = !matches!(&decision, RetryDecision::Failed(it) if it.error.outcome() == Outcome::NotApplied);
        let unit = &mut plan.units[index];
        if may_have_run && !batch.on_replica {
            unit.of(&plan.requests).iter().for_each(|request| router.dispatcher.wrote(request));
        }
        let RetryDecision::Failed(failure) = decision else {
            unit.result = frame.ok().map(Ok);
            continue;
        };
        let retries = unit.retries();
        retries.may_have_run |= may_have_run;
        retries.hang_ups += u32::from(is_suspect);
        retries.has_stalled |= matches!(frame, Err(BatchError::Stalled));
        retries.blocked_on =
            if let Err(BatchError::OutOfTurn(socket)) = frame { Some(socket) } else { None };
        obstacle = carry_out(router, plan, index, batch, failure).or(obstacle);
        any_left |= plan.units[index].result.is_none();
    }
    if any_left {
        keep_order(&mut plan.units, &plan.requests, &batch.units);
    }
    obstacle
}

/// Gathers the facts that [`decide`] needs.
async fn judge(
    out: Outgoing<'_>,
    unit: &Unit,
    frame: Result<&Bytes, &BatchError>,
    may_be_the_cause: bool,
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
        has_sibling: batch.on_stall == OnStall::Leave,
        may_be_the_cause,
        has_waited: plan.started.elapsed() > batch.target.node.round_trip().stall_limit(),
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

/// Returns what is in the way, if the unit must pause before its next attempt.
fn carry_out(
    router: Router<'_>,
    plan: &mut Plan<'_>,
    index: usize,
    batch: &NodeBatch,
    failure: Failure,
) -> Option<Obstacle> {
    let (registry, node, unit) = (router.registry(), &batch.target.node, &mut plan.units[index]);
    let requests = plan.requests[unit.requests.clone()].iter_mut();
    let concerns_slot =
        matches!(failure.remedy, Some(Remedy::Redirect(..) | Remedy::KeepKeysApart));
    // One that was only out of turn still has to go where the ASK said.
    let is_out_of_turn = unit.retries().blocked_on.is_some();
    unit.retries().asked.take_if(|_| !is_out_of_turn);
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
        Some(Remedy::Reconnect) => {
            node.recycle();
            node.exclude();
        }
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
        return None;
    }
    let retries = unit.retries();
    if failure.next != Next::Reroute {
        registry.telemetry().retries.add(1);
        retries.failures += 1;
    }
    (retries.cause, retries.policy) = (Some(error), failure.policy);
    (failure.next == Next::RetryAfterBackoff).then(|| match unit.slot.filter(|_| concerns_slot) {
        Some(slot) => Obstacle::Slot(slot),
        None => Obstacle::Server(node.address().clone()),
    })
}
