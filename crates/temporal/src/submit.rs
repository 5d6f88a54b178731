//! Starting, awaiting and cancelling a run's workflow.

use std::error::Error;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_runtime::internal::temporal::{Dispatch, Dispatcher, Occasion, Ticket};
use temporalio_client::errors::WorkflowGetResultError;
use temporalio_client::tonic::Request;
use temporalio_client::{
    NamespacedClient, WorkflowExecutionStatus, WorkflowIdConflictPolicy, WorkflowStartOptions,
};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::taskqueue::v1::{PollerInfo, TaskQueue};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeTaskQueueRequest;
use tokio::time::sleep;

use crate::workflow::{HandoffRun, Order};
use crate::{Cluster, naming};

/// A workflow task takes a moment, so one that takes this long went to a worker that has died.
const TASK_TIMEOUT: Duration = Duration::from_secs(5);
/// A worker polls at least once a minute. Temporal lists it for five minutes more.
const POLLER_IS_GONE: Duration = Duration::from_secs(90);

pub(crate) struct Submitter(pub Cluster);

impl Dispatcher for Submitter {
    fn start(&self, dispatch: Dispatch) -> BoxFuture<'static, Result<Box<dyn Ticket>, String>> {
        let cluster = self.0.clone();
        async move {
            match start(cluster, dispatch).await {
                Ok(workflow) => Ok(Box::new(workflow) as Box<dyn Ticket>),
                Err(fault) => Err(format!(
                    "{fault}; check that it is up and has the namespace, then resume the run"
                )),
            }
        }
        .boxed()
    }
}

async fn start(cluster: Cluster, dispatch: Dispatch) -> Result<Workflow, String> {
    let Dispatch { run, occasion, .. } = &dispatch;

    // A paused run's workflow may wait on the queue of a topology that has changed since, so a resume replaces it.
    if *occasion != Occasion::First
        && let Some(task_queue) = naming::queue_of_unqualified(&cluster, run).await?
    {
        if *occasion == Occasion::Joined {
            let id = run.clone();
            return Ok(Workflow {
                cluster,
                id,
                task_queue,
            });
        }
        // It may have ended by itself just now.
        let _ = cluster
            .ask(cluster.workflow(run).terminate(Default::default()))
            .await;
    }
    let on_conflict = match occasion {
        Occasion::Again => WorkflowIdConflictPolicy::TerminateExisting,
        Occasion::First | Occasion::Joined => WorkflowIdConflictPolicy::UseExisting,
    };

    let id = naming::workflow_id(&cluster, run, dispatch.started);
    let task_queue = cluster.queue_of(&dispatch.fingerprint);
    let settings = WorkflowStartOptions::new(&task_queue, &id)
        .task_timeout(TASK_TIMEOUT)
        .id_conflict_policy(on_conflict)
        .build();
    let order = Order {
        run: dispatch.run,
        started: Some(dispatch.started),
        traceparent: dispatch.traceparent,
    };
    cluster
        .ask(
            cluster
                .client
                .start_workflow(HandoffRun::run, order, settings),
        )
        .await?;
    Ok(Workflow {
        cluster,
        id,
        task_queue,
    })
}

#[derive(Clone)]
struct Workflow {
    cluster: Cluster,
    id: String,
    task_queue: String,
}

impl Ticket for Workflow {
    fn ended(&self) -> BoxFuture<'static, Result<(), String>> {
        let workflow = self.cluster.workflow(&self.id);
        async move {
            let is_open = async || {
                let latest = workflow.describe(Default::default()).await;
                latest.is_ok_and(|latest| latest.status() == WorkflowExecutionStatus::Running)
            };
            loop {
                match workflow.get_result(Default::default()).await {
                    // Temporal is away, which the run outlasts.
                    Err(WorkflowGetResultError::Rpc(_)) => sleep(Duration::from_secs(1)).await,
                    Err(failure @ WorkflowGetResultError::Failed(_)) => {
                        return Err(format!(
                            "the workers gave the run up: {}",
                            innermost(&failure)
                        ));
                    }
                    // Another submitter has resumed the run, and so has replaced its workflow.
                    Err(WorkflowGetResultError::Terminated { .. }) if is_open().await => {}
                    _ => return Ok(()),
                }
            }
        }
        .boxed()
    }

    fn lack_of_workers(&self) -> BoxFuture<'static, Option<String>> {
        let Self {
            cluster,
            task_queue,
            ..
        } = self.clone();
        async move {
            let question = Request::new(DescribeTaskQueueRequest {
                namespace: cluster.client.namespace(),
                task_queue: Some(TaskQueue {
                    name: task_queue.clone(),
                    ..TaskQueue::default()
                }),
                // A worker whose slots are all taken still polls for these.
                task_queue_type: TaskQueueType::Workflow.into(),
                ..DescribeTaskQueueRequest::default()
            });
            let mut service = cluster.client.connection().workflow_service();
            let answer = cluster.ask(service.describe_task_queue(question)).await.ok()?;
            if answer.get_ref().pollers.iter().any(is_polling) {
                return None;
            }
            Some(format!(
                "no worker serves the task queue {task_queue}; start `handoff worker` with this same file"
            ))
        }
        .boxed()
    }

    fn cancel(&self) -> BoxFuture<'static, ()> {
        let Self { cluster, id, .. } = self.clone();
        // If this fails, the next worker to take the run finds it cancelled in the store.
        async move {
            _ = cluster
                .ask(cluster.workflow(&id).cancel(Default::default()))
                .await
        }
        .boxed()
    }
}

fn is_polling(poller: &PollerInfo) -> bool {
    let last_poll = poller
        .last_access_time
        .and_then(|time| SystemTime::try_from(time).ok());
    let silence = last_poll.and_then(|time| time.elapsed().ok());
    silence.is_none_or(|silence| silence < POLLER_IS_GONE)
}

/// The words of the last error in a chain of causes.
pub(crate) fn innermost(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
