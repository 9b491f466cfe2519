//! What a batch does when its server goes silent.

use crate::command::Flags;

/// How long a batch that has been sent stays with a server that has gone silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OnStall {
    /// Until the silence counts as a stall.
    Leave,
    /// For [`LONG_STALLS`](Self::LONG_STALLS) times as long.
    LeaveLater,
    /// For the `watchdog` time.
    LeaveLast,
    /// Until a new socket has shown that the old one is dead.
    AwaitNewSocket,
    /// Until its deadline.
    AwaitDeadline,
}

/// Where else a read that is on a replica could go.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fallback {
    /// It is not such a read.
    None,
    Sibling,
    Primary,
    /// It has left one replica already.
    Spent,
}

impl OnStall {
    pub(super) const LONG_STALLS: u32 = 4;

    /// A frozen server and one that is busy with a slow command look the same. A read that cannot
    /// be the cause leaves a silent replica at once. One that may be is tried on one other replica,
    /// and reaches the primary only as a last resort, when there is no other and its cost is bounded.
    #[inline]
    pub(crate) fn of(flags: Flags, fallback: Fallback) -> Self {
        if !flags.intersects(Flags::IDEMPOTENT | Flags::READ_ONLY) {
            return Self::AwaitDeadline;
        }
        match (fallback, flags.contains(Flags::FAST)) {
            (Fallback::None, true) => Self::AwaitNewSocket,
            (Fallback::Sibling, _) | (Fallback::Primary, true) => Self::Leave,
            (Fallback::Spent, true) => Self::LeaveLater,
            (Fallback::Primary, _) if !flags.intersects(Flags::HEAVY | Flags::UNKNOWN) => {
                Self::LeaveLast
            }
            _ => Self::AwaitDeadline,
        }
    }
}
