//! The sockets' side of the ledger: what servers say, taken in the order that they say it.
//!
//! Each command names one topic and so has one answer. A confirmation is matched by kind and name,
//! and an error belongs to the oldest command that has no answer.

use std::time::{Duration, Instant};

use super::{Ledger, LineId, Sending, Stage};
use crate::{
    Error, ErrorKind,
    pubsub::{Gap, Kind, Topic, run::Draft, topic::Verb},
    routing::Refusal,
    slot,
};

/// The pause before asking again after a refusal that will pass, and after any other.
const SOON: Duration = Duration::from_millis(50);
const LATER: Duration = Duration::from_secs(1);

impl Ledger {
    /// Passes the drafted messages on, and empties the draft.
    pub(in crate::pubsub) fn publish(&mut self, line: LineId, draft: &mut Draft<'_>) {
        if let Some(entry) =
            draft.first().and_then(|first| self.topics.get(first.kind, first.name()))
            && entry.spot(line).is_some_and(|spot| spot.wanted && spot.stage == Stage::Held)
        {
            let runs = std::iter::repeat_n(draft.to_run(), entry.hearing.len());
            for (number, run) in entry.hearing.iter().zip(runs) {
                self.audience.deliver(*number, run);
            }
        }
        draft.clear();
    }

    /// Takes in a confirmation, and says whether it answers a command.
    pub(in crate::pubsub) fn confirm(
        &mut self,
        line: LineId,
        verb: Verb,
        kind: Kind,
        name: &[u8],
    ) -> bool {
        let Some(entry) = self.topics.get(kind, name) else { return false };
        let Some(spot) = entry.spot(line) else { return false };
        let topic = Topic { kind, name: name.into() };
        let asked = spot.stage == Stage::Asked(verb);
        match verb {
            Verb::Subscribe if asked => {
                spot.stage = Stage::Held;
                if spot.wanted {
                    entry.resume(&topic, &mut self.audience);
                    self.stirred |= self.audience.owes_gaps();
                    return true;
                }
            }
            Verb::Unsubscribe if asked => spot.stage = Stage::Absent,
            // This is how a server says that the slot has left it.
            Verb::Unsubscribe if spot.stage == Stage::Held => {
                spot.stage = Stage::Absent;
                if spot.wanted {
                    entry.interrupt(&Gap::moved(), Instant::now(), &mut self.unreported_since);
                }
                self.doubts_view = true;
            }
            _ => return false,
        }
        self.touch(topic);
        asked
    }

    /// Takes in an error, and says whether it answers a command, which may be a PING.
    pub(in crate::pubsub) fn refuse(&mut self, id: LineId, text: &[u8]) -> bool {
        let Some(line) = self.lines.get_mut(&id) else { return true };
        let mut is_open = |(topic, verb): &(Topic, Verb)| {
            let spot = self.topics.of(topic).and_then(|entry| entry.spot(id));
            spot.is_some_and(|spot| spot.stage == Stage::Asked(*verb))
        };
        while line.asked.pop_if(|command| !is_open(command)).is_some() {}

        let refusal = Refusal::parse(text, &line.site.address);
        let moved = matches!(refusal, Some(Refusal::Moved { .. }));
        if let Some(Refusal::Moved { slot, to }) = &refusal {
            self.moves.insert(*slot, to.clone());
            self.stirred = true;
            // An SUNSUBSCRIBE that crossed the server's own has been answered by that.
            if line.asked.last().is_none_or(|(topic, _)| slot::of(&topic.name) != *slot) {
                return false;
            }
        }
        let Some((topic, verb)) = line.asked.pop() else { return true };
        let Some(entry) = self.topics.of(&topic) else { return true };
        let error = explain(text, topic.kind, verb).with_node(&line.site.address);
        let passes = refusal.is_some_and(|refusal| refusal.is_passing());
        let gone = verb == Verb::Unsubscribe && (moved || !passes);
        if let Some(spot) = entry.spot(id) {
            spot.stage = if gone { Stage::Absent } else { Stage::Refused(verb) };
        }
        if verb == Verb::Subscribe && !passes {
            entry.report(&topic, &error, &mut self.audience);
        }
        line.trouble = Some(error);
        self.doubts_view |= passes;
        if !gone {
            self.resting.push((Instant::now() + if passes { SOON } else { LATER }, topic.clone()));
        }
        self.touch(topic);
        true
    }

    /// The socket is gone, and with it everything that it held.
    pub(in crate::pubsub) fn disconnect(&mut self, id: LineId, cause: Option<&Error>) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        line.asked = Vec::new();
        line.trouble = cause.cloned();
        let (gap, now) = (Gap::disconnected(cause.cloned()), Instant::now());
        for (topic, entry) in self.topics.iter() {
            let Some(spot) = entry.spot(id) else { continue };
            (spot.stage, spot.sending) = (Stage::Absent, Sending::at_first(&topic));
            if spot.wanted {
                entry.interrupt(&gap, now, &mut self.unreported_since);
            }
            self.dirty.insert(topic);
        }
        self.stirred = true;
    }
}

fn explain(text: &[u8], kind: Kind, verb: Verb) -> Error {
    let error = Error::from_server(text).with_command(kind.command(verb));
    let lacks = ["unknown command", "not supported"].iter().any(|it| error.message().contains(it));
    if lacks { error.with_kind(ErrorKind::Unsupported) } else { error }
}
