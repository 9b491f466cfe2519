//! One scan, from its first page to its last.
//!
//! Pages take the usual request path, with its retries and redirects. A page that was read with
//! another server's cursor is thrown away, and the pass starts again where the data now is.

use bytes::Bytes;
use tokio::time::Instant;

use super::coverage::{Coverage, NextNode};
use super::cursor_argument::cursor_position;
use super::cursor_owner::{CursorOwner, ServerRun};
use crate::command::{Flags, Request, spec};
use crate::request::{Destination, Job, ReadTarget, Router, Scope};
use crate::time::{Backoff, after};
use crate::topology::OwnedSlots;
use crate::{Address, Error, ErrorKind, Reader, Result};

/// A scan gives up after this many passes in a row that completed nothing.
const MOST_RESTARTS: u32 = 32;

/// After this many, it keeps to the primary.
const REPLICA_RESTARTS: u32 = 2;

#[derive(Clone, Default)]
pub(super) struct ScanState {
    /// `None` between passes.
    cursor: Option<(u64, ServerRun)>,
    /// Only a scan of a whole cluster has it.
    coverage: Option<Box<Coverage>>,
    restarts: u32,
    finished: bool,
}

/// A server's reply: where to go on, and the frame of each element.
struct ScanPage {
    cursor: u64,
    elements: Vec<Bytes>,
}

impl ScanState {
    pub(super) fn is_finished(&self) -> bool {
        self.finished
    }

    /// The elements of the next page, of which there may be none. `template` is the command, with
    /// any cursor.
    pub(super) async fn page(
        &mut self,
        router: Router<'_>,
        template: &Request,
    ) -> Result<Vec<Bytes>> {
        if let Some(Err(error)) = template.local_reply() {
            return Err(error.clone());
        }
        let registry = router.registry();
        let timeout = template.timeout().unwrap_or(registry.config().timeout);
        let deadline = after(Instant::now(), timeout);
        let spans_cluster = || {
            template.keys.is_empty()
                && matches!(router.scope.destination, Destination::ByKeys)
                && registry.table().is_clustered()
        };
        let mut waits = 0;
        loop {
            let mut request = template.clone();
            let cursor = self.cursor.as_ref().map_or(0, |(cursor, _)| *cursor);
            request.replace(cursor_position(template), cursor.to_string().as_bytes());
            request.flags.remove(Flags::CURSOR);
            request.set_timeout(Some(deadline.saturating_duration_since(Instant::now())));
            let elements = if spans_cluster() {
                self.read_cluster(router, request).await?
            } else {
                // A lazy client learns only now what it is connected to.
                self.read(router, request).await?.filter(|_| !spans_cluster())
            };
            if let Some(elements) = elements {
                self.finished = self.cursor.is_none()
                    && self.coverage.as_ref().is_none_or(|coverage| coverage.is_complete());
                return Ok(elements);
            }
            self.cursor = None;
            waits += 1;
            if waits > 1 {
                registry.request_refresh();
                tokio::time::sleep(Backoff::CALL.pause(waits)).await;
            }
            if self.restarts > MOST_RESTARTS
                || Instant::now() + Backoff::CALL.longest.min(timeout / 2) > deadline
            {
                let message = "the scan cannot finish: its keys keep moving between servers, \
                               or no server claims them";
                return Err(
                    Error::new(ErrorKind::Unavailable, message).with_command(&template.name())
                );
            }
        }
    }

    /// A page of one key or one server. `None` if the pass must start again.
    async fn read(&mut self, router: Router<'_>, request: Request) -> Result<Option<Vec<Bytes>>> {
        let table = router.registry().table();
        // A cluster's replicas take a key that has migrated for an empty one.
        let alone = !table.is_clustered() && !table.shards().is_empty();
        drop(table);
        let mut scope = router.scope.clone();
        if !alone || self.restarts >= REPLICA_RESTARTS {
            scope.read_target = ReadTarget::Primary;
        }
        let preferred = self.cursor.as_ref().filter(|_| alone).map(|(_, at)| at.address.clone());
        let (mut replies, source) =
            run_at(Router { scope: &scope, ..router }, vec![request], preferred).await;
        let page = ScanPage::parse(&replies.swap_remove(0)?)?;
        let Some(source) = self.trusted(source) else { return Ok(None) };
        self.cursor = (page.cursor != 0).then_some((page.cursor, source));
        Ok(Some(page.elements))
    }

