//! From drafts to a graph, with every problem found on the way.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use petgraph::graph::DiGraph;
use petgraph::visit::Dfs;

use crate::analysis::{Components, arrows};
use crate::graph::{Edge, EdgeKind, Graph, Node, NodeId};
use crate::problem::{Place, Problem, Severity, place, suggest};

/// How many composites may enclose one another.
pub const MAX_NESTING: u32 = 64;
/// How many visits one pass of a composite may come to. Composites that share children can double that with each level.
const MAX_VISITS: u64 = 1_000_000;
const MAX_NAME_BYTES: usize = 256;
/// A suggestion reads every name, so a file of nothing but typos gets only this many.
const MAX_SUGGESTIONS: usize = 100;

/// A node as its author wrote it.
#[derive(Debug)]
pub struct NodeDraft<N, E> {
    /// Its name.
    pub name: Arc<str>,
    /// What predecessors choose it by.
    pub description: Arc<str>,
    /// What it carries.
    pub data: N,
    /// The edges that leave it.
    pub edges: Vec<EdgeDraft<E>>,
}

/// An edge as its author wrote it.
#[derive(Debug)]
pub struct EdgeDraft<E> {
    /// The target's name.
    pub to: String,
    /// What it permits.
    pub kind: EdgeKind,
    /// Replaces the target's description.
    pub description: Option<Arc<str>>,
    /// The setting of the source that declares it, and its position if that is a list.
    pub declared: (&'static str, Option<usize>),
    /// What it carries.
    pub data: E,
}

/// Builds as much of a graph as the drafts allow, so that later checks can add their problems too.
///
/// The graph must not run if any problem is an error. There is none if there are no nodes. `guardrails` are nodes that run
/// with no edge to them.
pub fn build<N, E>(
    drafts: Vec<NodeDraft<N, E>>,
    entry: Option<&str>,
    guardrails: &[&str],
    problems: &mut Vec<Problem>,
) -> Option<Graph<N, E>> {
    if drafts.is_empty() {
        problems.push(place(["agents"]).error("the topology has no agents", "add at least one"));
        return None;
    }
    let edge_count = drafts.iter().map(|draft| draft.edges.len()).sum();
    let mut graph = Graph {
        inner: DiGraph::with_capacity(drafts.len(), edge_count),
        by_name: HashMap::with_capacity(drafts.len()),
        entry: NodeId::new(0),
    };
    let mut edges = Vec::with_capacity(drafts.len());
    for NodeDraft {
        name,
        description,
        data,
        edges: outgoing,
    } in drafts
    {
        problems.extend(name_problem(&name));
        if graph.by_name.contains_key(&name) {
            problems.push(Place::agent(&name).error(
                format!("two agents are named `{name}`"),
                "rename one of them",
            ));
            continue;
        }
        let node = Node {
            name: name.clone(),
            description,
            data,
            edges: Vec::with_capacity(outgoing.len()),
        };
        let id = graph.inner.add_node(node);
        graph.by_name.insert(name, id);
        edges.push((id, outgoing));
    }
    let mut undescribed = HashSet::new();
    for (from, outgoing) in edges {
        connect(&mut graph, from, outgoing, &mut undescribed, problems);
    }
    match entry.map(|name| (name, graph.find(name))) {
        Some((name, None)) => problems.push(place(["entry"]).error(
            format!("the entry `{name}` is not an agent"),
            suggest(name, graph.names()),
        )),
        found => {
            let first = || {
                graph
                    .nodes()
                    .find(|(_, node)| !guardrails.contains(&&*node.name))
                    .map(|(id, _)| id)
            };
            graph.entry = found
                .and_then(|(_, id)| id)
                .or_else(first)
                .unwrap_or(graph.entry);
            warn_of_unreachable(&graph, guardrails, problems);
        }
    }
    refuse_endless(&graph, problems);
    Some(graph)
}

fn name_problem(name: &str) -> Option<Problem> {
    let fault = if name.trim().is_empty() {
        "is empty"
    } else if name.len() > MAX_NAME_BYTES {
        "is longer than 256 bytes"
    } else if name.chars().any(char::is_control) {
        "holds a control character"
    } else {
        return None;
    };
    let shown: String = name.chars().take(40).flat_map(char::escape_debug).collect();
    Some(Place::agent(name).error(
        format!("the agent name `{shown}` {fault}"),
        "use a short name on one line",
    ))
}

fn connect<N, E>(
    graph: &mut Graph<N, E>,
    from: NodeId,
    outgoing: Vec<EdgeDraft<E>>,
    undescribed: &mut HashSet<NodeId>,
    problems: &mut Vec<Problem>,
) {
    let source = graph.node(from).name.clone();
    let mut offered = HashSet::with_capacity(outgoing.len());
    for EdgeDraft {
        to: name,
        kind,
        description,
        declared: (setting, position),
        data,
    } in outgoing
    {
        let here = || {
            let setting = Place::agent(&source).at(setting);
            position.map_or(setting.clone(), |position| setting.at(position))
        };
        let Some(to) = graph.find(&name) else {
            let help = if problems.len() < MAX_SUGGESTIONS {
                suggest(&name, graph.names())
            } else {
                "define it".into()
            };
            let verb = if kind == EdgeKind::Contains {
                "contains"
            } else {
                "hands off to"
            };
            problems.push(here().error(
                format!("`{source}` {verb} `{name}`, which is not an agent"),
                help,
            ));
            continue;
        };
        let description = description.unwrap_or_else(|| graph.node(to).description.clone());
        if kind.is_offered() {
            if !offered.insert(to) {
                problems.push(here().error(
                    format!("`{source}` has two edges to `{name}`"),
                    "keep one of them",
                ));
                continue;
            }
            if description.trim().is_empty() && undescribed.insert(to) {
                problems.push(Place::agent(&name).error(
                    format!("`{name}` has no description, and `{source}` has nothing else to choose it by"),
                    "give it a `description` that says which requests belong to it",
                ));
            }
        }
        let id = graph.inner.add_edge(
            from,
            to,
            Edge {
                from,
                to,
                kind,
                description,
                data,
            },
        );
        graph.inner[from].edges.push(id);
    }
}

fn warn_of_unreachable<N, E>(
    graph: &Graph<N, E>,
    guardrails: &[&str],
    problems: &mut Vec<Problem>,
) {
    let mut search = Dfs::new(&graph.inner, graph.entry);
    search
        .stack
        .extend(guardrails.iter().filter_map(|name| graph.find(name)));
    while search.next(&graph.inner).is_some() {}
    let entry = &graph.node(graph.entry).name;
    for (_, node) in graph
        .nodes()
        .filter(|(id, _)| !search.discovered.contains(id.index()))
    {
        problems.push(Place::agent(&node.name).problem(
            Severity::Warning,
            format!(
                "`{}` cannot be reached from the entry, `{entry}`",
                node.name
            ),
            "add an edge to it, or remove it",
        ));
    }
}

/// Fixed edges and containment are taken without a choice, so a cycle of them never ends.
fn refuse_endless<N, E>(graph: &Graph<N, E>, problems: &mut Vec<Problem>) {
    let forced = Components::of(graph, |kind| !kind.is_offered());
    for cycle in forced.cycles(graph) {
        let first = &graph.node(cycle[0]).name;
        let path = arrows(&graph.named(&cycle));
        let is_fixed = graph
            .edges_from(cycle[0])
            .any(|(_, edge)| edge.kind == EdgeKind::Fixed && edge.to == cycle[1]);
        problems.push(if is_fixed {
            Place::agent(first).at("then").error(
                format!("the fixed edges {path} form a cycle that never ends"),
                "make one of them a handoff that the agent may choose",
            )
        } else {
            Place::agent(first).error(
                format!("`{first}` contains itself: {path}"),
                "remove one of these children",
            )
        });
    }
    let (nesting, outermost) = Components::of(graph, |kind| kind == EdgeKind::Contains)
        .longest(graph, |_| 1)
        .deepest();
    if nesting > MAX_NESTING {
        let name = &graph.node(outermost).name;
        problems.push(Place::agent(name).error(
            format!("`{name}` nests composites {nesting} deep, and the limit is {MAX_NESTING}"),
            "flatten some of the levels",
        ));
    } else if let Some(largest) = too_many_visits(graph) {
        let name = &graph.node(largest).name;
        problems.push(Place::agent(name).error(
            format!("one pass of `{name}` would visit over 1,000,000 agents and composites"),
            "share fewer children among its levels",
        ));
    }
}

/// The innermost composite whose children, with theirs, are too many.
fn too_many_visits<N, E>(graph: &Graph<N, E>) -> Option<NodeId> {
    let mut visits = vec![0; graph.nodes().len()];
    for id in graph
        .groups(|kind| !kind.is_offered())
        .into_iter()
        .flatten()
    {
        let forced = graph
            .edges_from(id)
            .filter(|(_, edge)| !edge.kind.is_offered());
        visits[id.index()] = 1 + forced.map(|(_, edge)| visits[edge.to.index()]).sum::<u64>();
        if visits[id.index()] > MAX_VISITS {
            return Some(id);
        }
    }
    None
}

/// A cycle among items that each wait for others, by position, if there is one. It ends where it starts.
pub fn cycle_among(needs: &[Vec<usize>]) -> Option<Vec<usize>> {
    let edge = |to: &usize| EdgeDraft {
        to: to.to_string(),
        kind: EdgeKind::Fixed,
        description: None,
        declared: ("", None),
        data: (),
    };
    let node = |(at, needed): (usize, &Vec<usize>)| NodeDraft {
        name: at.to_string().into(),
        description: Arc::default(),
        data: (),
        edges: needed.iter().map(edge).collect(),
    };
    let graph = build(
        needs.iter().enumerate().map(node).collect(),
        None,
        &[],
        &mut Vec::new(),
    )?;
    let cycle = Components::of(&graph, |_| true)
        .cycles(&graph)
        .into_iter()
        .next()?;
    Some(cycle.into_iter().map(NodeId::index).collect())
}
