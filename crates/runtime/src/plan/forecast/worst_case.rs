//! What no run exceeds, with every correction, retry and fallback used.

use handoff_graph::{EdgeKind, NodeId};

use super::{BYTES_A_TOKEN, Estimate, NOTES_BYTES, embedding, fees, fixed_bytes, from_each_start};
use crate::base::amount::{Caps, narrow};
use crate::base::content::ENVELOPE_BYTES;
use crate::base::money::Usd;
use crate::base::price::Rates;
use crate::budget::{FRAMING_TOKENS, Passes};
use crate::conversation::summary::SUMMARY_BYTES;
use crate::plan::{CORRECTIONS, EMBEDDER_ALIAS, Plan};
use crate::team::structure::{Counting, calls_from};
use crate::team::topology::transfer::EXIT_LOOP;
use crate::team::topology::{Kind, OnOverflow, members, offered};

/// The most passes that any one call allows its hosted tools, and the most fees.
pub(super) fn hosted_allowance(plan: &Plan) -> (Passes, Usd) {
    let mut most_passes = Passes::ONE;
    let mut most_fees = Usd::ZERO;
    for (id, node) in plan.graph().nodes() {
        for model in plan.with_fallbacks(plan.nodes[id.index()].model) {
            let info = &plan.models[model].config.info;
            let tools = node.data.own_tools().iter();
            let hosted =
                tools.filter_map(|tool| tool.hosted_uses.zip(info.hosted_fee(tool.spec.name())));
            let uses = hosted.clone().map(|(uses, _)| u64::from(uses)).sum();
            most_passes = most_passes.max(Passes::of(info.details.hosted_billing, uses));
            most_fees = most_fees.max(hosted.map(|(uses, fee)| fee.times(uses.into())).sum());
        }
    }
    (most_passes, most_fees)
}

pub(super) fn worst_case(plan: &Plan, caps: Caps, text_bytes: u64, added_bytes: u64) -> Estimate {
    let chats = of_chats(plan, caps, text_bytes, added_bytes);
    let embeddings = embedding::worst_case(plan, caps, text_bytes);

    let calls = chats.calls.saturating_add(embeddings.calls);
    let tokens = chats.tokens.saturating_add(embeddings.tokens);
    let cost = chats
        .cost_usd
        .zip(embeddings.cost_usd)
        .map(|(chats, embeddings)| chats + embeddings + fees::worst_case(plan, calls));
    Estimate {
        calls: calls.min(caps.calls.unwrap_or(u64::MAX)),
        tokens: tokens.min(most_tokens(plan, caps)),
        cost_usd: cost.map(|cost| caps.cost.map_or(cost, |cap| cap.min(cost))),
    }
}

/// What the cap on tokens allows, and the cap on money at the cheapest rate of any model.
fn most_tokens(plan: &Plan, caps: Caps) -> u64 {
    let models = plan.models.iter().filter(|model| model.is_used);
    let affordable = models.map(|model| match (&model.config.info.price, caps.cost) {
        (Some(price), Some(cap)) => narrow(price.most_tokens_for(cap)),
        _ => u64::MAX,
    });
    affordable
        .max()
        .unwrap_or(0)
        .min(caps.tokens.unwrap_or(u64::MAX))
}

/// Nothing if there is no map.
fn most_for_one_item(plan: &Plan, counting: Counting<'_>) -> Option<u64> {
    let graph = plan.graph();
    let from_each = calls_from(graph, counting);
    let maps = graph
        .nodes()
        .filter(|(_, node)| matches!(node.data.kind, Kind::Map(_)));
    maps.flat_map(|(id, _)| members(graph, id))
        .map(|(edge, _)| from_each[edge.to.index()])
        .max()
}

