//! The built-in prices and limits, and what `check` knows from them.

use handoff::config::TopologyFile;
use handoff::providers::{HttpModel, HttpModelBuilder, PRICES_AS_OF, Provider};
use handoff::{Limits, Part, Request, Runtime, StopKind, Usd};
use lopdf::{Document, Object, dictionary};
use serde_json::Value;

use crate::support::dialects::{self, Says};
use crate::support::mock::Mock;
use crate::support::wire::{Wire, hosted_at, serving, usage};
use crate::support::{Mode, agent, assert_has, runtime, team};

const TABLE: &str = include_str!("../../crates/providers/src/catalogue/models.tsv");

/// The price of a million tokens of output, as a forecast has it.
fn output_price(model: HttpModelBuilder) -> Option<Usd> {
    let cost = |output| {
        let model =
            handoff::ModelConfig::new(model.clone().build().unwrap()).max_output_tokens(output);
        Runtime::builder(team([agent("a")]))
            .model(model)
            .forecast(0)
            .unwrap()
            .longest_path()[0]
            .cost()
    };
    let difference = cost(1_000_001)?.to_f64() - cost(1)?.to_f64();
    format!("{difference:.6}").parse().ok()
}

#[tokio::test]
async fn every_name_that_had_a_price_in_the_first_release_has_one_on_any_host() {
    let names = "gpt-6.3-astra gpt-6.2-astra gpt-6.2-sol gpt-6.1-sol gpt-6.1-terra gpt-6-luna gpt-5.6-sol gpt-5.6-terra \
        gpt-5.6-luna gpt-4o gpt-4o-mini claude-fable-5-2 claude-opus-5-6 claude-opus-5-5 claude-sonnet-5-6 \
        claude-sonnet-5-5 claude-haiku-5-5 gemini-4-carbon gemini-4-neon gemini-4-hydrogen gemini-3.8-flash \
        gemini-3.5-flash-lite gemini-3.1-pro-preview mistral-large-4 mistral-large-latest mistral-medium-3-5 \
        mistral-medium-latest mistral-small-2603 mistral-small-latest deepseek-flash deepseek-v4-pro";
    for name in names.split_whitespace() {
        for url in [
            "https://api.openai.com/v1",
            "https://api.groq.com/openai/v1",
            "https://llm.example.com/v1",
        ] {
            let price = output_price(HttpModel::builder(Provider::OpenAiChat, name).base_url(url));
            assert!(price > Some(Usd::ZERO), "{name} at {url}");
        }
    }
}

#[tokio::test]
async fn list_prices_cover_caches_and_long_contexts() {
    for (name, input, cached, output, cost) in [
        ("mistral-large-latest", 1_000_000, 0, 1000, "0.7021"),
        ("claude-haiku-5-5", 100_000, 0, 1000, "0.0105"),
        ("claude-haiku-5-5", 100_001, 0, 1000, "0.0525005"),
        ("gpt-6.2-sol", 300_000, 100_000, 1000, "0.835"),
    ] {
        let mut reported = usage(input, output);
        reported["prompt_cache_hit_tokens"] = cached.into();
        let mock = serving([Wire::chat("Hi.", "stop", reported)]).await;
        let model = HttpModel::builder(Provider::OpenAiChat, name)
            .base_url(&mock.url)
            .build()
            .unwrap();
        assert_eq!(
            runtime([agent("a")], model, Limits::new())
                .run("go")
                .await
                .unwrap()
                .cost(),
            cost.parse().unwrap()
        );
    }
}

