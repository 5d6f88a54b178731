//! Following an A2A task to its end, whichever process drives its run.

use std::time::Duration;

use a2a::{StreamResponse, Task};
use futures::{StreamExt, stream};
use handoff_runtime::internal::server::{Backend, Detail};
use handoff_runtime::{Report, RunStatus, StopKind, StoreErrorKind};
use tokio::time::{Instant, timeout_at};

use crate::a2a_front::{Events, Handler};
use crate::a2a_tasks as tasks;
use crate::team::{Caller, Job, JobEnd, JobNews};

/// A task is followed for this long while nobody drives it or the store is away. It is then given as still working.
const MAX_STANDSTILL: Duration = Duration::from_secs(60);

/// Where news of a task comes from.
pub(crate) enum Source {
    /// This process drives it.
    Job(Job),
    Store,
    /// It awaits its caller.
    Nothing,
}

pub(crate) struct Followed {
    handler: Handler,
    caller: Caller,
    task: Task,
    source: Source,
}

impl Followed {
    pub(crate) fn new(handler: &Handler, caller: Caller, task: Task, source: Source) -> Self {
        Self {
            handler: handler.clone(),
            caller,
            task,
            source,
        }
    }

    pub(crate) fn at_once(self) -> Task {
        if let Source::Job(job) = &self.source
            && let Some(JobEnd::Reported(report)) = &job.progress.borrow().end
            && !is_left_interrupted(report)
        {
            return self.handler.ended(&self.task, report);
        }
        self.task
    }

    /// If the server shuts down first, the task is still working.
    pub(crate) async fn at_its_end(mut self) -> Task {
        let ended = match &mut self.source {
            Source::Job(job) => {
                let end = job.end().await;
                self.after(end).await
            }
            Source::Store => self.end_in_store().await,
            Source::Nothing => None,
        };
        ended.unwrap_or(self.task)
    }

    /// The task, and then its answer as it comes.
    pub(crate) fn into_events(self) -> Events {
        let first = StreamResponse::Task(self.task.clone());
        let rest = stream::unfold(Some((self, String::new())), async |state| {
            let (mut followed, sent) = state?;
            let ended = match &mut followed.source {
                Source::Job(job) => match job.next(sent.len()).await {
                    JobNews::Text(more) => {
                        let event = tasks::more(&followed.task, &more, !sent.is_empty());
                        return Some((vec![event], Some((followed, sent + &more))));
                    }
                    JobNews::End(end) => followed.after(end).await,
                },
                Source::Store => followed.end_in_store().await,
                Source::Nothing => return None,
            };
            Some((tasks::closing(ended.unwrap_or(followed.task), &sent), None))
        });
        stream::iter([first])
            .chain(rest.flat_map(stream::iter))
            .map(Ok)
            .boxed()
    }

    /// The task once this process is done with its run.
    async fn after(&self, end: JobEnd) -> Option<Task> {
        let report = match end {
            JobEnd::Reported(report) if is_left_interrupted(&report) => return None,
            JobEnd::Reported(report) => report,
            JobEnd::CutOff => return None,
            JobEnd::Elsewhere(report) => match self.store_has_run().await {
                true => return self.end_in_store().await,
                // It never began, since its session has another turn under way.
                false => report,
            },
        };
        Some(self.handler.ended(&self.task, &report))
    }

    async fn store_has_run(&self) -> bool {
        let status = self
            .handler
            .0
            .server
            .store
            .state(self.task.id.clone())
            .await;
        !status.is_err_and(|error| error.kind() == StoreErrorKind::NotFound)
    }

    /// Reads only the run's status until that says that it has ended. Nothing if it cannot be followed that far.
    async fn end_in_store(&self) -> Option<Task> {
        let team = &self.handler.0;
        let following = async {
            let mut follower = team
                .server
                .store
                .follow(self.task.id.clone(), Detail::Status);
            let mut give_up_at = Instant::now() + MAX_STANDSTILL;
            loop {
                let news = timeout_at(give_up_at, follower.next()).await.ok()?;
                match news.map(|news| news.status) {
                    Ok(status) if status.has_ended() => break,
                    Ok(RunStatus::Interrupted) => {}
                    Ok(_) => give_up_at = Instant::now() + MAX_STANDSTILL,
                    Err(error) if error.kind() == StoreErrorKind::Unavailable => {}
                    Err(_) => return None,
                }
            }
            let run = self.handler.find(&self.caller, &self.task.id).await.ok()?;
            Some(self.handler.task(&run))
        };
        team.draining.run_until_cancelled(following).await?
    }
}

/// Whether a run had begun when it waited for the store in vain. Recovery will take it up, so its task has not failed.
fn is_left_interrupted(report: &Report) -> bool {
    let stop = report.stop();
    let is_outage = stop.is_some_and(|stop| stop.kind() == StopKind::Store && stop.retryable());
    is_outage && !report.path().is_empty()
}
