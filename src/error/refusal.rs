//! The one classifier of servers' errors: did the command run, and is another try worth it?
//!
//! A new error that is worth retrying gets a row in [`Refusal::other_than_redirect`].

use crate::Address;

/// An error that a server gives instead of running a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Moved {
        slot: u16,
        to: Address,
    },
    Ask {
        to: Address,
    },
    /// Some of the keys are on their way to another node.
    TryAgain,
    /// The node is a replica, perhaps since just now.
    Demoted,
    /// The node or its cluster cannot serve for now, which a refresh may explain.
    NotReady,
    /// The node is in order and will serve again shortly.
    Busy,
    NoScript,
    /// Waiting would not help.
    Denied,
}

impl Refusal {
    /// Classifies the error `text` that `from` sent.
    pub(crate) fn parse(text: &[u8], from: &Address) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let text =
            text.strip_prefix("EXECABORT Transaction discarded because of: ").unwrap_or(text);
        let Some((code @ ("MOVED" | "ASK"), rest)) = text.split_once(' ') else {
            return Self::other_than_redirect(text);
        };
        let (slot, endpoint) = rest.split_once(' ')?;
        let slot = slot.parse().ok().filter(|slot| *slot < crate::slot::COUNT)?;
        let (host, port) = endpoint.rsplit_once(':')?;
        let to = from.announcing(host, port.parse().ok()?)?;
        Some(if code == "ASK" { Self::Ask { to } } else { Self::Moved { slot, to } })
    }

    fn other_than_redirect(text: &str) -> Option<Self> {
        let (code, rest) = text.split_once(' ').unwrap_or((text, ""));
        Some(match code {
            "TRYAGAIN" => Self::TryAgain,
            "READONLY" | "REDIRECT" => Self::Demoted,
            "UNBLOCKED" if rest.starts_with("force unblock") => Self::Demoted,
            "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" => Self::NotReady,
            "BUSY" | "NOREPLICAS" => Self::Busy,
            "NOSCRIPT" => Self::NoScript,
            "OOM" | "MISCONF" | "NOAUTH" | "NOPERM" | "CROSSSLOT" | "EXECABORT" => Self::Denied,
            "ERR" if rest.starts_with("Cluster is not yet configured") => Self::NotReady,
            "ERR" if rest.starts_with("unknown command") => Self::Denied,
            "ERR" if rest.starts_with("wrong number of arguments") => Self::Denied,
            _ => return None,
        })
    }

    /// Whether sending the command again within its deadline is worth it.
    pub(crate) fn is_retryable(&self) -> bool {
        *self != Self::Denied
    }
}

/// Whether a server's error is about the moment, and not about the command or the user.
pub(super) fn is_transient(text: &str) -> bool {
    let refusal = Refusal::other_than_redirect(innermost(text));
    refusal.is_some_and(|refusal| refusal.is_retryable() && refusal != Refusal::NoScript)
        || refuses_only_writes(text)
        || is_at_maxclients(text)
        || text.starts_with("ERR Can not execute during LOADING")
}

/// Whether a write that got this error may be sent again. It errs towards yes.
pub(crate) fn may_be_sent_again(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text);
    Refusal::other_than_redirect(&text).is_some_and(|refusal| refusal.is_retryable())
        || ["MOVED ", "ASK ", "NOAUTH", "EXECABORT"].iter().any(|code| text.starts_with(code))
        || is_wrapped_demotion(&text)
}

/// Some servers wrap a script's refused write; Valkey's cluster replicas word it as a key that is
/// not local.
pub(crate) fn is_wrapped_demotion(text: &str) -> bool {
    text.starts_with("ERR ") && (text.contains("-READONLY ") || text.contains("non local key"))
}

/// Whether a transient error may last until somebody sends that server a command.
pub(crate) fn may_need_an_operator(text: &str) -> bool {
    ["MASTERDOWN", "CLUSTERDOWN", "ERR Cluster is not"].iter().any(|start| text.starts_with(start))
}

/// Whether the server refuses writes for now, but still serves reads.
pub(crate) fn refuses_only_writes(text: &str) -> bool {
    is_out_of_memory(text)
        || ["MISCONF ", "NOREPLICAS "].iter().any(|code| innermost(text).starts_with(code))
}

/// Whether the server is at `maxmemory`. Dragonfly has no code for that.
pub(crate) fn is_out_of_memory(text: &str) -> bool {
    innermost(text).starts_with("OOM ") || text.starts_with("ERR") && text.contains("Out of memory")
}

pub(crate) fn is_at_maxclients(text: &str) -> bool {
    text.contains("max number of clients")
}

/// Redis 6.2 and Dragonfly put the error of a script's command inside one of their own.
fn innermost(text: &str) -> &str {
    let wrapped = text.strip_prefix("ERR Error running script");
    wrapped.and_then(|rest| rest.split_once(" -")).map_or(text, |(_, inner)| inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Refusal> {
        Refusal::parse(text.as_bytes(), &Address::tcp("asked.test", 1))
    }

    #[test]
    fn redirects_are_read_in_every_address_form() {
        for (endpoint, host) in [
            ("10.0.0.1:7000", "10.0.0.1"),
            ("::1:7000", "::1"),
            ("[::1]:7000", "::1"),
            ("n0.example.test:7000", "n0.example.test"),
            (":7000", "asked.test"),
            ("?:7000", "asked.test"),
        ] {
            let to = Address::tcp(host, 7000);
            assert_eq!(
                parse(&format!("MOVED 9 {endpoint}")),
                Some(Refusal::Moved { slot: 9, to: to.clone() })
            );
            assert_eq!(parse(&format!("ASK 9 {endpoint}")), Some(Refusal::Ask { to }));
        }
    }

    #[test]
    fn malformed_redirects_and_ordinary_errors_are_no_refusals() {
        for text in [
            "MOVED",
            "MOVED 16384 a:1",
            "MOVED 1 a",
            "ASK 1 a:99999",
            "MOVED 1 a:0",
            "MOVED 1 [:7000",
            "MOVED 1 a\x1b[2J:7000",
            "ASK 1 [::1] near :7000",
            "WRONGTYPE x",
            "BUSYGROUP x",
            "",
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
        assert_eq!(parse("UNBLOCKED client unblocked via CLIENT UNBLOCK"), None);
    }

    #[test]
    fn wrapped_refusals_are_found() {
        assert_eq!(
            parse("EXECABORT Transaction discarded because of: READONLY x"),
            Some(Refusal::Demoted)
        );
    }

    #[test]
    fn a_refused_write_is_recognised_inside_a_script_s_error() {
        let script = "ERR Error running script (call to f_1): @user_script:9: @user_script: 9:";
        for (text, refused) in [
            (format!("{script} -OOM command not allowed when used memory > 'maxmemory'."), true),
            (format!("{script} -MISCONF Errors writing to the AOF file"), true),
            (format!("{script} -ERR Out of memory"), true),
            (format!("{script} Unknown Redis command called from Lua script"), false),
            ("ERR Out of memory".to_owned(), true),
        ] {
            assert_eq!(refuses_only_writes(&text), refused, "{text}");
        }
    }
}
