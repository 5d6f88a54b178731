//! The two ends of a drive of a stored run: taking the run from the store, and leaving it there.

use std::sync::Arc;

use crate::base::Name;
use crate::base::canceller::Canceller;
use crate::base::key::{Key, is_in_guardrail};
use crate::base::stop::{Stop, StopKind};
use crate::conversation::history::History;
use crate::journal::backend::{Backend, DrivenBy, Opening, RunData, StoreError, Write};
use crate::journal::timeline::Timeline;
use crate::journal::{
    Intent, Journal, OnChange, Record, Row, RunStatus, RunSummary, Storage, StoredSource,
    Submission,
};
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

    /// After such a pass under a new topology, fails unless all the past's work has its place.
    pub(crate) fn check_placed(&self) -> Result<(), Stop> {
        self.journal.check_placed()
    }

    /// Makes ready for another pass.
    pub(crate) fn rewind(&self) {
        self.journal.rewind();
    }

    /// What it remembers of the topology under which it was last driven.
    pub(crate) async fn source(&self, storage: &Storage) -> Result<StoredSource, Stop> {
        let data = storage
            .backend
            .read(self.summary().run_id().into(), None)
            .await?;
        Ok(StoredSource::parse(&data.source)?)
    }

    /// Makes all that is on record the past, which was made under `earlier`.
    pub(crate) fn change_topology(&self, earlier: &StoredSource) {
        self.journal.begin_generation(earlier);
    }

    /// Whether the run has changed its topology, and has done nothing under the new one.
    pub(crate) fn is_unplaced(&self) -> bool {
        self.journal.is_unplaced()
    }

    /// Whether it is a fork that has neither done anything nor ended.
    pub(crate) fn is_new_fork(&self) -> bool {
        self.summary().forked_from().is_some() && self.last_ending.is_none() && self.is_unplaced()
    }

    /// Keeps the run under the topology that it has, whose runtime has this storage, if it is at hand.
    pub(crate) fn pin(&self, storage: Option<&Storage>) {
        self.journal
            .pin(storage.map(|storage| storage.source.clone()));
    }

    /// Each visit that is on record outside guardrails, with the reason that was given for it.
    pub(crate) fn route(&self) -> Vec<(Name, Option<Arc<str>>)> {
        let rows = self.journal.rows().in_order(&Key::default());
        let visit = |(key, row): (&String, &Row)| match &row.event {
            Record::Visit { handoff, .. } if !is_in_guardrail(key) => {
                let reason = handoff.as_ref().and_then(|handoff| handoff.reason.clone());
                Some((row.agent.clone(), reason))
            }
            _ => None,
        };
        rows.into_iter().filter_map(visit).collect()
    }

    /// The stop of a replay that came to every row, and then ended otherwise than the run did.
    pub(crate) fn ends_differently(&self, difference: &str) -> Stop {
        self.journal.diverge("", difference)
    }

    /// Leaves the run for a worker to take.
    pub(crate) async fn queue(&self, on_change: Option<OnChange>) -> Result<(), Stop> {
        self.journal.queue(on_change).await
    }

    /// Leaves the run as it was found.
    pub(crate) async fn release(&self) {
        self.journal.release().await;
    }

    /// Stores how the run ended.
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
        // Its summaries are paid for, and its state is the record of its tools' effects. What those did is added when
        // the next turn begins, since this one may yet be resumed.
        let mut lasting = report.turn().clone();
        if lasting.state.is_empty() && lasting.shortening.is_none() && lasting.windows.is_empty() {
            return None;
        }
        lasting.entries.clear();
        lasting.cut_short = None;
        lasting.active_agent.clone_from(&history.active_agent);
        history.append(&lasting);
        Some(history)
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
    let mut so_far = match &timeline.report {
        Some(report) if report.status() == Status::Completed => {
            return Ok((Write::default(), report.clone()));
        }
        Some(report) => ReportFields::clone(&report.0),
        None => timeline.partial_report(),
    };
    // The session's next turn must still learn of it.
    so_far
        .errors
        .extend(so_far.stop.take().filter(Stop::has_turned_away));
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
