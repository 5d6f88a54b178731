//! The learned routers with people's corrections, and the record of what operators have done.

use axum::extract::State;
use handoff_store::console::{latest_corrections, operations, summaries_of};
use minijinja::context;
use serde_json::json;

use super::PageNumber;
use crate::http::{Answer, Query, Shared, Visitor};
use crate::typed::Paging;

const PAGE_SIZE: usize = 50;

pub(crate) async fn routing(
    State(service): Shared,
    visitor: Visitor,
    Query(query): Query<PageNumber>,
) -> Answer {
    let paging = Paging::read(query.page.as_deref(), PAGE_SIZE)?;
    // One more tells whether there is a next page.
    let mut corrections =
        latest_corrections(&service.store, paging.skipped(), PAGE_SIZE + 1).await?;
    let next_page = paging.next(paging.skipped() + corrections.len());
    corrections.truncate(PAGE_SIZE);

    let ids: Vec<&str> = corrections.iter().map(|(run, _)| run.as_str()).collect();
    let runs = summaries_of(&service.store, &ids).await?;
    let corrections = corrections.iter().filter_map(|(id, correction)| {
        let mut json = json!(correction);
        json["run"] = json!(runs.iter().find(|run| run.run_id() == id)?);
        Some(json)
    });

    let data = json!({
        "routers": service.store.routers().await?,
        "page": paging.number,
        "next_page": next_page,
        "corrections": Vec::from_iter(corrections),
    });
    visitor
        .show(&service, "routing.html", data, context! {})
        .await
}

pub(crate) async fn activity(
    State(service): Shared,
    visitor: Visitor,
    Query(query): Query<PageNumber>,
) -> Answer {
    let paging = Paging::read(query.page.as_deref(), PAGE_SIZE)?;
    let mut operations = operations(&service.store, None, paging.skipped(), PAGE_SIZE + 1).await?;
    let next_page = paging.next(paging.skipped() + operations.len());
    operations.truncate(PAGE_SIZE);

    let data = json!({"page": paging.number, "next_page": next_page, "operations": operations});
    visitor
        .show(&service, "activity.html", data, context! {})
        .await
}
