//! A run that a worker drives. This process puts the request in the store, has the run taken up, and follows its record.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::sleep;

use super::launch::Launch;
use crate::base::stop::{Stop, StopKind, cancelled};
use crate::budget::limits::Limits;
use crate::effects::close_out;
use crate::journal::backend::Backend;
use crate::journal::timeline::{Timeline, TimelineVisit};
use crate::journal::{Intent, RunStatus};
use crate::observe::{self, Telemetry};
use crate::report::event::Event;
use crate::report::{Report, RunError};

/// The record is read this often. A run's end is heard of at once.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const LOOK: Duration = Duration::from_secs(1);

/// What gets stored runs to workers. Its errors say what to try.
pub trait Dispatcher: Send + Sync + 'static {
    /// Has a worker of the topology with this fingerprint take the run, unless one has. With `again` the run has
    /// been driven before and nobody drives it now.
    fn start(
        &self,
        run: &str,
        fingerprint: &str,
        traceparent: Option<String>,
        again: bool,
    ) -> BoxFuture<'static, Result<(), String>>;

    /// Waits until no worker will do more for the run.
    fn ended(&self, run: &str) -> BoxFuture<'static, ()>;

    /// Interrupts the run's worker.
    fn cancel(&self, run: &str) -> BoxFuture<'static, ()>;
}

pub(super) async fn dispatch(
    mut launch: Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
) -> Result<Report, RunError> {
    let topology = launch.plan.topology.name();
    let span = observe::submit_span(&launch.parent_span(), topology, &launch.id);
    let callers_trace = launch.request.traceparent.clone();
    if let Some(traceparent) = &callers_trace {
        observe::continue_trace(&span, traceparent);
    }
    let traceparent = observe::traceparent(&span).or(callers_trace);

    let report = match submit(&mut launch, dispatcher, store, traceparent).await {
        Ok(Submitted::ToWorker) => {
            let telemetry = Telemetry::new(span, launch.events.clone());
            follow(&launch, dispatcher, store, telemetry).await
        }
        Ok(Submitted::Ended(report)) => Ok(report),
        Err(stop) => Err(stop),
    };
    report
        .unwrap_or_else(|stop| Report::of_stop(&launch.id, stop))
        .into_ending()
}

enum Submitted {
    ToWorker,
    /// It had its answer already, or no worker could be told of it.
    Ended(Report),
}

async fn submit(
    launch: &mut Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
    traceparent: Option<String>,
) -> Result<Submitted, Stop> {
    if launch.intent == Intent::Run {
        launch.check_request()?;
    }
    // A submitter's own caps may be tighter than its workers', as with flags, so they travel with the request.
    if launch.plan.origin.is_some() {
        let own = Limits {
            depth: launch.plan.limits.depth,
            caps: launch.plan.limits.caps,
            ..Limits::new()
        };
        let limits = &mut launch.request.submission.limits;
        *limits = own.tightened(limits);
    }
    if let Ok(RunStatus::Queued | RunStatus::Running) = store.state(launch.id.to_string()).await {
        launch.intent = Intent::Join;
    }

    let stored = launch.open().await?;
    if let Some(report) = stored.answer() {
        stored.release().await;
        return Ok(Submitted::Ended(report.clone()));
    }
    stored.queue().await?;

    let is_joining = launch.intent == Intent::Join;
    let again = !is_joining && stored.has_record();
    let fingerprint = launch.plan.fingerprint();
    let Err(fault) = dispatcher
        .start(&launch.id, &fingerprint, traceparent, again)
        .await
    else {
        return Ok(Submitted::ToWorker);
    };

    let stop = Stop::new(StopKind::Store, fault).with_retryable(true);
    if is_joining {
        // The run is another's to end.
        return Err(stop);
    }
    Ok(Submitted::Ended(close_out(store, &launch.id, stop).await?))
}

/// Waits for the run's report, and meanwhile tells of the visits that its worker records.
async fn follow(
    launch: &Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
    mut telemetry: Telemetry,
) -> Result<Report, Stop> {
    let run = &*launch.id;
    telemetry.emit(|| Event::Started {
        run_id: launch.id.clone(),
        trace_id: observe::trace_id(telemetry.span()),
    });

    let mut workers_done = dispatcher.ended(run);
    let mut are_workers_done = false;
    let mut visits_told = 0;
    let mut pause = FIRST_LOOK;
    loop {
        tokio::select! {
            () = launch.cancel.cancelled() => {
                dispatcher.cancel(run).await;
                return Ok(close_out(store, run, cancelled()).await?);
            }
            () = &mut workers_done, if !are_workers_done => are_workers_done = true,
            () = sleep(pause) => {}
        }
        pause = LOOK;

        // The store may be restarting, and the worker outlasts that.
        let status = match store.state(run.into()).await.map_err(Stop::from) {
            Err(stop) if stop.retryable() => continue,
            status => status?,
        };
        let is_running = status == RunStatus::Running;

        if status.has_ended() || (is_running && launch.events.is_some()) {
            let Ok(data) = store.read(run.into(), None).await else {
                continue;
            };
            let timeline = Timeline::of(data)?;
            for (number, visit) in (1..).zip(&timeline.visits).skip(visits_told) {
                tell_of(visit, number, &mut telemetry);
            }
            visits_told = timeline.visits.len();
            if let Some(report) = timeline.report {
                return Ok(report);
            }
        } else if are_workers_done && !is_running {
            // Someone has cancelled or terminated its workflow.
            return Ok(close_out(store, run, cancelled()).await?);
        }
    }
}

fn tell_of(visit: &TimelineVisit, number: u32, telemetry: &mut Telemetry) {
    let mut depth = 0;
    if let Some(handoff) = &visit.handoff {
        telemetry.emit(|| Event::Handoff(Box::new(handoff.clone())));
        depth = handoff.depth;
    }
    telemetry.agent_started(number, visit.agent.clone(), depth);
    telemetry.agent_finished();
}
