//! The faults that a proxy has been told to cause, and the handles that report them.

use std::ops::Range;
use std::time::Duration;

use tokio::sync::watch;

use crate::wait::PATIENCE;

/// One of the two streams of a proxied connection.
///
/// ```no_run
/// # fn run(proxy: keyway_testkit::Proxy) {
/// proxy.pause(keyway_testkit::Direction::Replies);
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Requests,
    /// From the server to the client.
    Replies,
}

/// Reports on a fault that waits for traffic, so a test can prove that it happened.
///
/// ```no_run
/// # async fn run(proxy: keyway_testkit::Proxy) {
/// let lost_reply = proxy.drop_reply_to("INCR");
/// // The program under test sends INCR.
/// lost_reply.fired().await;
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Rule(watch::Sender<usize>);

impl Rule {
    /// How often the rule has fired.
    pub fn count(&self) -> usize {
        *self.0.borrow()
    }

    /// Waits until the rule has fired at least once.
    pub async fn fired(&self) {
        let mut count = self.0.subscribe();
        let fired =
            tokio::time::timeout(PATIENCE, count.wait_for(|&count| count > 0)).await.is_ok();
        assert!(fired, "the proxy's rule did not fire within {PATIENCE:?}");
    }

    pub(super) fn fire(&self) {
        self.0.send_modify(|count| *count += 1);
    }
}

/// How one direction's bytes are held back.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    pub(super) delay: Duration,
    /// The most that is added to the delay at random.
    pub(super) jitter: Duration,
    /// In bytes a second.
    pub(super) bandwidth: Option<u64>,
    /// How many connections are paused, counting from the first that was accepted.
    pub(super) paused: usize,
}

#[derive(Debug, Default)]
pub(super) struct Rules {
    pub(super) swallow: bool,
    pub(super) cut: Option<Cut>,
    /// Text to look for in requests, in upper case.
    pub(super) drop_reply: Option<(Vec<u8>, Rule)>,
}

/// A countdown of bytes, over all connections, to the next cut.
#[derive(Debug)]
pub(super) struct Cut {
    pub(super) only: Option<Direction>,
    pub(super) left: usize,
    pub(super) again: Option<(fastrand::Rng, Range<usize>)>,
    pub(super) rule: Rule,
}

impl Rules {
    /// If the connection is to be cut within the next `length` bytes, how many of them still pass.
    pub(super) fn cut_within(
        &mut self,
        direction: Direction,
        length: usize,
    ) -> Option<(usize, Rule)> {
        let cut = self.cut.as_mut().filter(|cut| cut.only.is_none_or(|only| only == direction))?;
        if length < cut.left {
            cut.left -= length;
            return None;
        }
        let verdict = (cut.left, cut.rule.clone());
        match &mut cut.again {
            Some((rng, gap)) => cut.left = rng.usize(gap.clone()),
            None => self.cut = None,
        }
        Some(verdict)
    }

    /// Claims the rule if `chunk` completes its text. `tail` carries a partial match between chunks.
    pub(super) fn dooms_reply(&mut self, tail: &mut Vec<u8>, chunk: &[u8]) -> Option<Rule> {
        let (text, _) = self.drop_reply.as_ref()?;
        tail.extend(chunk.iter().map(u8::to_ascii_uppercase));
        let found = memchr::memmem::find(tail, text).is_some();
        tail.drain(..tail.len().saturating_sub(if found { 0 } else { text.len() }));
        self.drop_reply.take_if(|_| found).map(|(_, rule)| rule)
    }
}
