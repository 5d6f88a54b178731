//! The A2A 1.0 front, over JSON-RPC. A task is a run, and a context is a session.

use std::sync::Arc;
use std::time::Duration;

use a2a::{
    A2AError, AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    ListTasksRequest, ListTasksResponse, Message, SendMessageRequest, SendMessageResponse,
    StreamResponse, SubscribeToTaskRequest, Task, TaskPushNotificationConfig, TaskState,
};
use a2a_server::{RequestHandler, ServiceParams};
use axum::Json;
use axum::extract::{OriginalUri, State};
use axum::http::HeaderMap;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use handoff_runtime::internal::server::is_dispatching;
use handoff_runtime::internal::shared::{TARGET, digest};
use handoff_runtime::{Report, Resume, RunStatus, StoreError, StoreErrorKind};
use handoff_store::{Filter, StoredRun};
use serde_json::{Value, json};

use crate::a2a_tasks as tasks;
use crate::failure::Failure;
use crate::team::{Caller, FRONT, Job, Team};

/// A list is taken from this many of a caller's latest tasks.
const MAX_LISTED: u32 = 10_000;
const POLL: Duration = Duration::from_millis(500);

type Answer<T> = Result<T, A2AError>;
type Events = BoxStream<'static, Answer<StreamResponse>>;

