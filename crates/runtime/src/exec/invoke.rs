//! Running one tool. One that fails, panics, hangs or floods gives a bounded result, and the run goes on.

use std::fmt::Write;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use super::branch::{Branch, panic_words};
use crate::content::cut;
use crate::context::Context;
use crate::event::Event;
use crate::model::ToolCall;
use crate::stop::Stop;
use crate::tool::{ToolConfig, ToolOutput};
use crate::trace::{self, Measurement};

pub(super) const INTERRUPTED: &str = "The run ended before this finished. It may or may not have taken effect.";
/// The most artefacts that a result names.
const MOST_NAMED: usize = 20;

/// A call that is ready to run.
pub(super) struct Invocation<'a> {
    pub tool: &'a ToolConfig,
    pub arguments: Value,
    pub context: Context,
}

impl Branch {
    pub(super) async fn invoke(
        &self,
        invocation: Invocation<'_>,
        call: &ToolCall,
        span: Span,
    ) -> Result<ToolOutput, Stop> {
        let (key, started, tool) = (invocation.context.key.clone(), Instant::now(), invocation.tool);
        let (visit, agent) = (self.visit.number, &self.visit.agent);
        self.emit(|| Event::ToolStarted {
            visit,
            agent: agent.clone(),
            call: key.to_string(),
            tool: call.name.clone(),
            arguments: call.arguments.clone(),
        });
        let mut fault = None;
        let work = async { Ok(bounded(invocation, &mut fault).instrument(span.clone()).await) };
        let outcome = self.effect(key.clone(), work).await;
        let (result, error) = match &outcome {
            Ok(output) => (output.text.clone(), fault.or(output.is_error.then_some("tool_error"))),
            Err(stop) => (INTERRUPTED.into(), Some(stop.kind().as_str())),
        };
        trace::record_text(&span, "gen_ai.tool.call.result", &result);
        error.inspect(|kind| trace::mark_failed(&span, kind, "the tool failed"));
        trace::measure(|take| take(Measurement::Tool { name: tool.spec.name(), time: started.elapsed(), error }));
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
}

/// Sets `fault` if the tool gave no result of its own.
async fn bounded(
    Invocation { tool, arguments, context }: Invocation<'_>,
    fault: &mut Option<&'static str>,
) -> ToolOutput {
    let failed = |words: String| ToolOutput::text(format!("Error: {words}")).failed(true);
    let output = match timeout(tool.timeout, AssertUnwindSafe(tool.tool.call(context, arguments)).catch_unwind()).await
    {
        Ok(Ok(result)) => result.unwrap_or_else(|error| failed(error.to_string())),
        Ok(Err(panic)) => {
            *fault = Some("panic");
            failed(format!("the tool crashed: {}", panic_words(&*panic)))
        }
        Err(_) => {
            *fault = Some("timeout");
            let time = humantime::format_duration(tool.timeout);
            failed(format!("no result within {time}. It may or may not have taken effect."))
        }
    };
    let mut text = cut(&output.text, tool.max_result_bytes).into_owned();
    let made = output.files.iter().filter_map(|(_, file)| file.as_ref());
    for file in made.take(MOST_NAMED) {
        let _ = write!(text, "\n[saved {}, {} bytes]", file.name(), file.size());
    }
    ToolOutput { text: text.into(), ..output }
}
