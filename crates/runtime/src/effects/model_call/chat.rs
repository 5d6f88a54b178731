//! One attempt at a chat: the request that is sent, the text that is streamed, and the reply as it is mended.

use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

use super::attempt::{Answer, Attempt, Attempted, Exchange, Purpose, Subject};
use super::clearance::{Obstacle, Terms};
use super::count::{count, is_countable, rests_on_allowance};
use super::outage::wait_out_outage;
use super::retry::{Failure, RetryPolicy};
use super::{ModelCall, Prompt, caller};
use crate::base::stop::{Stop, StopKind};
use crate::base::tokens::Tokens;
use crate::budget::Hold;
use crate::journal::RecordKind;
use crate::model::breaker::Breaker;
use crate::model::mend::{Shown, mend};
use crate::model::thought::ThoughtFilter;
use crate::model::{
    Draft, Finish, ModelConfig, ModelError, ModelErrorKind, ModelRequest, Reply, after_work,
};
use crate::observe::{self, Telemetry};
use crate::report::event::DraftOutcome;

impl ModelCall<'_> {
    /// Makes the next attempt, once whatever keeps it from being sent has been seen to.
    pub(super) async fn attempt_chat(
        &mut self,
        prompt: &mut Prompt,
        policy: &mut RetryPolicy<'_>,
    ) -> Result<Result<Box<Reply>, Failure>, Stop> {
        self.effects.check_may_act(RecordKind::Call)?;
        self.check_readable(prompt)?;

        self.effects.consult_meters(prompt);
        if is_countable(self.effects, prompt) && rests_on_allowance(self.effects, prompt) {
            Box::pin(count(self.effects, prompt)).await?;
        }

        loop {
            match self.send_chat(prompt, policy).await? {
                Attempted::Answered(reply) => return Ok(Ok(reply)),
                Attempted::Failed(failure) => return Ok(Err(failure)),
                Attempted::Unsent(Obstacle::Uncounted) => {
                    Box::pin(count(self.effects, prompt)).await?
                }
                Attempted::Unsent(Obstacle::Outage { .. }) => {
                    let waiting = wait_out_outage(self, prompt.model, subject_of(prompt), policy);
                    if let Some(failure) = Box::pin(waiting).await? {
                        return Ok(Err(failure));
                    }
                }
            }
        }
    }

    async fn send_chat(
        &mut self,
        prompt: &mut Prompt,
        policy: &mut RetryPolicy<'_>,
    ) -> Result<Attempted<Box<Reply>>, Stop> {
        let effects = &*self.effects;
        let model = &self.plan.models[prompt.model];
        let terms = Terms {
            needs: &self.needs_of(prompt, policy),
            policy,
            is_countable: is_countable(self.effects, prompt),
        };
        let mut attempt = Attempt::new(
            effects,
            model,
            &self.key,
            self.attempts + 1,
            subject_of(prompt),
        );
        let mut chat = Chat {
            config: &model.config,
            breaker: &model.breaker,
            request: prompt.lend_request(&effects.agent, &model.config),
            output_cap: prompt.output_cap(&model.config),
            stream: prompt.streams.then_some(&effects.telemetry),
            first_text: None,
            shown: Shown::Stands,
        };

        let attempted = attempt.make(&mut chat, &terms, self.tally).await;
        policy.note_loss(attempt.lost);
        if !matches!(attempted, Ok(Attempted::Unsent(_))) {
            self.attempts += 1;
        }

        let has_streamed = prompt.streams && chat.first_text.is_some();
        let shown = chat.shown;
        prompt.take_back(chat.request);

        let telemetry = &mut self.effects.telemetry;
        if has_streamed {
            telemetry.note_draft();
        }
        if shown == Shown::IsWrong {
            telemetry.end_draft(DraftOutcome::Discarded);
        }
        if let Ok(Attempted::Answered(reply)) = &attempted
            && prompt.streams
            && !reply.text.is_empty()
        {
            telemetry.draft_unless_shown(&reply.text);
        }
        attempted
    }

    fn check_readable(&self, prompt: &Prompt) -> Result<(), Stop> {
        let model = &self.plan.models[prompt.model];
        let size = prompt.view.size;
        let (part, setting) = if size.images > 0 && !model.config.info.images {
            ("an image", "image_tokens")
        } else if size.documents > 0 && !model.config.info.documents {
            ("a document", "document_tokens")
        } else {
            return Ok(());
        };
        let message = format!(
            "{} holds {part}, which that model cannot read; use one that can, or set `{setting}` if this one does",
            caller(self.effects, model)
        );
        Err(Stop::new(StopKind::Invalid, message))
    }
}

fn subject_of(prompt: &Prompt) -> Subject<'_> {
    Subject {
        asked: prompt.asked(),
        layout: prompt.layout,
        purpose: Purpose::Answer {
            counted: prompt.counted,
        },
    }
}

struct Chat<'a> {
    config: &'a ModelConfig,
    breaker: &'a Breaker,
    request: ModelRequest,
    /// The output cap that the settings allow. The request's may be less, to fit a budget or the window.
    output_cap: u64,
    /// Where text goes as it is written, if it may be shown.
    stream: Option<&'a Telemetry>,
    first_text: Option<Duration>,
    shown: Shown,
}

impl Chat<'_> {
    fn keep_within(&mut self, hold: &Hold) {
        self.request.max_output_tokens = hold.output;
        for (tool, uses) in &mut self.request.hosted {
            *uses = self.config.info.uses_of(tool, *uses, hold.need.max_uses);
        }
    }

    /// Calls the model, and streams what it writes, but for its thoughts.
    async fn call_model(&mut self) -> Result<Box<Reply>, ModelError> {
        let sent = Instant::now();
        let mut thoughts = ThoughtFilter::new(&self.config.info.name);
        let mut has_written = false;
        let mut listener = |piece: &str| {
            if !has_written {
                self.breaker.note_heard(sent);
            }
            has_written = true;
            thoughts.push(piece, |text| {
                self.first_text.get_or_insert_with(|| sent.elapsed());
                if let Some(telemetry) = self.stream {
                    telemetry.stream(text);
                }
            });
        };

        let mut draft = Draft::new(&mut listener);
        match self.config.endpoint.chat(&self.request, &mut draft).await {
            Ok(reply) => Ok(Box::new(reply)),
            // Whatever the error says, a provider bills what it has written.
            Err(error) if has_written && !error.billed => Err(after_work(error.billed(None))),
            Err(error) if has_written => Err(after_work(error)),
            Err(error) => Err(error),
        }
    }
}

impl Exchange for Chat<'_> {
    /// Boxed, since each future that it passes through keeps room for it.
    type Answer = Box<Reply>;

    async fn send(&mut self, hold: &Hold, span: &Span) -> Result<Box<Reply>, ModelError> {
        self.keep_within(hold);
        observe::record_request(span, &self.request);
        let mut reply = self.call_model().await?;

        if reply.finish == Finish::Length && hold.is_all_that_fits(self.output_cap) {
            let message = format!(
                "its reply filled the {} tokens that were left of the model's `context_window`",
                hold.output
            );
            let overflow = ModelError::new(ModelErrorKind::ContextOverflow, message);
            return Err(overflow.billed(reply.usage));
        }
        self.shown = mend(&mut reply, &self.config.info.name, &self.request);
        Ok(reply)
    }

    fn first_text(&self) -> Option<Duration> {
        self.first_text
    }
}

impl Answer for Box<Reply> {
    fn tokens(&self) -> Option<Tokens> {
        self.usage.clone()
    }

    fn as_reply(&self) -> Option<&Reply> {
        Some(self)
    }
}
