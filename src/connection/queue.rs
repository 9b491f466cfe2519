//! What callers and the driver share: bytes to write, and who waits for which reply.
//!
//! `pending` mirrors the order on the wire. A caller that leaves gives up its waiter, never its
//! place in that order.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use bytes::{Buf, Bytes};
use slab::Slab;
use tokio::time::Instant;

use super::abandoned::{Abandoned, RemoteSocket};
use super::batch::{BatchError, BatchReply, SendOptions, SubmitError};
use super::dial::ServerHello;
use super::on_stall::OnStall;
use crate::resp::{Args, Output};
use crate::topology::Identity;
use crate::{Error, ErrorKind};

/// What a batch is charged beyond its bytes, so that the cap also bounds the bookkeeping.
const OVERHEAD: usize = size_of::<PendingBatch>() + size_of::<Waiter>();

/// Bookkeeping for more batches than this is freed when the connection falls idle.
const KEPT: usize = 1024;

pub(super) enum ConnectionState {
    Unused,
    Dialling,
    Open(ServerHello),
    Down(Error),
    Ended(Error),
}

/// The owner's wishes, the strongest last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CloseRequest {
    Recycle,
    Sever,
    Retire,
}

pub(super) struct Queue {
    pub(super) state: ConnectionState,
    pub(super) close_request: Option<CloseRequest>,
    /// The socket is to close at once, even if a later order outranks the one that said so.
    pub(super) severed: bool,
    /// The socket is to close because it leads to a stranger.
    pub(super) rejected: bool,
    pub(super) stalled: bool,
    /// The connection is logging in again, which it must do alone.
    pub(super) held: bool,
    pub(super) parked: bool,
    pub(super) failed_dials: u64,
    /// Present while the driver sleeps.
    pub(super) driver: Option<Waker>,
    /// No waiting batch expires before this.
    pub(super) earliest: Option<Instant>,
    output: Output,
    /// Commands in `output`.
    unflushed: usize,
    /// Commands ever handed to the driver.
    pub(super) flushed: u64,
    /// Bytes ever queued for this socket.
    appended: u64,
    /// Where the last write ends among those bytes, and the last whose caller may have left.
    writes_end: u64,
    pub(super) overdue_end: u64,
    abandoned: Arc<Abandoned>,
    /// The newest of its entries that this socket has dealt with.
    abandoned_seen: u64,
    /// Where each unanswered CLIENT KILL starts, and what it kills.
    kills: VecDeque<(u64, RemoteSocket)>,
    pending: VecDeque<PendingBatch>,
    waiters: Slab<Waiter>,
    /// The charge for everything in `pending`, and its cap.
    pub(super) charged: usize,
    cap: usize,
}

pub(super) struct PendingBatch {
    /// `None` once the caller has had its answer or has left.
    waiter: Option<usize>,
    replies: usize,
    /// Where its bytes lie in the socket's stream.
    start: u64,
    size: usize,
    pub(super) deadline: Instant,
    pub(super) on_stall: OnStall,
}

struct Waiter {
    state: WaiterState,
    waker: Option<Waker>,
    answer: BatchReply,
}

impl Waiter {
    #[inline]
    fn new(state: WaiterState, waker: Option<Waker>) -> Self {
        Self { state, waker, answer: BatchReply::default() }
    }
}

#[derive(PartialEq)]
enum WaiterState {
    Waiting,
    Answered,
    Abandoned,
}

/// Commands that are written together and answered together.
pub(crate) struct BatchWriter<'a> {
    output: &'a mut Output,
    commands: usize,
    writes: bool,
    state: &'a ConnectionState,
}

impl BatchWriter<'_> {
    /// The hello of the socket that it goes out on.
    pub(crate) fn hello(&self) -> Option<&ServerHello> {
        if let ConnectionState::Open(hello) = self.state { Some(hello) } else { None }
    }

    /// Says that it has an effect, and so must not run after the socket has been given up.
    #[inline]
    pub(crate) fn mark_as_write(&mut self) {
        self.writes = true;
    }

    #[inline]
    pub(crate) fn push(&mut self, command: &Args) {
        self.output.push(command);
        self.commands += 1;
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Connection, "the client closed the connection")
}

// The callers' side.
impl Queue {
    pub(super) fn new(cap: usize, abandoned: Arc<Abandoned>) -> Self {
        Self {
            state: ConnectionState::Unused,
            close_request: None,
            severed: false,
            rejected: false,
            stalled: false,
            held: false,
            parked: false,
            failed_dials: 0,
            driver: None,
            earliest: None,
            output: Output::default(),
            unflushed: 0,
            flushed: 0,
            appended: 0,
            writes_end: 0,
            overdue_end: 0,
            abandoned,
            abandoned_seen: 0,
            kills: VecDeque::new(),
            pending: VecDeque::new(),
            waiters: Slab::new(),
            charged: 0,
            cap,
        }
    }

