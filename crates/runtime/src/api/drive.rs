//! One drive of a run: from its request, through the record of earlier drives, to its report.
//!
//! A run with no store has one drive. A stored run has another for each resume.

use tokio::time::Instant;

use super::change::meet_change;
use super::dispatch::dispatch;
use super::ending::{Ending, RunStart};
use super::launch::Launch;
use super::replay::replay;
use super::start::Start;
use crate::base::stop::Stop;
use crate::effects::{Mode, StoredRun};
use crate::flow::{Beginning, Branch};
use crate::journal::Intent;
use crate::report::event::Event;
use crate::report::{Report, RunError};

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
    let intent = launch.intent;
    let Start {
        mut branch,
        beginning,
        pool_refusal,
    } = Start::of_drive(&plan, *launch, stored.as_ref());
    let _guard = branch.effects.run_guard();
    let start = RunStart::of(&branch, beginning, started);
    branch.effects.telemetry.emit(|| Event::Started {
        run_id: branch.effects.facts().id.clone(),
        trace_id: start.trace_id.clone(),
    });

    let ending = match (refusal.or(pool_refusal), &stored) {
        // Or else it would be left as if its process had died.
        (Some(stop), Some(stored)) if is_new(stored, intent) => Ending::Driven(Err(stop)),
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

/// Whether it has been stored by this request, and has neither done anything nor ended.
fn is_new(stored: &StoredRun, intent: Intent) -> bool {
    match intent {
        Intent::Run => !stored.has_record() && stored.last_ending().is_none(),
        _ => stored.is_new_fork(),
    }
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
    if let Some(renewal) = launch.versions.renewal.clone() {
        renewal.choose_plan(launch).await;
    }
    if let Err(stop) = launch.bind_models() {
        return Readiness::Refused(None, stop);
    }
    if let Err(stop) = launch.check_id_of_fork() {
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
        Intent::Resume | Intent::Fork => {
            // The agent at which it started may be gone, and that matters only if the run has yet to pass it.
            launch.has_begun = stored.has_record();
            launch
                .check_has_models()
                .and_then(|()| launch.check_request())
        }
        // It may have turned out to be a stored run's request, sent again.
        Intent::Run => launch.check_has_models(),
        Intent::Replay | Intent::Compare | Intent::Join => return Readiness::Ready(Some(stored)),
    };
    let checked = match checked {
        // A queued run may be pinned before it has begun.
        Ok(()) if stored.has_record() || launch.intent == Intent::Resume => {
            meet_change(launch, &stored).await
        }
        checked => checked,
    };
    match checked {
        Ok(()) => Readiness::Ready(Some(stored)),
        Err(stop) => Readiness::Refused(Some(stored), stop),
    }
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
