//! The one error type. Nothing that it holds or prints is a key, a value or a secret.

mod redact;
mod refusal;

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

pub(crate) use self::refusal::{
    Refusal, is_at_maxclients, is_out_of_memory, is_wrapped_demotion, may_be_sent_again,
    may_need_an_operator, refuses_only_writes,
};
use crate::address::Address;

/// The result of a call to keyway.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, and whether its command ran. It is one pointer wide and cheap to clone.
///
/// ```
/// use keyway::{Error, ErrorKind, Outcome};
///
/// fn worth_repeating(error: &Error) -> bool {
///     error.is_transient() && error.outcome() == Outcome::NotApplied
/// }
/// assert!(!worth_repeating(&Error::new(ErrorKind::Usage, "an order needs an id")));
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    outcome: Outcome,
    message: Cow<'static, str>,
    /// How much of `message` is the server's code; 0 if there is none.
    code_len: usize,
    command: Option<Box<str>>,
    node: Option<Address>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

/// The class of an [`Error`].
///
/// ```
/// use keyway::{Config, ErrorKind};
///
/// let error = "redis://127.0.0.1?timeout=soon".parse::<Config>().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Config);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The URL or the settings are wrong.
    Config,
    /// The call cannot be made as it was written.
    Usage,
    /// A connection could not be opened, or was lost.
    Connection,
    /// The deadline passed.
    Timeout,
    /// No node is able to take the command.
    Unavailable,
    /// The server refused the credentials, or the user lacks a permission.
    Auth,
    /// The server answered with an error; [`Error::code`] says which.
    Server,
    /// The server sent something that is not RESP, or is past the [`Limits`](crate::Limits).
    Protocol,
    /// A reply does not fit the type asked for, or an argument cannot be encoded.
    Conversion,
    /// Keys that must share a cluster slot do not.
    CrossSlot,
    /// The cluster kept redirecting the command.
    Redirect,
    /// A watched key changed before the transaction ran.
    Conflict,
    /// The server or the topology lacks the feature.
    Unsupported,
    /// The client has been closed.
    Closed,
}

/// What became of the command behind an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It has changed nothing and never will, so it is safe to send again.
    NotApplied,
    /// It ran, and the failure came afterwards.
    Applied,
    /// It may have run, in whole or in part, or may still run.
    Unknown,
}

impl Error {
    /// An error whose outcome is [`Outcome::NotApplied`]. Keep keys and values out of `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Inner {
            kind,
            outcome: Outcome::NotApplied,
            message: message.into(),
            code_len: 0,
            command: None,
            node: None,
            source: None,
        }))
    }

    /// The error for a reply that does not fit a type. Describe what came; do not quote it.
    ///
    /// Its outcome is [`Outcome::Applied`], because there was a reply.
    #[cold]
    pub fn mismatch(expected: impl fmt::Display, came: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conversion, format!("expected {expected}, got {came}"))
            .with_outcome(Outcome::Applied)
    }

    /// The error for an error reply, given without its marker and CRLF.
    #[cold]
    pub(crate) fn from_server(text: &[u8]) -> Self {
        let message = redact::server_message(text);
        let code = message.split(' ').next().filter(|word| is_code(word)).unwrap_or_default();
        let kind = match code {
            "NOAUTH" | "WRONGPASS" | "NOPERM" => ErrorKind::Auth,
            "CROSSSLOT" => ErrorKind::CrossSlot,
            _ => ErrorKind::Server,
        };
        let code_len = code.len();
        Self::new(kind, message).edit(|inner| inner.code_len = code_len)
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The word that opens a server's error, such as `WRONGTYPE` or `ERR`.
    pub fn code(&self) -> Option<&str> {
        Some(&self.0.message[..self.0.code_len]).filter(|code| !code.is_empty())
    }

    /// What went wrong, without the command and the node.
    ///
    /// For a server's error this is its text, code included, with the arguments that it echoes
    /// replaced by `<redacted>`.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the command that failed.
    pub fn command(&self) -> Option<&str> {
        self.0.command.as_deref()
    }

    /// The node that the failure concerns.
    pub fn node(&self) -> Option<&Address> {
        self.0.node.as_ref()
    }

    /// Whether the command ran.
    pub fn outcome(&self) -> Outcome {
        self.0.outcome
    }

    /// Whether the failure is about the state of the servers or the network, so that the same call
    /// may succeed later: a timeout, a lost connection, a failover, or a server that is loading, busy
    /// or full.
    ///
    /// It does not say that a write is safe to repeat. [`outcome`](Self::outcome) does.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Connection, Redirect, Timeout, Unavailable};
        matches!(self.kind(), Connection | Redirect | Timeout | Unavailable)
            || (self.code().is_some() && refusal::is_transient(self.message()))
    }

    /// Whether only other settings or credentials could help.
    pub(crate) fn is_misconfiguration(&self) -> bool {
        matches!(self.kind(), ErrorKind::Auth | ErrorKind::Config)
    }

    /// The error that led to this one, such as an [`io::Error`](std::io::Error).
    ///
    /// Its text is part of this error's own, so [`source`](StdError::source) passes over it and a
    /// printed chain shows it once.
    pub fn cause(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.source.as_deref()
    }

    /// Records the error that led to this one, which [`cause`](Self::cause) then returns.
    #[must_use]
    pub fn with_source(self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.edit(|inner| inner.source = Some(Arc::new(source)))
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|inner| inner.kind = kind)
    }

    pub(crate) fn with_command(self, command: &str) -> Self {
        self.edit(|inner| inner.command = Some(command.into()))
    }

    pub(crate) fn with_node(self, node: &Address) -> Self {
        self.edit(|inner| inner.node = Some(node.clone()))
    }

    pub(crate) fn with_outcome(self, outcome: Outcome) -> Self {
        self.edit(|inner| inner.outcome = outcome)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    /// Marks an error from reading a reply: the command ran, whoever's conversion failed.
    #[cold]
    pub(crate) fn in_reply_to(self, command: &str) -> Self {
        self.with_command(command).with_outcome(Outcome::Applied)
    }

    /// The message and its cause, without the command and the node.
    pub(crate) fn reason(&self) -> String {
        match &self.0.source {
            Some(source) => format!("{}: {source}", self.0.message),
            None => self.0.message.to_string(),
        }
    }

    fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

fn is_code(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_uppercase())
        && word.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-'))
}

