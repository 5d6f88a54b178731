//! Azure, Bedrock and Vertex with a key or the user's own hook. The command line's tests have their own credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use handoff::model::{ModelError, ModelErrorKind};
use handoff::providers::Provider::{
    self, Anthropic, Azure, Bedrock, Gemini, Mistral, OpenAi, OpenAiChat, Vertex,
};
use handoff::providers::{Credentials, HttpModel, UnsignedRequest};
use handoff::{BoxError, Limits, Runtime, StopKind, Usd};
use serde_json::json;

use crate::support::dialects::{self, KEY, Says};
use crate::support::mock::{self, Mock};
use crate::support::wire::{Wire, serving};
use crate::support::{MODES, Mode, agent, assert_has, counting, team};

#[tokio::test]
async fn each_cloud_serves_each_dialect_at_its_own_path_with_its_own_header() {
    let project = "/v1/projects/acme/locations/us-east5";
    let vertex = |rest: &str| format!("{project}/{rest}");
    for (cloud, name, dialect, path, header) in [
        (
            Azure,
            "gpt-6-luna",
            OpenAi,
            "/openai/v1/responses".into(),
            "api-key",
        ),
        (
            Azure,
            "DeepSeek-V4-Pro",
            OpenAiChat,
            "/openai/v1/chat/completions".into(),
            "api-key",
        ),
        (
            Azure,
            "claude-sonnet-5-6",
            Anthropic,
            "/anthropic/v1/messages".into(),
            "x-api-key",
        ),
        (
            Bedrock,
            "us.anthropic.claude-sonnet-5-6",
            Anthropic,
            "/anthropic/v1/messages".into(),
            "authorization",
        ),
        (
            Bedrock,
            "us.openai.gpt-6.1-sol",
            OpenAi,
            "/openai/v1/responses".into(),
            "authorization",
        ),
        (
            Bedrock,
            "openai.gpt-oss-120b-1:0",
            OpenAiChat,
            "/openai/v1/chat/completions".into(),
            "authorization",
        ),
        (
            Vertex,
            "gemini-3.8-flash",
            Gemini,
            vertex("publishers/google/models/gemini-3.8-flash:generateContent"),
            "authorization",
        ),
        (
            Vertex,
            "claude-sonnet-5-6",
            Anthropic,
            vertex("publishers/anthropic/models/claude-sonnet-5-6:rawPredict"),
            "authorization",
        ),
        (
            Vertex,
            "mistral-medium-3",
            Mistral,
            vertex("publishers/mistralai/models/mistral-medium-3:rawPredict"),
            "authorization",
        ),
        (
            Vertex,
            "zai-org/glm-5.2-maas",
            OpenAiChat,
            vertex("endpoints/openapi/chat/completions"),
            "authorization",
        ),
    ] {
        for mode in MODES {
            let replies = [
                Says("", vec![("look", json!({}))]),
                Says("Done.", Vec::new()),
            ];
            let mock = Mock::start(move |request, number| {
                dialects::reply(dialect, request, &replies[number], number)
            })
            .await;
            let model = HttpModel::builder(cloud, name)
                .base_url(&mock.url)
                .api_key(KEY);
            let model = match cloud {
                Vertex => model.project("acme").region("us-east5"),
                Bedrock => model.region("us-east-1"),
                _ => model,
            };
            let looker = agent("a").tool(counting("look", "seen").0);
            let report = mode
                .call(
                    [looker],
                    mode.config(model),
                    Limits::new().cost(Usd::dollars(1)),
                )
                .await
                .unwrap();
            assert!(
                report.output() == "Done."
                    && report.cost() > Usd::ZERO
                    && !report.usage().estimated()
            );

            let request = &mock.received()[1];
            let path = match mode {
                Mode::Plain => path.clone(),
                Mode::Streamed => path
                    .replace(":rawP", ":streamRawP")
                    .replace(":generateContent", ":streamGenerateContent?alt=sse"),
            };
            assert_eq!(request.uri, path);
            assert!(request.headers[header].to_str().unwrap().ends_with(KEY));
            let is_vertex_claude = (cloud, dialect) == (Vertex, Anthropic);
            assert_eq!(
                request.body.get("anthropic_version").is_some(),
                is_vertex_claude
            );
            assert_eq!(
                request.body.get("model").is_none(),
                is_vertex_claude || dialect == Gemini
            );
        }
    }
}

#[tokio::test]
async fn an_address_may_be_pasted_with_its_folder_or_its_endpoint() {
    let deployment = "/openai/deployments/main/chat/completions?api-version=2024-10-21";
    for (pasted, name, dialect, path) in [
        ("/openai/v1/", "main", OpenAi, "/openai/v1/responses"),
        (
            "/openai/v1",
            "claude-opus-5-6",
            Anthropic,
            "/anthropic/v1/messages",
        ),
        (
            "/anthropic/v1/messages",
            "main",
            Anthropic,
            "/anthropic/v1/messages",
        ),
        (deployment, "main", OpenAiChat, deployment),
    ] {
        let mock = Mock::start(move |request, _| {
            dialects::reply(dialect, request, &Says("Hi.", Vec::new()), 0)
        })
        .await;
        let model = HttpModel::builder(Azure, name)
            .base_url(format!("{}{pasted}", mock.url))
            .api_key(KEY);
        Mode::Plain
            .call([agent("a")], Mode::Plain.config(model), Limits::new())
            .await
            .unwrap();
        assert_eq!(mock.received()[0].uri, path);
    }
}

