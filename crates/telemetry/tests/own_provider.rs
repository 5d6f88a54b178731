//! An application with a subscriber and a tracer provider of its own. Both are global, so this is a binary of its own.

use std::sync::mpsc::{Sender, channel};

use handoff_runtime::testing::{ScriptedModel, say};
use handoff_runtime::{Agent, Runtime, Topology};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Debug)]
struct ToChannel(Sender<SpanData>);

impl SpanExporter for ToChannel {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        batch
            .into_iter()
            .for_each(|span| self.0.send(span).unwrap());
        Ok(())
    }
}

#[tokio::test]
async fn a_run_hangs_under_the_applications_span_and_init_points_to_the_layer() {
    let (sender, spans) = channel();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(ToChannel(sender))
        .build();
    tracing_subscriber::registry()
        .with(handoff_telemetry::otel033::layer(&provider))
        .init();
    let topology = Topology::linear([Agent::new("a", "")]).unwrap();
    let runtime = Runtime::builder(topology)
        .model(ScriptedModel::new().on("a", [say("done")]))
        .build()
        .unwrap();

    let report = runtime
        .run("go")
        .instrument(tracing::info_span!("request"))
        .await
        .unwrap();

    let spans: Vec<SpanData> = spans.try_iter().collect();
    let names: Vec<&str> = spans.iter().map(|span| &*span.name).collect();
    assert_eq!(
        names,
        [
            "chat scripted",
            "invoke_agent a",
            "invoke_workflow a",
            "request"
        ]
    );
    assert!(
        spans
            .windows(2)
            .all(|pair| pair[0].parent_span_id == pair[1].span_context.span_id())
    );
    assert_eq!(
        report.trace_id(),
        Some(&*spans[3].span_context.trace_id().to_string())
    );
    assert!(
        handoff_telemetry::init("app")
            .unwrap_err()
            .to_string()
            .contains("subscriber03::layer")
    );
}
