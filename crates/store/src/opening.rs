//! The transaction that creates or finds a run, and takes its lease and its session's turn.
//!
//! It reads no content, so that it is as short for a long session as for a new one, unless the turn before was cut short.

use std::sync::Arc;

use handoff_runtime::StoreError;
use handoff_runtime::StoreErrorKind::{Busy, Refused};
use handoff_runtime::internal::store::{
    Content, DrivenBy, Kept, NewRun, Opening, RunData, history_after_cut_turn, session_busy,
    store_error, stored_summary, summary_fields,
};

use crate::content::{self, Filing};
use crate::database::{Database, OwnedWrite};
use crate::fault::{Fault, refuse};
use crate::json;
use crate::lease::Tenure;
use crate::sql::{Sql, statement};
use crate::takeover::{Holder, give_up, is_locked_by_another, lock_run};

pub(crate) struct LeaseRequest {
    pub opening: Arc<Opening>,
    pub tenure: Arc<Tenure>,
}

impl OwnedWrite for LeaseRequest {
    type Outcome = Option<Opened>;

    async fn write(&self, sql: &mut Sql, database: &Database) -> Result<Self::Outcome, Fault> {
        let opener = Opener {
            database,
            opening: &self.opening,
            run: &self.tenure.run,
            token: &self.tenure.token,
        };
        opener.open(sql).await
    }
}

struct Opener<'a> {
    database: &'a Database,
    opening: &'a Opening,
    run: &'a str,
    token: &'a str,
}

pub(crate) struct Opened {
    pub filing: Filing,
    /// Without its rows, decisions and content.
    pub data: RunData,
    pub is_cancel_requested: bool,
}

