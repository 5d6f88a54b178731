//! The team's guardrails.

use handoff::testing::{call, say, transfer};
use handoff::{
    Decision, Event, Guardrail, Limits, ModelConfig, Request, Runtime, StopDetail, StopKind,
    Topology, TopologyBuilder, Usd, ask_user,
};
use serde_json::json;

use crate::support::billing::price;
use crate::support::recorder::Recorder;
use crate::support::{agent, assert_has, assert_replays, counting, events_of, go, naming, stored};

fn screen() -> Guardrail {
    Guardrail::agent_template("screen", "{{ output.is_bad }}").message("Not here.")
}

fn builder() -> TopologyBuilder {
    let desk = agent("desk").tools([counting("pay", "Paid.").0.approval(), ask_user()]);
    Topology::builder().agents([agent("screen"), agent("front").handoff("desk"), desk])
}

/// The screen finds `BAD` bad, and every other agent that has no script answers with its name.
fn model() -> handoff::testing::ScriptedModel {
    naming().otherwise(|request| match request.agent() {
        "screen" => Ok(say(
            json!({"is_bad": request.text().contains("BAD"), "why": "VERDICT"}).to_string(),
        )),
        other => Ok(say(other)),
    })
}

#[tokio::test]
async fn an_input_guardrail_runs_once_a_turn_whoever_is_active_and_its_verdict_stays_out() {
    let (recorder, _installed) = Recorder::install();
    let topology = builder().input_guardrail(screen()).build().unwrap();
    assert!(topology.warnings().is_empty());
    let model = model()
        .on("front", [transfer("desk")])
        .on("desk", [call("pay", json!({}))]);
    let (builder, store) = stored(topology, model.clone()).await;
    let runtime = builder.clone().build().unwrap();
    let turn = |text| runtime.run(Request::new(text).session("s"));

    runtime.run(go().session("s")).await.unwrap_err();
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let first = runtime.resume("r").await.unwrap();
    let blocked = turn("BAD").await.unwrap_err();
    let third = turn("Sorry.").await.unwrap();

    assert_eq!(
        (first.path().to_string(), third.path().to_string()),
        ("screen -> front -> desk".into(), "screen -> desk".into())
    );
    assert_eq!(
        (blocked.kind(), blocked.stop().detail()),
        (StopKind::Guard, Some(StopDetail::InputBlocked))
    );
    assert_eq!(
        (blocked.stop().message(), blocked.report().usage().calls()),
        ("Not here.", 1)
    );
    assert_eq!(
        Vec::from_iter(
            model
                .requests_of("screen")
                .iter()
                .map(|request| request.text())
        ),
        ["go", "BAD", "Sorry."]
    );
    assert_has(
        model.requests().pop().unwrap().text(),
        &["Sorry."],
        &["VERDICT", "BAD"],
    );
    assert_has(json!([third, third.turn()]), &[], &["VERDICT"]);
    assert_eq!(
        recorder.named("guardrail screen").fields["handoff.guardrail.blocked"],
        "false"
    );
    assert_replays(&builder, &first).await;
    assert_replays(&builder, blocked.report()).await;
}

#[tokio::test]
async fn nothing_that_an_output_guardrail_blocks_reaches_the_caller() {
    let closure = Guardrail::new(async |_, text| {
        if text.contains("BAD") {
            Err("it is rude".into())
        } else {
            Ok(())
        }
    });
    for (guardrail, message) in [
        (screen(), "Not here."),
        (closure, "a guardrail blocked the answer: it is rude"),
    ] {
        let topology = builder()
            .entry("front")
            .output_guardrail(guardrail)
            .build()
            .unwrap();
        let model = model().on(
            "front",
            [say("BAD words"), say("Kind words"), transfer("desk")],
        );
        let model = model.on("desk", [call("ask_user", json!({"question": "BAD?"}))]);
        let runtime = stored(topology, model).await.0.build().unwrap();

        let (events, ending) = events_of(runtime.run("go")).await;
        let error = ending.unwrap_err();
        assert_eq!(
            (error.stop().detail(), error.stop().message()),
            (Some(StopDetail::OutputBlocked), message)
        );
        assert_has(
            json!([events, error.report().turn()]),
            &[],
            &["BAD", "VERDICT"],
        );

        let (events, ending) = events_of(runtime.run("go")).await;
        assert_eq!(
            (
                ending.unwrap().output(),
                events
                    .iter()
                    .any(|event| matches!(event, Event::Text { .. }))
            ),
            ("Kind words", false)
        );

        let question = runtime.run("go").await.unwrap_err();
        assert_eq!(
            (question.kind(), question.report().pending().len()),
            (StopKind::Guard, 0)
        );
    }
}

