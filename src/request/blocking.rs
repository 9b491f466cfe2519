//! Takes a batch to a server on a leased connection, where it may block without delaying others.
//!
//! A blocked call whose caller has left would still take an element, so its socket is closed.

use std::time::Duration;

use futures::future::{FutureExt, join_all};
use tokio::time::{Instant, timeout};

use super::{
    dispatcher::{Dispatcher, ReadTarget, Scope},
    job::Job,
    script,
    send::NodeBatch,
};
use crate::{
    Error, ErrorKind, Outcome, Reader, Result, Value,
    command::{Request, spec},
    connection::{BatchError, BatchReply, Connection, ReplyFuture},
    convert,
    node::Lease,
    resp::Args,
    time::after,
    transaction::ExclusiveConnection,
};

/// A server may round a block time, so a nil this close to its end is not early.
const ROUNDING: Duration = Duration::from_millis(100);

/// Closes the socket if a call is still pending when this is dropped.
struct Unblock<'a>(Option<&'a Connection>);

impl Drop for Unblock<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Connection::sever);
    }
}

/// The streams that a blocking XREAD reads from `$`, each with the place of that argument.
pub(super) fn stream_ends(read: &Request) -> impl Iterator<Item = (&[u8], usize)> {
    let is_xread = read.spec.name == "XREAD" && read.block().is_some();
    let ids = read.args.iter().enumerate().skip(read.args.len() - read.keys.len());
    let streams = read.keys().zip(ids).take_while(move |_| is_xread);
    streams.filter(|(_, (_, id))| *id == b"$").map(|(key, (at, _))| (key, at))
}

impl Dispatcher {
    /// Replaces each `$` of a blocking XREAD with the id that it stands for now. Sent again, a `$`
    /// would pass over the entries that were added in between.
    pub(super) async fn pin_stream_ends(
        &self,
        scope: &Scope,
        read: &mut Request,
        deadline: Instant,
    ) -> Result<()> {
        // A lagging replica's end would let in entries from before the call.
        let read_target = if scope.read_target == ReadTarget::ByCommand {
            ReadTarget::Primary
        } else {
            scope.read_target
        };
        let scope = Scope { read_target, ..scope.clone() };
        let ends = stream_ends(read).map(|(key, at)| {
            let mut newest = Request::new(spec!("XREVRANGE"));
            newest.key(key);
            newest.rest(["+", "-", "COUNT", "1"]);
            newest.timeout = Some(deadline.saturating_duration_since(Instant::now()));
            self.call(&scope, newest).map(move |reply| (at, reply))
        });
        for (at, reply) in join_all(ends).await {
            match reply.and_then(|frame| convert::decode::<Vec<[Value; 2]>>(&frame)) {
                Ok(newest) => {
                    let id = newest.first().and_then(|[id, _]| id.as_bytes());
                    read.replace(at, id.unwrap_or(b"0-0"));
                }
                // The user may lack XREVRANGE. Any other refusal is XREAD's to report.
                Err(error) if error.code().is_some() => {}
                Err(error) => return Err(error.with_outcome(Outcome::NotApplied)),
            }
        }
        Ok(())
    }
}

impl Job<'_> {
    /// Sends the batch on a connection from the pool.
    pub(super) async fn send_blocking(
        &self,
        batch: &NodeBatch,
        prelude: &[Args],
    ) -> Result<BatchReply> {
        // The next round takes the time that was spent waiting here off the block time.
        let patience = after(Instant::now(), self.dispatcher.registry.config().stall_timeout);
        let lease = Lease::take(&batch.server, patience.min(self.deadline)).await?;
        let connection = lease.connection();
        let confirms = self.confirms(batch);
        if confirms && let Err(error) = self.cover_writes(connection, batch).await {
            return Ok(BatchReply::broken(error));
        }
        let reply_future = self.submit(connection, batch, prelude).await?;
        let dragonfly = connection.open_hello().is_some_and(|hello| hello.dragonfly);
        let mut answer = self.follow_primary(connection, batch, reply_future).await;
        if confirms && let Err(doubt) = self.vouch(connection) {
            answer.frames.truncate(prelude.len());
            answer.error = Some(BatchError::Garbled(doubt));
        } else if dragonfly && batch.units.len() == 1 {
            // Redis tells a blocked client that it is no longer the primary. Dragonfly answers nil
            // after REPLTAKEOVER.
            let is_nil = |frame| Reader::new(frame).nil().unwrap_or(false);
            let is_early = answer.frames.first().is_some_and(is_nil)
                && Instant::now() + ROUNDING < self.block_ends;
            if is_early {
                self.dispatcher.registry.request_refresh();
                return Err(Error::new(
                    ErrorKind::Connection,
                    "the server stopped being the primary",
                ));
            }
        }
        Ok(answer)
    }

    /// Sends the batch on the connection that the caller holds.
    pub(super) async fn send_exclusive(
        &self,
        exclusive: &ExclusiveConnection,
        batch: &NodeBatch,
    ) -> Result<BatchReply> {
        let connection = exclusive.lease.connection();
        let reply_future = self.submit(connection, batch, &[]).await?;
        let mut unblock = Unblock(batch.blocks.then_some(connection));
        let answer = if exclusive.is_watching() {
            self.follow_primary(connection, batch, reply_future).await
        } else {
            reply_future.await
        };
        unblock.0.take_if(|_| answer.error.is_none());
        // Nothing else would ever give this socket up, and its write could run after later ones.
        if matches!(answer.error, Some(BatchError::Expired)) && self.has_effect(batch) {
            connection.sever();
        }
        Ok(answer)
    }

    /// Waits for the answer, unless another server takes over and this one stays silent.
    pub(super) async fn follow_primary(
        &self,
        connection: &Connection,
        batch: &NodeBatch,
        mut reply_future: ReplyFuture,
    ) -> BatchReply {
        let registry = &self.dispatcher.registry;
        loop {
            let role = async {
                self.replaced(batch).await;
                script::is_replica(&batch.server.node, registry.config().connect_timeout).await
            };
            let role = tokio::select! {
                biased;
                answer = &mut reply_future => return answer,
                role = role => role,
            };
            if let Ok(answer) = timeout(registry.config().stall_timeout, &mut reply_future).await {
                return answer;
            }
            // Only a cluster's primary, which has lost just the slot, will yet send a redirect.
            if !registry.table().is_clustered() || !matches!(role, Ok(false)) {
                break;
            }
        }
        connection.sever();
        reply_future.await
    }
}
