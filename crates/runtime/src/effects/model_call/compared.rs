//! A model call in a comparison. The record answers it, unless its request has changed and the route may turn on it.

use serde_json::Value;

use super::{ModelCall, Prompt};
use crate::base::amount::narrow;
use crate::base::stop::Stop;
use crate::effects::Comparison;
use crate::effects::guess::was_decided;
use crate::journal::code::ROOM;
use crate::journal::{CallRow, Journal, RecordKind};
use crate::model::{Reply, ToolCall};
use crate::team::guardrail::Side;
use crate::team::topology::transfer::REASON;

pub(super) async fn ask(mut call: ModelCall<'_>, prompt: &mut Prompt) -> Result<Box<Reply>, Stop> {
    let run = call.effects.run.clone();
    let (Some(journal), Some(comparison)) = (&run.journal, &run.comparison) else {
        return call.ask_or_recall(prompt).await;
    };

    let Some(then) = journal.rows().answered(&call.key) else {
        if journal.is_past(&call.key.after(ROOM).to_string()) {
            return call.ask_or_recall(prompt).await;
        }
        // A new guardrail or summary is on the way to what is on record, and so is a choice that a learned router had
        // made. Any other call is off it.
        let is_new_aside = comparison.original.is_of_other_version
            && (call.effects.is_in_guardrail || prompt.is_aside);
        if !is_new_aside && !was_decided(call.effects) {
            return Err(Stop::unrecorded(
                &RecordKind::Call.words(&call.effects.agent),
            ));
        }
        let reply = ask_anew(&mut call, prompt).await?;
        comparison.note_input(
            0,
            input_of(&reply),
            &call.plan.models[prompt.model].config.info,
        );
        return Ok(reply);
    };

    if is_unchanged(&call, prompt, then, journal, comparison) {
        return call.ask_or_recall(prompt).await;
    }
    if let Some(tool) = missing_tool(&call, prompt, then, journal) {
        let agent = &call.effects.agent;
        return Err(Stop::unrecorded(&format!(
            "a turn of `{agent}` without `{tool}`"
        )));
    }
    let info = &call.plan.models[prompt.model].config.info;
    let before = then.answer().map_or(0, input_of);
    if !is_decision(&call, prompt) {
        // Release 93af803 did not record a request's size.
        let after =
            (u128::from(before) * u128::from(prompt.bytes())).checked_div(then.bytes.into());
        comparison.note_input(before, after.map_or(before, narrow), info);
        return call.ask_or_recall(prompt).await;
    }

    let now = ask_anew(&mut call, prompt).await?;
    comparison.note_input(before, input_of(&now), info);
    let recorded = journal
        .rows()
        .reply(&call.key, journal.generation())
        .unwrap_or_default();
    if !now
        .calls
        .iter()
        .map(ToolCall::name)
        .eq(recorded.calls.iter().map(ToolCall::name))
    {
        if let Some(past) = &mut call.effects.past {
            past.leave_reply();
        }
        comparison.note_other_choice();
        return Ok(now);
    }
    if says_otherwise(&call, prompt, &now, &recorded) {
        return Ok(now);
    }
    // It has chosen as before. Its old words keep the later requests as they were, and so free.
    call.ask_or_recall(prompt).await
}

async fn ask_anew(call: &mut ModelCall<'_>, prompt: &mut Prompt) -> Result<Box<Reply>, Stop> {
    let key = call.key.after("anew");
    // They are offered as any other tool is, so that no provider runs them.
    let hostable = std::mem::take(&mut prompt.hostable);
    let anew = ModelCall::at(call.plan, call.effects, call.tally, key);
    let reply = anew.ask_or_recall(prompt).await;
    prompt.hostable = hostable;
    reply
}

/// A tool that ran for the recorded reply, and that the agent no longer has.
fn missing_tool<'j>(
    call: &ModelCall<'_>,
    prompt: &Prompt,
    then: &'j CallRow,
    journal: &Journal,
) -> Option<&'j str> {
    let steps = (call.key.step() + 1..).map(|step| call.key.at_step(step));
    let calls = steps.zip(&then.answer()?.calls);
    let has_run = calls.filter(|(key, _)| journal.is_past(&key.attempt(1)));
    let mut names = has_run.map(|(_, made)| made.name());
    names.find(|name| prompt.tools().iter().all(|tool| tool.name() != *name))
}

fn input_of(reply: &Reply) -> u64 {
    reply.usage.as_ref().map_or(0, |usage| usage.input())
}

fn is_unchanged(
    call: &ModelCall<'_>,
    prompt: &Prompt,
    then: &CallRow,
    journal: &Journal,
    comparison: &Comparison,
) -> bool {
    let mut models = call.plan.with_fallbacks(Some(prompt.model));
    let has_same_model = comparison.original.had_own_models
        || then.layout.is_cheaper
        || models.any(|model| call.plan.models[model].config.info.label() == then.model);
    has_same_model && journal.digest(prompt.asked()) == then.digest
}

fn is_decision(call: &ModelCall<'_>, prompt: &Prompt) -> bool {
    let offers_edge = prompt.tools().iter().any(|tool| tool.target().is_some());
    !prompt.is_aside && (offers_edge || do_words_matter(call))
}

/// Whether a condition or a guardrail may yet read what the agent says.
fn do_words_matter(call: &ModelCall<'_>) -> bool {
    let topology = &call.plan.topology;
    if call.effects.is_in_guardrail || !topology.guardrails().on(Side::Output).is_empty() {
        return true;
    }
    let graph = topology.graph();
    let has_edges = graph
        .find(&call.effects.agent)
        .is_some_and(|id| !graph.node(id).edges.is_empty());
    let is_last = call.key.branch.is_empty() && !has_edges;
    !is_last && call.plan.has_conditions()
}

/// Of two replies that call the same, whether the new one has other words or another payload where that matters.
fn says_otherwise(call: &ModelCall<'_>, prompt: &Prompt, now: &Reply, then: &Reply) -> bool {
    let payload = |made: &ToolCall| {
        let is_transfer = prompt
            .tools()
            .iter()
            .any(|tool| tool.name() == made.name() && tool.target().is_some());
        let mut arguments: Value = serde_json::from_str(made.arguments())
            .ok()
            .filter(|_| is_transfer)?;
        arguments.as_object_mut()?.shift_remove(REASON);
        Some(arguments)
    };
    let is_other = match now.calls.is_empty() {
        true => now.text != then.text,
        false => !now
            .calls
            .iter()
            .map(payload)
            .eq(then.calls.iter().map(payload)),
    };
    is_other && do_words_matter(call)
}
