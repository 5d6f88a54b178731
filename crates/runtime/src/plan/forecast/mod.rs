//! What a run could cost, worked out before anything is spent.

mod embedding;
mod fees;
mod smallest_cap;
mod worst_case;

use handoff_graph::NodeId;
use serde::Serialize;

use self::fees::dearest_tool;
use self::smallest_cap::smallest_cap;
use self::worst_case::{hosted_allowance, worst_case};
use crate::base::content::weight;
use crate::base::money::Usd;
use crate::base::tokens::Tokens;
use crate::budget::limits::Limits;
use crate::budget::{FRAMING_TOKENS, OUTPUT_FLOOR, Passes};
use crate::conversation::policy::ContextPolicy;
use crate::conversation::window::Older;
use crate::model::breaker::{PROBE_BYTES, PROBE_OUTPUT_TOKENS};
use crate::plan::{MAX_CALLS_A_REPLY, Plan, history};
use crate::team::guardrail::Side;
use crate::team::structure::{Counting, calls_from};
use crate::team::topology::{Instructions, Kind, members, offered};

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
    cost_cap_usd: Option<Usd>,
    smallest_cap_usd: Option<Usd>,
    smallest_cap_for_short_replies_usd: Option<Usd>,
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
        assumptions.extend(dearest_tool(plan).map(|cost| {
            format!("each model call leads to at most {MAX_CALLS_A_REPLY} calls of tools, at up to {cost} each")
        }));
        assumptions.extend(
            plan.has_hooks
                .then(|| "hooks lengthen no request, and answer none".into()),
        );
        assumptions.extend(dearest_probe(plan).map(|cost| {
            format!("no endpoint is down; after an outage a call may first send a probe, for at most {cost}")
        }));
        assumptions.extend(later_turns(plan));
        Self {
            depth_cap: plan.limits.depth.unwrap_or(plan.default_depth),
            call_cap,
            cost_cap_usd: caps.cost,
            smallest_cap_usd: smallest_cap(plan, text_bytes, u64::MAX),
            smallest_cap_for_short_replies_usd: smallest_cap(plan, text_bytes, OUTPUT_FLOOR),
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

    /// The lowest cap on money, the run's own or a pool's.
    pub fn cost_cap(&self) -> Option<Usd> {
        self.cost_cap_usd
    }

    /// The smallest cap on money under which no call on the longest path is refused or shortened, if every reply reaches
    /// its output cap and no request is counted. The path has every child, pass and item of its composites, and no tool
    /// call but those of actions.
    ///
    /// It is nothing if a model has no price, or the path has over 10,000 visits.
    pub fn smallest_cap(&self) -> Option<Usd> {
        self.smallest_cap_usd
    }

    /// The same, if no reply is longer than 256 tokens.
    pub fn smallest_cap_for_short_replies(&self) -> Option<Usd> {
        self.smallest_cap_for_short_replies_usd
    }

    /// What no run exceeds within [`Forecast::assumptions`], with every correction, retry and fallback used.
    pub fn worst_case(&self) -> Estimate {
        self.worst_case
    }

    /// The terms of the worst case, in words.
    pub fn assumptions(&self) -> &[String] {
        &self.assumptions
    }

    /// How the input grows along the longest path, with one call for each agent and guardrail. It is a guide and no bound.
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

/// The count from the entry and from each guardrail, together.
fn from_each_start(plan: &Plan, counting: Counting<'_>) -> u64 {
    let from_each = calls_from(plan.graph(), counting);
    let guardrails = Side::BOTH
        .into_iter()
        .flat_map(|side| plan.guardrail_agents(side));
    let starts = guardrails.chain([plan.graph().entry()]);
    starts
        .map(|id| from_each[id.index()])
        .fold(0, u64::saturating_add)
}

/// Nothing if no call can come to make a probe, or if probes are free.
fn dearest_probe(plan: &Plan) -> Option<Usd> {
    let has_fallback = plan.models.iter().any(|model| model.fallback.is_some());
    let heeds_breakers = |limits: &Limits| {
        let is_capped = limits.caps.cost.is_some() || limits.caps.tokens.is_some();
        !limits.pools.is_empty() || (is_capped && has_fallback)
    };
    let of_agents = plan
        .graph()
        .nodes()
        .filter_map(|(_, node)| node.data.limits.as_deref());
    if !of_agents.chain([&plan.limits]).any(heeds_breakers) {
        return None;
    }

    let input = FRAMING_TOKENS + PROBE_BYTES;
    let models = plan.models.iter().filter(|model| model.is_used);
    let rates = models.filter_map(|model| model.config.info.dearest_rates(input));
    let costs = rates.map(|rates| rates.cost(input, PROBE_OUTPUT_TOKENS));
    costs.max().filter(|&cost| cost > Usd::ZERO)
}

/// What `history` lets a later turn add to the first.
fn later_turns(plan: &Plan) -> Option<String> {
    let limit = plan.history?;
    let tokens = limit.max_tokens;
    let carried = format!(
        "it is a first turn; in a later one each call also reads up to about {tokens} tokens of history"
    );
    let summarizer = history::summarizer(plan, plan.graph().entry());
    let Some(model) = summarizer.filter(|_| limit.older == Older::Summarize) else {
        return Some(carried);
    };
    let written = limit.summary_bytes() as u64 / USUAL_BYTES_A_TOKEN;
    let cost = plan.models[model]
        .config
        .info
        .cost(&Tokens::new(tokens.into(), written));
    let cost = cost.map_or(String::new(), |cost| format!(", for about {cost} at most"));
    Some(format!(
        "{carried}, and now and then one more call summarises that{cost}"
    ))
}

/// The kinds of text in this topology that nothing bounds.
fn open_ended(plan: &Plan) -> Vec<&'static str> {
    let graph = plan.graph();
    let has_tools = graph
        .nodes()
        .any(|(_, node)| !node.data.called_tools().is_empty());
    let computes = graph.nodes().any(|(id, node)| {
        node.data.output.is_some()
            || matches!(node.data.kind, Kind::Map(_))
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

fn longest_path(plan: &Plan, text_bytes: u64) -> Vec<ForecastCall> {
    let graph = plan.graph();
    let request = text_bytes / USUAL_BYTES_A_TOKEN;
    let (mut steps, mut written, mut last_reply, mut previous) = (Vec::new(), 0, 0, None);
    let path = plan.topology.analysis().longest_path().iter();
    let path = path.filter_map(|name| Some((graph.find(name)?, None)));
    let guardrails = |side| plan.guardrail_agents(side).map(move |id| (id, Some(side)));
    for (id, side) in guardrails(Side::Input)
        .chain(path)
        .chain(guardrails(Side::Output))
    {
        let (node, planned) = (graph.node(id), &plan.nodes[id.index()]);
        let arrival = previous
            .replace(id)
            .and_then(|from| graph.edges_from(from).find(|(_, edge)| edge.to == id));
        let history = match arrival.map_or(ContextPolicy::Full, |(_, edge)| edge.data.rules.context)
        {
            _ if side == Some(Side::Input) => 0,
            _ if side == Some(Side::Output) => last_reply,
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
        if side.is_none() {
            written += output_tokens;
            last_reply = output_tokens;
        }
    }
    steps
}
