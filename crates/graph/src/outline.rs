//! A graph's names and edges alone, in a form that can be stored and drawn without the graph.

use serde::{Deserialize, Serialize};

use crate::graph::{EdgeKind, Graph};

/// A graph without what its nodes and edges carry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The entry's position.
    pub entry: usize,
    /// The nodes in declared order.
    pub nodes: Vec<OutlineNode>,
    /// Each edge's source, target and kind.
    pub edges: Vec<(usize, usize, EdgeKind)>,
}

/// An agent or a composite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutlineNode {
    /// Its name.
    pub name: String,
    /// What it is chosen by.
    pub description: String,
    /// The word for a composite.
    pub kind: Option<String>,
}

impl<N, E> Graph<N, E> {
    /// `kind` is as for [`Graph::mermaid`].
    pub fn outline(&self, kind: impl Fn(&N) -> Option<&'static str>) -> Outline {
        let nodes = self.nodes().map(|(_, node)| OutlineNode {
            name: node.name.to_string(),
            description: node.description.to_string(),
            kind: kind(&node.data).map(Into::into),
        });
        let edges = self.nodes().flat_map(|(id, _)| self.edges_from(id));
        Outline {
            entry: self.entry.index(),
            nodes: nodes.collect(),
            edges: edges
                .map(|(_, edge)| (edge.from.index(), edge.to.index(), edge.kind))
                .collect(),
        }
    }
}
