//! Reads one subscriber socket's frames into the state, a whole read under one lock.
//!
//! For each command the connection gets back exactly one frame as its reply, so its watchdog knows
//! when the server owes something.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;

use super::backpressure::Backpressure;
use super::hub::Hub;
use super::message_batch::{MessageBatchBuilder, Published};
use super::topic::{TopicKind, Verb};
use super::topic_state::ConnId;
use crate::connection::{Listener, ServerHello};
use crate::node::NodeRegistry;
use crate::{Error, Reader, resp};

pub(super) struct SocketListener {
    hub: Arc<Hub>,
    registry: Arc<dyn Listener>,
    conn: ConnId,
    /// The kind of this socket's channels. Dragonfly words a message as it was published, not as
    /// it was subscribed to.
    channels: TopicKind,
    backpressure: Mutex<Backpressure>,
}

enum Frame<'a> {
    Message(Published<'a>),
    Confirmation(Verb, TopicKind, &'a [u8]),
}

impl SocketListener {
    pub(super) fn new(hub: Arc<Hub>, registry: &NodeRegistry, conn: ConnId, sharded: bool) -> Self {
        let channels = if sharded { TopicKind::Shard } else { TopicKind::Channel };
        Self {
            hub,
            registry: registry.listener(),
            conn,
            channels,
            backpressure: Mutex::new(Backpressure::new()),
        }
    }

    #[inline]
    fn parse<'a>(&self, frame: &'a Bytes) -> Option<Frame<'a>> {
        let mut reader = Reader::new(frame);
        reader.array().ok()?;
        let mut next = || reader.bytes().ok();
        let (kind, pattern) = match next()? {
            b"message" | b"smessage" => (self.channels, &[][..]),
            b"pmessage" => (TopicKind::Pattern, next()?),
            word => {
                let (verb, kind) = match word {
                    b"subscribe" | b"ssubscribe" => (Verb::Subscribe, self.channels),
                    b"unsubscribe" | b"sunsubscribe" => (Verb::Unsubscribe, self.channels),
                    b"psubscribe" => (Verb::Subscribe, TopicKind::Pattern),
                    b"punsubscribe" => (Verb::Unsubscribe, TopicKind::Pattern),
                    _ => return None,
                };
                return Some(Frame::Confirmation(verb, kind, next().unwrap_or_default()));
            }
        };
        Some(Frame::Message(Published { kind, pattern, channel: next()?, payload: next()? }))
    }
}

impl Listener for SocketListener {
    fn opened(&self, _hello: &ServerHello) {
        self.hub.needs_reconcile.notify_one();
    }

    fn closed(&self, cause: Option<&Error>) {
        self.registry.closed(cause);
        self.backpressure.lock().resume();
        self.hub.edit(|state| state.disconnect(self.conn, cause));
    }

    fn stalled(&self) {
        self.registry.stalled();
    }

    fn sent(&self, commands: usize) {
        self.registry.sent(commands);
    }

    fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.backpressure.lock().poll(cx)
    }

    fn sift(&self, frames: &[Bytes], replies: &mut Vec<Bytes>) {
        let crowded = self.hub.edit(|state| {
            let mut builder = MessageBatchBuilder::default();
            for frame in frames {
                let parsed = self.parse(frame);
                if !matches!(&parsed, Some(Frame::Message(message)) if builder.fits(message)) {
                    state.publish(self.conn, &mut builder);
                }
                let is_reply = match parsed {
                    Some(Frame::Message(message)) => {
                        builder.push(message);
                        false
                    }
                    Some(Frame::Confirmation(verb, kind, name)) => {
                        state.confirm(self.conn, verb, kind, name)
                    }
                    None => match resp::error_text(frame) {
                        Some(text) => state.refuse(self.conn, text),
                        None => !resp::is_push(frame),
                    },
                };
                if is_reply {
                    replies.push(frame.clone());
                }
            }
            state.publish(self.conn, &mut builder);
            state.subscribers.hand_over()
        });
        self.backpressure.lock().read(frames.len(), frames.iter().map(Bytes::len).sum(), crowded);
    }
}
