//! What a call is charged, against what its provider bills.

use std::sync::Arc;

use handoff::providers::Provider::{self, Anthropic, Azure, Gemini, Mistral, OpenAi, OpenAiChat};
use handoff::tools::WebSearch;
use handoff::{Limits, ModelConfig, Price, StopKind, Usage, Usd};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::mock::Mock;
use crate::support::wire::{Wire, delta, finish, hosted_at, serving, usage};
use crate::support::{MODES, Mode, agent, assert_has, counting, report_of};

fn usd(amount: &str) -> Usd {
    amount.parse().unwrap()
}

async fn usage_of(mode: Mode, model: ModelConfig) -> Usage {
    report_of(
        &mode
            .call([agent("a")], model.retries(0), Limits::new())
            .await,
    )
    .usage()
}

async fn charged(mode: Mode, provider: Provider, wire: Wire) -> Usage {
    usage_of(mode, mode.model(provider, &serving([wire]).await)).await
}

fn chat_usage(input: u64, output: u64, more: Value) -> Value {
    let mut usage = json!({"prompt_tokens": input, "completion_tokens": output});
    usage
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap());
    usage
}

#[tokio::test]
async fn usage_that_does_not_add_up_is_never_read_the_cheap_way() {
    let reasoning = json!({"reasoning_tokens": 1900});
    let cached = json!({"cached_tokens": 800});
    for (reported, input, output) in [
        (
            chat_usage(100, 10, json!({"total_tokens": 2010})),
            100,
            1910,
        ),
        (
            chat_usage(
                100,
                10,
                json!({"total_tokens": 2010, "completion_tokens_details": reasoning}),
            ),
            100,
            1910,
        ),
        (
            chat_usage(100, 10, json!({"completion_tokens_details": reasoning})),
            100,
            1910,
        ),
        (
            chat_usage(
                100,
                1910,
                json!({"total_tokens": 2010, "completion_tokens_details": reasoning}),
            ),
            100,
            1910,
        ),
        (chat_usage(100, 10, json!({"total_tokens": 0})), 100, 10),
        (
            chat_usage(
                100,
                10,
                json!({"total_tokens": 110, "completion_tokens_details": reasoning}),
            ),
            100,
            1910,
        ),
        (
            chat_usage(
                100,
                10,
                json!({"total_tokens": 110, "cost": 0.01, "completion_tokens_details": {"reasoning_tokens": 11}}),
            ),
            100,
            10,
        ),
        (
            chat_usage(
                100,
                10,
                json!({"cost": 0.01, "completion_tokens_details": reasoning}),
            ),
            100,
            1910,
        ),
        (
            chat_usage(
                1000,
                10,
                json!({"total_tokens": 1810, "prompt_tokens_details": cached}),
            ),
            1000,
            810,
        ),
        (
            json!({"prompt_tokens": 100, "total_tokens": 2010}),
            100,
            1910,
        ),
        (json!({"input_tokens": 100, "output_tokens": 10}), 100, 10),
        (
            chat_usage(100, 10, json!({"prompt_tokens_details": cached})),
            900,
            10,
        ),
        (
            chat_usage(
                1000,
                10,
                json!({"total_tokens": 1810, "cache_read_input_tokens": 800}),
            ),
            1800,
            10,
        ),
    ] {
        for mode in MODES {
            let usage = charged(
                mode,
                OpenAiChat,
                Wire::chat("Hi.", "stop", reported.clone()),
            )
            .await;
            assert_eq!(
                (
                    usage.input_tokens(),
                    usage.output_tokens(),
                    usage.estimated()
                ),
                (input, output, false),
                "{reported}"
            );
        }
    }
    for mode in MODES {
        let message = json!({"type": "message", "content": [{"text": "Hi."}]});
        let reported = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 2010});
        let response = Wire::responses(
            "completed",
            json!({"status": "completed", "output": [message], "usage": reported}),
        );
        assert_eq!(charged(mode, OpenAi, response).await.output_tokens(), 1910);

        let reported =
            json!({"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 2010});
        assert_eq!(
            charged(
                mode,
                Gemini,
                Wire::gemini(json!([{"text": "Hi."}]), "STOP", reported)
            )
            .await
            .output_tokens(),
            1910
        );

        for half in [
            usage(100, 0),
            json!({"total_tokens": 2010}),
            json!({"prompt_tokens": 100}),
        ] {
            assert!(
                charged(mode, OpenAiChat, Wire::chat("Hi.", "stop", half))
                    .await
                    .estimated()
            );
        }
    }
    let early = [
        json!({"choices": [], "usage": usage(100, 1)}),
        delta(json!({"content": "Hi."})),
        finish("stop"),
        json!("[DONE]"),
    ];
    assert!(
        charged(Mode::Streamed, OpenAiChat, Wire::stream(early))
            .await
            .estimated()
    );
}

