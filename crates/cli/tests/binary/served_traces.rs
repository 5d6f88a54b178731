//! What a server exports of its requests, and the variables that set the export up.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use serde_json::json;

use crate::collector::{Collector, attribute, hex, text};
use crate::mock::{self, Mock};
use crate::scene::{ASKS, DESK, Ended, send};
use crate::serve::{TOKENS, post, sent};
use crate::text::assert_has;

const RUN: [&str; 3] = ["run", "team.yaml", "go"];
const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn each_request_has_a_servers_span_above_its_run_and_is_measured_refused_or_not() {
    let (scene, collector) = Collector::of(DESK).await;
    let scene = scene.with("HANDOFF_TOKENS", TOKENS);
    let (server, url) = scene.serve(&[]).await;
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "team", "arguments": {"request": "Hi"}}});
    for request in [
        post(&format!("{url}/mcp"), "ana")
            .header("accept", "application/json, text/event-stream")
            .json(&call),
        post(&format!("{url}/v1/responses"), "eve"),
        post(&format!("{url}/nowhere"), "ana"),
    ] {
        sent(request).await.text().await.unwrap();
    }
    send("TERM", &server).await;
    Ended::of(server).await.exits(0);

    assert_has(
        collector.tree(),
        &["POST /mcp\n  tools/call team\n    invoke_workflow team\n"],
        &[],
    );
    for (name, status) in [
        ("POST /mcp", 200),
        ("POST /v1/responses", 401),
        ("POST", 404),
    ] {
        let span = collector.span(name);
        assert_eq!(span.kind(), SpanKind::Server);
        assert_eq!(
            attribute(&span.attributes, "http.response.status_code"),
            Some(Value::IntValue(status))
        );
    }
    let metrics =
        Vec::from_iter(collector.metrics().into_iter().map(|metric| metric.name)).join(" ");
    assert_has(
        metrics,
        &[
            "http.server.request.duration",
            "mcp.server.operation.duration",
        ],
        &[],
    );
}

#[tokio::test]
async fn a_callers_trace_state_reaches_every_service_and_its_baggage_only_the_applications_own() {
    let far = Mock::start(|request, _| match &request.body["id"] {
        serde_json::Value::Null => mock::json(200, json!({"url": "/", "protocolVersion": "0.3.0"})),
        id => mock::json(200, json!({"jsonrpc": "2.0", "id": id, "result": {"kind": "message", "role": "agent", "parts": [{"kind": "text", "text": "Far."}]}})),
    })
    .await;
    let team = format!(
        "agents: {{a: {{instructions: say On., then: far}}, far: {{a2a: '{}'}}}}",
        far.url
    );
    let (scene, collector) = Collector::of(&team).await;
    let (server, url) = scene.serve(&[]).await;

    let request = post(&format!("{url}/v1/responses"), "ana").json(&json!({"input": "Hi"}));
    let request = request
        .header("traceparent", PARENT)
        .header("tracestate", "vendor=7")
        .header("baggage", "plan=gold");
    assert_eq!(sent(request).await.status(), 200);
    let [to_model, to_peer] =
        [&scene.model, &far].map(|mock| mock.received().pop().unwrap().headers);
    assert_eq!(
        [
            &to_model["tracestate"],
            &to_peer["tracestate"],
            &to_peer["baggage"]
        ],
        ["vendor=7", "vendor=7", "plan=gold"]
    );
    assert!(!to_model.contains_key("baggage"));

    send("TERM", &server).await;
    Ended::of(server).await.exits(0);
    assert_eq!(
        hex(&collector.span("POST /v1/responses").parent_span_id),
        "b7ad6b7169203331"
    );
}

