//! What has been given to one socket: the bytes still to write, and who waits for which reply.
//!
//! `pending` mirrors the order on the wire. A caller that leaves gives up its waiter, never its
//! place in that order.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::abandoned::{Abandoned, RemoteSocket};
use super::batch::{BatchError, BatchWriter, LARGE_TRANSFER, Routing, SendOptions, WrittenKey};
use super::dial::ServerHello;
use super::on_stall::OnStall;
use super::pacing::Pacing;
use super::waiters::{Waiter, WaiterState, Waiters};
use super::write_order::{Hold, KeyWrite, WriteOrder};
use crate::error::may_be_sent_again;
use crate::resp::{self, Args, Output};
use crate::topology::Id;
use crate::{Error, ErrorKind};

/// What a batch is charged beyond its bytes, so that the cap also bounds the bookkeeping.
const OVERHEAD: usize = size_of::<PendingBatch>() + size_of::<Waiter>();

pub(super) struct Wire {
    pub(super) socket: Id,
    run: Id,
    /// The socket as CLIENT KILL knows it, until it has been given up.
    remote: Option<RemoteSocket>,
    /// Whether the socket is in READONLY mode. `None` unless the handshake put it there.
    readonly: Option<bool>,
    order: Arc<WriteOrder>,
    abandoned: Arc<Abandoned>,
    /// The newest of its entries that this socket has dealt with.
    abandoned_seen: u64,
    /// The number of each unanswered CLIENT KILL's reply, and what it kills.
    kills: VecDeque<(u64, RemoteSocket)>,

    pub(super) output: Output,
    /// Bytes ever queued.
    appended: u64,
    /// Commands ever queued, handed to the driver, and answered.
    asked: u64,
    taken: u64,
    answered: u64,
    pending: VecDeque<PendingBatch>,
    /// What `pending` counts against the cap.
    pub(super) charged: usize,
    /// No waiting batch expires before this.
    pub(super) earliest: Option<Instant>,
    pub(super) pacing: Pacing,
    /// Of the newest batch.
    timeout: Duration,

    /// The bytes of the replies that the oldest batch has had.
    received: usize,
    /// The number of the last reply of the last large transfer, or 0 if none is under way.
    large_end: u64,

    /// The keys of the unanswered writes. The first `entered` are in the write order as sent.
    keys: VecDeque<WrittenKey>,
    entered: usize,
    /// The numbers of the replies to the last write, and to the last whose caller may have left.
    writes_end: u64,
    pub(super) overdue_end: u64,
}

pub(super) struct PendingBatch {
    /// `None` once the caller has had its answer or has left.
    waiter: Option<usize>,
    /// The number of its last reply.
    end: u64,
    /// Where its bytes lie in the socket's stream.
    start: u64,
    pub(super) size: usize,
    pub(super) deadline: Instant,
    pub(super) on_stall: OnStall,
    pub(super) writes: bool,
}

impl Wire {
    /// One with no socket.
    pub(super) fn new(order: &Arc<WriteOrder>, abandoned: &Arc<Abandoned>) -> Self {
        Self {
            socket: Id(0),
            run: Id(0),
            remote: None,
            readonly: None,
            order: order.clone(),
            abandoned: abandoned.clone(),
            abandoned_seen: 0,
            kills: VecDeque::new(),
            output: Output::default(),
            appended: 0,
            asked: 0,
            taken: 0,
            answered: 0,
            pending: VecDeque::new(),
            charged: 0,
            earliest: None,
            pacing: Pacing::default(),
            timeout: Duration::ZERO,
            received: 0,
            large_end: 0,
            keys: VecDeque::new(),
            entered: 0,
            writes_end: 0,
            overdue_end: 0,
        }
    }

    pub(super) fn open(&mut self, hello: &ServerHello) {
        (self.socket, self.run, self.readonly) = (hello.socket, hello.run_id(), hello.readonly);
        self.pacing = Pacing::new(hello.round_trip);
        let can_be_killed = hello.run_id() != hello.socket && !hello.fragile;
        self.remote = (hello.client_id.filter(|_| can_be_killed))
            .map(|client_id| RemoteSocket { process: hello.run_id(), client_id });
    }

