//! Cancelling, resuming, forking and correcting a run.

use axum::extract::State;
use handoff_runtime::internal::console::{DrivenBy, resumed_by};
use handoff_runtime::{Caps, Correction, Fork, Resume, RunStatus, Scope, StopKind};
use handoff_store::StoredRun;
use serde::Deserialize;
use serde_json::json;

use super::{Deed, Done, carry_out, page_of};
use crate::http::{Answer, Fields, Rejection, RunId, Shared, Visitor, query_of};
use crate::typed;

pub(crate) async fn cancel(State(service): Shared, visitor: Visitor, RunId(id): RunId) -> Answer {
    service.store.run(&id, None).await?;
    let deed = Deed {
        action: "cancel",
        run: Some(&id.clone()),
        detail: String::new(),
    };
    carry_out(service, &visitor, deed, async move |service| {
        let report = service.store.cancel(&id).await?;
        if report.stop().is_none() {
            return Err(Rejection::conflict(
                "the run has completed, so there is nothing to cancel",
            ));
        }
        Ok(Done {
            page: page_of(&id) + "?done=cancelled",
            data: json!(report),
        })
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HigherCaps {
    cost: Option<String>,
    tokens: Option<String>,
    calls: Option<String>,
    time: Option<String>,
}

pub(crate) async fn resume(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(form): Fields<HigherCaps>,
) -> Answer {
    let caps =
        typed::caps([&form.cost, &form.tokens, &form.calls, &form.time].map(Option::as_deref))?;
    let run = service.store.run(&id, None).await?;
    check_can_resume(&run, caps)?;

    let deed = Deed {
        action: "resume",
        run: Some(&id.clone()),
        detail: if caps == Caps::new() {
            String::new()
        } else {
            format!("with its cap raised to {caps}")
        },
    };
    carry_out(service, &visitor, deed, async move |service| {
        let lent = service.team.for_run(&run).await?;
        let resumed = lent.runtime.resume(Resume::new(&id).raise_caps(caps));
        service.drives.start(resumed, lent).await?;
        Ok(Done {
            page: page_of(&id) + "?done=resumed",
            data: json!({"run_id": id}),
        })
    })
    .await
}

fn check_can_resume(run: &StoredRun, caps: Caps) -> Result<(), Rejection> {
    let status = run.summary().status();
    if matches!(
        status,
        RunStatus::Completed | RunStatus::Running | RunStatus::Queued
    ) {
        return Err(Rejection::conflict(format!(
            "the run is {status}, so there is nothing to resume"
        )));
    }

    let stop = run.report().and_then(|report| report.stop());
    let Some(stop) = stop.filter(|stop| *stop.scope() == Scope::Run) else {
        return Ok(());
    };
    let Some(old) = stop.shortfall().map(|shortfall| shortfall.cap()) else {
        return Ok(());
    };
    let is_no_higher = match stop.kind() {
        StopKind::Cost => caps.cost_cap().is_some_and(|new| new <= old.cost()),
        StopKind::Tokens => caps.token_cap().is_some_and(|new| new <= old.tokens()),
        StopKind::Calls => caps.call_cap().is_some_and(|new| new <= old.calls()),
        _ => caps.time_cap().is_some_and(|new| new <= old.time()),
    };
    if is_no_higher {
        return Err(Rejection::bad_input(
            "that is no more than the cap which stopped the run; give a higher one",
        ));
    }
    Ok(())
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
    let at: usize = typed::read("at", Some(&form.at), typed::whole_number)?.unwrap_or_default();
    let original = service.store.run(&id, None).await?;
    let fork_id = uuid::Uuid::now_v7().to_string();

    let deed = Deed {
        action: "fork",
        run: Some(&id.clone()),
        detail: format!("at visit {at}, as {fork_id}"),
    };
    carry_out(service, &visitor, deed, async move |service| {
        let lent = service.team.for_run(&original).await?;
        let fork = Fork::new(resumed_by(Resume::new(&id), DrivenBy::Service), at);
        service
            .drives
            .start(lent.runtime.fork(fork.run_id(&fork_id)), lent)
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
        correction = correction.of_choice_by(from);
    }
    if let Some(reason) = form.reason {
        correction = correction.because(reason);
    }

    let deed = Deed {
        action: "correct",
        run: Some(&id.clone()),
        detail: format!("to {}", form.to),
    };
    carry_out(service, &visitor, deed, async move |service| {
        let stored = service.store.correct(&id, correction).await?;
        Ok(Done {
            page: page_of(&id) + "?done=corrected",
            data: json!(stored),
        })
    })
    .await
}
