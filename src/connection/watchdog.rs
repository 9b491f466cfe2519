//! Everything on an open socket that depends on time, served by one timer: callers' deadlines,
//! stalls, dead sockets and the idle PING.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::batch::{BatchError, SendOptions};
use super::dial::ServerHello;
use super::on_stall::OnStall;
use super::queue::{CloseRequest, Queue};
use super::shared::{ConnectionKind, Shared};
use super::wire::PendingBatch;
use crate::resp::Args;
use crate::time::{KEPT_UNUSED, LAST_LOOK};
use crate::topology::Identity;
use crate::{Error, ErrorKind, Result};

/// What a socket has taken may still be crossing a link as slow as this, in bytes a second.
const SLOW_LINK: f64 = 500_000.0;

/// The most that a network, proxies included, is taken to hold.
const MOST_BUFFERED: usize = 32 << 20;

/// Replies that pay for one read which left a stall and then ran here too.
const REPLIES_PER_EXTRA_READ: usize = 40;

pub(super) struct Watchdog {
    timer: Pin<Box<Sleep>>,
    /// The timer has fired, and has been set again so that the socket is looked at first.
    is_last_look: bool,
    /// When the server last sent bytes, or took bytes that it needed in order to answer.
    pub(super) progress: Instant,
    pub(super) stall_limit: Duration,
    stall: Option<Stall>,
    /// The replies that have to come before reads may leave a stall promptly again.
    debt: usize,
    dead_after: Duration,
    ping_after: Duration,
    /// What to send when idle. A proxy that cannot pass a PING on is left to TCP keepalive.
    ping: Option<Args>,
    /// When it was first found idle after so many commands.
    idle_since: (Instant, u64),
}

#[derive(Default)]
struct Stall {
    /// For how long it will have lasted when there is next something to do.
    next: Duration,
    /// How many batches have left.
    left: usize,
    /// Callers wait on a socket that may be dead.
    is_suspect: bool,
}

fn crossing_time(batch: &PendingBatch) -> Duration {
    Duration::from_secs_f64(batch.size.min(MOST_BUFFERED) as f64 / SLOW_LINK)
}

pub(super) fn unresponsive() -> Error {
    Error::new(ErrorKind::Connection, "the server stopped answering, so the connection was closed")
}

impl Watchdog {
    pub(super) fn new(shared: &Shared, hello: &ServerHello) -> Self {
        let (now, config) = (Instant::now(), shared.connector.dialer.config());
        Self {
            timer: Box::pin(sleep_until(now + config.ping_interval)),
            is_last_look: false,
            progress: now,
            stall_limit: shared.round_trip.stall_limit(),
            stall: None,
            debt: 0,
            dead_after: config.watchdog,
            ping_after: config.ping_interval,
            ping: hello.answers_ping.then(|| Args::of(["PING"])),
            idle_since: (now, u64::MAX),
        }
    }

