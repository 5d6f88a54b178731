//! Tools that cost money, and the images and documents that tools give.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use handoff::model::ModelRequest;
use handoff::store::{Filter, GroupBy};
use handoff::testing::{ScriptedModel, call, say};
use handoff::{
    Caps, Edge, Limits, ModelConfig, Part, Pool, Request, Resume, Runtime, StopKind, ToolOutput,
    Topology, Usd,
};
use serde_json::json;

use crate::support::billing::Billing;
use crate::support::recorder::Recorder;
use crate::support::{
    Mode, agent, assert_has, assert_replays, calls, counting, doing, go, last_results, media_in,
    naming, runtime, stored, team,
};

fn searches(count: usize) -> ScriptedModel {
    let arguments: Vec<String> = (0..count).map(|n| json!({"n": n}).to_string()).collect();
    let reply = calls(&Vec::from_iter(
        arguments
            .iter()
            .map(|arguments| ("search", arguments.as_str())),
    ));
    ScriptedModel::new().otherwise(move |request| {
        Ok(if request.messages().len() == 1 {
            reply.clone()
        } else {
            say("Done.")
        })
    })
}

#[tokio::test]
async fn a_call_that_does_not_fit_never_runs_and_a_resume_pays_for_none_twice() {
    let (recorder, _installed) = Recorder::install();
    let (search, runs) = counting("search", "Found.");
    let (builder, store) = stored(
        team([agent("a").tool(search.cost(Usd::cents(2)))]),
        searches(4),
    )
    .await;
    let runtime = builder.clone().build().unwrap();

    let stopped = runtime
        .run(go().limits(Limits::new().cost(Usd::cents(5))))
        .await
        .unwrap_err();
    assert_eq!(
        (
            stopped.kind(),
            stopped.report().cost(),
            runs.load(Ordering::SeqCst)
        ),
        (StopKind::Cost, Usd::cents(4), 2)
    );
    assert_has(&stopped, &["the tool `search` needs $0.02"], &[]);
    assert_eq!(
        recorder.named("execute_tool search").fields["handoff.cost_usd"],
        "0.02"
    );

    let report = runtime
        .resume(Resume::new("r").limits(Limits::new().cost(Usd::cents(8))))
        .await
        .unwrap();
    assert_eq!(
        (
            report.usage().cost(),
            report.usage().calls(),
            runs.load(Ordering::SeqCst)
        ),
        (Some(Usd::cents(8)), 2, 4)
    );
    assert_replays(&builder, &report).await;
    let costs = store
        .costs_by(&Filter::new(), &GroupBy::Model)
        .await
        .unwrap();
    assert!(
        costs
            .groups()
            .any(|(key, usage)| (key, usage.cost()) == (Some("tool:search"), Some(Usd::cents(8))))
    );
}

