//! The handle through which callers use a connection.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, futures::Notified},
};

use super::{
    abandoned::Abandoned,
    dial::{Dialer, ServerHello},
    queue,
    queue::{BatchWriter, CloseRequest, ConnectionState, Queue, SendOptions, SubmitError},
    reconnect,
    reply_future::ReplyFuture,
};
use crate::{Address, Error, NodeStats, resp, topology::Identity};

/// Hears what happens on a connection besides replies. Called from the connection's task, so it
/// must not block.
pub(crate) trait Listener: Send + Sync + 'static {
    /// A socket is ready for commands.
    fn opened(&self, _hello: &ServerHello) {}

    /// The socket that was ready is gone. `cause` is `None` when that was asked for.
    fn closed(&self, _cause: Option<&Error>) {}

    /// The server owes replies and has gone quiet.
    fn stalled(&self) {}

    /// This many commands were handed to the socket.
    fn sent(&self, _commands: usize) {}

    /// Pushes, in order. They are delivered before the replies read with them.
    fn receive(&self, _frames: &[Bytes]) {}

    /// Takes the place of `receive` on a [`ConnectionKind::Subscriber`]. It gets every frame, in order, and
    /// puts one in `replies` for each command that has been answered.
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
    /// Like `Shared`, but its listener says which frames are replies. It is full while any batch
    /// is in flight, its own PING included, so that the listener knows whose an error is.
    Subscriber,
    /// Carries one caller's state, so it has one socket and sends nothing of its own.
    Exclusive,
}

/// What every connection of a client is made from.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) abandoned: Arc<Abandoned>,
    /// Tasks run where the client was made, whichever runtime first uses a connection.
    pub(crate) runtime: Handle,
}

/// The owner's handle. Nothing is dialled before the first use; dropping it lets the calls in
/// flight finish, then closes the socket.
pub(crate) struct Connection(Arc<Shared>);

pub(super) struct Shared {
    pub(super) address: Address,
    pub(super) kind: ConnectionKind,
    pub(super) connector: Connector,
    pub(super) listener: Arc<dyn Listener>,
    pub(super) queue: Mutex<Queue>,
    /// Copies of the queue's figures, so that routing takes no lock.
    pub(super) load: AtomicUsize,
    responsive: AtomicBool,
    /// A write whose caller has left may be unanswered.
    pub(super) overdue: AtomicBool,
    /// Tells callers that what the queue refused may now be taken, or never will.
    pub(super) changed: Notify,
    /// Tells the supervisor, between sockets, that it has orders or a caller is waiting.
    pub(super) wanted: Notify,
}

impl Connection {
    pub(crate) fn new(
        connector: &Connector,
        address: &Address,
        kind: ConnectionKind,
        listener: Arc<dyn Listener>,
    ) -> Self {
        let cap = if kind == ConnectionKind::Subscriber {
            1
        } else {
            connector.dialer.config().max_queued_bytes
        };
        Self(Arc::new(Shared {
            address: address.clone(),
            kind,
            connector: connector.clone(),
            listener,
            queue: Mutex::new(Queue::new(cap, connector.abandoned.clone())),
            load: AtomicUsize::new(0),
            responsive: AtomicBool::new(true),
            overdue: AtomicBool::new(false),
            changed: Notify::new(),
            wanted: Notify::new(),
        }))
    }

    /// Queues the commands that `fill` adds, to be written together. `waker`, if given, is woken
    /// by the answer without the future having been polled.
    #[inline]
    pub(crate) fn submit(
        &self,
        options: SendOptions,
        waker: Option<&Waker>,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> Result<ReplyFuture, SubmitError> {
        let mut queue = self.0.queue.lock();
        if let Err(refused) = queue.admits(options.identity) {
            drop(queue);
            self.react_to(&refused, options.identity);
            return Err(refused);
        }
        let slot = queue.append(options, waker, fill);
        self.0.load.store(queue.load(), Relaxed);
        let driver = queue.driver.take();
        drop(queue);
        if let Some(driver) = driver {
            driver.wake();
        }
        Ok(ReplyFuture::new(self.0.clone(), slot))
    }

    /// What `submit` would say now, for a caller whose batch is costly to prepare.
    pub(crate) fn admits(&self, identity: Identity) -> Result<(), SubmitError> {
        let admitted = self.0.queue.lock().admits(identity);
        admitted.inspect_err(|refused| self.react_to(refused, identity))
    }

    /// A socket to a stranger is closed, and the connection counts as down until the next dial.
    #[cold]
    fn react_to(&self, refused: &SubmitError, identity: Identity) {
        if !matches!(refused, SubmitError::Stranger) {
            return self.want();
        }
        self.0.order(CloseRequest::Recycle, |queue| {
            let still_is = matches!(queue.admits(identity), Err(SubmitError::Stranger));
            queue.rejected |= still_is;
            still_is
        });
    }

    /// Whether a write may be unanswered although its caller has moved on.
    #[inline]
    pub(crate) fn has_overdue_write(&self) -> bool {
        self.0.overdue.load(Relaxed)
    }

    /// Completes once the writes that are overdue now have been answered, or their socket given up.
    pub(crate) async fn overdue_writes_end(&self) {
        let socket_of = |queue: &Queue| match &queue.state {
            ConnectionState::Open(hello) => Some(hello.socket),
            _ => None,
        };
        let mut awaited = None;
        loop {
            let changed = self.changed();
            {
                let queue = self.0.queue.lock();
                let (socket, end) = *awaited.get_or_insert((socket_of(&queue), queue.overdue_end));
                if socket != socket_of(&queue) || !queue.owes_before(end) {
                    return;
                }
            }
            changed.await;
        }
    }

    /// Completes at the next change of state. Take it before the `submit` that may be refused.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.0.changed.notified()
    }

