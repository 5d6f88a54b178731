//! Requests that a provider turns away for their size or by its policy, and the advice that comes with an error.

use handoff::providers::Provider::{Anthropic, OpenAi, OpenAiChat};
use handoff::testing::ScriptedModel;
use handoff::{FallbackOn, Limits, RunError, Runtime, StopKind, Usd};
use serde_json::{Value, json};

use crate::support::mock::Mock;
use crate::support::wire::{Wire, hosted_at, serving, usage};
use crate::support::{MODES, Mode, agent, assert_has, team};

fn refusing(status: u16, message: &str) -> Wire {
    Wire::error(status, json!({"error": {"message": message}}))
}

async fn stop_on(mode: Mode, wire: Wire) -> (RunError, usize) {
    let mock = serving([wire]).await;
    let error = mode
        .call([agent("a")], mode.model(OpenAiChat, &mock), Limits::new())
        .await
        .unwrap_err();
    (error, mock.received().len())
}

#[tokio::test]
async fn overflow_is_known_in_each_common_servers_words_and_never_retried() {
    for (status, message) in [
        (400, "Input is too long for requested model."),
        (
            400,
            "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        ),
        (
            400,
            "Please reduce the length of the messages or completion.",
        ),
        (
            400,
            "The number of tokens to keep from the initial prompt is greater than the context length",
        ),
        (
            400,
            "prompt token count of 140000 exceeds the limit of 128000",
        ),
        (
            400,
            "Invalid request: Your request exceeded model token limit: 262144",
        ),
        (
            400,
            "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        ),
        (400, "Range of input length should be [1, 129024]"),
        (
            400,
            "Input tokens exceed the configured limit of 272000 tokens.",
        ),
        (
            400,
            "This model's maximum context length is 8192 tokens. However, you requested 17192 tokens (9000 in the messages, 8192 in the completion).",
        ),
        (
            422,
            "`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 9000 `inputs` tokens and 8192 `max_new_tokens`",
        ),
        (500, "the input length exceeds the context length"),
        (
            429,
            "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.",
        ),
        (
            413,
            "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 45000, please reduce your message size",
        ),
    ] {
        for mode in MODES {
            let (error, calls) = stop_on(mode, refusing(status, message)).await;
            assert_eq!(
                (error.kind(), calls, error.report().cost()),
                (StopKind::ContextOverflow, 1, Usd::ZERO),
                "{message}"
            );
        }
    }
}

#[tokio::test]
async fn a_rate_limit_that_a_wait_can_lift_is_waited_out() {
    for message in [
        "Rate limit reached on tokens per min (TPM): Limit 30000, Used 25000, Requested 8000.",
        "Too many tokens, please wait before trying again.",
    ] {
        let mock = serving([refusing(429, message), Wire::says("Hi.")]).await;
        let report = Mode::Plain
            .call(
                [agent("a")],
                Mode::Plain.model(OpenAiChat, &mock).retries(0),
                Limits::new(),
            )
            .await;
        assert_eq!(report.unwrap().output(), "Hi.");
    }
}

#[tokio::test]
async fn the_output_cap_shrinks_to_what_the_server_says_that_it_takes() {
    for (message, room) in [
        (
            "This model's maximum context length is 8192 tokens. However, you requested 8210 tokens (18 in the messages, 8192 in the completion).",
            8174,
        ),
        (
            "'max_tokens' is too large: 8192. This model's maximum context length is 8192 tokens and your request has 18 input tokens (8192 > 8192 - 18).",
            8174,
        ),
        (
            "This endpoint's maximum context length is 8192 tokens. However, you requested about 8210 tokens (18 of text input, 8192 in the output).",
            8174,
        ),
        (
            "This model's maximum context length is 8192 tokens. However, you requested 8192 output tokens and your prompt contains at least 1 input tokens",
            4096,
        ),
        (
            "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 18 `inputs` tokens and 8192 `max_new_tokens`",
            8174,
        ),
        (
            "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
            1000,
        ),
        (
            "max_tokens is too large: 8192. This model supports at most 4096 completion tokens",
            4096,
        ),
        (
            "max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens",
            4096,
        ),
        ("`max_tokens` must be less than or equal to `4096`", 4096),
        (
            "Request too large on tokens per minute (TPM): Limit 6000, Requested 8210",
            5982,
        ),
    ] {
        for mode in MODES {
            let mock = serving([refusing(400, message), Wire::says("Hi.")]).await;
            let report = mode
                .call([agent("a")], mode.model(OpenAiChat, &mock), Limits::new())
                .await
                .unwrap();
            assert_eq!(
                (report.output(), &mock.received()[1].body["max_tokens"]),
                ("Hi.", &json!(room)),
                "{message}"
            );

            let mock = serving([refusing(400, message)]).await;
            let error = mode
                .call(
                    [agent("a")],
                    mode.model(OpenAiChat, &mock).retries(0),
                    Limits::new(),
                )
                .await
                .unwrap_err();
            assert_has(error, &["`max_output_tokens`"], &["base_url"]);
        }
    }
}

#[tokio::test]
async fn a_known_window_shrinks_the_output_cap_and_a_reply_that_fills_it_is_an_overflow() {
    for mode in MODES {
        let mock = serving([
            Wire::says("Hi."),
            Wire::chat("Half", "length", usage(100, 7000)),
        ])
        .await;
        let model = mode.model(OpenAiChat, &mock).context_window(8192);
        mode.call([agent("a")], model.clone(), Limits::new())
            .await
            .unwrap();
        let request = &mock.received()[0];
        let cap = request.body["max_tokens"].as_u64().unwrap();
        assert!(
            cap + request.bytes.len() as u64 <= 8192 && cap > 6500,
            "{cap}"
        );

        let error = mode
            .call([agent("a")], model, Limits::new())
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.report().usage().output_tokens()),
            (StopKind::ContextOverflow, 7000)
        );
    }
}

