//! A leased connection in a user's hands, and the rules that keep it sound.
//!
//! Every command on it gets exactly one reply. Under a WATCH, once anything has gone wrong that
//! another attempt could cure, nothing more is sent, so EXEC cannot follow a failed read.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::command::{Flags, Request};
use crate::connection::{ReplyFuture, SendOptions};
use crate::node::Lease;
use crate::request::cross_slot;
use crate::resp::Args;
use crate::time::after;
use crate::topology::Identity;
use crate::{Address, Error, ErrorKind, Outcome, Result, slot};

pub(crate) struct ExclusiveConnection {
    pub(crate) lease: Lease,
    /// `None` for a dedicated connection.
    watch: Option<WatchedKeys>,
    /// Whether the user has sent MULTI and not ended it. Held while a batch is queued.
    in_multi: Mutex<bool>,
}

struct WatchedKeys {
    slot: Option<u16>,
    /// The watched keys, if an ASK led here. This node cannot speak for any others.
    asked_for: Option<Vec<Vec<u8>>>,
    stage: Mutex<WatchState>,
    /// The keys that the commit writes.
    written: Mutex<HashSet<Vec<u8>>>,
}

/// How far one attempt at an optimistic transaction has come.
#[derive(Clone)]
pub(crate) enum WatchState {
    Reading,
    /// EXEC is on its way, or its outcome is unknown.
    Committing,
    Committed,
    /// Another client changed a watched key.
    Beaten,
    /// Nothing was written, and another attempt may succeed; at `asked`, if that is given.
    Spoiled {
        cause: Error,
        asked: Option<Address>,
    },
    Over,
}

fn misuse(message: &'static str) -> Error {
    Error::new(ErrorKind::Usage, message)
}

impl ExclusiveConnection {
    /// For the keys of `watch`, which are in `slot`.
    pub(super) fn watching(
        lease: Lease,
        watch: &Request,
        slot: Option<u16>,
        asking: bool,
    ) -> Arc<Self> {
        let asked_for = asking.then(|| watch.keys().map(<[u8]>::to_vec).collect());
        Self::new(
            lease,
            Some(WatchedKeys {
                slot,
                asked_for,
                stage: Mutex::new(WatchState::Reading),
                written: Mutex::default(),
            }),
        )
    }

    /// A connection that is never reused, whatever is done on it.
    pub(super) fn dedicated(lease: Lease) -> Arc<Self> {
        Self::new(lease, None)
    }

    fn new(lease: Lease, watch: Option<WatchedKeys>) -> Arc<Self> {
        lease.set_dirty(true);
        Arc::new(Self { lease, watch, in_multi: Mutex::new(false) })
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    pub(crate) fn slot(&self) -> Option<u16> {
        self.watch.as_ref()?.slot
    }

    /// The node to which each command must say ASKING first, if it must.
    pub(crate) fn asking(&self) -> Option<&Address> {
        self.watch.as_ref()?.asked_for.as_ref().map(|_| self.lease.target().node.address())
    }

    pub(super) fn take_written_keys(&self) -> HashSet<Vec<u8>> {
        self.watch
            .as_ref()
            .map(|watch| std::mem::take(&mut *watch.written.lock()))
            .unwrap_or_default()
    }

    /// Moves a watch on to `next`, and gives the stage that it was in.
    pub(crate) fn advance(&self, next: WatchState) -> Option<WatchState> {
        self.watch.as_ref().map(|watch| std::mem::replace(&mut *watch.stage.lock(), next))
    }

    /// Notes a failure that a shared connection would have retried.
    pub(crate) fn spoil(&self, cause: &Error, asked: Option<Address>, at_exec: bool) {
        let Some(watch) = &self.watch else { return };
        let mut stage = watch.stage.lock();
        let wrote_nothing = match *stage {
            WatchState::Reading => true,
            WatchState::Committing => at_exec && cause.outcome() == Outcome::NotApplied,
            _ => false,
        };
        if wrote_nothing {
            *stage = WatchState::Spoiled { cause: cause.clone(), asked };
        }
    }

    /// Whether `request` may be sent here, alone or in a transaction (`atomic`).
    pub(crate) fn check(&self, request: &Request, atomic: bool) -> Result<()> {
        let stateful = request.flags.contains(Flags::STATEFUL);
        if stateful && let Some(why) = upsets_replies(request.spec.name) {
            return Err(misuse(why));
        }
        if stateful && atomic {
            return Err(misuse("a command that changes the connection cannot be in a transaction"));
        }
        let Some(watch) = &self.watch else { return Ok(()) };
        if stateful && request.spec.name != "WATCH" {
            return Err(misuse("`watch` manages its connection; use `dedicated` for this command"));
        }
        // Scripts and modules' commands may well only read.
        let writes = request.flags & (Flags::WRITE | Flags::SCRIPT | Flags::UNKNOWN);
        if writes == Flags::WRITE && !atomic {
            return Err(misuse(
                "this write would run unguarded, and again on every attempt; pass it to `commit`",
            ));
        }
        if watch.slot.is_some_and(|slot| request.keys().any(|key| slot::of(key) != slot)) {
            return Err(cross_slot());
        }
        if let Some(asked_for) = &watch.asked_for
            && !request.keys().all(|key| asked_for.iter().any(|watched| watched == key))
        {
            let message = "the slot is migrating, and the keys may be on two nodes";
            let cause = Error::new(ErrorKind::Redirect, message);
            self.spoil(&cause, None, false);
            return Err(cause);
        }
        Ok(())
    }

    /// Queues a batch of `requests` with `submit`, if the state of the connection allows it.
    /// `submit` is told whether the batch must go alone.
    pub(crate) fn admit<'r>(
        &self,
        requests: impl Iterator<Item = &'r Request>,
        atomic: bool,
        submit: impl FnOnce(bool) -> ReplyFuture,
    ) -> Result<ReplyFuture> {
        let refuse = |why| Err(misuse(why));
        let mut was_in_multi = self.in_multi.lock();
        let mut stage = self.watch.as_ref().map(|watch| watch.stage.lock());
        match stage.as_deref() {
            None if atomic && *was_in_multi => {
                return refuse("a MULTI is open on this connection; send EXEC or DISCARD first");
            }
            None | Some(WatchState::Reading) => {}
            Some(WatchState::Spoiled { cause, .. }) => return Err(cause.clone()),
            Some(WatchState::Over) => return refuse("this handle's `watch` has ended"),
            Some(_) if atomic => return refuse("a `watch` closure can commit only once"),
            Some(_) => {}
        }
        let (mut in_multi, mut alone) = (*was_in_multi, *was_in_multi);
        for (place, request) in requests.enumerate() {
            if let Some(watch) =
                self.watch.as_ref().filter(|_| atomic && request.flags.contains(Flags::WRITE))
            {
                watch.written.lock().extend(request.keys().map(<[u8]>::to_vec));
            }
            match request.spec.name {
                "MULTI" => in_multi = true,
                "EXEC" | "DISCARD" | "RESET" => in_multi = false,
                // Redis 8 sends no reply at all to a failed login that follows another command.
                "AUTH" | "HELLO" if in_multi || place > 0 || self.lease.connection().load() > 0 => {
                    return refuse("AUTH and HELLO must be sent while nothing else is pending");
                }
                "AUTH" | "HELLO" => alone = true,
                _ => {}
            }
        }
        let reply_future = submit(alone);
        *was_in_multi = in_multi;
        if let (Some(stage), true) = (&mut stage, atomic) {
            **stage = WatchState::Committing;
        }
        Ok(reply_future)
    }

