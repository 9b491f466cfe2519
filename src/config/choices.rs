//! The settings that take one of a few words.

/// The version of the wire protocol.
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// It sees every write that has returned through this client or its clones.
    #[default]
    OwnWrites,
    /// It may be as far behind as [`max_lag`](crate::Config::max_lag) allows.
    Eventual,
}
