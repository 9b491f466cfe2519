//! Plain request and reply on a new stream, before a driver takes it over.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::transport::Transport;
use crate::connection::round_trip::RoundTrip;
use crate::error::is_at_maxclients;
use crate::resp::{Args, Output, Scanner, error_in};
use crate::{Credentials, Error, ErrorKind, Limits, Result, resp};

/// Ample for HELLO, INFO and a slot map of 16,384 ranges, however tight the user's own limits are.
const LIMITS: Limits = Limits { string: 1 << 20, reply: 32 << 20, depth: 16 };

pub(super) struct HandshakeStream {
    pub(super) transport: Transport,
    /// The quickest exchange so far.
    pub(super) quickest: Duration,
    round_trip: Arc<RoundTrip>,
}

/// Why an exchange ended early.
pub(super) enum HandshakeError {
    /// The peer closed or kept silent without saying why, as some proxies do on an unknown command.
    Cut(Error),
    Other(Error),
}

impl From<Error> for HandshakeError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<HandshakeError> for Error {
    fn from(failure: HandshakeError) -> Self {
        let (HandshakeError::Cut(error) | HandshakeError::Other(error)) = failure;
        error
    }
}

impl HandshakeStream {
    pub(super) fn new(transport: Transport, round_trip: Arc<RoundTrip>) -> Self {
        Self { transport, quickest: Duration::MAX, round_trip }
    }

    /// AUTH travels alone: Redis 8 does not answer a failed one that is pipelined behind a command.
    pub(super) async fn log_in(&mut self, credentials: &Credentials) -> Result<()> {
        let mut first_refusal = None;
        for command in auth_commands(credentials) {
            let replies = self.exchange(&[command]).await;
            let replies = replies.map_err(|failure| Error::from(failure).with_command("AUTH"))?;
            let Some(error) = replies.iter().find_map(error_in) else { return Ok(()) };
            // Dragonfly's admin port needs no login and says so. Discovery asks it for the client port.
            if error.message().contains("without any password configured for admin port") {
                return Ok(());
            }
            first_refusal.get_or_insert(error);
        }
        first_refusal.map_or(Ok(()), |error| Err(refusal(error, ErrorKind::Auth, "AUTH")))
    }

    /// One reply for each command, errors included, with nothing left unread.
    pub(super) async fn exchange(
        &mut self,
        commands: &[Args],
    ) -> Result<Vec<Bytes>, HandshakeError> {
        let started = Instant::now();
        let mut output = Output::default();
        commands.iter().for_each(|command| output.push(command));
        // A server that turns us away says why and closes, so its words outrank a failed write.
        let _ = self.transport.write_all_buf(&mut output).await;
        let _ = self.transport.flush().await;

        let mut scanner = Scanner::new(LIMITS);
        let mut input = BytesMut::with_capacity(4096);
        let mut replies = Vec::new();
        while replies.len() < commands.len() || !input.is_empty() {
            if let Some(len) = scanner.scan(&input).map_err(not_resp)? {
                let frame = input.split_to(len).freeze();
                error_in(&frame).and_then(turned_away).map_or(Ok(()), Err)?;
                replies.extend((!resp::is_push(&frame)).then_some(frame));
                continue;
            }
            match self.transport.read_buf(&mut input).await {
                Ok(0) => return Err(self.lost(io::ErrorKind::UnexpectedEof.into())),
                Ok(_) => {}
                Err(cause) => return Err(self.lost(cause)),
            }
        }
        if replies.len() > commands.len() {
            let message = "the server sent more replies than it was sent commands";
            return Err(Error::new(ErrorKind::Protocol, message).into());
        }
        self.quickest = self.quickest.min(started.elapsed());
        self.round_trip.record(started.elapsed());
        Ok(replies)
    }

    fn lost(&self, cause: io::Error) -> HandshakeError {
        #[cfg(feature = "tls")]
        if let Some((kind, message)) = super::tls::refusal(&cause) {
            return HandshakeError::Other(Error::new(kind, message).with_source(cause));
        }
        let never_answered = self.quickest == Duration::MAX;
        let message =
            if never_answered && self.transport.tcp().is_some() && !self.transport.is_tls() {
                "the server closed the connection unanswered (if it expects TLS, use rediss://)"
            } else {
                "the server closed the connection during the handshake"
            };
        HandshakeError::Cut(Error::new(ErrorKind::Connection, message).with_source(cause))
    }
}

/// The AUTH commands to try, in order.
pub(crate) fn auth_commands(credentials: &Credentials) -> Vec<Args> {
    match (credentials.username.as_deref(), credentials.password.as_deref()) {
        (Some(user), Some(password)) => vec![Args::of(["AUTH", user, password])],
        (None, Some(password)) => vec![Args::of(["AUTH", password])],
        // In `redis://word@host`, redis-cli takes the word for a password and others for a user.
        (Some(word), None) => vec![Args::of(["AUTH", word]), Args::of(["AUTH", word, ""])],
        (None, None) => Vec::new(),
    }
}

/// A server's reason for refusing `command`, as `kind` unless it will pass.
pub(super) fn refusal(error: Error, kind: ErrorKind, command: &str) -> Error {
    let kind = if error.is_transient() { ErrorKind::Connection } else { kind };
    error.with_kind(kind).with_command(command)
}

/// The error, if it is one that a server sends unprompted before it closes.
fn turned_away(error: Error) -> Option<Error> {
    let kind = match error.code() {
        _ if is_at_maxclients(error.message()) => ErrorKind::Connection,
        Some("DENIED") => ErrorKind::Auth,
        // Dragonfly, spoken to in clear on its TLS port.
        _ if error.message().contains("Bad TLS header") => ErrorKind::Config,
        _ => return None,
    };
    Some(error.with_kind(kind))
}

fn not_resp(cause: Error) -> Error {
    let message = "the server does not speak RESP; check the port, and whether it expects TLS";
    Error::new(ErrorKind::Protocol, message).with_source(cause)
}
