//! All that an operator can see. A page's handler gathers JSON, which is the API's answer and its template's input.

mod budgets;
mod chart;
mod conversation;
mod inbox;
mod logs;
mod overview;
mod run;
mod runs;

use std::sync::Arc;

use handoff_runtime::{Decision, StoreError, StoreErrorKind};
use handoff_store::{StoredRun, timeline_of};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::budgets::{budgets, spend_as_csv};
pub(crate) use self::conversation::{session, try_it};
pub(crate) use self::inbox::inbox;
pub(crate) use self::logs::{activity, routing};
pub(crate) use self::overview::overview;
pub(crate) use self::run::{beside, run};
pub(crate) use self::runs::runs;
use crate::service::Service;

/// The query of a page that has nothing to choose but which page of its list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PageNumber {
    page: Option<String>,
}

/// Those of these runs that have not been pruned since they were listed.
async fn whole_runs(service: &Service, ids: &[Arc<str>]) -> Result<Vec<StoredRun>, StoreError> {
    let mut runs = Vec::new();
    for id in ids {
        match service.store.run(id, None).await {
            Ok(run) => runs.push(run),
            Err(error) if error.kind() == StoreErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(runs)
}

/// What a run awaits, and what has been decided since it paused. `pending.html` shows it.
fn awaited_by(service: &Service, run: &StoredRun) -> Value {
    let id = run.summary().run_id();
    let paused_for = run.report().map_or(&[][..], |report| report.pending());
    let decided = run
        .decisions()
        .filter(|(item, _)| paused_for.iter().any(|open| open.id() == item.id()));
    let decided = decided
        .map(|(item, decision)| json!({"name": item.name(), "decision": decision.to_string()}));

    let items = run.pending().map(|item| {
        let edit = Decision::approve("").with_arguments(item.arguments().clone());
        let mut asked = timeline_of(run)
            .approvals
            .iter()
            .filter(|asked| asked.item.id() == item.id());
        let mut json = json!(item);
        json["editable"] = asked
            .any(|asked| asked.check_arguments(&edit).is_ok())
            .into();
        json
    });

    let refusal = service.drives.refusal_of(id);
    let team = service.team.state();
    let why_not_here = team.runtime_for(Some(run.summary().topology())).err();
    json!({
        "items": Vec::from_iter(items),
        "decided": Vec::from_iter(decided),
        "why_not_here": why_not_here,
        "refusal": refusal.as_ref().map(|refusal| &refusal.message),
        "team_has_changed": refusal.as_ref().is_some_and(|refusal| refusal.is_of_change),
    })
}

fn time_of(millisecond: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(millisecond).ok()
}
