//! Getting one usable answer from a model. Each attempt is recalled or made, and a failed one goes to the retry policy.
//!
//! [`ModelCall::ask`] is the loop, `clearance` and `attempt` pay for one request, and `retry` says what follows a
//! failure. Where a request cannot be sent as it is, `count` tightens its bound or `outage` waits for its endpoint.
//! An application's `hooks` are around all of it.

mod attempt;
mod chat;
mod clearance;
mod compared;
mod count;
mod embedding;
mod finding;
mod hooks;
mod metered;
mod outage;
mod prompt;
mod recall;
mod retry;
mod worst_case;

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};

pub(super) use self::hooks::ask_with_hooks;
pub(crate) use self::prompt::Prompt;
use self::prompt::usage_of_one_pass;
pub(super) use self::recall::{charge_of_call, skip_recorded_calls};
use self::retry::{Circumstances, Failure, Remedy, RetryPolicy};
use super::{Effects, Mode};
use crate::base::amount::{Amount, Resource};
use crate::base::content::cut;
use crate::base::key::Key;
use crate::base::stop::{Stop, StopDetail, StopKind};
use crate::base::usage::Usage;
use crate::budget::Needs;
use crate::model::{Finish, ModelError, ModelErrorKind, Reply};
use crate::plan::{Plan, PlannedModel};
use crate::report::Tally;
use crate::report::event::DraftOutcome;

/// How often one reply is taken up again after its provider has paused it.
const MAX_PAUSES: u32 = 8;

/// One step of a branch, however many attempts it takes.
pub(super) struct ModelCall<'a> {
    plan: &'a Plan,
    effects: &'a mut Effects,
    tally: &'a mut Tally,
    key: Key,
    /// The number of the latest attempt, whether it was recalled or made.
    attempts: u32,
    /// The start of a reply that the provider has paused.
    paused: Option<Box<Reply>>,
    pauses: u32,
}

impl<'a> ModelCall<'a> {
    pub(super) fn begin(plan: &'a Plan, effects: &'a mut Effects, tally: &'a mut Tally) -> Self {
        let key = effects.take_key();
        Self::at(plan, effects, tally, key)
    }

    /// The call of a step that has been taken.
    pub(super) fn at(
        plan: &'a Plan,
        effects: &'a mut Effects,
        tally: &'a mut Tally,
        key: Key,
    ) -> Self {
        Self {
            plan,
            key,
            effects,
            tally,
            attempts: 0,
            paused: None,
            pauses: 0,
        }
    }

    /// A complete reply. A failed or refused one is tried again, sent to a fallback, or ends in a stop.
    pub(super) async fn ask(self, prompt: &mut Prompt) -> Result<Box<Reply>, Stop> {
        if self.effects.mode == Mode::Comparing {
            return Box::pin(compared::ask(self, prompt)).await;
        }
        self.ask_or_recall(prompt).await
    }

    async fn ask_or_recall(mut self, prompt: &mut Prompt) -> Result<Box<Reply>, Stop> {
        let mut policy = self.policy_for(prompt);
        loop {
            let model = &self.plan.models[prompt.model];
            prompt.tool_required &= !model.refuses_force.load(Ordering::Relaxed);

            let attempted = match self.recall_reply(prompt)? {
                Some(reply) => Ok(reply),
                None => self.attempt_chat(prompt, &mut policy).await?,
            };
            let failure = match attempted {
                Err(failure) => failure,
                Ok(reply) => match &reply.finish {
                    Finish::Complete => return Ok(self.take_in(prompt, reply)),
                    Finish::Paused => {
                        self.pause(prompt, reply)?;
                        continue;
                    }
                    Finish::Length if prompt.takes_when_cut(&reply) => {
                        self.tally.degrade(StopKind::Length);
                        return Ok(self.take_in(prompt, reply));
                    }
                    Finish::Length => return Err(self.cut_at_output_cap(prompt)),
                    Finish::Refusal(words) => Failure::refusal(words),
                },
            };
            self.recover(failure, prompt, &mut policy).await?;
        }
    }