    /// A page of a cluster's keys, read between two of the node's claims to its slots.
    async fn read_cluster(
        &mut self,
        router: Router<'_>,
        request: Request,
    ) -> Result<Option<Vec<Bytes>>> {
        let registry = router.registry();
        let coverage = self.coverage.get_or_insert_default();
        if self.cursor.is_none() {
            coverage.abandon();
        }
        let table = registry.table();
        let stop = coverage.stop(|slot| table.primary(slot).is_some());
        let (destination, owner) = match &stop {
            // Claims agree with the slot map, which a redirect may have overruled in the routing table.
            NextNode::Owner(slot) => {
                (Destination::Shard(*slot), table.topology().owner(*slot).cloned())
            }
            NextNode::Importer(address) => {
                (Destination::Node(address.clone(), table.topology().identity), None)
            }
        };
        drop(table);
        let scope = Scope { read_target: ReadTarget::Primary, destination, ..Scope::default() };
        let mut nodes = Request::new(spec!("CLUSTER NODES"));
        nodes.set_timeout(request.timeout());
        let preferred = self.cursor.as_ref().map(|(_, source)| source.address.clone()).or(owner);
        let requests = vec![nodes.clone(), request, nodes];
        let (mut replies, source) =
            run_at(Router { scope: &scope, ..router }, requests, preferred).await;

        let mut page = ScanPage::parse(&replies.remove(1)?)?;
        let replies = replies.into_iter().collect::<Result<Vec<_>>>().map_err(without_claims)?;
        let Some(source) = self.trusted(source) else { return Ok(None) };
        let coverage = self.coverage.get_or_insert_default();
        let claim = |reply| {
            let text = String::from_utf8_lossy(Reader::new(reply).bytes()?);
            OwnedSlots::parse(&text, &source.address, |announced| {
                registry.config().map_address(announced)
            })
        };
        let (before, after) = (claim(&replies[0])?, claim(&replies[1])?);
        if self.cursor.is_none() {
            coverage.begin(stop, &source.address, &before);
        }
        if !(coverage.observe(&before) && coverage.observe(&after)) {
            // A node that never had the slots is the map's mistake, which the deadline bounds.
            self.restarts += u32::from(self.cursor.is_some());
            return Ok(None);
        }
        page.elements.retain(|key| Reader::new(key).bytes().is_ok_and(|key| coverage.wants(key)));
        if page.cursor == 0 {
            self.restarts = if coverage.finish() { 0 } else { self.restarts + 1 };
            if self.restarts > MOST_RESTARTS {
                return Ok(None);
            }
        }
        self.cursor = (page.cursor != 0).then_some((page.cursor, source));
        Ok(Some(page.elements))
    }

    /// The server that answered, if the cursor was its own.
    fn trusted(&mut self, source: Option<ServerRun>) -> Option<ServerRun> {
        let source = source.filter(|it| self.cursor.as_ref().is_none_or(|(_, own)| own == it));
        self.restarts += u32::from(source.is_none());
        source
    }
}

impl ScanPage {
    fn parse(frame: &Bytes) -> Result<Self> {
        let mut reply = Reader::new(frame);
        if reply.array()? != 2 {
            return Err(Error::mismatch("a cursor and a page", "another reply"));
        }
        let cursor = reply.read()?;
        let elements = (0..reply.array()?).map(|_| reply.frame()).collect::<Result<_>>()?;
        Ok(Self { cursor, elements })
    }
}

/// Runs `requests` at the `preferred` server if it still serves, and says which one had them all.
async fn run_at(
    router: Router<'_>,
    requests: Vec<Request>,
    preferred: Option<Address>,
) -> (Vec<Result<Bytes>>, Option<ServerRun>) {
    let owner = CursorOwner::new(preferred, requests.len());
    let results = Job::new(router, requests, None).at(&owner).run().await;
    (results, owner.into_source())
}

fn without_claims(cause: Error) -> Error {
    if !matches!(cause.kind(), ErrorKind::Auth | ErrorKind::Server) {
        return cause;
    }
    let message = "a scan of a whole cluster needs CLUSTER NODES to follow moving slots, and the \
                   server refused it; allow it, or scan each primary through `on_node`";
    Error::new(cause.kind(), message).with_command("SCAN").with_source(cause)
}
