//! The words in which the table's rows are written.

use crate::command::Fanout;
pub(super) use crate::command::Merge::*;
pub(super) use crate::command::layout::{Block, Keys};
pub(super) use crate::command::{Flags, Spec};

pub(super) const FIRST: Keys = Keys::Range { first: 1, last: 1, step: 1 };
pub(super) const SECOND: Keys = Keys::Range { first: 2, last: 2, step: 1 };
pub(super) const TWO: Keys = Keys::Range { first: 1, last: 2, step: 1 };
pub(super) const ALL: Keys = Keys::Range { first: 1, last: -1, step: 1 };
pub(super) const ALL_BUT_FIRST: Keys = Keys::Range { first: 2, last: -1, step: 1 };
pub(super) const ALL_BUT_LAST: Keys = Keys::Range { first: 1, last: -2, step: 1 };
pub(super) const PAIRS: Keys = Keys::Range { first: 1, last: -1, step: 2 };

pub(super) const fn counted(at: u8) -> Keys {
    Keys::Counted { at, step: 1 }
}

/// Reads its first argument, a key, and replies with what depends on the data alone.
pub(super) const fn read(name: &'static str) -> Spec {
    sample(name).with(Flags::DETERMINISTIC)
}

/// A [`read`] whose reply must not be cached: it depends on time or chance, or is not tracked.
pub(super) const fn sample(name: &'static str) -> Spec {
    query(name).with(Flags::READ_ONLY).keys(FIRST)
}

/// May change its first argument, a key.
pub(super) const fn write(name: &'static str) -> Spec {
    action(name).with(Flags::WRITE).keys(FIRST)
}

/// Is harmless to repeat, but is for the primary to answer.
pub(super) const fn query(name: &'static str) -> Spec {
    action(name).with(Flags::IDEMPOTENT)
}

/// Changes no key, but must not run twice.
pub(super) const fn action(name: &'static str) -> Spec {
    Spec {
        name,
        flags: Flags::empty(),
        fanout: Fanout::One,
        merge: AllSucceeded,
        keys: Keys::None,
        block: Block::Never,
    }
}

/// Changes its connection.
pub(super) const fn stateful(name: &'static str) -> Spec {
    action(name).with(Flags::STATEFUL)
}

/// Has subcommands. The row itself stands for those that have none, which might write.
pub(super) const fn container(name: &'static str) -> Spec {
    write(name).keys(Keys::Subcommand)
}
