//! A node that another service answers for.

use serde_json::json;

use super::Branch;
use crate::base::content::Part;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::effects::Invocation;
use crate::model::ToolCall;
use crate::team::context::Context;
use crate::team::tool::ToolConfig;

/// The name of the state that keeps the other service's id for this session's conversation with the node.
///
/// A run with no session has none. Nor has a map's item, since items run at once and each is a request of its own.
pub fn remote_context_name(context: &Context) -> Option<String> {
    let is_conversation = context.session().is_some() && context.item.is_none();
    is_conversation.then(|| format!("{}.context_id", context.agent))
}

/// What the other service has yet to hear. In a conversation that it knows, that is what follows its latest answer.
fn news_in<'e>(given: &'e [Entry], context: &Context) -> &'e [Entry] {
    let is_known =
        remote_context_name(context).is_some_and(|name| !context.state.get(&name).is_null());
    let is_its_own = |entry: &Entry| entry.author() == Some(context.agent());
    match given.iter().rposition(is_its_own) {
        Some(at) if is_known && !parts_of(&given[at + 1..]).is_empty() => &given[at + 1..],
        _ => given,
    }
}

fn parts_of(entries: &[Entry]) -> Vec<&Part> {
    let parts = entries.iter().flat_map(|entry| &entry.rendered().parts);
    parts.collect()
}

/// Sends what the node was `given`. The client is a tool, so that the exchange is journaled as any call is.
pub(super) async fn ask_remote(
    branch: &mut Branch<'_>,
    client: &ToolConfig,
    given: &[Entry],
) -> Result<Output, Stop> {
    let context = branch.evaluator().step_for_call(client.spec.name());
    let arguments = json!({"parts": parts_of(news_in(given, &context))});
    let mut invocation = Invocation::new(client, arguments, context);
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
