//! Which workflow is a run's.
//!
//! Two deployments in one namespace may each have a run `order-17`, so a workflow's id is the run's, `@`, and a
//! qualifier. Release 93af803 used the run's id alone, and its workflows may still be waiting.

use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use handoff_runtime::internal::shared::digest;
use temporalio_client::WorkflowExecutionStatus;
use temporalio_client::errors::WorkflowInteractionError;
use tokio::time::sleep;

use crate::Cluster;

const QUALIFIER_LENGTH: usize = 12;
/// Temporal's list of workflows lags a little behind their start, so it is asked this often.
const LOOKS: u32 = 4;
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The qualifier is made of what all submitters of one run know, and those of its namesakes do not share.
pub(crate) fn workflow_id(cluster: &Cluster, run: &str, started: SystemTime) -> String {
    let started = started
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let qualifier = digest(&[&cluster.task_queue, &started.as_nanos().to_string()]);
    format!("{run}@{}", &qualifier[..QUALIFIER_LENGTH])
}

/// The task queue of this deployment's open workflow that has the run's id alone, if there is one.
pub(crate) async fn queue_of_unqualified(
    cluster: &Cluster,
    run: &str,
) -> Result<Option<String>, String> {
    let describing = async {
        match cluster.workflow(run).describe(Default::default()).await {
            Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
            described => described.map(Some),
        }
    };
    let Some(workflow) = cluster.ask(describing).await? else {
        return Ok(None);
    };
    let is_open = workflow.status() == WorkflowExecutionStatus::Running;
    let queue = workflow.task_queue();
    Ok((is_open && cluster.has_queue(queue)).then(|| queue.into()))
}

/// The ids of the open workflows of a run that is known by its id alone. Those of other task queues count only if
/// this one has none.
pub(crate) async fn open_workflows(cluster: &Cluster, run: &str) -> Result<Vec<String>, String> {
    // Only characters that mean nothing in a query go into it. The rest of the id is compared here.
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_.:/".contains(*c);
    let plain: String = run.chars().take_while(is_plain).collect();
    let mut query = "WorkflowType = 'HandoffRun' AND ExecutionStatus = 'Running'".to_owned();
    if !plain.is_empty() {
        query += &format!(" AND WorkflowId STARTS_WITH '{plain}'");
    }

    for _ in 0..LOOKS {
        let listing = cluster.client.list_workflows(&query, Default::default());
        let mut found: Vec<_> = cluster.ask(listing.try_collect()).await?;
        found.retain(|workflow| is_of_run(workflow.id(), run));
        if found
            .iter()
            .any(|workflow| cluster.has_queue(workflow.task_queue()))
        {
            found.retain(|workflow| cluster.has_queue(workflow.task_queue()));
        }
        if !found.is_empty() {
            return Ok(found.iter().map(|workflow| workflow.id().into()).collect());
        }
        sleep(LOOK_AGAIN_AFTER).await;
    }
    Err(format!(
        "Temporal at {} has no open workflow for run `{run}`",
        cluster.address
    ))
}

fn is_of_run(workflow_id: &str, run: &str) -> bool {
    match workflow_id.strip_prefix(run) {
        Some(rest) => {
            rest.is_empty() || (rest.starts_with('@') && rest.len() == 1 + QUALIFIER_LENGTH)
        }
        None => false,
    }
}
