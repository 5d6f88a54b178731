//! Every span's name and fields. The `gen_ai` ones follow version 0.1.0 of the OpenTelemetry GenAI conventions.
//!
//! Parents are always named, since branches run on tasks of their own. Counts are `i64`, as a `u64` is exported as text.

use std::fmt::Display;

use tracing::field::{Empty, display};
use tracing::{Span, info_span};

use super::{Telemetry, content_bytes, record_input, record_output, record_text};
use crate::base::TARGET;
use crate::base::amount::{Amount, Resource};
use crate::base::approval::{Decision, Pending};
use crate::base::stop::{Scope, Stop, StopKind};
use crate::base::usage::Usage;
use crate::conversation::policy::ContextPolicy;
use crate::conversation::transcript::Entry;
use crate::model::{Endpoint, Finish, ModelConfig, ModelInfo, Reply, ToolCall};
use crate::report::{Guess, Handoff, Report};
use crate::team::context::RunFacts;
use crate::team::topology::{Kind, Node};

/// A span's list of names stays readable, and its size bounded, in a star of hundreds.
const MAX_LISTED: usize = 32;
/// The label that names a request's end user.
pub const USER_LABEL: &str = "user";

/// A span under the current one of a branch, which says whose conversation it is.
macro_rules! span_of_run {
    ($within:expr, $name:literal, $($fields:tt)*) => {
        // A silent pass has no span, and a child of none would begin a trace of its own.
        if $within.span().is_disabled() {
            Span::none()
        } else {
            info_span!(
                target: TARGET, parent: $within.span(), $name,
                gen_ai.conversation.id = $within.session(),
                user.id = $within.user(),
                $($fields)*
            )
        }
    };
}

fn count(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn list<T: Display>(items: impl ExactSizeIterator<Item = T>, separator: &str) -> Option<String> {
    let more = items
        .len()
        .checked_sub(MAX_LISTED)
        .filter(|&more| more > 0)
        .map(|more| format!("… {more} more"));
    let listed: Vec<String> = items
        .take(MAX_LISTED)
        .map(|item| item.to_string())
        .chain(more)
        .collect();
    (!listed.is_empty()).then(|| listed.join(separator))
}

/// The end user if the request names one, and else whoever it is for.
pub(super) fn user_of(run: &RunFacts) -> Option<&str> {
    let named = run.labels.get(USER_LABEL).map(String::as_str);
    named.or(run.owner.as_deref())
}

pub(crate) fn run_span(caller: &Span, run: &RunFacts) -> Span {
    let name = run.topology.name();
    info_span!(
        target: TARGET, parent: caller, "invoke_workflow",
        otel.name = format!("invoke_workflow {name}"),
        gen_ai.operation.name = "invoke_workflow",
        gen_ai.agent.name = name,
        gen_ai.conversation.id = run.session.as_deref(),
        // Phoenix groups traces by this name alone.
        session.id = run.session.as_deref(),
        user.id = user_of(run),
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        input.value = Empty,
        output.value = Empty,
        gen_ai.usage.cost = Empty,
        handoff.run.id = &*run.id,
        handoff.labels = list(run.labels.iter().map(|(name, value)| format!("{name}={value}")), ","),
        handoff.path = Empty,
        handoff.status = Empty,
        handoff.degraded = Empty,
        handoff.calls = Empty,
        handoff.cost_usd = Empty,
        handoff.usage.estimated = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        handoff.stop.kind = Empty,
        handoff.stop.scope = Empty,
        error.type = Empty,
        otel.status_description = Empty,
    )
}

/// A run is handed to a worker.
pub(crate) fn submit_span(caller: &Span, topology: &str, run_id: &str) -> Span {
    info_span!(
        target: TARGET, parent: caller, "submit",
        otel.name = format!("submit {topology}"),
        otel.kind = "producer",
        handoff.run.id = run_id,
    )
}

pub(crate) fn end_run(span: &Span, report: &Report) {
    if span.is_disabled() {
        return;
    }
    // No spaces, so that it can be typed into a tag search as it is.
    span.record("handoff.path", list(report.path().iter(), ">"));
    span.record("handoff.status", report.status().as_str());
    span.record("handoff.degraded", list(report.degraded().iter(), ","));
    span.record("handoff.calls", count(report.usage().calls()));
    record_usage(span, &report.usage());
    match report.stop() {
        Some(stop) => mark_stopped(span, stop),
        None => record_output(span, report.output()),
    }
}

pub(crate) fn agent_span(
    within: &Telemetry,
    node: &Node,
    model: Option<&ModelConfig>,
    depth: u32,
    iteration: u32,
) -> Span {
    if within.span().is_disabled() {
        return Span::none();
    }
    let is_remote = matches!(node.data.kind, Kind::Remote(_));
    span_of_run!(
        within, "invoke_agent",
        otel.name = format!("{} {}", operation(node), node.name),
        gen_ai.operation.name = operation(node),
        gen_ai.agent.name = &*node.name,
        gen_ai.agent.description = Some(&*node.description).filter(|description| !description.is_empty()),
        gen_ai.request.model = model.map(|model| model.info.name.as_str()),
        otel.kind = is_remote.then_some("client"),
        gen_ai.provider.name = is_remote.then_some("a2a"),
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        input.value = Empty,
        output.value = Empty,
        handoff.kind = node.data.kind.word(),
        handoff.depth = i64::from(depth),
        handoff.iteration = (iteration > 0).then_some(i64::from(iteration)),
        handoff.cost_usd = Empty,
        gen_ai.usage.cost = Empty,
        handoff.usage.estimated = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        handoff.stop.kind = Empty,
        handoff.stop.scope = Empty,
        error.type = Empty,
        otel.status_description = Empty,
    )
}

/// The conventions keep `invoke_agent` for flow that a model drives.
pub(crate) fn operation(node: &Node) -> &'static str {
    if matches!(node.data.kind, Kind::Agent | Kind::Remote(_)) {
        "invoke_agent"
    } else {
        "invoke_workflow"
    }
}

