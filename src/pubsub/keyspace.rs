//! Keyspace notifications: the channels that they come on, and what they say.

use super::{Message, Topic, TopicKind, setting::Setting};
use crate::{Error, ErrorKind, Result, ToArgs, node::NodeRegistry};

/// What a keyspace notification says, from [`Message::key_event`].
///
/// ```
/// fn print(message: &keyway::pubsub::Message) {
///     if let Some(change) = message.key_event() {
///         println!("{} {}", change.event, change.key.escape_ascii());
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyEvent<'a> {
    /// The key that changed.
    pub key: &'a [u8],
    /// What happened to it, such as `set`, `del` or `expired`.
    pub event: &'a str,
    /// The database that the key is in.
    pub database: u32,
}

impl Message {
    /// The key and the event, if this is a keyspace notification of either form.
    pub fn key_event(&self) -> Option<KeyEvent<'_>> {
        let channel = self.channel();
        let end = memchr::memmem::find(channel, b"__:")?;
        let (form, database) = str::from_utf8(&channel[..end]).ok()?.split_once('@')?;
        let (key, event) = match form {
            "__keyspace" => (&channel[end + 3..], self.payload()),
            "__keyevent" => (self.payload(), &channel[end + 3..]),
            _ => return None,
        };
        Some(KeyEvent { key, event: str::from_utf8(event).ok()?, database: database.parse().ok()? })
    }
}

/// The two forms in which a server announces a change.
#[derive(Clone, Copy)]
pub(crate) enum Notifications {
    ByKey,
    ByEvent,
}

impl Notifications {
    pub(crate) fn topics(self, database: u32, names: impl ToArgs) -> Result<Vec<Topic>> {
        let (kind, form) = match self {
            Self::ByKey => (TopicKind::Pattern, "keyspace"),
            Self::ByEvent => (TopicKind::Channel, "keyevent"),
        };
        let prefix = format!("__{form}@{database}__:");
        let topic = |Topic { name, .. }| {
            let mut full = [prefix.as_bytes(), &name].concat();
            if let Self::ByEvent = self {
                if name.contains(&b'*') {
                    let why = "an event's name is not a pattern; for every event, use `psubscribe`";
                    return Err(Error::new(ErrorKind::Usage, why));
                }
                full.make_ascii_lowercase();
            }
            Ok(Topic { kind, name: full.into() })
        };
        Topic::list(kind, names)?.into_iter().map(topic).collect()
    }

    /// Fails if a primary says that it does not send what `topics` listen to.
    pub(crate) async fn check(registry: &NodeRegistry, topics: &[Topic]) -> Result<()> {
        let primaries: Vec<_> = (registry.table().shards().iter())
            .filter_map(|shard| Some(shard.primary.as_ref()?.node.clone()))
            .collect();
        let timeout = registry.config().connect_timeout;
        let settings = primaries.iter().map(|node| Setting::of(node, timeout));
        for (node, setting) in primaries.iter().zip(futures::future::join_all(settings).await) {
            let Ok(Some(setting)) = setting else { continue };
            let checked = topics.iter().try_for_each(|topic| setting.check(topic, ""));
            checked.map_err(|error| error.with_node(node.address()))?;
        }
        Ok(())
    }
}
