//! Getting one usable reply from a model: what the call could cost, and retries and fallbacks around its attempts.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::branch::Branch;
use crate::base::TARGET;
use crate::base::content::ENVELOPE_BYTES;
use crate::base::content::{cut, weight};
use crate::base::schema::Schema;
use crate::base::stop::{Stop, StopKind};
use crate::budget::{HOSTED_TOKENS, OUTPUT_FLOOR};
use crate::conversation::view::{Size, View};
use crate::journal::{Layout, RecordKind};
use crate::model::ToolSpec;
use crate::model::rate_limiter::backoff;
use crate::model::{FallbackOn, Finish, ModelError, ModelErrorKind, Reply, Reuse};
use crate::plan::PlannedModel;
use crate::report::event::{DraftOutcome, Event};

/// The longest that a call waits on a provider that asks it to.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// How often one reply is taken up again after its provider has paused it.
const MAX_PAUSES: u32 = 8;

/// The request that an agent's next call will make.
pub(super) struct Call {
    pub model: usize,
    pub system: Arc<str>,
    pub view: View,
    pub tools: Vec<ToolSpec>,
    /// The agent's tools that a provider may run instead, each with its most uses.
    pub hostable: Vec<(ToolSpec, u32)>,
    pub tool_required: bool,
    pub output_schema: Option<Schema>,
    pub streams: bool,
    pub reuse: Reuse,
    /// A summary or an embedding, which says nothing of the history that the agent was handed.
    pub is_aside: bool,
    pub layout: Layout,
    /// The latest reply was recalled, and is another model's.
    pub is_foreign: bool,
    /// When this model was first asked for the reply that is wanted.
    pub asked_at: Instant,
    system_bytes: u64,
    /// The tokens that the provider counted for a prefix of this request, and that prefix's size.
    pub metered: Option<(u64, Size)>,
    /// The output cap for which the provider has said that its window has room beside this request.
    pub window_room: Option<u64>,
    /// The longest reply that the provider has said that this model writes.
    pub output_limit: Option<u64>,
    /// The models that have been given up on.
    abandoned: Vec<usize>,
}

impl Call {
    pub(super) fn new(model: usize, system: Arc<str>, view: View) -> Self {
        Self {
            model,
            system_bytes: weight(&system) + ENVELOPE_BYTES,
            system,
            view,
            tools: Vec::new(),
            hostable: Vec::new(),
            tool_required: false,
            output_schema: None,
            streams: false,
            reuse: Reuse::Nothing,
            is_aside: false,
            layout: Layout::default(),
            is_foreign: false,
            asked_at: Instant::now(),
            metered: None,
            window_room: None,
            output_limit: None,
            abandoned: Vec::new(),
        }
    }

    pub(super) fn set_tools(&mut self, tools: Vec<ToolSpec>) {
        if tools.len() != self.tools.len()
            || tools.iter().zip(&self.tools).any(|(new, old)| !new.is(old))
        {
            self.tools = tools;
            self.prefix_changed();
        }
    }

    pub(super) fn switch_to(&mut self, model: usize) {
        if model != self.model && !self.abandoned.contains(&model) {
            self.abandoned
                .push(std::mem::replace(&mut self.model, model));
            self.window_room = None;
            self.output_limit = None;
            self.prefix_changed();
        }
    }

    pub(super) fn replace_view(&mut self, view: View) {
        self.view = view;
        self.metered = None;
        self.window_room = None;
    }

    /// Says whether there was reasoning state to drop.
    pub(super) fn prefix_changed(&mut self) -> bool {
        self.metered = None;
        self.view.forget_reasoning()
    }

    /// Leaves out what the provider objected to, and says whether the request has changed.
    fn adjust(
        &mut self,
        model: &PlannedModel,
        objection: ModelErrorKind,
        was_forced: bool,
    ) -> bool {
        match objection {
            ModelErrorKind::ForcedChoice if was_forced => {
                model.refuses_force.store(true, Ordering::Relaxed);
                true
            }
            ModelErrorKind::StaleReasoning => self.prefix_changed(),
            _ => false,
        }
    }

    /// Lowers the output cap to what the provider says that it would take, if that is enough for a reply.
    fn shrink_output(&mut self, error: &ModelError) -> bool {
        let Some(room) = error.output_room.filter(|&room| room >= OUTPUT_FLOOR) else {
            return false;
        };
        if error.kind() == ModelErrorKind::ContextOverflow {
            self.window_room = Some(room);
        } else {
            self.output_limit = Some(room);
        }
        true
    }

    pub(super) fn bytes(&self) -> u64 {
        let schema = self.output_schema.as_ref().map_or(0, |schema| schema.bytes);
        self.system_bytes
            + self.tools.iter().map(ToolSpec::weight).sum::<u64>()
            + schema
            + self.view.size.bytes
    }
}

