//! The future of one command. It allocates nothing unless its first attempt falls short.

use std::pin::Pin;
use std::slice;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::batch::{connection_for, send_options};
use super::first_attempt::{first_route, first_send, is_ordinary};
use super::job::{FirstAttempt, Job, open_span};
use super::reply_sizes::Forecast;
use super::retry::is_final;
use super::route::{Route, Router};
use super::scope::ReplicaPolicy;
use super::script::introduce_script;
use crate::Result;
use crate::command::{Flags, Request};
use crate::connection::{OnStall, ReplyFuture, Sequence};
use crate::telemetry::CallSpan;

/// Behind this many others, a call may wait in an outbox, which should not need a copy of it.
const LIKELY_TO_WAIT: usize = 512;

pub(crate) struct Call<'a> {
    router: Router<'a>,
    request: Request,
    state: CallState<'a>,
}

enum CallState<'a> {
    Unsent,
    Sent(SentCall),
    HandedOver(BoxFuture<'a, Result<Bytes>>),
}

struct SentCall {
    reply: ReplyFuture,
    started: Instant,
    /// Of a write.
    sequence: Sequence,
    /// Otherwise a job has to record that its server was written to.
    is_noted: bool,
    on_replica: bool,
    on_stall: OnStall,
    doubts_absence: bool,
    forecast: Forecast,
    span: CallSpan,
}

impl<'a> Call<'a> {
    /// An error reply comes back as an error.
    #[inline]
    pub(crate) fn new(router: Router<'a>, request: Request) -> Self {
        Self { router, request, state: CallState::Unsent }
    }

    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    /// Queues the command if it is an ordinary one.
    #[inline]
    fn send(&mut self, waker: &Waker) -> Option<SentCall> {
        let (router, request) = (self.router, &mut self.request);
        if !is_ordinary(router, request) {
            return None;
        }
        let table = router.registry().table();
        let (route, routing) =
            first_route(router, &table, request, ReplicaPolicy::Any, || fastrand::usize(..))?;
        let Route { target, on_replica, .. } = route;
        let order = router.registry().write_order();
        let forecast = router.dispatcher.reply_sizes.forecast(request, 1, request.args.size());
        let mut connection = connection_for(target, order, forecast, [&*request].into_iter());
        if let [key] = request.keys[..]
            && !request.flags.has_effect()
            && forecast != Forecast::Large
        {
            connection = target.node.spread_read(connection, request.args.get(key));
        }
        if target.node.could_overtake(Some(connection)) && request.flags.has_effect() {
            return None;
        }
        let span = open_span(router, slice::from_ref(request));
        let writes = request.flags.contains(Flags::WRITE);
        if writes && request.flags.contains(Flags::SCRIPT) {
            introduce_script(target, request);
        }
        if request.args.is_long() && connection.load() >= LIKELY_TO_WAIT {
            request.args.share();
        }
        let sequence = writes.then(|| order.next_sequence());
        let (started, timeout) =
            (Instant::now(), request.timeout().unwrap_or(router.config().timeout));
        let on_stall = OnStall::of(request.flags, route.fallback(false));
        let options =
            send_options(target, (started, timeout), (on_stall, routing, forecast), sequence);
        let (reply, is_noted) = first_send(
            router,
            (target, connection),
            &options,
            Some(waker),
            [&*request].into_iter(),
        );
        let doubts_absence = router.doubts_absence(&table, on_replica);
        let sequence = sequence.unwrap_or_default();
        Some(SentCall {
            reply,
            started,
            sequence,
            is_noted,
            on_replica,
            on_stall,
            doubts_absence,
            forecast,
            span,
        })
    }

    /// Waits for a first attempt that has not succeeded so far, and leaves the rest to a job.
    #[inline(never)]
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let CallState::Sent(sent) = &mut self.state {
            let reply = ready!(Pin::new(&mut sent.reply).poll(cx));
            let (node, how) = (
                self.router.registry().node(sent.reply.address()),
                (sent.on_replica, sent.on_stall),
            );
            let first = FirstAttempt::of_one(self.router, node, how, sent.started, reply);
            let sequence = self.request.flags.contains(Flags::WRITE).then_some(sent.sequence);
            let span = std::mem::take(&mut sent.span);
            self.start_job(Some(FirstAttempt { sequence, span, ..first }));
        }
        Poll::Ready(())
    }

    #[cold]
    fn start_job(&mut self, first: Option<FirstAttempt>) {
        self.hand_over(|router, request| {
            Box::pin(Job::new(router, vec![request], first).run_one())
        });
    }

    /// Leaves the rest of the call to the future that `run` makes.
    pub(crate) fn hand_over(
        &mut self,
        run: impl FnOnce(Router<'a>, Request) -> BoxFuture<'a, Result<Bytes>>,
    ) {
        // Enough stays behind to name the command, should its reply not convert.
        let name = self.request.name_only();
        let request = std::mem::replace(&mut self.request, name);
        self.state = CallState::HandedOver(run(self.router, request));
    }
}

impl Future for Call<'_> {
    type Output = Result<Bytes>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Bytes>> {
        let this = self.get_mut();
        loop {
            match &mut this.state {
                CallState::Unsent => match this.send(cx.waker()) {
                    Some(sent) => {
                        this.state = CallState::Sent(sent);
                        return Poll::Pending;
                    }
                    None => this.start_job(None),
                },
                CallState::Sent(sent) => {
                    let is_enough = |it: &Bytes| is_final(it, sent.doubts_absence) && sent.is_noted;
                    if let Some(frame) = sent.reply.take_frame(is_enough) {
                        if !sent.on_replica {
                            this.router.dispatcher.wrote(&this.request);
                        }
                        let sizes = &this.router.dispatcher.reply_sizes;
                        sizes.note(&this.request, 1, sent.forecast, frame.len());
                        std::mem::take(&mut sent.span).reached(sent.reply.address());
                        let telemetry = this.router.registry().telemetry();
                        telemetry.finished(this.request.spec.name, sent.started);
                        return Poll::Ready(Ok(frame));
                    }
                    ready!(this.poll_rest(cx));
                }
                CallState::HandedOver(rest) => return rest.as_mut().poll(cx),
            }
        }
    }
}
