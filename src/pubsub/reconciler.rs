//! The task that makes the servers' subscriptions match the wanted ones. Nothing else sends on a
//! subscriber connection, apart from the connection's own PING.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::take;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;

use super::hub::Hub;
use super::listener::SocketListener;
use super::placement::{Placement, SocketKey};
use super::setting_check::SettingCheck;
use super::state::PubSubState;
use super::topic_state::ConnId;
use crate::connection::{
    BatchError, Connection, ConnectionKind, ReplyFuture, SendOptions, SubmitError,
};
use crate::node::NodeRegistry;
use crate::resp::Args;
use crate::topology::Identity;

/// How often a connection that refuses commands is tried again.
const RETRY: Duration = Duration::from_millis(25);

/// How often discovery is asked to look for a successor while a server is out of reach.
const REFRESH_EVERY: Duration = Duration::from_millis(200);

/// How long a cluster node may be out of reach before its channels go to another.
const DOWN: Duration = Duration::from_millis(400);

/// How long a connection with no subscriptions is kept for the next one.
const UNUSED: Duration = Duration::from_secs(30);

/// How long gaps are held back, so that one outage of many channels gives one.
const GATHER: Duration = Duration::from_millis(100);

/// How long a server that keeps talking may take to answer a batch.
const ANSWER: Duration = Duration::from_secs(30);

pub(super) struct Reconciler {
    hub: Arc<Hub>,
    registry: Arc<NodeRegistry>,
    placement: Placement,
    sockets: BTreeMap<ConnId, SubscriberSocket>,
    gaps_due: Option<Instant>,
    refresh_at: Instant,
}

struct SubscriberSocket {
    key: SocketKey,
    /// What the server must show, as of the last routing table that had its address.
    identity: Identity,
    batch: Option<ReplyFuture>,
    connection: Connection,
    condition: SocketState,
    since: Instant,
    setting: SettingCheck,
}

#[derive(Clone, Copy, PartialEq)]
enum SocketState {
    Usable,
    Unused,
    Down,
}

impl Reconciler {
    pub(super) fn new(hub: Arc<Hub>, registry: Arc<NodeRegistry>) -> Self {
        Self {
            hub,
            registry,
            placement: Placement::default(),
            sockets: BTreeMap::new(),
            gaps_due: None,
            refresh_at: Instant::now(),
        }
    }

    pub(super) async fn run(mut self) {
        let (hub, registry) = (self.hub.clone(), self.registry.clone());
        let mut published = pin!(registry.published());
        let mut new_table = true;
        while !registry.is_closed() {
            let moved = self.follow_table(new_table);
            let (closed, due, moves, wants_refresh) = hub.edit(|state| {
                if moved {
                    state.touch_all();
                }
                let due = self.reconcile(state);
                (state.is_closed(), due, take(&mut state.moves), take(&mut state.wants_refresh))
            });
            if closed {
                return;
            }
            for (slot, to) in moves {
                registry.reassign(slot, &registry.config().map_address(to));
            }
            if wants_refresh {
                registry.request_refresh();
            }

            let timer = async { tokio::time::sleep_until(due?).map(Some).await };
            new_table = tokio::select! {
                biased;
                () = &mut published => true,
                () = poll_fn(|cx| self.poll_answers(cx)) => false,
                () = hub.needs_reconcile.notified() => false,
                Some(()) = timer => false,
            };
            if new_table {
                published.set(registry.published());
            }
        }
    }

    /// Brings the placement up to date, and says whether it changed.
    fn follow_table(&mut self, new_table: bool) -> bool {
        let home_is_down = self.sockets.values().any(|socket| {
            !socket.key.sharded
                && self.placement.home() == Some(&socket.key.address)
                && socket.condition == SocketState::Down
                && socket.since.elapsed() >= DOWN
        });
        if !new_table && !home_is_down {
            return false;
        }
        let next = self.placement.next(&self.registry.table(), home_is_down);
        std::mem::replace(&mut self.placement, next) != self.placement
    }

