//! Whether the servers send the keyspace notifications that topics listen to.
//!
//! A topic whose server does not is subscribed to all the same. Its subscribers get an error, and
//! no gap until every one of its servers sends them.

use std::mem::take;

use tokio::time::Instant;

use super::{ConnId, PubSubState, TopicState};
use crate::{
    Error, Result,
    pubsub::{Gap, Topic, setting::Setting},
};

/// What a server's setting means for one topic.
pub(super) enum Sending {
    /// The topic is not subscribed to before the server has been asked.
    Unknown,
    On,
    Off(Error),
}

impl Sending {
    /// The state of `topic` on a new socket.
    pub(super) fn at_first(topic: &Topic) -> Self {
        if topic.is_node_local() { Self::Unknown } else { Self::On }
    }
}

impl TopicState {
    /// Why one of its servers sends it nothing, or less than it did.
    pub(super) fn turned_off(&self) -> Option<Error> {
        self.registrations.iter().find_map(|registration| match &registration.sending {
            Sending::Off(error) if registration.wanted => Some(error.clone()),
            _ => None,
        })
    }

    /// Holds `setting` to the classes that all of the topic's servers had when it began to flow.
    fn check(&mut self, topic: &Topic, setting: &Setting) -> Result<()> {
        let so_far = self.classes.as_deref().filter(|_| !self.hearing.is_empty());
        setting.check(topic, so_far.unwrap_or_default())?;
        let mut classes = setting.classes();
        classes.retain(|class| self.classes.as_ref().is_none_or(|old| old.contains(class)));
        self.classes = Some(classes.into());
        Ok(())
    }
}

impl PubSubState {
    /// Whether a topic has begun to wait for the connection's setting since the last call.
    pub(in crate::pubsub) fn take_setting_due(&mut self, id: ConnId) -> bool {
        self.conns.get_mut(&id).is_some_and(|conn| take(&mut conn.setting_due))
    }

    /// Takes in a server's answer, and says whether any topic depends on it. A server that does not
    /// say is given the benefit of the doubt.
    pub(in crate::pubsub) fn learn_setting(
        &mut self,
        id: ConnId,
        answer: &Result<Option<Setting>>,
    ) -> bool {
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
