//! The span of one call, named as OpenTelemetry's conventions for database clients have it.

use tracing::Span;
use tracing::field::Empty;

use crate::{Address, Error};

/// Ends when it is dropped, so a cancelled call has a span too.
pub(crate) struct CallSpan(Span);

impl CallSpan {
    pub(crate) fn none() -> Self {
        Self(Span::none())
    }

    pub(crate) fn new(operation: &str, commands: usize, database: u32) -> Self {
        Self(tracing::info_span!(
            "redis",
            otel.name = operation,
            otel.kind = "client",
            otel.status_code = Empty,
            db.system.name = "redis",
            db.namespace = %database,
            db.operation.name = operation,
            db.operation.batch.size = (commands > 1).then_some(commands as i64),
            db.response.status_code = Empty,
            "error.type" = Empty,
            server.address = Empty,
            server.port = Empty,
        ))
    }

    /// Names the node that was asked last.
    #[inline]
    pub(crate) fn reached(&self, node: &Address) {
        if !self.0.is_disabled() {
            match node.host() {
                Some(host) => self.0.record("server.address", host),
                None => self.0.record("server.address", node.to_string()),
            };
            self.0.record("server.port", node.port().map(i64::from));
        }
    }

    pub(crate) fn failed(&self, error: &Error) {
        if !self.0.is_disabled() {
            self.0.record("otel.status_code", "ERROR");
            self.0.record("db.response.status_code", error.code());
            self.0.record(
                "error.type",
                error.code().map_or_else(|| format!("{:?}", error.kind()), str::to_owned),
            );
        }
    }
}
