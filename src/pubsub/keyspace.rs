//! Keyspace notifications: the channels that they come on, and whether a server's
//! `notify-keyspace-events` gives a topic its notifications.

use std::time::Duration;

use bytes::Bytes;

use super::topic::{Topic, TopicKind};
use crate::node::{Node, NodeRegistry};
use crate::{Error, ErrorKind, Reader, Result, ToArgs, resp};

/// The two forms in which a server announces a change.
#[derive(Clone, Copy)]
pub(super) enum Notifications {
    ByKey,
    ByEvent,
}

impl Notifications {
    pub(super) fn topics(self, database: u32, names: impl ToArgs) -> Result<Vec<Topic>> {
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
    pub(super) async fn check(registry: &NodeRegistry, topics: &[Topic]) -> Result<()> {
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

const NAME: &str = "notify-keyspace-events";

/// The classes that `A` stands for.
const ALL: &str = "g$lshzxetd";

/// Each class with those of its events on which all servers agree.
const EVENTS: [(&str, &str); 11] = [
    ("x", "expired"),
    ("e", "evicted"),
    ("n", "new"),
    ("m", "keymiss"),
    ("g", "del expire persist rename_from rename_to copy_to move_from move_to restore"),
    ("$", "set setrange setbit append incrby incrbyfloat pfadd"),
    ("l", "lpush rpush lpop rpop linsert lset lrem ltrim sortstore"),
    ("s", "sadd srem spop sinterstore sunionstore sdiffstore"),
    ("h", "hset hdel hincrby hincrbyfloat"),
    ("z", "zadd zincr zrem zpopmin zpopmax zrangestore"),
    ("t", "xadd xdel xtrim xsetid"),
];

pub(super) struct Setting(String);

impl Setting {
    /// `None` if the server will not say, as managed services withhold CONFIG. An error is about the
    /// moment.
    pub(super) async fn of(node: &Node, timeout: Duration) -> Result<Option<Self>> {
        let replies = node.probe(&[&["CONFIG", "GET", NAME]], timeout).await?;
        match replies.iter().find_map(resp::error_in) {
            Some(error) if error.is_transient() => Err(error),
            _ => Ok(replies.first().and_then(Self::parse)),
        }
    }

    fn parse(reply: &Bytes) -> Option<Self> {
        let mut reader = Reader::new(reply);
        reader.map().ok()?;
        reader.skip().ok()?;
        let flags = str::from_utf8(reader.bytes().ok()?).ok()?;
        // Dragonfly has this one value, and reports it in the case that it was given.
        Some(Self(if flags.eq_ignore_ascii_case("ex") { "Ex" } else { flags }.to_owned()))
    }

    /// The letter of each class of events that is on.
    pub(super) fn classes(&self) -> String {
        let mut classes = self.0.replace('A', ALL);
        classes.retain(|flag| !flag.is_ascii_uppercase());
        classes
    }

    /// Fails unless the server sends what `topic` listens to. A topic that names no known event needs
    /// every class in `so_far`, and at least one.
    pub(super) fn check(&self, topic: &Topic, so_far: &str) -> Result<()> {
        let (forms, needed) = match &*topic.name {
            name if name.starts_with(b"__keyspace") => ("K", so_far),
            name if name.starts_with(b"__keyevent") => ("E", class_of(name).unwrap_or(so_far)),
            _ => ("KE", so_far),
        };
        let classes = self.classes();
        // Beside `A`, a server reports `m` but leaves out `n`, whether it is on or not.
        let may_be_on = |class| classes.contains(class) || (class == 'n' && self.0.contains('A'));
        let mut missing: String = needed.chars().filter(|&class| !may_be_on(class)).collect();
        if !self.0.contains(|flag| forms.contains(flag)) {
            missing.insert_str(0, &forms[..1]);
        }
        let needs = match (missing.is_empty(), classes.is_empty() && needed.is_empty()) {
            (true, false) => return Ok(()),
            (true, true) => "a class of events, such as `A`".to_owned(),
            (false, true) => format!("`{missing}` and a class of events, such as `A`"),
            (false, false) => format!("`{missing}`"),
        };
        let message = format!(
            "the server does not send these notifications: `{NAME}` is \"{}\", and needs {needs}",
            self.0
        );
        Err(Error::new(ErrorKind::Config, message))
    }
}

/// The class of the event that a `__keyevent@` channel ends with.
fn class_of(channel: &[u8]) -> Option<&'static str> {
    let (_, event) = str::from_utf8(channel).ok()?.split_once("__:")?;
    let known = EVENTS.iter().find(|(_, events)| events.split(' ').any(|known| known == event));
    known.map(|(class, _)| *class)
}
