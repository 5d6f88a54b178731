//! Running one tool. One that fails, panics, hangs or floods gives a bounded result, and the run goes on.

use std::fmt::Write;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::branch::{Branch, panic_words};
use super::consent::Question;
use crate::base::approval::PendingKind;
use crate::base::content::cut;
use crate::base::stop::{Stop, StopKind};
use crate::journal::{Record, RecordKind};
use crate::model::ToolCall;
use crate::observe::{self, Measurement};
use crate::report::event::Event;
use crate::team::context::{Context, MissingDep};
use crate::team::tool::{ToolConfig, ToolOutput};

pub(super) const INTERRUPTED: &str =
    "The run ended before this finished. It may or may not have taken effect.";
/// The most artefacts that a result names.
const MAX_NAMED: usize = 20;

/// A call that is ready to run.
pub(super) struct Invocation<'a> {
    pub tool: &'a ToolConfig,
    pub arguments: Value,
    pub context: Context,
}

enum Standing {
    /// It has its result already: from an earlier drive, or from a person's refusal.
    Settled(ToolOutput),
    /// It is to be made, for this time, from 1.
    Due(u32),
}

impl Branch {
    pub(super) async fn invoke(
        &self,
        invocation: Invocation<'_>,
        call: &ToolCall,
        span: Span,
    ) -> Result<ToolOutput, Stop> {
        let (key, started, tool) = (
            invocation.context.key.clone(),
            Instant::now(),
            invocation.tool,
        );
        let standing = self.standing(&invocation)?;
        let is_new = matches!(standing, Standing::Due(_));
        let (visit, agent) = (self.visit.number, &self.visit.agent);
        self.emit(|| Event::ToolStarted {
            visit,
            agent: agent.clone(),
            call: key.to_string(),
            tool: call.name.clone(),
            arguments: call.arguments.clone(),
        });
        let mut fault = None;
        let outcome = match standing {
            Standing::Settled(output) => Ok(output),
            Standing::Due(number) => {
                self.carry(invocation, number, &mut fault)
                    .instrument(span.clone())
                    .await
            }
        };
        let (result, error) = match &outcome {
            Ok(output) => (
                output.text.clone(),
                fault.or(output.is_error.then_some("tool_error")),
            ),
            Err(stop) => (INTERRUPTED.into(), Some(stop.kind().as_str())),
        };
        observe::record_text(&span, "gen_ai.tool.call.result", &result);
        error.inspect(|kind| observe::mark_failed(&span, kind, "the tool failed"));
        if is_new {
            observe::measure(|take| {
                take(Measurement::Tool {
                    name: tool.spec.name(),
                    time: started.elapsed(),
                    error,
                })
            });
        }
        self.emit(|| Event::ToolFinished {
            visit,
            agent: agent.clone(),
            call: key.to_string(),
            tool: call.name.clone(),
            result,
            is_error: error.is_some(),
        });
        outcome
    }

    /// What the record and any decisions say of a call. It pauses where a decision is missing.
    fn standing(
        &self,
        Invocation {
            tool,
            arguments,
            context,
        }: &Invocation<'_>,
    ) -> Result<Standing, Stop> {
        let (key, name) = (&context.key, tool.spec.name());
        let question = |kind| Question {
            kind,
            name,
            arguments,
            definition: tool.definition.as_deref(),
        };
        let has_begun = |number| {
            self.journal()
                .is_some_and(|journal| journal.peek(&key.attempt(number)).is_some())
        };
        let refused = |words: String| Ok(Standing::Settled(ToolOutput::text(words).failed(true)));
        let is_needed = || {
            !has_begun(1)
                && tool
                    .approval
                    .as_ref()
                    .is_some_and(|rule| rule.is_needed(context, arguments))
        };
        if let Some(decision) =
            self.objection(|| key.to_string(), question(PendingKind::Tool), is_needed)?
        {
            return refused(decision.refusal("Not run"));
        }
        let mut number = 1;
        while let Some(Record::Tool {
            output,
            arguments: then,
            ..
        }) = self.recall(|| key.attempt(number), RecordKind::Tool(name))?
        {
            if let Some(journal) = self
                .journal()
                .filter(|_| *then != serde_json::to_string(arguments).unwrap_or_default())
            {
                let difference = format!(
                    "`{}` now calls `{name}` with other arguments",
                    context.agent()
                );
                return Err(journal.diverge(&key.attempt(number), &difference));
            }
            match output {
                Some(output) if output.is_error && tool.is_remote => {
                    number += 1;
                    continue;
                }
                Some(output) => return Ok(Standing::Settled(output.clone())),
                None => {}
            }
            let is_needed = || !tool.is_repeatable && !has_begun(number + 1);
            if let Some(decision) = self.objection(
                || key.attempt(number),
                question(PendingKind::Rerun),
                is_needed,
            )? {
                return refused(
                    decision
                        .refusal("This call was cut off, and may or may not have taken effect. It was not made again"),
                );
            }
            number += 1;
        }
        self.may_do(RecordKind::Tool(name))
            .map(|()| Standing::Due(number))
    }

    /// Runs the tool between the two writes that say that it has begun and how it ended.
    async fn carry(
        &self,
        invocation: Invocation<'_>,
        number: u32,
        fault: &mut Option<&'static str>,
    ) -> Result<ToolOutput, Stop> {
        self.may_go_on()?;
        let Some(journal) = self.journal() else {
            return self.once_begun(bounded(invocation, fault)).await;
        };
        let (key, started) = (invocation.context.key.attempt(number), Instant::now());
        let (name, arguments) = (
            invocation.tool.spec.name(),
            invocation.arguments.to_string(),
        );
        let write = async |output| {
            let row = Record::Tool {
                name: name.into(),
                arguments: arguments.clone(),
                output,
            };
            journal.note(key.clone(), &self.visit.agent, started.elapsed(), row);
            journal.write(None).await
        };
        write(None).await?;
        let output = self.once_begun(bounded(invocation, fault)).await?;
        write(Some(output.clone())).await.map(|_| output)
    }
}

/// Sets `fault` if the tool gave no result of its own.
async fn bounded(
    Invocation {
        tool,
        arguments,
        context,
    }: Invocation<'_>,
    fault: &mut Option<&'static str>,
) -> Result<ToolOutput, Stop> {
    let failed = |words: String| ToolOutput::text(format!("Error: {words}")).failed(true);
    let output = match timeout(
        tool.timeout,
        AssertUnwindSafe(tool.tool.call(context, arguments)).catch_unwind(),
    )
    .await
    {
        Ok(Ok(Err(error))) if error.is::<MissingDep>() => {
            return Err(Stop::new(
                StopKind::Topology,
                format!("the tool `{}` cannot run: {error}", tool.spec.name()),
            ));
        }
        Ok(Ok(result)) => result.unwrap_or_else(|error| failed(error.to_string())),
        Ok(Err(panic)) => {
            *fault = Some("panic");
            failed(format!("the tool crashed: {}", panic_words(&*panic)))
        }
        Err(_) => {
            *fault = Some("timeout");
            let time = humantime::format_duration(tool.timeout);
            failed(format!(
                "no result within {time}. It may or may not have taken effect."
            ))
        }
    };
    let mut text = cut(&output.text, tool.max_result_bytes).into_owned();
    let made = output.files.iter().filter_map(|(_, file)| file.as_ref());
    for file in made.take(MAX_NAMED) {
        let _ = write!(text, "\n[saved {}, {} bytes]", file.name(), file.size());
    }
    Ok(ToolOutput {
        text: text.into(),
        ..output
    })
}
