//! The callers who wait on a connection, each with what has come for it so far.

use std::mem;
use std::task::Waker;

use bytes::Bytes;

use super::batch::{BatchError, BatchReply};
use super::write_order::Sequence;

/// Unlike in a slab, a vacant place keeps its empty waiter, which spares each call two moves of one.
#[derive(Default)]
pub(super) struct Waiters {
    places: Vec<Waiter>,
    vacant: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Waiter {
    pub(super) state: WaiterState,
    waker: Option<Waker>,
    pub(super) answer: BatchReply,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum WaiterState {
    InOutbox(Sequence),
    Sent,
    Answered,
    /// The caller has left. The place is vacant, or will be once its batch is no longer in flight.
    #[default]
    Left,
}

impl Waiters {
    #[inline]
    pub(super) fn add(&mut self, state: WaiterState, waker: Option<&Waker>) -> usize {
        let key = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(Waiter::default());
            self.places.len() - 1
        });
        let waiter = &mut self.places[key];
        (waiter.state, waiter.waker) = (state, waker.cloned());
        key
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    #[inline]
    pub(super) fn get(&mut self, key: usize) -> &mut Waiter {
        &mut self.places[key]
    }

    pub(super) fn is_sent(&self, key: usize) -> bool {
        self.places[key].state == WaiterState::Sent
    }

    /// Completes the answer. The caller is added to `callers`, to be woken outside the lock.
    #[inline]
    pub(super) fn answer(
        &mut self,
        key: usize,
        error: Option<BatchError>,
        callers: &mut Vec<Waker>,
    ) {
        let waiter = &mut self.places[key];
        if waiter.state == WaiterState::Left {
            return self.vacant.push(key);
        }
        waiter.state = WaiterState::Answered;
        if error.is_some() {
            waiter.answer.error = error;
        }
        if let Some(waker) = waiter.waker.take() {
            callers.push(waker);
        }
    }

    /// Takes the reply to a lone command if it has come and `is_enough`, and else leaves all as it is.
    #[inline]
    pub(super) fn claim_frame(
        &mut self,
        key: usize,
        is_enough: impl FnOnce(&Bytes) -> bool,
    ) -> Option<Bytes> {
        let Waiter { state, answer, .. } = &mut self.places[key];
        if *state != WaiterState::Answered || !answer.frames.first().is_some_and(is_enough) {
            return None;
        }
        (*state, answer.run) = (WaiterState::Left, None);
        self.vacant.push(key);
        answer.frames.pop()
    }

    #[inline]
    pub(super) fn claim(&mut self, key: usize, waker: &Waker) -> Option<BatchReply> {
        let waiter = &mut self.places[key];
        if waiter.state == WaiterState::Answered {
            waiter.state = WaiterState::Left;
            self.vacant.push(key);
            return Some(mem::take(&mut waiter.answer));
        }
        if !waiter.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            waiter.waker = Some(waker.clone());
        }
        None
    }

    /// Takes the caller's part out.
    pub(super) fn abandon(&mut self, key: usize) -> Waiter {
        if !self.is_sent(key) {
            self.vacant.push(key);
        }
        mem::take(&mut self.places[key])
    }

    /// Frees the vacant places after the last that is taken, if there are more than `kept`.
    pub(super) fn shrink_to(&mut self, kept: usize) {
        if self.vacant.len() > kept {
            self.vacant.sort_unstable();
            while self.vacant.pop_if(|last| *last + 1 == self.places.len()).is_some() {
                self.places.pop();
            }
            self.places.shrink_to_fit();
            self.vacant.shrink_to_fit();
        }
    }
}
