//! Shape, cycles and longest paths. Nothing here recurses, so a chain of any length is safe.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use serde::Serialize;

use crate::graph::{Edge, EdgeKind, Graph, NodeId};
use crate::problem::{Place, Problem, Severity};

/// Past this many agents on one path, the history that each is handed dominates the bill.
const CHEAP_PATH: usize = 4;

/// The overall form of a topology.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shape {
    /// One chain without branches. A lone agent is one too.
    Linear,
    /// The entry leads to every other agent, and they lead nowhere but back.
    Star,
    /// Anything else.
    Hybrid,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Linear => "linear",
            Self::Star => "star",
            Self::Hybrid => "hybrid",
        })
    }
}

/// What can be said of a topology without running it.
#[derive(Debug, Clone, Serialize)]
pub struct Analysis {
    shape: Shape,
    agent_count: usize,
    edge_count: usize,
    cycles: Vec<Vec<String>>,
    longest_path: Vec<String>,
    depth: u32,
}

impl Analysis {
    /// The overall form.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// How many agents there are, composites included.
    pub fn agent_count(&self) -> usize {
        self.agent_count
    }

    /// How many edges there are.
    pub fn edge_count(&self) -> usize {
        self.edge_count
    }

    /// One shortest cycle for each group of agents that can all reach one another. Each ends where it starts.
    pub fn cycles(&self) -> &[Vec<String>] {
        &self.cycles
    }

    /// The path from the entry with the most handoffs outside cycles. It crosses a cycle by the shortest way.
    pub fn longest_path(&self) -> &[String] {
        &self.longest_path
    }

    /// The handoffs on that path, with each cycle collapsed to one node.
    pub fn depth(&self) -> u32 {
        self.depth
    }
}

/// Names joined by arrows, with the middle left out of a long list.
pub fn arrows(names: &[String]) -> String {
    match names {
        [a, b, c, .., y, z] if names.len() > 12 => format!("{a} -> {b} -> {c} -> … -> {y} -> {z}"),
        _ => names.join(" -> "),
    }
}

/// The strongly connected components over some kinds of edge, successors first.
pub(crate) struct Components {
    members: Vec<Vec<NodeId>>,
    of: Vec<usize>,
    follows: fn(EdgeKind) -> bool,
}

/// For each component, the weight of the heaviest path from it, and that path's first edge.
pub(crate) struct Longest<'a> {
    components: &'a Components,
    best: Vec<(u32, Option<(NodeId, NodeId)>)>,
}

impl Components {
    pub(crate) fn of<N, E>(graph: &Graph<N, E>, follows: fn(EdgeKind) -> bool) -> Self {
        // The search jumps from edge to edge, and a copy without their data fits the processor's cache.
        let bare = graph
            .inner
            .filter_map(|_, _| Some(()), |_, edge| follows(edge.kind).then_some(()));
        let members = petgraph::algo::kosaraju_scc(&bare);
        let mut of = vec![0; graph.inner.node_count()];
        for (component, nodes) in members.iter().enumerate() {
            for node in nodes {
                of[node.index()] = component;
            }
        }
        Self {
            members,
            of,
            follows,
        }
    }

    fn edges<'g, N, E>(
        &self,
        graph: &'g Graph<N, E>,
        from: NodeId,
    ) -> impl Iterator<Item = &'g Edge<E>> {
        graph
            .edges_from(from)
            .map(|(_, edge)| edge)
            .filter(|edge| (self.follows)(edge.kind))
    }

    pub(crate) fn cycles<N, E>(&self, graph: &Graph<N, E>) -> Vec<Vec<NodeId>> {
        let firsts = self
            .members
            .iter()
            .filter_map(|nodes| nodes.iter().min().copied());
        let mut cycles: Vec<_> = firsts
            .filter_map(|first| self.route(graph, first, first))
            .collect();
        cycles.sort();
        cycles
    }

    /// The shortest walk of at least one edge between two nodes of one component.
    fn route<N, E>(&self, graph: &Graph<N, E>, from: NodeId, to: NodeId) -> Option<Vec<NodeId>> {
        let mut came_from = HashMap::new();
        let mut queue = VecDeque::from([from]);
        while let Some(node) = queue.pop_front() {
            for edge in self
                .edges(graph, node)
                .filter(|edge| self.of[edge.to.index()] == self.of[from.index()])
            {
                if edge.to == to {
                    let back = std::iter::successors(Some(node), |at| came_from.get(at).copied());
                    let mut walk: Vec<NodeId> = std::iter::once(to).chain(back).collect();
                    walk.reverse();
                    return Some(walk);
                }
                if edge.to != from && !came_from.contains_key(&edge.to) {
                    came_from.insert(edge.to, node);
                    queue.push_back(edge.to);
                }
            }
        }
        None
    }

    pub(crate) fn longest<N, E>(
        &self,
        graph: &Graph<N, E>,
        weight: fn(EdgeKind) -> u32,
    ) -> Longest<'_> {
        let mut best: Vec<(u32, Option<(NodeId, NodeId)>)> = Vec::with_capacity(self.members.len());
        for (component, nodes) in self.members.iter().enumerate() {
            let mut heaviest = (0, None);
            for edge in nodes.iter().flat_map(|&node| self.edges(graph, node)) {
                let next = self.of[edge.to.index()];
                if next != component {
                    let total = best[next].0 + weight(edge.kind);
                    if total > heaviest.0 || heaviest.1.is_none() {
                        heaviest = (total, Some((edge.from, edge.to)));
                    }
                }
            }
            best.push(heaviest);
        }
        Longest {
            components: self,
            best,
        }
    }
}

