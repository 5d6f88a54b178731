//! A server's span and a measurement for each MCP request.

use std::time::Instant;

use handoff_runtime::internal::server::{TraceHeaders, traceparent};
use handoff_runtime::internal::shared::{McpRequest, Measurement, TARGET, measure};
use tracing::field::Empty;
use tracing::{Span, info_span};

/// Dropping it ends the span.
pub(super) struct Served {
    span: Span,
    method: &'static str,
    tool: Option<String>,
    started: Instant,
    pub error: Option<&'static str>,
}

impl Served {
    /// It goes on from `trace`, which it leaves as that of its own children.
    pub(super) fn of(method: &'static str, tool: Option<String>, trace: &mut TraceHeaders) -> Self {
        let span = info_span!(
            target: TARGET, "mcp",
            otel.name = tool.as_ref().map_or(method.into(), |tool| format!("{method} {tool}")),
            otel.kind = "server",
            otel.status_code = Empty,
            mcp.method.name = method,
            gen_ai.operation.name = tool.as_ref().map(|_| "execute_tool"),
            gen_ai.tool.name = tool.as_deref(),
            "error.type" = Empty,
        );
        trace.continue_in(&span);
        if let Some(own) = traceparent(&span) {
            trace.parent = Some(own);
        }
        Self {
            span,
            method,
            tool,
            started: Instant::now(),
            error: None,
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some(error) = self.error {
            self.span.record("otel.status_code", "error");
            self.span.record("error.type", error);
        }
        measure(|take| {
            take(Measurement::McpServed(McpRequest {
                method: self.method,
                tool: self.tool.as_deref(),
                time: self.started.elapsed(),
                error: self.error,
            }));
        });
    }
}