impl Branch {
    /// A complete reply. A cut, refused or failed one is retried, sent to a fallback, or a stop.
    pub(super) async fn ask(&mut self, call: &mut Call) -> Result<Box<Reply>, Stop> {
        let (plan, key) = (self.run.plan.clone(), self.keys.take());
        let (mut attempts, mut retries, mut throttled_since) = (0, 0, None);
        let (mut paused, mut pauses) = (None::<Box<Reply>>, 0);
        call.asked_at = Instant::now();
        loop {
            let model = &plan.models[call.model];
            call.tool_required &= !model.refuses_force.load(Ordering::Relaxed);
            let was_forced = call.tool_required;
            let attempt = match self.recall_reply(&key, &mut attempts, call, &mut paused)? {
                Some(reply) => (Ok(reply), None),
                None => {
                    self.may_do(RecordKind::Call)?;
                    self.refuse_unreadable(model, call.view.size)?;
                    attempts += 1;
                    self.attempt(call, model, &key, attempts).await?
                }
            };
            let (error, pause) = match attempt {
                (Ok(mut reply), _) if matches!(reply.finish, Finish::Complete | Finish::Paused) => {
                    self.take_in(call, model, &reply);
                    if let Some(start) = paused.take() {
                        *reply = reply.after(*start);
                    }
                    if reply.finish == Finish::Complete {
                        self.keep_findings(call, &mut reply);
                        return Ok(reply);
                    }
                    (paused, pauses) = (Some(reply), pauses + 1);
                    if pauses > MAX_PAUSES {
                        let fault = format!(
                            "was paused by its provider {pauses} times with no end; ask for less"
                        );
                        return Err(Stop::new(
                            StopKind::Provider,
                            format!("{} {fault}", self.caller(model)),
                        ));
                    }
                    continue;
                }
                (Ok(ref reply), _) if let Finish::Refusal(words) = &reply.finish => {
                    (Err(words.clone()), None)
                }
                (Ok(_), _) => {
                    let cap = call.output_limit.unwrap_or(model.config.max_output_tokens);
                    let fault = format!(
                        "was cut at its output cap of {cap} tokens; raise `max_output_tokens`, or ask for less"
                    );
                    return Err(Stop::new(
                        StopKind::Length,
                        format!("{} {fault}", self.caller(model)),
                    ));
                }
                (Err(error), _) if error.kind() == ModelErrorKind::Refusal => {
                    (Err(error.to_string()), None)
                }
                (Err(error), pause) => (Ok(error), pause),
            };
            self.end_draft(DraftOutcome::Discarded);
            let wait = match (&error, pause) {
                // The limiter does the waiting, and a throttled call uses no retry unless it was paid for.
                (Ok(error), Some(pause)) => {
                    let waited = throttled_since.get_or_insert_with(Instant::now).elapsed();
                    retries += u32::from(error.billed);
                    let may_retry = retries <= model.config.retries
                        && waited + pause <= self.patience(call, model);
                    may_retry.then_some((pause, false))
                }
                (Ok(error), None)
                    if retries < model.config.retries && call.shrink_output(error) =>
                {
                    retries += 1;
                    Some((Duration::ZERO, false))
                }
                (Ok(error), None)
                    if error.kind().is_retryable()
                        && error.kind() != ModelErrorKind::RateLimit
                        && retries < model.config.retries =>
                {
                    retries += 1;
                    Some((error.retry_after.unwrap_or_else(|| backoff(retries)), true))
                        .filter(|(wait, _)| *wait <= PATIENCE)
                }
                (Ok(error), None) if call.adjust(model, error.kind(), was_forced) => {
                    Some((Duration::ZERO, false))
                }
                _ => None,
            };
            let (wait, sleeps) = match (wait, fallback(call, model, trigger(error.as_ref().ok()))) {
                (Some(wait), _) => wait,
                (None, Some(fallback)) => {
                    call.switch_to(fallback);
                    (retries, throttled_since, paused, call.asked_at) =
                        (0, None, None, Instant::now());
                    (Duration::ZERO, false)
                }
                (None, None) => return Err(self.given_up(model, error)),
            };
            let (next, kind) = (
                &plan.models[call.model].config.info,
                error
                    .as_ref()
                    .map_or("refusal", |error| error.kind().as_str()),
            );
            tracing::info!(target: TARGET, parent: &self.span, cause = kind, model = next.label(), wait_s = wait.as_secs_f64(), "retry");
            let error = || {
                error
                    .as_ref()
                    .map_or_else(Clone::clone, ToString::to_string)
            };
            self.emit(|| Event::Retry {
                visit: self.visit.number,
                agent: self.visit.agent.clone(),
                model: next.label(),
                error: error(),
                wait,
            });
            if sleeps {
                self.interruptible(sleep(wait).map(Ok)).await?;
            }
        }
    }

    /// How long a call waits out a rate limit.
    pub(super) fn patience(&self, call: &Call, model: &PlannedModel) -> Duration {
        if fallback(call, model, Some(FallbackOn::RateLimit)).is_some() {
            Duration::ZERO
        } else {
            PATIENCE
        }
    }