#[tokio::test]
async fn a_policy_stop_is_never_retried_and_goes_to_a_fallback_only_on_request() {
    let failed = |code: &str| {
        Wire::responses(
            "failed",
            json!({"status": "failed", "error": {"code": code, "message": "No."}}),
        )
    };
    let error = |status: u16, error: Value| Wire::error(status, json!({"error": error}));
    for (provider, wire) in [
        (OpenAi, failed("cyber_policy")),
        (OpenAi, failed("bio_policy")),
        (OpenAi, failed("misalignment_policy_violation")),
        (
            OpenAi,
            error(
                400,
                json!({"code": "invalid_prompt", "message": "flagged as potentially violating our usage policy"}),
            ),
        ),
        (
            OpenAiChat,
            error(400, json!({"code": "content_filter", "message": "No."})),
        ),
        (
            OpenAiChat,
            error(
                400,
                json!({"message": "No.", "innererror": {"code": "ResponsibleAIPolicyViolation"}}),
            ),
        ),
        (
            OpenAiChat,
            error(
                403,
                json!({"code": 403, "message": "This model requires moderation. Your input was flagged"}),
            ),
        ),
        (
            OpenAiChat,
            error(400, json!({"message": "Content Exists Risk"})),
        ),
        (
            Anthropic,
            Wire::event(
                json!({"type": "error", "error": {"message": "Output blocked by content filtering policy"}}),
            ),
        ),
    ] {
        for mode in MODES {
            let (mock, spare) = (
                serving([wire.clone()]).await,
                serving([Wire::says("Spare.")]).await,
            );
            let ask = async |triggers: &[FallbackOn]| {
                let model = mode
                    .model(provider, &mock)
                    .fallback("spare")
                    .fallback_on(triggers.to_vec());
                let builder = Runtime::builder(team([agent("a")]))
                    .model(model)
                    .alias("spare", mode.model(OpenAiChat, &spare));
                mode.run(&builder.build().unwrap(), &ScriptedModel::new(), "go")
                    .await
            };
            let error = ask(&[FallbackOn::Unavailable, FallbackOn::Quota])
                .await
                .unwrap_err();
            assert_eq!(
                (error.kind(), error.stop().retryable()),
                (StopKind::Refusal, false),
                "{error}"
            );
            assert_eq!((mock.received().len(), spare.received().len()), (1, 0));
            assert_eq!(
                ask(&[FallbackOn::Refusal]).await.unwrap().output(),
                "Spare."
            );
        }
    }
}

#[tokio::test]
async fn an_error_advises_base_url_only_where_that_may_be_the_cause() {
    let mode = Mode::Plain;
    for (wire, advice) in [
        (
            refusing(400, "Unsupported parameter: 'temperature'"),
            "check the model's settings",
        ),
        (
            refusing(404, "The model `test-model` does not exist"),
            "check the model's name",
        ),
        (refusing(404, "Not Found"), "check `base_url`"),
        (refusing(405, "Method Not Allowed"), "check `base_url`"),
    ] {
        let message = stop_on(mode, wire).await.0.to_string();
        assert!(
            message.contains(advice) && message.contains("base_url") == advice.contains("base_url"),
            "{message}"
        );
    }

    let mock: Mock = serving([refusing(404, "model: claude-sonet-5-6")]).await;
    let model = mode.config(hosted_at(
        "http://api.anthropic.com",
        Anthropic,
        "claude-sonet-5-6",
        &mock,
    ));
    assert_has(
        mode.call([agent("a")], model, Limits::new())
            .await
            .unwrap_err(),
        &["did you mean `claude-sonnet-5-6`?"],
        &["base_url"],
    );
}
