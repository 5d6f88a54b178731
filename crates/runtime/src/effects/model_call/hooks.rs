//! The hooks around a model call. They may change its request, answer in its place, and change its reply.
//!
//! A changed request is a prompt of its own, which is held, counted and recorded as any other is. The turn's prompt
//! stays as it was, and its hooks are given that again with each round.

use std::sync::Arc;

use super::{ModelCall, Prompt};
use crate::base::key::Key;
use crate::base::stop::Stop;
use crate::conversation::view::View;
use crate::effects::{CodeStep, Effects, Evaluator, Mode};
use crate::journal::code::{AFTER_MODEL, BEFORE_MODEL, BeforeModel, HOOKS, HookAnswer};
use crate::model::{Finish, ModelRequest, Reply};
use crate::report::event::DraftOutcome;
use crate::team::hook::DynHook;

/// What the hooks have made of a request.
struct Outcome {
    changed: Option<Box<Prompt>>,
    answered: Option<HookAnswer<Reply>>,
}

/// A complete reply to the call at the branch's next step.
pub(in crate::effects) async fn ask_with_hooks(
    at: Evaluator<'_>,
    prompt: &mut Prompt,
) -> Result<Box<Reply>, Stop> {
    let plan = at.effects.plan().clone();
    let hooks = plan.hooks_of(&at.effects.agent);
    let key = at.effects.take_key_for(|| prompt.step_kind());
    prompt.streams &= hooks.iter().all(|hook| hook.lets_text_stream());
    prompt.hidden_tools.clear();

    if went_without_hooks(at.effects, &key) {
        return ModelCall::at(&plan, at.effects, at.tally, key)
            .ask(prompt)
            .await;
    }

    let mut step = CodeStep::new(at.context_at(key.clone()));
    let outcome = before(&mut step, at.effects, hooks, prompt).await;
    step.hand_over(at.conversation, at.tally)?;
    let Outcome {
        mut changed,
        answered,
    } = outcome?;

    let sent = changed.as_deref_mut().unwrap_or(&mut *prompt);
    let request = sent.request_for_hooks(&at.effects.agent, &plan);
    let (reply, hooks) = match answered {
        Some(HookAnswer { hook, answer }) => {
            (Ok(Box::new(answer)), hooks.get(..hook).unwrap_or(hooks))
        }
        None => (
            ModelCall::at(&plan, at.effects, at.tally, key.clone())
                .ask(sent)
                .await,
            hooks,
        ),
    };
    if let Some(changed) = changed {
        prompt.go_on_from(*changed);
    }
    let reply = reply?;

    let mut step = CodeStep::new(at.context_at(key));
    let changed = after(&mut step, at.effects, hooks, &request, &reply).await;
    step.hand_over(at.conversation, at.tally)?;
    let Some(changed) = changed? else {
        return Ok(reply);
    };
    if changed.text != reply.text {
        at.effects.telemetry.end_draft(DraftOutcome::Discarded);
    }
    Ok(Box::new(changed))
}

/// Whether an earlier drive, which had no hooks, got a reply to this call. It then goes on as it went.
fn went_without_hooks(effects: &Effects, key: &Key) -> bool {
    let Some(journal) = effects.record().filter(|_| effects.mode != Mode::Comparing) else {
        return false;
    };
    !effects.is_recorded(|| key.before(HOOKS).to_string())
        && (journal.rows().answered(key).is_some() || journal.rows().has_gone_past(key))
}

async fn before(
    step: &mut CodeStep,
    effects: &Effects,
    hooks: &[Arc<dyn DynHook>],
    prompt: &Prompt,
) -> Result<Outcome, Stop> {
    let key = step.context.key.before(HOOKS);
    let agent = &effects.agent;
    let journal = effects.journal();

    let mut changed = None;
    let changed_now = &mut changed;
    let ask = |context| async move {
        let mut request = prompt.request_for_hooks(agent, effects.plan());
        let mut answered = None;
        for (position, hook) in hooks.iter().enumerate() {
            if let Some(reply) = hook.before_model(&context, &mut request).await? {
                answered = Some(HookAnswer {
                    hook: position,
                    answer: from_hook(reply),
                });
                break;
            }
        }
        *changed_now = prompt.changed_to(request);

        let digest = |prompt: &Prompt| journal.map(|journal| journal.digest(prompt.asked()));
        Ok(BeforeModel {
            asked: digest(prompt).unwrap_or_default(),
            layout: prompt.layout,
            changed: changed_now.as_deref().and_then(digest),
            answered,
        })
    };
    let record = step
        .ask_hooks(effects, key.clone(), BEFORE_MODEL, ask)
        .await?;

    let was_recalled = effects.mode != Mode::Comparing && effects.is_recorded(|| key.to_string());
    if let Some(journal) = journal.filter(|_| was_recalled) {
        journal.compare(&key.to_string(), agent, &record.asked, prompt.asked())?;
        if let Some(digest) = &record.changed {
            let (system, tools, shown) = journal.asked_in(digest)?;
            let is_kept = |name: &str| tools.iter().any(|kept| kept == name);
            changed = Some(prompt.with(system.into(), View::of(agent, &shown), is_kept));
        }
    }
    Ok(Outcome {
        changed,
        answered: record.answered,
    })
}

/// The reply as they leave it, if they change it.
async fn after(
    step: &mut CodeStep,
    effects: &Effects,
    hooks: &[Arc<dyn DynHook>],
    request: &ModelRequest,
    given: &Reply,
) -> Result<Option<Reply>, Stop> {
    if hooks.is_empty() {
        return Ok(None);
    }
    let ask = |context| async move {
        let mut reply = given.clone();
        for hook in hooks.iter().rev() {
            hook.after_model(&context, request, &mut reply).await?;
        }
        let is_same = (&reply.text, &reply.calls, &reply.citations, &reply.files)
            == (&given.text, &given.calls, &given.citations, &given.files);
        Ok((!is_same).then(|| Reply {
            usage: given.usage.clone(),
            ..from_hook(reply)
        }))
    };
    let key = step.context.key.after(HOOKS);
    step.ask_hooks(effects, key, AFTER_MODEL, ask).await
}

/// No model wrote just this, so none may be sent reasoning state with it.
fn from_hook(reply: Reply) -> Reply {
    Reply {
        finish: Finish::Complete,
        usage: None,
        reasoning: None,
        ..reply
    }
}
