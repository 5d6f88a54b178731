//! The runs that this console drives. Pages read them from the store like any other, but for a reply that is being written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handoff_runtime::{DraftOutcome, Event, Events, Run, StopKind};
use handoff_store::is_anothers;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::http::Rejection;
use crate::team::DriveRuntime;

const MAX_DRIVES: usize = 64;
const MAX_REFUSALS: usize = 1000;
/// How long a run that has been opened is watched for a refusal, before its operator is told that it goes on.
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// How long runs under way get at shutdown.
const DRAIN_TIME: Duration = Duration::from_secs(25);

pub(crate) struct Drives {
    pub tasks: TaskTracker,
    pub draining: CancellationToken,
    halted: CancellationToken,
    slots: Arc<Semaphore>,
    drafts: Mutex<HashMap<String, DraftReply>>,
    /// Why each of these runs last failed to go on. The store has no word of that, since nothing was changed.
    refusals: Mutex<IndexMap<String, RefusedDrive>>,
}

#[derive(Clone, Serialize)]
pub(crate) struct DraftReply {
    agent: Arc<str>,
    text: String,
    #[serde(skip)]
    visit: u32,
}

#[derive(Clone)]
pub(crate) struct RefusedDrive {
    pub message: String,
    /// The team no longer matches what the run has done.
    pub is_of_change: bool,
}

#[derive(PartialEq)]
pub(crate) enum Driven {
    Here,
    /// Another drive has the run, or has ended it.
    Elsewhere,
}

#[derive(Clone, PartialEq)]
enum Progress {
    Opening,
    /// It may yet turn out not to match its record.
    Opened,
    UnderWay,
    Elsewhere,
    Refused(String),
}

impl Default for Drives {
    fn default() -> Self {
        Self {
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            slots: Arc::new(Semaphore::new(MAX_DRIVES)),
            drafts: Mutex::default(),
            refusals: Mutex::default(),
        }
    }
}

impl Drives {
    pub(crate) fn draft_of(&self, run: &str) -> Option<DraftReply> {
        self.drafts.lock().get(run).cloned()
    }

    pub(crate) fn refusal_of(&self, run: &str) -> Option<RefusedDrive> {
        self.refusals.lock().get(run).cloned()
    }

    /// The same message again does not make its kind unknown.
    pub(crate) fn note_refusal(&self, run: &str, message: String, kind: Option<StopKind>) {
        let mut refusals = self.refusals.lock();
        if refusals
            .get(run)
            .is_none_or(|known| known.message != message)
        {
            let is_of_change = kind == Some(StopKind::Diverged);
            refusals.insert(
                run.into(),
                RefusedDrive {
                    message,
                    is_of_change,
                },
            );
        }
        if refusals.len() > MAX_REFUSALS {
            refusals.shift_remove_index(0);
        }
    }

    /// Drives a run on a task of its own, and waits until it is under way or has been refused.
    pub(crate) async fn start(
        self: &Arc<Self>,
        run: Run,
        team: DriveRuntime,
    ) -> Result<Driven, Rejection> {
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            let message =
                format!("the console drives {MAX_DRIVES} runs already; wait until one has ended");
            return Err(Rejection::unavailable(message));
        };
        let id = run.id().to_owned();
        self.refusals.lock().shift_remove(&id);

        let (progress, mut news) = watch::channel(Progress::Opening);
        let drives = self.clone();
        self.tasks.spawn(async move {
            let following = drives.follow(&id, run.stream(), progress);
            drives.halted.run_until_cancelled(following).await;
            drives.drafts.lock().remove(&id);
            if team.is_single_use {
                team.runtime.shut_down().await;
            }
            drop(slot);
        });

        let _ = news.wait_for(|now| *now != Progress::Opening).await;
        let _ = timeout(REFUSAL_TIME, news.wait_for(|now| *now != Progress::Opened)).await;
        match &*news.borrow() {
            Progress::Refused(message) => Err(Rejection::conflict(message)),
            Progress::Elsewhere => Ok(Driven::Elsewhere),
            _ => Ok(Driven::Here),
        }
    }

    async fn follow(&self, id: &str, mut events: Events, progress: watch::Sender<Progress>) {
        while let Some(event) = events.next().await {
            let before = progress.borrow().clone();
            let now = match (&event, before) {
                (_, Progress::UnderWay) => Progress::UnderWay,
                (Event::Started { .. }, _) => Progress::Opened,
                (Event::Finished(Ok(_)), Progress::Opening) => Progress::Elsewhere,
                (Event::Finished(Err(error)), _) if is_anothers(error) => Progress::Elsewhere,
                (Event::Finished(Err(error)), _) if error.kind() != StopKind::Approval => {
                    self.note_refusal(id, error.stop().message().into(), Some(error.kind()));
                    Progress::Refused(error.stop().message().into())
                }
                _ => Progress::UnderWay,
            };
            progress.send_replace(now);
            self.keep_draft(id, event);
        }
    }

    fn keep_draft(&self, id: &str, event: Event) {
        let mut drafts = self.drafts.lock();
        match event {
            // Of branches that write at the same time, the first is shown.
            Event::Text {
                visit, agent, text, ..
            } => {
                let draft = drafts.entry(id.into()).or_insert(DraftReply {
                    agent,
                    text: String::new(),
                    visit,
                });
                if draft.visit == visit {
                    draft.text += &text;
                }
            }
            Event::DraftEnded { visit, outcome, .. }
                if outcome != DraftOutcome::Final
                    && drafts.get(id).is_some_and(|draft| draft.visit == visit) =>
            {
                drafts.remove(id);
            }
            _ => {}
        }
    }

    /// Gives the runs under way their time, and drops the rest. Those can be resumed.
    pub(crate) async fn wind_down(&self) {
        self.draining.cancel();
        self.tasks.close();
        let _ = timeout(DRAIN_TIME, self.tasks.wait()).await;
        self.halted.cancel();
        let _ = timeout(REFUSAL_TIME, self.tasks.wait()).await;
    }
}
