//! Lets one client's tasks take turns at keys that they were found to compete for.
//!
//! Pauses alone give every attempt the same odds, so some task keeps losing. A queue exists only
//! while somebody is in it, and is never needed for correctness.

use std::sync::Arc;

use foldhash::HashMap;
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
    /// Joins the queue for `key`. If there is none, starts one only for a caller that has `lost`.
    pub(crate) fn join(&self, key: &[u8], lost: bool) -> Option<KeyPermit<'_>> {
        let mut queues = self.0.lock();
        if !lost && !queues.contains_key(key) {
            return None;
        }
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