#[tokio::test]
async fn a_cap_holds_against_tokens_that_are_only_in_the_total() {
    for mode in MODES {
        let billed = Arc::new(Mutex::new(0));
        let bill = billed.clone();
        let mock = Mock::start(move |request, number| {
            let output = request.body["max_tokens"].as_u64().unwrap().min(1910);
            *bill.lock() += 100 * 3 + output * 15;
            let call = format!(r#"{{"name": "look", "arguments": {{"page": {number}}}}}"#);
            Wire::chat(
                &call,
                "stop",
                chat_usage(100, 10, json!({"total_tokens": 100 + output})),
            )
            .respond(request)
        })
        .await;
        let looker = agent("a").tool(counting("look", "seen").0);
        let error = mode
            .call(
                [looker],
                mode.model(OpenAiChat, &mock),
                Limits::new().cost(usd("0.20")),
            )
            .await
            .unwrap_err();
        let billed = Usd::micros(*billed.lock());
        assert_eq!(
            (error.kind(), error.report().cost()),
            (StopKind::Cost, billed)
        );
        assert!(billed <= usd("0.20") && billed > usd("0.15"), "{billed}");
    }
}

#[tokio::test]
async fn an_error_after_any_output_is_a_call_of_unknown_cost() {
    let throttled = json!({"error": {"code": 429, "message": "slow down"}});
    let running = json!({"choices": [], "usage": usage(100, 1)});
    let call = json!({"tool_calls": [{"index": 0, "function": {"name": "look"}}]});
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error"}});
    for (provider, events) in [
        (
            OpenAiChat,
            vec![delta(json!({"reasoning": "Hm."})), throttled.clone()],
        ),
        (OpenAiChat, vec![delta(call), throttled.clone()]),
        (
            OpenAiChat,
            vec![
                delta(json!({"content": "Half"})),
                running.clone(),
                json!({"error": {"code": 500}}),
            ],
        ),
        (OpenAiChat, vec![running, throttled.clone()]),
        (
            OpenAiChat,
            vec![
                delta(json!({"role": "assistant"})),
                json!({"error": {"code": 502}}),
            ],
        ),
        (OpenAiChat, vec![json!({"error": {"code": 504}})]),
        (
            OpenAi,
            vec![
                json!({"type": "response.output_item.added"}),
                json!({"type": "error", "code": "rate_limit_exceeded"}),
            ],
        ),
        (
            Anthropic,
            vec![json!({"type": "message_start", "message": {}}), overloaded],
        ),
        (
            Gemini,
            vec![
                json!({"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": true}]}}]}),
                throttled.clone(),
            ],
        ),
    ] {
        let usage = charged(Mode::Streamed, provider, Wire::stream(events.clone())).await;
        assert_eq!(
            (usage.calls(), usage.estimated(), usage.output_tokens()),
            (1, true, 8192),
            "{events:?}"
        );
    }
    let whole =
        json!({"choices": [{"message": {"reasoning": "Hm."}}], "error": throttled["error"]});
    assert!(
        charged(Mode::Plain, OpenAiChat, Wire::event(whole))
            .await
            .estimated()
    );
}

#[tokio::test]
async fn a_rate_limit_that_is_paid_for_uses_up_retries_and_the_cap() {
    let wire = Wire::stream([
        delta(json!({"reasoning": "Hm."})),
        json!({"error": {"code": 429, "details": [{"retryDelay": "0s"}]}}),
    ]);
    for (cap, calls, kind) in [("0.14", 1, StopKind::Cost), ("5", 2, StopKind::Provider)] {
        let mock = serving([wire.clone()]).await;
        let model = Mode::Streamed
            .model(OpenAiChat, &mock)
            .retries(1)
            .max_output_tokens(9000);
        let error = Mode::Streamed
            .call([agent("a")], model, Limits::new().cost(usd(cap)))
            .await
            .unwrap_err();
        assert_eq!(
            (
                error.kind(),
                mock.received().len(),
                error.report().usage().calls()
            ),
            (kind, calls, calls as u64)
        );
    }
}

