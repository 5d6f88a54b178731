//! Routers that score edges, and the check of descriptions.

use handoff::config::TopologyFile;
use handoff::inspect::doubts;
use handoff::model::{Embedder, Embeddings, ModelError};
use handoff::providers::{HttpEmbedder, HttpModel, Provider};
use handoff::store::Store;
use handoff::testing::{ScriptedModel, say, transfer};
use handoff::{
    Agent, ChosenBy, Edge, Limits, Price, Request, Resume, Router, Runtime, StopKind, Topology,
    Usd, WhenUnsure,
};
use serde_json::json;

use crate::support::mock::{self, Mock};
use crate::support::{Mode, agent, always, assert_has, team, tool_names};

/// Counts two words, which is enough to tell two descriptions apart.
struct Words;

impl Embedder for Words {
    async fn embed(&self, texts: &[String]) -> Result<Embeddings, ModelError> {
        Ok(Embeddings::new(
            texts
                .iter()
                .map(|text| {
                    ["billing", "tech"]
                        .map(|word| text.matches(word).count() as f32)
                        .to_vec()
                })
                .collect(),
        ))
    }
}

#[tokio::test]
async fn an_embedding_router_makes_no_call_and_leaves_the_same_record() {
    let model = always(say("answer"));
    let hub = agent("hub")
        .router(Router::Embedding)
        .handoff("billing")
        .handoff(Edge::to("tech").when(|context| context.var("closed").is_none()));
    let runtime = Runtime::builder(team([hub, agent("billing"), agent("tech")]))
        .model(model.clone())
        .embedder(Words)
        .build()
        .unwrap();
    let report = Mode::Streamed
        .run(&runtime, &model, "tech, please")
        .await
        .unwrap();
    let handoff = &report.handoffs()[0];
    assert_eq!(
        (handoff.to(), handoff.chosen_by(), report.usage().calls()),
        ("tech", ChosenBy::Embedding, 1)
    );
    assert!(matches!(
        Vec::from_iter(handoff.scores())[..],
        [("tech", 0.85..), ("billing", ..0.05)]
    ));
    assert_eq!(
        runtime
            .run(Request::new("tech, please").var("closed", true))
            .await
            .unwrap()
            .agent(),
        Some("billing")
    );
}

fn scored(hub: Agent, spokes: impl IntoIterator<Item = Agent>, model: &ScriptedModel) -> Runtime {
    Runtime::builder(Topology::star(hub, spokes).unwrap())
        .model(model.clone())
        .embedder(Words)
        .build()
        .unwrap()
}

#[tokio::test]
async fn examples_teach_the_router_and_no_model_is_shown_them() {
    let (model, hub) = (always(say("answer")), || {
        agent("hub").router(Router::Embedding)
    });
    let spokes = || {
        [
            agent("x").examples(["a billing matter"]),
            agent("y").examples(["a tech matter", "my invoice is blank"]),
        ]
    };
    for (request, expected) in [("billing", "x"), ("tech", "y"), ("blank invoices", "y")] {
        assert_eq!(
            scored(hub(), spokes(), &model)
                .run(request)
                .await
                .unwrap()
                .agent(),
            Some(expected)
        );
    }
    assert!(
        model
            .requests()
            .iter()
            .all(|request| !format!("{request:?}").contains("matter"))
    );
}

#[tokio::test]
async fn an_unsure_router_asks_the_model_or_takes_its_default_edge_and_a_sure_one_does_neither() {
    let model = always(say("answer")).on("hub", [transfer("billing")]);
    for (unsure, request, target, by, calls) in [
        (
            WhenUnsure::To("human".into()),
            "weather",
            "human",
            ChosenBy::Unsure,
            1,
        ),
        (WhenUnsure::Model, "weather", "billing", ChosenBy::Model, 2),
        (WhenUnsure::Model, "tech", "tech", ChosenBy::Embedding, 1),
    ] {
        let hub = agent("hub").router(Router::Embedding).when_unsure(unsure);
        let report = scored(hub, ["billing", "tech", "human"].map(agent), &model)
            .run(request)
            .await
            .unwrap();
        let handoff = &report.handoffs()[0];
        assert_eq!(
            (
                handoff.to(),
                handoff.chosen_by(),
                handoff.scores().count(),
                report.usage().calls()
            ),
            (target, by, 3, calls)
        );
    }
    let lost = agent("hub")
        .router(Router::Embedding)
        .when_unsure(WhenUnsure::To("humn".into()));
    assert_has(
        Topology::star(lost, [agent("human")]).unwrap_err(),
        &["did you mean `human`?"],
        &[],
    );
}

#[tokio::test]
async fn a_shortlist_lets_a_star_of_500_fit_and_without_it_check_points_there() {
    let spokes = || {
        (0..499)
            .map(|at| agent(&format!("desk{at}")))
            .chain([agent("tech")])
    };
    let model = always(say("answer")).on("hub", [transfer("desk400"), transfer("tech")]);
    let report = scored(agent("hub").router(Router::Shortlist), spokes(), &model)
        .run("tech")
        .await
        .unwrap();
    let handoff = &report.handoffs()[0];
    assert_eq!(
        (
            handoff.to(),
            handoff.chosen_by(),
            handoff.candidates().count()
        ),
        ("tech", ChosenBy::Shortlist, 10)
    );
    assert_eq!(tool_names(&model.requests()[0]).len(), 10);

    let hosted = Runtime::builder(Topology::star(agent("hub"), spokes()).unwrap())
        .model(handoff::model("openai:gpt-6-luna").unwrap());
    assert_has(
        hosted.forecast(1).unwrap_err(),
        &["500 tools and handoffs", "takes 128", "`router: shortlist`"],
        &[],
    );
}

