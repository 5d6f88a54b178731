//! Following an A2A task to its end, whichever process drives its run.

use a2a::{StreamResponse, Task};
use futures::{StreamExt, stream};
use handoff_runtime::StoreErrorKind;
use handoff_runtime::internal::server::{Backend, Detail};

use crate::a2a_front::{Events, Handler};
use crate::a2a_tasks as tasks;
use crate::team::{Caller, Job, JobEnd, JobNews};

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
            loop {
                match follower.next().await {
                    Ok(news) if news.status.has_ended() => break,
                    Err(error) if error.kind() != StoreErrorKind::Unavailable => return None,
                    Ok(_) | Err(_) => {}
                }
            }
            let run = self.handler.find(&self.caller, &self.task.id).await.ok()?;
            Some(self.handler.task(&run))
        };
        team.draining.run_until_cancelled(following).await?
    }
}
