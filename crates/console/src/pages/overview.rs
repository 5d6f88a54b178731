//! The first page: spend over time, endings, the fullest pools, and the graph with its traffic.

use std::sync::Arc;

use axum::extract::State;
use handoff_graph::Outline;
use handoff_inspect::grouped;
use handoff_inspect::pages::{Traffic, traffic_svg};
use handoff_runtime::internal::console::outline_of;
use handoff_runtime::{RunStatus, StoreError};
use handoff_store::timeline_of;
use minijinja::{Value as PageValue, context};
use serde::Deserialize;
use serde_json::json;

use super::budgets::{balance_as_json, by_fullness};
use super::{chart, time_of, whole_runs};
use crate::http::{Answer, Query, Shared, Visitor, query_of};
use crate::index::{EdgeSum, Selection};
use crate::render::money;
use crate::service::Service;
use crate::typed;

const DEFAULT_PERIOD: &str = "7d";
const MAX_POOLS: usize = 6;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scope {
    since: Option<String>,
    before: Option<String>,
    topology: Option<String>,
}

pub(crate) async fn overview(
    State(service): Shared,
    visitor: Visitor,
    Query(scope): Query<Scope>,
) -> Answer {
    let since = scope.since.as_deref().unwrap_or(DEFAULT_PERIOD);
    let times = typed::times(Some(since), scope.before.as_deref())?;
    let selection = Selection {
        topology: scope.topology.as_deref(),
        times: Some(times.clone()),
        ..Selection::default()
    };
    let running = Selection {
        topology: selection.topology,
        status: Some(RunStatus::Running),
        ..Selection::default()
    };

    let pools = service.store.pools().await?;
    let team = service.team.state();

    let index = service.index.current().await?;
    let topologies = index.topologies();
    let latest = topologies.first().map(|(name, _)| name.as_str());
    let drawn = selection.topology.or(team.name()).or(latest);
    let edges = index.edges(&Selection {
        topology: drawn,
        ..selection.clone()
    });
    let (unit, columns) = chart::over_time(&index, &selection, &times);
    let data = json!({
        "store_is_empty": index.is_empty(),
        "whole_since": index.whole_since.and_then(time_of),
        "topologies": Vec::from_iter(topologies.iter().map(|(name, _)| name)),
        "total": index.total(&selection),
        "running": index.total(&running).run_count,
        "over_time": {"unit": unit, "columns": columns},
        "endings": index.endings(&selection),
        "pools": Vec::from_iter(by_fullness(&pools).take(MAX_POOLS).map(balance_as_json)),
        "graph": {"topology": drawn, "edges": edges},
    });
    drop(index);

    let outline = match team.runtime_for(drawn) {
        Ok(runtime) => Some(outline_of(runtime.topology())),
        Err(_) => stored_outline(&service, &topologies, drawn).await?,
    };
    let runs_of = |edge: &EdgeSum| {
        let filters = [
            ("topology", drawn),
            ("from", Some(&*edge.from)),
            ("to", Some(&*edge.to)),
            ("since", Some(since)),
            ("before", scope.before.as_deref()),
        ];
        format!("{}/runs{}", visitor.base, query_of(filters))
    };
    let traffic = edges
        .iter()
        .map(|edge| (&*edge.from, &*edge.to, traffic_on(edge, runs_of(edge))));
    let drawing =
        outline.map(|outline| PageValue::from_safe_string(traffic_svg(&outline, traffic)));

    let extras = context! { drawing, since, has_team => team.runtime.is_some() };
    visitor.show(&service, "overview.html", data, extras).await
}

/// The topology as its latest run had it.
async fn stored_outline(
    service: &Service,
    topologies: &[(String, Arc<str>)],
    name: Option<&str>,
) -> Result<Option<Outline>, StoreError> {
    let latest = topologies
        .iter()
        .filter(|(known, _)| Some(known.as_str()) == name);
    let ids: Vec<_> = latest.map(|(_, run)| run.clone()).collect();
    let run = whole_runs(service, &ids).await?.pop();
    Ok(run.map(|run| timeline_of(&run).outline.clone()))
}

fn traffic_on(edge: &EdgeSum, link: String) -> Traffic {
    let stops = if edge.stops == 1 { "stop" } else { "stops" };
    let unknown = if edge.spend.unpriced { "+" } else { "" };
    Traffic {
        uses: edge.uses,
        label: format!(
            "{} · {}{unknown}",
            grouped(edge.uses),
            money(edge.spend.cost_usd)
        ),
        warning: (edge.stops > 0).then(|| format!("{} {stops}", grouped(edge.stops))),
        link: Some(link),
    }
}
