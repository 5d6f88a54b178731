//! An agent's turn: ask the model, run what it calls, and go on until it answers or hands off.
//!
//! This file reads from the start of a turn to its end. Some steps of the loop have files of their own: `tools` lays
//! out what is on offer, `calls` judges each call of a reply, `batch` runs them, and `round` takes in what came of them.

mod batch;
mod calls;
mod fault;
mod round;
mod tools;

use std::sync::Arc;

use handoff_graph::{EdgeKind, NodeId};
use serde_json::Value;

pub(super) use self::batch::standing_of;
use self::fault::Fault;
use super::Branch;
use super::edges::Offer;
use super::hosted::{keep_findings, show_artefacts};
use super::learned::{self, Guessed, Watch};
use super::room::{is_for_want_of_room, make_room};
use super::router::{Ranking, Routed, route};
use super::walk::Next;
use crate::base::schema::Schema;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::conversation::view::View;
use crate::effects::{Prompt, end_round};
use crate::model::{Reply, Reuse};
use crate::plan::{CORRECTIONS, asking_for_json, guidance_of_tools, system_message};
use crate::report::Withheld;
use crate::report::event::DraftOutcome;
use crate::team::topology::{Instructions, Node, fixed};

struct Turn<'b, 'p> {
    branch: &'b mut Branch<'p>,
    id: NodeId,
    node: &'p Node,
    prompt: Prompt,
    offer: Offer,
    ranking: Ranking,
    /// What a learned router guessed, until the model has chosen.
    watch: Option<Box<Watch<'p>>>,
    /// The agent must call a tool before it answers, and has not yet.
    owes_tool_call: bool,
    /// The answer that came back with control. It stands if the agent's first reply is empty.
    handed_back: Option<Output>,
    /// The answer that stands if the next reply is empty, such as that of the one delegate that was just called.
    to_pass_on: Option<Output>,
    /// How many corrections the latest faulty replies in a row have used.
    corrections: u32,
}

/// What one reply comes to.
enum RoundEnd {
    TurnOver(Next),
    /// The model is asked again, with the results of its calls.
    GoesOn,
    /// The model has been told what was wrong, and is asked again.
    Faulty(Fault),
}

/// Lets a node's router, or else its model, decide what happens next.
///
/// `shown` stands in for the branch's transcript. A composite takes a turn too, only to choose among its edges.
pub(super) async fn take_turn(
    branch: &mut Branch<'_>,
    id: NodeId,
    shown: Option<Vec<Entry>>,
    handed_back: Option<Output>,
) -> Result<Next, Stop> {
    let plan = branch.plan;
    let node = plan.graph().node(id);

    let mut ranking = Ranking::default();
    let mut standing_offer = None;
    let mut watch = None;
    match &plan.nodes[id.index()].learned {
        _ if !node.data.embeds() || branch.effects.was_left_to_model() => {}
        Some(router) => match Box::pin(learned::route(branch, id, router, shown.as_deref())).await?
        {
            Guessed::Chosen(choice) => return Ok(Next::Handoff(choice)),
            Guessed::ToModel(offer, guess) => (standing_offer, watch) = (Some(offer), guess),
        },
        None => match Box::pin(route(branch, id)).await? {
            Routed::Chosen(choice) => return Ok(Next::Handoff(choice)),
            Routed::ToModel(ranked) => ranking = ranked,
        },
    }

    let offer = match standing_offer {
        Some(offer) => worth_a_call(branch, id, offer)?,
        None => offer_to_model(branch, id, &ranking).await?,
    };
    if !node.data.is_agent() && !offer.has_open_edge() {
        note_withheld(branch, &offer);
        return Ok(Next::Silence);
    }

    let mut turn = Turn {
        owes_tool_call: node.data.require_tool_call && !branch.effects.is_mid_turn(),
        prompt: first_prompt(branch, id, shown, &offer).await?,
        branch,
        id,
        node,
        offer,
        ranking,
        watch,
        handed_back,
        to_pass_on: None,
        corrections: 0,
    };
    turn.run().await
}

impl Turn<'_, '_> {
    async fn run(&mut self) -> Result<Next, Stop> {
        loop {
            self.lay_out_tools();

            let reply = match self.ask().await {
                Err(stop) if is_for_want_of_room(&stop) => {
                    Box::pin(make_room(self.branch, self.id, &mut self.prompt, stop)).await?;
                    continue;
                }
                reply => reply?,
            };

            let has_calls = !reply.calls.is_empty();
            let end = if has_calls {
                self.run_calls(reply).await?
            } else {
                self.read_answer(&reply.text)
            };
            self.end_watch(&end);
            match end {
                RoundEnd::TurnOver(next) => return Ok(next),
                RoundEnd::GoesOn => self.corrections = 0,
                RoundEnd::Faulty(fault) => self.count_correction(&fault)?,
            }

            if has_calls && self.node.data.is_agent() {
                let exits_loop = self.branch.position.exits_loop;
                end_round(self.branch.evaluator(), exits_loop);
            }

            // What the round did may have opened or closed edges.
            self.offer = offer_to_model(self.branch, self.id, &self.ranking).await?;
        }
    }

