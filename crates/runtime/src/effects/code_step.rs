//! A step at which a tool or a hook runs. Such code has a copy of the state to change, and can make sub-calls.
//!
//! Its changes are recorded with its outcome, so code that is cut off has changed nothing. Its sub-calls have records
//! of their own, which a later drive follows for their cost and their path even where the code does not run again.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::sub_calls::{SubCallEnd, SubCalls};
use super::{Effects, Mode, recorded_as};
use crate::base::error::BoxError;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::Conversation;
use crate::conversation::state::{Changes, Revision, State};
use crate::journal::{Record, RecordKind, code};
use crate::observe;
use crate::report::Tally;
use crate::team::context::Context;
use crate::team::scratch::Scratch;
use crate::team::state::Assignments;
use crate::team::template::Locals;

pub(crate) struct CodeStep {
    /// Its state is that which the code so far has left.
    pub context: Context,
    first_state: State,
    /// The `cost` of each attempt at a tool.
    pub(super) fees: Usage,
    sub_calls: Vec<SubCallEnd>,
}

impl CodeStep {
    pub(crate) fn new(context: Context) -> Self {
        Self {
            first_state: context.state.clone(),
            context,
            fees: Usage::default(),
            sub_calls: Vec::new(),
        }
    }

    /// Lets it see what earlier steps have made since its context was taken. It must not have begun.
    pub(crate) fn catch_up(&mut self, conversation: &Conversation) {
        self.context.outputs = conversation.outputs.clone();
        self.context.state = conversation.state.clone();
        self.first_state = conversation.state.clone();
    }

    /// Gives the branch all that has been done at this step, however that ended.
    pub(crate) fn hand_over(
        self,
        conversation: &mut Conversation,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let Context {
            run,
            agent,
            state,
            outputs,
            ..
        } = self.context;
        // While they are shared, the branch would have to copy them to add its own.
        drop(outputs);

        if !self.fees.is_nothing() {
            tally.charge(&agent, self.fees);
        }
        for end in self.sub_calls {
            conversation.absorb(&end.outputs);
            tally.absorb(end.tally);
        }
        let revision = Revision {
            before: self.first_state,
            after: state,
        };
        run.topology
            .state()
            .merge_into(&mut conversation.state, &revision)
    }

    /// The recorded outcome of the hooks at this key, or else that of `hooks`. `point` names their method.
    pub(super) async fn ask_hooks<T, Fut>(
        &mut self,
        effects: &Effects,
        key: Key,
        point: &str,
        hooks: impl FnOnce(Context) -> Fut,
    ) -> Result<T, Stop>
    where
        T: Serialize + DeserializeOwned,
        Fut: Future<Output = Result<T, BoxError>>,
    {
        let kind = RecordKind::Setting(point);
        let parent = effects.telemetry.span();
        // In a comparison the request may be another, and no model may get it past its hooks.
        let is_anew = effects.mode == Mode::Comparing
            && [code::BEFORE_MODEL, code::AFTER_MODEL].contains(&point);
        if !is_anew
            && let Some(Record::Decided { outcome, state, .. }) =
                effects.recall(|| key.to_string(), kind)?
        {
            self.follow_sub_calls(effects, &key, parent).await?;
            self.take_changes(state);
            return recorded_as(outcome);
        }
        if let Err(stop) = effects
            .check_may_act(kind)
            .and_then(|()| effects.check_not_interrupted())
        {
            self.follow_sub_calls(effects, &key, parent).await?;
            return Err(stop);
        }

        let span = observe::hooks_span(&effects.telemetry, point);
        let failed = |error: BoxError| {
            observe::mark_failed(&span, "hook_error", "a hook failed");
            let message = format!("a `{point}` hook of `{}` failed: {error}", effects.agent);
            Stop::new(StopKind::Topology, message).caused_by(error)
        };
        let started = Instant::now();
        let code = |context| {
            let asking = hooks(Context {
                key: key.clone(),
                ..context
            });
            async { asking.instrument(span.clone()).await.map_err(failed) }
        };
        let (outcome, changes) = self.run(effects, || key.clone(), &span, code).await?;

        effects.note(started.elapsed(), || {
            (key.to_string(), decided(point, json!(outcome), changes))
        });
        Ok(outcome)
    }

