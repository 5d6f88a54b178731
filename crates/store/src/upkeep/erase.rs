//! Erasing what one owner said, or one of their users.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use handoff_runtime::internal::store::{
    SummaryFields, store_error, stored_summary, summary_fields,
};
use handoff_runtime::{RunStatus, RunSummary, StopKind, StoreError, StoreErrorKind};
use tokio::time::{Instant, sleep};

use super::pace::Pace;
use super::{delete_content, log, summaries_with_totals};
use crate::database::{Database, transact};
use crate::fault::Fault;
use crate::routers::versions;
use crate::sql::{Sql, statement};
use crate::takeover::{Cancel, request_cancel};
use crate::{Filter, Store, content, pools, totals};

/// How long a reader of SQLite's log is waited for.
const READER_PATIENCE: Duration = Duration::from_secs(5);
/// How long a live run is waited for. Its process hears of a cancel with its next heartbeat.
const DRIVER_PATIENCE: Duration = Duration::from_secs(3);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(50);

pub(super) async fn erase(
    store: &Store,
    owner: &str,
    label: Option<(&str, &str)>,
) -> Result<u64, StoreError> {
    let database = &store.0;
    let mut erased = 0;
    let mut own = Filter::new().owner(owner);
    if let Some((name, value)) = label {
        own = own.label(name, value);
        // Later turns have read what was said in earlier ones, so a session goes whole.
        let select = || own.select_where("r.session", "r.session <> ''", u32::MAX);
        let sessions = BTreeSet::from_iter(transact!(database, Read, |sql| select().texts(sql))?);
        for session in sessions {
            let turns = Filter::new().owner(owner).session(&session);
            erased += erase_forks(store, &turns).await?;
            erased += erase_runs(store, turns).await?;
        }
        erased += erase_forks(store, &own).await?;
    }
    erased += erase_runs(store, own).await?;

    let owner = content::findable(owner);
    let mut pace = Pace::new(database);
    let mut cursor = Some(String::new());
    while let Some(after) = cursor {
        let started = Instant::now();
        cursor = transact!(database, Write, |sql| totals::erase_labels(
            sql, &owner, label, &after
        ))?;
        pace.rest(started).await;
    }

    versions::forget(store, &owner).await?;

    if !log::empty(database, READER_PATIENCE).await? {
        let name = &database.name;
        let message = format!(
            "the runs are erased, but their words are still in {name} or {name}-wal, since another program is reading \
             the store; close that program, and erase again"
        );
        return Err(store_error(StoreErrorKind::Unavailable, message));
    }
    Ok(erased)
}

/// A fork has a copy of its original's conversation, whatever its own labels are. So has a fork of that.
async fn erase_forks(store: &Store, originals: &Filter) -> Result<u64, StoreError> {
    let database = &store.0;
    let select = || originals.select("r.id", u32::MAX);
    let mut unsearched = transact!(database, Read, |sql| select().texts(sql))?;
    let mut forked = Vec::new();
    while let Some(run) = unsearched.pop() {
        let forks = transact!(database, Read, |sql| content::forks_of(sql, &run))?;
        if !forks.is_empty() {
            forked.push(run);
            unsearched.extend(forks);
        }
    }

    let mut erased = 0;
    for run in forked {
        erased += erase_runs(store, Filter::new().forks_of(&run)).await?;
    }
    Ok(erased)
}

async fn erase_runs(store: &Store, mut remaining: Filter) -> Result<u64, StoreError> {
    let database = &store.0;
    cancel_running(database, &remaining).await?;

    let columns = format!("{}, r.summary, r.started", content::status_expression());

    let mut pace = Pace::new(database);
    let mut erased = 0;
    loop {
        let select = || remaining.select_where(&columns, "r.request <> ''", pace.runs as u32);
        let rows: Vec<(String, String, i64)> = transact!(database, Read, |sql| select().all(sql))?;
        let Some(&(_, _, oldest)) = rows.last() else {
            break;
        };
        remaining = remaining.up_to(oldest);

        let stored = rows.iter().map(|(status, text, _)| (&**status, &**text));
        let summaries = summaries_with_totals(store, stored).await?;

        let started = Instant::now();
        for lease in transact!(database, Write, |sql| blank(sql, &summaries))? {
            database.driver.cancel(&lease, Cancel::AtOnce);
        }
        erased += summaries.len() as u64;
        pace.rest(started).await;
    }

    Ok(erased)
}

/// Gives the runs' processes a moment to end them. One that is slower finds that it can write no more.
async fn cancel_running(database: &Database, runs: &Filter) -> Result<(), StoreError> {
    let filter = runs.clone().status(RunStatus::Running);
    let select = || filter.select("r.id", u32::MAX);

    for run in transact!(database, Read, |sql| select().texts(sql))? {
        request_cancel(database, &run, Cancel::AtOnce).await?;
    }
    let give_up_at = Instant::now() + DRIVER_PATIENCE;
    while Instant::now() < give_up_at {
        if transact!(database, Read, |sql| select().texts(sql))?.is_empty() {
            break;
        }
        sleep(LOOK_AGAIN_AFTER).await;
    }
    Ok(())
}

/// Gives the leases that it has ended.
async fn blank(sql: &mut Sql, summaries: &[RunSummary]) -> Result<Vec<String>, Fault> {
    let runs: Vec<&str> = summaries.iter().map(RunSummary::run_id).collect();
    let lock = "SELECT scope, era, lease FROM handoff_runs WHERE id IN (SELECT run FROM {given}) {for update}";
    let locked: Vec<(String, String, String)> = statement(lock)
        .given(["run"], runs.iter().map(|run| [*run]))
        .all(sql)
        .await?;

    let blanks: Vec<_> = summaries.iter().map(without_content).collect();
    let texts: Vec<String> = blanks.iter().map(stored_summary).collect();
    let rows = blanks
        .iter()
        .zip(&texts)
        .map(|(blank, text)| [&*blank.run_id, blank.status.as_str(), text]);
    statement(
        "UPDATE handoff_runs SET status = given.status, summary = given.summary, session = '', scope = '', era = '', \
         driver = '', lease = '', request = '', history = '', ending = '', changed = {now} \
         FROM {given} WHERE handoff_runs.id = given.run",
    )
    .given(["run", "status", "summary"], rows)
    .execute(sql)
    .await?;

    let labels =
        "DELETE FROM handoff_tags WHERE run IN (SELECT name FROM {given}) AND tag LIKE '[%'";
    super::for_each_of(sql, labels, &runs).await?;
    let eras: Vec<[&str; 2]> = locked
        .iter()
        .map(|(scope, era, _)| [&**scope, &**era])
        .collect();
    delete_content(sql, &runs, &eras).await?;
    pools::charge_holds(sql, &runs).await?;
    Ok(locked.into_iter().map(|(.., lease)| lease).collect())
}

fn without_content(summary: &RunSummary) -> SummaryFields {
    let mut fields = SummaryFields {
        input_preview: String::new(),
        labels: BTreeMap::new(),
        session: None,
        erased: true,
        ..summary_fields(summary).clone()
    };
    if !fields.status.has_ended() || fields.status == RunStatus::Paused {
        fields.status = RunStatus::Stopped;
        fields.stop_kind = Some(StopKind::Cancelled);
    }
    fields
}
