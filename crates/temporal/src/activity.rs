//! The one activity: it resumes a run with the ordinary executor, and beats while that goes on.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::internal::temporal::{Backend, DrivenBy, close_out, resumed_by};
use handoff_runtime::{Resume, RunStatus, Runtime, StopKind, StoreError, StoreErrorKind};
use handoff_store::Store;
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::workflow::Order;

/// How often the SDK is told that the run is alive. It passes on to Temporal only what the heartbeat timeout needs.
const BEAT: Duration = Duration::from_secs(1);

/// Deployments with different stores may share a task queue, so a run that one worker cannot find is offered this often.
const TRIES_TO_FIND: u32 = 10;
const FIND_AGAIN_AFTER: Duration = Duration::from_millis(200);

pub(crate) struct Driver {
    pub runtime: Runtime,
    pub store: Store,
}

// A failure's words go into Temporal's history, so they are always the same few.

fn again(why: &'static str) -> ActivityError {
    ApplicationFailure::new(why).into()
}

fn never_again(why: &'static str) -> ActivityError {
    ApplicationFailure::non_retryable(why).into()
}

fn failure_of(error: &StoreError, attempt: u32) -> ActivityError {
    const NOT_FOUND: &str =
        "the worker's store has no such run; give workers and submitters the same store";

    tracing::warn!(target: TARGET, "{error}");
    match error.kind() {
        StoreErrorKind::NotFound if attempt < TRIES_TO_FIND => {
            ApplicationFailure::builder(NOT_FOUND)
                .next_retry_delay(FIND_AGAIN_AFTER)
                .build()
                .into()
        }
        StoreErrorKind::NotFound => never_again(NOT_FOUND),
        StoreErrorKind::Unavailable | StoreErrorKind::Busy => again("the store could not be used"),
        _ => never_again("the worker cannot read the run's record; see the worker's log"),
    }
}

#[activities]
impl Driver {
    #[activity]
    pub(crate) async fn drive(
        self: Arc<Self>,
        context: ActivityContext,
        order: Order,
    ) -> Result<String, ActivityError> {
        let beating = async {
            while context.record_heartbeat(()).await.is_ok() {
                tokio::time::sleep(BEAT).await;
            }
        };
        // A cancel may also mean that this worker is stopping, or was given up for dead. So the run is only dropped,
        // which cuts its calls off, and whoever cancelled it writes its ending.
        tokio::select! {
            status = self.resume(order) => match status {
                Ok(status) => Ok(status.as_str().into()),
                Err(error) => Err(failure_of(&error, context.info().attempt)),
            },
            () = context.cancelled() => Err(again("the worker let go of the run")),
            () = beating => Err(again("the worker could not beat")),
        }
    }
}

impl Driver {
    /// Gives the status with which the run ends.
    async fn resume(&self, order: Order) -> Result<RunStatus, StoreError> {
        let Order {
            run,
            started,
            traceparent,
        } = order;
        if let Some(started) = started {
            handoff_store::check_has_run(&self.store, &run, started).await?;
        }

        // An earlier try may have ended it. Only a submitter queues it again.
        let status = self.store.state(run.clone()).await?;
        if status.has_ended() && status != RunStatus::Paused {
            return Ok(status);
        }

        let mut resume = resumed_by(Resume::new(&run), DrivenBy::Service);
        if let Some(traceparent) = &traceparent {
            resume = resume.traceparent(traceparent);
        }
        let Err(error) = self.runtime.resume(resume).await else {
            return Ok(RunStatus::Completed);
        };
        if error.kind() == StopKind::Store
            && error.stop().retryable()
            && let Some(cause) = error
                .source()
                .and_then(|cause| cause.downcast_ref::<StoreError>())
        {
            return Err(cause.clone());
        }

        // A refusal leaves the record as it was, and the submitter is waiting on that.
        if !self.store.state(run.clone()).await?.has_ended() {
            close_out(&self.store, &run, error.stop().clone()).await?;
        }
        Ok(error.report().status().into())
    }
}
