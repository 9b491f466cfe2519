//! Asks one node for the slot map.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::node::Node;
use crate::topology::SlotMap;
use crate::{Address, Config, Error, ErrorKind, Result, resp};

pub(crate) const NOT_A_CLUSTER: &str =
    "this server is not part of a cluster; use ReplicationClient or Client";

const INFO: &[&str] = &["CLUSTER", "INFO"];
const SLOTS: &[&str] = &["CLUSTER", "SLOTS"];

pub(super) enum SlotsReply {
    Map(SlotMap, Duration),
    Refused,
}

impl SlotsReply {
    pub(super) fn map(&self) -> Option<&SlotMap> {
        match self {
            Self::Map(map, _) => Some(map),
            Self::Refused => None,
        }
    }
}

/// The last replies of a few nodes to CLUSTER INFO and CLUSTER SLOTS, and when they came. While the
/// slots stay the same, the epoch and the cluster's state need not be asked for every time.
#[derive(Clone)]
pub(super) struct LastReplies(Arc<Mutex<LruCache<Address, TimedReplies>>>);

type TimedReplies = (Vec<Bytes>, Instant);

impl LastReplies {
    pub(super) fn new(nodes: NonZeroUsize) -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(nodes))))
    }
}

/// What CLUSTER INFO said is believed for `max_age`.
pub(super) async fn ask(
    node: Arc<Node>,
    config: Arc<Config>,
    last: LastReplies,
    max_age: Duration,
) -> Result<SlotsReply> {
    let from = node.address();
    node.hello().await?;
    let mut sent = Instant::now();
    let mut replies =
        last.0.lock().get(from).filter(|(_, at)| at.elapsed() < max_age).map(|it| it.0.clone());
    if let Some(known) = &replies
        && node.probe(&[SLOTS], config.connect_timeout).await?[0] != known[1]
    {
        (replies, sent) = (None, Instant::now());
    }
    let replies = match replies {
        Some(replies) => replies,
        None => {
            // The epoch is asked first, so the map is never older than it.
            let replies = node.probe(&[INFO, SLOTS], config.connect_timeout).await?;
            let kept = replies.iter().map(|reply| Bytes::copy_from_slice(reply)).collect();
            last.0.lock().put(from.clone(), (kept, sent));
            replies
        }
    };
    let says = |text: &[u8], words: &str| memchr::memmem::find(text, words.as_bytes()).is_some();
    let map = match resp::error_text(&replies[1]) {
        None => SlotMap::parse(&replies[1], &replies[0], from, |announced| {
            config.map_address(announced)
        }),
        Some(text) if says(text, "not yet configured") => Ok(SlotMap::default()),
        Some(text) if says(text, "NOPERM") || says(text, "unknown command") => {
            return Ok(SlotsReply::Refused);
        }
        Some(text) if says(text, "disabled") => Err(Error::new(ErrorKind::Config, NOT_A_CLUSTER)),
        Some(text) => Err(Error::from_server(text)),
    };
    let map = map.map_err(|error| error.with_command("CLUSTER SLOTS").with_node(from))?;
    Ok(SlotsReply::Map(map, sent.elapsed()))
}