    /// Whether the server said within `timeout` that the idle connection now watches nothing.
    pub(super) async fn unwatch(&self, timeout: Duration) -> bool {
        let connection = self.lease.connection();
        let options = SendOptions::internal(after(Instant::now(), timeout), Identity::UNKNOWN);
        if connection.load() > 0 {
            return false;
        }
        match connection.submit(options, |writer| writer.push(&Args::of(["UNWATCH"]))) {
            Ok((reply_future, _)) => {
                reply_future.await.frames.first().is_some_and(|frame| frame == "+OK\r\n")
            }
            Err(_) => false,
        }
    }
}

/// Why no connection can take the command `name`, which does not get exactly one reply.
fn upsets_replies(name: &str) -> Option<&'static str> {
    Some(match name {
        "SUBSCRIBE" | "PSUBSCRIBE" | "SSUBSCRIBE" | "UNSUBSCRIBE" | "PUNSUBSCRIBE"
        | "SUNSUBSCRIBE" => {
            "messages are not replies; use `subscribe`, `psubscribe` or `ssubscribe`"
        }
        "CLIENT REPLY" => "every command needs its reply; use a pipeline to save round trips",
        "MONITOR" | "SYNC" | "PSYNC" | "REPLCONF" | "SCRIPT DEBUG" | "CLUSTER SYNCSLOTS" => {
            "after this command the server no longer answers each command once; use redis-cli"
        }
        _ => return None,
    })
}

/// Why a stateful command cannot run on a shared connection, and what to call instead.
pub(crate) fn not_for_sharing(request: &Request) -> Error {
    let instead = match request.spec.name {
        "MULTI" | "EXEC" | "DISCARD" => "use `transaction`",
        "WATCH" | "UNWATCH" => "use `watch`",
        "SUBSCRIBE" | "UNSUBSCRIBE" => "use `subscribe`",
        "PSUBSCRIBE" | "PUNSUBSCRIBE" => "use `psubscribe`",
        "SSUBSCRIBE" | "SUNSUBSCRIBE" => "use `ssubscribe`",
        "SELECT" => "put the database in the URL or the `Config`",
        "AUTH" => "put the credentials in the URL or the `Config`",
        "HELLO" => "set `protocol` in the URL or the `Config`",
        "CLIENT SETNAME" => "set `client_name` in the URL or the `Config`",
        "READONLY" | "READWRITE" => "use `on_replica` or `on_primary`",
        "ASKING" => "leave redirects to the client",
        "QUIT" => "use `close`",
        _ => "",
    };
    let or = if instead.is_empty() { "" } else { ", or " };
    let message = format!(
        "this command would change a connection that other calls share: \
             {instead}{or}take a connection of your own with `dedicated`"
    );
    Error::new(ErrorKind::Usage, message).with_command(request.spec.name)
}
