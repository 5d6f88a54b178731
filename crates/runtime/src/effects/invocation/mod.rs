//! Calling one tool: its bound arguments, its hooks, the check of its arguments, a person's approval, the tool itself, and what it sets.
//!
//! [`Invocation::pass_hooks`] and [`Invocation::prepare`] do all that comes before the tool, and [`Invocation::finish`]
//! the rest. In between, `flow` decides which calls of a reply run together.

mod attempt;
mod fee;
mod hooks;
mod output;

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;
use tracing::Span;

use self::attempt::{RecordedAttempt, ToolResult};
pub(super) use self::fee::charge_of_fee;
use super::question::{Consent, Question};
use super::{BranchKey, CodeStep, Effects};
use crate::base::TARGET;
use crate::base::approval::{Decision, PendingKind};
use crate::base::stop::Stop;
use crate::conversation::cut_short::INTERRUPTED;
use crate::conversation::state::Changes;
use crate::conversation::transcript::{Body, Entry};
use crate::journal::{RecordKind, code};
use crate::model::{Round, ToolCall, ToolUse};
use crate::observe::{self, Measurement};
use crate::team::context::Context;
use crate::team::template::Locals;
use crate::team::tool::{Answered, CalledBy, ToolConfig, ToolOutput, ToolQuestion, Unbound};

const NOT_BEGUN: &str = "The run ended before this could begin.";
const AWAITS_PERSON: &str = "It awaits a person.";
const TOO_EARLY: &str =
    "Not run: this tool needs something that an earlier step has yet to establish. Do that first.";
const NOT_MADE_AGAIN: &str =
    "This call was cut off, and may or may not have taken effect. It was not made again";

/// A result that comes from outside the run is asked for as this attempt, which no tool makes.
const ELSEWHERE: u32 = 0;

/// A call of a tool. The context of its step holds its key.
pub(crate) struct Invocation<'a> {
    pub tool: &'a ToolConfig,
    pub arguments: Value,
    pub step: CodeStep,
    /// Its `bind`, a hook or a person has given it other arguments than the model did.
    was_edited: bool,
    /// How many of the agent's hooks, from the first on, have let it pass and so see its output.
    hooks_passed: usize,
    approval: Option<Decision>,
    follows_record_only: bool,
    /// An attempt has begun, in this drive or an earlier one.
    may_have_effect: bool,
}

/// Where a call stands among those of its reply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// Nothing is in its way.
    Clear,
    /// An earlier call awaits a person. This one may be put to a person too, and does not run.
    Behind,
    /// The same, and one of them is `ordered`, so the state that this one will see is not known yet.
    BehindOrdered,
}

/// What its hooks, the record and any person say of a call.
pub(crate) enum Standing {
    /// It has its result already: from an earlier drive, a hook or a person.
    Settled(ToolOutput),
    /// A person has rejected it, or it comes too early, and the model is told so in these words.
    Rejected(String),
    /// Its arguments do not meet the schema, for this reason.
    Malformed(String),
    /// It is to be made, as the attempt of this number.
    Due(u32),
}

impl<'a> Invocation<'a> {
    pub(crate) fn new(tool: &'a ToolConfig, arguments: Value, context: Context) -> Self {
        Self {
            tool,
            arguments,
            step: CodeStep::new(context),
            was_edited: false,
            hooks_passed: 0,
            approval: None,
            follows_record_only: false,
            may_have_effect: false,
        }
    }

    /// The output of a call that stands alone. `call` and `span` are how it is shown.
    pub(crate) async fn run(
        &mut self,
        effects: &Effects,
        call: &ToolCall,
        span: &Span,
    ) -> Result<ToolOutput, Stop> {
        let standing = match self.pass_hooks(effects, Place::Clear).await? {
            Some(standing) => standing,
            None => self.prepare(effects, Place::Clear, span).await?,
        };
        self.finish(effects, standing, call, span).await
    }

