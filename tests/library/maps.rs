//! Maps, an orchestrator that carries on, and delegations that are made at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use handoff::model::{ModelError, ModelErrorKind, Reply};
use handoff::testing::{ScriptedModel, say};
use handoff::{
    Action, Agent, Decision, Edge, Limits, Map, ModelConfig, OnError, Orchestrator, Price, Request,
    Runtime, Sequential, Status, Step, StopKind, Topology, Usd,
};
use serde_json::{Value, json};

use crate::support::{
    agent, ask, assert_has, assert_replays, calls, doing, go, parroting, report_of, runtime,
    stored, team,
};

fn each(map: Map) -> Agent {
    agent("each").runs(map)
}

#[tokio::test(start_paused = true)]
async fn items_run_at_once_up_to_the_concurrency_and_come_back_in_order() {
    let wait = doing("wait", async |_, arguments| {
        tokio::time::sleep(Duration::from_secs(arguments["for"].as_u64().unwrap())).await;
        Ok(arguments)
    });
    let waiter = agent("waiter").runs(
        Action::new(wait).arguments_template(json!({"for": "{{ item }}", "at": "{{ index }}"})),
    );
    for (concurrency, seconds) in [(3, 3), (1, 6)] {
        let started = tokio::time::Instant::now();
        let map = Map::over(|_| Ok(vec![3, 1, 2]), waiter.clone()).concurrency(concurrency);
        let report = ask([each(map)], &parroting()).await.unwrap();
        assert_eq!(
            report.output_as::<Value>().unwrap(),
            json!([{"for": 3, "at": 0}, {"for": 1, "at": 1}, {"for": 2, "at": 2}])
        );
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}

#[tokio::test]
async fn an_item_is_the_whole_request_of_its_child_and_stays_text() {
    let model = parroting();
    let list = || Ok(vec![json!("{{ input }}"), json!({"id": 7})]);
    let report = ask([each(Map::over(move |_| list(), agent("one")))], &model)
        .await
        .unwrap();
    assert_eq!(
        report.output_as::<Value>().unwrap(),
        json!(["{{ input }}", r#"{"id":7}"#])
    );

    let map = Map::over_template(
        json!(["a", "b"]),
        agent("one").instructions_template("On {{ item }}."),
    );
    let model = parroting();
    let report = ask(
        [each(map.input_template(
            "{{ index }}: {{ item }} of {{ input }}",
        ))],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(
        report.output_as::<Value>().unwrap(),
        json!(["0: a of REQUEST", "1: b of REQUEST"])
    );
    assert_eq!(model.requests()[1].system(), "On b.");
}

#[tokio::test]
async fn a_composite_or_another_map_can_be_the_child_and_an_empty_list_calls_nothing() {
    let inner = agent("inner").runs(Map::over_template(
        "{{ item }}",
        agent("steps").runs(Sequential::new([agent("one")])),
    ));
    let model = parroting();
    let report = ask(
        [each(Map::over_template(
            json!([["a", "b"], [], ["c"]]),
            inner,
        ))],
        &model,
    )
    .await
    .unwrap();
    assert_eq!(
        report.output_as::<Value>().unwrap(),
        json!([["a", "b"], [], ["c"]])
    );
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test]
async fn a_longer_list_stops_the_run_before_any_item_and_a_resume_with_more_room_finishes_it() {
    let topology = |most| {
        team([each(
            Map::over_template("{{ range(17) | list }}", agent("one")).max_items(most),
        )])
    };
    let model = parroting();
    let (builder, store) = stored(topology(15), model.clone()).await;
    let error = builder.build().unwrap().run(go()).await.unwrap_err();
    assert_eq!(
        (
            error.kind(),
            error.report().status(),
            model.requests().len()
        ),
        (StopKind::Iterations, Status::Stopped, 0)
    );
    assert_has(error, &["17 items", "`max_items` is 15"], &[]);

    let roomy = Runtime::builder(topology(17))
        .model(model)
        .store(store)
        .build()
        .unwrap();
    assert_eq!(
        roomy
            .resume("r")
            .await
            .unwrap()
            .output_as::<Vec<String>>()
            .unwrap()
            .len(),
        17
    );
}

#[tokio::test]
async fn what_is_no_list_is_named() {
    for (over, words) in [
        ("{{ input }}", "is text"),
        ("{{ {'a': 1} }}", "is a map"),
        ("{{ none }}", "is null"),
        ("{{ vars.rows }}", "`vars.rows` is undefined"),
    ] {
        let error = ask([each(Map::over_template(over, agent("one")))], &parroting())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), StopKind::Topology);
        assert_has(error, &["`over`", words], &[]);
    }
    let refusal = |map: Map| Topology::linear([each(map)]).unwrap_err().to_string();
    assert_has(
        refusal(Map::over_template("plan.output", agent("one"))),
        &["no list"],
        &[],
    );
    assert_has(
        refusal(Map::over_template(json!([]), agent("one")).max_items(0)),
        &["`max_items` of 0"],
        &[],
    );
    assert_has(
        Topology::linear([agent("a").instructions_template("{{ item }}")]).unwrap_err(),
        &["not inside a map"],
        &[],
    );
}

#[tokio::test]
async fn errors_are_by_item_and_a_resume_tries_again_only_if_all_failed() {
    let map = |list: Value| Map::over_template(list, agent("one"));
    let mixed = || json!(["a", "BAD", "", "d"]);
    let (builder, _) = stored(
        team([each(map(mixed()).on_error(OnError::Continue))]),
        parroting(),
    )
    .await;
    let report = builder.clone().build().unwrap().run(go()).await.unwrap();
    assert_eq!(
        report.output_as::<Value>().unwrap(),
        json!(["a", null, null, "d"])
    );
    assert_eq!(
        Vec::from_iter(report.errors().iter().map(|error| error.item())),
        [Some(1), Some(2)]
    );
    assert_has(&report.errors()[0], &["item 1 of `each`"], &["each`: item"]);
    assert_replays(&builder, &report).await;

    let error = ask([each(map(json!(["a", "BAD"])))], &parroting())
        .await
        .unwrap_err();
    assert_eq!(error.report().stop().unwrap().item(), Some(1));

    let lone = ask(
        [each(map(json!(["BAD"])).on_error(OnError::Continue))],
        &parroting(),
    )
    .await;
    assert_eq!(lone.unwrap().output_as::<Value>().unwrap(), json!([null]));

    let failures = Arc::new(AtomicU32::new(0));
    let recovering =
        ScriptedModel::new().otherwise(move |_| match failures.fetch_add(1, Ordering::SeqCst) {
            0 | 1 => Err(ModelError::new(ModelErrorKind::Auth, "no key")),
            _ => Ok(Reply::new("fine")),
        });
    let (builder, _) = stored(
        team([each(map(json!(["a", "b"])).on_error(OnError::Continue))]),
        recovering,
    )
    .await;
    let runtime = builder.build().unwrap();
    assert_eq!(
        runtime.run(go()).await.unwrap_err().kind(),
        StopKind::Provider
    );
    assert_eq!(
        runtime
            .resume("r")
            .await
            .unwrap()
            .output_as::<Value>()
            .unwrap(),
        json!(["fine", "fine"])
    );
}

#[tokio::test]
async fn deciding_on_one_item_does_not_set_off_one_that_failed() {
    let runs = Arc::new(AtomicU32::new(0));
    let counter = runs.clone();
    let pay = doing("pay", move |_, arguments| {
        counter.fetch_add(1, Ordering::SeqCst);
        async move {
            if arguments["usd"] == 0 {
                Err("nothing to pay".into())
            } else {
                Ok("paid")
            }
        }
    });
    let action = Action::new(pay.approval_template("{{ arguments.usd > 100 }}"))
        .arguments_template(json!({"usd": "{{ item }}"}));
    let map = Map::over_template(json!([0, 500, 5]), agent("payer").runs(action))
        .on_error(OnError::Continue);
    let (builder, store) = stored(team([each(map)]), parroting()).await;
    let runtime = builder.clone().build().unwrap();

    let paused = runtime.run(go()).await;
    assert_eq!(report_of(&paused).pending().len(), 1);
    assert_replays(&builder, report_of(&paused)).await;
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();
    assert_eq!(
        (
            report.output_as::<Value>().unwrap(),
            runs.load(Ordering::SeqCst)
        ),
        (json!([null, "paid", "paid"]), 3)
    );
    assert_replays(&builder, &report).await;
}

#[tokio::test]
async fn all_items_share_one_budget_and_the_forecast_counts_max_items() {
    let agents = |most| {
        [each(
            Map::over_template("{{ range(1000) | list }}", agent("one"))
                .max_items(most)
                .on_error(OnError::Continue),
        )]
    };
    let model = parroting();
    let error = runtime(agents(1000), model.clone(), Limits::new().calls(40))
        .run("go")
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), model.requests().len()),
        (StopKind::Calls, 40)
    );

    let report = runtime(agents(1000), parroting(), Limits::new())
        .run("go")
        .await
        .unwrap();
    assert_eq!(report.usage().calls(), 1000);

    let priced = ModelConfig::new(parroting()).price(Price::new(Usd::dollars(1), Usd::dollars(1)));
    let forecast = |most| {
        Runtime::builder(team(agents(most)))
            .model(priced.clone())
            .forecast(100)
            .unwrap()
    };
    assert_eq!(
        forecast(100).worst_case().calls(),
        10 * forecast(10).worst_case().calls()
    );
    assert!(forecast(1000).worst_case().tokens() <= 11 * forecast(100).worst_case().tokens());
    assert!(forecast(100).smallest_cap().unwrap() > forecast(10).smallest_cap().unwrap());
}

