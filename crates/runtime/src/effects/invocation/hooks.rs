//! The hooks around a tool call.

use super::{ELSEWHERE, Invocation, output};
use crate::base::stop::Stop;
use crate::effects::Effects;
use crate::journal::code::{AFTER_TOOL, BEFORE_TOOL, BeforeTool, HOOKS, HookAnswer};
use crate::team::tool::ToolOutput;

/// Lets them change the call's arguments, and gives the output of one that answers in the tool's place.
pub(super) async fn before(
    call: &mut Invocation<'_>,
    effects: &Effects,
) -> Result<Option<ToolOutput>, Stop> {
    let key = call.step.context.key.before(HOOKS);
    if !effects.is_recorded(|| key.to_string()) && went_without_hooks(call, effects) {
        return Ok(None);
    }

    let hooks = effects.plan().hooks_of(&effects.agent);
    let tool = call.tool;
    let given = &call.arguments;
    let ask = |context| async move {
        let mut arguments = given.clone();
        let mut answered = None;
        for (position, hook) in hooks.iter().enumerate() {
            if let Some(output) = hook
                .before_tool(&context, tool.spec.name(), &mut arguments)
                .await?
            {
                answered = Some(HookAnswer {
                    hook: position,
                    answer: output::with_files_named(output::bounded(output, tool, effects), tool),
                });
                break;
            }
        }
        let changed = Some(arguments).filter(|arguments| arguments != given);
        Ok(BeforeTool { changed, answered })
    };
    let BeforeTool { changed, answered } =
        call.step.ask_hooks(effects, key, BEFORE_TOOL, ask).await?;

    if let Some(arguments) = changed {
        call.arguments = arguments;
        call.was_edited = true;
    }
    call.hooks_passed = answered
        .as_ref()
        .map_or(hooks.len(), |answered| answered.hook);
    Ok(answered.map(|answered| answered.answer))
}

/// The output as they leave it, if they change it.
pub(super) async fn after(
    call: &mut Invocation<'_>,
    effects: &Effects,
    given: &ToolOutput,
) -> Result<Option<ToolOutput>, Stop> {
    let hooks = effects
        .plan()
        .hooks_of(&effects.agent)
        .iter()
        .take(call.hooks_passed);
    let tool = call.tool;
    let arguments = &call.arguments;
    let ask = |context| async move {
        let mut output = given.clone();
        for hook in hooks.rev() {
            hook.after_tool(&context, tool.spec.name(), arguments, &mut output)
                .await?;
        }
        Ok((output != *given).then(|| output::bounded(output, tool, effects)))
    };
    let key = call.step.context.key.after(HOOKS);
    call.step.ask_hooks(effects, key, AFTER_TOOL, ask).await
}

/// Whether an earlier drive, which had no hooks, got further with this call. It then goes on as it went.
fn went_without_hooks(call: &Invocation<'_>, effects: &Effects) -> bool {
    let key = &call.step.context.key;
    let is_asked = |attempt| effects.is_recorded(|| key.question(attempt));
    call.has_begun(effects, 1) || is_asked(None) || is_asked(Some(ELSEWHERE))
}
