//! A cache's hits and misses.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_utils::CachePadded;
use futures::future::{FutureExt, join_all};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::connections::TrackingConnections;
use super::fill::Fill;
use super::options::{CacheOptions, CacheStats};
use super::store::{Fetched, Store, StoreGuard};
use crate::command::{Fanout, Flags, Request};
use crate::connection::{BatchError, BatchReply, OnStall};
use crate::node::{NodeRegistry, thread_number};
use crate::request::{
    Call, Dispatcher, FirstAttempt, Job, Router, WriteObserver, common_slot, merge, run_pipeline,
    split,
};
use crate::time::{Backoff, after};
use crate::{Error, ErrorKind, Result};

/// Hits are counted apart by thread, or the count would be the one thing that threads contend for.
const COUNTERS: usize = 16;

pub(crate) struct Cache {
    registry: Arc<NodeRegistry>,
    store: Arc<Store>,
    conns: Arc<TrackingConnections>,
    _task: AbortOnDropHandle<()>,
    max_age: Duration,
    hits: [CachePadded<AtomicU64>; COUNTERS],
    misses: AtomicU64,
}

impl Cache {
    /// Returns once a primary has agreed to track, and none that answered has refused.
    pub(crate) async fn open(dispatcher: &Dispatcher, options: CacheOptions) -> Result<Arc<Self>> {
        options.validate()?;
        let registry = dispatcher.registry.clone();
        let store = Arc::new(Store::new(options.max_bytes));
        let conns = Arc::new(TrackingConnections::new(registry.clone(), store.clone()));
        let cache = Arc::new(Self {
            _task: AbortOnDropHandle::new(
                registry.connector().runtime.spawn(conns.clone().follow()),
            ),
            registry,
            store,
            conns,
            max_age: options.max_age,
            hits: Default::default(),
            misses: AtomicU64::new(0),
        });
        cache.verify().await?;
        dispatcher.observe_writes(&cache.store);
        Ok(cache)
    }

    async fn verify(&self) -> Result<()> {
        let deadline = after(Instant::now(), self.registry.config().timeout);
        let mut cause = Error::new(ErrorKind::Unavailable, "no primary answered in time");
        while Instant::now() < deadline {
            if self.registry.is_closed() {
                return Err(Error::closed());
            }
            let conns = self.conns.all();
            let asked = conns.iter().map(|conn| timeout_at(deadline, conn.verify(deadline)));
            let mut agreed = false;
            for verdict in join_all(asked).await.into_iter().flatten() {
                match verdict.map_err(|error| (error.kind(), error)) {
                    Ok(()) => agreed = true,
                    Err((ErrorKind::Unsupported | ErrorKind::Auth, error)) => return Err(error),
                    Err((_, error)) => cause = error,
                }
            }
            if agreed {
                return Ok(());
            }
            self.registry.request_refresh();
            tokio::time::sleep(Backoff::CALL.longest).await;
        }
        Err(cause)
    }

    /// Whether the reply to `request` may be cached.
    #[inline]
    pub(crate) fn serves(request: &Request) -> bool {
        request.flags.contains(Flags::DETERMINISTIC)
            && !request.keys.is_empty()
            && request.local_reply().is_none()
    }

