//! What subscribers want and what servers have confirmed, topic by topic. No I/O.
//!
//! A message is passed on only from a socket where its topic is both wanted and confirmed. Whatever
//! ends that opens an outage, and the confirmation that follows owes every subscriber a gap.

mod confirmed;
mod notifications;
mod plan;
mod wanted;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use tokio::time::Instant;

use self::notifications::Sending;
use super::{Gap, Topic, TopicKind, placement::SocketKey, subscribers::Subscribers, topic::Verb};
use crate::{Address, Error};

/// Names one connection. Never reused, so a late word from a closed one is harmless.
pub(super) type ConnId = u64;

#[derive(Default)]
pub(super) struct PubSubState {
    pub(super) subscribers: Subscribers,
    topics: Topics,
    conns: HashMap<ConnId, Conn>,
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

/// One map for each kind, so that a message's topic is found from borrowed bytes.
#[derive(Default)]
struct Topics([HashMap<Arc<[u8]>, TopicState>; 3]);

#[derive(Default)]
struct TopicState {
    /// Subscribers who get its messages, and those who will once it is whole.
    hearing: HashSet<usize>,
    joining: HashSet<usize>,
    registrations: SmallVec<[Registration; 1]>,
    outage: Option<Box<Outage>>,
    /// The classes of keyspace events that its subscribers have been getting.
    classes: Option<Box<str>>,
}

/// A topic on one connection.
struct Registration {
    conn: ConnId,
    wanted: bool,
    stage: RegistrationState,
    sending: Sending,
}

#[derive(Clone, Copy, PartialEq)]
enum RegistrationState {
    Absent,
    Asked(Verb),
    Held,
    /// The server said no, and is not asked again yet.
    Refused(Verb),
}

struct Outage {
    gap: Gap,
    since: Instant,
    reported: bool,
}

struct Conn {
    key: SocketKey,
    registrations: usize,
    /// Topics whose registrations here may need a command.
    todo: HashSet<Topic>,
    /// The batch in flight, less some commands that have been answered. The oldest is last.
    asked: Vec<(Topic, Verb)>,
    /// The latest reason why something could not be subscribed to here.
    trouble: Option<Error>,
    /// A topic waits for the server's `notify-keyspace-events` to be read.
    setting_due: bool,
}

impl Topics {
    #[inline]
    fn get(&mut self, kind: TopicKind, name: &[u8]) -> Option<&mut TopicState> {
        self.0[kind as usize].get_mut(name)
    }

    fn of(&mut self, topic: &Topic) -> Option<&mut TopicState> {
        self.get(topic.kind, &topic.name)
    }

    fn iter(&mut self) -> impl Iterator<Item = (Topic, &mut TopicState)> {
        TopicKind::ALL.into_iter().zip(&mut self.0).flat_map(|(kind, entries)| {
            entries.iter_mut().map(move |(name, entry)| (Topic { kind, name: name.clone() }, entry))
        })
    }
}

impl TopicState {
    #[inline]
    fn registration(&mut self, conn: ConnId) -> Option<&mut Registration> {
        self.registrations.iter_mut().find(|registration| registration.conn == conn)
    }

    fn is_wanted(&self) -> bool {
        !(self.hearing.is_empty() && self.joining.is_empty())
    }

    /// Whether it is confirmed everywhere that it belongs.
    fn is_whole(&self) -> bool {
        let mut wanted =
            self.registrations.iter().filter(|registration| registration.wanted).peekable();
        wanted.peek().is_some()
            && wanted.all(|registration| registration.stage == RegistrationState::Held)
    }

    /// Notes that messages may be missed from `now` on.
    fn interrupt(&mut self, gap: &Gap, now: Instant, unreported_since: &mut Option<Instant>) {
        if self.outage.is_none() && !self.hearing.is_empty() {
            self.outage = Some(Box::new(Outage { gap: gap.clone(), since: now, reported: false }));
            unreported_since.get_or_insert(now);
        }
    }

    /// Called when messages begin to flow from one more server, or the last one may have begun.
    fn resume(&mut self, topic: &Topic, subscribers: &mut Subscribers) {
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
    fn report(&mut self, topic: &Topic, error: &Error, subscribers: &mut Subscribers) {
        self.fail_calls(topic, error, subscribers);
        self.tell_subscribers(error, subscribers);
    }

    fn fail_calls(&self, topic: &Topic, error: &Error, subscribers: &mut Subscribers) {
        self.joining
            .iter()
            .for_each(|number| subscribers.answer(*number, topic, Err(error.clone())));
    }

    fn tell_subscribers(&mut self, error: &Error, subscribers: &mut Subscribers) {
        if let Some(outage) = self.outage.as_mut().filter(|outage| !outage.reported) {
            outage.reported = true;
            self.hearing.iter().for_each(|number| subscribers.report(*number, error.clone()));
        }
    }

    /// Why it is not whole, if a server or a socket has said.
    fn trouble<'a>(&self, conns: &'a HashMap<ConnId, Conn>) -> Option<&'a Error> {
        let mut missing = self.registrations.iter().filter(|registration| {
            registration.wanted && registration.stage != RegistrationState::Held
        });
        missing.find_map(|registration| conns.get(&registration.conn)?.trouble.as_ref())
    }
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
