//! Remembers which servers this client has written to, so that WAIT can tell when one of them is
//! gone. Its successor would confirm whatever it has, including none of those writes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::thread::ThreadId;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::task;
use tokio::time::Instant;

use super::pool::Node;
use super::routing_table::RoutingTable;
use crate::connection::{Connection, ServerHello};
use crate::topology::Identity;

/// How much of a key is kept as the [`prefix`](WrittenServers::prefix).
const LONGEST_PREFIX: usize = 128;

#[derive(Default)]
pub(crate) struct WrittenServers(Mutex<WriteRecord>);

#[derive(Default)]
struct WriteRecord {
    written: Vec<(Weak<Node>, Identity)>,
    prefix: Vec<u8>,
    doubt: Option<PossibleLoss>,
}

/// Writes may have been lost. Nothing says whose, so every task that asks is told, once.
#[derive(Default)]
struct PossibleLoss {
    first_told: Option<Instant>,
    told: HashMap<(Option<task::Id>, Option<ThreadId>), Instant>,
}

impl WrittenServers {
    /// Records that a write to `key` was queued on `connection`, which leads to `node`. Says whether
    /// that is done. It is not while there is no socket, and the write may yet go elsewhere.
    #[inline]
    pub(crate) fn note<'k>(
        &self,
        node: &Arc<Node>,
        connection: &Connection,
        key: impl FnOnce() -> Option<&'k [u8]>,
    ) -> bool {
        node.written.load(Relaxed) || {
            let is_open = connection.is_open();
            if is_open {
                self.enter(node, connection, key());
            }
            is_open
        }
    }

    #[cold]
    fn enter(&self, node: &Arc<Node>, connection: &Connection, key: Option<&[u8]>) {
        let identity = identity_of(connection);
        let mut book = self.0.lock();
        if !node.written.swap(true, Relaxed) {
            book.written.push((Arc::downgrade(node), identity));
        }
        if let Some(key) = key {
            let before_tag = key.iter().take(LONGEST_PREFIX).take_while(|byte| **byte != b'{');
            book.prefix = before_tag.copied().collect();
        }
    }

    /// The start of a key that this client has written, short of any hash tag.
    pub(crate) fn prefix(&self) -> Vec<u8> {
        self.0.lock().prefix.clone()
    }

    /// Looks for written servers that `table`, or the hello on `connection`, shows to be gone.
    pub(crate) fn review(&self, table: &RoutingTable, connection: Option<&Connection>) {
        let greeted = connection.map(|connection| (connection.address(), identity_of(connection)));
        let primaries = || table.shards().iter().map(|shard| shard.primary.as_ref());
        // A primary that is missing with no successor may yet return as it was.
        let undecided = table.shards().is_empty() || primaries().any(|primary| primary.is_none());
        let stands = |node: &Arc<Node>, identity: Identity| {
            let mut known = primaries().flatten().filter(|known| Arc::ptr_eq(&known.node, node));
            known.next().map_or(undecided, |known| known.identity.may_be(identity))
                && greeted.is_none_or(|(at, now)| at != node.address() || now.may_be(identity))
        };
        let mut book = self.0.lock();
        let before = book.written.len();
        book.written.retain(|(node, identity)| {
            node.upgrade().is_some_and(|node| {
                let stands = stands(&node, *identity);
                node.written.store(stands, Relaxed);
                stands
            })
        });
        if book.written.len() < before {
            book.doubt = Some(PossibleLoss::default());
        }
    }

    /// Whether this task's WAIT, begun at `started`, may be about lost writes. Tasks are taken to
    /// have asked within `window` of the first one.
    pub(crate) fn is_in_doubt(&self, started: Instant, window: Duration) -> bool {
        let mut book = self.0.lock();
        let now = Instant::now();
        book.doubt.take_if(|doubt| {
            doubt.first_told.is_some_and(|first| started.saturating_duration_since(first) > window)
        });
        let Some(doubt) = &mut book.doubt else { return false };
        doubt.first_told.get_or_insert(now);
        let task = task::try_id();
        let asker = (task, task.is_none().then(|| thread::current().id()));
        started <= *doubt.told.entry(asker).or_insert(now)
    }
}

fn identity_of(connection: &Connection) -> Identity {
    // A Dragonfly replica shows another identity once it is promoted.
    let lasts = |hello: &ServerHello| !(hello.dragonfly && hello.is_replica == Some(true));
    connection.open_hello().filter(lasts).map_or(Identity::UNKNOWN, |hello| hello.identity)
}
