//! Running commands on a client: one at a time, or as a pipeline.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::task::coop;

use super::handle::Client;
use crate::command::{Plain, Request};
use crate::request::{Call, run_pipeline};
use crate::resp::Reader;
use crate::tracking::{Cache, ReadGuard};
use crate::{Cmd, Command, Commands, FromReply, Result, pipeline};

impl Client {
    /// Runs any command and reads its reply as a `T`.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// use keyway::cmd;
    ///
    /// let added: bool = redis.run(cmd("BF.ADD").key("seen").arg("alice")).await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn run<T: FromReply>(&self, command: impl Into<Cmd>) -> Command<T, Plain, &Self> {
        command.into().reply::<T>().on(self)
    }

    /// Runs a typed command that was built apart from any client.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// let count = keyway::cmd::incr("visits");
    /// let visits = redis.send(count).await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn send<R, Kind>(&self, command: Command<R, Kind>) -> Command<R, Kind, &Self> {
        command.on(self)
    }

    /// Sends `commands` together, one batch to each node, and gives their replies in the same
    /// shape. Commands on one key run in order; other clients' commands may run between them.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
    /// use keyway::cmd;
    ///
    /// let (visits, name) = redis.pipeline((cmd::incr("visits"), cmd::get::<String>("name"))).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The first command's that failed. The others still ran, so its outcome is
    /// [`NotApplied`](crate::Outcome::NotApplied) only if none of them did.
    pub async fn pipeline<C: Commands>(&self, commands: C) -> Result<C::Replies> {
        let (decoder, requests) = pipeline::unpack(commands);
        pipeline::decode_all::<C>(decoder, self.run_each(requests).await)
    }

    /// Like [`pipeline`](Self::pipeline), with a `Result` for each command.
    ///
    /// ```no_run
    /// # async fn run(redis: keyway::Client) {
    /// use keyway::cmd;
    ///
    /// let (a, b) = redis.pipeline_results((cmd::incr("a"), cmd::incr("b"))).await;
    /// println!("{} {}", a.is_ok(), b.is_ok());
    /// # }
    /// ```
    pub async fn pipeline_results<C: Commands>(&self, commands: C) -> C::Results {
        let (decoder, requests) = pipeline::unpack(commands);
        pipeline::decode_each::<C>(decoder, self.run_each(requests).await)
    }

    async fn run_each(&self, requests: Vec<Request>) -> Vec<Result<Bytes>> {
        let router = self.router();
        if requests.iter().any(|request| self.scope.pages(request)) {
            return Box::pin(self.core.cursors.pipeline(router, requests)).await;
        }
        match &self.cache {
            Some(cache) => Box::pin(cache.pipeline(router, requests)).await,
            None => run_pipeline(router, requests).await,
        }
    }
}

/// A [`Command`] that is being awaited. Dropping it never disturbs another call, but does not
/// recall a command that was already queued.
///
/// ```no_run
/// # async fn run(redis: keyway::Client) -> keyway::Result<()> {
/// let gets = ["a", "b"].map(|key| redis.get::<String>(key).into_future());
/// let values = futures::future::try_join_all(gets).await?;
/// # Ok(()) }
/// ```
#[must_use = "futures do nothing unless they are polled"]
pub struct CommandFuture<'a, R> {
    call: Call<'a>,
    /// The client whose cache or scans have to see the command first, until they have.
    detour: Option<&'a Client>,
    decode: fn(&mut Reader<'_>) -> Result<R>,
}

impl<'a, R, Kind> IntoFuture for Command<R, Kind, &'a Client> {
    type Output = Result<R>;
    type IntoFuture = CommandFuture<'a, R>;

    #[inline]
    fn into_future(self) -> CommandFuture<'a, R> {
        let (client, request) = (self.on, &self.request);
        let is_special =
            client.scope.pages(request) || (client.cache.is_some() && Cache::serves(request));
        CommandFuture {
            detour: is_special.then_some(client),
            call: Call::new(client.router(), self.request),
            decode: self.decode,
        }
    }
}

impl<R> Future for CommandFuture<'_, R> {
    type Output = Result<R>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<R>> {
        match self.detour {
            Some(client) => self.poll_detour(client, cx),
            None => self.poll_call(cx),
        }
    }
}

impl<'a, R> CommandFuture<'a, R> {
    #[inline]
    fn poll_call(&mut self, cx: &mut Context<'_>) -> Poll<Result<R>> {
        let frame = ready!(Pin::new(&mut self.call).poll(cx))?;
        Poll::Ready(self.read(&frame))
    }

    #[inline(never)]
    fn poll_detour(&mut self, client: &'a Client, cx: &mut Context<'_>) -> Poll<Result<R>> {
        let Some(cache) =
            client.cache.as_deref().filter(|_| !client.scope.pages(self.call.request()))
        else {
            self.detour = None;
            self.call
                .hand_over(|router, request| Box::pin(client.core.cursors.page(router, request)));
            return self.poll_call(cx);
        };
        // A loop of hits that never yielded would starve the task that reads invalidations.
        ready!(coop::poll_proceed(cx)).made_progress();
        let read_guard = cache.read_guard();
        let large = match read_guard.hit(self.call.request()) {
            Some(frame) if frame.len() <= ReadGuard::SMALL => return Poll::Ready(self.read(frame)),
            frame => frame.cloned(),
        };
        drop(read_guard);
        if let Some(frame) = large {
            return Poll::Ready(self.read(&frame));
        }
        self.detour = None;
        self.call.hand_over(|router, request| Box::pin(cache.miss(router, request)));
        self.poll_call(cx)
    }

    #[inline]
    fn read(&self, frame: &Bytes) -> Result<R> {
        (self.decode)(&mut Reader::new(frame))
            .map_err(|error| error.in_reply_to(&self.call.request().name()))
    }
}

impl<R> fmt::Debug for CommandFuture<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CommandFuture").field(&self.call.request().name()).finish()
    }
}
