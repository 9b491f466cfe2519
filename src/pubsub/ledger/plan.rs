//! The owner's side of the ledger: where each topic belongs, and which commands get it there.
//!
//! A topic has at most one command in flight on a connection, chosen from its state at the time of
//! sending, so an old wish cannot overtake a new one.

use std::{
    mem::take,
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{Ledger, Line, LineId, Outage, Sending, Spot, Stage};
use crate::{
    Error, ErrorKind,
    pubsub::{
        Gap, Topic,
        placement::{Placement, Site},
        topic::Verb,
    },
};

impl Spot {
    fn awaits_setting(&self) -> bool {
        self.wanted && matches!(self.sending, Sending::Unknown)
    }

    fn needs(&self) -> Option<Verb> {
        match (self.wanted, self.stage) {
            (true, Stage::Absent) if !self.awaits_setting() => Some(Verb::Subscribe),
            (false, Stage::Held) => Some(Verb::Unsubscribe),
            _ => None,
        }
    }
}

impl Ledger {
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
            for spot in self.topics.of(&topic).into_iter().flat_map(|entry| &mut entry.spots) {
                spot.stage = match spot.stage {
                    Stage::Refused(Verb::Unsubscribe) if !spot.wanted => Stage::Held,
                    Stage::Refused(_) => Stage::Absent,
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
        let sites = if is_wanted { placement.sites(topic) } else { SmallVec::new() };
        let targets: SmallVec<[_; 1]> = sites.into_iter().map(|site| self.line_to(site)).collect();
        let Some(entry) = self.topics.of(topic) else { return };

        let mut revived = false;
        // While its server is unknown, a topic is best off where it is.
        if !is_wanted || !targets.is_empty() {
            for &id in &targets {
                if let (None, Some(line)) = (entry.spot(id), self.lines.get_mut(&id)) {
                    line.spots += 1;
                    let (stage, sending) = (Stage::Absent, Sending::at_first(topic));
                    entry.spots.push(Spot { line: id, wanted: false, stage, sending });
                }
            }
            let mut moved = false;
            for spot in &mut entry.spots {
                let wanted = targets.contains(&spot.line);
                moved |= spot.wanted != wanted;
                revived |= wanted && !spot.wanted && spot.stage == Stage::Held;
                spot.wanted = wanted;
            }
            if moved {
                entry.interrupt(&Gap::moved(), now, &mut self.unreported_since);
            }
        } else {
            self.doubts_view |= entry.spots.is_empty();
        }

        entry.spots.retain(|spot| {
            let Some(line) = self.lines.get_mut(&spot.line) else { return false };
            line.setting_due |= spot.awaits_setting();
            if spot.needs().is_some() {
                line.todo.insert(topic.clone());
            } else {
                line.todo.remove(topic);
            }
            let stays = spot.wanted
                || !matches!(spot.stage, Stage::Absent | Stage::Refused(Verb::Subscribe));
            line.spots -= usize::from(!stays);
            stays
        });
        if !is_wanted && entry.spots.is_empty() {
            self.topics.0[topic.kind as usize].remove(&topic.name);
        } else if entry.is_whole() || revived {
            entry.resume(topic, &mut self.audience);
        }
    }

    fn line_to(&mut self, site: Site) -> LineId {
        *self.sites.entry(site).or_insert_with_key(|site| {
            self.last_id += 1;
            let (spots, todo, asked, trouble, setting_due) = Default::default();
            let line = Line { site: site.clone(), spots, todo, asked, trouble, setting_due };
            self.lines.insert(self.last_id, line);
            self.last_id
        })
    }

    pub(in crate::pubsub) fn lines(&self) -> Vec<(LineId, Site)> {
        self.lines.iter().map(|(id, line)| (*id, line.site.clone())).collect()
    }

    pub(in crate::pubsub) fn is_unused(&self, id: LineId) -> bool {
        self.lines.get(&id).is_none_or(|line| line.spots == 0)
    }

    /// Forgets a line that [is unused](Self::is_unused).
    pub(in crate::pubsub) fn hang_up(&mut self, id: LineId) {
        if let Some(line) = self.lines.remove(&id) {
            self.sites.remove(&line.site);
        }
    }

    pub(in crate::pubsub) fn has_commands(&self, id: LineId) -> bool {
        self.lines.get(&id).is_some_and(|line| !line.todo.is_empty())
    }

    /// Offers the line's commands to `send`, and notes them as in flight if it takes them.
    pub(in crate::pubsub) fn ask<T>(
        &mut self,
        id: LineId,
        send: impl FnOnce(&[(Topic, Verb)]) -> Option<T>,
    ) -> Option<T> {
        let line = self.lines.get_mut(&id)?;
        let mut command =
            |topic: &Topic| Some((topic.clone(), self.topics.of(topic)?.spot(id)?.needs()?));
        let mut commands: Vec<_> = line.todo.iter().filter_map(&mut command).collect();
        let sent = if commands.is_empty() { None } else { Some(send(&commands)?) };
        for (topic, verb) in &commands {
            if let Some(spot) = self.topics.of(topic).and_then(|entry| entry.spot(id)) {
                spot.stage = Stage::Asked(*verb);
            }
        }
        commands.reverse();
        line.trouble = None;
        (line.asked, line.todo) = (commands, Default::default());
        sent
    }

    /// Notes why a line has no socket. With `fail`, the calls that wait for it end now.
    pub(in crate::pubsub) fn unreachable(&mut self, id: LineId, cause: Error, fail: bool) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        for (topic, entry) in self.topics.iter().take_while(|_| fail) {
            if entry.spot(id).is_some_and(|spot| spot.wanted && spot.stage == Stage::Absent) {
                entry.fail_calls(&topic, &cause, &mut self.audience);
            }
        }
        line.trouble = Some(cause);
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
                    let error = entry.trouble(&self.lines).unwrap_or(&lost);
                    entry.tell_subscribers(error, &mut self.audience);
                } else {
                    self.unreported_since = self.unreported_since.into_iter().chain([*since]).min();
                }
            }
        }
        self.unreported_since?.checked_add(patience)
    }
}