    fn end_watch(&mut self, end: &RoundEnd) {
        let Some(watch) = &self.watch else {
            return;
        };
        match end {
            _ if !self.prompt.layout.is_ordinary() => watch.call_off(self.branch),
            RoundEnd::Faulty(Fault::Rejected) => watch.call_off(self.branch),
            RoundEnd::Faulty(_) => return,
            RoundEnd::TurnOver(next) => watch.end(self.branch, Some(next)),
            RoundEnd::GoesOn => watch.end(self.branch, None),
        }
        self.watch = None;
    }

    async fn ask(&mut self) -> Result<Box<Reply>, Stop> {
        let branch = &mut *self.branch;
        let plan = branch.plan;
        let mut reply = branch.evaluator().ask_model(plan, &mut self.prompt).await?;
        keep_findings(branch, &self.prompt, &mut reply);

        if reply.used_hosted_tool() {
            self.owes_tool_call = false;
        }
        if let Some(answer) = self.handed_back.take()
            && reply.calls.is_empty()
            && reply.text.trim().is_empty()
            && !self.was_asked_again()
        {
            self.to_pass_on = Some(answer);
        }
        Ok(reply)
    }

    /// Release 93af803 asked again where a handed-back answer now stands, and its stored runs go on as they went.
    fn was_asked_again(&self) -> bool {
        let lookahead = self.branch.effects.lookahead();
        lookahead.is_some_and(|lookahead| lookahead.asks_again(self.prompt.system()))
    }

    /// A reply with no calls ends the turn, unless something is wrong with it as an answer.
    fn read_answer(&mut self, text: &Arc<str>) -> RoundEnd {
        match self.as_answer(text) {
            Ok(answer) => {
                note_withheld(self.branch, &self.offer);
                RoundEnd::TurnOver(Next::Answer(answer))
            }
            Err(Correction { fault, words }) => {
                let telemetry = &mut self.branch.effects.telemetry;
                telemetry.end_draft(DraftOutcome::Discarded);
                self.prompt.view.correct(text, words);
                RoundEnd::Faulty(fault)
            }
        }
    }

    fn as_answer(&mut self, text: &Arc<str>) -> Result<Output, Correction> {
        let settings = &self.node.data;
        let is_empty = text.trim().is_empty();

        if settings.must_handoff {
            let fault = if is_empty {
                Fault::Empty
            } else {
                Fault::NoHandoff
            };
            let words = format!("Do not answer yourself. {}", self.what_is_offered());
            return Err(Correction { fault, words });
        }

        let answer = if is_empty && settings.is_agent() {
            self.to_pass_on.take().ok_or_else(|| Correction {
                fault: Fault::Empty,
                words: "Your reply was empty. Give your answer.".into(),
            })?
        } else {
            Output::text(self.node.name.clone(), text.clone())
        };

        if self.owes_tool_call && !self.prompt.tools().is_empty() {
            return Err(Correction {
                fault: Fault::NoToolCall,
                words: format!("Call a tool before you answer. {}", self.what_is_offered()),
            });
        }

        match &self.prompt.output_schema {
            Some(schema) => typed(answer, schema).map_err(|words| Correction {
                fault: Fault::BadOutput,
                words,
            }),
            None => Ok(answer),
        }
    }

    /// Fails once the model has had all its corrections.
    fn count_correction(&mut self, fault: &Fault) -> Result<(), Stop> {
        self.corrections += fault.corrections();
        if self.corrections > CORRECTIONS {
            return Err(fault.final_stop(self.branch, &self.offer));
        }
        let telemetry = &self.branch.effects.telemetry;
        telemetry.model_corrected(fault.as_str());
        Ok(())
    }
}

/// What is wrong with an answer, and what the model is told of it.
struct Correction {
    fault: Fault,
    words: String,
}

/// The edges that the model is offered now.
async fn offer_to_model(
    branch: &mut Branch<'_>,
    id: NodeId,
    ranking: &Ranking,
) -> Result<Offer, Stop> {
    let offer = ranking.narrow(branch.offer(id).await?);
    worth_a_call(branch, id, offer)
}

/// Fails for an agent that must hand off and cannot.
fn worth_a_call(branch: &Branch<'_>, id: NodeId, offer: Offer) -> Result<Offer, Stop> {
    let graph = branch.plan.graph();
    let node = graph.node(id);

    let can_hand_off = offer
        .open(graph)
        .any(|(_, edge)| edge.kind == EdgeKind::Chosen);
    if can_hand_off || !node.data.must_handoff {
        return Ok(offer);
    }

    if offer.withholds(Withheld::Depth) {
        let only_target = match offer.0[..] {
            [(edge, _)] => Some(graph.edge(edge).to),
            _ => None,
        };
        let lead = format!("`{}` must hand off and cannot", node.name);
        return Err(branch.depth_stop(&lead, only_target));
    }

    // A tool or a delegate may yet change what a `when` sees.
    let can_still_work = !node.data.own_tools().is_empty() || offer.has_open_edge();
    if offer.withholds(Withheld::When) && can_still_work {
        return Ok(offer);
    }
    let message = format!(
        "`{}` must hand off, and every edge is closed by `when` or `max`; leave one open, or let it answer",
        node.name
    );
    Err(Stop::new(StopKind::NoProgress, message))
}

