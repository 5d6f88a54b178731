//! What pruned runs used. Those that began in one quarter of an hour, and that no filter tells apart, share a row.
//!
//! A quarter of an hour is the finest step between time zones, so each row lies in one local day.

use std::collections::{BTreeMap, BTreeSet};

use handoff_runtime::internal::shared::digest;
use handoff_runtime::internal::store::{SummaryFields, summary_fields};
use handoff_runtime::{RunStatus, RunSummary, StoreError};
use serde::{Deserialize, Serialize};

use crate::costs::Spent;
use crate::database::transact;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{Filter, Store, json, parse};

const QUARTER_HOUR_MS: i64 = 15 * 60 * 1000;
/// How many rows are read at a time.
const PAGE: u32 = 2000;

/// What some runs have in common, and by which they are filtered and grouped.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "`RunSummary` documents them")]
pub struct Traits {
    /// In milliseconds since 1970.
    pub started: i64,
    pub status: RunStatus,
    pub topology: String,
    pub owner: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub agents: BTreeSet<String>,
}

impl Traits {
    /// Those of one run.
    pub fn of(run: &SummaryFields) -> Self {
        Self {
            started: run.started.as_millisecond(),
            status: run.status,
            topology: run.topology.clone(),
            owner: run.owner.clone(),
            labels: run.labels.clone(),
            agents: run.path.iter().map(ToString::to_string).collect(),
        }
    }
}

/// One row.
#[derive(Serialize, Deserialize)]
pub struct Total {
    /// What its runs have in common.
    pub traits: Traits,
    /// What they used together.
    pub spent: Spent,
}

/// Adds runs that are being pruned.
pub(crate) async fn keep(sql: &mut Sql, runs: &[&RunSummary]) -> Result<(), Fault> {
    let totals = runs.iter().map(|run| {
        let run = summary_fields(run);
        let mut traits = Traits::of(run);
        traits.started -= traits.started.rem_euclid(QUARTER_HOUR_MS);
        let spent = Spent::of(run);
        Total { traits, spent }
    });
    add(sql, totals.collect()).await
}

async fn add(sql: &mut Sql, totals: Vec<Total>) -> Result<(), Fault> {
    let mut by_id: BTreeMap<String, Total> = BTreeMap::new();
    for total in totals {
        let id = digest(&[&json(&total.traits)]);
        match by_id.get_mut(&id) {
            Some(known) => known.spent.add(&total.spent),
            None => _ = by_id.insert(id, total),
        }
    }

    let times: Vec<String> = by_id
        .values()
        .map(|total| total.traits.started.to_string())
        .collect();
    let rows = by_id.iter().zip(&times).map(|((id, total), started)| {
        [
            &**id,
            total.traits.owner.as_deref().unwrap_or_default(),
            started,
        ]
    });
    let locked: Vec<(String, String)> = statement(
        "INSERT INTO handoff_totals SELECT id, owner, CAST(started AS BIGINT), '' FROM {given} WHERE true \
         ON CONFLICT (id) DO UPDATE SET started = handoff_totals.started RETURNING id, body",
    )
    .given(["id", "owner", "started"], rows)
    .all(sql)
    .await?;

    for (id, earlier) in locked.iter().filter(|(_, body)| !body.is_empty()) {
        if let Some(total) = by_id.get_mut(id) {
            total.spent.add(&parse::<Total>(earlier)?.spent);
        }
    }
    let bodies: Vec<String> = by_id.values().map(json).collect();
    statement("UPDATE handoff_totals SET body = given.body FROM {given} WHERE handoff_totals.id = given.id")
        .given(["id", "body"], by_id.keys().zip(&bodies).map(|(id, body)| [&**id, body]))
        .execute(sql)
        .await?;
    Ok(())
}

/// Takes all labels off a page of an owner's totals, or off those that have this one. Gives where the next page begins.
pub(crate) async fn erase_labels(
    sql: &mut Sql,
    owner: &str,
    label: Option<(&str, &str)>,
    after: &str,
) -> Result<Option<String>, Fault> {
    let labelled = "SELECT id, body FROM handoff_totals \
         WHERE owner = $1 AND id > $2 AND body NOT LIKE '%\"labels\":{},\"agents\"%' ORDER BY id LIMIT 200";
    let rows: Vec<(String, String)> = statement(labelled).text(owner).text(after).all(sql).await?;
    let mut meant = Vec::new();
    for (id, body) in &rows {
        let labels = parse::<Total>(body)?.traits.labels;
        if label.is_none_or(|(name, value)| labels.get(name).is_some_and(|known| known == value)) {
            meant.push([id.as_str()]);
        }
    }

    let take = "DELETE FROM handoff_totals WHERE id IN (SELECT name FROM {given}) RETURNING body";
    let mut totals = Vec::new();
    for body in statement(take).given(["name"], meant).texts(sql).await? {
        let mut total: Total = parse(&body)?;
        total.traits.labels.clear();
        totals.push(total);
    }
    add(sql, totals).await?;
    Ok(rows.last().map(|(id, _)| id.clone()))
}

/// Reads the totals that match, oldest first.
pub async fn for_each_total(
    store: &Store,
    filter: &Filter,
    mut take: impl FnMut(Total),
) -> Result<(), StoreError> {
    let mut cursor = Some((i64::MIN, String::new()));
    while let Some(after) = &cursor {
        let (totals, next) = transact!(store.0, Read, |sql| page(sql, filter, after))?;
        totals.into_iter().for_each(&mut take);
        cursor = next;
    }
    Ok(())
}

/// Where a reading of the totals has come to: the time and the id of the last row.
type Cursor = (i64, String);

/// The totals that match on the page after `cursor`, and where the next begins if there may be one.
async fn page(
    sql: &mut Sql,
    filter: &Filter,
    cursor: &Cursor,
) -> Result<(Vec<Total>, Option<Cursor>), Fault> {
    let times = filter.times();
    let select = format!(
        "SELECT started, id, body FROM handoff_totals WHERE (started, id) > ($1, $2) AND started >= $3 AND started < $4 \
         ORDER BY started, id LIMIT {PAGE}"
    );
    let rows: Vec<(i64, String, String)> = statement(select)
        .integer(cursor.0)
        .text(&cursor.1)
        .integer(times.start)
        .integer(times.end)
        .all(sql)
        .await?;

    let mut totals = Vec::new();
    for (_, _, body) in &rows {
        totals.push(parse::<Total>(body)?);
    }
    totals.retain(|total| filter.takes(&total.traits));
    let next = rows.last().map(|(started, id, _)| (*started, id.clone()));
    Ok((totals, next))
}
