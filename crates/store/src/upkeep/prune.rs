//! Deleting runs.

use std::collections::HashSet;
use std::time::Duration;

use handoff_runtime::internal::store::summary_fields;
use handoff_runtime::{RunSummary, StoreError};
use tokio::time::Instant;

use super::pace::Pace;
use super::{delete_content, for_each_of, log, summaries_with_totals};
use crate::database::{Database, transact};
use crate::fault::Fault;
use crate::health::FORGOTTEN;
use crate::sql::{Sql, statement};
use crate::takeover::reap;
use crate::{Filter, Store, content, pools, totals};

/// How many runs are looked up at a time, outside any write.
const PAGE: u32 = 1000;

/// A run that may go. Whoever takes it up changes its lease.
struct Candidate {
    summary: RunSummary,
    lease: String,
}

pub(super) async fn count(database: &Database, filter: &Filter) -> Result<u64, StoreError> {
    let condition = may_go(database, filter);
    let select = || filter.count_where(&condition);
    let (count,): (i64,) = transact!(database, Read, |sql| select().one(sql))?;
    Ok(count.unsigned_abs())
}

pub(super) async fn prune(store: &Store, filter: &Filter) -> Result<u64, StoreError> {
    let database = &*store.0;
    reap(database).await?;

    let mut pace = Pace::new(database);
    let mut pruned = 0;
    let mut remaining = filter.clone();
    loop {
        let page = candidates(store, &remaining).await?;
        let Some(oldest) = page.last() else {
            break;
        };
        // So that the runs which were spared are not read again.
        remaining = remaining.up_to(summary_fields(&oldest.summary).started.as_millisecond());

        let mut rest = &page[..];
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(pace.runs.min(rest.len()));
            let started = Instant::now();
            pruned += transact!(database, Write, |sql| delete(sql, batch))?;
            pace.rest(started).await;
        }
    }

    loop {
        let started = Instant::now();
        if transact!(database, Write, |sql| sweep(sql))? == 0 {
            break;
        }
        pace.rest(started).await;
    }
    if pruned > 0 {
        log::empty(database, Duration::ZERO).await?;
    }
    Ok(pruned)
}

/// The next page of them, newest first, each with its totals.
async fn candidates(store: &Store, filter: &Filter) -> Result<Vec<Candidate>, StoreError> {
    let database = &*store.0;
    let condition = may_go(database, filter);
    let columns = format!("{}, r.summary, r.lease", content::status_expression());
    let select = || filter.select_where(&columns, &condition, PAGE);
    let rows: Vec<(String, String, String)> = transact!(database, Read, |sql| select().all(sql))?;

    let stored = rows.iter().map(|(status, text, _)| (&**status, &**text));
    let summaries = summaries_with_totals(store, stored).await?;

    let candidate = |(summary, (_, _, lease))| Candidate { summary, lease };
    Ok(summaries.into_iter().zip(rows).map(candidate).collect())
}

/// A condition on the run `r`. An erased run can never go on, whatever an earlier release left as its status.
fn may_go(database: &Database, filter: &Filter) -> String {
    let spared = match filter.asks_for_paused() {
        true => "'queued'",
        false => "'queued', 'paused'",
    };
    let lapse_ms = database.health.lock().lapse_needed().as_millis();
    format!(
        "(r.status NOT IN ({spared}) OR r.request = '') AND NOT EXISTS \
         (SELECT 1 FROM handoff_drivers d WHERE d.id = r.driver AND d.alive_until > {{now}} - {lapse_ms})"
    )
}

async fn delete(sql: &mut Sql, candidates: &[Candidate]) -> Result<u64, Fault> {
    let rows = candidates
        .iter()
        .map(|run| [run.summary.run_id(), &run.lease]);
    let deleted: Vec<(String, String, String)> =
        statement("DELETE FROM handoff_runs WHERE (id, lease) IN (SELECT run, lease FROM {given}) RETURNING id, scope, era")
            .given(["run", "lease"], rows)
            .all(sql)
            .await?;
    let (runs, eras): (Vec<&str>, Vec<[&str; 2]>) = deleted
        .iter()
        .map(|(run, scope, era)| (&**run, [&**scope, &**era]))
        .unzip();

    for table in ["handoff_tags", "handoff_routings"] {
        let delete = format!("DELETE FROM {table} WHERE run IN (SELECT name FROM {{given}})");
        for_each_of(sql, &delete, &runs).await?;
    }
    delete_content(sql, &runs, &eras).await?;

    let is_deleted: HashSet<&str> = runs.iter().copied().collect();
    let summaries = candidates.iter().map(|run| &run.summary);
    let summaries: Vec<_> = summaries
        .filter(|run| is_deleted.contains(run.run_id()))
        .collect();
    totals::keep(sql, &summaries).await?;
    pools::charge_holds(sql, &runs).await?;
    Ok(runs.len() as u64)
}

/// Deletes some of the pools whose window is over and of the drivers that are long dead, and says how many.
async fn sweep(sql: &mut Sql) -> Result<u64, Fault> {
    let pools = statement(
        "DELETE FROM handoff_pools WHERE ends < {now} AND id IN (SELECT id FROM handoff_pools \
         WHERE ends < {now} AND id NOT IN (SELECT pool FROM handoff_holds) \
         AND id NOT IN (SELECT id FROM handoff_caps) LIMIT 200)",
    );
    let drivers = statement(format!(
        "DELETE FROM handoff_drivers WHERE id IN \
         (SELECT id FROM handoff_drivers WHERE alive_until < {{now}} - {} LIMIT 200)",
        FORGOTTEN.as_millis()
    ));
    Ok(pools.execute(sql).await? + drivers.execute(sql).await?)
}
