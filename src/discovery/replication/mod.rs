//! Discovery for a primary and its replicas. Only `source` talks to servers.
//!
//! A refresh probes every known address, follows what members announce (`crawl`), checks who belongs to
//! the group (`membership`), and holds the `election`.

mod crawl;
mod election;
mod group;
mod membership;
mod snapshot;
mod source;

pub(crate) use self::{
    group::{CurrentPrimary, LayoutUpdate, ReplicationGroup},
    source::ReplicationSource,
};
