//! Picks the server for a unit from the current view.

use std::sync::Arc;

use super::{Aim, Dispatcher, Scope, Side};
use crate::{
    Address, Error, ErrorKind,
    command::{Flags, Request},
    node::{LiveShard, Node, Server, View},
    routing::{self, Choice},
    topology::Identity,
};

#[derive(Clone, Copy)]
pub(super) struct Route<'v> {
    pub(super) server: &'v Server,
    pub(super) on_replica: bool,
    /// Another replica could have served as well.
    pub(super) has_sibling: bool,
}

/// What earlier attempts, or the rest of a pipeline, rule out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Leaning {
    #[default]
    None,
    Primary,
    /// It may have stalled a replica, and must not do the same to the primary.
    NotPrimary,
}

impl Scope {
    /// Reads must not pass the writes before them, so a job that writes keeps to primaries.
    pub(super) fn leaning(&self, flags: Flags) -> Leaning {
        let writes = flags.contains(Flags::WRITE) && self.side == Side::ByCommand;
        if writes { Leaning::Primary } else { Leaning::None }
    }
}

impl Dispatcher {
    /// The shard for `slot`, or any that is answering.
    #[inline]
    pub(crate) fn shard<'v>(&self, view: &'v View, slot: Option<u16>) -> Option<&'v LiveShard> {
        match slot {
            None if view.shards().len() > 1 => {
                let (before, from) = view.shards().split_at(self.home % view.shards().len());
                let answers = |shard: &&LiveShard| {
                    shard.primary.as_ref().is_some_and(|primary| primary.node.is_responsive())
                };
                from.iter().chain(before).find(answers).or(from.first())
            }
            None => view.shards().first(),
            Some(slot) => view.shard(slot),
        }
    }

    /// The server that an ASK, a fan-out or the caller has named.
    pub(super) fn server_at(&self, view: &View, scope: &Scope, address: &Address) -> Server {
        let node = self.fleet.guest(address);
        if let Some(primary) = view.primary(0).filter(|it| Arc::ptr_eq(&it.node, &node)) {
            return primary.clone();
        }
        let identity = match scope.aim {
            // The user may name any server. Once it is one of ours, it has to stay that.
            Aim::Node(_, Identity::UNKNOWN) => {
                view.topology().identity_at(address).or(Some(Identity::UNKNOWN))
            }
            Aim::Node(_, named) => view.identity_at(address).or(Some(named)),
            _ => view.identity_at(address),
        };
        Server::named(node, identity.unwrap_or(Identity::NOBODY))
    }

    /// The server that a first attempt on `node` went to.
    pub(super) fn last_server(&self, node: Arc<Node>) -> Server {
        let identity = self.fleet.view().identity_at(node.address());
        Server::named(node, identity.unwrap_or(Identity::NOBODY))
    }

    /// Why there is no route. Asks for a refresh.
    pub(super) fn unroutable(&self, view: &View, slot: Option<u16>) -> Error {
        self.fleet.request_refresh();
        let message = match (&view.topology().problem, slot) {
            (Some(problem), _) => problem.clone(),
            (None, Some(slot)) => format!("no primary serves slot {slot}"),
            (None, None) => "no primary is known".to_owned(),
        };
        Error::new(ErrorKind::Unavailable, message)
    }

    /// `None` means that the unit has to wait. Units that share a `turn` favour the same replica.
    #[inline]
    pub(super) fn route<'v>(
        &self,
        view: &'v View,
        scope: &Scope,
        slot: Option<u16>,
        unit: &[Request],
        leaning: Leaning,
        turn: impl FnOnce() -> usize,
    ) -> Option<Route<'v>> {
        let shard = self.shard(view, slot)?;
        if !shard.replicas.is_empty()
            && leaning != Leaning::Primary
            && let Some(needed) = self.replica_needs(view, scope, unit)
        {
            let asked = scope.side == Side::Replica;
            let rival = shard.primary.as_ref().filter(|primary| {
                !asked && leaning == Leaning::None && primary.node.is_responsive()
            });
            let count = shard.replicas.len();
            let candidate = |index: usize| shard.replicas[index].candidate(!asked);
            let turn = if count > 1 { turn() } else { 0 };
            match routing::choose(count, candidate, needed, rival.map(|primary| primary.rank), turn)
            {
                Choice::Replica { index, has_sibling } => {
                    return Some(Route {
                        server: &shard.replicas[index],
                        on_replica: true,
                        has_sibling,
                    });
                }
                Choice::Diverted => self.fleet.request_fence(),
                Choice::Primary => {}
            }
        }
        let server = shard.primary.as_ref().filter(|_| leaning != Leaning::NotPrimary)?;
        Some(Route { server, on_replica: false, has_sibling: false })
    }

    /// The epoch through which a replica must be fresh to serve `unit`, if one may serve it.
    #[inline]
    fn replica_needs(&self, view: &View, scope: &Scope, unit: &[Request]) -> Option<u64> {
        match scope.side {
            Side::Primary => None,
            Side::Replica => Some(scope.floor),
            Side::ByCommand if !self.fleet.reads_replicas() => None,
            Side::ByCommand => unit.iter().try_fold(scope.floor, |needed, request| {
                // A blocked read could not tell a frozen replica from a quiet key.
                if !routing::replica_may_answer(request, view.is_clustered())
                    || request.block().is_some()
                {
                    return None;
                }
                // Scripts, searches and sorts by pattern read more than the keys that they name.
                let knows_keys =
                    !request.flags.intersects(Flags::SCRIPT | Flags::HEAVY | Flags::UNKNOWN);
                let keys = request.keys().take_while(|_| knows_keys);
                Some(
                    self.fleet
                        .freshness()
                        .map_or(0, |freshness| freshness.needed(keys))
                        .max(needed),
                )
            }),
        }
    }
}
