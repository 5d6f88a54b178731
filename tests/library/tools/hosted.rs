//! Tools that a provider runs, against mocks in each provider's shape.

use axum::response::Response;
use handoff::providers::Provider;
use handoff::tools::{CodeInterpreter, WebSearch, calculator};
use handoff::{Agent, Limits, ModelConfig, Price, Runtime, StopKind, Usd};
use serde_json::{Value, json};

use crate::support::dialects::model;
use crate::support::mock::{self, Mock, Received};
use crate::support::{agent, assert_has, runtime, team};

const SOURCE: &str = "https://weather.test/rain";

/// A reply that searched twice, ran code, cites a page and made a file.
fn findings(provider: Provider, request: &Received) -> Response {
    if request.bytes.is_empty() {
        assert!(
            request.headers.contains_key("authorization")
                || request.headers.contains_key("x-api-key")
        );
        return if request.uri.ends_with("/f1/content") {
            Response::new("a,b".into())
        } else {
            mock::json(200, json!({"filename": "out.csv"}))
        };
    }
    let body = match provider {
        Provider::OpenAi => {
            json!({"status": "completed", "usage": {"input_tokens": 9, "output_tokens": 9}, "output": [
            {"type": "web_search_call"}, {"type": "web_search_call"}, {"type": "code_interpreter_call"},
            {"type": "message", "content": [{"type": "output_text", "text": "Wet.", "annotations": [
                {"type": "url_citation", "url": SOURCE, "title": "Rain"},
                {"type": "container_file_citation", "container_id": "c1", "file_id": "f1", "filename": "out.csv"}]}]}]})
        }
        Provider::Anthropic => json!({"stop_reason": "end_turn", "content": [
            {"type": "server_tool_use", "id": "s1", "name": "bash_code_execution", "input": {}},
            {"type": "bash_code_execution_tool_result", "content": {"content": [{"file_id": "f1"}]}},
            {"type": "text", "text": "Wet.", "citations": [{"url": SOURCE, "title": "Rain"}]}],
            "usage": {"input_tokens": 9, "output_tokens": 9, "server_tool_use": {"web_search_requests": 2}}}),
        Provider::Gemini => {
            json!({"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 9}, "candidates": [{
            "finishReason": "STOP",
            "content": {"parts": [{"executableCode": {}}, {"inlineData": {"mimeType": "text/csv", "data": "YSxi"}}, {"text": "Wet."}]},
            "groundingMetadata": {"webSearchQueries": ["a", "b"], "groundingChunks": [{"web": {"uri": SOURCE, "title": "Rain"}}]}}]})
        }
        _ => {
            json!({"outputs": [{"type": "tool.execution", "name": "code_interpreter"}, {"type": "message.output", "content": [
            {"type": "text", "text": "Wet."}, {"type": "tool_reference", "url": SOURCE, "title": "Rain"},
            {"type": "tool_file", "file_id": "f1", "file_name": "out.csv"}]}],
            "usage": {"prompt_tokens": 9, "completion_tokens": 9, "connector_tokens": 5, "connectors": {"web_search": 2}}})
        }
    };
    mock::json(200, body)
}

/// Neither tool could run here.
fn researcher(name: &str) -> Agent {
    agent(name)
        .tools([
            WebSearch::new().searxng("").build(),
            CodeInterpreter::new().python("no-such-python").build(),
        ])
        .require_tool_call()
}

fn free(provider: Provider, mock: &Mock) -> ModelConfig {
    ModelConfig::new(model(provider, mock).build().unwrap()).price(Price::free())
}

#[tokio::test]
async fn each_provider_runs_its_own_tools_with_citations_kept_fees_counted_and_files_passed_on() {
    for (provider, fees, sent) in [
        (
            Provider::OpenAi,
            "0.05",
            &[
                r#"{"type":"web_search"}"#,
                r#""container":{"type":"auto"}"#,
                r#""max_tool_calls":10"#,
            ][..],
        ),
        (
            Provider::Anthropic,
            "0.02",
            &[
                "web_search_20260318",
                r#""max_uses":5"#,
                "code_execution_20260120",
            ],
        ),
        (
            Provider::Gemini,
            "0.028",
            &[
                r#"{"googleSearch":{}}"#,
                r#"{"codeExecution":{}}"#,
                "includeServerSideToolInvocations",
            ],
        ),
        (
            Provider::Mistral,
            "0.09",
            &[
                r#"{"type":"web_search"}"#,
                r#"{"type":"code_interpreter"}"#,
                r#""store":false"#,
                "message.input",
            ],
        ),
    ] {
        let mock = Mock::start(move |request, _| findings(provider, request)).await;
        let agents = [
            researcher("a").tool(calculator()).then("b"),
            researcher("b"),
        ];
        let report = runtime(
            agents,
            free(provider, &mock),
            Limits::new().cost(Usd::dollars(1)),
        )
        .run("Rain?")
        .await
        .unwrap();

        let posts: Vec<_> = mock
            .received()
            .into_iter()
            .filter(|request| !request.bytes.is_empty())
            .collect();
        assert_has(
            &posts[0].body,
            sent,
            &["tool_choice", "ANY", "Searches the web"],
        );
        assert_has(&posts[1].body, &[SOURCE, "a,b"], &[]);
        assert_eq!(
            posts[0].uri == "/v1/conversations",
            provider == Provider::Mistral
        );
        assert_eq!(
            report.output(),
            format!("Wet.\n\nSources:\n- Rain {SOURCE}")
        );
        assert_eq!(
            (report.citations().len(), report.artefacts()[0].bytes()),
            (1, b"a,b".into()),
            "{provider}"
        );
        assert_eq!(
            report.usage_by_agent().next().unwrap().1.cost(),
            fees.parse().ok(),
            "{provider}"
        );
    }
}

