//! What a run remembers of its topology.

use std::collections::BTreeMap;
use std::sync::Arc;

use handoff_graph::Outline;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::Name;
use crate::journal::backend::StoreError;
use crate::journal::content_store::damaged;
use crate::team::topology::{Topology, offered};

/// By source, and then by target.
type OfEdges = BTreeMap<Name, BTreeMap<Name, Arc<str>>>;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSource {
    pub outline: Outline,
    /// Whatever it takes to build the runtime again, such as a file.
    pub origin: Option<Value>,
    /// Of the edges that have one of their own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    descriptions: OfEdges,
}

impl StoredSource {
    pub(crate) fn of(topology: &Topology, origin: Option<&Value>) -> Self {
        let graph = topology.graph();
        let mut descriptions = OfEdges::new();
        for (id, source) in graph.nodes() {
            for (_, edge) in offered(graph, id) {
                let target = graph.node(edge.to);
                if edge.description != target.description {
                    let of_source = descriptions.entry(source.name.clone()).or_default();
                    of_source.insert(target.name.clone(), edge.description.clone());
                }
            }
        }
        Self {
            outline: topology.outline(),
            origin: origin.cloned(),
            descriptions,
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self, StoreError> {
        serde_json::from_str(text).map_err(damaged)
    }

    pub(crate) fn descriptions(&self) -> Descriptions {
        let nodes = self.outline.nodes.iter();
        Descriptions {
            of_agents: nodes
                .map(|node| (node.name.as_str().into(), node.description.as_str().into()))
                .collect(),
            of_edges: self.descriptions.clone(),
        }
    }
}

/// The words by which a topology's edges are chosen.
#[derive(Serialize, Deserialize)]
pub(crate) struct Descriptions {
    of_agents: BTreeMap<Name, Arc<str>>,
    of_edges: OfEdges,
}

impl Descriptions {
    pub(crate) fn of_edge(&self, from: &str, to: &str) -> Option<&Arc<str>> {
        let own = self.of_edges.get(from).and_then(|edges| edges.get(to));
        own.or_else(|| self.of_agents.get(to))
    }
}
