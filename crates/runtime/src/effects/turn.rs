//! An agent's turn: ask the model, run what it calls, and go on until it answers or hands off.

use std::sync::Arc;

use handoff_graph::{EdgeKind, NodeId};
use serde_json::Value;

use super::Next;
use super::branch::Branch;
use super::call::Call;
use super::fault::Fault;
use super::offer::Offer;
use super::router::{Ranking, Routed};
use crate::base::TARGET;
use crate::base::amount::Resource;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::conversation::transcript::Entry;
use crate::conversation::view::View;
use crate::model::Reuse;
use crate::model::ToolSpec;
use crate::plan::CORRECTIONS;
use crate::plan::system_message;
use crate::report::Withheld;
use crate::report::event::DraftOutcome;
use crate::team::topology::{Instructions, Node, fixed};

/// What an agent has on offer and has done so far in one turn.
pub(super) struct Turn {
    pub id: NodeId,
    pub call: Call,
    pub offer: Offer,
    pub ranking: Ranking,
    /// Tools are withheld, to land softly.
    pub is_landing: bool,
    pub owes_tool_call: bool,
    /// The answer of the one delegate that the last reply called.
    pub returned: Option<Output>,
    /// The answer that came back with control, until the agent does something.
    pub handed_back: Option<Output>,
}

impl Branch {
    /// Lets a node's router, or else its model, decide what happens next.
    pub(super) async fn choose(
        &mut self,
        id: NodeId,
        shown: Option<Vec<Entry>>,
        answer: Option<Output>,
    ) -> Result<Next, Stop> {
        let plan = self.run.plan.clone();
        let node = plan.graph().node(id);
        let ranking = match if node.data.embeds() {
            Some(Box::pin(self.route(id)).await?)
        } else {
            None
        } {
            Some(Routed::Chosen(choice)) => return Ok(Next::Handoff(choice)),
            Some(Routed::ToModel(ranking)) => ranking,
            None => Ranking::default(),
        };
        let offer = ranking.narrow(self.offer(id).await?);
        self.refuse_dead_end(node, &offer)?;
        if !node.data.is_agent() && offer.open(plan.graph()).next().is_none() {
            self.note_withheld(&offer);
            return Ok(Next::Silence);
        }
        let model = plan.nodes[id.index()]
            .model
            .ok_or_else(|| self.modelless())?;
        let system = self.system(id, node).await?;
        let call = Call::new(
            model,
            system,
            View::of(&node.name, shown.as_ref().unwrap_or(&self.entries)),
        );
        let owes_tool_call = node.data.require_tool_call;
        let mut turn = Turn {
            id,
            call,
            offer,
            ranking,
            is_landing: false,
            owes_tool_call,
            returned: None,
            handed_back: answer,
        };
        turn.call.streams = node.data.is_agent() && node.data.output_guards.is_empty();
        turn.call.reuse = self.reuse(node, &turn.offer);
        turn.call.hostable = node
            .data
            .own_tools()
            .iter()
            .filter_map(|tool| Some((tool.spec.clone(), tool.hostable()?)))
            .collect();
        self.show_artefacts(&mut turn.call);
        turn.call.output_schema = node.data.output_schema.clone();
        self.converse(node, &mut turn).await
    }

    async fn converse(&mut self, node: &Node, turn: &mut Turn) -> Result<Next, Stop> {
        let mut corrections = 0;
        loop {
            self.lay_out_tools(node, turn);
            let is_verbatim = node.data.output.is_none() && node.data.output_schema.is_none();
            self.visit.writes_answer = self.is_last
                && is_verbatim
                && turn.call.tools.is_empty()
                && fixed(self.run.plan.graph(), turn.id).is_none();
            let reply = match self.ask(&mut turn.call).await {
                Err(stop) if stop.kind() == StopKind::ContextOverflow => {
                    Box::pin(self.make_room(turn.id, node.data.on_overflow, &mut turn.call, stop))
                        .await?;
                    continue;
                }
                reply => reply?,
            };
            turn.owes_tool_call &= !reply.used_hosted_tool();
            if let Some(answer) = turn.handed_back.take() {
                // Release 93af803 asked again instead, and its stored runs go on as they went.
                let was_asked_again = |journal: &crate::journal::Journal| {
                    journal.has_later_call(&self.keys, &turn.call.system)
                };
                if reply.calls.is_empty()
                    && reply.text.trim().is_empty()
                    && !self.journal().is_some_and(was_asked_again)
                {
                    turn.returned = Some(answer);
                }
            }
            let fault = if reply.calls.is_empty() {
                match self.as_answer(node, turn, &reply.text) {
                    Ok(output) => {
                        self.note_withheld(&turn.offer);
                        return Ok(Next::Answer(output));
                    }
                    Err((fault, correction)) => {
                        self.end_draft(DraftOutcome::Discarded);
                        turn.call.view.correct(&reply.text, correction);
                        Some(fault)
                    }
                }
            } else {
                match self.run_calls(node, turn, reply).await? {
                    std::ops::ControlFlow::Break(next) => return Ok(next),
                    std::ops::ControlFlow::Continue(fault) => fault,
                }
            };
            corrections = fault
                .as_ref()
                .map_or(0, |fault| corrections + fault.corrections());
            if let Some(fault) = fault {
                if corrections > CORRECTIONS {
                    return Err(self.incorrigible(&fault, &turn.offer));
                }
                tracing::info!(target: TARGET, parent: &self.span, fault = fault.as_str(), "model corrected");
            }
            turn.offer = turn.ranking.narrow(self.offer(turn.id).await?);
            self.refuse_dead_end(node, &turn.offer)?;
        }
    }