/// Where a handoff stands against its limits.
pub(crate) struct Headroom {
    pub depth_cap: u32,
    pub context: ContextPolicy,
    pub spent: Amount,
    pub left: Amount,
}

pub(crate) fn handoff_span(
    within: &Telemetry,
    handoff: &Handoff,
    headroom: impl FnOnce() -> Headroom,
) -> Span {
    if within.span().is_disabled() {
        return Span::none();
    }
    let Headroom {
        depth_cap,
        context,
        spent,
        left,
    } = headroom();
    let left = |resource| Some(left[resource]).filter(|&left| left != Amount::UNLIMITED);
    let span = span_of_run!(
        within, "handoff",
        otel.name = format!("handoff {} -> {}", handoff.from, handoff.to),
        gen_ai.operation.name = "handoff",
        gen_ai.agent.name = &*handoff.from,
        handoff.from = &*handoff.from,
        handoff.to = &*handoff.to,
        handoff.chosen_by = handoff.chosen_by.as_str(),
        handoff.returns = handoff.returns,
        handoff.depth = i64::from(handoff.depth),
        handoff.depth_cap = i64::from(depth_cap),
        handoff.candidates = list(handoff.candidates.iter(), ", "),
        handoff.withheld = list(handoff.withheld.iter().map(|(name, why)| format!("{name}: {}", why.as_str())), ", "),
        handoff.scores = list(handoff.scores.iter().map(|(name, score)| format!("{name}: {score:.3}")), ", "),
        handoff.context = context.as_str(),
        handoff.spent.cost_usd = Resource::Cost.figure(spent[Resource::Cost]),
        handoff.spent.tokens = count(spent[Resource::Tokens]),
        handoff.spent.calls = count(spent[Resource::Calls]),
        handoff.left.cost_usd = left(Resource::Cost).map(|left| Resource::Cost.figure(left)),
        handoff.left.tokens = left(Resource::Tokens).map(count),
        handoff.left.calls = left(Resource::Calls).map(count),
        handoff.history.entries = Empty,
        handoff.history.bytes = Empty,
        handoff.reason = Empty,
        handoff.stop.kind = Empty,
        handoff.stop.scope = Empty,
        error.type = Empty,
        otel.status_description = Empty,
    );
    if let Some(reason) = &handoff.reason {
        record_text(&span, "handoff.reason", reason);
    }
    span
}

