//! Channels, patterns and sharded channels as streams that outlive connections.
//!
//! A [`Subscription`] is restored after every reconnect, failover and slot move. Its messages come
//! in the server's order, and wherever one may be missing there is an [`Event::Gap`].
//!
//! ```no_run
//! use keyway::{prelude::*, pubsub::Event};
//!
//! # async fn run(redis: Client) -> keyway::Result<()> {
//! let mut news = redis.subscribe(["news"]).await?;
//! while let Some(event) = news.next().await {
//!     match event {
//!         Event::Message(message) => println!("{} bytes", message.payload().len()),
//!         Event::Gap(why) => println!("reloading, because {why}"),
//!         _ => {}
//!     }
//! }
//! # Ok(()) }
//! ```

// `state` holds what is wanted and what is confirmed. Subscriptions edit the first, each socket's
// `listener` edits the second, and the `reconciler` task alone sends the difference.
mod api;
mod backpressure;
mod event;
mod hub;
mod keyspace;
mod listener;
mod mailbox;
mod message_batch;
mod placement;
mod reconciler;
mod setting_check;
mod state;
mod subscribers;
mod subscription;
mod topic;
mod topic_state;

pub use self::event::{Event, Gap, KeyEvent, Message, Reason};
pub(crate) use self::subscription::PubSub;
pub use self::subscription::{Handle, Subscription};
