//! Which `history` limit holds for a team's conversation, and for each agent's view of it.

use handoff_graph::{NodeId, Place, Problem, place};

use super::{EMBEDDER_ALIAS, Plan, SUMMARY_ALIAS};
use crate::conversation::window::{HistoryLimit, Older};
use crate::team::topology::{Kind, Node, Topology};

/// That of the reader who may see most, since the conversation must keep what anyone is shown.
pub(super) fn of_team(topology: &Topology) -> Option<HistoryLimit> {
    let has_any = |(_, node): (NodeId, &Node)| node.data.history.is_some();
    if !topology.graph().nodes().any(has_any) {
        return topology.history();
    }
    let is_reader = |node: &&Node| {
        let is_guardrail = topology
            .guardrails()
            .agents()
            .any(|name| *name == *node.name);
        let reads = match node.data.kind {
            Kind::Agent => node.data.consults_model(),
            Kind::Remote(_) => true,
            _ => false,
        };
        reads && !is_guardrail
    };
    let readers = topology
        .graph()
        .nodes()
        .map(|(_, node)| node)
        .filter(is_reader);
    let limits: Option<Vec<HistoryLimit>> = readers
        .map(|node| node.data.history.or(topology.history()))
        .collect();
    let largest = limits?
        .into_iter()
        .max_by_key(|limit| (limit.max_tokens, limit.older == Older::Summarize));
    largest.or(topology.history())
}

/// Nothing unless the agent is to see less than the team keeps.
pub(super) fn of_agent(
    node: &Node,
    topology: &Topology,
    of_team: Option<HistoryLimit>,
) -> Option<HistoryLimit> {
    let own = node.data.history.or(topology.history())?;
    let is_tighter = of_team.is_none_or(|of_team| own.max_tokens < of_team.max_tokens);
    (is_tighter && node.data.is_agent() && node.data.consults_model()).then_some(own)
}

/// Whether any limit calls for summaries.
pub(super) fn summarises(plan: &Plan) -> bool {
    let mut limits = plan
        .nodes
        .iter()
        .filter_map(|node| node.history)
        .chain(plan.history);
    limits.any(|limit| limit.older == Older::Summarize)
}

/// The model that summarises earlier turns for a node. One that calls no model borrows another's.
pub(crate) fn summarizer(plan: &Plan, id: NodeId) -> Option<usize> {
    let is_for_chat =
        |&model: &usize| plan.models[model].is_used && plan.models[model].alias != EMBEDDER_ALIAS;
    let candidates = plan
        .alias(SUMMARY_ALIAS)
        .into_iter()
        .chain(plan.nodes[id.index()].model);
    candidates.chain(0..plan.models.len()).find(is_for_chat)
}

pub(super) fn check(topology: &Topology, problems: &mut Vec<Problem>) {
    let with_limits = topology
        .graph()
        .nodes()
        .filter(|(_, node)| node.data.history.is_some());
    let of_agents =
        with_limits.map(|(_, node)| (Place::agent(&node.name).at("history"), node.data.history));
    for (here, limit) in of_agents.chain([(place(["history"]), topology.history())]) {
        if limit.is_some_and(|limit| limit.max_tokens == 0) {
            problems.push(here.at("max_tokens").error(
                "a `history` of 0 tokens has no room for anything",
                "give it a size such as 4000",
            ));
        }
    }
}
