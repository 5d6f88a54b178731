//! All that an operator can change. Each action is put on record before it is carried out.

mod back;
mod chat;
mod decisions;
mod pools;
mod resume;
mod runs;

use std::sync::Arc;

use handoff_inspect::pages::segment;
use handoff_runtime::Resume;
use handoff_runtime::internal::console::{DrivenBy, keeping_caps, resumed_by};
use handoff_runtime::internal::shared::TARGET;
use handoff_store::console::{Operation, OperationOutcome, record_operation};
use serde_json::Value;

pub(crate) use self::chat::{CHAT_OWNER, chat};
pub(crate) use self::decisions::{answer, approve, reject};
pub(crate) use self::pools::{credit, credit_estimates, set_caps, unset_caps};
pub(crate) use self::resume::resume;
pub(crate) use self::runs::{cancel, correct, fork};
use crate::http::{Answer, Rejection, Visitor};
use crate::service::Service;

/// What an action came to.
struct Done {
    /// Where a browser goes next.
    page: String,
    data: Value,
}

fn page_of(run: &str) -> String {
    format!("/runs/{}", segment(run))
}

fn resume_of(run: &str, driven_by: DrivenBy) -> Resume {
    keeping_caps(resumed_by(Resume::new(run), driven_by))
}

/// The work has a task of its own, so that a browser which leaves cannot cut it in half.
async fn carry_out<Work>(
    service: Arc<Service>,
    visitor: &Visitor,
    mut operation: Operation,
    work: impl FnOnce(Arc<Service>) -> Work,
) -> Answer
where
    Work: Future<Output = Result<Done, Rejection>> + Send + 'static,
{
    if service.drives.draining.is_cancelled() {
        return Err(Rejection::unavailable(
            "the console is shutting down; try again when it is back",
        ));
    }
    let store = service.store.clone();
    let work = work(service.clone());

    let task = service.drives.tasks.spawn(async move {
        record_operation(&store, &operation).await?;
        let outcome = work.await;
        operation.outcome = match outcome {
            Ok(_) => OperationOutcome::Done,
            Err(_) => OperationOutcome::Refused,
        };
        if let Err(error) = record_operation(&store, &operation).await {
            tracing::warn!(target: TARGET, "the outcome of an operator's action is not on record: {error}");
        }
        outcome
    });
    let done = task.await.map_err(Rejection::internal)??;
    Ok(visitor.send_on(&done.page, done.data))
}
