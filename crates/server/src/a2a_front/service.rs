//! What the methods do, in either version of the protocol.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use a2a::{A2AError, Message, SendMessageRequest, Task, TaskState};
use handoff_runtime::internal::server::{Backend, is_dispatching, with_message_id};
use handoff_runtime::internal::shared::digest;
use handoff_runtime::{Pending, Report, RunStatus, StoreErrorKind};
use handoff_store::StoredRun;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::follow::{Followed, Source};
use super::history::{self, Length};
use super::unstored::Unstored;
use super::{Answer, pause, tasks};
use crate::failure::Failure;
use crate::team::{Caller, Team};

/// How long `returnImmediately` waits for the store to have a task, so that any server can be asked for it.
const STORING_TIME: Duration = Duration::from_millis(250);

pub(super) struct Service {
    pub team: Arc<Team>,
    unstored: Unstored,
}

impl Service {
    pub(super) fn of(team: Arc<Team>) -> Arc<Self> {
        Arc::new(Self {
            team,
            unstored: Unstored::default(),
        })
    }

    /// The task that a message starts or goes on with, once it has come to rest, or at once if the request says so.
    pub(super) async fn send(
        self: &Arc<Self>,
        caller: Caller,
        request: SendMessageRequest,
    ) -> Answer<Task> {
        let settings = request.configuration.as_ref();
        let length = Length::of(settings.and_then(|settings| settings.history_length))?;
        let is_in_a_hurry =
            settings.is_some_and(|settings| settings.return_immediately == Some(true));

        let mut followed = self.take(caller, request).await?;
        if !is_in_a_hurry {
            return Ok(length.cut(followed.at_rest().await));
        }
        let _ = timeout(STORING_TIME, followed.started()).await;
        Ok(length.cut(followed.at_once()))
    }

    /// The same, to be followed.
    pub(super) async fn stream(
        self: &Arc<Self>,
        caller: Caller,
        request: SendMessageRequest,
    ) -> Answer<Followed> {
        let mut followed = self.take(caller, request).await?;
        followed.started().await;
        Ok(followed)
    }

    pub(super) async fn get(
        self: &Arc<Self>,
        caller: Caller,
        id: &str,
        history_length: Option<i32>,
    ) -> Answer<Task> {
        let length = Length::of(history_length)?;
        Ok(length.cut(self.find(caller, id).await?.at_once()))
    }

    pub(super) async fn subscribe(self: &Arc<Self>, caller: Caller, id: &str) -> Answer<Followed> {
        let followed = self.find(caller, id).await?;
        if followed.at_once().status.state.is_terminal() {
            return Err(A2AError::unsupported_operation(
                "the task has ended; get it instead",
            ));
        }
        Ok(followed)
    }

    pub(super) async fn cancel(self: &Arc<Self>, caller: Caller, id: &str) -> Answer<Task> {
        let waiting = self.unstored.get(&caller.name, id);
        let followed = self.find(caller, id).await?;
        let task = followed.at_once();
        if task.status.state.is_terminal() {
            return Err(A2AError::task_not_cancelable(id));
        }

        // The store reaches whichever server or worker has the run.
        let task = match (self.team.server.store.cancel(id).await, waiting) {
            (Ok(report), _) => self.ended(task, &report),
            (Err(error), Some((_, job))) if error.kind() == StoreErrorKind::NotFound => {
                job.canceller.cancel();
                followed.at_rest().await
            }
            (Err(error), _) => return Err(Failure::from(error).into()),
        };
        match task.status.state {
            TaskState::Canceled => Ok(task),
            _ => Err(A2AError::task_not_cancelable(id)),
        }
    }

    /// Another caller's task is one that does not exist.
    async fn find(self: &Arc<Self>, caller: Caller, id: &str) -> Answer<Followed> {
        let unstored = self.unstored.get(&caller.name, id);
        let (task, source) = match (self.stored(&caller, id).await?, unstored) {
            (Some((_, task)), _) => {
                let source = self.source_for(&task);
                (task, source)
            }
            (None, Some((task, job))) => (task, Source::job(job)),
            (None, None) => return Err(A2AError::task_not_found(id)),
        };
        Ok(Followed::new(self, caller, task, source))
    }

    pub(super) fn source_for(&self, stored: &Task) -> Source {
        match self.team.job(&stored.id) {
            _ if stored.status.state.is_terminal() => Source::Nothing,
            _ if stored.status.state == TaskState::InputRequired => Source::Nothing,
            Some(job) => Source::job(job),
            None => Source::Store,
        }
    }

    /// When the store last wrote a task's status.
    pub(super) async fn last_change(&self, id: &str) -> Result<Option<SystemTime>, Failure> {
        Ok(handoff_store::last_change(&self.team.server.store, id).await?)
    }

