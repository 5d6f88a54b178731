//! Following runs from another process.

use std::time::Duration;

use handoff_runtime::internal::store::{Backend, Detail};
use handoff_runtime::{Edge, Request, RunStatus};
use handoff_store::{Filter, RunUpdates};
use serde_json::json;
use sqlx::Executor;

use crate::support::{Count, Place, agent, calls, naming, until};

on_both!(
    a_list_tells_of_each_change_once,
    a_follower_is_given_each_row_once_for_each_write,
    what_is_in_flight_is_running_only_while_its_process_lives,
);
through_pooler!(a_list_tells_of_each_change_once);

async fn next(changes: &mut RunUpdates) -> Vec<String> {
    // As a console would, which has other things to attend to.
    let runs = loop {
        if let Ok(runs) = tokio::time::timeout(Duration::from_millis(300), changes.next()).await {
            break runs.unwrap();
        }
    };
    runs.iter()
        .map(|run| format!("{} {}", run.run_id(), run.status()))
        .collect()
}

async fn a_list_tells_of_each_change_once(place: Place) {
    let request = |id: &str, owner: &str| Request::new("go").run_id(id).owner(owner);
    let team = || [agent("a").then(Edge::to("b").approval()), agent("b")];
    let quick = place.runtime(team(), &naming()).await;
    let slow = place
        .runtime(team(), &naming().latency(Duration::from_secs(3600)))
        .await;
    quick.run(request("earlier", "ana")).await.unwrap_err();

    let store = place.open().await;
    let mut changes = store.updates(&Filter::new().owner("ana")).await.unwrap();
    quick.run(request("other", "bo")).await.unwrap_err();
    let _run = slow.run(request("later", "ana")).detach();
    assert_eq!(next(&mut changes).await, ["later running"]);

    store.cancel("earlier").await.unwrap();
    assert_eq!(next(&mut changes).await, ["earlier stopped"]);

    place.expire_leases().await;
    assert_eq!(next(&mut changes).await, ["later interrupted"]);
}

async fn a_follower_is_given_each_row_once_for_each_write(place: Place) {
    let model = naming().latency(Duration::from_millis(700));
    let runtime = place
        .runtime([agent("a").then("b"), agent("b")], &model)
        .await;
    let run = runtime.run(Request::new("go").run_id("r")).detach();
    until(async || model.requests().len() == 1).await;

    let mut follower = place.open().await.follow("r".into(), Detail::Rows);
    let mut rows = Vec::new();
    loop {
        let news = follower.next().await.unwrap();
        rows.extend(news.rows);
        if news.status == RunStatus::Completed {
            break;
        }
    }
    run.await.unwrap();

    let given = rows.len();
    rows.sort();
    rows.dedup();
    assert_eq!(rows.len(), given);
    rows.dedup_by_key(|(key, _)| key.clone());
    assert_eq!(rows.len() as i64, place.count("handoff_steps").await);
}

async fn what_is_in_flight_is_running_only_while_its_process_lives(place: Place) {
    let waits = Count::default();
    let model = naming().on("a", [calls(&[("wait", "{}")])]);
    let runtime = place
        .runtime([agent("a").tool(waits.tool("wait", 1))], &model)
        .await;
    let _run = runtime.run(Request::new("go").run_id("r")).detach();
    until(async || waits.get() == 1).await;

    let store = place.open().await;
    let tool = async || {
        let act = json!(store.run("r", None).await.unwrap())["visits"][0]["acts"][1].take();
        (act["is_running"] == true, act["is_error"] == true)
    };
    assert_eq!(tool().await, (true, false));
    place.expire_leases().await;
    assert_eq!(tool().await, (false, true));
}

#[tokio::test]
#[ignore = "components: needs PostgreSQL"]
async fn components_followers_listen_and_writers_notify_without_naming_the_run() {
    let place = Place::postgres().await;
    let store = place.open().await;
    let _changes = store.updates(&Filter::new()).await.unwrap();
    let listeners = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'";
    until(async || place.count(listeners).await == 1).await;

    // It listens again after its connection is lost.
    let mut sql = place.connect().await;
    let cut = format!("SELECT pg_terminate_backend(pid, 5000) FROM {listeners}");
    sql.execute(sqlx::AssertSqlSafe(cut)).await.unwrap();
    until(async || place.count(listeners).await == 1).await;

    #[cfg(feature = "postgres")]
    {
        let mut listener = sqlx::postgres::PgListener::connect(&place.address)
            .await
            .unwrap();
        listener.listen("handoff").await.unwrap();
        let runtime = place.runtime([agent("a")], &naming()).await;
        runtime
            .run(Request::new("go").run_id("SECRET"))
            .await
            .unwrap();
        let payload = listener.recv().await.unwrap().payload().to_owned();
        assert!(
            payload.len() == 16 && !payload.contains("SECRET"),
            "{payload}"
        );
    }
}
