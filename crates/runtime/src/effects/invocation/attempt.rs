//! One attempt at a tool. One that fails, panics, hangs or floods gives a bounded result, and the run goes on.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::fee::{self, Fee};
use super::{Invocation, output};
use crate::base::stop::{Stop, StopKind};
use crate::conversation::state::Changes;
use crate::effects::{Effects, panic_words};
use crate::journal::{Record, RecordKind, ToolRow};
use crate::team::context::{Context, MissingDep};
use crate::team::tool::{CalledBy, ToolConfig, ToolOutput};

pub(super) enum RecordedAttempt<'j> {
    NotBegun,
    /// Nobody knows whether it took effect.
    CutOff,
    Ended(&'j ToolOutput, &'j Changes),
}

/// What a model is told of a call.
pub(super) struct ToolResult {
    pub output: ToolOutput,
    /// How it failed, for spans and metrics.
    pub error: Option<&'static str>,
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

/// The attempt of this number, whose `cost` it puts in the report and, once, back on the books.
pub(super) fn recall<'j>(
    call: &mut Invocation<'_>,
    effects: &'j Effects,
    number: u32,
) -> Result<RecordedAttempt<'j>, Stop> {
    let Some(journal) = effects.record() else {
        return Ok(RecordedAttempt::NotBegun);
    };
    let name = call.tool.spec.name();
    let agent = &effects.agent;
    let key = call.step.context.key.attempt(number);
    let Some(Record::Tool(row)) = journal.recall(&key, agent, RecordKind::Tool(name))? else {
        return Ok(RecordedAttempt::NotBegun);
    };

    call.may_have_effect = true;

    let arguments = call.arguments.to_string();
    // The arguments with which an action has failed may be mended before its resume.
    let has_failed = call.tool.called_by == CalledBy::Action
        && row.output.as_ref().is_some_and(ToolOutput::is_error);
    let is_past = journal.is_past(&key);
    if row.arguments != arguments && effects.is_comparing() {
        return Err(Stop::unrecorded(&format!(
            "a call of `{name}` with other arguments"
        )));
    }
    if row.arguments != arguments && !has_failed && !is_past {
        return Err(journal.diverge(
            &key,
            &format!("`{agent}` now calls `{name}` with other arguments"),
        ));
    }
    if let Some(usage) = row.usage.filter(|_| !effects.is_comparing()) {
        call.step.fees += usage;
        if effects.mode.restores_books() && !is_past {
            effects.limits.budgets.recall(&fee::charge_of_fee(usage));
        }
    }
    Ok(match &row.output {
        Some(output) => RecordedAttempt::Ended(output, &row.state),
        None => RecordedAttempt::CutOff,
    })
}

/// Runs the tool between the two writes that say that it has begun and how it ended.
pub(super) async fn make(
    call: &mut Invocation<'_>,
    effects: &Effects,
    number: u32,
    span: &Span,
) -> Result<ToolResult, Stop> {
    let tool = call.tool;
    let key = call.step.context.key.clone();
    let sub_calls = || key.inside_tool();
    let started = Instant::now();
    let row_of = |arguments: &Value| ToolRow {
        name: tool.spec.name().into(),
        arguments: arguments.to_string(),
        output: None,
        state: Changes::new(),
        usage: None,
    };

    let begun = effects
        .journal()
        .map(|_| (key.attempt(number), row_of(&call.arguments)));
    let mut fee = match Fee::begin(effects, tool, begun).await {
        Ok(fee) => fee,
        Err(stop) => {
            Box::pin(call.step.follow_sub_calls(effects, &sub_calls(), span)).await?;
            return Err(stop);
        }
    };

    call.may_have_effect = true;
    let arguments = call.arguments.clone();
    let code = |context| call_tool(tool, context, arguments, effects).instrument(span.clone());
    let ended = call.step.run(effects, sub_calls, span, code).await;

    let usage = fee.usage(ended.is_ok());
    call.step.fees += usage.unwrap_or_default();
    let (result, state) = match ended {
        Ok(ended) => ended,
        Err(stop) => {
            if usage.is_some() {
                let row = ToolRow {
                    usage,
                    ..row_of(&call.arguments)
                };
                effects.note(started.elapsed(), || {
                    (key.attempt(number), Record::Tool(Box::new(row)))
                });
            }
            fee.settle(effects, usage).await?;
            return Err(stop);
        }
    };
    effects.note(started.elapsed(), || {
        let row = ToolRow {
            output: Some(result.output.clone()),
            state,
            usage,
            ..row_of(&call.arguments)
        };
        (key.attempt(number), Record::Tool(Box::new(row)))
    });
    fee.settle(effects, usage).await?;
    Ok(result)
}

/// Calls the tool's own code, within its bounds of time and size.
async fn call_tool(
    tool: &ToolConfig,
    context: Context,
    arguments: Value,
    effects: &Effects,
) -> Result<ToolResult, Stop> {
    let call = AssertUnwindSafe(tool.tool.call(context, arguments)).catch_unwind();

    let result = match timeout(tool.timeout, call).await {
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
            let words = format!("no result within {time}. It may or may not have taken effect.");
            ToolResult::failure("timeout", &words)
        }
    };
    Ok(ToolResult {
        output: output::with_files_named(output::bounded(result.output, tool, effects), tool),
        ..result
    })
}
