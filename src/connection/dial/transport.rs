//! The byte stream to a server, and how a plain one is opened.

use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::sleep;

use crate::config::CustomStream;
use crate::{Address, Config, Error, ErrorKind, Result};

/// How long one IP address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// Under the idle limit of common load balancers, the shortest of which is 60 s.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);

/// Writes must be followed by a flush, since TLS holds back what the socket had no room for.
pub(crate) type Transport = Box<dyn Socket>;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {
    /// The TCP stream that carries it, if one does.
    fn tcp(&self) -> Option<&TcpStream>;

    fn is_tls(&self) -> bool {
        false
    }

    /// Whether it comes from the user's hook, so that nothing is known about its buffers.
    fn is_custom(&self) -> bool {
        false
    }

    /// Whether the kernel has bytes or a close to report, which the runtime may not know yet.
    fn has_input(&self) -> bool {
        self.tcp().is_some_and(|tcp| can_be_read(SockRef::from(tcp)))
    }

    /// After an ordinary close the kernel goes on delivering what was written, for minutes.
    fn reset_on_close(&self) {
        // It fails only on a socket that is closed already.
        drop(self.tcp().map(|tcp| SockRef::from(tcp).set_linger(Some(Duration::ZERO))));
    }
}

impl Socket for TcpStream {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

#[cfg(unix)]
impl Socket for tokio::net::UnixStream {
    fn tcp(&self) -> Option<&TcpStream> {
        None
    }

    fn has_input(&self) -> bool {
        can_be_read(SockRef::from(self))
    }
}

impl Socket for CustomStream {
    fn tcp(&self) -> Option<&TcpStream> {
        None
    }

    fn is_custom(&self) -> bool {
        true
    }
}

fn can_be_read(socket: SockRef<'_>) -> bool {
    socket.peek(&mut [MaybeUninit::uninit()]).is_ok()
}

/// Opens a stream without TLS.
pub(super) async fn plain(address: &Address, config: &Config) -> Result<Transport> {
    if let Some(hook) = &config.transport {
        return Ok(Box::new(hook.open(address).await.map_err(refused)?));
    }
    #[cfg(unix)]
    if let Some(path) = address.path() {
        return Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(refused)?));
    }
    Ok(Box::new(tcp(address, config.keepalive).await?))
}

/// Resolves the host afresh and connects to the first of its addresses that accepts.
async fn tcp(address: &Address, keepalive: bool) -> Result<TcpStream> {
    let target = address
        .host()
        .zip(address.port())
        .ok_or_else(|| Error::new(ErrorKind::Config, "a Unix socket needs a Unix system"))?;
    let resolved = lookup_host(target).await.map_err(|cause| {
        Error::new(ErrorKind::Connection, "cannot resolve the host name").with_source(cause)
    })?;
    let stream = first_to_accept(resolved.collect()).await.map_err(refused)?;
    stream.set_nodelay(true).map_err(refused)?;
    if keepalive {
        let probes = TcpKeepalive::new().with_time(KEEPALIVE_AFTER);
        SockRef::from(&stream).set_tcp_keepalive(&probes).map_err(refused)?;
    }
    Ok(stream)
}

async fn first_to_accept(targets: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut targets = targets.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the host name has no address");
    loop {
        attempts.extend(targets.next().map(TcpStream::connect));
        tokio::select! {
            biased;
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = sleep(HEAD_START), if targets.len() > 0 => {}
        }
    }
}

fn refused(cause: io::Error) -> Error {
    Error::new(ErrorKind::Connection, "cannot connect").with_source(cause)
}
