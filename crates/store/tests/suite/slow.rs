//! Databases that are locked for longer than a lease.

use std::time::Duration;

use handoff_runtime::{Caps, Limits, Pool, Request, RunStatus, StopKind};
use handoff_store::Filter;
use sqlx::Connection;
use tokio::time::sleep;

use crate::support::{Place, agent, assert_says, naming, until};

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

#[tokio::test]
async fn a_reply_that_outlasts_the_wait_is_stored_when_the_store_is_back() {
    let place = Place::sqlite();
    let model = naming().latency(SECOND);
    let runtime = place.capped([agent("a")], &model, on("team")).await;

    let run = runtime.run(Request::new("go").run_id("r")).detach();
    until(async || model.requests().len() == 1).await;
    let lock = place.lock().await;
    let error = run.await.unwrap_err();
    lock.close().await.unwrap();

    assert_eq!(
        (error.kind(), error.stop().retryable()),
        (StopKind::Store, true)
    );
    assert_says(error, "is locked");
    assert_eq!(runtime.resume("r").await.unwrap().output(), "a");
    assert_eq!(model.requests().len(), 1);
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
