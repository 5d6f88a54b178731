//! The keys of a node's `kind`, as calls to that pattern's builder.

use handoff_graph::{Place, Problem};
use handoff_runtime::{
    Action, ChatChain, Composite, Expert, Experts, Loop, Map, Orchestrator, Parallel, Phase,
    Sequential, Step,
};
use indexmap::IndexMap;
use serde_json::Value;

use crate::calls::CallSettings;
use crate::format::{self, Kind, Node, OneOrMore, ToolEntry};
use crate::limits::Maybe;
use crate::tools::{Catalogue, stand_in};

/// Takes those keys out of the node.
pub(crate) fn composite(
    name: &str,
    node: &mut Node,
    catalogue: &Catalogue<'_>,
    problems: &mut Vec<Problem>,
) -> Option<Composite> {
    let here = Place::agent(name);
    let children = node.children.take().unwrap_or_default();
    let concurrency = node.concurrency.map(|most| most as usize);
    let on_error = node.on_error.map(Into::into);
    Some(match node.kind? {
        Kind::Autonomous => return None,
        Kind::Sequential => Sequential::new(children).into(),
        Kind::Parallel => Parallel::new(children)
            .maybe(concurrency, Parallel::concurrency)
            .maybe(on_error, Parallel::on_error)
            .into(),
        Kind::Loop => Loop::new(children)
            .maybe(node.until.as_deref(), Loop::until_template)
            .maybe(
                node.max_iterations.or(node.max_iterations_camel),
                Loop::max_iterations,
            )
            .maybe(node.on_max.map(Into::into), Loop::on_max)
            .into(),
        Kind::Orchestrator => {
            let steps = node.steps.take().into_iter().flatten().enumerate();
            Orchestrator::new(
                steps.map(|(at, entry)| step(entry, &here.at("steps").at(at), catalogue, problems)),
            )
            .maybe(concurrency, Orchestrator::concurrency)
            .maybe(on_error, Orchestrator::on_error)
            .into()
        }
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
        Kind::Map => {
            let over = required(node.over.take(), name, "over", problems);
            let agent = required(node.agent.take(), name, "agent", problems);
            Map::over_template(over?, agent?)
                .maybe(node.input.as_deref(), Map::input_template)
                .maybe(node.max_items, Map::max_items)
                .maybe(concurrency, Map::concurrency)
                .maybe(on_error, Map::on_error)
                .into()
        }
        Kind::Action => {
            let tool = required(node.tool.take(), name, "tool", problems)?;
            action(name, &tool, node.args.take(), &here, catalogue, problems).into()
        }
    })
}

fn required<T>(value: Option<T>, name: &str, key: &str, problems: &mut Vec<Problem>) -> Option<T> {
    if value.is_none() {
        problems.push(
            Place::agent(name).error(format!("`{name}` has no `{key}`"), format!("add `{key}:`")),
        );
    }
    value
}

fn action(
    name: &str,
    entry: &ToolEntry,
    args: Option<IndexMap<String, Value>>,
    here: &Place,
    catalogue: &Catalogue<'_>,
    problems: &mut Vec<Problem>,
) -> Action {
    let here = here.at("tool");
    let tool = catalogue.one_tool(entry.name()).unwrap_or_else(|help| {
        let message = format!(
            "`{name}` calls `{}`, which is not the name of one tool",
            entry.name()
        );
        problems.push(here.error(message, help));
        stand_in(entry.name())
    });
    let tool = CallSettings::of_entry(entry, &here, problems)
        .on(vec![tool])
        .remove(0);
    Action::new(tool).arguments_template(args.into_iter().flatten().collect())
}

fn step(
    step: format::Step,
    here: &Place,
    catalogue: &Catalogue<'_>,
    problems: &mut Vec<Problem>,
) -> Step {
    let name = &step.name;
    let built = match (step.agent, step.tool, step.args) {
        (Some(agent), None, None) => Step::new(name, agent),
        (None, Some(tool), args) => {
            Step::action(name, action(name, &tool, args, here, catalogue, problems))
        }
        _ => {
            let message =
                format!("step `{name}` must have either an `agent`, or a `tool` with its `args`");
            problems.push(here.error(message, "give exactly one of them"));
            Step::action(name, Action::new(stand_in(name)))
        }
    };
    let built = built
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
pub(crate) fn refuse_foreign_keys(name: &str, node: &Node, problems: &mut Vec<Problem>) {
    let mut refuse_unless = |kinds: &[Kind], words: &str, keys: &[(&str, bool)]| {
        if kinds.contains(&node.kind.unwrap_or(Kind::Autonomous)) {
            return;
        }
        for (key, _) in keys.iter().filter(|(_, is_set)| *is_set) {
            let message = format!("`{name}` has `{key}`, which is not for its kind");
            problems.push(Place::agent(name).at(key).error(
                message,
                format!("set its `kind` to {words}, or remove the key"),
            ));
        }
    };

    refuse_unless(
        &[Kind::Autonomous],
        "autonomous",
        &[
            ("a2a", node.a2a.is_some()),
            ("history", node.history.is_some()),
            ("on_overflow", node.on_overflow.is_some()),
        ],
    );
    refuse_unless(
        &[Kind::Sequential, Kind::Parallel, Kind::Loop],
        "sequential, parallel or loop",
        &[("children", node.children.is_some())],
    );
    refuse_unless(
        &[Kind::Parallel, Kind::Orchestrator, Kind::Map],
        "parallel, orchestrator or map",
        &[
            ("concurrency", node.concurrency.is_some()),
            ("on_error", node.on_error.is_some()),
        ],
    );
    refuse_unless(
        &[Kind::Loop],
        "loop",
        &[
            ("until", node.until.is_some()),
            ("max_iterations", node.max_iterations.is_some()),
            ("maxIterations", node.max_iterations_camel.is_some()),
            ("on_max", node.on_max.is_some()),
        ],
    );
    refuse_unless(
        &[Kind::Orchestrator],
        "orchestrator",
        &[("steps", node.steps.is_some())],
    );
    refuse_unless(
        &[Kind::Experts],
        "experts",
        &[
            ("experts", node.experts.is_some()),
            ("synthesizer", node.synthesizer.is_some()),
        ],
    );
    refuse_unless(
        &[Kind::ChatChain],
        "chat_chain",
        &[("phases", node.phases.is_some())],
    );
    refuse_unless(
        &[Kind::Map],
        "map",
        &[
            ("over", node.over.is_some()),
            ("agent", node.agent.is_some()),
            ("input", node.input.is_some()),
            ("max_items", node.max_items.is_some()),
        ],
    );
    refuse_unless(
        &[Kind::Action],
        "action, in a node of its own if this one is a composite",
        &[("tool", node.tool.is_some()), ("args", node.args.is_some())],
    );
}
