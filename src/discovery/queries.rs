//! Questions to servers that run side by side, at most one to each address.
//!
//! A caller waits only as long as it cares to. A question to a silent server stays open, so the
//! server is not asked again, and its answer is still read when it comes.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::JoinMap;

use crate::time::LAST_LOOK;
use crate::{Address, Error, ErrorKind};

/// How long a refresh waits for answers that it can do without. One that comes later and matters
/// prompts another refresh.
pub(super) const BRIEF_WAIT: Duration = Duration::from_millis(10);

/// How long a silent server keeps the next one from being tried.
pub(super) const HEDGE: Duration = Duration::from_millis(50);

pub(super) struct Queries<T>(JoinMap<Address, T>);

impl<T: Send + 'static> Queries<T> {
    pub(super) fn new() -> Self {
        Self(JoinMap::new())
    }

    pub(super) fn is_open(&self, address: &Address) -> bool {
        self.0.contains_key(address)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    /// Starts `call`, unless a question to `address` is still open. Says whether it did.
    pub(super) fn start(
        &mut self,
        address: &Address,
        call: impl Future<Output = T> + Send + 'static,
    ) -> bool {
        let free = !self.is_open(address);
        if free {
            self.0.spawn(address.clone(), call);
        }
        free
    }

    /// The next answer. With no question open, it never completes.
    pub(super) async fn next(&mut self) -> (Address, T) {
        match self.0.join_next().await {
            Some((address, Ok(answer))) => (address, answer),
            Some((_, Err(error))) if error.is_panic() => {
                std::panic::resume_unwind(error.into_panic())
            }
            _ => pending().await,
        }
    }

    /// The next answer, if one comes by `deadline`.
    pub(super) async fn next_by(&mut self, deadline: Instant) -> Option<(Address, T)> {
        if self.is_idle() {
            return None;
        }
        match timeout_at(deadline, self.next()).await {
            Ok(answer) => Some(answer),
            Err(_) => timeout(LAST_LOOK, self.next()).await.ok(),
        }
    }
}

/// One error for the `failures` of all the servers of some `kind`.
pub(super) fn unreachable(kind: &str, mut failures: Vec<Error>) -> Error {
    if let Some(at) =
        failures.iter().position(|error| failures.len() == 1 || error.is_misconfiguration())
    {
        return failures.swap_remove(at);
    }
    let others: String = failures.iter().skip(1).take(7).map(|it| format!("; {it}")).collect();
    let error = |end| Error::new(ErrorKind::Connection, format!("no {kind} answered{others}{end}"));
    failures
        .into_iter()
        .next()
        .map_or_else(|| error(""), |first| error("; the first").with_source(first))
}
