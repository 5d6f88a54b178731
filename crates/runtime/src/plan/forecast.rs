//! What a run could cost, worked out before anything is spent.

use handoff_graph::{EdgeKind, NodeId};
use serde::Serialize;

use crate::base::amount::Caps;
use crate::base::content::ENVELOPE_BYTES;
use crate::base::content::weight;
use crate::base::money::Usd;
use crate::base::price::Rates;
use crate::base::tokens::Tokens;
use crate::budget::{FRAMING_TOKENS, Passes};
use crate::conversation::policy::ContextPolicy;
use crate::conversation::summary::SUMMARY_BYTES;
use crate::plan::CORRECTIONS;
use crate::plan::{EMBEDDER_ALIAS, Plan};
use crate::team::structure::{Counting, calls_from};
use crate::team::topology::transfer::EXIT_LOOP;
use crate::team::topology::{Instructions, Kind, OnOverflow, members, offered};

/// The worst case takes a reply to have at most this many bytes for each of its tokens.
const BYTES_A_TOKEN: u64 = 6;
/// What the runtime itself adds to the history with one reply: quoting, a note, a correction.
const NOTES_BYTES: u64 = 1024;
/// The longest path is shown in tokens, at about this many bytes each.
const USUAL_BYTES_A_TOKEN: u64 = 4;

/// What a run from the entry could use, as the first turn of a conversation with no attachments.
#[derive(Debug, Clone, Serialize)]
pub struct Forecast {
    depth_cap: u32,
    call_cap: u64,
    text_bytes: u64,
    assumptions: Vec<String>,
    worst_case: Estimate,
    longest_path: Vec<ForecastCall>,
}

/// So many calls and tokens, and their cost.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Estimate {
    calls: u64,
    tokens: u64,
    cost_usd: Option<Usd>,
}

/// One model call on the longest path, if every reply before it was as long as it may be.
#[derive(Debug, Clone, Serialize)]
pub struct ForecastCall {
    agent: String,
    input_tokens: u64,
    output_tokens: u64,
    cost_usd: Option<Usd>,
}

impl Forecast {
    pub(crate) fn of(plan: &Plan, text_bytes: u64) -> Self {
        let call_cap = plan.limits.caps.calls.unwrap_or(plan.default_calls);
        let caps = plan
            .limits
            .pools
            .iter()
            .fold(plan.limits.caps.calls(call_cap), |caps, pool| {
                caps.tightened(pool.caps())
            });
        let open_ended = open_ended(plan);
        let mut assumptions = vec![format!(
            "the request has no bound, and is taken as at most {text_bytes} bytes"
        )];
        assumptions.extend(open_ended.iter().map(|text| {
            format!("{text} no bound, and taken as at most {text_bytes} bytes at each step")
        }));
        assumptions.push(format!(
            "a reply has at most {BYTES_A_TOKEN} bytes for each token"
        ));
        assumptions.extend(
            (hosted_allowance(plan).0 != Passes::ONE)
                .then(|| "hosted tools keep to their allowance".into()),
        );
        assumptions.extend(
            plan.alias(EMBEDDER_ALIAS)
                .map(|_| "the embedder's calls are left out".into()),
        );
        Self {
            depth_cap: plan.limits.depth.unwrap_or(plan.default_depth),
            call_cap,
            text_bytes,
            assumptions,
            worst_case: worst_case(plan, caps, text_bytes, text_bytes * open_ended.len() as u64),
            longest_path: longest_path(plan, text_bytes),
        }
    }

    /// The depth cap in force.
    pub fn depth_cap(&self) -> u32 {
        self.depth_cap
    }

    /// The call cap in force.
    pub fn call_cap(&self) -> u64 {
        self.call_cap
    }

    /// What no run exceeds within [`Forecast::assumptions`], with every correction, retry and fallback used.
    pub fn worst_case(&self) -> Estimate {
        self.worst_case
    }

    /// The terms of the worst case, in words.
    pub fn assumptions(&self) -> &[String] {
        &self.assumptions
    }

    /// How the input grows along the longest path, with one call for each agent. It is a guide and no bound.
    pub fn longest_path(&self) -> &[ForecastCall] {
        &self.longest_path
    }
}

impl Estimate {
    /// Model calls.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Tokens, input and output together.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// The money, or nothing if a model has no price.
    pub fn cost(&self) -> Option<Usd> {
        self.cost_usd
    }
}

impl ForecastCall {
    /// The agent that calls.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// About how many tokens it is sent.
    pub fn input_tokens(&self) -> u64 {
        self.input_tokens
    }

    /// Its output cap.
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens
    }

    /// The money, or nothing if its model has no price.
    pub fn cost(&self) -> Option<Usd> {
        self.cost_usd
    }
}

