//! Moves bytes between the queue and one open socket, in batches that grow with the load.
//!
//! Reading never waits for writing, and each poll does a bounded amount of work.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use super::batch::LARGE_TRANSFER;
use super::dial::{ServerHello, Transport};
use super::queue::{KEPT, Queue};
use super::read_buffer::ReadBuffer;
use super::shared::{ConnectionKind, Shared};
use super::watchdog::{Watchdog, unresponsive};
use crate::resp::{self, Output};
use crate::{Error, ErrorKind, Result};

/// Reads in one poll, so that a flood of messages leaves time for the tasks that take them.
const READS: usize = 4;

/// Callers woken at once. A tokio worker's own queue holds 256 tasks and spills into a slower one.
const MOST_WOKEN: usize = 128;

/// Up to this many callers, the round trip limits the rate, and smaller batches hide more of it.
/// With more, the cost of each write does.
const FEW_CALLERS: usize = 64;

const SHRINK_EVERY: Duration = Duration::from_secs(2);

/// A socket, with what is on its way in and out.
pub(super) struct SocketEnds {
    pub(super) socket: Transport,
    pub(super) read_buffer: ReadBuffer,
    pub(super) output: Output,
    /// Bytes that the socket has taken.
    pub(super) written: u64,
}

pub(super) struct Driver<'a> {
    shared: &'a Shared,
    ends: SocketEnds,
    must_flush: bool,
    pub(super) watchdog: Watchdog,
    replies: Vec<Bytes>,
    messages: Vec<Bytes>,
    /// Callers with an answer who have not been woken yet, and how many to wake at a time.
    answered: Vec<Waker>,
    share: usize,
    /// Callers whose batches the outbox has handed back. They do not keep the socket from being read.
    handed_back: Vec<Waker>,
    /// This poll follows the driver's own yield, so the tasks that were runnable have run.
    yielded: bool,
    next_shrink: Instant,
}

impl<'a> Driver<'a> {
    pub(super) fn new(shared: &'a Shared, socket: Transport, hello: &ServerHello) -> Self {
        let read_buffer = ReadBuffer::new(shared.connector.dialer.config().limits);
        Self {
            shared,
            ends: SocketEnds { socket, read_buffer, output: Output::default(), written: 0 },
            must_flush: false,
            watchdog: Watchdog::new(shared, hello),
            replies: Vec::new(),
            messages: Vec::new(),
            answered: Vec::new(),
            share: 0,
            handed_back: Vec::new(),
            yielded: false,
            next_shrink: Instant::now(),
        }
    }

    /// Runs until the socket fails, or until it has drained on the owner's order.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut queue = self.shared.queue.lock();
        queue.driver = None;
        // tokio runs a woken task straight after its waker, so without this yield every caller
        // would get a write of its own. A lone caller is not delayed.
        if !self.yielded && queue.wire.has_output() && queue.waiters.len() > 1 {
            return self.yield_now(cx);
        }
        let mut now = Instant::now();
        self.fill_wire(&mut queue, now);
        let is_writing = self.ends.output.has_remaining();
        // The runtime may not have noticed yet that the server has closed a socket that was idle.
        let is_closing = !is_writing
            && queue.wire.has_output()
            && now - self.watchdog.progress > self.watchdog.stall_limit
            && queue.wire.oldest_is_unwritten(self.ends.written)
            && self.ends.socket.has_input();
        let mut sent = 0;
        if queue.wire.has_output() && !is_writing && !is_closing {
            sent = queue.wire.take_output(&mut self.ends.output, now);
            queue.flushed += sent as u64;
        }
        let was_waiting_for_us =
            self.ends.output.has_remaining() && queue.wire.oldest_is_unwritten(self.ends.written);
        drop(queue);
        if sent > 0 {
            self.shared.listener.sent(sent);
        }

        let before = self.ends.written;
        if let Poll::Ready(Err(cause)) = self.poll_write(cx) {
            // One TLS write can take many system calls, and reports only the error of the last.
            if self.ends.socket.is_tls() {
                self.ends.written += std::mem::take(&mut self.ends.output).len() as u64;
            }
            // What the server said before it closed is still worth having.
            self.read(cx, &mut now)?;
            return Poll::Ready(Err(lost(cause)));
        }
        if was_waiting_for_us && self.ends.written > before {
            self.watchdog.progress(self.shared, now, 0);
        }
        let listens = self.answered.is_empty();
        let reads = if listens { self.read(cx, &mut now)? } else { READS };
        let mut busy = reads == READS;

        // Waking a share of the callers, writing their next commands and only then waking the
        // rest keeps several batches in flight, so that client and server do not take turns.
        let woken = self.share.min(self.answered.len());
        self.answered.drain(..woken).for_each(Waker::wake);
        busy |= woken > 1 || !self.answered.is_empty();

