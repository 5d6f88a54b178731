//! The most that tools with a `cost` can come to.

use handoff_graph::EdgeKind;

use super::from_each_start;
use crate::base::money::Usd;
use crate::plan::{MAX_CALLS_A_REPLY, Plan};
use crate::team::structure::Counting;
use crate::team::topology::offered;

const NO_CALLS: Counting<'static> = Counting {
    visit: &|_| 0,
    summary: 0,
    delegation: 0,
    ..Counting::IMPLIED
};

/// The dearest `cost` of any agent's tool, or of any skill.
pub(super) fn dearest_tool(plan: &Plan) -> Option<Usd> {
    let own = plan
        .graph()
        .nodes()
        .flat_map(|(_, node)| node.data.own_tools());
    own.chain(plan.topology.skills())
        .filter_map(|tool| tool.cost)
        .max()
}

/// In a run of so many model calls.
pub(super) fn worst_case(plan: &Plan, calls: u64) -> Usd {
    // As many as a reply may hold, beside each model call and after the last, and in the templates of each item.
    let mut occasions = calls.saturating_add(1);
    if plan.topology.calls_skills() {
        let items = Counting {
            map: |inner, items| inner.saturating_add(1).saturating_mul(items),
            ..NO_CALLS
        };
        occasions = occasions.saturating_add(in_a_whole_run(plan, items, calls));
    }
    let of_tools = dearest_tool(plan)
        .unwrap_or_default()
        .times(occasions.saturating_mul(MAX_CALLS_A_REPLY as u64));

    let actions = Counting {
        action: 1,
        map: u64::saturating_mul,
        ..NO_CALLS
    };
    let dearest_action = plan
        .graph()
        .nodes()
        .filter_map(|(_, node)| node.data.action()?.tool.cost)
        .max();
    of_tools
        + dearest_action
            .unwrap_or_default()
            .times(in_a_whole_run(plan, actions, calls))
}

/// The count along the dearest path, for each time that cycles and delegations can repeat that.
fn in_a_whole_run(plan: &Plan, counting: Counting<'_>, calls: u64) -> u64 {
    let graph = plan.graph();
    let mut count = from_each_start(plan, counting);
    if !plan.topology.analysis().cycles().is_empty() {
        count =
            count.saturating_mul(u64::from(plan.limits.depth.unwrap_or(plan.default_depth)) + 1);
    }
    if graph
        .nodes()
        .any(|(id, _)| offered(graph, id).any(|(_, edge)| edge.kind == EdgeKind::Delegate))
    {
        count = count.saturating_mul(
            calls
                .saturating_add(1)
                .saturating_mul(MAX_CALLS_A_REPLY as u64),
        );
    }
    count
}
