//! A job's news as AG-UI's events.

use std::sync::Arc;

use axum::http::StatusCode;
use handoff_runtime::Pending;
use handoff_store::{StoredRun, timeline_of};
use serde_json::{Value, json};
use uuid::Uuid;

use super::input::Input;
use crate::conversation::Call;
use crate::failure::Failure;
use crate::job::{Follower, News, Outcome, Rest, Step};
use crate::pause::{Ask, Ticket, approval_form, in_words};
use crate::team::Team;

/// Stands for the item in the id of an interrupt that only the operator can lift.
pub(super) const OPERATOR: &str = "operator";

pub(super) struct Writer {
    team: Arc<Team>,
    input: Input,
    events: Vec<Value>,
    /// The id of the message that is being written.
    open_message: Option<String>,
    /// Each visit under way, with its step's name.
    open_steps: Vec<(u32, String)>,
    past: Past,
    is_done: bool,
}

/// How many of the coming visits and handoffs the front end has been told of. A resume goes through them again.
#[derive(Default)]
struct Past {
    visits: usize,
    handoffs: usize,
}

/// Counts one off, if any is left.
fn is_past(left: &mut usize) -> bool {
    let is_past = *left > 0;
    *left = left.saturating_sub(1);
    is_past
}

impl Writer {
    pub(super) fn start(team: Arc<Team>, input: Input) -> Self {
        let started =
            json!({"type": "RUN_STARTED", "threadId": input.thread_id, "runId": input.run_id});
        Self {
            team,
            input,
            events: vec![started],
            open_message: None,
            open_steps: Vec::new(),
            past: Past::default(),
            is_done: false,
        }
    }

    /// The visit that paused is told of again, since it goes on.
    pub(super) fn leave_out_past_of(&mut self, run: &StoredRun) {
        let visits = &timeline_of(run).visits;
        self.past = Past {
            visits: visits.len().saturating_sub(1),
            handoffs: visits
                .iter()
                .filter(|visit| visit.handoff.is_some())
                .count(),
        };
    }

    /// The events that have not been sent.
    pub(super) fn take(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.events)
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    pub(super) fn tell(&mut self, news: News, follower: &Follower) {
        match news {
            News::Text(text) => self.write(&text),
            News::Break => self.close_message(),
            News::Step(step) => self.step(step),
            News::End(end) => match follower.job.outcome(end) {
                Outcome::Answered(report) => {
                    self.write_rest(follower.rest(report.output()));
                    self.finish(json!({"type": "success"}));
                }
                Outcome::Paused(report) => {
                    self.write_rest(follower.rest(""));
                    self.pause(report.run_id(), report.pending());
                }
                Outcome::Failed(failure) => {
                    self.write_rest(follower.rest(""));
                    self.fail(&failure);
                }
            },
        }
    }