#[tokio::test]
async fn a_refusal_before_anything_started_is_free() {
    let failed = |code: &str| {
        Wire::responses(
            "failed",
            json!({"status": "failed", "error": {"code": code}}),
        )
    };
    for mode in MODES {
        for (provider, wire) in [
            (
                Anthropic,
                Wire::event(json!({"type": "error", "error": {"type": "overloaded_error"}})),
            ),
            (OpenAiChat, Wire::event(json!({"error": {"code": 503}}))),
            (
                OpenAiChat,
                Wire::event(json!({"error": {"code": 400, "message": "Unknown setting"}})),
            ),
            (
                Gemini,
                Wire::event(json!({"error": {"status": "UNAVAILABLE"}})),
            ),
            (OpenAi, failed("insufficient_quota")),
            (OpenAi, failed("context_length_exceeded")),
        ] {
            let usage = charged(mode, provider, wire).await;
            assert_eq!(
                (usage.cost(), usage.estimated()),
                (Some(Usd::ZERO), false),
                "{provider}"
            );
        }
    }
}

/// A reply of 100,000 tokens in and 1,000 out, with more keys at its top and in its usage.
fn served(top: Value, in_usage: Value) -> Wire {
    let mut body = json!({"choices": [{"message": {"content": "Hi."}, "delta": {"content": "Hi."}, "finish_reason": "stop"}]});
    body["usage"] = chat_usage(100_000, 1000, in_usage);
    body.as_object_mut()
        .unwrap()
        .extend(top.as_object().cloned().unwrap());
    Wire::event(body)
}

#[tokio::test]
async fn a_call_is_settled_at_the_tier_and_the_host_that_served_it() {
    let (openai, nothing) = ("http://api.openai.com/v1", json!({}));
    let tier = |tier: &str| json!({"service_tier": tier});
    for (url, name, asked, reported, cost) in [
        (openai, "gpt-6.2-sol", None, tier("default"), "0.21"),
        (openai, "gpt-6.2-sol", None, tier("priority"), "0.42"),
        (openai, "gpt-6.2-sol", Some("fast"), nothing.clone(), "0.42"),
        (
            openai,
            "gpt-6.2-sol",
            Some("priority"),
            tier("turbo"),
            "0.42",
        ),
        (openai, "gpt-6.2-sol", Some("auto"), tier("turbo"), "0.42"),
        (openai, "gpt-4o", Some("priorty"), nothing.clone(), "1.56"),
        (
            openai,
            "gpt-6.2-sol",
            Some("priority"),
            tier("default"),
            "0.21",
        ),
        (openai, "gpt-5.6-sol", Some("flex"), tier("flex"), "0.265"),
        (openai, "gpt-5.6-sol", Some("flex"), nothing.clone(), "0.53"),
        (
            "http://eu.api.openai.com/v1",
            "gpt-6.2-sol",
            None,
            nothing.clone(),
            "0.231",
        ),
        (
            "http://api.groq.com/openai/v1",
            "openai/gpt-oss-120b",
            None,
            nothing.clone(),
            "0.03371",
        ),
        (
            "http://llm.example.com/v1",
            "mistral-large-latest",
            None,
            nothing.clone(),
            "0.0721",
        ),
    ] {
        for mode in MODES {
            let mock = serving([served(reported.clone(), nothing.clone())]).await;
            let model = hosted_at(url, OpenAiChat, name, &mock);
            let model = asked
                .into_iter()
                .fold(model, |model, tier| model.service_tier(tier));
            assert_eq!(
                usage_of(mode, mode.config(model)).await.cost(),
                Some(usd(cost)),
                "{url} {name} {asked:?} {reported}"
            );
            let pinned = url.contains("openai.com").then_some("default");
            assert_eq!(
                mock.received()[0].body["service_tier"].as_str(),
                asked.or(pinned)
            );
        }
    }
}

