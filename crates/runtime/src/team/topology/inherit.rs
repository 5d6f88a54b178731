//! Settings that children take from the composites around them.

use std::collections::HashSet;

use handoff_graph::{EdgeKind, NodeId, Place, Problem, Severity};

use super::{Graph, Inherit, Settings, offered};
use crate::team::tool::{Binding, ToolConfig};

impl Inherit {
    fn word(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Tools => "tools",
            Self::Skills => "skills",
        }
    }

    fn tools(self, settings: &Settings) -> impl Iterator<Item = &ToolConfig> {
        settings
            .tools
            .iter()
            .filter(move |tool| tool.is_skill == (self == Self::Skills))
    }

    fn is_declared(self, settings: &Settings) -> bool {
        match self {
            Self::Model => settings.model.is_some(),
            Self::Tools | Self::Skills => self.tools(settings).next().is_some(),
        }
    }

    fn is_same(self, a: &Settings, b: &Settings) -> bool {
        match self {
            Self::Model => a.model == b.model,
            Self::Tools | Self::Skills => {
                let [a, b] = [a, b].map(|settings| {
                    self.tools(settings).map(|tool| {
                        (
                            tool.spec.name(),
                            &tool.approval,
                            tool.binding.as_deref().map(Binding::source),
                        )
                    })
                });
                a.eq(b)
            }
        }
    }
}

pub(super) fn resolve(graph: &mut Graph, problems: &mut Vec<Problem>) {
    for setting in [Inherit::Model, Inherit::Tools, Inherit::Skills] {
        let word = setting.word();
        let (mut grants, mut used) = (Vec::new(), HashSet::new());
        let heirs = graph
            .nodes()
            .filter(|(_, node)| node.data.generated || node.data.inherits.contains(&setting));
        for (id, node) in heirs.filter(|(_, node)| !setting.is_declared(&node.data)) {
            let here = Place::agent(&node.name).at("inherits");
            let sources = nearest_declaring(graph, id, setting);
            used.extend(sources.iter().copied());
            let Some(&first) = sources.first() else {
                if !node.data.generated {
                    let message = format!(
                        "`{}` inherits `{word}`, and no composite around it declares that",
                        node.name
                    );
                    problems.push(here.error(
                        message,
                        format!(
                            "set `{word}` on a composite that contains it, or on the agent itself"
                        ),
                    ));
                }
                continue;
            };
            if let Some(&other) = sources
                .iter()
                .find(|&&other| !setting.is_same(&graph.node(first).data, &graph.node(other).data))
            {
                let (a, b) = (&graph.node(first).name, &graph.node(other).name);
                let message = format!(
                    "`{}` inherits `{word}` from both `{a}` and `{b}`, which differ",
                    node.name
                );
                problems.push(here.error(
                    message,
                    format!("set `{word}` on the agent itself, or use two agents"),
                ));
            }
            grants.push((id, first));
        }
        let unused = graph.nodes().filter(|(id, node)| {
            let routes = setting == Inherit::Model && offered(graph, *id).next().is_some();
            !node.data.is_agent()
                && setting.is_declared(&node.data)
                && !routes
                && !used.contains(id)
        });
        problems.extend(unused.map(|(_, node)| {
            let message = format!(
                "`{}` declares `{word}`, but it calls no model itself and no child inherits that",
                node.name
            );
            Place::agent(&node.name).at(word).problem(
                Severity::Warning,
                message,
                format!("add `inherits: [{word}]` to its children"),
            )
        }));
        for (heir, source) in grants {
            let source = &graph.node(source).data;
            let (model, tools) = (
                source.model.clone(),
                setting.tools(source).cloned().collect::<Vec<_>>(),
            );
            match setting {
                Inherit::Model => graph.node_data_mut(heir).model = model,
                Inherit::Tools | Inherit::Skills => graph.node_data_mut(heir).tools.extend(tools),
            }
        }
    }
}

/// On each way up from a node, the first composite that declares the setting.
fn nearest_declaring(graph: &Graph, id: NodeId, setting: Inherit) -> Vec<NodeId> {
    let (mut found, mut pending, mut seen) = (Vec::new(), vec![id], HashSet::new());
    while let Some(child) = pending.pop() {
        for parent in graph
            .edges_to(child)
            .filter(|edge| edge.kind == EdgeKind::Contains)
            .map(|edge| edge.from)
        {
            if seen.insert(parent) {
                if setting.is_declared(&graph.node(parent).data) {
                    found.push(parent)
                } else {
                    pending.push(parent)
                }
            }
        }
    }
    found.sort();
    found
}
