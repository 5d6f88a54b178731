//! One message to another service, and all that is heard of the task that it starts or goes on with.

use std::sync::Arc;
use std::time::Duration;

use a2a::{Artifact, Message, StreamResponse, Task, TaskState, TaskStatus};
use a2a_client::transport::ServiceParams;
use futures::StreamExt;
use handoff_runtime::BoxError;
use handoff_runtime::internal::shared::cut;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::service::Service;
use super::{MAX_BYTES, parts};

const POLL: Duration = Duration::from_millis(500);
const CANCEL_TIME: Duration = Duration::from_secs(10);
/// What a part is counted at beside its content.
const PART_BYTES: usize = 64;

pub(super) enum Outcome {
    /// The parts of each artifact.
    Answer(Vec<Vec<a2a::Part>>),
    Question(String, PausedTask),
}

/// A task that awaits our answer. It is stored with the question.
#[derive(Serialize, Deserialize)]
pub(super) struct PausedTask {
    pub id: String,
    pub context_id: Option<String>,
    /// That of the message with which it asked.
    question_id: Option<String>,
}

/// Dropped while its task has not ended, it cancels that.
pub(super) struct Exchange {
    service: Arc<Service>,
    headers: ServiceParams,
    task_id: Option<String>,
    context_id: Option<String>,
    /// The question that the message answers.
    answered: Option<PausedTask>,
    status: Option<TaskStatus>,
    artifacts: IndexMap<String, Vec<a2a::Part>>,
    bytes: usize,
}

impl Exchange {
    pub(super) fn new(service: Arc<Service>, headers: ServiceParams) -> Self {
        Self {
            service,
            headers,
            task_id: None,
            context_id: None,
            answered: None,
            status: None,
            artifacts: IndexMap::new(),
            bytes: 0,
        }
    }

    pub(super) fn go_on_from(&mut self, task: PausedTask) {
        self.answered = Some(task);
    }

    pub(super) fn context_id(&self) -> Option<&str> {
        self.context_id.as_deref().filter(|id| !id.is_empty())
    }

    /// Its task outlives it.
    pub(super) fn leave_open(mut self) {
        self.task_id = None;
    }

    pub(super) async fn cancel(&self, task_id: String) {
        let _ = timeout(CANCEL_TIME, self.service.cancel(&self.headers, task_id)).await;
    }

    pub(super) async fn send(&mut self, message: Message) -> Result<Outcome, BoxError> {
        let mut events = self.service.send(&self.headers, message).await?;
        while self.is_working() {
            match events.next().await {
                Some(Ok(event)) if self.is_stale(&event) => self.hear_of_earlier(event)?,
                Some(Ok(event)) => self.hear(event)?,
                Some(Err(error)) if self.task_id.is_none() => return Err(error),
                // A stream that breaks once there is a task is made up for by asking after the task.
                Some(Err(_)) | None => break,
            }
        }
        while let Some(id) = self.task_id.clone().filter(|_| self.is_working()) {
            sleep(POLL).await;
            let task = self.service.get(&self.headers, id).await?;
            self.hear(task)?;
        }
        self.outcome()
    }

    fn is_working(&self) -> bool {
        self.status.as_ref().is_none_or(|status| {
            matches!(
                status.state,
                TaskState::Submitted | TaskState::Working | TaskState::Unspecified
            )
        })
    }

    /// A stream may begin with the task as it stood before our answer.
    fn is_stale(&self, event: &StreamResponse) -> bool {
        let (StreamResponse::Task(task), Some(answered)) = (event, &self.answered) else {
            return false;
        };
        let question = task
            .status
            .message
            .as_ref()
            .map(|message| &message.message_id);
        let is_same = question.is_none() || question == answered.question_id.as_ref();
        self.status.is_none() && task.status.state == TaskState::InputRequired && is_same
    }

    fn hear_of_earlier(&mut self, event: StreamResponse) -> Result<(), BoxError> {
        self.hear(event)?;
        if let Some(status) = &mut self.status {
            status.state = TaskState::Working;
        }
        Ok(())
    }

