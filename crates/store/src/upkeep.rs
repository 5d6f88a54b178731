//! Pruning runs, and erasing what one owner said. Both work in batches, so that live runs can write in between.

use handoff_runtime::internal::store::{SummaryFields, summary_fields};
use handoff_runtime::{RunSummary, StoreError};
use sqlx::{AnyConnection, AssertSqlSafe, Executor};

use crate::database::{Database, Fault, json, transact};
use crate::lease::give_up;
use crate::{Filter, Store};

const BATCH: u32 = 200;

impl Store {
    /// Deletes the runs that match, and says how many. A session goes with its last run, and pools keep their spend.
    ///
    /// A run that is queued or being driven stays, and so does a paused one unless the filter asks for paused runs.
    pub async fn prune(&self, filter: &Filter) -> Result<u64, StoreError> {
        self.0.reap().await?;
        let mut pruned = 0;
        while let count @ 1.. = transact!(self.0, |sql| prune(sql, &self.0, filter))? {
            pruned += count;
        }
        self.sweep().await.map(|()| pruned)
    }

    /// Erases the requests, replies, attachments, labels and sessions of an owner's runs, and says how many runs.
    ///
    /// Each run keeps its owner, path and totals. One that is being driven can write no more.
    pub async fn erase(&self, owner: &str) -> Result<u64, StoreError> {
        let (filter, mut erased) = (Filter::new().owner(owner), 0);
        loop {
            let (statement, values) =
                filter.select(&self.0, "r.id, r.lease", "r.request <> ''", BATCH);
            let runs = sqlx::query_as_with(statement, values)
                .fetch_all(&self.0.reader)
                .await;
            let runs: Vec<(String, String)> = runs.map_err(|error| self.0.explain(error.into()))?;
            if runs.is_empty() {
                return self.sweep().await.map(|()| erased);
            }
            for (run, lease) in &runs {
                transact!(self.0, |sql| give_up(sql, run, lease))?;
                let summary = self.run(run, None).await?.0.summary;
                transact!(self.0, |sql| erase(sql, &summary))?;
                erased += 1;
            }
        }
    }

    /// Deletes what nothing uses any more, and takes it out of SQLite's log too.
    async fn sweep(&self) -> Result<(), StoreError> {
        transact!(self.0, |sql| sweep(sql, &self.0))?;
        if !self.0.is_postgres {
            self.0
                .writer
                .execute("PRAGMA wal_checkpoint(TRUNCATE)")
                .await
                .map_err(|error| self.0.explain(error.into()))?;
        }
        Ok(())
    }
}

async fn each(
    sql: &mut AnyConnection,
    statements: &[&'static str],
    key: &str,
) -> Result<(), Fault> {
    for statement in statements {
        sqlx::query(*statement).bind(key).execute(&mut *sql).await?;
    }
    Ok(())
}

/// Deletes a run's record, and its scope's content unless another run still uses that.
async fn empty(sql: &mut AnyConnection, run: &str, scope: &str) -> Result<(), Fault> {
    each(
        sql,
        &[
            "DELETE FROM handoff_steps WHERE run = $1",
            "DELETE FROM handoff_decisions WHERE run = $1",
        ],
        run,
    )
    .await?;
    let others =
        sqlx::query("SELECT 1 FROM handoff_runs WHERE scope = $1 AND request <> '' LIMIT 1")
            .bind(scope);
    if others.fetch_optional(&mut *sql).await?.is_none() {
        each(
            sql,
            &[
                "DELETE FROM handoff_pieces WHERE scope = $1",
                "DELETE FROM handoff_sessions WHERE scope = $1",
            ],
            scope,
        )
        .await?;
    }
    Ok(())
}

async fn prune(
    sql: &mut AnyConnection,
    database: &Database,
    filter: &Filter,
) -> Result<u64, Fault> {
    let spared = if filter.asks_for_paused() {
        ""
    } else {
        " AND r.status <> 'paused'"
    };
    let idle = format!(
        "NOT {} AND r.status <> 'queued'{spared}",
        database.is_driven()
    );
    let (statement, values) = filter.select(database, "r.id, r.scope, r.lease", &idle, BATCH);
    let runs: Vec<(String, String, String)> = sqlx::query_as_with(statement, values)
        .fetch_all(&mut *sql)
        .await?;
    let mut pruned = 0;
    for (run, scope, lease) in &runs {
        let delete = sqlx::query("DELETE FROM handoff_runs WHERE id = $1 AND lease = $2")
            .bind(run)
            .bind(lease);
        if delete.execute(&mut *sql).await?.rows_affected() > 0 {
            crate::ledger::charge_holds(sql, run).await?;
            each(sql, &["DELETE FROM handoff_tags WHERE run = $1"], run).await?;
            empty(sql, run, scope).await?;
            pruned += 1;
        }
    }
    Ok(pruned)
}

async fn erase(sql: &mut AnyConnection, summary: &RunSummary) -> Result<(), Fault> {
    let (run, kept) = (summary.run_id(), summary_fields(summary).clone());
    let kept = SummaryFields {
        input_preview: String::new(),
        labels: Default::default(),
        session: None,
        erased: true,
        ..kept
    };
    let scope = sqlx::query_scalar("SELECT scope FROM handoff_runs WHERE id = $1").bind(run);
    let scope: String = scope.fetch_one(&mut *sql).await?;
    let blank = "UPDATE handoff_runs SET summary = $2, session = '', scope = '', driver = '', lease = '', request = '', \
        history = '', ending = '' WHERE id = $1";
    sqlx::query(blank)
        .bind(run)
        .bind(json(&kept))
        .execute(&mut *sql)
        .await?;
    each(
        sql,
        &["DELETE FROM handoff_tags WHERE run = $1 AND tag LIKE '[%'"],
        run,
    )
    .await?;
    empty(sql, run, &scope).await
}

async fn sweep(sql: &mut AnyConnection, database: &Database) -> Result<(), Fault> {
    if database.is_postgres {
        // Waits for writers that have found a blob there and have yet to say that they use it.
        sql.execute("LOCK TABLE handoff_blobs IN SHARE ROW EXCLUSIVE MODE")
            .await?;
    }
    sql.execute(
        "DELETE FROM handoff_blobs WHERE id NOT IN (SELECT id FROM handoff_pieces WHERE body = '')",
    )
    .await?;
    let past = format!(
        "DELETE FROM handoff_pools WHERE ends < {} AND id NOT IN (SELECT pool FROM handoff_holds)",
        database.now()
    );
    sqlx::query(AssertSqlSafe(past)).execute(&mut *sql).await?;
    database.forget_dead_drivers(sql).await
}