fn of_chats(plan: &Plan, caps: Caps, text_bytes: u64, added_bytes: u64) -> Estimate {
    let graph = plan.graph();
    let models: Vec<_> = plan
        .models
        .iter()
        .filter(|model| model.is_used && model.alias != EMBEDDER_ALIAS)
        .map(|model| &model.config)
        .collect();
    let tries = 1 + u64::from(CORRECTIONS);
    let loops = graph
        .nodes()
        .any(|(_, node)| matches!(node.data.kind, Kind::Loop(_)));
    let visit = |id: NodeId| {
        let settings = &graph.node(id).data;
        let delegates = offered(graph, id).any(|(_, edge)| edge.kind == EdgeKind::Delegate);
        let is_open_ended = delegates
            || !settings.own_tools().is_empty()
            || settings.on_overflow != OnOverflow::Fail;
        // A call of `exit_loop` before there is any output is followed by the answer.
        if is_open_ended {
            u64::MAX
        } else {
            tries * (1 + u64::from(loops))
        }
    };
    let counting = Counting {
        visit: &visit,
        summary: tries,
        endless_cycles: true,
        map: u64::saturating_mul,
        ..Counting::IMPLIED
    };
    // An embedding router with every edge closed has its model answer instead.
    let routers = graph
        .nodes()
        .filter(|(_, node)| !node.data.consults_model() && !node.data.must_handoff)
        .count() as u64;
    let counted = from_each_start(plan, counting);
    let replies = if routers > 0 && graph.nodes().any(|(_, node)| !node.data.is_agent()) {
        u64::MAX
    } else {
        counted.saturating_add(routers * tries)
    };
    // A provider may refuse a forced tool choice or stale reasoning, and the call is then made again without.
    let forces = graph
        .nodes()
        .any(|(_, node)| node.data.must_handoff || node.data.require_tool_call);
    let objections = u64::from(forces)
        + u64::from(
            graph
                .nodes()
                .any(|(id, _)| offered(graph, id).next().is_some())
                || loops,
        );
    let attempts = (0..plan.models.len())
        .filter(|&model| plan.models[model].is_used)
        .map(|model| {
            let attempts =
                |model: usize| 1 + objections + u64::from(plan.models[model].config.retries);
            plan.with_fallbacks(Some(model)).map(attempts).sum::<u64>()
        });
    let attempts = attempts.max().unwrap_or(0);
    let calls = replies
        .saturating_mul(attempts)
        .min(caps.calls.unwrap_or(u64::MAX));

    let output = models
        .iter()
        .map(|model| model.max_output_tokens)
        .max()
        .unwrap_or(0);
    let fixed = graph
        .nodes()
        .map(|(id, _)| fixed_bytes(plan, id))
        .max()
        .unwrap_or(0)
        + EXIT_LOOP.weight();
    let first = FRAMING_TOKENS
        + fixed.max(SUMMARY_BYTES)
        + NOTES_BYTES
        + ENVELOPE_BYTES
        + text_bytes
        + added_bytes;
    let growth = output * BYTES_A_TOKEN + NOTES_BYTES + added_bytes;
    // The n-th call follows at most n - 1 replies, and never all of them.
    let (all, ramp) = (u128::from(calls), u128::from(replies.min(calls)));
    let mut replies_read =
        ramp * ramp.saturating_sub(1) / 2 + (all - ramp) * ramp.saturating_sub(1);
    // A call for an item of a map follows only replies for that item.
    if let Some(of_one_item) = most_for_one_item(plan, counting).filter(|_| routers == 0) {
        let outside_maps = from_each_start(
            plan,
            Counting {
                map: |_, _| 0,
                ..counting
            },
        );
        let calls_outside = all.min(outside_maps.saturating_mul(attempts).into());
        let read = (calls_outside * ramp).saturating_add(all * u128::from(of_one_item));
        replies_read = replies_read.min(read);
    }
    let input = narrow(
        (all * u128::from(first)).saturating_add(replies_read.saturating_mul(growth.into())),
    );
    let (passes, hosted_fees) = hosted_allowance(plan);
    let beside_the_request = passes.billed(0, output);
    let input = input
        .saturating_mul(passes.request_reads)
        .saturating_add(calls.saturating_mul(beside_the_request.input()));
    let all_output = calls.saturating_mul(beside_the_request.output());
    let tokens = input
        .saturating_add(all_output)
        .min(caps.tokens.unwrap_or(u64::MAX));

    let largest = passes
        .billed(
            first.saturating_add(growth.saturating_mul(replies.min(calls))),
            output,
        )
        .input();
    let rates = models.iter().try_fold(Rates::default(), |most, model| {
        let rates = model.info.dearest_rates(largest)?;
        Some(most.max(rates))
    });
    let cost_usd = rates.map(|rates| {
        // Under a token cap, the dearer kind of token is taken to use it first.
        let written = all_output.min(tokens);
        let read = input.min(tokens);
        rates
            .cost(tokens - written, written)
            .max(rates.cost(read, tokens - read))
            + hosted_fees.times(calls)
    });
    Estimate {
        calls,
        tokens,
        cost_usd,
    }
}
