//! Finding runs.

use std::time::SystemTime;

use handoff_runtime::{RunStatus, RunSummary, StoreError};
use jiff::Timestamp;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Arguments, AssertSqlSafe, FromRow};

use crate::database::{Database, Fault};
use crate::{Store, content};

/// Which runs are meant. Everything that is set must hold.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    status: Option<RunStatus>,
    columns: Vec<(&'static str, String)>,
    tags: Vec<String>,
    since: Option<i64>,
    before: Option<i64>,
}

fn milliseconds(time: SystemTime) -> i64 {
    let beyond = if time > SystemTime::UNIX_EPOCH {
        Timestamp::MAX
    } else {
        Timestamp::MIN
    };
    Timestamp::try_from(time).unwrap_or(beyond).as_millisecond()
}

impl Filter {
    /// Every run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs that stand so.
    pub fn status(self, status: RunStatus) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }

    /// Runs in which this agent had control.
    pub fn agent(mut self, agent: &str) -> Self {
        self.tags.push(content::agent_tag(agent));
        self
    }

    /// Runs whose request has this label.
    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.tags.push(content::label_tag(name, value));
        self
    }

    /// Runs for this owner. The empty name finds those with none.
    pub fn owner(self, owner: &str) -> Self {
        self.column("owner", owner)
    }

    /// The turns of sessions of this name.
    pub fn session(self, session: &str) -> Self {
        self.column("session", session)
    }

    /// Runs of the topology of this name.
    pub fn topology(self, name: &str) -> Self {
        self.column("topology", name)
    }

    /// Runs that started then or later.
    pub fn since(self, time: SystemTime) -> Self {
        Self {
            since: Some(milliseconds(time)),
            ..self
        }
    }

    /// Runs that started earlier.
    pub fn before(self, time: SystemTime) -> Self {
        Self {
            before: Some(milliseconds(time)),
            ..self
        }
    }

    pub(crate) fn asks_for_paused(&self) -> bool {
        self.status == Some(RunStatus::Paused)
    }

    fn column(mut self, column: &'static str, value: &str) -> Self {
        self.columns.push((column, content::findable(value)));
        self
    }

    /// The statement that selects `columns` of the runs `r`, newest first, with `more` among its conditions.
    pub(crate) fn select(
        &self,
        database: &Database,
        columns: &str,
        more: &str,
        limit: u32,
    ) -> (AssertSqlSafe<String>, AnyArguments) {
        let (mut conditions, mut values) = (vec![more.to_owned()], AnyArguments::default());
        let mut bound = |value: &str| {
            // Adding text cannot fail.
            let _ = values.add(value.to_owned());
            format!("${}", values.len())
        };
        // The first tag's index has the runs in order already.
        let (tables, time) = match self.tags.first() {
            Some(tag) => {
                conditions.push(format!("t.tag = {}", bound(tag)));
                (
                    "handoff_tags t JOIN handoff_runs r ON r.id = t.run",
                    "t.started",
                )
            }
            None => ("handoff_runs r", "r.started"),
        };
        for tag in self.tags.iter().skip(1) {
            conditions.push(format!(
                "EXISTS (SELECT 1 FROM handoff_tags u WHERE u.run = r.id AND u.tag = {})",
                bound(tag)
            ));
        }
        conditions.extend(
            self.columns
                .iter()
                .map(|(column, value)| format!("r.{column} = {}", bound(value))),
        );
        conditions.extend(self.status.map(|status| match status {
            RunStatus::Running => format!("r.status = 'running' AND {}", database.is_driven()),
            RunStatus::Interrupted => {
                format!("r.status = 'running' AND NOT {}", database.is_driven())
            }
            ended => format!("r.status = '{}'", ended.as_str()),
        }));
        conditions.extend(self.since.map(|since| format!("{time} >= {since}")));
        conditions.extend(self.before.map(|before| format!("{time} < {before}")));
        let conditions = conditions.join(" AND ");
        (
            AssertSqlSafe(format!(
                "SELECT {columns} FROM {tables} WHERE {conditions} ORDER BY {time} DESC, r.id DESC LIMIT {limit}"
            )),
            values,
        )
    }
}

impl Store {
    /// The latest runs that match, newest first, and at most `limit` of them.
    pub async fn runs(&self, filter: &Filter, limit: u32) -> Result<Vec<RunSummary>, StoreError> {
        let (statement, values) = self.summaries(filter, limit);
        let rows = sqlx::query_with(statement, values)
            .fetch_all(&self.0.reader)
            .await;
        let mut runs = Vec::new();
        for row in rows.map_err(|error| self.0.explain(error.into()))? {
            runs.push(self.up_to_date(self.summary(&row)?).await?);
        }
        Ok(runs)
    }

    pub(crate) fn summaries(
        &self,
        filter: &Filter,
        limit: u32,
    ) -> (AssertSqlSafe<String>, AnyArguments) {
        filter.select(
            &self.0,
            &format!("{}, r.summary", content::state(&self.0)),
            "1 = 1",
            limit,
        )
    }

    pub(crate) fn summary(&self, row: &AnyRow) -> Result<RunSummary, StoreError> {
        let read = || -> Result<_, Fault> {
            let (state, text) = <(String, String)>::from_row(row)?;
            content::summary(&state, &text)
        };
        read().map_err(|fault| self.0.explain(fault))
    }

    /// A run that has not ended has its totals only in its rows.
    pub(crate) async fn up_to_date(&self, summary: RunSummary) -> Result<RunSummary, StoreError> {
        if summary.status().has_ended() {
            Ok(summary)
        } else {
            Ok(self.run(summary.run_id(), None).await?.0.summary)
        }
    }
}
