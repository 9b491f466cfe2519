//! Everything on a connection that depends on time, served by one timer: callers' deadlines,
//! stalls, dead sockets and the idle PING.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::batch::{BatchError, SendOptions};
use super::dial::ServerHello;
use super::on_stall::OnStall;
use super::queue::{CloseRequest, Queue};
use super::shared::{ConnectionKind, Shared};
use crate::resp::Args;
use crate::topology::Identity;
use crate::{Config, Error, ErrorKind, Result};

/// How long an unused exclusive connection is kept for its next caller.
const PARKING: Duration = Duration::from_secs(30);

pub(super) struct Watchdog {
    timer: Pin<Box<Sleep>>,
    /// When the server last sent bytes, or took bytes that it needed in order to answer.
    progress: Instant,
    stall: Option<Stall>,
    stall_after: Duration,
    dead_after: Duration,
    ping_after: Duration,
    /// What to send when idle. A proxy that cannot pass a PING on is left to TCP keepalive.
    ping: Option<Args>,
}

struct Stall {
    /// When the batches that are to [`OnStall::LeaveLater`] leave, until they have.
    leave_at: Option<Instant>,
    dead_at: Instant,
}

impl Watchdog {
    pub(super) fn new(config: &Config, hello: &ServerHello) -> Self {
        let now = Instant::now();
        let ping_after = config.ping_interval;
        Self {
            timer: Box::pin(sleep_until(now + ping_after)),
            progress: now,
            stall: None,
            // On a long link, an ordinary round trip must not pass for a stall.
            stall_after: config.stall_timeout.max(hello.round_trip * 3),
            dead_after: config.watchdog,
            ping_after,
            ping: hello.answers_ping.then(|| Args::of(["PING"])),
        }
    }

    pub(super) fn unresponsive() -> Error {
        Error::new(
            ErrorKind::Connection,
            "the server stopped answering, so the connection was closed",
        )
    }

    #[inline]
    pub(super) fn progress(&mut self, shared: &Shared, now: Instant) {
        self.progress = now;
        if self.stall.take().is_some() {
            shared.update(|queue, _| queue.stalled = false);
        }
    }

    /// When [`tend`](Self::tend) may next have something to do.
    #[inline]
    pub(super) fn due(&self, shared: &Shared, queue: &Queue) -> Instant {
        let own = match &self.stall {
            Some(stall) => stall.leave_at.map_or(stall.dead_at, |end| end.min(stall.dead_at)),
            None if shared.kind == ConnectionKind::Exclusive => self.progress + PARKING,
            None if queue.load() == 0 => self.progress + self.ping_after,
            None => self.progress + self.stall_after,
        };
        queue.earliest.map_or(own, |deadline| deadline.min(own))
    }

    /// A timer that is set too early is left alone: under load it fires a few times a second,
    /// instead of being moved for every batch.
    #[inline]
    pub(super) fn poll_until(&mut self, cx: &mut Context<'_>, due: Instant) -> Poll<()> {
        if due < self.timer.deadline() || (self.timer.is_elapsed() && due > self.timer.deadline()) {
            self.timer.as_mut().reset(due);
        }
        self.timer.as_mut().poll(cx)
    }

    /// Does what is due. Says whether the socket is still wanted, and fails when it is dead.
    #[cold]
    pub(super) fn tend(&mut self, shared: &Shared) -> Result<bool> {
        let now = Instant::now();
        let silence = now.saturating_duration_since(self.progress);
        let mut callers = Vec::new();
        let mut queue = shared.queue.lock();
        if queue.earliest.is_some_and(|earliest| earliest <= now) {
            queue.release(&mut callers, |pending| {
                (pending.deadline <= now).then_some(BatchError::Expired)
            });
            if !callers.is_empty() {
                shared.overdue.fetch_or(queue.note_departure(), Relaxed);
            }
        }
        let (mut stalls, mut verdict) = (false, Ok(true));
        if shared.kind == ConnectionKind::Exclusive {
            if silence >= PARKING {
                self.progress = now;
                if queue.parked {
                    queue.close_request = Some(CloseRequest::Retire);
                    verdict = Ok(false);
                }
            }
        } else if let Some(stall) = &mut self.stall {
            if stall.leave_at.take_if(|end| *end <= now).is_some() {
                queue.release(&mut callers, |pending| {
                    (pending.on_stall == OnStall::LeaveLater).then_some(BatchError::Stalled)
                });
            }
            if now >= stall.dead_at {
                // Closing the socket would cost these callers their outcome, or start their slow
                // work again, so they get the time they asked for.
                if queue.awaited().any(|pending| pending.on_stall == OnStall::AwaitDeadline) {
                    stall.dead_at = now + self.stall_after;
                } else {
                    verdict = Err(Self::unresponsive());
                }
            }
        } else if queue.load() > 0 {
            stalls = silence >= self.stall_after;
        } else if silence >= self.ping_after {
            queue.shrink();
            self.progress = now;
            if let Some(ping) = &self.ping {
                let options = SendOptions::internal(now, Identity::UNKNOWN);
                queue.append_for(None, options, |batch| batch.push(ping));
            }
        }
        drop(queue);
        callers.into_iter().for_each(Waker::wake);
        if stalls {
            self.begin_stall(shared);
        }
        verdict
    }

    fn begin_stall(&mut self, shared: &Shared) {
        shared.update(|queue, callers| {
            queue.stalled = true;
            queue.release(callers, |pending| {
                (pending.on_stall == OnStall::Leave).then_some(BatchError::Stalled)
            });
        });
        self.stall = Some(Stall {
            leave_at: Some(self.progress + self.stall_after * OnStall::LONG_STALLS),
            dead_at: self.progress + self.dead_after,
        });
        tracing::debug!(node = %shared.address, "the server owes replies and is silent");
        shared.listener.stalled();
    }
}
