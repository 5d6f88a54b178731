//! Nodes and steps that call a tool with no model.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use handoff::testing::{ScriptedModel, call, say};
use handoff::{
    Action, Agent, Decision, Edge, Limits, Map, Orchestrator, PendingKind, Runtime, Step, StopKind,
    ToolConfig, Topology, Usd, ask_user,
};
use serde_json::{Value, json};

use crate::support::recorder::Recorder;
use crate::support::{
    agent, ask, assert_has, assert_replays, counting, doing, echoing, go, last_results, parroting,
    report_of, stored, team,
};

fn acting(tool: ToolConfig, arguments: Value) -> Agent {
    agent("act").runs(Action::new(tool).arguments_template(arguments))
}

#[tokio::test]
async fn it_needs_no_model_and_its_result_has_fields_and_a_span() {
    let (echo, had) = echoing(
        "echo",
        json!({"n": {"type": "integer"}, "text": {"type": "string"}}),
    );
    let act = acting(echo, json!({"n": "{{ 6 * 7 }}", "text": "Re: {{ input }}"}))
        .output_template("{{ output.n + 1 }}");
    let (recorder, _installed) = Recorder::install();
    let report = Runtime::builder(team([act]))
        .build()
        .unwrap()
        .run("{{ 1 + 1 }}")
        .await
        .unwrap();
    assert_eq!(*had.lock(), [json!({"n": 42, "text": "Re: {{ 1 + 1 }}"})]);
    assert_eq!((report.output(), report.usage().calls()), ("43", 0));
    assert_has(
        format!("{:?}", recorder.spans()),
        &["execute_tool echo"],
        &[],
    );
}

#[tokio::test]
async fn it_is_approved_edited_journaled_and_paid_for_as_any_call() {
    let (refund, had) = echoing("refund", json!({"usd": {"type": "integer"}}));
    let topology = team([acting(
        refund.approval().cost(Usd::cents(2)),
        json!({"usd": 400}),
    )]);
    let (builder, store) = stored(topology, parroting()).await;
    assert_eq!(
        builder.clone().forecast(100).unwrap().worst_case().cost(),
        Some(Usd::cents(2))
    );
    let runtime = builder.clone().build().unwrap();

    assert_eq!(
        runtime.run(go()).await.unwrap_err().report().pending()[0].kind(),
        PendingKind::Tool
    );
    store
        .decide(
            "r",
            None,
            Decision::approve("ana").with_arguments(json!({"usd": 150})),
        )
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();
    assert_eq!(
        (report.output(), report.cost(), had.lock().len()),
        (r#"{"usd":150}"#, Usd::cents(2), 1)
    );
    assert_replays(&builder, &report).await;

    runtime.run(go().run_id("no")).await.unwrap_err();
    store
        .decide("no", None, Decision::reject("ana").because("Too much."))
        .await
        .unwrap();
    let error = runtime.resume("no").await.unwrap_err();
    assert_eq!((error.kind(), had.lock().len()), (StopKind::Tool, 1));
    assert_has(&error, &["Too much."], &[]);
    assert_eq!(
        error.report().stop().unwrap().detail(),
        Some(handoff::StopDetail::Declined)
    );
    assert_replays(&builder, error.report()).await;
}

#[tokio::test]
async fn a_map_of_paid_actions_keeps_to_the_cap_and_is_forecast() {
    let (buy, runs) = counting("buy", "ok");
    let map = Map::over_template(
        "{{ range(30) | list }}",
        acting(buy.cost(Usd::cents(1)), json!({})),
    )
    .max_items(50);
    let builder = Runtime::builder(team([agent("each").runs(map)]));
    let forecast = builder.clone().forecast(100).unwrap();
    assert_eq!(
        (forecast.worst_case().cost(), forecast.smallest_cap()),
        (Some(Usd::cents(50)), Some(Usd::cents(50)))
    );

    let error = builder
        .limits(Limits::new().cost(Usd::cents(12)))
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), runs.load(Ordering::SeqCst)),
        (StopKind::Cost, 12)
    );
}

#[tokio::test]
async fn after_a_failure_a_resume_calls_again_only_if_that_is_safe_or_approved() {
    for is_repeatable in [true, false] {
        let runs = Arc::new(AtomicU32::new(0));
        let counter = runs.clone();
        let flaky = doing("flaky", move |_, _| {
            let is_first = counter.fetch_add(1, Ordering::SeqCst) == 0;
            async move {
                if is_first {
                    Err("the ledger is closed".into())
                } else {
                    Ok("booked")
                }
            }
        });
        let (builder, store) = stored(
            team([acting(flaky.repeatable(is_repeatable), json!({}))]),
            parroting(),
        )
        .await;
        let runtime = builder.clone().build().unwrap();
        let error = runtime.run(go()).await.unwrap_err();
        assert_eq!(error.kind(), StopKind::Tool);
        assert_has(&error, &["`act`", "`flaky`", "the ledger is closed"], &[]);
        assert_replays(&builder, error.report()).await;

        if !is_repeatable {
            let paused = runtime.resume("r").await;
            assert_eq!(
                (
                    report_of(&paused).pending()[0].kind(),
                    runs.load(Ordering::SeqCst)
                ),
                (PendingKind::Rerun, 1)
            );
            store
                .decide("r", None, Decision::approve("ana"))
                .await
                .unwrap();
        }
        let report = runtime.resume("r").await.unwrap();
        assert_eq!(report.output(), "booked");
        assert_replays(&builder, &report).await;
    }
}

