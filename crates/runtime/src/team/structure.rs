//! How many calls a topology's structure comes to, from each node on.

use handoff_graph::{EdgeKind, NodeId};

use crate::conversation::policy::ContextPolicy;
use crate::team::topology::{Graph, Kind, offered};

/// How to count calls.
#[derive(Clone, Copy)]
pub(crate) struct Counting<'a> {
    /// Which edges count.
    pub follows: fn(EdgeKind) -> bool,
    /// The calls of one visit to a node that calls a model.
    pub visit: &'a dyn Fn(NodeId) -> u64,
    /// The calls of one summary.
    pub summary: u64,
    /// The calls with which an agent takes up its delegate's answer.
    pub delegation: u64,
    /// What a visit to an action counts for.
    pub action: u64,
    /// The calls of a map, from those of one item and its `max_items`.
    pub map: fn(u64, u64) -> u64,
    /// A cycle counts as endless, and not as one visit to each of its nodes.
    pub endless_cycles: bool,
}

/// The calls on the dearest path from each node on, with its children, passes and delegates. Sums saturate.
pub(crate) fn calls_from(graph: &Graph, counting: Counting<'_>) -> Vec<u64> {
    let mut calls = vec![0; graph.nodes().len()];
    let mut group_of = vec![usize::MAX; calls.len()];
    for (group, nodes) in graph.groups(counting.follows).iter().enumerate() {
        nodes.iter().for_each(|node| group_of[node.index()] = group);
        let (mut inside, mut beyond) = (0_u64, 0_u64);
        for &id in nodes {
            let settings = &graph.node(id).data;
            let routes =
                offered(graph, id).next().is_some() && (counting.follows)(EdgeKind::Chosen);
            if settings.consults_model() && (settings.is_agent() || routes) {
                inside = inside.saturating_add((counting.visit)(id));
            }
            if settings.action().is_some() {
                inside = inside.saturating_add(counting.action);
            }
            for (_, edge) in graph
                .edges_from(id)
                .filter(|(_, edge)| (counting.follows)(edge.kind))
            {
                let summary = if edge.data.rules.context == ContextPolicy::Summary {
                    counting.summary
                } else {
                    0
                };
                let is_cycle = group_of[edge.to.index()] == group;
                let onward = if is_cycle && counting.endless_cycles {
                    u64::MAX
                } else {
                    calls[edge.to.index()]
                }
                .saturating_add(summary);
                match edge.kind {
                    EdgeKind::Chosen | EdgeKind::Fixed => beyond = beyond.max(onward),
                    EdgeKind::Delegate => {
                        inside = inside
                            .saturating_add(onward)
                            .saturating_add(counting.delegation)
                    }
                    EdgeKind::Contains => {
                        let each = onward.max(is_cycle.into());
                        let all = match settings.kind {
                            Kind::Map(_) => (counting.map)(each, settings.kind.passes()),
                            _ => each.saturating_mul(settings.kind.passes()),
                        };
                        inside = inside.saturating_add(all);
                    }
                }
            }
        }
        nodes
            .iter()
            .for_each(|node| calls[node.index()] = inside.saturating_add(beyond));
    }
    calls
}

impl Counting<'static> {
    /// One call a visit, along any edge, with one item in each map.
    pub(crate) const IMPLIED: Self = Self {
        follows: |_| true,
        visit: &|_| 1,
        summary: 1,
        delegation: 1,
        action: 0,
        map: |each, _| each,
        endless_cycles: false,
    };
    /// One call a visit, along the edges that are taken without a choice.
    pub(crate) const FORCED: Self = Self {
        follows: |kind| !kind.is_offered(),
        // Its list may be empty.
        map: |_, _| 0,
        ..Self::IMPLIED
    };
}
