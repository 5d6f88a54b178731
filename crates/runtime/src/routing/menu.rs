//! All that an agent's model chooses by. What a router has learned holds only while this stays the same.

use std::sync::Arc;

use handoff_graph::NodeId;
use handoff_learn::{Lesson, Teacher};
use serde_json::json;

use super::index::profiles;
use crate::base::Name;
use crate::base::digest::digest;
use crate::journal::StoredSource;
use crate::team::topology::{Graph, Instructions, needs_no_model, offered};

pub(crate) struct Menu {
    pub agent: Name,
    pub digest: String,
    /// Of the edges that a router can take.
    pub targets: Vec<String>,
    /// Of the edges that a `when` or a `max` can close.
    pub closable: Vec<String>,
    /// Each edge's target and description.
    described: Vec<(Name, Arc<str>)>,
    /// What a stored call must have been given, unless a template, a closure or a hook has a say in that.
    pub system: Option<Arc<str>>,
    pub tools: Vec<String>,
    pub must_handoff: bool,
    pub has_hooks: bool,
}

impl Menu {
    /// `system` is the node's planned system message.
    pub(crate) fn of(graph: &Graph, id: NodeId, system: &Arc<str>, has_hooks: bool) -> Self {
        let node = graph.node(id);
        let mut targets = Vec::new();
        let mut closable = Vec::new();
        let mut described = Vec::new();
        for (_, edge) in offered(graph, id) {
            let target = &graph.node(edge.to).name;
            described.push((target.clone(), edge.description.clone()));
            if needs_no_model(edge) {
                targets.push(target.to_string());
            }
            let rules = &edge.data.rules;
            if (rules.when.is_some() || rules.max.is_some()) && !rules.is_for_code {
                closable.push(target.to_string());
            }
        }
        // The order in which edges are declared changes nothing that was learned.
        described.sort();
        targets.sort();
        closable.sort();

        let tools = node.data.own_tools().iter();
        let mut tools: Vec<String> = tools.map(|tool| tool.spec.name().into()).collect();
        tools.sort();
        let worked_out = match &node.data.instructions {
            Some(Instructions::Template(template)) => Some(template.source()),
            Some(Instructions::Closure(_)) => Some("closure"),
            Some(Instructions::Plain(_)) | None => None,
        };
        let instructions = worked_out.unwrap_or(system);
        let must_handoff = node.data.must_handoff;
        let whole = json!([described, targets, tools, instructions, must_handoff]);
        if has_hooks {
            tools.clear();
        }
        Self {
            agent: node.name.clone(),
            digest: digest(&[&whole.to_string()]),
            targets,
            closable,
            described,
            system: (worked_out.is_none() && !has_hooks).then(|| system.clone()),
            tools,
            must_handoff,
            has_hooks,
        }
    }

    /// Whether the agent had the same edges, with the same descriptions, in a stored run's topology.
    pub(crate) fn was_offered_in(&self, source: &StoredSource) -> bool {
        self.described_in(source) == self.described
    }

    /// Whether it has an edge that it lacked there.
    pub(crate) fn has_grown_since(&self, source: &StoredSource) -> bool {
        let then = self.described_in(source);
        let is_new = |target: &Name| then.iter().all(|(known, _)| known != target);
        self.described.iter().any(|(target, _)| is_new(target))
    }

    fn described_in(&self, source: &StoredSource) -> Vec<(Name, Arc<str>)> {
        let nodes = &source.outline.nodes;
        let descriptions = source.descriptions();
        let mut then = Vec::new();
        for &(from, to, kind) in &source.outline.edges {
            if let (Some(from), Some(to)) = (nodes.get(from), nodes.get(to))
                && from.name == *self.agent
                && kind.is_offered()
                && let Some(description) = descriptions.of_edge(&from.name, &to.name)
            {
                then.push((Name::from(&*to.name), description.clone()));
            }
        }
        then.sort();
        then
    }

    /// Whether the agent has an edge to this one, of any kind that its model is offered.
    pub(crate) fn leads_to(&self, target: &str) -> bool {
        self.described.iter().any(|(name, _)| **name == *target)
    }

    /// The class of a request that went there: that target, unless only the model can take its edge.
    pub(crate) fn class_of<'a>(&self, target: Option<&'a str>) -> Option<&'a str> {
        target.filter(|target| self.targets.iter().any(|known| known == target))
    }

    /// The descriptions, their clauses and the examples. The edges take turns, so that a cut falls on all alike.
    pub(crate) fn declared_lessons(&self, graph: &Graph, id: NodeId) -> Vec<Lesson> {
        let mut ranked = Vec::new();
        for ((_, edge), profile) in offered(graph, id).zip(profiles(graph, id)) {
            if edge.data.rules.is_for_code {
                continue;
            }
            let mut texts = vec![profile.whole];
            texts.extend(profile.examples);
            if profile.clauses.len() > 1 {
                texts.extend(profile.clauses);
            }
            let to = self.class_of(Some(&graph.node(edge.to).name));
            let lesson = |text: String| Lesson::new(&text, to, Teacher::Author);
            ranked.extend(texts.into_iter().map(lesson).enumerate());
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, lesson)| lesson).collect()
    }
}