impl Longest<'_> {
    fn from(&self, node: NodeId) -> u32 {
        self.best[self.components.of[node.index()]].0
    }

    /// The greatest weight from any node, and that node.
    pub(crate) fn deepest(&self) -> (u32, NodeId) {
        let nodes = (0..self.components.of.len()).map(NodeId::new);
        nodes
            .map(|node| (self.from(node), node))
            .max()
            .unwrap_or_default()
    }

    fn path<N, E>(&self, graph: &Graph<N, E>, start: NodeId) -> Vec<NodeId> {
        let (mut path, mut at) = (vec![start], start);
        while let Some((exit, next)) = self.best[self.components.of[at.index()]].1 {
            if exit != at {
                path.extend(
                    self.components
                        .route(graph, at, exit)
                        .into_iter()
                        .flatten()
                        .skip(1),
                );
            }
            path.push(next);
            at = next;
        }
        path
    }
}

impl<N, E> Graph<N, E> {
    /// The shape, the cycles and the longest path.
    pub fn analysis(&self) -> Analysis {
        let components = Components::of(self, |_| true);
        let longest = components.longest(self, EdgeKind::depth);
        let cycles: Vec<_> = components
            .cycles(self)
            .iter()
            .map(|cycle| self.named(cycle))
            .collect();
        Analysis {
            shape: self.shape(cycles.is_empty()),
            agent_count: self.inner.node_count(),
            edge_count: self.inner.edge_count(),
            longest_path: self.named(&longest.path(self, self.entry)),
            depth: longest.from(self.entry),
            cycles,
        }
    }

    fn shape(&self, acyclic: bool) -> Shape {
        let edges = || self.inner.edge_weights();
        let is_spoke = |edge: &Edge<E>| {
            edge.kind != EdgeKind::Contains && (edge.from == self.entry) != (edge.to == self.entry)
        };
        if acyclic
            && self
                .nodes()
                .all(|(id, node)| node.edges.len() <= 1 && self.edges_to(id).count() <= 1)
        {
            Shape::Linear
        } else if self.node(self.entry).edges.len() > 1 && edges().all(is_spoke) {
            Shape::Star
        } else {
            Shape::Hybrid
        }
    }

    /// The most handoffs that a run from any node can take without going round a cycle of its own choice.
    pub fn natural_depth(&self) -> u32 {
        let collapsed = Components::of(self, |_| true)
            .longest(self, EdgeKind::depth)
            .deepest()
            .0;
        let fixed = Components::of(self, |kind| !kind.is_offered())
            .longest(self, EdgeKind::depth)
            .deepest()
            .0;
        collapsed.max(fixed)
    }

    /// The groups of nodes that can all reach one another over some kinds of edge, each after those it leads to.
    pub fn groups(&self, follows: fn(EdgeKind) -> bool) -> Vec<Vec<NodeId>> {
        Components::of(self, follows).members
    }

    /// An error if a chain of fixed edges alone would pass the depth cap.
    pub fn depth_problem(&self, cap: u32) -> Option<Problem> {
        let forced = Components::of(self, |kind| !kind.is_offered());
        let longest = forced.longest(self, EdgeKind::depth);
        let (length, start) = longest.deepest();
        (length > cap).then(|| {
            let chain = arrows(&self.named(&longest.path(self, start)));
            Place::agent(&self.node(start).name).at("then").error(
                format!("the fixed chain {chain} needs a depth of {length}, and the cap is {cap}"),
                format!("raise the `depth` limit to {length}, or shorten the chain"),
            )
        })
    }

    /// A note if the longest path is long enough to be dear.
    pub fn cost_note(&self, analysis: &Analysis) -> Option<Problem> {
        let agents = analysis.depth as usize + 1;
        (agents > CHEAP_PATH).then(|| {
            Place::default().problem(
                Severity::Note,
                format!(
                    "the longest path has {agents} agents; cost climbs past four, as each reads all that came before"
                ),
                "merge agents, or set `context: last` on the edges",
            )
        })
    }
}
