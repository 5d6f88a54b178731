//! The bridge from the runtime's spans and measurements to OpenTelemetry.

use std::collections::HashMap;

use handoff_runtime::internal::telemetry::{Measurement, Observer, observe_with};
use opentelemetry::metrics::Meter;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::propagation::{BaggagePropagator, TraceContextPropagator};
use tracing::level_filters::LevelFilter;
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use crate::metrics::Instruments;
use crate::{SCOPE, settings};

/// Their spans and events are of the export itself, or would drown a run's.
const PLUMBING: [&str; 10] = [
    "opentelemetry",
    "sqlx",
    "temporalio",
    "rmcp",
    "a2a",
    "hyper",
    "h2",
    "reqwest",
    "tonic",
    "tower",
];

/// Exports Handoff's spans and the application's own, from `INFO` up, whatever `RUST_LOG` says.
pub(crate) fn span_layer<S, P>(provider: &P) -> impl Layer<S> + Send + Sync + use<S, P>
where
    S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    P: TracerProvider<Tracer: Tracer<Span: Send + Sync> + Send + Sync + 'static>,
{
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer(SCOPE))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(
            Targets::new()
                .with_default(LevelFilter::INFO)
                .with_targets(PLUMBING.map(|target| (target, LevelFilter::OFF))),
        )
}

pub(crate) fn install(meter: Option<Meter>) {
    let propagators =
        settings::propagators().into_iter().filter_map(|name| -> Option<Box<dyn TextMapPropagator + Send + Sync>> {
            match name.as_str() {
                "tracecontext" => return Some(Box::new(TraceContextPropagator::new())),
                "baggage" => return Some(Box::new(BaggagePropagator::new())),
                "none" => {}
                other => settings::warn(&format!(
                    "OTEL_PROPAGATORS names `{other}`, and only `tracecontext` and `baggage` are supported"
                )),
            }
            None
        });
    observe_with(Bridge {
        propagators: propagators.collect(),
        content_bytes: settings::content_bytes(),
        instruments: meter.as_ref().map(Instruments::new),
    });
}

struct Bridge {
    propagators: Vec<Box<dyn TextMapPropagator + Send + Sync>>,
    content_bytes: Option<usize>,
    instruments: Option<Instruments>,
}

impl Observer for Bridge {
    fn trace_id(&self, span: &Span) -> Option<String> {
        let context = span.context();
        let span = context.span();
        span.span_context()
            .is_sampled()
            .then(|| span.span_context().trace_id().to_string())
    }

    fn headers(&self, span: &Span, set: &mut dyn FnMut(&str, String)) {
        let (context, mut headers) = (span.context(), HashMap::new());
        self.propagators
            .iter()
            .for_each(|propagator| propagator.inject_context(&context, &mut headers));
        headers
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .for_each(|(name, value)| set(&name, value));
    }

    fn continue_trace(&self, span: &Span, traceparent: &str) {
        let headers = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
        let context = TraceContextPropagator::new()
            .extract_with_context(&opentelemetry::Context::new(), &headers);
        if context.span().span_context().is_valid() {
            // It fails only for a span that is not exported.
            let _ = span.set_parent(context);
        }
    }

    fn content_bytes(&self) -> Option<usize> {
        self.content_bytes
    }

    fn measure(&self, measurement: &Measurement<'_>) {
        if let Some(instruments) = &self.instruments {
            instruments.record(measurement);
        }
    }
}
