//! Lets a hand-written cursor loop see everything. The cursor that the caller gets is a random
//! number that stands for a [`ScanState`] kept here, so it survives failovers and spans a cluster.

use std::{hash::BuildHasher, num::NonZeroUsize};

use bytes::Bytes;
use foldhash::fast::RandomState;
use futures::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::state::{ScanState, cursor_position};
use crate::{
    Error, ErrorKind, Result,
    command::{Flags, Request},
    request::{Destination, Dispatcher, Job, Scope, array},
    time::after,
};

/// Cursors that have been used are forgotten first, then the oldest.
const MOST_KEPT: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

pub(crate) struct Cursors {
    /// Each walk with a hash of what it is a walk of.
    walks: Mutex<LruCache<u64, (u64, ScanState)>>,
    hasher: RandomState,
}

impl Default for Cursors {
    fn default() -> Self {
        Self { walks: LruCache::sparse(MOST_KEPT).into(), hasher: RandomState::default() }
    }
}

impl Cursors {
    fn subject(&self, scope: &Scope, request: &Request) -> u64 {
        let place = match &scope.destination {
            Destination::Shard(slot) if request.keys.is_empty() => (Some(*slot), None),
            Destination::Node(address, _) => (None, Some(address)),
            _ => (None, None),
        };
        self.hasher.hash_one((request.spec.name, request.keys().next(), place))
    }

    fn resume(&self, cursor: u64, subject: u64) -> Option<ScanState> {
        let walks = self.walks.lock();
        let (_, walk) = walks.peek(&cursor).filter(|(of, _)| *of == subject)?;
        Some(walk.clone())
    }

    /// The cursor for `walk`, which went on from `used`.
    fn keep(&self, used: u64, subject: u64, walk: ScanState) -> u64 {
        let mut walks = self.walks.lock();
        walks.demote(&used);
        if walk.is_finished() {
            return 0;
        }
        // It stays exact in a JSON number.
        let cursor = fastrand::u64(1 << 52..1 << 53);
        walks.put(cursor, (subject, walk));
        cursor
    }
}

impl Scope {
    /// Whether `request` has to be a page of a walk. On a lease the server's own cursor is safe,
    /// since the socket cannot lead to another server.
    #[inline]
    pub(crate) fn pages(&self, request: &Request) -> bool {
        request.flags.contains(Flags::CURSOR) && !matches!(self.destination, Destination::Lease(_))
    }
}

impl Job<'_> {
    /// Refuses a SCAN-family command that cannot be part of a walk, unless it needs none.
    #[cold]
    pub(crate) fn check_cursor(&self, request: &Request) -> Result<()> {
        let message = if request.keys.is_empty() && self.dispatcher.registry.table().is_clustered()
        {
            "here SCAN would see only one node of the cluster; use `scan`, on the client for \
             every key or through `on_node` for one node's"
        } else if self.scope.pages(request) && cursor(request) != Some(0) {
            "a cursor cannot be continued inside a transaction; use `scan`, `hscan`, `sscan` or `zscan`"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Usage, message))
    }
}

impl Dispatcher {
    /// Runs one command of the SCAN family.
    pub(crate) async fn page(&self, scope: &Scope, request: Request) -> Result<Bytes> {
        if let Some(local_reply) = request.local_reply() {
            return local_reply.clone();
        }
        let name = request.spec.name;
        let usage = |message| Error::new(ErrorKind::Usage, message).with_command(name);
        let used = cursor(&request)
            .ok_or_else(|| usage("the cursor must be 0 or the one from the last reply".into()))?;
        let subject = self.cursors.subject(scope, &request);
        let mut walk = match used {
            0 => ScanState::default(),
            _ => self.cursors.resume(used, subject).ok_or_else(|| {
                usage(format!(
                    "the cursor is not one that this client gave for this scan, or it was among \
                     the oldest of {MOST_KEPT}; start again from 0, or use the `{}` stream",
                    name.to_ascii_lowercase()
                ))
            })?,
        };
        let elements = walk.page(self, scope, &request).await?;
        let next = self.cursors.keep(used, subject, walk).to_string();
        let next = format!("${}\r\n{next}\r\n", next.len());
        Ok(array(&[next.into(), array(&elements)]))
    }

    /// Runs a pipeline that holds such commands. They wait for the commands before them and hold
    /// up those after them, which keeps the order on each key.
    pub(crate) async fn pipeline_with_pages(
        &self,
        scope: &Scope,
        requests: Vec<Request>,
    ) -> Vec<Result<Bytes>> {
        let timeout = requests.iter().filter_map(|request| request.timeout).max();
        let deadline = after(Instant::now(), timeout.unwrap_or(self.registry.config().timeout));
        let mut results = Vec::with_capacity(requests.len());
        let mut requests = requests.into_iter().peekable();
        while let Some(pages) = requests.peek().map(|request| scope.pages(request)) {
            let left = Some(deadline.saturating_duration_since(Instant::now()));
            let mut alike = Vec::new();
            while let Some(mut request) = requests.next_if(|it| scope.pages(it) == pages) {
                request.timeout = left;
                alike.push(request);
            }
            results.extend(if pages {
                join_all(alike.into_iter().map(|request| self.page(scope, request))).await
            } else {
                Job::new(self, scope, alike, None).run(false).await
            });
        }
        results
    }
}

fn cursor(request: &Request) -> Option<u64> {
    str::from_utf8(request.args.iter().nth(cursor_position(request))?).ok()?.trim().parse().ok()
}
