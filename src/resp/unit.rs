//! The unit of the times in a reply, which only the command that was sent can tell.

/// How a command counts an expiry.
#[derive(Clone, Copy)]
pub(crate) enum TimeUnit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl TimeUnit {
    /// The unit of `command`, if its reply is made of expiries.
    #[inline]
    pub(crate) fn of(command: &str) -> Option<Self> {
        match command {
            "TTL" | "HTTL" => Some(Self::Seconds),
            "PTTL" | "HPTTL" => Some(Self::Millis),
            "EXPIRETIME" | "HEXPIRETIME" => Some(Self::UnixSeconds),
            "PEXPIRETIME" | "HPEXPIRETIME" => Some(Self::UnixMillis),
            _ => None,
        }
    }
}
