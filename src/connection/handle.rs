//! The handle through which callers use a connection.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::{Instant, sleep_until};

use super::batch::{BatchWriter, Routing, SendOptions, SubmitError};
use super::dial::ServerHello;
use super::queue::{CloseRequest, ConnectionState, FEW, Queue};
use super::reconnect;
use super::reply_future::ReplyFuture;
use super::round_trip::RoundTrip;
use super::shared::{ConnectionKind, Connector, Listener, Shared};
use super::watchdog::unresponsive;
use super::wire::Wire;
use super::write_order::{Hold, KeyHash};
use crate::time::Backoff;
use crate::topology::{Id, Identity};
use crate::{Address, Error, NodeStats};

thread_local!(static LAST_RUNTIME: Cell<Option<runtime::Id>> = const { Cell::new(None) });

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
        let config = connector.dialer.config();
        let cap = if kind == ConnectionKind::Subscriber { 1 } else { config.max_queued_bytes };
        let wire = Wire::new(&connector.write_order, &connector.abandoned);
        let queue = Queue::new(wire, cap, kind == ConnectionKind::Spare, config);
        Self(Arc::new(Shared {
            address: address.clone(),
            kind,
            connector: connector.clone(),
            runtime_id: connector.runtime.id(),
            listener,
            round_trip: connector.dialer.round_trip(address),
            load: AtomicUsize::new(0),
            has_large_transfer: AtomicBool::new(false),
            responsive: AtomicBool::new(queue.is_responsive()),
            queue: Mutex::new(queue),
            dragonfly_threads: AtomicUsize::new(0),
            overdue: AtomicBool::new(false),
            changed: Notify::new(),
            wanted: Notify::new(),
        }))
    }

    /// Takes a call's commands, which `fill` adds, and sends them together as soon as it can. The
    /// `hold` lasts until then. `waker`, if given, is woken by the answer without the future having
    /// been polled.
    #[inline]
    pub(crate) fn enqueue(
        &self,
        options: &SendOptions,
        hold: Option<Box<Hold>>,
        waker: Option<&Waker>,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> ReplyFuture {
        let mut queue = self.0.queue.lock();
        if hold.is_some() || !queue.lets_through(options) {
            drop(queue);
            return self.leave_in_outbox(*options, hold, waker, fill);
        }
        // Asking for the runtime takes time, so a busy connection trusts a thread's last answer.
        let is_busy = queue.wire.load() >= 16 && queue.driver.is_none();
        let may_be_foreign = !is_busy || LAST_RUNTIME.get() != Some(self.0.runtime_id);
        let waiter = queue.send(options, waker, fill);
        let mut reply = self.hand_to_driver(queue, waiter);
        if may_be_foreign {
            self.time_if_foreign(&mut reply, options, waker);
        }
        reply
    }

    #[inline(never)]
    fn leave_in_outbox(
        &self,
        options: SendOptions,
        hold: Option<Box<Hold>>,
        waker: Option<&Waker>,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> ReplyFuture {
        let Shared { connector, round_trip, listener, .. } = &*self.0;
        let sequence = options.sequence.unwrap_or_else(|| connector.write_order.next_sequence());
        let (waiter, is_open) = self.0.edit(|queue, wakers| {
            let mut batch = queue.outbox.prepare(options, sequence, fill);
            batch.hold = hold;
            let is_open = matches!(queue.state, ConnectionState::Open(_));
            if options.routing == Routing::Replica && !is_open {
                let wait = round_trip.stall_limit() + round_trip.dial_time();
                batch.expires = batch.expires.min(Instant::now() + wait);
            }
            // While nothing can be sent, the connection's task has only its timer to set.
            if (is_open && !queue.stalled)
                || queue.next_expiry().is_none_or(|at| batch.expires < at)
            {
                wakers.extend(queue.driver.take());
            }
            (queue.defer(sequence, batch, waker, wakers), is_open)
        });
        if !self.is_responsive() {
            listener.stalled();
        }
        if !is_open {
            self.want();
        }
        let mut reply = ReplyFuture::new(self.0.clone(), waiter);
        self.time_if_foreign(&mut reply, &options, waker);
        reply
    }

    /// The connection's task ends calls at their deadlines, but only while its runtime is running.
    fn time_if_foreign(
        &self,
        reply: &mut ReplyFuture,
        options: &SendOptions,
        waker: Option<&Waker>,
    ) {
        LAST_RUNTIME.set(Handle::try_current().ok().map(|own| own.id()));
        if LAST_RUNTIME.get().is_some_and(|own| own != self.0.runtime_id) {
            // If that task is running, it is first, and knows more about the cause.
            reply.timer = Some(Box::pin(sleep_until(options.deadline + Backoff::CALL.longest)));
            waker.into_iter().for_each(Waker::wake_by_ref);
        }
    }

    #[inline]
    fn hand_to_driver(&self, mut queue: MutexGuard<'_, Queue>, waiter: usize) -> ReplyFuture {
        self.0.show_load(&queue);
        let driver = queue.driver.take();
        drop(queue);
        if let Some(driver) = driver {
            driver.wake();
        }
        ReplyFuture::new(self.0.clone(), waiter)
    }

    /// Sends commands of keyway's own, if the socket can take them now. They pass the outbox.
    /// Also says which socket that is.
    pub(crate) fn submit(
        &self,
        options: SendOptions,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> Result<(ReplyFuture, Id), SubmitError> {
        let mut queue = self.0.queue.lock();
        if let Err(refused) = queue.admits(options.identity) {
            drop(queue);
            self.react_to(&refused, options.identity);
            return Err(refused);
        }
        let (waiter, socket) = (queue.send(&options, None, fill), queue.wire.socket);
        Ok((self.hand_to_driver(queue, waiter), socket))
    }

    /// Hands back the waiting calls for the slots that have moved in this `version` of the routing
    /// table, which is about to be published.
    pub(crate) fn recall(&self, version: u32, has_moved: &impl Fn(u16) -> bool) {
        self.0.edit(|queue, callers| queue.recall(version, has_moved, callers));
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

    /// Whether a call would have to wait behind a large command or reply.
    #[inline]
    pub(crate) fn has_large_transfer(&self) -> bool {
        self.0.has_large_transfer.load(Relaxed)
    }

    /// Lets a later call take another connection, without overtaking a write on this one. False if
    /// it should not.
    pub(crate) fn try_enter_writes(&self) -> bool {
        self.0.queue.lock().try_enter_writes()
    }

    /// Whether the last few writes that wait here, to be sent or answered, cover all `keys`.
    pub(crate) fn has_writes_to(&self, keys: &BTreeSet<KeyHash>) -> bool {
        let (queue, mut missing) = (self.0.queue.lock(), keys.clone());
        let writes = queue.outbox.key_writes().rev().chain(queue.wire.key_writes().rev());
        writes.take(FEW).any(|(key, _)| missing.remove(&key) && missing.is_empty())
    }

    /// Whether it can be seen at a glance that no write to `key` waits here.
    pub(crate) fn has_no_write_to(&self, key: KeyHash) -> bool {
        let queue = self.0.queue.lock();
        let mut writes = queue.wire.key_writes();
        queue.outbox.is_empty() && writes.len() <= FEW && writes.all(|write| write.0 != key)
    }

    /// Whether a write may be unanswered although its caller has moved on.
    #[inline]
    pub(crate) fn has_overdue_write(&self) -> bool {
        self.0.overdue.load(Relaxed)
    }

    /// Completes once the writes that are overdue now have been answered, or their socket given up.
    pub(crate) async fn overdue_writes_end(&self) {
        let overdue = |wire: &Wire| (wire.socket, wire.overdue_end);
        let awaited: Vec<_> = self.0.queue.lock().wires().map(overdue).collect();
        let owes = |wire: &Wire| {
            awaited.iter().any(|&(socket, end)| socket == wire.socket && !wire.has_answered(end))
        };
        loop {
            let changed = self.changed();
            if !self.0.queue.lock().wires().any(owes) {
                return;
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
                reconnect::spawn(&self.0);
            }
            ConnectionState::Down(_) | ConnectionState::Dialling => self.0.wanted.notify_one(),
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

    /// Batches that wait to be sent or answered.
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
        stats.queued_bytes += queue.wire.charged + queue.outbox.bytes;
    }

    /// How many commands it has sent for its callers.
    pub(crate) fn commands_sent(&self) -> u64 {
        self.0.queue.lock().commands_sent()
    }

    #[inline]
    pub(crate) fn round_trip(&self) -> &RoundTrip {
        &self.0.round_trip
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

    /// How many threads the server has if the last socket, which may have closed since, led to
    /// Dragonfly. Otherwise 0.
    #[inline]
    pub(crate) fn dragonfly_threads(&self) -> usize {
        self.0.dragonfly_threads.load(Relaxed)
    }

    pub(crate) fn met_dragonfly(&self) -> bool {
        self.dragonfly_threads() > 0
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
        if !self.0.queue.lock().draining.is_empty() {
            let cause = unresponsive().with_node(self.address());
            self.0.update(|queue, callers| queue.close_draining(None, &cause, callers));
        }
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
            {
                let queue = self.0.queue.lock();
                if matches!(queue.state, ConnectionState::Ended(_)) && queue.draining.is_empty() {
                    return;
                }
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
