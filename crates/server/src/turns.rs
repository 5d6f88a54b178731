//! The one way in which every front starts a caller's run, finds it again, and answers it.

use std::sync::Arc;

use handoff_runtime::internal::server::{
    DrivenBy, FRONT_LABEL, in_trace, resumed_by, resumed_in_trace, submitted_by,
};
use handoff_runtime::{Decision, Request, Resume, RunStatus, StoreErrorKind};
use handoff_store::{Filter, StoredRun};

use crate::failure::Failure;
use crate::job::Job;
use crate::team::{Caller, Front, Team};

/// A caller's decision on one pending item, or its answer to one.
pub(crate) struct Reply {
    pub item: String,
    pub decision: Decision,
}

impl Reply {
    /// Whether the run has this very reply already, as when a client sends a request again.
    fn is_recorded_in(&self, run: &StoredRun) -> bool {
        run.decisions().any(|(item, recorded)| {
            item.id() == self.item
                && recorded.is_approved() == self.decision.is_approved()
                && recorded.text() == self.decision.text()
        })
    }
}

impl Caller {
    /// An A2A task outlives the request that began it, and its server.
    fn drives_as(&self) -> DrivenBy {
        match self.front {
            Front::A2a => DrivenBy::Service,
            _ => DrivenBy::Caller,
        }
    }
}

impl Team {
    pub(crate) fn begin(
        self: &Arc<Self>,
        caller: &Caller,
        request: Request,
    ) -> Result<Job, Failure> {
        let mut request = request
            .owner(&caller.name)
            .label(FRONT_LABEL, caller.front.label())
            .depth(caller.depth);
        for (alias, model) in &caller.models {
            request = request.alias(alias, model.clone());
        }
        let request = submitted_by(in_trace(request, caller.trace.clone()), caller.drives_as());
        self.launch(self.server.runtime.run(request), &caller.name)
    }

    pub(crate) fn resume(
        self: &Arc<Self>,
        caller: &Caller,
        run: &StoredRun,
    ) -> Result<Job, Failure> {
        let mut resume = Resume::new(run.summary().run_id());
        for (alias, model) in &caller.models {
            resume = resume.alias(alias, model.clone());
        }
        let resume = resumed_by(
            resumed_in_trace(resume, caller.trace.clone()),
            caller.drives_as(),
        );
        self.launch(self.server.runtime.resume(resume), &caller.name)
    }

    /// The runs that this caller began through this front.
    pub(crate) fn runs_of(&self, caller: &Caller) -> Filter {
        Filter::new()
            .owner(&caller.name)
            .topology(self.name())
            .label(FRONT_LABEL, caller.front.label())
    }

    /// One of those. Any other run does not exist.
    pub(crate) async fn find(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<Option<StoredRun>, Failure> {
        let is_own = |run: &StoredRun| {
            run.summary().label(FRONT_LABEL) == Some(caller.front.label())
                && run.summary().topology() == self.name()
        };
        match self.server.store.run(id, Some(&caller.name)).await {
            Ok(run) => Ok(Some(run).filter(is_own)),
            Err(error) if error.kind() == StoreErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The turn that one of the caller's sessions is paused in.
    pub(crate) async fn paused_in(
        &self,
        caller: &Caller,
        session: &str,
    ) -> Result<Option<StoredRun>, Failure> {
        let paused = self
            .runs_of(caller)
            .session(session)
            .status(RunStatus::Paused);
        match self.server.store.runs(&paused, 1).await?.first() {
            Some(run) => self.find(caller, run.run_id()).await,
            None => Ok(None),
        }
    }

    /// Stores a decision on one item, or on all that it fits. It is false if the run does not take it from a caller.
    pub(crate) async fn record(
        &self,
        run: &StoredRun,
        item: Option<&str>,
        decision: Decision,
    ) -> Result<bool, Failure> {
        let mut meant = run
            .pending()
            .filter(|pending| item.is_none_or(|id| id == pending.id()));
        if decision.text().is_none() && !meant.all(|pending| self.server.asks_caller(pending)) {
            return Ok(false);
        }
        match self
            .server
            .store
            .decide(run.summary().run_id(), item, decision)
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == StoreErrorKind::Refused => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Stores the replies and goes on with the run. Nothing if it does not await them, or an operator has cancelled it.
    ///
    /// Replies that it has had already come to the same run: to its answer if it has one, and else to where it stopped.
    pub(crate) async fn answer(
        self: &Arc<Self>,
        caller: &Caller,
        run: &StoredRun,
        replies: Vec<Reply>,
    ) -> Result<Option<Job>, Failure> {
        let id = run.summary().run_id();
        // The request that was sent before this one may have hung up on it.
        if let Some(mut ending) = self.job(id).filter(|job| job.canceller.is_cancelled()) {
            ending.end().await;
        }
        if handoff_store::is_cancelled(&self.server.store, id).await? {
            return Ok(None);
        }
        for reply in replies {
            if !reply.is_recorded_in(run)
                && !self.record(run, Some(&reply.item), reply.decision).await?
            {
                return Ok(None);
            }
        }
        self.resume(caller, run).map(Some)
    }

    /// The same, for replies that can mean nothing else.
    pub(crate) async fn answer_or_refuse(
        self: &Arc<Self>,
        caller: &Caller,
        run: &StoredRun,
        replies: Vec<Reply>,
    ) -> Result<Job, Failure> {
        let job = self.answer(caller, run, replies).await?;
        job.ok_or_else(|| Failure::not_awaited(run.summary().run_id()))
    }
}
