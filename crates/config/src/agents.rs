//! The `agents` and `guardrails` sections, as calls to the topology's builders.

use handoff_graph::{Place, Problem};
use handoff_runtime::{
    Agent, ChatChain, Composite, Edge, Expert, Experts, Guardrail, Loop, Orchestrator, Parallel,
    Phase, Sequential, Step, ToolConfig, TopologyBuilder, WhenUnsure,
};

use crate::format::{self, Approval, EdgeEntry, Kind, Node, OneOrMore, RemoteEntry, as_condition};
use crate::limits::{Maybe, Pools, limits};
use crate::tools::{CallSettings, Catalogue};

pub(crate) fn agent(
    name: &str,
    mut node: Node,
    catalogue: &Catalogue<'_>,
    pools: &Pools,
    problems: &mut Vec<Problem>,
) -> Agent {
    let here = Place::agent(name);
    refuse_foreign_keys(name, &node, problems);
    let needs_tool_call = node.require_tool_call == Some(true)
        || node
            .guards
            .as_ref()
            .is_some_and(|guards| !guards.is_empty());
    let mut agent = Agent::new(name, node.description.take().unwrap_or_default().trim())
        .maybe(composite(&mut node), Agent::runs)
        .maybe(
            node.a2a
                .and_then(|entry| remote(entry, &here.at("a2a"), problems)),
            Agent::runs,
        )
        .maybe(node.instructions, Agent::instructions)
        .maybe(
            node.instructions_template.as_deref(),
            Agent::instructions_template,
        )
        .maybe(node.model, Agent::model)
        .maybe(node.output.as_deref(), Agent::output_template)
        .maybe(node.output_schema, Agent::output_schema)
        .maybe(node.router.map(Into::into), Agent::router)
        .maybe(
            node.when_unsure.map(|word| {
                if word.eq_ignore_ascii_case("model") {
                    WhenUnsure::Model
                } else {
                    WhenUnsure::To(word)
                }
            }),
            Agent::when_unsure,
        )
        .maybe(node.unsure_below, Agent::unsure_below)
        .maybe(node.shortlist.map(|edges| edges as usize), Agent::shortlist)
        .maybe(node.examples, Agent::examples)
        .maybe(node.on_overflow.map(Into::into), Agent::on_overflow)
        .maybe(node.must_handoff.filter(|&must| must), |agent, _| {
            agent.must_handoff()
        })
        .maybe(needs_tool_call.then_some(()), |agent, ()| {
            agent.require_tool_call()
        })
        .maybe(
            node.limits
                .map(|own| limits(own, pools, &here.at("limits"), problems)),
            Agent::limits,
        )
        .maybe(node.then.map(edge), Agent::then);
    agent = node
        .handoffs
        .into_iter()
        .flatten()
        .map(edge)
        .fold(agent, Agent::handoff);
    agent = node
        .inherits
        .into_iter()
        .flatten()
        .map(Into::into)
        .fold(agent, Agent::inherits);
    for (name, value) in node.set {
        agent = agent.set(&name, value);
    }
    for (word, entries) in [("tool", node.tools), ("skill", node.skills)] {
        for (position, entry) in entries.into_iter().flatten().enumerate() {
            let here = here.at(format!("{word}s")).at(position);
            let (found, add): (_, fn(Agent, ToolConfig) -> Agent) = match word {
                "tool" => (catalogue.tool(entry.name()), Agent::tool),
                _ => (catalogue.skill(entry.name()), Agent::skill),
            };
            let settings = CallSettings::of_entry(&entry, &here, problems);
            match found {
                Ok(tools) => {
                    agent = tools
                        .into_iter()
                        .map(|tool| settings.on(tool))
                        .fold(agent, add)
                }
                Err(help) => {
                    let message = format!(
                        "`{name}` names the {word} `{}`, which is not defined",
                        entry.name()
                    );
                    problems.push(here.error(message, help));
                }
            }
        }
    }
    agent
}