    /// Binds its arguments. Gives the call's standing if the agent's hooks answer it, or leave it with wrong arguments.
    pub(crate) async fn pass_hooks(
        &mut self,
        effects: &Effects,
        place: Place,
    ) -> Result<Option<Standing>, Stop> {
        let has_hooks = !effects.plan().hooks_of(&effects.agent).is_empty();
        self.follows_record_only =
            place == Place::BehindOrdered && (has_hooks || !self.tool.sets.is_empty());
        if let Some(binding) = &self.tool.binding {
            // It may read the state, which the call before has yet to change.
            if place == Place::BehindOrdered {
                return Err(Stop::unrecorded("a call with bound arguments"));
            }
            if let Err(unbound) = binding.apply(&mut self.arguments, &self.step.context) {
                return self.without_binding(unbound, effects);
            }
            self.was_edited = true;
        }

        if has_hooks {
            let following = self.following_only(effects);
            let effects = following.as_deref().unwrap_or(effects);
            if let Some(output) = Box::pin(hooks::before(self, effects)).await? {
                return Ok(Some(Standing::Settled(output)));
            }
        }
        // Otherwise they were checked when the call was judged.
        if (has_hooks || self.tool.called_by == CalledBy::Action)
            && let Err(why) = self.tool.check(&self.arguments)
        {
            return Ok(Some(Standing::Malformed(why)));
        }
        if let Some(binding) = &self.tool.binding
            && let Err(unbound) = binding.check(&self.arguments, self.tool.spec.name())
        {
            return self.without_binding(unbound, effects);
        }
        Ok(None)
    }

    /// A model that has called too early is told so. Nothing else can mend it.
    fn without_binding(
        &self,
        unbound: Unbound,
        effects: &Effects,
    ) -> Result<Option<Standing>, Stop> {
        if !unbound.awaits_state || self.tool.called_by != CalledBy::Agent {
            return Err(unbound.stop);
        }
        if effects.mode.may_act() {
            tracing::warn!(target: TARGET, "`{}` was not run, since {}", self.tool.spec.name(), unbound.stop);
        }
        Ok(Some(Standing::Rejected(TOO_EARLY.into())))
    }

    /// For a call that has passed its hooks. It pauses where a decision or an answer is missing.
    pub(crate) async fn prepare(
        &mut self,
        effects: &Effects,
        place: Place,
        span: &Span,
    ) -> Result<Standing, Stop> {
        let following = self.following_only(effects);
        let effects = following.as_deref().unwrap_or(effects);

        let mut state = None;
        let standing = match (self.ask_approval(effects).transpose(), self.tool.awaits) {
            // It may have sub-calls on record all the same, in a fork that began among them.
            (Some(standing), _) => standing,
            (None, Some(kind)) => return self.ask_for_result(effects, kind),
            (None, None) => self.by_attempts(effects, place, &mut state),
        };
        if effects.record().is_some() && !matches!(standing, Ok(Standing::Due(_))) {
            let key = self.step.context.key.inside_tool();
            Box::pin(self.step.follow_sub_calls(effects, &key, span)).await?;
        }
        match state {
            Some(changes) => self.step.take_changes(changes),
            None if standing.is_ok() => self.step.take_changes_of_sub_calls()?,
            None => {}
        }
        standing
    }

    /// What the model is told of the call, once it has been made if it was due.
    pub(crate) async fn finish(
        &mut self,
        effects: &Effects,
        standing: Standing,
        call: &ToolCall,
        span: &Span,
    ) -> Result<ToolOutput, Stop> {
        let following = self.following_only(effects);
        let effects = following.as_deref().unwrap_or(effects);
        let key = self.step.context.key.clone();

        let edited = self
            .was_edited
            .then(|| ToolCall::new(call.id(), call.name(), self.arguments.to_string()));
        if let Some(edited) = &edited {
            observe::record_text(span, "gen_ai.tool.call.arguments", edited.arguments());
        }
        let call = edited.as_ref().unwrap_or(call);
        effects.telemetry.tool_started(&key, call);

        let is_new = matches!(standing, Standing::Due(_));
        let started = Instant::now();
        let result = self.result(effects, standing, span).await;

        let (text, error) = match &result {
            Ok(result) => (result.output.text.clone(), result.error),
            Err(stop) if !stop.pending().is_empty() => (AWAITS_PERSON.into(), None),
            Err(stop) if self.may_have_effect => (INTERRUPTED.into(), Some(stop.kind().as_str())),
            Err(stop) => (NOT_BEGUN.into(), Some(stop.kind().as_str())),
        };
        observe::record_usage(span, &self.step.fees);
        observe::end_tool(span, &text, error);
        if is_new {
            let name = self.tool.spec.name();
            let time = started.elapsed();
            observe::measure(|take| take(Measurement::Tool { name, time, error }));
        }
        effects
            .telemetry
            .tool_finished(&key, call, text, error.is_some());

        result.map(|result| result.output)
    }

