//! The A2A 1.0 front, over JSON-RPC. A task is a run, and a context is a session.

use std::sync::Arc;

use a2a::{
    A2AError, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    ListTasksRequest, ListTasksResponse, Message, SendMessageRequest, SendMessageResponse,
    StreamResponse, SubscribeToTaskRequest, Task, TaskPushNotificationConfig, TaskState,
};
use a2a_server::{RequestHandler, ServiceParams};
use futures::stream::BoxStream;
use handoff_runtime::internal::server::{
    Backend, DrivenBy, is_dispatching, resumed_by, submitted_by,
};
use handoff_runtime::internal::shared::{TARGET, digest};
use handoff_runtime::{
    Decision, Pending, Report, Resume, Run, RunStatus, StoreError, StoreErrorKind,
};
use handoff_store::{Filter, StoredRun};
use serde_json::{Map, Value, json};

use crate::a2a_follow::{Followed, Source};
use crate::a2a_pause;
use crate::a2a_tasks as tasks;
use crate::failure::Failure;
use crate::team::{Caller, FRONT, Team};

/// A list is taken from this many of a caller's latest tasks.
const MAX_LISTED: u32 = 10_000;

pub(crate) type Answer<T> = Result<T, A2AError>;
pub(crate) type Events = BoxStream<'static, Answer<StreamResponse>>;

#[derive(Clone)]
pub(crate) struct Handler(pub Arc<Team>);

fn unavailable(error: StoreError) -> A2AError {
    tracing::warn!(target: TARGET, "{error}");
    A2AError::internal("the task's record is out of reach; try again shortly")
}

fn refused(failure: Failure) -> A2AError {
    A2AError::internal(failure.message)
}

impl Handler {
    fn caller(&self, params: &ServiceParams) -> Caller {
        self.0
            .server
            .caller(|name| params.get(name)?.first().map(String::as_str))
    }

    /// Another caller's task is one that does not exist.
    pub(crate) async fn find(&self, caller: &Caller, id: &str) -> Answer<StoredRun> {
        match self.0.server.store.run(id, Some(&caller.name)).await {
            Ok(run)
                if run.summary().label(FRONT) == Some("a2a")
                    && run.summary().topology() == self.0.name() =>
            {
                Ok(run)
            }
            Err(error) if error.kind() != StoreErrorKind::NotFound => Err(unavailable(error)),
            _ => Err(A2AError::task_not_found(id)),
        }
    }

    pub(crate) fn task(&self, run: &StoredRun) -> Task {
        let task = tasks::brief(run.summary());
        let pending = self.for_caller(run.pending());
        match run.report() {
            // It has been resumed, and the store has yet to hear of that.
            Some(_)
                if run.summary().status() == RunStatus::Paused
                    && self.0.job(&task.id).is_some() =>
            {
                tasks::working(&task.id, &task.context_id)
            }
            Some(report) => tasks::ended(task, report, &pending),
            None => task,
        }
    }

    /// The task as it stands with this report of its run.
    pub(crate) fn ended(&self, task: &Task, report: &Report) -> Task {
        let task = tasks::working(&task.id, &task.context_id);
        tasks::ended(task, report, &self.for_caller(report.pending()))
    }

    /// The task that a message starts or goes on with.
    async fn take(&self, caller: Caller, request: SendMessageRequest) -> Answer<Followed> {
        let settings = request.configuration;
        if settings.is_some_and(|settings| settings.task_push_notification_config.is_some()) {
            return Err(A2AError::push_notification_not_supported());
        }
        let message = request.message;
        let given = |id: &Option<String>| id.clone().filter(|id| !id.is_empty());
        let context = given(&message.context_id);

        let Some(id) = given(&message.task_id) else {
            let metadata = request
                .metadata
                .into_iter()
                .chain(message.metadata.clone())
                .flatten();
            return self
                .begin(caller, context, message, metadata.collect())
                .await;
        };
        let task = self.reply(&caller, &id, context, &message).await?;
        if task.status.state == TaskState::InputRequired {
            return Ok(Followed::new(self, caller, task, Source::Nothing));
        }

        let mut resume = resumed_by(Resume::new(&id), DrivenBy::Service);
        if let Some(traceparent) = &caller.traceparent {
            resume = resume.traceparent(traceparent);
        }
        let run = self.0.server.runtime.resume(resume);
        self.drive(caller, task, run).await
    }

