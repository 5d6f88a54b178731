//! The tools that the runtime offers itself: one transfer for each edge, and the ways out of a loop.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use handoff_graph::{EdgeId, EdgeKind, NodeId, Place, Problem};
use serde_json::{Value, json};

use super::{Graph, GraphEdge, offered};
use crate::model::{ToolSpec, legal_name};

pub(crate) const PREFIX: &str = "transfer_to_";
pub(crate) const REASON: &str = "reason";

fn with_reason(mut schema: Value, description: &str) -> Arc<Value> {
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties
            .entry(REASON)
            .or_insert_with(|| json!({"type": "string", "description": description}));
    }
    Arc::new(schema)
}

fn no_arguments() -> Value {
    json!({"type": "object", "properties": {}})
}

const WHY: &str = "Why you are handing over.";
const WHAT: &str = "What you need. The answer comes back to you.";
static HANDOFF: LazyLock<Arc<Value>> = LazyLock::new(|| with_reason(no_arguments(), WHY));
static DELEGATE: LazyLock<Arc<Value>> = LazyLock::new(|| with_reason(no_arguments(), WHAT));

pub(crate) static EXIT_LOOP: LazyLock<ToolSpec> = LazyLock::new(|| {
    ToolSpec::new(
        "exit_loop",
        "Ends the loop that you are part of. Call it once the work needs no further pass.",
        no_arguments(),
    )
});
pub(crate) static SIGN_OFF: LazyLock<ToolSpec> = LazyLock::new(|| {
    ToolSpec::new(
        "sign_off",
        "Accepts your colleague's latest message as this phase's artefact, and ends the phase.",
        no_arguments(),
    )
});

fn spec(graph: &Graph, edge: &GraphEdge, marked: bool) -> ToolSpec {
    let target = &graph.node(edge.to).name;
    let (plain, hint) = if edge.kind == EdgeKind::Delegate {
        (&DELEGATE, WHAT)
    } else {
        (&HANDOFF, WHY)
    };
    let parameters = edge.data.rules.payload.as_ref().map_or_else(
        || Arc::clone(plain),
        |payload| with_reason((*payload.json).clone(), hint),
    );
    ToolSpec::shared(
        legal_name(PREFIX, target, marked),
        edge.description.clone(),
        parameters,
        Some(target.clone()),
    )
}

/// Gives every offered edge its tool, and refuses names that an agent could not tell apart.
pub(super) fn name_tools(graph: &mut Graph, problems: &mut Vec<Problem>) {
    // Most edges to one target are alike, and share one spec.
    let mut plain: HashMap<(NodeId, EdgeKind), ToolSpec> = HashMap::new();
    let count = graph.nodes().len();
    for id in (0..count).map(NodeId::new) {
        let mut specs: Vec<(EdgeId, ToolSpec)> = Vec::new();
        for (edge_id, edge) in offered(graph, id) {
            let is_plain = edge.data.rules.payload.is_none()
                && Arc::ptr_eq(&edge.description, &graph.node(edge.to).description);
            let made = || spec(graph, edge, false);
            specs.push((
                edge_id,
                if is_plain {
                    plain
                        .entry((edge.to, edge.kind))
                        .or_insert_with(made)
                        .clone()
                } else {
                    made()
                },
            ));
        }
        let is_altered = |spec: &ToolSpec| spec.target() != spec.name().strip_prefix(PREFIX);
        if specs.iter().any(|(_, spec)| is_altered(spec)) {
            let mut uses: HashMap<String, usize> = HashMap::new();
            specs
                .iter()
                .for_each(|(_, spec)| *uses.entry(spec.name().into()).or_default() += 1);
            for (edge, shared) in specs
                .iter_mut()
                .filter(|(_, spec)| uses[spec.name()] > 1 && is_altered(spec))
            {
                *shared = spec(graph, graph.edge(*edge), true);
            }
        }
        refuse_clashes(graph, id, &specs, problems);
        for (edge, spec) in specs {
            graph.edge_data_mut(edge).tool = Some(spec);
        }
    }
}

fn refuse_clashes(
    graph: &Graph,
    id: NodeId,
    transfers: &[(EdgeId, ToolSpec)],
    problems: &mut Vec<Problem>,
) {
    let node = graph.node(id);
    let here = || Place::agent(&node.name).at("tools");
    let what = |spec: &ToolSpec| match spec.target() {
        Some(target) => format!("the handoff to `{target}`"),
        None => format!("the tool `{}`", spec.name()),
    };
    let own = node.data.tools.iter().map(|tool| &tool.spec);
    let mut seen: HashMap<&str, &ToolSpec> = HashMap::with_capacity(transfers.len());
    for spec in transfers.iter().map(|(_, spec)| spec).chain(own.clone()) {
        if let Some(first) = seen.insert(spec.name(), spec) {
            let message = format!(
                "`{}` would be offered `{}` twice: as {} and as {}",
                node.name,
                spec.name(),
                what(first),
                what(spec)
            );
            problems.push(here().error(message, "rename one of them"));
        }
    }
    for name in own.map(ToolSpec::name) {
        if legal_name("", name, false) != name {
            let message = format!(
                "`{}` has a tool named `{name}`, which providers refuse",
                node.name
            );
            problems.push(here().error(
                message,
                "use up to 64 letters, digits, `_` and `-`, starting with a letter",
            ));
        } else if name == EXIT_LOOP.name() || name == SIGN_OFF.name() {
            problems.push(here().error(
                format!(
                    "`{}` has a tool named `{name}`, which is the runtime's own",
                    node.name
                ),
                "rename it",
            ));
        }
    }
}
