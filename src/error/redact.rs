//! Takes echoed arguments out of a server's error text and leaves its reason.
//!
//! Quoted text is hidden unless it is known to be a name, so a message that is not listed here errs
//! on the side of hiding. An argument may itself hold quotes, so the hidden part runs from the first
//! quote to the last.

const HIDDEN: &str = "<redacted>";

/// Longer messages are cut, after they are redacted.
const MAX_LEN: usize = 2048;

/// The codes of fixed texts, whose quotes hold advice.
const FIXED: [&str; 2] = ["DENIED ", "MISCONF "];

/// What stands before and after the quoted name of a command, a setting or a script's variable.
const AROUND_NAME: [(&str, &str); 8] = [
    ("unknown command ", ""),
    ("arguments for ", " command"),
    ("expire time in ", " command"),
    ("to run the ", " command"),
    ("can't execute ", ": only"),
    ("related to argument ", ")"),
    ("global variable ", ""),
    ("attempt to call global ", ""),
];

/// Reasons that stand between two quoted arguments.
const BETWEEN: [&str; 5] = [
    "' or consumer group '",
    "' for key name '",
    "' for CONFIG SET '",
    "' for SENTINEL SET '",
    "' to SENTINEL CONFIG SET '",
];

/// After one of these, a message holds arguments without quotes, or cut short of their last quote.
const BEFORE_ECHO: [&str; 20] = [
    "with args beginning with: ",
    "unsupported option ",
    "unknown option given: ",
    "unknown argument ",
    " argument: ",
    " option: ",
    " parameter: ",
    " filter: ",
    " specified: ",
    " given: ",
    " key: ",
    " near ",
    " near: ",
    " around ",
    "latitude pair ",
    "unknown direction ",
    "unknown node ",
    "know about node ",
    "invalid node name: ",
    "invalid value (",
];

/// The text of an error reply, on one line and fit for a log.
pub(super) fn server_message(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let is_fixed = FIXED.iter().any(|code| text.starts_with(code));
    let mut message = if is_fixed { text.into_owned() } else { redact(&text) };
    if message.len() > MAX_LEN {
        let end = (0..=MAX_LEN).rfind(|&at| message.is_char_boundary(at)).unwrap_or(0);
        message.replace_range(end.., "...");
    }
    message.replace(char::is_control, " ")
}

fn redact(mut rest: &str) -> String {
    let mut out = String::new();
    loop {
        let (plain, quoted) = rest.split_at(quotes(rest).next().unwrap_or(rest.len()));
        let lower = plain.to_ascii_lowercase();
        let echoes = BEFORE_ECHO.iter().filter_map(|lead| Some(lower.find(lead)? + lead.len()));
        if let Some(echo) = echoes.min().filter(|&echo| echo < rest.len()) {
            return out + &plain[..echo] + HIDDEN;
        }
        out += plain;
        if quoted.is_empty() {
            return out;
        }
        if let Some(len) = name_len(&lower, quoted) {
            out += &quoted[..len];
            rest = &quoted[len..];
            continue;
        }
        let Some(last) = quotes(quoted).skip(1).last() else { return out + HIDDEN };
        let (arguments, tail) = quoted.split_at(last + 1);
        // The list that follows an unknown command may be cut anywhere.
        let tail = if lower.ends_with("unknown command ") { "" } else { tail };
        out += HIDDEN;
        if let Some(reason) = BETWEEN.iter().find(|reason| arguments.contains(**reason)) {
            out = out + reason.trim_matches('\'') + HIDDEN;
        }
        rest = tail;
    }
}

/// Where the quotation marks are. An apostrophe within a word is not one.
fn quotes(text: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    let is_letter = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphabetic);
    memchr::memchr3_iter(b'\'', b'`', b'"', bytes)
        .filter(move |&at| !(at > 0 && is_letter(at - 1) && is_letter(at + 1)))
}

