//! Relays one connection. Bytes are delayed or lost for good, but never reordered or resumed after a gap.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::Shared;
use super::rules::{Direction, Rule};

/// Chunks held for each direction before the sender feels back-pressure: at most 64 MiB.
const BACKLOG: usize = 4096;
const CHUNK: usize = 16 * 1024;

/// A timer may fire this late without costing the link any bandwidth.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// What has become of a connection. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Relayed,
    BlackHoled,
    ServerClosed,
    Cut,
}

pub(super) async fn relay(
    shared: Arc<Shared>,
    number: usize,
    mut client: TcpStream,
    target: SocketAddr,
    mut fate: watch::Receiver<Fate>,
) {
    let mut server = None;
    if *fate.borrow() == Fate::Relayed {
        let Ok(stream) = TcpStream::connect(target).await else { return };
        let server = server.insert(stream);
        client.set_nodelay(true).and(server.set_nodelay(true)).ok();
        let link = Link { shared: &shared, number, doomed: OnceLock::new() };
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            _ = fate.wait_for(|&fate| fate > Fate::Relayed) => {}
            () = link.pump(Direction::Requests, from_client, to_server) => return,
            () = link.pump(Direction::Replies, from_server, to_client) => return,
        }
    }
    // The client hears nothing more, and whatever it sends is discarded.
    let mut void = sink();
    let until_cut = async {
        fate.wait_for(|&fate| fate >= Fate::ServerClosed).await.ok();
        drop(server);
        fate.wait_for(|&fate| fate == Fate::Cut).await.ok();
    };
    tokio::select! {
        () = until_cut => {}
        _ = copy(&mut client, &mut void) => {}
    }
}

struct Link<'a> {
    shared: &'a Shared,
    number: usize,
    /// Set once a request has passed whose reply must not.
    doomed: OnceLock<Rule>,
}

impl Link<'_> {
    /// Returns when the connection should close.
    async fn pump(&self, direction: Direction, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let (queue, mut queued) = mpsc::channel(BACKLOG);
        // Reading runs ahead of writing, so that a delay adds latency without limiting throughput.
        let read = async move {
            let mut buffer = vec![0; CHUNK];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                queue.send((Instant::now(), buffer[..length].to_vec())).await.ok();
            }
            drop(queue);
            std::future::pending().await
        };
        let write = async {
            let mut tail = Vec::new();
            while let Some((arrived, chunk)) = queued.recv().await {
                self.hold(direction, arrived).await;
                self.carry(direction, chunk.len()).await;
                let cut = self.judge(direction, &mut tail, &chunk);
                let passing = cut.as_ref().map_or(chunk.len(), |(passing, _)| *passing);
                // If the peer has gone, the other pump ends the link once its last words are out.
                to.write_all(&chunk[..passing]).await.ok();
                if let Some((_, rule)) = cut {
                    return rule.fire();
                }
            }
        };
        tokio::select! {
            () = read => {}
            () = write => {}
        }
    }

    fn judge(
        &self,
        direction: Direction,
        tail: &mut Vec<u8>,
        chunk: &[u8],
    ) -> Option<(usize, Rule)> {
        let mut rules = self.shared.rules.lock();
        match (direction, self.doomed.get()) {
            (Direction::Replies, Some(rule)) => return Some((0, rule.clone())),
            (Direction::Requests, None) => {
                if let Some(rule) = rules.dooms_reply(tail, chunk) {
                    self.doomed.get_or_init(|| rule);
                }
            }
            _ => {}
        }
        rules.cut_within(direction, chunk.len())
    }

    /// Waits out the direction's delay and pause, following changes to them.
    async fn hold(&self, direction: Direction, arrived: Instant) {
        let (mut paces, luck) = (self.shared.paces.subscribe(), fastrand::f64());
        loop {
            let pace = paces.borrow_and_update()[direction as usize];
            let (paused, delay) =
                (self.number < pace.paused, pace.delay + pace.jitter.mul_f64(luck));
            if !paused && arrived.elapsed() >= delay {
                return;
            }
            tokio::select! {
                _ = paces.changed() => {}
                () = tokio::time::sleep_until(arrived + delay), if !paused => {}
            }
        }
    }

    /// Waits until a link of the direction's bandwidth would have carried `bytes`.
    async fn carry(&self, direction: Direction, bytes: usize) {
        let Some(bandwidth) = self.shared.paces.borrow()[direction as usize].bandwidth else {
            return;
        };
        let done = {
            let busy_until = &mut self.shared.busy_until.lock()[direction as usize];
            let start = (*busy_until).max(Instant::now() - TIMER_SLACK);
            *busy_until = start + Duration::from_secs_f64(bytes as f64 / bandwidth as f64);
            *busy_until
        };
        if done > Instant::now() {
            tokio::time::sleep_until(done).await;
        }
    }
}