    pub(super) fn pause<'a>(
        &mut self,
        run_id: &str,
        pending: impl IntoIterator<Item = &'a Pending>,
    ) {
        let interrupt = |item: &str, reason: &str, message: String| json!({"id": Ticket::write("interrupt", run_id, item), "reason": reason, "message": message});
        let of_item = |item: &Pending, reason: &str, form: Value| {
            let mut interrupt = interrupt(item.id(), reason, in_words(item));
            interrupt["responseSchema"] = form;
            interrupt["metadata"] =
                json!({"kind": item.kind(), "name": item.name(), "arguments": item.arguments()});
            interrupt
        };

        let interrupts = match self.team.server.next_ask(pending) {
            Ask::Calls(items) => {
                return self.hand_over(items.iter().map(|item| Call::of(run_id, item)));
            }
            Ask::Question(item) => {
                // It is a message too, so that a page which knows no interrupts shows it, and can answer in the next.
                self.close_message();
                self.write(&in_words(item));
                let form = item
                    .arguments()
                    .get("schema")
                    .filter(|form| form.is_object());
                vec![of_item(
                    item,
                    "input_required",
                    form.cloned().unwrap_or(json!({"type": "string"})),
                )]
            }
            Ask::Approvals(items) => Vec::from_iter(
                items
                    .iter()
                    .map(|item| of_item(item, "confirmation", approval_form())),
            ),
            Ask::Operator => {
                let message = "This awaits the operator's decision. Once that is made, resume it.";
                vec![interrupt(OPERATOR, "handoff:operator", message.into())]
            }
        };
        self.finish(json!({"type": "interrupt", "interrupts": interrupts}));
    }

    fn hand_over(&mut self, calls: impl Iterator<Item = Call>) {
        self.close_message();
        let parent = Uuid::now_v7().to_string();
        let mut ids = Vec::new();
        for Call {
            id,
            name,
            arguments,
        } in calls
        {
            // A front end that has the call already would add the arguments to those that it has.
            if !self.input.has_call(&id) {
                self.events.extend([
                    json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name, "parentMessageId": parent}),
                    json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}),
                    json!({"type": "TOOL_CALL_END", "toolCallId": id}),
                ]);
            }
            ids.push(id);
        }
        self.finish(json!({"type": "success", "pendingToolCallIds": ids}));
    }

    fn write(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        let id = self.open_message.get_or_insert_with(|| {
            let id = Uuid::now_v7().to_string();
            self.events
                .push(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}));
            id
        });
        self.events
            .push(json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}));
    }

    fn write_rest(&mut self, rest: Rest<'_>) {
        match rest {
            Rest::More(more) => self.write(more),
            Rest::Apart(text) => {
                self.close_message();
                self.write(text);
            }
            Rest::Instead(text) => {
                // A snapshot of the messages as they came takes the void text off the page.
                self.close_message();
                self.events
                    .push(json!({"type": "MESSAGES_SNAPSHOT", "messages": self.input.messages}));
                self.write(text);
            }
        }
    }

    fn close_message(&mut self) {
        if let Some(id) = self.open_message.take() {
            self.events
                .push(json!({"type": "TEXT_MESSAGE_END", "messageId": id}));
        }
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Started { visit, agent } if !is_past(&mut self.past.visits) => {
                // Steps that are under way together need names of their own.
                let is_taken = self.open_steps.iter().any(|(_, name)| **name == *agent);
                let name = if is_taken {
                    format!("{agent} #{visit}")
                } else {
                    agent.to_string()
                };
                self.events
                    .push(json!({"type": "STEP_STARTED", "stepName": name}));
                self.open_steps.push((visit, name));
            }
            Step::Finished { visit } => self.close_steps(|open| open == visit),
            Step::Handoff { from, to } if !is_past(&mut self.past.handoffs) => {
                self.events.push(
                    json!({"type": "CUSTOM", "name": "handoff", "value": {"from": from, "to": to}}),
                );
            }
            _ => {}
        }
    }

    fn close_steps(&mut self, is_meant: impl Fn(u32) -> bool) {
        let closed = self
            .open_steps
            .extract_if(.., |(visit, _)| is_meant(*visit));
        self.events
            .extend(closed.map(|(_, name)| json!({"type": "STEP_FINISHED", "stepName": name})));
    }

    fn end_with(&mut self, event: Value) {
        self.close_message();
        self.close_steps(|_| true);
        self.events.push(event);
        self.is_done = true;
    }

    fn finish(&mut self, outcome: Value) {
        let Input {
            thread_id, run_id, ..
        } = &self.input;
        self.end_with(json!({"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id, "outcome": outcome}));
    }

    fn fail(&mut self, failure: &Failure) {
        // A message that was turned away must have a reply, or it would be sent again with each later one.
        if failure.status == StatusCode::BAD_REQUEST {
            self.close_message();
            self.write(&failure.message);
        }
        self.end_with(
            json!({"type": "RUN_ERROR", "message": failure.message, "code": failure.code}),
        );
    }
}
