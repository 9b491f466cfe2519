//! A server's spare connections. None is dialled until it is needed.
//!
//! They keep small calls from waiting behind large transfers. Once the two have met, calls that are
//! known to be large take the first spare. Small calls take one of the others, and only while the
//! usual connection is held up by a transfer that nobody foresaw.
//!
//! Dragonfly serves each connection on one thread, so there the others also take reads under load.

use std::sync::OnceLock;

use crate::connection::{Connection, KeyHash, WriteOrder};

/// So many batches in flight keep one of a server's threads busy.
const BUSY: usize = 64;

#[derive(Default)]
pub(super) struct Spares(OnceLock<Box<[Connection; 4]>>);

impl Spares {
    #[inline]
    pub(super) fn all(&self) -> &[Connection] {
        self.0.get().map_or(&[], |all| &all[..])
    }

    /// The connection for a call on `keys` that would otherwise take `usual`.
    pub(super) fn choose<'a>(
        &'a self,
        usual: &'a Connection,
        (is_large, keys): (bool, impl Iterator<Item = KeyHash>),
        order: &WriteOrder,
        open: impl Fn() -> Connection,
    ) -> &'a Connection {
        let wanted = match is_large {
            true => self.all().first().filter(|it| it.is_responsive() && usual.is_responsive()),
            false if usual.has_large_transfer() => self.free_or_dial(open),
            false => None,
        };
        if self.all().is_empty() || (wanted.is_some() && !usual.try_enter_writes()) {
            return usual;
        }
        // A call follows recent writes to its keys onto their spare. All others that meet an unanswered
        // write take the usual connection, where the write order holds back those that write.
        let entered = order.entered(keys);
        if entered.is_empty() {
            return wanted.unwrap_or(usual);
        }
        let has_all = |it: &&Connection| it.load() > 0 && it.has_writes_to(&entered);
        self.all().iter().find(has_all).filter(|_| usual.try_enter_writes()).unwrap_or(usual)
    }

    /// One for small calls that has no large transfer. If there is none, one is dialled for later calls.
    fn free_or_dial(&self, open: impl Fn() -> Connection) -> Option<&Connection> {
        let [for_large, others @ ..] = self.get_or_make(open);
        if !for_large.is_responsive() {
            for_large.want();
        }
        let unhindered = || others.iter().filter(|spare| !spare.has_large_transfer());
        let free = unhindered().find(|spare| spare.is_responsive());
        unhindered().take(usize::from(free.is_none())).for_each(Connection::want);
        free
    }

    /// Whether reads on `usual` could be answered sooner by another of the server's threads.
    #[inline]
    pub(super) fn could_relieve(usual: &Connection) -> bool {
        usual.dragonfly_threads() > 1 && usual.load() >= BUSY && usual.is_responsive()
    }

    /// The connection for a read of `key` that would otherwise take the busy `usual` one.
    pub(super) fn relieve<'a>(
        &'a self,
        usual: &'a Connection,
        (key, order): (KeyHash, &WriteOrder),
        open: impl Fn() -> Connection,
    ) -> &'a Connection {
        let mut best = usual;
        for spare in self.get_or_make(open)[1..].iter().take(usual.dragonfly_threads() - 1) {
            if best.load() < BUSY {
                break;
            } else if !spare.is_responsive() {
                spare.want();
                break;
            } else if spare.load() < best.load() && !spare.has_large_transfer() {
                best = spare;
            }
        }
        let is_free = || order.entered([key].into_iter()).is_empty() && usual.has_no_write_to(key);
        if !std::ptr::eq(best, usual) && is_free() { best } else { usual }
    }

    fn get_or_make(&self, open: impl Fn() -> Connection) -> &[Connection; 4] {
        self.0.get_or_init(|| Box::new(std::array::from_fn(|_| open())))
    }
}
