//! The batches that wait to be sent, in the order in which their calls were started.
//!
//! It takes them whether the socket is open, silent or still being dialled. A batch leaves it when it
//! is sent, when its time is up or its caller has gone, or when it has to go to another server.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::batch::{BatchWriter, SendOptions, WrittenKey};
use super::write_order::{Hold, KeyWrite, Sequence, WriteOrder};
use crate::resp::{Args, Output};

/// A batch's sequence, and its waiter.
pub(super) type Place = (Sequence, usize);

#[derive(Default)]
pub(super) struct Outbox {
    batches: BTreeMap<Place, Box<UnsentBatch>>,
    expiries: BTreeSet<(Instant, Place)>,
    pub(super) bytes: usize,
    /// Takes the keys of a batch while it is being written.
    spare_keys: VecDeque<WrittenKey>,
}

pub(super) struct UnsentBatch {
    pub(super) options: SendOptions,
    /// Its deadline, or earlier if it should try another server by then.
    pub(super) expires: Instant,
    pub(super) hold: Option<Box<Hold>>,
    /// A hold that came with it may cover only the commands that are being sent again.
    holds_all: bool,
    pub(super) commands: u64,
    /// Most batches have only this command, and then need no buffer.
    first: Args,
    rest: Option<Box<Output>>,
    keys: SmallVec<[WrittenKey; 1]>,
    writes: bool,
}

impl UnsentBatch {
    fn size(&self) -> usize {
        self.first.size() + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub(super) fn key_writes(&self) -> impl DoubleEndedIterator<Item = KeyWrite> {
        self.keys.iter().map(|key| key.write)
    }

    /// Keeps later writes to its keys waiting, unless it does so already.
    pub(super) fn hold_keys(&mut self, order: &Arc<WriteOrder>) {
        if let Some(first) = self.keys.first().filter(|_| !self.holds_all) {
            let all = order.hold(first.write.1, self.key_writes().map(|(key, _)| key));
            Hold::merge(&mut self.hold, all);
            self.holds_all = true;
        }
    }

    /// Adds its commands to those of `writer`.
    pub(super) fn move_into(&mut self, writer: &mut BatchWriter<'_>) {
        writer.output.push(&self.first);
        self.rest.take().into_iter().for_each(|rest| writer.output.append(*rest));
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

    /// A batch of the commands that `fill` adds, which are at least one.
    pub(super) fn prepare(
        &mut self,
        options: SendOptions,
        sequence: Sequence,
        fill: impl FnOnce(&mut BatchWriter<'_>),
    ) -> Box<UnsentBatch> {
        let (mut first, mut rest) = Default::default();
        let mut writer = BatchWriter {
            output: &mut rest,
            first: Some(&mut first),
            keys: &mut self.spare_keys,
            sequence,
            reply: 0,
            writes: false,
        };
        fill(&mut writer);
        let BatchWriter { reply: commands, writes, .. } = writer;
        let keys = self.spare_keys.drain(..).collect();
        self.spare_keys.shrink_to(16);
        let (rest, expires) = ((commands > 1).then(|| Box::new(rest)), options.deadline);
        let (hold, holds_all) = (None, false);
        Box::new(UnsentBatch {
            options,
            expires,
            hold,
            holds_all,
            commands,
            first,
            rest,
            keys,
            writes,
        })
    }

    pub(super) fn insert(&mut self, place: Place, batch: Box<UnsentBatch>) {
        self.bytes += batch.size();
        self.expiries.insert((batch.expires, place));
        self.batches.insert(place, batch);
    }

    pub(super) fn remove(&mut self, place: Place) -> Option<Box<UnsentBatch>> {
        let batch = self.batches.remove(&place)?;
        self.bytes -= batch.size();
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

    pub(super) fn hold_keys(&mut self, order: &Arc<WriteOrder>) {
        self.batches.values_mut().for_each(|batch| batch.hold_keys(order));
    }

    pub(super) fn key_count(&self) -> usize {
        self.batches.values().map(|batch| batch.keys.len()).sum()
    }

    pub(super) fn key_writes(&self) -> impl DoubleEndedIterator<Item = KeyWrite> {
        self.batches.values().flat_map(|batch| batch.key_writes())
    }

    pub(super) fn places(&self, mut which: impl FnMut(&SendOptions) -> bool) -> Vec<Place> {
        self.batches.iter().filter(|(_, it)| which(&it.options)).map(|(place, _)| *place).collect()
    }
}
