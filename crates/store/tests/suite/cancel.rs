//! Runs that are cancelled, dropped or left by a dead process, and which of them go on.

use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::server::{DrivenBy, submitted_by};
use handoff_runtime::testing::{ScriptedModel, say};
use handoff_runtime::{Edge, Request, RunStatus, StopKind};
use handoff_store::{Filter, Store};
use sqlx::Connection;
use tokio::sync::Semaphore;

use crate::support::{Count, Place, agent, assert_says, calls, naming, until};

on_both!(
    a_cancel_from_another_process_reaches_the_call_in_flight,
    a_cancelled_run_begins_nothing_more_until_a_person_resumes_it,
    a_run_that_is_dropped_or_cancelled_while_opening_is_not_interrupted,
    a_cancel_that_is_only_marked_leaves_an_answer_and_ends_a_pause,
    recovery_takes_the_dead_and_goes_on_past_one_that_fails,
);
through_pooler!(
    a_cancel_from_another_process_reaches_the_call_in_flight,
    recovery_takes_the_dead_and_goes_on_past_one_that_fails,
);

const HOUR: Duration = Duration::from_secs(3600);

fn request(id: &str) -> Request {
    Request::new(id).run_id(id)
}

async fn until_cancelled(store: &Store, id: &str) {
    let has_ended = async || {
        store
            .run(id, None)
            .await
            .is_ok_and(|run| run.report().is_some())
    };
    until(has_ended).await;

    let run = store.run(id, None).await.unwrap();
    assert_eq!(run.summary().status(), RunStatus::Stopped);
    assert_eq!(run.summary().stop_kind(), Some(StopKind::Cancelled));
}

async fn a_cancel_from_another_process_reaches_the_call_in_flight(place: Place) {
    let model = naming().latency(HOUR);
    let run = place
        .runtime([agent("a")], &model)
        .await
        .run(request("r"))
        .detach();
    until(async || model.requests().len() == 1).await;

    let report = place.open().await.cancel("r").await.unwrap();

    assert_eq!(run.await.unwrap_err().kind(), StopKind::Cancelled);
    assert_eq!(report.stop().unwrap().kind(), StopKind::Cancelled);
    assert_eq!(
        (report.usage().calls(), report.usage().estimated()),
        (1, true)
    );
}

async fn a_cancelled_run_begins_nothing_more_until_a_person_resumes_it(place: Place) {
    // The run is cancelled in the store just before its tool, sooner than any heartbeat could tell it.
    let refunds = Count::default();
    let gate = Arc::new(Semaphore::new(0));
    let arrivals = Count::default();
    let guard = {
        let (gate, arrivals) = (gate.clone(), arrivals.clone());
        move |_, _| {
            arrivals.add();
            let gate = gate.clone();
            async move { Ok(gate.acquire().await.map(drop)?) }
        }
    };
    let clerk = agent("a")
        .input_guard(guard)
        .tool(refunds.tool("refund", 0));
    let model = ScriptedModel::new().on("a", [calls(&[("refund", "{}")]), say("Refunded.")]);
    let runtime = place.runtime([clerk], &model).await;

    let run = runtime.run(request("r")).detach();
    until(async || arrivals.get() == 1).await;
    place
        .execute("UPDATE handoff_runs SET cancel_requested = 1")
        .await;
    gate.add_permits(1);
    assert_eq!(run.await.unwrap_err().kind(), StopKind::Cancelled);

    let sent_again = runtime
        .run(submitted_by(request("r"), DrivenBy::Service))
        .await;
    assert_eq!(sent_again.unwrap_err().kind(), StopKind::Cancelled);
    assert_eq!((model.requests().len(), refunds.get()), (0, 0));

    assert_eq!(runtime.resume("r").await.unwrap().output(), "Refunded.");
    assert_eq!((model.requests().len(), refunds.get()), (2, 1));
}

async fn a_run_that_is_dropped_or_cancelled_while_opening_is_not_interrupted(place: Place) {
    let model = naming().latency(HOUR);
    let runtime = place.runtime([agent("a")], &model).await;
    let store = place.open().await;

    tokio::select! {
        _ = runtime.run(request("dropped")) => panic!("it ended"),
        () = until(async || model.requests().len() == 1) => {}
    }
    until_cancelled(&store, "dropped").await;

    let lock = place.lock().await;
    let opening = runtime.run(submitted_by(request("opening"), DrivenBy::Service));
    let canceller = opening.canceller();
    let (ending, ()) = tokio::join!(opening, async { canceller.cancel() });
    assert_eq!(ending.unwrap_err().kind(), StopKind::Cancelled);
    lock.close().await.unwrap();
    until_cancelled(&store, "opening").await;

    let runtime = place.runtime([agent("a")], &naming()).await;
    assert!(
        store
            .recover(&runtime, &Filter::new())
            .await
            .unwrap()
            .is_empty()
    );
    assert_eq!(runtime.resume("dropped").await.unwrap().usage().calls(), 2);
}

async fn a_cancel_that_is_only_marked_leaves_an_answer_and_ends_a_pause(place: Place) {
    let team = [agent("a").then(Edge::to("b").approval()), agent("b")];
    let runtime = place.runtime(team, &naming()).await;
    let send = |request| runtime.run(submitted_by(request, DrivenBy::Service));
    send(request("done").start_at("b")).await.unwrap();
    send(request("paused")).await.unwrap_err();

    place
        .execute("UPDATE handoff_runs SET cancel_requested = 1")
        .await;

    let done = send(request("done").start_at("b")).await;
    assert_eq!(done.unwrap().output(), "b");
    let paused = send(request("paused")).await;
    assert_eq!(paused.unwrap_err().kind(), StopKind::Cancelled);
    let store = place.open().await;
    let stopped = Filter::new().status(RunStatus::Stopped);
    until(async || store.runs(&stopped, 9).await.unwrap().len() == 1).await;
    until_cancelled(&store, "paused").await;
}

async fn recovery_takes_the_dead_and_goes_on_past_one_that_fails(place: Place) {
    let stalling = naming().latency(HOUR);
    let dying = place.runtime([agent("a")], &stalling).await;
    let ids = ["failing", "cancelled", "sound"];
    let _dead = ids.map(|id| dying.run(request(id)).detach());
    until(async || stalling.requests().len() == 3).await;
    place.expire_leases().await;
    place
        .execute("UPDATE handoff_runs SET cancel_requested = 1 WHERE id = 'cancelled'")
        .await;
    let _live = dying.run(request("live")).detach();
    until(async || stalling.requests().len() == 4).await;

    let model = ScriptedModel::new().otherwise(|request| match &*request.text() {
        "sound" => Ok(say("Done.")),
        _ => Err(handoff_runtime::ModelError::new(
            handoff_runtime::ModelErrorKind::Rejected,
            "no",
        )),
    });
    let runtime = place.runtime([agent("a")], &model).await;
    let store = place.open().await;
    let endings = store.recover(&runtime, &Filter::new()).await.unwrap();

    let mut endings = Vec::from_iter(endings.iter().map(|ending| match ending {
        Ok(report) => format!("{}: {}", report.run_id(), report.output()),
        Err(error) => format!("{}: {}", error.report().run_id(), error.kind()),
    }));
    endings.sort();
    assert_eq!(
        endings,
        ["cancelled: cancelled", "failing: provider", "sound: Done."]
    );
    assert_eq!(model.requests().len(), 2);
    assert_says(
        store.run("live", None).await.unwrap().summary().status(),
        "running",
    );
}