#[tokio::test]
async fn a_guardrail_that_cannot_be_paid_for_is_a_budget_stop_and_lets_nothing_through() {
    let topology = builder()
        .input_guardrail(screen())
        .output_guardrail(screen())
        .build()
        .unwrap();
    let model = model().on("front", [say("UNCHECKED")]);
    let runtime = stored(topology, ModelConfig::new(model.clone()).price(price()))
        .await
        .0
        .build()
        .unwrap();
    let resume = |limits| runtime.resume(handoff::Resume::new("r").limits(limits));

    let broke = runtime
        .run(go().limits(Limits::new().cost(Usd::micros(1))))
        .await
        .unwrap_err();
    assert_eq!((broke.kind(), model.requests().len()), (StopKind::Cost, 0));
    let short = resume(Limits::new().cost(Usd::dollars(1)).calls(2))
        .await
        .unwrap_err();
    assert_eq!(short.kind(), StopKind::Calls);
    assert_has(json!(short.report()), &[], &["UNCHECKED"]);

    let report = resume(Limits::new().calls(3)).await.unwrap();
    let calls = report
        .usage_by_agent()
        .map(|(agent, usage)| (agent, usage.calls()));
    assert_eq!(
        (report.output(), Vec::from_iter(calls)),
        ("UNCHECKED", vec![("screen", 2), ("front", 1)])
    );
}

#[test]
fn guardrails_are_in_the_forecast() {
    let forecast = |builder: TopologyBuilder| {
        let topology = builder
            .agents([agent("a"), agent("screen")])
            .build()
            .unwrap();
        Runtime::builder(topology)
            .model(ModelConfig::new(naming()).price(price()))
            .forecast(100)
            .unwrap()
    };
    let plain = forecast(Topology::builder());
    let guarded = forecast(
        Topology::builder()
            .input_guardrail(screen())
            .output_guardrail(screen()),
    );

    assert_eq!(guarded.worst_case().calls(), 3 * plain.worst_case().calls());
    assert!(
        guarded.smallest_cap().unwrap()
            > plain.smallest_cap().unwrap() + plain.smallest_cap().unwrap()
    );
    assert_eq!(
        Vec::from_iter(guarded.longest_path().iter().map(|call| call.agent())),
        ["screen", "a", "screen"]
    );
}

#[tokio::test]
async fn a_report_has_no_text_that_has_not_passed_wherever_the_run_stops() {
    let chain =
        Topology::builder().agents([agent("front").then("desk"), agent("desk"), agent("screen")]);
    let topology = chain
        .input_guardrail(screen())
        .output_guardrail(screen())
        .build()
        .unwrap();
    let runtime = Runtime::builder(topology)
        .model(model().on("front", [say("DRAFT")]))
        .build()
        .unwrap();

    let capped = runtime
        .run(Request::new("go").limits(Limits::new().calls(2)))
        .await
        .unwrap_err();
    let blocked = runtime.run("BAD").await.unwrap_err();

    assert_eq!(
        capped.report().path().to_string(),
        "screen -> front -> desk"
    );
    for error in [capped, blocked] {
        assert_has(
            json!([error.report(), error.report().turn()]),
            &[],
            &["DRAFT", "BAD"],
        );
    }
}

/// It makes every question a bad one.
struct Rude;

impl handoff::Hook for Rude {
    async fn before_tool(
        &self,
        _: &handoff::Context,
        _: &str,
        arguments: &mut serde_json::Value,
    ) -> Result<Option<handoff::ToolOutput>, handoff::BoxError> {
        *arguments = json!({"question": "BAD?"});
        Ok(None)
    }
}

#[tokio::test]
async fn a_question_is_checked_as_its_hooks_leave_it() {
    let topology = builder()
        .entry("desk")
        .output_guardrail(screen())
        .build()
        .unwrap();
    let model = model().on("desk", [call("ask_user", json!({"question": "Kind?"}))]);
    let runtime = stored(topology, model).await.0.hook(Rude).build().unwrap();

    assert_eq!(runtime.run("go").await.unwrap_err().kind(), StopKind::Guard);
}

#[tokio::test]
async fn a_question_behind_an_ordered_call_is_checked_with_the_state_that_that_leaves() {
    let pay = counting("pay", "Paid.")
        .0
        .approval()
        .ordered(true)
        .set("paid", true);
    let agents = [
        agent("desk").tools([pay, ask_user()]),
        agent("screen").instructions_template("{{ state.paid }}"),
    ];
    let topology = Topology::builder()
        .agents(agents)
        .state("paid", false)
        .output_guardrail(screen());
    let both = crate::support::calls(&[("pay", "{}"), ("ask_user", r#"{"question": "More?"}"#)]);
    let model = model().on("desk", [both]);
    let (builder, store) = stored(topology.build().unwrap(), model.clone()).await;
    let runtime = builder.build().unwrap();

    runtime.run(go()).await.unwrap_err();
    for decision in [Decision::approve("ana"), Decision::answer("ana", "No.")] {
        store.decide("r", None, decision).await.unwrap();
        let _ = runtime.resume("r").await;
    }

    assert_eq!(runtime.resume("r").await.unwrap().output(), "desk");
    assert!(
        model
            .requests_of("screen")
            .iter()
            .all(|request| request.system().to_lowercase().starts_with("true"))
    );
}
