//! Logs and OpenTelemetry export. This is the only crate of Handoff that names OpenTelemetry.
//!
//! This crate is internal to Handoff and has no stable interface; depend on `handoff-rs` instead.

mod export;
mod logs;
mod metrics;
mod observer;
mod processor;
mod settings;

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use handoff_runtime::SetupError;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::processor::Tally;

/// The longest that a dead or slow collector delays the exit.
const FLUSH: Duration = Duration::from_millis(1800);
const SCOPE: &str = "handoff";

/// Sets up logs on stderr and, if the standard `OTEL_*` variables name an endpoint, the export of spans and metrics.
///
/// Keep the result until the end of `main`. `OTEL_SERVICE_NAME` replaces `service`. It fails on a variable that makes
/// no sense, or if the process has a subscriber already: add [`subscriber03::layer`] to that one instead.
pub fn init(service: &str) -> Result<Telemetry, SetupError> {
    let (spans, telemetry) = subscriber03::layer(service)?;
    tracing_subscriber::registry()
        .with(spans)
        .with(logs::layer()?)
        .try_init()
        .map_err(|_| {
            SetupError::new(
                "this process has a tracing subscriber already",
                "add `handoff::telemetry::subscriber03::layer` to it instead",
            )
        })?;
    Ok(telemetry)
}

/// For an application with a `tracing-subscriber` 0.3 subscriber of its own.
pub mod subscriber03 {
    use handoff_runtime::SetupError;
    use tracing::Subscriber;
    use tracing_subscriber::Layer;
    use tracing_subscriber::registry::LookupSpan;

    use super::{Telemetry, observer};

    /// The export of [`init`](super::init) as a layer. Put your log filter on your own layers, or it hides spans too.
    pub fn layer<S>(
        service: &str,
    ) -> Result<(impl Layer<S> + Send + Sync + use<S>, Telemetry), SetupError>
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    {
        let telemetry = Telemetry::start(service)?;
        Ok((
            telemetry.traces.as_ref().map(observer::span_layer),
            telemetry,
        ))
    }
}

/// For an application with an `opentelemetry` 0.33 tracer provider of its own.
pub mod otel033 {
    use opentelemetry::trace::{Tracer, TracerProvider};
    use tracing::Subscriber;
    use tracing_subscriber::Layer;
    use tracing_subscriber::registry::LookupSpan;

    use super::{SCOPE, observer};

    /// A layer that gives spans to `provider`, in place of your `tracing-opentelemetry` layer.
    ///
    /// Metrics go to the global meter provider, which must be set before this call.
    pub fn layer<S, P>(provider: &P) -> impl Layer<S> + Send + Sync + use<S, P>
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
        P: TracerProvider<Tracer: Tracer<Span: Send + Sync> + Send + Sync + 'static>,
    {
        observer::install(Some(opentelemetry::global::meter(SCOPE)));
        observer::span_layer(provider)
    }
}

/// Flushes spans and metrics when dropped, within two seconds, and says on stderr how many spans were lost.
///
/// A signal that kills the process drops nothing: catch it, cancel the runs, and return from `main`.
#[must_use = "spans are exported only while this is kept"]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    tally: Arc<Tally>,
}

impl Telemetry {
    fn start(service: &str) -> Result<Self, SetupError> {
        let tally = Arc::<Tally>::default();
        let (traces, metrics) = export::providers(service, &tally)?;
        if traces.is_some() || metrics.is_some() {
            observer::install(metrics.as_ref().map(|provider| provider.meter(SCOPE)));
        }
        Ok(Self {
            traces,
            metrics,
            tally,
        })
    }

    /// Flushes now, and gives the number of spans that never reached the collector.
    pub fn shutdown(mut self) -> u64 {
        self.flush()
    }

    fn flush(&mut self) -> u64 {
        // On threads of their own, since the SDK waits longer than it is asked to, and must not block a runtime.
        let (done, finished) = mpsc::channel::<()>();
        let had_traces = self.traces.take().map(|provider| {
            let done = done.clone();
            std::thread::spawn(move || (provider.shutdown_with_timeout(FLUSH), done.send(())))
        });
        let had_metrics = self
            .metrics
            .take()
            .map(|provider| std::thread::spawn(move || (provider.shutdown(), done.send(()))));
        let deadline = Instant::now() + FLUSH;
        for _ in had_traces.iter().chain(&had_metrics) {
            let _ = finished.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        had_traces.map_or(0, |_| self.tally.lost())
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        use std::io::Write;
        if let lost @ 1.. = self.flush() {
            let warning = format!(
                "warning: {lost} spans were dropped, since the collector did not take them in time; check OTEL_EXPORTER_OTLP_ENDPOINT"
            );
            let _ = writeln!(std::io::stderr(), "{warning}");
        }
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telemetry")
            .field("traces", &self.traces.is_some())
            .field("metrics", &self.metrics.is_some())
            .finish()
    }
}