#[tokio::test]
async fn a_long_result_is_whole_or_a_failure() {
    let long = |bytes: usize| doing("long", move |_, _| async move { Ok("x".repeat(bytes)) });
    let report = ask([acting(long(1_000_000), json!({}))], &parroting())
        .await
        .unwrap();
    assert_eq!(report.output().len(), 1_000_000);
    let error = ask([acting(long(4_000_001), json!({}))], &parroting())
        .await
        .unwrap_err();
    assert_has(error, &["4000001 bytes", "limit"], &[]);
}

#[tokio::test]
async fn steps_wait_for_what_their_arguments_name_and_one_can_ask_a_person() {
    let (echo, _) = echoing("echo", json!({"said": {"type": "string"}}));
    let steps = |name: &str| {
        agent(name).runs(Orchestrator::new([
            Step::action(
                "keep",
                Action::new(echo.clone()).arguments_template(json!({"said": "{{ asked.output }}"})),
            ),
            Step::action(
                "asked",
                Action::new(ask_user())
                    .arguments(|context| Ok(json!({"question": context.input()}))),
            ),
        ]))
    };
    let (builder, store) = stored(
        team([steps("first").then("second"), steps("second")]),
        parroting(),
    )
    .await;
    let runtime = builder.build().unwrap();
    for answer in ["one", "2"] {
        assert_eq!(
            report_of(&runtime.run(go()).await).pending()[0].question(),
            Some("go")
        );
        store
            .decide("r", None, Decision::answer("ana", answer))
            .await
            .unwrap();
    }
    let report = runtime.run(go()).await.unwrap();
    assert_eq!(report.output(), r#"{"said":"2"}"#);
    assert_eq!(
        report.path().to_string(),
        "first -> keep -> asked -> second -> second.keep -> second.asked"
    );
}

#[tokio::test]
async fn it_can_be_a_delegate_that_reads_its_payload_and_gives_nothing() {
    let edge = Edge::to("act")
        .returns()
        .payload_schema(json!({"type": "object", "properties": {"id": {"type": "integer"}}}));
    let silent = doing("silent", async |_, arguments| {
        if arguments["id"] == 7 {
            Ok("")
        } else {
            Err("wrong".into())
        }
    });
    let model = ScriptedModel::new().on(
        "a",
        [call("transfer_to_act", json!({"id": 7})), say("done")],
    );
    ask(
        [
            agent("a").handoff(edge),
            acting(silent, json!({"id": "{{ payload.id }}"})),
        ],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(last_results(&model.requests()[1]), ["(no output)"]);
}

#[tokio::test]
async fn wrong_arguments_are_found_early_where_they_can_be() {
    let (echo, had) = echoing("echo", json!({"order": {"type": "string"}}));
    let refusal = Topology::linear([acting(echo.clone(), json!({"ordr": "{{ nobody.output }}"}))])
        .unwrap_err();
    assert_has(
        refusal,
        &[
            "with `ordr`",
            "did you mean `order`?",
            "without `order`",
            "`nobody`",
        ],
        &[],
    );

    let error = ask(
        [acting(echo.clone(), json!({"order": "{{ 5 }}"}))],
        &parroting(),
    )
    .await
    .unwrap_err();
    assert_eq!((error.kind(), had.lock().len()), (StopKind::Topology, 0));
    assert_has(error, &["/order", "`string`"], &[]);

    let fixed = Topology::linear([acting(echo.clone(), json!({"order": 5}))]);
    assert_has(
        fixed.unwrap_err(),
        &["do not fit `echo`", "needs quotes"],
        &[],
    );

    let needs_store =
        Runtime::builder(team([acting(echo.approval(), json!({"order": "1"}))])).build();
    assert_has(needs_store.unwrap_err(), &["no store"], &[]);
}

#[tokio::test]
async fn the_arguments_of_a_failed_action_can_be_mended_before_its_resume() {
    let read = doing("read", async |_, arguments| {
        match arguments["path"].as_str() {
            Some("right") => Ok("found"),
            _ => Err("no such file".into()),
        }
    });
    let (builder, _) = stored(
        team([acting(
            read.repeatable(true),
            json!({"path": "{{ vars.path }}"}),
        )]),
        parroting(),
    )
    .await;
    let runtime = builder.clone().build().unwrap();
    runtime.run(go().var("path", "wrong")).await.unwrap_err();
    let report = runtime
        .resume(handoff::Resume::new("r").var("path", "right"))
        .await
        .unwrap();
    assert_eq!(report.output(), "found");
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn a_result_prints_as_it_came_and_its_parts_as_json() {
    let look = doing("look", async |_, _| {
        Ok(r#"{"a": [true, null], "b": "007"}"#)
    });
    let printed = "{{ look.output }} {{ look.output.a }} {{ look.output.b }} {{ look.text[:4] }}";
    let steps = Orchestrator::new([Step::action("look", Action::new(look))]);
    let report = ask(
        [agent("plan").runs(steps).output_template(printed)],
        &parroting(),
    )
    .await
    .unwrap();
    assert_eq!(
        report.output(),
        r#"{"a": [true, null], "b": "007"} [true,null] 007 {"a""#
    );
}

#[test]
fn paid_skills_in_the_templates_of_a_maps_items_are_forecast() {
    let one =
        acting(counting("free", "ok").0, json!({})).output_template("{{ skill('buy').output }}");
    let topology = Topology::builder()
        .agent(agent("each").runs(Map::over_template("{{ input }}", one).max_items(1000)))
        .skill(counting("buy", "ok").0.cost(Usd::cents(1)));
    let forecast = Runtime::builder(topology.build().unwrap())
        .forecast(100)
        .unwrap();
    assert!(forecast.worst_case().cost().unwrap() >= Usd::dollars(10));
}