pub(crate) fn learning_span(caller: &Span, topology: &str, agent: &str) -> Span {
    info_span!(
        target: TARGET, parent: caller, "learn",
        otel.name = format!("learn {agent}"),
        gen_ai.operation.name = "learn",
        gen_ai.workflow.name = topology,
        gen_ai.agent.name = agent,
    )
}

pub(crate) fn guess_span(within: &Telemetry, agent: &str) -> Span {
    span_of_run!(
        within,
        "route",
        otel.name = format!("route {agent}"),
        gen_ai.operation.name = "route",
        gen_ai.agent.name = agent,
        handoff.learned.ruling = Empty,
        handoff.learned.version = Empty,
        handoff.learned.best = Empty,
        handoff.learned.confidence = Empty,
        handoff.learned.nearest = Empty,
    )
}

pub(crate) fn record_guess(span: &Span, guess: &Guess) {
    if !span.is_disabled() {
        span.record("handoff.learned.ruling", guess.ruling.as_str());
        span.record("handoff.learned.version", count(guess.version));
        span.record("handoff.learned.best", guess.to.as_deref());
        span.record("handoff.learned.confidence", guess.confidence);
        span.record("handoff.learned.nearest", list(guess.nearest.iter(), ", "));
    }
}

pub(crate) fn record_history(span: &Span, shown: &[Entry]) {
    if !span.is_disabled() {
        span.record("handoff.history.entries", count(shown.len()));
        span.record(
            "handoff.history.bytes",
            count(
                shown
                    .iter()
                    .map(|entry| entry.rendered().weight)
                    .sum::<u64>(),
            ),
        );
    }
}

/// One guardrail checks a request or an answer. `agent` is nothing for a closure.
pub(crate) fn guardrail_span(within: &Telemetry, side: &str, agent: Option<&str>) -> Span {
    span_of_run!(
        within,
        "guardrail",
        otel.name = format!("guardrail {}", agent.unwrap_or(side)),
        gen_ai.operation.name = "guardrail",
        gen_ai.agent.name = agent,
        handoff.guardrail.side = side,
        handoff.guardrail.blocked = Empty,
    )
}

pub(crate) fn end_guardrail(span: &Span, has_blocked: bool) {
    span.record("handoff.guardrail.blocked", has_blocked);
}

/// Something is put to a person, or is found decided. The wait is in no process, so the span takes no time.
pub(crate) fn note_question(within: &Telemetry, pending: &Pending, decision: Option<&Decision>) {
    let outcome = match decision {
        None => "pending",
        Some(decision) if !decision.is_approved() => "rejected",
        Some(_) if pending.kind().wants_answer() => "answered",
        Some(_) => "approved",
    };
    let span = span_of_run!(
        within,
        "question",
        otel.name = format!("question {}", pending.name()),
        gen_ai.operation.name = "question",
        gen_ai.agent.name = pending.agent(),
        handoff.question.id = pending.id(),
        handoff.question.kind = pending.kind().as_str(),
        handoff.question.outcome = outcome,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        input.value = Empty,
        output.value = Empty,
    );
    record_input(&span, || pending.to_string().into());
    if let Some(answer) = decision.and_then(Decision::text) {
        record_output(&span, answer);
    }
}

/// An answer is put in the schema of its request.
pub(crate) fn restate_span(within: &Telemetry, agent: &str) -> Span {
    span_of_run!(within, "restate answer", gen_ai.agent.name = agent)
}

/// Earlier turns are let go: so many entries of them.
pub(crate) fn history_span(within: &Telemetry, agent: &str, dropped: usize) -> Span {
    span_of_run!(
        within,
        "shorten history",
        gen_ai.agent.name = agent,
        handoff.history.dropped = dropped as i64,
    )
}