async fn embeddings() -> Mock {
    Mock::start(|request, _| {
        let texts = request.body["input"].as_array().unwrap().iter().enumerate().rev();
        let data = texts.map(|(index, text)| json!({"index": index, "embedding": (["billing", "tech"].map(|word| text.to_string().matches(word).count()))}));
        mock::json(200, json!({"data": Vec::from_iter(data), "usage": {"prompt_tokens": 100}}))
    })
    .await
}

#[tokio::test]
async fn an_endpoints_calls_are_budgeted_journaled_and_cached() {
    let (service, cache, store) = (
        embeddings().await,
        tempfile::tempdir().unwrap(),
        Store::in_memory().await.unwrap(),
    );
    let builder = |tech: Agent, price: Option<Price>| {
        let embedder = HttpEmbedder::new(
            HttpModel::builder(Provider::OpenAiChat, "embed")
                .base_url(&service.url)
                .build()
                .unwrap(),
        );
        let star = Topology::star(
            agent("hub").router(Router::Embedding),
            [agent("billing"), tech],
        )
        .unwrap();
        let builder = Runtime::builder(star)
            .model(always(say("answer")))
            .embedder(price.into_iter().fold(embedder, HttpEmbedder::price));
        builder
            .vector_cache(cache.path())
            .store(store.clone())
            .limits(Limits::new().cost(Usd::dollars(1)))
    };
    assert_has(
        builder(agent("tech"), None).build().unwrap_err(),
        &["`openai-chat:embed`", "has no price"],
        &[],
    );
    let runtime = |tech| {
        builder(tech, Some(Price::new(Usd::dollars(10), Usd::ZERO)))
            .build()
            .unwrap()
    };
    let stopped = runtime(agent("tech"))
        .run(
            Request::new("tech")
                .run_id("r")
                .limits(Limits::new().calls(1)),
        )
        .await
        .unwrap_err();
    assert_eq!(
        (stopped.kind(), service.received().len()),
        (StopKind::Calls, 1)
    );
    let report = runtime(agent("tech"))
        .resume(Resume::new("r").limits(Limits::new().calls(3)))
        .await
        .unwrap();
    assert_eq!(
        (report.agent(), report.usage().calls(), report.cost()),
        (Some("tech"), 3, Usd::micros(2000))
    );
    builder(agent("tech"), None).replay("r").await.unwrap();

    // The chat model is free, so all that is forecast is the embedder's.
    let forecast = builder(agent("tech"), Some(Price::new(Usd::dollars(10), Usd::ZERO)))
        .forecast(4)
        .unwrap();
    assert!(forecast.worst_case().cost().unwrap() >= report.cost());
    assert!(forecast.smallest_cap().unwrap() > Usd::cents(1));

    runtime(agent("tech").examples(["It crashed."]))
        .run("tech")
        .await
        .unwrap();
    let sent: Vec<_> = service
        .received()
        .iter()
        .skip(1)
        .map(|request| request.body["input"].clone())
        .collect();
    assert_eq!(
        sent,
        [json!(["tech"]), json!(["It crashed."]), json!(["tech"])]
    );
}

#[test]
fn descriptions_that_are_vague_or_alike_are_named_and_good_ones_are_not() {
    let described = |descriptions: &[&str]| {
        let spokes = descriptions
            .iter()
            .enumerate()
            .map(|(at, description)| Agent::new(format!("a{at}"), description));
        Vec::from_iter(
            doubts(&Topology::star(agent("hub"), spokes).unwrap())
                .iter()
                .map(|doubt| doubt.agents().join(" ")),
        )
    };
    assert_eq!(
        described(&[
            "Handles billing questions.",
            "Handles technical questions.",
            "請求と返金"
        ]),
        [""; 0]
    );
    assert_eq!(
        described(&[
            "Helps users with various things.",
            "Invoices and refunds.",
            "Refunds and invoices!"
        ]),
        ["a0", "a1 a2"]
    );
    assert_eq!(
        described(&[
            "Cards.",
            "Lost or stolen cards, and fraud on an account.",
            "Loans."
        ]),
        ["a0 a1"]
    );
    for example in ["support", "star", "hybrid", "research"] {
        let topology = TopologyFile::read(format!("examples/{example}.yaml"))
            .unwrap()
            .topology()
            .unwrap()
            .into_inner();
        assert!(doubts(&topology).is_empty(), "{example}");
    }
}

/// A service that never answers.
struct Silent;

impl Embedder for Silent {
    async fn embed(&self, _: &[String]) -> Result<Embeddings, ModelError> {
        std::future::pending().await
    }

    fn service(&self) -> Option<handoff::model::ModelInfo> {
        Some(handoff::model::ModelInfo::new("test", "silent"))
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_waits_for_anothers_index_keeps_to_its_time_limit() {
    let hub = agent("hub")
        .router(Router::Embedding)
        .handoff("billing")
        .handoff("tech");
    let runtime = Runtime::builder(team([hub, agent("billing"), agent("tech")]))
        .model(always(say("answer")))
        .embedder(Silent)
        .build()
        .unwrap();
    let second = std::time::Duration::from_secs(1);
    let _builder = runtime.run("billing").detach();
    tokio::time::sleep(second).await;

    let started = tokio::time::Instant::now();
    let error = runtime
        .run(Request::new("tech").limits(Limits::new().time(second)))
        .await
        .unwrap_err();

    assert_eq!((error.kind(), started.elapsed()), (StopKind::Time, second));
}