    /// Whether to try if a new socket gets an answer.
    #[inline]
    pub(super) fn suspects_socket(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| stall.is_suspect)
    }

    #[inline]
    pub(super) fn progress(&mut self, shared: &Shared, now: Instant, replies: usize) {
        if let Some(stall) = self.stall.take() {
            if now - self.progress < self.stall_limit * OnStall::LONG_STALLS {
                self.debt += stall.left * REPLIES_PER_EXTRA_READ;
            }
            shared.update(|queue, _| queue.stalled = false);
        }
        (self.progress, self.debt) = (now, self.debt.saturating_sub(replies));
    }

    /// When [`tend`](Self::tend) may next have something to do.
    #[inline]
    pub(super) fn due(&self, shared: &Shared, queue: &Queue) -> Instant {
        let silence = match &self.stall {
            Some(stall) => stall.next,
            None if shared.kind == ConnectionKind::Exclusive => KEPT_UNUSED,
            None if queue.wire.load() == 0 => self.ping_after,
            None => self.stall_limit,
        };
        let own = self.progress + silence;
        queue.next_expiry().map_or(own, |deadline| deadline.min(own))
    }

    /// A timer that is set too early is left alone: under load it fires a few times a second,
    /// instead of being moved for every batch.
    #[inline]
    pub(super) fn poll_until(&mut self, cx: &mut Context<'_>, due: Instant) -> Poll<()> {
        let (set, is_elapsed) = (self.timer.deadline(), self.timer.is_elapsed());
        if (due < set && !self.is_last_look) || (is_elapsed && due > set) {
            self.is_last_look = false;
            self.timer.as_mut().reset(due);
        }
        std::task::ready!(self.timer.as_mut().poll(cx));
        self.poll_last_look(cx)
    }

    /// A timer that fires late shows that this process has not been listening.
    #[cold]
    fn poll_last_look(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = Instant::now();
        if std::mem::take(&mut self.is_last_look) || now - self.timer.deadline() <= LAST_LOOK {
            return Poll::Ready(());
        }
        self.is_last_look = true;
        self.timer.as_mut().reset(now + LAST_LOOK);
        std::task::ready!(self.timer.as_mut().poll(cx));
        self.poll_last_look(cx)
    }

    /// Does what is due. Silence is judged only if the driver `has_listened` just now. Says whether
    /// the socket is still wanted, and fails when it is dead.
    #[cold]
    pub(super) fn tend(&mut self, shared: &Shared, has_listened: bool) -> Result<bool> {
        let now = Instant::now();
        shared.edit(|queue, callers| queue.expire(now, callers));
        if !has_listened {
            return Ok(true);
        }
        self.stall_limit = shared.round_trip.stall_limit();
        let (silence, mut queue) = (now - self.progress, shared.queue.lock());
        if shared.kind == ConnectionKind::Exclusive {
            if silence >= KEPT_UNUSED {
                self.progress = now;
                queue.close_request =
                    queue.close_request.max(queue.parked.then_some(CloseRequest::Retire));
                return Ok(!queue.parked);
            }
        } else if queue.wire.load() == 0 {
            if silence >= self.ping_after {
                self.progress = now;
                if self.idle_since.1 != queue.commands_sent() {
                    self.idle_since = (now - silence, queue.commands_sent());
                }
                if shared.kind == ConnectionKind::Spare && now - self.idle_since.0 >= KEPT_UNUSED {
                    queue.close_request = queue.close_request.max(Some(CloseRequest::Recycle));
                    return Ok(false);
                }
                if let Some(ping) = &self.ping {
                    queue.pings += 1;
                    queue.wire.append_own(ping, &SendOptions::internal(now, Identity::UNKNOWN));
                }
            }
        } else if self.stall.is_some() || silence >= self.stall_limit {
            drop(queue);
            return self.tend_stall(shared, silence).map(|()| true);
        }
        Ok(true)
    }

    fn tend_stall(&mut self, shared: &Shared, silence: Duration) -> Result<()> {
        let mut stall = self.stall.take().unwrap_or_else(|| {
            shared.update(|queue, _| queue.stalled = true);
            tracing::debug!(node = %shared.address, "the server owes replies and is silent");
            shared.listener.stalled();
            Stall::default()
        });
        let (long, dead_after) =
            (self.stall_limit * OnStall::LONG_STALLS, self.dead_after.max(self.stall_limit));
        let patience = |batch: &PendingBatch| match batch.on_stall {
            OnStall::Leave if self.debt == 0 => Some(self.stall_limit),
            OnStall::Leave | OnStall::LeaveLater => Some(long),
            OnStall::LeaveLast => Some(dead_after),
            OnStall::AwaitNewSocket | OnStall::AwaitDeadline => None,
        };
        let is_wanted = shared.edit(|queue, callers| {
            let dead_after = dead_after + queue.wire.oldest().map_or(Duration::ZERO, crossing_time);
            stall.next = if silence < dead_after { dead_after } else { silence + self.stall_limit };
            queue.wire.release(&mut queue.waiters, callers, |batch| {
                let patience = patience(batch)? + crossing_time(batch);
                if patience > silence {
                    stall.next = stall.next.min(patience);
                    return None;
                }
                stall.left += 1;
                Some(BatchError::Stalled)
            });
            // Closing the socket would cost these callers their outcome or start their work again,
            // and those in the outbox a dial.
            let mut awaited = queue.wire.awaited(&queue.waiters);
            let is_pooled = shared.kind.carries_calls();
            stall.is_suspect = is_pooled && silence >= dead_after;
            silence < dead_after
                || (is_pooled && !queue.outbox.is_empty())
                || awaited.any(|it| is_pooled || it.on_stall == OnStall::AwaitDeadline)
        });
        self.stall = Some(stall);
        if is_wanted { Ok(()) } else { Err(unresponsive()) }
    }
}
