//! The attempts at an optimistic transaction, each on a lease with a fresh WATCH.
//!
//! Another attempt is made only when the last one cannot have written. A lease returns to the pool
//! only after the server has said that it watches nothing.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::acquire::acquire;
use super::exclusive::{ExclusiveConnection, WatchState};
use super::key_queues::{KeyPermit, KeyQueues};
use crate::command::{Flags, Request, spec};
use crate::request::{Call, Destination, Dispatcher, ReadTarget, Router, Scope};
use crate::time::{Backoff, after};
use crate::{Address, Error, ErrorKind, Outcome, Result, ToArgs};

/// Between attempts. A longer pause lets the tasks that keep winning starve the
/// others; a shorter one has more of them collide.
const BACKOFF: Backoff = Backoff::millis(2, 64);

/// When [`watch_with`](crate::Client::watch_with) stops trying again.
///
/// By default it tries until the client's `timeout` has passed. The pause between attempts is
/// random, and doubles from about 2 ms to at most 64 ms.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Retries {
    attempts: Option<u32>,
    timeout: Option<Duration>,
}

impl Retries {
    /// Runs the closure at most this many times, which must be one or more.
    pub fn attempts(self, most: u32) -> Self {
        Self { attempts: Some(most), ..self }
    }

    /// Starts no attempt after this long. One that has started is not cut short.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

pub(super) struct WatchLoop<'a> {
    dispatcher: &'a Dispatcher,
    queues: &'a KeyQueues,
    scope: Scope,
    watch: Request,
    deadline: Instant,
    most: u32,
    /// Runs of the closure, and pauses after a failure.
    runs: u32,
    failures: u32,
    /// Why the last attempt failed.
    cause: Option<Error>,
    turn: Option<KeyPermit<'a>>,
    /// The keys that the last commit was to write.
    written: HashSet<Vec<u8>>,
}

/// One connection with the keys watched on it.
pub(super) struct WatchAttempt {
    pub(super) scope: Scope,
    exclusive: Arc<ExclusiveConnection>,
}

impl<'a> WatchLoop<'a> {
    pub(super) fn new(
        Router { dispatcher, scope }: Router<'a>,
        queues: &'a KeyQueues,
        keys: impl ToArgs,
        retries: Retries,
    ) -> Self {
        let mut watch = Request::new(spec!("WATCH"));
        watch.key_list(keys);
        watch.flags |= Flags::IDEMPOTENT;
        watch.or("+OK\r\n");
        watch.require(retries.attempts != Some(0), "`attempts` must be at least 1");
        let timeout = retries.timeout.unwrap_or(dispatcher.registry.config().timeout);
        Self {
            dispatcher,
            queues,
            scope: Scope { read_target: ReadTarget::Primary, ..scope.clone() },
            watch,
            deadline: after(Instant::now(), timeout),
            most: retries.attempts.unwrap_or(u32::MAX),
            runs: 0,
            failures: 0,
            cause: None,
            turn: None,
            written: HashSet::default(),
        }
    }

    /// Watches the keys for the next run of the closure, or says why there will be none.
    pub(super) async fn begin(&mut self) -> Result<WatchAttempt> {
        let mut asked = None;
        loop {
            if asked.is_none() {
                self.pause().await?;
            }
            let attempt = self.lease(asked.as_ref()).await?;
            let router = Router { dispatcher: self.dispatcher, scope: &attempt.scope };
            let Err(error) = Call::new(router, self.watch.clone()).await else {
                self.runs += 1;
                return Ok(attempt);
            };
            let Some(WatchState::Spoiled { cause, asked: to }) = self.release(attempt).await else {
                return Err(error);
            };
            // Two nodes that send us to each other get a pause.
            asked = to.filter(|_| asked.is_none());
            self.cause = Some(cause);
        }
    }

    /// Ends an attempt whose closure has returned. True if what it returned stands.
    pub(super) async fn end(&mut self, attempt: WatchAttempt) -> bool {
        self.written = attempt.exclusive.take_written_keys();
        self.turn.iter().for_each(|turn| turn.review(&self.written));
        self.cause = match self.release(attempt).await {
            Some(WatchState::Spoiled { cause, .. }) => Some(cause),
            Some(WatchState::Beaten) => {
                let message =
                    format!("a watched key changed; gave up after {} attempts", self.runs);
                Some(Error::new(ErrorKind::Conflict, message).with_command("EXEC"))
            }
            _ => None,
        };
        self.cause.is_none()
    }

    /// Waits for this task's turn, if the keys are contended, or else backs off after a failure.
    async fn pause(&mut self) -> Result<()> {
        let cause = self.cause.take().map(|cause| cause.with_outcome(Outcome::NotApplied));
        if let Some(cause) = cause.clone().filter(|_| self.runs >= self.most) {
            return Err(cause);
        }
        let lost = cause.as_ref().is_some_and(|cause| cause.kind() == ErrorKind::Conflict);
        let contended = self.watch.keys().filter(|key| lost && self.written.contains(*key)).min();
        self.turn.take_if(|turn| turn.is_void());
        let turn = self.turn.is_none().then(|| self.queues.join(self.watch.keys(), contended));
        if let Some(turn) = turn.flatten() {
            let _ = timeout_at(self.deadline, self.turn.insert(turn).wait()).await;
        } else if cause.is_some() {
            self.failures += 1;
            let resume = Instant::now() + BACKOFF.pause(self.failures);
            sleep_until(resume.min(self.deadline)).await;
        }
        cause.filter(|_| Instant::now() >= self.deadline).map_or(Ok(()), Err)
    }

    async fn lease(&self, asked: Option<&Address>) -> Result<WatchAttempt> {
        let named = |error: Error| error.with_command("WATCH");
        let registry = &self.dispatcher.registry;
        let first = self.watch.keys().next().map(crate::slot::of);
        let router = Router { dispatcher: self.dispatcher, scope: &self.scope };
        let lease = acquire(router, first, asked).await.map_err(named)?;
        // A lazy client knows whether it has a cluster only by now.
        let slot = first.filter(|_| registry.table().is_clustered());
        let exclusive = ExclusiveConnection::watching(lease, &self.watch, slot, asked.is_some());
        Ok(WatchAttempt {
            scope: Scope {
                destination: Destination::Exclusive(exclusive.clone()),
                ..self.scope.clone()
            },
            exclusive,
        })
    }

    /// Gives the lease back, and says how far the attempt had come.
    async fn release(&self, WatchAttempt { scope, exclusive }: WatchAttempt) -> Option<WatchState> {
        let stage = exclusive.advance(WatchState::Over);
        drop(scope);
        let connection = exclusive.lease.connection();
        // A handle that outlives the closure must not reach the connection's next user.
        let clean = Arc::strong_count(&exclusive) == 1
            && (matches!(stage, Some(WatchState::Committed | WatchState::Beaten))
                || exclusive.unwatch(connection.round_trip().stall_limit()).await);
        exclusive.lease.set_dirty(!clean);
        if !clean {
            connection.retire();
        }
        stage
    }
}
