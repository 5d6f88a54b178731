//! Spans, measurements and events. They observe a run and never steer it, and cost nearly nothing with no subscriber.

mod content;
mod spans;
mod telemetry;

use std::sync::OnceLock;
use std::time::Duration;

use tracing::Span;

pub(crate) use content::{record_reply, record_request, record_text};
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
    fn headers(&self, span: &Span, set: &mut dyn FnMut(&str, String));

    /// Makes a span that has not been entered a child of the one that this W3C header names.
    fn continue_trace(&self, span: &Span, traceparent: &str);

    /// The bytes to which prompts and answers are cut, if they are recorded at all.
    fn content_bytes(&self) -> Option<usize>;

    /// Takes one measurement.
    fn measure(&self, measurement: &Measurement<'_>);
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
    /// One edge taken.
    Handoff {
        from: &'a str,
        to: &'a str,
        chosen_by: &'static str,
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

/// Sets the observer of the process. Only the first call has any effect.
pub fn observe_with(observer: impl Observer) {
    let _ = OBSERVER.set(Box::new(observer));
}

/// Gives the headers that continue the current span's trace.
pub fn trace_headers(mut set: impl FnMut(&str, String)) {
    if let Some(observer) = OBSERVER.get() {
        observer.headers(&Span::current(), &mut set);
    }
}

/// The W3C header that continues a span's trace.
pub fn traceparent(span: &Span) -> Option<String> {
    let mut found = None;
    OBSERVER.get()?.headers(span, &mut |name, value| {
        found = found.take().or((name == "traceparent").then_some(value))
    });
    found
}

/// Makes a span that has not been entered a child of the one that this W3C header names.
pub fn continue_trace(span: &Span, traceparent: &str) {
    OBSERVER
        .get()
        .inspect(|observer| observer.continue_trace(span, traceparent));
}

pub(crate) fn trace_id(span: &Span) -> Option<String> {
    OBSERVER.get()?.trace_id(span)
}

/// Calls `take` only if someone is measuring.
pub(crate) fn measure(take: impl FnOnce(&dyn Fn(Measurement<'_>))) {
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
