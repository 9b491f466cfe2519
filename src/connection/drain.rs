//! Keeps reading a silent socket that has been replaced, for the callers whose commands may yet
//! run there. Later writes to their keys wait until it has answered or has been given up.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Buf;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep_until};

use super::batch::BatchError;
use super::driver::{SocketEnds, lost};
use super::on_stall::OnStall;
use super::queue::{self, ConnectionState, Queue};
use super::shared::Shared;
use super::watchdog::unresponsive;
use crate::topology::Id;
use crate::{Error, Result, resp};

/// Takes the connection's wire away, to drain through `ends` if anybody still needs that.
pub(super) fn replace(shared: &Arc<Shared>, mut ends: SocketEnds, silent_since: Instant) {
    let cause = unresponsive().with_node(&shared.address);
    let mut draining = None;
    shared.update(|queue, callers| {
        queue.state = ConnectionState::Dialling;
        if !queue.wire.awaited(&queue.waiters).any(|it| it.on_stall == OnStall::AwaitDeadline) {
            ends.socket.reset_on_close();
            return queue.close_wire(&cause, ends.written, callers);
        }
        let mut wire = queue.take_wire();
        wire.release(&mut queue.waiters, callers, |batch| {
            let leaves = batch.on_stall < OnStall::AwaitDeadline && !batch.writes;
            leaves.then(|| BatchError::Lost(cause.clone()))
        });
        wire.enter_writes();
        ends.output.append(std::mem::take(&mut wire.output));
        draining = Some(wire.socket);
        queue.draining.push(wire);
    });
    if let Some(socket) = draining {
        let drain = Drain { shared: shared.clone(), socket, cause: queue::closed() };
        shared.connector.runtime.spawn(drain.run(ends, silent_since));
    }
}

/// Closes the wire when its task goes, however that comes about.
struct Drain {
    shared: Arc<Shared>,
    socket: Id,
    cause: Error,
}

impl Drop for Drain {
    fn drop(&mut self) {
        let cause = self.cause.clone().with_node(&self.shared.address);
        self.shared
            .update(|queue, callers| queue.close_draining(Some(self.socket), &cause, callers));
    }
}

impl Drain {
    async fn run(mut self, ends: SocketEnds, silent_since: Instant) {
        let SocketEnds { socket, mut read_buffer, mut output, .. } = ends;
        socket.reset_on_close();
        let (mut reader, mut writer) = tokio::io::split(socket);
        // Once a caller has given a write up, others may be waiting to write the same key. Calls
        // with the client's own timeout still get all of it.
        let shared = self.shared.clone();
        let overdue_limit = silent_since + shared.connector.dialer.config().timeout;
        let write = async {
            if output.has_remaining() {
                writer.write_all_buf(&mut output).await.map_err(lost)?;
            }
            writer.flush().await.map_err(lost)?;
            std::future::pending().await
        };
        let read = async {
            loop {
                let changed = shared.changed.notified();
                let Some(due) =
                    shared.edit(|queue, callers| self.tend(queue, overdue_limit, callers))
                else {
                    return Err(unresponsive());
                };
                tokio::select! {
                    biased;
                    read = poll_fn(|cx| read_buffer.poll_fill(cx, &mut reader)) => read.map_err(lost)?,
                    () = sleep_until(due) => {}
                    () = changed => {}
                }
                while let Some(frame) = read_buffer.next_frame()? {
                    if !resp::is_push(&frame) {
                        shared.edit(|queue, callers| {
                            let Queue { draining, waiters, .. } = queue;
                            if let Some(wire) =
                                draining.iter_mut().find(|it| it.socket == self.socket)
                            {
                                _ = wire.deliver(frame, u64::MAX, waiters, callers);
                                wire.delivered(Instant::now());
                            }
                        });
                        shared.changed.notify_waiters();
                    }
                }
            }
        };
        let ended: Result<()> =
            tokio::select! { biased; ended = read => ended, ended = write => ended };
        self.cause = ended.err().unwrap_or_else(unresponsive);
    }

    /// Ends the calls that are out of time. Says when to come back, if the socket is still needed.
    fn tend(
        &self,
        queue: &mut Queue,
        overdue_limit: Instant,
        callers: &mut Vec<std::task::Waker>,
    ) -> Option<Instant> {
        let (now, wire) =
            (Instant::now(), queue.draining.iter_mut().find(|it| it.socket == self.socket)?);
        wire.expire(now, &mut queue.waiters, callers);
        wire.awaited(&queue.waiters).next()?;
        let limit =
            (wire.overdue_end > 0).then_some(overdue_limit + self.shared.round_trip.stall_limit());
        wire.earliest
            .into_iter()
            .chain(limit)
            .min()
            .filter(|_| limit.is_none_or(|limit| now < limit))
    }
}
