//! Puts one batch on one connection, and waits for its reply for as long as that server is the
//! right one.

use std::sync::{Arc, LazyLock};

use tokio::time::{Instant, timeout, timeout_at};

use super::batch::{NodeBatch, write_request};
use super::plan::Plan;
use super::route::Router;
use super::unit::Unit;
use crate::command::{Flags, Request};
use crate::connection::{
    BatchReply, BatchWriter, Connection, ReplyFuture, SendOptions, SubmitError, hello_says_replica,
    stranger,
};
use crate::resp::Args;
use crate::time::Backoff;
use crate::{Error, ErrorKind, Result};

pub(super) const NOT_ANSWERING: &str = "the server is not answering earlier commands";

static ASKING: LazyLock<Args> = LazyLock::new(|| Args::of(["ASKING"]));
static MULTI: LazyLock<Args> = LazyLock::new(|| Args::of(["MULTI"]));
static EXEC: LazyLock<Args> = LazyLock::new(|| Args::of(["EXEC"]));

/// A batch on its way out, with the plan that its units are part of.
#[derive(Clone, Copy)]
pub(super) struct Outgoing<'a> {
    pub(super) router: Router<'a>,
    pub(super) plan: &'a Plan<'a>,
    pub(super) batch: &'a NodeBatch,
}

impl<'a> Outgoing<'a> {
    pub(super) fn units(self) -> impl DoubleEndedIterator<Item = &'a Unit> {
        self.batch.units.iter().map(move |&unit| &self.plan.units[unit])
    }

    pub(super) fn requests(self) -> impl Iterator<Item = &'a Request> {
        self.units().flat_map(move |unit| unit.of(&self.plan.requests))
    }

    pub(super) fn has_effect(self) -> bool {
        self.requests().any(|request| request.flags.has_effect())
    }

    /// Queues `prelude` and the batch if the connection takes them now.
    pub(super) fn offer(
        self,
        connection: &Connection,
        prelude: &[Args],
    ) -> Result<ReplyFuture, SubmitError> {
        let (NodeBatch { target, on_replica, on_stall, .. }, own) =
            (self.batch, self.router.scope.exclusive());
        let submit = |alone| {
            let options = SendOptions {
                deadline: self.plan.deadline,
                identity: target.identity,
                // An exclusive connection may be inside MULTI.
                primary_only: own.is_none().then_some(target.leads),
                alone,
                on_stall: *on_stall,
            };
            connection.submit(options, None, |writer| self.write(prelude, writer))
        };
        let reply = match own {
            Some(own) => {
                own.admit(self.requests(), self.units().any(|unit| unit.atomic), submit)?
            }
            None => submit(false)?,
        };
        if let Some(write) = self.requests().find(|request| request.flags.contains(Flags::WRITE))
            && !on_replica
        {
            let written = self.router.registry().written_servers();
            written.note(&target.node, connection, || write.keys().next());
        }
        Ok(reply)
    }

    fn write(self, prelude: &[Args], writer: &mut BatchWriter<'_>) {
        if let Some((owner, hello)) = self.plan.cursor_owner.zip(writer.hello()) {
            owner.note(&self.batch.units, self.batch.target.node.address(), hello.run_id());
        }
        prelude.iter().for_each(|command| writer.push(command));
        for unit in self.units() {
            if unit.is_asking() {
                writer.push(&ASKING);
            }
            if unit.atomic {
                writer.push(&MULTI);
            }
            unit.of(&self.plan.requests).iter().for_each(|request| write_request(writer, request));
            if unit.atomic {
                writer.push(&EXEC);
            }
        }
    }

    /// Waits a little for the connection to take the batch. It gives up early, since the next
    /// round may find a better server.
    pub(super) async fn submit(
        self,
        connection: &Connection,
        prelude: &[Args],
    ) -> Result<ReplyFuture> {
        let (registry, config) = (self.router.registry(), self.router.config());
        let (node, on_replica) = (&self.batch.target.node, self.batch.on_replica);
        let (since, deadline) = (Instant::now(), self.plan.deadline);
        let trouble =
            |message| Error::new(ErrorKind::Connection, message).with_node(node.address());
        let while_broken = || {
            registry.request_refresh();
            if on_replica || config.fail_fast { since } else { since + Backoff::CALL.longest }
        };
        let while_dialling = if on_replica { since + config.stall_timeout } else { deadline };
        loop {
            let changed = connection.changed();
            let (cause, until) = match self.offer(connection, prelude) {
                Ok(reply) => return Ok(reply),
                Err(SubmitError::Ended(cause)) => return Err(cause),
                Err(SubmitError::Stranger) => {
                    node.recycle();
                    registry.request_refresh();
                    return Err(stranger().with_node(node.address()));
                }
                Err(SubmitError::Down(cause)) => (cause, while_broken()),
                Err(SubmitError::Stalled) => (trouble(NOT_ANSWERING), while_broken()),
                Err(SubmitError::Full) => {
                    (trouble("too many bytes are queued for the server"), deadline)
                }
                Err(SubmitError::Dialling) => (trouble("still connecting"), while_dialling),
            };
            let until = until.min(deadline);
            if Instant::now() >= until {
                return Err(cause);
            }
            tokio::select! {
                biased;
                () = self.replaced() => return Err(cause),
                waited = timeout_at(until, changed) => if waited.is_err() { return Err(cause) },
            }
        }
    }

    /// Waits for `reply`, unless another server takes over and this one stays silent.
    pub(super) async fn follow_primary(
        self,
        connection: &Connection,
        mut reply: ReplyFuture,
    ) -> BatchReply {
        let config = self.router.config();
        loop {
            let is_replica = async {
                self.replaced().await;
                // Every user may send HELLO, and a loading server answers it.
                let hello =
                    self.batch.target.node.probe(&[&["HELLO"]], config.connect_timeout).await;
                hello.map(|replies| replies.iter().any(|it| hello_says_replica(it) == Some(true)))
            };
            let is_replica = tokio::select! {
                biased;
                reply = &mut reply => return reply,
                is_replica = is_replica => is_replica,
            };
            if let Ok(reply) = timeout(config.stall_timeout, &mut reply).await {
                return reply;
            }
            // Only a cluster's primary, which has lost just the slot, will yet send a redirect.
            if !self.router.registry().table().is_clustered() || !matches!(is_replica, Ok(false)) {
                break;
            }
        }
        connection.sever();
        reply.await
    }

    /// Completes once the routing table gives the batch's work to another primary, or the client
    /// closes.
    async fn replaced(self) {
        let (registry, target) = (self.router.registry(), &self.batch.target);
        let dedicated = self.router.scope.exclusive().is_some_and(|own| !own.is_watching());
        let routed = !self.batch.on_replica && !dedicated;
        let unit = self.units().rfind(|unit| routed && unit.named_node().is_none());
        let is_replaced = || {
            let table = registry.table();
            let primary = unit.and_then(|unit| table.shard_or_any(unit.slot)?.primary.as_ref());
            primary.is_some_and(|primary| {
                !Arc::ptr_eq(&primary.node, &target.node)
                    || !primary.identity.may_be(target.identity)
            })
        };
        loop {
            let published = registry.published();
            if registry.is_closed() || is_replaced() {
                return;
            }
            published.await;
        }
    }
}
