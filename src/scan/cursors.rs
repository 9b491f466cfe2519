//! Lets a hand-written cursor loop see everything. The cursor that the caller gets is a random
//! number that stands for a [`ScanState`] kept here, so it survives failovers and spans a cluster.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;

use bytes::Bytes;
use foldhash::fast::RandomState;
use futures::future::join_all;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::cursor_argument::cursor;
use super::state::ScanState;
use crate::command::Request;
use crate::request::{Destination, Job, Router, Scope, array};
use crate::time::after;
use crate::{Error, ErrorKind, Result};

/// Cursors that have been used are forgotten first, then the oldest.
const MOST_KEPT: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

pub(crate) struct Cursors {
    /// Each scan with a hash of what it is a scan of.
    states: Mutex<LruCache<u64, (u64, ScanState)>>,
    hasher: RandomState,
}

impl Default for Cursors {
    fn default() -> Self {
        Self { states: LruCache::sparse(MOST_KEPT).into(), hasher: RandomState::default() }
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
        let states = self.states.lock();
        let (_, state) = states.peek(&cursor).filter(|(of, _)| *of == subject)?;
        Some(state.clone())
    }

    /// The cursor for `state`, which went on from `used`.
    fn keep(&self, used: u64, subject: u64, state: ScanState) -> u64 {
        let mut states = self.states.lock();
        states.demote(&used);
        if state.is_finished() {
            return 0;
        }
        // It stays exact in a JSON number.
        let cursor = fastrand::u64(1 << 52..1 << 53);
        states.put(cursor, (subject, state));
        cursor
    }

    /// Runs one command of the SCAN family.
    pub(crate) async fn page(&self, router: Router<'_>, request: Request) -> Result<Bytes> {
        if let Some(local_reply) = request.local_reply() {
            return local_reply.clone();
        }
        let name = request.spec.name;
        let usage = |message| Error::new(ErrorKind::Usage, message).with_command(name);
        let used = cursor(&request)
            .ok_or_else(|| usage("the cursor must be 0 or the one from the last reply".into()))?;
        let subject = self.subject(router.scope, &request);
        let mut state = match used {
            0 => ScanState::default(),
            _ => self.resume(used, subject).ok_or_else(|| {
                usage(format!(
                    "the cursor is not one that this client gave for this scan, or it was among \
                     the oldest of {MOST_KEPT}; start again from 0, or use the `{}` stream",
                    name.to_ascii_lowercase()
                ))
            })?,
        };
        let elements = state.page(router, &request).await?;
        let next = self.keep(used, subject, state).to_string();
        let next = format!("${}\r\n{next}\r\n", next.len());
        Ok(array(&[next.into(), array(&elements)]))
    }

    /// Runs a pipeline that holds such commands. They wait for the commands before them and hold
    /// up those after them, which keeps the order on each key.
    pub(crate) async fn pipeline(
        &self,
        router: Router<'_>,
        requests: Vec<Request>,
    ) -> Vec<Result<Bytes>> {
        let timeout = requests.iter().filter_map(|request| request.timeout()).max();
        let deadline = after(Instant::now(), timeout.unwrap_or(router.config().timeout));
        let mut results = Vec::with_capacity(requests.len());
        let mut requests = requests.into_iter().peekable();
        while let Some(pages) = requests.peek().map(|request| router.scope.pages(request)) {
            let left = Some(deadline.saturating_duration_since(Instant::now()));
            let mut alike = Vec::new();
            while let Some(mut request) = requests.next_if(|it| router.scope.pages(it) == pages) {
                request.set_timeout(left);
                alike.push(request);
            }
            results.extend(if pages {
                join_all(alike.into_iter().map(|request| self.page(router, request))).await
            } else {
                Job::new(router, alike, None).run().await
            });
        }
        results
    }
}
