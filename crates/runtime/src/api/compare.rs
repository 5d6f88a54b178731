//! One stored run taken through another topology, for as long as it keeps to its record.

use std::sync::Arc;

use tracing::Span;

use super::change::version_of;
use super::request::Request;
use super::runtime::Runtime;
use super::start::{Pass, Start};
use crate::base::Name;
use crate::base::amount::Caps;
use crate::base::canceller::Canceller;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::budget::Pool;
use crate::budget::limits::Limits;
use crate::effects::{Comparison, InputSize, Mode, Original, StoredRun};
use crate::journal::Intent;
use crate::observe::{self, Telemetry};
use crate::report::Tally;

/// How a run went, or would go.
#[derive(Debug, Clone, Default)]
pub struct Route {
    /// The agents that have control, guardrails aside.
    pub path: Vec<Name>,
    /// The one that was given for the first visit which the other route lacks.
    pub reason: Option<Arc<str>>,
    /// One that the topology brings about, and no budget, provider or person.
    pub stop: Option<StopKind>,
}

/// What a comparison says of one run.
#[derive(Debug, Clone)]
pub enum Verdict {
    /// It goes the same way.
    Same,
    /// It goes another way.
    Moved,
    /// It has left its record before any other visit, as for a tool that would have to run.
    Undecided(Stop),
    /// A call that had to be made was refused by the cap, or failed.
    Failed(Stop),
}

/// One run that has been compared.
#[derive(Debug, Clone)]
pub struct Compared {
    /// Whether it moves.
    pub verdict: Verdict,
    /// As it is on record.
    pub before: Route,
    /// As far as it was followed.
    pub after: Route,
    /// Of the calls whose requests have changed.
    pub input_before: InputSize,
    /// The same calls', as they would be now.
    pub input_after: InputSize,
    /// What was spent to find out.
    pub usage: Usage,
}

/// Takes a run of the runtime's store through its topology. What must be asked anew draws on `pool` alone.
pub async fn compare_run(runtime: &Runtime, run_id: &str, pool: &Pool) -> Result<Compared, Stop> {
    let plan = &runtime.plan;
    let Some(storage) = &plan.storage else {
        return Err(Stop::new(
            StopKind::Invalid,
            "the runtime has no store to find the run in; give it one",
        ));
    };
    let mut request = Request::default();
    let submission = &mut request.submission;
    let stored = StoredRun::open(
        storage,
        run_id,
        submission,
        Intent::Compare,
        Canceller::default(),
    )
    .await?;

    let version = version_of(&stored, storage).await?;
    let is_of_other_version = version.as_deref() != Some(plan.fingerprint());
    let has_completed = stored
        .last_ending()
        .is_some_and(|report| report.stop().is_none());
    let comparison = Arc::new(Comparison::new(Original {
        is_of_other_version,
        had_own_models: !submission.own_models.is_empty(),
        has_completed,
    }));
    let pass = Pass {
        id: run_id.into(),
        limits: Limits {
            caps: Caps::new(),
            pools: vec![pool.clone()],
            soft_landing: None,
            ..plan.limits_with(&submission.limits)
        },
        request,
        mode: Mode::Comparing,
        stored: Some(&stored),
        canceller: Canceller::default(),
        comparison: Some(comparison.clone()),
    };
    let telemetry = |facts: &_| Telemetry::new(observe::run_span(&Span::current(), facts), None);
    let Start {
        mut branch,
        beginning,
        ..
    } = Start::of(plan, pass, telemetry);
    let _guard = branch.effects.run_guard();
    let stop = branch.run(beginning).await.err();

    let found = comparison.found();
    let (before, after) = routes(&stored, &branch.tally, stop.as_ref());
    let stop_before = stored.last_ending().and_then(|report| report.stop());
    let has_ended = has_completed || before.stop.is_some();
    let is_same_stop = |then: &Stop, now: &Stop| {
        let is_same_cap = then.kind() == StopKind::Depth
            && now.kind() == StopKind::Depth
            && then.scope() == now.scope();
        then.message() == now.message() || (is_same_cap && !is_of_other_version)
    };
    let verdict = match stop {
        Some(stop) if !stop.waits() && after.stop.is_none() && !found.has_other_visit => {
            Verdict::Failed(stop)
        }
        // What was never recorded is no move.
        _ if !has_ended && is_within(&before.path, &after.path) && !found.has_other_choice => {
            Verdict::Same
        }
        _ if found.has_other_visit => Verdict::Moved,
        Some(stop)
            if stop.waits()
                && before.stop.is_some()
                && before.path == after.path
                && !found.has_other_choice =>
        {
            Verdict::Same
        }
        Some(stop) if stop.waits() => Verdict::Undecided(stop),
        // Which branch stopped first, and how far its siblings had got, is a matter of timing.
        Some(stop) if stop_before.is_some_and(|then| is_same_stop(then, &stop)) => Verdict::Same,
        _ if before.path == after.path && before.stop == after.stop => Verdict::Same,
        _ => Verdict::Moved,
    };
    Ok(Compared {
        verdict,
        before,
        after,
        input_before: found.input_before,
        input_after: found.input_after,
        usage: branch.tally.by_agent.values().copied().sum(),
    })
}

fn routes(stored: &StoredRun, tally: &Tally, stop: Option<&Stop>) -> (Route, Route) {
    let (path, reasons): (Vec<Name>, Vec<_>) = stored.route().into_iter().unzip();
    let shared = path
        .iter()
        .zip(&tally.path)
        .take_while(|(then, now)| then == now)
        .count();

    let new_reason = tally.path.get(shared).and_then(|agent| {
        let mut to_agent = tally.handoffs.iter().filter(|handoff| handoff.to == *agent);
        to_agent.next_back()?.reason.clone()
    });
    let before = Route {
        path,
        reason: reasons.into_iter().nth(shared).flatten(),
        stop: by_topology(stored.last_ending().and_then(|report| report.stop())),
    };
    let after = Route {
        path: tally.path.clone(),
        reason: new_reason,
        stop: by_topology(stop),
    };
    (before, after)
}

fn by_topology(stop: Option<&Stop>) -> Option<StopKind> {
    use StopKind::{Depth, Guard, Iterations, NoProgress, Tool, Topology};

    let kind = stop?.kind();
    matches!(
        kind,
        Depth | Guard | Iterations | NoProgress | Tool | Topology
    )
    .then_some(kind)
}

/// Whether `whole` has all of `part`, in order.
fn is_within(part: &[Name], whole: &[Name]) -> bool {
    let mut whole = whole.iter();
    part.iter().all(|agent| whole.any(|other| other == agent))
}
