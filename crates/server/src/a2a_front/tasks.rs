//! Runs as A2A tasks. A task is nothing but its run, so it lasts as long as the store does.

use std::collections::HashMap;
use std::time::SystemTime;

use a2a::{
    A2AError, Artifact, Message, Part, PartContent, Role, StreamResponse, Task,
    TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use handoff_runtime::internal::shared::digest;
use handoff_runtime::{Pending, Report, Request, RunStatus, RunSummary, Stop, StopKind};
use serde_json::{Value, json};

use super::pause;
use crate::conversation::attachment;
use crate::failure::Failure;

const ANSWER: &str = "answer";

pub(super) fn request(message: &Message) -> Result<Request, A2AError> {
    let part = |part: &Part| match &part.content {
        PartContent::Text(text) => Some(handoff_runtime::Part::text(text)),
        PartContent::Data(data) => Some(handoff_runtime::Part::text(data.to_string())),
        PartContent::Raw(bytes) => attachment(
            part.filename.as_deref(),
            part.media_type.as_deref()?,
            bytes.clone(),
        ),
        PartContent::Url(_) => None,
    };
    let parts: Vec<_> = message
        .parts
        .iter()
        .map(part)
        .collect::<Option<_>>()
        .ok_or_else(A2AError::content_type_not_supported)?;
    if parts
        .iter()
        .all(|part| part.as_text().is_some_and(|text| text.trim().is_empty()))
    {
        return Err(A2AError::invalid_params(
            "the message is empty; give it a text part",
        ));
    }
    Ok(parts.into_iter().fold(Request::default(), Request::part))
}

fn state(state: RunStatus, stop: Option<StopKind>) -> TaskState {
    match (state, stop) {
        (RunStatus::Queued, _) => TaskState::Submitted,
        (RunStatus::Completed, _) => TaskState::Completed,
        (RunStatus::Paused, _) => TaskState::InputRequired,
        _ if !state.has_ended() => TaskState::Working,
        (_, Some(StopKind::Cancelled)) => TaskState::Canceled,
        (_, Some(StopKind::Invalid | StopKind::Guard | StopKind::Refusal)) => TaskState::Rejected,
        _ => TaskState::Failed,
    }
}

fn artifact(id: &str, part: Part) -> Artifact {
    Artifact {
        artifact_id: id.into(),
        name: Some(id.into()),
        description: None,
        parts: vec![part],
        metadata: None,
        extensions: None,
    }
}

fn object(value: Value) -> Option<HashMap<String, Value>> {
    serde_json::from_value(value).ok()
}

pub(super) fn working(id: &str, context: &str) -> Task {
    let status = TaskStatus {
        state: TaskState::Working,
        message: None,
        timestamp: Some(SystemTime::now().into()),
    };
    Task {
        id: id.into(),
        context_id: context.into(),
        status,
        artifacts: None,
        history: None,
        metadata: None,
    }
}

/// A task with its state alone.
pub(super) fn brief(run: &RunSummary, changed: SystemTime) -> Task {
    let status = TaskStatus {
        state: state(run.status(), run.stop_kind()),
        message: None,
        timestamp: Some(changed.into()),
    };
    Task {
        status,
        ..working(run.run_id(), run.session().unwrap_or_default())
    }
}

/// `task` as it stands with this report. `pending` is what its caller may reply to.
pub(super) fn ended(mut task: Task, report: &Report, pending: &[&Pending]) -> Task {
    task.status.state = state(report.status().into(), report.stop().map(Stop::kind));
    let message = match report.stop().map(Stop::kind) {
        None => {
            let files = report.artefacts().iter().map(|file| {
                artifact(
                    &format!("file:{}", file.name()),
                    Part::raw(file.bytes())
                        .with_media_type(file.media_type())
                        .with_filename(file.name()),
                )
            });
            task.artifacts = Some(
                std::iter::once(artifact(ANSWER, Part::text(report.output())))
                    .chain(files)
                    .collect(),
            );
            return task;
        }
        Some(StopKind::Approval) => asking(&task, pending),
        Some(kind) => {
            let failure = Failure::of(report);
            task.metadata = object(json!({"stop": kind, "retryable": failure.retryable}));
            message_of(&task, Role::Agent, "end", vec![Part::text(failure.message)])
        }
    };
    task.status.message = Some(message);
    task
}

/// Its id is the same for every reader, on every server. `name` tells it from the task's other messages.
pub(super) fn message_of(task: &Task, role: Role, name: &str, parts: Vec<Part>) -> Message {
    Message {
        message_id: format!("message-{}", digest(&[&task.id, name])),
        task_id: Some(task.id.clone()),
        context_id: Some(task.context_id.clone()),
        ..Message::new(role, parts)
    }
}

pub(super) fn asking(task: &Task, pending: &[&Pending]) -> Message {
    let ids = Vec::from_iter(pending.iter().map(|item| item.id()));
    message_of(task, Role::Agent, &ids.join(" "), pause::asked(pending))
}

/// The same task, with its history, once work on it goes on.
pub(super) fn working_again(task: Task) -> Task {
    Task {
        history: task.history,
        ..working(&task.id, &task.context_id)
    }
}

fn update(task: &Task, artifact: Artifact, append: bool, is_last: bool) -> StreamResponse {
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id: task.id.clone(),
        context_id: task.context_id.clone(),
        artifact,
        append: Some(append),
        last_chunk: Some(is_last),
        metadata: None,
    })
}

pub(super) fn more(task: &Task, text: &str, append: bool) -> StreamResponse {
    update(task, artifact(ANSWER, Part::text(text)), append, false)
}

/// The last events of a drive. `rest` gives what the stream lacks of an answer, unless that replaces what it has.
pub(super) fn closing(task: &Task, rest: impl Fn(&str) -> Option<String>) -> Vec<StreamResponse> {
    let mut events = Vec::new();
    for whole in task.artifacts.iter().flatten() {
        events.push(match whole.parts[0].as_text().and_then(&rest) {
            Some(rest) => update(task, artifact(ANSWER, Part::text(rest)), true, true),
            None => update(task, whole.clone(), false, true),
        });
    }
    events.push(status_update(task));
    events
}

pub(super) fn status_update(task: &Task) -> StreamResponse {
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id: task.id.clone(),
        context_id: task.context_id.clone(),
        status: task.status.clone(),
        metadata: task.metadata.clone(),
    })
}
