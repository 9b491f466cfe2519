//! The stream that users read, and the handle that changes what it listens to.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use futures::Stream;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::coop;

use super::Event;
use super::hub::Hub;
use super::mailbox::Item;
use super::message_batch::MessageBatch;
use super::reconciler::Reconciler;
use super::state::PubSubState;
use super::subscribers::SubscriberId;
use super::topic::{Topic, TopicKind};
use crate::node::NodeRegistry;
use crate::{Error, ErrorKind, Result, ToArgs};

/// A stream of [`Event`]s from any number of channels, patterns and sharded channels.
///
/// Dropping it unsubscribes. Like a clone of the client, it keeps the client's connections open, and
/// it ends only when the client is closed or its runtime shuts down. It has the methods of its
/// [`Handle`]. Waiting for the next event can be cancelled without losing one.
///
/// ```no_run
/// use keyway::{prelude::*, pubsub::Event};
///
/// # async fn run(redis: Client) -> keyway::Result<()> {
/// let mut rooms = redis.subscribe(["lobby"]).await?;
/// while let Some(event) = rooms.next().await {
///     if let Event::Message(invitation) = event {
///         rooms.subscribe([invitation.payload()]).await?;
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "dropping a subscription unsubscribes"]
pub struct Subscription {
    handle: Handle,
    /// Messages already taken from the mailbox.
    batch: MessageBatch,
    _client: Arc<dyn Any + Send + Sync>,
}

/// Changes what a [`Subscription`] listens to, from any task.
///
/// A call that subscribes returns once the server has confirmed every name. If it fails or is
/// cancelled, it adds none of them. Unsubscribing takes effect at once, although messages that were
/// already buffered are still delivered.
///
/// ```no_run
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// let rooms = redis.subscribe(["lobby"]).await?;
/// let handle = rooms.handle();
/// tokio::spawn(async move {
///     handle.psubscribe(["room:*"]).await?;
///     handle.unsubscribe(["lobby"])
/// });
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// As [`Client::subscribe`](crate::Client::subscribe), and [`ErrorKind::Closed`] for subscribing
/// after the stream was dropped.
#[derive(Clone)]
pub struct Handle {
    hub: Arc<Hub>,
    subscriber: SubscriberId,
}

impl Subscription {
    pub(super) fn new(hub: Arc<Hub>, client: Arc<dyn Any + Send + Sync>) -> Self {
        let subscriber = hub.edit(|state| state.admit());
        Self { handle: Handle { hub, subscriber }, batch: MessageBatch::default(), _client: client }
    }

    pub(super) async fn with(self, topics: Result<Vec<Topic>>) -> Result<Self> {
        self.add(topics).await.map(|()| self)
    }

    /// A handle for another task. It does not keep the subscription alive.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    fn poll_mailbox(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let turn = ready!(coop::poll_proceed(cx));
        let item = ready!(self.handle.subscriber.mailbox.poll_take(cx.waker()));
        turn.made_progress();
        Poll::Ready(item.and_then(|item| match item {
            Item::Messages(batch) => {
                self.batch = batch;
                self.batch.pop().map(Event::Message)
            }
            Item::Gap(gap) => Some(Event::Gap(gap)),
            Item::Error(error) => Some(Event::Error(error)),
        }))
    }
}

impl Stream for Subscription {
    type Item = Event;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        match self.batch.pop() {
            Some(message) => Poll::Ready(Some(Event::Message(message))),
            None => self.poll_mailbox(cx),
        }
    }
}

impl Deref for Subscription {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.hub.edit(|state| state.dismiss(&self.subscriber));
        self.subscriber.mailbox.discard();
    }
}

impl Handle {
    /// Adds channels.
    pub fn subscribe(&self, channels: impl ToArgs) -> impl Future<Output = Result<()>> + Send {
        self.add(Topic::list(TopicKind::Channel, channels))
    }

    /// Adds glob patterns.
    pub fn psubscribe(&self, patterns: impl ToArgs) -> impl Future<Output = Result<()>> + Send {
        self.add(Topic::list(TopicKind::Pattern, patterns))
    }

    /// Adds sharded channels.
    pub fn ssubscribe(&self, channels: impl ToArgs) -> impl Future<Output = Result<()>> + Send {
        self.add(Topic::list(TopicKind::Shard, channels))
    }

