//! The list of runs.

use axum::extract::State;
use handoff_store::console::summaries_of;
use minijinja::context;
use serde::Deserialize;
use serde_json::json;

use super::time_of;
use crate::http::{Answer, Query, Rejection, Shared, Visitor};
use crate::index::Selection;
use crate::typed::{self, Paging};

const PAGE_SIZE: usize = 50;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filters {
    id: Option<String>,
    status: Option<String>,
    stop: Option<String>,
    topology: Option<String>,
    owner: Option<String>,
    session: Option<String>,
    agent: Option<String>,
    from: Option<String>,
    to: Option<String>,
    label: Option<String>,
    since: Option<String>,
    before: Option<String>,
    sort: Option<String>,
    page: Option<String>,
}

impl Filters {
    fn selection(&self) -> Result<Selection<'_>, Rejection> {
        let label = self.label.as_deref().map(|label| {
            let (name, value) = label
                .split_once('=')
                .ok_or(Rejection::bad_input("write `label` as NAME=VALUE"))?;
            Ok::<_, Rejection>((name.trim(), value))
        });
        Ok(Selection {
            id: self.id.as_deref().map(str::trim),
            status: typed::read("status", self.status.as_deref(), typed::word)?,
            stop_kind: typed::read("stop", self.stop.as_deref(), typed::word)?,
            topology: self.topology.as_deref(),
            owner: self.owner.as_deref(),
            session: self.session.as_deref(),
            agent: self.agent.as_deref(),
            from: self.from.as_deref(),
            to: self.to.as_deref(),
            label: label.transpose()?,
            times: Some(typed::times(self.since.as_deref(), self.before.as_deref())?),
        })
    }
}

pub(crate) async fn runs(
    State(service): Shared,
    visitor: Visitor,
    Query(filters): Query<Filters>,
) -> Answer {
    let selection = filters.selection()?;
    let order = typed::read("sort", filters.sort.as_deref(), typed::word)?;
    let paging = Paging::read(filters.page.as_deref(), PAGE_SIZE)?;

    let index = service.index.current().await?;
    let found = index.find(&selection, order.unwrap_or_default(), paging);
    let mut data = json!({
        "store_is_empty": index.is_empty(),
        "whole_since": index.whole_since.and_then(time_of),
        "run_count": found.count,
        "page": paging.number,
        "next_page": paging.next(found.count),
    });
    drop(index);

    let ids: Vec<&str> = found.ids.iter().map(|id| &**id).collect();
    data["runs"] = json!(summaries_of(&service.store, &ids).await?);
    let extras = context! { has_team => service.team.state().runtime.is_some() };
    visitor.show(&service, "runs.html", data, extras).await
}