    fn hear(&mut self, event: StreamResponse) -> Result<(), BoxError> {
        match event {
            StreamResponse::Message(message) => {
                self.context_id = message.context_id.clone().or(self.context_id.take());
                self.status = Some(TaskStatus {
                    state: TaskState::Completed,
                    message: Some(message),
                    timestamp: None,
                });
            }
            StreamResponse::Task(task) => self.take_whole(task),
            StreamResponse::StatusUpdate(update) => {
                self.task_id = Some(update.task_id);
                self.context_id = Some(update.context_id);
                self.status = Some(update.status);
            }
            StreamResponse::ArtifactUpdate(update) => {
                if update.append != Some(true) {
                    self.artifacts
                        .entry(update.artifact.artifact_id.clone())
                        .or_default()
                        .clear();
                }
                self.add(update.artifact, 1);
            }
        }
        if self.bytes > MAX_BYTES {
            return Err("its answer is over 32 MiB".into());
        }
        Ok(())
    }

    fn take_whole(&mut self, task: Task) {
        self.task_id = Some(task.id);
        self.context_id = Some(task.context_id);
        self.status = Some(task.status);
        let Some(artifacts) = task.artifacts.filter(|artifacts| !artifacts.is_empty()) else {
            return;
        };
        self.artifacts.clear();
        self.bytes = 0;
        // A service that streams keeps each chunk as a part.
        let chunks = if self.service.streams { usize::MAX } else { 0 };
        for artifact in artifacts {
            self.add(artifact, chunks);
        }
    }

    /// The first `chunks` of its parts may continue the one before. So may any part of a file with the same name.
    fn add(&mut self, artifact: Artifact, chunks: usize) {
        let known = self.artifacts.entry(artifact.artifact_id).or_default();
        for (at, part) in artifact.parts.into_iter().enumerate() {
            self.bytes += parts::size_of(&part) + PART_BYTES;
            let is_named_alike = part.filename.is_some()
                && known
                    .last()
                    .is_some_and(|last| last.filename == part.filename);
            if at < chunks || is_named_alike {
                parts::append(known, part);
            } else {
                known.push(part);
            }
        }
    }

    fn outcome(&mut self) -> Result<Outcome, BoxError> {
        let status = self
            .status
            .as_ref()
            .ok_or("its stream ended before it had said anything")?;
        let message = status.message.as_ref();
        let said = message.map_or(&[][..], |message| &message.parts);

        let ending = match (&status.state, &self.task_id) {
            (TaskState::Completed, _) => {
                let mut artifacts =
                    Vec::from_iter(self.artifacts.drain(..).map(|(_, parts)| parts));
                let has_words = artifacts
                    .iter()
                    .any(|parts| !parts::words_of(parts).trim().is_empty());
                let is_news = |part: &&a2a::Part| {
                    !has_words || matches!(part.content, a2a::PartContent::Raw(_))
                };
                artifacts.push(said.iter().filter(is_news).cloned().collect());
                return Ok(Outcome::Answer(artifacts));
            }
            (TaskState::InputRequired, Some(id)) => {
                let task = PausedTask {
                    id: id.clone(),
                    context_id: self.context_id().map(String::from),
                    question_id: message.map(|message| message.message_id.clone()),
                };
                return Ok(Outcome::Question(self.question_in(said), task));
            }
            (TaskState::AuthRequired, _) => "asked for credentials, which a node cannot give",
            (TaskState::Canceled, _) => "had its task cancelled",
            _ => "ended its task without an answer",
        };
        let fault = format!("it {ending}: {}", cut(&parts::words_of(said), 500));
        Err(fault.trim_end_matches([':', ' ']).into())
    }

    /// A person reads it, so data counts only where there is no text. Some services ask in an artifact.
    fn question_in(&self, said: &[a2a::Part]) -> String {
        let texts = Vec::from_iter(said.iter().filter(|part| part.as_text().is_some()).cloned());
        let latest = self.artifacts.last().map_or(&[][..], |(_, parts)| parts);
        let mut candidates = [&texts, said, latest].into_iter().map(parts::words_of);
        candidates
            .find(|words| !words.trim().is_empty())
            .unwrap_or("It needs more input, and has not said what.".into())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_open = self
            .status
            .as_ref()
            .is_some_and(|status| !status.state.is_terminal());
        if let Some(id) = self.task_id.take().filter(|_| is_open)
            && let Ok(tokio) = tokio::runtime::Handle::try_current()
        {
            let orphan = Self::new(self.service.clone(), std::mem::take(&mut self.headers));
            tokio.spawn(async move { orphan.cancel(id).await });
        }
    }
}