/// Adds the file's `guardrails`.
pub(crate) fn with_guardrails(
    builder: TopologyBuilder,
    guardrails: format::Guardrails,
) -> TopologyBuilder {
    let guardrail = |entry: format::Guardrail| {
        Guardrail::agent_template(&entry.agent, &as_condition(&entry.block))
            .maybe(entry.message, Guardrail::message)
    };
    let builder = guardrails
        .input
        .into_iter()
        .map(guardrail)
        .fold(builder, TopologyBuilder::input_guardrail);
    guardrails
        .output
        .into_iter()
        .map(guardrail)
        .fold(builder, TopologyBuilder::output_guardrail)
}

#[cfg(not(feature = "a2a"))]
fn remote(_: RemoteEntry, here: &Place, problems: &mut Vec<Problem>) -> Option<Composite> {
    problems.push(here.error(
        "a remote agent needs the feature `a2a`, which this build lacks",
        "turn on that feature of handoff-rs, or remove the agent",
    ));
    None
}

#[cfg(feature = "a2a")]
fn remote(entry: RemoteEntry, here: &Place, problems: &mut Vec<Problem>) -> Option<Composite> {
    use handoff_graph::Severity;
    use handoff_tools::RemoteAgent;

    use crate::limits::{duration, placed};

    let remote = match entry {
        RemoteEntry::Url(url) => format::Remote {
            url,
            ..Default::default()
        },
        RemoteEntry::Full(remote) => remote,
    };
    let token = remote.token_env.map(std::env::var);
    if let Some(Err(_)) = token {
        // It is not quoted, since it may be the token itself.
        let message = "`token_env` names no variable that is set, so no token would be sent";
        problems.push(here.at("token_env").problem(
            Severity::Warning,
            message,
            "put the token in a variable, and give its name",
        ));
    }
    let agent = placed(RemoteAgent::new(&remote.url), here, problems)?
        .maybe(token.and_then(Result::ok), RemoteAgent::token);
    let timeout = duration(remote.timeout.as_ref(), here.at("timeout"), problems);
    Some(agent.maybe(timeout, RemoteAgent::timeout).into())
}

fn edge(entry: EdgeEntry) -> Edge {
    match entry {
        EdgeEntry::Name(name) => Edge::to(name),
        EdgeEntry::Full(edge) => Approval::on(
            edge.approval.as_ref(),
            Edge::to(edge.to),
            Edge::approval,
            Edge::approval_template,
        )
        .maybe(edge.description, Edge::description)
        .maybe(edge.context.map(Into::into), Edge::context)
        .maybe(edge.payload, Edge::payload_schema)
        .maybe(edge.when.as_deref(), Edge::when_template)
        .maybe(edge.max, Edge::max)
        .maybe(edge.returns.filter(|&returns| returns), |edge, _| {
            edge.returns()
        }),
    }
}

fn composite(node: &mut Node) -> Option<Composite> {
    let children = node.children.take().unwrap_or_default();
    let concurrency = node.concurrency.map(|most| most as usize);
    Some(match node.kind? {
        Kind::Autonomous => return None,
        Kind::Sequential => Sequential::new(children).into(),
        Kind::Parallel => Parallel::new(children)
            .maybe(concurrency, Parallel::concurrency)
            .maybe(node.on_error.map(Into::into), Parallel::on_error)
            .into(),
        Kind::Loop => Loop::new(children)
            .maybe(node.until.as_deref(), Loop::until_template)
            .maybe(
                node.max_iterations.or(node.max_iterations_camel),
                Loop::max_iterations,
            )
            .maybe(node.on_max.map(Into::into), Loop::on_max)
            .into(),
        Kind::Orchestrator => Orchestrator::new(node.steps.take().into_iter().flatten().map(step))
            .maybe(concurrency, Orchestrator::concurrency)
            .into(),
        Kind::Experts => {
            let expert = |expert: format::Expert| {
                Expert::new(expert.name, expert.specialty)
                    .maybe(expert.system_prompt, Expert::system_prompt)
            };
            Experts::new(node.experts.take().into_iter().flatten().map(expert))
                .maybe(node.synthesizer.take(), Experts::synthesizer)
                .into()
        }
        Kind::ChatChain => {
            ChatChain::new(node.phases.take().into_iter().flatten().map(phase)).into()
        }
    })
}