    /// The call as a round of its own, for a tool that no model has called. None is to see its arguments or its result.
    pub(crate) fn as_round(&self, result: &Result<ToolOutput, Stop>) -> Option<Entry> {
        let tool = ToolUse {
            call: ToolCall::new("", self.tool.spec.name(), ""),
            result: result.as_ref().map_or(INTERRUPTED, |_| "").into(),
            is_error: result.as_ref().map_or(true, ToolOutput::is_error),
            control: false,
            parts: Box::default(),
        };
        self.may_have_effect.then(|| {
            Entry::new(Body::Round {
                agent: self.step.context.agent.clone(),
                round: Arc::new(Round::new(Arc::default(), vec![tool])),
            })
        })
    }

    /// What a model is told beside the result, if a person has approved the call with more than a yes.
    pub(crate) fn remark(&self) -> Option<String> {
        self.approval.as_ref()?.remark()
    }

    async fn result(
        &mut self,
        effects: &Effects,
        standing: Standing,
        span: &Span,
    ) -> Result<ToolResult, Stop> {
        let mut result = match standing {
            Standing::Rejected(words) | Standing::Malformed(words) => {
                return Ok(ToolOutput::text(words).failed(true).into());
            }
            Standing::Settled(output) => output.into(),
            Standing::Due(number) => {
                let result = attempt::make(self, effects, number, span).await?;
                if let Some(question) = &result.output.question {
                    // Nobody can have answered it yet, so this pauses.
                    self.ask_for_tool(effects, question, number)?;
                }
                result
            }
        };

        // Any other failure ends the run, and its hooks will see the result of the resume.
        let is_final = !result.output.is_error || self.tool.called_by == CalledBy::Agent;
        if is_final
            && self.hooks_passed > 0
            && let Some(changed) = Box::pin(hooks::after(self, effects, &result.output)).await?
        {
            result = changed.into();
        }
        if !self.tool.sets.is_empty() && !result.output.is_error {
            let text = &*result.output.text;
            let value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
            let locals = Locals {
                arguments: Some(&self.arguments),
                result: Some(&value),
                ..Locals::default()
            };
            let key = self.step.context.key.after(code::SET);
            self.step.assign(effects, &key, &self.tool.sets, locals)?;
        }
        Ok(result)
    }

    fn following_only(&self, effects: &Effects) -> Option<Box<Effects>> {
        self.follows_record_only.then(|| {
            let mut following = Box::new(effects.fork(BranchKey(self.step.context.key.clone())));
            following.follow_record_only();
            following
        })
    }

    /// Gives the call's standing if it may not go on, and takes any arguments that an approval gives.
    fn ask_approval(&mut self, effects: &Effects) -> Result<Option<Standing>, Stop> {
        let mut question = self.question(PendingKind::Tool, None);
        if !self.tool.is_repeatable
            && let Some(run) = effects.run.called_before.get(self.tool.spec.name())
        {
            question.kind = PendingKind::Rerun;
            question.called_in = Some(run);
        }
        let is_needed = || match &self.tool.approval {
            None if question.called_in.is_none() => false,
            _ if self.has_begun(effects, 1) => false,
            Some(rule) if question.called_in.is_none() => {
                rule.is_needed(&self.step.context, &self.arguments)
            }
            _ => true,
        };
        let decision = match question.ask(effects, is_needed)? {
            Consent::NotNeeded => return Ok(None),
            Consent::Refused(decision) => {
                return Ok(Some(Standing::Rejected(decision.refusal("Not run"))));
            }
            Consent::Given(decision) => decision,
        };

        if let Some(arguments) = decision.arguments() {
            if let Err(why) = self.tool.check(arguments) {
                let words = format!(
                    "Not run: a person approved it only with other arguments, and those are wrong: {why}."
                );
                return Ok(Some(Standing::Rejected(words)));
            }
            let original = std::mem::replace(&mut self.arguments, arguments.clone());
            if let Some(binding) = &self.tool.binding {
                binding.carry_over(&original, &mut self.arguments);
            }
            self.was_edited = true;
        }
        self.approval = Some(decision);
        Ok(None)
    }

