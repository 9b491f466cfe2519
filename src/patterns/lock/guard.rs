//! A held lock and the task that extends its lease. A lock once lost stays lost.

use std::fmt;

use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::attempt::{BACKOFF, Holder, LockAttempt, Step};
use super::lease::LockLease;
use crate::client::CloseGuard;
use crate::{Client, Error, ErrorKind, Result};

/// Holds a [`Lock`](super::Lock), which has an example, and keeps extending its lease. Dropping it
/// releases the lock in the background, which [`Client::close`] waits for.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    token: u64,
    standing: watch::Receiver<Standing>,
    /// The attempt comes first, so that its withdrawal has begun before `close` is let go.
    keeper: JoinHandle<Option<(LockAttempt, Option<CloseGuard>)>>,
    /// Dropped after `keeper`, so that the task drops the attempt, on the runtime.
    stop: Stop,
}

/// Stops the extensions when it is dropped, and from that moment makes `close` wait.
struct Stop {
    redis: Client,
    signal: Option<oneshot::Sender<CloseGuard>>,
}

impl Drop for Stop {
    fn drop(&mut self) {
        if let Some(signal) = self.signal.take() {
            // If the lock was lost, nothing is left to wait for.
            let _ = signal.send(self.redis.delay_close());
        }
    }
}

/// Why a lock is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The server no longer has it under this owner, as after a failover or a restart.
    Revoked,
    /// No extension was confirmed in time, so the lease may have run out.
    Unconfirmed,
}

/// The last lease that was confirmed, or why the lock is not held.
type Standing = Result<LockLease, Loss>;

impl LockGuard {
    pub(super) fn new(mut attempt: LockAttempt, lease: LockLease) -> Self {
        let token = attempt.token;
        let (report, standing) = watch::channel(Ok(lease));
        let (signal, mut stopped) = oneshot::channel();
        let stop = Stop { redis: attempt.lock.redis.clone(), signal: Some(signal) };
        let keeper = tokio::spawn(async move {
            tokio::select! {
                open = &mut stopped => Some((attempt, open.ok())),
                loss = keep(&mut attempt, lease, &report) => {
                    // The withdrawal begins while a guard in `stopped` still makes `close` wait.
                    drop(attempt);
                    report.send_modify(|standing| *standing = Err(loss));
                    None
                }
            }
        });
        Self { token, standing, stop, keeper }
    }

    /// The fencing token, which is greater than every earlier holder's and less than 2^53. Send it
    /// with each write, and have the resource refuse a token lower than one that it has seen.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the lease is still confirmed. The process can be paused right after this returns,
    /// so only the [token](Self::token) makes a write safe.
    pub fn is_held(&self) -> bool {
        self.standing.borrow().is_ok_and(|lease| lease.is_valid())
    }

    /// Waits until the lock is lost or can no longer be confirmed. It is cancel-safe.
    pub async fn lost(&self) -> Loss {
        let mut standing = self.standing.clone();
        let ended = standing.wait_for(Result::is_err).await;
        ended.ok().and_then(|standing| standing.err()).unwrap_or(Loss::Unconfirmed)
    }

    /// Releases the lock, and says whether it was still held. It never frees another's lock.
    ///
    /// # Errors
    ///
    /// When the server does not confirm. The release then goes on in the background.
    pub async fn release(self) -> Result<bool> {
        let was_held = self.is_held();
        drop(self.stop);
        let gone = |_| Error::new(ErrorKind::Closed, "the lock's runtime has shut down");
        let Some(mut kept) = self.keeper.await.map_err(gone)? else { return Ok(false) };
        let (attempt, _open) = &mut kept;
        let holder = attempt.send(Step::Release).await?;
        attempt.exposed = false;
        Ok(was_held && holder == Holder::Yours)
    }
}

async fn keep(
    attempt: &mut LockAttempt,
    mut confirmed: LockLease,
    report: &watch::Sender<Standing>,
) -> Loss {
    let length = attempt.lock.lease;
    let (mut next, mut failures) = (confirmed.renew_at(), 0);
    loop {
        sleep_until(next.min(confirmed.ends())).await;
        let asked = LockLease::start(length);
        if !confirmed.is_valid() {
            return Loss::Unconfirmed;
        }
        match timeout_at(confirmed.ends(), attempt.send(Step::Extend)).await {
            Ok(Ok(Holder::Yours)) => {
                // The clock is read under the channel's lock, so `is_held` never turns true again.
                report.send_if_modified(|standing| {
                    if confirmed.is_valid() {
                        confirmed = asked;
                        *standing = Ok(asked);
                    }
                    false
                });
                (next, failures) = (confirmed.renew_at(), 0);
            }
            Ok(Ok(_)) => return Loss::Revoked,
            _ => {
                failures += 1;
                next = Instant::now() + BACKOFF.pause(failures).min(length / 10);
            }
        }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("LockGuard");
        fields.field("token", &self.token).field("held", &self.is_held()).finish()
    }
}