    pub(super) async fn stored(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Answer<Option<(StoredRun, Task)>> {
        let Some(run) = self.team.find(caller, id).await? else {
            return Ok(None);
        };
        let changed = self.last_change(id).await?.unwrap_or_else(SystemTime::now);
        let mut task = tasks::brief(run.summary(), changed);
        task.history = Some(history::of(&run, &task));

        // It may have been resumed, and the store has yet to hear of that.
        let is_resumed = run.summary().status() == RunStatus::Paused
            && self.team.job(id).is_some()
            && run.pending().count() < run.report().map_or(0, |report| report.pending().len());
        let task = match run.report() {
            Some(_) if is_resumed => tasks::working_again(task),
            Some(report) => tasks::ended(task, report, &self.for_caller(run.pending())),
            None => task,
        };
        Ok(Some((run, task)))
    }

    /// The task as it stands with this report of its run.
    pub(super) fn ended(&self, task: Task, report: &Report) -> Task {
        tasks::ended(
            tasks::working_again(task),
            report,
            &self.for_caller(report.pending()),
        )
    }

    /// The items that a caller may reply to.
    fn for_caller<'a>(&self, pending: impl IntoIterator<Item = &'a Pending>) -> Vec<&'a Pending> {
        pending
            .into_iter()
            .filter(|item| self.team.server.asks_caller(item))
            .collect()
    }

    async fn take(
        self: &Arc<Self>,
        caller: Caller,
        request: SendMessageRequest,
    ) -> Answer<Followed> {
        let settings = request.configuration;
        if settings.is_some_and(|settings| settings.task_push_notification_config.is_some()) {
            return Err(A2AError::push_notification_not_supported());
        }
        let mut message = request.message;
        message.task_id.take_if(|id| id.is_empty());

        let (task, source) = match &message.task_id {
            Some(id) => self.reply(&caller, id, &message).await?,
            None => {
                let metadata = request.metadata.into_iter().chain(message.metadata.clone());
                self.begin(&caller, &message, metadata.flatten().collect())
                    .await?
            }
        };
        Ok(Followed::new(self, caller, task, source))
    }

    /// A message that is sent again comes to the same task, and is paid for once. A task that was cancelled stays so.
    async fn begin(
        &self,
        caller: &Caller,
        message: &Message,
        metadata: Map<String, Value>,
    ) -> Answer<(Task, Source)> {
        let server = &self.team.server;
        let said = json!([message.message_id, message.context_id, message.parts]).to_string();
        let mut id = format!("task-{}", digest(&[&caller.name, self.team.name(), &said]));
        drop(said);
        let context =
            context_of(message).map_or_else(|| id.replacen("task", "context", 1), String::from);
        if message.message_id.is_empty() {
            id = a2a::new_task_id();
        }

        let request = server.with_metadata(tasks::request(message)?, &metadata)?;
        let request = with_message_id(request.session(&context).run_id(&id), &message.message_id);
        let mut task = tasks::working(&id, &context);
        task.history = Some(history::beginning_with(message, &task));

        if self.is_running_elsewhere(&id).await? {
            return Ok((task, Source::Store));
        }
        let job = self.team.begin(caller, request)?;
        self.unstored.add(&caller.name, &context, job.clone());
        Ok((task, Source::job(job)))
    }

    async fn is_running_elsewhere(&self, id: &str) -> Result<bool, Failure> {
        let server = &self.team.server;
        if self.team.job(id).is_some() || is_dispatching(&server.runtime) {
            return Ok(false);
        }
        match server.store.state(id.into()).await {
            Ok(status) => Ok(status == RunStatus::Running),
            Err(error) if error.kind() == StoreErrorKind::NotFound => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Records what a reply to a paused task decides, and goes on if that leaves nothing pending.
    async fn reply(&self, caller: &Caller, id: &str, message: &Message) -> Answer<(Task, Source)> {
        let awaits_nothing = || {
            A2AError::unsupported_operation(
                "the task awaits no input; send the message with its context alone",
            )
        };
        let Some((mut run, mut task)) = self.stored(caller, id).await? else {
            return Err(match self.unstored.get(&caller.name, id) {
                Some(_) => awaits_nothing(),
                None => A2AError::task_not_found(id),
            });
        };
        if context_of(message).is_some_and(|context| task.context_id != context) {
            return Err(A2AError::invalid_params("the task is not in that context"));
        }
        if run.summary().status() != RunStatus::Paused {
            return Err(awaits_nothing());
        }

        if self.record(caller, &run, message).await? {
            (run, task) = self
                .stored(caller, id)
                .await?
                .ok_or_else(|| A2AError::task_not_found(id))?;
        }
        if run.pending().next().is_some() {
            return Ok((task, Source::Nothing));
        }
        let job = self.team.resume(caller, &run)?;
        Ok((tasks::working_again(task), Source::job(job)))
    }

    /// Whether the message has decided anything.
    async fn record(&self, caller: &Caller, run: &StoredRun, message: &Message) -> Answer<bool> {
        let asked = self.for_caller(run.pending());
        let Some((decision, item)) = pause::decision(message, &caller.name, &asked) else {
            return Ok(false);
        };
        if asked.is_empty() || !(self.team.server.callers_approve || decision.text().is_some()) {
            return Ok(false);
        }
        if !self.team.record(run, item.as_deref(), decision).await? {
            return Err(A2AError::invalid_params(
                "that item is not pending, or cannot take that reply",
            ));
        }
        Ok(true)
    }
}

fn context_of(message: &Message) -> Option<&str> {
    message.context_id.as_deref().filter(|id| !id.is_empty())
}