/// The hooks at one point run. `point` is the name of their method.
pub(crate) fn hooks_span(within: &Telemetry, point: &str) -> Span {
    span_of_run!(
        within, "hooks",
        otel.name = format!("hooks {point}"),
        error.type = Empty,
        otel.status_description = Empty,
    )
}

/// A call waits for others' holds on this budget to be settled.
pub(crate) fn wait_span(within: &Telemetry, scope: &Scope) -> Span {
    span_of_run!(within, "wait for budget", handoff.scope = %scope)
}

/// A call waits for its endpoint to answer a probe.
pub(crate) fn outage_span(within: &Telemetry, model: &ModelInfo) -> Span {
    span_of_run!(
        within,
        "wait for endpoint",
        gen_ai.request.model = model.name.as_str(),
        server.address = model.server.as_ref().map(|(host, _)| host.as_str()),
    )
}

/// A provider is asked how many tokens a request is.
pub(crate) fn count_span(within: &Telemetry, model: &ModelInfo) -> Span {
    span_of_run!(
        within, "count_tokens",
        otel.name = format!("count_tokens {}", model.name),
        otel.kind = "client",
        gen_ai.provider.name = provider_name(&model.provider),
        gen_ai.request.model = model.name.as_str(),
        server.address = model.server.as_ref().map(|(host, _)| host.as_str()),
        handoff.counted_tokens = Empty,
        error.type = Empty,
        otel.status_description = Empty,
    )
}

pub(crate) fn end_count(span: &Span, tokens: u64) {
    span.record("handoff.counted_tokens", count(tokens));
}

pub(crate) fn mark_probe(call: &Span) {
    call.record("handoff.probe", true);
}

pub(crate) fn call_span(
    within: &Telemetry,
    model: &ModelConfig,
    max_tokens: u64,
    attempt: u32,
) -> Span {
    if within.span().is_disabled() {
        return Span::none();
    }
    let info = &model.info;
    let operation = match model.endpoint {
        Endpoint::Embeddings(_) => "embeddings",
        Endpoint::Chat(_) | Endpoint::Absent => "chat",
    };
    span_of_run!(
        within, "chat",
        otel.name = format!("{operation} {}", info.name),
        otel.kind = "client",
        gen_ai.operation.name = operation,
        gen_ai.provider.name = provider_name(&info.provider),
        gen_ai.request.model = info.name.as_str(),
        gen_ai.request.max_tokens = count(max_tokens),
        gen_ai.request.temperature = model.sampling.temperature,
        gen_ai.request.top_p = model.sampling.top_p,
        server.address = info.server.as_ref().map(|(host, _)| host.as_str()),
        server.port = info.server.as_ref().map(|(_, port)| i64::from(*port)),
        handoff.attempt = i64::from(attempt),
        handoff.probe = Empty,
        gen_ai.request.stream = Empty,
        gen_ai.response.id = Empty,
        gen_ai.response.model = Empty,
        gen_ai.response.finish_reasons = Empty,
        gen_ai.response.time_to_first_chunk = Empty,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_write.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        handoff.cost_usd = Empty,
        gen_ai.usage.cost = Empty,
        handoff.usage.estimated = Empty,
        gen_ai.system_instructions = Empty,
        gen_ai.input.messages = Empty,
        gen_ai.output.messages = Empty,
        error.type = Empty,
        otel.status_description = Empty,
    )
}

/// The conventions' own word for a provider, where they have one.
pub(crate) fn provider_name(provider: &str) -> &str {
    match provider {
        "openai-chat" => "openai",
        "mistral" => "mistral_ai",
        "gemini" => "gcp.gemini",
        "vertex" => "gcp.vertex_ai",
        "bedrock" => "aws.bedrock",
        "azure" => "azure.ai.openai",
        other => other,
    }
}

pub(super) fn finish_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Length => "length",
        Finish::Refusal(_) => "content_filter",
        Finish::Paused => "pause",
        Finish::Complete if reply.calls.is_empty() => "stop",
        Finish::Complete => "tool_call",
    }
}