    #[inline]
    pub(crate) fn read_guard(&self) -> ReadGuard<'_> {
        ReadGuard { cache: self, guard: self.store.guard() }
    }

    fn hit(&self, request: &Request) -> Option<Bytes> {
        self.read_guard().hit(request).cloned()
    }

    /// Answers a request that was not a hit.
    pub(crate) async fn miss(&self, router: Router<'_>, request: Request) -> Result<Bytes> {
        let clustered = self.registry.table().is_clustered();
        if let Ok(slot) = common_slot(request.keys().filter(|_| clustered)) {
            return self.fetch(router, request, slot.unwrap_or(0)).await;
        }
        // An entry depends on one slot, so each slot's share is cached by itself.
        let split = match request.spec.fanout {
            Fanout::Keys { step } => split(&request, step.into()),
            _ => None,
        };
        let Some((parts, part_of_key)) = split else {
            return Call::new(router, request).await;
        };
        let replies = parts.into_iter().map(async |part| match self.hit(&part.request) {
            Some(frame) => Ok(frame),
            None => self.fetch(router, part.request, part.slot).await,
        });
        merge(request.spec.merge, join_all(replies).await, &part_of_key)
            .map_err(|error| error.with_command(&request.name()))
    }

    /// Runs a pipeline. Only one that is all cacheable reads uses the cache, since a hit would
    /// overtake the commands before it.
    pub(crate) async fn pipeline(
        &self,
        router: Router<'_>,
        requests: Vec<Request>,
    ) -> Vec<Result<Bytes>> {
        if !requests.iter().all(Self::serves) {
            return run_pipeline(router, requests).await;
        }
        tokio::task::coop::consume_budget().await;
        let mut misses = Vec::new();
        let mut look_up = |request| {
            let frame = self.hit(&request);
            if frame.is_none() {
                misses.push(self.miss(router, request));
            }
            frame.map(Ok)
        };
        let hits: Vec<_> = requests.into_iter().map(&mut look_up).collect();
        let mut fetched = join_all(misses).await.into_iter();
        hits.into_iter().filter_map(|hit| hit.or_else(|| fetched.next())).collect()
    }

    async fn fetch(&self, router: Router<'_>, request: Request, slot: u16) -> Result<Bytes> {
        self.misses.fetch_add(1, Relaxed);
        let started = Instant::now();
        let deadline = after(started, request.timeout().unwrap_or(self.registry.config().timeout));
        let Some(conn) = self.conns.conn(slot).filter(|_| !self.registry.is_closed()) else {
            return Call::new(router, request).await;
        };
        let session = || {
            let conn = self.conns.conn(slot)?;
            Some((conn.feed().clone(), conn.session()?))
        };
        let fill = self.store.fill(&request, slot, session, |session, permit| {
            let fill = Fill { session, request: request.clone(), deadline, max_age: self.max_age };
            let store = self.store.clone();
            async move { fill.run(&store, permit).await }.boxed()
        });
        let Some(fill) = fill else { return Call::new(router, request).await };

        // The fill may be another caller's, with another start and another deadline.
        let error = |error| BatchReply { error: Some(error), ..BatchReply::default() };
        let answer = match timeout_at(deadline, fill).await {
            Ok(Fetched::Reply { frame, expires }) if started <= expires => return Ok(frame),
            Ok(Fetched::Refused(frame)) => {
                BatchReply { frames: [frame].into(), ..BatchReply::default() }
            }
            Ok(Fetched::Broke(garbled @ BatchError::Garbled(_))) => error(garbled),
            Ok(_) if Instant::now() < deadline => error(BatchError::Lost(
                conn.trouble("the tracking connection gave no usable answer"),
            )),
            _ => error(BatchError::Expired),
        };
        let first = FirstAttempt::of_one(
            router,
            conn.server.node.clone(),
            (false, OnStall::Leave),
            started,
            answer,
        );
        Job::new(router, vec![request], Some(first)).run_one().await
    }

    pub(crate) fn clear(&self) {
        self.store.clear();
    }

    pub(crate) fn stats(&self) -> CacheStats {
        CacheStats {
            hits: self.hits.iter().map(|hits| hits.load(Relaxed)).sum(),
            misses: self.misses.load(Relaxed),
            ..self.store.stats()
        }
    }
}

/// A look into the cache. It holds up invalidations, so it must be brief.
pub(crate) struct ReadGuard<'a> {
    cache: &'a Cache,
    guard: StoreGuard<'a>,
}

impl ReadGuard<'_> {
    /// A reply up to this size may be decoded during the look. That spares it a reference count,
    /// which threads would contend for.
    pub(crate) const SMALL: usize = 1 << 10;

    #[inline]
    pub(crate) fn hit(&self, request: &Request) -> Option<&Bytes> {
        let frame = self.guard.get(request).filter(|_| !self.cache.registry.is_closed())?;
        self.cache.hits[thread_number() % COUNTERS].fetch_add(1, Relaxed);
        Some(frame)
    }
}

impl WriteObserver for Store {
    fn wrote(&self, request: &Request) {
        if request.flags.hides_writes() || request.flags.contains(Flags::UNKNOWN) {
            self.require_barrier();
        } else if request.keys.is_empty() {
            // Such as FLUSHALL, and SWAPDB, of which servers say nothing.
            return self.clear();
        }
        self.invalidate(request.keys());
    }
}
