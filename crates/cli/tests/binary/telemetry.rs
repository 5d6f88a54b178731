//! What the binary exports, read from the OTLP bytes.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value as Number;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;

use crate::collector::{Collector, attribute, hex, text};
use crate::scene::{DESK, KEY, Scene};
use crate::text::assert_has;

const RUN: [&str; 4] = ["run", "team.yaml", "SECRET REQUEST", "--json"];
const CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

#[tokio::test]
async fn the_bytes_hold_one_trace_with_the_right_names_parents_and_types() {
    let (scene, collector) = Collector::of(DESK).await;
    let ended = scene
        .with("RUST_LOG", "off")
        .with("HANDOFF_JAEGER_URL", "http://ui/")
        .run(&RUN)
        .await
        .exits(0);
    insta::assert_snapshot!(collector.tree());
    let trace = ended.json()["trace_id"].as_str().unwrap().to_owned();
    assert!(
        collector
            .spans()
            .iter()
            .all(|span| hex(&span.trace_id) == trace)
    );
    assert_has(
        ended.stderr,
        &[&format!("http://ui/trace/{trace}")],
        &["warning"],
    );

    let string = |text: &str| Value::StringValue(text.into());
    for (span, key, value) in [
        (
            "invoke_workflow team",
            "handoff.path",
            string("triage>billing>writer"),
        ),
        (
            "invoke_workflow team",
            "handoff.status",
            string("completed"),
        ),
        (
            "invoke_workflow team",
            "handoff.cost_usd",
            string("0.00036"),
        ),
        (
            "handoff triage -> billing",
            "handoff.candidates",
            string("billing, tech"),
        ),
        (
            "handoff triage -> billing",
            "handoff.depth",
            Value::IntValue(1),
        ),
        (
            "handoff triage -> billing",
            "handoff.returns",
            Value::BoolValue(false),
        ),
        (
            "handoff billing -> writer",
            "handoff.chosen_by",
            string("fixed"),
        ),
        (
            "handoff billing -> writer",
            "handoff.spent.tokens",
            Value::IntValue(220),
        ),
        (
            "execute_tool transfer_to_billing",
            "gen_ai.transfer.mode",
            string("pass_control"),
        ),
        (
            "chat mock",
            "gen_ai.usage.input_tokens",
            Value::IntValue(100),
        ),
        (
            "chat mock",
            "gen_ai.request.max_tokens",
            Value::IntValue(300),
        ),
        ("chat mock", "gen_ai.request.stream", Value::BoolValue(true)),
    ] {
        assert_eq!(
            attribute(&collector.span(span).attributes, key),
            Some(value),
            "{key} of {span}"
        );
    }
    let chat = collector.span("chat mock");
    assert!(matches!(
        attribute(&chat.attributes, "gen_ai.response.finish_reasons"),
        Some(Value::ArrayValue(_))
    ));
    assert_eq!(chat.kind(), SpanKind::Client);
    assert_has(
        format!("{:?}", collector.spans()),
        &[],
        &["SECRET", "about a charge", "refunded", KEY],
    );
}

#[tokio::test]
async fn a_provider_call_carries_its_own_spans_traceparent() {
    let (scene, collector) = Collector::of(DESK).await;
    scene.run(&RUN).await.exits(0);
    let chat = collector.span("chat mock");
    let sent = scene.model.received()[0].headers["traceparent"]
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        sent.starts_with(&format!(
            "00-{}-{}-",
            hex(&chat.trace_id),
            hex(&chat.span_id)
        )),
        "{sent}"
    );
    let scene = scene.with("OTEL_PROPAGATORS", "none");
    scene.run(&RUN).await.exits(0);
    assert!(
        !scene.model.received()[3]
            .headers
            .contains_key("traceparent")
    );
}

#[tokio::test]
#[ignore = "components: needs Python"]
async fn components_an_mcp_call_carries_its_own_spans_traceparent() {
    let team = "mcp_servers: {old: {command: python3, args: [old.py]}}
agents: {a: {tools: [old.echo], instructions: call old_echo ; echo}}";
    let (scene, collector) = Collector::of(team).await;
    scene.write(
        "old.py",
        include_str!("../../../../tests/servers/old_mcp.py"),
    );
    let answer = scene
        .run(&["run", "team.yaml", "Go."])
        .await
        .exits(0)
        .json();
    let (call, sent) = (
        collector.span("execute_tool old_echo"),
        answer["meta"]["traceparent"].as_str().unwrap(),
    );
    assert!(
        sent.starts_with(&format!(
            "00-{}-{}-",
            hex(&call.trace_id),
            hex(&call.span_id)
        )),
        "{sent}"
    );
}

