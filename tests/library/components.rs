//! Real model servers. `.ci/components` starts them and sets the variables that say where they are.

use handoff::providers::{HttpModel, Provider};
use handoff::{Agent, ChosenBy, Limits, ModelConfig, Runtime, Topology, tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::dialects::{self, Says};
use crate::support::mock::Mock;
use crate::support::{agent, runtime};

fn address(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run this through .ci/components"))
}

fn llama(provider: Provider) -> ModelConfig {
    let model = HttpModel::builder(provider, "smollm2")
        .base_url(format!("{}/v1", address("HANDOFF_TEST_LLAMA_URL")));
    ModelConfig::new(model.build().unwrap())
        .temperature(0.0)
        .max_output_tokens(300)
}

#[derive(Deserialize, JsonSchema)]
struct Place {
    city: String,
}

/// An agent with one real tool, which leaves the report to tell whether the model called it.
pub fn forecaster() -> Agent {
    let weather = tool(
        "get_weather",
        "Gets the weather in a city.",
        |_, place: Place| async move { Ok(format!("It is 21 degrees in {}.", place.city)) },
    );
    Agent::new("forecaster", "")
        .instructions("You are a helpful assistant.")
        .tool(weather)
        .require_tool_call()
}

pub fn assert_forecast_was_fetched(report: &handoff::Report) {
    let step = report
        .turn()
        .entries()
        .iter()
        .find_map(|entry| entry.round())
        .unwrap_or_else(|| panic!("{report:?}"));
    assert_eq!(
        (step.tools()[0].name(), step.tools()[0].result()),
        ("get_weather", "It is 21 degrees in Paris.")
    );
    assert!(
        report.usage().calls() >= 2
            && !report.usage().estimated()
            && report.usage().overrun_tokens() == 0,
        "{report:?}"
    );
}

#[tokio::test]
#[ignore = "components: needs llama-server"]
async fn a_real_models_own_tool_call_takes_an_edge_of_a_star() {
    let desk = |name, description| {
        Agent::new(name, description)
            .instructions("You are a support agent. Reply in one short sentence.")
    };
    let triage = Agent::new("triage", "")
        .instructions("Transfer the customer to the right desk.")
        .must_handoff();
    let star = Topology::star(
        triage,
        [
            desk("billing", "Invoices, charges and refunds."),
            desk("tech", "Errors, crashes and outages."),
        ],
    )
    .unwrap();
    let report = Runtime::builder(star)
        .model(llama(Provider::OpenAiChat))
        .build()
        .unwrap()
        .run("I was charged twice and want a refund.")
        .await
        .unwrap();
    println!("{}: {}", report.path(), report.output());
    assert_eq!(
        (report.path().to_string(), report.handoffs()[0].chosen_by()),
        ("triage -> billing".into(), ChosenBy::Model)
    );
    assert!(!report.usage().estimated());
}

#[tokio::test]
#[ignore = "components: needs llama-server"]
async fn the_chat_responses_and_anthropic_codecs_each_complete_a_real_tool_call() {
    for provider in [Provider::OpenAiChat, Provider::OpenAi, Provider::Anthropic] {
        // This model calls a tool whenever it has one, so the second call is made without.
        let limits = Limits::new()
            .calls(2)
            .soft_landing(handoff::SoftLanding::answer());
        let report = runtime([forecaster()], llama(provider), limits)
            .run("What is the weather in Paris?")
            .await
            .unwrap_or_else(|error| panic!("{provider}: {error}"));
        println!("{provider}: {}", report.output());
        assert_forecast_was_fetched(&report);
    }
}

#[tokio::test]
#[ignore = "components: needs Ollama"]
async fn ollama_answers_and_keeps_to_the_output_cap() {
    let model = ModelConfig::new(
        HttpModel::builder(Provider::Ollama, "smollm2")
            .base_url(address("HANDOFF_TEST_OLLAMA_URL"))
            .build()
            .unwrap(),
    )
    .temperature(0.0);
    let ask = async |model| {
        runtime(
            [agent("a").instructions("Answer in one sentence.")],
            model,
            Limits::new(),
        )
        .run("What is the capital of France?")
        .await
    };
    let report = ask(model.clone()).await.unwrap();
    assert!(
        report.output().contains("Paris") && !report.usage().estimated(),
        "{report:?}"
    );
    let error = ask(model.max_output_tokens(2)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.report().usage().output_tokens()),
        (handoff::StopKind::Length, 2)
    );
}

#[tokio::test]
#[ignore = "components: needs llama-server"]
async fn the_input_bound_holds_against_a_real_tokenizer() {
    let post = async |path: &str, body: Value| -> Value {
        let url = format!("{}/{path}", address("HANDOFF_TEST_LLAMA_URL"));
        reqwest::Client::new()
            .post(url)
            .json(&body)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
            .json()
            .await
            .unwrap()
    };
    let texts = [
        (
            "English",
            "The invoice was paid twice, and the customer would like one payment back. "
                .repeat(300),
        ),
        ("code", include_str!("components.rs").repeat(4)),
        (
            "CJK",
            "請求書が二重に支払われました。退款请退回原卡。환불을 원합니다. 𠮷𩸽".repeat(300),
        ),
        ("emoji", "👩‍👩‍👧‍👦🏳️‍🌈🫠🇯🇵🧬".repeat(300)),
        ("digits", "1 2\t3,4".repeat(3000)),
    ];
    for (kind, text) in texts {
        // A reply without usage is charged at its hold, which is how the bound is read.
        let mock = Mock::start(|_, _| {
            crate::support::mock::events(&[
                dialects::bodies(Provider::OpenAiChat, &Says("done", Vec::new()), 0).1[0].clone(),
                json!("[DONE]"),
            ])
        })
        .await;
        let runtime = runtime(
            [agent("a").handoff("b"), agent("b")],
            dialects::model(Provider::OpenAiChat, &mock)
                .build()
                .unwrap(),
            Limits::new(),
        );
        let bound = runtime.run(text).await.unwrap().usage().input_tokens();
        let prompt = post("apply-template", mock.received()[0].body.clone()).await;
        let tokens = post("tokenize", json!({"content": prompt["prompt"]})).await["tokens"]
            .as_array()
            .unwrap()
            .len() as u64;
        println!("{kind}: {tokens} tokens, bound {bound}");
        assert!((1000..=bound).contains(&tokens));
    }
}

#[tokio::test]
#[ignore = "components: needs llama-server"]
async fn llama_cpp_counts_a_request_as_it_then_meters_it() {
    for provider in [Provider::OpenAiChat, Provider::Anthropic] {
        let (recorder, _installed) = crate::support::recorder::Recorder::install();
        let model = HttpModel::builder(provider, "smollm2")
            .base_url(format!("{}/v1", address("HANDOFF_TEST_LLAMA_URL")));
        let model = ModelConfig::new(model.count_tokens(true).build().unwrap())
            .temperature(0.0)
            .max_output_tokens(100);
        let text = "The international telecommunications organization recommended immediate improvements. ".repeat(25);
        let reader = agent("a").instructions("Reply with the one word: done.");

        // By its bytes it would need over 3,000.
        let ending = runtime([reader], model, Limits::new().tokens(1000))
            .run(text)
            .await;

        let usage = crate::support::report_of(&ending).usage();
        let counted = &recorder.named("count_tokens smollm2").fields["handoff.counted_tokens"];
        println!(
            "{provider}: counted {counted}, metered {}",
            usage.input_tokens()
        );
        assert_eq!(
            (counted, usage.calls()),
            (&usage.input_tokens().to_string(), 1)
        );
    }
}
