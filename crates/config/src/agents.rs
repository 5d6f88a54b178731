//! The `agents` and `guardrails` sections, as calls to the topology's builders.

use handoff_graph::{Place, Problem};
use handoff_runtime::{Agent, Composite, Edge, Guardrail, ToolConfig, TopologyBuilder, WhenUnsure};

use crate::calls::CallSettings;
use crate::composites::{composite, refuse_foreign_keys};
use crate::format::{self, Approval, EdgeEntry, Node, RemoteEntry, as_condition};
use crate::limits::{Maybe, Pools, limits};
use crate::prompts::Prompts;
use crate::tools::Catalogue;

pub(crate) fn agent(
    name: &str,
    mut node: Node,
    catalogue: &Catalogue<'_>,
    prompts: &Prompts,
    pools: &Pools,
    problems: &mut Vec<Problem>,
) -> Agent {
    let here = Place::agent(name);
    refuse_foreign_keys(name, &node, problems);
    refuse_rivals(name, &node, problems);
    prompts.fill_in(name, &mut node, problems);
    let needs_tool_call = node.require_tool_call == Some(true)
        || node
            .guards
            .as_ref()
            .is_some_and(|guards| !guards.is_empty());
    let mut agent = Agent::new(name, node.description.take().unwrap_or_default().trim())
        .maybe(composite(name, &mut node, catalogue, problems), Agent::runs)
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
        .maybe(node.agreement, Agent::agreement)
        .maybe(node.examples, Agent::examples)
        .maybe(node.history.map(Into::into), Agent::history)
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
                Ok(tools) => agent = settings.on(tools).into_iter().fold(agent, add),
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

/// Of keys that say the same, only one would count.
fn refuse_rivals(name: &str, node: &Node, problems: &mut Vec<Problem>) {
    let instructions = [
        ("instructions", node.instructions.is_some()),
        (
            "instructions_template",
            node.instructions_template.is_some(),
        ),
        ("instructions_file", node.instructions_file.is_some()),
        (
            "instructions_template_file",
            node.instructions_template_file.is_some(),
        ),
    ];
    let passes = [
        ("max_iterations", node.max_iterations.is_some()),
        ("maxIterations", node.max_iterations_camel.is_some()),
    ];
    for rivals in [&instructions[..], &passes] {
        let mut given = rivals.iter().filter(|(_, is_set)| *is_set);
        if let (Some((first, _)), Some((second, _))) = (given.next(), given.next()) {
            let message = format!("`{name}` has both `{first}` and `{second}`");
            problems.push(
                Place::agent(name)
                    .at(second)
                    .error(message, "keep one of them"),
            );
        }
    }
}