#[tokio::test]
async fn every_span_has_its_user_and_conversation_and_with_content_the_root_and_agents_have_theirs()
{
    let (scene, collector) = Collector::of(&ASKS.replace(
        "[ask_user]}",
        "[ask_user], then: b}, b: {instructions: say Done.}",
    ))
    .await;
    let scene = scene.with("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    scene
        .run(&[
            "run",
            "team.yaml",
            "REQUEST",
            "--session",
            "s",
            "--label",
            "user=17",
            "--run-id",
            "r",
        ])
        .await
        .exits(4);
    scene.run(&["answer", "r", "This."]).await.exits(0);
    scene.run(&["resume", "r"]).await.exits(0);

    for span in collector.spans() {
        let facts = ["user.id", "gen_ai.conversation.id"].map(|key| text(&span.attributes, key));
        assert_eq!(facts, ["17", "s"], "{}", span.name);
    }
    let last = |name: &str| {
        collector
            .spans()
            .into_iter()
            .rfind(|span| span.name == name)
            .unwrap()
            .attributes
    };
    for (span, key, words) in [
        ("invoke_workflow team", "gen_ai.input.messages", "REQUEST"),
        ("invoke_workflow team", "gen_ai.output.messages", "Done."),
        ("invoke_workflow team", "input.value", "REQUEST"),
        ("invoke_workflow team", "output.value", "Done."),
        ("invoke_agent a", "gen_ai.input.messages", "REQUEST"),
        ("invoke_agent b", "gen_ai.output.messages", "Done."),
        ("question ask_user", "handoff.question.outcome", "answered"),
        ("handoff a -> b", "gen_ai.agent.name", "a"),
    ] {
        assert_has(text(&last(span), key), &[words], &[]);
    }
    assert_eq!(
        attribute(&last("chat mock"), "gen_ai.usage.cost"),
        Some(Value::DoubleValue(0.00012))
    );
}

#[tokio::test]
async fn the_services_own_name_wins_and_a_timeout_of_zero_is_none() {
    for (name, attributes, expected) in [
        ("", "peer.service.name=x", "team"),
        ("", "a=b,service.name=listed", "listed"),
        ("own", "service.name=listed", "own"),
    ] {
        let (scene, collector) = Collector::of(DESK).await;
        let scene = scene
            .with("OTEL_SERVICE_NAME", name)
            .with("OTEL_RESOURCE_ATTRIBUTES", attributes);
        let ended = scene
            .with("OTEL_EXPORTER_OTLP_TIMEOUT", "0")
            .run(&RUN)
            .await
            .exits(0);
        assert_has(ended.stderr, &[], &["dropped"]);
        assert_eq!(collector.service(), expected);
    }
}

#[tokio::test]
async fn a_client_certificate_that_cannot_be_used_is_refused() {
    for (key, words) in [
        ("", "set both"),
        ("none.pem", "cannot read the file"),
        ("not.pem", "certificate"),
    ] {
        let (scene, _collector) = Collector::of(DESK).await;
        scene.write("not.pem", "SECRET");
        let scene = scene
            .with("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "not.pem")
            .with("OTEL_EXPORTER_OTLP_CLIENT_KEY", key);
        assert_has(scene.run(&RUN).await.exits(2).stderr, &[words], &["SECRET"]);
    }
}

#[cfg(feature = "grpc")]
#[tokio::test]
#[ignore = "components: needs OpenSSL, and the build with every feature"]
async fn components_a_collector_that_wants_a_client_certificate_is_shown_it_and_grpc_needs_no_scheme()
 {
    use crate::scene::{client, first_line};

    let (scene, collector) = Collector::of(DESK).await;
    let grpc = scene.with("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    let bare = grpc.with(
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        &collector.0.url["http://".len()..],
    );
    bare.run(&RUN).await.exits(0);
    assert_eq!(collector.spans().len(), 10);

    for protocol in ["http/protobuf", "grpc"] {
        let (scene, collector) = Collector::of(DESK).await;
        let alpn = if protocol == "grpc" { "h2" } else { "http/1.1" };
        let mut gate = scene.spawn_program(
            "python3",
            &[&client("mutual_tls.py"), &collector.0.url, alpn],
        );
        let address = first_line(&mut gate).await;
        let scene = scene
            .with("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .with("OTEL_EXPORTER_OTLP_ENDPOINT", &address)
            .with("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem")
            .with("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "own.pem")
            .with("OTEL_EXPORTER_OTLP_CLIENT_KEY", "own.key");
        scene.run(&RUN).await.exits(0);
        assert_eq!(collector.spans().len(), 10, "{protocol}");
    }
}
