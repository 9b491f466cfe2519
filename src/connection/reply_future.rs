//! A caller's claim on the answer to its batch. Dropping it is always safe.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use super::{BatchReply, handle::Shared};
use crate::Address;

pub(crate) struct ReplyFuture {
    connection: Arc<Shared>,
    slot: Option<usize>,
}

impl ReplyFuture {
    #[inline]
    pub(super) fn new(connection: Arc<Shared>, slot: usize) -> Self {
        Self { connection, slot: Some(slot) }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.connection.address
    }
}

impl Future for ReplyFuture {
    type Output = BatchReply;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<BatchReply> {
        let Some(slot) = self.slot else { return Poll::Pending };
        let Some(answer) = self.connection.queue.lock().claim(slot, cx.waker()) else {
            return Poll::Pending;
        };
        self.slot = None;
        Poll::Ready(answer)
    }
}

impl Drop for ReplyFuture {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.connection.abandon(slot);
        }
    }
}

impl Shared {
    #[cold]
    fn abandon(&self, slot: usize) {
        let mut queue = self.queue.lock();
        queue.abandon(slot);
        self.overdue.fetch_or(queue.note_departure(), Relaxed);
        // A connection that is draining may have been waiting for this caller alone.
        let driver = if queue.order.is_some() { queue.driver.take() } else { None };
        drop(queue);
        if let Some(driver) = driver {
            driver.wake();
        }
    }
}
