//! The one activity: it resumes a run with the ordinary executor, and beats while that goes on.

use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::internal::temporal::{Backend, close_out};
use handoff_runtime::{Resume, Runtime, StopKind, StoreErrorKind};
use handoff_store::Store;
use temporalio_macros::activities;
use temporalio_sdk::ApplicationFailure;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use crate::workflow::Order;

pub(crate) const BEAT: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    pub runtime: Runtime,
    pub store: Store,
}

/// Only this makes Temporal try again. Its words go into the history, so they are always the same few.
fn again(why: &'static str) -> ActivityError {
    ApplicationFailure::new(why).into()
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
            status = self.resume(order) => status,
            () = context.cancelled() => Err(again("the worker let go of the run")),
            () = beating => Err(again("the worker could not beat")),
        }
    }
}

impl Driver {
    async fn resume(&self, Order { run, traceparent }: Order) -> Result<String, ActivityError> {
        let unreachable = || again("the store could not be used");
        match self.store.state(run.clone()).await {
            // A retry whose first try did end the run. Only a submitter queues it again.
            Ok(state) if state.has_ended() && state.as_str() != "paused" => {
                return Ok(state.as_str().into());
            }
            Err(error) if error.kind() == StoreErrorKind::NotFound => {
                tracing::warn!(target: TARGET, "{error}, and that this worker has the submitter's store");
                return Err(again("the worker's store has no such run"));
            }
            _ => {}
        }
        let resume = traceparent
            .as_deref()
            .into_iter()
            .fold(Resume::new(&run), Resume::traceparent);
        let Err(error) = self.runtime.resume(resume).await else {
            return Ok("completed".into());
        };
        if error.kind() == StopKind::Store && error.stop().retryable() {
            tracing::warn!(target: TARGET, run, "{error}");
            return Err(unreachable());
        }
        // A refusal leaves the record as it was, and the submitter is waiting on that.
        if !self
            .store
            .state(run.clone())
            .await
            .map_err(|_| unreachable())?
            .has_ended()
        {
            match close_out(&self.store, &run, error.stop().clone()).await {
                Err(error)
                    if matches!(
                        error.kind(),
                        StoreErrorKind::Unavailable | StoreErrorKind::Busy
                    ) =>
                {
                    return Err(unreachable());
                }
                _ => {}
            }
        }
        Ok(error.report().status().as_str().into())
    }
}