#[tokio::test]
async fn the_allowance_is_held_before_the_call_and_is_in_the_forecast() {
    let mock = Mock::start(|request, _| findings(Provider::Anthropic, request)).await;
    let searcher = |uses| [agent("a").tool(WebSearch::new().build().hosted(Some(uses)))];
    let (model, limits) = (
        free(Provider::Anthropic, &mock).retries(0),
        Limits::new().cost(Usd::cents(4)).calls(1),
    );
    let error = runtime(
        searcher(5),
        model.clone(),
        Limits::new().cost(Usd::micros(9999)),
    )
    .run("Rain?")
    .await
    .unwrap_err();
    assert_eq!((error.kind(), mock.received().len()), (StopKind::Cost, 0));
    assert_has(error, &["needs $0.01"], &[]);
    runtime(searcher(5), model.clone(), limits.clone())
        .run("Rain?")
        .await
        .unwrap();
    assert_eq!(mock.received()[0].body["tools"][0]["max_uses"], 4);

    // Gemini cannot be told a limit, so its whole allowance must fit.
    let error = runtime(searcher(5), free(Provider::Gemini, &mock), limits.clone())
        .run("Rain?")
        .await
        .unwrap_err();
    assert_has(error, &["needs $0.07"], &[]);

    let builder = Runtime::builder(team(searcher(1)))
        .model(model)
        .limits(limits);
    assert_eq!(
        builder.forecast(100).unwrap().worst_case().cost(),
        Some(Usd::cents(1))
    );
    let usage = builder.build().unwrap().run("Rain?").await.unwrap().usage();
    assert_eq!(
        (usage.cost(), usage.overrun_cost()),
        (Some(Usd::cents(2)), Usd::cents(1))
    );
}

#[tokio::test]
async fn a_paused_turn_is_sent_back_as_it_was_and_its_parts_make_one_answer() {
    let start = json!([{"type": "text", "text": "So far: "}, {"type": "server_tool_use", "id": "s0", "name": "web_search", "input": {"query": "x"}}]);
    let paused = json!({"stop_reason": "pause_turn", "content": start, "usage": {"input_tokens": 9, "output_tokens": 9}});
    let mock = Mock::start(move |request, number| {
        if number == 0 {
            mock::json(200, paused.clone())
        } else {
            findings(Provider::Anthropic, request)
        }
    })
    .await;
    let model = model(Provider::Anthropic, &mock)
        .prompt_cache(false)
        .build()
        .unwrap();
    let report = runtime([researcher("a")], model, Limits::new())
        .run("Rain?")
        .await
        .unwrap();
    assert_eq!(
        mock.received()[1].body["messages"][1],
        json!({"role": "assistant", "content": start})
    );
    assert!(report.output().starts_with("So far: Wet.") && report.usage().calls() == 2);
}

#[tokio::test]
async fn a_conversation_answers_its_function_calls_and_a_full_reply_counts_as_cut() {
    let reply = |outputs: Value, tokens: u32| json!({"outputs": outputs, "usage": {"prompt_tokens": 9, "completion_tokens": tokens}});
    let sum = json!([{"type": "function.call", "tool_call_id": "call_1", "name": "calculator", "arguments": {"expression": "6*7"}}]);
    let replies = [
        reply(sum, 9),
        reply(json!([{"type": "message.output", "content": "Forty"}]), 300),
    ];
    let mock = Mock::start(move |_, number| mock::json(200, replies[number].clone())).await;
    let model = free(Provider::Mistral, &mock).max_output_tokens(300);
    let error = runtime([researcher("a").tool(calculator())], model, Limits::new())
        .run("Sum?")
        .await
        .unwrap_err();
    assert_eq!(error.kind(), StopKind::Length);
    assert_eq!(
        mock.received()[1].body["inputs"][2],
        json!({"type": "function.result", "tool_call_id": "c00000000", "result": "42"})
    );
}

#[tokio::test]
async fn a_fallback_that_hosts_nothing_needs_the_local_tools() {
    let mock = Mock::start(|_, _| mock::json(500, json!({}))).await;
    let builder = Runtime::builder(team([researcher("a")]))
        .model(free(Provider::OpenAi, &mock).fallback("plain"));
    assert_has(
        builder
            .alias("plain", free(Provider::Ollama, &mock))
            .build()
            .unwrap_err(),
        &["SearXNG", "no-such-python"],
        &[],
    );
}
