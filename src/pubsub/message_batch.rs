//! Consecutive messages of one topic, copied into one allocation that all its subscribers share.
//!
//! A batch holds nothing but its own messages, so counting its bytes counts the memory it keeps.

use bytes::{Buf, BufMut, Bytes};

use super::event::Message;
use super::topic::TopicKind;

/// The most bytes in a batch of several messages, and so the most that one kept message holds on to.
const MOST: usize = 16 << 10;

/// Before each message: whether it has a pattern, and the lengths of its three parts.
const HEADER: usize = 1 + 3 * size_of::<u64>();

/// A message as it lies in the socket's buffer.
#[derive(Clone, Copy)]
pub(super) struct Published<'a> {
    pub(super) kind: TopicKind,
    /// Empty unless `kind` is a pattern.
    pub(super) pattern: &'a [u8],
    pub(super) channel: &'a [u8],
    pub(super) payload: &'a [u8],
}

impl<'a> Published<'a> {
    /// The name that was subscribed to.
    #[inline]
    pub(super) fn name(&self) -> &'a [u8] {
        if self.kind == TopicKind::Pattern { self.pattern } else { self.channel }
    }

    #[inline]
    fn size(&self) -> usize {
        HEADER + self.pattern.len() + self.channel.len() + self.payload.len()
    }
}

/// Messages that are to become a batch.
#[derive(Default)]
pub(super) struct MessageBatchBuilder<'a> {
    messages: Vec<Published<'a>>,
    size: usize,
}

impl<'a> MessageBatchBuilder<'a> {
    #[inline]
    pub(super) fn first(&self) -> Option<&Published<'a>> {
        self.messages.first()
    }

    #[inline]
    pub(super) fn fits(&self, next: &Published<'_>) -> bool {
        self.first().is_none_or(|first| {
            first.kind == next.kind
                && first.name() == next.name()
                && self.size + next.size() <= MOST
        })
    }

    #[inline]
    pub(super) fn push(&mut self, message: Published<'a>) {
        self.size += message.size();
        self.messages.push(message);
    }

    pub(super) fn build(&self) -> MessageBatch {
        let mut records = Vec::with_capacity(self.size);
        for Published { kind, pattern, channel, payload } in &self.messages {
            let mut header = [0; HEADER];
            let mut fields = &mut header[..];
            fields.put_u8((*kind == TopicKind::Pattern).into());
            [pattern, channel, payload]
                .iter()
                .for_each(|part| fields.put_u64_ne(part.len() as u64));
            records.extend_from_slice(&header);
            [pattern, channel, payload].iter().for_each(|part| records.extend_from_slice(part));
        }
        MessageBatch { records: records.into(), len: self.messages.len() }
    }

    pub(super) fn clear(&mut self) {
        self.messages.clear();
        self.size = 0;
    }
}

#[derive(Clone, Default)]
pub(super) struct MessageBatch {
    records: Bytes,
    len: usize,
}

impl MessageBatch {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn size(&self) -> usize {
        self.records.len()
    }

    /// Takes the oldest message.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Message> {
        let mut header = &self.records.first_chunk::<HEADER>()?[..];
        let matched = header.get_u8() != 0;
        let channel_at = header.get_u64_ne() as usize;
        let payload_at = channel_at + header.get_u64_ne() as usize;
        let end = payload_at + header.get_u64_ne() as usize;
        self.records.advance(HEADER);
        self.len -= 1;
        let bytes = if self.len == 0 {
            std::mem::take(&mut self.records)
        } else {
            self.records.split_to(end)
        };
        Some(Message { bytes, matched, channel_at, payload_at })
    }
}
