//! The task that makes the servers' subscriptions match the wanted ones. Nothing else sends on a
//! subscriber connection, apart from the connection's own PING.

use std::{
    future::poll_fn,
    mem::take,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures::FutureExt;

use super::{
    hub::Hub,
    ledger::{Ledger, LineId},
    link::Link,
    placement::{Placement, Site},
    setting_check::SettingCheck,
};
use crate::{
    ErrorKind,
    connection::{Break, Connection, Kind, Refused, Terms, Ticket},
    node::Fleet,
    resp::Args,
    topology::Identity,
};

/// How often a connection that refuses commands is tried again.
const RETRY: Duration = Duration::from_millis(25);

/// How often discovery is asked to look for a successor while a server is out of reach.
const RESCAN: Duration = Duration::from_millis(200);

/// How long a cluster node may be out of reach before its channels go to another.
const DOWN: Duration = Duration::from_millis(400);

/// How long a connection with no subscriptions is kept for the next one.
const UNUSED: Duration = Duration::from_secs(30);

/// How long gaps are held back, so that one outage of many channels gives one.
const GATHER: Duration = Duration::from_millis(100);

/// How long a server that keeps talking may take to answer a batch.
const ANSWER: Duration = Duration::from_secs(30);

pub(super) struct Owner {
    hub: Arc<Hub>,
    fleet: Arc<Fleet>,
    placement: Placement,
    sockets: HashMap<LineId, Socket>,
    gaps_due: Option<Instant>,
    rescan_at: Instant,
}

struct Socket {
    site: Site,
    /// What the server must show, as of the last view that had its address.
    identity: Identity,
    batch: Option<Ticket>,
    connection: Connection,
    condition: Condition,
    since: Instant,
    setting: SettingCheck,
}

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Usable,
    Unused,
    Down,
}

impl Owner {
    pub(super) fn new(hub: Arc<Hub>, fleet: Arc<Fleet>) -> Self {
        Self {
            hub,
            fleet,
            placement: Placement::default(),
            sockets: HashMap::default(),
            gaps_due: None,
            rescan_at: Instant::now(),
        }
    }

    pub(super) async fn run(mut self) {
        let (hub, fleet) = (self.hub.clone(), self.fleet.clone());
        let mut published = pin!(fleet.published());
        let mut new_view = true;
        while !fleet.is_closed() {
            let moved = self.follow_view(new_view);
            let (closed, due, moves, doubts_view) = hub.edit(|ledger| {
                if moved {
                    ledger.touch_all();
                }
                let due = self.reconcile(ledger);
                (ledger.is_closed(), due, take(&mut ledger.moves), take(&mut ledger.doubts_view))
            });
            if closed {
                return;
            }
            for (slot, to) in moves {
                fleet.reassign(slot, &fleet.config().map_address(to));
            }
            if doubts_view {
                fleet.request_refresh();
            }

            let timer = async { tokio::time::sleep_until(due?.into()).map(Some).await };
            new_view = tokio::select! {
                biased;
                () = &mut published => true,
                () = poll_fn(|cx| self.poll_answers(cx)) => false,
                () = hub.stirred.notified() => false,
                Some(()) = timer => false,
            };
            if new_view {
                published.set(fleet.published());
            }
        }
    }

    /// Brings the placement up to date, and says whether it changed.
    fn follow_view(&mut self, new_view: bool) -> bool {
        let home_is_down = self.sockets.values().any(|socket| {
            !socket.site.sharded
                && self.placement.home() == Some(&socket.site.address)
                && socket.condition == Condition::Down
                && socket.since.elapsed() >= DOWN
        });
        if !new_view && !home_is_down {
            return false;
        }
        let next = self.placement.next(&self.fleet.view(), home_is_down);
        std::mem::replace(&mut self.placement, next) != self.placement
    }

    /// Sends what can be sent, and says when to come back if nothing else happens.
    fn reconcile(&mut self, ledger: &mut Ledger) -> Option<Instant> {
        let (fleet, now) = (&self.fleet, Instant::now());
        let mut due = Vec::from_iter(ledger.plan(&self.placement, now));
        due.extend(ledger.audit(fleet.config().timeout, now));
        for (id, site) in ledger.lines() {
            let socket = self.sockets.entry(id).or_insert_with(|| {
                let link = Arc::new(Link::new(self.hub.clone(), fleet, id, site.sharded));
                let connection =
                    Connection::new(fleet.origin(), &site.address, Kind::Subscriber, link);
                let (identity, condition) = (Identity::NOBODY, Condition::Usable);
                let setting = SettingCheck::Idle;
                Socket { site, identity, batch: None, connection, condition, since: now, setting }
            });
            if !ledger.is_unused(id) {
                due.extend(socket.tend(fleet, ledger, id, now).then(|| now + RETRY));
                if socket.connection.is_open() {
                    due.extend(socket.setting.tend(fleet, ledger, id, &socket.site.address, now));
                } else {
                    socket.setting = SettingCheck::Idle;
                }
            } else if socket.has_been(Condition::Unused, now) < UNUSED
                && socket.connection.is_open()
            {
                due.push(socket.since + UNUSED);
            } else {
                ledger.hang_up(id);
                self.sockets.remove(&id);
            }
        }
        if now >= self.rescan_at && self.sockets.values().any(|it| it.condition == Condition::Down)
        {
            (ledger.doubts_view, self.rescan_at) = (true, now + RESCAN);
        }
        // Gaps wait for the other confirmations in flight, but not for long.
        if ledger.audience.owes_gaps() {
            let until = *self.gaps_due.get_or_insert(now + GATHER);
            if now < until && self.sockets.values().any(|socket| socket.batch.is_some()) {
                due.push(until);
            } else {
                ledger.audience.pay_gaps();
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
                if let Some(Break::Expired) = answer.broke {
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
impl Drop for Owner {
    fn drop(&mut self) {
        self.hub.edit(Ledger::close);
    }
}

impl Socket {
    /// Notes the condition, and says for how long it has held.
    fn has_been(&mut self, condition: Condition, now: Instant) -> Duration {
        if self.condition != condition {
            (self.condition, self.since) = (condition, now);
        }
        now - self.since
    }

    /// Sends the line's commands if it can. Says whether it should be tried again shortly.
    fn tend(&mut self, fleet: &Fleet, ledger: &mut Ledger, id: LineId, now: Instant) -> bool {
        self.identity = fleet.view().identity_at(&self.site.address).unwrap_or(self.identity);
        match self.connection.admits(self.identity) {
            Ok(()) | Err(Refused::Full) => _ = self.has_been(Condition::Usable, now),
            Err(refused) => {
                // A slow first dial is no fault: leaving would only start another.
                let dialling = matches!(refused, Refused::Dialling);
                self.has_been(if dialling { Condition::Usable } else { Condition::Down }, now);
                if let Refused::Down(cause) = refused {
                    let hopeless = matches!(cause.kind(), ErrorKind::Auth | ErrorKind::Config);
                    ledger.unreachable(id, cause, hopeless || fleet.config().fail_fast);
                }
                return true;
            }
        }
        if self.batch.is_none() && ledger.has_commands(id) {
            let terms = Terms { alone: true, ..Terms::internal(now + ANSWER, self.identity) };
            self.batch = ledger.ask(id, |commands| {
                let sent = self.connection.submit(terms, None, |batch| {
                    for (topic, verb) in commands {
                        batch.push(&Args::of([topic.kind.command(*verb).as_bytes(), &topic.name]));
                    }
                });
                sent.ok()
            });
        }
        self.batch.is_none() && ledger.has_commands(id)
    }
}
