//! The callers who wait on a connection, each with what has come for it so far.

use std::mem;
use std::task::Waker;

use bytes::Bytes;

use super::batch::{BatchError, BatchReply};
use super::write_order::Sequence;
use crate::topology::Id;

/// Unlike in a slab, a vacant place keeps its empty waiter, which spares each call two moves of one.
#[derive(Default)]
pub(super) struct Waiters {
    places: Vec<Waiter>,
    /// The vacant places before `kept`, which are used first, and the others.
    vacant: [Vec<usize>; 2],
    kept: usize,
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
    Sent {
        socket: Id,
        writes: bool,
    },
    Answered,
    /// The caller has left. The place is vacant, or will be once its batch is no longer in flight.
    #[default]
    Left,
}

impl Waiters {
    #[inline(always)]
    pub(super) fn add(&mut self, state: WaiterState, waker: Option<&Waker>) -> usize {
        let key = self.vacant.iter_mut().find_map(Vec::pop).unwrap_or_else(|| {
            self.places.push(Waiter::default());
            self.places.len() - 1
        });
        let waiter = &mut self.places[key];
        (waiter.state, waiter.waker) = (state, waker.cloned());
        key
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.places.len() - self.vacancies()
    }

    #[inline]
    pub(super) fn get(&mut self, key: usize) -> &mut Waiter {
        &mut self.places[key]
    }

    pub(super) fn is_sent(&self, key: usize) -> bool {
        matches!(self.places[key].state, WaiterState::Sent { .. })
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
            return self.vacate(key);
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
        let frame = answer.frames.pop();
        self.vacate(key);
        frame
    }

    #[inline]
    pub(super) fn claim(&mut self, key: usize, waker: &Waker) -> Option<BatchReply> {
        let waiter = &mut self.places[key];
        if waiter.state == WaiterState::Answered {
            waiter.state = WaiterState::Left;
            let answer = mem::take(&mut waiter.answer);
            self.vacate(key);
            return Some(answer);
        }
        if !waiter.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            waiter.waker = Some(waker.clone());
        }
        None
    }

    /// Takes the caller's part out.
    pub(super) fn abandon(&mut self, key: usize) -> Waiter {
        if !self.is_sent(key) {
            self.vacate(key);
        }
        mem::take(&mut self.places[key])
    }

    #[inline]
    fn vacate(&mut self, key: usize) {
        self.vacant[usize::from(key >= self.kept)].push(key);
    }

    #[inline]
    pub(super) fn vacancies(&self) -> usize {
        self.vacant[0].len() + self.vacant[1].len()
    }

    /// Frees the vacant places after the last that is taken. Those after the first `kept` are
    /// avoided from now on, so that the next call can free them.
    pub(super) fn shrink_to(&mut self, kept: usize) {
        let mut vacant = mem::take(&mut self.vacant).concat();
        vacant.sort_unstable();
        while vacant.pop_if(|last| *last + 1 == self.places.len()).is_some() {
            self.places.pop();
        }
        self.places.shrink_to_fit();
        self.kept = kept;
        vacant.into_iter().for_each(|key| self.vacate(key));
    }
}
