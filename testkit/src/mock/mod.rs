//! A scripted RESP server. Each connection's answers go out in the order of its commands.

mod answer;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

pub use self::answer::Answer;
use crate::control::read_frame;
use crate::listener::Listener;
use crate::port::Port;

type Script = Box<dyn FnMut(usize, &[&str]) -> Answer + Send>;

/// A scripted server, for replies that a real one cannot be made to give.
///
/// The script gets the connection's number, counted from 0, and the command: its name in upper
/// case, then its arguments, with invalid UTF-8 replaced.
///
/// ```
/// use keyway_testkit::{Answer, Connection, Mock};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> std::io::Result<()> {
/// let mock = Mock::start(|connection, command| match command {
///     ["GET", _] if connection == 0 => Answer::close(),
///     ["GET", key] => Answer::bulk(key),
///     _ => Answer::usual(),
/// })
/// .await;
///
/// assert!(Connection::open(mock.addr()).await?.call(["GET", "k"]).await.is_err());
/// assert_eq!(Connection::open(mock.addr()).await?.call(["GET", "k"]).await?, "k");
/// assert_eq!(mock.calls("get"), 2);
/// # Ok(()) }
/// ```
pub struct Mock {
    listener: Listener,
    shared: Arc<Shared>,
}

struct Shared {
    script: Mutex<Script>,
    seen: Mutex<Vec<(usize, Vec<String>)>>,
    outboxes: Mutex<Vec<UnboundedSender<Answer>>>,
}

impl Mock {
    /// Starts a mock on 127.0.0.1.
    pub async fn start(script: impl FnMut(usize, &[&str]) -> Answer + Send + 'static) -> Self {
        Self::listen(Ipv4Addr::LOCALHOST.into(), Box::new(script))
    }

    /// Starts a mock on `::1`.
    pub async fn start_ipv6(script: impl FnMut(usize, &[&str]) -> Answer + Send + 'static) -> Self {
        Self::listen(Ipv6Addr::LOCALHOST.into(), Box::new(script))
    }

    fn listen(ip: IpAddr, script: Script) -> Self {
        let shared = Arc::new(Shared {
            script: Mutex::new(script),
            seen: Mutex::default(),
            outboxes: Mutex::default(),
        });
        let state = shared.clone();
        let listener = Listener::start(Port::reserve_on(ip).into(), move |stream| {
            let (outbox, answers) = mpsc::unbounded_channel();
            let mut outboxes = state.outboxes.lock();
            outboxes.push(outbox);
            state.clone().serve(stream, outboxes.len() - 1, answers)
        });
        Self { listener, shared }
    }

    /// Replaces the script, for instance with one that knows the mock's own address.
    pub fn set_script(&self, script: impl FnMut(usize, &[&str]) -> Answer + Send + 'static) {
        *self.shared.script.lock() = Box::new(script);
    }

    /// `redis://` and the mock's address.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// Where the mock listens.
    pub fn addr(&self) -> SocketAddr {
        self.listener.addr()
    }

    /// Does something unprompted on one connection, after the answers that it already owes.
    pub fn push(&self, connection: usize, answer: Answer) {
        let outboxes = self.shared.outboxes.lock();
        let sent = outboxes.get(connection).is_some_and(|outbox| outbox.send(answer).is_ok());
        assert!(sent, "the mock's connection {connection} is not open");
    }

    /// Every command so far, with its connection's number.
    pub fn commands(&self) -> Vec<(usize, Vec<String>)> {
        self.shared.seen.lock().clone()
    }

    /// How many commands began with these words, such as `get` or `cluster slots`.
    pub fn calls(&self, command: &str) -> usize {
        let matches = |args: &[String]| {
            let mut words = command.split_whitespace().enumerate();
            words.all(|(i, word)| args.get(i).is_some_and(|arg| arg.eq_ignore_ascii_case(word)))
        };
        self.shared.seen.lock().iter().filter(|(_, args)| matches(args)).count()
    }

    /// How many connections have been accepted so far.
    pub fn connections(&self) -> usize {
        self.shared.outboxes.lock().len()
    }

    /// How many clients are connected now.
    pub fn open_connections(&self) -> usize {
        self.shared.outboxes.lock().iter().filter(|outbox| !outbox.is_closed()).count()
    }
}

impl Shared {
    async fn serve(
        self: Arc<Self>,
        mut stream: TcpStream,
        number: usize,
        mut answers: UnboundedReceiver<Answer>,
    ) {
        stream.set_nodelay(true).ok();
        let port = stream.local_addr().map_or(0, |addr| addr.port());
        let (mut input, mut output) = stream.split();
        let read = async {
            let mut unread = Vec::new();
            while let Ok(command) = read_frame(&mut input, &mut unread).await {
                self.answer(number, port, command.texts());
            }
        };
        let write = async {
            loop {
                answers.recv().await?.play(&mut output).await?;
            }
        };
        tokio::select! {
            () = read => {}
            None::<()> = write => {}
        }
    }

    fn answer(&self, number: usize, port: u16, mut command: Vec<String>) {
        if let Some(name) = command.first_mut() {
            name.make_ascii_uppercase();
        }
        let args: Vec<_> = command.iter().map(String::as_str).collect();
        let answer =
            (self.script.lock())(number, &args).resolve(|| answer::usual(number, port, &args));
        // Queued first, so that whatever a test pushes on seeing the command follows its answer.
        let mut seen = self.seen.lock();
        self.outboxes.lock()[number].send(answer).ok();
        seen.push((number, command));
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mock at {}", self.addr())
    }
}
