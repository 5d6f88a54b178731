//! The team's guardrails. Each runs on a branch of its own, of which only its spend and its state are kept.

use handoff_graph::NodeId;

use super::Branch;
use super::position::Position;
use super::turn::unfenced;
use super::walk::Arrival;
use crate::base::Name;
use crate::base::content::{Part, joined};
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::effects::GuardrailKeys;
use crate::observe;
use crate::team::guardrail::{Check, Guardrail, Side};
use crate::team::template::Computed;

/// What is checked: a request, an answer or a question, on its way to or from an agent.
pub(super) struct Checked {
    pub side: Side,
    pub keys: GuardrailKeys,
    pub agent: Name,
    pub parts: Vec<Part>,
}

/// Whether the branch must put text on this side through any guardrail.
pub(super) fn are_due(branch: &Branch<'_>, side: Side) -> bool {
    let effects = &branch.effects;
    !branch.plan.topology.guardrails().on(side).is_empty()
        && !effects.is_probing()
        && !effects.is_in_guardrail()
}

/// Fails at the first guardrail that blocks it, or that cannot be run.
pub(super) async fn check(branch: &mut Branch<'_>, checked: Checked) -> Result<(), Stop> {
    let Checked {
        side,
        keys,
        agent,
        parts,
    } = checked;
    for (position, guardrail) in branch
        .plan
        .topology
        .guardrails()
        .on(side)
        .iter()
        .enumerate()
    {
        let mut child = branch.fork(keys.key_of(position), Vec::new());
        child.effects.enter_guardrail(&agent);
        child.position = Position::first(branch.position.depth);
        child.position.is_last = false;
        let span = observe::guardrail_span(
            &branch.effects.telemetry,
            side.as_str(),
            guardrail.agent_name(),
        );
        child.effects.telemetry.replace_span(span.clone());

        let objection = objection_of(&mut child, guardrail, &parts).await;

        let mut finished = child.finish(Ok(None));
        finished.tally.rounds_with_tools.clear();
        if branch.effects.is_comparing() {
            // A comparison is of routes, and a guardrail is on none.
            finished.tally.path.clear();
        }
        branch.tally.absorb(finished.tally);
        branch.merge_state(&finished.revision)?;
        let objection = objection?;
        observe::end_guardrail(&span, objection.is_some());
        if let Some(why) = objection {
            let mut stop = blocked(guardrail, side, &why);
            stop.locate(&guardrail.agent_name().map_or(agent, Name::from));
            return Err(stop);
        }
    }
    Ok(())
}

/// A closure's words against the text, or none of an agent's. Nothing if the text may pass.
async fn objection_of(
    child: &mut Branch<'_>,
    guardrail: &Guardrail,
    parts: &[Part],
) -> Result<Option<String>, Stop> {
    let (name, block) = match &guardrail.check {
        Check::Closure(check) => {
            return child.evaluator().objection_of(check, &joined(parts)).await;
        }
        Check::Agent { name, block } => (Name::from(&**name), block),
    };
    let Some(id) = child.plan.graph().find(&name) else {
        return Err(Stop::new(
            StopKind::Topology,
            format!("the guardrail `{name}` is not an agent"),
        ));
    };

    child.conversation.entries = vec![Entry::user_parts(readable(child, id, parts))];
    let verdict = child.walk(Arrival::at(id)).await?;
    let verdict = with_fields(
        verdict.unwrap_or_else(|| Output::text(name.clone(), "")),
        block,
    );

    // It may have handed off, and the condition is worked out by whoever answered.
    child
        .conversation
        .keep_output(child.agent().clone(), verdict.clone());
    child.conversation.keep_output(name, verdict);
    let blocks = child.evaluator().holds(block, "block").await?;
    Ok(blocks.then(String::new))
}

/// The parts that the guardrail's model can read. Where it can read none, it gets them all, and fails on them.
fn readable(branch: &Branch<'_>, id: NodeId, parts: &[Part]) -> Vec<Part> {
    let Some(model) = branch.plan.nodes[id.index()].model else {
        return parts.to_vec();
    };
    let info = &branch.plan.models[model].config.info;
    let mut kept = parts.to_vec();
    kept.retain(|part| match part {
        Part::Text(text) => !text.trim().is_empty(),
        Part::Image(_) => info.images,
        Part::Document(_) => info.documents,
    });
    if kept.is_empty() {
        parts.to_vec()
    } else {
        kept
    }
}

/// A verdict in JSON has fields for a condition that reads them, also where the agent has no `output_schema`.
fn with_fields(mut verdict: Output, block: &Computed<bool>) -> Output {
    if verdict.data.is_none()
        && block
            .template()
            .is_some_and(|template| template.reads_field_of("output"))
    {
        verdict.data = serde_json::from_str(unfenced(&verdict.text)).ok();
    }
    verdict
}

/// Its message names nothing inside the team, since it goes to the caller.
fn blocked(guardrail: &Guardrail, side: Side, why: &str) -> Stop {
    let what = match side {
        Side::Input => "request",
        Side::Output => "answer",
    };
    let message = match &guardrail.message {
        Some(message) => message.clone(),
        None if why.is_empty() => format!("a guardrail blocked the {what}"),
        None => format!("a guardrail blocked the {what}: {why}"),
    };
    Stop::new(StopKind::Guard, message).with_detail(side.detail())
}
