//! Holds that rest on a count or on an earlier call, and what is said where holds are in the way.

use handoff::model::Tokens;
use handoff::providers::Provider;
use handoff::store::Store;
use handoff::{
    History, Limits, ModelConfig, Parallel, Part, Price, Request, Runtime, StopKind, Topology, Usd,
};
use serde_json::{Value, json};

use crate::support::billing::{Billing, price};
use crate::support::dialects::{self, Says};
use crate::support::mock::{self, Mock, Received};
use crate::support::recorder::Recorder;
use crate::support::{agent, assert_has, runtime, team};

fn long_text() -> String {
    "word ".repeat(40_000)
}

/// A cap of a quarter more than this.
fn a_quarter_over(cost: Usd) -> Limits {
    Limits::new().cost(Usd::micros((cost.to_f64() * 1.25e6) as u64))
}

#[tokio::test(start_paused = true)]
async fn a_long_input_that_is_counted_finishes_under_a_quarter_more_than_it_costs() {
    for agents in [&["a"][..], &["a", "b"]] {
        let mut model = Billing::new("m");
        model.can_count = true;
        let chain = Topology::linear(agents.iter().map(|name| agent(name))).unwrap();
        let runtime = Runtime::builder(chain)
            .model(model.clone())
            .build()
            .unwrap();
        let ample = Request::new(long_text()).limits(Limits::new().cost(Usd::dollars(50)));
        runtime.run(ample).await.unwrap();
        assert_eq!(model.counts(), 0, "what fits is not counted");

        let real = model.bill();
        let report = runtime
            .run(Request::new(long_text()).limits(a_quarter_over(real)))
            .await
            .unwrap();

        assert_eq!(report.cost(), real);
        assert!(model.counts() >= 1);
    }
}

