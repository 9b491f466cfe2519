//! The reconciler's side of the state: where each topic belongs, and which commands get it there.
//!
//! A topic has at most one command in flight on a connection, chosen from its state at the time of
//! sending, so an old wish cannot overtake a new one.

use std::{mem::take, time::Duration};

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Conn, ConnId, Outage, PubSubState, Registration, RegistrationState, Sending};
use crate::{
    Error, ErrorKind,
    pubsub::{
        Gap, Topic,
        placement::{Placement, SocketKey},
        topic::Verb,
    },
};

impl Registration {
    fn awaits_setting(&self) -> bool {
        self.wanted && matches!(self.sending, Sending::Unknown)
    }

    fn needs(&self) -> Option<Verb> {
        match (self.wanted, self.stage) {
            (true, RegistrationState::Absent) if !self.awaits_setting() => Some(Verb::Subscribe),
            (false, RegistrationState::Held) => Some(Verb::Unsubscribe),
            _ => None,
        }
    }
}

impl PubSubState {
    pub(in crate::pubsub) fn touch_all(&mut self) {
        self.dirty.extend(self.topics.iter().map(|(topic, _)| topic));
    }

    /// Works out what the changed topics need, and says when a refused one is next due.
    pub(in crate::pubsub) fn plan(
        &mut self,
        placement: &Placement,
        now: Instant,
    ) -> Option<Instant> {
        for (_, topic) in self.resting.extract_if(.., |(until, _)| *until <= now) {
            for registration in
                self.topics.of(&topic).into_iter().flat_map(|entry| &mut entry.registrations)
            {
                registration.stage = match registration.stage {
                    RegistrationState::Refused(Verb::Unsubscribe) if !registration.wanted => {
                        RegistrationState::Held
                    }
                    RegistrationState::Refused(_) => RegistrationState::Absent,
                    stage => stage,
                };
            }
            self.dirty.insert(topic);
        }
        take(&mut self.dirty).into_iter().for_each(|topic| self.place(&topic, placement, now));
        self.resting.iter().map(|(until, _)| *until).min()
    }

    fn place(&mut self, topic: &Topic, placement: &Placement, now: Instant) {
        let Some(is_wanted) = self.topics.of(topic).map(|entry| entry.is_wanted()) else { return };
        let keys = if is_wanted { placement.keys(topic) } else { SmallVec::new() };
        let targets: SmallVec<[_; 1]> = keys.into_iter().map(|key| self.conn_to(key)).collect();
        let Some(entry) = self.topics.of(topic) else { return };

        let mut revived = false;
        // While its server is unknown, a topic is best off where it is.
        if !is_wanted || !targets.is_empty() {
            for &id in &targets {
                if let (None, Some(conn)) = (entry.registration(id), self.conns.get_mut(&id)) {
                    conn.registrations += 1;
                    let (stage, sending) = (RegistrationState::Absent, Sending::at_first(topic));
                    entry.registrations.push(Registration {
                        conn: id,
                        wanted: false,
                        stage,
                        sending,
                    });
                }
            }
            let mut moved = false;
            for registration in &mut entry.registrations {
                let wanted = targets.contains(&registration.conn);
                moved |= registration.wanted != wanted;
                revived |=
                    wanted && !registration.wanted && registration.stage == RegistrationState::Held;
                registration.wanted = wanted;
            }
            if moved {
                entry.interrupt(&Gap::moved(), now, &mut self.unreported_since);
            }
        } else {
            self.wants_refresh |= entry.registrations.is_empty();
        }

        entry.registrations.retain(|registration| {
            let Some(conn) = self.conns.get_mut(&registration.conn) else { return false };
            conn.setting_due |= registration.awaits_setting();
            if registration.needs().is_some() {
                conn.todo.insert(topic.clone());
            } else {
                conn.todo.remove(topic);
            }
            let stays = registration.wanted
                || !matches!(
                    registration.stage,
                    RegistrationState::Absent | RegistrationState::Refused(Verb::Subscribe)
                );
            conn.registrations -= usize::from(!stays);
            stays
        });
        if !is_wanted && entry.registrations.is_empty() {
            self.topics.0[topic.kind as usize].remove(&topic.name);
        } else if entry.is_whole() || revived {
            entry.resume(topic, &mut self.subscribers);
        }
    }