    /// Makes the recorded changes of a `set`, or else those of its templates.
    pub(super) fn assign(
        &mut self,
        effects: &Effects,
        key: &Key,
        sets: &Assignments,
        locals: Locals<'_>,
    ) -> Result<(), Stop> {
        let kind = RecordKind::Setting(code::SET);
        if !effects.is_comparing()
            && let Some(Record::Decided { state, .. }) = effects.recall(|| key.to_string(), kind)?
        {
            self.take_changes(state);
            return Ok(());
        }
        effects.check_may_work_out(kind)?;

        let state = sets.applied(&self.context, locals)?;
        effects.note(Duration::ZERO, || {
            let changes = state.changes_since(&self.context.state);
            (key.to_string(), decided(code::SET, Value::Null, changes))
        });
        self.context.state = state;
        Ok(())
    }

    /// Takes recorded changes, among which are those of the sub-calls so far.
    pub(super) fn take_changes(&mut self, changes: &Changes) {
        for end in &mut self.sub_calls {
            end.revision = Revision::default();
        }
        self.context.state = self.context.state.with(changes);
    }

    /// Runs the code, with any sub-calls under `key` and `span`, and gives its outcome and its changes to the state.
    pub(super) async fn run<T, Fut>(
        &mut self,
        effects: &Effects,
        key: impl Fn() -> Key,
        span: &Span,
        code: impl FnOnce(Context) -> Fut,
    ) -> Result<(T, Changes), Stop>
    where
        Fut: Future<Output = Result<T, Stop>>,
    {
        let scratch = Arc::new(Scratch::new(self.context.state.clone()));
        let context = Context {
            scratch: Some(scratch.clone()),
            ..self.context.clone()
        };
        // Most code makes none, so they are set up only when there is a record or a request.
        let set_up = || SubCalls::on_record(effects, &self.context, key(), span).map(Box::new);
        let mut sub_calls = effects.record().map(|_| set_up()).transpose()?;

        let outcome = {
            let mut work = pin!(effects.interruptible_once_begun(async { code(context).await }));
            tokio::select! {
                biased;
                outcome = &mut work => outcome,
                () = scratch.requested.notified() => {
                    let sub_calls = match &mut sub_calls {
                        Some(on_record) => on_record,
                        none => none.insert(set_up()?),
                    };
                    Box::pin(sub_calls.serve(work, &scratch)).await
                }
            }
        };
        let state = scratch.close();

        // Those that are under way have been paid for, so they may end.
        let ends = match sub_calls {
            Some(sub_calls) => Box::pin(sub_calls.finish()).await,
            None => Vec::new(),
        };
        let outcome = outcome.map_err(|stop| with_all_that_waits(stop, &ends));
        self.sub_calls.extend(ends);

        let outcome = outcome?;
        let before = std::mem::replace(&mut self.context.state, state);
        self.take_changes_of_sub_calls()?;
        Ok((outcome, self.context.state.changes_since(&before)))
    }

    /// Takes the changes of those whose answers the code never had. Their tools have had their effects all the same.
    pub(super) fn take_changes_of_sub_calls(&mut self) -> Result<(), Stop> {
        let rules = self.context.run.topology.state();
        for end in &mut self.sub_calls {
            rules.merge_into(&mut self.context.state, &std::mem::take(&mut end.revision))?;
        }
        Ok(())
    }

    /// Follows the record of the sub-calls under `key`, for code that does not run now.
    pub(super) async fn follow_sub_calls(
        &mut self,
        effects: &Effects,
        key: &Key,
        span: &Span,
    ) -> Result<(), Stop> {
        let ends = SubCalls::on_record(effects, &self.context, key.clone(), span)?
            .finish()
            .await;
        self.sub_calls.extend(ends);
        Ok(())
    }
}

fn decided(setting: &str, outcome: Value, state: Changes) -> Record {
    let setting = setting.into();
    Record::Decided {
        setting,
        outcome,
        state,
    }
}

/// The stop of the code, with what its other sub-calls await.
fn with_all_that_waits(stop: Stop, ends: &[SubCallEnd]) -> Stop {
    let mut joined = Some(stop.clone());
    for other in ends.iter().filter_map(|end| end.answer.as_ref().err()) {
        if !other.pending().is_empty() && other.pending() != stop.pending() {
            Stop::join(&mut joined, other.clone());
        }
    }
    joined.unwrap_or(stop)
}
