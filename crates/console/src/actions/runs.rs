//! Cancelling, forking and correcting a run.

use axum::extract::State;
use handoff_runtime::internal::console::DrivenBy;
use handoff_runtime::{Correction, Fork};
use handoff_store::console::Operation;
use serde::Deserialize;
use serde_json::json;

use super::back::Back;
use super::{Done, carry_out, page_of, resume_of};
use crate::http::{Answer, Fields, Rejection, RunId, Shared, Visitor, query_of};
use crate::typed;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cancellation {
    #[serde(default)]
    back: Back,
}

pub(crate) async fn cancel(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(form): Fields<Cancellation>,
) -> Answer {
    let run = service.store.run(&id, None).await?;
    let operation = Operation::new(visitor.name(), "cancel", Some(&id), "");
    carry_out(service, &visitor, operation, async move |service| {
        let report = service.store.cancel(&id).await?;
        if report.stop().is_none() {
            return Err(Rejection::conflict(
                "the run has completed, so there is nothing to cancel",
            ));
        }
        Ok(Done {
            page: form.back.page(run.summary(), Some("cancelled")),
            data: json!(report),
        })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ForkAt {
    at: String,
}

pub(crate) async fn fork(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(form): Fields<ForkAt>,
) -> Answer {
    let at: usize = typed::given("at", &form.at, typed::whole_number)?;
    let original = service.store.run(&id, None).await?;
    let fork_id = uuid::Uuid::now_v7().to_string();

    let detail = format!("at visit {at}, as {fork_id}");
    let operation = Operation::new(visitor.name(), "fork", Some(&id), &detail);
    carry_out(service, &visitor, operation, async move |service| {
        let team = service.team.for_run(&original).await?;
        let fork = Fork::new(resume_of(&id, DrivenBy::Service), at);
        service
            .drives
            .start(team.runtime.fork(fork.run_id(&fork_id)), team)
            .await?;
        Ok(Done {
            page: format!(
                "{}/beside{}",
                page_of(&id),
                query_of([("other", Some(&*fork_id))])
            ),
            data: json!({"run_id": fork_id}),
        })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RightRoute {
    to: String,
    from: Option<String>,
    reason: Option<String>,
}

pub(crate) async fn correct(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(form): Fields<RightRoute>,
) -> Answer {
    service.store.run(&id, None).await?;
    let mut correction = Correction::new(&form.to, visitor.name());
    if let Some(from) = form.from {
        correction = correction.with_from(from);
    }
    if let Some(reason) = form.reason {
        correction = correction.because(reason);
    }

    let detail = format!("to {}", form.to);
    let operation = Operation::new(visitor.name(), "correct", Some(&id), &detail);
    carry_out(service, &visitor, operation, async move |service| {
        let stored = service.store.correct(&id, correction).await?;
        Ok(Done {
            page: page_of(&id) + "?done=corrected",
            data: json!(stored),
        })
    })
    .await
}