    /// A message that is sent again comes to the same task, and is paid for once. A task that was cancelled stays so.
    async fn begin(
        &self,
        caller: Caller,
        context: Option<String>,
        message: Message,
        metadata: Map<String, Value>,
    ) -> Answer<Followed> {
        let server = &self.0.server;
        let said = json!([message.message_id, message.context_id, message.parts]).to_string();
        let mut id = format!("task-{}", digest(&[&caller.name, self.0.name(), &said]));
        drop(said);
        let context = context.unwrap_or_else(|| id.replacen("task", "context", 1));
        if message.message_id.is_empty() {
            id = a2a::new_task_id();
        }

        let request = server.with_metadata(tasks::request(&message)?, &metadata);
        let request = caller.own(
            request.map_err(|failure| A2AError::invalid_params(failure.message))?,
            "a2a",
        );
        let request = request.session(&context).run_id(&id);
        let task = tasks::working(&id, &context);

        if self.0.job(&id).is_none() && !is_dispatching(&server.runtime) {
            match server.store.state(id).await {
                Ok(RunStatus::Running) => {
                    return Ok(Followed::new(self, caller, task, Source::Store));
                }
                Err(error) if error.kind() != StoreErrorKind::NotFound => {
                    return Err(unavailable(error));
                }
                _ => {}
            }
        }
        let run = server.runtime.run(submitted_by(request, DrivenBy::Service));
        self.drive(caller, task, run).await
    }

    async fn drive(&self, caller: Caller, task: Task, run: Run) -> Answer<Followed> {
        let mut job = self.0.launch(run, &caller.name).map_err(refused)?;
        job.started().await;
        Ok(Followed::new(self, caller, task, Source::Job(job)))
    }

