//! The balances of pools, the changes that people have made to them, and spend by owner, model and agent.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use handoff_inspect::spend_csv;
use handoff_runtime::Usd;
use handoff_store::PoolBalance;
use minijinja::context;
use serde::Deserialize;
use serde_json::{Value, json};

use super::time_of;
use crate::http::{Answer, Query, Rejection, Shared, Visitor};
use crate::index::{Grouping, Selection};
use crate::typed::{self, Paging};

const DEFAULT_PERIOD: &str = "30d";
const BALANCES_A_PAGE: usize = 20;
const MAX_CHANGES: usize = 20;
/// The page has the dearest groups, and the CSV file all.
const MAX_GROUPS: usize = 12;

/// Shares of the cap that is nearest to being spent.
#[derive(Clone, Copy, Default, serde::Serialize)]
struct Fullness {
    /// With what is held.
    used: f64,
    metered: f64,
    estimated: f64,
    held: f64,
}

/// Nothing for a pool with no cap.
fn fullness_of(pool: &PoolBalance) -> Option<Fullness> {
    let balance = pool.balance();
    let caps = balance.caps();
    let amounts = [balance.spent(), balance.estimated(), balance.held()];
    let resources = [
        (
            caps.cost_cap().map(Usd::to_f64),
            amounts.map(|amount| amount.cost().to_f64()),
        ),
        (
            caps.token_cap().map(|cap| cap as f64),
            amounts.map(|amount| amount.tokens() as f64),
        ),
        (
            caps.call_cap().map(|cap| cap as f64),
            amounts.map(|amount| amount.calls() as f64),
        ),
        (
            caps.time_cap().map(|cap| cap.as_secs_f64()),
            amounts.map(|amount| amount.time().as_secs_f64()),
        ),
    ];

    let shares = resources
        .into_iter()
        .filter_map(|(cap, [spent, estimated, held])| {
            Some(match cap? {
                0.0 => Fullness {
                    used: 1.0,
                    metered: 1.0,
                    ..Fullness::default()
                },
                cap => Fullness {
                    used: (spent + held) / cap,
                    metered: (spent - estimated) / cap,
                    estimated: estimated / cap,
                    held: held / cap,
                },
            })
        });
    shares.max_by(|a, b| a.used.total_cmp(&b.used))
}

/// Those that have a cap, fullest first.
pub(super) fn by_fullness(pools: &[PoolBalance]) -> impl Iterator<Item = &PoolBalance> {
    let capped = pools
        .iter()
        .filter_map(|pool| Some((fullness_of(pool)?.used, pool)));
    let mut capped: Vec<_> = capped.collect();
    capped.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    capped.into_iter().map(|(_, pool)| pool)
}

/// As `handoff pools --json` has it, and more.
pub(super) fn balance_as_json(pool: &PoolBalance) -> Value {
    let balance = pool.balance();
    let mut json = json!(pool);
    json["metered_usd"] = json!(balance.spent().cost() - balance.estimated().cost());
    json["estimated_tokens"] = json!(balance.estimated().tokens());
    json["shares"] = json!(fullness_of(pool));
    json
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wanted {
    pool: Option<String>,
    owner: Option<String>,
    page: Option<String>,
    since: Option<String>,
    before: Option<String>,
}

impl Wanted {
    fn takes(&self, pool: &str, owner: Option<&str>) -> bool {
        self.pool.as_ref().is_none_or(|wanted| wanted == pool)
            && (self.owner.is_none() || self.owner.as_deref() == owner)
    }
}

fn period<'a>(since: Option<&str>, before: Option<&str>) -> Result<Selection<'a>, Rejection> {
    Ok(Selection {
        times: Some(typed::times(since.or(Some(DEFAULT_PERIOD)), before)?),
        ..Selection::default()
    })
}

pub(crate) async fn budgets(
    State(service): Shared,
    visitor: Visitor,
    Query(wanted): Query<Wanted>,
) -> Answer {
    let paging = Paging::read(wanted.page.as_deref(), BALANCES_A_PAGE)?;
    let selection = period(wanted.since.as_deref(), wanted.before.as_deref())?;

    let mut pools = service.store.pools().await?;
    let mut names: Vec<String> = pools.iter().map(|pool| pool.name().into()).collect();
    names.dedup();
    pools.retain(|pool| wanted.takes(pool.name(), pool.owner()));

    let changes = service.store.pool_changes().await?;
    let changes = changes
        .iter()
        .rev()
        .filter(|change| wanted.takes(change.name(), change.owner()));
    let changes = changes.take(MAX_CHANGES).map(|change| {
        let mut json = json!(change);
        json["text"] = change.to_string().into();
        json
    });

    let index = service.index.current().await?;
    let spend_by = |grouping| {
        let groups = index.groups(&selection, grouping);
        let dearest = groups.iter().take(MAX_GROUPS).map(|(key, sum)| {
            json!({"key": Some(key).filter(|key| !key.is_empty()), "run_count": sum.run_count, "spend": sum.spend})
        });
        json!({"group_count": groups.len(), "groups": Vec::from_iter(dearest)})
    };
    let data = json!({
        "pool_names": names,
        "balance_count": pools.len(),
        "page": paging.number,
        "next_page": paging.next(pools.len()),
        "pools": Vec::from_iter(paging.of(&pools).into_iter().map(balance_as_json)),
        "changes": Vec::from_iter(changes),
        "whole_since": index.whole_since.and_then(time_of),
        "total": index.total(&selection),
        "spend_by": {"owner": spend_by(Grouping::Owner), "model": spend_by(Grouping::Model), "agent": spend_by(Grouping::Agent)},
    });
    drop(index);

    let since = wanted.since.as_deref().unwrap_or(DEFAULT_PERIOD);
    visitor
        .show(&service, "budgets.html", data, context! { since })
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Export {
    by: String,
    since: Option<String>,
    before: Option<String>,
}

/// The same file as `handoff runs cost --by WORD --csv` prints.
pub(crate) async fn spend_as_csv(State(service): Shared, Query(export): Query<Export>) -> Answer {
    let grouping = typed::given("by", &export.by, typed::word)?;
    let selection = period(export.since.as_deref(), export.before.as_deref())?;

    let index = service.index.current().await?;
    let start = selection.times.as_ref().map(|times| times.start);
    if let Some(whole_since) = index
        .whole_since
        .filter(|&since| start < Some(since))
        .and_then(time_of)
    {
        let message = format!(
            "the console has every run only since {whole_since}; for earlier ones use `handoff runs cost --csv`"
        );
        return Err(Rejection::conflict(message));
    }
    let mut groups = index.groups(&selection, grouping);
    groups.sort_unstable_by_key(|&(key, _)| key);

    let heading = export.by.trim().to_lowercase();
    let csv = spend_csv(
        &heading,
        groups.into_iter().map(|(key, sum)| (key, sum.spend)),
    );
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"spend-by-{heading}.csv\""),
        ),
    ];
    Ok((headers, csv).into_response())
}
