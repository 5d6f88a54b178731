//! Delegates that tools and hooks run.

use std::time::Duration;

use futures::future::try_join_all;
use handoff::model::{ModelRequest, Reply};
use handoff::testing::{ScriptedModel, call, say};
use handoff::{
    Agent, BoxError, ChosenBy, Context, Decision, Edge, Hook, Limits, PendingKind, Resume, Runtime,
    StopKind, ToolConfig, Topology,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::support::recorder::Recorder;
use crate::support::{
    Mode, agent, assert_has, assert_replays, calls, counting, doing, go, last_results, naming,
    runtime, stored, team, tool_names,
};

/// Asks `to`, or else `clerk`, about all its `inputs` at once.
fn asking() -> ToolConfig {
    doing("ask", async |context, arguments| {
        let inputs = arguments["inputs"].as_array().unwrap().iter();
        let to = arguments["to"].as_str().unwrap_or("clerk");
        try_join_all(inputs.map(|input| context.delegate(to, input.as_str().unwrap()))).await
    })
}

fn boss(tool: ToolConfig) -> Agent {
    agent("boss")
        .tool(tool)
        .handoff(Edge::to("clerk").for_code())
}

fn echoing() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| Ok(say(request.text().to_uppercase())))
}

fn ask(inputs: &[&str]) -> Reply {
    call("ask", json!({"inputs": inputs}))
}

