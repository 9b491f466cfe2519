//! Tells a reader that is slow from one that has not had its turn yet.
//!
//! A socket can be read faster than any task takes messages, so after overfilling a mailbox it
//! waits for the reader. All its waiting comes out of one allowance, which is what keeps slow
//! readers, however many, from holding up the others.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::mailbox::Mailbox;

/// The longest wait: more than a busy scheduler's delay, less than a stall.
const ALLOWANCE: Duration = Duration::from_millis(100);

/// What reading earns. A reader that takes 200,000 frames and 200 MB a second is always waited for.
const NANOS_PER_FRAME: u64 = 5_000;
const NANOS_PER_BYTE: u64 = 5;

/// One part in this many of the time between waits is earned too.
const SHARE: u32 = 20;

pub(super) struct Backpressure {
    crowded: Vec<Arc<Mailbox>>,
    allowance: Duration,
    resumed: Instant,
    wait: Option<Pin<Box<Sleep>>>,
}

impl Backpressure {
    pub(super) fn new() -> Self {
        Self { crowded: Vec::new(), allowance: ALLOWANCE, resumed: Instant::now(), wait: None }
    }

    /// Notes a read, and the mailboxes that it overfilled.
    pub(super) fn read(&mut self, frames: usize, bytes: usize, crowded: Vec<Arc<Mailbox>>) {
        self.earn(Duration::from_nanos(
            frames as u64 * NANOS_PER_FRAME + bytes as u64 * NANOS_PER_BYTE,
        ));
        self.crowded.extend(crowded);
    }

    fn earn(&mut self, time: Duration) {
        self.allowance = (self.allowance + time).min(ALLOWANCE);
    }

    /// Ready when the socket may be read again.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.crowded.pop_if(|mailbox| mailbox.poll_room(cx.waker()).is_ready()).is_some() {}
        if !self.crowded.is_empty() {
            if self.wait.is_none() {
                self.earn(self.resumed.elapsed() / SHARE);
            }
            let until = Instant::now() + self.allowance;
            ready!(self.wait.get_or_insert_with(|| Box::pin(sleep_until(until))).as_mut().poll(cx));
        }
        self.resume();
        Poll::Ready(())
    }

    /// Stops waiting. The readers that are still behind lose messages.
    pub(super) fn resume(&mut self) {
        self.crowded.drain(..).for_each(|mailbox| mailbox.give_up_on_reader());
        if let Some(wait) = self.wait.take() {
            self.resumed = Instant::now();
            self.allowance = wait.deadline().saturating_duration_since(self.resumed);
        }
    }
}
