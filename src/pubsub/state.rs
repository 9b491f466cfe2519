//! What subscribers want and what servers have confirmed, topic by topic. No I/O.
//!
//! A message is passed on only from a socket where its topic is both wanted and confirmed. Whatever
//! ends that opens an outage, and the confirmation that follows owes every subscriber a gap.

use std::collections::BTreeMap;
use std::mem::take;
use std::task::Poll;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::event::Gap;
use super::keyspace::Setting;
use super::message_batch::MessageBatchBuilder;
use super::placement::{Placement, SocketKey};
use super::subscribers::{SubscriberId, Subscribers};
use super::topic::{Topic, TopicKind, Verb};
use super::topic_state::RegistrationState::{Absent, Asked, Held, Refused};
use super::topic_state::{Conn, ConnId, Outage, Registration, Sending, Topics};
use crate::error::Refusal;
use crate::{Address, Error, ErrorKind, Result, slot};

/// The pause before asking again after a refusal that will pass, and after any other.
const SOON: Duration = Duration::from_millis(50);
const LATER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PubSubState {
    pub(super) subscribers: Subscribers,
    topics: Topics,
    conns: BTreeMap<ConnId, Conn>,
    keys: HashMap<SocketKey, ConnId>,
    /// Topics for the reconciler to look at now, and those to look at later.
    dirty: HashSet<Topic>,
    resting: Vec<(Instant, Topic)>,
    /// The start of the oldest outage that may not have been reported.
    unreported_since: Option<Instant>,
    /// What servers said about the topology, for the reconciler to pass on.
    pub(super) moves: HashMap<u16, Address>,
    pub(super) wants_refresh: bool,
    /// The reconciler has something new to do.
    pub(super) needs_reconcile: bool,
    closed: bool,
    last_id: u64,
}

impl PubSubState {
    fn touch(&mut self, topic: Topic) {
        self.dirty.insert(topic);
        self.needs_reconcile = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Ends every stream and call, and forgets every topic.
    pub(super) fn close(&mut self) {
        let mut subscribers = std::mem::take(&mut self.subscribers);
        subscribers.dismiss_all();
        *self = Self { subscribers, closed: true, needs_reconcile: true, ..Self::default() };
    }
}

// The subscribers' side. A call to subscribe adds all of its topics or none.
impl PubSubState {
    pub(super) fn admit(&mut self) -> SubscriberId {
        let subscriber = self.subscribers.admit();
        if self.closed {
            self.subscribers.dismiss(subscriber.number);
        }
        subscriber
    }

    /// Starts a call and returns its number. A topic that is already whole needs no server.
    pub(super) fn begin(&mut self, subscriber: &SubscriberId, topics: &[Topic]) -> Result<u64> {
        self.last_id += 1;
        let interests = self.subscribers.interests(subscriber)?;
        let mut turned_off = None;
        for topic in topics {
            let interest = interests.entry(topic.clone()).or_default();
            interest.calls.push(self.last_id);
            let entry = self.topics.0[topic.kind as usize].entry(topic.name.clone()).or_default();
            if entry.is_whole() {
                entry.hearing.insert(subscriber.number);
                turned_off = turned_off.or_else(|| entry.turned_off());
                interest.answer = Some(Ok(()));
            } else if !entry.hearing.contains(&subscriber.number) {
                entry.joining.insert(subscriber.number);
                interest.answer = None;
                self.dirty.insert(topic.clone());
                self.needs_reconcile = true;
            }
        }
        turned_off.into_iter().for_each(|error| self.subscribers.report(subscriber.number, error));
        Ok(self.last_id)
    }

