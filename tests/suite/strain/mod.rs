//! Pauses, distance and limits, on real servers. What depends on rates and times is in the simulation
//! and in the strain benchmark.

mod large;
mod limits;
mod order;
mod runtimes;
mod silence;

use futures::FutureExt;
use keyway::Client;
use tokio::task::JoinHandle;

/// Deadlines that a loaded machine does not miss. The limits on silence stay as they are.
async fn connect(url: String, options: &str) -> Client {
    Client::connect(format!("{url}?timeout=60s&connect_timeout=30s&{options}")).await.unwrap()
}

/// Polls `call` once, which starts it, and leaves the rest to a task.
fn start<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let mut call = Box::pin(tokio::task::unconstrained(call));
    match (&mut call).now_or_never() {
        Some(done) => tokio::spawn(async { done }),
        None => tokio::spawn(call),
    }
}