    /// Nothing is queued behind a stall: what was never sent can still go to another node.
    #[inline]
    pub(super) fn admits(&self, identity: Identity) -> Result<(), SubmitError> {
        match &self.state {
            ConnectionState::Open(_) if self.stalled => Err(SubmitError::Stalled),
            ConnectionState::Open(hello) if !identity.is_met_by(hello.identity) => {
                Err(SubmitError::Stranger)
            }
            ConnectionState::Open(_) if self.close_request.is_some() || self.held => {
                Err(SubmitError::Dialling)
            }
            ConnectionState::Open(_) if self.is_full() => Err(SubmitError::Full),
            ConnectionState::Open(_) => Ok(()),
            ConnectionState::Unused | ConnectionState::Dialling => Err(SubmitError::Dialling),
            ConnectionState::Down(cause) => Err(SubmitError::Down(cause.clone())),
            ConnectionState::Ended(cause) => Err(SubmitError::Ended(cause.clone())),
        }
    }

    /// The batch that crosses the cap is still taken, or a large one could wait for ever.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.charged >= self.cap
    }

    #[inline]
    pub(super) fn load(&self) -> usize {
        self.pending.len()
    }

    #[inline]
    pub(super) fn append(
        &mut self,
        options: SendOptions,
        waker: Option<&Waker>,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> usize {
        if self.abandoned.newest() != self.abandoned_seen && !options.alone {
            self.kill_abandoned(options);
        }
        // In READONLY mode a primary that has become a replica, perhaps an empty one, would go on
        // answering reads instead of redirecting them.
        if let ConnectionState::Open(ServerHello { readonly: Some(readonly), .. }) = &mut self.state
            && options.primary_only == Some(*readonly)
        {
            *readonly = !*readonly;
            let switch = Args::of([if *readonly { "READONLY" } else { "READWRITE" }]);
            self.append_for(None, options, |batch| batch.push(&switch));
        }
        let waiter = self.waiters.insert(Waiter::new(WaiterState::Waiting, waker.cloned()));
        self.append_for(Some(waiter), options, fill);
        if self.earliest.is_none_or(|earliest| options.deadline < earliest) {
            self.earliest = Some(options.deadline);
        }
        waiter
    }

    #[cold]
    fn kill_abandoned(&mut self, options: SendOptions) {
        let ConnectionState::Open(hello) = &self.state else { return };
        for socket in self.abandoned.since(&mut self.abandoned_seen, hello.run_id()) {
            self.kills.push_back((self.appended, socket));
            self.append_for(None, options, |batch| batch.push(&socket.kill_command()));
        }
    }

    #[inline]
    pub(super) fn append_for(
        &mut self,
        waiter: Option<usize>,
        options: SendOptions,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) {
        let before = self.output.remaining();
        let mut batch = BatchWriter {
            output: &mut self.output,
            commands: 0,
            writes: false,
            state: &self.state,
        };
        fill(&mut batch);
        let BatchWriter { commands: replies, writes, .. } = batch;
        let size = self.output.remaining() - before;
        let SendOptions { deadline, on_stall, .. } = options;
        self.pending.push_back(PendingBatch {
            waiter,
            replies,
            start: self.appended,
            size,
            deadline,
            on_stall,
        });
        self.unflushed += replies;
        self.appended += size as u64;
        self.charged += size + OVERHEAD;
        if writes {
            self.writes_end = self.appended;
        }
    }

    /// Whether the server has yet to answer something before `end` in the socket's stream.
    #[inline]
    pub(super) fn owes_before(&self, end: u64) -> bool {
        self.pending.front().is_some_and(|oldest| oldest.start < end)
    }

    /// Notes that a caller has left without its answer. Says whether a write is unanswered.
    pub(super) fn note_departure(&mut self) -> bool {
        let owes_write = self.owes_before(self.writes_end);
        if owes_write {
            self.overdue_end = self.writes_end;
        }
        self.give_up_if_closing();
        owes_write
    }

    /// A caller's next command may be queued elsewhere before the driver has closed the socket.
    pub(super) fn give_up_if_closing(&mut self) {
        if self.close_request.is_some() && (self.severed || self.awaited().next().is_none()) {
            self.give_up();
        }
    }

    /// Has the server told to close the socket, if a write on it could still run.
    fn give_up(&mut self) {
        if self.owes_before(self.writes_end)
            && let ConnectionState::Open(hello) = &mut self.state
            && let Some(client_id) = hello.client_id.take()
            && hello.run_id() != hello.socket
            && !hello.fragile
        {
            self.abandoned.add(RemoteSocket { process: hello.run_id(), client_id });
        }
    }

    #[inline]
    pub(super) fn claim(&mut self, key: usize, waker: &Waker) -> Option<BatchReply> {
        let waiter = &mut self.waiters[key];
        if waiter.state == WaiterState::Answered {
            return Some(self.waiters.remove(key).answer);
        }
        if !waiter.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            waiter.waker = Some(waker.clone());
        }
        None
    }

    pub(super) fn abandon(&mut self, key: usize) {
        let waiter = &mut self.waiters[key];
        if waiter.state == WaiterState::Answered {
            self.waiters.remove(key);
        } else {
            *waiter = Waiter::new(WaiterState::Abandoned, None);
        }
    }
}

