//! What an error reply proves about a command's effects.
//!
//! Whoever is between the client and the data can word an error: a proxy says `ERR Connection timed
//! out` about a command that it has passed on. So an error proves that nothing changed only if it is
//! listed here or is a [`Refusal`]. Any other leaves the outcome unknown.

use crate::command::Flags;
use crate::error::{Refusal, is_wrapped_demotion};
use crate::{Address, Outcome};

/// How the errors begin with which a core command of Redis, Valkey or Dragonfly rejects its
/// arguments or the key's value. The servers make these checks before they change anything.
///
/// Left out on purpose: `Invalid argument` is twemproxy's word for a split command that failed in
/// part, `Out of memory` can strike one of Dragonfly's threads after others have written, `INVALIDOBJ`
/// is found midway through PFADD, and Redis 6.2 creates the hash before `increment would produce NaN`.
const CHECKS: &[&str] = &[
    "BUSYGROUP",
    "BUSYKEY",
    "NOGROUP",
    "NOTBUSY",
    "UNKILLABLE",
    "WRONGTYPE",
    "ERR at least 1 input key",
    "ERR Bad data format",
    "ERR bit is not",
    "ERR bit offset is not",
    "ERR BITOP ",
    "ERR CONFIG SET failed",
    "ERR COUNT must be",
    "ERR count should be",
    "ERR DB index is out of range",
    "ERR decrement would overflow",
    "ERR DUMP payload",
    "ERR Error compiling",
    "ERR Error in ACL SETUSER",
    "ERR expiry is out of range",
    "ERR GT and LT options",
    "ERR GT, LT, and/or NX options",
    "ERR hash value is not",
    "ERR INCR option supports",
    "ERR increment or decrement would overflow",
    "ERR index out of range",
    "ERR Invalid bitfield type",
    "ERR invalid expire time",
    "ERR invalid longitude",
    "ERR Invalid min-idle-time",
    "ERR Invalid stream ID",
    "ERR Invalid TTL value",
    "ERR Library ",
    "ERR Mandatory argument FIELDS",
    "ERR min or max",
    "ERR no such key",
    "ERR Number of fields",
    "ERR Number of keys",
    "ERR numfields should be",
    "ERR numkeys should be",
    "ERR NX and XX",
    "ERR offset is out of range",
    "ERR One or more scores",
    "ERR Parameter `numFields`",
    "ERR resulting score is not a number",
    "ERR source and destination objects are the same",
    "ERR string exceeds maximum allowed size",
    "ERR syntax error",
    "ERR The `numfields` parameter",
    "ERR The ID specified in X",
    "ERR The LIMIT argument",
    "ERR The MAXLEN argument",
    "ERR The stream has exhausted",
    "ERR The XGROUP subcommand requires",
    "ERR timeout is not",
    "ERR timeout is negative",
    "ERR timeout is out of range",
    "ERR Unbalanced ",
    "ERR Unknown subcommand",
    "ERR Unrecognized XCLAIM option",
    "ERR Unsupported option",
    "ERR unsupported unit",
    "ERR value is NaN or Infinity",
    "ERR value is not",
    "ERR value is out of range",
    "ERR weight value is not",
    "ERR wrong number of arguments",
    "ERR XX and NX options",
];

/// Envoy's word for a command that it had nowhere to send.
const NOT_FORWARDED: &[u8] = b"no upstream host";

/// The outcome of a command with these `flags` whose reply is the error `text`, which is no refusal.
pub(crate) fn outcome_of_error(flags: Flags, text: &[u8]) -> Outcome {
    let begins = |check: &&str| {
        text.get(..check.len()).is_some_and(|start| start.eq_ignore_ascii_case(check.as_bytes()))
    };
    // A script or a module can write first and then give any error.
    let is_proven = !flags.contains(Flags::SCRIPT)
        && (text == NOT_FORWARDED
            || (!flags.contains(Flags::UNKNOWN) && CHECKS.iter().any(begins)));
    if is_proven || !flags.has_effect() { Outcome::NotApplied } else { Outcome::Unknown }
}

/// Refusals that a module's command can also meet after it has begun.
const MIDWAY: [&str; 4] = ["UNBLOCKED", "OOM", "NOPERM", "MISCONF"];

/// The refusal, if any, in the error `text` that answers a command with these `flags`.
pub(super) fn refusal_of(flags: Flags, text: &[u8], from: &Address) -> Option<Refusal> {
    let is_module_write = flags.contains(Flags::UNKNOWN | Flags::WRITE);
    match Refusal::parse(text, from) {
        // A module may block after it has written, or pass on the error of a command that it called.
        _ if is_module_write && MIDWAY.iter().any(|code| text.starts_with(code.as_bytes())) => None,
        None if flags.contains(Flags::SCRIPT) => {
            is_wrapped_demotion(&String::from_utf8_lossy(text)).then_some(Refusal::Demoted)
        }
        refusal => refusal,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_refusal_counts_only_for_a_script() {
        let wrapped = b"ERR Error running script (f): @user_script:2: -READONLY x";
        let of = |flags| refusal_of(flags, wrapped, &Address::tcp("asked.test", 1));
        assert_eq!([Flags::SCRIPT, Flags::WRITE].map(of), [Some(Refusal::Demoted), None]);
    }
}
