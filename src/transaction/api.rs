//! Transactions, and connections that one caller has to itself.

use std::fmt;
use std::ops::Deref;

use super::acquire::acquire;
use super::exclusive::ExclusiveConnection;
use super::multi;
use super::watch::{Retries, WatchLoop};
use crate::request::{Destination, ReadTarget};
use crate::{Client, Commands, Error, Result, ToArgs, cmd};

impl Client {
    /// Runs `commands` between MULTI and EXEC, so that no other client's command runs among them,
    /// and gives their replies in the same shape. In a cluster their keys must share a slot.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// use keyway::cmd;
    ///
    /// let (id, _) = redis.transaction((cmd::incr("{jobs}:id"), cmd::rpush("{jobs}", ["new"]))).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// With the outcome [`NotApplied`](crate::Outcome::NotApplied), none of the commands ran. Servers
    /// do not roll back: when one fails inside EXEC the others still run, and its error has the
    /// outcome [`Applied`](crate::Outcome::Applied).
    pub async fn transaction<C: Commands>(&self, commands: C) -> Result<C::Replies> {
        multi::replies(self.router(), commands).await
    }

    /// Like [`transaction`](Self::transaction), with a `Result` for each command.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// use keyway::cmd;
    ///
    /// let (a, b) = redis.transaction_results((cmd::incr("{n}a"), cmd::incr("{n}b"))).await?;
    /// println!("{} {}", a.is_ok(), b.is_ok());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// When EXEC did not run, or its reply was lost.
    pub async fn transaction_results<C: Commands>(&self, commands: C) -> Result<C::Results> {
        multi::results(self.router(), commands).await
    }

    /// Runs an optimistic transaction: `body` reads through its argument and then
    /// [commits](Transaction::commit) writes, which run only if none of `keys` has changed.
    ///
    /// If one has, or a lost connection, a redirect or a failover interrupts the attempt before it
    /// can have written, what `body` returned is dropped and a fresh clone of it runs. That goes on
    /// until the client's `timeout` has passed. `body` may also return without committing.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// use keyway::cmd;
    ///
    /// #[derive(Debug, thiserror::Error)]
    /// enum Refused {
    ///     #[error("sold out")]
    ///     SoldOut,
    ///     #[error(transparent)]
    ///     Redis(#[from] keyway::Error),
    /// }
    ///
    /// let left = redis.watch(["stock"], async |tx| {
    ///     let stock: u32 = tx.get("stock").await?.unwrap_or(0);
    ///     let left = stock.checked_sub(1).ok_or(Refused::SoldOut)?;
    ///     tx.commit(cmd::set("stock", left)).await?;
    ///     Ok::<_, Refused>(left)
    /// }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The last run's own. When the attempts are used up, the reason why the last one failed, such
    /// as [`Conflict`](crate::ErrorKind::Conflict), with nothing written. If EXEC's reply is lost,
    /// `commit` fails with the outcome [`Unknown`](crate::Outcome::Unknown) and nothing runs again.
    pub async fn watch<T, E: From<Error>>(
        &self,
        keys: impl ToArgs,
        body: impl AsyncFnOnce(Transaction) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        self.watch_with(Retries::default(), keys, body).await
    }

    /// Like [`watch`](Self::watch), with other limits on trying again.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// use keyway::{Retries, cmd};
    ///
    /// redis.watch_with(Retries::default().attempts(3), ["n"], async |tx| {
    ///     let n: i64 = tx.get("n").await?.unwrap_or(1);
    ///     tx.commit(cmd::set("n", n * 2)).await
    /// }).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`watch`](Self::watch).
    pub async fn watch_with<T, E: From<Error>>(
        &self,
        retries: Retries,
        keys: impl ToArgs,
        // With `AsyncFnMut` the compiler cannot prove this future `Send` once `body` borrows.
        body: impl AsyncFnOnce(Transaction) -> Result<T, E> + Clone,
    ) -> Result<T, E> {
        let mut attempts = WatchLoop::new(self.router(), &self.core.key_queues, keys, retries);
        loop {
            let attempt = attempts.begin().await?;
            let handle = Transaction(self.scoped(|scope| *scope = attempt.scope.clone()));
            let result = body.clone()(handle).await;
            if attempts.end(attempt).await {
                return result;
            }
        }
    }

    /// A handle with one connection to itself, on which SELECT, MULTI, WATCH and other commands
    /// that leave state behind are allowed. It leads to a primary, or to the server that
    /// [`on_shard`](Self::on_shard), [`on_node`](Self::on_node) or [`on_replica`](Self::on_replica)
    /// picked.
    ///
    /// Nothing on it is retried or redirected, and once the socket is lost every call fails, so
    /// state never vanishes unnoticed. The socket closes with the handle's last clone.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let own = redis.dedicated().await?;
    /// own.run::<()>(keyway::cmd("SELECT").arg(3)).await?;
    /// own.set("k", "in database 3").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// When no connection could be had within the client's `timeout`.
    pub async fn dedicated(&self) -> Result<Self> {
        let exclusive = ExclusiveConnection::dedicated(acquire(self.router(), None, None).await?);
        let own = self.scoped(|scope| scope.destination = Destination::Exclusive(exclusive));
        if self.scope.read_target == ReadTarget::Replica && self.registry().table().is_clustered() {
            own.run::<()>(cmd("READONLY")).await?;
        }
        Ok(own)
    }
}

/// One attempt at an optimistic transaction; see [`Client::watch`] for an example.
///
/// It derefs to a [`Client`] whose reads run on the connection that watches the keys. Writes go
/// through [`commit`](Self::commit).
///
/// ```
/// use keyway::{Transaction, cmd};
///
/// async fn double(tx: Transaction) -> keyway::Result<()> {
///     let stake: u64 = tx.get("stake").await?.unwrap_or(1);
///     tx.commit(cmd::set("stake", stake * 2)).await
/// }
/// ```
pub struct Transaction(Client);

impl Transaction {
    /// Runs `commands` as a [`transaction`](Client::transaction), unless a watched key has changed.
    ///
    /// # Errors
    ///
    /// As [`Client::transaction`], and [`Conflict`](crate::ErrorKind::Conflict). Pass them on with
    /// `?`: `watch` knows which of them call for another attempt.
    pub async fn commit<C: Commands>(self, commands: C) -> Result<C::Replies> {
        self.0.transaction(commands).await
    }
}

impl Deref for Transaction {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
