//! The callers who wait on a connection, each with what has come for it so far.

use std::task::Waker;

use slab::Slab;

use super::batch::{BatchError, BatchReply};
use super::write_order::Sequence;

#[derive(Default)]
pub(super) struct Waiters(Slab<Waiter>);

pub(super) struct Waiter {
    pub(super) state: WaiterState,
    waker: Option<Waker>,
    pub(super) answer: BatchReply,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaiterState {
    InOutbox(Sequence),
    Sent,
    Answered,
    /// The caller has left, and its batch is still in flight.
    Abandoned,
}

impl Waiters {
    #[inline]
    pub(super) fn add(&mut self, state: WaiterState, waker: Option<&Waker>) -> usize {
        self.0.insert(Waiter { state, waker: waker.cloned(), answer: BatchReply::default() })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn get(&mut self, key: usize) -> &mut Waiter {
        &mut self.0[key]
    }

    pub(super) fn is_sent(&self, key: usize) -> bool {
        self.0[key].state == WaiterState::Sent
    }

    /// Completes the answer. The caller is added to `callers`, to be woken outside the lock.
    #[inline]
    pub(super) fn answer(
        &mut self,
        key: usize,
        error: Option<BatchError>,
        callers: &mut Vec<Waker>,
    ) {
        let waiter = &mut self.0[key];
        if waiter.state == WaiterState::Abandoned {
            self.0.remove(key);
        } else {
            waiter.state = WaiterState::Answered;
            waiter.answer.error = error;
            callers.extend(waiter.waker.take());
        }
    }

    #[inline]
    pub(super) fn claim(&mut self, key: usize, waker: &Waker) -> Option<BatchReply> {
        let waiter = &mut self.0[key];
        if waiter.state == WaiterState::Answered {
            return Some(self.0.remove(key).answer);
        }
        if !waiter.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            waiter.waker = Some(waker.clone());
        }
        None
    }

    /// Takes the caller's part out, and leaves a stand-in while its batch is in flight.
    pub(super) fn abandon(&mut self, key: usize) -> Waiter {
        if !self.is_sent(key) {
            return self.0.remove(key);
        }
        let (state, answer) = (WaiterState::Abandoned, BatchReply::default());
        std::mem::replace(&mut self.0[key], Waiter { state, waker: None, answer })
    }

    pub(super) fn shrink_to(&mut self, kept: usize) {
        if self.0.capacity() > kept {
            self.0.shrink_to_fit();
        }
    }
}
