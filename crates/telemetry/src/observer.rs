//! The bridge from the runtime's spans and measurements to OpenTelemetry.

use std::collections::HashMap;

use handoff_runtime::internal::telemetry::{
    Measurement, Observer, Recipient, TraceHeaders, observe_with,
};
use opentelemetry::Context;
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
use crate::settings::Propagation;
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
    observe_with(Bridge {
        propagation: Propagation::from_environment(),
        content_bytes: settings::content_bytes(),
        instruments: meter.as_ref().map(Instruments::new),
    });
}

struct Bridge {
    propagation: Propagation,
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

    fn headers(&self, span: &Span, to: Recipient, set: &mut dyn FnMut(&str, String)) {
        let context = span.context();
        let mut headers = HashMap::new();
        if self.propagation.sends_trace {
            TraceContextPropagator::new().inject_context(&context, &mut headers);
        }
        if self.propagation.baggage_to.contains(&to) {
            BaggagePropagator::new().inject_context(&context, &mut headers);
        }
        for (name, value) in headers {
            if !value.is_empty() {
                set(&name, value);
            }
        }
    }

    fn continue_trace(&self, span: &Span, headers: &TraceHeaders) {
        let named = [
            ("traceparent", &headers.parent),
            ("tracestate", &headers.state),
            ("baggage", &headers.baggage),
        ];
        let given = named
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value.clone()?)));
        let given: HashMap<String, String> = given.collect();

        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &given);
        if context.span().span_context().is_valid() {
            // It fails only for a span that is not exported.
            let _ =
                span.set_parent(BaggagePropagator::new().extract_with_context(&context, &given));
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