/// It describes the team by its entry alone, and needs no token, since it says which kind is needed.
pub(crate) async fn card(
    State(team): State<Arc<Team>>,
    OriginalUri(uri): OriginalUri,
    headers: HeaderMap,
) -> Json<Value> {
    let asked_at = || {
        let host = headers
            .get("host")
            .and_then(|host| host.to_str().ok())
            .unwrap_or("localhost");
        let scheme = if headers
            .get("x-forwarded-proto")
            .is_some_and(|scheme| scheme == "https")
        {
            "https"
        } else {
            "http"
        };
        let nest = uri
            .path()
            .trim_end_matches(a2a_server::WELL_KNOWN_AGENT_CARD_PATH);
        format!(
            "{scheme}://{host}{}",
            if nest.is_empty() { "/" } else { nest }
        )
    };
    let mut card = json!({
        "name": team.name(),
        "description": team.description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [{"url": team.server.public_url.clone().unwrap_or_else(asked_at), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true, "pushNotifications": false},
        "defaultInputModes": ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg", "image/gif", "image/webp"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": team.name(), "name": team.name(), "description": team.description, "tags": [team.name()]}],
    });
    if !team.server.tokens.is_empty() {
        card["securitySchemes"] =
            json!({"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}});
        card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
    }
    Json(card)
}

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
    async fn find(&self, caller: &Caller, id: &str) -> Answer<StoredRun> {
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

    fn task(&self, run: &StoredRun) -> Task {
        let (task, pending) = (
            tasks::brief(run.summary()),
            Vec::from_iter(run.pending().cloned()),
        );
        match run.report() {
            // It has been resumed, and the store has yet to hear of that.
            Some(_)
                if run.summary().status() == RunStatus::Paused
                    && self.0.job(&task.id).is_some() =>
            {
                tasks::working(&task.id, &task.context_id)
            }
            Some(report) => tasks::ended(task, report, &pending, self.0.server.callers_approve),
            None => task,
        }
    }

    fn ended(&self, task: &Task, report: Option<Report>) -> Task {
        let task = tasks::working(&task.id, &task.context_id);
        report.iter().fold(task, |task, report| {
            tasks::ended(
                task,
                report,
                report.pending(),
                self.0.server.callers_approve,
            )
        })
    }

    /// The task that a message starts or goes on with, and its run if that is under way.
    async fn take(
        &self,
        caller: &Caller,
        request: SendMessageRequest,
    ) -> Answer<(Task, Option<Job>)> {
        if request
            .configuration
            .is_some_and(|settings| settings.task_push_notification_config.is_some())
        {
            return Err(A2AError::push_notification_not_supported());
        }
        let (message, runtime) = (request.message, &self.0.server.runtime);
        let given = |id: &Option<String>| id.clone().filter(|id| !id.is_empty());
        let (run, context) = match given(&message.task_id) {
            Some(id) => match self
                .reply(caller, &id, given(&message.context_id), &message)
                .await?
            {
                task if task.status.state == TaskState::InputRequired => return Ok((task, None)),
                task => {
                    let resume = caller
                        .traceparent
                        .as_deref()
                        .into_iter()
                        .fold(Resume::new(&id), Resume::traceparent);
                    (runtime.resume(resume), task.context_id)
                }
            },
            None => {
                // A message that is sent again comes to the same task, and is paid for once.
                let said =
                    json!([message.message_id, message.context_id, message.parts]).to_string();
                let id = format!("task-{}", digest(&[&caller.name, self.0.name(), &said]));
                let context =
                    given(&message.context_id).unwrap_or_else(|| id.replacen("task", "context", 1));
                let request = caller
                    .own(tasks::request(&message)?, "a2a")
                    .session(&context);
                (
                    runtime.run(request.run_id(&if message.message_id.is_empty() {
                        a2a::new_task_id()
                    } else {
                        id
                    })),
                    context,
                )
            }
        };
        let mut job = self.0.launch(run).map_err(refused)?;
        drop(job.progress.wait_for(|progress| progress.has_started).await);
        Ok((tasks::working(&job.id, &context), Some(job)))
    }

    /// Records what a reply to a paused task decides. The task is working if that leaves nothing pending.
    async fn reply(
        &self,
        caller: &Caller,
        id: &str,
        context: Option<String>,
        message: &Message,
    ) -> Answer<Task> {
        let (server, mut run) = (&self.0.server, self.find(caller, id).await?);
        if context.is_some_and(|context| run.summary().session() != Some(&context)) {
            return Err(A2AError::invalid_params("the task is not in that context"));
        }
        if run.summary().status() != RunStatus::Paused {
            return Err(A2AError::unsupported_operation(
                "the task awaits no input; send the message with its context alone",
            ));
        }
        let is_asked = server.callers_approve && run.pending().next().is_some();
        if let Some((decision, item)) = tasks::decision(message, &caller.name).filter(|_| is_asked)
        {
            server
                .store
                .decide(id, item.as_deref(), decision)
                .await
                .map_err(|error| match error.kind() {
                    StoreErrorKind::Refused => A2AError::invalid_params("that item is not pending"),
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

    /// The task, and then its answer as it comes. One that another process drives is followed in the store.
    fn follow(&self, caller: Caller, task: Task, job: Option<Job>) -> Events {
        let first = stream::iter([Ok(StreamResponse::Task(task.clone()))]);
        if task.status.state == TaskState::InputRequired {
            return first.boxed();
        }
        let rest = stream::unfold(
            Some((self.clone(), caller, task, job, String::new())),
            |state| async {
                let (handler, caller, task, mut job, mut sent) = state?;
                let events = match &mut job {
                    Some(job) => match job.next(sent.len()).await {
                        Ok(more) => {
                            sent += &more;
                            vec![tasks::more(&task, &more, sent.len() > more.len())]
                        }
                        Err(report) => {
                            return Some((
                                tasks::closing(handler.ended(&task, report), &sent),
                                None,
                            ));
                        }
                    },
                    None => {
                        handler
                            .0
                            .draining
                            .run_until_cancelled(tokio::time::sleep(POLL))
                            .await?;
                        match handler.find(&caller, &task.id).await.ok()? {
                            run if run.report().is_some() => {
                                return Some((tasks::closing(handler.task(&run), ""), None));
                            }
                            _ => Vec::new(),
                        }
                    }
                };
                Some((events, Some((handler, caller, task, job, sent))))
            },
        );
        first.chain(rest.flat_map(stream::iter).map(Ok)).boxed()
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
        Ok(SendMessageResponse::Task(
            match self.take(&self.caller(params), request).await? {
                (task, Some(mut job)) if waits => self.ended(&task, job.report().await),
                (task, Some(job)) => self.ended(&task, job.progress.borrow().report.clone()),
                (task, None) => task,
            },
        ))
    }

    async fn send_streaming_message(
        &self,
        params: &ServiceParams,
        request: SendMessageRequest,
    ) -> Answer<Events> {
        let caller = self.caller(params);
        let (task, job) = self.take(&caller, request).await?;
        Ok(self.follow(caller, task, job))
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
        let (server, task) = (
            &self.0.server,
            self.task(&self.find(&self.caller(params), &request.id).await?),
        );
        let too_late = || A2AError::task_not_cancelable(&task.id);
        if task.status.state.is_terminal() {
            return Err(too_late());
        }
        let job = match self.0.job(&task.id) {
            // A cluster's run can be joined from any server.
            None if is_dispatching(&server.runtime) => Some(
                self.0
                    .launch(server.runtime.resume(&*task.id))
                    .map_err(refused)?,
            ),
            job => job,
        };
        let report = match job {
            Some(mut job) => {
                drop(job.progress.wait_for(|progress| progress.has_started).await);
                job.canceller.cancel();
                job.report().await
            }
            None => None,
        };
        let report = match report.filter(|report| report.pending().is_empty()) {
            Some(report) => report,
            None => server
                .store
                .cancel(&task.id)
                .await
                .map_err(|_| too_late())?,
        };
        Some(self.ended(&task, Some(report)))
            .filter(|task| task.status.state == TaskState::Canceled)
            .ok_or_else(too_late)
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
        Ok(self.follow(caller, task, self.0.job(&request.id)))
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
