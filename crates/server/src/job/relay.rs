//! From a run's events to its job's log. Nothing that this leaves out can reach a caller.

use handoff_runtime::internal::shared::TARGET;
use handoff_runtime::{DraftOutcome, Event, Report, Run, RunError};
use tokio::sync::watch;

use super::{JobEnd, Log, Shown, Step, Update};
use crate::failure::Failure;

pub(crate) struct Relay {
    log: watch::Sender<Log>,
    shown: Shown,
    draft: Draft,
}

/// The text that was passed on last.
#[derive(Clone, Copy, PartialEq)]
enum Draft {
    None,
    Open {
        visit: u32,
        is_answer: bool,
    },
    /// If a retry follows, it broke off. Otherwise its agent went on to something else.
    Dropped {
        visit: u32,
    },
    Spoilt,
}

impl Relay {
    pub(super) fn new(log: watch::Sender<Log>, shown: Shown) -> Self {
        Self {
            log,
            shown,
            draft: Draft::None,
        }
    }

    pub(crate) async fn drive(&mut self, run: Run) -> JobEnd {
        let mut events = run.stream();
        while let Some(event) = events.next().await {
            match event {
                Event::Started { .. } => self.log.send_modify(|log| log.has_started = true),
                Event::Finished(ending) => return end_of(ending),
                event => {
                    if let Some(update) = self.step_in(&event).or_else(|| self.text_in(event)) {
                        self.log.send_modify(|log| log.updates.push(update));
                    }
                }
            }
        }
        JobEnd::CutOff
    }

    pub(crate) fn finish(self, end: JobEnd) {
        self.log.send_modify(|log| {
            log.has_started = true;
            log.end = Some(end);
        });
    }

    fn step_in(&self, event: &Event) -> Option<Update> {
        let step = match event {
            Event::ToolFinished { .. } => Step::Hidden,
            Event::AgentStarted { .. } if !self.shown.steps => Step::Hidden,
            _ if !self.shown.steps => return None,
            Event::AgentStarted { visit, agent, .. } => Step::Started {
                visit: *visit,
                agent: agent.clone(),
            },
            Event::AgentFinished { visit, .. } => Step::Finished { visit: *visit },
            Event::Handoff(handoff) => Step::Handoff {
                from: (**handoff).from().into(),
                to: handoff.to().into(),
            },
            _ => return None,
        };
        Some(Update::Step(step))
    }

    fn text_in(&mut self, event: Event) -> Option<Update> {
        let (draft, update) = match (event, self.draft) {
            (_, Draft::Spoilt) => return None,
            (
                Event::Text {
                    visit,
                    text,
                    is_answer,
                    may_be_answer,
                    ..
                },
                _,
            ) if is_answer || (may_be_answer && self.shown.live_text) => {
                (Draft::Open { visit, is_answer }, Update::Text(text))
            }
            (
                Event::DraftEnded {
                    visit: ended,
                    outcome,
                    ..
                },
                Draft::Open { visit, is_answer },
            ) if ended == visit => match outcome {
                DraftOutcome::Final => return None,
                DraftOutcome::Kept => (Draft::None, Update::SetAside),
                _ if is_answer => (Draft::Spoilt, Update::Spoilt),
                _ => (Draft::Dropped { visit }, Update::SetAside),
            },
            (Event::Retry { visit: retried, .. }, Draft::Dropped { visit }) if retried == visit => {
                (Draft::Spoilt, Update::Spoilt)
            }
            _ => return None,
        };
        self.draft = draft;
        Some(update)
    }
}

fn end_of(ending: Result<Report, RunError>) -> JobEnd {
    let error = match ending {
        Ok(report) => return JobEnd::Reported(report),
        Err(error) => error,
    };
    let report = error.report().clone();
    if handoff_store::is_anothers(&error) {
        return JobEnd::Elsewhere(report);
    }
    if Failure::of(&report).is_ours() {
        tracing::warn!(target: TARGET, run = report.run_id(), kind = error.kind().as_str(), "{error}");
    }
    JobEnd::Reported(report)
}
