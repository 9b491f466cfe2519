//! The sockets that the client gave up while a write on them was unanswered.
//!
//! A network or a proxy may still deliver that write, after later ones. So each connection to the same
//! process sends CLIENT KILL for those sockets ahead of its next batch, until one has been answered.

use std::collections::VecDeque;
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::resp::{Args, error_in};
use crate::topology::Id;

/// Nothing ever answers for a process that has died, so the oldest entries give way.
const MOST_KEPT: usize = 4096;

pub(crate) struct Abandoned {
    /// The number of the newest entry.
    newest: AtomicU64,
    entries: Mutex<VecDeque<(u64, RemoteSocket)>>,
    warned: Once,
}

/// A connection as its server knows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RemoteSocket {
    pub(super) process: Id,
    pub(super) client_id: i64,
}

impl RemoteSocket {
    pub(super) fn kill_command(self) -> Args {
        Args::of(["CLIENT", "KILL", "ID", &self.client_id.to_string()])
    }
}

impl Abandoned {
    pub(crate) fn new() -> Self {
        Self { newest: AtomicU64::new(0), entries: Mutex::default(), warned: Once::new() }
    }

    #[inline]
    pub(super) fn newest(&self) -> u64 {
        self.newest.load(SeqCst)
    }

    pub(super) fn add(&self, socket: RemoteSocket) {
        let mut entries = self.entries.lock();
        if entries.len() == MOST_KEPT {
            entries.pop_front();
        }
        entries.push_back((self.newest.fetch_add(1, SeqCst) + 1, socket));
    }

    /// The sockets of `process` whose entries are newer than `seen`, which moves up to the newest.
    pub(super) fn since(&self, seen: &mut u64, process: Id) -> Vec<RemoteSocket> {
        let entries = self.entries.lock();
        let seen = std::mem::replace(seen, self.newest());
        let new = entries.iter().rev().take_while(|(number, _)| *number > seen);
        new.map(|(_, socket)| *socket).filter(|socket| socket.process == process).collect()
    }

    /// Takes in the server's `reply` to the command that kills `socket`.
    pub(super) fn settle(&self, socket: RemoteSocket, reply: &Bytes) {
        self.entries.lock().retain(|(_, other)| *other != socket);
        match error_in(reply) {
            Some(error) if error.is_transient() || error.code() == Some("NOAUTH") => self.add(socket),
            Some(cause) => self.warned.call_once(|| {
                tracing::warn!(%cause, "without CLIENT KILL, a write on a lost connection may run late");
            }),
            None => {}
        }
    }
}
