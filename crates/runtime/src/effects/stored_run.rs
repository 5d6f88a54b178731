//! The two ends of a drive of a stored run: taking the run from the store, and leaving it there.

use std::sync::Arc;

use crate::base::canceller::Canceller;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::transcript::History;
use crate::journal::backend::{Backend, DrivenBy, Opening, RunData, StoreError, Write};
use crate::journal::timeline::Timeline;
use crate::journal::{Intent, Journal, RunStatus, RunSummary, Storage, Submission};
use crate::report::{Report, ReportFields, Status};

pub(crate) struct StoredRun {
    pub(super) journal: Arc<Journal>,
    last_ending: Option<Report>,
    driven_by: DrivenBy,
    /// Its session as this turn found it, if it has one.
    session: Option<Box<History>>,
}

impl StoredRun {
    /// Opens the run of this id, and makes `submission` what the store has for it.
    pub(crate) async fn open(
        storage: &Storage,
        id: &str,
        submission: &mut Submission,
        intent: Intent,
        cancel: Canceller,
    ) -> Result<Self, Stop> {
        let driven_by = submission.driven_by;
        let (journal, last_ending) = Journal::open(storage, id, submission, intent, cancel).await?;
        Ok(Self {
            journal: Arc::new(journal),
            last_ending,
            driven_by,
            session: submission
                .session
                .is_some()
                .then(|| Box::new(submission.history.clone())),
        })
    }

    /// The report with which the run last ended, unless it has been driven since.
    pub(crate) fn last_ending(&self) -> Option<&Report> {
        self.last_ending.as_ref()
    }

    /// The report of a run that this driver must not drive: it has completed, or it was cancelled and no person asks.
    pub(crate) fn final_ending(&self) -> Option<&Report> {
        let ending = self.last_ending()?;
        let is_final = match ending.stop() {
            None => true,
            Some(stop) => stop.kind() == StopKind::Cancelled && self.driven_by != DrivenBy::Caller,
        };
        is_final.then_some(ending)
    }

    /// The run in brief, as it was found.
    pub(crate) fn summary(&self) -> &RunSummary {
        self.journal.summary()
    }

    /// Whether an earlier drive did anything.
    pub(crate) fn has_record(&self) -> bool {
        self.journal.has_record()
    }

    /// The trace that the run's first drive began.
    pub(crate) fn traceparent(&self) -> Option<&str> {
        self.journal.traceparent()
    }

    /// After a pass over the record, fails unless that came to every row, and found each as it was.
    pub(crate) fn check_matches(&self) -> Result<(), Stop> {
        self.journal.check_matches()
    }

    /// The stop of a replay that came to every row, and then ended otherwise than the run did.
    pub(crate) fn ends_differently(&self, difference: &str) -> Stop {
        self.journal.diverge("", difference)
    }

    /// Leaves the run for a worker to take.
    pub(crate) async fn queue(&self) -> Result<(), Stop> {
        self.journal.queue().await
    }

    /// Leaves the run as it was found.
    pub(crate) async fn release(&self) {
        self.journal.release().await;
    }

    /// Stores how the run ended. `earlier` is the conversation before this turn.
    ///
    /// A service's run that the store's absence has stopped gets no ending, so that it is taken up again.
    pub(crate) async fn end(&self, report: &Report) -> Result<(), Stop> {
        let is_outage = |stop: &Stop| stop.kind() == StopKind::Store && stop.retryable();
        if self.driven_by != DrivenBy::Caller && report.stop().is_some_and(is_outage) {
            self.release().await;
            return Ok(());
        }
        self.journal.end(report, self.session_after(report)).await
    }

    /// Nothing if the session stays as it is.
    fn session_after(&self, report: &Report) -> Option<History> {
        let mut history = History::clone(self.session.as_ref()?);
        if report.status() == Status::Completed {
            history.append(report.turn());
            return Some(history);
        }
        // The tools of a turn that is cut short have had their effects, and the state is the record of those.
        let state = &report.0.state;
        (!state.is_empty()).then(|| history.with_state(state.clone()))
    }
}

/// Ends a run with this stop once nobody drives it, and gives its report. One that has an answer keeps it.
pub async fn close_out(store: &dyn Backend, run: &str, stop: Stop) -> Result<Report, StoreError> {
    let opening = Opening {
        run: run.into(),
        owner: None,
        new: None,
        driven_by: DrivenBy::Closer,
        cancel: Canceller::default(),
    };
    let (lease, _) = store.open(opening).await?;
    let data = store.read(run.into(), None).await?;
    let is_cancelled_twice = stop.kind() == StopKind::Cancelled
        && data.summary.status() == RunStatus::Stopped
        && data.summary.stop_kind() == Some(StopKind::Cancelled);

    let (write, report) = closing_write(data, stop)?;
    if is_cancelled_twice || report.status() == Status::Completed {
        lease.release().await?;
    } else {
        lease.write(write).await?;
    }
    Ok(report)
}

/// The write that ends a run with this stop, and the run's report then. For one that has completed, it is empty.
pub fn closing_write(mut data: RunData, stop: Stop) -> Result<(Write, Report), StoreError> {
    let timeline = Timeline::of(data.clone())?;
    let so_far = match &timeline.report {
        Some(report) if report.status() == Status::Completed => {
            return Ok((Write::default(), report.clone()));
        }
        Some(report) => ReportFields::clone(&report.0),
        None => timeline.partial_report(),
    };
    let report = Report(Arc::new(ReportFields {
        status: Status::of(Some(&stop)),
        stop: Some(stop),
        pending: Vec::new(),
        ..so_far
    }));

    data.summary = timeline.summary.clone();
    let journal = Journal::without_record(None, &mut data, timeline.summary.time());
    Ok((journal.into_closing_write(&report), report))
}
