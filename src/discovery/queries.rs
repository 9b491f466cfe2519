//! Questions to servers that run side by side, at most one to each address.
//!
//! A caller waits only as long as it cares to. A question to a silent server stays open, so the
//! server is not asked again, and its answer is still read when it comes.

use std::{future::pending, time::Duration};

use foldhash::HashSet;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use crate::Address;

/// After this process has been paused, timers fire before the replies that came meanwhile are read.
const LAST_LOOK: Duration = Duration::from_millis(2);

pub(super) struct Queries<T> {
    tasks: JoinSet<(Address, T)>,
    open: HashSet<Address>,
}

impl<T: Send + 'static> Queries<T> {
    pub(super) fn new() -> Self {
        Self { tasks: JoinSet::new(), open: HashSet::default() }
    }

    pub(super) fn is_open(&self, address: &Address) -> bool {
        self.open.contains(address)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// Starts `call`, unless a question to `address` is still open. Says whether it did.
    pub(super) fn start(
        &mut self,
        address: &Address,
        call: impl Future<Output = T> + Send + 'static,
    ) -> bool {
        let free = self.open.insert(address.clone());
        if free {
            let address = address.clone();
            self.tasks.spawn(async move { (address, call.await) });
        }
        free
    }

    /// The next answer. With no question open, it never completes.
    pub(super) async fn next(&mut self) -> (Address, T) {
        match self.tasks.join_next().await {
            Some(Ok((address, answer))) => {
                self.open.remove(&address);
                (address, answer)
            }
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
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
