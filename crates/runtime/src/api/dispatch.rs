//! A run that a worker drives. This process puts the request in the store, has the run taken up, and follows its record.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::launch::Launch;
use crate::base::TARGET;
use crate::base::stop::{Stop, StopKind, cancelled};
use crate::budget::limits::Limits;
use crate::effects::{HANG_UP_GRACE, close_out};
use crate::journal::backend::{Backend, Detail, News};
use crate::journal::live::{LiveVisits, in_step_order};
use crate::journal::timeline::Timeline;
use crate::journal::{Intent, OnChange, RunStatus};
use crate::observe::{self, Telemetry};
use crate::report::event::Event;
use crate::report::{Report, RunError};

/// How long a run is queued before its submitter asks whether any worker could take it, and between such questions.
const ASK_AFTER: Duration = Duration::from_secs(3);
const ASK_EVERY: Duration = Duration::from_secs(30);
/// How long a worker may take to hear of a hang-up.
const TIME_TO_HEAR: Duration = Duration::from_secs(5);

/// What gets stored runs to workers. Its errors say what to try.
pub trait Dispatcher: Send + Sync + 'static {
    /// Has a worker take the run, unless one has.
    fn start(&self, dispatch: Dispatch) -> BoxFuture<'static, Result<Box<dyn Ticket>, String>>;
}

/// A run that is queued in the store.
pub struct Dispatch {
    /// Its id, which another store may have too.
    pub run: String,
    /// When it was first stored, which tells it from such a namesake.
    pub started: SystemTime,
    /// That of the topology which a worker must have.
    pub fingerprint: String,
    /// The trace to continue.
    pub traceparent: Option<String>,
    /// Why it is dispatched.
    pub occasion: Occasion,
}

/// Why a run is dispatched.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// It has never been driven.
    First,
    /// It has been driven before, and nobody drives it now.
    Again,
    /// Another submitter has dispatched it, or is about to.
    Joined,
}

/// A submitter's hold on a run that it has dispatched.
pub trait Ticket: Send + Sync {
    /// Waits until no worker will do more for the run. It fails, saying why, if the workers gave it up.
    fn ended(&self) -> BoxFuture<'static, Result<(), String>>;

    /// Says what to do, if no worker is there to take the run.
    fn lack_of_workers(&self) -> BoxFuture<'static, Option<String>>;

    /// Has no worker take the run any more.
    fn cancel(&self) -> BoxFuture<'static, ()>;
}

pub(super) async fn dispatch(
    mut launch: Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
) -> Result<Report, RunError> {
    let topology = launch.plan.topology.name();
    let span = observe::submit_span(&launch.parent_span(), topology, &launch.id);
    launch.request.trace.continue_in(&span);
    let traceparent = observe::traceparent(&span).or(launch.request.trace.parent.clone());

    let report = match submit(&mut launch, dispatcher, store, traceparent).await {
        Ok(Submitted::ToWorker(ticket)) => {
            let telemetry = Telemetry::new(span, launch.events.clone());
            follow(&launch, &*ticket, store, &telemetry).await
        }
        Ok(Submitted::Ended(report)) => Ok(report),
        Err(stop) => Err(stop),
    };
    report
        .unwrap_or_else(|stop| Report::of_stop(&launch.id, stop))
        .into_ending()
}

enum Submitted {
    ToWorker(Box<dyn Ticket>),
    /// It had ended for good, or no worker could be told of it.
    Ended(Report),
}

