//! Databases that are locked for longer than a lease.

use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::server::{DrivenBy, submitted_by};
use handoff_runtime::testing::{ScriptedModel, say};
use handoff_runtime::{Caps, Limits, Pool, Request, RunStatus, StopKind};
use handoff_store::Filter;
use sqlx::Connection;
use tokio::time::sleep;

use crate::support::{Count, Place, agent, assert_says, calls, naming, until};

on_both!(a_reply_waits_out_a_lock_and_its_run_is_not_taken_over);

const SECOND: Duration = Duration::from_secs(1);

fn on(pool: &str) -> Limits {
    Limits::new().pool(&Pool::new(pool, Caps::new().calls(100)))
}

async fn a_reply_waits_out_a_lock_and_its_run_is_not_taken_over(place: Place) {
    let team = || [agent("a").then("b"), agent("b")];
    let model = naming().latency(SECOND);
    let owner = place.capped(team(), &model, on("team")).await;
    let rival = place.capped(team(), &model, on("team")).await;
    let store = handoff_store::store_of(&rival).unwrap();

    let run = owner.run(Request::new("go").run_id("r")).detach();
    until(async || model.requests().len() == 1).await;
    let lock = place.lock().await;
    until(async || {
        !store
            .runs(&Filter::new().status(RunStatus::Interrupted), 1)
            .await
            .unwrap()
            .is_empty()
    })
    .await;

    // The lease has run out, and a rival is already waiting for the lock to go.
    let all = Filter::new();
    let unlock = async {
        sleep(3 * SECOND).await;
        lock.close().await.unwrap();
    };
    let pool = Pool::new("team", Caps::new());
    let (recovered, _, ()) =
        tokio::join!(store.recover(&rival, &all), store.balance(&pool), unlock);

    let report = run.await.unwrap();
    assert!(recovered.unwrap().is_empty());
    assert_eq!((report.output(), report.usage().estimated()), ("b", false));
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_does_not_begin_if_its_run_is_cancelled_while_the_store_is_locked() {
    let place = Place::sqlite();
    // The rule for approval is the last of the user's code to run before the tool's first write.
    let (asked, gate) = (Count::default(), Arc::new(std::sync::Barrier::new(2)));
    let refunds = Count::default();
    let rule = {
        let (asked, gate) = (asked.clone(), gate.clone());
        move |_: &_, _: &_| {
            if asked.add() == 1 {
                tokio::task::block_in_place(|| gate.wait());
            }
            false
        }
    };
    let model = ScriptedModel::new().on("a", [calls(&[("refund", "{}")]), say("Refunded.")]);
    let clerk = agent("a").tool(refunds.tool("refund", 0).approval_when(rule));
    let runtime = place.runtime([clerk], &model).await;

    let run = runtime.run(Request::new("go").run_id("r"));
    let canceller = run.canceller();
    let run = run.detach();
    until(async || asked.get() == 1).await;
    let lock = place.lock().await;
    gate.wait();
    sleep(SECOND).await;
    canceller.cancel();
    lock.close().await.unwrap();

    assert_eq!(run.await.unwrap_err().kind(), StopKind::Cancelled);
    assert_eq!(refunds.get(), 0);
    // Nobody is asked whether it may have run.
    assert_eq!(runtime.resume("r").await.unwrap().output(), "Refunded.");
    assert_eq!(refunds.get(), 1);
}

#[tokio::test]
async fn a_reply_that_outlasts_the_wait_is_stored_when_the_store_is_back() {
    let place = Place::sqlite();
    let model = naming().latency(SECOND);
    let runtime = place.capped([agent("a")], &model, on("team")).await;

    let run = runtime.run(Request::new("go").run_id("r")).detach();
    let served = submitted_by(Request::new("go").run_id("served"), DrivenBy::Service);
    let served = runtime.run(served).detach();
    until(async || model.requests().len() == 2).await;
    let lock = place.lock().await;
    let error = run.await.unwrap_err();
    served.await.unwrap_err();
    lock.close().await.unwrap();

    assert_eq!(
        (error.kind(), error.stop().retryable()),
        (StopKind::Store, true)
    );
    assert_says(error, "is locked");
    assert_eq!(runtime.resume("r").await.unwrap().output(), "a");

    // A service's run is left for recovery.
    let store = handoff_store::store_of(&runtime).unwrap();
    let interrupted = Filter::new().status(RunStatus::Interrupted);
    until(async || store.runs(&interrupted, 9).await.unwrap().len() == 1).await;
    let recovered = store.recover(&runtime, &Filter::new()).await.unwrap();
    assert_eq!(recovered[0].as_ref().unwrap().run_id(), "served");
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_a_locked_pool_holds_up_only_its_own_runs() {
    let place = Place::postgres().await;
    let model = naming();
    let runtime = place.runtime([agent("a")], &model).await;
    let start = |pool| runtime.run(Request::new("go").limits(on(pool))).detach();
    start("locked").await.unwrap();

    let mut lock = place.connect().await;
    let statement = sqlx::raw_sql("BEGIN; SELECT 1 FROM handoff_pools FOR UPDATE");
    statement.execute(&mut lock).await.unwrap();
    let held_up: Vec<_> = (0..20).map(|_| start("locked")).collect();
    for run in Vec::from_iter((0..20).map(|_| start("free"))) {
        run.await.unwrap();
    }
    assert_eq!(model.requests().len(), 21);

    lock.close().await.unwrap();
    for run in held_up {
        run.await.unwrap();
    }
    assert_eq!(model.requests().len(), 41);
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_a_reply_waits_out_a_full_disk_and_a_standby_and_a_lease_is_given_back_after_any_fault()
 {
    for (code, is_waited_out) in [("53100", true), ("25006", true), ("42501", false)] {
        let place = Place::postgres().await;
        let model = naming().latency(SECOND);
        let runtime = place.capped([agent("a")], &model, on("team")).await;
        let run = runtime.run(Request::new("go").run_id("r")).detach();
        until(async || model.requests().len() == 1).await;

        place
            .execute(&format!(
                "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE SQLSTATE '{code}'; END$$; \
                 CREATE TRIGGER fail BEFORE UPDATE ON handoff_pools EXECUTE FUNCTION fail()"
            ))
            .await;
        sleep(2 * SECOND).await;
        place.execute("DROP FUNCTION fail CASCADE").await;

        assert_eq!(run.await.is_ok(), is_waited_out, "{code}");
        until(async || place.count("handoff_holds").await == 0).await;
        assert_eq!(model.requests().len(), 1);
    }
}