    /// Starts dialling, or cuts short the pause between dials.
    #[cold]
    pub(crate) fn want(&self) {
        let mut queue = self.0.queue.lock();
        match queue.state {
            ConnectionState::Unused => {
                queue.state = ConnectionState::Dialling;
                drop(queue);
                self.0
                    .connector
                    .runtime
                    .spawn(reconnect::run(reconnect::EndOnDrop(self.0.clone())));
            }
            ConnectionState::Down(_) => self.0.wanted.notify_one(),
            _ => {}
        }
    }

    /// The open socket's hello, or the failure of the next dial.
    pub(crate) async fn hello(&self) -> Result<ServerHello, Error> {
        let known_failures = self.0.queue.lock().failed_dials;
        loop {
            let changed = self.changed();
            {
                let queue = self.0.queue.lock();
                match &queue.state {
                    ConnectionState::Open(hello) => return Ok(hello.clone()),
                    ConnectionState::Down(cause) if queue.failed_dials > known_failures => {
                        return Err(cause.clone());
                    }
                    ConnectionState::Ended(cause) => return Err(cause.clone()),
                    _ => {}
                }
            }
            self.want();
            changed.await;
        }
    }

    /// Batches that await their replies.
    #[inline]
    pub(crate) fn load(&self) -> usize {
        self.0.load.load(Relaxed)
    }

    /// False while the socket is known to be down or stalled.
    #[inline]
    pub(crate) fn is_responsive(&self) -> bool {
        self.0.responsive.load(Relaxed)
    }

    pub(crate) fn add_usage(&self, stats: &mut NodeStats) {
        let queue = self.0.queue.lock();
        stats.commands += queue.flushed;
        stats.queued_calls += queue.load();
        stats.queued_bytes += queue.charged;
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.address
    }

    /// The hello, if a socket is open now.
    pub(crate) fn open_hello(&self) -> Option<ServerHello> {
        match &self.0.queue.lock().state {
            ConnectionState::Open(hello) => Some(hello.clone()),
            _ => None,
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.0.queue.lock().state, ConnectionState::Open(_))
    }

    /// Lets the calls in flight finish, then dials again.
    pub(crate) fn recycle(&self) {
        self.0
            .order(CloseRequest::Recycle, |queue| matches!(queue.state, ConnectionState::Open(_)));
    }

    /// Gives up on the calls in flight if the server is not answering them.
    pub(crate) fn sever_if_stalled(&self) {
        self.0.order(CloseRequest::Sever, |queue| queue.stalled);
    }

    /// Closes the socket now, whatever is in flight.
    pub(crate) fn sever(&self) {
        self.0.order(CloseRequest::Sever, |queue| matches!(queue.state, ConnectionState::Open(_)));
    }

    /// Marks an exclusive connection as unused, after which it closes by itself in time, or as
    /// used again. False if it cannot be reused.
    pub(crate) fn park(&self, parked: bool) -> bool {
        let mut queue = self.0.queue.lock();
        queue.parked = parked;
        matches!(&queue.state, ConnectionState::Open(hello) if !hello.login_is_ageing())
            && queue.load() == 0
            && queue.order.is_none()
    }

    /// Takes no more commands, and closes for good once the calls in flight have finished.
    pub(crate) fn retire(&self) {
        self.0.order(CloseRequest::Retire, |_| true);
    }

    /// Completes once a retired connection has no socket and no task.
    pub(crate) async fn ended(&self) {
        loop {
            let changed = self.changed();
            if matches!(self.0.queue.lock().state, ConnectionState::Ended(_)) {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.retire();
    }
}

impl Shared {
    pub(super) fn order(&self, order: CloseRequest, applies: impl FnOnce(&mut Queue) -> bool) {
        let mut queue = self.queue.lock();
        if !applies(&mut queue) {
            return;
        }
        if matches!(queue.state, ConnectionState::Unused) {
            queue.state = ConnectionState::Ended(queue::closed());
        }
        queue.severed |= order == CloseRequest::Sever;
        queue.order = queue.order.max(Some(order));
        queue.give_up_if_closing();
        let driver = queue.driver.take();
        drop(queue);
        driver.into_iter().for_each(Waker::wake);
        self.wanted.notify_one();
    }

    /// Changes the queue's state and tells everybody who depends on it.
    pub(super) fn update(&self, change: impl FnOnce(&mut Queue, &mut Vec<Waker>)) {
        let mut callers = Vec::new();
        let mut queue = self.queue.lock();
        change(&mut queue, &mut callers);
        let down = matches!(queue.state, ConnectionState::Down(_) | ConnectionState::Ended(_));
        self.responsive.store(!down && !queue.stalled, Relaxed);
        self.load.store(queue.load(), Relaxed);
        self.overdue.store(queue.overdue_end > 0, Relaxed);
        drop(queue);
        callers.into_iter().for_each(Waker::wake);
        self.changed.notify_waiters();
    }

    #[inline]
    pub(super) fn is_message(&self, frame: &[u8]) -> bool {
        resp::is_push(frame) || self.kind == ConnectionKind::Subscriber
    }
}
