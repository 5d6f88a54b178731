//! Spans, measurements and events. They observe a run and never steer it, and cost nearly nothing with no subscriber.

mod content;
mod spans;
mod telemetry;

use std::sync::OnceLock;
use std::time::Duration;

use tracing::Span;

pub(crate) use content::{
    latest_words, record_input, record_output, record_reply, record_request, record_text,
};
pub use spans::USER_LABEL;
pub(crate) use spans::*;
pub(crate) use telemetry::Telemetry;

use crate::base::amount::Totals;
use crate::base::stop::Stop;
use crate::base::usage::Usage;

static OBSERVER: OnceLock<Box<dyn Observer>> = OnceLock::new();

/// What `tracing` alone cannot do: trace ids, trace headers, metrics, and the switch for content.
pub trait Observer: Send + Sync + 'static {
    /// The id of the trace that a span is in, if it is recorded.
    fn trace_id(&self, span: &Span) -> Option<String>;

    /// Gives the headers that continue a span's trace in another service.
    fn headers(&self, span: &Span, to: Recipient, set: &mut dyn FnMut(&str, String));

    /// Makes a span that has not been entered a child of the one that these headers name, with their baggage.
    fn continue_trace(&self, span: &Span, headers: &TraceHeaders);

    /// The bytes to which prompts and answers are cut, if they are recorded at all.
    fn content_bytes(&self) -> Option<usize>;

    /// Takes one measurement.
    fn measure(&self, measurement: &Measurement<'_>);
}

/// Whom a trace's headers go to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Recipient {
    /// An MCP server or a remote agent, which is part of the application.
    Peer,
    /// A provider or an API, which is as a rule another company.
    Outsider,
}

/// The W3C headers with which a caller's trace goes on here.
#[derive(Debug, Clone, Default)]
pub struct TraceHeaders {
    /// `traceparent`.
    pub parent: Option<String>,
    /// `tracestate`.
    pub state: Option<String>,
    /// `baggage`.
    pub baggage: Option<String>,
}

impl TraceHeaders {
    /// Those that `header` finds by name.
    pub fn read<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        Self {
            parent: header("traceparent").map(String::from),
            state: header("tracestate").map(String::from),
            baggage: header("baggage").map(String::from),
        }
    }

    /// Makes a span that has not been entered a child of the one that they name.
    pub fn continue_in(&self, span: &Span) {
        if let Some(observer) = OBSERVER.get() {
            observer.continue_trace(span, self);
        }
    }
}

/// Something to count or to time. Every name in one comes from the topology, so there are only so many.
#[derive(Debug)]
#[allow(missing_docs, reason = "the variants' docs cover their fields")]
pub enum Measurement<'a> {
    /// One attempt at a model call.
    Call {
        agent: &'a str,
        provider: &'a str,
        model: &'a str,
        time: Duration,
        first_text: Option<Duration>,
        usage: &'a Usage,
        error: Option<&'static str>,
    },
    /// One visit of an agent, or with `operation` set to `invoke_workflow`, one run.
    Agent {
        operation: &'static str,
        name: &'a str,
        time: Duration,
        error: Option<&'static str>,
    },
    /// One tool call.
    Tool {
        name: &'a str,
        time: Duration,
        error: Option<&'static str>,
    },
    /// One HTTP request that was served. `route` is nothing if there is no such.
    Http {
        method: &'a str,
        route: Option<&'a str>,
        status: u16,
        time: Duration,
    },
    /// One MCP request that was served.
    McpServed(McpRequest<'a>),
    /// One that was sent to a server.
    McpSent(McpRequest<'a>),
    /// One edge taken.
    Handoff {
        from: &'a str,
        to: &'a str,
        chosen_by: &'static str,
    },
    /// One request to a learned router.
    Ruling {
        agent: &'a str,
        ruling: &'static str,
    },
    /// One run that ended without an answer.
    Stop(&'a Stop),
    /// A pool's balance after a call, and which of cost, tokens, calls and time it caps. Keyed balances are left out, since there is no bound on keys.
    Pool {
        name: &'a str,
        spent: Totals,
        left: Totals,
        capped: [bool; 4],
    },
}

/// An MCP request that has ended.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct McpRequest<'a> {
    pub method: &'static str,
    pub tool: Option<&'a str>,
    pub time: Duration,
    pub error: Option<&'static str>,
}

/// Sets the observer of the process. Only the first call has any effect.
pub fn observe_with(observer: impl Observer) {
    let _ = OBSERVER.set(Box::new(observer));
}

/// Gives the headers that continue the current span's trace.
pub fn trace_headers(to: Recipient, mut set: impl FnMut(&str, String)) {
    if let Some(observer) = OBSERVER.get() {
        observer.headers(&Span::current(), to, &mut set);
    }
}

/// The W3C header that continues a span's trace.
pub fn traceparent(span: &Span) -> Option<String> {
    let mut found = None;
    OBSERVER
        .get()?
        .headers(span, Recipient::Outsider, &mut |name, value| {
            found = found.take().or((name == "traceparent").then_some(value))
        });
    found
}

pub(crate) fn trace_id(span: &Span) -> Option<String> {
    OBSERVER.get()?.trace_id(span)
}

/// Calls `take` only if someone is measuring.
pub fn measure(take: impl FnOnce(&dyn Fn(Measurement<'_>))) {
    if let Some(observer) = OBSERVER.get() {
        take(&|measurement| observer.measure(&measurement));
    }
}

fn content_bytes(span: &Span) -> Option<usize> {
    OBSERVER
        .get()
        .filter(|_| !span.is_disabled())?
        .content_bytes()
}
