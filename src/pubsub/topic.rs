//! What can be subscribed to.

use std::any::type_name;
use std::sync::Arc;

use crate::convert::{push_arg, refuse_bytes};
use crate::resp::Args;
use crate::{Result, ToArgs};

/// The server's three namespaces.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TopicKind {
    Channel,
    Pattern,
    Shard,
}

impl TopicKind {
    pub(super) const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    pub(super) fn command(self, verb: Verb) -> &'static str {
        match (verb, self) {
            (Verb::Subscribe, Self::Channel) => "SUBSCRIBE",
            (Verb::Subscribe, Self::Pattern) => "PSUBSCRIBE",
            (Verb::Subscribe, Self::Shard) => "SSUBSCRIBE",
            (Verb::Unsubscribe, Self::Channel) => "UNSUBSCRIBE",
            (Verb::Unsubscribe, Self::Pattern) => "PUNSUBSCRIBE",
            (Verb::Unsubscribe, Self::Shard) => "SUNSUBSCRIBE",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    Subscribe,
    Unsubscribe,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Topic {
    pub(super) kind: TopicKind,
    pub(super) name: Arc<[u8]>,
}

impl Topic {
    pub(super) fn list<L: ToArgs>(kind: TopicKind, names: L) -> Result<Vec<Self>> {
        refuse_bytes(type_name::<L::Item>())?;
        let topic = |name| {
            let mut args = Args::default();
            let name = push_arg(&mut args, &name)?;
            Ok(Self { kind, name: args.get(name).into() })
        };
        names.into_iter().map(topic).collect()
    }

    /// Whether it names keyspace notifications, which a cluster does not pass between its nodes.
    pub(super) fn is_node_local(&self) -> bool {
        let starts = |prefix: &str| self.name.starts_with(prefix.as_bytes());
        match self.kind {
            TopicKind::Channel => starts("__keyspace@") || starts("__keyevent@"),
            TopicKind::Pattern => ["__keyspace", "__keyevent", "__key*"].into_iter().any(starts),
            TopicKind::Shard => false,
        }
    }
}
