//! What a server looks up of its callers' runs.

use std::time::{Duration, SystemTime};

use handoff_runtime::{RunStatus, RunSummary, StoreError};

use crate::database::transact;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::takeover::Cancel;
use crate::{Filter, Store, content, json};

/// Version 1 of the store kept no time of the last change.
const LAST_CHANGE: &str = "CASE WHEN r.changed > 0 THEN r.changed ELSE r.started END";
const MAX_PAUSED: u32 = 100;

fn time_of(milliseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.unsigned_abs())
}

/// The id of a session's latest turn.
pub async fn latest_turn(
    store: &Store,
    owner: &str,
    session: &str,
) -> Result<Option<String>, StoreError> {
    let scope = json(&[owner, session]);
    let found: Option<(String,)> = transact!(store.0, Read, |sql| {
        statement("SELECT run FROM handoff_sessions WHERE scope = $1")
            .text(&scope)
            .optional(sql)
    })?;
    Ok(found.map(|(run,)| run))
}

/// Whether someone has cancelled a run through the store, and not merely hung up on it.
pub async fn is_cancelled(store: &Store, run: &str) -> Result<bool, StoreError> {
    let run = content::findable(run);
    let found: Option<(i64,)> = transact!(store.0, Read, |sql| {
        statement("SELECT cancel_requested FROM handoff_runs WHERE id = $1")
            .text(&run)
            .optional(sql)
    })?;
    Ok(found == Some((Cancel::AtOnce as i64,)))
}

/// When a run's status was last written.
pub async fn last_change(store: &Store, run: &str) -> Result<Option<SystemTime>, StoreError> {
    let run = content::findable(run);
    let found: Option<(i64,)> = transact!(store.0, Read, |sql| {
        statement(format!(
            "SELECT {LAST_CHANGE} FROM handoff_runs r WHERE id = $1"
        ))
        .text(&run)
        .optional(sql)
    })?;
    Ok(found.map(|(changed,)| time_of(changed)))
}

/// The runs that match and have changed last, each with that time. Those under way have no totals.
pub async fn by_last_change(
    store: &Store,
    filter: &Filter,
    limit: u32,
) -> Result<Vec<(RunSummary, SystemTime)>, StoreError> {
    transact!(store.0, Read, |sql| read_by_last_change(sql, filter, limit))
}

async fn read_by_last_change(
    sql: &mut Sql,
    filter: &Filter,
    limit: u32,
) -> Result<Vec<(RunSummary, SystemTime)>, Fault> {
    let columns = format!("{}, r.summary, {LAST_CHANGE}", content::status_expression());
    let select = filter.select_by(&columns, LAST_CHANGE, limit);
    let rows: Vec<(String, String, i64)> = select.all(sql).await?;
    rows.iter()
        .map(|(status, text, changed)| {
            Ok((content::parse_summary(status, text)?, time_of(*changed)))
        })
        .collect()
}

/// The ids of the latest paused runs that match, and are UUIDs whose last 32 bits are among these.
pub async fn paused_ending_in(
    store: &Store,
    filter: Filter,
    endings: &[u32],
) -> Result<Vec<String>, StoreError> {
    let endings = Vec::from_iter(endings.iter().map(|ending| format!("'{ending:08x}'")));
    let condition = format!("substr(r.id, 29) IN ({})", endings.join(", "));
    let paused = filter.status(RunStatus::Paused);
    let rows: Vec<(String,)> = transact!(store.0, Read, |sql| paused
        .select_where("r.id", &condition, MAX_PAUSED)
        .all(sql))?;
    Ok(rows.into_iter().map(|(id,)| id).collect())
}
