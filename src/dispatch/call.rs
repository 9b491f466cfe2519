//! The future of one command. It allocates nothing unless its first attempt falls short.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use bytes::Bytes;
use futures::future::BoxFuture;

use super::{
    Dispatcher, Scope,
    first::{self, FirstAttempt},
    job::{self, Job},
    route::{Leaning, Route},
};
use crate::{
    Result,
    command::Request,
    connection::{Answer, Ticket},
    routing::Patience,
};

pub(crate) struct Call<'a> {
    dispatcher: &'a Dispatcher,
    scope: &'a Scope,
    request: Request,
    stage: Stage<'a>,
}

enum Stage<'a> {
    Unsent,
    Sent(Flight),
    Retrying(BoxFuture<'a, Result<Bytes>>),
}

struct Flight {
    ticket: Ticket,
    started: Instant,
    on_replica: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(dispatcher: &'a Dispatcher, scope: &'a Scope, request: Request) -> Self {
        Self { dispatcher, scope, request, stage: Stage::Unsent }
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// Queues the command if it is an ordinary one and its connection is ready.
    #[inline]
    fn send(&mut self, waker: &Waker) -> Option<Flight> {
        let Self { dispatcher, scope, request, .. } = self;
        if !dispatcher.is_ordinary(scope, request) {
            return None;
        }
        let view = dispatcher.fleet.view();
        let Route { server, on_replica, has_sibling } =
            dispatcher.first_route(&view, scope, request, Leaning::None, || fastrand::usize(..))?;
        let started = Instant::now();
        let deadline =
            job::after(started, request.timeout.unwrap_or(dispatcher.fleet.config().timeout));
        let patience = Patience::of(request.flags, on_replica, has_sibling);
        let ticket = dispatcher.first_offer(
            server,
            on_replica,
            (deadline, patience),
            Some(waker),
            [&*request].into_iter(),
        )?;
        Some(Flight { ticket, started, on_replica })
    }

    #[cold]
    fn retry(&mut self, answer: Option<Answer>) {
        let first = match (&self.stage, answer) {
            (Stage::Sent(Flight { ticket, started, on_replica }), Some(answer)) => {
                let server =
                    self.dispatcher.last_server(self.dispatcher.fleet.node(ticket.address()));
                Some(FirstAttempt::of_one(server, *on_replica, *started, answer))
            }
            _ => None,
        };
        self.hand_over(|dispatcher, scope, request| {
            if scope.pages(&request) {
                return Box::pin(dispatcher.page(scope, request));
            }
            let job = Job::new(dispatcher, scope, vec![request], first);
            Box::pin(async { job::only(job.run(false).await) })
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
        self.stage = Stage::Retrying(run(self.dispatcher, self.scope, request));
    }
}

impl Future for Call<'_> {
    type Output = Result<Bytes>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Bytes>> {
        let this = self.get_mut();
        loop {
            match &mut this.stage {
                Stage::Unsent => match this.send(cx.waker()) {
                    Some(flight) => {
                        this.stage = Stage::Sent(flight);
                        return Poll::Pending;
                    }
                    None => this.retry(None),
                },
                Stage::Sent(flight) => {
                    let mut answer = ready!(Pin::new(&mut flight.ticket).poll(cx));
                    let doubtful = this.dispatcher.doubts(this.scope, flight.on_replica);
                    match answer.frames.pop() {
                        Some(frame) if first::is_final(&frame, doubtful) => {
                            if !flight.on_replica {
                                this.dispatcher.wrote(&this.request);
                            }
                            let telemetry = this.dispatcher.fleet.telemetry();
                            telemetry.finished(this.request.spec.name, flight.started);
                            return Poll::Ready(Ok(frame));
                        }
                        frame => answer.frames.extend(frame),
                    }
                    this.retry(Some(answer));
                }
                Stage::Retrying(job) => return job.as_mut().poll(cx),
            }
        }
    }
}
