//! The read buffer: bytes in, whole frames out. It never holds much more than it has received,
//! and lets go of a large reply's memory with the reply.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::resp::Scanner;
use crate::{Limits, Result};

/// A quiet connection's buffer, which doubles up to `MOST` while reads fill it.
const LEAST: usize = 4 << 10;
const MOST: usize = 128 << 10;

/// How much of an announced string is reserved on the server's word alone.
const ON_TRUST: usize = 2 << 20;

pub(super) struct ReadBuffer {
    buffer: BytesMut,
    scanner: Scanner,
    /// The size of the next buffer.
    step: usize,
}

impl ReadBuffer {
    pub(super) fn new(limits: Limits) -> Self {
        Self { buffer: BytesMut::new(), scanner: Scanner::new(limits), step: LEAST }
    }

    /// Reads once.
    pub(super) fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<()>> {
        self.make_room();
        let count = ready!(pin!(socket.read_buf(&mut self.buffer)).poll(cx))?;
        if count == 0 {
            return Poll::Ready(Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "closed by the server",
            )));
        }
        if count > self.step / 4 {
            self.step = (self.step * 2).min(MOST);
        }
        Poll::Ready(Ok(()))
    }

    fn make_room(&mut self) {
        let held = self.buffer.len();
        // Once the last frames have been dropped, the same memory is used again while it is warm.
        if held == 0 && self.buffer.try_reclaim(self.step) {
            return;
        }
        let room = self.buffer.capacity() - held;
        let missing = self.scanner.wanted().saturating_sub(held);
        if missing > room {
            let earned = ON_TRUST.max(held.saturating_mul(7));
            if missing <= earned || room < self.step {
                self.buffer.reserve(missing.min(earned) + LEAST);
            }
        } else if missing == 0 && room < self.step / 8 {
            self.buffer.reserve(self.step.max(held).max(held.min(ON_TRUST) * 3));
        }
    }

    /// The least size of the frame that has yet to be finished.
    #[inline]
    pub(super) fn unfinished(&self) -> usize {
        self.buffer.len().max(self.scanner.wanted())
    }

    /// Whether the last frame holds pushes, as EXEC's reply may on Redis 6 and 7.
    #[inline]
    pub(super) fn saw_embedded_push(&self) -> bool {
        self.scanner.saw_embedded_push()
    }

    #[inline]
    pub(super) fn next_frame(&mut self) -> Result<Option<Bytes>> {
        let Some(len) = self.scanner.scan(&self.buffer)? else { return Ok(None) };
        let frame = self.buffer.split_to(len).freeze();
        // Moving the rest is only worth it, and only linear, when it is the smaller part.
        if len > 2 * MOST && self.buffer.len() < len {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(frame))
    }
}
