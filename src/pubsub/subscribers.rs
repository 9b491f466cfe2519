//! The local subscribers, and what is on its way to them.
//!
//! Items are staged while the state is locked and handed over together, so a whole read costs a
//! subscriber one lock and one wake. A gap that is owed always precedes the next message.

use std::mem::take;
use std::sync::Arc;
use std::task::Waker;

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

use super::Gap;
use super::mailbox::{Item, Mailbox};
use super::message_batch::MessageBatch;
use super::topic::Topic;
use crate::{Error, ErrorKind, Result};

/// A subscriber's index. Indices are reused, so the mailbox says whose it is.
#[derive(Clone)]
pub(super) struct SubscriberId {
    pub(super) number: usize,
    pub(super) mailbox: Arc<Mailbox>,
}

#[derive(Default)]
pub(super) struct Subscribers {
    subscribers: Slab<Subscriber>,
    staged: Vec<usize>,
    owed: Vec<usize>,
    wakes: Wakes,
}

struct Subscriber {
    mailbox: Arc<Mailbox>,
    interests: HashMap<Topic, Interest>,
    staged: SmallVec<[Item; 1]>,
    /// Held back while more confirmations are due, so that one outage is one gap.
    owed: Option<Gap>,
}

/// Why a subscriber has a topic. It goes when it is not kept and its last call has left.
#[derive(Default)]
pub(super) struct Interest {
    /// The `subscribe` calls that are waiting for it.
    pub(super) calls: SmallVec<[u64; 1]>,
    /// One of them succeeded.
    pub(super) kept: bool,
    pub(super) answer: Option<Result<()>>,
}

/// Tasks to wake once the state is unlocked.
#[derive(Default)]
pub(super) struct Wakes {
    tasks: Vec<Waker>,
    callers: Vec<Arc<Mailbox>>,
}

impl Wakes {
    pub(super) fn wake(self) {
        self.tasks.into_iter().for_each(Waker::wake);
        self.callers.iter().for_each(|mailbox| mailbox.answered.notify_waiters());
    }
}

impl Subscribers {
    pub(super) fn admit(&mut self) -> SubscriberId {
        let mailbox = Arc::new(Mailbox::new());
        let number = self.subscribers.insert(Subscriber {
            mailbox: mailbox.clone(),
            interests: HashMap::default(),
            staged: SmallVec::new(),
            owed: None,
        });
        SubscriberId { number, mailbox }
    }

    pub(super) fn interests(
        &mut self,
        subscriber: &SubscriberId,
    ) -> Result<&mut HashMap<Topic, Interest>> {
        let subscriber = self.subscribers.get_mut(subscriber.number);
        subscriber
            .filter(|subscriber| Arc::ptr_eq(&subscriber.mailbox, &subscriber.mailbox))
            .map(|subscriber| &mut subscriber.interests)
            .ok_or_else(|| {
                Error::new(ErrorKind::Closed, "the subscription or its client is closed")
            })
    }

    /// Ends a subscriber's stream and calls.
    pub(super) fn dismiss(&mut self, number: usize) {
        if let Some(Subscriber { mailbox, owed, .. }) = self.subscribers.try_remove(number) {
            mailbox.put(owed.map(Item::Gap), &mut self.wakes.tasks);
            mailbox.close(&mut self.wakes.tasks);
            self.wakes.callers.push(mailbox);
        }
    }

    pub(super) fn dismiss_all(&mut self) {
        (0..self.subscribers.capacity()).for_each(|number| self.dismiss(number));
    }

    /// Tells the calls that wait for `topic` how it went.
    pub(super) fn answer(&mut self, number: usize, topic: &Topic, answer: Result<()>) {
        if let Some(interest) = self.subscribers[number].interests.get_mut(topic) {
            interest.answer = Some(answer);
            self.wake_calls(number);
        }
    }

    pub(super) fn wake_calls(&mut self, number: usize) {
        let mailbox = &self.subscribers[number].mailbox;
        if !self.wakes.callers.last().is_some_and(|last| Arc::ptr_eq(last, mailbox)) {
            self.wakes.callers.push(mailbox.clone());
        }
    }

    #[inline]
    pub(super) fn deliver(&mut self, number: usize, batch: MessageBatch) {
        self.pay_gap(number);
        self.stage(number, Item::Messages(batch));
    }

    pub(super) fn report(&mut self, number: usize, error: Error) {
        if !matches!(self.subscribers[number].staged.last(), Some(Item::Error(_))) {
            self.stage(number, Item::Error(error));
        }
    }

    pub(super) fn owe_gap(&mut self, number: usize, gap: &Gap) {
        self.subscribers[number].owed.get_or_insert_with(|| {
            self.owed.push(number);
            gap.clone()
        });
    }

    pub(super) fn owes_gaps(&self) -> bool {
        !self.owed.is_empty()
    }

    pub(super) fn pay_gaps(&mut self) {
        take(&mut self.owed).into_iter().for_each(|number| self.pay_gap(number));
    }

    #[inline]
    fn pay_gap(&mut self, number: usize) {
        if let Some(gap) = self.subscribers.get_mut(number).and_then(|found| found.owed.take()) {
            self.stage(number, Item::Gap(gap));
        }
    }

    #[inline]
    fn stage(&mut self, number: usize, item: Item) {
        let staged = &mut self.subscribers[number].staged;
        if staged.is_empty() {
            self.staged.push(number);
        }
        staged.push(item);
    }

    /// Fills the mailboxes, and returns those that are now past their limits.
    pub(super) fn hand_over(&mut self) -> Vec<Arc<Mailbox>> {
        let mut crowded = Vec::new();
        for number in self.staged.drain(..) {
            if let Some(Subscriber { mailbox, staged, .. }) = self.subscribers.get_mut(number)
                && mailbox.put(take(staged), &mut self.wakes.tasks)
            {
                crowded.push(mailbox.clone());
            }
        }
        crowded
    }

    pub(super) fn take_wakes(&mut self) -> Wakes {
        take(&mut self.wakes)
    }
}
