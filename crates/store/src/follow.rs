//! Following one run, or a list of runs. Each reads only what is new, when a signal or its own clock tells it to.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_runtime::internal::store::{Detail, Follower, News};
use handoff_runtime::{RunStatus, RunSummary, StoreError};
use tokio::time::{Instant, sleep_until};

use crate::content::{self, Rows};
use crate::database::{Database, transact};
use crate::fault::Fault;
use crate::signals::Alarm;
use crate::sql::{Sql, statement};
use crate::{Filter, Store};

/// A change is stamped before it is committed, so a list looks this far back for those that it has not told of.
const OVERLAP_MS: i64 = 15_000;
/// A list is read no more often than this, however busy the store is.
const LIST_EVERY: Duration = Duration::from_millis(200);

pub(crate) struct RunFollower {
    database: Arc<Database>,
    run: String,
    detail: Detail,
    alarm: Alarm,
    /// It has been woken, or is new, and has not read since.
    is_due: bool,
    last_write: Option<i64>,
}

impl RunFollower {
    pub(crate) fn new(database: Arc<Database>, run: String, detail: Detail) -> Self {
        Self {
            alarm: Alarm::new(&database, Some(&run)),
            database,
            run,
            detail,
            is_due: true,
            last_write: None,
        }
    }

    /// The status comes first, so that a run which has ended comes with all its rows.
    async fn read(&self, sql: &mut Sql) -> Result<(RunStatus, Option<Rows>), Fault> {
        let status = content::status_of(sql, &self.database, &self.run).await?;
        let rows = match self.detail {
            Detail::Rows => Some(content::rows_after(sql, &self.run, self.last_write).await?),
            Detail::Status => None,
        };
        Ok((status, rows))
    }
}

impl Follower for RunFollower {
    fn next(&mut self) -> BoxFuture<'_, Result<News, StoreError>> {
        async move {
            if !self.is_due {
                self.alarm.ring().await;
                self.is_due = true;
            }
            let read = transact!(self.database, Read, |sql| self.read(sql));
            self.is_due = false;

            let (status, rows) = read?;
            let mut news = News {
                status,
                rows: Vec::new(),
            };
            if let Some(Rows { rows, last_write }) = rows {
                news.rows = rows;
                self.last_write = last_write.or(self.last_write);
            }
            Ok(news)
        }
        .boxed()
    }
}

/// The runs that match a filter, each time that one starts or its status changes. See [`Store::updates`].
pub struct RunUpdates {
    store: Store,
    filter: Filter,
    alarm: Alarm,
    /// It has been woken, and has not read since.
    is_due: bool,
    seen: Snapshot,
    next_read: Instant,
}

/// The runs that have changed lately or are running, as they stood at one time.
#[derive(Default)]
struct Snapshot {
    /// By the database's clock.
    time: i64,
    runs: HashMap<String, Sighting>,
}

#[derive(Clone, Copy, PartialEq)]
struct Sighting {
    status: RunStatus,
    /// When it ended, which tells a second failure from the first.
    ended: Option<i64>,
}

impl RunUpdates {
    pub(crate) async fn start(store: Store, filter: Filter) -> Result<Self, StoreError> {
        let alarm = Alarm::new(&store.0, None);
        let seen = transact!(store.0, Read, |sql| snapshot(sql, &filter, None))?;
        Ok(Self {
            store,
            filter,
            alarm,
            is_due: false,
            seen,
            next_read: Instant::now(),
        })
    }

    /// Waits until some runs have changed, and gives them as they stand, oldest first.
    ///
    /// It is safe to cancel, and to call again after an error. A run that changes twice between two reads comes once.
    pub async fn next(&mut self) -> Result<Vec<RunSummary>, StoreError> {
        loop {
            if !self.is_due {
                self.alarm.ring().await;
                self.is_due = true;
            }
            sleep_until(self.next_read).await;
            self.next_read = Instant::now() + LIST_EVERY;

            let changed = changed_by_now(self).await?;
            self.is_due = false;
            if !changed.is_empty() {
                return Ok(changed);
            }
        }
    }

    async fn read(&self, sql: &mut Sql) -> Result<(Snapshot, Vec<RunSummary>), Fault> {
        let mut now = snapshot(sql, &self.filter, Some(self.seen.time)).await?;
        let changed = now
            .runs
            .iter()
            .filter(|(run, sighting)| self.seen.runs.get(*run) != Some(sighting));

        let read = format!(
            "SELECT {}, r.summary, r.changed FROM handoff_runs r WHERE r.id IN (SELECT run FROM {{given}}) \
             ORDER BY r.started",
            content::status_expression()
        );
        let read = statement(read).given(["run"], changed.map(|(run, _)| [&**run]));
        let rows: Vec<(String, String, i64)> = read.all(sql).await?;

        let mut summaries = Vec::new();
        for (status, summary, changed) in rows {
            // It may have changed again since the snapshot, and is not to be told of twice.
            let summary = content::parse_summary(&status, &summary)?;
            now.runs.insert(
                summary.run_id().into(),
                Sighting::of(summary.status(), changed),
            );
            summaries.push(summary);
        }
        Ok((now, summaries))
    }
}

/// As [`RunUpdates::next`], but it reads at once, and may find none.
pub async fn changed_by_now(changes: &mut RunUpdates) -> Result<Vec<RunSummary>, StoreError> {
    let (seen, changed) = transact!(changes.store.0, Read, |sql| changes.read(sql))?;
    let changed = changes.store.with_totals(changed).await?;
    changes.seen = seen;
    Ok(changed)
}

impl Sighting {
    fn of(status: RunStatus, changed: i64) -> Self {
        Self {
            status,
            ended: status.has_ended().then_some(changed),
        }
    }
}

/// A run that is running is always looked at, since no write says that it has been interrupted.
async fn snapshot(
    sql: &mut Sql,
    filter: &Filter,
    last_time: Option<i64>,
) -> Result<Snapshot, Fault> {
    let (time,): (i64,) = statement("SELECT {now}").one(sql).await?;
    let since = last_time.unwrap_or(time) - OVERLAP_MS;

    let columns = format!("r.id, {}, r.changed", content::status_expression());
    // For a plain `UNION`, SQLite would read every run in the order of its id.
    let among = format!(
        "SELECT id FROM handoff_runs WHERE changed > {since} UNION ALL SELECT id FROM handoff_runs WHERE status = 'running'"
    );
    let rows: Vec<(String, String, i64)> = filter.select_among(&columns, &among).all(sql).await?;

    let mut runs = HashMap::new();
    for (run, status, changed) in rows {
        runs.insert(run, Sighting::of(content::parse_status(&status)?, changed));
    }
    Ok(Snapshot { time, runs })
}

impl fmt::Debug for RunUpdates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunUpdates")
            .field("filter", &self.filter)
            .finish_non_exhaustive()
    }
}
