//! The sockets' side of the state: what servers say, taken in the order that they say it.
//!
//! Each command names one topic and so has one answer. A confirmation is matched by kind and name,
//! and an error belongs to the oldest command that has no answer.

use std::time::Duration;

use tokio::time::Instant;

use super::{ConnId, PubSubState, RegistrationState, Sending};
use crate::{
    Error, ErrorKind,
    error::Refusal,
    pubsub::{Gap, Topic, TopicKind, message_batch::MessageBatchBuilder, topic::Verb},
    slot,
};

/// The pause before asking again after a refusal that will pass, and after any other.
const SOON: Duration = Duration::from_millis(50);
const LATER: Duration = Duration::from_secs(1);

impl PubSubState {
    /// Passes the drafted messages on, and empties the draft.
    pub(in crate::pubsub) fn publish(&mut self, conn: ConnId, draft: &mut MessageBatchBuilder<'_>) {
        if let Some(entry) =
            draft.first().and_then(|first| self.topics.get(first.kind, first.name()))
            && entry.registration(conn).is_some_and(|registration| {
                registration.wanted && registration.stage == RegistrationState::Held
            })
        {
            let runs = std::iter::repeat_n(draft.to_run(), entry.hearing.len());
            for (number, run) in entry.hearing.iter().zip(runs) {
                self.subscribers.deliver(*number, run);
            }
        }
        draft.clear();
    }

    /// Takes in a confirmation, and says whether it answers a command.
    pub(in crate::pubsub) fn confirm(
        &mut self,
        conn: ConnId,
        verb: Verb,
        kind: TopicKind,
        name: &[u8],
    ) -> bool {
        let Some(entry) = self.topics.get(kind, name) else { return false };
        let Some(registration) = entry.registration(conn) else { return false };
        let topic = Topic { kind, name: name.into() };
        let asked = registration.stage == RegistrationState::Asked(verb);
        match verb {
            Verb::Subscribe if asked => {
                registration.stage = RegistrationState::Held;
                if registration.wanted {
                    entry.resume(&topic, &mut self.subscribers);
                    self.needs_reconcile |= self.subscribers.owes_gaps();
                    return true;
                }
            }
            Verb::Unsubscribe if asked => registration.stage = RegistrationState::Absent,
            // This is how a server says that the slot has left it.
            Verb::Unsubscribe if registration.stage == RegistrationState::Held => {
                registration.stage = RegistrationState::Absent;
                if registration.wanted {
                    entry.interrupt(&Gap::moved(), Instant::now(), &mut self.unreported_since);
                }
                self.wants_refresh = true;
            }
            _ => return false,
        }
        self.touch(topic);
        asked
    }

    /// Takes in an error, and says whether it answers a command, which may be a PING.
    pub(in crate::pubsub) fn refuse(&mut self, id: ConnId, text: &[u8]) -> bool {
        let Some(conn) = self.conns.get_mut(&id) else { return true };
        let mut is_open = |(topic, verb): &(Topic, Verb)| {
            let registration = self.topics.of(topic).and_then(|entry| entry.registration(id));
            registration
                .is_some_and(|registration| registration.stage == RegistrationState::Asked(*verb))
        };
        while conn.asked.pop_if(|command| !is_open(command)).is_some() {}

        let refusal = Refusal::parse(text, &conn.key.address);
        let moved = matches!(refusal, Some(Refusal::Moved { .. }));
        if let Some(Refusal::Moved { slot, to }) = &refusal {
            self.moves.insert(*slot, to.clone());
            self.needs_reconcile = true;
            // An SUNSUBSCRIBE that crossed the server's own has been answered by that.
            if conn.asked.last().is_none_or(|(topic, _)| slot::of(&topic.name) != *slot) {
                return false;
            }
        }
        let Some((topic, verb)) = conn.asked.pop() else { return true };
        let Some(entry) = self.topics.of(&topic) else { return true };
        let error = explain(text, topic.kind, verb).with_node(&conn.key.address);
        let passes = refusal.is_some_and(|refusal| refusal.is_retryable());
        let gone = verb == Verb::Unsubscribe && (moved || !passes);
        if let Some(registration) = entry.registration(id) {
            registration.stage =
                if gone { RegistrationState::Absent } else { RegistrationState::Refused(verb) };
        }
        if verb == Verb::Subscribe && !passes {
            entry.report(&topic, &error, &mut self.subscribers);
        }
        conn.trouble = Some(error);
        self.wants_refresh |= passes;
        if !gone {
            self.resting.push((Instant::now() + if passes { SOON } else { LATER }, topic.clone()));
        }
        self.touch(topic);
        true
    }

    /// The socket is gone, and with it everything that it held.
    pub(in crate::pubsub) fn disconnect(&mut self, id: ConnId, cause: Option<&Error>) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.asked = Vec::new();
        conn.trouble = cause.cloned();
        let (gap, now) = (Gap::disconnected(cause.cloned()), Instant::now());
        for (topic, entry) in self.topics.iter() {
            let Some(registration) = entry.registration(id) else { continue };
            (registration.stage, registration.sending) =
                (RegistrationState::Absent, Sending::at_first(&topic));
            if registration.wanted {
                entry.interrupt(&gap, now, &mut self.unreported_since);
            }
            self.dirty.insert(topic);
        }
        self.needs_reconcile = true;
    }
}

fn explain(text: &[u8], kind: TopicKind, verb: Verb) -> Error {
    let error = Error::from_server(text).with_command(kind.command(verb));
    let lacks = ["unknown command", "not supported"].iter().any(|it| error.message().contains(it));
    if lacks { error.with_kind(ErrorKind::Unsupported) } else { error }
}