/// The kinds of text in this topology that nothing bounds.
fn open_ended(plan: &Plan) -> Vec<&'static str> {
    let graph = plan.graph();
    let has_tools = graph
        .nodes()
        .any(|(_, node)| !node.data.own_tools().is_empty());
    let computes = graph.nodes().any(|(id, node)| {
        node.data.output.is_some()
            || matches!(
                node.data.instructions,
                Some(Instructions::Template(_) | Instructions::Closure(_))
            )
            || members(graph, id).any(|(_, member)| member.input.is_some())
            || graph
                .edges_from(id)
                .any(|(_, edge)| edge.data.rules.filter.is_some())
    });
    let kinds = [
        (has_tools, "tool output has"),
        (computes, "text from templates and closures has"),
    ];
    kinds
        .into_iter()
        .filter_map(|(is_present, words)| is_present.then_some(words))
        .collect()
}

/// The bytes that every call of a node carries: its system message and its tools.
fn fixed_bytes(plan: &Plan, id: NodeId) -> u64 {
    let (graph, settings) = (plan.graph(), &plan.graph().node(id).data);
    let transfers = offered(graph, id).filter_map(|(_, edge)| edge.data.tool.as_ref());
    let tools: u64 = transfers
        .chain(settings.own_tools().iter().map(|tool| &tool.spec))
        .map(|spec| spec.weight())
        .sum();
    let schema = settings
        .output_schema
        .as_ref()
        .map_or(0, |schema| schema.bytes);
    weight(&plan.nodes[id.index()].system) + tools + schema
}

/// The most passes that any one call allows its hosted tools, and the most fees.
fn hosted_allowance(plan: &Plan) -> (Passes, Usd) {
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

fn worst_case(plan: &Plan, caps: Caps, text_bytes: u64, added_bytes: u64) -> Estimate {
    let graph = plan.graph();
    let models: Vec<_> = plan
        .models
        .iter()
        .filter(|model| model.is_used)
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
        ..Counting::IMPLIED
    };
    // An embedding router with every edge closed has its model answer instead.
    let routers = graph
        .nodes()
        .filter(|(_, node)| !node.data.consults_model() && !node.data.must_handoff)
        .count() as u64;
    let counted = calls_from(graph, counting)[graph.entry().index()];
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
    let calls = replies
        .saturating_mul(attempts.max().unwrap_or(0))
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
    let replies_read = ramp * ramp.saturating_sub(1) / 2 + (all - ramp) * ramp.saturating_sub(1);
    let input = crate::base::amount::narrow(
        (all * u128::from(first)).saturating_add(replies_read.saturating_mul(growth.into())),
    );
    let (passes, fees) = hosted_allowance(plan);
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
        Some(Rates {
            input: most.input.max(rates.input),
            output: most.output.max(rates.output),
        })
    });
    let cost_usd = rates.map(|rates| {
        // Under a token cap, the dearer kind of token is taken to use it first.
        let written = all_output.min(tokens);
        let read = input.min(tokens);
        let cost = rates
            .cost(tokens - written, written)
            .max(rates.cost(read, tokens - read))
            + fees.times(calls);
        caps.cost.map_or(cost, |cap| cap.min(cost))
    });
    Estimate {
        calls,
        tokens,
        cost_usd,
    }
}

fn longest_path(plan: &Plan, text_bytes: u64) -> Vec<ForecastCall> {
    let graph = plan.graph();
    let request = text_bytes / USUAL_BYTES_A_TOKEN;
    let (mut steps, mut written, mut last_reply, mut previous) = (Vec::new(), 0, 0, None);
    for id in plan
        .topology
        .analysis()
        .longest_path()
        .iter()
        .filter_map(|name| graph.find(name))
    {
        let (node, planned) = (graph.node(id), &plan.nodes[id.index()]);
        let arrival = previous
            .replace(id)
            .and_then(|from| graph.edges_from(from).find(|(_, edge)| edge.to == id));
        let history = match arrival.map_or(ContextPolicy::Full, |(_, edge)| edge.data.rules.context)
        {
            ContextPolicy::Full => written,
            ContextPolicy::Last | ContextPolicy::Summary => last_reply,
            ContextPolicy::Input => 0,
        };
        let Some(model) = planned
            .model
            .filter(|_| node.data.is_agent() && node.data.consults_model())
        else {
            continue;
        };
        let config = &plan.models[model].config;
        let (input_tokens, output_tokens) = (
            fixed_bytes(plan, id) / USUAL_BYTES_A_TOKEN + request + history,
            config.max_output_tokens,
        );
        let cost_usd = config
            .info
            .price
            .as_ref()
            .map(|price| price.cost(&Tokens::new(input_tokens, output_tokens)));
        steps.push(ForecastCall {
            agent: node.name.to_string(),
            input_tokens,
            output_tokens,
            cost_usd,
        });
        (written, last_reply) = (written + output_tokens, output_tokens);
    }
    steps
}
