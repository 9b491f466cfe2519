//! What the request path needs to know about a kind of command.

use super::layout::{Block, Keys};

bitflags::bitflags! {
    /// Properties of a command that decide where it goes and whether it may be sent twice.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u16 {
        /// Changes nothing, and a replica's answer is as good as the primary's.
        const READ_ONLY = 1;
        /// May be sent again after an unknown outcome. Every read-only command is.
        const IDEMPOTENT = 1 << 1;
        /// May change data, so later reads must not see an older state. Unknown commands may.
        const WRITE = 1 << 2;
        /// Takes constant or logarithmic time, so it cannot be what stalled a server.
        const FAST = 1 << 3;
        /// May run for long whatever the size of its reply: KEYS, scripts, set algebra, search.
        const HEAVY = 1 << 4;
        /// Runs the user's code, so an error does not prove that nothing was written.
        const SCRIPT = 1 << 5;
        /// Continues from a cursor that only the node that gave it can read.
        const CURSOR = 1 << 6;
        /// The same keys in the same state give the same reply, so it may be cached.
        const DETERMINISTIC = 1 << 7;
        /// Changes or depends on the state of its connection.
        const STATEFUL = 1 << 8;
        /// Confirms earlier writes: WAIT and WAITAOF.
        const CONFIRMS = 1 << 9;
        /// Not in the built-in table.
        const UNKNOWN = 1 << 10;
        /// A script that is said to write no key but those that it names.
        const DECLARED_KEYS = 1 << 11;
    }
}

impl Flags {
    /// Whether it is a script that may write keys which it does not name.
    #[inline]
    pub(crate) fn hides_writes(self) -> bool {
        self & (Self::SCRIPT | Self::DECLARED_KEYS) == Self::SCRIPT
    }

    /// Whether running the command leaves a trace: it writes, or does something else that must
    /// not happen twice, as PUBLISH does.
    #[inline]
    pub(crate) fn has_effect(self) -> bool {
        self.contains(Self::WRITE) || !self.contains(Self::IDEMPOTENT)
    }
}

/// The nodes of a cluster that one call concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fanout {
    /// The owner of its keys, or any node when it has none.
    One,
    /// The owners of its keys. Each key and the `step - 1` arguments after it may travel alone.
    Keys { step: u8 },
    /// Every primary.
    Shards,
    /// Every node.
    Nodes,
}

/// How the replies of several nodes become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    /// Arrays, one element for each key, in the order of the keys.
    ByKey,
    /// Arrays, one after another.
    Concat,
    /// Arrays, without repeats.
    Union,
    /// Names with counts, summed by name.
    SumByName,
    Sum,
    /// The least integer, or the least at each position of arrays.
    Min,
    /// Any reply, provided that none is an error.
    AllSucceeded,
    /// Any reply that is not an error.
    OneSucceeded,
    /// Any reply that is not nil, at random.
    AnyNotNil,
}

/// One row of the command table.
#[derive(Debug)]
pub(crate) struct Spec {
    /// In upper case; a subcommand follows its container after a space.
    pub(crate) name: &'static str,
    pub(crate) flags: Flags,
    pub(crate) fanout: Fanout,
    pub(crate) merge: Merge,
    pub(super) keys: Keys,
    pub(super) block: Block,
}

// The words in which the table's rows are written.
impl Spec {
    pub(super) const fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags.union(flags), ..self }
    }

    pub(super) const fn fast(self) -> Self {
        self.with(Flags::FAST)
    }

    pub(super) const fn heavy(self) -> Self {
        self.with(Flags::HEAVY)
    }

    pub(super) const fn script(self) -> Self {
        self.with(Flags::SCRIPT).heavy()
    }

    pub(super) const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    pub(super) const fn blocks(self, block: Block) -> Self {
        Self { block, ..self }
    }

    pub(super) const fn split(self, merge: Merge) -> Self {
        let Keys::Range { step, .. } = self.keys else { panic!("only a range of keys splits") };
        Self { fanout: Fanout::Keys { step }, merge, ..self }
    }

    pub(super) const fn shards(self, merge: Merge) -> Self {
        Self { fanout: Fanout::Shards, merge, ..self }
    }

    pub(super) const fn nodes(self, merge: Merge) -> Self {
        Self { fanout: Fanout::Nodes, merge, ..self }
    }
}
