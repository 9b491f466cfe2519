//! One topic's state: who wants it, and on which connections it is confirmed. No I/O.
//!
//! A keyspace topic whose server sends no notifications is subscribed to all the same. Its
//! subscribers get an error, and no gap until every one of its servers sends them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use self::RegistrationState::{Absent, Held};
use super::event::Gap;
use super::keyspace::Setting;
use super::placement::SocketKey;
use super::subscribers::Subscribers;
use super::topic::{Topic, TopicKind, Verb};
use crate::{Error, Result};

/// Names one connection. Never reused, so a late word from a closed one is harmless.
pub(super) type ConnId = u64;

/// One map for each kind, so that a message's topic is found from borrowed bytes.
#[derive(Default)]
pub(super) struct Topics(pub(super) [HashMap<Arc<[u8]>, TopicState>; 3]);

#[derive(Default)]
pub(super) struct TopicState {
    /// Subscribers who get its messages, and those who will once it is whole.
    pub(super) hearing: HashSet<usize>,
    pub(super) joining: HashSet<usize>,
    pub(super) registrations: SmallVec<[Registration; 1]>,
    pub(super) outage: Option<Box<Outage>>,
    /// The classes of keyspace events that its subscribers have been getting.
    pub(super) classes: Option<Box<str>>,
}

/// A topic on one connection.
pub(super) struct Registration {
    pub(super) conn: ConnId,
    pub(super) wanted: bool,
    pub(super) state: RegistrationState,
    pub(super) sending: Sending,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RegistrationState {
    Absent,
    Asked(Verb),
    Held,
    /// The server said no, and is not asked again yet.
    Refused(Verb),
}

pub(super) struct Outage {
    gap: Gap,
    pub(super) since: Instant,
    pub(super) reported: bool,
}

/// What a server's setting means for one topic.
pub(super) enum Sending {
    /// The topic is not subscribed to before the server has been asked.
    Unknown,
    On,
    Off(Error),
}

pub(super) struct Conn {
    pub(super) key: SocketKey,
    pub(super) registrations: usize,
    /// Topics whose registrations here may need a command.
    pub(super) todo: HashSet<Topic>,
    /// The batch in flight, less some commands that have been answered. The oldest is last.
    pub(super) asked: Vec<(Topic, Verb)>,
    /// The latest reason why something could not be subscribed to here.
    pub(super) trouble: Option<Error>,
    /// A topic waits for the server's `notify-keyspace-events` to be read.
    pub(super) setting_due: bool,
}

impl Topics {
    #[inline]
    pub(super) fn get(&mut self, kind: TopicKind, name: &[u8]) -> Option<&mut TopicState> {
        self.0[kind as usize].get_mut(name)
    }

    pub(super) fn of(&mut self, topic: &Topic) -> Option<&mut TopicState> {
        self.get(topic.kind, &topic.name)
    }

    pub(super) fn iter(&mut self) -> impl Iterator<Item = (Topic, &mut TopicState)> {
        TopicKind::ALL.into_iter().zip(&mut self.0).flat_map(|(kind, entries)| {
            entries.iter_mut().map(move |(name, entry)| (Topic { kind, name: name.clone() }, entry))
        })
    }

    pub(super) fn registration(
        &mut self,
        topic: &Topic,
        conn: ConnId,
    ) -> Option<&mut Registration> {
        self.of(topic)?.registration(conn)
    }
}

impl Sending {
    /// The state of `topic` on a new socket.
    pub(super) fn at_first(topic: &Topic) -> Self {
        if topic.is_node_local() { Self::Unknown } else { Self::On }
    }
}

impl Registration {
    pub(super) fn awaits_setting(&self) -> bool {
        self.wanted && matches!(self.sending, Sending::Unknown)
    }

    pub(super) fn needs(&self) -> Option<Verb> {
        match (self.wanted, self.state) {
            (true, Absent) if !self.awaits_setting() => Some(Verb::Subscribe),
            (false, Held) => Some(Verb::Unsubscribe),
            _ => None,
        }
    }

