//! What waits for a person, with what led to it. The run that has waited longest comes first.

use axum::extract::State;
use handoff_runtime::RunStatus;
use handoff_runtime::timeline::ActKind;
use handoff_store::{StoredRun, timeline_of};
use minijinja::context;
use serde_json::{Value, json};

use super::{PageNumber, awaited_by, whole_runs};
use crate::http::{Answer, Query, Shared, Visitor};
use crate::index::{Order, Selection};
use crate::typed::Paging;

const PAGE_SIZE: usize = 20;
const MAX_STEPS: usize = 5;

pub(crate) async fn inbox(
    State(service): Shared,
    visitor: Visitor,
    Query(query): Query<PageNumber>,
) -> Answer {
    let paging = Paging::read(query.page.as_deref(), PAGE_SIZE)?;
    let paused = Selection {
        status: Some(RunStatus::Paused),
        ..Selection::default()
    };
    let found = service
        .index
        .current()
        .await?
        .find(&paused, Order::Oldest, paging);

    let runs = whole_runs(&service, &found.ids).await?;
    let runs = runs.iter().map(|run| {
        json!({
            "run": run.summary(),
            "input": timeline_of(run).input,
            "led_to": last_steps(run),
            "awaited": awaited_by(&service, run),
        })
    });
    let data = json!({
        "run_count": found.count,
        "page": paging.number,
        "next_page": paging.next(found.count),
        "paused": Vec::from_iter(runs),
    });
    visitor
        .show(&service, "inbox.html", data, context! {})
        .await
}

/// The latest handoffs, results of tools and words of agents, oldest first.
fn last_steps(run: &StoredRun) -> Vec<Value> {
    let mut steps = Vec::new();
    for visit in timeline_of(run).visits.iter().rev() {
        let acts = visit.acts.iter().rev().filter(|act| !act.text.is_empty());
        for act in acts {
            let (kind, name, arguments) = match act.kind {
                ActKind::Call => ("said", None, None),
                ActKind::Tool => ("tool", Some(&act.name), Some(&act.detail)),
                _ => continue,
            };
            steps.push(json!({"kind": kind, "agent": visit.agent, "name": name, "arguments": arguments, "text": act.text}));
        }
        if let Some(handoff) = &visit.handoff {
            steps.push(json!({"kind": "handoff", "agent": handoff.from(), "name": handoff.to(), "text": handoff.reason()}));
        }
        if steps.len() >= MAX_STEPS {
            break;
        }
    }
    steps.truncate(MAX_STEPS);
    steps.reverse();
    steps
}