#[test]
fn dated_names_aliases_and_the_big_hosts_have_prices_of_their_own() {
    use Provider::{Anthropic, Azure, Bedrock, Gemini, Ollama, OpenAi, OpenAiChat, Vertex};
    let on = |provider, name: &str| HttpModel::builder(provider, name);
    let at = |url: &str, name: &str| on(OpenAiChat, name).base_url(url);
    let azure = |name| on(Azure, name).base_url("https://acme.openai.azure.com");
    let bedrock = |name| on(Bedrock, name).region("us-east-1");
    for (model, price) in [
        (on(OpenAi, "gpt-6.2-sol-2026-11-17"), Some("10")),
        (on(OpenAi, "GPT-6.2-Sol"), Some("10")),
        (on(OpenAi, "gpt-4o-2024-05-13"), Some("15")),
        (on(OpenAi, "ft:gpt-4.1-2025-04-14:acme::abc123"), Some("12")),
        (on(OpenAi, "gpt-4o-20240513"), Some("15")),
        (on(OpenAi, "gpt-6.2-sol-pro"), None),
        (on(OpenAi, "gpt-4o-search-preview"), None),
        (on(OpenAi, "gpt-5-search-api-2025-10-14"), None),
        (on(Gemini, "gemini-3-pro-image"), None),
        (azure("model-router"), None),
        (azure("gpt-4o-2024-05-13").region("global"), Some("15")),
        (azure("gpt-4o-2024-05-13").region("eu"), Some("16.5")),
        (azure("gpt-4o-2024-05-13").region("apac"), Some("18")),
        (on(Anthropic, "claude-sonnet-5-6-20261221"), Some("10")),
        (on(Gemini, "models/gemini-4-neon"), Some("15")),
        (on(Gemini, "gemma-3-27b-it"), Some("0")),
        (at("https://llm.example.com/v1", "gemma-3-27b-it"), None),
        (on(Ollama, "gpt-4o"), None),
        (azure("gpt-6.1-sol"), Some("10")),
        (azure("gpt-6.1-sol").region("eu"), Some("12")),
        (bedrock("global.anthropic.claude-sonnet-5-6"), Some("10")),
        (bedrock("us.anthropic.claude-sonnet-5-6"), Some("11")),
        (
            bedrock(
                "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-5-6",
            ),
            Some("11"),
        ),
        (
            on(Bedrock, "anthropic.claude-sonnet-5-5").region("us-gov-west-1"),
            Some("12"),
        ),
        (on(Vertex, "claude-sonnet-5-6").region("global"), Some("10")),
        (
            on(Vertex, "claude-sonnet-5-6@20261221").region("europe-west1"),
            Some("11"),
        ),
        (
            at(
                "https://openrouter.ai/api/v1",
                "anthropic/claude-sonnet-5.6",
            ),
            Some("10"),
        ),
        (
            at("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
            Some("0.71"),
        ),
        (
            at("https://api.together.xyz/v1", "openai/gpt-oss-120b"),
            Some("0.6"),
        ),
        (at("https://api.x.ai/v1", "grok-4.3"), Some("2.5")),
        (
            at("https://api.deepseek.com", "deepseek-flash"),
            Some("1.2"),
        ),
        (
            at("https://api.groq.com.example.com/v1", "openai/gpt-oss-120b"),
            None,
        ),
    ] {
        assert_eq!(
            output_price(model.clone()),
            price.map(|price| price.parse().unwrap()),
            "{model:?}"
        );
    }
}

#[test]
fn a_host_has_the_long_context_step_of_the_models_maker() {
    for (name, above, input_rate) in [
        ("openai.gpt-5.4", 272_000, "5.5"),
        ("global.openai.gpt-5.6-cyber", 272_000, "25"),
        ("grok-latest", 200_000, "4"),
    ] {
        let start = format!("bedrock\t{name}\t");
        let row = TABLE.lines().find_map(|line| line.strip_prefix(&start));
        let row: Value = serde_json::from_str(row.unwrap()).unwrap();
        assert_eq!(row["price"]["long"][0], above, "{name}");
        assert_eq!(row["price"]["long"][1][0], input_rate, "{name}");
    }
}

#[tokio::test]
async fn every_current_first_party_chat_model_runs_under_a_cap_with_no_price() {
    let makers = [
        ("openai", Provider::OpenAi, "http://api.openai.com/v1"),
        ("anthropic", Provider::Anthropic, "http://api.anthropic.com"),
        (
            "gemini",
            Provider::Gemini,
            "http://generativelanguage.googleapis.com",
        ),
        ("mistral", Provider::Mistral, "http://api.mistral.ai"),
        ("xai", Provider::OpenAiChat, "http://api.x.ai/v1"),
        ("deepseek", Provider::OpenAiChat, "http://api.deepseek.com"),
    ];
    let mut ran = 0;
    for (maker, provider, url) in makers {
        let mock = Mock::start(move |request, _| {
            dialects::reply(provider, request, &Says("Hi.", Vec::new()), 0)
        })
        .await;
        for (name, entry) in TABLE.lines().filter_map(|line| {
            line.strip_prefix(maker)?
                .strip_prefix('\t')?
                .split_once('\t')
        }) {
            let entry: Value = serde_json::from_str(entry).unwrap();
            if entry["image"].is_null()
                || entry["retires"]
                    .as_str()
                    .is_some_and(|day| day <= PRICES_AS_OF)
            {
                continue;
            }
            let model = hosted_at(url, provider, name, &mock)
                .prompt_cache(false)
                .build()
                .unwrap();
            let report = runtime([agent("a")], model, Limits::new().cost(Usd::cents(50)))
                .run("go")
                .await;
            assert!(
                report
                    .unwrap_or_else(|error| panic!("{name}: {error}"))
                    .usage()
                    .cost()
                    .is_some()
            );
            ran += 1;
        }
    }
    println!("{ran} names ran");
    assert!(ran > 200);
}

#[tokio::test]
async fn the_output_cap_is_within_the_models_limit() {
    let mock = serving([Wire::says("Hi.")]).await;
    let model = hosted_at(
        "http://api.openai.com/v1",
        Provider::OpenAiChat,
        "gpt-4-turbo",
        &mock,
    );
    Mode::Plain
        .call([agent("a")], Mode::Plain.config(model), Limits::new())
        .await
        .unwrap();
    assert_eq!(mock.received()[0].body["max_completion_tokens"], 4096);
}

/// A PDF of blank pages, which are inside compressed streams as they are in most files.
fn pdf(pages: i64) -> Vec<u8> {
    pdf_that_states(pages, pages)
}

fn pdf_that_states(count: i64, pages: i64) -> Vec<u8> {
    let mut document = Document::with_version("1.5");
    let tree = document.new_object_id();
    let kids: Vec<Object> = (0..pages)
        .map(|_| {
            document
                .add_object(dictionary! {"Type" => "Page", "Parent" => tree})
                .into()
        })
        .collect();
    document.objects.insert(
        tree,
        dictionary! {"Type" => "Pages", "Kids" => kids, "Count" => count}.into(),
    );
    let root = document.add_object(dictionary! {"Type" => "Catalog", "Pages" => tree});
    document.trailer.set("Root", root);
    let mut bytes = Vec::new();
    document.save_modern(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn a_document_is_held_by_its_pages_with_no_setting_and_never_above_the_listed_window() {
    let unmetered = Wire::claude(
        serde_json::json!([{"type": "text", "text": "Read."}]),
        "end_turn",
        Value::Null,
    );
    let mock = serving([unmetered]).await;
    let model = || {
        Mode::Plain.config(hosted_at(
            "http://api.anthropic.com",
            Provider::Anthropic,
            "claude-sonnet-5-6",
            &mock,
        ))
    };
    let ask = async |model: handoff::ModelConfig, cap: u64, media_type: &str, bytes: Vec<u8>| {
        let request = Request::new("Read it.").part(Part::document("file", media_type, bytes));
        runtime([agent("a")], model, Limits::new().cost(Usd::cents(cap)))
            .run(request)
            .await
    };
    for (model, media_type, bytes, tokens) in [
        (model(), "application/pdf", pdf(3), 24_000),
        (model(), "application/pdf", pdf(100), 800_000),
        (model(), "application/pdf", pdf(500), 1_000_000),
        (
            model(),
            "application/pdf",
            b"%PDF-1.4 and nothing else".to_vec(),
            8000,
        ),
        (model(), "text/csv", vec![b'1'; 5000], 5000),
        (model().document_tokens(70), "application/pdf", pdf(3), 70),
        (
            model().context_window(50_000),
            "application/pdf",
            pdf(100),
            800_000,
        ),
        (model(), "application/pdf", pdf_that_states(1, 90), 720_000),
        (model(), "application/pdf", pdf_that_states(90, 1), 720_000),
    ] {
        let held = ask(model, 500, media_type, bytes)
            .await
            .unwrap()
            .usage()
            .input_tokens();
        assert!(
            (tokens + 1024..tokens + 2000).contains(&held),
            "{held} for {tokens}"
        );
    }
    assert_eq!(
        ask(model(), 25, "application/pdf", pdf(3))
            .await
            .unwrap()
            .output(),
        "Read."
    );
    assert_eq!(
        ask(model(), 25, "application/pdf", pdf(100))
            .await
            .unwrap_err()
            .kind(),
        StopKind::Cost
    );
}

#[tokio::test]
async fn an_image_is_never_held_above_the_listed_window() {
    let mock = serving([Wire::chat("Seen.", "stop", Value::Null)]).await;
    let model = hosted_at(
        "http://api.openai.com/v1",
        Provider::OpenAiChat,
        "gpt-4",
        &mock,
    );
    let request = Request::new("Look.").part(Part::image("image/png", vec![0; 10]));
    let report = runtime([agent("a")], model.build().unwrap(), Limits::new())
        .run(request)
        .await;
    let held = report.unwrap().usage().input_tokens();
    assert!((8192..10_000).contains(&held), "{held}");
}

fn checked(model: &str, rest: &str) -> String {
    let text = format!(
        "models:\n  default: {model}\nagents:\n  a: {{description: A., tools: [calculator]}}\n{rest}"
    );
    match TopologyFile::parse("team.yaml", &text).unwrap().check(100) {
        Ok(loaded) => loaded.warnings().iter().map(ToString::to_string).collect(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn check_warns_of_requests_that_are_known_to_be_refused() {
    for (model, warning) in [
        (
            "openai-chat:gpt-6-luna",
            "refuses tools and handoffs on Chat Completions while it reasons",
        ),
        (
            "{model: 'openai-chat:gpt-5.4', effort: low}",
            "or set `effort: none`",
        ),
        (
            "openai-chat:gpt-5.5-pro",
            "is not served on Chat Completions",
        ),
        (
            "{model: 'openai:gpt-6-luna', temperature: 0.2}",
            "refuses `temperature` while it reasons",
        ),
        (
            "{model: 'anthropic:claude-sonnet-5-6', top_p: 0.9}",
            "refuses `top_p`",
        ),
        (
            "{model: 'vertex:claude-sonnet-5-6', temperature: 1}",
            "refuses `temperature`",
        ),
        (
            "{model: 'openai:gpt-6.2-sol', effort: none}",
            "always reasons",
        ),
        ("{model: 'openai:gpt-4.1', effort: low}", "does not reason"),
        (
            "{model: 'openai:gpt-6-luna', max_output_tokens: 200000}",
            "writes at most 128000 tokens",
        ),
        (
            "{model: 'anthropic:claude-sonnet-5-6', effort: hgih}",
            "has no effort `hgih`",
        ),
        (
            "{model: 'openai:gpt-6-luna', service_tier: priorty}",
            "has no tier `priorty`",
        ),
        ("openai:o3", "was due to be shut down on 2026-12-11"),
        (
            "anthropic:claude-sonnet-5.6",
            "did you mean `claude-sonnet-5-6`?",
        ),
        (
            "{model: 'mistral:mistral-large-latest', base_url: 'https://llm.example.com'}",
            "list price of `mistral`",
        ),
    ] {
        assert_has(
            checked(model, ""),
            &["warning", "team.yaml:2", warning],
            &["error"],
        );
    }
    for model in [
        "openai:gpt-6-luna",
        "openai-chat:gpt-5.4",
        "{model: 'openai-chat:gpt-6-luna', effort: none, temperature: 0.2}",
        "{model: 'anthropic:claude-haiku-4-5', temperature: 0.2}",
        "{model: 'mistral:mistral-large-latest', base_url: 'https://llm.example.com', price: {input: 1, output: 2}}",
        "{model: 'openai-chat:qwen3', base_url: 'http://127.0.0.1:8080/v1'}",
        "bedrock:us.anthropic.claude-sonnet-5-6",
    ] {
        assert_eq!(checked(model, ""), "", "{model}");
    }
}

#[test]
fn an_unknown_name_under_a_cap_gets_the_nearest_listed_one() {
    let capped = "limits: {cost: 1}";
    assert_has(
        checked("openai:gpt-6-lunna", capped),
        &["has no price", "did you mean `gpt-6-luna`? If not"],
        &[],
    );
    assert_has(
        checked("openai:something-else", capped),
        &["has no price"],
        &["did you mean"],
    );
}
