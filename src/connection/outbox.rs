//! The batches that wait to be sent, in the order in which their calls were started.
//!
//! It takes them whether the socket is open, silent or still being dialled. A batch leaves it when it
//! is sent, when its time is up or its caller has gone, or when it has to go to another server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokio::time::Instant;

use super::batch::{BatchWriter, SendOptions, WrittenKey};
use super::write_order::{Hold, KeyWrite, Sequence};
use crate::resp::Output;

/// A batch's sequence, and its waiter.
pub(super) type Place = (Sequence, usize);

#[derive(Default)]
pub(super) struct Outbox {
    batches: BTreeMap<Place, Box<UnsentBatch>>,
    expiries: BTreeSet<(Instant, Place)>,
    pub(super) bytes: usize,
}

pub(super) struct UnsentBatch {
    pub(super) options: SendOptions,
    /// Its deadline, or earlier if it should try another server by then.
    pub(super) expires: Instant,
    pub(super) hold: Option<Box<Hold>>,
    pub(super) commands: u64,
    output: Output,
    keys: VecDeque<WrittenKey>,
    writes: bool,
}

impl UnsentBatch {
    pub(super) fn new(
        options: SendOptions,
        sequence: Sequence,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> Box<Self> {
        let (mut output, mut keys) = Default::default();
        let mut writer =
            BatchWriter { output: &mut output, keys: &mut keys, sequence, reply: 0, writes: false };
        fill(&mut writer);
        let BatchWriter { reply: commands, writes, .. } = writer;
        let expires = options.deadline;
        Box::new(Self { options, expires, hold: None, commands, output, keys, writes })
    }

    pub(super) fn key_writes(&self) -> impl Iterator<Item = KeyWrite> {
        self.keys.iter().map(|key| key.write)
    }

    /// Adds its commands to those of `writer`.
    pub(super) fn move_into(&mut self, writer: &mut BatchWriter<'_>) {
        writer.output.append(std::mem::take(&mut self.output));
        let renumber = |key: &WrittenKey| WrittenKey { reply: writer.reply + key.reply, ..*key };
        writer.keys.extend(self.keys.iter().map(renumber));
        writer.reply += self.commands;
        writer.writes = self.writes;
    }
}

impl Outbox {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.batches.len()
    }

    pub(super) fn insert(&mut self, place: Place, batch: Box<UnsentBatch>) {
        self.bytes += batch.output.len();
        self.expiries.insert((batch.expires, place));
        self.batches.insert(place, batch);
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Box<UnsentBatch>> {
        let batch = self.batches.remove(&place)?;
        self.bytes -= batch.output.len();
        self.expiries.remove(&(batch.expires, place));
        Some(batch)
    }

    pub(super) fn get(&self, place: Place) -> Option<&UnsentBatch> {
        self.batches.get(&place).map(Box::as_ref)
    }

    pub(super) fn first(&self) -> Option<(Place, &UnsentBatch)> {
        self.batches.first_key_value().map(|(place, batch)| (*place, &**batch))
    }

    /// The batch that expires first, and when.
    #[inline]
    pub(super) fn next_expiry(&self) -> Option<(Instant, Place)> {
        self.expiries.first().copied()
    }

    pub(super) fn places(&self, mut which: impl FnMut(&SendOptions) -> bool) -> Vec<Place> {
        self.batches.iter().filter(|(_, it)| which(&it.options)).map(|(place, _)| *place).collect()
    }
}
