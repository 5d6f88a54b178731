//! Finding runs.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::time::SystemTime;

use handoff_runtime::internal::store::summary_fields;
use handoff_runtime::{RunStatus, RunSummary, StoreError, StoreErrorKind};
use jiff::Timestamp;

use crate::database::transact;
use crate::driver::IS_DRIVEN;
use crate::fault::Fault;
use crate::sql::{Sql, Statement, statement};
use crate::totals::Traits;
use crate::{Costs, GroupBy, Store, content, costs};

/// How many runs are read at a time, where all that match are wanted.
const PAGE: u32 = 500;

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

    pub(crate) fn forks_of(mut self, run: &str) -> Self {
        self.tags.push(content::fork_tag(run));
        self
    }

    pub(crate) fn asks_for_paused(&self) -> bool {
        self.status == Some(RunStatus::Paused)
    }

    /// The milliseconds in which a run must have started.
    pub(crate) fn times(&self) -> Range<i64> {
        self.since.unwrap_or(i64::MIN)..self.before.unwrap_or(i64::MAX)
    }

    /// Whether pruned runs with these traits match, but for their time.
    pub(crate) fn takes(&self, traits: &Traits) -> bool {
        let has_column = |(column, value): &(&str, String)| match *column {
            "owner" => traits.owner.as_deref().unwrap_or_default() == value,
            "topology" => traits.topology == *value,
            _ => false,
        };
        let agents = traits.agents.iter().map(|agent| content::agent_tag(agent));
        let labels = traits
            .labels
            .iter()
            .map(|(name, value)| content::label_tag(name, value));
        let tags = agents.chain(labels);

        self.status.is_none_or(|status| status == traits.status)
            && self.columns.iter().all(has_column)
            && self
                .tags
                .iter()
                .all(|wanted| tags.clone().any(|tag| tag == *wanted))
    }

    fn column(mut self, column: &'static str, value: &str) -> Self {
        self.columns.push((column, content::findable(value)));
        self
    }

    /// Only the runs that started in this millisecond or before.
    pub(crate) fn up_to(self, started: i64) -> Self {
        Self {
            before: Some(started + 1),
            ..self
        }
    }

    /// Selects `columns` of the runs `r` that match, newest first.
    pub(crate) fn select(&self, columns: &str, limit: u32) -> Statement<'_> {
        self.select_by(columns, self.lead().time(), limit)
    }

    /// The same, with the greatest `order` first.
    pub(crate) fn select_by(&self, columns: &str, order: &str, limit: u32) -> Statement<'_> {
        let tail = format!("ORDER BY {order} DESC, r.id DESC LIMIT {limit}");
        self.statement(columns, self.lead(), &tail)
    }

    /// The same for those that meet `condition` too, in no order within a millisecond.
    pub(crate) fn select_where(&self, columns: &str, condition: &str, limit: u32) -> Statement<'_> {
        let lead = self.lead();
        self.statement(
            columns,
            lead,
            &format!(
                "AND {condition} ORDER BY {} DESC LIMIT {limit}",
                lead.time()
            ),
        )
    }

    /// Counts the runs `r` that match and meet `condition`.
    pub(crate) fn count_where(&self, condition: &str) -> Statement<'_> {
        self.statement("count(*)", self.lead(), &format!("AND {condition}"))
    }

    /// Selects among the few runs whose ids a subquery gives, in no order.
    pub(crate) fn select_among(&self, columns: &str, ids: &str) -> Statement<'_> {
        self.statement(columns, Lead::Ids(ids), "")
    }

    fn lead(&self) -> Lead<'static> {
        let is_rare = |status: RunStatus| !status.has_ended() || status == RunStatus::Paused;
        if self.tags.is_empty() || self.status.is_some_and(is_rare) {
            Lead::Runs
        } else {
            Lead::FirstTag
        }
    }

    /// `tail` follows the filter's own conditions.
    fn statement(&self, columns: &str, lead: Lead<'_>, tail: &str) -> Statement<'_> {
        let mut conditions = vec!["true".to_owned()];
        let mut values = Vec::new();

        for (position, tag) in self.tags.iter().enumerate() {
            values.push(tag);
            let value = values.len();
            conditions.push(match lead {
                Lead::FirstTag if position == 0 => format!("t.tag = ${value}"),
                _ => format!("(SELECT count(*) FROM handoff_tags u WHERE u.run = r.id AND u.tag = ${value}) > 0"),
            });
        }
        for (column, value) in &self.columns {
            values.push(value);
            conditions.push(format!("r.{column} = ${}", values.len()));
        }
        conditions.extend(self.status.map(|status| match status {
            RunStatus::Running => format!("r.status = 'running' AND {IS_DRIVEN}"),
            RunStatus::Interrupted => format!("r.status = 'running' AND NOT {IS_DRIVEN}"),
            status => format!("r.status = '{}'", status.as_str()),
        }));
        conditions.extend(
            self.since
                .map(|since| format!("{} >= {since}", lead.time())),
        );
        conditions.extend(
            self.before
                .map(|before| format!("{} < {before}", lead.time())),
        );

        let tables = match lead {
            Lead::Runs => "handoff_runs r".into(),
            Lead::FirstTag => "handoff_tags t JOIN handoff_runs r ON r.id = t.run".into(),
            Lead::Ids(ids) => {
                conditions.push("r.id = few.id".into());
                // SQLite keeps the order of such a join.
                format!("({ids}) AS few CROSS JOIN handoff_runs r")
            }
        };
        let text = format!(
            "SELECT {columns} FROM {tables} WHERE {} {tail}",
            conditions.join(" AND ")
        );
        let mut select = statement(text);
        for value in values {
            select = select.text(value);
        }
        select
    }
}

