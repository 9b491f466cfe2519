//! The groups that keep contradictory options out of one call.

/// Options that decide the same thing. Of most groups, a call takes at most one.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    Expiry,
    Condition,
    FieldCondition,
    Comparison,
    Count,
    Range,
    Order,
    Shape,
    Mode,
    Trim,
    Id,
    Block,
    Overflow,
}

impl Group {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Expiry => "expiry",
            Self::Condition => "condition",
            Self::FieldCondition => "of `fnx` and `fxx`",
            Self::Comparison => "of `nx`, `gt` and `lt`",
            Self::Count => "count or limit",
            Self::Range => "range",
            Self::Order => "order",
            Self::Shape => "option that changes its reply",
            Self::Mode => "mode",
            Self::Trim => "rule for trimming",
            Self::Id => "way to choose or deduplicate the id",
            Self::Block => "block time",
            Self::Overflow => "rule for overflow",
        }
    }
}
