//! A task's history: its request, and what its caller was asked and has replied. Files are left out.

use a2a::{A2AError, Message, Part, PartContent, Role, Task};
use handoff_runtime::Decision;
use handoff_store::{StoredRun, timeline_of};

use super::{Answer, tasks};

/// That of a task which this message has just begun.
pub(super) fn beginning_with(message: &Message, task: &Task) -> Vec<Message> {
    let is_words =
        |part: &&Part| matches!(part.content, PartContent::Text(_) | PartContent::Data(_));
    let parts = message.parts.iter().filter(is_words).cloned().collect();
    vec![request(task, Some(&message.message_id), parts)]
}

pub(super) fn of(run: &StoredRun, task: &Task) -> Vec<Message> {
    let timeline = timeline_of(run);
    let parts = vec![Part::text(&timeline.input)];
    let mut history = vec![request(task, timeline.message_id.as_deref(), parts)];

    // What an operator has decided was never put to the caller.
    let is_callers = |decision: &Decision| run.summary().owner() == Some(decision.by());
    for (item, decision) in run.decisions().filter(|(_, decision)| is_callers(decision)) {
        let name = format!("reply to {}", item.id());
        history.push(tasks::asking(task, &[item]));
        history.push(tasks::message_of(
            task,
            Role::User,
            &name,
            vec![Part::text(in_words(decision))],
        ));
    }
    history
}

fn request(task: &Task, id: Option<&str>, parts: Vec<Part>) -> Message {
    let mut message = tasks::message_of(task, Role::User, "request", parts);
    if let Some(id) = id.filter(|id| !id.is_empty()) {
        message.message_id = id.into();
    }
    message
}

fn in_words(decision: &Decision) -> String {
    let word = if decision.is_approved() {
        "approve"
    } else {
        "reject"
    };
    match (decision.text(), decision.reason()) {
        (Some(answer), _) => answer.into(),
        (None, Some(reason)) => format!("{word}: {reason}"),
        (None, None) => word.into(),
    }
}

/// How many of its latest messages a request wants.
#[derive(Clone, Copy)]
pub(super) struct Length(usize);

impl Length {
    pub(super) fn of(asked: Option<i32>) -> Answer<Self> {
        let length = asked.map_or(Ok(usize::MAX), usize::try_from);
        length
            .map(Self)
            .map_err(|_| A2AError::invalid_params("`historyLength` cannot be negative"))
    }

    pub(super) fn cut(self, mut task: Task) -> Task {
        if let Some(history) = &mut task.history {
            history.drain(..history.len().saturating_sub(self.0));
        }
        task.history.take_if(|history| history.is_empty());
        task
    }
}
