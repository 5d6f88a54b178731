//! A collector that decodes the OTLP bytes that it is sent.

use axum::response::Response;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::mock::Mock;
use crate::scene::Scene;

/// A gRPC message has a flag and a length before it.
const GRPC_PREFIX: usize = 5;

pub struct Collector(pub Mock);

impl Collector {
    /// One that answers HTTP requests for each signal with these statuses, and a scene that exports to it.
    pub async fn behind(scene: Scene, traces: u16, metrics: u16) -> (Scene, Self) {
        let mock = Mock::start(move |request, _| {
            let response = Response::builder();
            if request.uri.ends_with("/Export") {
                let response = response
                    .header("content-type", "application/grpc")
                    .header("grpc-status", "0");
                return response.body(vec![0; GRPC_PREFIX].into()).unwrap();
            }
            response
                .status(if request.uri == "/v1/traces" {
                    traces
                } else {
                    metrics
                })
                .body("".into())
                .unwrap()
        })
        .await;
        (
            scene.with("OTEL_EXPORTER_OTLP_ENDPOINT", &mock.url),
            Self(mock),
        )
    }

    pub async fn of(team: &str) -> (Scene, Self) {
        Self::behind(Scene::new(team).await, 200, 200).await
    }

    fn decoded<T: Message + Default>(&self, signal: &str) -> Vec<T> {
        let requests = self
            .0
            .received()
            .into_iter()
            .filter(|request| request.uri.contains(signal));
        let skip = |uri: &str| {
            if uri.ends_with("/Export") {
                GRPC_PREFIX
            } else {
                0
            }
        };
        requests
            .map(|request| T::decode(&request.bytes[skip(&request.uri)..]).unwrap())
            .collect()
    }

    pub fn spans(&self) -> Vec<Span> {
        let batches = self
            .decoded::<ExportTraceServiceRequest>("trace")
            .into_iter();
        let scopes = batches
            .flat_map(|batch| batch.resource_spans)
            .flat_map(|resource| resource.scope_spans);
        let mut spans: Vec<Span> = scopes.flat_map(|scope| scope.spans).collect();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        spans
    }

    pub fn service(&self) -> String {
        let mut batch = self.decoded::<ExportTraceServiceRequest>("trace").remove(0);
        text(
            &batch.resource_spans.remove(0).resource.unwrap().attributes,
            "service.name",
        )
    }

    pub fn span(&self, name: &str) -> Span {
        self.spans()
            .into_iter()
            .find(|span| span.name == name)
            .unwrap_or_else(|| panic!("no span `{name}`"))
    }

    pub fn metrics(&self) -> Vec<Metric> {
        let last = self
            .decoded::<ExportMetricsServiceRequest>("metrics")
            .pop()
            .unwrap();
        let scopes = last
            .resource_metrics
            .into_iter()
            .flat_map(|resource| resource.scope_metrics);
        scopes.flat_map(|scope| scope.metrics).collect()
    }

    pub fn tree(&self) -> String {
        let link = |span: Span| (hex(&span.span_id), hex(&span.parent_span_id), span.name);
        tree(&self.spans().into_iter().map(link).collect::<Vec<_>>(), "")
    }
}

/// The names of spans, each given with its id and its parent's, indented under their parents.
pub fn tree(spans: &[(String, String, String)], parent: &str) -> String {
    let children = spans.iter().filter(|(_, of, _)| of == parent);
    let indented = |id: &str| {
        tree(spans, id)
            .lines()
            .map(|line| format!("  {line}\n"))
            .collect::<String>()
    };
    children
        .map(|(id, _, name)| format!("{name}\n{}", indented(id)))
        .collect()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn attribute(attributes: &[KeyValue], key: &str) -> Option<Value> {
    attributes
        .iter()
        .find(|attribute| attribute.key == key)?
        .value
        .clone()?
        .value
}

pub fn text(attributes: &[KeyValue], key: &str) -> String {
    match attribute(attributes, key) {
        Some(Value::StringValue(text)) => text,
        other => panic!("`{key}` is {other:?}"),
    }
}
