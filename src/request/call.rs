//! The future of one command. It allocates nothing unless its first attempt falls short.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{
    dispatcher::{Dispatcher, Scope},
    first_attempt,
    first_attempt::FirstAttempt,
    job::{Job, only},
    route::{ReplicaPolicy, Route},
};
use crate::{
    Result,
    command::Request,
    connection::{BatchReply, ReplyFuture},
    node::OnStall,
    time::after,
};

pub(crate) struct Call<'a> {
    dispatcher: &'a Dispatcher,
    scope: &'a Scope,
    request: Request,
    stage: CallState<'a>,
}

enum CallState<'a> {
    Unsent,
    Sent(InFlight),
    Retrying(BoxFuture<'a, Result<Bytes>>),
}

struct InFlight {
    reply_future: ReplyFuture,
    started: Instant,
    on_replica: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(dispatcher: &'a Dispatcher, scope: &'a Scope, request: Request) -> Self {
        Self { dispatcher, scope, request, stage: CallState::Unsent }
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// Queues the command if it is an ordinary one and its connection is ready.
    #[inline]
    fn send(&mut self, waker: &Waker) -> Option<InFlight> {
        let Self { dispatcher, scope, request, .. } = self;
        if !dispatcher.is_ordinary(scope, request) {
            return None;
        }
        let table = dispatcher.registry.table();
        let Route { server, on_replica, has_sibling } =
            dispatcher
                .first_route(&table, scope, request, ReplicaPolicy::Any, || fastrand::usize(..))?;
        let started = Instant::now();
        let deadline =
            after(started, request.timeout.unwrap_or(dispatcher.registry.config().timeout));
        let patience = OnStall::of(request.flags, on_replica, has_sibling);
        let reply_future = dispatcher.first_offer(
            server,
            on_replica,
            (deadline, patience),
            Some(waker),
            [&*request].into_iter(),
        )?;
        Some(InFlight { reply_future, started, on_replica })
    }

    #[cold]
    fn retry(&mut self, answer: Option<BatchReply>) {
        let first = match (&self.stage, answer) {
            (CallState::Sent(InFlight { reply_future, started, on_replica }), Some(answer)) => {
                let server = self
                    .dispatcher
                    .last_server(self.dispatcher.registry.node(reply_future.address()));
                Some(FirstAttempt::of_one(server, *on_replica, *started, answer))
            }
            _ => None,
        };
        self.hand_over(|dispatcher, scope, request| {
            if scope.pages(&request) {
                return Box::pin(dispatcher.page(scope, request));
            }
            let job = Job::new(dispatcher, scope, vec![request], first);
            Box::pin(async { only(job.run(false).await) })
        });
    }

    /// Leaves the rest of the call to the future that `run` makes.
    pub(crate) fn hand_over(
        &mut self,
        run: impl FnOnce(&'a Dispatcher, &'a Scope, Request) -> BoxFuture<'a, Result<Bytes>>,
    ) {
        // Enough stays behind to name the command, should its reply not convert.
        let name = self.request.name_only();
        let request = std::mem::replace(&mut self.request, name);
        self.stage = CallState::Retrying(run(self.dispatcher, self.scope, request));
    }
}

impl Future for Call<'_> {
    type Output = Result<Bytes>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Bytes>> {
        let this = self.get_mut();
        loop {
            match &mut this.stage {
                CallState::Unsent => match this.send(cx.waker()) {
                    Some(flight) => {
                        this.stage = CallState::Sent(flight);
                        return Poll::Pending;
                    }
                    None => this.retry(None),
                },
                CallState::Sent(flight) => {
                    let mut answer = ready!(Pin::new(&mut flight.reply_future).poll(cx));
                    let doubtful = this.dispatcher.doubts(this.scope, flight.on_replica);
                    match answer.frames.pop() {
                        Some(frame) if first_attempt::is_final(&frame, doubtful) => {
                            if !flight.on_replica {
                                this.dispatcher.wrote(&this.request);
                            }
                            let telemetry = this.dispatcher.registry.telemetry();
                            telemetry.finished(this.request.spec.name, flight.started);
                            return Poll::Ready(Ok(frame));
                        }
                        frame => answer.frames.extend(frame),
                    }
                    this.retry(Some(answer));
                }
                CallState::Retrying(job) => return job.as_mut().poll(cx),
            }
        }
    }
}
