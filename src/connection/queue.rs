//! What callers and the driver share under one lock: the connection's state, its outbox and its wire.
//!
//! While all is well the outbox is empty, and a batch is encoded straight onto the wire. Callers to
//! wake are collected in `callers`, to be woken outside the lock.

use std::task::Waker;

use tokio::time::Instant;

use super::batch::{BatchError, BatchWriter, Routing, SendOptions, SubmitError, stranger};
use super::dial::ServerHello;
use super::outbox::{Outbox, Place, UnsentBatch};
use super::waiters::{WaiterState, Waiters};
use super::wire::Wire;
use super::write_order::Sequence;
use crate::topology::{Id, Identity};
use crate::{Config, Error, ErrorKind};

/// Bytes that are taken for one write. What is taken can no longer be recalled.
pub(super) const WRITE_SIZE: usize = 128 << 10;

/// Bookkeeping for so many batches is kept however few there are.
pub(super) const KEPT: usize = 1024;

/// So many batches or writes are soon looked through.
pub(super) const FEW: usize = 64;

/// Entering more writes than this in the write order would hold up every caller for too long.
const MOST_ENTERED: usize = 1 << 16;

pub(crate) const NOT_ANSWERING: &str = "the server is not answering earlier commands";
const BLOCKED: &str = "an earlier write to its key is unanswered";
const DIALLING: &str = "still connecting";
const OVERLOADED: &str = "the server is too far behind to answer in time, so this was not sent";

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
    pub(super) logging_in: bool,
    pub(super) parked: bool,
    pub(super) failed_dials: u64,
    /// Present while the connection's task sleeps.
    pub(super) driver: Option<Waker>,
    /// Commands ever handed to the driver, and the idle PINGs among them.
    pub(super) flushed: u64,
    pub(super) pings: u64,
    pub(super) waiters: Waiters,
    pub(super) outbox: Outbox,
    pub(super) wire: Wire,
    /// Of the sockets that were replaced while callers still waited on them.
    pub(super) draining: Vec<Wire>,
    /// Routing tables older than this one give the server slots that it has lost.
    table_version: u32,
    /// The most that may be charged to the wire.
    cap: usize,
    fail_fast: bool,
    /// Later calls are likely to take another connection, so its writes are all in the write order.
    is_spare: bool,
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Connection, "the client closed the connection")
}

fn rerouted() -> BatchError {
    BatchError::Recalled(Error::new(ErrorKind::Connection, "the primary changed"))
}

impl Queue {
    pub(super) fn new(wire: Wire, cap: usize, is_spare: bool, config: &Config) -> Self {
        Self {
            state: ConnectionState::Unused,
            close_request: None,
            severed: false,
            rejected: false,
            stalled: false,
            logging_in: false,
            parked: false,
            failed_dials: 0,
            driver: None,
            flushed: 0,
            pings: 0,
            waiters: Waiters::default(),
            outbox: Outbox::default(),
            wire,
            draining: Vec::new(),
            table_version: 0,
            cap,
            fail_fast: config.fail_fast,
            is_spare,
        }
    }

    /// Whether the wire can take a batch for the server with this `identity`.
    #[inline]
    pub(super) fn admits(&self, identity: Identity) -> Result<(), SubmitError> {
        match &self.state {
            ConnectionState::Open(_) if self.stalled => Err(SubmitError::Stalled),
            ConnectionState::Open(hello) if !identity.is_met_by(hello.identity) => {
                Err(SubmitError::Stranger)
            }
            ConnectionState::Open(_) if self.close_request.is_some() || self.logging_in => {
                Err(SubmitError::Dialling)
            }
            ConnectionState::Open(_) if self.is_full() => Err(SubmitError::Full),
            ConnectionState::Open(_) => Ok(()),
            ConnectionState::Unused | ConnectionState::Dialling => Err(SubmitError::Dialling),
            ConnectionState::Down(cause) => Err(SubmitError::Down(cause.clone())),
            ConnectionState::Ended(_) => Err(SubmitError::Ended),
        }
    }

