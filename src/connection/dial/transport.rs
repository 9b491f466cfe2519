//! The byte stream to a server, and how a plain one is opened.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpStream, lookup_host},
    time::sleep,
};

use crate::{Address, Error, ErrorKind, Result};

/// How long one IP address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// Under the idle limit of common load balancers, the shortest of which is 60 s.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);

/// Writes must be followed by a flush, since TLS holds back what the socket had no room for.
pub(crate) enum Transport {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(tokio::net::UnixStream),
    #[cfg(feature = "tls")]
    Tls(Box<tokio_rustls::client::TlsStream<TcpStream>>),
}

impl Transport {
    /// Whether a write that failed may have sent some of its bytes. One TLS write can take many
    /// system calls, and reports only the error of the last.
    pub(crate) fn may_write_and_fail(&self) -> bool {
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(_) => true,
            _ => false,
        }
    }

    /// After an ordinary close the kernel goes on delivering what was written, for minutes.
    pub(crate) fn reset_on_close(&self) {
        let socket = match self {
            Self::Tcp(socket) => socket,
            #[cfg(unix)]
            Self::Unix(_) => return,
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream.get_ref().0,
        };
        // It fails only on a socket that is closed already.
        drop(SockRef::from(socket).set_linger(Some(Duration::ZERO)));
    }

    /// Opens a stream without TLS.
    pub(super) async fn plain(address: &Address, keepalive: bool) -> Result<Self> {
        #[cfg(unix)]
        if let Some(path) = address.path() {
            return tokio::net::UnixStream::connect(path).await.map(Self::Unix).map_err(refused);
        }
        tcp(address, keepalive).await.map(Self::Tcp)
    }
}

/// Resolves the host afresh and connects to the first of its addresses that accepts.
pub(super) async fn tcp(address: &Address, keepalive: bool) -> Result<TcpStream> {
    let target = address.host().zip(address.port()).ok_or_else(|| {
        Error::new(ErrorKind::Config, "a Unix socket needs a Unix system, and cannot carry TLS")
    })?;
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

macro_rules! on_stream {
    ($transport:expr, $stream:ident => $call:expr) => {
        match $transport {
            Transport::Tcp($stream) => $call,
            #[cfg(unix)]
            Transport::Unix($stream) => $call,
            #[cfg(feature = "tls")]
            Transport::Tls($stream) => $call,
        }
    };
}

impl AsyncRead for Transport {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        on_stream!(self.get_mut(), stream => Pin::new(stream).poll_read(cx, buf))
    }
}

impl AsyncWrite for Transport {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        on_stream!(self.get_mut(), stream => Pin::new(stream).poll_write(cx, buf))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_stream!(self.get_mut(), stream => Pin::new(stream).poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        on_stream!(self, stream => stream.is_write_vectored())
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_stream!(self.get_mut(), stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_stream!(self.get_mut(), stream => Pin::new(stream).poll_shutdown(cx))
    }
}
