//! Keeps a connection to each primary as the routing table changes.
//!
//! An entry is kept only while its connection is the one for its slot.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures::{StreamExt, stream};
use rangemap::RangeMap;

use super::connection::{TrackingConnection, ping_interval};
use super::store::Store;
use crate::node::{NodeRegistry, RoutingTable, Target};

pub(super) struct TrackingConnections {
    pub(super) registry: Arc<NodeRegistry>,
    pub(super) store: Arc<Store>,
    table: ArcSwap<Table>,
}

#[derive(Default)]
struct Table {
    conns: Vec<Arc<TrackingConnection>>,
    /// The index in `conns` for each slot.
    by_slot: RangeMap<u16, Option<u16>>,
}

impl Table {
    fn conn(&self, slot: u16) -> Option<&Arc<TrackingConnection>> {
        let index = (*self.by_slot.get(&slot)?)?;
        self.conns.get(usize::from(index))
    }
}

impl TrackingConnections {
    pub(super) fn new(registry: Arc<NodeRegistry>, store: Arc<Store>) -> Self {
        Self { registry, store, table: ArcSwap::default() }
    }

    pub(super) fn conn(&self, slot: u16) -> Option<Arc<TrackingConnection>> {
        self.table.load().conn(slot).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<TrackingConnection>> {
        self.table.load().conns.clone()
    }

    /// The one writer of the table. It brings it up to date at once, and gives the task that keeps
    /// it so. When that ends, even by its runtime shutting down, nothing is covered any more.
    pub(super) fn follow(self: Arc<Self>) -> impl Future<Output = ()> {
        self.review(&self.registry.table());
        let conns = Following(self);
        async move {
            let conns = &conns;
            tokio::select! {
                biased;
                () = conns.0.follow_tables() => {}
                () = conns.0.keep_pinging() => {}
            }
        }
    }

    async fn follow_tables(&self) {
        while !self.registry.is_closed() {
            let published = self.registry.published();
            self.review(&self.registry.table());
            if !self.registry.is_closed() {
                published.await;
            }
        }
    }

    /// Never ends. A silent server does not delay the others' next PING.
    async fn keep_pinging(&self) {
        // A little early, so that the answer comes before the entries expire, and the idle
        // connection adds no PING of its own.
        let pause = ping_interval(self.registry.config()) * 9 / 10;
        let rounds = stream::repeat(pause).then(tokio::time::sleep);
        let conns = rounds.flat_map(|()| stream::iter(self.all()));
        conns.for_each_concurrent(None, TrackingConnection::ping).await;
    }

    fn review(&self, table: &RoutingTable) {
        let old = self.table.load_full();
        let mut new = Table::default();
        for (slots, primary) in table.primary_ranges() {
            let index = primary.map(|primary| self.place(primary, &old, &mut new.conns) as u16);
            new.by_slot.insert(slots, index);
        }
        let conns = |table: &Table| table.conns.iter().map(Arc::as_ptr).collect::<Vec<_>>();
        if new.by_slot == old.by_slot && conns(&new) == conns(&old) {
            return;
        }
        let new = Arc::new(new);
        self.table.store(new.clone());
        self.store.drop_where(|feed, slot| {
            !new.conn(slot).is_some_and(|conn| Arc::ptr_eq(conn.feed(), feed))
        });
        let stays = |conn: &&Arc<TrackingConnection>| {
            new.conns.iter().any(|other| Arc::ptr_eq(conn, other))
        };
        old.conns.iter().filter(|conn| !stays(conn)).for_each(|conn| conn.abandon());
    }

    /// The index in `conns` of the one for `primary`, which is added if need be.
    fn place(
        &self,
        primary: &Target,
        old: &Table,
        conns: &mut Vec<Arc<TrackingConnection>>,
    ) -> usize {
        conns.iter().position(|conn| leads_to(conn, primary)).unwrap_or_else(|| {
            let kept = old.conns.iter().find(|conn| leads_to(conn, primary)).cloned();
            conns.push(
                kept.unwrap_or_else(|| {
                    TrackingConnection::open(&self.registry, &self.store, primary)
                }),
            );
            conns.len() - 1
        })
    }
}

/// An address that now stands for another server gets another connection.
fn leads_to(conn: &TrackingConnection, primary: &Target) -> bool {
    Arc::ptr_eq(&conn.server.node, &primary.node) && conn.server.identity == primary.identity
}

struct Following(Arc<TrackingConnections>);

impl Drop for Following {
    fn drop(&mut self) {
        self.0.review(&RoutingTable::default());
    }
}
