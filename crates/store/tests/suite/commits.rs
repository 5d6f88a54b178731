//! Runs whose writes arrive together, and so share a commit.

use futures::future::join_all;
use handoff_runtime::{Caps, Limits, Pool, Request, RunError, Runtime, StopKind, Totals};
use sqlx::Executor;
use tokio::sync::watch;

use crate::support::{Count, Place, agent, assert_says, naming, until};

on_both!(a_run_that_lost_its_lease_fails_alone);
through_pooler!(a_run_that_lost_its_lease_fails_alone);

fn pool() -> Pool {
    Pool::new("team", Caps::new().calls(100))
}

/// Nine runs of two calls, which all wait between them while `meanwhile` is done.
async fn crowd(
    place: &Place,
    meanwhile: impl Future<Output = ()>,
) -> (Runtime, Vec<Option<RunError>>) {
    let (arrived, (open, gate)) = (Count::default(), watch::channel(false));
    let counter = arrived.clone();
    let gated = agent("a").output_guard(move |_, _| {
        let mut gate = gate.clone();
        counter.add();
        async move {
            gate.wait_for(|is_open| *is_open)
                .await
                .map(drop)
                .map_err(Into::into)
        }
    });
    let runtime = place
        .capped(
            [gated.then("b"), agent("b")],
            &naming(),
            Limits::new().pool(&pool()),
        )
        .await;
    let runs: Vec<_> = (0..9)
        .map(|at| {
            runtime
                .run(Request::new("go").run_id(&at.to_string()))
                .detach()
        })
        .collect();
    until(async || arrived.get() == 9).await;
    meanwhile.await;
    open.send(true).unwrap();
    (
        runtime,
        join_all(runs).await.into_iter().map(Result::err).collect(),
    )
}

async fn assert_charged(place: &Place, calls: u64) {
    let balance = place.open().await.balance(&pool()).await.unwrap();
    assert_eq!(
        (balance.spent().calls(), balance.held()),
        (calls, Totals::default())
    );
}

async fn a_run_that_lost_its_lease_fails_alone(place: Place) {
    let (_, errors) = crowd(
        &place,
        place.execute("UPDATE handoff_runs SET lease = 'x' WHERE id IN ('3', '6')"),
    )
    .await;
    let kinds = Vec::from_iter(
        errors
            .iter()
            .map(|error| error.as_ref().map(RunError::kind)),
    );
    assert_eq!(
        kinds,
        Vec::from_iter((0..9).map(|at| [3, 6].contains(&at).then_some(StopKind::Store)))
    );
    assert_charged(&place, 16).await;
}

#[tokio::test]
async fn a_locked_file_stops_them_all_and_each_can_be_resumed() {
    let place = Place::sqlite();
    place.open().await;
    let mut other = place.connect().await;
    let (runtime, errors) = crowd(&place, async {
        _ = other.execute("BEGIN IMMEDIATE").await.unwrap()
    })
    .await;
    other.execute("ROLLBACK").await.unwrap();
    for (at, error) in errors.into_iter().enumerate() {
        assert_says(error.unwrap(), "is locked");
        assert_eq!(
            runtime.resume(&*at.to_string()).await.unwrap().output(),
            "b"
        );
    }
    assert_charged(&place, 18).await;
}
