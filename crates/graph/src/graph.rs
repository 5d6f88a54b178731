//! The built graph: immutable, with its edges in declared order.

use std::collections::HashMap;
use std::sync::Arc;

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};

/// A node's position in its graph.
pub type NodeId = NodeIndex;
/// An edge's position in its graph.
pub type EdgeId = EdgeIndex;

/// What an edge permits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    /// Control moves on, if the source chooses so.
    Chosen,
    /// Control moves on once the source has answered.
    Fixed,
    /// The source may ask the target, and control comes back with the result.
    Delegate,
    /// The target is a child of the source.
    Contains,
}

impl EdgeKind {
    /// Whether the source picks this edge by its description.
    pub fn is_offered(self) -> bool {
        matches!(self, Self::Chosen | Self::Delegate)
    }

    /// How much taking the edge adds to the depth.
    pub fn depth(self) -> u32 {
        u32::from(self != Self::Contains)
    }
}

/// An agent or a composite.
#[derive(Debug)]
pub struct Node<N> {
    /// Unique in the graph.
    pub name: Arc<str>,
    /// What predecessors choose it by.
    pub description: Arc<str>,
    /// What the node carries.
    pub data: N,
    /// Outgoing edges in declared order, which petgraph does not keep.
    pub edges: Vec<EdgeId>,
}

/// A permission to pass control.
#[derive(Debug)]
pub struct Edge<E> {
    /// The source.
    pub from: NodeId,
    /// The target.
    pub to: NodeId,
    /// What it permits.
    pub kind: EdgeKind,
    /// The edge's own description, or else the target's.
    pub description: Arc<str>,
    /// What the edge carries.
    pub data: E,
}

/// A directed graph of named nodes with one entry.
#[derive(Debug)]
pub struct Graph<N, E> {
    pub(crate) inner: DiGraph<Node<N>, Edge<E>>,
    pub(crate) by_name: HashMap<Arc<str>, NodeId>,
    pub(crate) entry: NodeId,
}

impl<N, E> Graph<N, E> {
    /// Where a run starts.
    pub fn entry(&self) -> NodeId {
        self.entry
    }

    /// The node of this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// A node by its position.
    pub fn node(&self, id: NodeId) -> &Node<N> {
        &self.inner[id]
    }

    /// An edge by its position.
    pub fn edge(&self, id: EdgeId) -> &Edge<E> {
        &self.inner[id]
    }

    /// Every node, in declared order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node<N>)> + Clone {
        self.inner.node_indices().map(|id| (id, &self.inner[id]))
    }

    /// Every node's name, in declared order.
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.nodes().map(|(_, node)| &*node.name)
    }

    /// The edges that leave a node, in declared order.
    pub fn edges_from(&self, id: NodeId) -> impl Iterator<Item = (EdgeId, &Edge<E>)> + Clone {
        self.inner[id]
            .edges
            .iter()
            .map(|&edge| (edge, &self.inner[edge]))
    }

    /// The edges that arrive at a node.
    pub fn edges_to(&self, id: NodeId) -> impl Iterator<Item = &Edge<E>> {
        self.inner
            .edges_directed(id, petgraph::Incoming)
            .map(|edge| edge.weight())
    }

    /// What a node carries, to complete it before the graph is shared.
    pub fn node_data_mut(&mut self, id: NodeId) -> &mut N {
        &mut self.inner[id].data
    }

    /// What an edge carries, to complete it before the graph is shared.
    pub fn edge_data_mut(&mut self, id: EdgeId) -> &mut E {
        &mut self.inner[id].data
    }

    pub(crate) fn named(&self, path: &[NodeId]) -> Vec<String> {
        path.iter()
            .map(|&id| self.inner[id].name.to_string())
            .collect()
    }
}
