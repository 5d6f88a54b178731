//! A node that another service answers for.

use super::Branch;
use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::effects::Invocation;
use crate::model::ToolCall;
use crate::team::tool::ToolConfig;

/// Sends what the node was `given`. The client is a tool, so that the exchange is journaled as any call is.
pub(super) async fn ask_remote(
    branch: &mut Branch<'_>,
    client: &ToolConfig,
    given: &[Entry],
) -> Result<Output, Stop> {
    let parts: Vec<&Part> = given
        .iter()
        .flat_map(|entry| &entry.rendered().parts)
        .collect();
    let context = branch.evaluator().step_for_call(client.spec.name());
    let mut invocation = Invocation::new(client, serde_json::json!({"parts": parts}), context);
    let call = ToolCall::new("", client.spec.name(), "{}");
    let output = invocation
        .run(&branch.effects, &call, branch.effects.telemetry.span())
        .await;
    branch
        .tally
        .rounds_with_tools
        .extend(invocation.as_round(&output));
    invocation
        .step
        .hand_over(&mut branch.conversation, &mut branch.tally)?;
    let output = output?;

    let agent = branch.agent().clone();
    if output.is_error {
        let fault = output.text.trim_start_matches("Error: ");
        let message = format!("the remote agent `{agent}` failed: {fault}");
        return Err(Stop::new(StopKind::Provider, message));
    }
    branch.conversation.keep_files(output.files);
    Ok(Output::text(agent, output.text))
}