/// The agent's instructions and its view of the conversation. Its tools are laid out anew for each call.
async fn first_prompt(
    branch: &mut Branch<'_>,
    id: NodeId,
    shown: Option<Vec<Entry>>,
    offer: &Offer,
) -> Result<Prompt, Stop> {
    let node = branch.plan.graph().node(id);
    let planned = &branch.plan.nodes[id.index()];
    let model = planned.model.ok_or_else(|| branch.no_model_stop())?;

    let mut system = planned.system.clone();
    if let Some(instructions) = &node.data.instructions
        && let Some(written) = branch.evaluator().instructions(instructions).await?
    {
        system = system_message(node, &written);
    }
    let facts = branch.effects.facts();
    // Release 93af803 showed a model no server's instructions.
    if facts.is_of_first_release
        && let Some(own) = system.strip_suffix(&guidance_of_tools(node))
    {
        system = own.into();
    }

    let may_answer = may_give_answer(branch, id);
    let entries = shown.as_ref().unwrap_or(&branch.conversation.entries);
    let entries = branch.conversation.within_window(&node.name, entries);
    let mut prompt = Prompt::new(model, system, View::of(&node.name, &entries));
    prompt.streams = node.data.is_agent() && node.data.output_guards.is_empty();
    prompt.reuse = likely_reuse(branch, node, offer);
    prompt.output_schema.clone_from(&node.data.output_schema);
    if let Some(wanted) = &facts.answer_schema
        && may_answer
        && prompt.output_schema.is_none()
        && !facts.answer.is_schema_optional
    {
        // It is the caller's text, so it stays out of the instructions.
        prompt.view.tell(asking_for_json(wanted));
        prompt.output_schema = Some(wanted.clone());
    }
    prompt.answer_cap = facts.answer.max_tokens.filter(|_| may_answer);
    for tool in node.data.own_tools() {
        if let Some(uses) = tool.hostable() {
            prompt.hostable.push((tool.spec.clone(), uses));
        }
    }
    show_artefacts(branch, &mut prompt);
    Ok(prompt)
}

/// Whether the node's own words will be the run's answer, unless it calls something.
fn may_give_answer(branch: &Branch<'_>, id: NodeId) -> bool {
    let graph = branch.plan.graph();
    let settings = &graph.node(id).data;
    branch.position.is_last
        && settings.is_agent()
        && !settings.must_handoff
        && settings.output.is_none()
        && fixed(graph, id).is_none()
}

/// How much of this agent's requests a later call is likely to send again.
fn likely_reuse(branch: &Branch<'_>, node: &Node, offer: &Offer) -> Reuse {
    let settings = &node.data;
    let mut open = offer.open(branch.plan.graph());
    let can_delegate = open.any(|(_, edge)| edge.kind == EdgeKind::Delegate);
    if can_delegate || !settings.own_tools().is_empty() {
        return Reuse::Conversation;
    }

    let has_other_turns = branch.conversation.has_other_turns;
    if let Some(Instructions::Template(_) | Instructions::Closure(_)) = settings.instructions {
        // They may differ at the next visit, and all else follows them. Only a conversation is worth that risk.
        return if has_other_turns {
            Reuse::Conversation
        } else {
            Reuse::Nothing
        };
    }

    if (has_other_turns && !settings.must_handoff) || branch.position.iteration > 0 {
        Reuse::Conversation
    } else {
        Reuse::Instructions
    }
}

/// Marks the report where an answer came of the depth cap, and not of the agent's own choice.
fn note_withheld(branch: &mut Branch<'_>, offer: &Offer) {
    if offer.withholds(Withheld::Depth) {
        branch.tally.degrade(StopKind::Depth);
        let cap = branch.effects.depth_cap().depth;
        branch.effects.telemetry.handoffs_withheld(cap);
    }
}

/// The answer with its JSON, if it meets the schema, and else what its model is told.
pub(super) fn typed(answer: Output, schema: &Schema) -> Result<Output, String> {
    let correction = |why: String| {
        format!("That is not the JSON that was asked for: {why}. Answer again, with JSON alone.")
    };
    let json = unfenced(&answer.text);
    let data: Value = serde_json::from_str(json).map_err(|error| correction(error.to_string()))?;
    schema.check(&data).map_err(correction)?;
    Ok(Output {
        text: json.into(),
        data: Some(Arc::new(data)),
        agent: answer.agent,
    })
}

/// The text inside a Markdown code fence, which models put around JSON even when told not to.
pub(super) fn unfenced(text: &str) -> &str {
    let text = text.trim();
    match text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"))
    {
        Some(inside) => inside.strip_prefix("json").unwrap_or(inside).trim(),
        None => text,
    }
}