    fn ask_for_result(&self, effects: &Effects, kind: PendingKind) -> Result<Standing, Stop> {
        let answer = match self.question(kind, Some(ELSEWHERE)).ask(effects, || true)? {
            Consent::Refused(decision) => {
                return Ok(Standing::Rejected(decision.refusal("Not answered")));
            }
            Consent::Given(decision) => ToolOutput::text(decision.text().unwrap_or_default()),
            Consent::NotNeeded => ToolOutput::text(""),
        };
        Ok(Standing::Settled(output::bounded(
            answer, self.tool, effects,
        )))
    }

    /// Puts the question with which an attempt has ended to a person, and keeps the answer for the next.
    fn ask_for_tool(
        &mut self,
        effects: &Effects,
        asked: &ToolQuestion,
        attempt: u32,
    ) -> Result<(), Stop> {
        let question = Question {
            arguments: &asked.arguments(),
            ..self.question(PendingKind::Question, Some(attempt))
        };
        let answer = match question.ask(effects, || true)? {
            Consent::Given(decision) => decision.text().map(String::from),
            Consent::Refused(_) | Consent::NotNeeded => None,
        };
        let state = asked.state.clone();
        self.step.context.answered.push(Answered { state, answer });
        Ok(())
    }

    /// Goes through the recorded attempts. `state` gets the changes of the one that ended.
    fn by_attempts<'e>(
        &mut self,
        effects: &'e Effects,
        place: Place,
        state: &mut Option<&'e Changes>,
    ) -> Result<Standing, Stop> {
        let mut number = 1;
        loop {
            let is_in_doubt = match attempt::recall(self, effects, number)? {
                RecordedAttempt::NotBegun => break,
                RecordedAttempt::CutOff => true,
                RecordedAttempt::Ended(
                    ToolOutput {
                        question: Some(asked),
                        ..
                    },
                    _,
                ) => {
                    self.ask_for_tool(effects, asked, number)?;
                    false
                }
                RecordedAttempt::Ended(output, changes) => match self.tool.called_by {
                    CalledBy::Remote if output.is_error => false,
                    // It may have failed after it took effect, as by a timeout.
                    CalledBy::Action if output.is_error => {
                        self.step.take_changes(changes);
                        true
                    }
                    _ => {
                        *state = Some(changes);
                        return Ok(Standing::Settled(output.clone()));
                    }
                },
            };
            if is_in_doubt {
                let is_unsafe = || !self.tool.is_repeatable && !self.has_begun(effects, number + 1);
                let may_rerun = self.question(PendingKind::Rerun, Some(number));
                if let Consent::Refused(decision) = may_rerun.ask(effects, is_unsafe)? {
                    return Ok(Standing::Rejected(decision.refusal(NOT_MADE_AGAIN)));
                }
            }
            number += 1;
        }

        let kind = RecordKind::Tool(self.tool.spec.name());
        effects.check_may_act(kind)?;
        match place {
            Place::Clear => Ok(Standing::Due(number)),
            Place::Behind | Place::BehindOrdered => {
                Err(Stop::unrecorded(&kind.words(&effects.agent)))
            }
        }
    }

    fn question(&self, kind: PendingKind, attempt: Option<u32>) -> Question<'_> {
        Question {
            key: &self.step.context.key,
            attempt,
            kind,
            name: self.tool.spec.name(),
            arguments: &self.arguments,
            definition: self.tool.definition.as_deref(),
            called_in: None,
            schema: (kind == PendingKind::Tool).then(|| self.schema_for_edit()),
        }
    }

    fn schema_for_edit(&self) -> Arc<Value> {
        match &self.tool.binding {
            Some(binding) => Arc::new(binding.schema_for_edit(&self.arguments)),
            None => self.tool.schema.json.clone(),
        }
    }

    fn has_begun(&self, effects: &Effects, number: u32) -> bool {
        effects.is_recorded(|| self.step.context.key.attempt(number))
    }
}
