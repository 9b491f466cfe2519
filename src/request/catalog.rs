//! What this client knows about commands beyond the built-in table: the names that the user
//! registered as read-only, and what servers said about unknown ones.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::{HashMap, HashSet};

use crate::command::{Flags, Learned, Request, name_words};
use crate::node::NodeRegistry;
use crate::resp::Args;

/// Names past this many are asked about on every call, so that generated names cannot fill memory.
const MOST_LEARNED: usize = 1024;

#[derive(Default)]
pub(crate) struct Catalog {
    read_only: ArcSwap<HashSet<String>>,
    /// `None` where the server had nothing to say.
    learned: ArcSwap<HashMap<String, Option<Arc<Learned>>>>,
}

/// Upper case, with one space between a command and its subcommand.
fn canonical(name: &str) -> String {
    String::from_utf8_lossy(&name_words(name.as_bytes()).collect::<Vec<_>>().join(&b' '))
        .to_ascii_uppercase()
}

impl Catalog {
    pub(crate) fn register_read_only(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        let names: Vec<_> = names.into_iter().map(|name| canonical(name.as_ref())).collect();
        self.read_only.rcu(|known| known.iter().chain(&names).cloned().collect::<HashSet<_>>());
    }

    /// Adds what is known to `request`. False if a server has to be asked first.
    #[inline]
    pub(super) fn complete(&self, request: &mut Request) -> bool {
        // A core command that writes stays one, whatever is registered.
        let is_open = request.flags.intersects(Flags::UNKNOWN | Flags::SCRIPT)
            || !request.flags.intersects(Flags::READ_ONLY | Flags::WRITE);
        !is_open || self.look_up(request)
    }

    fn look_up(&self, request: &mut Request) -> bool {
        let read_only = self.read_only.load();
        if read_only.is_empty() && !request.flags.contains(Flags::UNKNOWN) {
            return true;
        }
        let name = request.name().to_ascii_uppercase();
        let with_subcommand = || {
            let word = request.args.iter().nth(1).filter(|word| word.len() <= 64)?;
            Some(format!("{name} {}", str::from_utf8(word).ok()?.to_ascii_uppercase()))
        };
        if !read_only.is_empty()
            && (read_only.contains(&name)
                || with_subcommand().is_some_and(|name| read_only.contains(&name)))
        {
            request.flags = (request.flags - Flags::WRITE) | Flags::READ_ONLY | Flags::IDEMPOTENT;
        }
        if !request.flags.contains(Flags::UNKNOWN) {
            return true;
        }
        self.learned
            .load()
            .get(&name)
            .inspect(|known| known.iter().for_each(|learned| learned.apply(request)))
            .is_some()
    }

    /// Completes `request` by asking a server about its command. If none answers, the command goes
    /// out as it is and the question is put again next time.
    pub(super) async fn learn(
        &self,
        registry: &NodeRegistry,
        request: &mut Request,
        timeout: Duration,
    ) {
        let name = request.name().to_ascii_uppercase();
        let server = registry.table().shard_or_any(None).and_then(|shard| shard.primary.clone());
        let Some(server) = server.filter(|server| server.node.is_responsive()) else { return };
        let hello = tokio::time::timeout(timeout, server.node.hello()).await;
        if !matches!(hello, Ok(Ok(hello)) if !hello.fragile) {
            return;
        }
        let learned = match server.ask(&[Args::of(["COMMAND", "INFO", &name])], timeout).await {
            Ok(frames) => frames.first().and_then(Learned::parse).map(Arc::new),
            Err(_) => return,
        };
        learned.iter().for_each(|learned| learned.apply(request));
        self.learned.rcu(|known| {
            let mut known = HashMap::clone(known);
            if known.len() < MOST_LEARNED {
                known.insert(name.clone(), learned.clone());
            }
            known
        });
    }
}