#[tokio::test]
async fn processes_that_share_a_pool_make_only_the_calls_that_it_pays_for() {
    let (search, runs) = counting("search", "Found.");
    let (builder, store) = stored(
        team([agent("a").tool(search.cost(Usd::cents(1)))]),
        searches(3),
    )
    .await;
    let pool = || Pool::new("team", Caps::new().cost(Usd::cents(10)));

    join_all((0..8).map(|_| {
        builder
            .clone()
            .limits(Limits::new().pool(&pool()))
            .build()
            .unwrap()
            .run("go")
    }))
    .await;

    let balance = store.balance(&pool()).await.unwrap();
    assert_eq!(
        (
            runs.load(Ordering::SeqCst),
            balance.spent().cost(),
            balance.held().cost()
        ),
        (10, Usd::cents(10), Usd::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_cut_off_is_an_estimate_and_a_skill_in_a_template_is_paid_for_too() {
    let stuck = doing("search", async |_, _| {
        std::future::pending::<Result<(), _>>().await
    })
    .cost(Usd::cents(2));
    let limits = Limits::new().time(Duration::from_secs(1));
    let error = Mode::Streamed
        .ask([agent("a").tool(stuck)], &searches(1), limits)
        .await
        .unwrap_err();
    assert_eq!(
        (error.report().cost(), error.report().usage().estimated()),
        (Usd::cents(2), true)
    );

    let skill = counting("rate", "7").0.cost(Usd::cents(3));
    let topology = Topology::builder()
        .skill(skill)
        .agent(agent("a").instructions_template("{{ skill('rate').output }}"));
    let builder = Runtime::builder(topology.build().unwrap()).model(naming());
    assert!(builder.forecast(10).unwrap().worst_case().cost().unwrap() >= Usd::cents(3));
    assert_eq!(
        builder.build().unwrap().run("go").await.unwrap().cost(),
        Usd::cents(3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_paid_tools_sub_call_does_not_wait_for_the_tools_own_hold() {
    let search = doing("search", async |context, _| {
        context.delegate("clerk", "x").await
    })
    .cost(Usd::cents(90));
    let topology = team([
        agent("a")
            .tool(search)
            .handoff(Edge::to("clerk").for_code()),
        agent("clerk").model("paid"),
    ]);
    let model = searches(1);
    let runtime = Runtime::builder(topology)
        .model(model.clone())
        .alias("paid", Billing::new("clerk"));

    runtime
        .limits(Limits::new().cost(Usd::dollars(1)))
        .build()
        .unwrap()
        .run("go")
        .await
        .unwrap();

    assert_eq!(last_results(&model.requests()[1]), ["clerk"]);
}

#[tokio::test]
async fn a_tools_images_and_documents_are_shown_to_its_agent_and_held_for() {
    let shot = doing("shot", async |_, _| {
        let output = ToolOutput::text("Here.").with_part(Part::image("image/png", [1, 2]));
        Ok(output.with_part(Part::document("a.pdf", "application/pdf", [3])))
    });
    let agents = [agent("a").tool(shot).then("b"), agent("b")];
    let model = || naming().on("a", [call("shot", json!({}))]);

    let seeing = model();
    let (builder, _) = stored(team(agents.clone()), seeing.clone()).await;
    let runtime_with_store = builder.clone().build().unwrap();
    let report = runtime_with_store.run(go().session("s")).await.unwrap();
    runtime_with_store
        .run(Request::new("And now?").session("s"))
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(seeing.requests().iter().map(media_in)),
        [0, 2, 0, 2, 0]
    );
    seeing
        .requests()
        .iter()
        .for_each(crate::support::assert_valid_history);
    assert_replays(&builder, &report).await;

    let dear = ModelConfig::new(model()).image_tokens(50_000);
    let error = runtime(agents.clone(), dear, Limits::new().tokens(40_000))
        .run("go")
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.report().usage().calls()),
        (StopKind::Tokens, 1)
    );

    let blind = model();
    runtime(agents, TextOnly(blind.clone()), Limits::new())
        .run("go")
        .await
        .unwrap();
    assert_has(
        &last_results(&blind.requests()[1])[0],
        &["Here.", "image/png, which cannot be shown"],
        &[],
    );
}

struct TextOnly(ScriptedModel);

impl handoff::model::Model for TextOnly {
    fn info(&self) -> handoff::model::ModelInfo {
        handoff::model::ModelInfo::new("test", "text")
    }

    async fn call(
        &self,
        request: &ModelRequest,
        draft: &mut handoff::model::Draft<'_>,
    ) -> Result<handoff::model::Reply, handoff::model::ModelError> {
        self.0.call(request, draft).await
    }
}

#[tokio::test]
async fn a_call_that_a_cap_refuses_is_not_said_to_have_perhaps_taken_effect() {
    use crate::support::{doing, events_of};
    let pay = doing("pay", async |_, _| Ok("Paid.")).cost(Usd::dollars(2));
    let model = handoff::ModelConfig::new(naming().on("a", [call("pay", json!({}))]))
        .price(crate::support::billing::price());
    let runtime = stored(team([agent("a").tool(pay)]), model)
        .await
        .0
        .build()
        .unwrap();

    let (events, _) =
        events_of(runtime.run(go().limits(Limits::new().cost(Usd::dollars(1))))).await;

    assert_has(
        json!(events),
        &["before this could begin"],
        &["may not have"],
    );
}
