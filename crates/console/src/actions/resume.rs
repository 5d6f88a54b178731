//! Resuming a run, with higher caps.

use axum::extract::State;
use handoff_runtime::internal::console::DrivenBy;
use handoff_runtime::{Caps, RunStatus, Scope, Stop, StopKind};
use handoff_store::StoredRun;
use handoff_store::console::Operation;
use serde::Deserialize;
use serde_json::json;

use super::back::Back;
use super::{Done, carry_out, resume_of};
use crate::drives::Driven;
use crate::http::{Answer, Fields, Rejection, RunId, Shared, Visitor};
use crate::typed::{self, TypedCaps};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resumption {
    cost: Option<String>,
    tokens: Option<String>,
    calls: Option<String>,
    time: Option<String>,
    /// The operator knows that the run was cancelled.
    undo_cancel: Option<String>,
    on_change: Option<String>,
    #[serde(default)]
    back: Back,
}

pub(crate) async fn resume(
    State(service): Shared,
    visitor: Visitor,
    RunId(id): RunId,
    Fields(form): Fields<Resumption>,
) -> Answer {
    // A service leaves a cancel standing, even one that comes after the run has been read here.
    let driven_by = match typed::read("undo_cancel", form.undo_cancel.as_deref(), str::parse)? {
        Some(true) => DrivenBy::Caller,
        _ => DrivenBy::Service,
    };
    let typed = TypedCaps {
        cost: form.cost,
        tokens: form.tokens,
        calls: form.calls,
        time: form.time,
    };
    let caps = typed.read()?;
    let mut resume = resume_of(&id, driven_by).raise_caps(caps);
    if let Some(how) = typed::read("on_change", form.on_change.as_deref(), typed::word)? {
        resume = resume.on_change(how);
    }
    let run = service.store.run(&id, None).await?;
    if let Some(stop) = run.report().and_then(|report| report.stop()) {
        check_is_enough(caps, stop)?;
    }

    let mut detail = Vec::new();
    if caps != Caps::new() {
        detail.push(format!("with its cap raised to {caps}"));
    }
    detail.extend(form.on_change.map(|how| format!("with on_change: {how}")));
    let detail = detail.join(", ");
    let operation = Operation::new(visitor.name(), "resume", Some(&id), &detail);
    carry_out(service, &visitor, operation, async move |service| {
        check_can_resume(&run, driven_by)?;
        let team = service.team.for_run(&run).await?;
        let resumed = team.runtime.resume(resume);
        if service.drives.start(resumed, team).await? == Driven::Elsewhere {
            return Err(Rejection::conflict(
                "someone else has resumed the run first, so nothing was changed",
            ));
        }
        Ok(Done {
            page: form.back.page(run.summary(), Some("resumed")),
            data: json!({"run_id": id}),
        })
    })
    .await
}

fn check_can_resume(run: &StoredRun, driven_by: DrivenBy) -> Result<(), Rejection> {
    let is_cancelled = run.summary().stop_kind() == Some(StopKind::Cancelled);
    let message = match run.summary().status() {
        status @ (RunStatus::Completed | RunStatus::Running | RunStatus::Queued) => {
            format!("the run is {status}, so there is nothing to resume")
        }
        RunStatus::Paused if run.pending().next().is_some() => "the run still awaits a person; decide that first".into(),
        _ if is_cancelled && driven_by != DrivenBy::Caller => {
            "the run has been cancelled; to go on all the same, resume it from its page, or set `undo_cancel`".into()
        }
        _ => return Ok(()),
    };
    Err(Rejection::conflict(message))
}

/// Refuses a raise after which the run's own cap would stop it again at once.
fn check_is_enough(caps: Caps, stop: &Stop) -> Result<(), Rejection> {
    let Some(shortfall) = stop.shortfall().filter(|_| *stop.scope() == Scope::Run) else {
        return Ok(());
    };
    let [spent, needed] = [shortfall.spent(), shortfall.needed()];
    let least = match stop.kind() {
        StopKind::Cost => lacking(caps.cost_cap(), spent.cost() + needed.cost()),
        StopKind::Tokens => lacking(
            caps.token_cap(),
            spent.tokens().saturating_add(needed.tokens()),
        ),
        StopKind::Calls => lacking(
            caps.call_cap(),
            spent.calls().saturating_add(needed.calls()),
        ),
        _ => lacking(
            caps.time_cap().map(|time| time.as_secs()),
            spent.time().as_secs() + 1,
        ),
    };
    match least {
        Some(least) => Err(Rejection::bad_input(format!(
            "that cap would stop the run again; its next call alone needs one of {least}"
        ))),
        None => Ok(()),
    }
}

/// The least cap, if one is given that is below it.
fn lacking<T: PartialOrd + ToString>(given: Option<T>, least: T) -> Option<String> {
    (given? < least).then(|| least.to_string())
}