    /// Leaves one with no socket in its place.
    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(&self.order, &self.abandoned);
        mem::replace(self, empty)
    }

    #[inline]
    pub(super) fn order(&self) -> &Arc<WriteOrder> {
        &self.order
    }

    /// Batches that await their replies.
    #[inline]
    pub(super) fn load(&self) -> usize {
        self.pending.len()
    }

    /// Commands that do.
    pub(super) fn in_flight(&self) -> u64 {
        self.asked - self.answered
    }

    pub(super) fn oldest(&self) -> Option<&PendingBatch> {
        self.pending.front()
    }

    /// Gives the state that `waiter` is then in.
    #[inline]
    pub(super) fn append(
        &mut self,
        waiter: usize,
        options: &SendOptions,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> WaiterState {
        if self.abandoned.newest() != self.abandoned_seen && !options.alone {
            self.kill_abandoned(options);
        }
        // In READONLY mode a primary that has become a replica, perhaps an empty one, would go on
        // answering reads instead of redirecting them.
        if let Some(readonly) = &mut self.readonly
            && options.primary_only == Some(*readonly)
        {
            *readonly = !*readonly;
            let switch = Args::of([if *readonly { "READONLY" } else { "READWRITE" }]);
            self.append_own(&switch, options);
        }
        self.append_for(Some(waiter), options, fill);
        if self.earliest.is_none_or(|earliest| options.deadline < earliest) {
            self.earliest = Some(options.deadline);
        }
        if options.is_large {
            self.large_end = self.asked;
        }
        if options.routing == Routing::Asked {
            self.enter_writes();
        }
        WaiterState::Sent { socket: self.socket, writes: self.writes_end == self.asked }
    }

    #[cold]
    fn kill_abandoned(&mut self, options: &SendOptions) {
        for socket in self.abandoned.since(&mut self.abandoned_seen, self.run) {
            self.append_own(&socket.kill_command(), options);
            self.kills.push_back((self.asked, socket));
        }
    }

    /// Adds a command that nobody waits for.
    #[cold]
    pub(super) fn append_own(&mut self, command: &Args, options: &SendOptions) {
        self.append_for(None, options, |batch| batch.push(command));
    }

    #[inline]
    fn append_for(
        &mut self,
        waiter: Option<usize>,
        options: &SendOptions,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) {
        let before = self.output.len();
        let mut batch = BatchWriter {
            output: &mut self.output,
            first: None,
            keys: &mut self.keys,
            sequence: options.sequence.unwrap_or_default(),
            reply: self.asked,
            writes: false,
        };
        fill(&mut batch);
        let BatchWriter { reply: end, writes, .. } = batch;
        let (start, size) = (self.appended, self.output.len() - before);
        let &SendOptions { deadline, on_stall, timeout, .. } = options;
        self.pending.push_back(PendingBatch {
            waiter,
            end,
            start,
            size,
            deadline,
            on_stall,
            writes,
        });
        (self.asked, self.timeout) = (end, timeout);
        self.appended += size as u64;
        self.charged += size + OVERHEAD;
        if writes {
            self.writes_end = end;
        }
    }

    #[inline]
    pub(super) fn has_output(&self) -> bool {
        self.asked > self.taken
    }

    /// Trades the queued bytes for an empty buffer, and says how many commands they hold.
    #[inline]
    pub(super) fn take_output(&mut self, empty: &mut Output, now: Instant) -> usize {
        mem::swap(&mut self.output, empty);
        self.pacing.sent(now, self.asked, self.answered, self.timeout);
        (self.asked - mem::replace(&mut self.taken, self.asked)) as usize
    }

    /// Gives a reply to the oldest batch. A reply that no written command asked for comes back.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        frame: Bytes,
        written: u64,
        waiters: &mut Waiters,
        callers: &mut Vec<Waker>,
    ) -> Result<(), Bytes> {
        let Some(oldest) = self.pending.front().filter(|oldest| oldest.start < written) else {
            return Err(frame);
        };
        let (key, end, size) = (oldest.waiter, oldest.end, oldest.size);
        (self.answered, self.received) = (self.answered + 1, self.received + frame.len());
        let mut waiter = key
            .map(|key| waiters.get(key))
            .filter(|it| matches!(it.state, WaiterState::Sent { .. }));
        while self.keys.front().is_some_and(|key| key.reply == self.answered) {
            if self.entered > 0 || matches!(frame.first(), Some(b'-' | b'!')) {
                self.settle_key(&frame, waiter.as_deref_mut());
            }
            self.keys.pop_front();
        }
        if let Some(Waiter { answer, .. }) = waiter {
            if end > self.answered && answer.frames.is_empty() {
                answer.frames.reserve_exact((end - self.answered) as usize + 1);
            }
            answer.frames.push(frame);
            answer.run = Some(self.run);
        } else if let Some(&(_, socket)) = self.kills.front().filter(|it| it.0 == self.answered) {
            self.kills.pop_front();
            self.abandoned.settle(socket, &frame);
        }
        if end == self.answered {
            if mem::take(&mut self.received) >= LARGE_TRANSFER {
                self.large_end = self.large_end.max(end);
            }
            self.charged -= size + OVERHEAD;
            self.pending.pop_front();
            key.into_iter().for_each(|key| waiters.answer(key, None, callers));
        }
        Ok(())
    }

    /// Tells the write order that the oldest write got `reply`.
    #[cold]
    fn settle_key(&mut self, reply: &Bytes, waiter: Option<&mut Waiter>) {
        let (write @ (key, sequence), error) = (self.keys[0].write, resp::error_text(reply));
        if let Some(waiter) = waiter.filter(|_| error.is_some_and(may_be_sent_again)) {
            // It has to learn what becomes of the writes behind it.
            self.enter_writes();
            Hold::merge(&mut waiter.answer.hold, self.order.hold(sequence, [key]));
        }
        if self.entered > 0 {
            self.entered -= 1;
            self.order.remove_sent(write, error.is_none());
        }
    }

    /// Enters the unanswered writes in the write order, since later ones may go another way.
    pub(super) fn enter_writes(&mut self) {
        if self.entered < self.keys.len() {
            self.order.add_sent(self.keys.range(self.entered..).map(|it| it.write), self.socket);
            self.entered = self.keys.len();
        }
    }

    pub(super) fn key_writes(
        &self,
    ) -> impl DoubleEndedIterator<Item = KeyWrite> + ExactSizeIterator {
        self.keys.iter().map(|it| it.write)
    }

    /// Notes that the next reply has been seen to have at least so many `bytes`.
    #[inline]
    pub(super) fn note_unfinished_reply(&mut self, bytes: usize) {
        if self.received + bytes >= LARGE_TRANSFER {
            self.large_end = self.large_end.max(self.pending.front().map_or(0, |it| it.end));
        }
    }

    #[inline]
    pub(super) fn has_large_transfer(&self) -> bool {
        self.large_end > 0
    }

    /// Ends a round of deliveries. Returns the latency of a flight, if they completed one.
    #[inline]
    pub(super) fn delivered(&mut self, now: Instant) -> Option<Duration> {
        for end in [&mut self.overdue_end, &mut self.large_end] {
            if *end <= self.answered {
                *end = 0;
            }
        }
        self.pacing.answered(now, self.answered)
    }

    #[inline]
    pub(super) fn has_answered(&self, reply: u64) -> bool {
        self.answered >= reply
    }

    /// Notes that the caller of a write has left without its answer.
    pub(super) fn note_departure(&mut self) {
        if !self.has_answered(self.writes_end) {
            self.overdue_end = self.writes_end;
        }
    }

    /// Has the server told to close the socket, if a write on it could still run.
    pub(super) fn give_up(&mut self) {
        if !self.has_answered(self.writes_end) {
            self.remote.take().into_iter().for_each(|remote| self.abandoned.add(remote));
        }
    }

    /// Answers the batches for which `why` gives a reason. Their replies will be read and dropped.
    pub(super) fn release(
        &mut self,
        waiters: &mut Waiters,
        callers: &mut Vec<Waker>,
        mut why: impl FnMut(&PendingBatch) -> Option<BatchError>,
    ) {
        for pending in self.pending.iter_mut().filter(|pending| pending.waiter.is_some()) {
            if let Some((error, key)) = why(pending).zip(pending.waiter) {
                pending.waiter = None;
                waiters.answer(key, Some(error), callers);
            }
        }
        self.earliest = self.awaited(waiters).map(|pending| pending.deadline).min();
    }

    /// Answers the batches whose deadline has passed.
    pub(super) fn expire(&mut self, now: Instant, waiters: &mut Waiters, callers: &mut Vec<Waker>) {
        if self.earliest.is_some_and(|earliest| earliest <= now) {
            let mut any = false;
            self.release(waiters, callers, |pending| {
                any |= pending.writes && pending.deadline <= now;
                (pending.deadline <= now).then_some(BatchError::Expired)
            });
            if any {
                self.note_departure();
            }
        }
    }

    /// Answers `waiter` as expired, if its batch is here.
    pub(super) fn expire_one(&mut self, waiter: usize, waiters: &mut Waiters) {
        let own = self.pending.iter().find(|pending| pending.waiter == Some(waiter));
        if let Some(&PendingBatch { writes, .. }) = own {
            let expired =
                |it: &PendingBatch| (it.waiter == Some(waiter)).then_some(BatchError::Expired);
            self.release(waiters, &mut Vec::new(), expired);
            if writes {
                self.note_departure();
            }
        }
    }

    /// The batches whose callers are still waiting.
    pub(super) fn awaited<'a>(
        &'a self,
        waiters: &'a Waiters,
    ) -> impl Iterator<Item = &'a PendingBatch> {
        self.pending.iter().filter(|pending| pending.waiter.is_some_and(|key| waiters.is_sent(key)))
    }

    /// Whether the server still lacks part of the oldest batch after `written` bytes.
    pub(super) fn oldest_is_unwritten(&self, written: u64) -> bool {
        self.pending.front().is_some_and(|oldest| oldest.start + oldest.size as u64 > written)
    }

    /// Answers everybody after the socket took `written` bytes and went.
    pub(super) fn close(
        mut self,
        cause: &Error,
        written: u64,
        waiters: &mut Waiters,
        callers: &mut Vec<Waker>,
    ) {
        self.give_up();
        let mut keys = self.keys.iter().peekable();
        for pending in &self.pending {
            while let Some(key) = keys.next_if(|key| key.reply <= pending.end) {
                if let Some(waiter) = pending.waiter.filter(|&waiter| waiters.is_sent(waiter)) {
                    let (key, sequence) = key.write;
                    Hold::merge(
                        &mut waiters.get(waiter).answer.hold,
                        self.order.hold(sequence, [key]),
                    );
                }
            }
        }
        self.keys.range(..self.entered).for_each(|key| self.order.remove_sent(key.write, false));
        let oldest = self.pending.front().map(|oldest| oldest.start);
        self.release(waiters, callers, |pending| {
            let error = match pending.start {
                start if start >= written => BatchError::Unsent,
                start if Some(start) != oldest => BatchError::Lost,
                _ if cause.kind() == ErrorKind::Protocol => BatchError::Garbled,
                _ => BatchError::LostFirst,
            };
            Some(error(cause.clone()))
        });
    }

    pub(super) fn shrink_to(&mut self, kept: usize) {
        self.pending.shrink_to(kept);
        self.keys.shrink_to(kept);
    }
}
