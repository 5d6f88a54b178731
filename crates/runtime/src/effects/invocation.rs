//! Calling one tool. One that fails, panics, hangs or floods gives a bounded result, and the run goes on.

use std::fmt::Write;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::question::{Consent, Question};
use super::{Effects, panic_words};
use crate::base::approval::PendingKind;
use crate::base::content::cut;
use crate::base::stop::{Stop, StopKind, cancelled};
use crate::journal::backend::{Hold, Ledger, NewHold};
use crate::journal::{Record, RecordKind};
use crate::model::ToolCall;
use crate::observe::{self, Measurement};
use crate::team::context::{Context, MissingDep};
use crate::team::tool::{ToolConfig, ToolOutput};

pub(crate) const INTERRUPTED: &str =
    "The run ended before this finished. It may or may not have taken effect.";
const NOT_MADE_AGAIN: &str =
    "This call was cut off, and may or may not have taken effect. It was not made again";

/// The most artefacts that a result names.
const MAX_NAMED: usize = 20;

/// A call that is ready to run. Its context holds its key.
pub(crate) struct Invocation<'a> {
    pub tool: &'a ToolConfig,
    pub arguments: Value,
    pub context: Context,
}

/// What the record, and any person's decision, say of a call.
enum Standing {
    /// It has its result already: from an earlier drive, or from a refusal.
    Settled(ToolOutput),
    /// It is to be made, as the attempt of this number.
    Due(u32),
}

enum RecordedAttempt {
    NotBegun,
    /// Nobody knows whether it took effect.
    CutOff,
    Ended(ToolOutput),
}

/// What a model is told of a call.
struct ToolResult {
    output: ToolOutput,
    /// How it failed, for spans and metrics.
    error: Option<&'static str>,
}

impl From<ToolOutput> for ToolResult {
    fn from(output: ToolOutput) -> Self {
        let error = output.is_error.then_some("tool_error");
        Self { output, error }
    }
}

impl ToolResult {
    fn failure(error: &'static str, words: &str) -> Self {
        Self {
            output: ToolOutput::text(format!("Error: {words}")).failed(true),
            error: Some(error),
        }
    }
}