// The driver's side. Callers to wake are collected, to be woken outside the lock.
impl Queue {
    /// Whether anybody but the author of the newest batch is using the connection.
    #[inline]
    pub(super) fn has_company(&self) -> bool {
        self.waiters.len() > 1
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.unflushed > 0
    }

    /// Trades the queued bytes for an empty buffer, and says how many commands they hold.
    #[inline]
    pub(super) fn take_output(&mut self, empty: &mut Output) -> usize {
        mem::swap(&mut self.output, empty);
        self.flushed += self.unflushed as u64;
        mem::take(&mut self.unflushed)
    }

    /// Gives a reply to the oldest batch. A reply that no written command asked for comes back.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        frame: Bytes,
        written: u64,
        callers: &mut Vec<Waker>,
    ) -> Result<(), Bytes> {
        let Some(oldest) = self.pending.front_mut().filter(|oldest| oldest.start < written) else {
            return Err(frame);
        };
        oldest.replies -= 1;
        if let Some(waiter) = oldest.waiter.map(|key| &mut self.waiters[key])
            && waiter.state == WaiterState::Waiting
        {
            if oldest.replies > 0 && waiter.answer.frames.is_empty() {
                waiter.answer.frames.reserve_exact(oldest.replies + 1);
            }
            waiter.answer.frames.push(frame);
        } else if let Some(&(_, socket)) = self.kills.front().filter(|it| it.0 == oldest.start) {
            self.kills.pop_front();
            self.abandoned.settle(socket, &frame);
        }
        if oldest.replies == 0 {
            self.charged -= oldest.size + OVERHEAD;
            oldest.answer(&mut self.waiters, None, callers);
            self.pending.pop_front();
        }
        Ok(())
    }

    /// Answers the batches for which `why` gives a reason. Their replies will be read and dropped.
    pub(super) fn release(
        &mut self,
        callers: &mut Vec<Waker>,
        mut why: impl FnMut(&PendingBatch) -> Option<BatchError>,
    ) {
        for pending in self.pending.iter_mut().filter(|pending| pending.waiter.is_some()) {
            if let Some(error) = why(pending) {
                pending.answer(&mut self.waiters, Some(error), callers);
            }
        }
        self.earliest = self.awaited().map(|pending| pending.deadline).min();
    }

    /// The batches whose callers are still waiting.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &PendingBatch> {
        let waits = |key: usize| self.waiters[key].state == WaiterState::Waiting;
        self.pending.iter().filter(move |pending| pending.waiter.is_some_and(waits))
    }

    /// Whether the server still lacks part of the oldest batch after `written` bytes.
    pub(super) fn oldest_is_unwritten(&self, written: u64) -> bool {
        self.pending.front().is_some_and(|oldest| oldest.start + oldest.size as u64 > written)
    }

    /// Answers everybody after the socket took `written` bytes and went.
    pub(super) fn reset(&mut self, cause: &Error, written: u64, callers: &mut Vec<Waker>) {
        self.give_up();
        let garbled = self
            .pending
            .front()
            .filter(|_| cause.kind() == ErrorKind::Protocol)
            .map(|oldest| oldest.start);
        self.release(callers, |pending| {
            Some(match pending.start {
                start if start >= written => BatchError::Unsent(cause.clone()),
                start if Some(start) == garbled => BatchError::Garbled(cause.clone()),
                _ => BatchError::Lost(cause.clone()),
            })
        });
        self.pending = VecDeque::new();
        self.output = Output::default();
        (self.unflushed, self.appended, self.charged) = (0, 0, 0);
        (self.writes_end, self.overdue_end, self.abandoned_seen) = (0, 0, 0);
        self.kills.clear();
        (self.stalled, self.held) = (false, false);
        self.driver = None;
    }

    pub(super) fn shrink(&mut self) {
        self.pending.shrink_to(KEPT);
        if self.waiters.capacity() > KEPT {
            self.waiters.shrink_to_fit();
        }
    }
}

impl PendingBatch {
    #[inline]
    fn answer(
        &mut self,
        waiters: &mut Slab<Waiter>,
        error: Option<BatchError>,
        callers: &mut Vec<Waker>,
    ) {
        let Some(key) = self.waiter.take() else { return };
        let waiter = &mut waiters[key];
        if waiter.state == WaiterState::Abandoned {
            waiters.remove(key);
        } else {
            waiter.state = WaiterState::Answered;
            waiter.answer.error = error;
            callers.extend(waiter.waker.take());
        }
    }
}