#[tokio::test(start_paused = true)]
async fn many_run_at_once_on_their_input_alone_and_are_in_the_report_and_the_trace() {
    let model = echoing()
        .on("boss", [ask(&["a", "b", "c"]), say("Done.")])
        .latency(Duration::from_secs(1));
    let runtime = runtime(
        [boss(asking()), agent("clerk")],
        model.clone(),
        Limits::new(),
    );
    let started = Instant::now();

    let report = Mode::Streamed
        .run(&runtime, &model, "PRIVATE")
        .await
        .unwrap();

    assert_eq!(started.elapsed(), Duration::from_secs(3));
    let last = model.requests().pop().unwrap();
    assert_eq!(
        (tool_names(&last), last_results(&last)),
        (vec!["ask"], vec![r#"["A","B","C"]"#.into()])
    );
    assert_eq!(report.path(), ["boss", "clerk", "clerk", "clerk"]);
    assert!(report.handoffs().iter().all(|handoff| (
        handoff.chosen_by(),
        handoff.depth(),
        handoff.usage().calls()
    ) == (ChosenBy::Code, 1, 1)));

    let (recorder, _installed) = Recorder::install();
    model.on("boss", [ask(&["a"])]);
    runtime.run("go").await.unwrap();
    let parent = recorder.named("invoke_agent clerk").parent.unwrap();
    assert_eq!(recorder.spans()[parent].name, "execute_tool ask");
}

#[tokio::test]
async fn only_a_declared_delegate_runs_and_only_within_its_edges_rules() {
    let typed = Edge::to("typed")
        .for_code()
        .payload_schema(json!({"required": ["id"]}));
    let agents = [
        agent("boss")
            .tool(asking().ordered(true))
            .handoff(Edge::to("clerk").returns().max(1))
            .handoff("next")
            .handoff(typed),
        agent("clerk"),
        agent("next"),
        agent("typed").instructions_template("{{ payload.id }}"),
    ];
    let asked = [
        ("next", "a"),
        ("clerk", "a"),
        ("clerk", "b"),
        ("typed", "{}"),
        ("typed", r#"{"id": 7}"#),
        ("clerk", " "),
    ];
    let asked = asked.map(|(to, input)| json!({"to": to, "inputs": [input]}).to_string());
    let model = naming().on(
        "boss",
        [calls(
            &asked
                .each_ref()
                .map(|arguments| ("ask", arguments.as_str())),
        )],
    );

    let report = runtime(agents, model.clone(), Limits::new())
        .run("go")
        .await
        .unwrap();

    assert_eq!(report.path(), ["boss", "clerk", "typed"]);
    let results = last_results(&model.requests().pop().unwrap());
    let expected = [
        "no such delegate",
        "clerk",
        "closed by its `max`",
        "the edge's payload",
        "typed",
        "is empty",
    ];
    results
        .iter()
        .zip(expected)
        .for_each(|(result, words)| assert_has(result, &[words], &[]));
    assert_eq!(model.requests_of("typed")[0].system(), "7");
}

#[tokio::test]
async fn a_tool_can_neither_pass_a_limit_nor_hide_that_it_met_one() {
    let careless = || {
        doing("ask", async |context, _| {
            Ok(context.delegate("clerk", "x").await.unwrap_or_default())
        })
    };
    for (limits, kind) in [
        (Limits::new().calls(3), StopKind::Calls),
        (Limits::new().depth(2), StopKind::Depth),
    ] {
        let again = agent("clerk")
            .tool(careless())
            .handoff(Edge::to("clerk").for_code());
        let model = ScriptedModel::new().otherwise(|_| Ok(ask(&[])));

        let error = Mode::Streamed
            .ask([boss(careless()), again], &model, limits)
            .await
            .unwrap_err();

        assert_eq!((error.kind(), model.requests().len()), (kind, 3));
    }
}

#[tokio::test]
async fn a_tool_that_is_cut_off_runs_again_only_if_it_may_and_pays_for_no_sub_call_twice() {
    for is_repeatable in [true, false] {
        // On its second go it asks in another order, and for one thing less.
        let orders = parking_lot::Mutex::new(vec![vec!["c", "a"], vec!["a", "b", "c"]]);
        let tool = doing("ask", move |context, _| {
            let inputs = orders.lock().pop().unwrap();
            async move {
                let mut answers = Vec::new();
                for input in inputs {
                    context.update_state("asked", |asked: &mut u32| *asked += 1)?;
                    answers.push(context.delegate("clerk", input).await?);
                }
                Ok(answers)
            }
        });
        let model = echoing().on("boss", [ask(&[]), say("Done.")]);
        let (builder, store) = stored(
            team([boss(tool.repeatable(is_repeatable)), agent("clerk")]),
            model.clone(),
        )
        .await;
        let runtime = builder.clone().build().unwrap();

        let stopped = runtime
            .run(go().limits(Limits::new().calls(3)))
            .await
            .unwrap_err();
        assert_eq!(
            (stopped.kind(), &json!(stopped.report())["state"]),
            (StopKind::Calls, &json!({}))
        );
        assert_replays(&builder, stopped.report()).await;
        let resume = || runtime.resume(Resume::new("r").limits(Limits::new().calls(5)));
        if !is_repeatable {
            let paused = resume().await.unwrap_err();
            assert_eq!(
                (
                    paused.report().pending()[0].kind(),
                    paused.report().usage().calls()
                ),
                (PendingKind::Rerun, 3)
            );
            store
                .decide("r", None, Decision::approve("ana"))
                .await
                .unwrap();
        }
        let report = resume().await.unwrap();

        assert_eq!(
            last_results(&model.requests().pop().unwrap()),
            [r#"["C","A"]"#]
        );
        assert_eq!(
            (
                model.requests().len(),
                report.usage().calls(),
                report.state::<u32>("asked").unwrap()
            ),
            (5, 5, 2)
        );
        assert_replays(&builder, &report).await;
    }
}

#[tokio::test]
async fn all_that_sub_calls_await_is_pending_at_once_and_their_state_comes_back() {
    let clerk = agent("clerk")
        .tool(counting("pay", "Paid.").0.approval())
        .set("last", "{{ input }}");
    let topology = Topology::builder()
        .agents([boss(asking().repeatable(true)), clerk])
        .state("last", ());
    let pay = || call("pay", json!({}));
    let model = naming()
        .on("boss", [ask(&["a", "b"])])
        .on("clerk", [pay(), pay()]);
    let (builder, store) = stored(topology.build().unwrap(), model).await;
    let runtime = builder.clone().build().unwrap();

    assert_eq!(
        runtime
            .run(go())
            .await
            .unwrap_err()
            .report()
            .pending()
            .len(),
        2
    );
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();

    assert_eq!(report.state::<Value>("last").unwrap(), "b");
    assert_replays(&builder, &report).await;
}

struct Translate;

impl Hook for Translate {
    async fn before_model(
        &self,
        context: &Context,
        request: &mut ModelRequest,
    ) -> Result<Option<Reply>, BoxError> {
        request.set_system(context.delegate("clerk", request.system()).await?);
        Ok(None)
    }
}

#[tokio::test]
async fn a_hook_makes_sub_calls_too() {
    let topology = team([
        boss(asking()).instructions("help").hook(Translate),
        agent("clerk"),
    ]);
    let model = echoing();
    let (builder, _) = stored(topology, model.clone()).await;
    let runtime: Runtime = builder.clone().build().unwrap();

    runtime
        .run(go().limits(Limits::new().calls(1)))
        .await
        .unwrap_err();
    let report = runtime
        .resume(Resume::new("r").limits(Limits::new().calls(2)))
        .await
        .unwrap();

    assert_eq!(
        (model.requests().len(), model.requests()[1].system()),
        (2, "HELP")
    );
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn the_state_of_one_whose_answer_is_never_awaited_is_kept_once() {
    let hasty = doing("ask", async |context, _| {
        let answer = context.delegate("clerk", "x");
        tokio::time::sleep(Duration::from_millis(1)).await;
        drop(answer);
        Ok("Asked.")
    });
    let slow = doing("pay", async |context, _| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        context.update_state("paid", |paid: &mut u32| *paid += 1)
    });
    let topology = Topology::builder()
        .agents([boss(hasty), agent("clerk").tool(slow)])
        .merge_state("paid", |began: u32, so_far: u32, own: u32| {
            so_far + own - began
        });
    let model = naming()
        .on("boss", [ask(&[])])
        .on("clerk", [call("pay", json!({}))]);
    let (builder, _) = stored(topology.build().unwrap(), model).await;

    let report = builder.clone().build().unwrap().run(go()).await.unwrap();

    assert_eq!(report.state::<u32>("paid").unwrap(), 1);
    assert_replays(&builder, &report).await;
}