fn step(step: format::Step) -> Step {
    let built = Step::new(&step.name, step.agent)
        .maybe(step.input.as_deref(), Step::input_template)
        .maybe(step.when.as_deref(), Step::when_template);
    OneOrMore::names(step.after)
        .into_iter()
        .fold(built, Step::after)
}

fn phase(phase: format::Phase) -> Phase {
    let built = Phase::new(&phase.name, phase.instructor, phase.assistant)
        .maybe(phase.output.as_deref(), Phase::output)
        .maybe(phase.done.as_deref(), Phase::done_template)
        .maybe(phase.max_turns, Phase::max_turns);
    OneOrMore::names(phase.input)
        .into_iter()
        .fold(built, Phase::input)
}

/// Keys that belong to another kind would otherwise do nothing, unnoticed.
fn refuse_foreign_keys(name: &str, node: &Node, problems: &mut Vec<Problem>) {
    let keys: [(&str, bool, &[Kind], &str); 13] = [
        ("a2a", node.a2a.is_some(), &[Kind::Autonomous], "autonomous"),
        (
            "children",
            node.children.is_some(),
            &[Kind::Sequential, Kind::Parallel, Kind::Loop],
            "sequential, parallel or loop",
        ),
        (
            "concurrency",
            node.concurrency.is_some(),
            &[Kind::Parallel, Kind::Orchestrator],
            "parallel or orchestrator",
        ),
        (
            "on_error",
            node.on_error.is_some(),
            &[Kind::Parallel],
            "parallel",
        ),
        ("until", node.until.is_some(), &[Kind::Loop], "loop"),
        (
            "max_iterations",
            node.max_iterations.is_some(),
            &[Kind::Loop],
            "loop",
        ),
        (
            "maxIterations",
            node.max_iterations_camel.is_some(),
            &[Kind::Loop],
            "loop",
        ),
        ("on_max", node.on_max.is_some(), &[Kind::Loop], "loop"),
        (
            "steps",
            node.steps.is_some(),
            &[Kind::Orchestrator],
            "orchestrator",
        ),
        (
            "experts",
            node.experts.is_some(),
            &[Kind::Experts],
            "experts",
        ),
        (
            "synthesizer",
            node.synthesizer.is_some(),
            &[Kind::Experts],
            "experts",
        ),
        (
            "phases",
            node.phases.is_some(),
            &[Kind::ChatChain],
            "chat_chain",
        ),
        (
            "on_overflow",
            node.on_overflow.is_some(),
            &[Kind::Autonomous],
            "autonomous",
        ),
    ];
    let (here, kind) = (Place::agent(name), node.kind.unwrap_or(Kind::Autonomous));
    for (key, .., owners) in keys
        .into_iter()
        .filter(|(_, is_set, kinds, _)| *is_set && !kinds.contains(&kind))
    {
        problems.push(here.at(key).error(
            format!("`{name}` has `{key}`, which is not for its kind"),
            format!("set its `kind` to {owners}, or remove the key"),
        ));
    }
    let twins = [
        (
            "instructions",
            "instructions_template",
            node.instructions.is_some() && node.instructions_template.is_some(),
        ),
        (
            "max_iterations",
            "maxIterations",
            node.max_iterations.is_some() && node.max_iterations_camel.is_some(),
        ),
    ];
    for (first, second, _) in twins.into_iter().filter(|(.., has_both)| *has_both) {
        problems.push(here.at(second).error(
            format!("`{name}` has both `{first}` and `{second}`"),
            "keep one of them",
        ));
    }
}
