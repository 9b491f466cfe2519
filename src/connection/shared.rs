//! What a connection's handle, its callers and its task all refer to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::abandoned::Abandoned;
use super::dial::{Dialer, ServerHello};
use super::queue;
use super::queue::{CloseRequest, ConnectionState, Queue};
use super::round_trip::RoundTrip;
use super::write_order::WriteOrder;
use crate::{Address, Config, Error, ErrorKind, Result, resp};

/// Hears what happens on a connection besides replies. Called from the connection's task, so it
/// must not block.
pub(crate) trait Listener: Send + Sync + 'static {
    /// A socket is ready for commands.
    fn opened(&self, _hello: &ServerHello) {}

    /// The socket that was ready is gone. `cause` is `None` when that was asked for.
    fn closed(&self, _cause: Option<&Error>) {}

    /// A dial has failed.
    fn dial_failed(&self, _cause: &Error) {}

    /// The server owes replies and has gone quiet, or a call has to wait for a socket that was lost.
    fn stalled(&self) {}

    /// This many commands were handed to the socket.
    fn sent(&self, _commands: usize) {}

    /// Pushes, in order. They are delivered before the replies read with them.
    fn receive(&self, _frames: &[Bytes]) {}

    /// Takes the place of `receive` on a [`ConnectionKind::Subscriber`]. It gets every frame, in
    /// order, and puts one in `replies` for each command that has been answered.
    fn sift(&self, _frames: &[Bytes], _replies: &mut Vec<Bytes>) {}

    /// Whether a [`ConnectionKind::Subscriber`] may read on. A pause must be shorter than a stall.
    fn poll_ready(&self, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }
}

/// How a connection is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConnectionKind {
    /// Shared by many callers: watched, pinged when idle and redialled for ever.
    Shared,
    /// Like `Shared`, and it carries users' calls. A silent socket is kept for them until a new one
    /// answers.
    Pooled,
    /// Like `Pooled`, but it dials only when it is asked to, and closes its socket after a time
    /// without calls. No call waits for its dial.
    Spare,
    /// Like `Shared`, but its listener says which frames are replies. It is full while any batch
    /// is in flight, its own PING included, so that the listener knows whose an error is.
    Subscriber,
    /// Carries one caller's state, so it has one socket and sends nothing of its own.
    Exclusive,
}

impl ConnectionKind {
    #[inline]
    pub(super) fn carries_calls(self) -> bool {
        matches!(self, Self::Pooled | Self::Spare)
    }
}

/// What every connection of a client is made from.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) abandoned: Arc<Abandoned>,
    pub(crate) write_order: Arc<WriteOrder>,
    /// Tasks run where the client was made, whichever runtime first uses a connection.
    pub(crate) runtime: Handle,
}

impl Connector {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let runtime = Handle::try_current()
            .map_err(|_| Error::new(ErrorKind::Usage, "keyway needs a tokio runtime"))?;
        let dialer = Arc::new(Dialer::new(Arc::new(config))?);
        let (abandoned, write_order) = (Arc::new(Abandoned::new()), Arc::new(WriteOrder::new()));
        Ok(Self { dialer, abandoned, write_order, runtime })
    }
}

pub(super) struct Shared {
    pub(super) address: Address,
    pub(super) kind: ConnectionKind,
    pub(super) connector: Connector,
    pub(super) runtime_id: tokio::runtime::Id,
    pub(super) listener: Arc<dyn Listener>,
    pub(super) round_trip: Arc<RoundTrip>,
    pub(super) queue: Mutex<Queue>,
    /// Copies of the queue's figures, so that routing takes no lock.
    pub(super) load: AtomicUsize,
    pub(super) has_large_transfer: AtomicBool,
    pub(super) responsive: AtomicBool,
    /// Of the last socket's server, or 0 if that was not Dragonfly.
    pub(super) dragonfly_threads: AtomicUsize,
    /// A write whose caller has left may be unanswered.
    pub(super) overdue: AtomicBool,
    /// Tells callers that what the queue refused may now be taken, or never will.
    pub(super) changed: Notify,
    /// Tells the task, between sockets, that a caller is waiting.
    pub(super) wanted: Notify,
}

impl Shared {
    pub(super) fn request_close(
        &self,
        close_request: CloseRequest,
        applies: impl FnOnce(&mut Queue) -> bool,
    ) {
        let applied = self.edit(|queue, wakers| {
            if !applies(queue) {
                return false;
            }
            if matches!(queue.state, ConnectionState::Unused) {
                queue.state = ConnectionState::Ended(queue::closed());
            }
            queue.severed |= close_request == CloseRequest::Sever;
            queue.close_request = queue.close_request.max(Some(close_request));
            queue.give_up_if_closing();
            wakers.extend(queue.driver.take());
            true
        });
        if applied && close_request == CloseRequest::Retire {
            self.update(|_, _| {});
        }
    }

    /// Changes the queue, and then wakes whoever `change` has added to its second argument.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Queue, &mut Vec<Waker>) -> T) -> T {
        let (mut wakers, mut queue) = (Vec::new(), self.queue.lock());
        let outcome = change(&mut queue, &mut wakers);
        self.responsive.store(queue.is_responsive(), Relaxed);
        self.show_load(&queue);
        self.overdue.store(queue.wires().any(|wire| wire.overdue_end > 0), Relaxed);
        drop(queue);
        wakers.into_iter().for_each(Waker::wake);
        outcome
    }

    #[inline]
    pub(super) fn show_load(&self, queue: &Queue) {
        self.load.store(queue.load(), Relaxed);
        self.has_large_transfer.store(queue.wire.has_large_transfer(), Relaxed);
    }

    /// Changes the connection's state, and tells everybody who depends on it.
    pub(super) fn update(&self, change: impl FnOnce(&mut Queue, &mut Vec<Waker>)) {
        self.edit(|queue, wakers| {
            change(queue, wakers);
            if !queue.outbox.is_empty() {
                queue.review_outbox(wakers);
                wakers.extend(queue.driver.take());
            }
        });
        self.changed.notify_waiters();
    }

    #[inline]
    pub(super) fn is_message(&self, frame: &[u8]) -> bool {
        resp::is_push(frame) || self.kind == ConnectionKind::Subscriber
    }

    #[cold]
    pub(super) fn abandon(&self, waiter: usize) {
        let (_left, is_draining) = self.edit(|queue, wakers| {
            let left = queue.abandon(waiter);
            // The socket, or the rest of the outbox, may have been waiting for this caller alone.
            if queue.close_request.is_some() || (!queue.stalled && !queue.outbox.is_empty()) {
                wakers.extend(queue.driver.take());
            }
            (left, !queue.draining.is_empty())
        });
        if is_draining {
            self.changed.notify_waiters();
        }
    }
}
