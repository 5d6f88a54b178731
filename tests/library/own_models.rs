//! Requests that bring their own model and key.

use futures::future::join_all;
use handoff::providers::{HttpModel, Provider};
use handoff::store::Store;
use handoff::testing::{ScriptedModel, say};
use handoff::{Limits, ModelConfig, Request, Resume, Runtime, StopDetail, StopKind, Usd};
use serde_json::json;

use crate::support::billing::{Billing, gateway_timeout};
use crate::support::dialects::{self, Says};
use crate::support::{agent, always, assert_has, runtime, team};

#[tokio::test]
async fn one_runtime_serves_each_tenant_on_its_own_key_and_keeps_none() {
    let mock = dialects::strict(Provider::OpenAiChat, vec![Says("Done.", vec![])]).await;
    let store = Store::in_memory().await.unwrap();
    let runtime = Runtime::builder(team([agent("a")]))
        .model(ModelConfig::from_request())
        .store(store.clone())
        .build()
        .unwrap();

    let runs = (0..20).map(|tenant| {
        let model = dialects::model(Provider::OpenAiChat, &mock)
            .api_key(format!("{}-{tenant}", dialects::KEY));
        runtime.run(
            Request::new(tenant.to_string())
                .run_id(&format!("r{tenant}"))
                .model(model.build().unwrap()),
        )
    });
    join_all(runs).await;

    assert_eq!(mock.received().len(), 20);
    for request in mock.received() {
        let tenant = request.body["messages"][1]["content"].as_str().unwrap();
        assert_eq!(
            request.headers["authorization"],
            format!("Bearer {}-{tenant}", dialects::KEY)
        );
    }
    assert_has(
        json!(store.run("r1", None).await.unwrap()),
        &["openai-chat:test-model"],
        &[dialects::KEY],
    );

    let error = runtime.run("no model").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.stop().detail()),
        (StopKind::Invalid, Some(StopDetail::ModelMissing))
    );
}

#[tokio::test]
async fn a_run_begun_on_a_requests_key_never_goes_on_with_the_runtimes() {
    let (ours, theirs) = (always(say("ours")), always(say("theirs")));
    let store = Store::in_memory().await.unwrap();
    let builder = Runtime::builder(team([agent("a").then("b"), agent("b")]))
        .model(ours.clone())
        .store(store.clone());
    let runtime = builder.clone().build().unwrap();
    let request = || Request::new("go").run_id("r");
    let more = || Limits::new().calls(5);

    runtime
        .run(
            request()
                .model(theirs.clone())
                .limits(Limits::new().calls(1)),
        )
        .await
        .unwrap_err();

    for refused in [
        runtime.resume(Resume::new("r").limits(more())),
        runtime.run(request().limits(more())),
    ] {
        assert_eq!(
            refused.await.unwrap_err().stop().detail(),
            Some(StopDetail::ModelMissing)
        );
    }
    assert_eq!(
        store.run("r", None).await.unwrap().summary().stop_kind(),
        Some(StopKind::Calls)
    );

    let resumed = runtime
        .resume(Resume::new("r").limits(more()).model(theirs.clone()))
        .await
        .unwrap();
    assert_eq!(
        (
            resumed.output(),
            ours.requests().len(),
            theirs.requests().len()
        ),
        ("theirs", 0, 2)
    );
    assert_eq!(runtime.resume("r").await.unwrap().output(), "theirs");
    assert_eq!(builder.replay("r").await.unwrap().output(), "theirs");
}

#[tokio::test(start_paused = true)]
async fn a_requests_model_has_its_own_fallback_and_not_the_runtimes() {
    let (down, our_spare) = (Billing::new("down"), Billing::new("our spare"));
    down.fail_with(gateway_timeout());
    let runtime = Runtime::builder(team([agent("a")]))
        .model(ModelConfig::new(ScriptedModel::new()).fallback("spare"))
        .alias("spare", our_spare.clone())
        .build()
        .unwrap();

    runtime
        .run(Request::new("go").model(down.clone()))
        .await
        .unwrap_err();
    let request = Request::new("go")
        .model(ModelConfig::new(down).fallback("mine"))
        .alias("mine", Billing::new("their spare"));

    assert_eq!(runtime.run(request).await.unwrap().output(), "their spare");
    assert!(our_spare.requests().is_empty());
}

#[tokio::test]
async fn a_requests_model_is_checked_as_a_runtimes_is() {
    let runtime = runtime(
        [agent("a")],
        ScriptedModel::new(),
        Limits::new().cost(Usd::dollars(1)),
    );
    let unlisted =
        || HttpModel::builder(Provider::OpenAiChat, "unlisted").base_url("http://127.0.0.1:9/v1");
    let keyless = unlisted()
        .api_key_env("HANDOFF_TEST_UNSET")
        .build()
        .unwrap();

    for (request, words) in [
        (
            Request::new("go").model(unlisted().build().unwrap()),
            "has no price",
        ),
        (Request::new("go").model(keyless), "needs a key"),
        (
            Request::new("go").alias("defualt", ScriptedModel::new()),
            "`default`",
        ),
    ] {
        let error = runtime.run(request).await.unwrap_err();
        assert_eq!(error.kind(), StopKind::Invalid);
        assert_has(error, &[words], &[]);
    }
}