impl Invocation<'_> {
    /// The call's output, recalled or new. `call` and `span` are how the call is shown.
    pub(crate) async fn run(
        self,
        effects: &Effects,
        call: &ToolCall,
        span: Span,
    ) -> Result<ToolOutput, Stop> {
        let key = self.context.key.clone();
        let name = self.tool.spec.name();
        let started = Instant::now();

        let standing = self.standing(effects)?;
        let is_new = matches!(standing, Standing::Due(_));
        effects.telemetry.tool_started(&key, call);

        let result = match standing {
            Standing::Settled(output) => Ok(output.into()),
            Standing::Due(number) => self.attempt(effects, number).instrument(span.clone()).await,
        };

        let (text, error) = match &result {
            Ok(result) => (result.output.text.clone(), result.error),
            Err(stop) => (INTERRUPTED.into(), Some(stop.kind().as_str())),
        };
        observe::end_tool(&span, &text, error);
        if is_new {
            let time = started.elapsed();
            observe::measure(|take| take(Measurement::Tool { name, time, error }));
        }
        let telemetry = &effects.telemetry;
        telemetry.tool_finished(&key, call, text, error.is_some());

        result.map(|result| result.output)
    }

    /// Pauses where a decision is missing.
    fn standing(&self, effects: &Effects) -> Result<Standing, Stop> {
        let refused = |words: String| Standing::Settled(ToolOutput::text(words).failed(true));

        let needs_approval = || match &self.tool.approval {
            Some(rule) => {
                !self.has_begun(effects, 1) && rule.is_needed(&self.context, &self.arguments)
            }
            None => false,
        };
        let may_run = self.question(PendingKind::Tool, None);
        if let Consent::Refused(decision) = may_run.ask(effects, needs_approval)? {
            return Ok(refused(decision.refusal("Not run")));
        }

        let mut number = 1;
        loop {
            match self.recall_attempt(effects, number)? {
                RecordedAttempt::NotBegun => break,
                // A remote agent's failure ended the run, so a resume asks again.
                RecordedAttempt::Ended(output) if output.is_error && self.tool.is_remote => {}
                RecordedAttempt::Ended(output) => return Ok(Standing::Settled(output)),
                RecordedAttempt::CutOff => {
                    let is_unsafe =
                        || !self.tool.is_repeatable && !self.has_begun(effects, number + 1);
                    let may_rerun = self.question(PendingKind::Rerun, Some(number));
                    if let Consent::Refused(decision) = may_rerun.ask(effects, is_unsafe)? {
                        return Ok(refused(decision.refusal(NOT_MADE_AGAIN)));
                    }
                }
            }
            number += 1;
        }

        effects.check_may_act(RecordKind::Tool(self.tool.spec.name()))?;
        Ok(Standing::Due(number))
    }

    fn question(&self, kind: PendingKind, attempt: Option<u32>) -> Question<'_> {
        Question {
            key: &self.context.key,
            attempt,
            kind,
            name: self.tool.spec.name(),
            arguments: &self.arguments,
            definition: self.tool.definition.as_deref(),
        }
    }

    fn has_begun(&self, effects: &Effects, number: u32) -> bool {
        let journal = effects.journal();
        journal.is_some_and(|journal| journal.peek(&self.context.key.attempt(number)).is_some())
    }

    fn recall_attempt(&self, effects: &Effects, number: u32) -> Result<RecordedAttempt, Stop> {
        let Some(journal) = effects.journal() else {
            return Ok(RecordedAttempt::NotBegun);
        };
        let name = self.tool.spec.name();
        let row = self.context.key.attempt(number);
        let Some(Record::Tool {
            arguments, output, ..
        }) = journal.recall(&row, &effects.agent, RecordKind::Tool(name))?
        else {
            return Ok(RecordedAttempt::NotBegun);
        };

        let arguments_now = self.arguments.to_string();
        if *arguments != arguments_now {
            let agent = &effects.agent;
            let difference = format!("`{agent}` now calls `{name}` with other arguments");
            return Err(journal.diverge(&row, &difference));
        }
        Ok(output
            .clone()
            .map_or(RecordedAttempt::CutOff, RecordedAttempt::Ended))
    }

    /// Runs the tool between the two writes that say that it has begun and how it ended.
    async fn attempt(self, effects: &Effects, number: u32) -> Result<ToolResult, Stop> {
        effects.check_not_interrupted()?;
        let Some(journal) = effects.journal() else {
            return effects.interruptible_once_begun(self.call_tool()).await;
        };

        let row = self.context.key.attempt(number);
        let name = self.tool.spec.name();
        let arguments = self.arguments.to_string();
        let started = Instant::now();
        let record = |output| Record::Tool {
            name: name.into(),
            arguments: arguments.clone(),
            output,
        };

        let begun = Ledger::Hold(NewHold {
            row: journal.row(row.clone(), &effects.agent, Duration::ZERO, record(None)),
            ..NewHold::default()
        });
        if journal.write(Some(begun)).await?.hold == Hold::Cancelled {
            return Err(cancelled());
        }
        // The store may have taken long, and nothing is done for a caller who has gone meanwhile.
        if let Err(stop) = effects.check_not_interrupted() {
            journal.withdraw(row).await?;
            return Err(stop);
        }

        let result = effects.interruptible_once_begun(self.call_tool()).await?;
        let ended = record(Some(result.output.clone()));
        journal.note(row, &effects.agent, started.elapsed(), ended);
        journal.write(None).await?;
        Ok(result)
    }

    /// Calls the tool's own code, within its bounds of time and size.
    async fn call_tool(self) -> Result<ToolResult, Stop> {
        let tool = self.tool;
        let call = AssertUnwindSafe(tool.tool.call(self.context, self.arguments)).catch_unwind();

        let mut result = match timeout(tool.timeout, call).await {
            Ok(Ok(Ok(output))) => output.into(),
            Ok(Ok(Err(error))) if error.is::<MissingDep>() => {
                let message = format!("the tool `{}` cannot run: {error}", tool.spec.name());
                return Err(Stop::new(StopKind::Topology, message).caused_by(error));
            }
            Ok(Ok(Err(error))) => ToolResult::failure("tool_error", &error.to_string()),
            Ok(Err(panic)) => {
                let words = format!("the tool crashed: {}", panic_words(&*panic));
                ToolResult::failure("panic", &words)
            }
            Err(_elapsed) => {
                let time = humantime::format_duration(tool.timeout);
                let words =
                    format!("no result within {time}. It may or may not have taken effect.");
                ToolResult::failure("timeout", &words)
            }
        };
        result.output.text = text_for_model(&result.output, tool.max_result_bytes).into();
        Ok(result)
    }
}

/// An output's text, cut to a size, and the names of the artefacts that came with it.
fn text_for_model(output: &ToolOutput, max_bytes: usize) -> String {
    let mut text = cut(&output.text, max_bytes).into_owned();
    let made = output.files.iter().filter_map(|(_, file)| file.as_ref());
    for file in made.take(MAX_NAMED) {
        let _ = write!(text, "\n[saved {}, {} bytes]", file.name(), file.size());
    }
    text
}
