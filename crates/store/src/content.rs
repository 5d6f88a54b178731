//! Writing and reading what a run said and did.

use std::time::SystemTime;

use handoff_runtime::internal::store::{
    Content, RunData, Source, SummaryFields, store_error, summary_of,
};
use handoff_runtime::{RunStatus, RunSummary, StoreError, StoreErrorKind};

use crate::database::Database;
use crate::driver::IS_DRIVEN;
use crate::fault::{Fault, refuse};
use crate::sql::{Sql, statement};
use crate::{json, parse};

/// What a run's writes are filed under.
pub(crate) struct Filing {
    /// Its session's, or its own.
    pub scope: String,
    /// The latest turn before it that shortened the session's history, if any did.
    pub era: String,
    pub started: i64,
}

impl Filing {
    /// What its pieces are filed under.
    pub(crate) fn pieces(&self) -> String {
        pieces_of(&self.scope, &self.era)
    }
}

/// A scope is a JSON list, so no two pairs give the same.
pub(crate) fn pieces_of(scope: &str, era: &str) -> String {
    format!("{scope}{era}")
}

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

/// That of the runs which were forked from this one.
pub(crate) fn fork_tag(original: &str) -> String {
    json(&serde_json::json!({"fork_of": original}))
}

/// Each is a run, its tag, and when the run started.
pub(crate) async fn tag(sql: &mut Sql, tags: Vec<(&str, String, i64)>) -> Result<(), Fault> {
    let times: Vec<String> = tags
        .iter()
        .map(|(_, _, started)| started.to_string())
        .collect();
    let rows = tags
        .iter()
        .zip(&times)
        .map(|((run, tag, _), started)| [*run, tag, started]);
    statement(
        "INSERT INTO handoff_tags SELECT run, tag, CAST(started AS BIGINT) FROM {given} WHERE true \
         ON CONFLICT DO NOTHING",
    )
    .given(["run", "tag", "started"], rows)
    .execute(sql)
    .await?;
    Ok(())
}

pub(crate) async fn keep_source(
    sql: &mut Sql,
    database: &Database,
    source: &Source,
) -> Result<(), Fault> {
    if database.sources.lock().contains(&source.id) {
        return Ok(());
    }
    statement("INSERT INTO handoff_sources VALUES ($1, $2) ON CONFLICT DO NOTHING")
        .text(&source.id)
        .text(&source.text)
        .execute(sql)
        .await?;
    Ok(())
}

/// Each is what some pieces are filed under, and those that are new there.
pub(crate) async fn keep(sql: &mut Sql, contents: &[(&str, &Content)]) -> Result<(), Fault> {
    let mut pieces = Vec::new();
    for &(scope, content) in contents {
        for (id, bytes) in &content.blobs {
            // This locks a blob that is there already, so that no prune deletes it before its new use is committed.
            statement("INSERT INTO handoff_blobs VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET id = $1 WHERE false")
                .text(id)
                .text(bytes)
                .execute(sql)
                .await?;
            pieces.push([scope, id, ""]);
        }
        pieces.extend(content.pieces.iter().map(|(id, text)| [scope, id, text]));
    }
    statement("INSERT INTO handoff_pieces SELECT scope, id, body FROM {given} WHERE true ON CONFLICT DO NOTHING")
        .given(["scope", "id", "body"], pieces)
        .execute(sql)
        .await?;
    Ok(())
}

/// An expression for the status of the run `r`.
pub(crate) fn status_expression() -> String {
    format!(
        "CASE WHEN r.status = 'running' AND NOT {IS_DRIVEN} THEN 'interrupted' ELSE r.status END"
    )
}

pub(crate) fn parse_status(word: &str) -> Result<RunStatus, Fault> {
    parse(&json(&word))
}

pub(crate) fn parse_summary(status: &str, text: &str) -> Result<RunSummary, Fault> {
    Ok(summary_of(SummaryFields {
        status: parse_status(status)?,
        ..parse(text)?
    }))
}

fn not_found<T>(database: &Database, run: &str) -> Result<T, Fault> {
    let message = format!(
        "there is no run `{run}` in the store {}; check the id against the list of runs",
        database.name
    );
    refuse(StoreErrorKind::NotFound, message)
}

pub(crate) async fn status_of(
    sql: &mut Sql,
    database: &Database,
    run: &str,
) -> Result<RunStatus, Fault> {
    let read = format!(
        "SELECT {} FROM handoff_runs r WHERE id = $1",
        status_expression()
    );
    let id = findable(run);
    match statement(read).text(&id).optional::<(String,)>(sql).await? {
        Some((status,)) => parse_status(&status),
        None => not_found(database, run),
    }
}

pub(crate) async fn check_started(
    sql: &mut Sql,
    database: &Database,
    run: &str,
    started: SystemTime,
) -> Result<(), Fault> {
    let (_, data) = head(sql, database, run, None).await?;
    if data.summary.started() != started {
        return not_found(database, run);
    }
    Ok(())
}