    /// Removes channels. It fails only for a name that cannot be encoded.
    pub fn unsubscribe(&self, channels: impl ToArgs) -> Result<()> {
        self.remove(TopicKind::Channel, channels)
    }

    /// Removes patterns. It fails only for a name that cannot be encoded.
    pub fn punsubscribe(&self, patterns: impl ToArgs) -> Result<()> {
        self.remove(TopicKind::Pattern, patterns)
    }

    /// Removes sharded channels. It fails only for a name that cannot be encoded.
    pub fn sunsubscribe(&self, channels: impl ToArgs) -> Result<()> {
        self.remove(TopicKind::Shard, channels)
    }

    /// Sets how much may wait unread before the oldest messages give way to a
    /// [`Gap`](Event::Gap). The default is 16,384 messages and 16 MiB. The newest message is kept
    /// whatever its size.
    pub fn set_buffer(&self, messages: usize, bytes: usize) {
        self.subscriber.mailbox.set_limits(messages, bytes);
    }

    async fn add(&self, topics: Result<Vec<Topic>>) -> Result<()> {
        let (Self { hub, subscriber }, topics) = (self, topics?);
        let number = hub.edit(|state| state.begin(subscriber, &topics))?;
        let mut call = SubscribeCall { handle: self, topics: &topics, number, keep: false };
        let mut left = &topics[..];
        let confirmed = async {
            loop {
                let answered = subscriber.mailbox.answered.notified();
                if let Poll::Ready(result) =
                    hub.edit(|state| state.poll_call(subscriber, &mut left))
                {
                    return result;
                }
                answered.await;
            }
        };
        let confirmed = tokio::time::timeout(hub.timeout, confirmed).await;
        confirmed.map_err(|_| self.timed_out(left))??;
        call.keep = true;
        Ok(())
    }

    fn timed_out(&self, left: &[Topic]) -> Error {
        let trouble = left.first().and_then(|topic| self.hub.edit(|state| state.trouble(topic)));
        let problem = || self.hub.registry.upgrade()?.table().topology().problem.clone();
        let why = trouble.as_ref().map(Error::reason).or_else(problem);
        let why = why.as_deref().unwrap_or("no server confirmed the subscription");
        let message = format!("timed out after {:?}: {why}", self.hub.timeout);
        let error = Error::new(ErrorKind::Timeout, message);
        trouble.iter().filter_map(Error::node).fold(error, Error::with_node)
    }

    fn remove(&self, kind: TopicKind, names: impl ToArgs) -> Result<()> {
        let topics = Topic::list(kind, names)?;
        self.hub.edit(|state| state.leave(&self.subscriber, topics));
        Ok(())
    }
}

/// Ends a call in the state, however its future ends.
struct SubscribeCall<'a> {
    handle: &'a Handle,
    topics: &'a [Topic],
    number: u64,
    keep: bool,
}

impl Drop for SubscribeCall<'_> {
    fn drop(&mut self) {
        let Handle { hub, subscriber } = self.handle;
        hub.edit(|state| state.end(subscriber, self.topics, self.number, self.keep));
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

/// A client's pub/sub. Dropping it ends the task and the sockets.
#[derive(Default)]
pub(crate) struct PubSub(OnceLock<Arc<Hub>>);

impl PubSub {
    /// A subscription to nothing yet, which keeps `client` alive.
    pub(super) fn open(
        &self,
        registry: &Arc<NodeRegistry>,
        client: Arc<dyn Any + Send + Sync>,
    ) -> Subscription {
        let hub = self.0.get_or_init(|| {
            let hub = Arc::new(Hub {
                registry: Arc::downgrade(registry),
                timeout: registry.config().timeout,
                state: Mutex::default(),
                needs_reconcile: Notify::new(),
            });
            registry
                .connector()
                .runtime
                .spawn(Reconciler::new(hub.clone(), registry.clone()).run());
            hub
        });
        Subscription::new(hub.clone(), client)
    }
}

impl Drop for PubSub {
    fn drop(&mut self) {
        if let Some(hub) = self.0.get() {
            hub.edit(PubSubState::close);
        }
    }
}
