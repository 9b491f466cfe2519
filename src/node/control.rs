//! The connection on which discovery asks one server, so that its questions do not wait behind users'
//! commands. While the server is at `maxclients` it is closed, and they share the users' connection.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::signals::Signals;
use crate::Error;
use crate::connection::{Connection, Listener};
use crate::error::is_at_maxclients;
use crate::time::REFUSAL_LASTS;

/// It listens to the node's pool, and passes on what it hears.
pub(super) struct Control {
    pub(super) signals: Arc<Signals>,
    state: Mutex<ControlState>,
}

enum ControlState {
    Unused,
    Own(Arc<Connection>),
    SharedUntil(Instant),
}

pub(super) enum ControlConnection<'a> {
    Own(Arc<Connection>),
    Shared(&'a Connection),
}

impl Deref for ControlConnection<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        match self {
            Self::Own(own) => own,
            Self::Shared(shared) => shared,
        }
    }
}

impl Control {
    pub(super) fn new(signals: &Arc<Signals>) -> Self {
        Self { signals: signals.clone(), state: Mutex::new(ControlState::Unused) }
    }

    /// The connection to ask on: the one that `open` makes, or else the `pooled` one.
    pub(super) fn connection<'a>(
        &self,
        pooled: &'a Connection,
        open: impl FnOnce() -> Connection,
    ) -> ControlConnection<'a> {
        let mut state = self.state.lock();
        match &*state {
            ControlState::Own(own) => ControlConnection::Own(own.clone()),
            ControlState::SharedUntil(end) if Instant::now() < *end => {
                ControlConnection::Shared(pooled)
            }
            _ => {
                let own = Arc::new(open());
                *state = ControlState::Own(own.clone());
                ControlConnection::Own(own)
            }
        }
    }

    pub(super) fn own(&self) -> Option<Arc<Connection>> {
        if let ControlState::Own(own) = &*self.state.lock() { Some(own.clone()) } else { None }
    }

    /// Gives up its own connection if `refusal` says that the server has no room. Says whether so.
    pub(super) fn makes_room_after(&self, refusal: &Error) -> bool {
        let is_crowded = is_at_maxclients(refusal.message());
        if is_crowded {
            let shared = ControlState::SharedUntil(Instant::now() + REFUSAL_LASTS);
            drop(std::mem::replace(&mut *self.state.lock(), shared));
        }
        is_crowded
    }
}

impl Listener for Control {
    fn dial_failed(&self, cause: &Error) {
        self.makes_room_after(cause);
    }

    fn closed(&self, cause: Option<&Error>) {
        self.signals.closed(cause);
    }

    fn stalled(&self) {
        self.signals.stalled();
    }

    fn sent(&self, commands: usize) {
        self.signals.sent(commands);
    }
}