    /// Whether calls should be sent this way.
    pub(super) fn is_responsive(&self) -> bool {
        match self.state {
            ConnectionState::Open(_) if self.is_spare && self.close_request.is_some() => false,
            ConnectionState::Open(_) => !self.stalled,
            ConnectionState::Unused | ConnectionState::Dialling => !self.is_spare,
            ConnectionState::Down(_) | ConnectionState::Ended(_) => false,
        }
    }

    /// Whether a call's batch has no reason to wait in the outbox.
    #[inline]
    pub(super) fn lets_through(&self, options: &SendOptions) -> bool {
        self.outbox.is_empty()
            && !self.wire.pacing.is_on()
            && self.wire.output.len() < WRITE_SIZE
            && (options.sequence.is_none() || self.wire.order().is_empty())
            && !self.is_outdated(options)
            && self.admits(options.identity).is_ok()
    }

    #[inline]
    fn is_outdated(&self, options: &SendOptions) -> bool {
        matches!(options.routing, Routing::Primary { version, .. } if version < self.table_version)
    }

    /// The batch that crosses the cap is still taken, or a large one could wait for ever.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.wire.charged >= self.cap
    }

    #[inline]
    pub(super) fn load(&self) -> usize {
        self.wire.load() + self.outbox.len()
    }

    /// Those of its callers.
    pub(super) fn commands_sent(&self) -> u64 {
        self.flushed.saturating_sub(self.pings)
    }

    pub(super) fn wires(&self) -> impl Iterator<Item = &Wire> {
        self.draining.iter().chain([&self.wire])
    }

    /// Puts a batch on the wire, and gives its waiter.
    #[inline]
    pub(super) fn send(
        &mut self,
        options: &SendOptions,
        waker: Option<&Waker>,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> usize {
        let waiter = self.waiters.add(WaiterState::Left, waker);
        self.waiters.get(waiter).state = self.wire.append(waiter, options, fill);
        if self.is_spare {
            self.wire.enter_writes();
        }
        waiter
    }

    /// Puts a batch in the outbox, and gives its waiter.
    pub(super) fn defer(
        &mut self,
        sequence: Sequence,
        mut batch: Box<UnsentBatch>,
        waker: Option<&Waker>,
        callers: &mut Vec<Waker>,
    ) -> usize {
        let options = batch.options;
        let place = (sequence, self.waiters.add(WaiterState::InOutbox(sequence), waker));
        if self.is_spare {
            batch.hold_keys(self.wire.order());
        }
        self.outbox.insert(place, batch);
        let outdated = self.is_outdated(&options).then(rerouted);
        if let Some(why) = outdated.or_else(|| self.refusal(options.routing)) {
            self.hand_back(place, why, callers);
        }
        place.1
    }

    /// Why a batch should not wait, in the state that the connection is in.
    fn refusal(&self, routing: Routing) -> Option<BatchError> {
        if self.is_spare && !self.is_responsive() && !self.stalled {
            return Some(BatchError::Recalled(self.obstacle()));
        }
        let is_impatient = self.fail_fast || routing == Routing::Replica;
        let refuses = match &self.state {
            _ if self.close_request == Some(CloseRequest::Retire) => true,
            ConnectionState::Ended(_) => true,
            ConnectionState::Down(cause) => is_impatient || cause.is_misconfiguration(),
            ConnectionState::Open(_) => is_impatient && self.stalled,
            ConnectionState::Unused | ConnectionState::Dialling => false,
        };
        refuses.then(|| BatchError::Unsent(self.obstacle()))
    }

    /// What keeps the outbox from being sent.
    fn obstacle(&self) -> Error {
        let message = match &self.state {
            ConnectionState::Down(cause) | ConnectionState::Ended(cause) => return cause.clone(),
            _ if self.close_request == Some(CloseRequest::Retire) => return closed(),
            ConnectionState::Open(_) if self.stalled => NOT_ANSWERING,
            ConnectionState::Open(_) if self.close_request.is_some() || self.logging_in => DIALLING,
            ConnectionState::Open(_) if self.is_full() => {
                "too many bytes are queued for the server"
            }
            ConnectionState::Open(_) => OVERLOADED,
            ConnectionState::Unused | ConnectionState::Dialling => DIALLING,
        };
        Error::new(ErrorKind::Connection, message)
    }

    /// Hands back the batches that should not wait, after a change of state.
    pub(super) fn review_outbox(&mut self, callers: &mut Vec<Waker>) {
        if let Some(why) = self.refusal(Routing::Replica) {
            let all = self.refusal(Routing::Named).is_some();
            for place in self.outbox.places(|options| all || options.routing == Routing::Replica) {
                self.hand_back(place, why.clone(), callers);
            }
        }
    }

    /// Answers an unsent batch. Later writes to its keys wait until its caller has dealt with that.
    fn hand_back(&mut self, place @ (_, waiter): Place, why: BatchError, callers: &mut Vec<Waker>) {
        let Some(mut batch) = self.outbox.remove(place) else { return };
        if !matches!(why, BatchError::Shed(_)) {
            batch.hold_keys(self.wire.order());
            self.waiters.get(waiter).answer.hold = batch.hold.take();
        }
        self.waiters.answer(waiter, Some(why), callers);
    }

    /// Moves batches from the outbox to the wire, as far as the server is ready for them.
    pub(super) fn fill_wire(&mut self, now: Instant, callers: &mut Vec<Waker>) {
        while self.wire.output.len() < WRITE_SIZE
            && let Some((place, batch)) = self.outbox.first()
        {
            let (wire, options) = (&self.wire, batch.options);
            let why = match self.admits(options.identity) {
                Err(SubmitError::Stranger) => {
                    self.reject();
                    if self.is_spare {
                        BatchError::Recalled(stranger())
                    } else {
                        BatchError::Stranger
                    }
                }
                Err(_) => return,
                Ok(()) if options.deadline <= now => BatchError::Shed(self.obstacle()),
                Ok(()) if wire.pacing.sheds(now, options.deadline, options.timeout) => {
                    BatchError::Shed(Error::new(ErrorKind::Unavailable, OVERLOADED))
                }
                Ok(()) if wire.order().blocks(batch.key_writes(), wire.socket) => {
                    match self.is_spare {
                        true => BatchError::Recalled(Error::new(ErrorKind::Connection, BLOCKED)),
                        false => BatchError::OutOfTurn(wire.socket),
                    }
                }
                Ok(()) => {
                    let commands = wire.in_flight() + batch.commands;
                    if wire.load() > 0 && !wire.pacing.allows(now, commands, options.timeout) {
                        return;
                    }
                    let Some(mut batch) = self.outbox.remove(place) else { return };
                    self.waiters.get(place.1).state =
                        self.wire.append(place.1, &options, |writer| batch.move_into(writer));
                    // The writes that it kept waiting may be on another connection.
                    if batch.hold.is_some() {
                        self.wire.enter_writes();
                    }
                    continue;
                }
            };
            self.hand_back(place, why, callers);
        }
    }

    /// Enters all its writes in the write order, so that a later call may take another connection.
    /// Says whether it did, which it does not while calls are piling up or a write is overdue.
    pub(super) fn try_enter_writes(&mut self) -> bool {
        let is_calm = matches!(self.state, ConnectionState::Open(_))
            && self.outbox.len() <= FEW
            && self.wire.overdue_end == 0
            && self.wire.key_writes().len() + self.outbox.key_count() <= MOST_ENTERED;
        if is_calm {
            self.wire.enter_writes();
            self.outbox.hold_keys(self.wire.order());
        }
        is_calm
    }

    /// Has the socket closed because it leads to a stranger. The connection is then down until the
    /// next dial.
    pub(super) fn reject(&mut self) {
        self.rejected = true;
        self.close_request = self.close_request.max(Some(CloseRequest::Recycle));
        self.give_up_if_closing();
    }

    /// When the next call runs out of time.
    #[inline]
    pub(super) fn next_expiry(&self) -> Option<Instant> {
        match (self.wire.earliest, self.outbox.next_expiry()) {
            (Some(sent), Some((unsent, _))) => Some(sent.min(unsent)),
            (sent, unsent) => sent.or(unsent.map(|(at, _)| at)),
        }
    }

    /// Answers the calls that have run out of time.
    pub(super) fn expire(&mut self, now: Instant, callers: &mut Vec<Waker>) {
        self.wire.expire(now, &mut self.waiters, callers);
        self.give_up_if_closing();
        while let Some((at, place)) = self.outbox.next_expiry().filter(|(at, _)| *at <= now) {
            let is_early = self.outbox.get(place).is_some_and(|it| at < it.options.deadline);
            let why = if is_early { BatchError::Unsent } else { BatchError::Shed };
            self.hand_back(place, why(self.obstacle()), callers);
        }
    }

    /// Answers one call as out of time, for a caller that has a timer of its own.
    pub(super) fn expire_one(&mut self, waiter: usize, cause: Error) {
        if let WaiterState::InOutbox(sequence) = self.waiters.get(waiter).state {
            self.hand_back((sequence, waiter), BatchError::Shed(cause), &mut Vec::new());
        }
        for wire in self.draining.iter_mut().chain([&mut self.wire]) {
            wire.expire_one(waiter, &mut self.waiters);
        }
    }

    /// Hands back what was routed here for a slot that `has_moved` in this `version` of the routing
    /// table, and keeps later writes from overtaking those in flight.
    pub(super) fn recall(
        &mut self,
        version: u32,
        has_moved: &impl Fn(u16) -> bool,
        callers: &mut Vec<Waker>,
    ) {
        self.table_version = self.table_version.max(version);
        self.wire.enter_writes();
        let (why, is_misrouted) = (rerouted(), |options: &SendOptions| match options.routing {
            Routing::Primary { slot, .. } => slot.is_none_or(has_moved),
            _ => false,
        });
        for place in self.outbox.places(is_misrouted) {
            self.hand_back(place, why.clone(), callers);
        }
    }

    /// Notes that the caller of `waiter` has gone. What it leaves behind is to be dropped outside
    /// the lock.
    pub(super) fn abandon(&mut self, waiter: usize) -> impl Sized + use<> {
        let left = self.waiters.abandon(waiter);
        let unsent = match left.state {
            WaiterState::InOutbox(sequence) => self.outbox.remove((sequence, waiter)),
            WaiterState::Sent { socket, writes } => {
                let wires = self.draining.iter_mut().chain([&mut self.wire]);
                wires.filter(|wire| writes && wire.socket == socket).for_each(Wire::note_departure);
                self.give_up_if_closing();
                None
            }
            WaiterState::Answered | WaiterState::Left => None,
        };
        (left, unsent)
    }

    /// Frees the bookkeeping that a burst has left behind.
    pub(super) fn shrink(&mut self) {
        let kept = KEPT.max(self.waiters.len() * 4);
        if self.waiters.vacancies() > kept {
            self.waiters.shrink_to(kept);
            self.wire.shrink_to(kept);
        }
    }

    /// Whether a caller still waits for a reply on the socket.
    pub(super) fn is_awaited(&self) -> bool {
        self.wire.awaited(&self.waiters).next().is_some()
    }

    /// A caller's next command may be queued elsewhere before the driver has closed the socket.
    pub(super) fn give_up_if_closing(&mut self) {
        if self.close_request.is_some() && (self.severed || !self.is_awaited()) {
            self.wire.give_up();
        }
    }

    /// Answers everybody on the socket, which took `written` bytes and went.
    pub(super) fn close_wire(&mut self, cause: &Error, written: u64, callers: &mut Vec<Waker>) {
        self.take_wire().close(cause, written, &mut self.waiters, callers);
    }

    pub(super) fn take_wire(&mut self) -> Wire {
        (self.stalled, self.logging_in) = (false, false);
        self.wire.take()
    }

    /// Answers everybody on the replaced `socket`, or on all such.
    pub(super) fn close_draining(
        &mut self,
        socket: Option<Id>,
        cause: &Error,
        callers: &mut Vec<Waker>,
    ) {
        let is_meant = |wire: &mut Wire| socket.is_none_or(|socket| socket == wire.socket);
        for wire in self.draining.extract_if(.., is_meant) {
            wire.close(cause, u64::MAX, &mut self.waiters, callers);
        }
    }
}