    /// How much of this agent's requests a later call is likely to send again.
    fn reuse(&self, node: &Node, offer: &Offer) -> Reuse {
        let delegates = offer
            .open(self.run.plan.graph())
            .any(|(_, edge)| edge.kind == EdgeKind::Delegate);
        if delegates || !node.data.own_tools().is_empty() {
            return Reuse::Conversation;
        }
        if matches!(
            node.data.instructions,
            Some(Instructions::Template(_) | Instructions::Closure(_))
        ) {
            // They may differ at the next visit, and all else follows them. Only a conversation is worth that risk.
            return if self.run.is_conversation {
                Reuse::Conversation
            } else {
                Reuse::Nothing
            };
        }
        let has_next_turn = self.run.is_conversation && !node.data.must_handoff;
        if has_next_turn || self.iteration > 0 {
            Reuse::Conversation
        } else {
            Reuse::Instructions
        }
    }

    async fn system(&mut self, id: NodeId, node: &Node) -> Result<Arc<str>, Stop> {
        let written = match &node.data.instructions {
            Some(Instructions::Template(template)) => {
                let context = self.context();
                self.render(template, context, "instructions_template")
                    .await?
            }
            Some(Instructions::Closure(write)) => {
                let context = self.context();
                let failed = |error| {
                    let message = format!(
                        "the instructions of `{}` could not be written: {error}",
                        node.name
                    );
                    Stop::new(StopKind::Topology, message)
                };
                self.decide(&context.key, "instructions", async {
                    write(context.clone()).await.map_err(failed)
                })
                .await?
            }
            _ => return Ok(self.run.plan.nodes[id.index()].system.clone()),
        };
        Ok(system_message(node, &written))
    }

    /// Decides which tools the next call offers, and on which model.
    fn lay_out_tools(&mut self, node: &Node, turn: &mut Turn) {
        let plan = self.run.plan.clone();
        let (graph, recorded) = (plan.graph(), self.recorded_layout());
        let lay_out = |turn: &mut Turn, exit: Option<&ToolSpec>| {
            let own = node
                .data
                .own_tools()
                .iter()
                .filter(|_| !turn.is_landing)
                .map(|tool| &tool.spec);
            let transfers = turn
                .offer
                .open(graph)
                .filter_map(|(_, edge)| edge.data.tool.as_ref());
            let can_call = recorded
                .map_or(plan.models[turn.call.model].config.info.tools, |layout| {
                    !layout.has_no_tools
                });
            turn.call.layout.has_no_tools = !can_call;
            turn.call.set_tools(
                own.chain(transfers)
                    .chain(exit)
                    .filter(|_| can_call)
                    .cloned()
                    .collect(),
            );
        };
        let exit = self
            .loop_exit
            .as_ref()
            .filter(|_| node.data.is_agent() && !self.exits_loop)
            .map(|exit| exit.tool.clone());
        turn.is_landing = false;
        if recorded.is_some_and(|layout| layout.was_at_depth_cap) {
            turn.offer.close_all(Withheld::Depth);
        }
        turn.call.layout.was_at_depth_cap = turn.offer.withholds(Withheld::Depth);
        lay_out(turn, exit.as_ref());
        match recorded {
            Some(layout) => turn.call.layout = layout,
            None => turn.call.layout.landing = self.land(node, turn).map(Resource::kind),
        }
        if turn.call.layout.is_cheaper {
            self.log.degrade(StopKind::Cost);
        }
        if let Some(kind) = turn.call.layout.landing {
            self.log.degrade(kind);
            tracing::info!(target: TARGET, parent: &self.span, { handoff.resource = kind.as_str() }, "landing softly");
            (turn.is_landing, turn.owes_tool_call) = (true, false);
            turn.offer.close_all(Withheld::SoftLanding);
            lay_out(turn, exit.as_ref());
        }
        turn.call.tool_required =
            (node.data.must_handoff || turn.owes_tool_call) && !turn.call.tools.is_empty();
    }