        let mut queue = self.shared.queue.lock();
        match queue.close_request {
            Some(_) if queue.severed => return Poll::Ready(Err(unresponsive())),
            Some(_) if !queue.is_awaited() => return Poll::Ready(Ok(())),
            _ => {}
        }
        if !busy && !queue.outbox.is_empty() {
            self.fill_wire(&mut queue, now);
            busy = queue.close_request.is_some() && !queue.is_awaited();
        }
        if now >= self.next_shrink {
            self.next_shrink = now + SHRINK_EVERY;
            queue.shrink();
            self.replies.shrink_to(KEPT);
            self.messages.shrink_to(KEPT);
            self.answered.shrink_to(KEPT);
            self.handed_back.shrink_to(KEPT);
        }
        let due = self.watchdog.due(self.shared, &queue);
        let awaits_input = is_closing && reads == 0;
        busy |= queue.wire.has_output() && !self.ends.output.has_remaining() && !awaits_input;
        if !busy {
            queue.driver = Some(cx.waker().clone());
        }
        drop(queue);
        self.handed_back.drain(..).for_each(Waker::wake);
        if self.watchdog.poll_until(cx, due).is_ready() {
            if !self.watchdog.tend(self.shared, listens)? {
                return Poll::Ready(Ok(()));
            }
            busy = true;
        }
        self.yielded = false;
        if busy { self.yield_now(cx) } else { Poll::Pending }
    }

    /// Gives up the socket.
    pub(super) fn finish(self) -> SocketEnds {
        let Self { mut ends, answered, handed_back, .. } = self;
        answered.into_iter().chain(handed_back).for_each(Waker::wake);
        if ends.socket.is_custom() {
            // It may have passed on more than it has admitted to.
            ends.written += ends.output.len() as u64;
        }
        ends
    }

    #[inline]
    fn fill_wire(&mut self, queue: &mut Queue, now: Instant) {
        let is_waiting = !queue.outbox.is_empty();
        // On an exclusive connection a late reply may be a blocking command's.
        if self.shared.kind.carries_calls() {
            queue.wire.pacing.review(now, self.watchdog.stall_limit, is_waiting);
        }
        if is_waiting {
            queue.fill_wire(now, &mut self.handed_back);
            self.shared.show_load(queue);
        }
    }

    fn yield_now<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        self.yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let SocketEnds { socket, output, written, .. } = &mut self.ends;
        while output.has_remaining() {
            let count = if output.chunk().len() == output.remaining() {
                let count = ready!(Pin::new(&mut *socket).poll_write(cx, output.chunk()))?;
                output.advance(count);
                count
            } else {
                ready!(pin!(socket.write_buf(output)).poll(cx))?
            };
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            *written += count as u64;
            self.must_flush = true;
        }
        if self.must_flush {
            ready!(Pin::new(socket).poll_flush(cx))?;
            self.must_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads what has arrived and hands it out. Returns the number of reads that gave bytes.
    fn read(&mut self, cx: &mut Context<'_>, now: &mut Instant) -> Result<usize> {
        let (listener, subscribed) =
            (&self.shared.listener, self.shared.kind == ConnectionKind::Subscriber);
        if subscribed && listener.poll_ready(cx).is_pending() {
            return Ok(0);
        }
        let reads = self.collect(cx);
        if !matches!(reads, Ok(0)) {
            *now = Instant::now();
            self.watchdog.progress(self.shared, *now, self.replies.len());
        }
        if !self.messages.is_empty() {
            if subscribed {
                listener.sift(&self.messages, &mut self.replies);
            } else {
                listener.receive(&self.messages);
            }
            self.messages.clear();
            if subscribed {
                // The socket may stay quiet, so a pause that this read calls for starts now.
                let _ = listener.poll_ready(cx);
            }
        }
        let is_large = || self.ends.read_buffer.unfinished() >= LARGE_TRANSFER;
        if !self.replies.is_empty() || (is_large() && !self.shared.has_large_transfer.load(Relaxed))
        {
            self.deliver(*now)?;
        }
        reads
    }

    fn collect(&mut self, cx: &mut Context<'_>) -> Result<usize> {
        let SocketEnds { socket, read_buffer, .. } = &mut self.ends;
        for reads in 0..READS {
            if read_buffer.poll_fill(cx, socket).map_err(lost)?.is_pending() {
                return Ok(reads);
            }
            while let Some(frame) = read_buffer.next_frame()? {
                if self.shared.is_message(&frame) {
                    self.messages.push(frame);
                } else {
                    if read_buffer.saw_embedded_push() {
                        self.messages.extend(resp::embedded_pushes(&frame));
                    }
                    self.replies.push(frame);
                }
            }
        }
        Ok(READS)
    }

    fn deliver(&mut self, now: Instant) -> Result<()> {
        let mut queue = self.shared.queue.lock();
        let (callers, was_full) = (queue.wire.load(), queue.is_full());
        let Queue { wire, waiters, .. } = &mut *queue;
        let had_overdue_write = wire.overdue_end > 0;
        let delivered = (self.replies.drain(..)).try_for_each(|frame| {
            wire.deliver(frame, self.ends.written, waiters, &mut self.answered)
        });
        wire.note_unfinished_reply(self.ends.read_buffer.unfinished());
        let (was_large, latency) = (wire.has_large_transfer(), wire.delivered(now));
        self.shared.show_load(&queue);
        let has_room_again = was_full && !queue.is_full();
        if had_overdue_write {
            self.shared.overdue.store(queue.wires().any(|wire| wire.overdue_end > 0), Relaxed);
        }
        drop(queue);
        if let Some(latency) = latency.filter(|_| self.shared.kind != ConnectionKind::Exclusive) {
            self.watchdog.stall_limit = self.shared.round_trip.record(latency);
            if !was_large {
                self.shared.round_trip.record_peak(latency, now);
            }
        }
        if has_room_again || had_overdue_write {
            self.shared.changed.notify_waiters();
        }
        let batches = if callers <= FEW_CALLERS { 4 } else { 3 };
        self.share = callers.div_ceil(batches).min(MOST_WOKEN);
        delivered.map_err(|frame| {
            let error = Error::new(
                ErrorKind::Connection,
                "the server sent a reply that no command asked for",
            );
            match resp::error_text(&frame) {
                Some(text) => error.with_source(Error::from_server(text)),
                None => error,
            }
        })
    }
}

pub(super) fn lost(cause: io::Error) -> Error {
    Error::new(ErrorKind::Connection, format!("the connection was lost: {cause}"))
}