    /// Learns the size of the request from a reply's usage, and adds a paused reply for the provider to go on from.
    fn take_in(&mut self, call: &mut Call, model: &PlannedModel, reply: &Reply) {
        let usage = reply.usage.as_ref().filter(|usage| usage.input() > 0);
        let passes = usage.map_or(1, |usage| usage.all_uses().saturating_add(1));
        if let Some(usage) = usage.filter(|_| !call.is_aside) {
            let share = u128::from(usage.input() / passes) * u128::from(call.view.size.bytes)
                / u128::from(call.bytes());
            self.log.was_handed(crate::base::amount::narrow(share));
        }

        // After hosted tools the usage is a sum over the model's passes, and so not the size of the request.
        if let Some(usage) = usage.filter(|_| passes == 1) {
            // Echoed reasoning is billed as input again, and may be more tokens than its encrypted bytes.
            let echoed = if reply.reasoning.is_some() {
                usage.output()
            } else {
                0
            };
            call.metered = Some((usage.input().saturating_add(echoed), call.view.size));
        }

        if reply.finish == Finish::Paused {
            let request = call.input_bound(&model.config.info).0;
            call.view
                .push_paused(reply.text.clone(), reply.reasoning.clone());
            if let Some(usage) = usage.filter(|_| passes > 1) {
                // The results go back encrypted, at many times their tokens, so the last pass is the better measure.
                // It was within its allowance, or else, as passes only grow, about twice their average.
                let allowed = request.saturating_add(HOSTED_TOKENS.saturating_mul(passes - 1));
                let last_pass = allowed.max(usage.input() / passes * 2).min(usage.input());
                call.metered = Some((last_pass.saturating_add(usage.output()), call.view.size));
            }
        }
        if call.is_foreign {
            call.metered = None;
        }
    }

    /// The subject of a sentence about a call.
    pub(super) fn caller(&self, model: &PlannedModel) -> String {
        format!(
            "the call of `{}` to `{}`",
            self.visit.agent,
            model.config.info.label()
        )
    }

    fn refuse_unreadable(&self, model: &PlannedModel, size: Size) -> Result<(), Stop> {
        let info = &model.config.info;
        let (part, key) = match size {
            Size { images: 1.., .. } if !info.images => ("an image", "image_tokens"),
            Size { documents: 1.., .. } if !info.documents => ("a document", "document_tokens"),
            _ => return Ok(()),
        };
        let message = format!(
            "{} holds {part}, which that model cannot read; use one that can, or set `{key}` if this one does",
            self.caller(model)
        );
        Err(Stop::new(StopKind::Invalid, message))
    }

    /// The stop for a model's error, or for its refusal in these words.
    fn given_up(&self, model: &PlannedModel, error: Result<ModelError, String>) -> Stop {
        let caller = self.caller(model);
        match error {
            Err(words) => Stop::new(
                StopKind::Refusal,
                format!(
                    "{caller} was refused: {}; reword the request, or set a `fallback` on `refusal`",
                    cut(&words, 500)
                ),
            ),
            Ok(error) if error.kind() == ModelErrorKind::ContextOverflow => {
                let advice = "set `on_overflow` on the agent, hand it less with `context`, lower `max_output_tokens`, \
                    or use a model with a longer window";
                Stop::new(
                    StopKind::ContextOverflow,
                    format!("{caller} is too long: {error}; {advice}"),
                )
            }
            Ok(error) => Stop::new(StopKind::Provider, format!("{caller} failed: {error}"))
                .with_retryable(error.kind().is_retryable()),
        }
    }
}

/// The trigger that an error is, or that a refusal is if there is no error.
fn trigger(error: Option<&ModelError>) -> Option<FallbackOn> {
    use ModelErrorKind as Kind;
    match error.map(ModelError::kind) {
        None | Some(Kind::Refusal) => Some(FallbackOn::Refusal),
        Some(Kind::Unreachable | Kind::Server | Kind::Timeout | Kind::Cut) => {
            Some(FallbackOn::Unavailable)
        }
        Some(Kind::RateLimit) => Some(FallbackOn::RateLimit),
        Some(Kind::Quota) => Some(FallbackOn::Quota),
        Some(Kind::ContextOverflow) => Some(FallbackOn::ContextOverflow),
        Some(
            Kind::Auth | Kind::ForcedChoice | Kind::StaleReasoning | Kind::Rejected | Kind::Other,
        ) => None,
    }
}

fn fallback(call: &Call, model: &PlannedModel, trigger: Option<FallbackOn>) -> Option<usize> {
    let is_stated = trigger.is_some_and(|trigger| model.config.fallback_on.contains(&trigger));
    model.fallback.filter(|fallback| {
        is_stated && *fallback != call.model && !call.abandoned.contains(fallback)
    })
}
