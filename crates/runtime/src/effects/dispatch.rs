//! A run that a worker drives. This process puts the request in the store, has the run taken up, and follows its record.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::sleep;

use super::branch::cancelled;
use super::start::{Launch, open, refuse};
use crate::base::TARGET;
use crate::base::stop::{Stop, StopKind};
use crate::budget::limits::Limits;
use crate::journal::backend::Backend;
use crate::journal::{Intent, RunStatus, Story, close_out};
use crate::observe::{self};
use crate::report::RunError;
use crate::report::event::Event;
use crate::report::{Report, ReportFields, Status};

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
    let (parent, name) = (launch.parent_span(), launch.plan.topology.name());
    let span = tracing::info_span!(
        target: TARGET, parent: &parent, "submit",
        otel.name = format!("submit {name}"), otel.kind = "producer", handoff.run.id = &*launch.id,
    );
    launch
        .request
        .traceparent
        .as_ref()
        .inspect(|header| observe::continue_trace(&span, header));
    let traceparent = observe::traceparent(&span).or(launch.request.traceparent.clone());
    let report = match submit(&mut launch, dispatcher, store, traceparent).await {
        Ok(None) => {
            launch.emit(Event::Started {
                run_id: launch.id.clone(),
                trace_id: observe::trace_id(&span),
            });
            follow(&launch, dispatcher, store).await
        }
        Ok(Some(report)) => Ok(report),
        Err(stop) => Err(stop),
    };
    let refused = |stop| {
        Report(Arc::new(ReportFields {
            status: Status::of(Some(&stop)),
            stop: Some(stop),
            ..ReportFields::of(&launch.id)
        }))
    };
    report.unwrap_or_else(refused).into_ending()
}

/// Gives the report of a run that needs no worker.
async fn submit(
    launch: &mut Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
    traceparent: Option<String>,
) -> Result<Option<Report>, Stop> {
    if launch.intent == Intent::Run {
        refuse(launch)?;
    }
    // A submitter's own caps may be tighter than its workers', as with flags, so they travel with the request.
    let own = Limits {
        depth: launch.plan.limits.depth,
        caps: launch.plan.limits.caps,
        ..Limits::new()
    };
    if launch.plan.origin.is_some() {
        launch.request.limits = own.tightened(&launch.request.limits);
    }
    if matches!(
        store.state(launch.id.to_string()).await,
        Ok(RunStatus::Queued | RunStatus::Running)
    ) {
        launch.intent = Intent::Join;
    }
    let opened = open(launch).await?;
    if let Some(report) = opened.ending.filter(|report| report.stop().is_none()) {
        opened.journal.release().await;
        return Ok(Some(report));
    }
    opened.journal.queue().await?;
    let again = launch.intent != Intent::Join && opened.journal.has_record();
    match dispatcher
        .start(&launch.id, &launch.plan.fingerprint(), traceparent, again)
        .await
    {
        Ok(()) => Ok(None),
        Err(fault) if launch.intent == Intent::Join => {
            Err(Stop::new(StopKind::Store, fault).with_retryable(true))
        }
        Err(fault) => Ok(Some(
            close_out(
                store,
                &launch.id,
                Stop::new(StopKind::Store, fault).with_retryable(true),
            )
            .await?,
        )),
    }
}

async fn follow(
    launch: &Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
) -> Result<Report, Stop> {
    let (run, mut told, mut pause) = (&*launch.id, 0, FIRST_LOOK);
    let (mut ended, mut has_ended) = (dispatcher.ended(run), false);
    loop {
        tokio::select! {
            () = launch.cancel.cancelled() => {
                dispatcher.cancel(run).await;
                return Ok(close_out(store, run, cancelled()).await?);
            }
            () = &mut ended, if !has_ended => has_ended = true,
            () = sleep(std::mem::replace(&mut pause, LOOK)) => {}
        }
        // The store may be restarting, and the worker outlasts that.
        let state = match store.state(run.into()).await.map_err(Stop::from) {
            Err(stop) if stop.retryable() => continue,
            state => state?,
        };
        if state.has_ended() || (launch.events.is_some() && state == RunStatus::Running) {
            let Ok(kept) = store.read(run.into(), None).await else {
                continue;
            };
            let story = Story::of(kept)?;
            for (visit, number) in story.visits.iter().zip(1..).skip(told) {
                visit
                    .handoff
                    .iter()
                    .for_each(|handoff| launch.emit(Event::Handoff(Box::new(handoff.clone()))));
                let (agent, depth) = (
                    visit.agent.clone(),
                    visit.handoff.as_ref().map_or(0, |handoff| handoff.depth),
                );
                launch.emit(Event::AgentStarted {
                    visit: number,
                    agent: agent.clone(),
                    depth,
                });
                launch.emit(Event::AgentFinished {
                    visit: number,
                    agent,
                });
            }
            told = story.visits.len();
            if let Some(report) = story.report {
                return Ok(report);
            }
        } else if has_ended && state != RunStatus::Running {
            // Someone has cancelled or terminated its workflow.
            return Ok(close_out(store, run, cancelled()).await?);
        }
    }
}
