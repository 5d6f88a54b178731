//! What a caller can tell of a stop without reading its message.

use std::time::Duration;

use handoff::model::{ModelError, ModelErrorKind};
use handoff::store::Store;
use handoff::testing::{ScriptedModel, say};
use handoff::{Edge, Limits, ModelConfig, Request, Runtime, Stop, StopDetail, StopKind, Usd};
use serde_json::json;

use crate::support::billing::Billing;
use crate::support::{agent, always, runtime, team};

#[tokio::test(start_paused = true)]
async fn a_budget_stop_has_its_cap_its_spend_and_its_need_also_when_read_back() {
    let stop_under = async |limits| {
        let chain = [agent("a").then("b"), agent("b")];
        let model = ModelConfig::new(Billing::new("m")).max_output_tokens(100);
        let error = runtime(chain, model, limits).run("go").await.unwrap_err();
        let read_back: Stop = serde_json::from_value(json!(error.stop())).unwrap();
        assert_eq!(read_back.shortfall(), error.stop().shortfall());
        (error.stop().shortfall().unwrap(), error.report().clone())
    };

    let (cost, report) = stop_under(Limits::new().cost(Usd::micros(5500))).await;
    assert_eq!(
        (cost.cap().cost(), cost.spent().cost()),
        (Usd::micros(5500), report.cost())
    );
    assert!(
        report.cost() > Usd::ZERO && cost.spent().cost() + cost.needed().cost() > cost.cap().cost()
    );

    let (calls, _) = stop_under(Limits::new().calls(1)).await;
    assert_eq!(
        [calls.cap(), calls.spent(), calls.needed()].map(|figure| figure.calls()),
        [1, 1, 1]
    );

    let (tokens, _) = stop_under(Limits::new().tokens(500)).await;
    assert_eq!((tokens.cap().tokens(), tokens.spent().tokens()), (500, 0));

    let (time, _) = stop_under(Limits::new().time(Duration::from_millis(1500))).await;
    assert_eq!(time.cap().time(), Duration::from_millis(1500));
}

#[tokio::test(start_paused = true)]
async fn a_providers_fault_is_named_beside_the_kind() {
    for (kind, detail) in [
        (ModelErrorKind::Auth, "auth"),
        (ModelErrorKind::Quota, "quota"),
        (ModelErrorKind::RateLimit, "rate_limit"),
        (ModelErrorKind::Unreachable, "unavailable"),
        (ModelErrorKind::Server, "unavailable"),
        (ModelErrorKind::Timeout, "unavailable"),
        (ModelErrorKind::Cut, "unavailable"),
        (ModelErrorKind::Rejected, "rejected"),
    ] {
        let model = ScriptedModel::new().otherwise(move |_| Err(ModelError::new(kind, "no")));
        let error = runtime([agent("a")], model, Limits::new())
            .run("go")
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), json!(error.stop().detail())),
            (StopKind::Provider, json!(detail))
        );
        assert_eq!(
            (&json!(error.stop())["detail"], error.stop().shortfall()),
            (&json!(detail), None)
        );
    }
}

#[tokio::test]
async fn a_busy_session_is_told_from_bad_input() {
    let agents = [agent("a").then(Edge::to("b").approval()), agent("b")];
    let store = Store::in_memory().await.unwrap();
    let runtime = Runtime::builder(team(agents))
        .model(always(say("Hello.")))
        .store(store)
        .build()
        .unwrap();
    let turn = async |text| {
        runtime
            .run(Request::new(text).session("s"))
            .await
            .unwrap_err()
    };

    assert_eq!(turn("first").await.kind(), StopKind::Approval);

    let (busy, empty) = (turn("second").await, turn(" ").await);
    assert_eq!(
        (busy.kind(), busy.stop().detail()),
        (StopKind::Invalid, Some(StopDetail::SessionBusy))
    );
    assert_eq!(
        (empty.kind(), empty.stop().detail()),
        (StopKind::Invalid, None)
    );
}

#[tokio::test]
async fn a_new_run_that_a_pool_refuses_is_stored_as_failed_and_not_as_interrupted() {
    use crate::support::{go, naming, stored, team};

    let pool = handoff::Pool::builder("each", handoff::Caps::new().calls(9)).by_owner();
    let limits = handoff::Limits::new().pool(&pool.build().unwrap());
    let (builder, store) = stored(team([crate::support::agent("a")]), naming()).await;
    let refusal = builder
        .limits(limits)
        .build()
        .unwrap()
        .run(go())
        .await
        .unwrap_err();

    let run = store.run("r", None).await.unwrap();
    assert_eq!(run.summary().status(), handoff::store::RunStatus::Failed);
    assert_eq!(run.summary().stop_kind(), Some(refusal.kind()));
}
