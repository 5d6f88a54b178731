//! Every provider against a mock that refuses what the real API refuses.

use std::time::Duration;

use axum::body::{Body, Bytes};
use handoff::providers::{HttpModel, Provider};
use handoff::{Edge, Limits, ModelConfig, Part, Price, Request, Runtime, StopKind, Usd};
use serde_json::{Value, json};

use crate::support::dialects::{self, KEY, PROVIDERS, SIGNATURE, Says, bodies, strict};
use crate::support::mock::{self, Mock};
use crate::support::{agent, assert_has, counting, runtime, team};

fn model(provider: Provider, mock: &Mock) -> ModelConfig {
    ModelConfig::new(dialects::model(provider, mock).build().unwrap()).retries(0)
}

async fn ask(provider: Provider, mock: &Mock) -> Result<handoff::Report, handoff::RunError> {
    runtime([agent("a")], model(provider, mock), Limits::new())
        .run("go")
        .await
}

fn says(text: &'static str) -> Says {
    Says(text, Vec::new())
}

fn calling(names: &[&'static str]) -> Says {
    Says("", names.iter().map(|name| (*name, json!({}))).collect())
}

#[tokio::test]
async fn every_ordered_pair_hands_off_after_a_tool_call_and_reasoning_stays_in_its_own_loop() {
    for (first, second, stream) in PROVIDERS.into_iter().flat_map(|first| {
        PROVIDERS
            .into_iter()
            .flat_map(move |second| [(first, second, true), (first, second, false)])
    }) {
        let a = strict(
            first,
            vec![
                calling(&["look", "look"]),
                Says(
                    "Over to b.",
                    vec![("transfer_to_b", json!({"reason": "why"}))],
                ),
                says("A again"),
            ],
        )
        .await;
        let b = strict(second, vec![calling(&["look"]), says("B")]).await;
        let agents = [
            agent("a").tool(counting("look", "FOUND-A").0).handoff("b"),
            agent("b")
                .model("b")
                .tool(counting("look", "FOUND-B").0)
                .then("a"),
        ];
        let model = |provider, mock| {
            dialects::model(provider, mock)
                .stream(stream)
                .build()
                .unwrap()
        };
        let runtime = Runtime::builder(team(agents))
            .model(model(first, &a))
            .alias("b", model(second, &b))
            .build()
            .unwrap();
        let report = runtime
            .run("go")
            .await
            .unwrap_or_else(|error| panic!("{first} to {second}: {error}"));
        assert_eq!(
            (
                report.output(),
                report.path().to_string(),
                report.usage().input_tokens(),
                report.usage().output_tokens()
            ),
            ("A again", "a -> b -> a".into(), 5000, 100)
        );

        let (to_a, to_b) = (a.received(), b.received());
        assert_has(&to_a[1].body, &[SIGNATURE, "FOUND-A"], &[]);
        assert_has(
            &to_b[0].body,
            &["FOUND-A", "Over to b.", "why"],
            &[SIGNATURE],
        );
        assert_has(&to_b[1].body, &[SIGNATURE], &[]);
        assert_has(&to_a[2].body, &["FOUND-B"], &[SIGNATURE]);
        assert_has(json!(report.turn()), &[], &[SIGNATURE]);
    }
}

#[tokio::test]
async fn a_fallback_takes_over_another_providers_tool_loop_in_a_form_that_it_accepts() {
    for (first, second) in PROVIDERS
        .into_iter()
        .flat_map(|first| PROVIDERS.map(|second| (first, second)))
    {
        let failing = Mock::start(move |request, number| {
            if number == 0 {
                dialects::reply(first, request, &calling(&["look", "look"]), 0)
            } else {
                mock::json(503, json!({}))
            }
        })
        .await;
        let spare = strict(second, vec![says("done")]).await;
        let builder = Runtime::builder(team([agent("a").tool(counting("look", "FOUND").0)]))
            .model(model(first, &failing).fallback("spare"));
        builder
            .alias("spare", model(second, &spare))
            .build()
            .unwrap()
            .run("go")
            .await
            .unwrap_or_else(|error| panic!("{first} to {second}: {error}"));
        assert_has(&spare.received()[0].body, &["FOUND"], &[SIGNATURE]);
    }
}

#[tokio::test]
async fn mistral_gets_the_same_nine_character_ids_on_a_retry() {
    let mock = Mock::start(|request, number| match number {
        1 => mock::json(500, json!({})),
        _ => dialects::reply(
            Provider::Mistral,
            request,
            &if number == 0 {
                calling(&["look", "look"])
            } else {
                says("done")
            },
            0,
        ),
    })
    .await;
    runtime(
        [agent("a").tool(counting("look", "seen").0)],
        model(Provider::Mistral, &mock).retries(1),
        Limits::new(),
    )
    .run("go")
    .await
    .unwrap();
    let received = mock.received();
    assert_eq!(received[1].bytes, received[2].bytes);
    assert_eq!(
        [3, 4].map(|at| received[2].body["messages"][at]["tool_call_id"].clone()),
        ["c00000000", "c00000001"]
    );
}

#[tokio::test]
async fn cached_input_costs_the_same_whether_it_is_counted_inside_or_beside() {
    for provider in PROVIDERS {
        let mock = strict(provider, vec![says("done")]).await;
        let priced = model(provider, &mock)
            .price(Price::new(Usd::dollars(1), Usd::ZERO).cache_read(Usd::cents(10)));
        let usage = runtime([agent("a")], priced, Limits::new())
            .run("go")
            .await
            .unwrap()
            .usage();
        assert_eq!(
            (usage.cost(), usage.cache_read_tokens(), usage.estimated()),
            (Some(Usd::micros(280)), 800, false),
            "{provider}"
        );
    }
}

#[tokio::test]
async fn settings_parts_and_schemas_are_sent_in_each_providers_form_and_only_when_set() {
    let mut sent = serde_json::Map::new();
    for provider in PROVIDERS {
        let mock = strict(provider, vec![says("plain"), says(r#"{"n": 1}"#)]).await;
        ask(provider, &mock).await.unwrap();
        assert_has(
            &mock.received()[0].body,
            &[],
            &[
                "temperature",
                "top_p",
                "topP",
                "effort",
                "thinking",
                "tool",
                "schema",
            ],
        );

        let configured = ModelConfig::new(
            dialects::model(provider, &mock)
                .header("X-Team", "blue")
                .build()
                .unwrap(),
        );
        let configured = configured
            .temperature(0.5)
            .top_p(0.9)
            .effort("low")
            .max_output_tokens(99);
        let typed = agent("a").instructions("Count.").output_schema(
            json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}),
        );
        let (runtime, pdf) = (
            runtime([typed], configured, Limits::new()),
            Part::document("a.pdf", "application/pdf", "%PDF"),
        );
        let request = Request::new("go").part(Part::image("image/png", "PNG"));
        if provider == Provider::Ollama {
            assert_eq!(
                runtime
                    .run(request.clone().part(pdf.clone()))
                    .await
                    .unwrap_err()
                    .kind(),
                StopKind::Invalid
            );
            assert_eq!(mock.received().len(), 1);
        }
        runtime
            .run(if provider == Provider::Ollama {
                request
            } else {
                request.part(pdf)
            })
            .await
            .unwrap();
        assert_eq!(mock.received()[1].headers["x-team"], "blue");
        sent.insert(provider.to_string(), mock.received()[1].body.clone());
    }
    insta::assert_snapshot!(
        sent.iter()
            .map(|(provider, body)| format!("{provider}\n{body}\n"))
            .collect::<Vec<_>>()
            .join("\n")
    );
}

#[tokio::test]
async fn openais_own_models_get_the_newer_cap_field_and_deepseeks_their_own_rules() {
    let mock = Mock::start(|request, number| {
        dialects::reply(
            Provider::OpenAiChat,
            request,
            &if number % 2 == 0 {
                calling(&["transfer_to_b"])
            } else {
                says("done")
            },
            0,
        )
    })
    .await;
    for (name, present, absent) in [
        (
            "gpt-6-luna",
            ["max_completion_tokens", "required"],
            ["max_tokens"; 2],
        ),
        (
            "deepseek-flash",
            ["max_tokens"; 2],
            ["max_completion_tokens", "tool_choice"],
        ),
    ] {
        let model = HttpModel::builder(Provider::OpenAiChat, name)
            .base_url(&mock.url)
            .build()
            .unwrap();
        let report = runtime(
            [agent("a").must_handoff().handoff("b"), agent("b")],
            model,
            Limits::new().cost(Usd::dollars(1)),
        )
        .run("go")
        .await
        .unwrap();
        assert_has(
            &mock.received().iter().rev().nth(1).unwrap().body,
            &present,
            &absent,
        );
        assert!(report.cost() > Usd::ZERO);
    }
}

#[tokio::test]
async fn must_handoff_works_on_a_model_that_refuses_and_then_ignores_a_forced_choice() {
    for provider in PROVIDERS {
        let mock = Mock::start(move |request, number| {
            match request.body.get("tool_choice").or(request.body.get("toolConfig")) {
                Some(_) => {
                    mock::json(400, json!({"error": {"message": "Forced tool_choice is not supported by this model"}}))
                }
                None => dialects::reply(
                    provider,
                    request,
                    &if number % 2 == 0 { calling(&["transfer_to_b"]) } else { says("prose") },
                    0,
                ),
            }
        })
        .await;
        let runtime = runtime(
            [agent("a").must_handoff().handoff("b"), agent("b")],
            model(provider, &mock),
            Limits::new(),
        );
        assert_eq!(
            runtime.run("go").await.unwrap().usage().calls(),
            4,
            "{provider}"
        );
        assert_eq!(
            runtime.run("again").await.unwrap().usage().calls(),
            2,
            "the refusal is remembered"
        );
    }
}

#[tokio::test]
async fn thinking_that_claude_no_longer_accepts_is_dropped_and_the_call_made_again() {
    let mock = Mock::start(|request, number| match request.body.to_string().contains(SIGNATURE) {
        true => {
            mock::json(400, json!({"error": {"message": "This thinking block is bound to a different conversation"}}))
        }
        false => dialects::reply(
            Provider::Anthropic,
            request,
            &if number == 0 { calling(&["look"]) } else { says("done") },
            0,
        ),
    })
    .await;
    let report = runtime(
        [agent("a").tool(counting("look", "seen").0)],
        model(Provider::Anthropic, &mock),
        Limits::new(),
    )
    .run("go")
    .await
    .unwrap();
    assert_eq!((report.output(), mock.received().len()), ("done", 3));
}

#[tokio::test]
async fn a_stream_cut_at_any_event_is_an_error_that_runs_no_call_and_is_charged() {
    for provider in PROVIDERS {
        let events = bodies(provider, &Says("Half", vec![("look", json!({"id": 1}))]), 0).1;
        for kept in 0..events.len() {
            let text = mock::event_text(&events[..=kept]);
            let mock =
                Mock::start(move |_, _| mock::stream(text[..text.len() - 5].to_owned().into()))
                    .await;
            let (look, runs) = counting("look", "seen");
            let error = runtime(
                [agent("a").tool(look)],
                model(provider, &mock),
                Limits::new(),
            )
            .run("go")
            .await
            .unwrap_err();
            assert_eq!(
                (
                    error.kind(),
                    runs.load(std::sync::atomic::Ordering::SeqCst),
                    error.report().turn().entries().len()
                ),
                (StopKind::Provider, 0, 1),
                "{provider}"
            );
            assert!(error.report().usage().estimated());
        }
    }
}

#[tokio::test]
async fn no_fault_inside_a_200_passes_for_an_answer() {
    use Provider::{Anthropic, Gemini, OpenAi, OpenAiChat};
    use StopKind::{Length, NoProgress, Refusal};
    let chat = |choice: Value| {
        vec![
            json!({"choices": [{"delta": {"content": "Half"}}]}),
            choice,
            json!("[DONE]"),
        ]
    };
    let claude = |reason: &str| {
        vec![
            json!({"type": "content_block_start", "content_block": {"type": "text", "text": "Half"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": reason}}),
            json!({"type": "message_stop"}),
        ]
    };
    let gemini = |reason: &str| {
        vec![
            json!({"candidates": [{"content": {"parts": [{"text": "Half"}]}, "finishReason": reason}]}),
        ]
    };
    let incomplete = |reason: &str| {
        vec![
            json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}}),
        ]
    };
    let mut cases = vec![
        (
            OpenAiChat,
            chat(json!({"choices": [{"finish_reason": "length"}]})),
            Length,
        ),
        (
            OpenAiChat,
            chat(json!({"choices": [{"finish_reason": "content_filter"}]})),
            Refusal,
        ),
        (
            OpenAiChat,
            chat(json!({"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]})),
            Refusal,
        ),
        (
            OpenAiChat,
            chat(json!({"choices": [{"finish_reason": "error"}]})),
            StopKind::Provider,
        ),
        (
            OpenAiChat,
            chat(json!({"error": {"message": "upstream died"}})),
            StopKind::Provider,
        ),
        (OpenAi, incomplete("max_output_tokens"), Length),
        (OpenAi, incomplete("content_filter"), Refusal),
        (
            OpenAi,
            vec![
                json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "died"}}}),
            ],
            StopKind::Provider,
        ),
        (Anthropic, claude("max_tokens"), Length),
        (Anthropic, claude("refusal"), Refusal),
        (Anthropic, claude("pause_turn"), StopKind::Provider),
        (
            Anthropic,
            claude("schema_enforcement_failed"),
            StopKind::Provider,
        ),
        (
            Anthropic,
            claude("model_context_window_exceeded"),
            StopKind::ContextOverflow,
        ),
        (
            Anthropic,
            vec![
                json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
            ],
            StopKind::Provider,
        ),
        (Gemini, gemini("MAX_TOKENS"), Length),
        (Gemini, gemini("SAFETY"), Refusal),
        (Gemini, gemini("CONTINUATION"), StopKind::Provider),
        (
            Gemini,
            vec![json!({"promptFeedback": {"blockReason": "OTHER"}})],
            Refusal,
        ),
    ];
    cases.extend(
        PROVIDERS.map(|provider| (provider, bodies(provider, &says(" "), 0).1, NoProgress)),
    );
    for (provider, events, kind) in cases {
        let mock = Mock::start(move |_, _| mock::events(&events)).await;
        let error = ask(provider, &mock).await.unwrap_err();
        assert_eq!(
            (
                error.kind(),
                error.report().output(),
                error.report().outputs().count()
            ),
            (kind, "", 0),
            "{provider}: {error}"
        );
    }
    for provider in PROVIDERS {
        for body in [
            json!({"error": {"message": "no"}}),
            json!({}),
            json!("<html>"),
        ] {
            let mock = Mock::start(move |_, _| mock::json(200, body.clone())).await;
            assert_eq!(
                ask(provider, &mock).await.unwrap_err().kind(),
                StopKind::Provider
            );
        }
    }
}

#[tokio::test]
async fn an_end_marker_with_no_finish_reason_is_accepted_and_content_may_change_shape() {
    let listed = json!([{"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]}, {"type": "text", "text": "Two "}]);
    let events = [
        json!({"choices": [{"delta": {"content": listed}}]}),
        json!({"choices": [{"delta": {"content": "shapes"}}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}),
        json!("[DONE]"),
    ];
    let mock = Mock::start(move |_, _| mock::stalling(&events)).await;
    let report = ask(Provider::Mistral, &mock).await.unwrap();
    assert_eq!(
        (report.output(), report.usage().estimated()),
        ("Two shapes", true)
    );
}

#[tokio::test]
async fn errors_name_the_provider_model_agent_and_remedy_and_never_a_secret() {
    for provider in PROVIDERS {
        let mock = Mock::start(|request, _| {
            mock::json(
                401,
                json!({"error": {"message": format!("Bad key {KEY} and {:?}", request.headers["x-token"].to_str())}}),
            )
        })
        .await;
        let model = dialects::model(provider, &mock)
            .header("x-token", "Bearer other-secret")
            .build()
            .unwrap();
        let error = runtime([agent("a")], model, Limits::new())
            .run("go")
            .await
            .unwrap_err();
        assert_has(
            format!("{error} {:?}", error.report()),
            &[
                &format!("`a` to `{provider}:test-model`"),
                "HTTP 401",
                "check the key",
            ],
            &[KEY, "other-secret"],
        );
        assert_eq!(
            (mock.received().len(), error.stop().retryable()),
            (1, false)
        );
    }
    let keyless = HttpModel::builder(Provider::Mistral, "m")
        .api_key_env("HANDOFF_TEST_UNSET")
        .build()
        .unwrap();
    assert_has(
        Runtime::builder(team([agent("a")]))
            .model(keyless)
            .build()
            .unwrap_err(),
        &["HANDOFF_TEST_UNSET is not set"],
        &[],
    );
    assert_has(
        HttpModel::builder(Provider::Mistral, "m")
            .api_key_env(KEY)
            .build()
            .unwrap_err(),
        &["not the name of a variable"],
        &[KEY],
    );
    assert_has(
        HttpModel::builder(Provider::Mistral, "m")
            .api_key(format!("{KEY}\nx"))
            .build()
            .unwrap_err(),
        &["line break"],
        &[KEY],
    );
}

#[tokio::test]
async fn an_empty_quota_is_not_retried_and_a_throttle_is_waited_out_as_asked() {
    let daily = json!({"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}});
    let spend_limit = json!({"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}});
    for body in [
        json!({"error": {"type": "insufficient_quota"}}),
        json!({"error": {"code": "project_spend_limit_exceeded"}}),
        daily,
        spend_limit,
    ] {
        let mock = Mock::start(move |_, _| mock::json(429, body.clone())).await;
        let error = runtime(
            [agent("a")],
            model(Provider::OpenAi, &mock).retries(2),
            Limits::new(),
        )
        .run("go")
        .await
        .unwrap_err();
        assert_has(error, &["add credit"], &[]);
        assert_eq!(mock.received().len(), 1);
    }
    let in_body = json!({"error": {"details": [{"retryDelay": "900s"}]}});
    for (header, value, body) in [
        ("retry-after", "900", json!({})),
        ("retry-after-ms", "900000", json!({})),
        ("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT", json!({})),
        ("x", "", in_body),
    ] {
        let mock = Mock::start(move |_, _| {
            let mut response = mock::json(429, body.clone());
            response
                .headers_mut()
                .insert(header, value.parse().unwrap());
            response
        })
        .await;
        let error = ask(Provider::Gemini, &mock).await.unwrap_err();
        assert_eq!(
            (
                mock.received().len(),
                error.stop().retryable(),
                error.report().usage().calls()
            ),
            (1, true, 0),
            "a wait that long is given up at once"
        );
    }
}

#[tokio::test]
async fn a_silent_an_endless_and_a_redirected_reply_are_all_refused() {
    let silent = Mock::start(|_, _| mock::stalling(&[])).await;
    let impatient = dialects::model(Provider::OpenAiChat, &silent)
        .idle_timeout(Duration::from_millis(50))
        .build()
        .unwrap();
    assert_has(
        runtime(
            [agent("a")],
            ModelConfig::new(impatient).retries(0),
            Limits::new(),
        )
        .run("go")
        .await
        .unwrap_err(),
        &["sent nothing for 50ms"],
        &[],
    );

    let endless = Mock::start(|_, _| {
        mock::stream(Body::from_stream(futures::stream::repeat(Ok::<_, String>(
            Bytes::from(format!(":{}\n", "x".repeat(1 << 20))),
        ))))
    })
    .await;
    assert_has(
        ask(Provider::OpenAiChat, &endless).await.unwrap_err(),
        &["over 64 MiB"],
        &[],
    );

    let location = silent.url.clone();
    let moved = Mock::start(move |_, _| {
        axum::response::IntoResponse::into_response(axum::response::Redirect::temporary(&location))
    })
    .await;
    assert_has(
        ask(Provider::Anthropic, &moved).await.unwrap_err(),
        &["HTTP 307"],
        &[],
    );
    assert_eq!(
        silent.received().len(),
        1,
        "the key must not follow a redirect"
    );
}

#[tokio::test]
async fn a_proxy_is_used_and_connections_outlive_a_run() {
    let (origin, proxy) = (
        strict(Provider::OpenAiChat, vec![says("direct")]).await,
        Mock::start(|request, _| {
            dialects::reply(Provider::OpenAiChat, request, &says("proxied"), 0)
        })
        .await,
    );
    let model = dialects::model(Provider::OpenAiChat, &origin)
        .proxy(&proxy.url)
        .build()
        .unwrap();
    assert_eq!(
        runtime([agent("a")], model, Limits::new())
            .run("go")
            .await
            .unwrap()
            .output(),
        "proxied"
    );
    assert_eq!(
        proxy.received()[0].uri,
        format!("{}/v1/chat/completions", origin.url)
    );

    for provider in PROVIDERS {
        let mock = strict(provider, vec![says("done")]).await;
        let runtime = runtime(
            [agent("a").then(Edge::to("b")), agent("b")],
            self::model(provider, &mock),
            Limits::new(),
        );
        for _ in 0..10 {
            runtime.run("go").await.unwrap();
        }
        let connections: std::collections::HashSet<_> =
            mock.received().iter().map(|request| request.peer).collect();
        assert!(
            connections.len() <= 2,
            "{provider} opened {} connections for 20 calls",
            connections.len()
        );
    }
}

#[tokio::test]
async fn gemini_usage_without_an_output_count_is_an_estimate() {
    let candidate =
        json!({"content": {"parts": [{"text": "Many words."}]}, "finishReason": "STOP"});
    let event = json!({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 10}});
    let mock = Mock::start(move |_, _| mock::events(std::slice::from_ref(&event))).await;
    assert!(
        ask(Provider::Gemini, &mock)
            .await
            .unwrap()
            .usage()
            .estimated()
    );
}

#[tokio::test]
async fn a_rate_limit_inside_a_200_is_waited_out_and_free() {
    let mock = Mock::start(|request, number| match number {
        0 => mock::json(
            200,
            json!({"error": {"code": 429, "message": "rate limited"}}),
        ),
        _ => dialects::reply(
            Provider::OpenAiChat,
            request,
            &Says("done", Vec::new()),
            number,
        ),
    })
    .await;
    let usage = ask(Provider::OpenAiChat, &mock).await.unwrap().usage();
    assert_eq!((usage.calls(), usage.estimated()), (1, false));
}

#[tokio::test]
async fn a_users_price_for_claude_charges_cache_writes_a_quarter_more() {
    let usage = json!({"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 1});
    let body = json!({"content": [{"type": "text", "text": "done"}], "stop_reason": "end_turn", "usage": usage});
    let mock = Mock::start(move |_, _| mock::json(200, body.clone())).await;
    let priced =
        model(Provider::Anthropic, &mock).price(Price::new(Usd::dollars(2), Usd::dollars(10)));
    assert_eq!(
        runtime([agent("a")], priced, Limits::new())
            .run("go")
            .await
            .unwrap()
            .cost(),
        Usd::micros(2510)
    );
}

#[tokio::test]
async fn a_connection_to_llama_cpp_is_never_used_twice() {
    let server = Mock::start(|_, _| {
        let mut response = mock::json(
            200,
            json!({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}),
        );
        response
            .headers_mut()
            .insert("server", "llama.cpp".parse().unwrap());
        response
    })
    .await;
    let model = HttpModel::builder(Provider::OpenAiChat, "m")
        .base_url(&server.url)
        .build()
        .unwrap();
    let runtime = runtime(
        [agent("a").then("b"), agent("b").then("c"), agent("c")],
        model,
        Limits::new(),
    );
    runtime.run("go").await.unwrap();
    let peers: std::collections::HashSet<_> = server
        .received()
        .iter()
        .map(|request| request.peer)
        .collect();
    assert_eq!(peers.len(), 3);
}
