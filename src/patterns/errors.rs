//! What the patterns make of a failure.

use crate::{Client, Error, ErrorKind};

/// The error for a key that holds something else than a pattern expects.
pub(super) fn foreign(expected: &str) -> Error {
    let message =
        format!("the key holds other data than {expected} in a format that this release knows");
    Error::new(ErrorKind::Conversion, message)
}

/// Starts `task`, which closing `redis` waits for. The caller may be a destructor that runs after
/// the runtime has gone.
pub(super) fn spawn(redis: &Client, task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let open = redis.delay_close();
        runtime.spawn(async move {
            task.await;
            drop(open);
        });
    }
}
