//! Approving, rejecting and answering what a run awaits, after which it goes on.

use std::sync::Arc;

use axum::extract::State;
use handoff_inspect::brief;
use handoff_runtime::internal::console::DrivenBy;
use handoff_runtime::{Decision, RunStatus};
use handoff_store::StoredRun;
use handoff_store::console::Operation;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::back::Back;
use super::{Done, carry_out, resume_of};
use crate::http::{Answer, Fields, Rejection, RunId, Shared, Visitor};
use crate::service::Service;

const MAX_REASON_BYTES: usize = 4000;

/// One form has both buttons, so a rejection comes with the other's fields too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reply {
    item: String,
    arguments: Option<String>,
    text: Option<String>,
    reason: Option<String>,
    #[serde(default)]
    back: Back,
}

/// What became of the run.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum AfterDecision {
    GoesOn,
    AwaitsMore,
    /// This console cannot drive it.
    AwaitsResume,
}

pub(crate) async fn approve(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(reply): Fields<Reply>,
) -> Answer {
    let run = service.store.run(&id, None).await?;
    let mut approval = Decision::approve(visitor.name());
    if let Some(text) = &reply.arguments {
        let arguments: Value = serde_json::from_str(text).map_err(|error| {
            Rejection::bad_input(format!(
                "the arguments are not JSON ({error}); mend them, and approve again"
            ))
        })?;
        let is_as_asked = run
            .pending()
            .any(|item| item.id() == reply.item && *item.arguments() == arguments);
        if !is_as_asked {
            approval = approval.with_arguments(arguments);
        }
    }
    decide(service, visitor, run, "approve", approval, reply).await
}

pub(crate) async fn reject(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(reply): Fields<Reply>,
) -> Answer {
    let run = service.store.run(&id, None).await?;
    let rejection = Decision::reject(visitor.name());
    decide(service, visitor, run, "reject", rejection, reply).await
}

pub(crate) async fn answer(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(reply): Fields<Reply>,
) -> Answer {
    let run = service.store.run(&id, None).await?;
    let Some(text) = &reply.text else {
        return Err(Rejection::bad_input(
            "the answer, `text`, is empty; give some, or reject the question",
        ));
    };
    let answer = Decision::answer(visitor.name(), text);
    decide(service, visitor, run, "answer", answer, reply).await
}

async fn decide(
    service: Arc<Service>,
    visitor: Visitor,
    run: StoredRun,
    action: &str,
    mut decision: Decision,
    reply: Reply,
) -> Answer {
    if let Some(reason) = reply.reason {
        if reason.len() > MAX_REASON_BYTES {
            let message = format!("the reason is too long; give at most {MAX_REASON_BYTES} bytes");
            return Err(Rejection::bad_input(message));
        }
        decision = decision.because(reason);
    }

    let id = run.summary().run_id().to_owned();
    let item = run.pending().find(|item| item.id() == reply.item);
    let name = item.map_or(String::new(), |item| format!("{}, ", item.name()));
    let edit = if decision.arguments().is_some() {
        ", with other arguments"
    } else {
        ""
    };
    let detail = format!("{name}item {}{edit}", brief(&reply.item, 100));
    let operation = Operation::new(visitor.name(), action, Some(&id), &detail);

    carry_out(service, &visitor, operation, async move |service| {
        service
            .store
            .decide(&id, Some(&reply.item), decision.clone())
            .await?;
        let after = go_on(&service, &id).await.unwrap_or_else(|rejection| {
            service.drives.note_refusal(&id, rejection.message, None);
            AfterDecision::AwaitsResume
        });
        Ok(Done {
            page: reply.back.page(run.summary(), json!(after).as_str()),
            data: json!({
                "run_id": id,
                "decision": decision,
                "run": after,
                "refusal": service.drives.refusal_of(&id).map(|refusal| refusal.message),
            }),
        })
    })
    .await
}

/// The run is read again after the decision. So of two people who decide its last two items, at least one resumes it.
async fn go_on(service: &Service, id: &str) -> Result<AfterDecision, Rejection> {
    let run = service.store.run(id, None).await?;
    if run.pending().next().is_some() {
        return Ok(AfterDecision::AwaitsMore);
    }
    if run.summary().status() == RunStatus::Completed {
        return Ok(AfterDecision::GoesOn);
    }

    let team = service.team.for_run(&run).await?;
    // As a service, so that it does not undo a cancel which comes in between.
    let resumed = team.runtime.resume(resume_of(id, DrivenBy::Service));
    service.drives.start(resumed, team).await?;
    Ok(AfterDecision::GoesOn)
}
