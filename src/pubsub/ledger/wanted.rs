//! The subscribers' side of the state. A call to subscribe adds all of its topics or none.

use std::task::Poll;

use super::PubSubState;
use crate::{
    Error, Result,
    pubsub::{Topic, subscribers::SubscriberId},
};

impl PubSubState {
    pub(in crate::pubsub) fn admit(&mut self) -> SubscriberId {
        let subscriber = self.subscribers.admit();
        if self.closed {
            self.subscribers.dismiss(subscriber.number);
        }
        subscriber
    }

    /// Starts a call and returns its number. A topic that is already whole needs no server.
    pub(in crate::pubsub) fn begin(
        &mut self,
        subscriber: &SubscriberId,
        topics: &[Topic],
    ) -> Result<u64> {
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
    pub(in crate::pubsub) fn poll_call(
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

    pub(in crate::pubsub) fn trouble(&mut self, topic: &Topic) -> Option<Error> {
        self.topics.of(topic)?.trouble(&self.conns).cloned()
    }

    /// Ends a call. If it failed, the topics that it alone wanted are given up.
    pub(in crate::pubsub) fn end(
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

    pub(in crate::pubsub) fn leave(&mut self, subscriber: &SubscriberId, topics: Vec<Topic>) {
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

    pub(in crate::pubsub) fn dismiss(&mut self, subscriber: &SubscriberId) {
        let Ok(interests) = self.subscribers.interests(subscriber) else { return };
        let topics = interests.keys().cloned().collect();
        self.leave(subscriber, topics);
        self.subscribers.dismiss(subscriber.number);
    }
}