impl Opener<'_> {
    /// It fails as `Busy` where it is worth asking again. Nothing if the run was to be recovered, and needs no recovery.
    async fn open(&self, sql: &mut Sql) -> Result<Option<Opened>, Fault> {
        let Some(new) = &self.opening.new else {
            return self.take_over(sql, self.opening.owner.as_deref()).await;
        };
        match self.create(sql, new).await? {
            Some(created) => Ok(Some(created)),
            // Whether the request is the same, owner included, is for the executor to say.
            None => self.take_over(sql, None).await,
        }
    }

    /// Nothing if the run is there already.
    async fn create(&self, sql: &mut Sql, new: &NewRun) -> Result<Option<Opened>, Fault> {
        let summary = &new.summary;
        let owner = summary.owner().unwrap_or_default();
        let mut filing = Filing {
            era: String::new(),
            scope: match summary.session() {
                Some(session) => json(&[owner, session]),
                None => json(&[self.run]),
            },
            started: summary_fields(summary).started.as_millisecond(),
        };

        let summary_text = stored_summary(summary);
        let inserted = statement(
            "INSERT INTO handoff_runs (id, owner, session, scope, topology, started, driver, lease, source, summary, \
             request, history, status, ending, changed) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, 'running', '', {now}) \
             ON CONFLICT (id) DO NOTHING",
        )
        .text(self.run)
        .text(owner)
        .text(summary.session().unwrap_or_default())
        .text(&filing.scope)
        .text(summary.topology())
        .integer(filing.started)
        .text(&self.database.driver.id)
        .text(self.token)
        .text(&new.source.id)
        .text(&summary_text)
        .text(&new.request)
        .text(&new.history)
        .execute(sql)
        .await?;
        if inserted == 0 {
            return Ok(None);
        }

        let history = match summary.session() {
            Some(session) => {
                self.take_turn(sql, &mut filing, session, &new.history)
                    .await?
            }
            None => String::new(),
        };
        content::keep_source(sql, self.database, &new.source).await?;
        content::keep(sql, &[(&filing.pieces(), &new.content)]).await?;
        let labels = summary_fields(summary).labels.iter();
        let tags =
            labels.map(|(name, value)| (self.run, content::label_tag(name, value), filing.started));
        content::tag(sql, tags.collect()).await?;

        if let Some((original, _)) = summary.forked_from() {
            return self.keep_past(sql, original, &new.kept).await.map(Some);
        }

        let data = RunData {
            is_new: true,
            summary: summary.clone(),
            source: String::new(),
            request: String::new(),
            history,
            ending: None,
            rows: Vec::new(),
            decisions: Vec::new(),
            content: Content::default(),
        };
        Ok(Some(Opened {
            filing,
            data,
            is_cancel_requested: false,
        }))
    }

    /// Gives a new fork its past, with which it opens as any stored run does.
    async fn keep_past(&self, sql: &mut Sql, original: &str, kept: &Kept) -> Result<Opened, Fault> {
        let rows = kept.rows.iter().map(|(step, body)| [self.run, step, body]);
        statement(
            "INSERT INTO handoff_steps (run, step, body) SELECT run, step, body FROM {given}",
        )
        .given(["run", "step", "body"], rows)
        .execute(sql)
        .await?;
        let decisions = kept
            .decisions
            .iter()
            .map(|(item, body)| [self.run, item, body]);
        statement("INSERT INTO handoff_decisions SELECT run, item, body FROM {given}")
            .given(["run", "item", "body"], decisions)
            .execute(sql)
            .await?;

        let (filing, data) = content::head(sql, self.database, self.run, None).await?;
        let agents = kept.agents.iter().map(|agent| content::agent_tag(agent));
        let tags = agents.chain([content::fork_tag(original)]);
        content::tag(
            sql,
            tags.map(|tag| (self.run, tag, filing.started)).collect(),
        )
        .await?;
        Ok(Opened {
            filing,
            data,
            is_cancel_requested: false,
        })
    }

    /// Makes the new run its session's latest turn, in that session's era, and gives the history that it starts from.
    ///
    /// A new session begins with the history that the request has, which as a rule is empty.
    async fn take_turn(
        &self,
        sql: &mut Sql,
        filing: &mut Filing,
        session: &str,
        first_history: &str,
    ) -> Result<String, Fault> {
        let lock = "INSERT INTO handoff_sessions VALUES ($1, '', $2, '') \
            ON CONFLICT (scope) DO UPDATE SET run = handoff_sessions.run RETURNING run, history, era";
        let (latest, mut history, era): (String, String, String) = statement(lock)
            .text(&filing.scope)
            .text(first_history)
            .one(sql)
            .await?;
        filing.era = era;

        let under_way = || {
            let message = format!(
                "session `{session}` has a turn under way, run `{latest}`; wait for its answer"
            );
            Err(session_busy(Busy, message).into())
        };
        // Whoever has the run's row may be about to store its answer, and needs the session's for that.
        if is_locked_by_another(sql, &latest).await? {
            return under_way();
        }
        if let Some(turn) = lock_run(sql, self.database, &latest).await? {
            if turn.holder != Holder::Nobody || turn.status == "queued" {
                return under_way();
            }
            if turn.status == "paused" {
                let help = "answer, approve or reject what is pending, and resume it";
                let message = format!(
                    "session `{session}` has a turn that is paused, run `{latest}`; {help}"
                );
                return Err(session_busy(Refused, message).into());
            }
            give_up(sql, &latest, &turn.lease).await?;
            if turn.status != "completed" {
                history = self.with_cut_turn(sql, filing, history, &latest).await?;
            }
        }

        statement("UPDATE handoff_sessions SET run = $2, history = $3 WHERE scope = $1")
            .text(&filing.scope)
            .text(self.run)
            .text(&history)
            .execute(sql)
            .await?;
        statement("UPDATE handoff_runs SET history = $2, era = $3 WHERE id = $1")
            .text(self.run)
            .text(&history)
            .text(&filing.era)
            .execute(sql)
            .await?;
        Ok(history)
    }

    /// The session's history with what the tools of this turn did, which did not complete.
    async fn with_cut_turn(
        &self,
        sql: &mut Sql,
        filing: &Filing,
        history: String,
        turn: &str,
    ) -> Result<String, Fault> {
        let (_, turn) = content::read(sql, self.database, turn, None).await?;
        let of_history = content::content_of(sql, &filing.pieces()).await?;
        let Some((history, new)) = history_after_cut_turn(&history, turn, of_history)? else {
            return Ok(history);
        };
        content::keep(sql, &[(&filing.pieces(), &new)]).await?;
        Ok(history)
    }

    async fn take_over(&self, sql: &mut Sql, owner: Option<&str>) -> Result<Option<Opened>, Fault> {
        let run = self.run;
        let locked = lock_run(sql, self.database, run).await?;
        let (filing, data) = content::head(sql, self.database, run, owner).await?;
        let data = content::unless_erased(data)?;
        let Some(mut locked) = locked else {
            return Err(driven_elsewhere(run).into());
        };
        if locked.lease == self.token {
            // An earlier attempt at this transaction went through unseen.
            locked.holder = Holder::Nobody;
        }

        let driven_by = self.opening.driven_by;
        if driven_by == DrivenBy::Recovery
            && (locked.status != "running" || locked.holder == Holder::Live)
        {
            return Ok(None);
        }
        if locked.holder != Holder::Nobody {
            return Err(driven_elsewhere(run).into());
        }
        if let Some(session) = data.summary.session()
            && locked.status != "completed"
            && driven_by != DrivenBy::Closer
        {
            self.check_is_latest_turn(sql, &filing.scope, session)
                .await?;
        }

        give_up(sql, run, &locked.lease).await?;
        let is_cancel_requested = locked.is_cancel_requested
            && locked.status != "completed"
            && driven_by != DrivenBy::Caller;
        statement(
            "UPDATE handoff_runs SET driver = $2, lease = $3, cancel_requested = $4 WHERE id = $1",
        )
        .text(run)
        .text(&self.database.driver.id)
        .text(self.token)
        .integer(is_cancel_requested.into())
        .execute(sql)
        .await?;
        Ok(Some(Opened {
            filing,
            data,
            is_cancel_requested,
        }))
    }

    async fn check_is_latest_turn(
        &self,
        sql: &mut Sql,
        scope: &str,
        session: &str,
    ) -> Result<(), Fault> {
        let read = statement("SELECT run FROM handoff_sessions WHERE scope = $1").text(scope);
        let (latest,): (String,) = read.one(sql).await?;
        if latest == self.run {
            return Ok(());
        }
        let message = format!(
            "session `{session}` has gone on to run `{latest}` since; send the request as a new turn"
        );
        refuse(Refused, message)
    }
}

pub(crate) fn driven_elsewhere(run: &str) -> StoreError {
    let message =
        format!("another process is driving run `{run}`; wait for it to end, or cancel it");
    store_error(Busy, message)
}
