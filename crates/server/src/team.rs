//! What the fronts share: runs on tasks of their own, of which a caller hears only the answer.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::internal::server::{FRONT_LABEL, outline_of};
use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::{Canceller, DraftOutcome, Event, Report, Request, Run};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::failure::Failure;
use crate::slots::Slots;
use crate::{Server, upkeep};

/// The label that says which front a run came through.
pub(crate) const FRONT: &str = FRONT_LABEL;

/// Who is calling, and where the call stands in a chain of services.
#[derive(Clone)]
pub(crate) struct Caller {
    pub name: String,
    pub traceparent: Option<String>,
    pub depth: u32,
}

impl Caller {
    pub(crate) fn own(&self, request: Request, front: &str) -> Request {
        let request = request
            .owner(&self.name)
            .label(FRONT, front)
            .depth(self.depth);
        match &self.traceparent {
            Some(traceparent) => request.traceparent(traceparent),
            None => request,
        }
    }
}

#[derive(Default)]
pub(crate) struct Progress {
    /// It is in the store, or has been refused.
    pub has_started: bool,
    /// The answer so far. It only grows, and is left as it is once a call has failed part of the way.
    pub text: String,
    pub end: Option<JobEnd>,
}

#[derive(Clone)]
pub(crate) enum JobEnd {
    Reported(Report),
    /// Another process has the run, or its session. The report says only that.
    Elsewhere(Report),
    /// The server has shut down.
    CutOff,
}

pub(crate) enum JobNews {
    /// More of the answer.
    Text(String),
    End(JobEnd),
}

/// A run under way in this process.
#[derive(Clone)]
pub(crate) struct Job {
    pub id: String,
    pub progress: watch::Receiver<Progress>,
    pub canceller: Canceller,
}

/// Hangs up on a run when whoever waits for it goes away.
pub(crate) struct Attended(pub Job);

impl Drop for Attended {
    fn drop(&mut self) {
        if self.0.progress.has_changed().is_ok() {
            self.0.canceller.hang_up();
        }
    }
}

impl Job {
    pub(crate) async fn started(&mut self) {
        let _ = self
            .progress
            .wait_for(|progress| progress.has_started)
            .await;
    }

    pub(crate) async fn end(&mut self) -> JobEnd {
        let progress = self
            .progress
            .wait_for(|progress| progress.end.is_some())
            .await;
        let end = progress.ok().and_then(|progress| progress.end.clone());
        end.unwrap_or(JobEnd::CutOff)
    }

    /// More of the answer than `sent` bytes, or else the end.
    pub(crate) async fn next(&mut self, sent: usize) -> JobNews {
        let has_news = |progress: &Progress| progress.text.len() > sent || progress.end.is_some();
        let Ok(progress) = self.progress.wait_for(has_news).await else {
            return JobNews::End(JobEnd::CutOff);
        };
        match &progress.end {
            Some(end) => JobNews::End(end.clone()),
            None => JobNews::Text(progress.text[sent..].into()),
        }
    }

    /// The report of a run that came to its answer, and else what its caller is told.
    pub(crate) fn answer_in(&self, end: JobEnd) -> Result<Report, Failure> {
        match end {
            JobEnd::Reported(report) if report.stop().is_none() => Ok(report),
            JobEnd::Reported(report) | JobEnd::Elsewhere(report) => Err(Failure::of(&report)),
            JobEnd::CutOff => Err(Failure::cut_off(&self.id)),
        }
    }
}

pub(crate) struct Team {
    pub server: Server,
    /// The entry agent's name, and what the team is for.
    pub entry: String,
    pub description: String,
    pub requests: Arc<Slots>,
    runs: Arc<Slots>,
    pub draining: CancellationToken,
    halted: CancellationToken,
    jobs: Mutex<HashMap<String, Job>>,
    tasks: TaskTracker,
}

impl Team {
    pub(crate) fn new(server: Server) -> Arc<Self> {
        let mut outline = outline_of(server.runtime.topology());
        let entry = outline.nodes.swap_remove(outline.entry);
        let unsaid = || format!("Answers requests to {}.", server.runtime.topology().name());
        let is_shared = server.tokens.windows(2).any(|pair| pair[0].0 != pair[1].0);
        Arc::new(Self {
            description: Some(entry.description)
                .filter(|description| !description.is_empty())
                .unwrap_or_else(unsaid),
            entry: entry.name,
            requests: Slots::new(server.concurrency, is_shared),
            runs: Slots::new(server.concurrency, is_shared),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            jobs: Mutex::default(),
            tasks: TaskTracker::new(),
            server,
        })
    }

    /// With its upkeep, which lasts as long as it does.
    pub(crate) fn start(server: Server) -> Arc<Self> {
        let team = Self::new(server);
        upkeep::start(&team);
        team
    }

    pub(crate) fn name(&self) -> &str {
        self.server.runtime.topology().name()
    }

    pub(crate) fn job(&self, id: &str) -> Option<Job> {
        self.jobs.lock().get(id).cloned()
    }

    /// Starts a run for a caller, unless this process drives it already.
    pub(crate) fn launch(self: &Arc<Self>, run: Run, caller: &str) -> Result<Job, Failure> {
        let mut jobs = self.jobs.lock();
        if let Some(job) = jobs.get(run.id()) {
            return Ok(job.clone());
        }
        if self.draining.is_cancelled() {
            return Err(Failure::shutting_down());
        }
        let slot = self.runs.take(caller).ok_or_else(Failure::busy)?;

        let (sender, progress) = watch::channel(Progress::default());
        let job = Job {
            id: run.id().into(),
            progress,
            canceller: run.canceller(),
        };
        jobs.insert(job.id.clone(), job.clone());

        let team = self.clone();
        let id = job.id.clone();
        self.tasks.spawn(async move {
            let end = team.halted.run_until_cancelled(relay(run, &sender)).await;
            team.jobs.lock().remove(&id);
            drop(slot);
            sender.send_modify(|progress| {
                progress.has_started = true;
                progress.end = Some(end.unwrap_or(JobEnd::CutOff));
            });
        });
        Ok(job)
    }

    /// Takes no more runs, gives those under way this long, and drops the rest.
    pub(crate) async fn wind_down(&self, time: Duration) {
        self.draining.cancel();
        self.tasks.close();
        let _ = timeout(time, self.tasks.wait()).await;
        self.halted.cancel();
        self.tasks.wait().await;
    }
}

/// Passes on only text that nothing can follow.
async fn relay(run: Run, progress: &watch::Sender<Progress>) -> JobEnd {
    let mut events = run.stream();
    let mut is_spoilt = false;
    while let Some(event) = events.next().await {
        match event {
            Event::Started { .. } => progress.send_modify(|progress| progress.has_started = true),
            Event::Text {
                text,
                is_answer: true,
                ..
            } if !is_spoilt => {
                progress.send_modify(|progress| progress.text += &text);
            }
            Event::DraftEnded { outcome, .. } if outcome != DraftOutcome::Final => {
                is_spoilt = !progress.borrow().text.is_empty();
            }
            Event::Finished(Ok(report)) => return JobEnd::Reported(report),
            Event::Finished(Err(error)) if handoff_store::is_anothers(&error) => {
                return JobEnd::Elsewhere(error.report().clone());
            }
            Event::Finished(Err(error)) => {
                let report = error.report();
                if Failure::of(report).is_ours() {
                    tracing::warn!(target: TARGET, run = report.run_id(), kind = error.kind().as_str(), "{error}");
                }
                return JobEnd::Reported(report.clone());
            }
            _ => {}
        }
    }
    JobEnd::CutOff
}
