//! Discovery for a primary and its replicas. Only `source` talks to servers.
//!
//! A refresh probes every known address, follows what members announce (`crawl`), checks who belongs to
//! the group (`membership`), and holds the `election`.

mod crawl;
mod decide;
mod election;
mod group;
mod known;
mod membership;
mod snapshot;
mod source;

pub(crate) use self::group::ReplicationGroup;
pub(crate) use self::known::CurrentPrimary;
pub(crate) use self::source::ReplicationSource;
#[cfg(test)]
pub(crate) use self::{crawl::crawl, decide::decide_layout};