pub(crate) fn end_call(
    span: &Span,
    reply: Option<&Reply>,
    usage: &Usage,
    first_text: Option<std::time::Duration>,
) {
    if span.is_disabled() {
        return;
    }
    record_usage(span, usage);
    span.record(
        "gen_ai.response.time_to_first_chunk",
        first_text.map(|time| time.as_secs_f64()),
    );
    for (field, tokens) in [
        (
            "gen_ai.usage.cache_read.input_tokens",
            usage.cache_read_tokens(),
        ),
        (
            "gen_ai.usage.cache_write.input_tokens",
            usage.cache_write_tokens(),
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            usage.reasoning_tokens(),
        ),
    ] {
        if tokens > 0 {
            span.record(field, count(tokens));
        }
    }
    if let Some(reply) = reply {
        span.record("gen_ai.response.id", reply.id.as_deref());
        span.record("gen_ai.response.model", reply.model.as_deref());
        span.record("gen_ai.response.finish_reasons", finish_reason(reply));
        super::record_reply(span, reply);
    }
}

pub(crate) fn record_usage(span: &Span, usage: &Usage) {
    if span.is_disabled() || usage.is_nothing() {
        return;
    }
    span.record("gen_ai.usage.input_tokens", count(usage.input_tokens()));
    span.record("gen_ai.usage.output_tokens", count(usage.output_tokens()));
    span.record("handoff.cost_usd", usage.cost().map(|cost| cost.decimal(0)));
    span.record("gen_ai.usage.cost", usage.cost().map(|cost| cost.to_f64()));
    if usage.estimated() {
        span.record("handoff.usage.estimated", true);
    }
}

/// `tool` is nothing if the model made the name up, and `transfer` the target and whether control comes back.
pub(crate) fn tool_span(
    within: &Telemetry,
    agent: &str,
    call: &ToolCall,
    tool: Option<&str>,
    transfer: Option<(&str, bool)>,
) -> Span {
    if within.span().is_disabled() {
        return Span::none();
    }
    let name = tool.unwrap_or("unknown");
    let span = span_of_run!(
        within, "execute_tool",
        otel.name = format!("execute_tool {name}"),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = name,
        gen_ai.tool.type = "function",
        gen_ai.agent.name = agent,
        gen_ai.tool.call.id = Some(&*crate::base::content::cut(&call.id, 128)).filter(|id| !id.is_empty()),
        gen_ai.transfer.target.name = transfer.map(|(target, _)| target),
        gen_ai.transfer.mode = transfer.map(|(_, returns)| if returns { "return_to_caller" } else { "pass_control" }),
        mcp.method.name = Empty,
        handoff.cost_usd = Empty,
        gen_ai.usage.cost = Empty,
        handoff.usage.estimated = Empty,
        gen_ai.tool.call.arguments = Empty,
        gen_ai.tool.call.result = Empty,
        error.type = Empty,
        otel.status_description = Empty,
    );
    record_text(&span, "gen_ai.tool.call.arguments", &call.arguments);
    span
}

pub(crate) fn end_tool(span: &Span, result: &str, error: Option<&str>) {
    record_text(span, "gen_ai.tool.call.result", result);
    if let Some(kind) = error {
        mark_failed(span, kind, "the tool failed");
    }
}

pub(crate) fn mark_failed(span: &Span, kind: &str, description: &str) {
    span.record("error.type", kind);
    span.record("otel.status_description", description);
}

pub(crate) fn mark_stopped(span: &Span, stop: &Stop) {
    // These messages quote a model, rejected text or the record, which is content.
    let is_content = matches!(
        stop.kind(),
        StopKind::Refusal | StopKind::Guard | StopKind::Diverged
    ) && content_bytes(span).is_none();
    if stop.kind() != StopKind::Approval {
        mark_failed(
            span,
            stop.kind().as_str(),
            if is_content {
                stop.kind().as_str()
            } else {
                stop.message()
            },
        );
    }
    span.record("handoff.stop.kind", stop.kind().as_str());
    span.record("handoff.stop.scope", display(stop.scope()));
}
