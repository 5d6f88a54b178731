//! The spans of a run, as `tracing` gives them. What is exported is tested with the binary.

use std::time::Duration;

use handoff::model::{ModelError, ModelErrorKind, Tokens};
use handoff::testing::{ScriptedModel, call, say, transfer, transfer_with};
use handoff::{Edge, Limits, ModelConfig, OnDepth, Parallel, Price, Usd};
use serde_json::json;
use tracing::Instrument;

use crate::support::recorder::Recorder;
use crate::support::{agent, always, calls, counting, runtime};

#[tokio::test(start_paused = true)]
async fn concurrent_delegates_hang_under_their_own_calls_and_each_run_under_its_caller() {
    let (recorder, _installed) = Recorder::install();
    let model = ScriptedModel::new()
        .latency(Duration::from_secs(1))
        .otherwise(|request| {
            Ok(match (request.agent(), request.messages().len()) {
                ("a", 1) => calls(&[("transfer_to_b", "{}"), ("transfer_to_c", "{}")]),
                (name, 1) => call(&format!("tool_of_{name}"), json!({})),
                _ => say("done"),
            })
        });
    let helper = |name| agent(name).tool(counting(&format!("tool_of_{name}"), "seen").0);
    let runtime = runtime(
        [
            agent("a")
                .handoff(Edge::to("b").returns())
                .handoff(Edge::to("c").returns()),
            helper("b"),
            helper("c"),
        ],
        model,
        Limits::new(),
    );
    let polled_inside = runtime
        .run("1")
        .instrument(tracing::info_span!(target: "app", "request"));
    let made_inside = tracing::info_span!(target: "app", "request")
        .in_scope(|| runtime.run("2"))
        .detach();
    let _ = tokio::join!(polled_inside, made_inside);
    let tree = recorder.tree();
    let (first, second) = tree.split_at(tree.len() / 2);
    assert_eq!(first, second);
    insta::assert_snapshot!(first);
}

#[tokio::test(start_paused = true)]
async fn a_handoffs_span_says_why_and_where_it_stands_and_a_stop_marks_where_it_happened() {
    let (recorder, _installed) = Recorder::install();
    let routed = transfer_with("b", json!({"reason": "PRIVATE"})).with_usage(Tokens::new(100, 20));
    let model = ScriptedModel::new()
        .fail("a", ModelError::new(ModelErrorKind::Server, "busy"))
        .on("a", [transfer("closed"), routed])
        .on("b", [transfer("c")]);
    let priced = ModelConfig::new(model).price(Price::new(Usd::dollars(10), Usd::dollars(10)));
    let agents = [
        agent("a")
            .handoff("b")
            .handoff("c")
            .handoff(Edge::to("closed").max(0)),
        agent("b").handoff("c"),
        agent("c"),
        agent("closed"),
    ];
    runtime(
        agents,
        priced,
        Limits::new()
            .depth(1)
            .on_depth(OnDepth::Fail)
            .cost(Usd::dollars(1)),
    )
    .run(handoff::Request::new("go").run_id("r1").label("app", "web"))
    .await
    .unwrap_err();
    insta::assert_snapshot!(recorder.tree());
    let fields = |name| {
        recorder
            .named(name)
            .fields
            .iter()
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect::<String>()
    };
    insta::assert_snapshot!(fields("handoff a -> b"));
    insta::assert_snapshot!(fields("invoke_workflow a"));
    let events: Vec<String> = recorder
        .named("invoke_agent a")
        .events
        .iter()
        .map(|event| event["message"].clone())
        .collect();
    assert_eq!(events, ["retry", "model corrected"]);
}

#[tokio::test(start_paused = true)]
async fn a_composite_holds_its_children_and_a_wait_for_budget_shows() {
    let (recorder, _installed) = Recorder::install();
    let panel = agent("panel")
        .runs(Parallel::new([agent("x"), agent("y")]))
        .then("z");
    runtime(
        [panel, agent("z")],
        always(say("done")).latency(Duration::from_secs(1)),
        Limits::new().tokens(12_000),
    )
    .run("go")
    .await
    .unwrap();
    insta::assert_snapshot!(recorder.tree());
}