#[tokio::test]
async fn the_state_of_items_is_merged_in_their_order() {
    let one = agent("one").set("seen", "{{ state.seen + [output] }}");
    let topology = Topology::builder()
        .agent(each(Map::over_template(json!(["a", "b", "c"]), one)))
        .state("seen", json!([]))
        .merge_state("seen", |before: Vec<String>, so_far, new| {
            [&so_far, &new[before.len()..]].concat()
        });
    let topology = topology.build().unwrap();
    assert!(topology.warnings().is_empty());
    let runtime = Runtime::builder(topology)
        .model(parroting())
        .build()
        .unwrap();
    assert_eq!(
        runtime
            .run("go")
            .await
            .unwrap()
            .state::<Vec<String>>("seen")
            .unwrap(),
        ["a", "b", "c"]
    );
}

#[test]
fn items_that_add_to_a_state_with_no_merge_draw_a_warning() {
    let one = agent("one").set("seen", "{{ state.seen + [output] }}");
    let topology = Topology::builder()
        .agent(each(Map::over_template(json!(["a"]), one)))
        .state("seen", json!([]));
    assert_has(
        &topology.build().unwrap().warnings()[0],
        &["only the last item's change is kept"],
        &[],
    );
}

#[tokio::test]
async fn an_orchestrator_that_carries_on_treats_a_failed_step_as_skipped_even_after_a_resume() {
    let steps = |on_error| {
        let steps = [
            Step::new("good", agent("one")).input_template("fine"),
            Step::new("bad", "one").input_template("once"),
            Step::new("only_with_bad", "one").when_template("{{ bad.output }}"),
            Step::new("merge", "one").input_template("[{{ good.output }}] [{{ bad.output }}]"),
        ];
        team([
            agent("plan")
                .runs(Orchestrator::new(steps).on_error(on_error))
                .then(Edge::to("last").approval()),
            agent("last").output_template("{{ merge.output }}"),
        ])
    };
    let model = || {
        let failures = Arc::new(AtomicU32::new(0));
        ScriptedModel::new().otherwise(move |request| match request.text().trim() {
            "once" if failures.fetch_add(1, Ordering::SeqCst) == 0 => {
                Err(ModelError::new(ModelErrorKind::Auth, "no key"))
            }
            text => Ok(Reply::new(text)),
        })
    };
    let (builder, store) = stored(steps(OnError::Continue), model()).await;
    let runtime = builder.clone().build().unwrap();
    runtime.run(go()).await.unwrap_err();
    store
        .decide("r", None, Decision::approve("ana"))
        .await
        .unwrap();
    let report = runtime.resume("r").await.unwrap();
    assert_eq!(
        (report.output(), report.degraded(), report.errors().len()),
        ("[fine] []", &[StopKind::Provider][..], 1)
    );
    assert_eq!(report.output_of("only_with_bad"), None);
    assert_replays(&builder, &report).await;

    let (builder, _) = stored(steps(OnError::Fail), model()).await;
    assert_eq!(
        builder.build().unwrap().run(go()).await.unwrap_err().kind(),
        StopKind::Provider
    );
}

#[tokio::test]
async fn delegations_made_at_once_keep_all_their_outputs() {
    let delegate = ("transfer_to_helper", "{}");
    let model = ScriptedModel::new()
        .on(
            "lead",
            [
                calls(&[delegate; 2]),
                calls(&[("transfer_to_helper", r#"{"reason": "more"}"#)]),
                say("done"),
            ],
        )
        .on("helper", [say("A"), say("B"), say("C")]);
    let lead = agent("lead")
        .handoff(Edge::to("helper").returns())
        .output_template("{{ helper.outputs | join }} {{ helper.output }} {{ helper }}");
    let (builder, _) = stored(team([lead, agent("helper")]), model).await;
    let report = builder
        .clone()
        .build()
        .unwrap()
        .run(Request::new("go"))
        .await
        .unwrap();
    let mut answers = report.all_outputs_of("helper");
    assert_has(
        report.output(),
        &[&format!("{} C {{", answers.concat())],
        &["outputs"],
    );
    assert_eq!(json!(report)["all_outputs"], json!({"helper": answers}));
    answers.sort_unstable();
    assert_eq!(
        (answers, report.all_outputs_of("lead").len()),
        (vec!["A", "B", "C"], 1)
    );
    assert_replays(&builder, &report).await;
}