#[tokio::test]
async fn what_an_account_can_make_dearer_is_held_at_its_dearest() {
    for mode in MODES {
        let priority = Mock::start(|request, _| {
            let output = request.body["max_completion_tokens"].as_u64().unwrap();
            let mut wire = Wire::chat("Hi.", "stop", usage(1000, output));
            wire.whole["service_tier"] = "priority".into();
            wire.events[0]["service_tier"] = "priority".into();
            wire.respond(request)
        })
        .await;
        let in_the_us = Mock::start(|request, _| {
            let usage =
                json!({"input_tokens": 1000, "output_tokens": request.body["max_tokens"], "inference_geo": "us"});
            Wire::claude(json!([{"type": "text", "text": "Hi."}]), "end_turn", usage).respond(request)
        })
        .await;
        for (model, mock, input_rate, output_rate) in [
            (
                hosted_at(
                    "http://gateway.example.com/v1",
                    OpenAiChat,
                    "gpt-6.2-sol",
                    &priority,
                ),
                &priority,
                40,
                200,
            ),
            (
                hosted_at(
                    "http://api.anthropic.com",
                    Anthropic,
                    "claude-sonnet-5-6",
                    &in_the_us,
                ),
                &in_the_us,
                22,
                110,
            ),
        ] {
            let usage = mode
                .call(
                    [agent("a")],
                    mode.config(model),
                    Limits::new().cost(usd("0.05")),
                )
                .await
                .unwrap()
                .usage();
            let billed = usd(&format!(
                "{}e-7",
                1000 * input_rate + usage.output_tokens() * output_rate
            ));
            assert_eq!(
                (usage.cost(), usage.overrun_cost()),
                (Some(billed), Usd::ZERO),
                "{:?}",
                mock.received()[0].body
            );
            assert!(billed <= usd("0.05") && billed > usd("0.045"), "{billed}");
        }
    }
}

#[tokio::test]
async fn a_reported_cost_beats_the_catalogue_and_a_set_price_beats_both() {
    for (reported, cost) in [
        (json!({"cost": 0.123456}), "0.123456"),
        (json!({"cost": 0.30000000000000004}), "0.30"),
        (
            json!({"cost": 0.01, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.2}}),
            "0.21",
        ),
        (json!({"cost": {"total_cost": 0.5}}), "0.50"),
        (json!({"cost": 0}), "0.21"),
        (json!({"cost_in_usd_ticks": 37_756_000}), "0.0037756"),
        (json!({"cost": -1}), "0.21"),
    ] {
        for mode in MODES {
            let mock = serving([served(json!({}), reported.clone())]).await;
            let model = mode.config(hosted_at(
                "http://openrouter.ai/api/v1",
                OpenAiChat,
                "anthropic/claude-sonnet-5.6",
                &mock,
            ));
            assert_eq!(
                usage_of(mode, model.clone()).await.cost(),
                Some(usd(cost)),
                "{reported}"
            );
            assert_eq!(
                usage_of(mode, model.price(Price::new(usd("1"), usd("1"))))
                    .await
                    .cost(),
                Some(usd("0.101"))
            );
        }
    }
}

#[tokio::test]
async fn any_other_server_can_report_only_a_cost_above_the_catalogues() {
    for (reported, cost) in [(0.0, "0.21"), (0.000_001, "0.21"), (0.5, "0.50")] {
        for mode in MODES {
            let mock = serving([served(json!({}), json!({"cost": reported}))]).await;
            let model = hosted_at(
                "http://llm.example.com/v1",
                OpenAiChat,
                "gpt-6.2-sol",
                &mock,
            );
            let usage = usage_of(mode, mode.config(model)).await;
            assert_eq!(usage.cost(), Some(usd(cost)), "{reported}");
        }
    }
}

#[tokio::test]
async fn text_in_no_tokens_is_a_call_of_unknown_cost() {
    let text = json!([{"type": "text", "text": "Hi."}]);
    let reported = json!({"input_tokens": 100, "output_tokens": 0});
    for mode in MODES {
        let wire = Wire::claude(text.clone(), "end_turn", reported.clone());
        let usage = charged(mode, Anthropic, wire).await;
        assert!(usage.estimated());
        assert_eq!(usage.output_tokens(), 8192);
    }

    let outputs = json!([{"type": "message.output", "content": "Hi."}]);
    let mock = serving([Wire::event(
        json!({"outputs": outputs, "usage": usage(100, 0)}),
    )])
    .await;
    let searcher = agent("a").tool(WebSearch::new().build());
    let model = Mode::Plain.model(Mistral, &mock);
    let report = Mode::Plain.call([searcher], model, Limits::new()).await;
    assert!(report.unwrap().usage().estimated());
}

#[tokio::test]
async fn a_deployment_is_settled_at_the_dearer_of_its_name_and_the_model_that_replies() {
    let url = "http://acme.openai.azure.com/openai/v1/chat/completions";
    for (deployment, model, cost) in [
        ("gpt-4o-mini", "gpt-5-pro", "1.62"),
        ("gpt-5-pro", "gpt-4o-mini", "1.62"),
        ("gpt-4o", "not-listed", "0.26"),
    ] {
        for mode in MODES {
            let mock = serving([served(json!({"model": model}), json!({}))]).await;
            let config = mode.config(hosted_at(url, Azure, deployment, &mock));
            assert_eq!(
                usage_of(mode, config).await.cost(),
                Some(usd(cost)),
                "{deployment}"
            );
        }
    }
}

