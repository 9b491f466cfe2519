//! The settings that take one of a few words.

/// The version of the wire protocol.
///
/// ```
/// use keyway::{Config, Protocol};
///
/// let config = "redis://127.0.0.1".parse::<Config>()?.protocol(Protocol::Resp2);
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Spoken by every server and proxy.
    Resp2,
    /// Used where the server has it, with RESP2 as the fallback.
    #[default]
    Resp3,
}

/// Where read-only commands go.
///
/// ```
/// use keyway::{Config, ReadFrom};
///
/// let config = "redis://127.0.0.1".parse::<Config>()?.read_from(ReadFrom::Nearest);
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadFrom {
    /// The primary.
    Primary,
    /// A fit replica, or the primary when there is none.
    Replica,
    /// The fit node that answers soonest, primary or replica.
    Nearest,
}

/// How fresh a read from a replica must be.
///
/// ```
/// use keyway::{Config, Consistency};
///
/// let config = "redis://127.0.0.1".parse::<Config>()?.consistency(Consistency::Eventual);
/// # Ok::<(), keyway::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// It sees every write that has returned through this client or its clones.
    #[default]
    OwnWrites,
    /// It may be as far behind as [`Config::max_lag`] allows.
    Eventual,
}