/// The length of the name, with its quotes, that `quoted` starts with.
fn name_len(before: &str, quoted: &str) -> Option<usize> {
    let (mark, inside) = quoted.split_at(1);
    let after =
        inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "._-|".contains(c));
    let after = after.strip_prefix(mark)?;
    let fits = |(lead, trail): &(&str, &str)| before.ends_with(lead) && after.starts_with(trail);
    AROUND_NAME.iter().any(fits).then_some(quoted.len() - after.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each message with `{}` for an echoed argument, and what is left of it with `{}` for the gap.
    const ECHOES: [(&str, &str); 13] = [
        (
            "ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' '{}' ",
            "ERR unknown command 'HELLO', with args beginning with: {}",
        ),
        (
            "ERR unknown command `json.set`, with args beginning with: `{}",
            "ERR unknown command `json.set`, with args beginning with: {}",
        ),
        ("ERR unknown command 'AUTH {}', with args beginning with: '{}", "ERR unknown command {}"),
        (
            "ERR unknown subcommand '{}'. Try CLIENT HELP.",
            "ERR unknown subcommand {}. Try CLIENT HELP.",
        ),
        (
            "ERR Unknown subcommand or wrong number of arguments for '{}'. Try ACL HELP.",
            "ERR Unknown subcommand or wrong number of arguments for {}. Try ACL HELP.",
        ),
        (
            "NOPERM User app has no permissions to access the '{}' key",
            "NOPERM User app has no permissions to access the {} key",
        ),
        (
            "NOGROUP No such key '{}' or consumer group '{}' in XREADGROUP with GROUP option",
            "NOGROUP No such key {} or consumer group {} in XREADGROUP with GROUP option",
        ),
        (
            "ERR Error in ACL SETUSER modifier '<{}': The password doesn't exist",
            "ERR Error in ACL SETUSER modifier {}: The password doesn't exist",
        ),
        (
            "ERR Invalid argument '{}' for CONFIG SET 'port' - out of range",
            "ERR Invalid argument {} for CONFIG SET {} - out of range",
        ),
        ("ERR Unsupported option {}", "ERR Unsupported option {}"),
        ("ERR invalid longitude,latitude pair {}", "ERR invalid longitude,latitude pair {}"),
        ("Syntax error at offset 3 near {}", "Syntax error at offset 3 near {}"),
        (
            "ERR script tried accessing undeclared key, key: {}",
            "ERR script tried accessing undeclared key, key: {}",
        ),
    ];

    #[test]
    fn echoed_arguments_go_and_the_reason_stays() {
        for argument in ["hunter2", "it's", "a' b", "x\" near `y", "é' command", "two\nlines"] {
            for (sent, left) in ECHOES {
                let message = server_message(sent.replace("{}", argument).as_bytes());
                assert_eq!(message, left.replace("{}", HIDDEN), "{argument}");
            }
        }
    }

    #[test]
    fn messages_that_echo_nothing_stay_whole() {
        for text in [
            "ERR wrong number of arguments for 'client|setname' command",
            "NOPERM User app has no permissions to run the 'get' command",
            "READONLY You can't write against a read only replica.",
            "CROSSSLOT Keys in request don't hash to the same slot",
            "ERR CONFIG SET failed (possibly related to argument 'maxmemory') - bad memory value",
            "ERR user_script:1: Script attempted to access nonexistent global variable 'n'",
            "DENIED Redis is running in protected mode. Send 'CONFIG SET protected-mode no'",
            "MOVED 3999 ::1:6381",
        ] {
            assert_eq!(server_message(text.as_bytes()), text);
        }
    }

    #[test]
    fn a_message_is_one_short_line() {
        assert_eq!(server_message(b"ERR a\r\nb\x1b\xff"), "ERR a  b \u{fffd}");
        assert!(server_message("é".repeat(MAX_LEN).as_bytes()).len() <= MAX_LEN + 3);
    }
}
