//! Following an A2A task, whichever process drives its run.

use std::sync::Arc;
use std::time::Duration;

use a2a::{StreamResponse, Task, TaskState};
use futures::stream::{self, BoxStream, StreamExt};
use handoff_runtime::internal::server::{Backend, Detail};
use handoff_runtime::{Report, RunStatus, StopDetail, StopKind, StoreErrorKind};
use tokio::time::{Instant, timeout_at};

use super::service::Service;
use super::tasks;
use crate::job::{Follower, Job, JobEnd, News, Rest};
use crate::team::Caller;

/// A task is followed for this long while nobody drives it or the store is away. It is then given as still working.
const MAX_STANDSTILL: Duration = Duration::from_secs(60);

/// Where news of a task comes from.
pub(super) enum Source {
    /// This process drives it.
    Job(Follower),
    Store,
    /// It has ended, or awaits its caller.
    Nothing,
}

impl Source {
    pub(super) fn job(job: Job) -> Self {
        Self::Job(Follower::watching(job))
    }
}

/// Where a stream closes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// Where the task ends or needs input.
    Rest,
    End,
}

pub(super) struct Followed {
    service: Arc<Service>,
    caller: Caller,
    task: Task,
    source: Source,
    /// The stream has some text, which the next goes on from.
    has_text: bool,
}

impl Followed {
    pub(super) fn new(service: &Arc<Service>, caller: Caller, task: Task, source: Source) -> Self {
        Self {
            service: service.clone(),
            caller,
            task,
            source,
            has_text: false,
        }
    }

    /// Waits until the store has the task, or it has been refused.
    pub(super) async fn started(&mut self) {
        if let Source::Job(follower) = &mut self.source {
            follower.job.started().await;
        }
    }

    pub(super) fn at_once(&self) -> Task {
        let Source::Job(follower) = &self.source else {
            return self.task.clone();
        };
        match follower.job.ended().as_ref().and_then(last_word) {
            Some(report) => self.service.ended(self.task.clone(), report),
            None => self.task.clone(),
        }
    }

    /// The task once it has ended or needs input. If the server shuts down first, it is still working.
    pub(super) async fn at_rest(mut self) -> Task {
        let rested = match &mut self.source {
            Source::Job(follower) => {
                let end = follower.job.end().await;
                self.after(end).await
            }
            Source::Store => self.rest_in_store().await,
            Source::Nothing => None,
        };
        rested.unwrap_or(self.task)
    }

    /// The task, and then its answer as it comes.
    pub(super) fn into_events(self, until: Until) -> BoxStream<'static, StreamResponse> {
        let first = StreamResponse::Task(self.task.clone());
        let rest = stream::unfold(self, move |mut followed| async move {
            let events = followed.next_events(until).await?;
            Some((stream::iter(events), followed))
        });
        stream::iter([first]).chain(rest.flatten()).boxed()
    }

    async fn next_events(&mut self, until: Until) -> Option<Vec<StreamResponse>> {
        let rested = match &mut self.source {
            Source::Job(follower) => match follower.next().await {
                News::Text(text) => {
                    let append = std::mem::replace(&mut self.has_text, true);
                    return Some(vec![tasks::more(&self.task, &text, append)]);
                }
                News::Break => {
                    self.has_text = false;
                    return Some(Vec::new());
                }
                News::Step(_) => return Some(Vec::new()),
                News::End(end) => self.after(end).await,
            },
            Source::Store => self.rest_in_store().await,
            Source::Nothing
                if until == Until::End && self.task.status.state == TaskState::InputRequired =>
            {
                return self.after_pause().await;
            }
            Source::Nothing => return None,
        };
        Some(self.close_drive(rested))
    }

    fn close_drive(&mut self, rested: Option<Task>) -> Vec<StreamResponse> {
        if let Some(task) = rested {
            self.task = task;
        }
        let source = std::mem::replace(&mut self.source, Source::Nothing);
        let has_text = std::mem::take(&mut self.has_text);
        tasks::closing(&self.task, |answer| match &source {
            Source::Job(follower) if has_text => match follower.rest(answer) {
                Rest::More(more) => Some(more.into()),
                Rest::Apart(_) | Rest::Instead(_) => None,
            },
            _ => None,
        })
    }

    /// Waits until the paused task goes on or is cancelled.
    async fn after_pause(&mut self) -> Option<Vec<StreamResponse>> {
        let draining = &self.service.team.draining;
        let task = draining
            .run_until_cancelled(self.change_in_store())
            .await??;

        // Every subscriber hears that it is working, also one that looks only when that is over.
        let mut events = Vec::new();
        if task.status.state != TaskState::Canceled {
            let mut working = tasks::working_again(task.clone());
            working.status.timestamp = task.status.timestamp;
            events.push(tasks::status_update(&working));
        }
        self.source = self.service.source_for(&task);
        self.task = task;
        if let Source::Nothing = self.source {
            events.extend(self.close_drive(None));
        }
        Some(events)
    }

    /// The task once it no longer asks what it did. Nothing if it is gone.
    async fn change_in_store(&self) -> Option<Task> {
        let id = &self.task.id;
        let mut follower = self
            .service
            .team
            .server
            .store
            .follow(id.clone(), Detail::Status);
        let mut last_change = None;
        loop {
            if follower
                .next()
                .await
                .is_err_and(|error| error.kind() != StoreErrorKind::Unavailable)
            {
                return None;
            }
            let changed = self.service.last_change(id).await.ok().flatten();
            if changed.is_none() || changed == last_change {
                continue;
            }
            let Ok(stored) = self.service.stored(&self.caller, id).await else {
                continue;
            };
            let (_, task) = stored?;
            if task.status.message != self.task.status.message {
                return Some(task);
            }
            last_change = changed;
        }
    }

    /// The task once this process is done with its run.
    async fn after(&self, end: JobEnd) -> Option<Task> {
        let report = match (last_word(&end), &end) {
            (Some(report), _) => report,
            (None, JobEnd::Elsewhere(_)) => return self.rest_in_store().await,
            (None, _) => return None,
        };
        let mut task = self.service.ended(self.task.clone(), report);
        if let Ok(Some(changed)) = self.service.last_change(&task.id).await {
            task.status.timestamp = Some(changed.into());
        }
        Some(task)
    }

    /// Reads only the run's status until that says that it has ended. Nothing if it cannot be followed that far.
    async fn rest_in_store(&self) -> Option<Task> {
        let team = &self.service.team;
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
            let (_, task) = self
                .service
                .stored(&self.caller, &self.task.id)
                .await
                .ok()??;
            Some(task)
        };
        team.draining.run_until_cancelled(following).await?
    }
}

/// The report of a job, unless its task goes on in another drive.
fn last_word(end: &JobEnd) -> Option<&Report> {
    match end {
        JobEnd::Reported(report) if !is_left_interrupted(report) => Some(report),
        JobEnd::Elsewhere(report) if has_lost_its_turn(report) => Some(report),
        _ => None,
    }
}

/// Whether a run never began, since its session has another turn under way.
fn has_lost_its_turn(report: &Report) -> bool {
    report
        .stop()
        .is_some_and(|stop| stop.detail() == Some(StopDetail::SessionBusy))
}

/// Whether a run had begun when it waited for the store in vain. Recovery will take it up, so its task has not failed.
fn is_left_interrupted(report: &Report) -> bool {
    let stop = report.stop();
    let is_outage = stop.is_some_and(|stop| stop.kind() == StopKind::Store && stop.retryable());
    is_outage && !report.path().is_empty()
}
