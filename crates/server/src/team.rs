//! What the fronts share: runs on tasks of their own, of which a caller hears only the answer.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use handoff_runtime::internal::server::{is_dispatching, outline_of};
use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::{Canceller, DraftOutcome, Event, Report, Request, Run, RunStatus};
use handoff_store::Filter;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Server;
use crate::failure::Failure;

/// The label that says which front a run came through.
pub(crate) const FRONT: &str = "front";
const UPKEEP: Duration = Duration::from_secs(3);
const PRUNE_EVERY: u32 = 20;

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
        self.traceparent
            .as_deref()
            .into_iter()
            .fold(request, Request::traceparent)
    }
}

#[derive(Default)]
pub(crate) struct Progress {
    /// It is in the store, or has been refused.
    pub has_started: bool,
    /// The answer so far. It only grows, and is left as it is once a call has failed part of the way.
    pub text: String,
    pub report: Option<Report>,
}

/// A run under way in this process. Once its progress closes with no report, the server has shut down.
#[derive(Clone)]
pub(crate) struct Job {
    pub id: String,
    pub progress: watch::Receiver<Progress>,
    pub canceller: Canceller,
}

/// Cancels a run when whoever waits for it goes away.
pub(crate) struct Attended(pub Job);

impl Drop for Attended {
    fn drop(&mut self) {
        if self.0.progress.has_changed().is_ok() {
            self.0.canceller.cancel();
        }
    }
}

impl Job {
    pub(crate) async fn report(&mut self) -> Option<Report> {
        self.progress
            .wait_for(|progress| progress.report.is_some())
            .await
            .ok()?
            .report
            .clone()
    }

    /// More of the answer than `sent` bytes, or else the ending.
    pub(crate) async fn next(&mut self, sent: usize) -> Result<String, Option<Report>> {
        let progress = self
            .progress
            .wait_for(|progress| progress.text.len() > sent || progress.report.is_some())
            .await;
        let progress = progress.or(Err(None))?;
        progress.report.clone().map_or_else(
            || Ok(progress.text[sent..].into()),
            |report| Err(Some(report)),
        )
    }
}

pub(crate) struct Team {
    pub server: Server,
    /// The entry agent's name, and what the team is for.
    pub entry: String,
    pub description: String,
    pub requests: Arc<Semaphore>,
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
        Arc::new(Self {
            description: Some(entry.description)
                .filter(|description| !description.is_empty())
                .unwrap_or_else(unsaid),
            entry: entry.name,
            requests: Arc::new(Semaphore::new(server.concurrency)),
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
        tokio::spawn(upkeep(Arc::downgrade(&team)));
        team
    }

    pub(crate) fn name(&self) -> &str {
        self.server.runtime.topology().name()
    }

    pub(crate) fn job(&self, id: &str) -> Option<Job> {
        self.jobs.lock().get(id).cloned()
    }

    /// Starts a run, unless this process drives it already.
    pub(crate) fn launch(self: &Arc<Self>, run: Run) -> Result<Job, Failure> {
        let mut jobs = self.jobs.lock();
        match jobs.get(run.id()) {
            Some(job) => return Ok(job.clone()),
            None if self.draining.is_cancelled() => return Err(Failure::shutting_down()),
            None if jobs.len() >= self.server.concurrency => return Err(Failure::busy()),
            None => {}
        }
        let (sender, progress) = watch::channel(Progress::default());
        let job = Job {
            id: run.id().into(),
            progress,
            canceller: run.canceller(),
        };
        jobs.insert(job.id.clone(), job.clone());
        let (team, id) = (self.clone(), job.id.clone());
        self.tasks.spawn(async move {
            let report = team
                .halted
                .run_until_cancelled(relay(run, &sender))
                .await
                .flatten();
            team.jobs.lock().remove(&id);
            sender.send_modify(|progress| (progress.has_started, progress.report) = (true, report));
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
async fn relay(run: Run, progress: &watch::Sender<Progress>) -> Option<Report> {
    let (mut events, mut is_spoilt) = (run.stream(), false);
    loop {
        match events.next().await? {
            Event::Started { .. } => progress.send_modify(|progress| progress.has_started = true),
            Event::Text {
                text,
                is_answer: true,
                ..
            } if !is_spoilt => progress.send_modify(|progress| progress.text += &text),
            Event::DraftEnded { outcome, .. } if outcome != DraftOutcome::Final => {
                is_spoilt = !progress.borrow().text.is_empty()
            }
            Event::Finished(Ok(report)) => return Some(report),
            Event::Finished(Err(error)) => {
                if Failure::of(error.report()).is_ours() {
                    tracing::warn!(target: TARGET, run = error.report().run_id(), kind = error.kind().as_str(), "{error}");
                }
                return Some(error.report().clone());
            }
            _ => {}
        }
    }
}

/// Takes up A2A tasks whose process has died, and prunes old runs.
async fn upkeep(team: Weak<Team>) {
    // A task that cannot be resumed, as after a change of topology, is tried once.
    let mut tried = HashSet::new();
    for round in 0_u32.. {
        let Some(team) = team.upgrade().filter(|team| !team.draining.is_cancelled()) else {
            return;
        };
        let (
            Server {
                runtime,
                store,
                keep,
                ..
            },
            own,
        ) = (&team.server, Filter::new().topology(team.name()));
        if !is_dispatching(runtime) {
            let orphans = store
                .runs(
                    &own.clone()
                        .status(RunStatus::Interrupted)
                        .label(FRONT, "a2a"),
                    200,
                )
                .await
                .unwrap_or_default();
            tried.retain(|id: &String| orphans.iter().any(|run| run.run_id() == id));
            for run in orphans {
                if !tried.contains(run.run_id())
                    && team.launch(runtime.resume(run.run_id())).is_ok()
                {
                    tried.insert(run.run_id().to_owned());
                }
            }
        }
        if let Some(limit) = keep
            .and_then(|age| SystemTime::now().checked_sub(age))
            .filter(|_| round % PRUNE_EVERY == 0)
            && let Err(error) = store.prune(&own.before(limit)).await
        {
            tracing::warn!(target: TARGET, "{error}");
        }
        drop(team);
        sleep(UPKEEP).await;
    }
}
