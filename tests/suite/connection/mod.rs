//! One connection under cancellation, timeouts and a faulty network.

mod at_most_once;
mod late_writes;
mod outcomes;
mod recovery;
mod replies;
mod virtual_time;

use keyway::Client;

/// A client that keeps to the one address, so that a proxy in front of it sees everything.
async fn connect(url: String, options: &str) -> Client {
    Client::connect(format!("{url}?direct=true&{options}")).await.unwrap()
}
