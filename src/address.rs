//! Where a server listens. Two spellings of one host and port compare equal.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

/// A TCP host and port, or the path of a Unix socket.
///
/// ```
/// use keyway::Address;
///
/// assert_eq!(Address::tcp("::1", 6379).to_string(), "[::1]:6379");
/// assert_eq!(Address::tcp("Cache.Local", 6379), Address::tcp("cache.local", 6379));
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address(Place);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Place {
    Tcp(Arc<str>, u16),
    Unix(Arc<Path>),
}

impl Address {
    /// A host name or IP address, with or without brackets, and a port.
    pub fn tcp(host: &str, port: u16) -> Self {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let host = match host.parse::<IpAddr>() {
            Ok(ip) => ip.to_string(),
            Err(_) => host.to_ascii_lowercase(),
        };
        Self(Place::Tcp(host.into(), port))
    }

    /// The path of a Unix socket.
    pub fn unix(path: impl AsRef<Path>) -> Self {
        Self(Place::Unix(path.as_ref().into()))
    }

    /// The host, without brackets. `None` for a Unix socket.
    pub fn host(&self) -> Option<&str> {
        match &self.0 {
            Place::Tcp(host, _) => Some(host),
            Place::Unix(_) => None,
        }
    }

    /// The port. `None` for a Unix socket.
    pub fn port(&self) -> Option<u16> {
        match self.0 {
            Place::Tcp(_, port) => Some(port),
            Place::Unix(_) => None,
        }
    }

    /// The socket's path. `None` for TCP.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Place::Tcp(..) => None,
            Place::Unix(path) => Some(path),
        }
    }

    /// The address in a server's text, if it is fit to be dialled and logged.
    pub(crate) fn announced(host: &str, port: u16) -> Option<Self> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
        let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
        let usable = port != 0 && (1..=255).contains(&host.len()) && host.bytes().all(allowed);
        usable.then(|| Self::tcp(host, port))
    }

    /// The same for one that this server announced. Servers write an empty host or `?` for "the
    /// host you reached me on".
    pub(crate) fn announcing(&self, host: &str, port: u16) -> Option<Self> {
        let own = self.host().unwrap_or("localhost");
        Self::announced(if matches!(host, "" | "?") { own } else { host }, port)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Tcp(host, port) if host.contains(':') => f.pad(&format!("[{host}]:{port}")),
            Place::Tcp(host, port) => f.pad(&format!("{host}:{port}")),
            Place::Unix(path) => path.display().fmt(f),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