/// A run's own row.
pub(crate) async fn head(
    sql: &mut Sql,
    database: &Database,
    run: &str,
    owner: Option<&str>,
) -> Result<(Filing, RunData), Fault> {
    type Head = (
        String,
        String,
        i64,
        String,
        String,
        String,
        String,
        String,
        String,
    );

    let read = format!(
        "SELECT scope, era, started, {}, summary, source, request, history, ending FROM handoff_runs r \
         WHERE id = $1 AND ($2 = '' OR owner = $2)",
        status_expression()
    );
    let [id, owner] = [run, owner.unwrap_or_default()].map(findable);
    let found: Option<Head> = statement(read).text(&id).text(&owner).optional(sql).await?;
    let Some((scope, era, started, status, summary, source, request, history, ending)) = found
    else {
        return not_found(database, run);
    };

    let data = RunData {
        is_new: false,
        summary: parse_summary(&status, &summary)?,
        source,
        request,
        history,
        ending: (!ending.is_empty()).then_some(ending),
        rows: Vec::new(),
        decisions: Vec::new(),
        content: Content::default(),
    };
    Ok((
        Filing {
            scope,
            era,
            started,
        },
        data,
    ))
}

pub(crate) fn unless_erased(data: RunData) -> Result<RunData, StoreError> {
    if data.summary.is_erased() {
        let run = data.summary.run_id();
        let message = format!("the content of run `{run}` has been erased; start a new run");
        return Err(store_error(StoreErrorKind::Refused, message));
    }
    Ok(data)
}

/// Some of a run's rows.
pub(crate) struct Rows {
    pub rows: Vec<(String, String)>,
    /// The number of the write that the latest of them is from.
    pub last_write: Option<i64>,
}

/// The rows that have been written since the write of this number, or with none all of them.
pub(crate) async fn rows_after(
    sql: &mut Sql,
    run: &str,
    write: Option<i64>,
) -> Result<Rows, Fault> {
    let read =
        "SELECT write_number, step, body FROM handoff_steps WHERE run = $1 AND write_number > $2";
    let read = statement(read).text(run).integer(write.unwrap_or(-1));
    let rows: Vec<(i64, String, String)> = read.all(sql).await?;
    Ok(Rows {
        last_write: rows.iter().map(|(number, ..)| *number).max(),
        rows: rows
            .into_iter()
            .map(|(_, step, body)| (step, body))
            .collect(),
    })
}

/// All that a run has beside its own row.
pub(crate) struct Record {
    rows: Vec<(String, String)>,
    pub last_write: i64,
    decisions: Vec<(String, String)>,
    content: Content,
}

impl Record {
    pub(crate) fn fill(self, data: &mut RunData) {
        data.rows = self.rows;
        data.decisions = self.decisions;
        data.content = self.content;
    }
}

/// Rows come before pieces, so that a run under way has every piece that its rows name.
pub(crate) async fn record_of(sql: &mut Sql, run: &str, filing: &Filing) -> Result<Record, Fault> {
    let decisions = "SELECT item, body FROM handoff_decisions WHERE run = $1";
    let Rows { rows, last_write } = rows_after(sql, run, None).await?;
    Ok(Record {
        rows,
        last_write: last_write.unwrap_or(0),
        decisions: statement(decisions).text(run).all(sql).await?,
        content: content_of(sql, &filing.pieces()).await?,
    })
}

pub(crate) async fn content_of(sql: &mut Sql, filed_under: &str) -> Result<Content, Fault> {
    let pieces = "SELECT id, body FROM handoff_pieces WHERE scope = $1 AND body <> ''";
    let blobs = "SELECT id, body FROM handoff_blobs \
        WHERE id IN (SELECT id FROM handoff_pieces WHERE scope = $1 AND body = '')";
    Ok(Content {
        pieces: statement(pieces).text(filed_under).all(sql).await?,
        blobs: statement(blobs).text(filed_under).all(sql).await?,
    })
}

/// The ids of the runs that were forked from this one, oldest first.
pub(crate) async fn forks_of(sql: &mut Sql, run: &str) -> Result<Vec<String>, Fault> {
    let tag = fork_tag(run);
    let select = statement("SELECT run FROM handoff_tags WHERE tag = $1 ORDER BY started, run");
    select.text(&tag).texts(sql).await
}

/// A whole run, but with only the id of its source.
pub(crate) async fn read_without_source(
    sql: &mut Sql,
    database: &Database,
    run: &str,
    owner: Option<&str>,
) -> Result<(Filing, RunData), Fault> {
    let (filing, mut data) = head(sql, database, run, owner).await?;
    record_of(sql, run, &filing).await?.fill(&mut data);
    Ok((filing, data))
}

/// A whole run, with the text of its source.
pub(crate) async fn read(
    sql: &mut Sql,
    database: &Database,
    run: &str,
    owner: Option<&str>,
) -> Result<(Filing, RunData), Fault> {
    let (filing, mut data) = read_without_source(sql, database, run, owner).await?;
    let source = statement("SELECT body FROM handoff_sources WHERE id = $1").text(&data.source);
    (data.source,) = source.one(sql).await?;
    Ok((filing, data))
}
