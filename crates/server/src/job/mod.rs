//! A run under way in this process, as callers may see it. A relay writes one log, and each follower reads it in order.

mod follower;
mod relay;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use handoff_runtime::{Canceller, Report, Run, StopKind};
use tokio::sync::watch;

pub(crate) use self::follower::{Follower, News, Rest};
use self::relay::Relay;
use crate::failure::Failure;

/// What the operator lets callers see beside the answer.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shown {
    /// Text that a tool call or a handoff may yet follow.
    pub live_text: bool,
    pub steps: bool,
}

#[derive(Clone)]
pub(crate) enum Step {
    Started {
        visit: u32,
        agent: Arc<str>,
    },
    Finished {
        visit: u32,
    },
    Handoff {
        from: String,
        to: String,
    },
    /// Something has been done that callers may not see.
    Hidden,
}

enum Update {
    Text(String),
    /// More work follows the text so far, so it may not be the answer.
    SetAside,
    /// The text so far broke off. No more is sent before the end.
    Spoilt,
    Step(Step),
}

#[derive(Default)]
struct Log {
    /// The run is in the store, or has been refused.
    has_started: bool,
    updates: Vec<Update>,
    end: Option<JobEnd>,
}

#[derive(Clone)]
pub(crate) enum JobEnd {
    Reported(Report),
    /// Another process has the run, or its session. The report says only that.
    Elsewhere(Report),
    /// The server has shut down.
    CutOff,
}

/// How a job has ended, for a caller that waits for it.
pub(crate) enum Outcome {
    Answered(Report),
    Paused(Report),
    Failed(Failure),
}

#[derive(Clone)]
pub(crate) struct Job {
    pub id: String,
    pub canceller: Canceller,
    log: watch::Receiver<Log>,
    /// How many callers wait for it, as when a client has sent its request again.
    attendees: Arc<AtomicUsize>,
}

impl Job {
    pub(crate) fn of(run: &Run, shown: Shown) -> (Self, Relay) {
        let (sender, log) = watch::channel(Log::default());
        let job = Self {
            id: run.id().into(),
            canceller: run.canceller(),
            log,
            attendees: Arc::default(),
        };
        (job, Relay::new(sender, shown))
    }

    /// Waits until its run is in the store, or has been refused.
    pub(crate) async fn started(&mut self) {
        let _ = self.log.wait_for(|log| log.has_started).await;
    }

    /// Whether an agent has had control, so that the store is sure to have the run.
    pub(crate) fn has_worked(&self) -> bool {
        !self.log.borrow().updates.is_empty()
    }

    pub(crate) fn ended(&self) -> Option<JobEnd> {
        self.log.borrow().end.clone()
    }

    pub(crate) async fn end(&mut self) -> JobEnd {
        let _ = self.log.wait_for(|log| log.end.is_some()).await;
        self.ended().unwrap_or(JobEnd::CutOff)
    }

    pub(crate) fn outcome(&self, end: JobEnd) -> Outcome {
        match end {
            JobEnd::Reported(report) => match report.stop().map(|stop| stop.kind()) {
                None => Outcome::Answered(report),
                Some(StopKind::Approval) => Outcome::Paused(report),
                Some(_) => Outcome::Failed(Failure::of(&report)),
            },
            JobEnd::Elsewhere(report) => Outcome::Failed(Failure::of(&report)),
            JobEnd::CutOff => Outcome::Failed(Failure::cut_off(&self.id)),
        }
    }
}