    /// Sends what can be sent, and says when to come back if nothing else happens.
    fn reconcile(&mut self, state: &mut PubSubState) -> Option<Instant> {
        let (registry, now) = (&self.registry, Instant::now());
        let mut due = Vec::from_iter(state.plan(&self.placement, now));
        due.extend(state.audit(registry.config().timeout, now));
        for (id, key) in state.conns() {
            let socket = self.sockets.entry(id).or_insert_with(|| {
                let listener =
                    Arc::new(SocketListener::new(self.hub.clone(), registry, id, key.sharded));
                let connection = Connection::new(
                    registry.connector(),
                    &key.address,
                    ConnectionKind::Subscriber,
                    listener,
                );
                let (identity, condition) = (Identity::NOBODY, SocketState::Usable);
                let setting = SettingCheck::Idle;
                SubscriberSocket {
                    key,
                    identity,
                    batch: None,
                    connection,
                    condition,
                    since: now,
                    setting,
                }
            });
            if !state.is_unused(id) {
                due.extend(socket.tend(registry, state, id, now).then(|| now + RETRY));
                if socket.connection.is_open() {
                    due.extend(socket.setting.tend(registry, state, id, &socket.key.address, now));
                } else {
                    socket.setting = SettingCheck::Idle;
                }
            } else if socket.has_been(SocketState::Unused, now) < UNUSED
                && socket.connection.is_open()
            {
                due.push(socket.since + UNUSED);
            } else {
                state.remove_conn(id);
                self.sockets.remove(&id);
            }
        }
        if now >= self.refresh_at
            && self.sockets.values().any(|it| it.condition == SocketState::Down)
        {
            (state.wants_refresh, self.refresh_at) = (true, now + REFRESH_EVERY);
        }
        // Gaps wait for the other confirmations in flight, but not for long.
        if state.subscribers.owes_gaps() {
            let until = *self.gaps_due.get_or_insert(now + GATHER);
            if now < until && self.sockets.values().any(|socket| socket.batch.is_some()) {
                due.push(until);
            } else {
                state.subscribers.pay_gaps();
                self.gaps_due = None;
            }
        }
        due.into_iter().min()
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut answered = Poll::Pending;
        for socket in self.sockets.values_mut() {
            if socket.setting.poll(cx).is_ready() {
                answered = Poll::Ready(());
            }
            if let Some(Poll::Ready(answer)) = socket.batch.as_mut().map(|it| Pin::new(it).poll(cx))
            {
                if let Some(BatchError::Expired) = answer.error {
                    socket.connection.sever();
                }
                socket.batch = None;
                answered = Poll::Ready(());
            }
        }
        answered
    }
}

/// Streams end with the task, also when the runtime drops it.
impl Drop for Reconciler {
    fn drop(&mut self) {
        self.hub.edit(PubSubState::close);
    }
}

impl SubscriberSocket {
    /// Notes the condition, and says for how long it has held.
    fn has_been(&mut self, condition: SocketState, now: Instant) -> Duration {
        if self.condition != condition {
            (self.condition, self.since) = (condition, now);
        }
        now - self.since
    }

    /// Sends the connection's commands if it can. Says whether it should be tried again shortly.
    fn tend(
        &mut self,
        registry: &NodeRegistry,
        state: &mut PubSubState,
        id: ConnId,
        now: Instant,
    ) -> bool {
        self.identity = registry.table().identity_at(&self.key.address).unwrap_or(self.identity);
        match self.connection.admits(self.identity) {
            Ok(()) | Err(SubmitError::Full) => _ = self.has_been(SocketState::Usable, now),
            Err(refused) => {
                // A slow first dial is no fault: leaving would only start another.
                let dialling = matches!(refused, SubmitError::Dialling);
                self.has_been(if dialling { SocketState::Usable } else { SocketState::Down }, now);
                if let SubmitError::Down(cause) = refused {
                    let hopeless = cause.is_misconfiguration();
                    state.unreachable(id, cause, hopeless || registry.config().fail_fast);
                }
                return true;
            }
        }
        if self.batch.is_none() && state.has_commands(id) {
            let options =
                SendOptions { alone: true, ..SendOptions::internal(now + ANSWER, self.identity) };
            self.batch = state.ask(id, |commands| {
                let sent = self.connection.submit(options, |batch| {
                    for (topic, verb) in commands {
                        batch.push(&Args::of([topic.kind.command(*verb).as_bytes(), &topic.name]));
                    }
                });
                sent.ok().map(|(reply, _)| reply)
            });
        }
        self.batch.is_none() && state.has_commands(id)
    }
}
