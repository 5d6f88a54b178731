//! Spend in groups, before and after a prune.

use std::time::{Duration, SystemTime};

use handoff_runtime::{ModelConfig, Price, Request, RunStatus, Usd};
use handoff_store::{Filter, GroupBy, Store};
use serde_json::{Value, json};

use crate::support::{Place, agent, builder, naming};

on_both!(
    every_grouping_and_filter_gives_the_same_after_a_prune,
    erasing_an_owner_takes_the_labels_off_their_pruned_totals,
    the_dearest_runs_come_first,
);

/// Each call costs $0.00001 in `a`, and ten times that in `b`.
async fn spend(place: &Place) -> Store {
    let store = place.open().await;
    let model =
        |dollars| ModelConfig::new(naming()).price(Price::new(Usd::dollars(dollars), Usd::ZERO));
    let agents = [agent("a").then("b"), agent("b").model("dear")];
    let runtime = builder(agents)
        .model(model(1))
        .alias("dear", model(10))
        .store(store.clone())
        .build()
        .unwrap();
    for request in [
        Request::new("go").owner("ana").label("plan", "GOLDEN"),
        Request::new("go")
            .owner("ana")
            .label("plan", "free")
            .start_at("b")
            .run_id("cheap"),
        Request::new("go").owner("bo").label("plan", "free"),
        Request::new("go")
            .limits(handoff_runtime::Limits::new().calls(1))
            .run_id("cheapest"),
    ] {
        let _ = runtime.run(request).await;
    }
    store
}

async fn groups(store: &Store, by: GroupBy) -> Value {
    let costs = store.costs_by(&Filter::new(), &by).await.unwrap();
    costs
        .groups()
        .map(|(key, usage)| json!([key, usage.cost()]))
        .collect()
}

async fn every_answer(store: &Store) -> Vec<Value> {
    let hour = Duration::from_secs(3600);
    let filters = [
        Filter::new(),
        Filter::new().owner("ana"),
        Filter::new().owner(""),
        Filter::new().agent("a").label("plan", "free"),
        Filter::new().status(RunStatus::Stopped),
        Filter::new().topology("other"),
        Filter::new().since(SystemTime::now() - hour),
        Filter::new().before(SystemTime::now() - hour),
    ];
    let mut answers = Vec::new();
    for filter in &filters {
        for by in [
            GroupBy::Owner,
            GroupBy::Model,
            GroupBy::Agent,
            GroupBy::Day,
            GroupBy::Label("plan".into()),
        ] {
            answers.push(json!(store.costs_by(filter, &by).await.unwrap()));
        }
    }
    answers
}

async fn every_grouping_and_filter_gives_the_same_after_a_prune(place: Place) {
    let store = spend(&place).await;
    assert_eq!(
        groups(&store, GroupBy::Owner).await,
        json!([[null, "0.00001"], ["ana", "0.00021"], ["bo", "0.00011"]])
    );
    assert_eq!(
        groups(&store, GroupBy::Agent).await,
        json!([["a", "0.00003"], ["b", "0.0003"]])
    );
    assert_eq!(
        groups(&store, GroupBy::Model).await,
        json!([["scripted:scripted", "0.00033"]])
    );
    let before = every_answer(&store).await;

    assert_eq!(
        store.prunable(&Filter::new().owner("ana")).await.unwrap(),
        2
    );
    assert_eq!(store.prune(&Filter::new().owner("ana")).await.unwrap(), 2);
    assert_eq!(every_answer(&store).await, before);
    assert_eq!(store.prune(&Filter::new()).await.unwrap(), 2);
    assert_eq!(every_answer(&store).await, before);

    spend(&place).await.prune(&Filter::new()).await.unwrap();
    let twice = store.costs(&Filter::new()).await.unwrap();
    assert_eq!(
        (twice.run_count(), twice.usage().cost()),
        (8, Some(Usd::micros(660)))
    );
}

async fn erasing_an_owner_takes_the_labels_off_their_pruned_totals(place: Place) {
    let store = spend(&place).await;
    store.prune(&Filter::new()).await.unwrap();
    let by_owner = groups(&store, GroupBy::Owner).await;

    store.erase("ana").await.unwrap();

    assert_eq!(
        groups(&store, GroupBy::Label("plan".into())).await,
        json!([[null, "0.00022"], ["free", "0.00011"]])
    );
    assert_eq!(groups(&store, GroupBy::Owner).await, by_owner);
    assert_eq!(
        place
            .count("handoff_totals WHERE body LIKE '%GOLDEN%'")
            .await,
        0
    );
}

async fn the_dearest_runs_come_first(place: Place) {
    let store = spend(&place).await;
    let runs = store.runs_by_cost(&Filter::new(), 9).await.unwrap();
    assert_eq!([runs[2].run_id(), runs[3].run_id()], ["cheap", "cheapest"]);
    assert_eq!(
        store.runs_by_cost(&Filter::new(), 1).await.unwrap()[0].owner(),
        Some("bo")
    );
}
