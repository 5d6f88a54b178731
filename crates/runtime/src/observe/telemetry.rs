//! What one branch tells of itself: its events, its log lines, and the span that new spans go under.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tracing::{Span, info, warn};

use super::spans::user_of;
use crate::base::key::Key;
use crate::base::stop::StopKind;
use crate::base::{Name, TARGET};
use crate::budget::{Crossing, Crowding};
use crate::model::{ModelError, ModelInfo, ToolCall};
use crate::plan::PlannedModel;
use crate::report::event::{DraftOutcome, Event};
use crate::team::context::RunFacts;

pub(crate) struct Telemetry {
    events: Option<UnboundedSender<Event>>,
    span: Span,
    /// What every span says of the run.
    session: Option<Name>,
    user: Option<Name>,
    /// The number of the visit that is under way, and its agent.
    visit: u32,
    agent: Name,
    /// Text has been streamed, and its reader has yet to learn what became of it.
    has_draft: bool,
    /// Nothing can follow what the model is writing.
    pub writes_answer: bool,
    /// Only a call of its own can.
    pub may_write_answer: bool,
    /// No text is shown, here or in any branch under this one, since a guardrail has yet to pass it or is writing it.
    pub hides_text: bool,
}

impl Telemetry {
    pub(crate) fn new(span: Span, events: Option<UnboundedSender<Event>>) -> Self {
        Self {
            events,
            span,
            session: None,
            user: None,
            visit: 0,
            agent: Name::default(),
            has_draft: false,
            writes_answer: false,
            may_write_answer: false,
            hides_text: false,
        }
    }

    pub(crate) fn of_run(self, run: &RunFacts) -> Self {
        if self.span.is_disabled() {
            return self;
        }
        Self {
            session: run.session.clone(),
            user: user_of(run).map(Name::from),
            ..self
        }
    }

    pub(super) fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub(crate) fn silent() -> Self {
        Self::new(Span::none(), None)
    }

    pub(crate) fn fork(&self) -> Self {
        Self {
            session: self.session.clone(),
            user: self.user.clone(),
            visit: self.visit,
            agent: self.agent.clone(),
            hides_text: self.hides_text,
            ..Self::new(self.span.clone(), self.events.clone())
        }
    }

    /// The parent of whatever span comes next.
    pub(crate) fn span(&self) -> &Span {
        &self.span
    }

    /// Makes `span` the parent of what comes next, and gives back the one that was.
    pub(crate) fn replace_span(&mut self, span: Span) -> Span {
        std::mem::replace(&mut self.span, span)
    }

    /// Makes the event only if the run is streamed.
    pub(crate) fn emit(&self, event: impl FnOnce() -> Event) {
        if let Some(events) = &self.events {
            // Nobody is listening any more only while the run is being dropped.
            let _ = events.send(event());
        }
    }

    pub(crate) fn agent_started(&mut self, visit: u32, agent: Name, depth: u32) {
        self.visit = visit;
        self.agent = agent;
        self.writes_answer = false;
        self.may_write_answer = false;
        self.emit(|| Event::AgentStarted {
            visit,
            agent: self.agent.clone(),
            depth,
        });
    }

    pub(crate) fn agent_finished(&self) {
        self.emit(|| Event::AgentFinished {
            visit: self.visit,
            agent: self.agent.clone(),
        });
    }

    /// Passes on text while a model writes it. Call [`Self::note_draft`] when the call is over.
    pub(crate) fn stream(&self, text: &str) {
        if self.hides_text {
            return;
        }
        self.emit(|| Event::Text {
            visit: self.visit,
            agent: self.agent.clone(),
            text: text.into(),
            is_answer: self.writes_answer,
            may_be_answer: self.may_write_answer,
        });
    }

    pub(crate) fn note_draft(&mut self) {
        self.has_draft = !self.hides_text;
    }

    /// Adds text to the draft.
    pub(crate) fn draft(&mut self, text: &str) {
        self.stream(text);
        self.note_draft();
    }

