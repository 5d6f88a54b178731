//! The two ends of a drive of a stored run: taking the run from the store, and leaving it there.

use std::sync::Arc;

use crate::base::stop::Stop;
use crate::conversation::transcript::Entry;
use crate::journal::backend::{Backend, StoreError, StoreErrorKind, store_error};
use crate::journal::timeline::Timeline;
use crate::journal::{Intent, Journal, Storage, Submission};
use crate::report::{Report, ReportFields, Status};

pub(crate) struct StoredRun {
    pub(super) journal: Arc<Journal>,
    last_ending: Option<Report>,
}

impl StoredRun {
    /// Opens the run of this id, and makes `submission` what the store has for it.
    pub(crate) async fn open(
        storage: &Storage,
        id: &str,
        submission: &mut Submission,
        intent: Intent,
    ) -> Result<Self, Stop> {
        let (journal, last_ending) = Journal::open(storage, id, submission, intent).await?;
        Ok(Self {
            journal: Arc::new(journal),
            last_ending,
        })
    }

    /// The report with which the run last ended, unless it has been driven since.
    pub(crate) fn last_ending(&self) -> Option<&Report> {
        self.last_ending.as_ref()
    }

    /// The report of a run that has completed, and so needs no more driving.
    pub(crate) fn answer(&self) -> Option<&Report> {
        let ending = self.last_ending()?;
        (ending.status() == Status::Completed).then_some(ending)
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
    pub(crate) async fn end(&self, report: &Report, earlier: &[Entry]) -> Result<(), Stop> {
        self.journal.end(report, earlier).await
    }
}

/// Ends a run that nobody is driving with this stop, and gives its report. One that has an answer keeps it.
pub async fn close_out(store: &dyn Backend, run: &str, stop: Stop) -> Result<Report, StoreError> {
    let (lease, mut data) = store.open(run.into(), None, None).await?;
    let timeline = Timeline::of(store.read(run.into(), None).await?)?;
    let journal = Journal::without_record(Some(lease), &mut data, timeline.summary.time());

    let so_far = match &timeline.report {
        Some(report) if report.status() == Status::Completed => {
            journal.release().await;
            return Ok(report.clone());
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

    match journal.end(&report, &[]).await {
        Ok(()) => Ok(report),
        Err(stop) => Err(store_error(StoreErrorKind::Unavailable, stop.message())),
    }
}