    pub(super) fn new(conn: ConnId, topic: &Topic) -> Self {
        Self { conn, wanted: false, state: Absent, sending: Sending::at_first(topic) }
    }

    /// Whether messages are passed on from here.
    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.wanted && self.state == Held
    }
}

impl TopicState {
    #[inline]
    pub(super) fn registration(&mut self, conn: ConnId) -> Option<&mut Registration> {
        self.registrations.iter_mut().find(|it| it.conn == conn)
    }

    pub(super) fn is_wanted(&self) -> bool {
        !(self.hearing.is_empty() && self.joining.is_empty())
    }

    /// Whether it is confirmed everywhere that it belongs.
    pub(super) fn is_whole(&self) -> bool {
        let mut wanted = self.registrations.iter().filter(|it| it.wanted).peekable();
        wanted.peek().is_some() && wanted.all(|it| it.state == Held)
    }

    /// Notes that messages may be missed from `now` on.
    pub(super) fn interrupt(
        &mut self,
        gap: &Gap,
        now: Instant,
        unreported_since: &mut Option<Instant>,
    ) {
        if self.outage.is_none() && !self.hearing.is_empty() {
            self.outage = Some(Box::new(Outage { gap: gap.clone(), since: now, reported: false }));
            unreported_since.get_or_insert(now);
        }
    }

    /// Called when messages begin to flow from one more server, or the last one may have begun.
    pub(super) fn resume(&mut self, topic: &Topic, subscribers: &mut Subscribers) {
        let turned_off = self.turned_off();
        if let (Some(outage), None) = (&self.outage, &turned_off) {
            self.hearing.iter().for_each(|number| subscribers.owe_gap(*number, &outage.gap));
        }
        if self.is_whole() {
            self.outage = None;
            for number in std::mem::take(&mut self.joining) {
                self.hearing.insert(number);
                subscribers.answer(number, topic, Ok(()));
                turned_off.iter().for_each(|error| subscribers.report(number, error.clone()));
            }
        }
    }

    /// Fails the calls that wait for it, and tells its subscribers once in each outage.
    pub(super) fn report(&mut self, topic: &Topic, error: &Error, subscribers: &mut Subscribers) {
        self.fail_calls(topic, error, subscribers);
        self.tell_subscribers(error, subscribers);
    }

    pub(super) fn fail_calls(&self, topic: &Topic, error: &Error, subscribers: &mut Subscribers) {
        self.joining
            .iter()
            .for_each(|number| subscribers.answer(*number, topic, Err(error.clone())));
    }

    pub(super) fn tell_subscribers(&mut self, error: &Error, subscribers: &mut Subscribers) {
        if let Some(outage) = self.outage.as_mut().filter(|outage| !outage.reported) {
            outage.reported = true;
            self.hearing.iter().for_each(|number| subscribers.report(*number, error.clone()));
        }
    }

    /// Why it is not whole, if a server or a socket has said.
    pub(super) fn trouble<'a>(&self, conns: &'a BTreeMap<ConnId, Conn>) -> Option<&'a Error> {
        let mut missing = self
            .registrations
            .iter()
            .filter(|registration| registration.wanted && registration.state != Held);
        missing.find_map(|registration| conns.get(&registration.conn)?.trouble.as_ref())
    }

    /// Why one of its servers sends it nothing, or less than it did.
    pub(super) fn turned_off(&self) -> Option<Error> {
        self.registrations.iter().find_map(|registration| match &registration.sending {
            Sending::Off(error) if registration.wanted => Some(error.clone()),
            _ => None,
        })
    }

    /// Holds `setting` to the classes that all of the topic's servers had when it began to flow.
    pub(super) fn check(&mut self, topic: &Topic, setting: &Setting) -> Result<()> {
        let so_far = self.classes.as_deref().filter(|_| !self.hearing.is_empty());
        setting.check(topic, so_far.unwrap_or_default())?;
        let mut classes = setting.classes();
        classes.retain(|class| self.classes.as_ref().is_none_or(|old| old.contains(class)));
        self.classes = Some(classes.into());
        Ok(())
    }
}
