//! Writing and reading what a run said and did.

use handoff_runtime::internal::store::{
    Content, RunData, Source, SummaryFields, store_error, summary_of,
};
use handoff_runtime::{Decision, Pending, RunStatus, RunSummary, StoreError, StoreErrorKind};
use indexmap::IndexMap;
use sqlx::{AnyConnection, AssertSqlSafe};

use crate::database::{Database, Fault, insert_pairs, json, parse, refuse};
use crate::lease::Filing;

/// PostgreSQL takes no NUL. No stored name has a control character, so this one is simply not found.
pub(crate) fn findable(name: &str) -> String {
    name.replace('\0', "\u{1}")
}

pub(crate) fn agent_tag(agent: &str) -> String {
    json(&agent)
}

pub(crate) fn label_tag(name: &str, value: &str) -> String {
    json(&[name, value])
}

pub(crate) async fn tag(
    sql: &mut AnyConnection,
    run: &str,
    started: i64,
    tags: Vec<String>,
) -> Result<(), Fault> {
    for tag in tags {
        let insert =
            sqlx::query("INSERT INTO handoff_tags VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        insert
            .bind(run)
            .bind(tag)
            .bind(started)
            .execute(&mut *sql)
            .await?;
    }
    Ok(())
}

pub(crate) async fn keep_source(
    sql: &mut AnyConnection,
    database: &Database,
    source: &Source,
) -> Result<(), Fault> {
    if !database.sources.lock().contains(&source.id) {
        let insert =
            sqlx::query("INSERT INTO handoff_sources VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert
            .bind(&source.id)
            .bind(&source.text)
            .execute(sql)
            .await?;
    }
    Ok(())
}

pub(crate) async fn keep(
    sql: &mut AnyConnection,
    scope: &str,
    content: &Content,
) -> Result<(), Fault> {
    for (id, bytes) in &content.blobs {
        let insert =
            sqlx::query("INSERT INTO handoff_blobs VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(id).bind(bytes).execute(&mut *sql).await?;
    }
    let uses = content.blobs.iter().map(|(id, _)| (&**id, ""));
    let pieces: Vec<_> = content
        .pieces
        .iter()
        .map(|(id, text)| (&**id, &**text))
        .chain(uses)
        .collect();
    insert_pairs(
        sql,
        ("INSERT INTO handoff_pieces", "ON CONFLICT DO NOTHING"),
        scope,
        &pieces,
    )
    .await
}

pub(crate) async fn keep_rows(
    sql: &mut AnyConnection,
    run: &str,
    rows: Vec<&(String, String)>,
) -> Result<(), Fault> {
    // One statement may not change a row twice.
    let latest: IndexMap<&str, &str> = rows
        .into_iter()
        .map(|(key, text)| (&**key, &**text))
        .collect();
    let statement = (
        "INSERT INTO handoff_steps",
        "ON CONFLICT (run, step) DO UPDATE SET body = excluded.body",
    );
    insert_pairs(sql, statement, run, &Vec::from_iter(latest)).await
}

pub(crate) async fn decide(
    sql: &mut AnyConnection,
    run: &str,
    items: &[Pending],
    decision: &Decision,
) -> Result<(), Fault> {
    let (insert, text) = (
        "INSERT INTO handoff_decisions VALUES ($1, $2, $3) \
         ON CONFLICT (run, item) DO UPDATE SET body = handoff_decisions.body RETURNING body",
        json(decision),
    );
    for item in items {
        let standing: String = sqlx::query_scalar(insert)
            .bind(run)
            .bind(item.id())
            .bind(&text)
            .fetch_one(&mut *sql)
            .await?;
        if standing != text {
            let first: Decision = parse(&standing)?;
            return refuse(
                StoreErrorKind::Refused,
                format!("item {} of run `{run}` was already {first}", item.id()),
            );
        }
    }
    Ok(())
}

/// An expression for the state of the run `r`.
pub(crate) fn state(database: &Database) -> String {
    format!(
        "CASE WHEN r.status = 'running' AND NOT {} THEN 'interrupted' ELSE r.status END",
        database.is_driven()
    )
}

pub(crate) fn summary(state: &str, text: &str) -> Result<RunSummary, Fault> {
    let status: RunStatus = parse(&json(&state))?;
    Ok(summary_of(SummaryFields {
        status,
        ..parse(text)?
    }))
}

/// A run's own row.
pub(crate) async fn head(
    sql: &mut AnyConnection,
    database: &Database,
    run: &str,
    owner: Option<&str>,
) -> Result<(Filing, RunData), Fault> {
    type Head = (String, i64, String, String, String, String, String, String);
    let read = format!(
        "SELECT scope, started, {}, summary, source, request, history, ending FROM handoff_runs r \
         WHERE id = $1 AND ($2 = '' OR owner = $2)",
        state(database)
    );
    let [id, owner] = [run, owner.unwrap_or_default()].map(findable);
    let found: Option<Head> = sqlx::query_as(AssertSqlSafe(read))
        .bind(id)
        .bind(owner)
        .fetch_optional(sql)
        .await?;
    let Some((scope, started, state, text, source, request, history, ending)) = found else {
        let message = format!(
            "there is no run `{run}` in the store {}; check the id against the list of runs",
            database.name
        );
        return refuse(StoreErrorKind::NotFound, message);
    };
    let data = RunData {
        is_new: false,
        summary: summary(&state, &text)?,
        source,
        request,
        history,
        ending: Some(ending).filter(|ending| !ending.is_empty()),
        rows: Vec::new(),
        decisions: Vec::new(),
        content: Content::default(),
    };
    Ok((Filing { scope, started }, data))
}

pub(crate) fn unless_erased(data: RunData) -> Result<RunData, StoreError> {
    if data.summary.is_erased() {
        let message = format!(
            "the content of run `{}` has been erased; start a new run",
            data.summary.run_id()
        );
        return Err(store_error(StoreErrorKind::Refused, message));
    }
    Ok(data)
}

async fn pairs(
    sql: &mut AnyConnection,
    read: &'static str,
    key: &str,
) -> Result<Vec<(String, String)>, Fault> {
    Ok(sqlx::query_as(read).bind(key).fetch_all(sql).await?)
}

pub(crate) async fn of_scope(sql: &mut AnyConnection, scope: &str) -> Result<Content, Fault> {
    let blobs = "SELECT id, body FROM handoff_blobs WHERE id IN (SELECT id FROM handoff_pieces WHERE scope = $1 AND body = '')";
    Ok(Content {
        pieces: pairs(
            sql,
            "SELECT id, body FROM handoff_pieces WHERE scope = $1 AND body <> ''",
            scope,
        )
        .await?,
        blobs: pairs(sql, blobs, scope).await?,
    })
}

/// Rows come before pieces, so that a run under way has every piece that its rows name.
pub(crate) async fn fill(
    sql: &mut AnyConnection,
    scope: &str,
    data: &mut RunData,
) -> Result<(), Fault> {
    let run = data.summary.run_id();
    data.rows = pairs(
        sql,
        "SELECT step, body FROM handoff_steps WHERE run = $1",
        run,
    )
    .await?;
    data.decisions = pairs(
        sql,
        "SELECT item, body FROM handoff_decisions WHERE run = $1",
        run,
    )
    .await?;
    data.content = of_scope(sql, scope).await?;
    Ok(())
}

pub(crate) async fn read(
    database: &Database,
    run: &str,
    owner: Option<&str>,
) -> Result<RunData, StoreError> {
    let reading = async {
        let mut sql = database.reader.acquire().await?;
        let (filing, mut data) = head(&mut sql, database, run, owner).await?;
        fill(&mut sql, &filing.scope, &mut data).await?;
        let source =
            sqlx::query_scalar("SELECT body FROM handoff_sources WHERE id = $1").bind(&data.source);
        data.source = source.fetch_one(&mut *sql).await?;
        Ok(data)
    };
    reading.await.map_err(|fault| database.explain(fault))
}

pub(crate) async fn state_of(database: &Database, run: &str) -> Result<RunStatus, StoreError> {
    let reading = async { head(&mut *database.reader.acquire().await?, database, run, None).await };
    reading
        .await
        .map(|(_, data)| data.summary.status())
        .map_err(|fault| database.explain(fault))
}
