//! Makes WAIT and WAITAOF speak for every write that the client made before them.
//!
//! A server waits for the calling connection's last write, and since Redis 7.2 only a command that
//! changed something counts as one. So the lease first sets and deletes a key of its own: whoever
//! has that write has all the earlier ones.

use super::{exchange::Errand, job::Job};
use crate::{
    Error, ErrorKind, Result,
    command::Flags,
    connection::{Answer, Break, Connection},
    resp::{self, Args},
    routing::Refusal,
    slot,
};

/// Tags to try for one that the shard serves. With a single slot, all miss once in 9 million times.
const TAG_TRIES: usize = 16 * slot::COUNT as usize;

impl Job<'_> {
    /// Whether the errand is a WAIT or a WAITAOF, which travel alone.
    pub(super) fn confirms(&self, errand: &Errand) -> bool {
        let first = errand.units.first().map(|&unit| &self.units[unit]);
        first.is_some_and(|unit| unit.flags(&self.requests).contains(Flags::CONFIRMS))
    }

    /// Makes the last write on `connection` later than all that the client has made so far.
    pub(super) async fn cover_writes(
        &self,
        connection: &Connection,
        errand: &Errand,
    ) -> Result<(), Break> {
        let key = self.marker(errand);
        let marker = [
            // The expiry is for a user who may not DEL.
            Args::of([b"SET".as_slice(), &key, b"", b"PX", b"1000"]),
            Args::of([b"DEL".as_slice(), &key]),
        ];
        let alone = Errand::new(errand.server.clone(), false);
        let ticket = self.submit(connection, &alone, &marker).await.map_err(Break::Unsent)?;
        let Answer { frames, broke } = self.follow_primary(connection, errand, ticket).await;
        match broke {
            Some(Break::Lost(cause)) => return Err(Break::Unsent(cause)),
            Some(broke) => return Err(broke),
            None => {}
        }
        let Some(text) = frames.first().and_then(|frame| resp::error_text(frame)) else {
            return self.vouch(connection).map_err(Break::Garbled);
        };
        let cause = Error::from_server(text);
        let message = "could not write the marker key that makes the server wait for the writes \
                       of other connections; write and wait on one `dedicated` connection instead";
        let error = Error::new(cause.kind(), message).with_source(cause);
        let routed = errand.units.iter().all(|&unit| self.units[unit].named_node().is_none());
        let refusal = Refusal::parse(text, errand.server.node.address());
        if routed && refusal.is_some_and(|refusal| refusal.is_passing()) {
            self.dispatcher.fleet.request_refresh();
            return Err(Break::Unsent(error));
        }
        Err(Break::Garbled(error))
    }

    /// A key that nobody else uses, that the errand's server owns, and that begins like one of the
    /// user's, since access rules go by prefix.
    fn marker(&self, errand: &Errand) -> Vec<u8> {
        let fleet = &self.dispatcher.fleet;
        let view = fleet.view();
        let is_served = |tag: &String| {
            let owner = view.primary(slot::of(tag)).map(|owner| owner.node.address());
            !view.is_clustered() || owner == Some(errand.server.node.address())
        };
        let mut tags = std::iter::repeat_with(|| fastrand::u64(..).to_string()).take(TAG_TRIES);
        let tag = tags.find(is_served).unwrap_or_default();
        [fleet.ledger().prefix(), format!("keyway-wait:{{{tag}}}").into_bytes()].concat()
    }

    /// Fails if a server that took this client's writes has been replaced or has restarted.
    pub(super) fn vouch(&self, connection: &Connection) -> Result<()> {
        let fleet = &self.dispatcher.fleet;
        fleet.ledger().review(&fleet.view(), Some(connection));
        if fleet.ledger().is_in_doubt(self.started, fleet.config().timeout) {
            let message = "a primary was replaced or restarted after this client wrote to it, so \
                           the earlier writes cannot be confirmed; check or repeat them";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }
}
