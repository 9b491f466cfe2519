//! Where a job's unfinished units are. Those in flight are taken in the order of their replies.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use smallvec::SmallVec;

use super::batch::NodeBatch;
use crate::connection::{BatchReply, ReplyFuture};

#[derive(Default)]
pub(super) struct Progress {
    pub(super) unsent: VecDeque<usize>,
    pub(super) in_flight: InFlight,
    /// These have come back from a round without a result.
    pub(super) again: Vec<usize>,
}

#[derive(Default)]
pub(super) struct InFlight {
    /// Each with the number of commands that were sent ahead of its units.
    pub(super) awaited: SmallVec<[(NodeBatch, usize, ReplyFuture); 1]>,
    pub(super) answered: Vec<(NodeBatch, BatchReply)>,
}

impl InFlight {
    pub(super) fn add(&mut self, batch: NodeBatch, prelude: usize, reply: ReplyFuture) {
        self.awaited.push((batch, prelude, reply));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.answered.is_empty()
    }

    pub(super) fn batches(&mut self) -> impl Iterator<Item = &mut NodeBatch> {
        let answered = self.answered.iter_mut().map(|(batch, _)| batch);
        self.awaited.iter_mut().map(|(batch, ..)| batch).chain(answered)
    }

    pub(super) fn next(&mut self) -> impl Future<Output = Option<(NodeBatch, BatchReply)>> {
        poll_fn(|cx| {
            if !self.answered.is_empty() || self.awaited.is_empty() {
                return Poll::Ready(self.answered.pop());
            }
            let mut first = None;
            for place in (0..self.awaited.len()).rev() {
                if let Poll::Ready(reply) = Pin::new(&mut self.awaited[place].2).poll(cx) {
                    let (batch, prelude, _) = self.awaited.swap_remove(place);
                    let reply = batch.without_prelude(prelude, reply);
                    self.answered.extend(first.replace((batch, reply)));
                }
            }
            if first.is_some() { Poll::Ready(first) } else { Poll::Pending }
        })
    }
}
