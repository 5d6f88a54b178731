//! A round: one reply and the results of its calls. Those that may run do so together, and every call gets a result.

use std::sync::Arc;

use super::batch::{Batch, CallOutcome};
use super::calls::{Exit, Judgement, Verdict};
use super::fault::Fault;
use super::{RoundEnd, Turn};
use crate::base::stop::Stop;
use crate::conversation::cut_short::INTERRUPTED;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::{Body, Entry};
use crate::effects::Invocation;
use crate::flow::walk::Next;
use crate::model::{Reply, Round, ToolCall, ToolUse};
use crate::report::event::DraftOutcome;
use crate::team::tool::ToolOutput;

/// What came of all the calls of a reply.
#[derive(Default)]
struct Results {
    uses: Vec<ToolUse>,
    first_fault: Option<Fault>,
    stop: Option<Stop>,
    delegate_answer: Option<Output>,
}

impl Turn<'_, '_> {
    /// Runs a reply's calls, and adds the round to the conversation, also when a stop has cut it short.
    pub(super) async fn run_calls(&mut self, mut reply: Box<Reply>) -> Result<RoundEnd, Stop> {
        let agent = &self.node.name;
        self.branch.effects.telemetry.end_draft(DraftOutcome::Kept);
        self.branch.position.progress.said(agent, &reply.text);

        let Judgement { verdicts, exit, .. } =
            self.judge_calls(&reply.text, &mut reply.calls).await?;
        self.branch.position.progress.reply_ended();

        let mut results = Results {
            // The transcript keeps this list, so it has no room to spare.
            uses: Vec::with_capacity(verdicts.len()),
            ..Results::default()
        };
        let mut batch = Batch::default();
        for (call, (verdict, span)) in std::mem::take(&mut reply.calls).into_iter().zip(verdicts) {
            // Most replies only transfer, and have nothing to run.
            if batch.is_empty()
                && let Verdict::Settled(words) = verdict
            {
                self.take_in(call, CallOutcome::Settled(words), &mut results);
                continue;
            }
            let is_ordered =
                matches!(&verdict, Verdict::Run { invocation, .. } if invocation.tool.is_ordered);
            if is_ordered {
                self.run_batch(&mut batch, &mut results).await;
            }
            batch
                .add(self.branch, call, verdict, span, results.stop.is_some())
                .await;
            if is_ordered {
                self.run_batch(&mut batch, &mut results).await;
            }
        }
        self.run_batch(&mut batch, &mut results).await;

        self.to_pass_on = match results.uses.len() {
            1 => results.delegate_answer,
            _ => None,
        };
        let has_tools = results.uses.iter().any(|tool| !tool.control);
        let entry = Entry::new(Body::Round {
            agent: agent.clone(),
            round: Arc::new(Round::new(reply.text.clone(), results.uses)),
        });
        self.branch.conversation.entries.push(entry.clone());
        if has_tools {
            self.branch.tally.rounds_with_tools.push(entry.clone());
        }

        if let Some(stop) = results.stop {
            return Err(stop);
        }
        if let Some(next) = exit.and_then(|exit| self.leave_by(exit, &reply.text)) {
            return Ok(RoundEnd::TurnOver(next));
        }
        self.prompt.view.push_round(&entry, reply.reasoning);
        Ok(results
            .first_fault
            .map_or(RoundEnd::GoesOn, RoundEnd::Faulty))
    }

    async fn run_batch(&mut self, batch: &mut Batch<'_>, results: &mut Results) {
        if batch.is_empty() {
            return;
        }
        for (call, outcome) in batch.run(&self.branch.effects).await {
            self.take_in(call, outcome, results);
        }
    }

    /// Takes over the state, the spend and the sub-calls of a tool and its hooks.
    fn take_over(&mut self, invocation: Invocation<'_>) -> Result<(), Stop> {
        let branch = &mut *self.branch;
        invocation
            .step
            .hand_over(&mut branch.conversation, &mut branch.tally)
    }

