//! Exclusive connections, for calls that block or leave state behind.
//!
//! A connection returns to the pool only when it is idle and clean. Otherwise it is closed, which
//! also makes the server forget a blocked command.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::pool::Node;
use super::routing_table::Target;
use crate::connection::{Connection, ConnectionKind};
use crate::{Error, ErrorKind, Result};

/// The sole use of one socket. It is never redialled, so state set on it holds or the next
/// command fails.
pub(crate) struct Lease {
    target: Target,
    connection: Arc<Connection>,
    dirty: AtomicBool,
    _permit: OwnedSemaphorePermit,
}

impl Lease {
    /// Waits until `deadline` while all of the server's leases are out. The connection may not be
    /// dialled yet.
    pub(crate) async fn take(target: &Target, deadline: Instant) -> Result<Self> {
        let Node { leases, connector, address, .. } = &*target.node;
        let exhausted = |_| {
            let most = connector.dialer.config().max_leases;
            let message = format!(
                "all {most} connections for blocking calls, `watch` and `dedicated` are in use \
                 (max_leases)"
            );
            Error::new(ErrorKind::Connection, message).with_node(address)
        };
        let permit = timeout_at(deadline, leases.permits.clone().acquire_owned()).await;
        let permit = permit.map_err(exhausted)?;
        let permit = permit.map_err(|_| Error::closed())?;
        let reused = std::iter::from_fn(|| leases.idle.lock().pop())
            .find(|connection| connection.park(false));
        let connection =
            reused.unwrap_or_else(|| Arc::new(target.node.open(ConnectionKind::Exclusive)));
        Ok(Self {
            target: target.clone(),
            connection,
            dirty: AtomicBool::new(false),
            _permit: permit,
        })
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Says whether the connection may hold state that its next user must not find.
    pub(crate) fn set_dirty(&self, dirty: bool) {
        self.dirty.store(dirty, Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let leases = &self.target.node.leases;
        if !self.dirty.load(Relaxed) && !leases.permits.is_closed() && self.connection.park(true) {
            leases.idle.lock().push(self.connection.clone());
        }
    }
}
