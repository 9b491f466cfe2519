//! A connection's task: dial, drive, pause, dial again. It alone changes the reported state, so
//! the state cannot disagree with the socket.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::batch::stranger;
use super::dial::{ServerHello, Transport};
use super::driver::Driver;
use super::queue::{CloseRequest, ConnectionState};
use super::reauth::keep_logged_in;
use super::shared::{ConnectionKind, Shared};
use super::watchdog::unresponsive;
use super::{drain, queue};
use crate::time::Backoff;
use crate::{Error, ErrorKind};

/// A socket that lasted this long is redialled at once.
const PROVEN: Duration = Duration::from_secs(1);

type Dialled = (Transport, ServerHello);

/// Ends the connection when its task goes, as it also does when the runtime shuts down.
struct EndOnDrop {
    shared: Arc<Shared>,
    has_finished: bool,
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.shared.update(|queue, callers| {
            let cause = match &queue.state {
                ConnectionState::Down(cause) if self.shared.kind == ConnectionKind::Exclusive => {
                    cause.clone()
                }
                _ if self.has_finished => queue::closed(),
                _ => runtime_is_gone(),
            };
            queue.close_wire(&cause, u64::MAX, callers);
            queue.state = ConnectionState::Ended(cause);
        });
    }
}

pub(crate) fn runtime_is_gone() -> Error {
    let message = "the tokio runtime that this client was made on has shut down; make a client on \
                   each runtime, or make it on one that outlives the others";
    Error::new(ErrorKind::Usage, message)
}

pub(super) fn spawn(shared: &Arc<Shared>) {
    let life = EndOnDrop { shared: shared.clone(), has_finished: false };
    shared.connector.runtime.spawn(async move {
        let mut life = life;
        run(&life.shared).await;
        life.has_finished = true;
    });
}

async fn run(shared: &Arc<Shared>) {
    let (mut failures, mut successor) = (0_u32, None);
    if shared.kind == ConnectionKind::Spare {
        shared.wanted.notify_one();
    }
    loop {
        let dialled = match successor.take() {
            Some(dialled) => Some(dialled),
            None => without_socket(shared, Box::pin(dial(shared, &mut failures))).await.flatten(),
        };
        let Some((socket, hello)) = dialled else { return };
        let opened = Instant::now();
        successor = serve(shared, socket, hello).await;
        failures = if opened.elapsed() < PROVEN { failures.saturating_add(1) } else { 0 };
        if shared.kind == ConnectionKind::Exclusive {
            return;
        }
    }
}

/// Dials until it has a socket. An exclusive connection tries once.
async fn dial(shared: &Shared, failures: &mut u32) -> Option<Dialled> {
    let mut hopeless = false;
    loop {
        if shared.kind == ConnectionKind::Spare {
            if *failures > 0 {
                sleep(Backoff::IDLE.pause(failures.saturating_mul(5))).await;
            }
            shared.wanted.notified().await;
        } else if hopeless {
            sleep(Backoff::IDLE.pause(*failures)).await;
        } else if *failures > 0 {
            sleep(Backoff::SERVER.pause(*failures)).await;
            let wanted = shared.wanted.notified();
            if shared.queue.lock().outbox.is_empty() {
                let _ = timeout(Backoff::IDLE.pause(*failures), wanted).await;
            }
        }
        let cause = match shared.connector.dialer.dial(&shared.address).await {
            Ok(dialled) => return Some(dialled),
            Err(cause) => cause.with_node(&shared.address),
        };
        tracing::debug!(node = %shared.address, %cause, "could not connect");
        hopeless = cause.is_misconfiguration();
        *failures = failures.saturating_add(if hopeless { 5 } else { 1 });
        shared.listener.dial_failed(&cause);
        shared.update(|queue, _| {
            queue.failed_dials += 1;
            queue.state = ConnectionState::Down(cause);
        });
        if shared.kind == ConnectionKind::Exclusive {
            return None;
        }
    }
}