    fn conn_to(&mut self, key: SocketKey) -> ConnId {
        *self.keys.entry(key).or_insert_with_key(|key| {
            self.last_id += 1;
            let (registrations, todo, asked, trouble, setting_due) = Default::default();
            let conn = Conn { key: key.clone(), registrations, todo, asked, trouble, setting_due };
            self.conns.insert(self.last_id, conn);
            self.last_id
        })
    }

    pub(in crate::pubsub) fn conns(&self) -> Vec<(ConnId, SocketKey)> {
        self.conns.iter().map(|(id, conn)| (*id, conn.key.clone())).collect()
    }

    pub(in crate::pubsub) fn is_unused(&self, id: ConnId) -> bool {
        self.conns.get(&id).is_none_or(|conn| conn.registrations == 0)
    }

    /// Forgets a connection that [is unused](Self::is_unused).
    pub(in crate::pubsub) fn remove_conn(&mut self, id: ConnId) {
        if let Some(conn) = self.conns.remove(&id) {
            self.keys.remove(&conn.key);
        }
    }

    pub(in crate::pubsub) fn has_commands(&self, id: ConnId) -> bool {
        self.conns.get(&id).is_some_and(|conn| !conn.todo.is_empty())
    }

    /// Offers the connection's commands to `send`, and notes them as in flight if it takes them.
    pub(in crate::pubsub) fn ask<T>(
        &mut self,
        id: ConnId,
        send: impl FnOnce(&[(Topic, Verb)]) -> Option<T>,
    ) -> Option<T> {
        let conn = self.conns.get_mut(&id)?;
        let mut command = |topic: &Topic| {
            Some((topic.clone(), self.topics.of(topic)?.registration(id)?.needs()?))
        };
        let mut commands: Vec<_> = conn.todo.iter().filter_map(&mut command).collect();
        let sent = if commands.is_empty() { None } else { Some(send(&commands)?) };
        for (topic, verb) in &commands {
            if let Some(registration) =
                self.topics.of(topic).and_then(|entry| entry.registration(id))
            {
                registration.stage = RegistrationState::Asked(*verb);
            }
        }
        commands.reverse();
        conn.trouble = None;
        (conn.asked, conn.todo) = (commands, Default::default());
        sent
    }

    /// Notes why a connection has no socket. With `fail`, the calls that wait for it end now.
    pub(in crate::pubsub) fn unreachable(&mut self, id: ConnId, cause: Error, fail: bool) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        for (topic, entry) in self.topics.iter().take_while(|_| fail) {
            if entry.registration(id).is_some_and(|registration| {
                registration.wanted && registration.stage == RegistrationState::Absent
            }) {
                entry.fail_calls(&topic, &cause, &mut self.subscribers);
            }
        }
        conn.trouble = Some(cause);
    }

    /// Reports the outages that have lasted for `patience`, and says when to look again.
    pub(in crate::pubsub) fn audit(&mut self, patience: Duration, now: Instant) -> Option<Instant> {
        let is_due = |since: Instant| now.saturating_duration_since(since) >= patience;
        if self.unreported_since.take_if(|since| is_due(*since)).is_some() {
            let message = format!("the subscription has not been restored within {patience:?}");
            let lost = Error::new(ErrorKind::Unavailable, message);
            for (_, entry) in self.topics.iter() {
                let Some(Outage { since, reported: false, .. }) = entry.outage.as_deref() else {
                    continue;
                };
                if is_due(*since) {
                    let error = entry.trouble(&self.conns).unwrap_or(&lost);
                    entry.tell_subscribers(error, &mut self.subscribers);
                } else {
                    self.unreported_since = self.unreported_since.into_iter().chain([*since]).min();
                }
            }
        }
        self.unreported_since?.checked_add(patience)
    }
}
