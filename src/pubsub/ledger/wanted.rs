//! The subscribers' side of the ledger. A call to subscribe adds all of its topics or none.

use std::task::Poll;

use super::Ledger;
use crate::{
    Error, Result,
    pubsub::{Topic, audience::Seat},
};

impl Ledger {
    pub(in crate::pubsub) fn admit(&mut self) -> Seat {
        let seat = self.audience.admit();
        if self.closed {
            self.audience.dismiss(seat.number);
        }
        seat
    }

    /// Starts a call and returns its number. A topic that is already whole needs no server.
    pub(in crate::pubsub) fn begin(&mut self, seat: &Seat, topics: &[Topic]) -> Result<u64> {
        self.last_id += 1;
        let claims = self.audience.claims(seat)?;
        let mut turned_off = None;
        for topic in topics {
            let claim = claims.entry(topic.clone()).or_default();
            claim.calls.push(self.last_id);
            let entry = self.topics.0[topic.kind as usize].entry(topic.name.clone()).or_default();
            if entry.is_whole() {
                entry.hearing.insert(seat.number);
                turned_off = turned_off.or_else(|| entry.turned_off());
                claim.answer = Some(Ok(()));
            } else if !entry.hearing.contains(&seat.number) {
                entry.joining.insert(seat.number);
                claim.answer = None;
                self.dirty.insert(topic.clone());
                self.stirred = true;
            }
        }
        turned_off.into_iter().for_each(|error| self.audience.report(seat.number, error));
        Ok(self.last_id)
    }

    /// Drops the confirmed topics from the front of `left`, and is ready when none remains.
    pub(in crate::pubsub) fn poll_call(
        &mut self,
        seat: &Seat,
        left: &mut &[Topic],
    ) -> Poll<Result<()>> {
        let claims = self.audience.claims(seat)?;
        while let Some((topic, rest)) = left.split_first() {
            // A topic without a claim was unsubscribed from meanwhile.
            match claims.get(topic).map(|claim| &claim.answer) {
                Some(None) => return Poll::Pending,
                Some(Some(Err(error))) => return Poll::Ready(Err(error.clone())),
                Some(Some(Ok(()))) | None => *left = rest,
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(in crate::pubsub) fn trouble(&mut self, topic: &Topic) -> Option<Error> {
        self.topics.of(topic)?.trouble(&self.lines).cloned()
    }

    /// Ends a call. If it failed, the topics that it alone wanted are given up.
    pub(in crate::pubsub) fn end(&mut self, seat: &Seat, topics: &[Topic], call: u64, keep: bool) {
        let Ok(claims) = self.audience.claims(seat) else { return };
        let mut unclaimed = Vec::new();
        for topic in topics {
            if let Some(claim) = claims.get_mut(topic).filter(|claim| claim.calls.contains(&call)) {
                claim.calls.retain(|other| *other != call);
                claim.kept |= keep;
                if !claim.kept && claim.calls.is_empty() {
                    unclaimed.push(topic.clone());
                }
            }
        }
        self.leave(seat, unclaimed);
    }

    pub(in crate::pubsub) fn leave(&mut self, seat: &Seat, topics: Vec<Topic>) {
        for topic in topics {
            let claims = self.audience.claims(seat).ok();
            let Some(claim) = claims.and_then(|claims| claims.remove(&topic)) else { continue };
            if !claim.calls.is_empty() {
                self.audience.rouse_calls(seat.number);
            }
            let Some(entry) = self.topics.of(&topic) else { continue };
            entry.hearing.remove(&seat.number);
            entry.joining.remove(&seat.number);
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

    pub(in crate::pubsub) fn dismiss(&mut self, seat: &Seat) {
        let Ok(claims) = self.audience.claims(seat) else { return };
        let topics = claims.keys().cloned().collect();
        self.leave(seat, topics);
        self.audience.dismiss(seat.number);
    }
}
