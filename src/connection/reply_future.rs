//! A caller's claim on the answer to its batch. Dropping it is always safe.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::time::Sleep;

use super::batch::BatchReply;
use super::shared::Shared;
use crate::{Address, Error, ErrorKind};

pub(crate) struct ReplyFuture {
    connection: Arc<Shared>,
    /// Narrow, since every call's future holds one and is moved several times.
    waiter: Option<u32>,
    /// The deadline, for a caller on another runtime than the connection's, which may not be running.
    pub(super) timer: Option<Pin<Box<Sleep>>>,
}

impl ReplyFuture {
    #[inline]
    pub(super) fn new(connection: Arc<Shared>, waiter: usize) -> Self {
        Self { connection, waiter: Some(waiter as u32), timer: None }
    }

    #[inline]
    fn waiter(&self) -> Option<usize> {
        self.waiter.map(|key| key as usize)
    }

    pub(crate) fn address(&self) -> &Address {
        &self.connection.address
    }

    /// The reply to a lone command, if it has come and `is_enough`. Otherwise poll for the rest.
    #[inline]
    pub(crate) fn take_frame(&mut self, is_enough: impl FnOnce(&Bytes) -> bool) -> Option<Bytes> {
        let frame = self.connection.queue.lock().waiters.claim_frame(self.waiter()?, is_enough)?;
        self.waiter = None;
        Some(frame)
    }

    #[cold]
    fn poll_timer(&mut self, cx: &mut Context<'_>, waiter: usize) {
        if self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
            let message =
                "it was not sent; is the runtime that the client was made on still running?";
            let cause = Error::new(ErrorKind::Connection, message);
            self.connection.edit(|queue, _| queue.expire_one(waiter, cause));
        }
    }
}

impl Future for ReplyFuture {
    type Output = BatchReply;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<BatchReply> {
        let Some(waiter) = self.waiter() else { return Poll::Pending };
        if self.timer.is_some() {
            self.poll_timer(cx, waiter);
        }
        let Some(answer) = self.connection.queue.lock().waiters.claim(waiter, cx.waker()) else {
            return Poll::Pending;
        };
        self.waiter = None;
        Poll::Ready(answer)
    }
}

impl Drop for ReplyFuture {
    #[inline]
    fn drop(&mut self) {
        if let Some(waiter) = self.waiter() {
            self.connection.abandon(waiter);
        }
    }
}