    /// Drops the confirmed topics from the front of `left`, and is ready when none remains.
    pub(super) fn poll_call(
        &mut self,
        subscriber: &SubscriberId,
        left: &mut &[Topic],
    ) -> Poll<Result<()>> {
        let interests = self.subscribers.interests(subscriber)?;
        while let Some((topic, rest)) = left.split_first() {
            // A topic without an interest was unsubscribed from meanwhile.
            match interests.get(topic).map(|interest| &interest.answer) {
                Some(None) => return Poll::Pending,
                Some(Some(Err(error))) => return Poll::Ready(Err(error.clone())),
                Some(Some(Ok(()))) | None => *left = rest,
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn trouble(&mut self, topic: &Topic) -> Option<Error> {
        self.topics.of(topic)?.trouble(&self.conns).cloned()
    }

    /// Ends a call. If it failed, the topics that it alone wanted are given up.
    pub(super) fn end(
        &mut self,
        subscriber: &SubscriberId,
        topics: &[Topic],
        call: u64,
        keep: bool,
    ) {
        let Ok(interests) = self.subscribers.interests(subscriber) else { return };
        let mut unclaimed = Vec::new();
        for topic in topics {
            if let Some(interest) =
                interests.get_mut(topic).filter(|interest| interest.calls.contains(&call))
            {
                interest.calls.retain(|other| *other != call);
                interest.kept |= keep;
                if !interest.kept && interest.calls.is_empty() {
                    unclaimed.push(topic.clone());
                }
            }
        }
        self.leave(subscriber, unclaimed);
    }

    pub(super) fn leave(&mut self, subscriber: &SubscriberId, topics: Vec<Topic>) {
        for topic in topics {
            let interests = self.subscribers.interests(subscriber).ok();
            let Some(interest) = interests.and_then(|interests| interests.remove(&topic)) else {
                continue;
            };
            if !interest.calls.is_empty() {
                self.subscribers.wake_calls(subscriber.number);
            }
            let Some(entry) = self.topics.of(&topic) else { continue };
            entry.hearing.remove(&subscriber.number);
            entry.joining.remove(&subscriber.number);
            // Every message walks this set, at a cost that follows its capacity.
            if entry.hearing.capacity() > 8 * (entry.hearing.len() + 1) {
                entry.hearing.shrink_to_fit();
            }
            if entry.hearing.is_empty() {
                (entry.outage, entry.classes) = (None, None);
            }
            if !entry.is_wanted() {
                self.touch(topic);
            }
        }
    }

    pub(super) fn dismiss(&mut self, subscriber: &SubscriberId) {
        let Ok(interests) = self.subscribers.interests(subscriber) else { return };
        let topics = interests.keys().cloned().collect();
        self.leave(subscriber, topics);
        self.subscribers.dismiss(subscriber.number);
    }
}

// The reconciler's side. A topic has at most one command in flight on a connection, chosen from its
// state at the time of sending, so an old wish cannot overtake a new one.
impl PubSubState {
    pub(super) fn touch_all(&mut self) {
        self.dirty.extend(self.topics.iter().map(|(topic, _)| topic));
    }

    /// Works out what the changed topics need, and says when a refused one is next due.
    pub(super) fn plan(&mut self, placement: &Placement, now: Instant) -> Option<Instant> {
        for (_, topic) in self.resting.extract_if(.., |(until, _)| *until <= now) {
            let entry = self.topics.of(&topic);
            for registration in entry.into_iter().flat_map(|entry| &mut entry.registrations) {
                registration.state = match registration.state {
                    Refused(Verb::Unsubscribe) if !registration.wanted => Held,
                    Refused(_) => Absent,
                    state => state,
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
                    entry.registrations.push(Registration::new(id, topic));
                }
            }
            let mut moved = false;
            for registration in &mut entry.registrations {
                let wanted = targets.contains(&registration.conn);
                moved |= registration.wanted != wanted;
                revived |= wanted && !registration.wanted && registration.state == Held;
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
                || !matches!(registration.state, Absent | Refused(Verb::Subscribe));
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

    pub(super) fn conns(&self) -> Vec<(ConnId, SocketKey)> {
        self.conns.iter().map(|(id, conn)| (*id, conn.key.clone())).collect()
    }

    pub(super) fn is_unused(&self, id: ConnId) -> bool {
        self.conns.get(&id).is_none_or(|conn| conn.registrations == 0)
    }

    /// Forgets a connection that [is unused](Self::is_unused).
    pub(super) fn remove_conn(&mut self, id: ConnId) {
        if let Some(conn) = self.conns.remove(&id) {
            self.keys.remove(&conn.key);
        }
    }

    pub(super) fn has_commands(&self, id: ConnId) -> bool {
        self.conns.get(&id).is_some_and(|conn| !conn.todo.is_empty())
    }

    /// Offers the connection's commands to `send`, and notes them as in flight if it takes them.
    pub(super) fn ask<T>(
        &mut self,
        id: ConnId,
        send: impl FnOnce(&[(Topic, Verb)]) -> Option<T>,
    ) -> Option<T> {
        let conn = self.conns.get_mut(&id)?;
        let mut command =
            |topic: &Topic| Some((topic.clone(), self.topics.registration(topic, id)?.needs()?));
        let mut commands: Vec<_> = conn.todo.iter().filter_map(&mut command).collect();
        let sent = if commands.is_empty() { None } else { Some(send(&commands)?) };
        for (topic, verb) in &commands {
            if let Some(registration) = self.topics.registration(topic, id) {
                registration.state = Asked(*verb);
            }
        }
        commands.reverse();
        conn.trouble = None;
        (conn.asked, conn.todo) = (commands, Default::default());
        sent
    }

    /// Notes why a connection has no socket. With `fail`, the calls that wait for it end now.
    pub(super) fn unreachable(&mut self, id: ConnId, cause: Error, fail: bool) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        for (topic, entry) in self.topics.iter().take_while(|_| fail) {
            if entry.registration(id).is_some_and(|it| it.wanted && it.state == Absent) {
                entry.fail_calls(&topic, &cause, &mut self.subscribers);
            }
        }
        conn.trouble = Some(cause);
    }

    /// Reports the outages that have lasted for `limit`, and says when to look again.
    pub(super) fn audit(&mut self, limit: Duration, now: Instant) -> Option<Instant> {
        let is_due = |since: Instant| now.saturating_duration_since(since) >= limit;
        if self.unreported_since.take_if(|since| is_due(*since)).is_some() {
            let message = format!("the subscription has not been restored within {limit:?}");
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
        self.unreported_since?.checked_add(limit)
    }
}

// The sockets' side. Each command names one topic and so has one answer. A confirmation is matched by
// kind and name, and an error belongs to the oldest command that has no answer.
impl PubSubState {
    /// Passes the messages in `builder` on, and empties it.
    pub(super) fn publish(&mut self, conn: ConnId, builder: &mut MessageBatchBuilder<'_>) {
        if let Some(entry) =
            builder.first().and_then(|first| self.topics.get(first.kind, first.name()))
            && entry.registration(conn).is_some_and(|it| it.is_live())
        {
            let batches = std::iter::repeat_n(builder.build(), entry.hearing.len());
            for (number, batch) in entry.hearing.iter().zip(batches) {
                self.subscribers.deliver(*number, batch);
            }
        }
        builder.clear();
    }

    /// Takes in a confirmation, and says whether it answers a command.
    pub(super) fn confirm(
        &mut self,
        conn: ConnId,
        verb: Verb,
        kind: TopicKind,
        name: &[u8],
    ) -> bool {
        let Some(entry) = self.topics.get(kind, name) else { return false };
        let Some(registration) = entry.registration(conn) else { return false };
        let topic = Topic { kind, name: name.into() };
        let asked = registration.state == Asked(verb);
        match verb {
            Verb::Subscribe if asked => {
                registration.state = Held;
                if registration.wanted {
                    entry.resume(&topic, &mut self.subscribers);
                    self.needs_reconcile |= self.subscribers.owes_gaps();
                    return true;
                }
            }
            Verb::Unsubscribe if asked => registration.state = Absent,
            // This is how a server says that the slot has left it.
            Verb::Unsubscribe if registration.state == Held => {
                registration.state = Absent;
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
    pub(super) fn refuse(&mut self, id: ConnId, text: &[u8]) -> bool {
        let Some(conn) = self.conns.get_mut(&id) else { return true };
        let mut is_open = |(topic, verb): &(Topic, Verb)| {
            self.topics.registration(topic, id).is_some_and(|it| it.state == Asked(*verb))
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
            registration.state = if gone { Absent } else { Refused(verb) };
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
    pub(super) fn disconnect(&mut self, id: ConnId, cause: Option<&Error>) {
        let Some(conn) = self.conns.get_mut(&id) else { return };
        conn.asked = Vec::new();
        conn.trouble = cause.cloned();
        let (gap, now) = (Gap::disconnected(cause.cloned()), Instant::now());
        for (topic, entry) in self.topics.iter() {
            let Some(registration) = entry.registration(id) else { continue };
            (registration.state, registration.sending) = (Absent, Sending::at_first(&topic));
            if registration.wanted {
                entry.interrupt(&gap, now, &mut self.unreported_since);
            }
            self.dirty.insert(topic);
        }
        self.needs_reconcile = true;
    }

    /// Whether a topic has begun to wait for the connection's setting since the last call.
    pub(super) fn take_setting_due(&mut self, id: ConnId) -> bool {
        self.conns.get_mut(&id).is_some_and(|conn| take(&mut conn.setting_due))
    }

    /// Takes in a server's answer, and says whether any topic depends on it. A server that does not
    /// say is given the benefit of the doubt.
    pub(super) fn learn_setting(&mut self, id: ConnId, answer: &Result<Option<Setting>>) -> bool {
        let Some(conn) = self.conns.get(&id) else { return false };
        let mut matters = false;
        for (topic, entry) in self.topics.iter().filter(|(topic, _)| topic.is_node_local()) {
            let Some(registration) = entry.registration(id) else { continue };
            if !registration.wanted {
                registration.sending = Sending::Unknown;
                continue;
            }
            matters = true;
            let sending = match answer {
                Err(_) if !matches!(registration.sending, Sending::Unknown) => continue,
                Ok(Some(setting)) => match entry.check(&topic, setting) {
                    Ok(()) => Sending::On,
                    Err(error) => Sending::Off(error.with_node(&conn.key.address)),
                },
                _ => Sending::On,
            };
            let Some(registration) = entry.registration(id) else { continue };
            match (std::mem::replace(&mut registration.sending, sending), &registration.sending) {
                (Sending::On, Sending::On) | (Sending::Off(_), Sending::Off(_)) => continue,
                (_, Sending::Off(error)) => {
                    let error = error.clone();
                    entry.hearing.iter().for_each(|it| self.subscribers.report(*it, error.clone()));
                }
                (Sending::Off(_), _) => {
                    let gap = Gap::notifications_off();
                    entry.interrupt(&gap, Instant::now(), &mut self.unreported_since);
                }
                _ => {}
            }
            self.dirty.insert(topic);
            self.needs_reconcile = true;
        }
        matters
    }
}

fn explain(text: &[u8], kind: TopicKind, verb: Verb) -> Error {
    let error = Error::from_server(text).with_command(kind.command(verb));
    let lacks = ["unknown command", "not supported"].iter().any(|it| error.message().contains(it));
    if lacks { error.with_kind(ErrorKind::Unsupported) } else { error }
}
