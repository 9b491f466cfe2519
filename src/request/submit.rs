//! Puts one batch on one connection, and waits for its reply for as long as that server is the
//! right one.

use std::sync::LazyLock;

use tokio::time::timeout;

use super::batch::{NodeBatch, ordered_keys, send_options, write_request};
use super::plan::Plan;
use super::route::Router;
use super::unit::Unit;
use crate::Result;
use crate::command::{Flags, Request};
use crate::connection::{
    BatchReply, BatchWriter, Connection, Hold, ReplyFuture, SendOptions, hello_says_replica,
};
use crate::resp::Args;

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
    pub(super) fn units(self) -> impl DoubleEndedIterator<Item = &'a Unit> + Clone {
        self.batch.units.iter().map(move |&unit| &self.plan.units[unit])
    }

    pub(super) fn requests(self) -> impl Iterator<Item = &'a Request> + Clone {
        self.units().flat_map(move |unit| unit.of(&self.plan.requests))
    }

    pub(super) fn has_effect(self) -> bool {
        self.requests().any(|request| request.flags.has_effect())
    }

    /// Gives `prelude` and the batch to `connection`. Only the caller's own can refuse them.
    pub(super) fn submit(
        self,
        connection: &Connection,
        prelude: &[Args],
        hold: Option<Box<Hold>>,
    ) -> Result<ReplyFuture> {
        let Self { plan, batch, .. } = self;
        let times = (plan.started, plan.deadline - plan.started);
        let options = send_options(&batch.target, times, batch.conditions(), plan.sequence);
        let enqueue = |options| {
            connection.enqueue(&options, hold, None, |writer| self.write(prelude, writer))
        };
        let reply = match self.router.scope.exclusive() {
            // It may be inside MULTI.
            Some(own) => {
                own.admit(self.requests(), self.units().any(|unit| unit.atomic), |alone| {
                    enqueue(SendOptions { primary_only: None, alone, ..options })
                })?
            }
            None => enqueue(options),
        };
        self.note_written_server(connection);
        Ok(reply)
    }

    /// Records that the batch's server has been written to, if so.
    pub(super) fn note_written_server(self, connection: &Connection) {
        if let Some(write) = self.requests().find(|request| request.flags.contains(Flags::WRITE))
            && !self.batch.on_replica
        {
            let written = self.router.registry().written_servers();
            written.note(&self.batch.target.node, connection, || write.keys().next());
        }
    }

    fn write(self, prelude: &[Args], writer: &mut BatchWriter<'_>) {
        prelude.iter().for_each(|command| writer.push(command));
        let order = self.router.registry().write_order();
        for unit in self.units() {
            let requests = unit.of(&self.plan.requests);
            if unit.is_asking() {
                writer.push(&ASKING);
            }
            if unit.atomic {
                writer.push(&MULTI);
            }
            requests.iter().for_each(|request| write_request(writer, request));
            if unit.atomic {
                writer.push(&EXEC);
            }
            if self.plan.sequence.is_some() {
                let keys = requests.iter().flat_map(|request| ordered_keys(order, request));
                keys.for_each(|key| writer.mark_key(key));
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
                connection.recall(0, &|_| true);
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
            if let Ok(reply) = timeout(connection.round_trip().stall_limit(), &mut reply).await {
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
            primary.is_some_and(|primary| !primary.may_be(target))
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
