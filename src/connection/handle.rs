//! The handle through which callers use a connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::batch::{SendOptions, SubmitError};
use super::dial::ServerHello;
use super::queue::{BatchWriter, CloseRequest, ConnectionState, Queue};
use super::reconnect;
use super::reply_future::ReplyFuture;
use super::shared::{ConnectionKind, Connector, Listener, Shared};
use crate::topology::Identity;
use crate::{Address, Error, NodeStats};

/// The owner's handle. Nothing is dialled before the first use; dropping it lets the calls in
/// flight finish, then closes the socket.
pub(crate) struct Connection(Arc<Shared>);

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
        let waiter = queue.append(options, waker, fill);
        self.0.load.store(queue.load(), Relaxed);
        let driver = queue.driver.take();
        drop(queue);
        if let Some(driver) = driver {
            driver.wake();
        }
        Ok(ReplyFuture::new(self.0.clone(), waiter))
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
        self.0.request_close(CloseRequest::Recycle, |queue| {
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
        self.0.request_close(CloseRequest::Recycle, |queue| {
            matches!(queue.state, ConnectionState::Open(_))
        });
    }

    /// Gives up on the calls in flight if the server is not answering them.
    pub(crate) fn sever_if_stalled(&self) {
        self.0.request_close(CloseRequest::Sever, |queue| queue.stalled);
    }

    /// Closes the socket now, whatever is in flight.
    pub(crate) fn sever(&self) {
        self.0.request_close(CloseRequest::Sever, |queue| {
            matches!(queue.state, ConnectionState::Open(_))
        });
    }

    /// Marks an exclusive connection as unused, after which it closes by itself in time, or as
    /// used again. False if it cannot be reused.
    pub(crate) fn park(&self, parked: bool) -> bool {
        let mut queue = self.0.queue.lock();
        queue.parked = parked;
        matches!(&queue.state, ConnectionState::Open(hello) if !hello.login_is_ageing())
            && queue.load() == 0
            && queue.close_request.is_none()
    }

    /// Takes no more commands, and closes for good once the calls in flight have finished.
    pub(crate) fn retire(&self) {
        self.0.request_close(CloseRequest::Retire, |_| true);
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