/// Does `work`, and meanwhile ends the calls that run out of time. `None` if the connection retires.
async fn without_socket<T>(
    shared: &Shared,
    mut work: impl Future<Output = T> + Unpin,
) -> Option<T> {
    let mut timer = pin!(sleep(Duration::ZERO));
    poll_fn(|cx| {
        loop {
            let (is_retired, expiry) = shared.edit(|queue, callers| {
                queue.driver = Some(cx.waker().clone());
                queue.expire(Instant::now(), callers);
                (queue.close_request == Some(CloseRequest::Retire), queue.next_expiry())
            });
            if is_retired {
                return Poll::Ready(None);
            }
            if let Poll::Ready(done) = work.poll_unpin(cx) {
                return Poll::Ready(Some(done));
            }
            let Some(expiry) = expiry else { return Poll::Pending };
            timer.as_mut().reset(expiry);
            ready!(timer.as_mut().poll(cx));
        }
    })
    .await
}

/// A new socket that the server answers on, while the old one stays silent.
async fn find_successor(shared: &Shared) -> Dialled {
    loop {
        let again = Instant::now() + Backoff::IDLE.longest;
        if let Ok(dialled) = shared.connector.dialer.dial(&shared.address).await {
            // A server that has just resumed answers both.
            sleep(shared.round_trip.stall_limit()).await;
            return dialled;
        }
        sleep_until(again).await;
    }
}

/// Drives a socket until it ends, or until another can take its place.
async fn serve(shared: &Arc<Shared>, socket: Transport, hello: ServerHello) -> Option<Dialled> {
    let mut driver = Driver::new(shared, socket, &hello);
    shared.dragonfly_threads.store(if hello.dragonfly { hello.threads } else { 0 }, Relaxed);
    shared.update(|queue, _| {
        queue.wire.open(&hello);
        queue.state = ConnectionState::Open(hello.clone());
    });
    // A caller who asked for this socket has not asked for the next.
    shared.wanted.notified().now_or_never();
    tracing::debug!(node = %shared.address, "connected");
    shared.listener.opened(&hello);

    let mut search = None;
    let drive = poll_fn(|cx| {
        if let Poll::Ready(ended) = driver.poll(cx) {
            return Poll::Ready(ended.map(|()| None));
        }
        if !driver.watchdog.suspects_socket() {
            search = None;
            return Poll::Pending;
        }
        let search = search.get_or_insert_with(|| Box::pin(find_successor(shared)));
        search.poll_unpin(cx).map(|successor| Ok(Some(successor)))
    });
    let ended = tokio::select! {
        biased;
        ended = drive => ended,
        never = keep_logged_in(shared, &hello), if hello.renew_at.is_some() => match never {},
    };
    let (silent_since, ends) = (driver.watchdog.progress, driver.finish());
    let (successor, cause) = match ended {
        Ok(None) => (None, None),
        Ok(successor) => (successor, Some(unresponsive().with_node(&shared.address))),
        Err(cause) => (None, Some(cause.with_node(&shared.address))),
    };
    let written = ends.written;
    if successor.is_some() {
        drain::replace(shared, ends, silent_since);
    } else {
        if shared.queue.lock().wire.load() > 0 {
            ends.socket.reset_on_close();
        }
        drop(ends);
    }
    shared.update(|queue, callers| {
        queue.close_wire(&cause.clone().unwrap_or_else(queue::closed), written, callers);
        queue.severed = false;
        queue.close_request = queue.close_request.filter(|it| *it == CloseRequest::Retire);
        let rejected = std::mem::take(&mut queue.rejected);
        let fault = cause.clone().or(rejected.then(|| stranger().with_node(&shared.address)));
        let fault = fault.filter(|_| successor.is_none());
        queue.state = fault.map_or(ConnectionState::Dialling, ConnectionState::Down);
    });
    if let Some(cause) = &cause {
        tracing::warn!(node = %shared.address, %cause, "lost a connection");
    }
    shared.listener.closed(cause.as_ref());
    successor
}
