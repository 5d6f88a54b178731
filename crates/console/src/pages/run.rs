//! One run, and two side by side.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use handoff_inspect::pages::{path_svg, segment, shown};
use handoff_runtime::{Scope, Stop};
use handoff_store::console::{choices_in, operations};
use handoff_store::{StoredRun, timeline_of};
use minijinja::value::Serde;
use minijinja::{Value as PageValue, context};
use serde::Deserialize;
use serde_json::{Value, json};

use super::awaited_by;
use crate::http::{Answer, Format, Query, RunId, Shared, Visitor};

const MAX_OPERATIONS: usize = 50;

pub(super) fn drawing_of(run: &StoredRun, visit_link: &str) -> PageValue {
    PageValue::from_safe_string(path_svg(timeline_of(run), visit_link))
}

pub(crate) async fn run(State(service): Shared, visitor: Visitor, RunId(id): RunId) -> Answer {
    let run = service.store.run(&id, None).await?;
    if visitor.format == Format::Api {
        return Ok(Json(run).into_response());
    }

    let report = run.report();
    let trace = service
        .settings
        .jaeger_url
        .as_ref()
        .zip(report.and_then(|report| report.trace_id()));
    let data = json!({
        "shown": shown(&run),
        "awaited": awaited_by(&service, &run),
        "draft": service.drives.draft_of(&id),
        "choices": choices_in(timeline_of(&run)),
        "limit": report.and_then(|report| limit_behind(report.stop()?)),
        "trace_link": trace.map(|(jaeger, trace)| format!("{jaeger}/trace/{}", segment(trace))),
        "operations": operations(&service.store, Some(&id), 0, MAX_OPERATIONS).await?,
    });
    let drawing = drawing_of(&run, "#visit-");
    visitor
        .show(&service, "run.html", data, context! { drawing })
        .await
}

/// Whose cap stopped the run, which decides where it can be raised.
fn limit_behind(stop: &Stop) -> Option<Value> {
    stop.shortfall()?;
    Some(match stop.scope() {
        Scope::Pool(name) => json!({"pool": name}),
        Scope::Agent(name) => json!({"agent": name}),
        _ => json!({"own": stop.kind()}),
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Other {
    other: String,
}

pub(crate) async fn beside(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Query(query): Query<Other>,
) -> Answer {
    let left = service.store.run(&id, None).await?;
    let right = service.store.run(&query.other, None).await?;
    if visitor.format == Format::Api {
        return Ok(Json(json!({"runs": [left, right]})).into_response());
    }

    let side = |run: &StoredRun, prefix: &str| {
        let drawing = drawing_of(run, &format!("#{prefix}visit-"));
        context! { shown => Serde(&shown(run)), drawing, prefix }
    };
    let sides = vec![side(&left, "left-"), side(&right, "right-")];
    visitor
        .show(&service, "beside.html", json!({}), context! { sides })
        .await
}
