//! The transaction that creates or finds a run, and takes its lease and its session's turn.

use handoff_runtime::StoreErrorKind::{Busy, Refused};
use handoff_runtime::internal::store::{Content, NewRun, RunData, summary_fields};
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::content;
use crate::database::{Fault, json, refuse};
use crate::lease::{Filing, Held, give_up};

pub(crate) async fn open(
    sql: &mut AnyConnection,
    held: &Held,
    owner: Option<&str>,
    new: Option<&NewRun>,
) -> Result<(Filing, RunData), Fault> {
    match new {
        Some(new) => match create(sql, held, new).await? {
            Some(created) => Ok(created),
            // Whether the request is the same, owner included, is for the executor to say.
            None => take_over(sql, held, None).await,
        },
        None => take_over(sql, held, owner).await,
    }
}

/// Nothing if the run is there already.
async fn create(
    sql: &mut AnyConnection,
    held: &Held,
    new: &NewRun,
) -> Result<Option<(Filing, RunData)>, Fault> {
    let (summary, run) = (&new.summary, &*held.run);
    let (owner, session) = (
        summary.owner().unwrap_or_default(),
        summary.session().unwrap_or_default(),
    );
    let scope = if session.is_empty() {
        json(&[run])
    } else {
        json(&[owner, session])
    };
    let started = summary_fields(summary).started.as_millisecond();
    let insert = sqlx::query(
        "INSERT INTO handoff_runs VALUES ($1, $2, $3, $4, $5, $6, 'running', $7, $8, $9, $10, $11, $12, '') \
         ON CONFLICT (id) DO NOTHING",
    );
    let insert = insert
        .bind(run)
        .bind(owner)
        .bind(session)
        .bind(&scope)
        .bind(summary.topology())
        .bind(started);
    let insert = insert
        .bind(&held.database.driver.id)
        .bind(&held.token)
        .bind(&new.source.id)
        .bind(json(summary));
    if insert
        .bind(&new.request)
        .bind(&new.history)
        .execute(&mut *sql)
        .await?
        .rows_affected()
        == 0
    {
        return Ok(None);
    }
    let (mut history, mut content) = (String::new(), Content::default());
    if !session.is_empty() {
        history = take_turn(sql, held, &scope, session).await?;
        content = content::of_scope(sql, &scope).await?;
    }
    content::keep_source(sql, &held.database, &new.source).await?;
    content::keep(sql, &scope, &new.content).await?;
    let labels = summary_fields(summary)
        .labels
        .iter()
        .map(|(name, value)| content::label_tag(name, value));
    content::tag(sql, run, started, labels.collect()).await?;
    let data = RunData {
        is_new: true,
        summary: summary.clone(),
        source: String::new(),
        request: String::new(),
        history,
        ending: None,
        rows: Vec::new(),
        decisions: Vec::new(),
        content,
    };
    Ok(Some((Filing { scope, started }, data)))
}

/// Makes the new run its session's latest turn, and gives the history that it starts from.
async fn take_turn(
    sql: &mut AnyConnection,
    held: &Held,
    scope: &str,
    session: &str,
) -> Result<String, Fault> {
    let lock = "INSERT INTO handoff_sessions VALUES ($1, '', '') \
        ON CONFLICT (scope) DO UPDATE SET run = handoff_sessions.run RETURNING run, history";
    let (latest, history): (String, String) = sqlx::query_as(lock)
        .bind(scope)
        .fetch_one(&mut *sql)
        .await?;
    if let Some(LockedRun {
        lease,
        status,
        is_driven,
    }) = lock_run(sql, held, &latest).await?
    {
        if is_driven || status == "queued" {
            return refuse(
                Busy,
                format!(
                    "session `{session}` has a turn under way, run `{latest}`; wait for its answer"
                ),
            );
        }
        if status == "paused" {
            let help = "approve or reject what is pending, and resume it";
            return refuse(
                Refused,
                format!("session `{session}` has a turn that is paused, run `{latest}`; {help}"),
            );
        }
        give_up(sql, &latest, &lease).await?;
    }
    let turn = sqlx::query("UPDATE handoff_sessions SET run = $2 WHERE scope = $1");
    turn.bind(scope).bind(&held.run).execute(&mut *sql).await?;
    let start = sqlx::query("UPDATE handoff_runs SET history = $2 WHERE id = $1");
    start.bind(&held.run).bind(&history).execute(sql).await?;
    Ok(history)
}

struct LockedRun {
    lease: String,
    status: String,
    is_driven: bool,
}

/// Locks a run's row, and says who has it.
async fn lock_run(
    sql: &mut AnyConnection,
    held: &Held,
    run: &str,
) -> Result<Option<LockedRun>, Fault> {
    // Two statements, so that the second sees the heartbeat of whoever the first had to wait for.
    sqlx::query("UPDATE handoff_runs SET lease = lease WHERE id = $1")
        .bind(run)
        .execute(&mut *sql)
        .await?;
    let read = format!(
        "SELECT lease, status, CAST(CASE WHEN {} THEN 1 ELSE 0 END AS BIGINT) FROM handoff_runs r WHERE id = $1",
        held.database.is_driven()
    );
    let found: Option<(String, String, i64)> = sqlx::query_as(AssertSqlSafe(read))
        .bind(run)
        .fetch_optional(sql)
        .await?;
    Ok(found.map(|(lease, status, is_driven)| LockedRun {
        is_driven: is_driven == 1 && lease != held.token,
        lease,
        status,
    }))
}

async fn take_over(
    sql: &mut AnyConnection,
    held: &Held,
    owner: Option<&str>,
) -> Result<(Filing, RunData), Fault> {
    let run = &*held.run;
    let locked = lock_run(sql, held, run).await?;
    let (filing, data) = content::head(sql, &held.database, run, owner).await?;
    let mut data = content::unless_erased(data)?;
    let Some(LockedRun {
        lease,
        status,
        is_driven: false,
    }) = locked
    else {
        return refuse(
            Busy,
            format!("another process is driving run `{run}`; wait for it to end, or stop it"),
        );
    };
    if let Some(session) = data.summary.session().filter(|_| status != "completed") {
        let latest = sqlx::query_scalar("SELECT run FROM handoff_sessions WHERE scope = $1")
            .bind(&filing.scope);
        let latest: String = latest.fetch_one(&mut *sql).await?;
        if latest != run {
            return refuse(
                Refused,
                format!(
                    "session `{session}` has gone on to run `{latest}` since; send the request as a new turn"
                ),
            );
        }
    }
    give_up(sql, run, &lease).await?;
    let take = sqlx::query("UPDATE handoff_runs SET driver = $2, lease = $3 WHERE id = $1");
    take.bind(run)
        .bind(&held.database.driver.id)
        .bind(&held.token)
        .execute(&mut *sql)
        .await?;
    content::fill(sql, &filing.scope, &mut data).await?;
    Ok((filing, data))
}