    /// Shows a whole text, unless it was streamed as it was written.
    pub(crate) fn draft_unless_shown(&mut self, text: &str) {
        if !self.has_draft {
            self.draft(text);
        }
    }

    pub(crate) fn end_draft(&mut self, outcome: DraftOutcome) {
        if std::mem::take(&mut self.has_draft) {
            self.emit(|| Event::DraftEnded {
                visit: self.visit,
                agent: self.agent.clone(),
                outcome,
            });
        }
    }

    pub(crate) fn tool_started(&self, key: &Key, call: &ToolCall) {
        self.emit(|| Event::ToolStarted {
            visit: self.visit,
            agent: self.agent.clone(),
            call: key.to_string(),
            tool: call.name.clone(),
            arguments: call.arguments.clone(),
        });
    }

    pub(crate) fn tool_finished(
        &self,
        key: &Key,
        call: &ToolCall,
        result: Arc<str>,
        is_error: bool,
    ) {
        self.emit(|| Event::ToolFinished {
            visit: self.visit,
            agent: self.agent.clone(),
            call: key.to_string(),
            tool: call.name.clone(),
            result,
            is_error,
        });
    }

    /// A call that failed with `error` is made again after `wait`, on `model`.
    pub(crate) fn retry(&self, model: &ModelInfo, error: &ModelError, wait: Duration) {
        info!(
            target: TARGET, parent: &self.span,
            cause = error.kind().as_str(), model = model.label(), wait_s = wait.as_secs_f64(),
            "retry"
        );
        self.emit(|| Event::Retry {
            visit: self.visit,
            agent: self.agent.clone(),
            model: model.label(),
            error: error.to_string(),
            wait,
        });
    }

    pub(crate) fn budget_warning(&self, crossing: Crossing) {
        let Crossing { scope, share, .. } = crossing;
        let kind = crossing.resource.kind();
        info!(
            target: TARGET, parent: &self.span,
            { handoff.scope = %scope, handoff.resource = kind.as_str(), share },
            "budget warning"
        );
        self.emit(|| Event::BudgetWarning { scope, kind, share });
    }

    /// Calls to `model` wait for one another's holds.
    pub(crate) fn crowded(&self, crowding: &Crowding, model: &PlannedModel) {
        let Crowding {
            owner,
            resource,
            running,
            ..
        } = crowding;
        warn!(
            target: TARGET, parent: &self.span,
            "calls run only {running} at a time while others wait, since each holds its worst case, {}, of {owner}'s \
             `{}` cap of {}; lower `max_output_tokens` of the model `{}` from {}, or raise the cap",
            resource.words(crowding.hold),
            resource.kind(),
            resource.words(crowding.cap),
            model.alias,
            model.config.max_output_tokens,
        );
    }

    pub(crate) fn fell_silent(&self, model: &ModelInfo) {
        warn!(
            target: TARGET, parent: &self.span,
            "`{}` has been silent for longer than usual, so new calls on a pool wait until it is heard from",
            model.label(),
        );
    }

    pub(crate) fn count_failed(&self, model: &ModelInfo, fault: &str) {
        warn!(
            target: TARGET, parent: &self.span,
            "`{}` did not count a request's tokens, so it is held by its bytes: {fault}",
            model.label()
        );
    }

    pub(crate) fn model_corrected(&self, fault: &str) {
        info!(target: TARGET, parent: &self.span, fault, "model corrected");
    }

    pub(crate) fn landing_softly(&self, cap: StopKind) {
        info!(
            target: TARGET, parent: &self.span,
            { handoff.resource = cap.as_str() },
            "landing softly"
        );
    }

    pub(crate) fn handoffs_withheld(&self, depth_cap: u32) {
        info!(
            target: TARGET, parent: &self.span,
            { handoff.depth_cap = i64::from(depth_cap) },
            "handoffs withheld at the depth cap"
        );
    }
}