#[tokio::test]
async fn a_stop_marks_where_it_happened_and_is_counted() {
    let (scene, collector) = Collector::of(&format!(
        "pools: {{day: {{calls: 2}}}}\nlimits: {{pool: day}}{DESK}"
    ))
    .await;
    scene.run(&RUN).await.exits(3);
    let failed = collector
        .spans()
        .into_iter()
        .filter(|span| span.status.clone().unwrap().code() == StatusCode::Error);
    let failed: Vec<_> = failed
        .map(|span| (text(&span.attributes, "handoff.stop.scope"), span.name))
        .collect();
    assert_eq!(
        failed,
        ["invoke_workflow team", "invoke_agent writer"]
            .map(|name| ("pool:day".into(), name.into()))
    );

    let metrics = collector.metrics();
    let total = |name: &str| -> f64 {
        let points = match metrics
            .iter()
            .find(|metric| metric.name == name)
            .and_then(|metric| metric.data.clone())
        {
            Some(Data::Sum(sum)) => sum.data_points,
            Some(Data::Gauge(gauge)) => gauge.data_points,
            Some(Data::Histogram(times)) => {
                return times
                    .data_points
                    .iter()
                    .map(|point| point.count as f64)
                    .sum();
            }
            other => panic!("{name} is {other:?}"),
        };
        let number = |value| match value {
            Number::AsInt(count) => count as f64,
            Number::AsDouble(amount) => amount,
        };
        points
            .into_iter()
            .map(|point| number(point.value.unwrap()))
            .sum()
    };
    for (name, expected) in [
        ("gen_ai.client.inference.duration", 2.0),
        ("gen_ai.client.inference.usage.input_tokens", 200.0),
        ("gen_ai.invoke_agent.duration", 4.0),
        ("handoff.handoffs", 2.0),
        ("handoff.cost", 0.00024),
        ("handoff.stops", 1.0),
        ("handoff.pool.spent", 2.0),
        ("handoff.pool.left", 0.0),
    ] {
        assert_eq!(total(name), expected, "{name}");
    }
}

#[tokio::test]
async fn content_is_recorded_on_request_and_cut_while_the_model_gets_it_whole() {
    let (scene, collector) = Collector::of(DESK).await;
    let (scene, request) = (scene.with(CONTENT, "SPAN_ONLY"), "請求".repeat(900_000));
    scene
        .feed(&["run", "team.yaml"], request.as_bytes())
        .await
        .exits(0);
    assert_eq!(
        text(
            &collector.span("handoff triage -> billing").attributes,
            "handoff.reason"
        ),
        "about a charge"
    );
    let messages = text(
        &collector.span("chat mock").attributes,
        "gen_ai.input.messages",
    );
    assert!(
        messages.len() <= 16 * 1024 && serde_json::from_str::<serde_json::Value>(&messages).is_ok()
    );
    assert_has(messages, &["請求請求", "[cut from 5400000 bytes]"], &[]);
    assert_eq!(
        scene.model.received()[0].body["messages"][1]["content"],
        request
    );
}

#[tokio::test]
async fn the_variables_that_the_sdk_ignores_are_honoured() {
    for (name, value) in [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", ""),
    ] {
        let (scene, collector) = Collector::of(DESK).await;
        let report = scene.with(name, value).run(&RUN).await.exits(0).json();
        assert!(
            report["trace_id"].is_null() && collector.spans().is_empty(),
            "{name}"
        );
    }
    let (scene, collector) = Collector::of(DESK).await;
    let scene = scene
        .with("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "6")
        .with("OTEL_METRICS_EXPORTER", "none");
    scene
        .with("OTEL_EXPORTER_OTLP_HEADERS", "x-team=desk")
        .run(&RUN)
        .await
        .exits(0);
    assert_eq!(
        text(
            &collector.span("invoke_workflow team").attributes,
            "handoff.path"
        ),
        "triage"
    );
    assert!(
        collector
            .0
            .received()
            .iter()
            .all(|sent| sent.uri == "/v1/traces" && sent.headers["x-team"] == "desk")
    );
}

#[tokio::test]
async fn a_backend_without_metrics_is_no_noise_and_lost_spans_are_reported_and_fail_nothing() {
    let (scene, _collector) = Collector::behind(Scene::new(DESK).await, 200, 404).await;
    assert_has(
        scene.run(&RUN).await.exits(0).stderr.to_lowercase(),
        &[],
        &["warn", "error", "metric"],
    );

    let (refusing, _collector) = Collector::behind(Scene::new(DESK).await, 413, 404).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    for scene in [
        refusing,
        Scene::new(DESK)
            .await
            .with("OTEL_EXPORTER_OTLP_ENDPOINT", &silent_url),
    ] {
        assert_has(
            scene.run(&RUN).await.exits(0).stderr,
            &["10 spans were dropped"],
            &[],
        );
    }
}

#[tokio::test]
async fn spans_are_flushed_on_a_signal() {
    for signal in ["INT", "TERM", "HUP"] {
        let (scene, collector) = Collector::of("agents: {a: {instructions: stall}}").await;
        scene.interrupt(&RUN, 1, signal).await.exits(130);
        assert_eq!(
            collector.tree(),
            "invoke_workflow team\n  invoke_agent a\n    chat mock\n"
        );
    }
}

#[tokio::test]
async fn json_logs_carry_the_trace_id() {
    let (scene, _collector) =
        Collector::of("agents: {a: {instructions: 'call nothing ; say Done.'}}").await;
    let ended = scene
        .with("HANDOFF_LOG_FORMAT", "json")
        .with("RUST_LOG", "handoff=info")
        .run(&RUN)
        .await
        .exits(0);
    let line = ended
        .stderr
        .lines()
        .find(|line| line.contains("model corrected"))
        .unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(line).unwrap()["trace_id"],
        ended.json()["trace_id"]
    );
}

#[cfg(feature = "grpc")]
#[tokio::test]
#[ignore = "components: runs in the build with every feature"]
async fn components_spans_go_out_over_grpc() {
    let (scene, collector) = Collector::of(DESK).await;
    let ended = scene
        .with("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .run(&RUN)
        .await
        .exits(0);
    assert_has(ended.stderr, &[], &["dropped"]);
    assert!(
        collector.spans().len() == 10
            && collector
                .0
                .received()
                .iter()
                .all(|sent| sent.uri.ends_with("/Export"))
    );
}
