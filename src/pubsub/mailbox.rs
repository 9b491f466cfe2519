//! One subscriber's buffer. Whatever is dropped from it is counted in a gap at the same place.
//!
//! It passes its limit by at most one read from each socket, and only until that socket's
//! `Backpressure` has seen the reader catch up or has given up on it.

use std::collections::VecDeque;
use std::mem::{discriminant, take};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Gap;
use super::message_batch::MessageBatch;
use crate::Error;

const MESSAGES: usize = 16_384;
const BYTES: usize = 16 << 20;

/// Room for more items than this is freed when the reader has caught up.
const KEPT: usize = 64;

pub(super) enum Item {
    Messages(MessageBatch),
    Gap(Gap),
    Error(Error),
}

pub(super) struct Mailbox {
    buffer: Mutex<Buffer>,
    /// Tells this subscriber's `subscribe` calls that one of their topics has an answer.
    pub(super) answered: Notify,
}

#[derive(Default)]
struct Buffer {
    items: VecDeque<Item>,
    messages: usize,
    bytes: usize,
    most_messages: usize,
    most_bytes: usize,
    /// No socket waits for this reader again until it has caught up.
    slow: bool,
    closed: bool,
    reader: Option<Waker>,
    /// The sockets that wait for room.
    sockets: Vec<Waker>,
}

impl Mailbox {
    pub(super) fn new() -> Self {
        let buffer = Buffer { most_messages: MESSAGES, most_bytes: BYTES, ..Buffer::default() };
        Self { buffer: Mutex::new(buffer), answered: Notify::new() }
    }

    pub(super) fn set_limits(&self, messages: usize, bytes: usize) {
        let mut buffer = self.buffer.lock();
        (buffer.most_messages, buffer.most_bytes) = (messages, bytes);
    }

    /// Adds `items`, and says whether their messages left it past its limit.
    pub(super) fn put(&self, items: impl IntoIterator<Item = Item>, wake: &mut Vec<Waker>) -> bool {
        let mut buffer = self.buffer.lock();
        let before = buffer.messages;
        items.into_iter().for_each(|item| buffer.push(item));
        wake.extend(buffer.reader.take());
        if buffer.slow {
            buffer.shed();
        }
        buffer.messages > before && buffer.is_over()
    }

    pub(super) fn poll_take(&self, reader: &Waker) -> Poll<Option<Item>> {
        let mut buffer = self.buffer.lock();
        let Some(item) = buffer.items.pop_front() else {
            if buffer.closed {
                return Poll::Ready(None);
            }
            buffer.items.shrink_to(KEPT);
            buffer.reader = Some(reader.clone());
            return Poll::Pending;
        };
        if let Item::Messages(batch) = &item {
            buffer.messages -= batch.len();
            buffer.bytes -= batch.size();
        }
        buffer.slow &= !buffer.items.is_empty();
        if !buffer.sockets.is_empty() && !buffer.is_over() {
            let sockets = take(&mut buffer.sockets);
            drop(buffer);
            sockets.into_iter().for_each(Waker::wake);
        }
        Poll::Ready(Some(item))
    }

    /// Ready once it is within its limit, or nobody reads it any more.
    pub(super) fn poll_room(&self, socket: &Waker) -> Poll<()> {
        let mut buffer = self.buffer.lock();
        if buffer.closed || !buffer.is_over() {
            return Poll::Ready(());
        }
        if !buffer.sockets.iter().any(|known| known.will_wake(socket)) {
            buffer.sockets.push(socket.clone());
        }
        Poll::Pending
    }

    /// Drops what is past the limit, now and whenever more arrives before the reader catches up.
    pub(super) fn give_up_on_reader(&self) {
        let mut buffer = self.buffer.lock();
        buffer.slow |= buffer.is_over();
        buffer.shed();
    }

    /// Ends the stream after what it holds.
    pub(super) fn close(&self, wake: &mut Vec<Waker>) {
        let mut buffer = self.buffer.lock();
        buffer.closed = true;
        wake.extend(buffer.reader.take());
        wake.append(&mut buffer.sockets);
    }

    /// Frees what a dropped stream left unread, since a handle may keep the mailbox.
    pub(super) fn discard(&self) {
        let mut buffer = self.buffer.lock();
        (buffer.items, buffer.messages, buffer.bytes) = Default::default();
    }
}

impl Buffer {
    /// The newest message always stays, or a large one could never be received.
    fn is_over(&self) -> bool {
        self.messages > 1 && (self.messages > self.most_messages || self.bytes > self.most_bytes)
    }

    fn push(&mut self, mut item: Item) {
        if let Item::Messages(batch) = &item {
            self.messages += batch.len();
            self.bytes += batch.size();
        } else {
            // Between two messages there is one gap and one error at most.
            let mut notices =
                self.items.iter().rev().take_while(|old| !matches!(old, Item::Messages(_)));
            let twin = notices.position(|old| discriminant(old) == discriminant(&item));
            let twin = twin.and_then(|back| self.items.remove(self.items.len() - 1 - back));
            item = match (twin, item) {
                (Some(Item::Gap(earlier)), Item::Gap(gap)) => Item::Gap(gap.after(Some(earlier))),
                (_, item) => item,
            };
        }
        self.items.push_back(item);
    }

    fn shed(&mut self) {
        let (mut gap, mut error) = (None, None);
        while self.is_over() {
            match self.items.pop_front() {
                Some(Item::Messages(mut batch)) => {
                    let len = batch.len();
                    while self.is_over() && batch.len() > 0 {
                        let size = batch.size();
                        batch.pop();
                        self.bytes -= size - batch.size();
                        self.messages -= 1;
                    }
                    gap = Some(Gap::lagged((len - batch.len()) as u64).after(gap));
                    if batch.len() > 0 {
                        self.items.push_front(Item::Messages(batch));
                    }
                }
                Some(Item::Gap(next)) => gap = Some(next.after(gap)),
                Some(Item::Error(next)) => error = Some(next),
                None => break,
            }
        }
        for notice in [gap.map(Item::Gap), error.map(Item::Error)].into_iter().flatten() {
            self.items.push_front(notice);
        }
    }
}
