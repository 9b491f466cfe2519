//! Lets one client's tasks take turns at keys that they were found to compete for.
//!
//! Pauses alone give every attempt the same odds, so some task keeps losing. A queue exists only
//! while somebody is in it and its members write its key. It is never needed for correctness.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Default)]
pub(crate) struct KeyQueues(Mutex<HashMap<Vec<u8>, Arc<Semaphore>>>);

/// A place in the queue for one key.
pub(crate) struct KeyPermit<'a> {
    turns: &'a KeyQueues,
    key: Vec<u8>,
    queue: Option<Arc<Semaphore>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl KeyQueues {
    /// Joins the queue of a `watched` key, or else starts one for the key that was `contended`.
    pub(crate) fn join<'k>(
        &self,
        watched: impl Iterator<Item = &'k [u8]>,
        contended: Option<&'k [u8]>,
    ) -> Option<KeyPermit<'_>> {
        let mut queues = self.0.lock();
        let key = watched.filter(|key| queues.contains_key(*key)).min().or(contended)?;
        let queue = queues.entry(key.to_vec()).or_insert_with(|| Arc::new(Semaphore::new(1)));
        Some(KeyPermit { turns: self, key: key.to_vec(), queue: Some(queue.clone()), permit: None })
    }
}

impl KeyPermit<'_> {
    /// Completes at the front of the queue, where the caller stays until this is dropped.
    pub(crate) async fn wait(&mut self) {
        if let Some(queue) = self.queue.clone() {
            self.permit = queue.acquire_owned().await.ok();
        }
    }

    /// Lets everybody go if a commit has `written` other keys than its own. Tasks that only
    /// read a key do not compete for it.
    pub(crate) fn review(&self, written: &HashSet<Vec<u8>>) {
        let only_reads = !written.is_empty() && !written.contains(&self.key);
        if only_reads && self.permit.is_some() && !self.is_void() {
            self.turns.0.lock().remove(&self.key).into_iter().for_each(|queue| queue.close());
        }
    }

    /// Whether its queue has been dissolved.
    pub(crate) fn is_void(&self) -> bool {
        self.queue.as_ref().is_none_or(|queue| queue.is_closed())
    }
}

impl Drop for KeyPermit<'_> {
    fn drop(&mut self) {
        self.permit = None;
        let mut queues = self.turns.0.lock();
        self.queue = None;
        if queues.get(&self.key).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(&self.key);
        }
    }
}
