//! Reads a server's error: did the command run, and is another try worth it?

use crate::{Address, command::Flags};

/// Refusals that a module's command can also meet after it has begun.
const MIDWAY: [&str; 4] = ["UNBLOCKED", "OOM", "NOPERM", "MISCONF"];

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
        let (code, rest) = text.split_once(' ').unwrap_or((text, ""));
        Some(match code {
            "MOVED" | "ASK" => {
                let (slot, endpoint) = rest.split_once(' ')?;
                let slot = slot.parse().ok().filter(|slot| *slot < crate::slot::COUNT)?;
                let (host, port) = endpoint.rsplit_once(':')?;
                let to = from.announcing(host, port.parse().ok()?)?;
                if code == "ASK" { Self::Ask { to } } else { Self::Moved { slot, to } }
            }
            "TRYAGAIN" => Self::TryAgain,
            "READONLY" | "REDIRECT" => Self::Demoted,
            "UNBLOCKED" if rest.starts_with("force unblock") => Self::Demoted,
            "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" => Self::NotReady,
            "BUSY" | "NOREPLICAS" => Self::Busy,
            "NOSCRIPT" => Self::NoScript,
            "OOM" | "MISCONF" | "NOAUTH" | "NOPERM" | "CROSSSLOT" | "EXECABORT" => Self::Denied,
            "ERR" if rest.starts_with("Cluster is not yet configured") => Self::NotReady,
            "ERR"
                if ["unknown command", "wrong number of arguments"]
                    .iter()
                    .any(|start| rest.starts_with(start)) =>
            {
                Self::Denied
            }
            _ => return None,
        })
    }

    /// Like [`parse`](Self::parse), for the reply to a command with these `flags`.
    pub(crate) fn of(flags: Flags, text: &[u8], from: &Address) -> Option<Self> {
        let says = |words: &str| memchr::memmem::find(text, words.as_bytes()).is_some();
        let is_module_write = flags.contains(Flags::UNKNOWN | Flags::WRITE);
        match Self::parse(text, from) {
            // A module may block after it has written, or pass on the error of a command that it called.
            _ if is_module_write && MIDWAY.iter().any(|code| text.starts_with(code.as_bytes())) => {
                None
            }
            // Some servers wrap a script's refused write; Valkey's cluster replicas word it as a
            // key that is not local.
            None if flags.contains(Flags::SCRIPT) && text.starts_with(b"ERR ") => {
                (says("-READONLY ") || says("non local key")).then_some(Self::Demoted)
            }
            refusal => refusal,
        }
    }

    /// Whether the command may succeed if it is sent again.
    pub(crate) fn is_passing(&self) -> bool {
        *self != Self::Denied
    }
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
        let wrapped = b"ERR Error running script (f): @user_script:2: -READONLY x";
        let of = |flags| Refusal::of(flags, wrapped, &Address::tcp("asked.test", 1));
        assert_eq!([Flags::SCRIPT, Flags::WRITE].map(of), [Some(Refusal::Demoted), None]);
    }
}
