//! What a batch does when its server goes silent.

use crate::command::Flags;

/// How long a batch stays with a server that has gone silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OnStall {
    /// Until the silence counts as a stall.
    Leave,
    /// For [`LONG_STALLS`](Self::LONG_STALLS) times as long.
    LeaveLater,
    /// Until the watchdog closes the socket.
    AwaitWatchdog,
    /// Until its deadline, for which the watchdog waits.
    AwaitDeadline,
}

impl OnStall {
    pub(super) const LONG_STALLS: u32 = 4;

    /// A frozen server and one that is busy with a slow command look the same. A read that cannot
    /// be the cause leaves a silent replica at once; one that may be is tried on one other replica
    /// (`may_move`), and burdens the primary late, or never if nothing bounds its cost.
    #[inline]
    pub(crate) fn of(flags: Flags, on_replica: bool, may_move: bool) -> Self {
        let fast = flags.contains(Flags::FAST);
        if !flags.intersects(Flags::IDEMPOTENT | Flags::READ_ONLY) {
            Self::AwaitDeadline
        } else if !on_replica {
            if fast { Self::AwaitWatchdog } else { Self::AwaitDeadline }
        } else if fast || may_move {
            Self::Leave
        } else if flags.intersects(Flags::HEAVY | Flags::UNKNOWN) {
            Self::AwaitDeadline
        } else {
            Self::LeaveLater
        }
    }
}