    /// Moves to the cheaper model near a cost cap, and names the resource for which tools must be withheld.
    fn land(&mut self, node: &Node, turn: &mut Turn) -> Option<Resource> {
        let (plan, bounds) = (self.run.plan.clone(), self.bounds.clone());
        let landing = bounds.limits.soft_landing.as_ref()?;
        // This call, the one that a tool or a handoff would lead to, and those that cannot be avoided.
        let calls = self.calls_owed_after(turn.id).saturating_add(2);
        let mut short =
            bounds
                .budgets
                .short_of(self.needs(&turn.call).smallest(), calls, landing.at)?;
        let cheaper = landing.model.as_deref().and_then(|alias| plan.alias(alias));
        if let (Resource::Cost, Some(cheaper)) = (
            short,
            cheaper.filter(|&model| {
                plan.models[model].config.info.tools || turn.call.tools.is_empty()
            }),
        ) {
            turn.call.switch_to(cheaper);
            turn.call.layout.is_cheaper = true;
            short = bounds
                .budgets
                .short_of(self.needs(&turn.call).smallest(), calls, 1.0)?;
        }
        let has_more =
            !node.data.own_tools().is_empty() || turn.offer.open(plan.graph()).next().is_some();
        (has_more && !node.data.must_handoff).then_some(short)
    }

    /// A reply without calls as the agent's answer, or what is wrong with it and what the model is told.
    fn as_answer(
        &self,
        node: &Node,
        turn: &mut Turn,
        text: &Arc<str>,
    ) -> Result<Output, (Fault, String)> {
        if node.data.must_handoff {
            let correction = format!("Do not answer yourself. {}", self.what_is_offered(turn));
            return Err((
                if text.trim().is_empty() {
                    Fault::Empty
                } else {
                    Fault::NoHandoff
                },
                correction,
            ));
        }
        let mut output = Output {
            agent: node.name.clone(),
            text: text.clone(),
            data: None,
        };
        if text.trim().is_empty() && node.data.is_agent() {
            // An agent with nothing to add to its delegate's answer passes that on.
            output = turn.returned.take().ok_or((
                Fault::Empty,
                "Your reply was empty. Give your answer.".into(),
            ))?;
        }
        if turn.owes_tool_call && !turn.call.tools.is_empty() {
            return Err((
                Fault::NoToolCall,
                format!(
                    "Call a tool before you answer. {}",
                    self.what_is_offered(turn)
                ),
            ));
        }
        if let Some(schema) = &node.data.output_schema {
            let json = unfenced(&output.text);
            let data = serde_json::from_str::<Value>(json)
                .map_err(|error| error.to_string())
                .and_then(|data| schema.check(&data).map(|()| data));
            let data = data.map_err(|fault| {
                (
                    Fault::BadOutput,
                    format!("That is not the JSON that was asked for: {fault}. Answer again, with JSON alone."),
                )
            })?;
            output = Output {
                text: json.into(),
                data: Some(Arc::new(data)),
                agent: output.agent,
            };
        }
        Ok(output)
    }

    pub(super) fn what_is_offered(&self, turn: &Turn) -> String {
        let names: Vec<&str> = turn.call.tools.iter().map(ToolSpec::name).collect();
        if names.is_empty() {
            "No tool is available: answer directly.".into()
        } else {
            format!("You can call: {}.", names.join(", "))
        }
    }

    fn note_withheld(&mut self, offer: &Offer) {
        if offer.withholds(Withheld::Depth) {
            self.log.degrade(StopKind::Depth);
            tracing::info!(target: TARGET, parent: &self.span, { handoff.depth_cap = i64::from(self.bounds.depth_cap.0) }, "handoffs withheld at the depth cap");
        }
    }

    /// An agent that must hand off and cannot is not worth a call.
    fn refuse_dead_end(&self, node: &Node, offer: &Offer) -> Result<(), Stop> {
        let graph = self.run.plan.graph();
        if !node.data.must_handoff
            || offer
                .open(graph)
                .any(|(_, edge)| edge.kind == EdgeKind::Chosen)
        {
            return Ok(());
        }
        if offer.withholds(Withheld::Depth) {
            let only = offer
                .0
                .first()
                .filter(|_| offer.0.len() == 1)
                .map(|&(edge, _)| graph.edge(edge).to);
            return Err(self.depth_stop(&format!("`{}` must hand off and cannot", node.name), only));
        }
        // A tool or a delegate may yet change what a `when` sees.
        if offer.withholds(Withheld::When)
            && (!node.data.own_tools().is_empty() || offer.open(graph).next().is_some())
        {
            return Ok(());
        }
        Err(Stop::new(
            StopKind::NoProgress,
            format!(
                "`{}` must hand off, and every edge is closed by `when` or `max`; leave one open, or let it answer",
                node.name
            ),
        ))
    }

    pub(super) fn modelless(&self) -> Stop {
        let agent = &self.visit.agent;
        if self.is_at_depth_cap() {
            return self.depth_stop(
                &format!("`{agent}` has no model to answer with and cannot hand off"),
                None,
            );
        }
        Stop::new(
            StopKind::NoProgress,
            format!(
                "`{agent}` has no open edge and no model to answer with; leave an edge open, or give it a model"
            ),
        )
    }
}

/// The text inside a Markdown code fence, which models put around JSON even when told not to.
fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inside = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| {
        inside.strip_prefix("json").unwrap_or(inside).trim()
    })
}
