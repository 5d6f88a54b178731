//! One drive of a run: from its request, through the record of earlier drives, to its report.
//!
//! A run with no store has one drive. A stored run has another for each resume.

use tokio::time::Instant;

use super::dispatch::dispatch;
use super::ending::{Ending, RunStart};
use super::launch::Launch;
use super::replay::replay;
use crate::base::stop::{Scope, Stop};
use crate::conversation::Conversation;
use crate::effects::{Effects, Mode, RunSetup, StoredRun, account_of};
use crate::flow::{Beginning, Branch, run_sub_call};
use crate::journal::{Intent, Submission};
use crate::observe::{self, Telemetry};
use crate::plan::Plan;
use crate::report::event::Event;
use crate::report::{Report, RunError};
use crate::team::context::RunFacts;
use crate::team::topology::NextTurn;
use crate::team::vars::with_defaults;

/// Takes a run as far as it will go, and gives its ending.
///
/// Whatever is large and not needed during a model call is boxed, since every waiting run holds this future.
pub(super) async fn drive(mut launch: Box<Launch>) -> Result<Report, RunError> {
    if let (Some(dispatcher), Some(storage)) = (launch.dispatcher.clone(), &launch.plan.storage) {
        let store = storage.backend.clone();
        return Box::pin(dispatch(*launch, &*dispatcher, &*store)).await;
    }

    let started = Instant::now();
    let (stored, refusal) = match Box::pin(admit(&mut launch)).await {
        Readiness::Over(report) => return report.into_ending(),
        Readiness::Ready(stored) => (stored, None),
        Readiness::Refused(stored, stop) => (stored, Some(stop)),
    };

    // A refused run gets its branch too, since that gives it a span, events and a report.
    let plan = launch.plan.clone();
    let beginning = beginning_of(&plan, &launch.request.submission);
    let (mut branch, pool_refusal) = first_branch(&plan, launch, beginning, stored.as_ref());
    let _guard = branch.effects.run_guard();
    let start = RunStart::of(&branch, beginning, started);
    branch.effects.telemetry.emit(|| Event::Started {
        run_id: branch.effects.facts().id.clone(),
        trace_id: start.trace_id.clone(),
    });

    let ending = match (refusal.or(pool_refusal), &stored) {
        (Some(stop), _) => Ending::Refused(stop),
        (None, None) => Ending::Driven(branch.run(beginning).await),
        (None, Some(stored)) if branch.effects.mode() == Mode::Replaying => {
            Ending::Replayed(Box::pin(replay(&mut branch, beginning, stored)).await)
        }
        (None, Some(stored)) => match Box::pin(check(&branch, beginning, stored)).await {
            Ok(()) => Ending::Driven(branch.run(beginning).await),
            Err(stop) => Ending::Refused(stop),
        },
    };
    Box::pin(ending.report(branch, start, stored.as_ref())).await
}

/// Whether a run may begin, with its record if it has one.
enum Readiness {
    Ready(Option<StoredRun>),
    Refused(Option<StoredRun>, Stop),
    /// An earlier drive has ended it for good.
    Over(Report),
}

/// Checks the request and opens the run. A new request is checked before it is stored, and a stored one once it is read.
async fn admit(launch: &mut Launch) -> Readiness {
    if let Err(stop) = launch.bind_models() {
        return Readiness::Refused(None, stop);
    }
    if launch.intent == Intent::Run {
        if let Err(stop) = launch
            .check_has_models()
            .and_then(|()| launch.check_request())
        {
            return Readiness::Refused(None, stop);
        }
        if launch.plan.storage.is_none() {
            return Readiness::Ready(None);
        }
    }

    let stored = match launch.open().await {
        Ok(stored) => stored,
        Err(stop) => return Readiness::Refused(None, stop),
    };
    if launch.intent != Intent::Replay
        && let Some(report) = stored.final_ending()
    {
        stored.release().await;
        return Readiness::Over(report.clone());
    }

    let checked = match launch.intent {
        Intent::Resume => launch
            .check_has_models()
            .and_then(|()| launch.check_request()),
        // It may have turned out to be a stored run's request, sent again.
        Intent::Run => launch.check_has_models(),
        Intent::Replay | Intent::Join => Ok(()),
    };
    match checked {
        Ok(()) => Readiness::Ready(Some(stored)),
        Err(stop) => Readiness::Refused(Some(stored), stop),
    }
}

/// The agent that the request names, or else the one that was active in the last turn, or else the entry.
fn beginning_of(plan: &Plan, request: &Submission) -> Beginning {
    let graph = plan.graph();
    let find = |name: Option<&str>| graph.find(name?);

    let active = match plan.topology.next_turn() {
        NextTurn::Active => find(request.history.active_agent.as_deref()),
        NextTurn::Entry => None,
    };
    let named = find(request.start_at.as_deref());
    let node = named.or(active).unwrap_or(graph.entry());
    Beginning {
        node,
        was_handed_to: active == Some(node),
        keeps_payload: !request.is_of_first_release,
    }
}

/// The branch that the run starts on, and the stop of a pool that will not take the request, if there is one.
fn first_branch<'p>(
    plan: &'p Plan,
    launch: Box<Launch>,
    beginning: Beginning,
    stored: Option<&StoredRun>,
) -> (Branch<'p>, Option<Stop>) {
    let parent_span = launch.parent_span();
    let mode = match launch.intent {
        Intent::Replay => Mode::Replaying,
        _ if launch.request.is_probe => Mode::Probing,
        _ => Mode::Live,
    };
    let request = launch.request.submission;

    let limits = plan.limits_with(&request.limits);
    let mut deps = plan.deps.clone();
    deps.extend(launch.request.deps);
    let facts = RunFacts {
        id: launch.id,
        topology: plan.topology.clone(),
        vars: with_defaults(plan.topology.vars(), request.vars),
        deps,
        owner: request.owner,
        session: request.session,
        labels: request.labels,
        is_of_first_release: request.is_of_first_release,
        account: account_of(Scope::Run, &limits),
    };

    // A resume goes on in the trace of the first drive, unless its request names another.
    let span = observe::run_span(&parent_span, &facts);
    let first_trace = match mode {
        Mode::Replaying => None,
        _ => stored.and_then(StoredRun::traceparent),
    };
    if let Some(traceparent) = launch.request.traceparent.as_deref().or(first_trace) {
        observe::continue_trace(&span, traceparent);
    }

    let (pools, refusal) = match limits.pool_accounts(facts.owner.as_ref()) {
        Ok(pools) => (pools, None),
        Err(stop) => (Vec::new(), Some(stop)),
    };

    let is_session = facts.session.is_some();
    let state = plan.topology.state().at_start(&request.history.state);
    let conversation = Conversation::new(request.history.entries, request.parts, state, is_session);
    let effects = Effects::of_run(RunSetup {
        plan: launch.plan,
        facts,
        start: beginning.node,
        mode,
        limits,
        pools,
        stored,
        canceller: launch.cancel,
        meters: request.history.meters,
        telemetry: Telemetry::new(span, launch.events),
        run_sub_call,
    });
    (
        Branch::first(plan, effects, conversation, request.depth),
        refusal,
    )
}

/// Runs over the record alone. That finds any change, and puts all spend back on the books, before more is spent.
async fn check(branch: &Branch<'_>, beginning: Beginning, stored: &StoredRun) -> Result<(), Stop> {
    if stored.has_record() {
        // How the pass ends is of no account: as a rule, it stops where the record does.
        let _ = branch.for_checking().run(beginning).await;
        branch.effects.end_check();
        stored.check_matches()?;
    }
    branch.effects.read_pools().await
}