/// Where a search for runs starts.
#[derive(Clone, Copy)]
enum Lead<'a> {
    /// An index of the runs: by time, status or owner.
    Runs,
    /// The index of the first tag, which has its runs in order.
    FirstTag,
    Ids(&'a str),
}

impl Lead<'_> {
    fn time(self) -> &'static str {
        match self {
            Self::FirstTag => "t.started",
            Self::Runs | Self::Ids(_) => "r.started",
        }
    }
}

/// The latest runs that match, as their rows have them.
async fn summaries(sql: &mut Sql, filter: &Filter, limit: u32) -> Result<Vec<RunSummary>, Fault> {
    let columns = format!("{}, r.summary", content::status_expression());
    parsed(filter.select(&columns, limit), sql).await
}

/// Those of these runs that are stored, in the same order.
pub async fn summaries_of(store: &Store, ids: &[&str]) -> Result<Vec<RunSummary>, StoreError> {
    let mut summaries = transact!(store.0, Read, |sql| read_summaries_of(sql, ids))?;
    summaries.sort_by_cached_key(|run| ids.iter().position(|id| *id == run.run_id()));
    store.with_totals(summaries).await
}

async fn read_summaries_of(sql: &mut Sql, ids: &[&str]) -> Result<Vec<RunSummary>, Fault> {
    let select = format!(
        "SELECT {}, r.summary FROM handoff_runs r WHERE r.id IN (SELECT run FROM {{given}})",
        content::status_expression()
    );
    parsed(
        statement(select).given(["run"], ids.iter().map(|id| [*id])),
        sql,
    )
    .await
}

/// Runs a statement that selects a status and a summary.
async fn parsed(select: Statement<'_>, sql: &mut Sql) -> Result<Vec<RunSummary>, Fault> {
    let rows: Vec<(String, String)> = select.all(sql).await?;
    rows.iter()
        .map(|(status, text)| content::parse_summary(status, text))
        .collect()
}

/// How many runs match.
pub async fn count_of(store: &Store, filter: &Filter) -> Result<u64, StoreError> {
    let (count,): (i64,) = transact!(store.0, Read, |sql| filter.count_where("true").one(sql))?;
    Ok(count.unsigned_abs())
}

/// All the runs that match, newest first and a page at a time.
pub struct Pages<'a> {
    store: &'a Store,
    remaining: Filter,
    /// A page begins in the millisecond in which the last one ended, so it has these runs again.
    given: HashSet<String>,
}

impl<'a> Pages<'a> {
    /// None has been read yet.
    pub fn of(store: &'a Store, filter: &Filter) -> Self {
        Self {
            store,
            remaining: filter.clone(),
            given: HashSet::new(),
        }
    }

    /// Nothing after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<RunSummary>>, StoreError> {
        let limit = PAGE + self.given.len() as u32;
        let mut page = transact!(self.store.0, Read, |sql| summaries(
            sql,
            &self.remaining,
            limit
        ))?;
        page.retain(|run| !self.given.contains(run.run_id()));

        let started = |run: &RunSummary| summary_fields(run).started.as_millisecond();
        let Some(oldest) = page.last().map(started) else {
            return Ok(None);
        };
        if page.first().map(started) != Some(oldest) {
            self.given.clear();
        }
        let of_last_millisecond = page.iter().filter(|run| started(run) == oldest);
        self.given
            .extend(of_last_millisecond.map(|run| run.run_id().to_owned()));
        self.remaining = self.remaining.clone().up_to(oldest);

        self.store.with_totals(page).await.map(Some)
    }
}

impl Store {
    /// The latest runs that match, newest first, and at most `limit` of them.
    pub async fn runs(&self, filter: &Filter, limit: u32) -> Result<Vec<RunSummary>, StoreError> {
        let summaries = transact!(self.0, Read, |sql| summaries(sql, filter, limit))?;
        self.with_totals(summaries).await
    }

    /// The runs that match and have cost most, dearest first, and at most `limit` of them. One with no price comes last.
    pub async fn runs_by_cost(
        &self,
        filter: &Filter,
        limit: u32,
    ) -> Result<Vec<RunSummary>, StoreError> {
        let mut dearest = Vec::new();
        let mut pages = Pages::of(self, filter);
        while let Some(page) = pages.next().await? {
            dearest.extend(page);
            dearest.sort_by_key(|run| Reverse(run.usage().cost()));
            dearest.truncate(limit as usize);
        }
        Ok(dearest)
    }

    /// Adds up the runs that match, erased and pruned ones too.
    ///
    /// A pruned run has no session, and counts as started at the beginning of its quarter of an hour.
    pub async fn costs(&self, filter: &Filter) -> Result<Costs, StoreError> {
        costs::add_up(self, filter, None).await
    }

    /// The same, and also in [`Costs::groups`].
    pub async fn costs_by(&self, filter: &Filter, by: &GroupBy) -> Result<Costs, StoreError> {
        costs::add_up(self, filter, Some(by)).await
    }

    /// A run that has not ended has its totals only in its rows. So has one of version 1 of the store, for each model.
    pub(crate) async fn with_totals(
        &self,
        mut summaries: Vec<RunSummary>,
    ) -> Result<Vec<RunSummary>, StoreError> {
        for summary in &mut summaries {
            let fields = summary_fields(summary);
            let lacks_models =
                fields.usage_by_model.is_empty() && fields.usage.calls() > 0 && !fields.erased;
            if !summary.status().has_ended() || lacks_models {
                match self.run(summary.run_id(), None).await {
                    Ok(run) => *summary = run.0.summary,
                    // It has been pruned since.
                    Err(error) if error.kind() == StoreErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(summaries)
    }
}
