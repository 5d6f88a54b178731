//! The record of what operators have done in a console.

use handoff_runtime::StoreError;
use handoff_runtime::internal::shared::cut;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::database::transact;
use crate::fault::Fault;
use crate::sql::{Sql, statement};
use crate::{Store, content, json, parse};

const MAX_DETAIL_BYTES: usize = 1500;

/// One thing that an operator asked for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operation {
    id: String,
    at: Timestamp,
    by: String,
    /// One word, such as `cancel`.
    action: String,
    run_id: Option<String>,
    /// Names and amounts. Erasure does not come here, so it has nothing that a user or a model wrote.
    detail: String,
    /// How far it came.
    pub outcome: OperationOutcome,
}

/// What came of an [`Operation`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationOutcome {
    /// It is under way, or its process died before it could say more.
    Begun,
    /// It took effect.
    Done,
    /// It ended with an error.
    Refused,
}

impl Operation {
    /// One that begins now.
    pub fn new(by: &str, action: &str, run_id: Option<&str>, detail: &str) -> Self {
        Self {
            id: uuid::Uuid::now_v7().to_string(),
            at: Timestamp::now(),
            by: by.into(),
            action: action.into(),
            run_id: run_id.map(content::findable),
            detail: cut(detail, MAX_DETAIL_BYTES).into(),
            outcome: OperationOutcome::Begun,
        }
    }
}

/// Stores it, in place of what was stored of it before.
pub async fn record_operation(store: &Store, operation: &Operation) -> Result<(), StoreError> {
    let body = json(operation);
    let upsert = || {
        statement("INSERT INTO handoff_operations VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET body = excluded.body")
            .text(&operation.id)
            .text(operation.run_id.as_deref().unwrap_or_default())
            .text(&body)
    };
    transact!(store.0, Write, |sql| upsert().execute(sql)).map(drop)
}

/// Those on one run, or else all, newest first. `skipped` of them are left out.
pub async fn operations(
    store: &Store,
    run: Option<&str>,
    skipped: usize,
    limit: usize,
) -> Result<Vec<Operation>, StoreError> {
    transact!(store.0, Read, |sql| read(sql, run, skipped, limit))
}

async fn read(
    sql: &mut Sql,
    run: Option<&str>,
    skipped: usize,
    limit: usize,
) -> Result<Vec<Operation>, Fault> {
    let order = format!("ORDER BY id DESC LIMIT {limit} OFFSET {skipped}");
    let run = run.map(content::findable);
    let select = match &run {
        Some(run) => statement(format!(
            "SELECT body FROM handoff_operations WHERE run = $1 {order}"
        ))
        .text(run),
        None => statement(format!("SELECT body FROM handoff_operations {order}")),
    };
    let bodies = select.texts(sql).await?;
    bodies.iter().map(|body| parse(body)).collect()
}
