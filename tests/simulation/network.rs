//! The network between the clients and each host. It delays bytes, and never reorders them.
//!
//! Like a proxy, it goes on delivering what a client wrote before it closed its socket.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use futures::future::{join3, pending};
use keyway::Address;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::io::InspectReader;

use crate::server::Session;
use crate::world::{State, World, until, world};

/// What Redis reads from one socket before it turns to the next.
const CHUNK: usize = 16 << 10;

/// Bytes that may be on their way to a server, on one socket.
const WINDOW: usize = 4 << 20;

#[derive(Clone)]
pub struct Link {
    pub round_trip: Duration,
    pub jitter: Duration,
    /// Bytes a second, in each direction.
    pub bandwidth: f64,
    pub is_partitioned: bool,
    busy_until: [Instant; 2],
}

pub struct Socket {
    pub client: usize,
    pub process: usize,
    /// By the server.
    pub is_closed: bool,
    pub given_up: Option<Instant>,
    /// Nothing passes for now.
    pub is_silent: bool,
    /// These bytes take the place of the next replies.
    pub garbage: Option<&'static str>,
    /// How a message begins in its protocol, if it has subscribed.
    pub subscribed: Option<char>,
    /// Replies, each with the time that it was sent. An empty one is the server's close.
    pub replies: mpsc::UnboundedSender<(Instant, Vec<u8>)>,
}

impl Link {
    pub fn new() -> Self {
        Self {
            round_trip: Duration::from_millis(2),
            jitter: Duration::ZERO,
            bandwidth: 1e9,
            is_partitioned: false,
            busy_until: [Instant::now(); 2],
        }
    }

    pub fn like(&self) -> Self {
        Self { is_partitioned: false, ..self.clone() }
    }
}

impl Socket {
    pub fn send(&self, bytes: impl Into<Vec<u8>>) {
        drop(self.replies.send((Instant::now(), bytes.into())));
    }
}

pub fn address(host: usize) -> Address {
    Address::tcp(&format!("host{host}.test"), 6379)
}

/// Notes when a client lets go of its socket.
struct GivesUp(usize);

impl Drop for GivesUp {
    fn drop(&mut self) {
        world(|world| world.sockets[self.0].given_up = Some(Instant::now()));
    }
}

pub async fn connect(
    client: usize,
    to: Address,
) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
    let host = (0..world(|world| world.hosts.len())).find(|&host| address(host) == to).unwrap();
    until(|world| !world.hosts[host].link.is_partitioned).await;
    sleep(world(|world| world.hosts[host].link.round_trip)).await;
    let (replies, replies_sent) = mpsc::unbounded_channel();
    let socket = world(|world| {
        let process = world.hosts[host].process;
        if world.processes[process].state == State::Dead {
            return Err(io::ErrorKind::ConnectionRefused);
        }
        world.processes[process].accepted += 1;
        world
            .history
            .note(format_args!("socket {} joins {client} to {process}", world.sockets.len()));
        world.sockets.push(Socket {
            client,
            process,
            is_closed: false,
            given_up: None,
            is_silent: false,
            garbage: None,
            subscribed: None,
            replies,
        });
        Ok(world.sockets.len() - 1)
    })?;
    let (near, far) = tokio::io::duplex(4 * CHUNK);
    tokio::spawn(Relay { socket, host }.run(far, replies_sent));
    let gives_up = GivesUp(socket);
    Ok(InspectReader::new(near, move |_| _ = &gives_up))
}

#[derive(Clone, Copy)]
struct Relay {
    socket: usize,
    host: usize,
}

impl Relay {
    async fn run(
        self,
        far: DuplexStream,
        mut replies: mpsc::UnboundedReceiver<(Instant, Vec<u8>)>,
    ) {
        let (mut reader, mut writer) = tokio::io::split(far);
        let (window, (requests, mut requests_sent)) =
            (Semaphore::new(WINDOW), mpsc::unbounded_channel());
        let receive = async {
            let mut buffer = vec![0; CHUNK];
            while let Ok(size @ 1..) = reader.read(&mut buffer).await {
                let room = window.acquire_many(size as u32).await.unwrap();
                drop(requests.send((Instant::now(), buffer[..size].to_vec(), room)));
            }
            drop(requests);
        };
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        let carry = async move {
            while let Some((sent, chunk, room)) = requests_sent.recv().await {
                self.cross(0, sent, chunk.len()).await;
                drop(arrivals.send((chunk, room)));
            }
        };
        let serve = async move {
            let (mut session, mut input) = (Session::new(self.socket), BytesMut::new());
            while let Some((chunk, _room)) = arrived.recv().await {
                let cpu = session.turn().await;
                let enough = input.len() + CHUNK;
                input.extend_from_slice(&chunk);
                while input.len() < enough
                    && let Ok((chunk, _room)) = arrived.try_recv()
                {
                    input.extend_from_slice(&chunk);
                }
                session.serve(cpu, &mut input).await;
            }
        };
        let serve_until_closed = async {
            tokio::select! {
                biased;
                () = until(|world| world.sockets[self.socket].is_closed) => {}
                () = serve => {}
            }
            world(|world| {
                world.sockets[self.socket].is_closed = true;
                world.sockets[self.socket].send([]);
            });
            pending::<()>().await
        };
        let send = async {
            while let Some((sent, bytes)) = replies.recv().await {
                self.cross(1, sent, 0).await;
                if bytes.is_empty() {
                    break;
                }
                for chunk in bytes.chunks(CHUNK) {
                    self.cross(1, sent, chunk.len()).await;
                    drop(writer.write_all(chunk).await);
                }
            }
        };
        tokio::select! {
            biased;
            () = send => {}
            _ = join3(receive, carry, serve_until_closed) => {}
        }
    }

    /// Waits until `size` bytes that were `sent` in one direction have arrived.
    async fn cross(self, direction: usize, sent: Instant, size: usize) {
        let arrival = world(|world| {
            let link = &mut world.hosts[self.host].link;
            let latency = link.round_trip / 2 + link.jitter.mul_f64(fastrand::f64());
            // Timers count in milliseconds, and rounding must not cost bandwidth.
            let start = link.busy_until[direction].max(Instant::now() - Duration::from_millis(1));
            link.busy_until[direction] =
                start + Duration::from_secs_f64(size as f64 / link.bandwidth);
            link.busy_until[direction].max(sent + latency)
        });
        if arrival > Instant::now() {
            sleep_until(arrival).await;
        }
        until(|world: &World| {
            !world.hosts[self.host].link.is_partitioned && !world.sockets[self.socket].is_silent
        })
        .await;
    }
}
