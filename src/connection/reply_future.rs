//! A caller's claim on the answer to its batch. Dropping it is always safe.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::batch::BatchReply;
use super::shared::Shared;
use crate::Address;

pub(crate) struct ReplyFuture {
    connection: Arc<Shared>,
    waiter: Option<usize>,
}

impl ReplyFuture {
    #[inline]
    pub(super) fn new(connection: Arc<Shared>, waiter: usize) -> Self {
        Self { connection, waiter: Some(waiter) }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.connection.address
    }
}

impl Future for ReplyFuture {
    type Output = BatchReply;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<BatchReply> {
        let Some(waiter) = self.waiter else { return Poll::Pending };
        let Some(answer) = self.connection.queue.lock().claim(waiter, cx.waker()) else {
            return Poll::Pending;
        };
        self.waiter = None;
        Poll::Ready(answer)
    }
}

impl Drop for ReplyFuture {
    #[inline]
    fn drop(&mut self) {
        if let Some(waiter) = self.waiter {
            self.connection.abandon(waiter);
        }
    }
}
