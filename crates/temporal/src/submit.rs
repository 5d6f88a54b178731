//! Starting, awaiting and cancelling a run's workflow.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_runtime::internal::temporal::Dispatcher;
use temporalio_client::errors::WorkflowGetResultError;
use temporalio_client::{Client, WorkflowHandle, WorkflowIdConflictPolicy, WorkflowStartOptions};
use tokio::time::{sleep, timeout};

use crate::workflow::{HandoffRun, Order};
use crate::{Cluster, PATIENCE};

/// A workflow task takes a moment, so one that takes this long went to a worker that has died.
const TASK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Submitter(pub Cluster);

impl Cluster {
    fn workflow(&self, run: &str) -> WorkflowHandle<Client, HandoffRun> {
        self.client.get_workflow_handle(run)
    }

    async fn ask<T, E: std::fmt::Display>(
        &self,
        asking: impl Future<Output = Result<T, E>>,
    ) -> Result<(), String> {
        let answer = timeout(PATIENCE, asking)
            .await
            .map_err(|_| "no answer".to_owned());
        let fault = answer
            .and_then(|answer| answer.map_err(|error| error.to_string()))
            .err();
        fault.map_or(Ok(()), |fault| {
            Err(format!(
                "Temporal at {} did not take the run ({fault})",
                self.address
            ))
        })
    }
}

pub(crate) async fn wake(cluster: &Cluster, run: &str) -> Result<(), String> {
    cluster
        .ask(
            cluster
                .workflow(run)
                .signal(HandoffRun::wake, (), Default::default()),
        )
        .await
}

impl Dispatcher for Submitter {
    fn start(
        &self,
        run: &str,
        fingerprint: &str,
        traceparent: Option<String>,
        again: bool,
    ) -> BoxFuture<'static, Result<(), String>> {
        let (cluster, order) = (
            self.0.clone(),
            Order {
                run: run.into(),
                traceparent,
            },
        );
        let settings = WorkflowStartOptions::new(cluster.queue_of(fingerprint), run)
            .task_timeout(TASK_TIMEOUT);
        // A paused run's workflow may wait on the queue of a topology that has changed since.
        let conflict = if again {
            WorkflowIdConflictPolicy::TerminateExisting
        } else {
            WorkflowIdConflictPolicy::UseExisting
        };
        let settings = settings.id_conflict_policy(conflict).build();
        async move {
            let started = cluster
                .ask(
                    cluster
                        .client
                        .start_workflow(HandoffRun::run, order, settings),
                )
                .await;
            started.map_err(|fault| {
                format!("{fault}; check that it is up and has the namespace, then resume the run")
            })
        }
        .boxed()
    }

    fn ended(&self, run: &str) -> BoxFuture<'static, ()> {
        let workflow = self.0.workflow(run);
        async move {
            // Any other error is Temporal's being away, which the run outlasts.
            while let Err(WorkflowGetResultError::Rpc(_)) =
                workflow.get_result(Default::default()).await
            {
                sleep(Duration::from_secs(1)).await;
            }
        }
        .boxed()
    }

    fn cancel(&self, run: &str) -> BoxFuture<'static, ()> {
        let (cluster, workflow) = (self.0.clone(), self.0.workflow(run));
        // If this fails, so does ending the run in the store, which says why.
        async move { drop(cluster.ask(workflow.cancel(Default::default())).await) }.boxed()
    }
}