async fn submit(
    launch: &mut Launch,
    dispatcher: &dyn Dispatcher,
    store: &dyn Backend,
    traceparent: Option<String>,
) -> Result<Submitted, Stop> {
    if !launch.request.models.is_empty() {
        let message = "the request brings a model of its own, whose key cannot travel to a cluster's workers; run it in this process";
        return Err(Stop::new(StopKind::Invalid, message));
    }
    if launch.intent == Intent::Run {
        launch.check_request()?;
    }
    launch.check_id_of_fork()?;
    // A submitter's own caps may be tighter than its workers', as with flags, so they travel with the request.
    if launch.plan.origin.is_some() && !launch.request.keeps_caps {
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
    if let Some(report) = stored.final_ending() {
        stored.release().await;
        return Ok(Submitted::Ended(report.clone()));
    }
    // The worker must find the topology that the run has had, if it is to meet a change.
    if launch.on_change() != OnChange::Refuse && stored.has_record() {
        stored.pin(None);
    }
    stored.queue(launch.request.submission.on_change).await?;

    let occasion = match launch.intent {
        Intent::Join => Occasion::Joined,
        _ if stored.has_record() || stored.last_ending().is_some() => Occasion::Again,
        _ => Occasion::First,
    };
    let dispatch = Dispatch {
        run: launch.id.to_string(),
        started: stored.summary().started(),
        fingerprint: launch.plan.queue_name(),
        traceparent,
        occasion,
    };
    let stop = match dispatcher.start(dispatch).await {
        Ok(ticket) => return Ok(Submitted::ToWorker(ticket)),
        Err(fault) => Stop::new(StopKind::Store, fault).with_retryable(true),
    };
    if occasion == Occasion::Joined {
        // The run is another's to end.
        return Err(stop);
    }
    Ok(Submitted::Ended(close_out(store, &launch.id, stop).await?))
}

/// Waits for the run's report, and meanwhile tells of the visits that its worker records.
async fn follow(
    launch: &Launch,
    ticket: &dyn Ticket,
    store: &dyn Backend,
    telemetry: &Telemetry,
) -> Result<Report, Stop> {
    let run = &*launch.id;
    telemetry.emit(|| Event::Started {
        run_id: launch.id.clone(),
        trace_id: observe::trace_id(telemetry.span()),
    });

    let mut watch = Watch {
        launch,
        store,
        telemetry,
        visits: LiveVisits::default(),
    };
    let report = match watch.until_over(ticket).await {
        Ok(Over::Ended(report)) => Ok(report),
        Ok(Over::GivenUp(stop)) => close_out(store, run, stop).await.map_err(Stop::from),
        Ok(Over::Cancelled) => cancel(run, ticket, store).await,
        Err(stop) => Err(stop),
    };
    for event in watch.visits.finish_under("") {
        telemetry.emit(|| event);
    }
    report
}

/// The store tells the worker, since the cluster would do so only with its next heartbeat.
async fn cancel(run: &str, ticket: &dyn Ticket, store: &dyn Backend) -> Result<Report, Stop> {
    let requested = store.request_cancel(run.into()).await;
    ticket.cancel().await;
    requested?;
    Ok(close_out(store, run, cancelled()).await?)
}

/// Waits until the run is to be cancelled at once. After a hang-up, its worker first gets the time to end a call.
async fn cancel_due(launch: &Launch, store: &dyn Backend) {
    let canceller = &launch.cancel;
    canceller.ending.cancelled().await;
    if !canceller.is_hang_up() || store.request_hang_up(launch.id.to_string()).await.is_err() {
        return;
    }
    if let Ok(RunStatus::Running) = store.state(launch.id.to_string()).await {
        let _ = timeout(HANG_UP_GRACE + TIME_TO_HEAR, canceller.at_once.cancelled()).await;
    }
}

enum Over {
    Ended(Report),
    /// No worker will end it.
    GivenUp(Stop),
    Cancelled,
}

struct Watch<'a> {
    launch: &'a Launch,
    store: &'a dyn Backend,
    telemetry: &'a Telemetry,
    visits: LiveVisits,
}

impl Watch<'_> {
    async fn until_over(&mut self, ticket: &dyn Ticket) -> Result<Over, Stop> {
        let run = &*self.launch.id;
        let detail = match self.launch.events {
            Some(_) => Detail::Rows,
            None => Detail::Status,
        };
        let mut follower = self.store.follow(run.into(), detail);
        let mut workers_done = ticket.ended().fuse();
        let mut cancel_due = cancel_due(self.launch, self.store).boxed();
        let mut warning = warn_without_workers(run, ticket).boxed().fuse();

        // How the run ends if it turns out to be left unended by the workers.
        let mut given_up = None;
        let mut status = RunStatus::Queued;
        loop {
            let news = tokio::select! {
                () = &mut cancel_due => return Ok(Over::Cancelled),
                news = follower.next() => news.map_err(Stop::from),
                () = &mut warning, if status == RunStatus::Queued => continue,
                outcome = &mut workers_done => {
                    // With no fault, someone has cancelled or terminated its workflow.
                    given_up = Some(outcome.map_or_else(|fault| Stop::new(StopKind::Store, fault), |()| cancelled()));
                    continue;
                }
            };

            let report = match news {
                Ok(news) => {
                    status = news.status;
                    self.take_in(news).await
                }
                Err(stop) => Err(stop),
            };
            match report {
                Ok(Some(report)) => return Ok(Over::Ended(report)),
                Ok(None) => {}
                // The store may be restarting, and the worker outlasts that.
                Err(stop) if stop.retryable() => continue,
                Err(stop) => return Err(stop),
            }

            // The news may be older than the workers' end, so the store is asked again.
            if let Some(stop) = &given_up
                && let Ok(RunStatus::Queued | RunStatus::Interrupted) =
                    self.store.state(run.into()).await
            {
                return Ok(Over::GivenUp(stop.clone()));
            }
        }
    }

    /// Tells of what is new, and gives the report if the run has one.
    async fn take_in(&mut self, news: News) -> Result<Option<Report>, Stop> {
        for (key, row) in in_step_order(&news.rows) {
            for event in self.visits.read(key, row)? {
                self.telemetry.emit(|| event);
            }
        }
        if !news.status.has_ended() {
            return Ok(None);
        }
        let data = self.store.read(self.launch.id.to_string(), None).await?;
        Ok(Timeline::of(data)?.report)
    }
}

/// Ends once it has warned.
async fn warn_without_workers(run: &str, ticket: &dyn Ticket) {
    sleep(ASK_AFTER).await;
    loop {
        if let Some(words) = ticket.lack_of_workers().await {
            return tracing::warn!(target: TARGET, "run `{run}` is waiting, since {words}");
        }
        sleep(ASK_EVERY).await;
    }
}
