//! The span of one call, named as OpenTelemetry's conventions for database clients have it.

use tracing::Span;
use tracing::field::Empty;

use crate::{Address, Error};

/// Ends when it is dropped, so a cancelled call has a span too. The default is no span. It is boxed
/// because every call's future has room for one.
#[derive(Default)]
pub(crate) struct CallSpan(Option<Box<Span>>);

impl CallSpan {
    pub(crate) fn new(operation: &str, commands: usize, database: u32) -> Self {
        let span = tracing::info_span!(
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
        );
        Self((!span.is_disabled()).then(|| Box::new(span)))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.is_some()
    }

    /// Names the node that was asked last.
    #[inline]
    pub(crate) fn reached(&self, node: &Address) {
        if let Some(span) = &self.0 {
            match node.host() {
                Some(host) => span.record("server.address", host),
                None => span.record("server.address", node.to_string()),
            };
            span.record("server.port", node.port().map(i64::from));
        }
    }

    pub(crate) fn failed(&self, error: &Error) {
        if let Some(span) = &self.0 {
            span.record("otel.status_code", "ERROR");
            span.record("db.response.status_code", error.code());
            span.record(
                "error.type",
                error.code().map_or_else(|| format!("{:?}", error.kind()), str::to_owned),
            );
        }
    }
}
