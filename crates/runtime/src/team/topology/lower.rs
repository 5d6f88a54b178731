//! From declared agents and patterns to one flat list of nodes and edges.

use std::collections::{HashMap, HashSet};

use handoff_graph::{EdgeDraft, EdgeKind, NodeDraft, Place, Problem, suggest};

use super::Link;
use super::action::Action;
use super::agent::{Agent, Settings};
use super::composite::{Child, Composite, Kind, LoopRules, Member, OnMax, Pattern, Sees};
use super::edge::Edge;
use super::patterns::{ChatChain, Experts, Phase, Step, Work};
use crate::base::Name;
use crate::conversation::transcript::Entry;
use crate::team::template::BUILT_IN;

/// What a phase may call the request among its inputs. Every phase sees the request.
const REQUEST_NAMES: [&str; 3] = ["input", "request", "task"];

const SYNTHESIS: &str = "Several experts have looked at the user's task. Integrate their contributions into one answer \
    to it. Keep what matters from each, settle what you can where they differ, and say what stays open.";

/// A child, how it stands, and the setting that declares it.
type Placed = (Child, Member, (&'static str, Option<usize>));

struct Lowering<'a> {
    taken: HashSet<Name>,
    /// The nodes that have been made for steps.
    actions: HashSet<Name>,
    problems: &'a mut Vec<Problem>,
}

/// Every agent as a node, each followed by those declared inside it.
pub(super) fn lower(
    mut agents: Vec<Agent>,
    problems: &mut Vec<Problem>,
) -> Vec<NodeDraft<Settings, Link>> {
    let mut lowering = Lowering {
        taken: declared_names(&agents),
        actions: HashSet::new(),
        problems,
    };
    let mut drafts = Vec::with_capacity(agents.len());
    agents.reverse();
    while let Some(Agent {
        name,
        description,
        mut settings,
        handoffs,
        then,
        composite,
    }) = agents.pop()
    {
        let mut edges = Vec::with_capacity(handoffs.len() + 1);
        if let Some(composite) = composite {
            let (kind, children) = lowering.composite(&name, composite.0);
            settings.kind = kind;
            let mut declared = Vec::new();
            for (child, member, setting) in children {
                let data = Link {
                    member: Some(Box::new(member)),
                    position: setting.1,
                    ..Link::default()
                };
                edges.push(EdgeDraft {
                    to: child.name.to_string(),
                    kind: EdgeKind::Contains,
                    description: None,
                    declared: setting,
                    data,
                });
                declared.extend(child.declared.map(|agent| *agent));
            }
            agents.extend(declared.into_iter().rev());
        }
        for (position, edge) in handoffs.into_iter().enumerate() {
            let kind = if edge.returns {
                EdgeKind::Delegate
            } else {
                EdgeKind::Chosen
            };
            edges.push(draft(edge, kind, ("handoffs", Some(position))));
        }
        if let Some(edge) = then {
            if edge.returns || edge.rules.payload.is_some() {
                lowering.problems.push(Place::agent(&name).at("then").error(
                    format!("the fixed edge of `{name}` has `returns` or a `payload`, which need a model's call"),
                    "move the edge to `handoffs`",
                ));
            }
            edges.push(draft(edge, EdgeKind::Fixed, ("then", None)));
        }
        drafts.push(NodeDraft {
            name,
            description,
            data: settings,
            edges,
        });
    }
    drafts
}

fn draft(edge: Edge, kind: EdgeKind, declared: (&'static str, Option<usize>)) -> EdgeDraft<Link> {
    EdgeDraft {
        to: edge.to,
        kind,
        description: edge.description,
        declared,
        data: Link {
            rules: edge.rules,
            position: declared.1,
            ..Link::default()
        },
    }
}

/// The names that users gave, which a generated node must keep clear of.
fn declared_names(agents: &[Agent]) -> HashSet<Name> {
    let (mut names, mut pending) = (HashSet::new(), agents.iter().collect::<Vec<_>>());
    while let Some(agent) = pending.pop() {
        names.insert(agent.name.clone());
        let children: Vec<&Child> = match agent.composite.as_ref().map(|composite| &composite.0) {
            None | Some(Pattern::Phase(_)) => continue,
            Some(Pattern::Plain(_, children)) => children.iter().collect(),
            Some(Pattern::Orchestrator(graph)) => {
                let agents = graph.steps.iter().filter_map(|step| match &step.work {
                    Work::Agent(child) => Some(child),
                    Work::Action(_) => None,
                });
                agents.collect()
            }
            Some(Pattern::Map(map)) => vec![&map.child],
            Some(Pattern::ChatChain(chain)) => chain
                .0
                .iter()
                .flat_map(|phase| [&phase.instructor, &phase.assistant])
                .collect(),
            Some(Pattern::Experts(chain)) => {
                names.extend(chain.experts.iter().map(|expert| Name::from(&*expert.name)));
                chain.synthesizer.iter().collect()
            }
        };
        pending.extend(
            children
                .into_iter()
                .filter_map(|child| child.declared.as_deref()),
        );
    }
    names
}

impl Lowering<'_> {
    fn composite(&mut self, name: &Name, pattern: Pattern) -> (Kind, Vec<Placed>) {
        let (kind, children, setting) = match pattern {
            Pattern::Phase(phase) => return phase_loop(*phase),
            Pattern::Map(map) => {
                let member = Member {
                    input: map.input,
                    ..Member::default()
                };
                return (
                    Kind::Map(Box::new(map.rules)),
                    vec![(map.child, member, ("agent", None))],
                );
            }
            Pattern::Plain(kind, children) => {
                let placed = children
                    .into_iter()
                    .enumerate()
                    .map(|(at, child)| (child, Member::default(), ("children", Some(at))));
                (kind, placed.collect(), "children")
            }
            Pattern::Orchestrator(graph) => (
                Kind::Parallel(graph.fan),
                self.steps(name, graph.steps),
                "steps",
            ),
            Pattern::Experts(chain) => (
                Kind::Sequence("experts"),
                self.experts(name, chain),
                "experts",
            ),
            Pattern::ChatChain(chain) => (
                Kind::Sequence("chat_chain"),
                self.phases(name, chain),
                "phases",
            ),
        };
        if children.is_empty() && !matches!(kind, Kind::Remote(_) | Kind::Action(_)) {
            self.problems.push(
                Place::agent(name)
                    .at(setting)
                    .error(format!("`{name}` has no {setting}"), "add at least one"),
            );
        }
        (kind, children)
    }

    /// `wanted`, or where that is taken, `wanted` under its composite's name.
    fn free_name(&mut self, composite: &str, wanted: &str) -> String {
        let name = if self.taken.contains(wanted) || self.actions.contains(wanted) {
            format!("{composite}.{wanted}")
        } else {
            wanted.into()
        };
        self.taken.insert(name.as_str().into());
        name
    }

    fn experts(&mut self, name: &str, chain: Experts) -> Vec<Placed> {
        if chain.experts.is_empty() {
            return Vec::new();
        }
        let generated = |name: &str, description: &str, instructions: &str| {
            let mut agent = Agent::new(name, description).instructions(instructions);
            agent.settings.generated = true;
            Child::from(agent)
        };
        let member = Member {
            sees: Sees::All,
            ..Member::default()
        };
        let mut placed: Vec<Placed> = Vec::new();
        for (at, expert) in chain.experts.into_iter().enumerate() {
            let instructions = expert.system_prompt.unwrap_or_else(|| {
                format!(
                    "You are {}, an expert in {}. Look at the user's task from that angle. Build on what earlier \
                     experts have said, without repeating it.",
                    expert.name, expert.specialty,
                )
            });
            placed.push((
                generated(&expert.name, &expert.specialty, &instructions),
                member.clone(),
                ("experts", Some(at)),
            ));
        }
        let synthesizer = chain.synthesizer.unwrap_or_else(|| {
            generated(
                &self.free_name(name, "synthesizer"),
                "Integrates the experts' contributions.",
                SYNTHESIS,
            )
        });
        placed.push((synthesizer, member, ("synthesizer", None)));
        placed
    }

    /// Each step waits for those that it comes `after`. `order` adds those that its templates name.
    fn steps(&mut self, name: &str, steps: Vec<Step>) -> Vec<Placed> {
        let here = |at: usize| Place::agent(name).at("steps").at(at);
        let mut by_label = HashMap::new();
        for (at, step) in steps.iter().enumerate() {
            let label = &step.name;
            let rival = if by_label.insert(label.to_string(), at).is_some() {
                "another step"
            } else if BUILT_IN.contains(&&**label) {
                "a name that every template has"
            } else if self.taken.contains(label)
                && !matches!(&step.work, Work::Agent(child) if child.name == *label)
            {
                "an agent that it does not run"
            } else {
                continue;
            };
            self.problems.push(here(at).error(
                format!("step `{label}` of `{name}` is named like {rival}"),
                "rename the step",
            ));
        }
        let names: Vec<Name> = steps.iter().map(|step| step.name.clone()).collect();
        let placed = steps.into_iter().enumerate().map(|(at, step)| {
            for unknown in step
                .after
                .iter()
                .filter(|other| !by_label.contains_key(*other))
            {
                let fault = format!(
                    "step `{}` comes after `{unknown}`, which is not a step",
                    step.name
                );
                self.problems.push(
                    here(at).error(fault, suggest(unknown, names.iter().map(|name| &**name))),
                );
            }
            let needs = step
                .after
                .iter()
                .filter_map(|other| by_label.get(other).copied())
                .collect();
            let child = match step.work {
                Work::Agent(child) => child,
                Work::Action(action) => self.node_of_step(name, &step.name, *action, here(at)),
            };
            (
                child,
                Member {
                    label: Some(step.name),
                    needs,
                    ..step.member
                },
                ("steps", Some(at)),
            )
        });
        placed.collect()
    }

    /// It has the step's name, or where another has that, the same under its orchestrator's.
    fn node_of_step(
        &mut self,
        orchestrator: &str,
        step: &Name,
        action: Action,
        here: Place,
    ) -> Child {
        let is_free = !self.taken.contains(step) && self.actions.insert(step.clone());
        let name = if is_free {
            step.to_string()
        } else {
            format!("{orchestrator}.{step}")
        };
        Agent::new(name, "")
            .runs(Action {
                step: Some(here),
                ..action
            })
            .into()
    }

    fn phases(&mut self, name: &str, chain: ChatChain) -> Vec<Placed> {
        let mut artefacts: Vec<Name> = Vec::new();
        let mut placed = Vec::new();
        for (at, phase) in chain.0.into_iter().enumerate() {
            let here = Place::agent(name).at("phases").at(at);
            let mut read: Vec<usize> = if phase.inputs.is_empty() {
                at.checked_sub(1).into_iter().collect()
            } else {
                Vec::new()
            };
            for input in &phase.inputs {
                match artefacts.iter().rposition(|artefact| **artefact == **input) {
                    Some(producer) => read.push(producer),
                    None if REQUEST_NAMES.contains(&input.as_str()) => {}
                    None => self.problems.push(
                        here.at("input").error(
                            format!(
                                "phase `{}` reads `{input}`, which no earlier phase produces",
                                phase.name
                            ),
                            suggest(
                                input,
                                artefacts
                                    .iter()
                                    .map(|artefact| &**artefact)
                                    .chain(["request"]),
                            ),
                        ),
                    ),
                }
            }
            self.check_phase(&phase, &here);
            artefacts.push(phase.output.clone());
            let member = Member {
                label: Some(phase.output.clone()),
                sees: Sees::Artefacts(read),
                ..Member::default()
            };
            let node = Agent::new(self.free_name(name, &phase.name), "")
                .runs(Composite(Pattern::Phase(Box::new(phase))));
            placed.push((node.into(), member, ("phases", Some(at))));
        }
        placed
    }

    fn check_phase(&mut self, phase: &Phase, here: &Place) {
        let name = &phase.name;
        if phase.instructor.name == phase.assistant.name {
            let message = format!(
                "`{}` is both instructor and assistant in phase `{name}`",
                phase.assistant.name
            );
            self.problems
                .push(here.at("assistant").error(message, "name two agents"));
        }
        let fewest = if phase.done.is_some() { 1 } else { 2 };
        if phase.max_turns < fewest {
            let message = format!(
                "phase `{name}` cannot end within {} exchanges",
                phase.max_turns
            );
            let help = format!(
                "give `max_turns` {fewest} or more; the exchange in which the instructor signs off counts"
            );
            self.problems
                .push(here.at("max_turns").error(message, help));
        }
    }
}

fn phase_loop(phase: Phase) -> (Kind, Vec<Placed>) {
    let artefact = phase.output;
    let sign_off = if phase.done.is_none() {
        " When the latest draft is good enough to keep, call `sign_off`."
    } else {
        ""
    };
    let roles = [
        (
            "instructor",
            format!("Tell your colleague what it must contain, answer questions, and review each draft.{sign_off}"),
        ),
        (
            "assistant",
            "Ask if an instruction is unclear. Otherwise write it out in full, since only your last message is kept."
                .into(),
        ),
    ];
    let placed = [phase.instructor, phase.assistant]
        .into_iter()
        .zip(roles)
        .map(|(child, (role, duty))| {
            let note = Entry::note(format!(
                "This phase produces the artefact `{artefact}`, and you are its {role}. {duty}"
            ));
            (
                child,
                Member {
                    sees: Sees::All,
                    note: Some(note),
                    ..Member::default()
                },
                (role, None),
            )
        });
    (
        Kind::Loop(LoopRules {
            until: phase.done,
            max: phase.max_turns,
            on_max: OnMax::Stop,
            is_phase: true,
        }),
        placed.collect(),
    )
}
