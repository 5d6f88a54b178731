//! The smallest cap on money under which the longest path fits: at its dearest point, what is spent and one more hold.

use std::collections::HashSet;

use handoff_graph::{EdgeKind, NodeId};

use super::{NOTES_BYTES, USUAL_BYTES_A_TOKEN, embedding, fixed_bytes};
use crate::base::money::Usd;
use crate::budget::{FRAMING_TOKENS, OUTPUT_FLOOR_BESIDE_FALLBACK, Passes};
use crate::conversation::policy::ContextPolicy;
use crate::conversation::summary::SUMMARY_BYTES;
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::team::guardrail::Side;
use crate::team::topology::{Kind, fixed, members};

const MAX_VISITS: usize = 10_000;
/// The figure is rounded up to a hundredth of a cent.
const STEP: Usd = Usd::micros(100);

/// Nothing if a model has no price, or if the path is too long to go through.
pub(super) fn smallest_cap(plan: &Plan, text_bytes: u64, max_reply_tokens: u64) -> Option<Usd> {
    let mut walk = Walk {
        plan,
        text_bytes,
        max_reply_tokens,
        visited: HashSet::new(),
        visits: 0,
        written: 0,
        last_reply: 0,
        spent: Usd::ZERO,
        peak: Usd::ZERO,
    };
    let graph = plan.graph();
    let analysis = plan.topology.analysis();

    walk.go_through_guardrails(Side::Input)?;
    let mut previous = None;
    let mut delegators = Vec::new();
    for id in analysis
        .longest_path()
        .iter()
        .filter_map(|name| graph.find(name))
    {
        let from = previous.replace(id);
        let arrival = from.and_then(|from| graph.edges_from(from).find(|(_, edge)| edge.to == id));
        let arrival = arrival.map(|(_, edge)| edge);
        if arrival.is_some_and(|edge| edge.kind == EdgeKind::Delegate) {
            delegators.extend(from);
        }
        if !walk.visited.contains(&id) {
            let context = arrival.map_or(ContextPolicy::Full, |edge| edge.data.rules.context);
            walk.go_from(Visit {
                id,
                context,
                sees: None,
            })?;
        }
    }
    // Control comes back to each of them.
    for id in delegators.into_iter().rev() {
        walk.chat(
            id,
            plan.nodes[id.index()].model?,
            fixed_bytes(plan, id),
            walk.written,
        )?;
    }
    walk.go_through_guardrails(Side::Output)?;
    Some(Usd(walk.peak.0.next_multiple_of(STEP.0)))
}

#[derive(Clone, Copy)]
struct Visit {
    id: NodeId,
    context: ContextPolicy,
    /// In a parallel, the tokens that had been written when that began. An item of a map sees none.
    sees: Option<u64>,
}

struct Walk<'a> {
    plan: &'a Plan,
    text_bytes: u64,
    max_reply_tokens: u64,
    visited: HashSet<NodeId>,
    visits: usize,
    /// The tokens of all replies so far.
    written: u64,
    last_reply: u64,
    spent: Usd,
    /// The most that was ever spent and needed together.
    peak: Usd,
}

