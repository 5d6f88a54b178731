//! A node that calls one tool, and no model.

use std::sync::Arc;

use handoff_graph::NodeId;
use serde_json::Value;

use super::Branch;
use super::turn::standing_of;
use crate::base::approval::PendingKind;
use crate::base::content::cut;
use crate::base::json::{MAX_LEVELS, is_within};
use crate::base::stop::{Stop, StopDetail, StopKind};
use crate::conversation::outputs::Output;
use crate::effects::{Invocation, Place, Standing};
use crate::model::ToolCall;
use crate::observe;
use crate::team::tool::ToolOutput;
use crate::team::topology::{Action, fixed};

/// How much of a tool's error a stop quotes.
const QUOTED_BYTES: usize = 500;

pub(super) async fn run_action(
    branch: &mut Branch<'_>,
    id: NodeId,
    action: &Action,
) -> Result<Output, Stop> {
    let node = branch.plan.graph().node(id);
    if branch.effects.is_probing() {
        return Ok(Output::text(
            node.name.clone(),
            "Not run: this is a test of routing alone.",
        ));
    }

    let arguments = branch.evaluator().value(&action.arguments, "args").await?;
    let result = call_tool(branch, action, arguments).await?;
    if result.is_error {
        let fault = cut(result.text.trim_start_matches("Error: "), QUOTED_BYTES);
        let message = format!(
            "the action `{}` failed to call `{}`: {fault}",
            node.name,
            action.tool.spec.name()
        );
        return Err(Stop::new(StopKind::Tool, message));
    }
    branch.conversation.keep_files(result.files);

    // A run's answer is never empty.
    let is_answer = branch.position.is_last
        && node.data.output.is_none()
        && fixed(branch.plan.graph(), id).is_none();
    if is_answer && result.text.trim().is_empty() {
        return Ok(Output::text(node.name.clone(), "(no output)"));
    }
    let is_persons_words = action.tool.awaits == Some(PendingKind::Question);
    Ok(Output {
        agent: node.name.clone(),
        data: if is_persons_words {
            None
        } else {
            data_in(&result.text)
        },
        text: result.text,
    })
}

/// A number that would not be written as it was, such as a long id, stays text.
fn data_in(text: &str) -> Option<Arc<Value>> {
    let data: Value = serde_json::from_str(text).ok()?;
    let is_altered = data
        .as_number()
        .is_some_and(|number| number.to_string() != text.trim());
    (!is_altered && is_within(&data, MAX_LEVELS)).then(|| Arc::new(data))
}

async fn call_tool(
    branch: &mut Branch<'_>,
    action: &Action,
    arguments: Value,
) -> Result<ToolOutput, Stop> {
    let agent = branch.agent().clone();
    let tool = action.tool.spec.name();
    let call = ToolCall::new("", tool, arguments.to_string());
    let span = observe::tool_span(&branch.effects.telemetry, &agent, &call, Some(tool), None);

    let context = branch.evaluator().step_for_call(tool);
    let mut invocation = Invocation::new(&action.tool, arguments, context);
    let result = match standing_of(branch, &mut invocation, Place::Clear, &span).await {
        Ok(Standing::Malformed(why)) => {
            let message = format!(
                "the `args` of `{agent}` do not fit `{tool}`: {why}; mend them, or convert a value with a filter such as `string` or `int`"
            );
            Err(Stop::new(StopKind::Topology, message))
        }
        Ok(standing) => {
            let is_rejected = matches!(standing, Standing::Rejected(_));
            match invocation
                .finish(&branch.effects, standing, &call, &span)
                .await
            {
                Ok(told) if is_rejected => {
                    let message =
                        format!("the action `{agent}` did not call `{tool}`. {}", told.text);
                    Err(Stop::new(StopKind::Tool, message).with_detail(StopDetail::Declined))
                }
                result => result,
            }
        }
        Err(stop) => Err(stop),
    };
    branch
        .tally
        .rounds_with_tools
        .extend(invocation.as_round(&result));
    invocation
        .step
        .hand_over(&mut branch.conversation, &mut branch.tally)?;
    result
}