#[tokio::test(start_paused = true)]
async fn later_agents_are_held_by_what_the_first_was_metered_at() {
    let model = Billing::new("m");
    let chain = Topology::linear(["a", "b", "c", "d", "e"].map(agent)).unwrap();
    let runtime = Runtime::builder(chain)
        .model(model.clone())
        .build()
        .unwrap();
    let real = runtime.run(long_text()).await.unwrap().cost();

    runtime
        .run(Request::new(long_text()).limits(a_quarter_over(real)))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_sessions_next_turn_is_held_by_what_was_metered_also_in_another_process() {
    let (store, model) = (Store::in_memory().await.unwrap(), Billing::new("m"));
    let process = |model: &Billing| {
        // Its instructions differ from turn to turn.
        let desk = agent("a").instructions_template("Answer {{ input | length }} bytes.");
        Runtime::builder(team([desk]))
            .model(model.clone())
            .store(store.clone())
            .build()
            .unwrap()
    };
    let first = process(&model)
        .run(Request::new(long_text()).session("s"))
        .await
        .unwrap();
    let next = || {
        Request::new("And then?")
            .session("s")
            .limits(a_quarter_over(first.cost()))
    };

    let second = process(&model).run(next()).await.unwrap();
    assert_eq!(second.usage().overrun_tokens(), 0);
    process(&model).run(next()).await.unwrap();

    let on_another_model = process(&Billing::new("other"))
        .run(next())
        .await
        .unwrap_err();
    assert_eq!(on_another_model.kind(), StopKind::Cost);
}

#[tokio::test(start_paused = true)]
async fn a_history_keeps_its_meters_in_memory_and_for_its_own_entries_alone() {
    let runtime = runtime(
        [agent("a")],
        Billing::new("m"),
        Limits::new().cost(Usd::dollars(5)),
    );
    let first = runtime.run(long_text()).await.unwrap();
    let next = |history| {
        runtime.run(
            Request::new("And then?")
                .history(history)
                .limits(a_quarter_over(first.cost())),
        )
    };

    next(first.turn().clone()).await.unwrap();

    let read_back: History = serde_json::from_value(json!(first.turn())).unwrap();
    assert_eq!(&read_back, first.turn());
    assert_eq!(next(read_back).await.unwrap_err().kind(), StopKind::Cost);

    let mut other: History = [handoff::Entry::user("1 ".repeat(100_000))]
        .into_iter()
        .collect();
    other.append(first.turn());
    let needed = next(other)
        .await
        .unwrap_err()
        .stop()
        .shortfall()
        .unwrap()
        .needed();
    assert!(needed.cost() > Usd::dollars(1));
}

/// Counts as each provider does, and refuses the keys that its count endpoint refuses.
fn count_as(request: &Received) -> Option<axum::response::Response> {
    let only = |keys: &[&str], count: Value| {
        let is_allowed = request
            .body
            .as_object()
            .unwrap()
            .keys()
            .all(|key| keys.contains(&&**key));
        let has_text = request.bytes.len() > 200_000;
        mock::json(if is_allowed && has_text { 200 } else { 400 }, count)
    };
    Some(match &*request.uri {
        "/v1/responses/input_tokens" => only(
            &["model", "input", "instructions"],
            json!({"input_tokens": 50_000}),
        ),
        "/v1/messages/count_tokens" if request.headers.contains_key("anthropic-version") => only(
            &["model", "messages", "system"],
            json!({"input_tokens": 50_000}),
        ),
        "/v1beta/models/test-model:countTokens"
            if request.body["generateContentRequest"]["model"] == "models/test-model" =>
        {
            only(&["generateContentRequest"], json!({"totalTokens": 50_000}))
        }
        "/tokenize" => only(&["model", "messages"], json!({"count": 50_000})),
        _ => return None,
    })
}

async fn counting(provider: Provider) -> Mock {
    let done =
        move |request: &Received| dialects::reply(provider, request, &Says("Done.", vec![]), 0);
    Mock::start(move |request, _| count_as(request).unwrap_or_else(|| done(request))).await
}

fn real_cost() -> Usd {
    price().cost(&Tokens::new(50_000, 20))
}

#[tokio::test]
async fn each_providers_own_count_endpoint_is_asked() {
    for provider in [
        Provider::OpenAi,
        Provider::Anthropic,
        Provider::Gemini,
        Provider::OpenAiChat,
    ] {
        let (recorder, _installed) = Recorder::install();
        let mock = counting(provider).await;
        let run = async |model: handoff::providers::HttpModelBuilder| {
            let model = ModelConfig::new(model.build().unwrap()).price(price());
            runtime([agent("a")], model, a_quarter_over(real_cost()))
                .run(long_text())
                .await
        };

        let error = run(dialects::model(provider, &mock)).await.unwrap_err();
        assert_eq!(
            (error.kind(), mock.received().len()),
            (StopKind::Cost, 0),
            "off on another host"
        );

        let counted = dialects::model(provider, &mock).count_tokens(true);
        let report = run(counted)
            .await
            .unwrap_or_else(|error| panic!("{provider}: {error}"));
        assert_eq!((report.usage().calls(), mock.received().len()), (1, 2));
        assert_eq!(
            recorder.named("count_tokens test-model").fields["handoff.counted_tokens"],
            "50000"
        );
    }
}

#[tokio::test]
async fn if_counting_fails_the_byte_bound_stands() {
    let replies = [
        (404, json!({})),
        (429, json!({})),
        (200, json!({"input_tokens": 0})),
        (200, json!({"input_tokens": -5})),
        (200, json!("no")),
    ];
    for (status, body) in replies {
        let mock = Mock::start(move |_, _| mock::json(status, body.clone())).await;
        let model = dialects::model(Provider::OpenAi, &mock).count_tokens(true);
        let model = ModelConfig::new(model.build().unwrap()).price(price());

        let ending = runtime([agent("a")], model, a_quarter_over(real_cost()))
            .run(long_text())
            .await;

        let needed = ending.unwrap_err().stop().shortfall().unwrap().needed();
        assert!(needed.cost() > Usd::cents(60));
        assert_eq!(mock.received().len(), 1);
    }
}

#[tokio::test]
async fn a_document_under_a_cap_is_counted_even_where_its_allowance_fits() {
    let mock = Mock::start(|_, _| mock::json(200, json!({"input_tokens": 900_000}))).await;
    let model = dialects::model(Provider::Anthropic, &mock).count_tokens(true);
    let model = ModelConfig::new(model.build().unwrap())
        .price(Price::new(Usd::dollars(1), Usd::ZERO))
        .document_tokens(10);
    let request = Request::new("Read it.").part(Part::document("a.pdf", "application/pdf", "%PDF"));

    let error = runtime([agent("a")], model, Limits::new().cost(Usd::cents(50)))
        .run(request)
        .await
        .unwrap_err();

    assert_eq!(
        (error.kind(), &*mock.received()[0].uri),
        (StopKind::Cost, "/v1/messages/count_tokens")
    );
}

#[tokio::test(start_paused = true)]
async fn a_panel_that_holds_keep_from_running_together_says_so_once() {
    for (cap, warnings) in [(Usd::cents(25), 1), (Usd::dollars(5), 0)] {
        let (recorder, _installed) = Recorder::install();
        let panel = agent("panel").runs(Parallel::new(
            (0..10).map(|number| agent(&format!("judge{number}"))),
        ));
        let runtime = runtime([panel], Billing::new("m"), Limits::new().cost(cap));

        runtime.run("go").await.unwrap();
        runtime.run("go").await.unwrap();

        let events = recorder.spans().into_iter().flat_map(|span| span.events);
        let said: Vec<_> = events
            .filter(|event| event["message"].contains("at a time"))
            .collect();
        assert_eq!(said.len(), warnings);
        for event in said {
            assert_has(
                &event["message"],
                &["only 1 at a time", "$0.25", "`max_output_tokens`"],
                &[],
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_path_fits_under_the_smallest_cap_and_not_under_much_less() {
    let sequence = || handoff::Sequential::new(["x", "y", "z"].map(agent));
    let topologies = [
        Topology::linear(["a", "b", "c"].map(agent)).unwrap(),
        team([agent("steps").runs(sequence()).then("last"), agent("last")]),
        team([agent("panel").runs(Parallel::new(["x", "y", "z"].map(agent)))]),
    ];
    for topology in topologies {
        for reply_tokens in [256, 8192] {
            let mut model = Billing::new("m");
            model.reply_tokens = reply_tokens;
            let builder = Runtime::builder(topology.clone()).model(model);
            let forecast = builder.forecast(4000).unwrap();
            let smallest = match reply_tokens {
                256 => forecast.smallest_cap_for_short_replies().unwrap(),
                _ => forecast.smallest_cap().unwrap(),
            };
            let under = |cap| {
                builder
                    .clone()
                    .limits(Limits::new().cost(cap))
                    .build()
                    .unwrap()
                    .run("x".repeat(4000))
            };

            under(smallest).await.unwrap();
            under(Usd::micros((smallest.to_f64() * 0.3e6) as u64))
                .await
                .unwrap_err();
        }
    }
}
