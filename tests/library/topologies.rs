//! Validation, analysis and drawing.

use handoff::testing::ScriptedModel;
use handoff::{Agent, Edge, Limits, Router, Runtime, Sequential, Severity, Shape, Topology};

use crate::support::{agent, assert_has, team};

#[test]
fn every_problem_is_named_at_once_with_warnings_beside_the_errors() {
    let agents = [
        agent("triage")
            .handoff("biling")
            .handoff("mute")
            .then("ping"),
        agent("billing"),
        agent("billing"),
        Agent::new("mute", " "),
        agent("ping").then("pong"),
        agent("pong").then("ping"),
    ];
    insta::assert_snapshot!(Topology::builder().agents(agents).build().unwrap_err());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let refusal = |agents: Vec<Agent>| Topology::builder().agents(agents).build().unwrap_err();
    assert_has(refusal(vec![]), &["no agents"], &[]);
    assert_has(
        refusal(vec![agent("a\nb")]),
        &["`a\\nb` holds a control character"],
        &[],
    );
    assert_has(
        refusal(vec![agent("a").must_handoff().then("b"), agent("b")]),
        &["no handoff to choose"],
        &[],
    );
    assert_has(
        refusal(vec![agent("a").handoff("b").handoff("b"), agent("b")]),
        &["two edges to `b`"],
        &[],
    );
    assert_has(
        refusal(vec![agent("a").then(Edge::to("b").returns()), agent("b")]),
        &["fixed edge"],
        &[],
    );
    assert_has(
        refusal(vec![
            agent("a").handoff(Edge::to("b").payload::<u32>()),
            agent("b"),
        ]),
        &["does not describe an object"],
        &[],
    );
    assert_has(
        refusal(vec![
            agent("a").output_schema(serde_json::json!({"type": "wrong"})),
        ]),
        &["output schema"],
        &[],
    );
    assert_has(
        Topology::builder()
            .agent(agent("triage"))
            .entry("traige")
            .handoff("x", "triage")
            .build()
            .unwrap_err(),
        &["did you mean `triage`?", "leaves `x`"],
        &[],
    );
}

#[test]
fn a_runtime_refuses_a_fixed_chain_past_its_depth_cap_and_what_its_models_cannot_do() {
    let chain = Topology::linear(["a", "b", "c", "d"].map(agent)).unwrap();
    let build = |depth| {
        Runtime::builder(chain.clone())
            .model(ScriptedModel::new())
            .limits(Limits::new().depth(depth))
            .build()
    };
    assert_has(
        build(2).unwrap_err(),
        &["a -> b -> c -> d needs a depth of 3, and the cap is 2"],
        &[],
    );
    build(3).unwrap();

    let star = Topology::star(
        agent("hub").router(Router::Embedding),
        [agent("x"), agent("y").model("fats")],
    )
    .unwrap();
    let error = Runtime::builder(star)
        .alias("fast", ScriptedModel::new())
        .build()
        .unwrap_err();
    assert_has(
        error,
        &[
            "there is no embedder",
            "there is no `default`",
            "did you mean `fast`?",
        ],
        &[],
    );
}

#[test]
fn analysis_gives_the_shape_the_cycles_and_the_longest_path() {
    let linear = Topology::linear(["a", "b", "c", "d", "e"].map(agent)).unwrap();
    assert_eq!(
        (linear.analysis().shape(), linear.analysis().depth()),
        (Shape::Linear, 4)
    );
    assert_eq!(
        linear
            .warnings()
            .iter()
            .map(|note| note.severity())
            .collect::<Vec<_>>(),
        [Severity::Note]
    );
    assert!(
        Topology::linear(["a", "b", "c", "d"].map(agent))
            .unwrap()
            .warnings()
            .is_empty()
    );

    let star = Topology::star(agent("hub"), [agent("x").handoff("hub"), agent("y")]).unwrap();
    assert_eq!(
        (star.analysis().shape(), star.analysis().cycles()),
        (
            Shape::Star,
            &[["hub", "x", "hub"].map(String::from).to_vec()][..]
        )
    );

    let hybrid = team([
        agent("a").handoff("b").handoff("e"),
        agent("b").handoff("c"),
        agent("c").handoff("b").then("d"),
        agent("d").handoff("e"),
        agent("e"),
    ]);
    assert_eq!(
        (hybrid.analysis().shape(), hybrid.analysis().depth()),
        (Shape::Hybrid, 3)
    );
    assert_eq!(hybrid.analysis().longest_path(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn the_default_caps_follow_the_structure_however_long_it_is() {
    let chain = Topology::linear((0..20_000).map(|at| agent(&at.to_string()))).unwrap();
    let forecast = Runtime::builder(chain)
        .model(ScriptedModel::new())
        .forecast(100)
        .unwrap();
    assert_eq!(
        (forecast.depth_cap(), forecast.call_cap()),
        (20_009, 20_100)
    );
}

#[test]
fn drawings_keep_names_as_text() {
    let odd = "end\"]; <b>#1</b> \\N &amp; 請求";
    let topology = team([
        agent("a")
            .handoff(odd)
            .handoff(Edge::to("b").returns())
            .then("all"),
        agent(odd),
        agent("b"),
        agent("all").runs(Sequential::new(["b"])),
    ]);
    insta::assert_snapshot!(topology.to_mermaid());
    insta::assert_snapshot!(topology.to_dot());
}
