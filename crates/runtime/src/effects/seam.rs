//! The seam through which every effect passes: it is journaled, it is cut short by a cancel or a deadline, and a panic
//! in it becomes a stop.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::branch::{Branch, cancelled, panic_words};
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind};
use crate::journal::{Journal, Record, RecordKind, Stage};
use crate::observe::{self, Measurement};

impl Branch {
    pub(super) fn journal(&self) -> Option<&Journal> {
        self.run.journal.as_deref()
    }

    /// The record of the effect at `key`, if an earlier drive came to it.
    pub(super) fn recall(
        &self,
        key: impl FnOnce() -> String,
        what: RecordKind<'_>,
    ) -> Result<Option<&Record>, Stop> {
        self.journal().map_or(Ok(None), |journal| {
            journal.recall(&key(), &self.visit.agent, what)
        })
    }

    /// Whether what is recalled must be put back on the books, which is done once.
    pub(super) fn is_recharging(&self) -> bool {
        self.journal()
            .is_some_and(|journal| matches!(journal.stage(), Stage::Checking | Stage::Replaying))
    }

    /// Fails on a branch that may only follow the record.
    pub(super) fn may_do(&self, what: RecordKind<'_>) -> Result<(), Stop> {
        if self.is_dry {
            Err(Stop::unrecorded(&what.words(&self.visit.agent)))
        } else {
            Ok(())
        }
    }

    /// Works out a setting that could come out differently another time, and changes nothing outside the run.
    pub(super) async fn decide<T: Serialize + DeserializeOwned>(
        &self,
        key: &Key,
        setting: &str,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        if let Some(Record::Decided { outcome, .. }) =
            self.recall(|| key.to_string(), RecordKind::Setting(setting))?
        {
            let damaged = |error| {
                Stop::new(
                    StopKind::Store,
                    format!("the run's record is damaged ({error})"),
                )
            };
            return T::deserialize(outcome).map_err(damaged);
        }
        self.may_do(RecordKind::Setting(setting))?;
        let started = Instant::now();
        let outcome = self.interruptible(work).await?;
        if let Some(journal) = self.journal() {
            journal.note_outcome(
                key.to_string(),
                &self.visit.agent,
                started.elapsed(),
                setting,
                &outcome,
            );
        }
        Ok(outcome)
    }

    /// Fails if the run has been cancelled, or its time is up.
    pub(super) fn may_go_on(&self) -> Result<(), Stop> {
        match self
            .bounds
            .deadline
            .as_ref()
            .filter(|deadline| deadline.at <= Instant::now())
        {
            _ if self.cancel.is_cancelled() => Err(cancelled()),
            Some(deadline) => Err(deadline.stop()),
            None => Ok(()),
        }
    }

    pub(super) async fn interruptible<T>(
        &self,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        self.may_go_on()?;
        self.once_begun(work).await
    }

    /// As [`Branch::interruptible`], for work that is on record as begun, and so is polled at least once.
    pub(super) async fn once_begun<T>(
        &self,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        let deadline = self.bounds.deadline.as_ref();
        tokio::select! {
            biased;
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome.unwrap_or_else(|panic| {
                Err(Stop::new(StopKind::Topology, format!("code called by `{}` panicked: {}", self.visit.agent, panic_words(&*panic))))
            }),
            () = self.cancel.cancelled() => Err(cancelled()),
            Some(stop) = async { Some(deadline?.passed().await) } => Err(stop),
        }
    }

    /// Puts the visit that has just begun on record, or finds it there.
    pub(super) fn note_visit(&mut self) -> Result<(), Stop> {
        let key = self.keys.take();
        if let (None, Some(journal), false) = (
            self.recall(|| key.to_string(), RecordKind::Visit)?,
            self.journal(),
            self.is_dry,
        ) {
            let traceparent = observe::traceparent(&self.span).filter(|_| self.visit.number == 1);
            let handoff = self.log.latest().cloned().map(Box::new);
            let visit = Record::Visit {
                handoff,
                iteration: self.iteration,
                traceparent,
            };
            journal.note(key.to_string(), &self.visit.agent, Duration::ZERO, visit);
        }
        Ok(())
    }

    /// Measures, unless an earlier drive has measured the same.
    pub(super) fn measure(&self, take: impl FnOnce(&dyn Fn(Measurement<'_>))) {
        if self
            .journal()
            .is_none_or(|journal| journal.stage() == Stage::Live)
        {
            observe::measure(take);
        }
    }
}
