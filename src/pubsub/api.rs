//! Starting subscriptions.

use super::keyspace::Notifications;
use super::subscription::Subscription;
use super::topic::{Topic, TopicKind};
use crate::{Client, Result, ToArgs};

impl Client {
    /// Listens to `channels`, and returns once the server has confirmed them all. With none, it
    /// gives a stream to add to later.
    ///
    /// All subscriptions of a client share their connections, and a channel is subscribed to once
    /// however many streams want it. The routing of this handle plays no part.
    ///
    /// ```no_run
    /// use keyway::{prelude::*, pubsub::Event};
    ///
    /// # async fn run(redis: Client) -> keyway::Result<()> {
    /// let mut news = redis.subscribe(["news", "weather"]).await?;
    /// if let Some(Event::Message(message)) = news.next().await {
    ///     println!("{}", message.payload().escape_ascii());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// When the server refuses a name or lacks the command, or has not confirmed within `timeout`.
    pub fn subscribe(
        &self,
        channels: impl ToArgs,
    ) -> impl Future<Output = Result<Subscription>> + Send {
        self.listen(Topic::list(TopicKind::Channel, channels))
    }

    /// Like [`subscribe`](Self::subscribe), for the channels that match glob `patterns`.
    pub fn psubscribe(
        &self,
        patterns: impl ToArgs,
    ) -> impl Future<Output = Result<Subscription>> + Send {
        self.listen(Topic::list(TopicKind::Pattern, patterns))
    }

    /// Like [`subscribe`](Self::subscribe), for sharded channels, which need Redis 7. They may be
    /// in any slots, and each follows its slot.
    pub fn ssubscribe(
        &self,
        channels: impl ToArgs,
    ) -> impl Future<Output = Result<Subscription>> + Send {
        self.listen(Topic::list(TopicKind::Shard, channels))
    }

    /// Listens on every primary for changes to the keys that match glob `patterns`, in this
    /// client's database.
    ///
    /// ```no_run
    /// use keyway::{prelude::*, pubsub::Event};
    ///
    /// # async fn run(redis: Client) -> keyway::Result<()> {
    /// let mut changes = redis.subscribe_keyspace(["user:*"]).await?;
    /// if let Some(Event::Message(message)) = changes.next().await {
    ///     println!("{:?}", message.key_event());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`subscribe`](Self::subscribe), and when a primary's `notify-keyspace-events` lacks `K`.
    /// If one stops sending notifications later, the stream yields an error, and a gap when they are
    /// back.
    pub fn subscribe_keyspace(
        &self,
        patterns: impl ToArgs,
    ) -> impl Future<Output = Result<Subscription>> + Send {
        self.listen_for(Notifications::ByKey.topics(self.registry().config().database, patterns))
    }

    /// Listens on every primary for `events` on any key in this client's database.
    ///
    /// # Errors
    ///
    /// As [`subscribe`](Self::subscribe), and when a primary's `notify-keyspace-events` lacks `E`
    /// or the class of one of the events. If that happens later, the stream yields the error.
    pub fn subscribe_key_events(
        &self,
        events: impl ToArgs,
    ) -> impl Future<Output = Result<Subscription>> + Send {
        self.listen_for(Notifications::ByEvent.topics(self.registry().config().database, events))
    }

    async fn listen(&self, topics: Result<Vec<Topic>>) -> Result<Subscription> {
        self.core.pubsub.open(self.registry(), self.core.clone()).with(topics).await
    }

    async fn listen_for(&self, topics: Result<Vec<Topic>>) -> Result<Subscription> {
        let topics = topics?;
        let subscription = self.listen(Ok(topics.clone())).await?;
        Notifications::check(self.registry(), &topics).await.map(|()| subscription)
    }
}