    /// The items that a caller may reply to. A question is always the caller's.
    fn for_caller<'a>(&self, pending: impl IntoIterator<Item = &'a Pending>) -> Vec<&'a Pending> {
        let is_callers =
            |item: &&Pending| self.0.server.callers_approve || item.kind().wants_answer();
        pending.into_iter().filter(is_callers).collect()
    }

    /// Records what a reply to a paused task decides. The task is working if that leaves nothing pending.
    async fn reply(
        &self,
        caller: &Caller,
        id: &str,
        context: Option<String>,
        message: &Message,
    ) -> Answer<Task> {
        let server = &self.0.server;
        let mut run = self.find(caller, id).await?;
        if context.is_some_and(|context| run.summary().session() != Some(&context)) {
            return Err(A2AError::invalid_params("the task is not in that context"));
        }
        if run.summary().status() != RunStatus::Paused {
            return Err(A2AError::unsupported_operation(
                "the task awaits no input; send the message with its context alone",
            ));
        }
        let asked = self.for_caller(run.pending());
        let may_give = |(decision, _): &(Decision, _)| {
            !asked.is_empty() && (server.callers_approve || decision.text().is_some())
        };
        if let Some((decision, item)) =
            a2a_pause::decision(message, &caller.name, &asked).filter(may_give)
        {
            server
                .store
                .decide(id, item.as_deref(), decision)
                .await
                .map_err(|error| match error.kind() {
                    StoreErrorKind::Refused => A2AError::invalid_params(
                        "that item is not pending, or cannot take that reply",
                    ),
                    _ => unavailable(error),
                })?;
            run = self.find(caller, id).await?;
        }
        let task = self.task(&run);
        Ok(if run.pending().next().is_some() {
            task
        } else {
            tasks::working(id, &task.context_id)
        })
    }
}

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn send_message(
        &self,
        params: &ServiceParams,
        request: SendMessageRequest,
    ) -> Answer<SendMessageResponse> {
        let waits = request
            .configuration
            .as_ref()
            .is_none_or(|settings| settings.return_immediately != Some(true));
        let followed = self.take(self.caller(params), request).await?;
        let task = match waits {
            true => followed.at_its_end().await,
            false => followed.at_once(),
        };
        Ok(SendMessageResponse::Task(task))
    }

    async fn send_streaming_message(
        &self,
        params: &ServiceParams,
        request: SendMessageRequest,
    ) -> Answer<Events> {
        Ok(self.take(self.caller(params), request).await?.into_events())
    }

    async fn get_task(&self, params: &ServiceParams, request: GetTaskRequest) -> Answer<Task> {
        Ok(self.task(&self.find(&self.caller(params), &request.id).await?))
    }

    async fn list_tasks(
        &self,
        params: &ServiceParams,
        request: ListTasksRequest,
    ) -> Answer<ListTasksResponse> {
        let caller = self.caller(params);
        let size = usize::try_from(request.page_size.unwrap_or(50))
            .ok()
            .filter(|size| (1..=100).contains(size));
        let size =
            size.ok_or_else(|| A2AError::invalid_params("`pageSize` must be from 1 to 100"))?;
        let own = Filter::new()
            .owner(&caller.name)
            .topology(self.0.name())
            .label(FRONT, "a2a");
        let own = request
            .context_id
            .as_deref()
            .filter(|id| !id.is_empty())
            .into_iter()
            .fold(own, Filter::session);
        let mut all: Vec<Task> = self
            .0
            .server
            .store
            .runs(&own, MAX_LISTED)
            .await
            .map_err(unavailable)?
            .iter()
            .map(tasks::brief)
            .collect();
        let state = request
            .status
            .filter(|state| *state != TaskState::Unspecified);
        all.retain(|task| {
            state
                .as_ref()
                .is_none_or(|state| task.status.state == *state)
                && task.status.timestamp >= request.status_timestamp_after
        });
        let start = match request.page_token.filter(|token| !token.is_empty()) {
            Some(token) => all
                .iter()
                .position(|task| task.id == token)
                .ok_or_else(|| A2AError::invalid_params("`pageToken` is not valid; start again"))?,
            None => 0,
        };
        let mut page: Vec<Task> = all.iter().skip(start).take(size).cloned().collect();
        for task in page
            .iter_mut()
            .filter(|_| request.include_artifacts == Some(true))
        {
            *task = self.task(&self.find(&caller, &task.id).await?);
        }
        let next_page_token = all
            .get(start + size)
            .map(|task| task.id.clone())
            .unwrap_or_default();
        Ok(ListTasksResponse {
            tasks: page,
            next_page_token,
            page_size: size as i32,
            total_size: all.len() as i32,
        })
    }

    async fn cancel_task(
        &self,
        params: &ServiceParams,
        request: CancelTaskRequest,
    ) -> Answer<Task> {
        let task = self.task(&self.find(&self.caller(params), &request.id).await?);
        let too_late = || A2AError::task_not_cancelable(&task.id);
        if task.status.state.is_terminal() {
            return Err(too_late());
        }

        // The store reaches whichever server or worker has the run.
        let report = self
            .0
            .server
            .store
            .cancel(&task.id)
            .await
            .map_err(unavailable)?;
        let task = self.ended(&task, &report);
        match task.status.state {
            TaskState::Canceled => Ok(task),
            _ => Err(too_late()),
        }
    }

    async fn subscribe_to_task(
        &self,
        params: &ServiceParams,
        request: SubscribeToTaskRequest,
    ) -> Answer<Events> {
        let caller = self.caller(params);
        let task = self.task(&self.find(&caller, &request.id).await?);
        if task.status.state.is_terminal() {
            return Err(A2AError::unsupported_operation(
                "the task has ended; get it instead",
            ));
        }
        let source = match self.0.job(&request.id) {
            _ if task.status.state == TaskState::InputRequired => Source::Nothing,
            Some(job) => Source::Job(job),
            None => Source::Store,
        };
        Ok(Followed::new(self, caller, task, source).into_events())
    }

    async fn create_push_config(
        &self,
        _: &ServiceParams,
        _: TaskPushNotificationConfig,
    ) -> Answer<TaskPushNotificationConfig> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_push_config(
        &self,
        _: &ServiceParams,
        _: GetTaskPushNotificationConfigRequest,
    ) -> Answer<TaskPushNotificationConfig> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn list_push_configs(
        &self,
        _: &ServiceParams,
        _: ListTaskPushNotificationConfigsRequest,
    ) -> Answer<ListTaskPushNotificationConfigsResponse> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn delete_push_config(
        &self,
        _: &ServiceParams,
        _: DeleteTaskPushNotificationConfigRequest,
    ) -> Answer<()> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_extended_agent_card(
        &self,
        _: &ServiceParams,
        _: GetExtendedAgentCardRequest,
    ) -> Answer<AgentCard> {
        Err(A2AError::unsupported_operation("there is no extended card"))
    }
}
