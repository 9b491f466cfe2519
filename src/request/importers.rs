//! Finds the primaries that hold keys and no slot, which KEYS and FLUSHALL must reach too.

use std::time::Duration;

use crate::command::{Fanout, Flags, Request};
use crate::node::NodeRegistry;
use crate::resp::Args;
use crate::topology::primaries_without_slots;
use crate::{Address, Reader};

/// Whether the command reads or deletes the keys of every shard.
pub(super) fn spans_all_keys(request: &Request) -> bool {
    request.spec.fanout == Fanout::Shards
        && (request.flags.contains(Flags::READ_ONLY) || request.spec.name.starts_with("FLUSH"))
}

/// The primaries that may be importing their first slot. There are none if the server does not say.
pub(super) async fn importers(registry: &NodeRegistry, timeout: Duration) -> Vec<Address> {
    let table = registry.table().clone();
    let ask = async {
        let server = table.shard_or_any(None)?.primary.as_ref()?;
        // Dragonfly's source keeps a slot's keys until all have been copied.
        server.node.hello().await.ok().filter(|hello| !hello.dragonfly)?;
        let reply = server.ask(&[Args::of(["CLUSTER", "NODES"])], timeout).await.ok()?.pop()?;
        let text = String::from_utf8_lossy(Reader::new(&reply).bytes().ok()?);
        let locate = |announced| registry.config().map_address(announced);
        Some(primaries_without_slots(&text, server.node.address(), locate))
    };
    let mut found = tokio::time::timeout(timeout, ask).await.ok().flatten().unwrap_or_default();
    // The routing table may still, or already, give one of them slots.
    let table = registry.table();
    found.retain(|at| table.targets().all(|server| server.node.address() != at));
    found
}