    /// Takes over what a call made, and adds what the model is told of it.
    fn take_in(&mut self, call: ToolCall, outcome: CallOutcome<'_>, results: &mut Results) {
        let mut refused = |fault: Fault, words: String| {
            results.first_fault.get_or_insert(fault);
            ToolOutput::text(words).failed(true)
        };
        let is_for_all =
            matches!(&outcome, CallOutcome::Rejected(decision) if decision.has_reason_for_all());

        let (told, fingerprint) = match outcome {
            CallOutcome::Settled(words) => (Ok(ToolOutput::text(words)), None),
            // It counts as a call of a tool, and the turn ends before any could repeat it.
            CallOutcome::Waiting(stop) => (Err(stop), Some(0)),
            CallOutcome::Refused(fault, words) => (Ok(refused(fault, words)), None),
            CallOutcome::Rejected(decision) => (
                Ok(refused(
                    Fault::Rejected,
                    decision.refusal("Not transferred"),
                )),
                None,
            ),
            CallOutcome::Malformed(invocation, words) => {
                let told = refused(Fault::BadArguments, words);
                (self.take_over(*invocation).map(|()| told), None)
            }
            CallOutcome::Ran {
                invocation,
                result,
                fingerprint,
            } => {
                let told =
                    result.map(|output| with_remark(never_empty(output), invocation.remark()));
                let taken_over = self.take_over(*invocation);
                (
                    told.and_then(|told| taken_over.map(|()| told)),
                    Some(fingerprint),
                )
            }
            CallOutcome::Delegated {
                finished,
                fingerprint,
            } => {
                let told = self.branch.join(*finished).map(|answer| {
                    let text = answer.as_ref().map_or("", |answer| &answer.text);
                    let told = ToolOutput::text(text);
                    results.delegate_answer = answer;
                    if self.branch.effects.facts().is_of_first_release {
                        told
                    } else {
                        never_empty(told)
                    }
                });
                (told, Some(fingerprint))
            }
        };
        let told = told.unwrap_or_else(|stop| {
            Stop::join(&mut results.stop, stop);
            ToolOutput::text(INTERRUPTED).failed(true)
        });

        self.branch.conversation.keep_files(told.files);
        if let Some(fingerprint) = fingerprint {
            self.branch
                .position
                .progress
                .returned(fingerprint, &told.text);
            self.owes_tool_call = false;
        }
        results.uses.push(ToolUse {
            call,
            result: told.text,
            is_error: told.is_error,
            control: fingerprint.is_none() && !is_for_all,
            parts: told.parts.into(),
        });
    }

    /// How the turn ends for a reply that took this exit, with `text` beside its calls. Nothing if it must go on.
    fn leave_by(&mut self, exit: Exit, text: &Arc<str>) -> Option<Next> {
        let settings = &self.node.data;
        let may_answer = settings.is_agent() && !settings.must_handoff;
        let has_answered = may_answer && !text.trim().is_empty();
        let answer = Output::text(self.node.name.clone(), text.clone());
        let conversation = &mut self.branch.conversation;

        match exit {
            Exit::Handoff(mut choice) => {
                // No guard has seen these words, so under one they are no output.
                if has_answered && settings.output_guards.is_empty() {
                    conversation.keep_output(self.node.name.clone(), answer.clone());
                    choice.answer = Some(answer);
                }
                Some(Next::Handoff(choice))
            }
            Exit::Loop => {
                let position = &mut self.branch.position;
                position.exits_loop = true;
                if has_answered && settings.output_schema.is_none() {
                    // The words are the answer, and go into the conversation as such, in place of the round.
                    conversation.entries.pop();
                    Some(Next::Answer(answer))
                } else if position
                    .loop_exit
                    .as_ref()
                    .is_some_and(|exit| exit.has_output)
                {
                    Some(Next::Silence)
                } else {
                    None
                }
            }
            Exit::Undecided => None,
        }
    }
}

fn with_remark(mut output: ToolOutput, remark: Option<String>) -> ToolOutput {
    if let Some(remark) = remark {
        output.text = format!("{}\n[{remark}]", output.text).into();
    }
    output
}

/// Providers refuse an empty result.
fn never_empty(mut output: ToolOutput) -> ToolOutput {
    if output.text.trim().is_empty() {
        output.text = "(no output)".into();
    }
    output
}