#[tokio::test]
async fn geminis_searches_are_charged_wherever_it_lists_them() {
    let search = |queries: Value| json!({"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": queries}}});
    let parts = json!([search(json!(["a", "b"])), search(json!(["c"])), {"functionCall": {"name": "look", "args": {}}}]);
    let reported =
        json!({"promptTokenCount": 100, "thoughtsTokenCount": 50, "totalTokenCount": 150});
    let mut grounded = Wire::gemini(
        json!([search(json!(["d"])), {"text": "Wet."}]),
        "STOP",
        reported.clone(),
    )
    .whole;
    grounded["candidates"][0]["groundingMetadata"] = json!({"webSearchQueries": ["d", ""]});
    for mode in MODES {
        let mock = serving([
            Wire::gemini(parts.clone(), "STOP", reported.clone()),
            Wire::event(grounded.clone()),
        ])
        .await;
        let searcher = agent("a").tools([WebSearch::new().build(), counting("look", "seen").0]);
        let usage = mode
            .call([searcher], mode.model(Gemini, &mock), Limits::new())
            .await
            .unwrap()
            .usage();
        // Four queries at $0.014, 200 tokens in and 100 out.
        assert_eq!(
            (usage.cost(), usage.estimated()),
            (Some(usd("0.0581")), false)
        );
    }
}

/// Claude using every search that it may, with a full result and `written` tokens in each pass, and its bill in millionths.
fn searching(request: &Value, prompt: u64, written: u64) -> (Value, u64) {
    let uses = request["tools"][0]["max_uses"].as_u64().unwrap();
    let written = written.min(request["max_tokens"].as_u64().unwrap());
    let input: u64 = (0..=uses)
        .map(|pass| prompt + pass * (7000 + written))
        .sum();
    let output = (uses + 1) * written;
    let usage = json!({"input_tokens": input, "output_tokens": output, "server_tool_use": {"web_search_requests": uses}});
    (usage, input * 3 + output * 15 + uses * 10_000)
}

#[tokio::test]
async fn searches_shrink_to_what_the_cap_pays_for_when_each_pass_rereads_and_writes() {
    for mode in MODES {
        let mut allowed = Vec::new();
        for cap in ["0.10", "0.55", "2", "10"] {
            let mock = Mock::start(|request, _| {
                let usage = searching(&request.body, 1000, u64::MAX).0;
                Wire::claude(json!([{"type": "text", "text": "Wet."}]), "end_turn", usage)
                    .respond(request)
            })
            .await;
            let searcher = agent("a").tool(WebSearch::new().build().hosted(Some(10)));
            let report = mode
                .call(
                    [searcher],
                    mode.model(Anthropic, &mock),
                    Limits::new().cost(usd(cap)),
                )
                .await
                .unwrap();
            let request = &mock.received()[0].body;
            let billed = Usd::micros(searching(request, 1000, u64::MAX).1);
            assert!(
                billed <= usd(cap) && billed == report.cost(),
                "{billed} under {cap}"
            );
            allowed.push(request["tools"][0]["max_uses"].clone());
        }
        assert_eq!(allowed, [1, 1, 5, 10]);
    }
}

#[tokio::test]
async fn a_paused_turn_is_held_by_its_last_pass_and_not_by_their_sum() {
    for mode in MODES {
        let mock = Mock::start(|request, number| {
            let results =
                json!([{"type": "web_search_tool_result", "content": [{"encrypted_content": "x".repeat(400_000)}]}]);
            let wire = match number {
                0 => Wire::claude(results, "pause_turn", searching(&request.body, 1000, 100).0),
                _ => Wire::claude(
                    json!([{"type": "text", "text": "Wet."}]),
                    "end_turn",
                    searching(&request.body, 72_100, 100).0,
                ),
            };
            wire.respond(request)
        })
        .await;
        let searcher = agent("a").tool(WebSearch::new().build().hosted(Some(10)));
        let model = mode.model(Anthropic, &mock).max_output_tokens(1000);
        let report = mode
            .call([searcher], model, Limits::new().cost(usd("3")))
            .await
            .unwrap();
        assert_eq!(mock.received()[0].body["tools"][0]["max_uses"], 10);
        assert!(report.cost() <= usd("3") && report.usage().overrun_cost() == Usd::ZERO);
        assert_has(report.output(), &["Wet."], &[]);
    }
}
