//! Finds where a frame ends. The work is linear in the frame's length however it is split into
//! reads, and the only memory is one counter for each open level of nesting.

use super::lex::{self, Element, Marker, Stop};
use crate::config::Limits;
use crate::error::{Error, Result};

/// The length of the shortest value, `_\r\n`.
pub(super) const SHORTEST: usize = 3;

/// A resumable search for the end of one frame after another.
#[derive(Debug)]
pub(crate) struct Scanner {
    limits: Limits,
    /// Where the first element that has not been accepted starts.
    at: usize,
    /// How far past `at` the search for the end of a line has got.
    searched: usize,
    /// The values still to come at the innermost open level.
    left: usize,
    /// The same for each level around it.
    outer: Vec<usize>,
    wanted: usize,
    embedded_push: bool,
}

impl Scanner {
    pub(crate) fn new(limits: Limits) -> Self {
        let outer = Vec::new();
        Self { limits, at: 0, searched: 0, left: 1, outer, wanted: 0, embedded_push: false }
    }

    /// The length of the frame that `buf` starts with, or `None` if it needs more bytes.
    ///
    /// Until a frame is found, each call must pass the same bytes and any that followed them. A
    /// leading attribute belongs to its frame. After an error the stream is beyond repair.
    #[inline(always)]
    pub(crate) fn scan(&mut self, buf: &[u8]) -> Result<Option<usize>> {
        if self.at == 0 {
            (self.wanted, self.embedded_push) = (0, false);
            if let Some(rest) = self.past_usual(buf)
                && buf.len() - rest.len() <= self.limits.reply
            {
                self.searched = 0;
                return Ok(Some(buf.len() - rest.len()));
            }
        }
        self.resume(buf)
    }

    /// The buffer length that finishes the string being read; 0 if there is none.
    ///
    /// This is the server's claim, within the limits. Reserve towards it only in proportion to the
    /// bytes that have arrived.
    #[inline]
    pub(crate) fn wanted(&self) -> usize {
        self.wanted
    }

    /// Whether the frame just found has [`embedded_pushes`](super::embedded_pushes).
    #[inline]
    pub(crate) fn saw_embedded_push(&self) -> bool {
        self.embedded_push
    }

    /// What follows the first element, if that is one of the few that make up most traffic.
    #[inline(always)]
    fn past_usual<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        match bytes {
            [b'$', ..] => {
                lex::bulk(bytes).filter(|(text, _)| text.len() <= self.limits.string).map(|x| x.1)
            }
            [b':', ..] => lex::natural(bytes).map(|(_, rest)| rest),
            [b'+', b'O', b'K', b'\r', b'\n', rest @ ..] | [b'_', b'\r', b'\n', rest @ ..] => {
                Some(rest)
            }
            _ => None,
        }
        // A limit too small for a number is left to the general path, so that both agree.
        .filter(|_| self.limits.string >= 20)
    }

    fn resume(&mut self, buf: &[u8]) -> Result<Option<usize>> {
        let mut rest = buf.get(self.at..).unwrap_or_default();
        self.wanted = 0;
        loop {
            let mut left = self.left;
            while left > 0
                && let Some(after) = self.past_usual(rest)
            {
                (rest, left) = (after, left - 1);
            }
            self.left = left;
            let at = buf.len() - rest.len();
            if at != self.at {
                (self.at, self.searched) = (at, 0);
            }
            self.check_reply(at)?;

            if left > 0 {
                match lex::element(rest, self.searched) {
                    Ok((element, after)) => {
                        self.accept(element)?;
                        rest = after;
                    }
                    Err(stop) => return self.suspend(stop, rest.len()).map(|()| None),
                }
            } else if let Some(left) = self.outer.pop() {
                self.left = left;
            } else {
                (self.at, self.left) = (0, 1);
                return Ok(Some(at));
            }
        }
    }

    #[inline]
    fn accept(&mut self, Element { marker, text, children }: Element<'_>) -> Result<()> {
        let format = if matches!(marker, Marker::Text | Marker::Markdown) { "txt:" } else { "" };
        self.check_string(format.len() + text.len())?;
        match marker {
            Marker::Int | Marker::BigNumber if !is_integer(text) => {
                return Err(Stop::Invalid("an integer is not a number").into_error());
            }
            Marker::Attribute => {}
            // Redis 6 and 7 put a push inside EXEC's array without counting it. Taking it for an
            // element would end the frame early and hand its tail to the next caller.
            Marker::Push if !self.outer.is_empty() => self.embedded_push = true,
            _ => self.left -= 1,
        }
        if children > 0 {
            self.check_reply(children.saturating_mul(SHORTEST).saturating_add(self.at))?;
            if self.outer.len() >= self.limits.depth {
                return Err(past_limit("the reply's nesting", self.limits.depth, "levels"));
            }
            self.outer.push(std::mem::replace(&mut self.left, children));
        }
        Ok(())
    }

    /// Notes how far an element with only `have` bytes got, or refuses it.
    fn suspend(&mut self, stop: Stop, have: usize) -> Result<()> {
        match stop {
            Stop::Header => Ok(()),
            Stop::Line => {
                self.searched = have;
                // The marker and a final CR are no part of the text.
                self.check_string(have.saturating_sub(2))?;
                self.check_reply(self.at + have)
            }
            Stop::String { len, total } => {
                self.check_string(len)?;
                self.wanted = self.at.saturating_add(total);
                self.check_reply(self.wanted)
            }
            Stop::Invalid(_) => Err(stop.into_error()),
        }
    }

    #[inline]
    fn check_string(&self, len: usize) -> Result<()> {
        let limit = self.limits.string;
        if len > limit { Err(past_limit("a string in the reply", limit, "bytes")) } else { Ok(()) }
    }

    #[inline]
    fn check_reply(&self, len: usize) -> Result<()> {
        let limit = self.limits.reply;
        if len > limit { Err(past_limit("the reply", limit, "bytes")) } else { Ok(()) }
    }
}

fn is_integer(text: &[u8]) -> bool {
    let ([b'-' | b'+', digits @ ..] | digits) = text;
    !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
}

#[cold]
fn past_limit(what: &str, limit: usize, unit: &str) -> Error {
    lex::protocol_error(format!("{what} is past the limit of {limit} {unit}; see `Limits`"))
}