#[test]
fn a_region_cannot_change_the_host_and_a_setting_must_be_its_providers() {
    let on = |provider: Provider| HttpModel::builder(provider, "m").api_key(KEY);
    assert_has(
        on(Bedrock).region("example.com/").build().unwrap_err(),
        &["not the name of a region"],
        &[],
    );
    assert_has(
        on(Azure).region("westeurope").build().unwrap_err(),
        &["not one of Azure's data zones", "`eu`"],
        &[],
    );
    assert_has(
        on(OpenAi).service_tier(" ").build().unwrap_err(),
        &["`service_tier` is empty"],
        &[],
    );
    assert_has(
        on(OpenAi).region("eu").build().unwrap_err(),
        &["`openai` has no `region`"],
        &[],
    );
    assert_has(
        on(Bedrock).project("acme").build().unwrap_err(),
        &["it is for `vertex`"],
        &[],
    );
}

#[tokio::test]
async fn bedrocks_errors_are_read_from_their_own_shape() {
    for (status, name, message, kind, words) in [
        (
            400,
            "ValidationException",
            "Input is too long for requested model.",
            StopKind::ContextOverflow,
            "too long",
        ),
        (
            400,
            "ValidationException",
            "The provided model identifier is invalid.",
            StopKind::Provider,
            "model's name",
        ),
        (
            400,
            "ServiceQuotaExceededException",
            "Over.",
            StopKind::Provider,
            "add credit",
        ),
        (
            403,
            "AccessDeniedException",
            "Denied.",
            StopKind::Provider,
            "check the key",
        ),
        (
            403,
            "AccessDeniedException",
            "You don't have access to the model with the specified model ID.",
            StopKind::Provider,
            "have it granted",
        ),
        (
            424,
            "ModelErrorException",
            "Failed.",
            StopKind::Provider,
            "try again",
        ),
    ] {
        let mock = Mock::start(move |_, _| {
            let mut response = mock::json(status, json!({"Message": message}));
            response
                .headers_mut()
                .insert("x-amzn-errortype", format!("{name}:more").parse().unwrap());
            response
        })
        .await;
        let model = HttpModel::builder(Bedrock, "own")
            .base_url(&mock.url)
            .region("us-east-1")
            .api_key(KEY);
        let error = Mode::Plain
            .call(
                [agent("a")],
                Mode::Plain.config(model).retries(0),
                Limits::new(),
            )
            .await
            .unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_has(error, &[message.trim_end_matches('.'), words], &["Message"]);
    }
}

/// Keeps a token until it is refused, and signs with the body's length.
#[derive(Default)]
struct Rotating(AtomicU32);

impl Credentials for Rotating {
    async fn authorize(&self, request: &mut UnsignedRequest<'_>) -> Result<(), BoxError> {
        let number = self
            .0
            .fetch_add(request.was_refused().into(), Ordering::SeqCst)
            + u32::from(request.was_refused());
        let signature = format!(
            "{}:{}:{}",
            request.method(),
            request.url(),
            request.body().len()
        );
        request.set_header("x-signature", &signature)?;
        request.set_header("authorization", &format!("Bearer secret-token-{number}"))
    }
}

#[tokio::test]
async fn a_hook_signs_each_request_and_is_asked_again_once_when_its_token_is_refused() {
    for mode in MODES {
        let mock = Mock::start(|request, number| {
            let token = request.headers["authorization"].to_str().unwrap();
            if token == "Bearer secret-token-1" && number < 3 {
                Wire::says("Hi.").respond(request)
            } else {
                mock::json(
                    401,
                    json!({"error": {"message": format!("{token} has expired")}}),
                )
            }
        })
        .await;
        let model = mode
            .config(dialects::model(OpenAiChat, &mock).credentials(Arc::new(Rotating::default())));
        let report = mode
            .call(
                [agent("a").then("b"), agent("b")],
                model.clone(),
                Limits::new(),
            )
            .await
            .unwrap();
        assert_eq!((report.usage().calls(), mock.received().len()), (2, 3));
        for request in mock.received() {
            assert_eq!(
                request.headers["x-signature"],
                format!("POST:{}{}:{}", mock.url, request.uri, request.bytes.len())
            );
        }

        let error = mode
            .call([agent("a")], model, Limits::new())
            .await
            .unwrap_err();
        assert_eq!(mock.received().len(), 5);
        assert_has(
            format!("{error} {:?}", error.report()),
            &["HTTP 401", "check the credentials"],
            &["secret-token", KEY],
        );
    }
}

/// Fails the first time.
struct Failing(AtomicU32, fn() -> BoxError);

impl Credentials for Failing {
    async fn authorize(&self, _: &mut UnsignedRequest<'_>) -> Result<(), BoxError> {
        if self.0.fetch_add(1, Ordering::SeqCst) == 0 {
            Err(self.1())
        } else {
            Ok(())
        }
    }
}

#[tokio::test]
async fn a_hook_that_fails_sends_and_costs_nothing_and_is_retried_only_if_it_says_so() {
    let mock = serving([Wire::says("Hi.")]).await;
    let ask = async |error: fn() -> BoxError| {
        let model = dialects::model(OpenAiChat, &mock)
            .credentials(Failing(AtomicU32::new(0), error))
            .build()
            .unwrap();
        Runtime::builder(team([agent("a")]))
            .model(model)
            .build()
            .unwrap()
            .run("go")
            .await
    };
    let error = ask(|| "the vault is sealed".into()).await.unwrap_err();
    assert_eq!(
        (
            mock.received().len(),
            error.report().cost(),
            error.report().usage().estimated()
        ),
        (0, Usd::ZERO, false)
    );
    assert_has(
        error,
        &["no credentials could be had: the vault is sealed"],
        &[],
    );
    assert_eq!(
        ask(|| ModelError::new(ModelErrorKind::Unreachable, "the vault is down").into())
            .await
            .unwrap()
            .output(),
        "Hi."
    );
}
