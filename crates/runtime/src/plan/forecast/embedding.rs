//! The calls of an embedder that is a service.

use handoff_graph::{EdgeKind, NodeId};

use super::Estimate;
use crate::base::amount::Caps;
use crate::base::content::{ENVELOPE_BYTES, weight};
use crate::base::money::Usd;
use crate::budget::FRAMING_TOKENS;
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::routing::index::{self, BATCH_TEXTS};

/// The most tokens in a call with texts of this many bytes each.
pub(super) fn call_tokens(text_bytes: impl IntoIterator<Item = u64>) -> u64 {
    let bytes: u64 = text_bytes
        .into_iter()
        .map(|bytes| bytes + ENVELOPE_BYTES)
        .sum();
    // A hold is for one token of output too.
    FRAMING_TOKENS + ENVELOPE_BYTES + bytes + 1
}

/// The most tokens in each call that builds a router's index, if none of it is cached.
pub(super) fn index_calls(plan: &Plan, id: NodeId) -> Vec<u64> {
    if !plan.graph().node(id).data.indexes() {
        return Vec::new();
    }
    let texts = index::texts(&index::profiles(plan.graph(), id));
    let tokens_of = |batch: &[String]| call_tokens(batch.iter().map(|text| weight(text)));
    texts.chunks(BATCH_TEXTS).map(tokens_of).collect()
}

pub(super) fn worst_case(plan: &Plan, caps: Caps, text_bytes: u64) -> Estimate {
    let Some(model) = plan.alias(EMBEDDER_ALIAS) else {
        return Estimate {
            calls: 0,
            tokens: 0,
            cost_usd: Some(Usd::ZERO),
        };
    };
    let routers = plan.graph().nodes().filter(|(_, node)| node.data.embeds());
    let routers: Vec<NodeId> = routers.map(|(id, _)| id).collect();
    let indexing: Vec<u64> = routers
        .iter()
        .flat_map(|&id| index_calls(plan, id))
        .collect();

    let attempts = 1 + u64::from(plan.models[model].config.retries);
    let visits = if may_visit_twice(plan) {
        u64::MAX
    } else {
        routers.len() as u64
    };
    let scorings = visits
        .saturating_mul(attempts)
        .min(caps.calls.unwrap_or(u64::MAX));

    let indexing_tokens = indexing.iter().sum::<u64>().saturating_mul(attempts);
    let tokens = scorings
        .saturating_mul(call_tokens([text_bytes]))
        .saturating_add(indexing_tokens);
    let rates = plan.models[model].config.info.dearest_rates(tokens);
    Estimate {
        calls: scorings.saturating_add(attempts.saturating_mul(indexing.len() as u64)),
        tokens,
        cost_usd: rates.map(|rates| rates.cost(tokens, 0)),
    }
}

fn may_visit_twice(plan: &Plan) -> bool {
    let graph = plan.graph();
    let mut edges = graph.nodes().flat_map(|(id, _)| graph.edges_from(id));
    edges.any(|(_, edge)| matches!(edge.kind, EdgeKind::Delegate | EdgeKind::Contains))
        || !plan.topology.analysis().cycles().is_empty()
}
