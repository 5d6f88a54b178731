use std::time::{Duration, SystemTime};

use handoff_runtime::testing::{ScriptedModel, say, transfer};
use handoff_runtime::{Edge, Limits, Part, Request, RunStatus, StopKind};
use handoff_store::{Filter, Store};
use serde_json::json;
use sqlx::{Connection, Executor};

use crate::support::{Place, agent, assert_says, naming, until};

on_both!(
    runs_are_filtered_and_added_up,
    erasing_takes_one_owners_content_and_keeps_the_totals,
    pruning_spares_what_is_paused_and_leaves_nothing_else,
    an_erased_run_that_was_paused_has_ended_and_can_be_pruned,
    erasing_cuts_off_a_call_in_flight_in_another_process,
    an_attachment_goes_with_the_last_run_that_has_it,
    many_runs_of_one_millisecond_are_all_added_up_and_pruned,
);
through_pooler!(
    runs_are_filtered_and_added_up,
    erasing_takes_one_owners_content_and_keeps_the_totals,
    pruning_spares_what_is_paused_and_leaves_nothing_else,
);

/// `one` and `two` complete, `three` stops and `four` pauses.
async fn filled(place: &Place) -> Store {
    let model = ScriptedModel::new().otherwise(|request| {
        Ok(if request.agent() == "a" {
            transfer(&request.text()[..1])
        } else {
            say(request.text())
        })
    });
    let runtime = place
        .runtime(
            [
                agent("a").handoff("b").handoff(Edge::to("c").approval()),
                agent("b"),
                agent("c"),
            ],
            &model,
        )
        .await;
    let requests = [
        Request::new("b SECRET")
            .run_id("one")
            .owner("ana")
            .session("SECRET")
            .label("tag", "SECRET")
            .part(Part::image("image/png", b"SECRET")),
        Request::new("b")
            .run_id("two")
            .owner("bo")
            .label("tier", "gold"),
        Request::new("b SECRET")
            .run_id("three")
            .owner("ana")
            .var("card", "SECRET")
            .limits(Limits::new().calls(1)),
        Request::new("c").run_id("four").owner("bo"),
    ];
    for request in requests {
        drop(runtime.run(request).await);
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    place.open().await
}

async fn ids(store: &Store, filter: Filter) -> String {
    store
        .runs(&filter, 10)
        .await
        .unwrap()
        .iter()
        .map(|run| run.run_id())
        .collect::<Vec<_>>()
        .join(" ")
}

async fn runs_are_filtered_and_added_up(place: Place) {
    let (store, all) = (filled(&place).await, Filter::new);
    let third = store.run("three", None).await.unwrap().summary().started();
    for (filter, expected) in [
        (all(), "four three two one"),
        (all().status(RunStatus::Completed), "two one"),
        (all().status(RunStatus::Interrupted), ""),
        (all().agent("b").owner("bo"), "two"),
        (all().agent("a").label("tier", "gold").topology("a"), "two"),
        (all().since(third), "four three"),
        (all().agent("b").before(third), "two one"),
        (all().owner("' OR 1=1 --\0"), ""),
    ] {
        assert_eq!(ids(&store, filter).await, expected);
    }
    let costs = store.costs(&all()).await.unwrap();
    assert_eq!(
        Vec::from_iter(
            costs
                .usage_by_agent()
                .map(|(agent, usage)| (agent, usage.calls()))
        ),
        [("a", 4), ("b", 2)]
    );
    assert_eq!(
        Vec::from_iter(costs.edges().iter().map(|edge| (
            edge.from(),
            edge.to(),
            edge.uses(),
            edge.usage().calls()
        ))),
        [("a", "b", 3, 2)]
    );
    assert_says(
        store.run("one", Some("bo")).await.unwrap_err(),
        "there is no run `one`",
    );
}

async fn erasing_takes_one_owners_content_and_keeps_the_totals(place: Place) {
    let store = filled(&place).await;
    let before = json!(store.costs(&Filter::new()).await.unwrap());
    assert_eq!(
        (
            store.erase("ana").await.unwrap(),
            store.erase("ana").await.unwrap()
        ),
        (2, 0)
    );
    let files = ["", "-wal"]
        .map(|end| std::fs::read(format!("{}{end}", place.address)).unwrap_or_default());
    let left = place.content().await + &String::from_utf8_lossy(&files.concat());
    assert!(!left.contains("SECRET") && !left.contains("U0VDUkVU"));
    assert_eq!(json!(store.costs(&Filter::new()).await.unwrap()), before);
    assert!(store.run("one", None).await.unwrap().summary().is_erased());
    assert_eq!(
        store
            .run("two", None)
            .await
            .unwrap()
            .report()
            .unwrap()
            .output(),
        "b"
    );
    assert_says(
        place
            .runtime([agent("a")], &ScriptedModel::new())
            .await
            .resume("three")
            .await
            .unwrap_err(),
        "has been erased",
    );
}

async fn pruning_spares_what_is_paused_and_leaves_nothing_else(place: Place) {
    let (store, old) = (
        filled(&place).await,
        Filter::new().before(SystemTime::now()),
    );
    assert_eq!(
        (
            store.prune(&old).await.unwrap(),
            ids(&store, Filter::new()).await
        ),
        (3, "four".into())
    );
    assert_eq!(store.run("four", None).await.unwrap().pending().count(), 1);
    assert_eq!(
        (
            store.prune(&old.status(RunStatus::Paused)).await.unwrap(),
            place.content().await
        ),
        (1, String::new())
    );
}

async fn an_erased_run_that_was_paused_has_ended_and_can_be_pruned(place: Place) {
    let store = filled(&place).await;
    let before = json!(store.costs(&Filter::new()).await.unwrap());
    store.erase("bo").await.unwrap();

    assert_eq!(
        ids(&store, Filter::new().status(RunStatus::Paused)).await,
        ""
    );
    assert_eq!(json!(store.costs(&Filter::new()).await.unwrap()), before);

    // As release 93af803 left it.
    place
        .execute("UPDATE handoff_runs SET status = 'paused' WHERE id = 'four'")
        .await;
    assert_eq!(store.prune(&Filter::new().owner("bo")).await.unwrap(), 2);
}

async fn erasing_cuts_off_a_call_in_flight_in_another_process(place: Place) {
    let model = naming().latency(Duration::from_secs(3600));
    let runtime = place.runtime([agent("a")], &model).await;
    let run = runtime.run(Request::new("Secret.").owner("ana")).detach();
    until(async || model.requests().len() == 1).await;

    assert_eq!(place.open().await.erase("ana").await.unwrap(), 1);

    assert_eq!(run.await.unwrap_err().kind(), StopKind::Cancelled);
    assert!(!place.content().await.contains("Secret"));
}

async fn an_attachment_goes_with_the_last_run_that_has_it(place: Place) {
    let runtime = place.runtime([agent("a")], &naming()).await;
    for id in ["one", "two"] {
        let request = Request::new("Look.").part(Part::image("image/png", [1, 2, 3]));
        runtime
            .run(request.run_id(id).owner("ana").label("id", id))
            .await
            .unwrap();
    }
    let store = place.open().await;

    store
        .prune(&Filter::new().label("id", "one"))
        .await
        .unwrap();
    assert_says(
        json!(store.run("two", None).await.unwrap()),
        "image/png, 3 bytes",
    );

    store.prune(&Filter::new()).await.unwrap();
    assert_eq!(place.count("handoff_blobs").await, 0);
}

async fn many_runs_of_one_millisecond_are_all_added_up_and_pruned(place: Place) {
    let runtime = place.runtime([agent("a")], &naming()).await;
    runtime
        .run(Request::new("go").run_id("first"))
        .await
        .unwrap();
    let copies = "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 4500) \
        INSERT INTO handoff_runs SELECT 'copy' || n, owner, session, 'scope' || n, topology, started, status, driver, \
        lease, source, replace(summary, 'first', 'copy' || n), request, history, ending, 0, 0, era FROM handoff_runs, copies";
    place.execute(copies).await;
    runtime.run("go").await.unwrap();

    let store = place.open().await;
    assert_eq!(store.costs(&Filter::new()).await.unwrap().run_count(), 4502);
    assert_eq!(store.prune(&Filter::new()).await.unwrap(), 4502);
}

#[tokio::test]
async fn erasing_says_so_if_a_reader_keeps_the_words_in_the_log() {
    let place = Place::sqlite();
    let store = filled(&place).await;
    let mut reader = place.connect().await;
    reader
        .execute("BEGIN; SELECT count(*) FROM handoff_runs")
        .await
        .unwrap();

    assert_says(
        store.erase("ana").await.unwrap_err(),
        "runs.db-wal, since another program is reading",
    );

    reader.close().await.unwrap();
    assert_eq!(store.erase("ana").await.unwrap(), 0);
    for end in ["", "-wal"] {
        let bytes = std::fs::read(format!("{}{end}", place.address)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("SECRET"));
    }
}