    fn policy_for(&self, prompt: &Prompt) -> RetryPolicy<'a> {
        let model = &self.plan.models[prompt.model];
        let fallback = model.fallback.filter(|&next| prompt.may_switch_to(next));
        RetryPolicy::new(&model.config, fallback, Instant::now())
    }

    fn needs_of(&self, prompt: &Prompt, policy: &RetryPolicy<'_>) -> Needs {
        Needs {
            lost_before_fallback: policy.lost_before_fallback(),
            ..prompt.needs(&self.effects.run)
        }
    }

    /// Learns what the reply's usage tells of the prompt, and joins the reply to its start if that was paused.
    fn take_in(&mut self, prompt: &mut Prompt, mut reply: Box<Reply>) -> Box<Reply> {
        if let Some(tokens) = prompt.history_tokens(&reply) {
            self.tally.was_handed(tokens);
        }
        let info = &self.plan.models[prompt.model].config.info;
        if prompt.is_worth_a_meter()
            && !prompt.is_reply_foreign
            && !prompt.is_aside
            && let Some(usage) = usage_of_one_pass(&reply)
            && self.has_use_for_meters()
        {
            let meter = prompt.as_meter(&self.effects.agent, info, usage.input());
            self.effects.run.meters.lock().keep(meter);
        }
        prompt.take_in(&reply, info);

        if let Some(start) = self.paused.take() {
            *reply = reply.after(*start);
        }
        reply
    }

    /// A session's next turn may be under a cap, even if this one is not.
    fn has_use_for_meters(&self) -> bool {
        let left = self.effects.left();
        let is_capped = Resource::METERED
            .iter()
            .any(|&resource| left[resource] != Amount::UNLIMITED);
        is_capped || self.effects.facts().session.is_some()
    }

    fn pause(&mut self, prompt: &mut Prompt, reply: Box<Reply>) -> Result<(), Stop> {
        self.paused = Some(self.take_in(prompt, reply));
        self.pauses += 1;
        if self.pauses <= MAX_PAUSES {
            return Ok(());
        }
        let message = format!(
            "{} was paused by its provider {} times with no end; ask for less",
            caller(self.effects, &self.plan.models[prompt.model]),
            self.pauses
        );
        Err(Stop::new(StopKind::Provider, message).with_detail(StopDetail::Rejected))
    }

    fn cut_at_output_cap(&self, prompt: &Prompt) -> Stop {
        let model = &self.plan.models[prompt.model];
        let message = format!(
            "{} was cut at its output cap of {} tokens; raise `max_output_tokens`, or ask for less",
            caller(self.effects, model),
            prompt.output_cap(&model.config)
        );
        Stop::new(StopKind::Length, message)
    }

    /// Does what the policy says about a failure, so that the next attempt can be made.
    async fn recover(
        &mut self,
        failure: Failure,
        prompt: &mut Prompt,
        policy: &mut RetryPolicy<'a>,
    ) -> Result<(), Stop> {
        self.effects.telemetry.end_draft(DraftOutcome::Discarded);

        let model = &self.plan.models[prompt.model];
        let circumstances = Circumstances {
            was_forced: prompt.tool_required,
            has_reasoning: prompt.view.has_reasoning(),
            can_afford_retry: self
                .effects
                .limits
                .budgets
                .can_afford(&self.needs_of(prompt, policy)),
            ..Circumstances::now()
        };
        let remedy = policy.remedy(&failure, circumstances);
        match remedy {
            Remedy::Wait(_) | Remedy::WaitAtLimiter(_) => {}
            Remedy::FitWindow(tokens) => prompt.window_room = Some(tokens),
            Remedy::LowerOutputCap(tokens) => prompt.output_limit = Some(tokens),
            Remedy::DropForcedChoice => model.refuses_force.store(true, Ordering::Relaxed),
            Remedy::DropReasoning => prompt.forget_prefix(),
            Remedy::Fallback(next) => {
                prompt.switch_to(next);
                self.paused = None;
                *policy = self.policy_for(prompt);
            }
            Remedy::GiveUp => return Err(self.given_up(model, failure.error)),
        }
        self.wait_to_retry(prompt.model, &failure, remedy).await
    }

    /// Tells of the next attempt, which goes to `model`, and waits until it is due.
    async fn wait_to_retry(
        &self,
        model: usize,
        failure: &Failure,
        remedy: Remedy,
    ) -> Result<(), Stop> {
        let wait = match remedy {
            Remedy::Wait(wait) | Remedy::WaitAtLimiter(wait) => wait,
            _ => Duration::ZERO,
        };
        let info = &self.plan.models[model].config.info;
        self.effects.telemetry.retry(info, &failure.error, wait);

        if let Remedy::Wait(wait) = remedy {
            self.effects.interruptible(sleep(wait).map(Ok)).await?;
        }
        Ok(())
    }

    fn given_up(&self, model: &PlannedModel, error: ModelError) -> Stop {
        let caller = caller(self.effects, model);
        let stop = match error.kind() {
            ModelErrorKind::Refusal => {
                let words = error.to_string();
                let advice = "reword the request, or set a `fallback` on `refusal`";
                let message = format!("{caller} was refused: {}; {advice}", cut(&words, 500));
                Stop::new(StopKind::Refusal, message)
            }
            ModelErrorKind::ContextOverflow => {
                let advice = "set `on_overflow` on the agent, hand it less with `context`, \
                    lower `max_output_tokens`, or use a model with a longer window";
                let message = format!("{caller} is too long: {error}; {advice}");
                Stop::new(StopKind::ContextOverflow, message)
            }
            kind => Stop::new(StopKind::Provider, format!("{caller} failed: {error}"))
                .with_detail(kind.detail())
                .with_retryable(kind.is_retryable()),
        };
        stop.caused_by(error)
    }
}

/// The subject of a sentence about a call.
fn caller(effects: &Effects, model: &PlannedModel) -> String {
    let label = model.config.info.label();
    format!("the call of `{}` to `{label}`", effects.agent)
}

/// Puts an attempt's usage in the report.
fn charge(effects: &Effects, tally: &mut Tally, usage: Usage) {
    if usage.calls() > 0 {
        effects.run.calls.fetch_add(1, Ordering::Relaxed);
        tally.charge(&effects.agent, usage);
    }
}