impl Walk<'_> {
    /// Makes this visit, and all that follow from it without a choice.
    fn go_from(&mut self, first: Visit) -> Option<()> {
        let graph = self.plan.graph();
        let mut pending = vec![first];
        while let Some(visit) = pending.pop() {
            self.visits += 1;
            self.visit(visit)?;

            if let Some((_, edge)) = fixed(graph, visit.id) {
                pending.push(Visit {
                    id: edge.to,
                    context: edge.data.rules.context,
                    sees: None,
                });
            }

            let kind = &graph.node(visit.id).data.kind;
            let sees = match kind {
                Kind::Parallel(_) => Some(self.written),
                Kind::Map(_) => Some(0),
                _ => None,
            };
            let children: Vec<NodeId> = members(graph, visit.id).map(|(edge, _)| edge.to).collect();
            for _ in 0..kind.passes() {
                let context = ContextPolicy::Full;
                pending.extend(children.iter().rev().map(|&id| Visit { id, context, sees }));
                if self.visits + pending.len() > MAX_VISITS {
                    return None;
                }
            }
        }
        Some(())
    }

    /// Each is shown the request or the answer alone, and what it writes is shown to nobody.
    fn go_through_guardrails(&mut self, side: Side) -> Option<()> {
        let plan = self.plan;
        for id in plan.guardrail_agents(side) {
            let written = self.written;
            let last_reply = self.last_reply;
            self.go_from(Visit {
                id,
                context: ContextPolicy::Last,
                sees: None,
            })?;
            self.written = written;
            self.last_reply = last_reply;
        }
        Some(())
    }

    fn visit(&mut self, Visit { id, context, sees }: Visit) -> Option<()> {
        let plan = self.plan;
        let settings = &plan.graph().node(id).data;
        let is_first_visit = self.visited.insert(id);

        if context == ContextPolicy::Summary {
            self.chat(id, plan.summarizer(id)?, SUMMARY_BYTES, self.written)?;
        }
        if let Some(embedder) = plan.alias(EMBEDDER_ALIAS).filter(|_| settings.embeds()) {
            let indexing = if is_first_visit {
                embedding::index_calls(plan, id)
            } else {
                Vec::new()
            };
            for tokens in indexing
                .into_iter()
                .chain([embedding::call_tokens([self.text_bytes])])
            {
                let rates = plan.models[embedder].config.info.dearest_rates(tokens)?;
                self.pay(
                    rates.cost(tokens, 1),
                    rates.cost(tokens / USUAL_BYTES_A_TOKEN, 0),
                );
            }
        }
        if let Some(fee) = settings.action().and_then(|action| action.tool.cost) {
            self.pay(fee, fee);
        }
        if settings.is_agent() && settings.consults_model() {
            let history = match context {
                ContextPolicy::Full => sees.unwrap_or(self.written),
                ContextPolicy::Last | ContextPolicy::Summary => self.last_reply,
                ContextPolicy::Input => 0,
            };
            self.chat(
                id,
                plan.nodes[id.index()].model?,
                fixed_bytes(plan, id),
                history,
            )?;
        }
        Some(())
    }

    /// One call of this node, with so many bytes of instructions and tools, and tokens of earlier replies.
    fn chat(
        &mut self,
        id: NodeId,
        model: usize,
        setup_bytes: u64,
        history_tokens: u64,
    ) -> Option<()> {
        let model = &self.plan.models[model];
        let info = &model.config.info;
        let output = model.config.max_output_tokens.min(self.max_reply_tokens);
        let bytes =
            setup_bytes + self.text_bytes + NOTES_BYTES + history_tokens * USUAL_BYTES_A_TOKEN;

        // A call that is short of room keeps one use of each hosted tool.
        let tools = self.plan.graph().node(id).data.own_tools().iter();
        let fees = tools.filter_map(|tool| tool.hosted_uses.and(info.hosted_fee(tool.spec.name())));
        let passes = Passes::of(info.details.hosted_billing, fees.clone().count() as u64);
        let held = passes.billed(FRAMING_TOKENS + bytes, output);

        let rates = info.dearest_rates(held.input())?;
        let mut needed = rates.cost(held.input(), held.output()) + fees.sum();
        if model.fallback.is_some() && output > OUTPUT_FLOOR_BESIDE_FALLBACK {
            needed = needed.times(2);
        }
        self.pay(needed, rates.cost(bytes / USUAL_BYTES_A_TOKEN, output));
        self.written += output;
        self.last_reply = output;
        Some(())
    }

    fn pay(&mut self, needed: Usd, cost: Usd) {
        self.peak = self.peak.max(self.spent + needed);
        self.spent += cost;
    }
}
