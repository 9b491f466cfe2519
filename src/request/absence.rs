//! While a slot migrates, a cluster's replicas take the keys that have left for missing ones. So a
//! replica gets only the reads whose replies show an absence, and the primary confirms each.

use bytes::Bytes;

use crate::command::{Fanout, Flags, Merge, Request};
use crate::resp::{Reader, Token};

/// Whether a replica's answer to `request` can be trusted without being asked for.
#[inline]
pub(super) fn replica_may_answer(request: &Request, clustered: bool) -> bool {
    // The reply to a script, or to a command that combines several keys, hides it. MGET's does not.
    let hides_absence =
        || request.flags.contains(Flags::SCRIPT) || (request.keys.len() > 1 && !is_by_key(request));
    request.flags & (Flags::READ_ONLY | Flags::CURSOR) == Flags::READ_ONLY
        && !(clustered && hides_absence())
}

fn is_by_key(request: &Request) -> bool {
    matches!(request.spec.fanout, Fanout::Keys { .. }) && request.spec.merge == Merge::ByKey
}

/// Whether `frame` is what a server could answer about a key that it does not have.
#[inline]
pub(super) fn says_absent(frame: &Bytes) -> bool {
    let mut reply = Reader::new(frame);
    let mut left = 1_usize;
    while left > 0 {
        left -= 1;
        match reply.token() {
            Ok(Token::Bytes(text)) if !matches!(text, b"" | b"none") => {}
            Ok(Token::Int(number)) if number > 0 => {}
            Ok(Token::Bool(true) | Token::Double(_)) => {}
            Ok(Token::Array(len)) if len > 0 => left = left.saturating_add(len),
            Ok(Token::Map(len)) if len > 0 => left = left.saturating_add(len.saturating_mul(2)),
            _ => return true,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_answer_about_a_missing_key_is_doubted() {
        let says = |frame: &'static str| says_absent(&Bytes::from_static(frame.as_bytes()));
        for absent in [
            "$-1\r\n",
            "_\r\n",
            ":0\r\n",
            ":-2\r\n",
            "*0\r\n",
            "%0\r\n",
            "+none\r\n",
            "*2\r\n+a\r\n_\r\n",
        ] {
            assert!(says(absent), "{absent:?}");
        }
        for present in ["$1\r\na\r\n", ":7\r\n", "~1\r\n+a\r\n", "%1\r\n+a\r\n,1.5\r\n"] {
            assert!(!says(present), "{present:?}");
        }
    }
}
