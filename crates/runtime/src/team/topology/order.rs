//! The order of an orchestrator: a step waits for whichever steps produce the outputs that it, or anything in it, reads.

use std::collections::{HashMap, HashSet};

use handoff_graph::{NodeId, Place, Problem, Severity, arrows, cycle_among};

use super::{FanShape, Graph, Instructions, Kind, Member, members};
use crate::team::template::{BUILT_IN, Computed, Reference, Release, Template};
use crate::team::tool::Binding;

pub(super) fn order_steps(graph: &mut Graph, problems: &mut Vec<Problem>) {
    let step_graphs = graph
        .nodes()
        .filter(|(_, node)| matches!(node.data.kind, Kind::Parallel(fan) if fan.shape == FanShape::Orchestrator));
    for id in step_graphs.map(|(id, _)| id).collect::<Vec<_>>() {
        let earlier = needs(graph, id, Release::First);
        let mut waits = needs(graph, id, Release::This);
        if let Some(cycle) = cycle_among(&earlier) {
            problems.push(cycle_problem(graph, id, &cycle, Severity::Error));
        } else if let Some(cycle) = cycle_among(&waits) {
            // That release ran it, as in a loop where a step slices what another gave in the pass before.
            problems.push(cycle_problem(graph, id, &cycle, Severity::Warning));
            waits.clone_from(&earlier);
        }

        let both = waits.into_iter().zip(earlier);
        for (edge, (needs, earlier_needs)) in graph.node(id).edges.clone().into_iter().zip(both) {
            let Some(member) = &mut graph.edge_data_mut(edge).member else {
                continue;
            };
            if earlier_needs != needs {
                member.needs = earlier_needs;
                member.in_first_release = Some(member.clone());
            }
            member.needs = needs;
        }
    }
}

fn cycle_problem(graph: &Graph, id: NodeId, cycle: &[usize], severity: Severity) -> Problem {
    let name = &graph.node(id).name;
    let labels: Vec<_> = members(graph, id)
        .filter_map(|(_, member)| member.label.as_ref())
        .collect();
    let names: Vec<String> = cycle.iter().map(|&at| labels[at].to_string()).collect();
    Place::agent(name).at("steps").at(cycle[0]).problem(
        severity,
        format!(
            "the steps of `{name}` wait for each other: {}",
            arrows(&names)
        ),
        "take one of these names out of a template, or use a loop",
    )
}

fn needs(graph: &Graph, id: NodeId, release: Release) -> Vec<Vec<usize>> {
    let steps: Vec<_> = members(graph, id)
        .map(|(edge, member)| (member, Inside::of(graph, id, edge.to, release)))
        .collect();
    let mut producers: HashMap<&str, Vec<usize>> = HashMap::new();
    for (at, (_, inside)) in steps.iter().enumerate() {
        inside
            .produced
            .iter()
            .for_each(|name| producers.entry(name).or_default().push(at));
    }
    let labels: HashMap<&str, usize> = steps
        .iter()
        .zip(0..)
        .filter_map(|((step, _), at)| Some((step.label.as_deref()?, at)))
        .collect();
    let needs = steps.iter().enumerate().map(|(at, (step, inside))| {
        let mut needed = step.needs.clone();
        let from_outside =
            inside.read.iter().copied().filter(|name| {
                !inside.produced.contains(name) && Some(*name) != step.label.as_deref()
            });
        for name in names(release, own_templates(step)).chain(from_outside) {
            match labels.get(name) {
                Some(&other) => needed.push(other),
                None => needed.extend(
                    producers
                        .get(name)
                        .into_iter()
                        .flatten()
                        .filter(|&&other| other != at),
                ),
            }
        }
        needed.sort_unstable();
        needed.dedup();
        needed
    });
    needs.collect()
}

/// The outputs that everything reachable from one step produces and reads.
#[derive(Default)]
struct Inside<'g> {
    produced: HashSet<&'g str>,
    read: HashSet<&'g str>,
}

impl<'g> Inside<'g> {
    fn of(graph: &'g Graph, parent: NodeId, start: NodeId, release: Release) -> Self {
        let (mut inside, mut pending, mut seen) =
            (Self::default(), vec![start], HashSet::from([parent]));
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            let node = graph.node(id);
            inside.produced.insert(&node.name);
            inside.read.extend(names(
                release,
                node.data.output.iter().filter_map(Computed::template),
            ));
            inside
                .read
                .extend(names(release, node.data.sets.templates()));
            match (&node.data.instructions, &node.data.kind) {
                (Some(Instructions::Template(template)), _) => {
                    inside.read.extend(names(release, [template].into_iter()))
                }
                (_, Kind::Loop(passes)) => inside.read.extend(names(
                    release,
                    passes.until.iter().filter_map(Computed::template),
                )),
                (_, Kind::Map(map)) => inside
                    .read
                    .extend(names(release, map.over.templates().into_iter())),
                (_, Kind::Action(action)) => inside
                    .read
                    .extend(names(release, action.arguments.templates().into_iter())),
                _ => {}
            }
            let bindings = node
                .data
                .called_tools()
                .iter()
                .filter_map(|tool| tool.binding.as_deref());
            inside
                .read
                .extend(names(release, bindings.flat_map(Binding::templates)));
            for (_, edge) in graph.edges_from(id) {
                pending.push(edge.to);
                inside.read.extend(names(
                    release,
                    edge.data.rules.when.iter().filter_map(Computed::template),
                ));
                if let Some(member) = &edge.data.member {
                    inside.produced.extend(member.label.as_deref());
                    inside.read.extend(names(release, own_templates(member)));
                }
            }
        }
        inside
    }
}

fn own_templates(step: &Member) -> impl Iterator<Item = &Template> {
    step.input
        .iter()
        .chain(step.when.iter().filter_map(Computed::template))
}

fn names<'t>(
    release: Release,
    templates: impl Iterator<Item = &'t Template>,
) -> impl Iterator<Item = &'t str> {
    templates
        .flat_map(move |template| template.names_in(release))
        .filter(|name| !matches!(name, Reference::Bare(name, _) if BUILT_IN.contains(&&**name)))
        .map(Reference::name)
}
