//! Gets a caller a connection of its own.

use tokio::time::{Instant, timeout_at};

use crate::connection::stranger;
use crate::node::{Lease, Target};
use crate::request::{Destination, ReadTarget, ReplicaPolicy, Router};
use crate::time::Backoff;
use crate::{Address, Error, ErrorKind, Result};

/// An open connection to the node `named`, or else to the one that the handle picks for `slot`.
pub(super) async fn acquire(
    router: Router<'_>,
    slot: Option<u16>,
    named: Option<&Address>,
) -> Result<Lease> {
    let (registry, scope) = (router.registry(), router.scope);
    let (slot, named) = match &scope.destination {
        Destination::ByKeys => (slot, named),
        Destination::Shard(own) => (slot.or(Some(*own)), named),
        Destination::Node(node, _) => (slot, Some(node)),
        Destination::Exclusive(_) => {
            let message = "this handle already has a connection of its own";
            return Err(Error::new(ErrorKind::Usage, message));
        }
    };
    let wants_replica = scope.read_target == ReadTarget::Replica;
    let policy = if wants_replica { ReplicaPolicy::Any } else { ReplicaPolicy::PrimaryOnly };
    let (deadline, mut failures) = (Instant::now() + router.config().timeout, 0);
    loop {
        let published = registry.published();
        if router.dispatcher.jobs.is_closed() {
            return Err(Error::closed());
        }
        let target = {
            let table = registry.table();
            match named {
                Some(address) => Ok(router.target_at(&table, address)),
                None => (router.route(&table, slot, &[], policy, u64::MAX, || fastrand::usize(..)))
                    .map(|route| route.target.clone())
                    .ok_or_else(|| router.unroutable(&table, slot)),
            }
        };
        let cause = match async { open(&target?, deadline).await }.await {
            Ok(lease) => return Ok(lease),
            Err(cause) => cause,
        };
        failures += 1;
        let resume = Instant::now() + Backoff::CALL.pause(failures);
        if cause.is_misconfiguration() || router.config().fail_fast || resume >= deadline {
            return Err(cause);
        }
        registry.request_refresh();
        let _ = timeout_at(resume, published).await;
    }
}

async fn open(target: &Target, deadline: Instant) -> Result<Lease> {
    let lease = Lease::take(target, deadline).await?;
    let trouble = |kind, message| Error::new(kind, message).with_node(target.node.address());
    let hello = timeout_at(deadline, lease.connection().hello())
        .await
        .map_err(|_| trouble(ErrorKind::Timeout, "timed out while connecting"))??;
    if !target.identity.is_met_by(hello.identity) {
        lease.set_dirty(true);
        return Err(stranger().with_node(target.node.address()));
    }
    Ok(lease)
}
