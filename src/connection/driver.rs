//! Moves bytes between the queue and one open socket, in batches that grow with the load.
//!
//! Reading never waits for writing, and each poll does a bounded amount of work.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use super::dial::{ServerHello, Transport};
use super::read_buffer::ReadBuffer;
use super::shared::{ConnectionKind, Shared};
use super::watchdog::Watchdog;
use crate::resp::{self, Output};
use crate::{Error, ErrorKind, Result};

/// Reads in one poll, so that a flood of messages leaves time for the tasks that take them.
const READS: usize = 4;

/// Callers woken at once. A tokio worker's own queue holds 256 tasks and spills into a slower one.
const MOST_WOKEN: usize = 128;

/// Up to this many callers, the round trip limits the rate, and smaller batches hide more of it.
/// With more, the cost of each write does.
const FEW: usize = 64;

pub(super) struct Driver<'a> {
    shared: &'a Shared,
    socket: Transport,
    read_buffer: ReadBuffer,
    output: Output,
    /// Bytes that the socket has taken.
    pub(super) written: u64,
    must_flush: bool,
    watchdog: Watchdog,
    replies: Vec<Bytes>,
    messages: Vec<Bytes>,
    /// Callers with an answer who have not been woken yet, and how many to wake at a time.
    answered: Vec<Waker>,
    share: usize,
    /// This poll follows the driver's own yield, so the tasks that were runnable have run.
    yielded: bool,
}

impl<'a> Driver<'a> {
    pub(super) fn new(shared: &'a Shared, socket: Transport, hello: &ServerHello) -> Self {
        let config = shared.connector.dialer.config();
        Self {
            shared,
            socket,
            read_buffer: ReadBuffer::new(config.limits),
            output: Output::default(),
            written: 0,
            must_flush: false,
            watchdog: Watchdog::new(config, hello),
            replies: Vec::new(),
            messages: Vec::new(),
            answered: Vec::new(),
            share: 0,
            yielded: false,
        }
    }

    /// Runs until the socket fails, or until it has drained on the owner's order.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut queue = self.shared.queue.lock();
        queue.driver = None;
        // tokio runs a woken task straight after its waker, so without this yield every caller
        // would get a write of its own. A lone caller is not delayed.
        if !self.yielded && queue.has_output() && queue.has_company() {
            return self.yield_now(cx);
        }
        let sent =
            if self.output.has_remaining() { 0 } else { queue.take_output(&mut self.output) };
        let was_waiting_for_us =
            self.output.has_remaining() && queue.oldest_is_unwritten(self.written);
        drop(queue);
        if sent > 0 {
            self.shared.listener.sent(sent);
        }

        let before = self.written;
        if let Poll::Ready(Err(cause)) = self.poll_write(cx) {
            // One TLS write can take many system calls, and reports only the error of the last.
            if self.socket.is_tls() {
                self.written += self.output.remaining() as u64;
            }
            // What the server said before it closed is still worth having.
            self.read(cx)?;
            return Poll::Ready(Err(lost(cause)));
        }
        let mut progress = was_waiting_for_us && self.written > before;
        let mut busy = !self.answered.is_empty();
        if !busy {
            let reads = self.read(cx)?;
            progress |= reads > 0;
            busy = reads == READS;
        }
        if progress {
            self.watchdog.progress(self.shared, Instant::now());
        }

        // Waking a share of the callers, writing their next commands and only then waking the
        // rest keeps several batches in flight, so that client and server do not take turns.
        let woken = self.share.min(self.answered.len());
        self.answered.drain(..woken).for_each(Waker::wake);
        busy |= woken > 1 || !self.answered.is_empty();

        let mut queue = self.shared.queue.lock();
        match queue.close_request {
            Some(_) if queue.severed => return Poll::Ready(Err(Watchdog::unresponsive())),
            Some(_) if queue.awaited().next().is_none() => return Poll::Ready(Ok(())),
            _ => {}
        }
        let due = self.watchdog.due(self.shared, &queue);
        busy |= queue.has_output() && !self.output.has_remaining();
        if !busy {
            queue.driver = Some(cx.waker().clone());
        }
        drop(queue);
        if self.watchdog.poll_until(cx, due).is_ready() {
            if !self.watchdog.tend(self.shared)? {
                return Poll::Ready(Ok(()));
            }
            busy = true;
        }
        self.yielded = false;
        if busy { self.yield_now(cx) } else { Poll::Pending }
    }

    fn yield_now<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        self.yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.output.has_remaining() {
            let count = if self.output.chunk().len() == self.output.remaining() {
                let count = ready!(Pin::new(&mut self.socket).poll_write(cx, self.output.chunk()))?;
                self.output.advance(count);
                count
            } else {
                ready!(pin!(self.socket.write_buf(&mut self.output)).poll(cx))?
            };
            if count == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.written += count as u64;
            self.must_flush = true;
        }
        if self.must_flush {
            ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
            self.must_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads what has arrived and hands it out. Returns the number of reads that gave bytes.
    fn read(&mut self, cx: &mut Context<'_>) -> Result<usize> {
        let (listener, subscribed) =
            (&self.shared.listener, self.shared.kind == ConnectionKind::Subscriber);
        if subscribed && listener.poll_ready(cx).is_pending() {
            return Ok(0);
        }
        let reads = self.collect(cx);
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
        if !self.replies.is_empty() {
            self.deliver()?;
        }
        reads
    }

    fn collect(&mut self, cx: &mut Context<'_>) -> Result<usize> {
        for reads in 0..READS {
            if self.read_buffer.poll_fill(cx, &mut self.socket).map_err(lost)?.is_pending() {
                return Ok(reads);
            }
            while let Some(frame) = self.read_buffer.next_frame()? {
                if self.shared.is_message(&frame) {
                    self.messages.push(frame);
                } else {
                    if self.read_buffer.saw_embedded_push() {
                        self.messages.extend(resp::embedded_pushes(&frame));
                    }
                    self.replies.push(frame);
                }
            }
        }
        Ok(READS)
    }

    fn deliver(&mut self) -> Result<()> {
        let mut queue = self.shared.queue.lock();
        let (callers, was_full) = (queue.load(), queue.is_full());
        let delivered = self
            .replies
            .drain(..)
            .try_for_each(|frame| queue.deliver(frame, self.written, &mut self.answered));
        self.shared.load.store(queue.load(), Relaxed);
        let has_room_again = was_full && !queue.is_full();
        let had_overdue_write = queue.overdue_end > 0;
        if had_overdue_write && !queue.owes_before(queue.overdue_end) {
            queue.overdue_end = 0;
            self.shared.overdue.store(false, Relaxed);
        }
        drop(queue);
        if has_room_again || had_overdue_write {
            self.shared.changed.notify_waiters();
        }
        self.share = callers.div_ceil(if callers <= FEW { 4 } else { 3 }).min(MOST_WOKEN);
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

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        if self.shared.queue.lock().load() > 0 {
            self.socket.reset_on_close();
        }
        self.answered.drain(..).for_each(Waker::wake);
    }
}

fn lost(cause: io::Error) -> Error {
    Error::new(ErrorKind::Connection, format!("the connection was lost: {cause}"))
}
