//! A run as a workflow. Its history holds the run's id and start, a trace's id and a status, and never a word of what was said.
//!
//! Workflows of a released version may be waiting, so the order of the commands here must not change.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult};

use crate::activity::Driver;

/// After this long with no heartbeat, a worker counts as dead.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);
/// Retries begin after a second, and double up to this.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RUN: Duration = Duration::from_hours(30 * 24);
/// A paused run is looked at again after this, and ever more rarely, in case it has been ended outside the cluster.
const FIRST_WAIT: Duration = Duration::from_hours(1);
const LONGEST_WAIT: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub run: String,
    /// It tells the run from one of the same id in another store. Release 93af803 did not send it.
    pub started: Option<SystemTime>,
    pub traceparent: Option<String>,
}

#[workflow]
#[derive(Default)]
pub(crate) struct HandoffRun {
    wakes: u32,
}

#[workflow_methods]
impl HandoffRun {
    #[run]
    pub(crate) async fn run(
        context: &mut WorkflowContext<Self>,
        order: Order,
    ) -> WorkflowResult<String> {
        let mut wait = FIRST_WAIT;
        loop {
            let seen = context.state(|run| run.wakes);
            let retries = RetryPolicy::builder()
                .maximum_interval(LONGEST_BACKOFF)
                .build();
            let settings = ActivityOptions::with_start_to_close_timeout(LONGEST_RUN)
                .heartbeat_timeout(HEARTBEAT_TIMEOUT);
            let status = context
                .execute_activity(
                    Driver::drive,
                    order.clone(),
                    settings.retry_policy(retries).build(),
                )
                .await?;
            if context.state(|run| run.wakes) != seen {
                continue;
            }
            if status != "paused" {
                return Ok(status);
            }
            temporalio_sdk::workflows::select! {
                woken = context.wait_condition(move |run: &Self| run.wakes != seen) => woken?,
                _ = context.timer(wait) => wait = LONGEST_WAIT.min(2 * wait),
            }
        }
    }

    #[signal]
    pub(crate) fn wake(&mut self, _: &mut SyncWorkflowContext<Self>, _input: ()) {
        self.wakes += 1;
    }
}