/// One line that stands alone in a log, so it includes the source's text.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { command, node, outcome, .. } = &*self.0;
        f.write_str(&self.reason())?;
        match (command, node) {
            (Some(command), Some(node)) => write!(f, " ({command} on {node})")?,
            (Some(command), None) => write!(f, " ({command})")?,
            (None, Some(node)) => write!(f, " (on {node})")?,
            (None, None) => {}
        }
        if *outcome == Outcome::Unknown {
            f.write_str("; outcome unknown: the command may have run")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { kind, message, command, node, source, outcome, .. } = &*self.0;
        let mut fields = f.debug_struct("Error");
        fields.field("kind", kind).field("message", message);
        if let Some(command) = command {
            fields.field("command", command);
        }
        if let Some(node) = node {
            fields.field("node", &format_args!("{node}"));
        }
        // A source's Debug may dump the data it failed on, as `FromUtf8Error`'s does.
        if let Some(source) = source {
            fields.field("source", &format_args!("{source}"));
        }
        fields.field("outcome", outcome).finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref()?.source()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_names_cause_command_node_and_an_unknown_outcome() {
        let lost = Error::new(ErrorKind::Connection, "connection lost")
            .with_source(std::io::Error::other("reset by peer"));
        let placed = lost.clone().with_command("INCR").with_node(&Address::tcp("db", 6379));
        assert_eq!(
            placed.with_outcome(Outcome::Unknown).to_string(),
            "connection lost: reset by peer (INCR on db:6379); \
             outcome unknown: the command may have run"
        );
        assert_eq!(lost.to_string(), "connection lost: reset by peer");
        assert!(lost.cause().unwrap().is::<std::io::Error>());
        assert_eq!(size_of::<Result<()>>(), size_of::<usize>());
    }

    #[test]
    fn a_server_error_has_a_code_and_a_kind() {
        for (text, code, kind) in [
            ("WRONGTYPE Operation against a key", Some("WRONGTYPE"), ErrorKind::Server),
            ("NOAUTH Authentication required.", Some("NOAUTH"), ErrorKind::Auth),
            ("CROSSSLOT Keys in request", Some("CROSSSLOT"), ErrorKind::CrossSlot),
            ("LOADING", Some("LOADING"), ErrorKind::Server),
            ("Unknown index name", None, ErrorKind::Server),
            ("", None, ErrorKind::Server),
        ] {
            let error = Error::from_server(text.as_bytes());
            assert_eq!((error.code(), error.kind(), error.message()), (code, kind, text));
        }
    }

    #[test]
    fn a_printed_chain_shows_each_cause_once() {
        #[derive(Debug, thiserror::Error)]
        #[error("no token")]
        struct Provider(#[source] std::io::Error);

        let inner = Error::new(ErrorKind::Auth, "login failed")
            .with_source(Provider(std::io::Error::other("disk full")));
        let error = Error::new(ErrorKind::Connection, "no seed answered").with_source(inner);
        let chain = std::iter::successors(Some(&error as &dyn StdError), |&link| link.source());
        let texts: Vec<_> = chain.map(ToString::to_string).collect();
        assert_eq!(texts, ["no seed answered: login failed: no token", "disk full"]);
    }

    #[test]
    fn an_error_is_transient_only_if_it_is_about_the_moment() {
        let transient = |text: &str| Error::from_server(text.as_bytes()).is_transient();
        for text in [
            "LOADING Redis is loading the dataset in memory",
            "READONLY You can't write against a read only replica.",
            "OOM command not allowed when used memory > 'maxmemory'.",
            "ERR max number of clients reached",
            "ERR Error running script (call to f_1): @user_script:1: -BUSY x",
        ] {
            assert!(transient(text), "{text}");
        }
        for text in ["WRONGTYPE x", "NOPERM x", "NOSCRIPT x", "BUSYGROUP x", "MOVED 1 a:1", "ERR x"]
        {
            assert!(!transient(text), "{text}");
        }
        assert!(Error::new(ErrorKind::Timeout, "late").is_transient());
        assert!(!Error::closed().is_transient());
    }
}
